//! Detects a table's header lines among the title and comment lines that precede its rows.

use std::collections::HashSet;
use std::iter::once;

use super::ColumnId;
use super::cell_type::CellType;
use super::names::{is_time_or_index_name, is_unit};
use super::number::{resembles_number, resembles_timestamp};
use super::records::CsvRecord;
use super::trend::NumericColumnSample;

pub(super) struct TableHeader {
    /// The header lines, each with at least `column_count` cells.
    lines: Vec<Vec<String>>,
    /// The name of each column. The list is empty if `lines` is empty.
    names: Vec<String>,
    pub column_count: usize,
    /// The index of the first named column. Earlier columns hold the row labels of pandas or R.
    pub first_named_index: usize,
    /// Whether the header omits the cell of the first column, as in the output of R's
    /// `write.table`.
    pub is_shifted: bool,
}

/// Detects the header lines in `preamble`, using the sampled `rows` and their `cell_types`.
pub(super) struct HeaderDetector<'a> {
    /// The records that precede the first data row.
    pub preamble: &'a [CsvRecord],
    pub rows: &'a [&'a CsvRecord],
    pub cell_types: &'a [CellType],
    pub separator: u8,
}

impl TableHeader {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn get_name(&self, column: usize) -> &str {
        self.names.get(column).map_or("", String::as_str)
    }

    /// Yields `names` and then each of `lines`, truncated to `column_count` cells.
    pub fn iter_lines(&self) -> impl Iterator<Item = &[String]> {
        once(&self.names).chain(&self.lines).filter_map(|line| line.get(..self.column_count))
    }

    /// Returns the header lines, restricted to `columns`.
    pub fn select_columns(&self, columns: &[usize]) -> Vec<Vec<String>> {
        let select_cells = |line: &Vec<String>| {
            columns.iter().map(|&column| line.get(column).cloned().unwrap_or_default()).collect()
        };
        self.lines.iter().map(select_cells).collect()
    }

    pub fn get_column_id(&self, column: usize) -> ColumnId {
        ColumnId { number: column + 1, name: self.get_name(column).into() }
    }

    /// Returns the column's name formatted by `format_name`, or its 1-based number if it has no
    /// name.
    pub fn format_column_name(&self, column: usize, format_name: fn(&str) -> String) -> String {
        match self.get_name(column) {
            "" => self.get_column_id(column).to_string(),
            name => format_name(name),
        }
    }
}

impl HeaderDetector<'_> {
    pub fn detect_header(&self) -> TableHeader {
        let lines = self.collect_adjacent_lines();
        let width = self.cell_types.len();
        // With a space separator, a title line can have any number of cells.
        let is_aligned = |line: &[&str]| line.len() == width || self.separator != b' ';
        let first = lines.iter().position(|line| is_aligned(line) && self.is_complete_header(line));
        if let Some(first) = first {
            return self.build_header(lines[first..].iter().filter(|line| is_aligned(line)));
        }
        if let Some(last) = lines.last() {
            let shifted = [&[""], &last[..]].concat();
            if shifted.len() == width && self.is_complete_header(&shifted) && self.has_row_labels()
            {
                return TableHeader { is_shifted: true, ..self.build_header([&shifted]) };
            }
            let named_count = last.iter().filter(|name| !name.is_empty()).count();
            if last.len() == width && 2 * named_count > width {
                return self.build_header([last]);
            }
        }
        self.build_header(&self.collect_commented_lines())
    }

    /// Returns the non-comment lines that directly precede the data rows and have at least
    /// `cell_types.len() - 1` cells.
    fn collect_adjacent_lines(&self) -> Vec<Vec<&str>> {
        let row_spacing = match self.rows {
            [first, second, ..] => second.line_number - first.line_number,
            _ => 1,
        };
        let mut lines = Vec::new();
        let mut next_line_number = None;
        let is_comment = |record: &CsvRecord| {
            record.has_comment_marker() && !(record.starts_with_quote && record.cells.get(0) == "#")
        };
        for record in self.preamble.iter().rev().filter(|record| !is_comment(record)) {
            let line_break_count: usize =
                record.cells.iter().map(|cell| cell.matches('\n').count()).sum();
            let last_line_number = record.line_number + line_break_count;
            let is_adjacent =
                next_line_number.is_none_or(|next| next <= last_line_number + row_spacing);
            let is_wide_enough = record.cells.len() + 1 >= self.cell_types.len();
            if !is_adjacent || !is_wide_enough || record.cells.get(0).starts_with("sep=") {
                break;
            }
            next_line_number = Some(record.line_number);
            lines.push(record.cells.iter().collect());
        }
        lines.reverse();
        lines
    }

    /// Returns the comment lines that directly precede the data rows and have one name per column
    /// (NumPy's header format).
    fn collect_commented_lines(&self) -> Vec<Vec<&str>> {
        let comments = self.preamble.iter().rev().take_while(|record| record.has_comment_marker());
        let row_width = self.compute_max_cell_count();
        let lines = comments.map(|record| {
            let mut names: Vec<_> = record.cells.iter().collect();
            match names[0][1..].trim_start() {
                "" if self.separator == b' ' || names.len() > row_width => {
                    names.remove(0);
                }
                "" => {}
                name => names[0] = name,
            }
            while names.len() > self.cell_types.len() && names.last() == Some(&"") {
                names.pop();
            }
            names
        });
        let is_header = |line: &Vec<&str>| {
            // A space separator also splits a title such as `run 1` into cells.
            let is_title = self.separator == b' ' && line.iter().copied().any(resembles_number);
            (self.cell_types.len()..=row_width).contains(&line.len())
                && self.is_complete_header(line)
                && !is_title
        };
        let mut lines: Vec<_> = lines.take_while(is_header).collect();
        lines.reverse();
        lines
    }

    /// Whether `line` has a name for every non-empty column, except leading row label columns.
    fn is_complete_header(&self, line: &[&str]) -> bool {
        let is_named = |column: usize| line.get(column).is_some_and(|name| !name.is_empty());
        let mut columns =
            (0..self.cell_types.len()).filter(|&i| self.cell_types[i] != CellType::Empty);
        let unnamed: Vec<_> = columns.clone().take_while(|&column| !is_named(column)).collect();
        let is_index_level = |&column: &usize| {
            self.cell_types[column].is_text()
                || NumericColumnSample::from_column(self.rows, column)
                    .is_some_and(|trend| trend.has_only_integers())
        };
        let mut others = columns.by_ref().skip(unnamed.len()).peekable();
        others.peek().is_some()
            && others.all(is_named)
            && (unnamed.len() <= 1 || unnamed.iter().all(is_index_level))
    }

    /// Whether the first column's values can be row labels.
    fn has_row_labels(&self) -> bool {
        // In a two-column table, a one-cell line is more often a title than a shifted header.
        let is_label = |trend: NumericColumnSample| {
            let is_id = trend.has_only_integers() && trend.has_distinct_values();
            trend.is_monotonic() || (self.cell_types.len() > 2 && is_id)
        };
        self.cell_types[0].is_text()
            || NumericColumnSample::from_column(self.rows, 0).is_some_and(is_label)
    }

    fn build_header<'l>(&self, lines: impl IntoIterator<Item = &'l Vec<&'l str>>) -> TableHeader {
        let lines: Vec<_> = lines.into_iter().collect();
        // `width` includes every named column, even if it is empty in most rows.
        let named_width = |line: &&Vec<&str>| line.iter().rposition(|name| !name.is_empty());
        let named_width = lines.iter().filter_map(named_width).max().map_or(0, |last| last + 1);
        let width = named_width.min(self.compute_max_cell_count()).max(self.cell_types.len());

        let pad_line = |line: &&Vec<&str>| {
            let mut cells: Vec<_> = line.iter().map(|&cell| cell.to_owned()).collect();
            cells.resize(width.max(line.len()), String::new());
            cells
        };
        let padded: Vec<_> = lines.iter().map(pad_line).collect();
        let complete = padded.iter().zip(&lines).filter(|(_, line)| self.is_complete_header(line));
        let complete: Vec<_> = complete.map(|(line, _)| &line[..width]).collect();
        let first_names =
            complete.iter().filter_map(|line| line.iter().position(|s| !s.is_empty()));
        let first_line = || padded.first().map_or_default(|line| line[..width].to_vec());
        TableHeader {
            names: self.select_column_names(&complete).unwrap_or_else(first_line),
            column_count: width,
            first_named_index: first_names.min().unwrap_or(0),
            is_shifted: false,
            lines: padded,
        }
    }

    /// Returns the maximum cell count of `rows`.
    fn compute_max_cell_count(&self) -> usize {
        self.rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)
    }

    /// Returns the column names from the last of `lines` that is not a units line, or `None` if
    /// `lines` is empty. The levels of a pandas `MultiIndex` are joined with spaces.
    fn select_column_names(&self, lines: &[&[String]]) -> Option<Vec<String>> {
        let rank = |line| [self.has_axis_name(line), !is_units_line(line), !has_duplicates(line)];
        let best = (0..lines.len()).max_by_key(|&index| rank(lines[index]))?;
        let is_level = |line: &[String]| has_duplicates(line) || line[0].is_empty();
        let is_joined = |&index: &usize| {
            let line = lines[index];
            index == best
                || (is_level(lines[best])
                    && !is_units_line(line)
                    && (index > best || is_level(line)))
        };
        let levels: Vec<_> = (0..lines.len()).filter(is_joined).map(|index| lines[index]).collect();
        let join_levels = |(column, name): (usize, &String)| {
            let parts = levels.iter().map(|line| line[column].as_str()).filter(|s| !s.is_empty());
            if is_time_or_index_name(name) {
                name.clone()
            } else {
                parts.collect::<Vec<_>>().join(" ")
            }
        };
        Some(lines[best].iter().enumerate().map(join_levels).collect())
    }

    /// Whether `line` has a time or index name for a column whose cells are text or monotonic
    /// numbers.
    fn has_axis_name(&self, line: &[String]) -> bool {
        let is_axis = |(column, (name, cell_type)): (usize, (&String, &CellType))| {
            is_time_or_index_name(name)
                && (cell_type.is_text()
                    || NumericColumnSample::from_column(self.rows, column)
                        .is_some_and(|trend| trend.is_monotonic()))
        };
        line.iter().zip(self.cell_types).enumerate().any(is_axis)
            && !line.iter().any(|name| resembles_timestamp(name))
    }
}

/// Whether at least 75 % of the non-empty cells of `line` are units. A lower threshold would match
/// names such as `A,B,C`.
fn is_units_line(line: &[String]) -> bool {
    let cells = || line.iter().filter(|cell| !cell.is_empty());
    4 * cells().filter(|cell| is_unit(cell)).count() >= 3 * cells().count()
}

fn has_duplicates(line: &[String]) -> bool {
    let mut seen = HashSet::new();
    !line.iter().filter(|name| !name.is_empty()).all(|name| seen.insert(name))
}
