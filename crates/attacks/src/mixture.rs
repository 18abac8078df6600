//! A mixture of angular Gaussians. Each component models one class of patch, such as edges or
//! stripes, at any contrast and with either sign. A row x belongs to the component that minimizes
//! xᵀPx, where P is the precision matrix and det P = 1.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use shared::linalg::{Matrix, compute_scatter_matrix, multiply_by_transpose};
use shared::{Cancellation, Result};

use crate::statistics::{
    MatrixF32, collect_rows, compute_trace, evaluate_quadratic_form, find_argmax, invert_covariance,
};

const ITERATION_COUNT: usize = 6;
/// The weight, in rows, of the pooled covariance that regularizes each component.
const PRIOR_ROW_COUNT: f32 = 60.0;

/// Returns the covariance of each of `component_count` components, with a trace of 1.
///
/// `rows` must not be empty. Each row must have a norm of about 1; a row with a smaller norm has a
/// lower weight in the estimate.
pub fn fit_covariances(
    rows: &MatrixF32,
    component_count: usize,
    rng: &mut ChaCha8Rng,
    cancellation: &dyn Cancellation,
) -> Result<Vec<MatrixF32>> {
    let row_count = rows.row_count();
    let dimension = rows.column_count();
    let centers =
        rows.view().select_rows((0..component_count).map(|_| rng.random_range(0..row_count)));
    let assign_nearest =
        |cosines: &[f32]| (find_argmax(cosines.iter().map(|cosine| cosine.abs())), 1.0);
    let mut assignments: Vec<(usize, f32)> = multiply_by_transpose(rows.view(), centers.view())
        .iter_rows()
        .map(assign_nearest)
        .collect();
    let mut covariances = Vec::new();
    for iteration in 0..ITERATION_COUNT {
        if iteration > 0 {
            let compute_costs = |covariance: &MatrixF32| {
                cancellation.check_cancelled()?;
                Ok(evaluate_quadratic_form(rows, &compute_precision_matrix(covariance)))
            };
            let costs: Vec<Vec<f32>> =
                covariances.par_iter().map(compute_costs).collect::<Result<_>>()?;
            for (row, assignment) in assignments.iter_mut().enumerate() {
                let component = find_argmax(costs.iter().map(|costs| -costs[row]));
                // Tyler's weights make the estimate invariant to each row's scale.
                *assignment = (component, (costs[component][row].max(0.0) + 1e-3).recip());
            }
        }
        let estimate_covariance = |component| {
            let weights = assignments.iter().map(|&(k, weight)| weight * f32::from(k == component));
            cancellation.check_cancelled().map(|()| compute_weighted_scatter(rows, weights))
        };
        covariances =
            (0..component_count).into_par_iter().map(estimate_covariance).collect::<Result<_>>()?;
        let pooled = Matrix::from_fn(dimension, dimension, |y, x| {
            covariances.iter().map(|it| it.row(y)[x]).sum::<f32>() * PRIOR_ROW_COUNT
                / row_count as f32
        });
        for covariance in &mut covariances {
            let scale = (compute_trace(covariance) + compute_trace(&pooled)).max(1e-20).recip();
            for (value, pooled) in covariance.values_mut().iter_mut().zip(pooled.values()) {
                *value = (*value + pooled) * scale;
            }
        }
    }
    Ok(covariances)
}

/// Returns the inverse of `covariance`, scaled to a determinant of 1.
pub fn compute_precision_matrix(covariance: &MatrixF32) -> MatrixF32 {
    let (mut precision, volume) = invert_covariance(covariance, 1e-3);
    precision.values_mut().iter_mut().for_each(|value| *value *= volume);
    precision
}

/// Returns Σ w·xxᵀ over the rows x and their `weights` w.
pub fn compute_weighted_scatter(rows: &MatrixF32, weights: impl Iterator<Item = f32>) -> MatrixF32 {
    let counted = rows.iter_rows().zip(weights).filter(|&(_, weight)| weight > 0.0);
    let scaled = counted.map(|(row, weight)| {
        let scale = weight.sqrt();
        row.iter().map(move |value| value * scale)
    });
    compute_scatter_matrix(collect_rows(rows.column_count(), scaled).view())
}
