//! Dense matrix products, computed on the current Rayon thread pool.

use super::{Matrix, MatrixRef, PackedMatrix, Real};
use crate::run_to_completion;

/// Returns the matrix product `a`·`b`ᵀ.
///
/// # Panics
/// If the column counts of `a` and `b` differ, or `b` has no rows.
#[inline(never)]
pub fn multiply_by_transpose<T: Real>(a: MatrixRef<T>, b: MatrixRef<T>) -> Matrix<T> {
    run_to_completion(|cancellation| {
        PackedMatrix::new(b).compute_products_parallel(a, cancellation)
    })
}

/// Returns the matrix product `a`·`b`.
///
/// # Panics
/// If the column count of `a` differs from the row count of `b`.
pub fn multiply_matrices<T: Real>(a: MatrixRef<T>, b: MatrixRef<T>) -> Matrix<T> {
    multiply_by_transpose(a, b.to_transposed().view())
}

/// Returns the scatter matrix Σ xᵀx over the rows x. For centered rows, it is the covariance matrix
/// times the row count.
pub fn compute_scatter_matrix<T: Real>(rows: MatrixRef<T>) -> Matrix<T> {
    if rows.row_count() == 0 {
        return Matrix::zeros(rows.column_count(), rows.column_count());
    }
    let columns = rows.to_transposed();
    multiply_by_transpose(columns.view(), columns.view())
}
