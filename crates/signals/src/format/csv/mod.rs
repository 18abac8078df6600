//! Reads and writes CSV and TSV, in the dialects of spreadsheets and scripts.
//!
//! Opening a table detects its separator, its header and the kind of each column from a sample of
//! its records. Its rows are read once the signal columns have been chosen.

mod body;
mod carried_column;
mod cell_buffer;
mod cell_type;
mod column_kind;
mod error;
mod file;
mod header;
mod labeled;
mod lines;
mod metadata;
mod names;
mod notation;
mod number;
mod read_ahead;
mod records;
mod schema;
mod selection;
mod separator;
mod source;
mod structure;
mod trend;
mod write;

pub use error::{CellErrorKind, ColumnId, CsvError};
pub(crate) use labeled::{LabeledTable, SampleColumnConfig};
pub(crate) use metadata::TableMetadata;
pub use schema::{ColumnSchema, TableSchema};
pub use source::ColumnReport;
pub(crate) use source::TableSource;
pub(crate) use write::TableWriter;
pub use write::write_cells;
