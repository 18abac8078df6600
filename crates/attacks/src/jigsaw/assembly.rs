//! The state of the jigsaw solver: patches grouped into fragments, each with its own grid.

use rustc_hash::FxHashMap;
use signals::Orientation;

use super::orientation_set::PatchPose;
use super::seam_scores::SeamScores;
use crate::SeamDirection;

pub type GridOffset = (i32, i32);

/// The position, orientation and sign of a patch within its fragment.
#[derive(Clone, Copy, Debug)]
pub struct PatchPlacement {
    /// The index of the patch's fragment in [`JigsawAssembly::fragments`].
    pub fragment_index: usize,
    /// The patch's column index in the fragment's grid.
    pub x: i32,
    /// The patch's row index in the fragment's grid.
    pub y: i32,
    /// The orientation to apply to the received patch.
    pub orientation: Orientation,
    /// Whether to negate the received patch.
    pub is_negated: bool,
}

/// A transform that reorients, translates and optionally negates `source_fragment`, and merges it
/// into `target_fragment`. The two indices may be equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FragmentTransform {
    pub source_fragment: usize,
    target_fragment: usize,
    orientation: Orientation,
    x: i32,
    y: i32,
    negate: bool,
}

impl FragmentTransform {
    /// Returns the transform that maps the placement `source` to the placement `target`.
    pub fn from_placements(source: PatchPlacement, target: PatchPlacement) -> Self {
        let orientation = source.orientation.to_inverse().compose_orientation(target.orientation);

        let (x, y) = orientation.transform_point((source.x, source.y));
        Self {
            source_fragment: source.fragment_index,
            target_fragment: target.fragment_index,
            orientation,
            x: target.x - x,
            y: target.y - y,
            negate: source.is_negated != target.is_negated,
        }
    }

    pub fn transform_placement(self, placement: PatchPlacement) -> PatchPlacement {
        let (x, y) = self.orientation.transform_point((placement.x, placement.y));
        PatchPlacement {
            fragment_index: self.target_fragment,
            x: x + self.x,
            y: y + self.y,
            orientation: placement.orientation.compose_orientation(self.orientation),
            is_negated: placement.is_negated != self.negate,
        }
    }
}

/// A partition of the patches into fragments, with the placement of each patch.
pub struct JigsawAssembly {
    /// The placement of each patch, indexed by patch index.
    pub placements: Vec<PatchPlacement>,
    /// The patch indices of each fragment. A fragment that was merged into another is empty.
    pub fragments: Vec<Vec<usize>>,
    /// Whether the grid's axes are known to match the original image's axes. If true,
    /// [`Self::get_successor`] ignores the patch orientations.
    pub is_upright: bool,
    cells: FxHashMap<(usize, i32, i32), usize>,
}

impl JigsawAssembly {
    pub(super) fn from_singletons(patch_count: usize) -> Self {
        let create_placement = |fragment_index| PatchPlacement {
            fragment_index,
            x: 0,
            y: 0,
            orientation: Orientation::IDENTITY,
            is_negated: false,
        };
        Self {
            placements: (0..patch_count).map(create_placement).collect(),
            fragments: (0..patch_count).map(|patch_index| vec![patch_index]).collect(),
            is_upright: false,
            cells: (0..patch_count).map(|patch_index| ((patch_index, 0, 0), patch_index)).collect(),
        }
    }

    /// Returns the index of the patch at the offset `(dx, dy)` from `origin` in the same fragment,
    /// or `None` if that cell is empty.
    pub(super) fn get_patch_index(
        &self,
        origin: PatchPlacement,
        (dx, dy): GridOffset,
    ) -> Option<usize> {
        self.cells.get(&(origin.fragment_index, origin.x + dx, origin.y + dy)).copied()
    }

    /// Returns the index of the next patch in `direction`, relative to the orientation of `pose`,
    /// or `None` if that cell is empty.
    pub fn get_successor(&self, pose: PatchPose, direction: SeamDirection) -> Option<usize> {
        let placement = self.placements[pose.patch_index];
        let frame = if self.is_upright {
            Orientation::IDENTITY
        } else {
            pose.orientation.to_inverse().compose_orientation(placement.orientation)
        };
        self.get_patch_index(placement, frame.transform_point(direction.to_offset()))
    }

    /// Returns the summed log-odds, in bits, of the seams between patch `patch_index` at
    /// `placement` and the adjacent patches.
    pub(super) fn score_placement(
        &self,
        seams: &SeamScores,
        patch_index: usize,
        placement: PatchPlacement,
    ) -> f32 {
        let pose = PatchPose { patch_index, orientation: placement.orientation };
        let mut log_odds = 0.0;
        for &direction in seams.directions {
            let (dx, dy) = direction.to_offset();
            for sign in [1, -1] {
                let Some(patch_index) = self.get_patch_index(placement, (sign * dx, sign * dy))
                else {
                    continue;
                };
                let PatchPlacement { orientation, is_negated, .. } = self.placements[patch_index];
                let neighbor = PatchPose { patch_index, orientation };
                let pair = if sign > 0 { [pose, neighbor] } else { [neighbor, pose] };
                log_odds += seams.get_log_odds(pair, direction, is_negated != placement.is_negated);
            }
        }
        log_odds
    }

    pub(super) fn apply_transform(&mut self, transform: FragmentTransform) {
        let patch_indices = std::mem::take(&mut self.fragments[transform.source_fragment]);
        for &patch_index in &patch_indices {
            let PatchPlacement { fragment_index, x, y, .. } = self.placements[patch_index];
            self.cells.remove(&(fragment_index, x, y));
        }
        for patch_index in patch_indices {
            let placement = transform.transform_placement(self.placements[patch_index]);
            self.placements[patch_index] = placement;
            self.cells.insert((placement.fragment_index, placement.x, placement.y), patch_index);
            self.fragments[transform.target_fragment].push(patch_index);
        }
    }

    /// Reorients each fragment to maximize the number of patches whose orientation equals
    /// `orientations[patch_index]`.
    pub fn orient_fragments(&mut self, orientations: &[Orientation]) {
        for fragment_index in 0..self.fragments.len() {
            let mut votes = [0; Orientation::ALL.len()];
            for &patch_index in &self.fragments[fragment_index] {
                let inverse = self.placements[patch_index].orientation.to_inverse();
                votes[inverse.compose_orientation(orientations[patch_index]).index()] += 1;
            }
            let orientation = Orientation::ALL.into_iter().max_by_key(|it| votes[it.index()]);
            self.apply_transform(FragmentTransform {
                source_fragment: fragment_index,
                target_fragment: fragment_index,
                orientation: orientation.unwrap_or_default(),
                x: 0,
                y: 0,
                negate: false,
            });
        }
    }
}
