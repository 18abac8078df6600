//! Finds adjacent patches of one image by matching against an overlapping image. Each patch of the
//! overlapping image covers the corners of up to four adjacent patches.

use std::ops::Range;

use rayon::prelude::*;
use shared::linalg::{compute_dot_product, multiply_by_transpose};
use shared::{Cancellation, Result};

use super::seam_scores::SeamScores;
use crate::statistics::{MatrixF32, collect_rows, subtract_mean};
use crate::{PatchShape, SeamDirection};

/// The minimum ratio of the second-smallest to the smallest squared distance for an unambiguous
/// match.
const MIN_DISTANCE_RATIO: f32 = 2.0;
const BLOCK_ROWS: usize = 96;

/// The `(patch_index, has_opposite_sign)` of a query's match, or `None` if the match is ambiguous.
type PatchMatch = Option<(usize, bool)>;

/// Records in `seams` each pair of `patches` that one of `overlapping_patches` covers. Both
/// matrices have one row per pose. `grid_offset` is the `(x, y)` offset of the overlapping patch
/// grid, in samples; a real server would search all offsets.
pub fn link_overlapping_patches(
    patches: &MatrixF32,
    overlapping_patches: &MatrixF32,
    shape: PatchShape,
    grid_offset: (usize, usize),
    seams: &mut SeamScores,
    cancellation: &dyn Cancellation,
) -> Result<()> {
    // Returns the overlap along one axis as a range in the first or second covered patch, and as a
    // range in the overlapping patch.
    let compute_ranges = |second: bool, size: usize, grid_offset: usize| match second {
        false => (grid_offset..size, 0..size - grid_offset),
        true => (0..grid_offset, size - grid_offset..size),
    };
    let corners = [(false, false), (true, false), (false, true), (true, true)];
    let corners = corners.map(|(is_right, is_bottom)| {
        let x_range = compute_ranges(is_right, shape.width, grid_offset.0);
        let y_range = compute_ranges(is_bottom, shape.height, grid_offset.1);
        if x_range.0.len() * y_range.0.len() < 4 {
            return Ok(vec![None; overlapping_patches.row_count()]);
        }
        let queries = crop_and_center_patches(overlapping_patches, shape, x_range.1, y_range.1);
        let candidates = crop_and_center_patches(patches, shape, x_range.0, y_range.0);
        find_unambiguous_matches(&queries, &candidates, cancellation)
    });
    let corners = corners.into_iter().collect::<Result<Vec<_>>>()?;
    for &direction in shape.list_directions() {
        let pairs =
            if direction == SeamDirection::Right { [(0, 1), (2, 3)] } else { [(0, 2), (1, 3)] };
        for (first, second) in pairs {
            for (first, second) in corners[first].iter().zip(&corners[second]) {
                if let Some(((a, a_negated), (b, b_negated))) = first.zip(*second) {
                    let pair = [a, b].map(|row| seams.orientation_set.get_pose(row));
                    if pair[0].patch_index != pair[1].patch_index {
                        seams.set_match_log_odds(pair, direction, a_negated != b_negated);
                    }
                }
            }
        }
    }
    Ok(())
}

/// Returns the successor index of each of the sliding `windows`, or `None` for a window with an
/// ambiguous match. `shift` is the horizontal offset between consecutive windows, in samples.
pub fn find_window_successors(
    windows: &MatrixF32,
    shape: PatchShape,
    shift: usize,
    cancellation: &dyn Cancellation,
) -> Result<Vec<Option<usize>>> {
    let [ends, starts] = [shift..shape.width, 0..shape.width - shift]
        .map(|x_range| crop_and_center_patches(windows, shape, x_range, 0..shape.height));
    let matches = find_unambiguous_matches(&ends, &starts, cancellation)?;
    Ok(matches.into_iter().map(|found| Some(found?.0)).collect())
}

fn crop_and_center_patches(
    patches: &MatrixF32,
    shape: PatchShape,
    x_range: Range<usize>,
    y_range: Range<usize>,
) -> MatrixF32 {
    let crop_patch = |patch: &[f32]| {
        let rows = y_range.clone().map(|y| &patch[y * shape.width..][x_range.clone()]);
        subtract_mean(rows.flatten().copied().collect())
    };
    collect_rows(x_range.len() * y_range.len(), patches.iter_rows().map(crop_patch))
}

fn find_unambiguous_matches(
    queries: &MatrixF32,
    candidates: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<Vec<PatchMatch>> {
    let energies: Vec<f32> =
        candidates.iter_rows().map(|row| compute_dot_product(row, row)).collect();
    let match_query = |(row, products): (&[f32], &[f32])| {
        let query_energy = compute_dot_product(row, row);
        let mut best_index = 0;
        let mut distances = [f32::MAX; 2];
        for (index, (energy, product)) in energies.iter().zip(products).enumerate() {
            let distance = query_energy + energy - 2.0 * product.abs();
            if distance < distances[0] {
                (best_index, distances) = (index, [distance, distances[0]]);
            } else if distance < distances[1] {
                distances[1] = distance;
            }
        }
        let tolerance = 1e-5 * query_energy + 1e-3;
        (MIN_DISTANCE_RATIO * distances[0] + tolerance < distances[1])
            .then(|| (best_index, products[best_index] < 0.0))
    };
    let match_block = |start: usize| {
        cancellation.check_cancelled()?;
        let block = queries.view().slice_rows(start..queries.row_count().min(start + BLOCK_ROWS));
        let products = multiply_by_transpose(block, candidates.view());
        Ok(block.iter_rows().zip(products.iter_rows()).map(match_query).collect::<Vec<_>>())
    };
    let blocks = (0..queries.row_count()).into_par_iter().step_by(BLOCK_ROWS).map(match_block);
    Ok(blocks.collect::<Result<Vec<_>>>()?.concat())
}
