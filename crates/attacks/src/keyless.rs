//! Attacks that use only the ciphertext and do not estimate the rotation.

use shared::linalg::decomposition::compute_principal_axes;
use shared::linalg::{compute_dot_product, multiply_by_transpose};

use crate::statistics::{MatrixF32, compute_cosine_similarity, find_argmax, normalize_rows};

/// Returns each row's projection onto the first principal axis of `ciphertext`. If the patch means
/// were not subtracted, the projection is proportional to the patch brightness.
pub fn estimate_brightness(ciphertext: &MatrixF32) -> Vec<f32> {
    let axis = compute_principal_axes(ciphertext.view(), 1);
    ciphertext.iter_rows().map(|row| compute_dot_product(row, axis.row(0))).collect()
}

/// Returns the index of each row's nearest neighbor in `rows`, by absolute cosine similarity.
pub fn find_nearest_neighbors(rows: &MatrixF32) -> Vec<usize> {
    let normalized = normalize_rows(rows, rows.column_count());
    let find_nearest = |(row_index, cosines): (usize, &[f32])| {
        let score_candidate = |(other_index, cosine): (usize, &f32)| {
            if row_index == other_index { -1.0 } else { cosine.abs() }
        };
        find_argmax(cosines.iter().enumerate().map(score_candidate))
    };
    let cosines = multiply_by_transpose(rows.view(), normalized.view());
    cosines.iter_rows().enumerate().map(find_nearest).collect()
}

/// Negates each row whose cosine with the first principal axis of `rows` is negative. This removes
/// the random signs, up to one global sign, if the original rows share a dominant direction, such
/// as a large mean vector.
pub fn align_row_signs(mut rows: MatrixF32) -> MatrixF32 {
    let axis = compute_principal_axes(rows.view(), 1);
    for row in rows.iter_rows_mut().filter(|row| compute_cosine_similarity(row, axis.row(0)) < 0.0)
    {
        row.iter_mut().for_each(|value| *value = -*value);
    }
    rows
}
