//! Runs the jigsaw solver with the rotation known, and scores the result.

use attacks::SeamDirection;
use attacks::jigsaw::{
    self, JigsawAssembly, SeamCostModel, SeamMatcher, SeamScores, build_sample_matchers,
    link_overlapping_patches,
};
use attacks::statistics::{MatrixF32, subsample_rows};
use shared::linalg::Matrix;
use shared::{Cancellation, Result};

use super::public_patches::PublicPatchDataset;
use super::puzzle::{JigsawPuzzle, PatchSet};
use crate::audit::metrics::JigsawMetrics;
use crate::audit::scheme::EncryptionScheme;

/// The reassembly of a puzzle with the highest `neighbor_accuracy` over all applicable patch
/// representations.
pub struct ReassemblyResult {
    pub metrics: JigsawMetrics,
    pub assembly: JigsawAssembly,
    /// The solver's input patches, before the signs and orientations of `assembly` are applied.
    pub patches: MatrixF32,
    pub representation: PatchRepresentation,
}

/// The representation of the patches that the jigsaw solver receives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchRepresentation {
    /// Samples with the original means and signs.
    Raw,
    /// Zero-mean samples with unknown signs.
    Centered,
    /// Samples of a document, with the estimated background level subtracted.
    BackgroundSubtracted,
    /// Wavelet detail coefficients with unknown signs.
    WaveletDetails,
}

/// A jigsaw solver for `puzzle`, with the attacker's auxiliary data.
pub struct ReassemblySolver<'a> {
    pub puzzle: &'a JigsawPuzzle<'a>,
    pub patch_set: PatchSet,
    /// Public patches under the same transform, or `None` for a waveform.
    pub public_patches: Option<&'a PublicPatchDataset>,
    /// The patches of an overlapping input and the `(x, y)` offset of that input's patch grid, or
    /// `None` if the puzzle has no overlapping input.
    pub overlapping_patches: Option<(MatrixF32, (usize, usize))>,
    pub cancellation: &'a dyn Cancellation,
}

impl PatchRepresentation {
    pub fn from_patch_set(patch_set: &PatchSet) -> Self {
        match patch_set.scheme {
            EncryptionScheme::Paper => Self::Raw,
            EncryptionScheme::Default if patch_set.is_wavelet => Self::WaveletDetails,
            EncryptionScheme::Default => Self::Centered,
        }
    }

    pub fn has_means(self) -> bool {
        matches!(self, Self::Raw | Self::BackgroundSubtracted)
    }
}

impl ReassemblySolver<'_> {
    pub fn solve_puzzle(&self) -> Result<ReassemblyResult> {
        let PatchSet { unrotated, chroma, .. } = &self.patch_set;
        let representation = PatchRepresentation::from_patch_set(&self.patch_set);
        let result = self.reassemble_patches(unrotated.clone(), chroma, representation)?;
        if representation == PatchRepresentation::Centered
            && self.puzzle.shape.height > 1
            && let Some(patches) = jigsaw::subtract_background(unrotated)
        {
            let mut document =
                self.reassemble_patches(patches, &[], PatchRepresentation::BackgroundSubtracted)?;
            document.metrics.linear_neighbor_accuracy = result.metrics.linear_neighbor_accuracy;
            if document.metrics.neighbor_accuracy > result.metrics.neighbor_accuracy {
                return Ok(document);
            }
        }
        Ok(result)
    }

    /// Returns the fraction of true right-hand neighbors that are the minimum-cost successor when
    /// the matchers are built on `patches` instead of `patch_set.unrotated`.
    pub fn measure_neighbor_accuracy(&self, patches: &MatrixF32) -> Result<f64> {
        let representation = PatchRepresentation::from_patch_set(&self.patch_set);
        let poses = self.patch_set.orientation_set.expand_orientations(patches);
        let matchers = self.build_matchers(&poses, &[], representation, SeamDirection::Right)?;
        self.compute_min_cost_accuracy(&matchers, representation.has_means())
    }

    fn compute_min_cost_accuracy(
        &self,
        matchers: &[SeamMatcher],
        signs_known: bool,
    ) -> Result<f64> {
        let Self { puzzle, patch_set, .. } = self;
        let orientations = patch_set.orientation_set;
        let pose_indices: Vec<_> = (0..puzzle.count_patches())
            .map(|it| orientations.get_row_index(patch_set.get_upright_pose(it)))
            .collect();
        let orientation_count = orientations.count_orientations();
        let costs = SeamCostModel { matchers, orientation_count, signs_known };
        let successors = costs.find_min_cost_successors(&pose_indices, self.cancellation)?;
        Ok(puzzle.compute_neighbor_accuracy(patch_set, |a| {
            Some(orientations.get_pose(successors[a.patch_index]).patch_index)
        }))
    }

    fn reassemble_patches(
        &self,
        patches: MatrixF32,
        chroma: &[MatrixF32],
        representation: PatchRepresentation,
    ) -> Result<ReassemblyResult> {
        let &Self { puzzle, ref patch_set, cancellation, .. } = self;
        let orientations = patch_set.orientation_set;
        let mut linear_neighbor_accuracy = 0.0;
        let poses = orientations.expand_orientations(&patches);
        let chroma = Vec::from_iter(chroma.iter().map(|it| orientations.expand_orientations(it)));
        let shape = puzzle.shape;
        let has_means = representation.has_means();
        let build_matchers = |direction| {
            let matchers = self.build_matchers(&poses, &chroma, representation, direction)?;
            if direction == SeamDirection::Right {
                linear_neighbor_accuracy =
                    self.compute_min_cost_accuracy(&matchers[..1], has_means)?;
            }
            Ok(matchers)
        };
        let mut seams =
            SeamScores::new(shape, orientations, has_means, cancellation, build_matchers)?;
        if let Some((overlapping, shift)) = &self.overlapping_patches {
            let [poses, overlapping] = [&poses, &orientations.expand_orientations(overlapping)]
                .map(|it| pad_wavelet_details(it, representation));
            link_overlapping_patches(
                &poses,
                &overlapping,
                shape,
                *shift,
                &mut seams,
                cancellation,
            )?;
        }
        let mut assembly = jigsaw::assemble_patches(&seams, &puzzle.arrival_indices, cancellation)?;
        if !assembly.is_upright {
            assembly.orient_fragments(&patch_set.upright_orientations);
        }
        let predict_successor =
            |a| Some(seams.find_best_successors(a, SeamDirection::Right, 1).pop()?.patch_index);
        let matcher_accuracy = puzzle.compute_neighbor_accuracy(patch_set, predict_successor);
        let solver_accuracy = puzzle.compute_neighbor_accuracy(patch_set, |a| {
            assembly.get_successor(a, SeamDirection::Right)
        });
        let fragments = puzzle.find_correct_fragments(patch_set, &assembly);
        let max_fragment_size = fragments[0].len();
        let region_size = puzzle.count_distinct_region_patches(fragments[0][0]);
        let metrics = JigsawMetrics {
            patch_count: puzzle.count_patches(),
            linear_neighbor_accuracy,
            neighbor_accuracy: solver_accuracy.max(matcher_accuracy).max(linear_neighbor_accuracy),
            max_fragment_size,
            max_fragment_area: max_fragment_size * shape.count_samples(),
            max_fragment_fraction: (max_fragment_size as f64 / region_size as f64).min(1.0),
        };
        Ok(ReassemblyResult { metrics, assembly, patches, representation })
    }

    /// Builds the matchers for `poses` and for the poses of each `chroma` channel.
    fn build_matchers(
        &self,
        poses: &MatrixF32,
        chroma: &[MatrixF32],
        representation: PatchRepresentation,
        direction: SeamDirection,
    ) -> Result<Vec<SeamMatcher>> {
        let orientations = self.patch_set.orientation_set;
        let shape = self.puzzle.shape;
        let has_means = representation.has_means();
        let public = match self.public_patches {
            Some(public) if representation == PatchRepresentation::WaveletDetails => {
                let pairs = public.collect_adjacent_pairs(direction);
                return jigsaw::fit_learned_matchers(poses, pairs.each_ref(), self.cancellation);
            }
            Some(public) => orientations.expand_orientations(&subsample_rows(&public.rows, 2000)),
            None => Matrix::zeros(0, poses.column_count()),
        };
        let mut matchers =
            build_sample_matchers(poses, shape, direction, has_means, &public, self.cancellation)?;
        matchers.extend(
            chroma.iter().map(|it| jigsaw::build_chroma_matcher(it, shape, direction, has_means)),
        );
        Ok(matchers)
    }
}

/// For `WaveletDetails`, pads each row to 8×8 and zeroes the coarsest level, the only level whose
/// values change under a half-patch shift. For any other `representation`, returns `rows`
/// unchanged.
fn pad_wavelet_details(rows: &MatrixF32, representation: PatchRepresentation) -> MatrixF32 {
    if representation != PatchRepresentation::WaveletDetails {
        return rows.clone();
    }
    Matrix::from_fn(rows.row_count(), rows.column_count() + 1, |row, index| {
        if index % 4 == 0 && index / 8 % 4 == 0 { 0.0 } else { rows.row(row)[index - 1] }
    })
}
