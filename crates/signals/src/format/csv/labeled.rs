//! Reads a text table as samples to classify.

use std::path::Path;

use shared::linalg::Matrix;

use super::CsvError;
use super::body::BodyReader;
use super::cell_type::CellType;
use super::column_kind::ColumnKind;
use super::file::TableFile;
use super::names::{LABEL_NAMES, is_time_or_index_name};
use super::schema::ColumnSchema;
use super::selection::ColumnSelector;
use crate::{Result, Spool};

/// Specifies the label column and the feature columns of a table.
#[derive(Clone, Copy)]
pub(crate) struct SampleColumnConfig<'a> {
    /// The name or 1-based number of the label column, or `None` to use a column named in
    /// [`LABEL_NAMES`], or else the only text column.
    pub label_column: Option<&'a str>,
    /// The names or 1-based numbers of the feature columns that the user selected for training.
    pub requested_features: &'a [String],
    /// The schema and feature count of a trained classifier, or `None` when loading training data.
    /// The label column is required only for training.
    pub trained_schema: Option<(&'a ColumnSchema, usize)>,
}

pub(crate) struct LabeledTable {
    pub rows: Matrix<f64>,
    /// The label of each row, or `None` if the table has no label column.
    pub labels: Option<Vec<String>>,
    pub label_name: Option<String>,
    pub schema: ColumnSchema,
    /// The names of the columns that are neither features nor labels.
    pub ignored_columns: Vec<String>,
}

impl SampleColumnConfig<'_> {
    pub fn read_table(self, path: &Path) -> Result<LabeledTable> {
        let table = &TableFile::open(path)?;
        let header = &table.structure.header;
        let label_index = self.find_label_column(table)?;
        let selector = ColumnSelector { table, label_index };
        let selection = &match self.trained_schema {
            Some((schema, count)) => selector.select_matching_columns(schema, Some(count), None)?,
            None if self.requested_features.is_empty() => selector.select_columns_by_kind(),
            None => selector.select_requested_columns(self.requested_features)?,
        };
        let names = selection.column_indices.iter().map(|&column| header.get_name(column));
        table.as_text_file().check_names_utf8(names)?;

        // The result is in memory, so a temporary file would not reduce memory usage.
        let spool = Spool::with_memory_limit(usize::MAX);
        let body =
            BodyReader { table, selection, label_index, carries_text: false }.read_body(&spool)?;
        let mut values = vec![0.0; body.values.value_count()];
        body.values.read_values(0, &mut values)?;
        let label_name = label_index.map(|column| header.get_name(column));
        let format_column_name =
            |&(column, _): &_| header.format_column_name(column, str::to_owned);
        let ignored_columns = body.carried.iter().map(format_column_name).collect();
        Ok(LabeledTable {
            rows: Matrix::new(values, selection.column_indices.len())?,
            labels: label_index.map(|_| body.labels),
            label_name: label_name.filter(|name| !name.is_empty()).map(String::from),
            schema: selector.build_schema(selection),
            ignored_columns,
        })
    }

    /// Returns `label_column` as a 0-based index, or `None` if `label_column` is not a number from
    /// 1 to `column_count`.
    pub fn parse_label_column_index(self, column_count: usize) -> Option<usize> {
        let number: usize = self.label_column?.parse().ok()?;
        number.checked_sub(1).filter(|&column| column < column_count)
    }

    /// Whether `column_count` exceeds the feature count in `trained_schema`. Returns `true` if
    /// `trained_schema` is `None`.
    pub fn has_extra_column(self, column_count: usize) -> bool {
        self.trained_schema.is_none_or(|(_, feature_count)| column_count > feature_count)
    }

    fn find_label_column(self, table: &TableFile) -> Result<Option<usize>> {
        let selector = ColumnSelector { table, label_index: None };
        let named = self.label_column.and_then(|name| selector.find_column(name));
        let label = match named.or_else(|| self.parse_label_column_index(table.kinds.len())) {
            None if self.label_column.is_none() || self.trained_schema.is_some() => {
                self.detect_label_column(table)?
            }
            label => label,
        };
        let explicit_width =
            self.trained_schema.and_then(|(schema, _)| schema.get_explicit_column_count());
        let is_present = |&label: &usize| match explicit_width {
            _ if table.kinds[label] == ColumnKind::Empty => false,
            Some(width) if table.structure.header.is_empty() => {
                table.filter_columns(|kind| kind != ColumnKind::Empty).len() > width
            }
            _ => {
                let is_number =
                    |&i: &usize| i != label && table.structure.cell_types[i] == CellType::Number;
                let others = table.filter_columns(|kind| kind != ColumnKind::RowLabel);
                self.has_extra_column(others.into_iter().filter(is_number).count() + 1)
            }
        };
        Ok(label.filter(is_present))
    }

    fn detect_label_column(self, table: &TableFile) -> Result<Option<usize>> {
        let header = &table.structure.header;
        let selector = ColumnSelector { table, label_index: None };
        let conventional = LABEL_NAMES.into_iter().find_map(|name| selector.find_column(name));
        // If `label_column` is set and the table has a header, only `LABEL_NAMES` are accepted as a
        // fallback.
        if conventional.is_some() || (self.label_column.is_some() && !header.is_empty()) {
            return Ok(conventional);
        }
        let filter_by_cell_type = |cell_type| {
            let mut columns = table.filter_columns(|kind| kind != ColumnKind::RowLabel);
            columns.retain(|&column| {
                table.structure.cell_types[column] == cell_type
                    && !is_time_or_index_name(header.get_name(column))
            });
            columns
        };
        let mut candidates = filter_by_cell_type(CellType::Text);
        if candidates.is_empty() {
            // Labels such as 10-20 are classified as timestamps.
            candidates = filter_by_cell_type(CellType::Timestamp);
        }
        match candidates[..] {
            [first, second, ..] if self.trained_schema.is_none() => {
                let [first, second] = [first, second].map(|column| header.get_column_id(column));
                Err(table.as_text_file().wrap_error(CsvError::AmbiguousLabelColumn(first, second)))
            }
            _ => Ok(candidates.first().copied()),
        }
    }
}
