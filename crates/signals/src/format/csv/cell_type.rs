use super::number::{is_number, resembles_timestamp};

/// The type of a cell, or the dominant type in a column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CellType {
    Number,
    /// A date or a time of day.
    Timestamp,
    Text,
    Empty,
}

impl CellType {
    pub fn from_cell(cell: &str) -> Self {
        match cell {
            "" => Self::Empty,
            _ if is_number(cell) => Self::Number,
            _ if resembles_timestamp(cell) => Self::Timestamp,
            _ => Self::Text,
        }
    }

    /// Whether `cell` is valid in a column of this type.
    pub fn accepts_cell(self, cell: &str) -> bool {
        match self {
            Self::Number => is_number(cell),
            Self::Timestamp => cell.contains(char::is_numeric),
            Self::Text => !cell.is_empty(),
            Self::Empty => true,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Timestamp | Self::Text)
    }
}
