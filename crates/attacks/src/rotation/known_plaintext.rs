//! Known-plaintext attacks, for a server that has a public image, training set or dictionary.

use shared::linalg::{
    Matrix, compute_dot_product, compute_norm, compute_scatter_matrix, multiply_by_transpose,
    multiply_matrices,
};
use shared::{Cancellation, Result};

use super::estimate::RotationEstimate;
use crate::statistics::{MatrixF32, invert_covariance, subtract_scaled_vector};

/// The maximum dimension of the recovered subspace.
const MAX_AXES: usize = 512;
/// The minimum relative difference between two distinct fingerprints. With a smaller difference,
/// rounding error can swap the sort order.
const MIN_RELATIVE_GAP: f64 = 2e-5;

/// Solves for the rotation within the span of `plaintext`. `ciphertext` must contain the rotated
/// rows of `plaintext`, in any order and with any signs. Returns `None` if no row has a unique
/// fingerprint.
pub fn recover_rotation_from_plaintext(
    ciphertext: &MatrixF32,
    plaintext: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<Option<RotationEstimate>> {
    let [cipher_ranks, plain_ranks] = [ciphertext, plaintext].map(rank_rows_by_fingerprint);
    let signal_length = plaintext.column_count();
    let are_separated = |a: usize, b: usize| {
        [&cipher_ranks, &plain_ranks]
            .iter()
            .all(|ranks| ranks[a].0 > ranks[b].0 * (1.0 + MIN_RELATIVE_GAP))
    };
    let is_unique = |&rank: &usize| {
        (rank == 0 || are_separated(rank - 1, rank))
            && (rank + 1 == cipher_ranks.len() || are_separated(rank, rank + 1))
    };
    let unique_ranks: Vec<usize> =
        (0..cipher_ranks.len()).filter(is_unique).take(2 * MAX_AXES).collect();
    let mut estimate = RotationEstimate {
        ciphertext_axes: Matrix::zeros(0, signal_length),
        plaintext_axes: Matrix::zeros(0, signal_length),
    };
    // Rows are added by descending `min_residual`, because normalizing a small orthogonal residual
    // amplifies rounding error.
    for min_residual in [0.5, 0.2, 0.05, 0.01] {
        for &rank in &unique_ranks {
            if estimate.ciphertext_axes.row_count() < signal_length.min(MAX_AXES) {
                cancellation.check_cancelled()?;
                let pair =
                    [ciphertext.row(cipher_ranks[rank].1), plaintext.row(plain_ranks[rank].1)];
                extend_basis(&mut estimate, pair, min_residual);
            }
        }
    }
    Ok((estimate.ciphertext_axes.row_count() > 0).then_some(estimate))
}

/// Returns `(fingerprint, row_index)` pairs by descending fingerprint. A row's fingerprint is the
/// norm of the corresponding row of the Gram matrix, which is invariant to rotation, order and
/// sign, and distinguishes rows of equal norm.
fn rank_rows_by_fingerprint(rows: &MatrixF32) -> Vec<(f64, usize)> {
    let mut ranks = Vec::new();
    for start in (0..rows.row_count()).step_by(256) {
        let block = rows.view().slice_rows(start..rows.row_count().min(start + 256));
        let gram = multiply_by_transpose(block, rows.view());
        ranks.extend(gram.iter_rows().map(compute_norm).zip(start..));
    }
    ranks.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranks
}

/// Extends `estimate` by one Gram-Schmidt step on `row_pair`, which is `[ciphertext, plaintext]`.
/// Does nothing if the relative residual is at most `min_residual` or the sign is ambiguous.
fn extend_basis(estimate: &mut RotationEstimate, row_pair: [&[f32]; 2], min_residual: f64) {
    let row_norm = compute_norm(row_pair[0]);
    let is_first = estimate.ciphertext_axes.row_count() == 0;
    let (cipher_coordinates, cipher_residual) =
        split_projection_and_residual(&estimate.ciphertext_axes, row_pair[0]);
    let (plain_coordinates, plain_residual) =
        split_projection_and_residual(&estimate.plaintext_axes, row_pair[1]);
    let agreement =
        if is_first { 1.0 } else { compute_dot_product(&cipher_coordinates, &plain_coordinates) };
    if compute_norm(&cipher_residual) <= min_residual * row_norm
        || !is_first && compute_norm(&cipher_coordinates) < 0.01 * row_norm
    {
        return;
    }
    for (axes, residual, sign) in [
        (&mut estimate.ciphertext_axes, cipher_residual, 1.0),
        (&mut estimate.plaintext_axes, plain_residual, agreement),
    ] {
        let axis_index = axes.row_count();
        let scale = (compute_norm(&residual) as f32).recip().copysign(sign);
        axes.resize_rows(axis_index + 1);
        axes.row_mut(axis_index).iter_mut().zip(residual).for_each(|(to, from)| *to = scale * from);
    }
}

/// Returns the coordinates of `row` along the orthonormal `axes`, and the residual orthogonal to
/// `axes`.
fn split_projection_and_residual(axes: &MatrixF32, row: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let mut residual = row.to_vec();
    let coordinates = axes.iter_rows().map(|axis| {
        let projection = compute_dot_product(axis, &residual);
        subtract_scaled_vector(&mut residual, projection, axis);
        projection
    });
    (coordinates.collect(), residual)
}

/// Estimates a general, non-orthogonal linear map from `ciphertext` to `samples` by ridge
/// regression.
pub fn fit_ridge_regression(ciphertext: &MatrixF32, samples: &MatrixF32) -> RotationEstimate {
    let covariance = compute_scatter_matrix(ciphertext.view());
    let (precision, _) = invert_covariance(&covariance, 0.01);
    let cross = multiply_matrices(ciphertext.view().to_transposed().view(), samples.view());
    RotationEstimate { ciphertext_axes: precision, plaintext_axes: cross }
}
