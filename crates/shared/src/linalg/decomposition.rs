//! Whitening, QR, eigendecomposition and PCA. nalgebra computes the factorizations, always in f64.

use nalgebra::DMatrix;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    Matrix, MatrixRef, Real, compute_scatter_matrix, multiply_by_transpose, multiply_matrices,
};

/// The number of basis vectors beyond `axis_count`, which speed up the convergence of subspace
/// iteration.
const OVERSAMPLING_COUNT: usize = 8;
const SUBSPACE_ITERATION_COUNT: usize = 6;

/// Copies `matrix` into an f64 nalgebra matrix.
pub fn convert_to_dmatrix<T: Real>(matrix: MatrixRef<T>) -> DMatrix<f64> {
    DMatrix::from_fn(matrix.row_count(), matrix.column_count(), |row, column| {
        matrix.row(row)[column].to_f64()
    })
}

/// Converts an f64 nalgebra matrix to a [`Matrix`], rounding its values to `T`.
///
/// # Panics
/// If `matrix` has no columns.
pub fn convert_from_dmatrix<T: Real>(matrix: &DMatrix<f64>) -> Matrix<T> {
    Matrix::from_fn(matrix.nrows(), matrix.ncols(), |row, column| {
        T::from_f64(matrix[(row, column)])
    })
}

/// Returns L⁻¹, where LLᵀ = `covariance` + `ridge`·I, or `None` if that sum is not positive
/// definite. Only the lower triangle of `covariance` is read.
///
/// # Panics
/// If `covariance` is not square.
pub fn compute_whitening_matrix<T: Real>(
    covariance: MatrixRef<T>,
    ridge: f64,
) -> Option<Matrix<T>> {
    let identity = DMatrix::identity(covariance.row_count(), covariance.row_count());
    let factor = (convert_to_dmatrix(covariance) + &identity * ridge).cholesky()?;
    Some(convert_from_dmatrix(&factor.l_dirty().solve_lower_triangular(&identity)?))
}

/// Returns orthonormal rows with the same span as `rows`, by QR decomposition.
pub fn orthonormalize_rows<T: Real>(rows: MatrixRef<T>) -> Matrix<T> {
    convert_from_dmatrix(&convert_to_dmatrix(rows).transpose().qr().q().transpose())
}

/// Returns the eigenvectors of the `symmetric` matrix as rows, by descending eigenvalue, or `None`
/// if the iteration does not converge.
fn compute_eigenvectors<T: Real>(symmetric: MatrixRef<T>) -> Option<Matrix<T>> {
    let size = symmetric.row_count();
    let eigen = convert_to_dmatrix(symmetric).try_symmetric_eigen(1e-12, 100 * size)?;
    let mut order: Vec<usize> = (0..size).collect();
    order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
    Some(convert_from_dmatrix(&eigen.eigenvectors.transpose()).view().select_rows(order))
}

/// Returns the `axis_count` leading eigenvectors of Σ xᵀx over the rows x, by subspace iteration
/// from a fixed seed. The rows are not centered.
///
/// # Panics
/// If `rows` is empty, or `axis_count` exceeds the column count.
pub fn compute_principal_axes<T: Real>(rows: MatrixRef<T>, axis_count: usize) -> Matrix<T> {
    let columns = rows.to_transposed();
    let basis_size = rows.column_count().min(axis_count + OVERSAMPLING_COUNT);
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut basis = Matrix::from_fn(basis_size, rows.column_count(), |_, _| {
        T::from_f64(rng.random_range(-1.0_f32..1.0).into())
    });
    for _ in 0..SUBSPACE_ITERATION_COUNT {
        let scores = multiply_by_transpose(basis.view(), rows);
        basis = orthonormalize_rows(multiply_by_transpose(scores.view(), columns.view()).view());
    }
    let scatter = compute_scatter_matrix(multiply_by_transpose(rows, basis.view()).view());
    match compute_eigenvectors(scatter.view()) {
        Some(axes) => multiply_matrices(axes.view().slice_rows(0..axis_count), basis.view()),
        None => basis.view().select_rows(0..axis_count),
    }
}
