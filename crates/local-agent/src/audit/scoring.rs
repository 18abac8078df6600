//! Runs attacks on the rotation, and scores the estimates against the ground truth.

use attacks::rotation::{RotationEstimate, recover_rotation_from_plaintext};
use attacks::statistics::{MatrixF32, collect_rows, compute_cosine_similarity};
use attacks::{PatchShape, lattice};
use shared::{Cancellation, Result};
use signals::Orientation;

/// Returns `(estimated_rows, mean_cosine)` for the combination of `estimates` and `symmetries` that
/// maximizes [`compute_mean_cosine_similarity`] against `truth`. Selecting by `truth` can only overestimate
/// the leakage.
pub fn select_best_estimate(
    estimates: Vec<RotationEstimate>,
    ciphertext: &MatrixF32,
    truth: &MatrixF32,
    symmetries: &[Vec<usize>],
    center: &[f32],
) -> (MatrixF32, f64) {
    let mut best = (MatrixF32::zeros(truth.row_count(), truth.column_count()), 0.0);
    for estimate in estimates {
        let rows = estimate.estimate_plaintext(ciphertext);
        for permutation in symmetries {
            let permuted = rows.iter_rows().map(|row| permutation.iter().map(|&index| row[index]));
            let permuted = collect_rows(rows.column_count(), permuted);
            let cosine = compute_mean_cosine_similarity(&permuted, truth, center);
            if cosine > best.1 {
                best = (permuted, cosine);
            }
        }
    }
    best
}

/// Runs the lattice attack and returns the mean cosine between the estimates and `truth`, or 0 if
/// no lattice is found. `sample_scale` converts 8-bit intensity levels to `ciphertext` units.
pub fn evaluate_lattice_attack(
    ciphertext: &MatrixF32,
    truth: &MatrixF32,
    shape: PatchShape,
    sample_scale: f64,
    cancellation: &dyn Cancellation,
) -> Result<f64> {
    // The quantization steps of 1-, 2-, 4- and 8-bit gray, the mean of three 8-bit channels, 16-bit
    // gray, and the mean of three 16-bit channels.
    let steps =
        [255.0, 85.0, 17.0, 1.0, 1.0 / 3.0, 1.0 / 257.0, 1.0 / 771.0].map(|it| sample_scale * it);
    let Some(mut estimate) = lattice::recover_rotation(ciphertext, shape, &steps, cancellation)?
    else {
        return Ok(0.0);
    };
    estimate.remove_means();
    let identity: Vec<usize> = (0..shape.count_samples()).collect();
    let symmetries = match shape.height {
        1 => vec![identity.iter().rev().copied().collect(), identity],
        side => Orientation::ALL.map(|orientation| orientation.compute_permutation(side)).into(),
    };
    let origin = vec![0.0; shape.count_samples()];
    Ok(select_best_estimate(vec![estimate], ciphertext, truth, &symmetries, &origin).1)
}

/// Estimates the plaintext of the odd-indexed rows from the plaintext of the even-indexed rows. The
/// attacker knows the set of even-indexed ciphertext rows, but not the row order or signs.
pub fn run_known_plaintext_attack(
    ciphertext: &MatrixF32,
    truth: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<MatrixF32> {
    let [known, unknown] = split_even_odd_rows(ciphertext);
    let [plaintext, _] = split_even_odd_rows(truth);
    Ok(match recover_rotation_from_plaintext(&known, &plaintext, cancellation)? {
        Some(estimate) => estimate.estimate_plaintext(&unknown),
        None => MatrixF32::zeros(unknown.row_count(), unknown.column_count()),
    })
}

/// Returns the rows with even indices and the rows with odd indices.
pub fn split_even_odd_rows(rows: &MatrixF32) -> [MatrixF32; 2] {
    [0, 1].map(|parity| rows.view().select_rows((parity..rows.row_count()).step_by(2)))
}

/// Returns the mean cosine between the rows of `estimated` and `truth` after subtracting `center`.
/// Each estimate's sign is aligned with the true row, and all-zero rows of `truth` are skipped.
pub fn compute_mean_cosine_similarity(
    estimated: &MatrixF32,
    truth: &MatrixF32,
    center: &[f32],
) -> f64 {
    let subtract_center = |row: &[f32], sign: f32| -> Vec<f32> {
        row.iter().zip(center).map(|(value, center)| sign * value - center).collect()
    };
    let pairs = estimated.iter_rows().zip(truth.iter_rows());
    let pairs = pairs.filter(|(_, truth)| truth.iter().any(|&value| value != 0.0));
    let cosines = Vec::from_iter(pairs.map(|(estimated, truth)| {
        let sign = (compute_cosine_similarity(estimated, truth) as f32).signum();
        compute_cosine_similarity(&subtract_center(estimated, sign), &subtract_center(truth, 1.0))
    }));
    cosines.iter().sum::<f64>() / cosines.len().max(1) as f64
}
