//! The two passes over all atoms in each step of the homotopy.

use std::hint::select_unpredictable;

use fearless_simd::{Select, Simd, SimdBase, SimdFloat, SimdMask};

use crate::linalg::Real;
use crate::linalg::simd::{SimdVector, count_lanes, load, splat, store};

/// The linear segment from `penalty` to `alpha` that the path follows if the support does not
/// change. Each correlation decreases by its entry in `rates` per unit decrease of the penalty.
pub struct PathSegment<'a, T> {
    pub rates: &'a [T],
    pub penalty: T,
    pub alpha: T,
    /// The margin by which an atom's final correlation must exceed `alpha` for the atom to enter
    /// the support. The margin excludes duplicate and other linearly dependent atoms, whose
    /// correlations equal the penalty but never exceed it.
    pub zero_threshold: T,
}

impl<T: Real> PathSegment<'_, T> {
    /// Returns the penalty decrease at which one of `correlations` first equals the penalty in
    /// magnitude, or infinity if no atom enters the support on this segment.
    #[inline(always)]
    pub fn compute_max_step<S: Simd>(&self, simd: S, correlations: &[T]) -> T {
        let zero = splat(simd, T::ZERO);
        let infinity = splat(simd, T::from_f64(f64::INFINITY));
        let penalty = splat(simd, self.penalty);
        let zero_threshold = splat(simd, self.zero_threshold);
        let lane_count = count_lanes::<S, T>(simd);
        let mut min_fraction = infinity;
        for (values, rates) in
            correlations.chunks_exact(lane_count).zip(self.rates.chunks_exact(lane_count))
        {
            let correlation = load(simd, values, 0);
            let (sign, excess) = self.compute_endpoint(simd, correlation, load(simd, rates, 0));
            let slack = (-sign).mul_add(correlation, penalty).max(zero);
            min_fraction = min_fraction
                .min(excess.simd_gt(zero_threshold).select(slack / (slack + excess), infinity));
        }
        min_fraction.reduce_min() * (self.penalty - self.alpha)
    }

    /// Updates `correlations` for a decrease of the penalty by `step`, and returns the lowest atom
    /// index whose correlation is then within `tie_tolerance` of the penalty, or `None` if no atom
    /// enters the support.
    #[inline(always)]
    pub fn apply_step<S: Simd>(
        &self,
        simd: S,
        correlations: &mut [T],
        step: T,
        tie_tolerance: T,
    ) -> Option<usize> {
        let entry_threshold = splat(simd, self.penalty - step - tie_tolerance);
        let zero_threshold = splat(simd, self.zero_threshold);
        let lane_count = count_lanes::<S, T>(simd);
        let negative_step = splat(simd, -step);
        let mut start = 0;
        let mut mask = 0;
        let vectors =
            correlations.chunks_exact_mut(lane_count).zip(self.rates.chunks_exact(lane_count));
        for (index, (values, rates)) in vectors.enumerate().rev() {
            let correlation = load(simd, values, 0);
            let rate = load(simd, rates, 0);
            let (sign, excess) = self.compute_endpoint(simd, correlation, rate);
            let updated = rate.mul_add(negative_step, correlation);
            store::<S, T>(updated, values, 0);
            let entering = (excess.simd_gt(zero_threshold)
                & (sign * updated).simd_ge(entry_threshold))
            .to_bitmask();
            (start, mask) =
                select_unpredictable(entering != 0, (index * lane_count, entering), (start, mask));
        }
        (mask != 0).then(|| start + mask.trailing_zeros() as usize)
    }

    /// Extrapolates `correlation` at `rate` to the end of the segment. Returns the sign of the
    /// result, and the excess of its magnitude over `alpha`.
    #[inline(always)]
    fn compute_endpoint<S: Simd>(
        &self,
        simd: S,
        correlation: SimdVector<T, S>,
        rate: SimdVector<T, S>,
    ) -> (SimdVector<T, S>, SimdVector<T, S>) {
        let end = rate.mul_add(splat(simd, self.alpha - self.penalty), correlation);
        (splat(simd, T::ONE).copysign(end), end.abs() - splat(simd, self.alpha))
    }
}
