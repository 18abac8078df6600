//! The codec of the low band: the patch means, which the agent never sends to the server.
//!
//! Each channel is wavelet-transformed down to one approximation coefficient and quantized. Each
//! level is then range-coded bit by bit, with probabilities conditioned on the magnitudes of its
//! neighbors in space, scale and channel.

use constriction::UnwrapInfallible;
use constriction::stream::queue::{DefaultRangeDecoder, DefaultRangeEncoder};
use constriction::stream::{Decode, Encode};

use super::cdf_table::CdfTable;
use super::wavelet;
use crate::linalg::{Matrix, compute_norm};

/// The quantizer's bias toward zero, in steps. It decreases the rate-distortion cost.
const ROUNDING_BIAS: f64 = 0.12;
/// The maximum bit width of a level.
const MAX_BIT_WIDTH: usize = 44;

/// Wavelet-transformed planes of equal size, which can be encoded with any quantizer step.
pub struct LowBandEncoder(Vec<Matrix<f64>>);

impl LowBandEncoder {
    /// Creates an encoder by wavelet-transforming `planes`, which holds one plane per channel.
    pub fn new(mut planes: Vec<Matrix<f64>>) -> Self {
        for plane in &mut planes {
            wavelet::decompose_plane(plane, compute_wavelet_depth(plane));
        }
        Self(planes)
    }

    /// Returns the range of quantizer steps: the minimum that fits the maximum bit width, and the
    /// step that quantizes every detail coefficient to zero.
    pub fn compute_step_range(&self) -> (f64, f64) {
        let max_magnitude = |start| {
            let values = self.0.iter().flat_map(|plane| &plane.values()[start..]);
            values.fold(1e-280, |max, value: &f64| value.abs().max(max))
        };
        (max_magnitude(0) / (1_u64 << (MAX_BIT_WIDTH - 1)) as f64, 2.0 * max_magnitude(1))
    }

    /// Returns the planes encoded with `step`, and the squared error of their reconstruction.
    pub fn encode_planes(&self, step: f64) -> (Vec<u8>, f64) {
        let mut squared_error = 0.0;
        let quantize_plane = |plane: &Matrix<f64>| {
            let mut residual = plane.clone();
            let mut levels = Matrix::zeros(plane.row_count(), plane.column_count());
            for (level, value) in levels.values_mut().iter_mut().zip(residual.values_mut()) {
                *level =
                    ((value.abs() / step + 0.5 - ROUNDING_BIAS) as u64 as f64).copysign(*value);
                *value -= *level * step;
            }
            wavelet::reconstruct_plane(&mut residual, compute_wavelet_depth(plane));
            squared_error += compute_norm(residual.values()).powi(2);
            levels
        };
        let mut levels: Vec<_> = self.0.iter().map(quantize_plane).collect();
        let mut encoder = DefaultRangeEncoder::new();
        encode_or_decode_planes(&mut levels, |bit, table| {
            encoder.encode_symbol(usize::from(bit), table).ok().map(|()| bit)
        });
        let words = encoder.into_compressed().unwrap_infallible();
        (words.into_iter().flat_map(u32::to_le_bytes).collect(), squared_error)
    }
}

/// Decodes the output of [`LowBandEncoder::encode_planes`]. Returns `None` if `bytes` is invalid.
pub fn decode_planes(
    bytes: &[u8],
    [channel_count, row_count, column_count]: [usize; 3],
    step: f64,
) -> Option<Vec<Matrix<f64>>> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let mut decoder = DefaultRangeDecoder::from_compressed(words).unwrap_infallible();
    let mut planes = vec![Matrix::zeros(row_count, column_count); channel_count];
    encode_or_decode_planes(&mut planes, |_, table| {
        decoder.decode_symbol(table).ok().map(|bit| bit == 1)
    })?;
    for plane in &mut planes {
        plane.values_mut().iter_mut().for_each(|level| *level *= step);
        wavelet::reconstruct_plane(plane, compute_wavelet_depth(plane));
    }
    Some(planes)
}

fn compute_wavelet_depth(plane: &Matrix<f64>) -> u32 {
    plane.row_count().max(plane.column_count()).next_power_of_two().ilog2()
}

/// The location of one subband in a transformed plane.
#[derive(Clone, Copy)]
struct SubbandLayout {
    offset: usize,
    row_stride: usize,
    row_count: usize,
    column_count: usize,
}

impl SubbandLayout {
    /// Locates the subband of `plane` at wavelet level `depth`. `orientation` is 1 for horizontal
    /// high-pass, 2 for vertical high-pass, and 3 for both.
    fn new(plane: &Matrix<f64>, depth: u32, orientation: usize) -> Self {
        let column_parity = orientation % 2;
        let row_parity = orientation / 2;
        let width = plane.column_count();
        let row_count = plane.row_count().div_ceil(1 << depth);
        let column_count = width.div_ceil(1 << depth);
        Self {
            offset: row_parity * (width << depth) + column_parity * column_count.div_ceil(2),
            row_stride: width << (depth + 1),
            row_count: (row_count + 1 - row_parity) / 2,
            column_count: (column_count + 1 - column_parity) / 2,
        }
    }

    #[inline(always)]
    fn contains_position(self, y: usize, x: usize) -> bool {
        y < self.row_count && x < self.column_count
    }

    /// Returns the coefficient at (`y`, `x`), or 0 if that position is outside the subband.
    #[inline(always)]
    fn get_coefficient(self, plane: &Matrix<f64>, y: usize, x: usize) -> f64 {
        let is_inside = self.contains_position(y, x);
        if is_inside { plane.values()[self.offset + y * self.row_stride + x] } else { 0.0 }
    }
}

/// Encodes or decodes the quantized levels in `planes` in place, from the coarsest subband to the
/// finest. `bit_coder(bit, table)` must write and return `bit` when encoding, and return the next
/// decoded bit when decoding. Returns `None` if `bit_coder` fails.
fn encode_or_decode_planes(
    planes: &mut [Matrix<f64>],
    bit_coder: impl FnMut(bool, CdfTable<[u32; 2]>) -> Option<bool>,
) -> Option<()> {
    let mut coder = LevelCoder { bit_coder, bit_counts: vec![[1, 1]; CONTEXT_COUNT] };
    for channel in 0..planes.len() {
        let (earlier_planes, [plane, ..]) = planes.split_at_mut(channel) else { break };
        plane.values_mut()[0] =
            coder.encode_or_decode_level(plane.values()[0], 256.0, SIGN_CONTEXT_OFFSET)?;
        for depth in (0..compute_wavelet_depth(plane)).rev() {
            let bands = [1, 2, 3].map(|orientation| SubbandLayout::new(plane, depth, orientation));
            for (index, band) in bands.into_iter().enumerate() {
                let parent = SubbandLayout::new(plane, depth + 1, index + 1);
                let iter_row = |y| (0..band.column_count).map(move |x| (y, x));
                for (y, x) in (0..band.row_count).flat_map(iter_row) {
                    let mut sum = 0.0;
                    let mut total_weight = 0.0;
                    let mut add_neighbor = |weight: f64, band: SubbandLayout, plane, y, x| {
                        let level = band.get_coefficient(plane, y, x);
                        sum += weight * level.abs();
                        total_weight += if band.contains_position(y, x) { weight } else { 0.0 };
                        level
                    };
                    let up = y.wrapping_sub(1);
                    let left = x.wrapping_sub(1);
                    let north = add_neighbor([4.0, 2.0, 3.0][index], band, &*plane, up, x);
                    let west = add_neighbor([2.0, 4.0, 3.0][index], band, plane, y, left);
                    for (y, x) in
                        [(up, left), (up, x + 1), (y.wrapping_sub(2), x), (y, x.wrapping_sub(2))]
                    {
                        add_neighbor(1.0, band, plane, y, x);
                    }
                    add_neighbor(0.75, parent, plane, y / 2, x / 2);
                    for &sibling in &bands[..index] {
                        add_neighbor(1.5, sibling, plane, y, x);
                    }
                    let sign = |level: f64| usize::from(level > 0.0) + 2 * usize::from(level < 0.0);
                    let mut sign_context = 9 * index + 3 * sign(north) + sign(west);
                    let mut expected = if total_weight > 0.0 { sum / total_weight } else { 32.0 };
                    if let Some(previous_plane) = earlier_planes.last() {
                        let previous_level = band.get_coefficient(previous_plane, y, x);
                        let prediction = previous_level.abs().min(4.0 * expected + 1.0);
                        expected = 0.875 * expected + 0.125 * prediction;
                        if previous_level != 0.0 {
                            sign_context = 27 + 2 * (channel % 2) + sign(previous_level) - 1;
                        }
                    }
                    let level = &mut plane.values_mut()[band.offset + y * band.row_stride + x];
                    *level = coder.encode_or_decode_level(
                        *level,
                        expected,
                        SIGN_CONTEXT_OFFSET + sign_context,
                    )?;
                }
            }
        }
    }
    Some(())
}

// `bit_counts` holds the contexts of the bit width, the second most significant bit and the sign.
const MAGNITUDE_CONTEXT_COUNT: usize = 20;
const SECOND_BIT_CONTEXT_OFFSET: usize = 3 * MAGNITUDE_CONTEXT_COUNT;
const SIGN_CONTEXT_OFFSET: usize = SECOND_BIT_CONTEXT_OFFSET + 3;
const CONTEXT_COUNT: usize = SIGN_CONTEXT_OFFSET + 31;

struct LevelCoder<F> {
    bit_coder: F,
    /// The weights of the bits 0 and 1 in each context: 2n + 1 for a bit observed n times.
    bit_counts: Vec<[u64; 2]>,
}

impl<F: FnMut(bool, CdfTable<[u32; 2]>) -> Option<bool>> LevelCoder<F> {
    /// Encodes or decodes `level` as a unary bit width, the bits below the leading 1, and a sign
    /// bit. `expected_magnitude` selects the contexts. Returns the level, or `None` if `bit_coder`
    /// fails.
    #[inline(always)]
    fn encode_or_decode_level(
        &mut self,
        level: f64,
        expected_magnitude: f64,
        sign_context: usize,
    ) -> Option<f64> {
        let magnitude = level.abs() as u64;
        // `log_scale` approximates 2·log₂(16·`expected_magnitude` + 1). It is computed from the
        // float's bits, so that it is platform-independent.
        let log_scale = ((expected_magnitude + 0.0625).to_bits() >> 51) as i64 - 2 * (1023 - 4);
        let mut width = 0;
        while width < MAX_BIT_WIDTH {
            let headroom = (log_scale - 2 * width as i64)
                .clamp(0, MAGNITUDE_CONTEXT_COUNT as i64 - 1) as usize;
            let context = width.min(2) * MAGNITUDE_CONTEXT_COUNT + headroom;
            if !self.encode_or_decode_bit(magnitude >> width > 0, context)? {
                break;
            }
            width += 1;
        }
        if width == 0 {
            return Some(0.0);
        }
        let mut value = 1;
        for bit_index in (0..width - 1).rev() {
            let bit = magnitude >> bit_index & 1 == 1;
            let excess_width = ((2 * width as i64 + 8 - log_scale) / 2).clamp(0, 2) as usize;
            let bit = match value {
                1 => self.encode_or_decode_bit(bit, SECOND_BIT_CONTEXT_OFFSET + excess_width)?,
                _ => (self.bit_coder)(bit, CdfTable::with_storage([0; 2], &[1, 1]))?,
            };
            value = 2 * value + u64::from(bit);
        }
        let is_negative = self.encode_or_decode_bit(level < 0.0, sign_context)?;
        Some(if is_negative { -(value as f64) } else { value as f64 })
    }

    #[inline(always)]
    fn encode_or_decode_bit(&mut self, bit: bool, context: usize) -> Option<bool> {
        /// The total count above which a context's counts are halved, to adapt to local statistics.
        const RESCALE_THRESHOLD: u64 = 1024;
        let counts = &mut self.bit_counts[context];
        let bit = (self.bit_coder)(bit, CdfTable::with_storage([0; 2], counts))?;
        counts[usize::from(bit)] += 2;
        if counts[usize::from(!bit)] > RESCALE_THRESHOLD / 4
            && counts[0] + counts[1] > RESCALE_THRESHOLD
        {
            *counts = counts.map(|count| count.div_ceil(2));
        }
        Some(bit)
    }
}
