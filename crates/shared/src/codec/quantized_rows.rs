//! Bit-packed integer rows, the format in which signals are sent for compression.

use std::ops::Range;

use rayon::prelude::*;

use crate::linalg::simd::vectorized;
use crate::linalg::{Matrix, MatrixRef, lanes};
use crate::{Error, Result};

/// The maximum bit width of a row's integers, which is the largest that f32 represents exactly.
const MAX_BIT_WIDTH: u8 = 24;
/// The typical ratio of a rotated row's largest magnitude to its RMS.
const CREST_FACTOR: f64 = 2.6;

/// Bit-packed rows of integers.
///
/// A row is one byte with its bit width, followed by its values in two's complement at that width,
/// least significant bit first, padded to a byte boundary.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantizedRows {
    signal_length: usize,
    bytes: Vec<u8>,
    /// The byte offset of each row: row i is `bytes[row_offsets[i]..row_offsets[i + 1]]`.
    row_offsets: Vec<usize>,
}

impl QuantizedRows {
    /// Creates an empty buffer for rows of `signal_length` values, which must be at least 1.
    pub fn new(signal_length: usize) -> Self {
        Self { signal_length, bytes: Vec::new(), row_offsets: vec![0] }
    }

    /// Like [`Self::new`], but preallocates `row_count` rows of `byte_count` bytes in total.
    pub fn with_capacity(signal_length: usize, row_count: usize, byte_count: usize) -> Self {
        let mut quantized = Self::new(signal_length);
        quantized.bytes.reserve_exact(byte_count);
        quantized.row_offsets.reserve_exact(row_count);
        quantized
    }

    /// Quantizes `atoms` by scaling each atom to a maximum magnitude of 127 and rounding. The
    /// quantized atoms define the codec's dictionary, so the rounding adds no reconstruction error.
    pub fn from_atoms(atoms: MatrixRef<f64>) -> Self {
        let mut quantized = Self::new(atoms.column_count());
        for atom in atoms.iter_rows() {
            let max_magnitude = atom.iter().fold(0.0, |max, value| value.abs().max(max));
            let integers = atom.iter().map(|value| (127.0 * value / max_magnitude).round() as i32);
            quantized.push_row(&integers.collect::<Vec<_>>());
        }
        quantized
    }

    /// Returns the quantization step at which rotated rows with the given `norms` need about 8 bits
    /// per value, or 0 if all `norms` are 0.
    pub fn estimate_8_bit_quantum(norms: &[f64], signal_length: usize) -> f64 {
        // The sign takes one bit, and rounding the width up takes half a bit on average.
        const MAGNITUDE_BITS: f64 = 6.5;
        let log_peak = |norm: &f64| (norm * CREST_FACTOR / (signal_length as f64).sqrt()).log2();
        let log_peaks: Vec<f64> = norms.iter().filter(|&&norm| norm > 0.0).map(log_peak).collect();
        if log_peaks.is_empty() {
            return 0.0;
        }
        let mut exponent = log_peaks.iter().sum::<f64>() / log_peaks.len() as f64 - MAGNITUDE_BITS;
        // Widths are clamped at 0 bits, so Newton's method solves for the target mean width.
        for _ in 0..8 {
            let bits = log_peaks.iter().map(|log_peak| (log_peak - exponent).max(0.0));
            let excess = bits.clone().sum::<f64>() - MAGNITUDE_BITS * log_peaks.len() as f64;
            exponent += excess / bits.filter(|&bits| bits > 0.0).count().max(1) as f64;
        }
        exponent.exp2()
    }

    /// Returns the smallest quantization step at which a row of norm `row_norm` fits in 24 bits per
    /// value.
    pub fn compute_min_quantum(row_norm: f64) -> f64 {
        row_norm / f64::from(1 << (MAX_BIT_WIDTH - 2))
    }

    /// Appends `rows`, rounded to multiples of `quantum`. Returns the squared rounding error
    /// divided by `quantum`².
    pub fn push_rows(&mut self, rows: MatrixRef<f32>, quantum: f64) -> f64 {
        let mut integers = vec![0; self.signal_length];
        let mut squared_error = 0.0;
        let mut errors = vec![0.0; self.signal_length];
        let scale = quantum.recip();
        vectorized!(simd => for row in rows.iter_rows() {
            for ((integer, error), &value) in integers.iter_mut().zip(&mut errors).zip(row) {
                let exact = f64::from(value) * scale;
                // Adding 1.5·2⁵² leaves the nearest integer in the low bits.
                *integer = (exact + 6_755_399_441_055_744.0).to_bits() as i32;
                *error = exact - f64::from(*integer);
            }
            squared_error += lanes::compute_dot_product(simd, &errors, &errors);
            self.push_row(&integers);
        });
        squared_error
    }

    /// Appends complete rows in the format of [`Self::as_bytes`]. Fails and leaves `self` unchanged
    /// if `bytes` is malformed or the row count would exceed `max_row_count`.
    pub fn extend_from_bytes(&mut self, bytes: &[u8], max_row_count: usize) -> Result<()> {
        let old_length = self.row_offsets.len();
        let mut offset = 0;
        while let Some(&width) = bytes.get(offset).filter(|&&width| width <= MAX_BIT_WIDTH)
            && self.row_count() < max_row_count
        {
            offset += 1 + (self.signal_length * usize::from(width)).div_ceil(8);
            self.row_offsets.push(self.bytes.len() + offset);
        }
        if offset != bytes.len() {
            self.row_offsets.truncate(old_length);
            return Err(Error::Corrupted { name: "quantized row data" });
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Appends the rows of `other`, which must have the same `signal_length`.
    pub fn append(&mut self, other: &Self) {
        let base = self.bytes.len();
        self.row_offsets.extend(other.row_offsets[1..].iter().map(|start| base + start));
        self.bytes.extend_from_slice(&other.bytes);
    }

    /// The number of values per row.
    pub fn signal_length(&self) -> usize {
        self.signal_length
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.row_offsets.len() - 1
    }

    /// Returns the bit-packed rows, concatenated in order.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Yields the packed bytes in chunks of complete rows. A chunk exceeds `max_bytes` only if it
    /// holds a single row.
    pub fn iter_chunks(&self, max_bytes: usize) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.row_offsets[..];
        std::iter::from_fn(move || {
            let start = rest[0];
            let max_end = (start + max_bytes).max(*rest.get(1)?);
            rest = &rest[rest.partition_point(|&end| end <= max_end) - 1..];
            Some(&self.bytes[start..rest[0]])
        })
    }

    /// Unpacks the rows with the indices in `rows` into an f32 matrix.
    pub fn unpack_rows(&self, rows: Range<usize>) -> Matrix<f32> {
        self.gather_rows(rows.len(), |index| rows.start + index)
    }

    /// Unpacks `row_count` rows into a matrix whose row i is the stored row `get_row_index(i)`.
    pub fn gather_rows(
        &self,
        row_count: usize,
        get_row_index: impl Fn(usize) -> usize + Sync,
    ) -> Matrix<f32> {
        let mut matrix = Matrix::zeros(row_count, self.signal_length);
        let outputs = matrix.values_mut().par_chunks_exact_mut(self.signal_length).enumerate();
        outputs.with_min_len(1024).for_each(|(index, row)| {
            // A word may extend into the next row, whose bits are shifted out.
            let bytes = &self.bytes[self.row_offsets[get_row_index(index)]..];
            let width = usize::from(bytes[0]);
            let bytes = &bytes[1..];
            if width == 0 {
                return;
            }
            for (index, value) in row.iter_mut().enumerate() {
                let rest = &bytes[index * width / 8..];
                let bit_offset = index * width % 8;
                let word = rest.first_chunk().copied().unwrap_or_else(|| {
                    std::array::from_fn(|byte| rest.get(byte).copied().unwrap_or(0))
                });
                let integer = i32::from_le_bytes(word) << (32 - width - bit_offset) >> (32 - width);
                *value = integer as f32;
            }
        });
        matrix
    }

    #[inline(always)]
    fn push_row(&mut self, row: &[i32]) {
        let used_bits = row.iter().fold(0, |bits, &value| bits | (value << 1 ^ value >> 31));
        let width = i32::BITS - used_bits.leading_zeros();
        self.bytes.push(width as u8);
        let mut word = 0_u64;
        let mut bit_count = 0;
        for &value in row {
            word |= (value as u64 & ((1 << width) - 1)) << bit_count;
            bit_count += width;
            if bit_count >= 32 {
                self.bytes.extend_from_slice(&(word as u32).to_le_bytes());
                word >>= 32;
                bit_count -= 32;
            }
        }
        self.bytes.extend_from_slice(&word.to_le_bytes()[..bit_count.div_ceil(8) as usize]);
        self.row_offsets.push(self.bytes.len());
    }
}
