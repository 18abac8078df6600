//! Selects the puzzles, runs every attack, and collects the leakage metrics.

use attacks::rotation::estimate_rotations_by_likelihood;
use attacks::statistics::{
    MatrixF32, compute_cosine_similarity, compute_mean, subtract_mean, subtract_row_means,
    subtract_scaled_vector,
};
use attacks::{PatchShape, keyless};
use shared::Cancellation;
use shared::linalg::decomposition::compute_principal_axes;
use shared::linalg::metrics::{compute_psnr, compute_rms};
use shared::linalg::{Matrix, compute_dot_product, compute_norm};
use signals::{Input, SignalTransform};

use super::figures::FigureRenderer;
use super::overlap::{OverlappingPair, find_overlapping_pairs};
use super::public_patches::PublicPatchDataset;
use super::puzzle::{JigsawPuzzle, PatchSet};
use super::reassembly::{PatchRepresentation, ReassemblyResult, ReassemblySolver};
use super::regions::{PuzzlePlan, RegionSelector};
use crate::Result;
use crate::audit::html::{FigureKind, FigureSet};
use crate::audit::metrics::{JigsawTrial, LeakageMetrics, OverlapReport};
use crate::audit::progress::ProgressTracker;
use crate::audit::results::AttackResults;
use crate::audit::scheme::EncryptionScheme;
use crate::audit::scoring::{self, compute_mean_cosine_similarity, evaluate_lattice_attack};
use crate::audit::server_view::ServerView;

/// The puzzles to attack. The plan is built before encryption, so that `ServerView` retains only
/// the rows of `puzzle_plans`.
pub struct AttackPlan<'a> {
    inputs: &'a [Input<'a>],
    transform: SignalTransform,
    shape: PatchShape,
    puzzle_plans: Vec<PuzzlePlan>,
    overlap: OverlapReport,
    cancellation: &'a dyn Cancellation,
}

impl<'a> AttackPlan<'a> {
    pub fn new(
        inputs: &'a [Input<'a>],
        transform: SignalTransform,
        shuffle_together: bool,
        cancellation: &'a dyn Cancellation,
    ) -> Result<Self> {
        let selector = RegionSelector::new(inputs, transform)?;
        let (compared_count, pairs) = find_overlapping_pairs(inputs, transform, cancellation)?;
        let shape = selector.shape;
        // Grids offset by half a patch reveal the most neighbors, and aligned grids reveal none.
        let compute_misalignment = |pair: &&OverlappingPair| {
            let compute_distance = |(offset, side): (&isize, usize)| {
                let shift = offset.unsigned_abs() % side;
                shift.min(side - shift)
            };
            pair.offset.iter().zip([shape.width, shape.height]).map(compute_distance).sum::<usize>()
        };
        let shifted = pairs.iter().rev().max_by_key(compute_misalignment);
        let shifted = shifted.filter(|pair| compute_misalignment(pair) > 0);
        let mut puzzle_plans = selector.plan_puzzles(shuffle_together, cancellation)?;
        puzzle_plans.extend(shifted.map(|pair| selector.plan_overlap_puzzle(pair)).transpose()?);
        let example = shifted.or(pairs.first()).map(|pair| {
            let [first, second] =
                [pair.first_index, pair.second_index].map(|input| inputs[input].name());
            let [x, y] = pair.offset;
            let offset = if shape.height > 1 { format!("({x}, {y})") } else { x.to_string() };
            format!("{second} is at offset {offset} in {first}")
        });
        let pair_count = pairs.len();
        let overlap =
            OverlapReport { compared_count, pair_count, example, neighbor_accuracy: None };
        Ok(Self { inputs, transform, shape, puzzle_plans, overlap, cancellation })
    }

    pub fn iter_required_rows(&self) -> impl Iterator<Item = usize> {
        self.puzzle_plans.iter().flat_map(PuzzlePlan::iter_required_rows)
    }

    /// Solves every puzzle, and runs the remaining attacks on the puzzle with the highest exposure
    /// score.
    pub fn run_attacks(
        mut self,
        view: &ServerView,
        progress: &ProgressTracker,
    ) -> Result<AttackResults> {
        progress.set_total_steps(self.puzzle_plans.len() + 3);
        let public_patches = self.load_public_patches(self.transform)?;
        let scheme = EncryptionScheme::Default;
        let mut trials = Vec::new();
        let mut worst = None::<(&PuzzlePlan, JigsawPuzzle, ReassemblyResult)>;
        for plan in &self.puzzle_plans {
            let puzzle = JigsawPuzzle::new(&plan.regions, view, self.transform, self.shape);
            if puzzle.count_patches() >= 2 {
                let solver =
                    self.create_solver(plan, &puzzle, view, scheme, public_patches.as_ref());
                let reassembly = solver.solve_puzzle()?;
                let names = plan.regions.iter().map(|it| self.inputs[it.input_index].name().into());
                trials.push(JigsawTrial {
                    input_names: names.collect(),
                    has_overlapping_input: plan.overlapping_region.is_some(),
                    jigsaw: reassembly.metrics,
                });
                if plan.overlapping_region.is_some() {
                    self.overlap.neighbor_accuracy = Some(reassembly.metrics.neighbor_accuracy);
                }
                if worst.as_ref().is_none_or(|(.., worst)| {
                    reassembly.metrics.compute_exposure() > worst.metrics.compute_exposure()
                }) {
                    worst = Some((plan, puzzle, reassembly));
                }
            }
            progress.complete_step()?;
        }
        trials.sort_by(|a, b| b.jigsaw.compute_exposure().total_cmp(&a.jigsaw.compute_exposure()));
        let mut figures = FigureSet::default();
        let Some((plan, puzzle, reassembly)) = worst else {
            return Ok(AttackResults { overlap: self.overlap, ..AttackResults::default() });
        };
        figures.insert(
            FigureKind::Original,
            None,
            FigureRenderer::new(&puzzle).render_original_image(),
        );
        let solver = self.create_solver(plan, &puzzle, view, scheme, public_patches.as_ref());

        let default_metrics = measure_leakage(&solver, &reassembly, &mut figures)?;
        progress.complete_step()?;

        let public_patches =
            self.load_public_patches(SignalTransform::Patches { patch_size: self.shape.width })?;
        let scheme = EncryptionScheme::Paper;
        let solver = self.create_solver(plan, &puzzle, view, scheme, public_patches.as_ref());
        let reassembly = solver.solve_puzzle()?;
        progress.complete_step()?;
        let paper_metrics = measure_leakage(&solver, &reassembly, &mut figures)?;
        progress.complete_step()?;
        let metrics = [paper_metrics, default_metrics];
        Ok(AttackResults { metrics, trials, overlap: self.overlap, figures })
    }

    fn load_public_patches(
        &self,
        transform: SignalTransform,
    ) -> Result<Option<PublicPatchDataset>> {
        (self.shape.height > 1).then(|| PublicPatchDataset::new(transform)).transpose()
    }

    fn create_solver<'s>(
        &self,
        plan: &PuzzlePlan,
        puzzle: &'s JigsawPuzzle,
        view: &ServerView,
        scheme: EncryptionScheme,
        public_patches: Option<&'s PublicPatchDataset>,
    ) -> ReassemblySolver<'s>
    where
        'a: 's,
    {
        let overlapping_patches = plan.overlapping_region.as_ref().map(|(region, shift)| {
            let overlapping =
                JigsawPuzzle::new(std::slice::from_ref(region), view, self.transform, self.shape);
            let mut patches = overlapping.build_patch_set(scheme).unrotated;
            let scale = (puzzle.scale / overlapping.scale) as f32;
            patches.values_mut().iter_mut().for_each(|value| *value *= scale);
            (patches, *shift)
        });
        let patch_set = puzzle.build_patch_set(scheme);
        let cancellation = self.cancellation;
        ReassemblySolver { puzzle, patch_set, public_patches, overlapping_patches, cancellation }
    }
}

/// Runs all attacks except reassembly, and inserts the rendered results into `figures`. Returns the
/// attacks' metrics combined with `reassembly.metrics`.
fn measure_leakage(
    solver: &ReassemblySolver,
    reassembly: &ReassemblyResult,
    figures: &mut FigureSet,
) -> Result<LeakageMetrics> {
    let &ReassemblySolver { puzzle, ref patch_set, cancellation, .. } = solver;
    let PatchSet { scheme, ref ciphertext, .. } = *patch_set;
    let renderer = FigureRenderer::new(puzzle);
    let (brightness, correlation) = fit_patch_means(puzzle, ciphertext);

    // Under `Paper`, the patch means are not subtracted and form the first principal component.
    let centered = match scheme {
        EncryptionScheme::Paper => remove_first_principal_component(ciphertext),
        EncryptionScheme::Default => ciphertext.clone(),
    };
    let truth = patch_set.compute_ground_truth();
    let origin = vec![0.0; centered.column_count()];
    let symmetries = patch_set.list_symmetries(puzzle.shape);
    let mut metrics = LeakageMetrics::default();
    let [even_truth, odd_truth] = scoring::split_even_odd_rows(&truth);
    // There is no public data for waveforms, so the even frames serve as similar data.
    let [_, odd_rows] = scoring::split_even_odd_rows(&centered);
    let (attacked, similar, expected) = match solver.public_patches {
        Some(public_patches) => (&centered, &public_patches.rows, &truth),
        None => (&odd_rows, &even_truth, &odd_truth),
    };
    let estimates = estimate_rotations_by_likelihood(attacked, similar, &symmetries, cancellation)?;
    let (estimated, cosine) =
        scoring::select_best_estimate(estimates, attacked, expected, &symmetries, &origin);
    let comparison = renderer.render_comparison(expected, &estimated, patch_set.is_wavelet);
    figures.insert(FigureKind::Estimate, Some(scheme), comparison);
    if solver.public_patches.is_some() {
        let has_means = PatchRepresentation::from_patch_set(patch_set).has_means();
        let patches =
            if has_means { add_estimated_means(estimated, &truth, &brightness) } else { estimated };
        metrics.keyless_neighbor_accuracy = Some(solver.measure_neighbor_accuracy(&patches)?);
        metrics.thumbnail_psnr = Some(compute_thumbnail_psnr(&puzzle.samples, &brightness));
    }
    figures.insert(FigureKind::Brightness, Some(scheme), renderer.render_thumbnail(&brightness));
    let fragments = renderer.render_reassembly(reassembly, patch_set)?;
    figures.insert(FigureKind::Reassembly, Some(scheme), fragments);
    let run_attack = |truth| scoring::run_known_plaintext_attack(ciphertext, truth, cancellation);
    let known_estimates = match scheme {
        EncryptionScheme::Paper => subtract_row_means(&run_attack(&patch_set.unrotated)?),
        EncryptionScheme::Default => run_attack(&truth)?,
    };
    if !patch_set.is_wavelet {
        let cosine =
            evaluate_lattice_attack(ciphertext, &truth, puzzle.shape, puzzle.scale, cancellation)?;
        metrics.lattice_cosine = Some(cosine);
    }
    Ok(LeakageMetrics {
        brightness_correlation: Some(correlation),
        similar_data_cosine: Some(cosine),
        known_input_cosine: Some(compute_mean_cosine_similarity(
            &known_estimates,
            &odd_truth,
            &origin,
        )),
        jigsaw: Some(reassembly.metrics),
        ..metrics
    })
}

/// Estimates the patch means by a least-squares fit to the first principal component of
/// `ciphertext`. Returns the estimated means and the absolute correlation with the true means.
fn fit_patch_means(puzzle: &JigsawPuzzle, ciphertext: &MatrixF32) -> (Vec<f32>, f64) {
    let truth: Vec<f32> = puzzle.samples.iter_rows().map(compute_mean).collect();
    let scores = subtract_mean(keyless::estimate_brightness(ciphertext));
    let mean = compute_mean(&truth);
    let truth = subtract_mean(truth);
    let correlation = compute_cosine_similarity(&subtract_mean(scores.clone()), &truth);
    let slope =
        (correlation * compute_norm(&truth) / compute_norm(&scores).max(f64::MIN_POSITIVE)) as f32;
    (scores.iter().map(|score| mean + slope * score).collect(), correlation.abs())
}

fn compute_thumbnail_psnr(samples: &MatrixF32, brightness: &[f32]) -> f64 {
    let errors = samples.iter_rows().zip(brightness).flat_map(|(patch, brightness)| {
        patch.iter().map(move |sample| f64::from(sample - brightness).powi(2))
    });
    compute_psnr(255.0, compute_rms(errors.sum(), samples.values().len() as f64))
}

fn remove_first_principal_component(rows: &MatrixF32) -> MatrixF32 {
    let axis = compute_principal_axes(rows.view(), 1);
    let mut rows = rows.clone();
    for row in rows.iter_rows_mut() {
        subtract_scaled_vector(row, compute_dot_product(row, axis.row(0)), axis.row(0));
    }
    rows
}

/// Adds `brightness[row]` to each row of `estimated`, after aligning the global sign with `truth`.
/// Using `truth` can only overestimate the leakage.
fn add_estimated_means(estimated: MatrixF32, truth: &MatrixF32, brightness: &[f32]) -> MatrixF32 {
    let sign = compute_dot_product(estimated.values(), truth.values()).signum();
    Matrix::from_fn(estimated.row_count(), estimated.column_count(), |row, column| {
        sign * estimated.row(row)[column] + brightness[row]
    })
}
