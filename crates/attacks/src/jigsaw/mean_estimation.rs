//! Estimates the patch means, which the agent does not send.

use super::assembly::JigsawAssembly;
use crate::statistics::{MatrixF32, collect_rows, compute_mean};
use crate::{PatchShape, SeamDirection};

/// The mean fraction of background samples above which the patches are classified as a document.
const MIN_BACKGROUND_FRACTION: f32 = 0.35;

/// Subtracts each patch's background level, estimated as the mode of the samples, and normalizes
/// the sign so that the foreground is negative. This recovers the means and signs of text and line
/// drawings. Returns `None` if the mean background fraction of `patches` is at most
/// `MIN_BACKGROUND_FRACTION`.
pub fn subtract_background(patches: &MatrixF32) -> Option<MatrixF32> {
    let modes: Vec<(f32, f32)> = patches.iter_rows().map(estimate_mode).collect();
    let foregrounds = patches.iter_rows().zip(&modes).map(|(patch, &(background, _))| {
        let sign = if compute_mean(patch) < background { 1.0 } else { -1.0 };
        patch.iter().map(move |value| sign * (value - background))
    });
    let fractions: Vec<f32> = modes.iter().map(|&(_, fraction)| fraction).collect();
    (compute_mean(&fractions) > MIN_BACKGROUND_FRACTION)
        .then(|| collect_rows(patches.column_count(), foregrounds))
}

/// Returns `(median, sample_fraction)` of the interval that contains the most samples of `patch`.
/// The interval width is 10 % of the value range of `patch`.
fn estimate_mode(patch: &[f32]) -> (f32, f32) {
    let mut sorted = patch.to_vec();
    sorted.sort_by(f32::total_cmp);
    let width = (sorted[sorted.len() - 1] - sorted[0]) / 10.0;
    let count_in_window =
        |start: usize| sorted[start..].partition_point(|&value| value <= sorted[start] + width);
    let (count, start) =
        (0..sorted.len()).map(|start| (count_in_window(start), start)).max().unwrap_or((0, 0));
    (sorted[start + count / 2], count as f32 / sorted.len() as f32)
}

/// Returns the patch means that minimize the discontinuities at the seams of each fragment.
/// `patches` must have the signs and orientations of `assembly` applied.
pub fn estimate_means_from_seams(
    patches: &MatrixF32,
    shape: PatchShape,
    assembly: &JigsawAssembly,
) -> Vec<f32> {
    /// The ridge weight that shrinks each mean toward 0, to limit error propagation from an
    /// incorrect join.
    const REGULARIZATION: f32 = 0.002;
    let mut seams = vec![Vec::new(); patches.row_count()];
    for &direction in shape.list_directions() {
        let (x_stride, y_stride) = match direction {
            SeamDirection::Right => (1, shape.width),
            SeamDirection::Down => (shape.width, 1),
        };
        let extrapolate_edge = |patch_index: usize, outer: usize, inner: usize| {
            let get_sample =
                move |x: usize, y: usize| patches.row(patch_index)[x * x_stride + y * y_stride];
            (0..shape.height)
                .map(move |y| 1.25 * get_sample(outer, y) - 0.25 * get_sample(inner, y))
        };
        for a in 0..patches.row_count() {
            let Some(b) = assembly.get_patch_index(assembly.placements[a], direction.to_offset())
            else {
                continue;
            };
            let differences = extrapolate_edge(a, shape.width - 1, shape.width - 2)
                .zip(extrapolate_edge(b, 0, 1));
            let differences: Vec<f32> = differences.map(|(a, b)| a - b).collect();
            let step = compute_mean(&differences);
            let deviations: Vec<f32> = differences.iter().map(|it| (it - step).abs()).collect();
            let weight = (1.0 + compute_mean(&deviations) / 4.0).recip();
            seams[b].push((a, step, weight));
            seams[a].push((b, -step, weight));
        }
    }
    let mut means = vec![0.0; patches.row_count()];
    for _ in 0..300 {
        for (patch_index, seams) in seams.iter().enumerate() {
            let add_seam = |(sum, total_weight): (f32, f32),
                            &(other, step, weight): &(usize, f32, f32)| {
                (sum + weight * (means[other] + step), total_weight + weight)
            };
            let (sum, total_weight) = seams.iter().fold((0.0, REGULARIZATION), add_seam);
            // Over-relaxation makes wide fragments converge within the iteration limit.
            means[patch_index] += 1.8 * (sum / total_weight - means[patch_index]);
        }
    }
    means
}
