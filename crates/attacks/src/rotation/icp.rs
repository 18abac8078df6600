//! Estimates the rotation of clustered records by iterative closest point (ICP). ICP minimizes the
//! distance from each rotated ciphertext row to the nearest row of the similar data. Each stage
//! increases the number of principal axes.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use shared::linalg::decomposition::compute_principal_axes;
use shared::linalg::{
    Matrix, compute_dot_product, compute_norm, multiply_by_transpose, multiply_matrices,
};
use shared::{Cancellation, Result};

use super::estimate::RotationEstimate;
use crate::statistics::{
    MatrixF32, collect_rows, find_argmax, generate_random_rotation, subsample_rows,
};

/// The `(axis_count, beam_width)` of each stage. `beam_width` is the number of candidate rotations
/// that the stage retains.
const STAGES: [(usize, usize); 7] = [(5, 24), (7, 10), (10, 4), (15, 2), (24, 1), (40, 1), (63, 1)];
const RESTART_COUNT: usize = 64;
const ITERATION_COUNT: usize = 6;
const MAX_ROWS: usize = 400;

/// Estimates the rotation by aligning `ciphertext` with `similar_rows`, which is plaintext from a
/// similar distribution. Neither matrix may be empty.
pub fn estimate_rotation_by_icp(
    ciphertext: &MatrixF32,
    similar_rows: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<RotationEstimate> {
    let axis_count =
        ciphertext.column_count().min(similar_rows.column_count()).min(STAGES[STAGES.len() - 1].0);
    let [(ciphertext_axes, rows), (similar_axes, examples)] =
        [ciphertext, similar_rows].map(|rows| {
            let rows = subsample_rows(rows, MAX_ROWS);
            let axes = compute_principal_axes(rows.view(), axis_count);
            let reduced = multiply_by_transpose(rows.view(), axes.view());
            (axes, reduced)
        });
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut candidates: Vec<MatrixF32> = (0..RESTART_COUNT)
        .map(|restart_index| initialize_rotation(restart_index, axis_count, rng))
        .collect();
    for (stage_axis_count, beam_width) in STAGES {
        let [rows, examples] = [&rows, &examples]
            .map(|rows| take_leading_columns(rows, stage_axis_count.min(axis_count)));
        let refine_candidate = |rotation| {
            cancellation.check_cancelled().map(|()| refine_rotation(&rows, &examples, rotation))
        };
        let mut results =
            candidates.into_par_iter().map(refine_candidate).collect::<Result<Vec<_>>>()?;
        results.sort_by(|a, b| a.1.total_cmp(&b.1));
        results.dedup_by(|a, b| a.1 < b.1 * 1.0001);
        candidates = results.into_iter().take(beam_width).map(|(rotation, _)| rotation).collect();
    }
    let plaintext_axes = multiply_matrices(candidates[0].view(), similar_axes.view());
    Ok(RotationEstimate { ciphertext_axes, plaintext_axes })
}

/// Returns the initial rotation for `restart_index`. Axis 0 approximates the mean row and is fixed.
/// The first restarts enumerate the signs of the other axes, and later restarts rotate those axes
/// randomly.
fn initialize_rotation(restart_index: usize, axis_count: usize, rng: &mut ChaCha8Rng) -> MatrixF32 {
    let size = axis_count.min(STAGES[0].0);
    let perturbation = (size > 1 && restart_index >> (size - 1) > 0)
        .then(|| generate_random_rotation(size - 1, rng));
    Matrix::from_fn(size, size, |y, x| match &perturbation {
        Some(perturbation) if y.min(x) > 0 => perturbation.row(y - 1)[x - 1],
        _ => f32::from(y == x) * if restart_index << 1 >> y & 1 == 1 { -1.0 } else { 1.0 },
    })
}

fn take_leading_columns(rows: &MatrixF32, column_count: usize) -> MatrixF32 {
    Matrix::from_fn(rows.row_count(), column_count, |row, axis| rows.row(row)[axis])
}

/// Refines `rotation` by ICP and returns `(rotation, loss)`. The first iteration matches points on
/// only the first `rotation.row_count()` axes.
fn refine_rotation(
    rows: &MatrixF32,
    examples: &MatrixF32,
    mut rotation: MatrixF32,
) -> (MatrixF32, f64) {
    let mut loss = 0.0;
    for _ in 0..ITERATION_COUNT {
        let points = take_leading_columns(rows, rotation.row_count());
        let rotated = multiply_matrices(points.view(), rotation.view());
        let targets = take_leading_columns(examples, rotation.row_count());
        let (forward_matches, forward_loss) = match_nearest_points(&rotated, &targets, examples);
        let (backward_matches, backward_loss) = match_nearest_points(&targets, &rotated, rows);
        let [forward, backward] = [(rows, &forward_matches), (&backward_matches, examples)]
            .map(|(a, b)| multiply_matrices(a.view().to_transposed().view(), b.view()));
        let size = rows.column_count();
        let cross = Matrix::from_fn(size, size, |y, x| forward.row(y)[x] + backward.row(y)[x]);
        rotation = orthogonalize_matrix(cross);
        loss = forward_loss + backward_loss;
    }
    (rotation, loss)
}

/// Matches each of `points` to the nearest row of `targets`, under either sign. Returns the
/// corresponding signed rows of `full_targets` and the sum of the match distances.
fn match_nearest_points(
    points: &MatrixF32,
    targets: &MatrixF32,
    full_targets: &MatrixF32,
) -> (MatrixF32, f64) {
    let half_energies: Vec<f32> =
        targets.iter_rows().map(|target| compute_dot_product(target, target) / 2.0).collect();
    let products = multiply_by_transpose(points.view(), targets.view());
    let mut total_distance = 0.0;
    let matches = points.iter_rows().zip(products.iter_rows()).map(|(point, products)| {
        let best_index = find_argmax(products.iter().zip(&half_energies).map(|(a, b)| a.abs() - b));
        let squared_distance = compute_dot_product(point, point)
            + 2.0 * (half_energies[best_index] - products[best_index].abs());
        total_distance += f64::from(squared_distance.max(0.0).sqrt());
        let sign = products[best_index].signum();
        full_targets.row(best_index).iter().map(move |value| sign * value)
    });
    (collect_rows(full_targets.column_count(), matches), total_distance)
}

/// Returns the orthogonal matrix nearest to `matrix`, computed by Newton-Schulz iteration. `matrix`
/// may be rank-deficient.
fn orthogonalize_matrix(mut matrix: MatrixF32) -> MatrixF32 {
    let scale = compute_norm(matrix.values()).max(1e-30).recip() as f32;
    matrix.values_mut().iter_mut().for_each(|value| *value *= scale);
    for _ in 0..32 {
        let gram = multiply_by_transpose(matrix.view(), matrix.view());
        let cubed = multiply_matrices(gram.view(), matrix.view());
        let pairs = matrix.values_mut().iter_mut().zip(cubed.values());
        pairs.for_each(|(value, cubed)| *value = 1.5 * *value - 0.5 * cubed);
    }
    matrix
}
