//! Splits lines into records of cells.

use std::borrow::Cow;

use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};

use super::CsvError;
use super::cell_buffer::CellBuffer;
use super::lines::{LineReader, MAX_LINE_BYTES, TextFile};
use super::number::{is_number, is_spreadsheet_error, resembles_number};
use crate::{Error, Result};

/// The separator of a single-column table. NUL does not occur in text.
pub(super) const NO_SEPARATOR: u8 = 0;
/// The number of non-comment records from which the structure of a table is detected.
const SAMPLE_RECORD_COUNT: usize = 200;
const MAX_SAMPLE_BYTES: usize = 4 * MAX_LINE_BYTES;

/// A record with at least one non-empty cell. Whitespace is trimmed from each cell.
#[derive(Clone, Default)]
pub(super) struct CsvRecord {
    pub cells: CellBuffer,
    /// The 1-based number of the record's first line.
    pub line_number: usize,
    pub starts_with_quote: bool,
}

impl CsvRecord {
    /// Whether the first cell starts with `#` and is not a spreadsheet error such as `#N/A`.
    pub fn has_comment_marker(&self) -> bool {
        let first = self.cells.get(0);
        first.starts_with('#') && !is_spreadsheet_error(first)
    }
}

pub(super) struct RecordReader<'a> {
    file: TextFile<'a>,
    lines: LineReader<'a>,
    separator: u8,
    allows_multiline_cells: bool,
    parser: csv_core::Reader,
    /// The unquoted bytes of the current record. `end_offsets` holds the end offset of each cell.
    bytes: Vec<u8>,
    end_offsets: Vec<usize>,
    byte_count: usize,
    cell_count: usize,
    record: CsvRecord,
}

impl<'a> RecordReader<'a> {
    pub fn new(file: TextFile<'a>, separator: u8) -> Result<Self> {
        let parser =
            ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(b'\n')).build();
        Ok(Self {
            file,
            lines: file.open_line_reader()?,
            separator,
            allows_multiline_cells: true,
            parser,
            bytes: Vec::new(),
            end_offsets: Vec::new(),
            byte_count: 0,
            cell_count: 0,
            record: CsvRecord::default(),
        })
    }

    /// Disables multiline cells, so that an incorrect candidate separator cannot cause
    /// `CsvError::UnclosedQuote`.
    pub fn without_multiline_cells(self) -> Self {
        Self { allows_multiline_cells: false, ..self }
    }

    pub fn read_record(&mut self) -> Result<Option<&CsvRecord>> {
        while self.lines.read_next_line()? {
            if self.lines.line.trim_ascii().is_empty() {
                continue;
            }
            self.parse_record()?;
            let cells = &self.record.cells;
            // A line that contains only "" is a missing value in a single-column table.
            if cells.iter().any(|cell| !cell.is_empty())
                || (cells.len() == 1 && self.record.starts_with_quote)
            {
                return Ok(Some(&self.record));
            }
        }
        Ok(None)
    }

    /// Swaps the current record with `other`, so that the next record reuses the buffers of
    /// `other`.
    pub fn swap_record(&mut self, other: &mut CsvRecord) {
        std::mem::swap(&mut self.record, other);
    }

    /// Reads records until [`SAMPLE_RECORD_COUNT`] or [`MAX_SAMPLE_BYTES`] is reached, or the file
    /// ends.
    pub fn read_sample_records(mut self) -> Result<Vec<CsvRecord>> {
        let mut sample = Vec::new();
        let mut record_count = 0;
        let mut byte_count = 0;
        while record_count < SAMPLE_RECORD_COUNT && byte_count < MAX_SAMPLE_BYTES {
            let Some(record) = self.read_record()? else { break };
            record_count += usize::from(!record.has_comment_marker());
            byte_count += record.cells.count_bytes() + size_of::<CsvRecord>();
            sample.push(record.clone());
        }
        Ok(sample)
    }

    /// Parses the record that starts on the current line.
    fn parse_record(&mut self) -> Result<()> {
        let first_byte = self.lines.line.trim_ascii_start().first().copied();
        self.record.line_number = self.lines.line_number;
        self.record.starts_with_quote = first_byte == Some(b'"');
        self.byte_count = 0;
        self.cell_count = 0;
        while !self.parse_line() {
            // A quote in a comment is plain text.
            if first_byte == Some(b'#') || !self.allows_multiline_cells {
                self.end_offsets[self.cell_count] = self.byte_count;
                self.cell_count += 1;
                self.parser.reset();
                break;
            }
            if self.byte_count + self.cell_count > MAX_LINE_BYTES || !self.lines.read_next_line()? {
                return Err(self.build_unclosed_quote_error());
            }
        }

        self.record.cells.clear();
        let is_multiline = self.lines.line_number > self.record.line_number;
        // Validating the whole record is several times faster than validating each cell.
        let text = str::from_utf8(&self.bytes[..self.byte_count]).unwrap_or_default();
        let mut start = 0;
        for &end in &self.end_offsets[..self.cell_count] {
            let cell = (text.get(start..end))
                .map_or_else(|| String::from_utf8_lossy(&self.bytes[start..end]), Cow::from);
            start = end;
            if is_multiline && self.contains_rows(&cell) {
                return Err(self.build_unclosed_quote_error());
            }
            let cell = cell.trim();
            // Consecutive spaces count as one separator.
            if self.separator != b' ' || !cell.is_empty() {
                self.record.cells.push(cell);
            }
        }
        Ok(())
    }

    /// Passes the current line to `parser`. Returns `false` if the line ends inside a quoted cell.
    fn parse_line(&mut self) -> bool {
        let line = &self.lines.line;
        self.bytes.resize(self.bytes.len().max(self.byte_count + line.len() + 1), 0);
        self.end_offsets.resize(self.end_offsets.len().max(self.cell_count + line.len() + 1), 0);
        let bytes = &mut self.bytes[self.byte_count..];
        let ends = &mut self.end_offsets[self.cell_count..];
        let (result, _, byte_count, cell_count) = self.parser.read_record(line, bytes, ends);
        self.byte_count += byte_count;
        self.cell_count += cell_count;
        result == ReadRecordResult::Record
    }

    /// Whether `cell` contains table rows, which indicates an unmatched opening quote.
    fn contains_rows(&self, cell: &str) -> bool {
        let separator = char::from(self.separator);
        let is_row = |line: &str| {
            (self.separator == NO_SEPARATOR || line.contains(separator))
                && line.split(separator).any(|part| is_number(part.trim()))
        };
        cell.contains('\n') && cell.lines().any(is_row)
    }

    fn build_unclosed_quote_error(&self) -> Error {
        self.file.wrap_error(CsvError::UnclosedQuote { line: self.record.line_number })
    }
}

/// Returns the records of `sample` that may be data rows. Records that start with `#` are included
/// only if no other record has a number, as when every row has a label such as `#1`.
pub(super) fn filter_candidate_rows(sample: &[CsvRecord]) -> Vec<&CsvRecord> {
    let has_value = |record: &&CsvRecord| record.cells.iter().any(resembles_number);
    let records: Vec<_> = sample.iter().filter(|record| !record.has_comment_marker()).collect();
    if records.iter().any(has_value) { records } else { sample.iter().collect() }
}
