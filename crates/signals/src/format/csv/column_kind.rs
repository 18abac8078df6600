//! Distinguishes signal columns from time, index and text columns. docs/tables.md lists the rules.

use super::cell_type::CellType;
use super::lines::TextFile;
use super::names::{
    has_axis_keyword, has_index_keyword, has_time_keyword, is_index_name, is_same_numbered_series,
    is_time_name,
};
use super::number::{
    NumberParser, is_number_or_placeholder, resembles_identifier, resembles_number,
};
use super::records::{CsvRecord, RecordReader};
use super::structure::CsvStructure;
use super::trend::{MIN_TREND_ROW_COUNT, NumericColumnSample};
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnKind {
    Signal,
    /// A leading column without a name, in a table with a header.
    RowLabel,
    /// A time column or an index column.
    Axis,
    /// A time or index column that was detected only from its uniform spacing.
    Ramp,
    Text,
    /// A column whose sampled cells are all missing-value placeholders such as `NA`.
    Missing,
    /// A column whose cells are empty in most rows.
    Empty,
}

/// Returns the [`ColumnKind`] of each column. `rows` is a sample of the rows of `file`.
pub(super) fn detect_column_kinds(
    file: TextFile,
    separator: u8,
    structure: &CsvStructure,
    rows: &[&CsvRecord],
) -> Result<Vec<ColumnKind>> {
    let columns = 0..structure.cell_types.len();
    let mut kinds: Vec<_> =
        columns.clone().map(|i| detect_column_kind(structure, rows, i)).collect();
    let mut signals: Vec<_> =
        columns.filter(|&column| kinds[column] == ColumnKind::Signal).collect();

    // The remaining rules depend on the cell values, and always keep at least one signal column.
    let mut reclassify = |signals: &mut Vec<usize>, kind, predicate: &dyn Fn(usize) -> bool| {
        let initial_count = signals.len();
        let matches = signals.extract_if(.., |&mut column| predicate(column));
        matches.take(initial_count.saturating_sub(1)).for_each(|column| kinds[column] = kind);
        signals.len() < initial_count
    };
    let has_trend = |column, predicate: fn(&NumericColumnSample) -> bool| {
        NumericColumnSample::from_column(rows, column).as_ref().is_some_and(predicate)
    };
    let is_uniform = |column| has_trend(column, |trend| trend.find_uniform_step().is_some());
    let is_named_axis = |column, predicate| {
        has_axis_name(structure, rows.len(), column, predicate)
            && has_trend(column, NumericColumnSample::is_monotonic)
    };
    let is_time =
        |i| has_trend(i, NumericColumnSample::is_unix_time) || is_named_axis(i, has_time_keyword);
    let is_index = |column| is_named_axis(column, has_index_keyword);

    let mut has_time = (0..structure.cell_types.len()).any(|column| {
        is_time_name(structure.header.get_name(column))
            || structure.cell_types[column] == CellType::Timestamp
    });
    has_time |= reclassify(&mut signals, ColumnKind::Axis, &is_time);
    reclassify(&mut signals, ColumnKind::Axis, &|column| is_index(column) && is_uniform(column));
    // Uniform spacing does not identify an axis if all signal columns are uniformly spaced.
    if !signals.iter().all(|&column| is_uniform(column)) {
        let is_counter = |column| has_trend(column, NumericColumnSample::is_counter);
        reclassify(&mut signals, ColumnKind::Ramp, &is_counter);
        let first = signals[0];
        if !has_time
            && is_uniform(first)
            && is_non_decreasing(RecordReader::new(file, separator)?, structure, first)?
        {
            has_time = reclassify(&mut signals, ColumnKind::Ramp, &|column| column == first);
        }
    }
    if !has_time {
        reclassify(&mut signals, ColumnKind::Axis, &is_index);
    }
    Ok(kinds)
}

/// Classifies `column` by its name and cell type, which do not depend on the order of `rows`.
fn detect_column_kind(structure: &CsvStructure, rows: &[&CsvRecord], column: usize) -> ColumnKind {
    let name = structure.header.get_name(column);
    let cells = || rows.iter().map(|row| row.cells.get(column));
    let has_fractions = || {
        NumericColumnSample::from_column(rows, column)
            .is_some_and(|trend| !trend.has_only_integers())
    };
    match structure.cell_types[column] {
        CellType::Empty => ColumnKind::Empty,
        _ if column < structure.header.first_named_index => ColumnKind::RowLabel,
        _ if is_time_name(name) || (is_index_name(name) && !has_fractions()) => ColumnKind::Axis,
        CellType::Number => ColumnKind::Signal,
        CellType::Timestamp => ColumnKind::Axis,
        CellType::Text if has_axis_keyword(name) || cells().any(resembles_identifier) => {
            ColumnKind::Text
        }
        // A column of numbers in an unsupported notation is a signal, so that `read_body` reports
        // an error unless the user deselects the column.
        CellType::Text if cells().any(resembles_number) => ColumnKind::Signal,
        CellType::Text if cells().all(is_number_or_placeholder) => ColumnKind::Missing,
        CellType::Text => ColumnKind::Text,
    }
}

/// Whether a header cell of `column` satisfies `predicate` and is not part of a numbered series.
fn has_axis_name(
    structure: &CsvStructure,
    row_count: usize,
    column: usize,
    predicate: fn(&str) -> bool,
) -> bool {
    structure.header.iter_lines().any(|line| {
        let name = &line[column];
        let mut neighbors = line.iter().take(column + 2).skip(column.saturating_sub(1));
        predicate(name)
            && !neighbors.any(|neighbor| is_same_numbered_series(name, neighbor))
            // A name with a digit, such as `sample_2`, requires `MIN_TREND_ROW_COUNT` rows.
            && (row_count >= MIN_TREND_ROW_COUNT || !name.contains(char::is_numeric))
    })
}

/// Whether the values of `column` are non-decreasing, except for resets to at most the first value.
/// Reads all rows, because a low-frequency signal is monotonic over the sampled rows.
fn is_non_decreasing(
    mut reader: RecordReader,
    structure: &CsvStructure,
    column: usize,
) -> Result<bool> {
    let mut parser = NumberParser::default();
    let mut first = None;
    let mut previous = f64::NEG_INFINITY;
    while let Some(record) = reader.read_record()? {
        if structure.is_data_row(record) {
            match parser.parse_cell(record.cells.get(column)) {
                Some(value) if value <= *first.get_or_insert(value) || value >= previous => {
                    previous = value
                }
                _ => return Ok(false),
            }
        }
    }
    Ok(true)
}
