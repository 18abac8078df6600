//! Detects the separator between a table's columns.

use std::cmp::Reverse;

use super::CsvError;
use super::lines::TextFile;
use super::number::{self, DecimalMark, is_number};
use super::records::{CsvRecord, NO_SEPARATOR, RecordReader, filter_candidate_rows};
use super::structure::CsvStructure;
use crate::Result;

/// The candidate separators, in order of preference.
const SEPARATORS: [u8; 6] = [b'\t', b';', b',', b'|', b' ', NO_SEPARATOR];

/// Returns the separator that yields the most digits in numeric cells. A candidate separator must
/// split more than half of the lines that contain numbers.
pub(super) fn detect_separator(file: TextFile) -> Result<u8> {
    let mut candidates: Vec<(u8, usize)> = Vec::new();
    for separator in SEPARATORS {
        let sample =
            RecordReader::new(file, separator)?.without_multiline_cells().read_sample_records()?;
        let mut rows = filter_candidate_rows(&sample);
        rows.retain(|row| row.cells.iter().any(is_number));
        let is_true_for_majority = |predicate: &dyn Fn(&CsvRecord) -> bool| {
            2 * rows.iter().filter(|row| predicate(row)).count() > rows.len()
        };
        // The spaces in `1 Jan 2024,5` belong to the cell.
        let leaves_other_separator = |row: &CsvRecord| {
            let mut text_cells = row.cells.iter().filter(|cell| !is_number(cell));
            text_cells.any(|cell| candidates.iter().any(|&(other, _)| cell.contains(other as char)))
        };
        let is_candidate = match separator {
            NO_SEPARATOR => true,
            b' ' if is_true_for_majority(&leaves_other_separator) => false,
            _ => is_true_for_majority(&|row| row.cells.len() > 1),
        };
        if is_candidate {
            let numbers = rows.iter().flat_map(|row| row.cells.iter()).filter(|s| is_number(s));
            let digit_count = numbers.flat_map(str::bytes).filter(u8::is_ascii_digit).count();
            candidates.push((separator, digit_count));
        }
    }
    match candidates.into_iter().min_by_key(|&(_, digit_count)| Reverse(digit_count)) {
        Some((b',', _)) if has_decimal_commas(file)? => Ok(NO_SEPARATOR),
        best => Ok(best.map_or(NO_SEPARATOR, |(separator, _)| separator)),
    }
}

/// Whether a line such as `3,14` is one number with a decimal comma, rather than two cells.
fn has_decimal_commas(file: TextFile) -> Result<bool> {
    let sample = RecordReader::new(file, b',')?.read_sample_records()?;
    let structure = CsvStructure::from_sample(&sample, b',');
    let Some(structure) =
        structure.filter(|structure| structure.header.is_empty() || structure.header.is_shifted)
    else {
        return Ok(false);
    };
    let mut reader = RecordReader::new(file, b',')?;
    let mut first_row = None;
    let mut is_certain = false;
    while let Some(record) = reader.read_record()? {
        if !structure.is_data_row(record) {
            continue;
        }
        let text = record.cells.iter().collect::<Vec<_>>().join(",");
        if text.contains('.')
            || text.ends_with(',')
            || record.starts_with_quote
            || number::parse_number(&text, DecimalMark::Comma).is_none()
        {
            return Ok(false);
        }
        // An integer is never written as -0, and a two-column table has no single-cell rows.
        is_certain |= record.cells.len() == 1 || matches!(record.cells.get(0), "-0" | "−0");
        first_row.get_or_insert((record.line_number, text));
    }
    let Some((line, text)) = first_row.filter(|_| !is_certain) else { return Ok(is_certain) };
    Err(file.wrap_error(CsvError::AmbiguousSeparator { line, text }))
}
