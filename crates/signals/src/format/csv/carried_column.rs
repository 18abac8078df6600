//! Stores the exact text of a carried (non-signal) column, compressed in blocks.
//!
//! A [`CellNotation`] maps each cell to an integer, which is predicted by linear extrapolation. The
//! residuals, and the cells that the notation cannot reproduce, are then deflated.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};

use super::cell_buffer::CellBuffer;
use super::lines::MAX_LINE_BYTES;
use super::notation::CellNotation;

const MAX_BLOCK_ROWS: usize = 1 << 16;
/// The total buffer size of one table's column writers, in bytes. The size per writer is clamped
/// between [`MIN_BLOCK_BYTES`] and [`MAX_BLOCK_BYTES`].
const BUFFER_BYTES: usize = 16 << 20;
const MIN_BLOCK_BYTES: usize = 1 << 10;
const MAX_BLOCK_BYTES: usize = 2 << 20;
/// The maximum decompressed size of a block, in bytes: the sum of [`MAX_BLOCK_BYTES`], one
/// maximum-length record after UTF-8 conversion, and 32 bytes per row.
const MAX_INFLATED_BYTES: usize = MAX_BLOCK_BYTES + 6 * MAX_LINE_BYTES + 32 * MAX_BLOCK_ROWS;
/// The number of cells at the end of a block that are trial-encoded to select the most compact
/// [`CellNotation`].
const TRIAL_ROW_COUNT: usize = 256;

/// The compressed text of one column. It is part of the serialization format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct CarriedColumn {
    /// The Deflate-compressed serialization of each [`CarriedBlock`], in row order.
    blocks: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct CarriedBlock<'a> {
    notation: CellNotation,
    /// For each element of `literals`, the number of `residuals` since the previous literal.
    literal_gaps: Vec<usize>,
    #[serde(borrow)]
    literals: Vec<&'a str>,
    residuals: Vec<i128>,
}

/// Predicts the next value by linear extrapolation from the last two values.
#[derive(Default)]
struct LinearPredictor {
    previous: i128,
    step: i128,
}

impl LinearPredictor {
    fn predict_next_integer(&self) -> i128 {
        self.previous.wrapping_add(self.step)
    }

    fn update_state(&mut self, value: i128) {
        self.step = value.wrapping_sub(self.previous);
        self.previous = value;
    }
}

impl<'a> CarriedBlock<'a> {
    fn encode_cells(initial: &CellNotation, cells: impl Iterator<Item = &'a str>) -> Self {
        let mut notation = initial.clone();
        let mut literal_gaps = Vec::new();
        let mut literals = Vec::new();
        let mut residuals = Vec::new();
        let mut predictor = LinearPredictor::default();
        let mut text = String::new();
        let mut gap = 0;
        for cell in cells {
            let value = notation.parse_cell(cell);
            let exact_value = value.filter(|&value| {
                notation.format_cell(value, &mut text);
                text == cell
            });
            if let Some(value) = exact_value {
                residuals.push(value.wrapping_sub(predictor.predict_next_integer()));
                gap += 1;
            } else {
                literal_gaps.push(std::mem::take(&mut gap));
                literals.push(cell);
                notation.update_template(cell);
            }
            value.inspect(|&value| predictor.update_state(value));
        }
        Self { notation: initial.clone(), literal_gaps, literals, residuals }
    }

    /// Decodes the cells of the block. Returns `None` if the block is corrupted.
    fn decode_cells(self) -> Option<CellBuffer> {
        let Self { mut notation, literal_gaps, literals, residuals } = self;
        let row_count = literals.len() + residuals.len();
        if literal_gaps.len() != literals.len() || !(1..=MAX_BLOCK_ROWS).contains(&row_count) {
            return None;
        }
        let mut cells = CellBuffer::default();
        let mut predictor = LinearPredictor::default();
        let mut text = String::new();
        let mut remaining = &residuals[..];
        for index in 0..=literals.len() {
            let gap = literal_gaps.get(index).copied().unwrap_or(remaining.len());
            for &residual in remaining.split_off(..gap)? {
                let value = predictor.predict_next_integer().wrapping_add(residual);
                predictor.update_state(value);
                notation.format_cell(value, &mut text);
                cells.push(&text);
                if cells.count_bytes() > MAX_INFLATED_BYTES {
                    return None;
                }
            }
            if let Some(cell) = literals.get(index) {
                notation.parse_cell(cell).inspect(|&value| predictor.update_state(value));
                notation.update_template(cell);
                cells.push(cell);
            }
        }
        Some(cells)
    }

    fn to_deflated_bytes(&self) -> Vec<u8> {
        let bytes = postcard::to_vec(self).expect("every sequence has a known length");
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect("a Vec accepts any write")
    }
}

pub(super) struct CarriedColumnWriter {
    column: CarriedColumn,
    pending: CellBuffer,
    max_block_bytes: usize,
}

impl CarriedColumnWriter {
    /// Creates a column writer whose block size is [`BUFFER_BYTES`] divided by `writer_count`,
    /// clamped to the block size limits.
    pub fn new(writer_count: usize) -> Self {
        let max_block_bytes =
            (BUFFER_BYTES / writer_count.max(1)).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
        Self { column: CarriedColumn::default(), pending: CellBuffer::default(), max_block_bytes }
    }

    pub fn push(&mut self, cell: &str) {
        self.pending.push(cell);
        if self.pending.len() == MAX_BLOCK_ROWS
            || self.pending.count_bytes() >= self.max_block_bytes
        {
            self.flush_block();
        }
    }

    pub fn finish(mut self) -> CarriedColumn {
        if self.pending.len() > 0 {
            self.flush_block();
        }
        self.column
    }

    fn flush_block(&mut self) {
        let row_count = self.pending.len();
        let trial_rows = row_count.saturating_sub(TRIAL_ROW_COUNT)..row_count;
        let trial = trial_rows.map(|row| self.pending.get(row));
        let mut notations = CellNotation::list_candidates(trial.clone());
        notations.sort_by_cached_key(|notation| {
            CarriedBlock::encode_cells(notation, trial.clone()).to_deflated_bytes().len()
        });
        let mut block =
            CarriedBlock::encode_cells(&notations[0], self.pending.iter()).to_deflated_bytes();
        block.shrink_to_fit();
        self.column.blocks.push(block);
        self.pending.clear();
    }
}

/// Decompresses a column one block at a time.
pub(super) struct CarriedColumnReader<'a> {
    blocks: std::slice::Iter<'a, Vec<u8>>,
    cells: CellBuffer,
    next_row_index: usize,
}

impl<'a> CarriedColumnReader<'a> {
    pub fn new(column: &'a CarriedColumn) -> Self {
        Self { blocks: column.blocks.iter(), cells: CellBuffer::default(), next_row_index: 0 }
    }

    /// Returns the next cell, or `None` if the column is corrupted or has no more rows.
    pub fn read_cell(&mut self) -> Option<&str> {
        if self.next_row_index == self.cells.len() {
            let mut bytes = Vec::new();
            let decoder = DeflateDecoder::new(&self.blocks.next()?[..]);
            decoder.take(MAX_INFLATED_BYTES as u64).read_to_end(&mut bytes).ok()?;
            self.cells = postcard::from_bytes::<CarriedBlock>(&bytes).ok()?.decode_cells()?;
            self.next_row_index = 0;
        }
        self.next_row_index += 1;
        Some(self.cells.get(self.next_row_index - 1))
    }
}
