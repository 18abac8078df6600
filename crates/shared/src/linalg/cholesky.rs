//! Solves xA = b for a symmetric positive semi-definite A, by the Cholesky factorization A = LLᵀ.

use rayon::prelude::*;

use super::simd::vectorized;
use super::{Matrix, lanes};
use crate::cancellation::CancellationPoller;
use crate::{Cancellation, Result};

/// The number of columns of L that are factorized together, while their rows stay in cache.
const PANEL_COLUMNS: usize = 32;
/// The number of rows per parallel task.
const CHUNK_ROWS: usize = 16;

/// Solves xA = b for each row b of `right_sides`, and overwrites the row with x. A is `matrix`, of
/// which only the lower triangle is read.
///
/// An unknown whose pivot is below `pivot_threshold` times its diagonal entry is treated as
/// linearly dependent on earlier unknowns. It is set to zero, and the other unknowns solve the
/// remaining equations.
pub fn solve_semidefinite_system(
    mut matrix: Matrix<f64>,
    pivot_threshold: f64,
    right_sides: &mut Matrix<f64>,
    cancellation: &dyn Cancellation,
) -> Result<()> {
    let size = matrix.column_count();
    // The diagonal of `factor` stores 1/Lᵢᵢ, or zero if unknown i is linearly dependent.
    let factor = matrix.values_mut();
    for start in (0..size).step_by(PANEL_COLUMNS) {
        let end = size.min(start + PANEL_COLUMNS);
        for index in start..end {
            let (above, row) = factor.split_at_mut(index * size);
            let row = &mut row[..size];
            forward_substitute_rows(above, start, row, size);
            let pivot = row[index] - super::compute_dot_product(&row[..index], row);
            row[index] =
                if pivot > pivot_threshold * row[index] { pivot.sqrt().recip() } else { 0.0 };
        }
        let (above, below) = factor.split_at_mut(end * size);
        let rows = below
            .par_chunks_mut(CHUNK_ROWS * size)
            .chain(right_sides.values_mut().par_chunks_mut(CHUNK_ROWS * size));
        rows.try_for_each(|rows| {
            cancellation
                .check_cancelled()
                .map(|()| forward_substitute_rows(above, start, rows, size))
        })?;
    }
    right_sides.values_mut().par_chunks_mut(CHUNK_ROWS * size).try_for_each(|right_sides| {
        let mut poller = CancellationPoller::new(cancellation);
        vectorized!(simd => {
            for (index, row) in factor.chunks_exact(size).enumerate().rev() {
                poller.record_operations(right_sides.len())?;
                for right_side in right_sides.chunks_exact_mut(size) {
                    right_side[index] *= row[index];
                    let term = std::iter::once((-right_side[index], row));
                    lanes::add_weighted_rows(simd, None, term, &mut right_side[..index]);
                }
            }
            Ok(())
        })
    })
}

/// Runs forward substitution on each of `rows`, from the unknown `start` to the last row of
/// `factor`.
fn forward_substitute_rows(factor: &[f64], start: usize, rows: &mut [f64], row_length: usize) {
    vectorized!(simd => for (index, l_row) in factor.chunks_exact(row_length).enumerate().skip(start) {
        for row in rows.chunks_exact_mut(row_length) {
            row[index] = (row[index] - lanes::compute_dot_product(simd, &l_row[..index], row)) * l_row[index];
        }
    });
}
