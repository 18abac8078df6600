//! Detects a table's first data row, its header and the cell type of each column.

use std::collections::BTreeMap;

use super::cell_type::CellType;
use super::header::{HeaderDetector, TableHeader};
use super::names::{LABEL_NAMES, has_axis_keyword, is_time_or_index_name};
use super::number::{is_number, is_number_or_placeholder};
use super::records::{CsvRecord, filter_candidate_rows};
use super::trend::NumericColumnSample;

pub(super) struct CsvStructure {
    /// The dominant cell type of each column.
    pub cell_types: Vec<CellType>,
    pub header: TableHeader,
    /// The line number of the first row.
    first_line_number: usize,
}

impl CsvStructure {
    /// Detects the structure from `sample`. Returns `None` if `sample` contains no numbers.
    pub fn from_sample(sample: &[CsvRecord], separator: u8) -> Option<Self> {
        let mut cell_types = find_dominant_cell_types(sample)?;
        let records: Vec<_> =
            sample.iter().filter(|record| !is_comment(record, &cell_types)).collect();
        let mut first_row =
            records.iter().position(|record| matches_cell_types(record, &cell_types))?;
        let is_below_header = |row: usize| row > 0 && is_header_line(records[row - 1], &cell_types);
        // Treat malformed leading rows as data rows, so that they are reported as errors instead of
        // being skipped as title lines.
        while let Some(previous) = first_row.checked_sub(1)
            && is_invalid_row(records[previous], &cell_types, is_below_header(previous))
            && !is_numeric_header(&records[previous..], &cell_types, is_below_header(previous))
        {
            first_row = previous;
        }
        if is_numeric_header(&records[first_row..], &cell_types, is_below_header(first_row)) {
            first_row += 1;
        }

        let rows = &records[first_row..];
        let first_line_number = rows[0].line_number;
        let preamble = &sample[..sample.partition_point(|r| r.line_number < first_line_number)];
        let header =
            HeaderDetector { preamble, rows, cell_types: &cell_types, separator }.detect_header();
        cell_types.resize(header.column_count, CellType::Empty);
        Some(Self { cell_types, header, first_line_number })
    }

    pub fn is_data_row(&self, record: &CsvRecord) -> bool {
        record.line_number >= self.first_line_number && !is_comment(record, &self.cell_types)
    }
}

/// Groups the records of `sample` by their cell types, and returns the cell types of the group with
/// the most numeric cells, or `None` if no cell is numeric. A tie selects the group that occurs
/// last.
fn find_dominant_cell_types(sample: &[CsvRecord]) -> Option<Vec<CellType>> {
    let mut scores = BTreeMap::<Vec<CellType>, (usize, usize)>::new();
    for record in filter_candidate_rows(sample) {
        let mut cell_types: Vec<_> = record.cells.iter().map(CellType::from_cell).collect();
        while cell_types.pop_if(|cell_type| *cell_type == CellType::Empty).is_some() {}
        let number_count =
            cell_types.iter().filter(|&&cell_type| cell_type == CellType::Number).count();
        let score = scores.entry(cell_types).or_default();
        *score = (score.0 + number_count, record.line_number);
    }
    let (cell_types, (number_count, _)) = scores.into_iter().max_by_key(|&(_, score)| score)?;
    (number_count > 0).then_some(cell_types)
}

fn matches_cell_types(record: &CsvRecord, cell_types: &[CellType]) -> bool {
    (0..cell_types.len()).all(|column| cell_types[column].accepts_cell(record.cells.get(column)))
}

/// Whether `record` is a comment: it starts with `#`, and the `#` is not part of a row label.
fn is_comment(record: &CsvRecord, cell_types: &[CellType]) -> bool {
    if !record.has_comment_marker() {
        return false;
    }
    let label = &record.cells.get(0)[1..];
    let is_label = record.starts_with_quote
        || (cell_types[0] == CellType::Text && !label.is_empty() && !label.starts_with(' '));
    !(is_label && record.cells.len() >= cell_types.len() && has_number(record, cell_types))
}

fn has_number(record: &CsvRecord, cell_types: &[CellType]) -> bool {
    record.cells.iter().take(cell_types.len()).any(is_number)
}

fn is_header_line(record: &CsvRecord, cell_types: &[CellType]) -> bool {
    let is_named = |(column, cell_type): (usize, &CellType)| {
        *cell_type == CellType::Empty || !record.cells.get(column).is_empty()
    };
    let index_width = usize::from(cell_types.len() > 1);
    !has_number(record, cell_types)
        && !has_only_dashes(record)
        && cell_types.iter().enumerate().skip(index_width).all(is_named)
}

fn has_only_dashes(record: &CsvRecord) -> bool {
    record.cells.iter().all(|cell| matches!(cell, "" | "-"))
}

/// Whether `record`, which does not match `cell_types`, is a malformed data row rather than a
/// title.
fn is_invalid_row(record: &CsvRecord, cell_types: &[CellType], is_below_header: bool) -> bool {
    let cells = || record.cells.iter();
    let first = record.cells.get(0);
    // Measurement instruments append their settings to the header lines as extra cells.
    let is_wider = cells().skip(cell_types.len()).any(|cell| !cell.is_empty());
    let is_pandas_header = first.is_empty() && is_zero_based_range(cells().skip(1));
    let is_units_line = is_below_header && has_only_dashes(record);
    if is_pandas_header
        || is_units_line
        || (is_wider && !first.is_empty() && !is_number_or_placeholder(first))
    {
        return false;
    }
    let numeric_cells =
        || cells().zip(cell_types).filter(|(_, cell_type)| **cell_type == CellType::Number);
    let value_count = numeric_cells().filter(|(cell, _)| is_number_or_placeholder(cell)).count();
    let column_count =
        cell_types.iter().filter(|&&cell_type| cell_type == CellType::Number).count();
    // A line of units may have a dash for most columns.
    let min_count =
        if has_number(record, cell_types) { column_count.div_ceil(2) } else { column_count };
    value_count >= min_count
        || cells().all(|cell| cell.is_empty() || is_number(cell))
        || (is_below_header && !first.is_empty() && has_number(record, cell_types))
}

/// Whether the first of `records` is a header with numeric column names, such as the channels in
/// `Time,1,2` or the wavelengths in `400,410,species`. At least one cell must be a non-numeric
/// name.
fn is_numeric_header(
    records: &[&CsvRecord],
    cell_types: &[CellType],
    is_below_header: bool,
) -> bool {
    let [first, rows @ ..] = records else { return false };
    let numbers: Vec<_> = first.cells.iter().filter(|s| is_number(s)).map(str::parse).collect();
    let is_increasing = !is_below_header
        && numbers.len() > 1
        && numbers.iter().all(Result::<u64, _>::is_ok)
        && numbers.iter().flatten().is_sorted_by(|a, b| a < b)
        && rows.iter().any(|row| row.cells.iter().any(|cell| cell.contains(['.', ','])));
    let is_name = |(column, &cell_type): (usize, &CellType)| {
        let cell = first.cells.get(column);
        let is_name = match cell_type {
            CellType::Empty => false,
            _ if cell.is_empty() => {
                let is_index = |trend: NumericColumnSample| trend.has_only_integers();
                is_increasing
                    && column == 0
                    && (cell_type.is_text()
                        || NumericColumnSample::from_column(rows, 0).is_some_and(is_index))
            }
            _ if is_number_or_placeholder(cell) => false,
            // Below a header line, a text cell may be the label of a data row.
            CellType::Text if is_below_header => false,
            _ => {
                (is_increasing && !matches_identifier_pattern(cell, rows, column))
                    || is_time_or_index_name(cell)
                    || (!is_below_header && LABEL_NAMES.contains(&cell.to_lowercase().as_str()))
                    || (column == 0 && cell_type != CellType::Text && has_axis_keyword(cell))
            }
        };
        is_name && rows.iter().all(|row| row.cells.get(column) != cell)
    };
    !rows.is_empty() && cell_types.iter().enumerate().any(is_name)
}

/// Whether `cell` contains digits and has the same letter and digit pattern as a cell in `column`
/// of `rows`, such as `S000` and `S001`.
fn matches_identifier_pattern(cell: &str, rows: &[&CsvRecord], column: usize) -> bool {
    let to_pattern = |cell: &str| {
        let mut classes: Vec<_> =
            cell.chars().map(|c| (c.is_numeric(), c.is_alphabetic())).collect();
        classes.dedup();
        classes
    };
    let pattern = to_pattern(cell);
    cell.contains(char::is_numeric)
        && rows.iter().any(|row| to_pattern(row.cells.get(column)) == pattern)
}

/// Whether `cells` are 0, 1, 2, …, the default column names of pandas.
pub(super) fn is_zero_based_range<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    cells.enumerate().all(|(index, cell)| cell == index.to_string())
}
