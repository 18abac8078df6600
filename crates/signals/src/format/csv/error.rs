//! Errors in text tables, and the formatting of cells and columns in their messages.

use std::fmt;

use crate::transform::SignalLengthError;

const MAX_QUOTED_CHARACTERS: usize = 40;
const MAX_LISTED_NAMES: usize = 8;

/// An error in reading a text table. Line and column numbers start at 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum CsvError {
    #[error("workbooks are not read; save the sheet as CSV")]
    Workbook,
    #[error("archives are not read; save the array with numpy.save")]
    Archive,
    #[error("this is not UTF-8 text; save it as CSV UTF-8")]
    Binary,
    #[error("this is not a PNG, JPEG, TIFF, BMP, PNM, GIF, WebP, .npy, CSV or WAV file")]
    UnknownFormat,
    #[error("the file holds no table of numbers")]
    NoNumbers,
    #[error(
        "line {line} exceeds the length limit of {max_bytes} bytes; write one row per line, and a \
         waveform as a column"
    )]
    LineTooLong { line: usize, max_bytes: usize },
    #[error("line {line}: a quote is not closed before the next row; close or remove it")]
    UnclosedQuote { line: usize },
    #[error(
        "line {line}: 0, 1, 2, … may be a header or a row; delete the line, or add a header above it"
    )]
    AmbiguousHeader { line: usize },
    #[error(
        "line {line}: {} may be two columns or one number with a decimal comma; add a header such \
         as x,y, or use decimal points",
        quote_cell(text)
    )]
    AmbiguousSeparator { line: usize, text: String },
    #[error(
        "line {line}: {} may mean {with_point} or {with_comma}, and no other number determines the \
         decimal mark; save the table with commas between columns, decimal points and no \
         thousands separators",
        quote_cell(text)
    )]
    AmbiguousDecimalMark { line: usize, text: String, with_point: f64, with_comma: f64 },
    #[error("line {line}, {column} {}", kind.describe_cell(text))]
    Cell { line: usize, column: ColumnId, text: String, kind: CellErrorKind },
    #[error("{} is not UTF-8 text; save the file as CSV UTF-8", quote_cell(.0))]
    InvalidName(String),
    #[error("every column is a time, an index, text or the labels")]
    NoSignalColumns,
    #[error(transparent)]
    RowLength(#[from] SignalLengthError),
    #[error(
        "no column is named {}{}; {}", quote_cell(name),
        if *is_from_model { ", as in the training table" } else { "" },
        format_available_columns(names, *column_count)
    )]
    UnknownColumn { name: String, is_from_model: bool, names: Vec<String>, column_count: usize },
    #[error(
        "several columns are named {}; the columns are numbered 1 to {column_count}",
        quote_cell(name)
    )]
    AmbiguousColumn { name: String, column_count: usize },
    #[error("the selected column {} is listed twice", quote_cell(.0))]
    DuplicateSelection(String),
    #[error("the selected column {} holds the labels", quote_cell(.0))]
    LabelSelected(String),
    #[error("{0} and {1} both hold text, so the label column is ambiguous")]
    AmbiguousLabelColumn(ColumnId, ColumnId),
}

impl CsvError {
    pub(crate) fn is_usage_error(&self) -> bool {
        matches!(self, Self::DuplicateSelection(_) | Self::LabelSelected(_))
    }
}

/// The reason that a cell is invalid in its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellErrorKind {
    /// The cell of a signal column or a label column is empty.
    Empty,
    /// The cell is not valid UTF-8.
    InvalidUtf8,
    /// The cell has a value in a column that is empty in the other rows.
    Unexpected,
    /// A time or index column holds text, as in a footer row.
    InvalidAxisValue,
    /// Conversion to `f64` would round the integer.
    InexactInteger,
    /// The cell's decimal mark differs from the decimal mark of earlier cells.
    DecimalMarkMismatch,
    /// A text column is selected as a signal.
    Text,
    /// A numeric column holds NaN, an infinity or text.
    NotFinite,
}

impl CellErrorKind {
    fn describe_cell(self, text: &str) -> String {
        let text = quote_cell(text);
        let reason = match self {
            Self::Empty => return "is empty; fill it in or remove the row".into(),
            Self::Text => return format!("holds the text {text}; expected a number"),
            Self::InvalidUtf8 => "which is not UTF-8 text; save the file as CSV UTF-8",
            Self::Unexpected => "where other rows have nothing; correct the row",
            Self::InvalidAxisValue => "which is no time or index; remove the row",
            Self::InexactInteger => "an integer that f64 cannot hold exactly; subtract an offset",
            Self::DecimalMarkMismatch => "but earlier numbers have the other decimal mark",
            Self::NotFinite => "which is not a finite number; replace or remove it",
        };
        format!("holds {text}, {reason}")
    }
}

/// Identifies a column of a text table in an error message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnId {
    /// The 1-based column number in the file.
    pub number: usize,
    /// The column name from the header, or an empty string for an unnamed column.
    pub name: String,
}

impl fmt::Display for ColumnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "column {}", self.number)?;
        if self.name.is_empty() { Ok(()) } else { write!(f, " ({})", quote_cell(&self.name)) }
    }
}

/// Truncates `cell` to [`MAX_QUOTED_CHARACTERS`], and quotes and escapes it for an error message.
pub(super) fn quote_cell(cell: &str) -> String {
    let prefix: String = cell.chars().take(MAX_QUOTED_CHARACTERS).collect();
    format!("{prefix:?}{}", if prefix.len() < cell.len() { "…" } else { "" })
}

fn format_available_columns(names: &[String], column_count: usize) -> String {
    if names.is_empty() {
        return format!(
            "the table has no header, and its columns are numbered 1 to {column_count}"
        );
    }
    let listed: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(|name| quote_cell(name)).collect();
    let ellipsis = if column_count > MAX_LISTED_NAMES { ", …" } else { "" };
    format!("the columns are {}{ellipsis}", listed.join(", "))
}
