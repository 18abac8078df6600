use serde::{Deserialize, Serialize};

/// The columns that a model was trained on. The variant order is part of the serialization format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ColumnSchema {
    /// The model was not trained on a text table.
    #[default]
    None,
    /// The model has format version 1, which stores no schema: every numeric column is a signal.
    Version1,
    /// The model was trained on a text table with these columns.
    Table(TableSchema),
}

/// The signal columns of a training table. The field order is part of the serialization format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    /// The number of data columns, which excludes empty columns and labels.
    pub(super) column_count: usize,
    /// The index of each signal column among the data columns, in the model's order.
    pub(super) indices: Vec<usize>,
    /// The name of each signal column. The list is empty if the table had no header.
    pub(super) names: Vec<String>,
    /// Whether the user selected the signal columns explicitly.
    pub(super) is_explicit: bool,
}

impl ColumnSchema {
    /// Creates the schema of a table whose columns are all signals, with these `names`.
    pub fn from_names(names: Vec<String>) -> Self {
        let column_count = names.len();
        let indices = (0..column_count).collect();
        Self::Table(TableSchema { column_count, indices, names, is_explicit: false })
    }

    /// Returns the signal column names in the model's order, or an empty slice if they are unknown.
    pub fn get_names(&self) -> &[String] {
        if let Self::Table(schema) = self { &schema.names } else { &[] }
    }

    /// Returns the number of data columns, or `None` unless the user selected the signal columns
    /// explicitly.
    pub(super) fn get_explicit_column_count(&self) -> Option<usize> {
        match self {
            Self::Table(schema) if schema.is_explicit => Some(schema.column_count),
            _ => None,
        }
    }
}
