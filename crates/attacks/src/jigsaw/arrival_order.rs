//! Reassembles unshuffled patches by inferring each grid position from the arrival order.

use rustc_hash::FxHashMap;
use shared::linalg::compute_norm;

use super::assembly::{FragmentTransform, GridOffset, JigsawAssembly, PatchPlacement};
use super::orientation_set::PatchPose;
use super::seam_scores::SeamScores;
use crate::statistics::{compute_mean, find_argmax};

/// The minimum margin, in standard errors, by which the mean seam score of consecutive patches must
/// exceed the mean seam score of unrelated patches.
const MIN_Z_SCORE: f32 = 6.0;
const SWEEP_COUNT: usize = 3;

/// Builds an assembly by inferring each patch's grid position from the ascending `arrival_indices`.
/// Returns `None` if consecutive patches fail the `MIN_Z_SCORE` test.
pub fn assemble_unshuffled_patches(
    seams: &SeamScores,
    arrival_indices: &[usize],
) -> Option<JigsawAssembly> {
    let positions = infer_grid_positions(seams, arrival_indices)?;
    let orientations = seams.orientation_set.as_slice();
    // The first patch's orientation determines all other orientations. Build one assembly per
    // `first_orientation`, and return the assembly with the highest `total_score`.
    let assemble_from = |&first_orientation| {
        let mut assembly = JigsawAssembly::from_singletons(positions.len());
        let mut total_score = 0.0;
        for sweep in 0..SWEEP_COUNT {
            total_score = 0.0;
            for (patch_index, &(x, y)) in positions.iter().enumerate() {
                let allowed = orientations
                    .iter()
                    .filter(|&&it| patch_index + sweep > 0 || it == first_orientation);
                let candidates = allowed.flat_map(|&it| [(it, false), (it, true)]);
                let scored = candidates.map(|(orientation, is_negated)| {
                    let placement =
                        PatchPlacement { fragment_index: 0, x, y, orientation, is_negated };
                    (assembly.score_placement(seams, patch_index, placement), placement)
                });
                let (score, placement) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
                total_score += score;
                let from = assembly.placements[patch_index];
                match sweep {
                    0 => assembly
                        .apply_transform(FragmentTransform::from_placements(from, placement)),
                    _ => assembly.placements[patch_index] = placement,
                }
            }
        }
        assembly.is_upright = true;
        Some((total_score, assembly))
    };
    Some(orientations.iter().filter_map(assemble_from).max_by(|a, b| a.0.total_cmp(&b.0))?.1)
}

/// Infers grid positions from the constant lags of horizontal and vertical neighbors in
/// `arrival_indices`. Returns `None` if consecutive patches fail the `MIN_Z_SCORE` test.
fn infer_grid_positions(seams: &SeamScores, arrival_indices: &[usize]) -> Option<Vec<GridOffset>> {
    let count = arrival_indices.len();
    let baseline_scores: Vec<f32> =
        (0..count).map(|a| compute_best_seam_score(seams, a, (a + count / 2) % count)).collect();
    let gains: Vec<f32> = (1..count)
        .map(|b| compute_best_seam_score(seams, b - 1, b) - baseline_scores[b - 1])
        .collect();
    if gains.iter().sum::<f32>() <= MIN_Z_SCORE * compute_norm(&gains) as f32 {
        return None;
    }
    let column_lag = arrival_indices.windows(2).map(|pair| pair[1] - pair[0]).min()?.max(1);
    let patch_by_arrival = FxHashMap::from_iter(arrival_indices.iter().zip(0..));
    let baseline = compute_mean(&baseline_scores);
    let compute_lag_gain = |lag: usize| {
        let successors =
            arrival_indices.iter().map(|arrival| patch_by_arrival.get(&(arrival + lag)));
        let pairs = successors.enumerate().filter_map(|(a, b)| Some((a, *b?)));
        pairs.map(|(a, b)| compute_best_seam_score(seams, a, b) - baseline).sum::<f32>()
    };
    let lags = (2 * column_lag..(arrival_indices[count - 1] - arrival_indices[0]) / 2)
        .step_by(column_lag)
        .take(count);
    let row_lag = match seams.directions.len() {
        1 => usize::MAX,
        _ => (2 + find_argmax(lags.map(compute_lag_gain))) * column_lag,
    };
    let to_position = |arrival: &usize| {
        let offset = arrival - arrival_indices[0];
        ((offset % row_lag / column_lag) as i32, (offset / row_lag) as i32)
    };
    Some(arrival_indices.iter().map(to_position).collect())
}

/// Returns the maximum log-odds, in bits, over all seams between patches `a` and `b`.
fn compute_best_seam_score(seams: &SeamScores, a: usize, b: usize) -> f32 {
    let joins =
        seams.iter_sides(a).flat_map(|(a, direction)| {
            seams.orientation_set.as_slice().iter().map(move |&orientation| {
                ([a, PatchPose { patch_index: b, orientation }], direction)
            })
        });
    joins
        .map(|(pair, side)| seams.get_log_odds(pair, side, seams.has_opposite_signs(pair, side)))
        .fold(f32::MIN, f32::max)
}
