//! Recovers the position of each sample within a patch from partial correlations, which are highest
//! between adjacent samples.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use shared::linalg::{Matrix, compute_scatter_matrix};
use shared::{Cancellation, Result};

use crate::PatchShape;
use crate::statistics::{
    MatrixF32, compute_trace, invert_covariance, normalize_rows, subsample_rows, subtract_row_means,
};

/// The number of random restarts of the position search. As few as 1 restart in 50 finds the
/// correct position of every sample.
const RESTART_COUNT: u64 = 384;

/// Returns the sample index of each column of `patches`, up to a reflection or rotation of the
/// patch.
pub fn recover_sample_positions(
    patches: &MatrixF32,
    shape: PatchShape,
    cancellation: &dyn Cancellation,
) -> Result<Vec<usize>> {
    let sample_count = shape.count_samples();
    let dissimilarities = compute_dissimilarities(patches);
    let squared_distances = Matrix::from_fn(sample_count, sample_count, |a, b| {
        let [(ax, ay), (bx, by)] = [a, b].map(|index| (index % shape.width, index / shape.width));
        (ax.abs_diff(bx).pow(2) + ay.abs_diff(by).pow(2)) as f32
    });
    let build_proximity = |weight: fn(f32) -> f32| {
        Matrix::from_fn(sample_count, sample_count, |a, b| weight(squared_distances.row(a)[b]))
    };
    // `global_proximity` fits the coarse layout to distant pairs, then `adjacency` refines it.
    let global_proximity = build_proximity(|squared_distance| -squared_distance);
    let adjacency = build_proximity(|squared_distance| f32::from(squared_distance == 1.0));
    let edge_count = adjacency.values().iter().sum::<f32>() as usize;
    let distances = [
        compute_hop_distances(&dissimilarities, edge_count),
        compute_hop_distances(&dissimilarities, edge_count * 7 / 8),
        compute_column_distances(patches),
    ];
    let run_restart = |seed| {
        cancellation.check_cancelled()?;
        let mut positions: Vec<usize> = (0..sample_count).collect();
        positions.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        let distances = &distances[seed as usize % distances.len()];
        minimize_assignment_cost(&mut positions, distances, &global_proximity);
        Ok((minimize_assignment_cost(&mut positions, &dissimilarities, &adjacency), positions))
    };
    let results =
        (0..RESTART_COUNT).into_par_iter().map(run_restart).collect::<Result<Vec<_>>>()?;
    Ok(results.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default().1)
}

/// Returns the negated partial correlation of each pair of columns of `patches`.
fn compute_dissimilarities(patches: &MatrixF32) -> MatrixF32 {
    let sample_count = patches.column_count();

    let mut scatter =
        compute_scatter_matrix(normalize_rows(&subtract_row_means(patches), sample_count).view());
    // Models the removed means as an independent component with a large variance.
    let mean_variance = 10.0 * compute_trace(&scatter) / sample_count as f32;
    scatter.values_mut().iter_mut().for_each(|value| *value += mean_variance);
    let (precision, _) = invert_covariance(&scatter, 0.02);
    Matrix::from_fn(sample_count, sample_count, |a, b| {
        precision.row(a)[b] / (precision.row(a)[a] * precision.row(b)[b]).sqrt()
    })
}

/// Returns Σ √|a − b| for each pair of columns, a distance that is robust to outliers.
fn compute_column_distances(patches: &MatrixF32) -> MatrixF32 {
    let columns = subsample_rows(patches, 2000).view().to_transposed();
    Matrix::from_fn(columns.row_count(), columns.row_count(), |a, b| {
        columns.row(a).iter().zip(columns.row(b)).map(|(a, b)| (a - b).abs().sqrt()).sum()
    })
}

/// Returns the shortest path lengths (Floyd-Warshall) in the graph whose edges are the `edge_count`
/// ordered pairs of columns with the lowest dissimilarity.
fn compute_hop_distances(dissimilarities: &MatrixF32, edge_count: usize) -> MatrixF32 {
    let sample_count = dissimilarities.row_count();
    let mut sorted = dissimilarities.values().to_vec();
    sorted.sort_by(f32::total_cmp);
    let threshold = sorted[edge_count - 1];
    let mut hops = Matrix::from_fn(sample_count, sample_count, |a, b| {
        if dissimilarities.row(a)[b] <= threshold { 1.0 } else { sample_count as f32 / 4.0 }
    });
    for via in 0..sample_count {
        let from_via = hops.row(via).to_vec();
        for row in hops.iter_rows_mut() {
            let to_via = row[via];
            row.iter_mut().zip(&from_via).for_each(|(hops, rest)| *hops = hops.min(to_via + rest));
        }
    }
    hops
}

/// Minimizes the cost Σ distance·proximity by swapping pairs of `positions`, for at most
/// `MAX_SWEEPS` sweeps. Returns the final cost.
fn minimize_assignment_cost(
    positions: &mut [usize],
    distances: &MatrixF32,
    proximity: &MatrixF32,
) -> f32 {
    const MAX_SWEEPS: usize = 50;
    let sample_count = positions.len();
    for _ in 0..MAX_SWEEPS {
        let previous = positions.to_vec();
        for (a, b) in (0..sample_count).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let [proximity_a, proximity_b] = [a, b].map(|it| proximity.row(positions[it]));
            let compute_delta = |c: usize| {
                (distances.row(a)[c] - distances.row(b)[c])
                    * (proximity_b[positions[c]] - proximity_a[positions[c]])
            };
            if (0..sample_count).filter(|&c| c != a && c != b).map(compute_delta).sum::<f32>() < 0.0
            {
                positions.swap(a, b);
            }
        }
        if previous == positions {
            break;
        }
    }
    let pairs = (0..sample_count).flat_map(|a| (0..a).map(move |b| (a, b)));
    pairs.map(|(a, b)| distances.row(a)[b] * proximity.row(positions[a])[positions[b]]).sum()
}
