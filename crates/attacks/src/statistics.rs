//! Statistics of f32 rows, shared by the attacks and the audit's scoring.

use nalgebra::DMatrix;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use shared::linalg::decomposition::{
    convert_from_dmatrix, convert_to_dmatrix, orthonormalize_rows,
};
use shared::linalg::{Matrix, Real, compute_dot_product, compute_norm, multiply_by_transpose};

/// The matrix type of all attacks, with one signal per row.
pub type MatrixF32 = Matrix<f32>;

/// Builds a matrix from `rows`, each of which must yield `column_count` values.
pub fn collect_rows<R: IntoIterator<Item = f32>>(
    column_count: usize,
    rows: impl IntoIterator<Item = R>,
) -> MatrixF32 {
    let mut values = Vec::new();
    rows.into_iter().for_each(|row| values.extend(row));
    Matrix::new(values, column_count).expect("each row has column_count values")
}

/// Returns at most `max_count` rows of `rows`, at evenly spaced indices.
pub fn subsample_rows(rows: &MatrixF32, max_count: usize) -> MatrixF32 {
    let count = max_count.min(rows.row_count());
    rows.view().select_rows((0..count).map(|index| index * rows.row_count() / count))
}

/// Returns the indices of the nonzero rows with the largest norms, in ascending index order.
/// `fraction` is the fraction of the nonzero rows to select.
pub fn find_largest_norm_rows(rows: &MatrixF32, fraction: f64) -> Vec<usize> {
    let norms: Vec<f64> = rows.iter_rows().map(compute_norm).collect();
    let mut indices: Vec<usize> = (0..rows.row_count()).filter(|&row| norms[row] > 0.0).collect();
    indices.sort_by(|&a, &b| norms[b].total_cmp(&norms[a]));
    indices.truncate((fraction * indices.len() as f64).ceil() as usize);
    indices.sort_unstable();
    indices
}

/// Returns the first `column_count` values of each row, scaled to unit norm.
pub fn normalize_rows(rows: &MatrixF32, column_count: usize) -> MatrixF32 {
    let normalized = rows.iter_rows().map(|row| {
        let scale = (compute_norm(&row[..column_count]) as f32).max(1e-15).recip();
        row[..column_count].iter().map(move |value| value * scale)
    });
    collect_rows(column_count, normalized)
}

/// Returns the mean of `values`, accumulated in f64, or 0 if `values` is empty.
pub fn compute_mean(values: &[f32]) -> f32 {
    (values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len().max(1) as f64) as f32
}

/// Returns `values` shifted to zero mean.
pub fn subtract_mean(mut values: Vec<f32>) -> Vec<f32> {
    let mean = compute_mean(&values);
    values.iter_mut().for_each(|value| *value -= mean);
    values
}

/// Returns `rows` with each row shifted to zero mean.
pub fn subtract_row_means(rows: &MatrixF32) -> MatrixF32 {
    collect_rows(rows.column_count(), rows.iter_rows().map(|row| subtract_mean(row.to_vec())))
}

/// Computes `values -= scale * other` elementwise.
pub fn subtract_scaled_vector<T: Real>(values: &mut [T], scale: T, other: &[T]) {
    values.iter_mut().zip(other).for_each(|(value, &other)| *value -= scale * other);
}

/// Returns the mean of each column of `rows`.
pub fn compute_mean_row(rows: &MatrixF32) -> Vec<f32> {
    rows.view().to_transposed().iter_rows().map(compute_mean).collect()
}

/// Returns the cosine similarity of `a` and `b`, or 0 if either is the zero vector.
pub fn compute_cosine_similarity(a: &[f32], b: &[f32]) -> f64 {
    let norms = compute_norm(a) * compute_norm(b);
    if norms > 0.0 { (f64::from(compute_dot_product(a, b)) / norms).clamp(-1.0, 1.0) } else { 0.0 }
}

/// Returns the index of the first maximum of `values`, or 0 if `values` is empty.
pub fn find_argmax(values: impl IntoIterator<Item = f32>) -> usize {
    let mut max_index = 0;
    let mut max_value = f32::NEG_INFINITY;
    for (index, value) in values.into_iter().enumerate() {
        if value > max_value {
            // A rarely taken branch is faster than a select, which adds a loop-carried dependency.
            std::hint::cold_path();
            (max_index, max_value) = (index, value);
        }
    }
    max_index
}

/// Returns xᵀAx for each row x, where A is `matrix`.
pub(crate) fn evaluate_quadratic_form(rows: &MatrixF32, matrix: &MatrixF32) -> Vec<f32> {
    let mapped = multiply_by_transpose(rows.view(), matrix.view());
    mapped
        .iter_rows()
        .zip(rows.iter_rows())
        .map(|(mapped, row)| compute_dot_product(mapped, row))
        .collect()
}

/// Returns the `size`×`size` block of `matrix` at the offset `(top, left)`.
pub(crate) fn extract_block(
    matrix: &MatrixF32,
    (top, left): (usize, usize),
    size: usize,
) -> MatrixF32 {
    Matrix::from_fn(size, size, |y, x| matrix.row(top + y)[left + x])
}

pub(crate) fn compute_trace(matrix: &MatrixF32) -> f32 {
    (0..matrix.row_count()).map(|index| matrix.row(index)[index]).sum()
}

/// Regularizes `covariance` by adding `ridge` times the mean variance to the diagonal. Returns the
/// regularized matrix's inverse and the geometric mean of that matrix's eigenvalues.
pub(crate) fn invert_covariance(covariance: &MatrixF32, ridge: f32) -> (MatrixF32, f32) {
    let size = covariance.row_count();
    let ridge = f64::from(ridge * compute_trace(covariance) / size as f32) + 1e-20;
    let identity = DMatrix::identity(size, size);
    let Some(factor) = (convert_to_dmatrix(covariance.view()) + &identity * ridge).cholesky()
    else {
        return (convert_from_dmatrix(&identity), 1.0);
    };
    (convert_from_dmatrix(&factor.inverse()), (factor.ln_determinant() / size as f64).exp() as f32)
}

pub(crate) fn generate_random_rotation(size: usize, rng: &mut ChaCha8Rng) -> MatrixF32 {
    let noise: MatrixF32 = Matrix::from_fn(size, size, |_, _| rng.random_range(-1.0..1.0));
    let rotation = orthonormalize_rows(noise.view());
    // QR decomposition determines each row's sign, so the signs are randomized separately.
    let signs: Vec<f32> = (0..size).map(|_| if rng.random() { 1.0 } else { -1.0 }).collect();
    Matrix::from_fn(size, size, |row, column| signs[row] * rotation.row(row)[column])
}
