//! Reassembles shuffled patches of unknown sign and orientation, given the rotation.
//!
//! A seam is the boundary between two adjacent patches, and a patch's successor is its neighbor to
//! the right or below. Each [`SeamMatcher`] assigns a cost to every possible seam, [`SeamScores`]
//! converts the summed costs to log-odds, and [`assemble_patches`] merges patches into fragments.

mod arrival_order;
mod assembly;
mod cost_model;
mod log_odds;
mod matchers;
mod mean_estimation;
mod orientation_set;
mod overlap;
mod seam_scores;
mod solver;

pub use assembly::{JigsawAssembly, PatchPlacement};
pub use cost_model::SeamCostModel;
pub use matchers::{
    SeamMatcher, build_chroma_matcher, build_sample_matchers, fit_learned_matchers,
};
pub use mean_estimation::{estimate_means_from_seams, subtract_background};
pub use orientation_set::{OrientationSet, PatchPose};
pub use overlap::{find_window_successors, link_overlapping_patches};
pub use seam_scores::SeamScores;
pub use solver::assemble_patches;
