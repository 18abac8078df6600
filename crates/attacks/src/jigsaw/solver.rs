//! A greedy jigsaw solver that merges fragments in order of descending log-odds. A join's score is
//! the sum of the log-odds of all new seams.

use rayon::prelude::*;
use shared::{Cancellation, Result};

use super::arrival_order::assemble_unshuffled_patches;
use super::assembly::{FragmentTransform, JigsawAssembly, PatchPlacement};
use super::orientation_set::PatchPose;
use super::seam_scores::{PosePair, SeamScores};
use crate::SeamDirection;

/// The number of candidate successors per patch side.
const CANDIDATE_COUNT: usize = 6;
/// The minimum log-odds of a join, in bits, for each pass.
const LOG_ODDS_THRESHOLDS: [f32; 11] =
    [8.0, 4.0, 2.0, 0.5, -0.4, -0.8, -1.2, -1.7, -2.5, -3.5, -4.5];

/// A candidate join: a pair of poses, and the direction from the predecessor to the successor.
type JoinCandidate = (PosePair, SeamDirection);

/// Merges the patches into fragments. `arrival_indices` gives the index at which the server
/// received each patch, in ascending order.
pub fn assemble_patches(
    seams: &SeamScores,
    arrival_indices: &[usize],
    cancellation: &dyn Cancellation,
) -> Result<JigsawAssembly> {
    if let Some(assembly) = assemble_unshuffled_patches(seams, arrival_indices) {
        return Ok(assembly);
    }
    let patch_count = arrival_indices.len();
    let sides: Vec<_> =
        (0..patch_count).flat_map(|patch_index| seams.iter_sides(patch_index)).collect();
    let list_candidates = |&(a, direction): &(PatchPose, SeamDirection)| {
        let successors = seams.find_best_successors(a, direction, CANDIDATE_COUNT);
        successors.into_iter().map(move |b| ([a, b], direction))
    };
    let mut joins: Vec<JoinCandidate> = sides.par_iter().flat_map_iter(list_candidates).collect();
    let mut solver =
        GreedyAssembler { assembly: JigsawAssembly::from_singletons(patch_count), seams };
    for threshold in LOG_ODDS_THRESHOLDS {
        loop {
            cancellation.check_cancelled()?;
            if solver.run_merge_round(&mut joins, threshold) <= patch_count / 200 {
                break;
            }
        }
    }
    Ok(solver.assembly)
}

struct GreedyAssembler<'a> {
    assembly: JigsawAssembly,
    seams: &'a SeamScores,
}

impl GreedyAssembler<'_> {
    /// Applies the `joins` whose log-odds are at least `threshold`, and returns the number applied.
    /// Removes each candidate that is a duplicate, lies within one fragment or causes a cell
    /// collision.
    fn run_merge_round(&mut self, joins: &mut Vec<JoinCandidate>, threshold: f32) -> usize {
        let mut transforms: Vec<(FragmentTransform, JoinCandidate)> = joins
            .iter()
            .filter_map(|&join| Some((self.compute_join_transform(join)?, join)))
            .collect();
        transforms.par_sort_unstable();
        transforms.dedup_by_key(|(transform, _)| *transform);
        let mut scored: Vec<(f32, JoinCandidate)> = transforms
            .par_iter()
            .filter_map(|&(transform, join)| Some((self.score_transform(transform)?, join)))
            .collect();
        *joins = scored.iter().map(|&(_, join)| join).collect();
        scored.retain(|&(log_odds, _)| log_odds >= threshold);
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut join_count = 0;
        for (_, join) in scored {
            // Earlier joins in this round can change the transform and its score.
            if let Some(transform) = self.compute_join_transform(join)
                && self.score_transform(transform).is_some_and(|log_odds| log_odds >= threshold)
            {
                self.assembly.apply_transform(transform);
                join_count += 1;
            }
        }
        join_count
    }

    /// Returns the transform that attaches the smaller fragment to the larger one, or `None` if
    /// both patches are in the same fragment.
    fn compute_join_transform(
        &self,
        ([a, b], direction): JoinCandidate,
    ) -> Option<FragmentTransform> {
        let JigsawAssembly { placements, fragments, .. } = &self.assembly;
        let get_sort_key = |pose: PatchPose| {
            let fragment = placements[pose.patch_index].fragment_index;
            (fragments[fragment].len(), fragment)
        };
        let (fixed, moving, sign) =
            if get_sort_key(b) < get_sort_key(a) { (a, b, 1) } else { (b, a, -1) };
        let anchor = placements[fixed.patch_index];
        let from = placements[moving.patch_index];
        (anchor.fragment_index != from.fragment_index).then(|| {
            let frame = fixed.orientation.to_inverse().compose_orientation(anchor.orientation);
            let (dx, dy) = frame.transform_point(direction.to_offset());
            let x = anchor.x + sign * dx;
            let y = anchor.y + sign * dy;
            let is_negated = anchor.is_negated != self.seams.has_opposite_signs([a, b], direction);
            let orientation = moving.orientation.compose_orientation(frame);
            let to = PatchPlacement { x, y, orientation, is_negated, ..anchor };
            FragmentTransform::from_placements(from, to)
        })
    }

    /// Returns the log-odds of `transform`, or `None` if two patches would occupy the same cell.
    fn score_transform(&self, transform: FragmentTransform) -> Option<f32> {
        let Self { assembly, seams } = self;
        let pose_count = assembly.placements.len() * seams.orientation_set.count_orientations();
        let mut log_odds = -(pose_count as f32).log2();
        for &patch_index in &assembly.fragments[transform.source_fragment] {
            let placement = transform.transform_placement(assembly.placements[patch_index]);
            if assembly.get_patch_index(placement, (0, 0)).is_some() {
                return None;
            }
            log_odds += assembly.score_placement(seams, patch_index, placement);
        }
        Some(log_odds)
    }
}
