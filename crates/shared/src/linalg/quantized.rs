//! Matrix products in 16-bit fixed point, which has twice as many SIMD lanes as f32.
//!
//! Unit vectors are scaled by [`QUANTIZATION_SCALE`], and every product is divided by 2¹⁶.

use fearless_simd::prelude::*;

use super::simd::vectorized;
use super::transpose::transpose_matrix;
use super::{AlignedBuffer, MatrixRef, Real, RowPrefetcher, lanes};

pub const QUANTIZATION_SCALE: f64 = i16::MAX as f64;
/// The number of signals that the microkernel accumulates in registers.
const KERNEL_ROWS: usize = 4;
/// The number of sample pairs per iteration of the microkernel's loop.
const UNROLL_FACTOR: usize = 2;

/// Multiplies `values` by `scale`, and writes the products to `output`, rounded to the nearest
/// integer. Every product must be within ±[`QUANTIZATION_SCALE`].
#[inline(always)]
pub fn quantize_values<T: Real>(values: &[T], scale: T, output: &mut [i16]) {
    // The f32 spacing at 1.5·2²³ is 1, so the low bits of the sum are the rounded integer.
    const ROUNDING_BIAS: f32 = (3 << 22) as f32;
    for (output, &value) in output.iter_mut().zip(values) {
        *output = ((value * scale).to_f64() as f32 + ROUNDING_BIAS).to_bits() as i16;
    }
}

/// Returns ⌊`a`·`b` / 2¹⁶⌋, the high 16 bits of the product, in each lane.
#[inline(always)]
pub fn mul_high<S: Simd>(mut a: S::i16s, b: S::i16s) -> S::i16s {
    for (a, &b) in a.as_mut_slice().iter_mut().zip(b.as_slice()) {
        *a = ((i32::from(*a) * i32::from(b)) >> 16) as i16;
    }
    a
}

/// Unit-norm rows, quantized and packed for repeated matrix products.
pub struct QuantizedMatrix {
    /// The packed rows. Each panel holds one row per i16 lane, transposed in pairs of samples.
    panels: AlignedBuffer<i16>,
    /// The row length, padded to whole iterations of the microkernel's loop.
    padded_length: usize,
    /// The maximum norm of a row's quantization error.
    max_error_norm: f64,
}

impl QuantizedMatrix {
    #[inline(never)]
    pub fn new<T: Real>(rows: MatrixRef<T>) -> Self {
        let length = rows.column_count().next_multiple_of(2 * UNROLL_FACTOR);
        vectorized!(simd => {
            let lane_count = count_i16_lanes(simd);
            let padded_row_count = rows.row_count().next_multiple_of(lane_count);
            let mut panels = AlignedBuffer::zeros(padded_row_count * length);
            let mut group = AlignedBuffer::zeros(lane_count * length);
            let mut errors = vec![T::ZERO; length];
            let scale = T::from_f64(QUANTIZATION_SCALE);
            let mut max_error = 0.0_f64;
            let groups = rows.values().chunks(lane_count * rows.column_count());
            for (panel, source_rows) in panels.chunks_exact_mut(lane_count * length).zip(groups) {
                let source_rows = source_rows.chunks_exact(rows.column_count());
                let shape = (source_rows.len(), length / 2);
                for (row, rounded) in source_rows.zip(group.chunks_exact_mut(length)) {
                    quantize_values(row, scale, rounded);
                    for ((error, &value), &rounded) in errors.iter_mut().zip(row).zip(&*rounded) {
                        *error = value * scale - T::from_f64(rounded.into());
                    }
                    max_error = max_error.max(lanes::compute_dot_product(simd, &errors, &errors).to_f64());
                }
                // Transposition does no arithmetic, so an i16 pair can be treated as one f32.
                let source = bytemuck::cast_slice(&group);
                let target = bytemuck::cast_slice_mut(panel);
                transpose_matrix::<f32>((source, length / 2), shape, (target, lane_count));
            }
            Self { panels, padded_length: length, max_error_norm: max_error.sqrt() }
        })
    }

    /// Returns the padded length of a quantized signal. The padding after its samples must be zero.
    pub fn padded_length(&self) -> usize {
        self.padded_length
    }

    /// Returns an upper bound on the quantization error of an inner product of a row with a signal.
    /// `signal_norm` is the signal's norm before rounding.
    pub fn compute_error_bound(&self, signal_norm: f64) -> f64 {
        let signal_error = 0.5 * (self.padded_length as f64).sqrt();
        (signal_error * (QUANTIZATION_SCALE + self.max_error_norm)
            + signal_norm * self.max_error_norm)
            / 65536.0
            + 0.5
    }

    /// Multiplies quantized `signals` of norm at most [`QUANTIZATION_SCALE`] by all rows. The
    /// products of signal i start at `output[output_rows[i] * stride]`. The kernel is
    /// compute-bound, so `prefetcher` advances by one row per signal.
    #[inline(never)]
    pub fn multiply_rows(
        &self,
        signals: &[i16],
        output_rows: &[usize],
        (output, stride): (&mut [i16], usize),
        prefetcher: &mut RowPrefetcher,
    ) {
        let pair_count = self.padded_length / 2;
        let signals: &[i32] = bytemuck::cast_slice(signals);
        vectorized!(simd => {
            let lane_count = count_i16_lanes(simd);
            let panel_length = lane_count * self.padded_length;
            let panel_count = self.panels.len() / panel_length;
            let bytes_per_panel = (KERNEL_ROWS * prefetcher.row_bytes()).div_ceil(panel_count);
            let groups = signals.chunks(KERNEL_ROWS * pair_count);
            for (group, output_rows) in groups.zip(output_rows.chunks(KERNEL_ROWS)) {
                // A partial group is padded by repeating its last signal.
                let mut rows = [(&[][..], 0); KERNEL_ROWS];
                for (index, row) in rows.iter_mut().enumerate() {
                    let index = index.min(output_rows.len() - 1);
                    let signal = &group[index * pair_count..][..pair_count];
                    *row = (signal, output_rows[index] * stride);
                }
                for (index, panel) in self.panels.chunks_exact(panel_length).enumerate() {
                    prefetcher.prefetch_bytes(bytes_per_panel);
                    run_microkernel(simd, rows, panel, &mut output[index * lane_count..]);
                }
            }
        });
    }
}

/// Returns the number of i16 values in a SIMD register.
#[inline(always)]
pub fn count_i16_lanes<S: Simd>(_: S) -> usize {
    S::i16s::LEN
}

#[inline(always)]
fn run_microkernel<S: Simd>(
    simd: S,
    rows: [(&[i32], usize); KERNEL_ROWS],
    panel: &[i16],
    output: &mut [i16],
) {
    let lane_count = count_i16_lanes(simd);
    let step_count = panel.len() / (2 * UNROLL_FACTOR * lane_count);
    let signals = rows.map(|(signal, _)| &signal.as_chunks::<UNROLL_FACTOR>().0[..step_count]);
    let mut sums = [[S::i32s::splat(simd, 1 << 15); 2]; KERNEL_ROWS];
    for (entries, step) in panel.chunks_exact(2 * UNROLL_FACTOR * lane_count).zip(0..step_count) {
        for (pair, entries) in entries.chunks_exact(2 * lane_count).enumerate() {
            let (low, high) = entries.split_at(lane_count);
            let entries = [S::i16s::from_slice(simd, low), S::i16s::from_slice(simd, high)];
            for (sums, signal) in sums.iter_mut().zip(signals) {
                let samples: S::i16s = S::i32s::splat(simd, signal[step][pair]).bitcast();
                for (sum, entries) in sums.iter_mut().zip(entries) {
                    *sum += entries.pairwise_dot_product(samples);
                }
            }
        }
    }
    for ([low, high], (_, offset)) in sums.into_iter().zip(rows) {
        (low >> 16).saturating_narrow(high >> 16).store_slice(&mut output[offset..][..lane_count]);
    }
}
