//! The matrix product A·Bᵀ, for a B that is packed once and reused.
//!
//! The summation order of an entry does not depend on its position in a block. Each entry therefore
//! depends only on its row of A and its row of B, not on other rows, the thread count, or which
//! operand is packed.

use std::ops::Range;

use fearless_simd::{Simd, SimdFloat};
use rayon::prelude::*;

use super::simd::{count_lanes, load, splat, store, vectorized};
use super::transpose::transpose_matrix;
use super::{AlignedBuffer, Matrix, MatrixRef, Real};
use crate::{Cancellation, Result};

/// The number of rows of A that the microkernel accumulates in registers.
const KERNEL_ROWS: usize = 6;
/// The number of rows of A per pass over B.
pub const BLOCK_ROWS: usize = 8 * KERNEL_ROWS;
/// The number of terms per partial sum, which bounds the rounding error on long rows.
const SUMMATION_BLOCK_LENGTH: usize = 256;
/// The minimum number of multiply-adds that amortizes scheduling a parallel task.
pub const MIN_PARALLEL_FLOPS: usize = 1 << 20;

/// Returns the panel width in vectors. With 6 rows, the accumulators take 12 of 16 registers at
/// width 2, and 24 of 32 at width 4.
#[inline(always)]
fn count_panel_vectors<S: Simd>(simd: S) -> usize {
    let has_32_registers = cfg!(target_arch = "aarch64") || count_lanes::<S, f32>(simd) == 16;
    if has_32_registers { 4 } else { 2 }
}

/// A matrix packed for repeated products with other matrices.
pub struct PackedMatrix<T> {
    /// The matrix values, stored as transposed panels of `rows_per_panel` rows. The last panel is
    /// zero-padded.
    panels: AlignedBuffer<T>,
    rows_per_panel: usize,
    row_count: usize,
    column_count: usize,
}

impl<T: Real> PackedMatrix<T> {
    /// Copies `rows` into transposed panels.
    #[inline(never)]
    pub fn new(rows: MatrixRef<T>) -> Self {
        let column_count = rows.column_count();
        let rows_per_panel =
            vectorized!(simd => count_panel_vectors(simd) * count_lanes::<_, T>(simd));
        let mut panels =
            AlignedBuffer::zeros(rows.row_count().next_multiple_of(rows_per_panel) * column_count);
        let panel_length = rows_per_panel * column_count;
        let groups =
            panels.par_chunks_mut(panel_length).zip(rows.values().par_chunks(panel_length));
        groups.with_min_len(MIN_PARALLEL_FLOPS.div_ceil(8 * panel_length)).for_each(
            |(panel, group)| {
                transpose_matrix(
                    (group, column_count),
                    (group.len() / column_count, column_count),
                    (panel, rows_per_panel),
                );
            },
        );
        Self { panels, rows_per_panel, row_count: rows.row_count(), column_count }
    }

    /// Writes `signals[i]·rows[j]` to row i, column j of `output`, on the calling thread.
    ///
    /// # Panics
    /// If the column counts differ, or `output` does not have one value per signal and packed row.
    #[inline(never)]
    pub fn compute_products(&self, signals: MatrixRef<T>, output: &mut [T]) {
        assert_eq!(signals.column_count(), self.column_count, "column counts differ");
        assert_eq!(output.len(), signals.row_count() * self.row_count, "wrong output length");
        let mut block = [&[][..]; BLOCK_ROWS];
        for start in (0..signals.row_count()).step_by(BLOCK_ROWS) {
            let row_count = BLOCK_ROWS.min(signals.row_count() - start);
            for (index, row) in block[..row_count].iter_mut().enumerate() {
                *row = signals.row(start + index);
            }
            self.multiply_rows(
                &block[..row_count],
                0..self.row_count,
                &mut output[start * self.row_count..],
                self.row_count,
            );
        }
    }

    /// Returns the matrix of products `signals[i]·rows[j]`, computed on the current Rayon pool.
    #[inline(never)]
    pub fn compute_products_parallel(
        &self,
        signals: MatrixRef<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<Matrix<T>> {
        let mut output = Matrix::zeros(signals.row_count(), self.row_count);
        let chunk_size = MIN_PARALLEL_FLOPS
            .div_ceil(self.row_count * self.column_count)
            .next_multiple_of(BLOCK_ROWS);
        let chunks = output.values_mut().par_chunks_mut(chunk_size * self.row_count);
        chunks.enumerate().try_for_each(|(index, output)| {
            cancellation.check_cancelled()?;
            let start = index * chunk_size;
            self.compute_products(
                signals.slice_rows(start..signals.row_count().min(start + chunk_size)),
                output,
            );
            Ok(())
        })?;
        Ok(output)
    }

    /// Returns the packed values as bytes, so that the caller can zeroize a secret matrix.
    #[doc(hidden)]
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.panels)
    }

    /// Writes the inner products of `signals` with the packed rows in `row_range` to `output`,
    /// which has `stride` values per signal. `row_range` is widened to whole panels. Output columns
    /// from `row_count` onward are either unchanged or set to zero.
    #[inline(never)]
    pub(crate) fn multiply_rows(
        &self,
        signals: &[&[T]],
        row_range: Range<usize>,
        output: &mut [T],
        stride: usize,
    ) {
        let panels =
            row_range.start / self.rows_per_panel..row_range.end.div_ceil(self.rows_per_panel);
        vectorized!(simd => match count_panel_vectors(simd) {
            4 => self.multiply_panels::<_, 4>(simd, signals, panels, output, stride),
            _ => self.multiply_panels::<_, 2>(simd, signals, panels, output, stride),
        });
    }

    #[inline(always)]
    fn multiply_panels<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        signals: &[&[T]],
        panels: Range<usize>,
        output: &mut [T],
        stride: usize,
    ) {
        let width = VECTORS * count_lanes::<S, T>(simd);
        for panel in panels {
            let column = panel * width;
            let panel = &self.panels[column * self.column_count..][..width * self.column_count];
            let stored_count = width.min(stride - column);
            for (index, group) in signals.chunks(KERNEL_ROWS).enumerate() {
                let output = &mut output[index * KERNEL_ROWS * stride + column..];
                if stored_count == width
                    && group.len() == KERNEL_ROWS
                    && self.column_count <= SUMMATION_BLOCK_LENGTH
                {
                    run_microkernel::<S, T, VECTORS>(simd, group, 0, panel, output, stride);
                    continue;
                }
                let mut sums = [T::ZERO; KERNEL_ROWS * 64];
                for (block_index, panel) in panel.chunks(SUMMATION_BLOCK_LENGTH * width).enumerate()
                {
                    run_microkernel::<S, T, VECTORS>(
                        simd,
                        group,
                        block_index * SUMMATION_BLOCK_LENGTH,
                        panel,
                        &mut sums,
                        width,
                    );
                    for (row, sums) in sums.chunks_exact(width).take(group.len()).enumerate() {
                        for (total, &sum) in
                            output[row * stride..][..stored_count].iter_mut().zip(sums)
                        {
                            *total = if block_index == 0 { sum } else { *total + sum };
                        }
                    }
                }
            }
        }
    }
}

/// Multiplies [`KERNEL_ROWS`] signals, starting at `start_column`, by `panel`. A partial `group` is
/// padded by repeating its last signal.
#[inline(always)]
fn run_microkernel<S: Simd, T: Real, const VECTORS: usize>(
    simd: S,
    group: &[&[T]],
    start_column: usize,
    panel: &[T],
    output: &mut [T],
    stride: usize,
) {
    let width = VECTORS * count_lanes::<S, T>(simd);
    let depth = panel.len() / width;
    let mut signals = [&[][..]; KERNEL_ROWS];
    for (row, signal) in signals.iter_mut().enumerate() {
        *signal = &group[row.min(group.len() - 1)][start_column..][..depth];
    }
    let mut sums = [[splat(simd, T::ZERO); VECTORS]; KERNEL_ROWS];
    for (column, entries) in (0..depth).zip(panel.chunks_exact(width)) {
        for (sums, signal) in sums.iter_mut().zip(&signals) {
            let sample = splat(simd, signal[column]);
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = load(simd, entries, index).mul_add(sample, *sum);
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        let output = &mut output[row * stride..][..width];
        for (index, sum) in sums.iter().enumerate() {
            store::<S, T>(*sum, output, index);
        }
    }
}
