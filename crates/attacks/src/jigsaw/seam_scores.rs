//! The log-odds of every possible seam between two patches, in every orientation.

use shared::{Cancellation, Result};
use signals::Orientation;

use super::cost_model::SeamCostModel;
use super::log_odds::LogOddsTable;
use super::matchers::SeamMatcher;
use super::orientation_set::{OrientationSet, PatchPose};
use crate::{PatchShape, SeamDirection};

/// An ordered pair of poses, as `[predecessor, successor]`.
pub type PosePair = [PatchPose; 2];

/// The log-odds of every ordered pair of poses, in each direction.
pub struct SeamScores {
    pub(super) orientation_set: OrientationSet,
    pub(super) directions: &'static [SeamDirection],
    /// The log-odds tables, one per direction. If `orientation_set` has several orientations, only
    /// the table for `Right` is stored, and `Down` is looked up by transposing both poses.
    tables: Vec<LogOddsTable>,
}

impl SeamScores {
    /// Scores all seams. `build_matchers` returns the matchers for one direction, built on the rows
    /// of [`OrientationSet::expand_orientations`].
    pub fn new(
        shape: PatchShape,
        orientation_set: OrientationSet,
        signs_known: bool,
        cancellation: &dyn Cancellation,
        mut build_matchers: impl FnMut(SeamDirection) -> Result<Vec<SeamMatcher>>,
    ) -> Result<Self> {
        let directions = shape.list_directions();
        let build_table = |&direction: &SeamDirection| {
            let costs = SeamCostModel {
                matchers: &build_matchers(direction)?,
                orientation_count: orientation_set.count_orientations(),
                signs_known,
            };
            LogOddsTable::new(costs, orientation_set.count_poses_per_side(), cancellation)
        };
        let distinct =
            if orientation_set.count_orientations() > 1 { &directions[..1] } else { directions };
        Ok(Self {
            orientation_set,
            directions,
            tables: distinct.iter().map(build_table).collect::<Result<_>>()?,
        })
    }

    /// Iterates over the distinct sides of a patch, each as a pose and a direction.
    pub(super) fn iter_sides(
        &self,
        patch_index: usize,
    ) -> impl Iterator<Item = (PatchPose, SeamDirection)> {
        let orientations = self
            .orientation_set
            .as_slice()
            .iter()
            .step_by(self.orientation_set.count_poses_per_side());
        let directions = &self.directions[..self.tables.len()];
        orientations.flat_map(move |&orientation| {
            let pose = PatchPose { patch_index, orientation };
            directions.iter().map(move |&direction| (pose, direction))
        })
    }

    /// Returns the log-odds, in bits, that `pair` is adjacent in `direction`, with the relative
    /// sign given by `has_opposite_signs`.
    pub(super) fn get_log_odds(
        &self,
        pair: PosePair,
        direction: SeamDirection,
        has_opposite_signs: bool,
    ) -> f32 {
        let (table, row, column) = self.locate_entry(pair, direction);
        self.tables[table].get_log_odds(row, column, has_opposite_signs)
    }

    /// Returns whether the seam cost of `pair` in `direction` is lower with opposite signs.
    pub(super) fn has_opposite_signs(&self, pair: PosePair, direction: SeamDirection) -> bool {
        let (table, row, column) = self.locate_entry(pair, direction);
        self.tables[table].has_opposite_signs(row, column)
    }

    /// Calls [`LogOddsTable::set_match_log_odds`] on the entry of `pair` in `direction`, for a join that
    /// was detected independently of the matchers.
    pub(super) fn set_match_log_odds(
        &mut self,
        pair: PosePair,
        direction: SeamDirection,
        has_opposite_signs: bool,
    ) {
        let (table, row, column) = self.locate_entry(pair, direction);
        self.tables[table].set_match_log_odds(row, column, has_opposite_signs);
    }

    /// Returns at most `max_count` successors of `pose` in `direction`, by descending log-odds.
    pub fn find_best_successors(
        &self,
        pose: PatchPose,
        direction: SeamDirection,
        max_count: usize,
    ) -> Vec<PatchPose> {
        let (table, row, frame) = self.locate_table_row(pose, direction);
        let columns = self.tables[table].find_best_successors(row, max_count).into_iter();
        let poses = columns.map(|column| self.orientation_set.get_pose(column));
        poses.map(|pose| pose.apply_orientation(frame.to_inverse())).collect()
    }

    /// Returns the table index, row index and column index of a seam.
    fn locate_entry(&self, [a, b]: PosePair, direction: SeamDirection) -> (usize, usize, usize) {
        let (table, row, frame) = self.locate_table_row(a, direction);
        (table, row, self.orientation_set.get_row_index(b.apply_orientation(frame)))
    }

    /// Returns the table index and row index for `pose` and `direction`, and the orientation that
    /// maps a successor pose to the table's coordinate frame.
    fn locate_table_row(
        &self,
        pose: PatchPose,
        direction: SeamDirection,
    ) -> (usize, usize, Orientation) {
        if self.orientation_set.count_orientations() == 1 {
            return (direction as usize, pose.patch_index, Orientation::IDENTITY);
        }
        let frame = match direction {
            SeamDirection::Right => Orientation::IDENTITY,
            SeamDirection::Down => Orientation::TRANSPOSE,
        };
        let row = self.orientation_set.get_row_index(pose.apply_orientation(frame));
        let frame = if row % 2 == 1 {
            frame.compose_orientation(Orientation::FLIP_VERTICAL)
        } else {
            frame
        };
        (0, row / 2, frame)
    }
}
