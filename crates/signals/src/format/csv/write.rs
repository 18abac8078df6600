use std::borrow::Cow;
use std::io::{self, Write};

use output::FileWriter;
use rayon::prelude::*;
use shared::linalg::{MatrixRef, Precision, Real};

use super::carried_column::CarriedColumnReader;
use super::cell_buffer::CellBuffer;
use super::metadata::{ColumnMetadata, TableMetadata};
use crate::paths::get_extension;
use crate::{Error, Result};

/// The number of cells per parallel task.
const CHUNK_CELL_COUNT: usize = 1 << 14;
const CHUNKS_PER_BATCH: usize = 16;
/// The maximum size of the carried cells in one batch, in bytes.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// Prefixes `cell` with an apostrophe if a spreadsheet would evaluate it as a formula.
fn escape_formula(cell: &str) -> Cow<'_, str> {
    let is_negative_number = cell.starts_with('-') && cell.parse().is_ok_and(f64::is_finite);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_negative_number;
    if is_formula || cell.starts_with(['\t', '\r']) {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

/// Writes `lines` of text cells to `file`, as TSV for the extension `.tsv` and otherwise as CSV.
/// Spreadsheet formulas are escaped.
pub fn write_cells(file: &mut FileWriter, lines: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let separator = if get_extension(file.path()) == "tsv" { b'\t' } else { b',' };
    let lines: Vec<_> = lines.collect();
    write_text_lines(file, &lines, separator).map_err(Error::map_io_error(file.path()))
}

fn write_text_lines(sink: &mut impl Write, lines: &[Vec<String>], separator: u8) -> io::Result<()> {
    let mut builder = csv::WriterBuilder::new();
    // A spreadsheet may split a cell at a comma, a semicolon or a tab, regardless of `separator`.
    if lines.iter().flatten().any(|name| name.contains([',', ';', '\t'])) {
        builder.quote_style(csv::QuoteStyle::Always);
    }
    let mut writer = builder.delimiter(separator).from_writer(sink);
    for names in lines {
        writer.write_record(names.iter().map(|name| escape_formula(name).into_owned()))?;
    }
    writer.flush()
}

/// Writes a table's signals and carried columns, in the input's column order.
pub(crate) struct TableWriter<'a> {
    columns: &'a [ColumnMetadata],
    carried: Vec<CarriedColumnReader<'a>>,
    separator: u8,
}

impl<'a> TableWriter<'a> {
    /// Creates a writer, and writes `metadata.header_lines` to `file`.
    pub fn new(file: &mut FileWriter, metadata: &'a TableMetadata, separator: u8) -> Result<Self> {
        write_text_lines(file, &metadata.header_lines, separator)
            .map_err(Error::map_io_error(file.path()))?;
        let carried = metadata.columns.iter().filter_map(|column| match column {
            ColumnMetadata::Carried(column) => Some(CarriedColumnReader::new(column)),
            ColumnMetadata::Signal(_) => None,
        });
        Ok(Self { columns: &metadata.columns, carried: carried.collect(), separator })
    }

    /// Writes the next `rows`, whose columns are in the model's order.
    pub fn write_rows<T: Real>(&mut self, file: &mut FileWriter, rows: MatrixRef<T>) -> Result<()> {
        let chunk_row_count = CHUNK_CELL_COUNT.div_ceil(self.columns.len());
        let mut cells = CellBuffer::default();
        let mut first_row = 0;
        while first_row < rows.row_count() {
            let max_row_count =
                (CHUNKS_PER_BATCH * chunk_row_count).min(rows.row_count() - first_row);
            let row_count =
                self.read_carried_rows(max_row_count, &mut cells).ok_or(Error::CorruptedColumn)?;
            let format_chunk = |start: usize| {
                let end = row_count.min(start + chunk_row_count);
                let chunk = rows.slice_rows(first_row + start..first_row + end);
                self.format_rows(chunk, &cells, start * self.carried.len())
            };
            let starts = (0..row_count).into_par_iter().step_by(chunk_row_count);
            for text in starts.map(format_chunk).collect::<Vec<_>>() {
                file.write_all(&text).map_err(Error::map_io_error(file.path()))?;
            }
            first_row += row_count;
        }
        Ok(())
    }

    /// Fills `cells` with carried cells in row-major order, and returns the row count. Returns
    /// `None` if a column is corrupted.
    fn read_carried_rows(&mut self, max_row_count: usize, cells: &mut CellBuffer) -> Option<usize> {
        cells.clear();
        let mut row_count = 0;
        while row_count < max_row_count && cells.count_bytes() < MAX_BATCH_BYTES {
            for reader in &mut self.carried {
                cells.push(reader.read_cell()?);
            }
            row_count += 1;
        }
        Some(row_count)
    }

    /// Formats `rows` as text, with the shortest round-trip representation of each value. The
    /// carried cells of `rows` start at index `next_cell` of `cells`.
    fn format_rows<T: Real>(
        &self,
        rows: MatrixRef<T>,
        cells: &CellBuffer,
        mut next_cell: usize,
    ) -> Vec<u8> {
        let mut text = Vec::new();
        let mut digits = ryu::Buffer::new();
        for row in rows.iter_rows() {
            for column in self.columns {
                if let &ColumnMetadata::Signal(index) = column {
                    text.extend_from_slice(match T::PRECISION {
                        Precision::F32 => digits.format(row[index].to_f64() as f32).as_bytes(),
                        Precision::F64 => digits.format(row[index].to_f64()).as_bytes(),
                    });
                } else {
                    text.extend_from_slice(escape_carried_cell(cells.get(next_cell)).as_bytes());
                    next_cell += 1;
                }
                text.push(self.separator);
            }
            text.pop();
            text.push(b'\n');
        }
        text
    }
}

/// Quotes `cell` if CSV requires it. Unlike [`escape_formula`], preserves signed durations such as
/// `-1 days`, and escapes only cells that can call a function or a program.
fn escape_carried_cell(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.starts_with('=') || cell.contains(['(', '|']);
    let cell = if is_formula { escape_formula(cell) } else { cell.into() };
    if cell.starts_with('#') || cell.contains([',', ';', '\t', '"', '\n']) {
        format!("\"{}\"", cell.replace('"', "\"\"")).into()
    } else {
        cell
    }
}
