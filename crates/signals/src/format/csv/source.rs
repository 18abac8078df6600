//! A text table as a lazily loaded input.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::body::BodyReader;
use super::column_kind::ColumnKind;
use super::error::{ColumnId, quote_cell};
use super::file::TableFile;
use super::metadata::{ColumnMetadata, TableMetadata};
use super::schema::ColumnSchema;
use super::selection::{ColumnSelection, ColumnSelector};
use crate::format::array::{ArrayFormat, ArrayMetadata, ArrayStorage, InputArray};
use crate::{Result, SignalTransform, Spool};

/// A text table and the selection of its signal columns. Its rows are read on first use, and are
/// shared between clones.
#[derive(Clone)]
pub(crate) struct TableSource {
    table: Arc<TableFile>,
    spool: Spool,
    /// The user's column selection, which overrides a model's schema, or `None` to select the
    /// columns automatically.
    requested_selection: Option<ColumnSelection>,
    selection: ColumnSelection,
    rows: Arc<OnceLock<LoadedTable>>,
}

struct LoadedTable {
    array: InputArray<'static>,
    carried_columns: Vec<usize>,
}

/// The carried columns and the encoded axis columns of a table, each identified by name or number.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnReport {
    /// The columns that are stored as text instead of being encoded.
    pub carried: Vec<String>,
    /// The time and index columns that are encoded, because they are signal columns of the model.
    pub coded_axes: Vec<String>,
}

impl TableSource {
    /// Detects the structure of the table at `path`. The parsed values are later stored in `spool`.
    pub fn open(path: &Path, spool: &Spool) -> Result<Self> {
        let table = Arc::new(TableFile::open(path)?);
        let selection =
            ColumnSelector { table: &table, label_index: None }.select_columns_by_kind();
        let spool = spool.clone();
        Ok(Self { table, spool, requested_selection: None, selection, rows: Arc::default() })
    }

    pub fn has_header(&self) -> bool {
        !self.table.structure.header.is_empty()
    }

    pub fn count_signal_columns(&self) -> usize {
        self.selection.column_indices.len()
    }

    pub fn build_schema(&self) -> ColumnSchema {
        self.create_selector().build_schema(&self.selection)
    }

    /// Selects the columns in `names`, which holds header names or 1-based column numbers.
    pub fn select_requested_columns(&mut self, names: &[String]) -> Result<()> {
        let selection = self.create_selector().select_requested_columns(names)?;
        self.requested_selection = Some(selection.clone());
        self.set_selection(selection);
        Ok(())
    }

    /// Selects the columns that match `schema`. `signal_count` is the model's column count, or
    /// `None` if the model accepts any count.
    pub fn select_matching_columns(
        &mut self,
        schema: &ColumnSchema,
        signal_count: Option<usize>,
    ) -> Result<()> {
        let requested = self.requested_selection.as_ref();
        let selection =
            self.create_selector().select_matching_columns(schema, signal_count, requested)?;
        self.set_selection(selection);
        Ok(())
    }

    /// Selects all non-empty columns except row labels, to read the table as one matrix.
    pub fn select_all_columns(&mut self) {
        let is_data = |kind| !matches!(kind, ColumnKind::RowLabel | ColumnKind::Empty);
        self.set_selection(ColumnSelection::from_kinds(self.table.filter_columns(is_data)));
    }

    /// Returns the signal values as an array. The array is loaded on first use, and shared between
    /// clones.
    pub fn load_array(&self) -> Result<&InputArray<'static>> {
        Ok(&self.load_rows()?.array)
    }

    pub fn report_columns(&self) -> Result<ColumnReport> {
        let format_column_name =
            |&column: &usize| self.table.structure.header.format_column_name(column, quote_cell);
        let is_coded_axis = |&&column: &&usize| {
            !self.selection.is_explicit() && self.table.kinds[column] != ColumnKind::Signal
        };
        let carried = self.load_rows()?.carried_columns.iter().map(format_column_name).collect();
        let coded_axes = self.selection.column_indices.iter().filter(is_coded_axis);
        Ok(ColumnReport { carried, coded_axes: coded_axes.map(format_column_name).collect() })
    }

    /// Returns the [`ColumnId`] of the signal column at `index` in the model's order.
    pub fn get_signal_column_id(&self, index: usize) -> ColumnId {
        self.table.structure.header.get_column_id(self.selection.column_indices[index])
    }

    fn create_selector(&self) -> ColumnSelector<'_> {
        ColumnSelector { table: &self.table, label_index: None }
    }

    fn set_selection(&mut self, selection: ColumnSelection) {
        if selection != self.selection {
            self.selection = selection;
            self.rows = Arc::default();
        }
    }

    fn load_rows(&self) -> Result<&LoadedTable> {
        if let Some(rows) = self.rows.get() {
            return Ok(rows);
        }
        let rows = self.read_rows()?;
        Ok(self.rows.get_or_init(|| rows))
    }

    fn read_rows(&self) -> Result<LoadedTable> {
        let Self { table, selection, .. } = self;
        let signal_count = selection.column_indices.len();
        let transform = SignalTransform::Rows { signal_length: signal_count.max(1) };
        transform
            .validate_length()
            .map_err(|error| table.as_text_file().wrap_error(error.into()))?;
        let reader = BodyReader { table, selection, label_index: None, carries_text: true };
        let body = reader.read_body(&self.spool)?;

        let carried_columns = body.carried.iter().map(|&(column, _)| column).collect();
        let signals = selection.column_indices.iter().enumerate();
        let mut columns: Vec<_> =
            signals.map(|(index, &column)| (column, ColumnMetadata::Signal(index))).collect();
        for (column, text) in body.carried {
            columns.push((column, ColumnMetadata::Carried(text)));
        }
        columns.sort_by_key(|&(column, _)| column);
        let indices: Vec<_> = columns.iter().map(|&(column, _)| column).collect();
        let header_lines = table.structure.header.select_columns(&indices);
        table.as_text_file().check_names_utf8(header_lines.iter().flatten().map(String::as_str))?;
        let columns = columns.into_iter().map(|(_, column)| column).collect();
        let format = ArrayFormat::Table(TableMetadata { header_lines, columns });
        let row_count = body.values.value_count() / signal_count;
        let metadata = ArrayMetadata { row_count, column_count: signal_count, format };
        let array = InputArray { metadata, storage: ArrayStorage::Text(body.values) };
        Ok(LoadedTable { array, carried_columns })
    }
}
