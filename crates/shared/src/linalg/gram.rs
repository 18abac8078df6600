//! Computation of Gram matrices. Symmetry halves the cost compared with a general matrix product.

use rayon::prelude::*;

use super::transpose::transpose_matrix;
use super::{AlignedBuffer, BLOCK_ROWS, MIN_PARALLEL_FLOPS, MatrixRef, PackedMatrix, Real};
use crate::{Cancellation, Result};

/// The number of rows that are transposed together: one cache line of each source row.
const STRIP_ROWS: usize = 16;

/// Returns the Gram matrix `rows`·`rows`ᵀ, with each row zero-padded to `stride` values. `packed`
/// must hold `rows`.
pub fn compute_gram_matrix<T: Real>(
    rows: MatrixRef<T>,
    packed: &PackedMatrix<T>,
    stride: usize,
    cancellation: &dyn Cancellation,
) -> Result<AlignedBuffer<T>> {
    let mut gram = AlignedBuffer::zeros(rows.row_count() * stride);
    let signals: Vec<&[T]> = rows.iter_rows().collect();
    let blocks = gram.par_chunks_mut(BLOCK_ROWS * stride).zip(signals.par_chunks(BLOCK_ROWS));
    let blocks_per_task = MIN_PARALLEL_FLOPS.div_ceil(BLOCK_ROWS * rows.values().len());
    let blocks = blocks.enumerate().with_min_len(blocks_per_task).with_max_len(blocks_per_task);
    blocks.try_for_each(|(index, (output, block))| {
        cancellation.check_cancelled()?;
        packed.multiply_rows(block, index * BLOCK_ROWS..rows.row_count(), output, stride);
        Ok(())
    })?;
    fill_lower_triangle(&mut gram, 0, stride);
    Ok(gram)
}

/// Copies the upper triangle to the lower triangle within the consecutive `rows` that start at
/// `first_row`.
fn fill_lower_triangle<T: Real>(rows: &mut [T], first_row: usize, stride: usize) {
    let block_count = rows.len().div_ceil(BLOCK_ROWS * stride);
    if block_count <= 1 {
        return;
    }
    let half = block_count / 2 * BLOCK_ROWS;
    let (upper, lower) = rows.split_at_mut(half * stride);
    let strips = lower.par_chunks_mut(STRIP_ROWS * stride).enumerate();
    strips.with_min_len(MIN_PARALLEL_FLOPS / (8 * STRIP_ROWS * half) + 1).for_each(
        |(index, strip)| {
            let column = first_row + half + index * STRIP_ROWS;
            let column_count = strip.len() / stride;
            transpose_matrix(
                (&upper[column..], stride),
                (half, column_count),
                (&mut strip[first_row..], stride),
            );
        },
    );
    fill_lower_triangle(upper, first_row, stride);
    fill_lower_triangle(lower, first_row + half, stride);
}
