//! Models Gaussian noise that was clipped to a range. Near a bound, the noise has a lower variance
//! and a nonzero mean.
//!
//! With n standard normal, a level that is t·σ inside a bound is observed as max(t + n, 0)·σ.

use std::f64::consts::{SQRT_2, TAU};

use rayon::prelude::*;
use shared::linalg::{Matrix, compute_norm};
use shared::{Cancellation, Result};

/// The distance from a bound, in σ, beyond which clipping has no effect.
const MAX_BOUND_DISTANCE: f64 = 4.0;
const TABLE_ENTRIES_PER_SIGMA: f64 = 64.0;
/// The minimum number of values that must equal an extremum for it to count as a clipping bound.
const MIN_CLIPPED_COUNT: usize = 16;
/// The number of values scanned between two cancellation checks.
const BLOCK_VALUE_COUNT: usize = 1 << 20;

pub struct ClippingModel {
    /// Each bound with its inward direction: 1 for the lower bound, -1 for the upper.
    bounds: Vec<(f32, f32)>,
    /// The level t and the observed variance, for evenly spaced observed means.
    lookup_table: Vec<(f64, f64)>,
}

impl ClippingModel {
    /// Detects the clipping bounds of `planes`. The minimum or maximum value is a bound if at least
    /// `MIN_CLIPPED_COUNT` values equal it.
    pub fn from_planes(planes: &[Matrix<f32>], cancellation: &dyn Cancellation) -> Result<Self> {
        let blocks = || planes.iter().flat_map(|plane| plane.values().chunks(BLOCK_VALUE_COUNT));
        let extend_range =
            |(low, high): (f32, f32), &value: &f32| (low.min(value), high.max(value));
        let (low, high) =
            blocks().try_fold((f32::INFINITY, f32::NEG_INFINITY), |range, block| {
                cancellation.check_cancelled().map(|()| block.iter().fold(range, extend_range))
            })?;
        let mut bounds = Vec::new();
        for (bound, direction) in [(low, 1.0), (high, -1.0)] {
            let count_at_bound = |block: &[f32]| {
                cancellation.check_cancelled()?;
                Ok(block.iter().filter(|&&value| value == bound).count())
            };
            if blocks().map(count_at_bound).sum::<Result<usize>>()? >= MIN_CLIPPED_COUNT {
                bounds.push((bound, direction));
            }
        }
        let compute_entry = |index| {
            let level = invert_clipped_mean(f64::from(index) / TABLE_ENTRIES_PER_SIGMA);
            (level, compute_clipped_moments(level).1)
        };
        let max_index = (MAX_BOUND_DISTANCE * TABLE_ENTRIES_PER_SIGMA) as u32;
        Ok(Self { bounds, lookup_table: (0..=max_index).map(compute_entry).collect() })
    }

    pub fn has_bounds(&self) -> bool {
        !self.bounds.is_empty()
    }

    pub fn is_bound(&self, value: f32) -> bool {
        self.bounds.iter().any(|&(bound, _)| value == bound)
    }

    /// Estimates each plane's σ before clipping from `observed_sigmas`, which were measured in
    /// windows with the mean values `window_means`.
    pub fn estimate_unclipped_sigmas(
        &self,
        observed_sigmas: Vec<f64>,
        window_means: &[f32],
    ) -> Vec<f64> {
        let mut gain = 1.0;
        for _ in 0..8 {
            let sigma = gain * combine_sigmas(&observed_sigmas);
            let compute_variance = |&mean: &f32| -> f64 {
                let interpolate = |&bound| self.interpolate_table(bound, mean, sigma);
                self.bounds.iter().filter_map(interpolate).map(|(_, variance)| variance).product()
            };
            let variance =
                window_means.iter().map(compute_variance).sum::<f64>() / window_means.len() as f64;
            // The variance is lowest for a level that equals a bound.
            gain = variance.max(compute_clipped_moments(0.0).1).sqrt().recip();
        }
        observed_sigmas.into_iter().map(|sigma| gain * sigma).collect()
    }

    /// Maps a denoised `plane`, which estimates the mean of the clipped values, to the true levels.
    pub fn correct_bias(&self, plane: &mut Matrix<f32>, sigma: f64) {
        if !self.has_bounds() {
            return;
        }
        plane.values_mut().par_iter_mut().with_min_len(1 << 15).for_each(|value| {
            let observed = *value;
            for &(bound, direction) in &self.bounds {
                if let Some((level, _)) =
                    self.interpolate_table((bound, direction), observed, sigma)
                {
                    *value += bound + direction * (sigma * level.max(0.0)) as f32 - observed;
                }
            }
        });
    }

    /// Returns the level and variance for `mean`, or `None` if `mean` is at least
    /// `MAX_BOUND_DISTANCE` × `sigma` from `bound`.
    fn interpolate_table(
        &self,
        (bound, direction): (f32, f32),
        mean: f32,
        sigma: f64,
    ) -> Option<(f64, f64)> {
        let distance = f64::from(direction * (mean - bound)).max(0.0);
        if distance >= MAX_BOUND_DISTANCE * sigma {
            return None;
        }
        let position = distance / sigma * TABLE_ENTRIES_PER_SIGMA;
        let [below, above] = self.lookup_table[position as usize..].first_chunk()?;
        let fraction = position.fract();
        Some((below.0 + fraction * (above.0 - below.0), below.1 + fraction * (above.1 - below.1)))
    }
}

/// Returns the noise σ of a color channel: the RMS of the opponent planes' `sigmas`.
pub fn combine_sigmas(sigmas: &[f64]) -> f64 {
    compute_norm(sigmas) / (sigmas.len() as f64).sqrt()
}

/// Returns the mean and the variance of max(`level` + n, 0).
fn compute_clipped_moments(level: f64) -> (f64, f64) {
    let probability = libm::erfc(-level / SQRT_2) / 2.0;
    let mean = level * probability + (-level * level / 2.0).exp() / TAU.sqrt();
    (mean, level * mean + probability - mean * mean)
}

/// Returns the level whose clipped mean is `mean`, by bisection.
fn invert_clipped_mean(mean: f64) -> f64 {
    let bisect = |(low, high): (f64, f64), _| {
        let middle = low.midpoint(high);
        if compute_clipped_moments(middle).0 < mean { (middle, high) } else { (low, middle) }
    };
    (0..20).fold((-MAX_BOUND_DISTANCE, MAX_BOUND_DISTANCE), bisect).1
}
