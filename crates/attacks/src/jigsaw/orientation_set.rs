//! The orientations that the solver tries for each patch. A patch in one orientation is a pose.

use signals::Orientation;

use crate::statistics::{MatrixF32, collect_rows};

/// A patch index paired with the orientation that is applied to the patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PatchPose {
    /// The index of the patch in the puzzle.
    pub patch_index: usize,
    /// The orientation, relative to the received patch.
    pub orientation: Orientation,
}

/// The candidate orientations of a patch. The orientations at indices `2k` and `2k + 1` map the
/// same patch edge to the right side.
#[derive(Clone, Copy)]
pub struct OrientationSet(&'static [Orientation]);

impl OrientationSet {
    /// The set that contains only the identity orientation.
    pub const UPRIGHT: Self = Self(&[Orientation::IDENTITY]);
    /// The set of all 8 rotations and reflections of a square.
    pub const ALL: Self = Self(&{
        let [a, b, c, d, e, f, g, h] = Orientation::ALL;
        [a, c, b, d, e, f, g, h]
    });

    /// Returns the orientations in pose index order.
    pub fn as_slice(self) -> &'static [Orientation] {
        self.0
    }

    /// Returns the number of poses per patch.
    pub fn count_orientations(self) -> usize {
        self.0.len()
    }

    /// Returns a matrix with one row per pose: each row of `patches` in each orientation of the
    /// set.
    pub fn expand_orientations(self, patches: &MatrixF32) -> MatrixF32 {
        if self.count_orientations() == 1 {
            return patches.clone();
        }
        let side = patches.column_count().isqrt();
        let orders: Vec<_> = self.0.iter().map(|it| it.compute_permutation(side)).collect();
        let poses = patches.iter_rows().flat_map(|patch| {
            orders.iter().map(move |order| order.iter().map(|&index| patch[index]))
        });
        collect_rows(patches.column_count(), poses)
    }

    /// Returns the pose at `row_index` in the result of [`Self::expand_orientations`].
    pub fn get_pose(self, row_index: usize) -> PatchPose {
        PatchPose {
            patch_index: row_index / self.count_orientations(),
            orientation: self.0[row_index % self.count_orientations()],
        }
    }

    /// Returns the row index of `pose`. This is the inverse of [`Self::get_pose`].
    pub fn get_row_index(self, pose: PatchPose) -> usize {
        pose.patch_index * self.count_orientations()
            + self.0.iter().take_while(|&&orientation| orientation != pose.orientation).count()
    }

    /// Returns the number of consecutive poses that share the same right edge, which is 1 or 2.
    pub(super) fn count_poses_per_side(self) -> usize {
        self.count_orientations().min(2)
    }
}

impl PatchPose {
    pub(super) fn apply_orientation(self, orientation: Orientation) -> Self {
        Self { orientation: self.orientation.compose_orientation(orientation), ..self }
    }
}
