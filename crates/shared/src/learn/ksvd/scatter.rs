//! The scatter matrix EᵀE of non-contiguous rows. With it, K-SVD needs one reduction per atom.

use std::any::Any;
use std::cell::Cell;
use std::iter::once;

use fearless_simd::{Simd, SimdFloat};

use super::residual_block::compute_row_stride;
use crate::linalg::simd::{count_lanes, load, splat, store, vectorized};
use crate::linalg::{AlignedBuffer, Real, lanes::add_weighted_rows};

/// The maximum signal length for which the scatter matrix EᵀE is computed. For longer signals, one
/// pass over E per Lanczos step is faster.
pub const MAX_SCATTER_LENGTH: usize = 256;
/// The number of rows that are copied together and stay in cache while all tiles are accumulated.
const BATCH_ROWS: usize = 48;
/// The number of rows of EᵀE that are accumulated in registers. It divides every stride.
const TILE_ROWS: usize = 8;

thread_local! {
    /// This thread's most recent accumulator, or `None` if none is available. Reuse avoids zeroing
    /// a new accumulator, which takes as long as accumulating ten rows.
    static CACHED_ACCUMULATOR: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
}

pub struct ScatterAccumulator<T> {
    signal_length: usize,
    /// The accumulated `stride`×`stride` scatter matrix, of which only the lower triangle is valid.
    sums: AlignedBuffer<T>,
    /// The copy buffer: one row of zeros, followed by space for [`BATCH_ROWS`] scaled rows.
    batch_buffer: AlignedBuffer<T>,
}

impl<T: Real> ScatterAccumulator<T> {
    pub fn new(signal_length: usize) -> Box<Self> {
        let cached = CACHED_ACCUMULATOR.take().and_then(|cached| cached.downcast::<Self>().ok());
        cached.filter(|cached| cached.signal_length == signal_length).unwrap_or_else(|| {
            let stride = compute_row_stride::<T>(signal_length);
            let sums = AlignedBuffer::zeros(stride * stride);
            let batch_buffer = AlignedBuffer::zeros((1 + BATCH_ROWS) * stride);
            Box::new(Self { signal_length, sums, batch_buffer })
        })
    }

    /// Adds the outer product of each padded row in `rows` to `sums`. Each row is first multiplied
    /// by `scale` to prevent overflow and underflow.
    pub fn accumulate_rows<'a>(
        &mut self,
        mut rows: impl ExactSizeIterator<Item = &'a [T]>,
        scale: T,
    ) {
        let stride = compute_row_stride::<T>(self.signal_length);
        let sums = &mut *self.sums;
        let (zeros, batch) = self.batch_buffer.split_at_mut(stride);
        vectorized!(simd => while rows.len() > 0 {
            let batch = &mut batch[..rows.len().min(BATCH_ROWS) * stride];
            for (copy, row) in batch.chunks_exact_mut(stride).zip(&mut rows) {
                add_weighted_rows(simd, Some(zeros), once((scale, row)), copy);
            }
            accumulate_batch(simd, batch, stride, sums);
        });
    }

    /// Returns the lower triangle in row-major order, and caches the zeroed accumulator.
    pub fn into_lower_triangle(mut self: Box<Self>) -> Vec<f64> {
        let length = self.signal_length;
        let stride = compute_row_stride::<T>(self.signal_length);
        // Rows are copied `TILE_ROWS` values at a time; the next row overwrites the excess.
        let mut triangle = vec![0.0; length * (length + 1) / 2 + TILE_ROWS];
        let rows = self.sums.chunks_exact_mut(stride).take(length).enumerate();
        vectorized!(_ => for (row, sums) in rows {
            let output = triangle[row * (row + 1) / 2..].as_chunks_mut::<TILE_ROWS>().0;
            for (output, sums) in output.iter_mut().zip(&mut sums.as_chunks_mut().0[..=row / TILE_ROWS]) {
                *output = std::mem::replace(sums, [T::ZERO; TILE_ROWS]).map(T::to_f64);
            }
        });
        triangle.truncate(length * (length + 1) / 2);
        CACHED_ACCUMULATOR.set(Some(self));
        triangle
    }
}

#[inline(always)]
fn accumulate_batch<S: Simd, T: Real>(simd: S, batch: &[T], stride: usize, sums: &mut [T]) {
    // Two vectors per row halve the number of loads, but need more than 16 registers.
    let has_32_registers = cfg!(target_arch = "aarch64") || count_lanes::<S, f32>(simd) == 16;
    for (tile, sums) in sums.chunks_exact_mut(TILE_ROWS * stride).enumerate() {
        let vector_count = ((tile + 1) * TILE_ROWS).div_ceil(count_lanes::<S, T>(simd));
        let paired_count = if has_32_registers { vector_count / 2 * 2 } else { 0 };
        for first_vector in (0..paired_count).step_by(2) {
            accumulate_tile::<S, T, 2>(simd, batch, stride, tile, first_vector, sums);
        }
        for first_vector in paired_count..vector_count {
            accumulate_tile::<S, T, 1>(simd, batch, stride, tile, first_vector, sums);
        }
    }
}

/// Adds the outer products of the rows of `batch` to one tile of `sums`. The tile has [`TILE_ROWS`]
/// rows of `VECTORS` SIMD vectors, starting at vector index `first_vector`.
#[inline(always)]
fn accumulate_tile<S: Simd, T: Real, const VECTORS: usize>(
    simd: S,
    batch: &[T],
    stride: usize,
    tile_index: usize,
    first_vector: usize,
    sums: &mut [T],
) {
    let mut totals = [[splat(simd, T::ZERO); VECTORS]; TILE_ROWS];
    for row in batch.chunks_exact(stride) {
        let mut columns = [splat(simd, T::ZERO); VECTORS];
        for (index, column) in columns.iter_mut().enumerate() {
            *column = load(simd, row, first_vector + index);
        }
        for (totals, &weight) in totals.iter_mut().zip(&row[tile_index * TILE_ROWS..][..TILE_ROWS])
        {
            for (total, column) in totals.iter_mut().zip(columns) {
                *total = column.mul_add(splat(simd, weight), *total);
            }
        }
    }
    for (row, totals) in totals.iter().enumerate() {
        let sums = &mut sums[row * stride..];
        for (index, &total) in totals.iter().enumerate() {
            let vector = first_vector + index;
            store::<S, T>(load(simd, sums, vector) + total, sums, vector);
        }
    }
}

/// Returns the operator v ↦ Sv of the symmetric matrix S whose lower triangle is `triangle`.
pub fn build_symmetric_operator(
    triangle: &[f64],
    dimension: usize,
) -> impl FnMut(&[f64], &mut [f64]) + use<> {
    let mut matrix = AlignedBuffer::zeros(dimension * dimension);
    for row in 0..dimension {
        let values = &triangle[row * (row + 1) / 2..][..=row];
        matrix[row * dimension..][..=row].copy_from_slice(values);
        for (earlier_row, &value) in matrix.chunks_exact_mut(dimension).zip(values) {
            earlier_row[row] = value;
        }
    }
    move |vector, product| {
        product.fill(0.0);
        let terms = vector.iter().copied().zip(matrix.chunks_exact(dimension));
        vectorized!(simd => add_weighted_rows(simd, None, terms, product));
    }
}
