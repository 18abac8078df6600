//! The numerical tolerances of pursuit. Rounding errors differ between rotations of a signal, so
//! atom selection and stopping must not depend on rounding. Each tolerance is relative to the
//! signal's norm.

use super::PursuitConfig;
use crate::linalg::{Precision, Real};

/// Returns the score difference, relative to the signal's norm, below which atoms tie and the
/// lowest index is selected. OMP's score is |atom·residual|; ORMP divides that score by the atom's
/// distance from the span of the support.
pub const fn get_tie_tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::F32 => 1e-6,
        Precision::F64 => 1e-11,
    }
}

/// Returns the minimum |atom·residual| of a selected atom, relative to the signal's norm. Pursuit
/// stops when every atom's correlation is below this threshold. Only an unmet `rms` bound lowers
/// the threshold.
pub const fn get_zero_threshold(precision: Precision) -> f64 {
    4.0 * get_tie_tolerance(precision)
}

/// Returns the squared distance from the span of the support below which an atom is treated as
/// linearly dependent.
pub const fn get_dependence_threshold(precision: Precision) -> f64 {
    match precision {
        Precision::F32 => 6e-5,
        Precision::F64 => 1e-10,
    }
}

/// Returns a conservative bound on the rounding error of an inner product of two unit vectors.
pub fn compute_rounding_bound(precision: Precision, signal_length: usize) -> f64 {
    (16.0 + 4.0 * (signal_length as f64).sqrt()) * precision.get_epsilon()
}

/// A [`PursuitConfig`] resolved for a dictionary's shape and for the precision of the stored codes.
#[derive(Clone, Copy)]
pub struct PursuitLimits {
    pub config: PursuitConfig,
    pub max_support_size: usize,
    /// The residual norm that satisfies the `rms` bound, or zero if `rms` is not set.
    max_residual_norm: f64,
    zero_threshold: f64,
    pub storage_precision: Precision,
}

/// The [`PursuitLimits`] of one signal, in the units of that signal.
#[derive(Clone, Copy, Default)]
pub struct SignalThresholds {
    pub tie_tolerance: f64,
    pub zero_threshold: f64,
    /// The residual norm at which pursuit stops; zero if only the sparsity is bounded.
    pub target_norm: f64,
    /// The minimum reduction of ‖r‖² for which an atom is added.
    pub min_gain: f64,
}

impl SignalThresholds {
    /// Returns whether `residual_norm` is only rounding error: at most 16·`zero_threshold`. If no
    /// atom reduces a larger residual, the solver has stalled in this precision.
    pub fn is_negligible_residual(&self, residual_norm: f64) -> bool {
        residual_norm <= 16.0 * self.zero_threshold
    }
}

/// Returns the minimum score that ties with `best_score`.
#[inline(always)]
pub fn compute_tie_threshold<T: Real>(best_score: T, tie_tolerance: T) -> T {
    let tied = best_score - tie_tolerance;
    let half = best_score * T::from_f64(0.5);
    if tied > half { tied } else { half }
}

impl PursuitLimits {
    pub fn new(
        config: PursuitConfig,
        atom_count: usize,
        signal_length: usize,
        storage_precision: Precision,
        zero_threshold: f64,
    ) -> Self {
        let max_residual_norm = config.rms().map_or(0.0, |rms| rms * (signal_length as f64).sqrt());
        let max_support_size = config.compute_max_support_size(atom_count, signal_length);
        Self { config, max_support_size, max_residual_norm, zero_threshold, storage_precision }
    }

    /// Returns the thresholds of a signal that is encoded in `precision`. `scaled_norm` is the
    /// signal's norm after multiplication by `scale`.
    #[inline(always)]
    pub fn compute_thresholds(
        &self,
        scaled_norm: f64,
        scale: f64,
        precision: Precision,
    ) -> SignalThresholds {
        let tie_tolerance = get_tie_tolerance(precision) * scaled_norm;
        if self.max_residual_norm == 0.0 && precision == self.storage_precision {
            return SignalThresholds {
                tie_tolerance,
                zero_threshold: self.zero_threshold * scaled_norm,
                target_norm: 0.0,
                min_gain: 0.0,
            };
        }
        // `margin` allows for the caller's rounding errors. A residual norm below `2 * rounding` is
        // only rounding error.
        let max_residual_norm = self.max_residual_norm * scale;
        let rounding = self.storage_precision.get_epsilon() * scaled_norm;
        let margin = (get_tie_tolerance(self.storage_precision) * scaled_norm)
            .min(max_residual_norm / 1024.0)
            .max(8.0 * rounding);
        let target_norm =
            (max_residual_norm - margin).max(max_residual_norm / 2.0).max(2.0 * rounding);
        // A residual's maximum correlation can be much smaller than its norm.
        let min_correlation =
            (target_norm / 1024.0).max(8.0 * precision.get_epsilon() * scaled_norm);
        let min_gain = self.config.min_gain() * scale * scale;
        SignalThresholds {
            tie_tolerance,
            zero_threshold: min_correlation.min(self.zero_threshold * scaled_norm),
            target_norm,
            min_gain,
        }
    }
}
