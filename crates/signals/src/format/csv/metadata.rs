use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::carried_column::CarriedColumn;

/// The header and the carried columns of a text table. It is part of the serialization format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableMetadata {
    /// The header lines, each with one cell per element of `columns`.
    pub(super) header_lines: Vec<Vec<String>>,
    /// The columns in the input's order. The `Arc` avoids a copy when an `InputLayout` is cloned.
    #[serde(serialize_with = "serialize_columns", deserialize_with = "deserialize_columns")]
    pub(super) columns: Arc<[ColumnMetadata]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ColumnMetadata {
    /// A signal column, with its index in the rows that the model encodes.
    Signal(usize),
    Carried(CarriedColumn),
}

impl TableMetadata {
    /// Creates the metadata of a table with `column_count` signal columns, in the model's order,
    /// and no carried columns.
    pub fn from_header(header_lines: &[Vec<String>], column_count: usize) -> Self {
        let columns = (0..column_count).map(ColumnMetadata::Signal).collect();
        Self { header_lines: header_lines.to_vec(), columns }
    }

    /// Returns the model's index of each signal column, in the input's column order.
    pub fn get_signal_indices(&self) -> Vec<usize> {
        let get_index = |column: &ColumnMetadata| match column {
            ColumnMetadata::Signal(index) => Some(*index),
            ColumnMetadata::Carried(_) => None,
        };
        self.columns.iter().filter_map(get_index).collect()
    }

    pub fn is_valid(&self, signal_count: usize) -> bool {
        let mut indices = self.get_signal_indices();
        indices.sort_unstable();
        indices.into_iter().eq(0..signal_count)
            && self.header_lines.iter().all(|line| line.len() == self.columns.len())
    }
}

fn serialize_columns<S: Serializer>(
    columns: &[ColumnMetadata],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    columns.serialize(serializer)
}

fn deserialize_columns<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Arc<[ColumnMetadata]>, D::Error> {
    Vec::deserialize(deserializer).map(Arc::from)
}
