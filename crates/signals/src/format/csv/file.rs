use std::path::Path;

use super::CsvError;
use super::column_kind::{ColumnKind, detect_column_kinds};
use super::lines::TextFile;
use super::records::{CsvRecord, RecordReader};
use super::separator::detect_separator;
use super::structure::{CsvStructure, is_zero_based_range};
use crate::Result;
use crate::format::checked_file::ChangeCheckedFile;

/// A text table whose structure has been detected, and whose rows have not been read.
pub(super) struct TableFile {
    pub file: ChangeCheckedFile,
    pub separator: u8,
    pub structure: CsvStructure,
    /// The kind of each column.
    pub kinds: Vec<ColumnKind>,
}

impl TableFile {
    pub fn open(path: &Path) -> Result<Self> {
        let checked_file = ChangeCheckedFile::new(path)?;
        let file = TextFile { path };
        file.reject_binary_file()?;
        let separator = detect_separator(file)?;
        let sample = RecordReader::new(file, separator)?.read_sample_records()?;
        let structure = CsvStructure::from_sample(&sample, separator);
        let structure = structure.ok_or_else(|| file.wrap_error(CsvError::NoNumbers))?;
        let rows: Vec<_> = sample.iter().filter(|record| structure.is_data_row(record)).collect();
        if structure.header.is_empty() {
            check_first_row_unambiguous(file, &rows)?;
        }
        let kinds = detect_column_kinds(file, separator, &structure, &rows)?;
        Ok(Self { file: checked_file, separator, structure, kinds })
    }

    pub fn as_text_file(&self) -> TextFile<'_> {
        TextFile { path: self.file.path() }
    }

    /// Returns the indices of the columns whose kind satisfies `predicate`.
    pub fn filter_columns(&self, predicate: impl Fn(ColumnKind) -> bool) -> Vec<usize> {
        (0..self.kinds.len()).filter(|&column| predicate(self.kinds[column])).collect()
    }
}

/// Rejects a first row of 0, 1, 2, … if the second row has fractional values, because the first row
/// may be the default header of pandas.
fn check_first_row_unambiguous(file: TextFile, rows: &[&CsvRecord]) -> Result<()> {
    let [first, second, ..] = rows else { return Ok(()) };
    let has_fractions = second.cells.iter().any(|cell| cell.contains(['.', ',']));
    if first.cells.len() > 2 && is_zero_based_range(first.cells.iter()) && has_fractions {
        return Err(file.wrap_error(CsvError::AmbiguousHeader { line: first.line_number }));
    }
    Ok(())
}
