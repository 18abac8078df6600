//! Estimates the rotation from similar data, with no known pair of plaintext and ciphertext.
//!
//! The initial alignment of the principal axes is refined by maximum likelihood under a mixture
//! fitted to the similar data. Each stage increases the number of fitted axes.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use shared::linalg::decomposition::compute_principal_axes;
use shared::linalg::{Matrix, multiply_by_transpose, multiply_matrices};
use shared::{Cancellation, Result};

use super::estimate::RotationEstimate;
use super::jacobi::{InterleavedMatrices, run_jacobi_sweep};
use crate::mixture::{self, compute_precision_matrix, compute_weighted_scatter};
use crate::statistics::{
    MatrixF32, compute_trace, evaluate_quadratic_form, extract_block, find_largest_norm_rows,
    generate_random_rotation, normalize_rows, subsample_rows,
};

/// The number of axes fitted at each stage. Each count equals the number of 2D spatial frequencies
/// up to a fixed degree.
const STAGE_AXIS_COUNTS: [usize; 7] = [5, 9, 14, 20, 27, 40, 63];
/// The maximum axis count of a beam search stage, which refines several candidate rotations on a
/// subsample of the rows.
const MAX_BEAM_SEARCH_AXES: usize = 14;
const BEAM_WIDTH: usize = 3;
/// The number of independent searches. Results vary widely with the mixture's initialization.
const ESTIMATE_COUNT: u64 = 6;
/// The fraction of rows to retain, by descending norm. Rows with small norms are mostly noise.
const RETAINED_ROW_FRACTION: f64 = 0.6;
/// The exponent of the cost ratio in [`compute_affinity`]. A larger value concentrates a row's
/// responsibility on its minimum-cost component.
const AFFINITY_EXPONENT: i32 = 5;

/// Returns `ESTIMATE_COUNT` independent estimates of the rotation, or an empty vector if
/// `ciphertext` or `similar` has no nonzero row.
///
/// `symmetries` lists the permutations of a row, identity first, that preserve the data's
/// distribution. An estimate is determined only up to these permutations.
pub fn estimate_rotations_by_likelihood(
    ciphertext: &MatrixF32,
    similar: &MatrixF32,
    symmetries: &[Vec<usize>],
    cancellation: &dyn Cancellation,
) -> Result<Vec<RotationEstimate>> {
    let [.., max_axis_count] = STAGE_AXIS_COUNTS;
    let axis_count = ciphertext.column_count().min(similar.column_count()).min(max_axis_count);
    let (Some((ciphertext_axes, rows)), Some((similar_axes, examples))) = (
        reduce_dimensions(ciphertext, axis_count, 3000),
        reduce_dimensions(similar, axis_count, 12_000),
    ) else {
        return Ok(Vec::new());
    };
    let run_search = |seed: u64| {
        let symmetries = if seed % 3 == 1 { &symmetries[..1] } else { symmetries };
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let component_count = (examples.row_count() / 8).clamp(1, 40).div_ceil(symmetries.len());
        let covariances = mixture::fit_covariances(&examples, component_count, rng, cancellation)?;
        let covariances = permute_covariances(&covariances, &similar_axes, symmetries);
        let inverse = find_max_likelihood_rotation(&rows, &covariances, rng, cancellation)?
            .view()
            .to_transposed();
        let plaintext_axes = multiply_matrices(inverse.view(), similar_axes.view());
        Ok(RotationEstimate { ciphertext_axes: ciphertext_axes.clone(), plaintext_axes })
    };
    (0..ESTIMATE_COUNT).into_par_iter().map(run_search).collect()
}

/// Returns the principal axes and the normalized projections of at most `max_rows` high-norm rows
/// onto those axes, or `None` if `rows` has no nonzero row.
fn reduce_dimensions(
    rows: &MatrixF32,
    axis_count: usize,
    max_rows: usize,
) -> Option<(MatrixF32, MatrixF32)> {
    let retained = rows.view().select_rows(find_largest_norm_rows(rows, RETAINED_ROW_FRACTION));
    let retained = normalize_rows(&subsample_rows(&retained, max_rows), rows.column_count());
    let axes =
        (retained.row_count() > 0).then(|| compute_principal_axes(retained.view(), axis_count))?;
    let reduced = multiply_by_transpose(retained.view(), axes.view());
    Some((axes, reduced))
}

/// Returns each of `covariances` transformed by each permutation in `symmetries`.
fn permute_covariances(
    covariances: &[MatrixF32],
    axes: &MatrixF32,
    symmetries: &[Vec<usize>],
) -> Vec<MatrixF32> {
    let copies = symmetries.iter().flat_map(|permutation| {
        let permuted = Matrix::from_fn(axes.row_count(), permutation.len(), |axis, index| {
            axes.row(axis)[permutation[index]]
        });
        let map = multiply_by_transpose(permuted.view(), axes.view());
        covariances.iter().map(move |component| {
            multiply_by_transpose(
                multiply_matrices(map.view(), component.view()).view(),
                map.view(),
            )
        })
    });
    copies.collect()
}

fn find_max_likelihood_rotation(
    rows: &MatrixF32,
    covariances: &[MatrixF32],
    rng: &mut ChaCha8Rng,
    cancellation: &dyn Cancellation,
) -> Result<MatrixF32> {
    let axis_count = rows.column_count();
    let subsample = subsample_rows(rows, 1000);
    let mut candidates = vec![Matrix::from_fn(1, 1, |_, _| 1.0)];
    let mut previous = None::<RotationSearchStage>;
    for fitted_axis_count in STAGE_AXIS_COUNTS.map(|stage| stage.min(axis_count)) {
        let previous_axis_count = previous.as_ref().map_or(0, |stage| stage.fitted_axis_count);
        if fitted_axis_count == previous_axis_count {
            break;
        }
        let is_beam_search = fitted_axis_count <= MAX_BEAM_SEARCH_AXES;
        let stage_rows = if is_beam_search { &subsample } else { rows };
        let stage = RotationSearchStage::new(stage_rows, covariances, fitted_axis_count);
        let restart_count = if is_beam_search { 2 * BEAM_WIDTH / candidates.len() } else { 1 };
        let mut starts = Vec::new();
        for candidate in &candidates {
            let start = embed_block_in_identity(candidate, 0, stage.rows.column_count());
            starts.push((start.clone(), previous.as_ref()));
            for _ in 1..restart_count {
                let block = generate_random_rotation(fitted_axis_count - previous_axis_count, rng);
                let perturbation =
                    embed_block_in_identity(&block, previous_axis_count, start.row_count());
                starts.push((multiply_matrices(perturbation.view(), start.view()), None));
            }
        }
        let refine_candidate =
            |(start, previous_stage)| stage.refine_rotation(start, previous_stage, cancellation);
        let mut results =
            starts.into_par_iter().map(refine_candidate).collect::<Result<Vec<_>>>()?;
        results.sort_by(|a, b| a.1.total_cmp(&b.1));
        results.truncate(if fitted_axis_count < MAX_BEAM_SEARCH_AXES { BEAM_WIDTH } else { 1 });
        candidates = results.into_iter().map(|(rotation, _)| rotation).collect();
        previous = Some(stage);
    }
    Ok(embed_block_in_identity(&candidates[0], 0, axis_count))
}

/// Returns the `size`×`size` identity matrix with `block` inserted at `(offset, offset)`.
fn embed_block_in_identity(block: &MatrixF32, offset: usize, size: usize) -> MatrixF32 {
    let span = offset..offset + block.row_count();
    Matrix::from_fn(size, size, |y, x| match span.contains(&y) && span.contains(&x) {
        true => block.row(y - offset)[x - offset],
        false => f32::from(y == x),
    })
}

/// One search stage, which restricts the mixture to its first `fitted_axis_count` axes. The next
/// `fitted_axis_count` axes are modeled as isotropic noise, because the ciphertext and the similar
/// data rarely have the same order of principal axes.
struct RotationSearchStage {
    fitted_axis_count: usize,
    rows: MatrixF32,
    precisions: Vec<MatrixF32>,
    interleaved_precisions: InterleavedMatrices,
}

impl RotationSearchStage {
    fn new(rows: &MatrixF32, covariances: &[MatrixF32], fitted_axis_count: usize) -> Self {
        let size = rows.column_count().min(2 * fitted_axis_count);
        let floor = 0.02 / rows.column_count() as f32;
        let build_precision = |component: &MatrixF32| {
            let noise = compute_trace(&extract_block(component, (0, 0), size))
                - compute_trace(&extract_block(component, (0, 0), fitted_axis_count));
            let noise = noise / (size - fitted_axis_count).max(1) as f32;
            compute_precision_matrix(&Matrix::from_fn(size, size, |y, x| {
                match y.max(x) < fitted_axis_count {
                    true => component.row(y)[x] + floor * f32::from(y == x),
                    false => (noise + floor) * f32::from(y == x),
                }
            }))
        };
        let precisions: Vec<MatrixF32> = covariances.iter().map(build_precision).collect();
        Self {
            fitted_axis_count,
            rows: normalize_rows(rows, size),
            interleaved_precisions: InterleavedMatrices::new(&precisions),
            precisions,
        }
    }

    /// Refines `rotation` by EM and returns `(rotation, loss)`. If `previous_stage` is `Some`, that
    /// stage computes the first step's responsibilities, so that unfitted axes cannot bias the
    /// assignment.
    fn refine_rotation(
        &self,
        mut rotation: MatrixF32,
        previous_stage: Option<&Self>,
        cancellation: &dyn Cancellation,
    ) -> Result<(MatrixF32, f64)> {
        self.run_em_step(&mut rotation, previous_stage, cancellation)?;
        (0..2).try_for_each(|_| self.run_em_step(&mut rotation, None, cancellation))?;
        self.optimize_axis_signs(&mut rotation);
        (0..2).try_for_each(|_| self.run_em_step(&mut rotation, None, cancellation))?;
        let rows = multiply_by_transpose(self.rows.view(), rotation.view());
        Ok((rotation, compute_loss(&self.compute_costs(&rows))))
    }

    /// Returns the cost xᵀPx for each P in `precisions` and each normalized row x of `rows`,
    /// indexed by component and then by row.
    fn compute_costs(&self, rows: &MatrixF32) -> Vec<Vec<f32>> {
        let rows = normalize_rows(rows, self.rows.column_count());
        self.precisions.par_iter().map(|it| evaluate_quadratic_form(&rows, it)).collect()
    }

    /// Updates `rotation` by one step of expectation-maximization (EM).
    fn run_em_step(
        &self,
        rotation: &mut MatrixF32,
        previous_stage: Option<&Self>,
        cancellation: &dyn Cancellation,
    ) -> Result<()> {
        cancellation.check_cancelled()?;
        let rows = multiply_by_transpose(self.rows.view(), rotation.view());
        let costs = self.compute_costs(&rows);
        let previous_costs =
            previous_stage.map(|previous_stage| previous_stage.compute_costs(&rows));
        let assignment_costs = previous_costs.as_ref().unwrap_or(&costs);
        let (min_cost, totals) = sum_affinities(assignment_costs);
        let compute_component_scatter = |component: usize| {
            let compute_weight = |row: usize| {
                let responsibility =
                    compute_affinity(min_cost[row], assignment_costs[component][row]) / totals[row];
                if responsibility > 0.02 {
                    responsibility / costs[component][row].max(MIN_COST)
                } else {
                    0.0
                }
            };
            compute_weighted_scatter(&rows, (0..rows.row_count()).map(compute_weight))
        };
        let scatters: Vec<MatrixF32> =
            (0..costs.len()).into_par_iter().map(compute_component_scatter).collect();
        let scatters = InterleavedMatrices::new(&scatters);
        run_jacobi_sweep(&self.interleaved_precisions, scatters, rotation);
        Ok(())
    }

    /// Negates each row of `rotation` whose negation lowers the loss. Unlike an EM step, each loss
    /// evaluation reassigns the data rows to components.
    fn optimize_axis_signs(&self, rotation: &mut MatrixF32) {
        let mut rows = multiply_by_transpose(self.rows.view(), rotation.view());
        let mut costs = self.compute_costs(&rows);
        let mut best_loss = compute_loss(&costs);
        for axis in (1..self.fitted_axis_count).rev() {
            let couplings = Matrix::from_fn(costs.len(), rows.column_count(), |k, other| {
                f32::from(other != axis) * self.precisions[k].row(axis)[other]
            });
            let cross_terms = multiply_by_transpose(couplings.view(), rows.view());
            let flip_costs = |(costs, cross_terms): (&Vec<f32>, &[f32])| {
                let terms = costs.iter().zip(cross_terms).zip(rows.iter_rows());
                terms.map(|((cost, cross_term), row)| cost - 4.0 * row[axis] * cross_term).collect()
            };
            let flipped: Vec<Vec<f32>> =
                costs.iter().zip(cross_terms.iter_rows()).map(flip_costs).collect();
            let loss = compute_loss(&flipped);
            if loss < best_loss {
                (best_loss, costs) = (loss, flipped);
                rows.iter_rows_mut().for_each(|row| row[axis] = -row[axis]);
                rotation.row_mut(axis).iter_mut().for_each(|value| *value = -*value);
            }
        }
    }
}

const MIN_COST: f32 = 1e-6;

fn compute_affinity(min_cost: f32, cost: f32) -> f32 {
    (min_cost / cost.max(MIN_COST)).powi(AFFINITY_EXPONENT)
}

/// Returns the minimum cost per row and the sum of [`compute_affinity`] per row, both over all
/// components. `costs` is indexed by component and then by row.
fn sum_affinities(costs: &[Vec<f32>]) -> (Vec<f32>, Vec<f32>) {
    let mut min_cost = vec![f32::MAX; costs[0].len()];
    let mut totals = vec![0.0; costs[0].len()];
    for costs in costs {
        min_cost.iter_mut().zip(costs).for_each(|(min, cost)| *min = min.min(cost.max(MIN_COST)));
    }
    for costs in costs {
        for ((total, &min_cost), &cost) in totals.iter_mut().zip(&min_cost).zip(costs) {
            *total += compute_affinity(min_cost, cost);
        }
    }
    (min_cost, totals)
}

/// Returns the negative log-likelihood of the mixture for `costs`, up to a constant factor.
fn compute_loss(costs: &[Vec<f32>]) -> f64 {
    let (min_cost, totals) = sum_affinities(costs);
    let compute_row_loss =
        |(min_cost, total): (&f32, &f32)| min_cost.ln() - total.ln() / AFFINITY_EXPONENT as f32;
    min_cost.iter().zip(&totals).map(compute_row_loss).map(f64::from).sum()
}
