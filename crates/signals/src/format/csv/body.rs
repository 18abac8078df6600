//! Reads a table's rows: signals as numbers, and the other columns as text.

use std::borrow::Cow;
use std::ops::ControlFlow;

use super::carried_column::{CarriedColumn, CarriedColumnWriter};
use super::cell_type::CellType;
use super::column_kind::ColumnKind;
use super::file::TableFile;
use super::lines::has_invalid_utf8;
use super::number::{self, DecimalMark, NumberParser, is_number, is_number_or_placeholder};
use super::read_ahead::visit_records;
use super::records::{CsvRecord, RecordReader};
use super::selection::{ColumnSelection, ColumnSelectionCriterion};
use super::{CellErrorKind, CsvError};
use crate::Result;
use crate::spool::{Spool, SpooledValueWriter, SpooledValues};

/// The maximum number of carried columns beyond a table's detected column count. Each such column
/// adds a cell to every row.
const MAX_TRAILING_COLUMN_COUNT: usize = 64;

pub(super) struct BodyReader<'a> {
    pub table: &'a TableFile,
    pub selection: &'a ColumnSelection,
    /// The index of the label column, or `None` if no labels are read.
    pub label_index: Option<usize>,
    /// Whether to keep the text of the columns that are neither signals nor labels.
    pub carries_text: bool,
}

pub(super) struct TableBody {
    /// The signal values in row-major order, with the columns in selection order.
    pub values: SpooledValues,
    pub labels: Vec<String>,
    /// The index and text of each non-empty column that is neither a signal nor a label. The text
    /// is empty unless `BodyReader::carries_text` is set.
    pub carried: Vec<(usize, CarriedColumn)>,
}

/// The destination of the cells of one column.
enum ColumnSink {
    /// A signal column, with its index in the output row.
    Signal(usize),
    Label,
    Carried(CarriedColumnWriter),
    /// An unnamed column, whose cells must all be empty.
    Unused,
}

/// The state of one pass over the rows.
struct BodyReadState<'a> {
    reader: &'a BodyReader<'a>,
    sinks: Vec<ColumnSink>,
    parser: NumberParser,
    row: Vec<f64>,
    /// The number of rows read before the current row.
    row_count: usize,
    labels: Vec<String>,
    /// Whether a non-empty cell has been read, for each column.
    has_content: Vec<bool>,
    /// The error for the first number whose value depends on the decimal mark, or `None` if no such
    /// number has been read.
    ambiguity: Option<CsvError>,
}

impl BodyReader<'_> {
    pub fn read_body(&self, spool: &Spool) -> Result<TableBody> {
        if self.selection.column_indices.is_empty() {
            return Err(self.table.as_text_file().wrap_error(CsvError::NoSignalColumns));
        }
        self.table
            .file
            .read_if_unchanged(|_| self.read_body_with_parser(NumberParser::default(), spool))
    }

    fn read_body_with_parser(&self, parser: NumberParser, spool: &Spool) -> Result<TableBody> {
        let mut state = BodyReadState {
            reader: self,
            sinks: self.create_sinks(),
            parser,
            row: vec![0.0; self.selection.column_indices.len()],
            row_count: 0,
            labels: Vec::new(),
            has_content: vec![false; self.table.kinds.len()],
            ambiguity: None,
        };
        let file = self.table.as_text_file();
        let mut values = SpooledValueWriter::new(spool);
        let flow = visit_records(RecordReader::new(file, self.table.separator)?, |record| {
            if !self.table.structure.is_data_row(record) {
                return Ok(ControlFlow::Continue(()));
            }
            if record.cells.len() > state.sinks.len() && self.selection.is_explicit() {
                state.add_trailing_columns(record.cells.len());
            }
            for column in 0..record.cells.len().max(state.sinks.len()) {
                state.read_cell(record, column).map_err(|kind| {
                    file.wrap_error(CsvError::Cell {
                        line: record.line_number,
                        column: self.table.structure.header.get_column_id(column),
                        text: record.cells.get(column).into(),
                        kind,
                    })
                })?;
            }
            if state.parser.has_misparsed_values() {
                return Ok(ControlFlow::Break(()));
            }
            state.row.iter().try_for_each(|&value| values.push(value))?;
            state.row_count += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        if flow.is_break() {
            return self.read_body_with_parser(NumberParser::with_decimal_commas(), spool);
        }
        if let Some(source) = state.ambiguity.filter(|_| state.parser.has_ambiguous_values()) {
            return Err(file.wrap_error(source));
        }
        let carried = state.sinks.into_iter().enumerate().filter_map(|(column, sink)| match sink {
            ColumnSink::Carried(writer) if state.has_content[column] => {
                Some((column, writer.finish()))
            }
            _ => None,
        });
        Ok(TableBody { values: values.finish()?, carried: carried.collect(), labels: state.labels })
    }

    fn create_sinks(&self) -> Vec<ColumnSink> {
        let kinds = &self.table.kinds;
        let carried_count = kinds.len().saturating_sub(self.selection.column_indices.len());
        let is_unnamed = |column| self.table.structure.header.get_name(column).is_empty();
        let is_explicit = self.selection.is_explicit();
        let create_sink = |column: usize| match kinds[column] {
            _ if self.label_index == Some(column) => ColumnSink::Label,
            ColumnKind::Empty if !is_explicit && is_unnamed(column) => ColumnSink::Unused,
            _ => ColumnSink::Carried(CarriedColumnWriter::new(carried_count)),
        };
        let mut sinks: Vec<_> = (0..kinds.len()).map(create_sink).collect();
        for (index, &column) in self.selection.column_indices.iter().enumerate() {
            sinks[column] = ColumnSink::Signal(index);
        }
        sinks
    }

    /// Rejects a `cell` whose type indicates a misaligned row, or a footer such as `Total,12`.
    fn check_carried_cell(&self, cell: &str, column: usize) -> Result<(), CellErrorKind> {
        if self.selection.is_explicit() || cell.is_empty() {
            return Ok(());
        }
        let cell_type = self.table.structure.cell_types[column];
        match self.table.kinds[column] {
            ColumnKind::Empty | ColumnKind::Missing
                if self.selection.criterion == ColumnSelectionCriterion::Kinds
                    && is_number(cell) =>
            {
                Err(CellErrorKind::Unexpected)
            }
            ColumnKind::Axis | ColumnKind::Ramp
                if cell_type != CellType::Text
                    && !cell.contains(char::is_numeric)
                    && !is_number_or_placeholder(cell) =>
            {
                Err(CellErrorKind::InvalidAxisValue)
            }
            _ => Ok(()),
        }
    }

    /// Whether `column` is a numeric time or index column. Such a column has the same decimal mark
    /// as the signal columns.
    fn is_numeric_axis(&self, column: usize) -> bool {
        use ColumnKind::{Axis, Ramp, RowLabel};
        matches!(self.table.kinds.get(column), Some(Axis | Ramp | RowLabel))
            && self.table.structure.cell_types[column] == CellType::Number
    }
}

impl BodyReadState<'_> {
    /// Appends carried columns until there are `column_count` sinks, with empty cells for earlier
    /// rows.
    fn add_trailing_columns(&mut self, column_count: usize) {
        let max_count = self.reader.table.kinds.len() + MAX_TRAILING_COLUMN_COUNT;
        for _ in self.sinks.len()..column_count.min(max_count) {
            let mut writer = CarriedColumnWriter::new(max_count);
            if self.reader.carries_text {
                (0..self.row_count).for_each(|_| writer.push(""));
            }
            self.sinks.push(ColumnSink::Carried(writer));
            self.has_content.push(false);
        }
    }

    fn read_cell(&mut self, record: &CsvRecord, column: usize) -> Result<(), CellErrorKind> {
        let cell = record.cells.get(column);
        match self.sinks.get_mut(column) {
            Some(ColumnSink::Signal(_) | ColumnSink::Label) if cell.is_empty() => {
                return Err(CellErrorKind::Empty);
            }
            Some(&mut ColumnSink::Signal(index)) => {
                self.row[index] = self.parse_signal_cell(record, column)?
            }
            Some(ColumnSink::Label) => self.labels.push(check_cell_utf8(cell)?.into()),
            Some(ColumnSink::Carried(writer)) => {
                self.reader.check_carried_cell(cell, column)?;
                self.has_content[column] |= !cell.is_empty();
                let text = if self.reader.is_numeric_axis(column) {
                    self.parser.normalize_decimal_mark(cell)
                } else {
                    Cow::from(cell)
                };
                if self.reader.carries_text {
                    writer.push(check_cell_utf8(&text)?);
                }
            }
            Some(ColumnSink::Unused) | None if cell.is_empty() => {}
            Some(ColumnSink::Unused) | None => return Err(CellErrorKind::Unexpected),
        }
        Ok(())
    }

    fn parse_signal_cell(
        &mut self,
        record: &CsvRecord,
        column: usize,
    ) -> Result<f64, CellErrorKind> {
        let table = self.reader.table;
        let cell = record.cells.get(column);
        match self.parser.parse_cell(cell) {
            Some(value) if number::is_rounded_integer(cell, value) => {
                Err(CellErrorKind::InexactInteger)
            }
            Some(value) if value.is_finite() => {
                // A point is a thousands separator only in a table that may have decimal commas.
                if self.parser.has_ambiguous_values()
                    && self.ambiguity.is_none()
                    && (table.separator == b';' || cell.contains(','))
                {
                    self.ambiguity = detect_ambiguous_decimal_mark(cell, record.line_number);
                }
                Ok(value)
            }
            None if is_number(cell) => Err(CellErrorKind::DecimalMarkMismatch),
            None if table.structure.cell_types[column].is_text() => Err(CellErrorKind::Text),
            _ => Err(CellErrorKind::NotFinite),
        }
    }
}

fn check_cell_utf8(cell: &str) -> Result<&str, CellErrorKind> {
    if has_invalid_utf8(cell) { Err(CellErrorKind::InvalidUtf8) } else { Ok(cell) }
}

fn detect_ambiguous_decimal_mark(cell: &str, line: usize) -> Option<CsvError> {
    let with_point = number::parse_number(cell, DecimalMark::Point)?;
    let with_comma = number::parse_number(cell, DecimalMark::Comma)?;
    let text = (with_point != with_comma).then(|| cell.into())?;
    Some(CsvError::AmbiguousDecimalMark { line, text, with_point, with_comma })
}
