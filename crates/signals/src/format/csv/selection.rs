//! Selects a table's signal columns: from the user's list, from a model's schema, or by column
//! kind.

use std::collections::{HashMap, HashSet, VecDeque};

use unicode_normalization::UnicodeNormalization;

use self::ColumnSelectionCriterion::{Kinds, Names, Request};
use super::CsvError;
use super::column_kind::ColumnKind;
use super::file::TableFile;
use super::schema::{ColumnSchema, TableSchema};
use crate::{Error, Result};

/// The columns of one table that are signals.
#[derive(Clone, PartialEq)]
pub(super) struct ColumnSelection {
    /// The indices of the signal columns, in the model's order.
    pub column_indices: Vec<usize>,
    pub criterion: ColumnSelectionCriterion,
}

/// The criterion by which a [`ColumnSelection`] was made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnSelectionCriterion {
    /// The columns were selected by their detected [`ColumnKind`].
    Kinds,
    /// The columns were selected by the names in a model's schema.
    Names,
    /// The user selected the columns explicitly, for this input or in training.
    Request,
}

impl ColumnSelection {
    pub fn from_kinds(column_indices: Vec<usize>) -> Self {
        Self { column_indices, criterion: Kinds }
    }

    pub fn is_explicit(&self) -> bool {
        self.criterion == Request
    }
}

#[derive(Clone, Copy)]
struct ColumnNameMatch {
    column_index: usize,
    /// Whether an unmatched column has the same name as the column at `column_index`.
    is_ambiguous: bool,
}

pub(super) struct ColumnSelector<'a> {
    pub table: &'a TableFile,
    /// The index of the label column, which is excluded from selection, or `None` if there is no
    /// label column.
    pub label_index: Option<usize>,
}

impl ColumnSelector<'_> {
    pub fn select_columns_by_kind(&self) -> ColumnSelection {
        ColumnSelection::from_kinds(self.filter_columns(|kind| kind == ColumnKind::Signal))
    }

    /// Selects the columns in `names`, which holds header names or 1-based column numbers.
    pub fn select_requested_columns(&self, names: &[String]) -> Result<ColumnSelection> {
        let mut column_indices = Vec::new();
        for (name, found) in names.iter().zip(self.find_columns(names)) {
            let column = found.map(|found| self.check_name_unambiguous(name, found)).transpose()?;
            let is_column = |number: &usize| (1..=self.table.kinds.len()).contains(number);
            let numbered = name.trim().parse().ok().filter(is_column).map(|number| number - 1);
            let is_repeated = || names.iter().filter(|other| *other == name).count() > 1;
            let source = match column.or(numbered) {
                Some(column) if self.label_index == Some(column) => {
                    CsvError::LabelSelected(name.clone())
                }
                Some(column) if !column_indices.contains(&column) => {
                    column_indices.push(column);
                    continue;
                }
                None if !is_repeated() => return Err(self.build_unknown_column_error(name, false)),
                _ => CsvError::DuplicateSelection(name.clone()),
            };
            return Err(self.table.as_text_file().wrap_error(source));
        }
        Ok(ColumnSelection { column_indices, criterion: Request })
    }

    /// Selects `requested`, or the columns that match `schema` if `requested` is `None`.
    /// `signal_count` is the model's column count, or `None` for any count. The caller must check
    /// that the selection has `signal_count` columns.
    pub fn select_matching_columns(
        &self,
        schema: &ColumnSchema,
        signal_count: Option<usize>,
        requested: Option<&ColumnSelection>,
    ) -> Result<ColumnSelection> {
        let table_schema =
            if let ColumnSchema::Table(schema) = schema { Some(schema) } else { None };
        let named = table_schema.and_then(|schema| self.select_columns_by_name(schema));
        match (requested, named) {
            (Some(requested), Some(Ok(named)))
                if collect_column_set(requested) == collect_column_set(&named) =>
            {
                return Ok(ColumnSelection { criterion: Request, ..named });
            }
            (Some(requested), _) => return Ok(requested.clone()),
            (None, Some(named)) => return named,
            (None, None) => {}
        }

        let positional = table_schema.and_then(|schema| self.select_columns_by_index(schema));
        if let Some(selection) = positional.as_ref().filter(|selection| selection.is_explicit()) {
            return Ok(selection.clone());
        }
        let detected = self.select_columns_by_kind();
        let is_numeric = |kind| matches!(kind, ColumnKind::Signal | ColumnKind::Ramp);
        let positional = positional.map(|selection| selection.column_indices);
        let positional =
            positional.filter(|columns| columns.iter().all(|&i| is_numeric(self.table.kinds[i])));
        let columns = match signal_count {
            // The table may have too few rows for detection of its time column.
            None => positional.filter(|columns| {
                self.table.structure.header.is_empty()
                    && columns.len() < detected.column_indices.len()
            }),
            Some(count) => {
                let mut candidates = vec![detected.column_indices.clone()];
                candidates.extend(positional);
                candidates.push(self.filter_columns(is_numeric));
                if *schema == ColumnSchema::Version1 {
                    let is_number =
                        |column: &usize| !self.table.structure.cell_types[*column].is_text();
                    let mut numeric = self.filter_columns(|kind| kind != ColumnKind::Empty);
                    numeric.retain(is_number);
                    let mut named = numeric.clone();
                    named.retain(|&column| self.table.kinds[column] != ColumnKind::RowLabel);
                    candidates.extend([named, numeric]);
                }
                candidates.into_iter().find(|columns| columns.len() == count)
            }
        };
        Ok(columns.map_or(detected, ColumnSelection::from_kinds))
    }

    pub fn build_schema(&self, selection: &ColumnSelection) -> ColumnSchema {
        let header = &self.table.structure.header;
        let data_columns = self.filter_columns(|kind| kind != ColumnKind::Empty);
        let columns = || selection.column_indices.iter().copied();
        let has_names = !header.is_empty() && columns().all(|i| i >= header.first_named_index);
        let names = columns().filter(|_| has_names).map(|column| header.get_name(column).into());
        ColumnSchema::Table(TableSchema {
            column_count: data_columns.len(),
            indices: columns()
                .map(|column| data_columns.partition_point(|&i| i < column))
                .collect(),
            names: names.collect(),
            is_explicit: selection.is_explicit(),
        })
    }

    /// Returns the index of the column that has `name` in any header line, or `None` if no column
    /// does.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.find_columns(&[name.into()])[0].map(|found| found.column_index)
    }

    /// Selects the columns by `schema.names`. Returns `None` if the schema or the table has no
    /// names.
    fn select_columns_by_name(&self, schema: &TableSchema) -> Option<Result<ColumnSelection>> {
        // Skip name matching for a single-column table, whose title line is indistinguishable from
        // a header.
        let is_single = schema.column_count == 1 && self.table.kinds.len() == 1;
        if schema.names.is_empty() || self.table.structure.header.is_empty() || is_single {
            return None;
        }
        let criterion = if schema.is_explicit { Request } else { Names };
        let columns = self.find_schema_columns(schema);
        Some(columns.map(|column_indices| ColumnSelection { column_indices, criterion }))
    }

    /// Returns the columns at `schema.indices` if their names equal `schema.names`. Otherwise
    /// searches the header for each name.
    fn find_schema_columns(&self, schema: &TableSchema) -> Result<Vec<usize>> {
        let header = &self.table.structure.header;
        let has_names = |selection: &ColumnSelection| {
            selection.column_indices.iter().map(|&column| header.get_name(column)).eq(&schema.names)
        };
        if let Some(selection) = self.select_columns_by_index(schema).filter(has_names) {
            return Ok(selection.column_indices);
        }
        // Duplicate names are matched in the column order of the training table.
        let mut order: Vec<_> = (0..schema.names.len()).collect();
        order.sort_by_key(|&index| schema.indices.get(index));
        let names: Vec<_> = order.iter().map(|&index| schema.names[index].clone()).collect();
        let mut columns = vec![0; names.len()];
        for (index, found) in order.into_iter().zip(self.find_columns(&names)) {
            let name = &schema.names[index];
            let found = found.ok_or_else(|| self.build_unknown_column_error(name, true))?;
            columns[index] = self.check_name_unambiguous(name, found)?;
        }
        Ok(columns)
    }

    fn check_name_unambiguous(&self, name: &str, name_match: ColumnNameMatch) -> Result<usize> {
        if name_match.is_ambiguous {
            let column_count = self.table.kinds.len();
            let source = CsvError::AmbiguousColumn { name: name.into(), column_count };
            return Err(self.table.as_text_file().wrap_error(source));
        }
        Ok(name_match.column_index)
    }

    /// Selects the columns at `schema.indices`. Returns `None` if the number of data columns is not
    /// `schema.column_count`.
    fn select_columns_by_index(&self, schema: &TableSchema) -> Option<ColumnSelection> {
        let data_columns = self.filter_columns(|kind| kind != ColumnKind::Empty);
        let column_indices = schema.indices.iter().map(|&index| data_columns.get(index).copied());
        let column_indices = column_indices
            .collect::<Option<_>>()
            .filter(|_| data_columns.len() == schema.column_count)?;
        let criterion = if schema.is_explicit { Request } else { Kinds };
        Some(ColumnSelection { column_indices, criterion })
    }

    /// Returns a distinct column for each of `names`, or `None` for an unmatched name. Uses the
    /// header line with the most matches.
    fn find_columns(&self, names: &[String]) -> Vec<Option<ColumnNameMatch>> {
        let header = &self.table.structure.header;
        let matches =
            header.iter_lines().map(|line| match_names(line, header.first_named_index, names));
        let best = matches.min_by_key(|line| line.iter().filter(|found| found.is_none()).count());
        best.unwrap_or_else(|| vec![None; names.len()])
    }

    fn filter_columns(&self, predicate: impl Fn(ColumnKind) -> bool) -> Vec<usize> {
        let mut columns = self.table.filter_columns(predicate);
        columns.retain(|&column| Some(column) != self.label_index);
        columns
    }

    fn build_unknown_column_error(&self, name: &str, is_from_model: bool) -> Error {
        let names = self.table.structure.header.iter_lines().next().unwrap_or_default().to_vec();
        let column_count = self.table.kinds.len();
        let source =
            CsvError::UnknownColumn { name: name.into(), is_from_model, names, column_count };
        self.table.as_text_file().wrap_error(source)
    }
}

fn collect_column_set(selection: &ColumnSelection) -> HashSet<usize> {
    selection.column_indices.iter().copied().collect()
}

/// Returns the match in `line[first_column..]` for each of `names`, or `None` for an unmatched
/// name. Duplicate names match in order. Exact matches take precedence over case-insensitive
/// matches.
fn match_names(
    line: &[String],
    first_column: usize,
    names: &[String],
) -> Vec<Option<ColumnNameMatch>> {
    let mut matches = vec![None; names.len()];
    let mut is_used = vec![false; line.len()];
    for to_key in [str::to_owned, normalize_name] {
        let mut unused = HashMap::<String, VecDeque<usize>>::new();
        for column in (first_column..line.len()).filter(|&column| !is_used[column]) {
            unused.entry(to_key(&line[column])).or_default().push_back(column);
        }
        let unmatched = (0..names.len()).filter(|&index| matches[index].is_none());
        let pop_column = |index: usize| {
            let key = to_key(&names[index]);
            Some((index, unused.get_mut(&key)?.pop_front()?, key))
        };
        for (index, column, key) in unmatched.filter_map(pop_column).collect::<Vec<_>>() {
            is_used[column] = true;
            matches[index] = Some(ColumnNameMatch {
                column_index: column,
                is_ambiguous: !unused[&key].is_empty(),
            });
        }
    }
    matches
}

/// Converts `name` to lowercase NFKC, collapses whitespace, and strips the leading apostrophe that
/// escapes a formula.
fn normalize_name(name: &str) -> String {
    let name: String = name.trim_start_matches('\'').nfkc().collect();
    name.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}
