//! Incremental least squares for a group of signals, one per SIMD lane. This module vectorizes the
//! LΔLᵀ factorization of [`search`](super::search), because scalar updates would take longer than a
//! screening pass.

use fearless_simd::prelude::*;

use super::search::count_subdiagonal_entries;
use crate::linalg::Real;
use crate::linalg::simd::{count_lanes, load, splat, store, vectorized};
use crate::pursuit::get_dependence_threshold;

/// The number of signals in a group. A subset of a group is represented as a bit mask.
pub const LANE_COUNT: usize = 16;

pub type LaneArray<T> = [T; LANE_COUNT];

/// Iterates over the indices of the set bits of `mask`, in ascending order.
#[inline(always)]
pub fn iter_set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

pub struct BatchedLeastSquares<T> {
    /// The strictly lower triangle of −L, packed by rows.
    factor: Vec<LaneArray<T>>,
    /// The reciprocals of −Δ, where Δ is the diagonal factor of LΔLᵀ.
    inverse_pivots: Vec<LaneArray<T>>,
    projections: Vec<LaneArray<T>>,
    pub coefficients: Vec<LaneArray<T>>,
}

/// The inner products of the candidate atom of each lane.
pub struct CandidateProducts<T> {
    /// The inner product of the candidate with the signal.
    pub correlations: LaneArray<T>,
    /// The squared norm of the candidate, or zero if the lane has no candidate.
    pub squared_norms: LaneArray<T>,
    /// The inner product of the candidate with each support atom, one array per atom.
    pub gram_entries: Vec<LaneArray<T>>,
}

impl<T: Real> BatchedLeastSquares<T> {
    pub fn new(max_support_size: usize) -> Self {
        let zeros = |length| vec![[T::ZERO; LANE_COUNT]; length];
        let [inverses, projections, coefficients] = [max_support_size; 3].map(zeros);
        Self {
            factor: zeros(count_subdiagonal_entries(max_support_size)),
            inverse_pivots: inverses,
            projections,
            coefficients,
        }
    }

    /// Adds the `candidates` to supports of `support_size` atoms, and returns the mask of the lanes
    /// that accept their candidate. A lane whose candidate is negligible or dependent keeps its
    /// coefficients.
    #[inline(never)]
    pub fn add_candidates(
        &mut self,
        support_size: usize,
        candidates: &mut CandidateProducts<T>,
        thresholds: &LaneArray<T>,
    ) -> u64 {
        vectorized!(simd => {
            let accepted = self.extend_factorization(simd, support_size, candidates, thresholds);
            self.solve_coefficients(simd, support_size + 1);
            accepted
        })
    }

    #[inline(always)]
    fn extend_factorization<S: Simd>(
        &mut self,
        simd: S,
        support_size: usize,
        candidates: &mut CandidateProducts<T>,
        thresholds: &LaneArray<T>,
    ) -> u64 {
        let width = count_lanes::<S, T>(simd);
        let zero = splat(simd, T::ZERO);
        let (factor, weights) = self.factor.split_at_mut(count_subdiagonal_entries(support_size));
        let mut correlations = candidates.correlations;
        let mut distances = candidates.squared_norms;
        for (row, weights) in weights[..support_size].iter_mut().enumerate() {
            let mut products = candidates.gram_entries[row];
            for (weights, previous) in
                factor[count_subdiagonal_entries(row)..].iter().zip(&candidates.gram_entries[..row])
            {
                add_products(simd, &mut products, weights, previous);
            }
            candidates.gram_entries[row] = products;
            let inverses = &self.inverse_pivots[row];
            let projections = &self.projections[row];
            for part in 0..LANE_COUNT / width {
                let product = load(simd, &products, part);
                let weight = product * load(simd, inverses, part);
                store::<S, T>(weight, weights, part);
                let distance = weight.mul_add(product, load(simd, &distances, part));
                store::<S, T>(distance, &mut distances, part);
                let correlation = (-product)
                    .mul_add(load(simd, projections, part), load(simd, &correlations, part));
                store::<S, T>(correlation, &mut correlations, part);
            }
        }
        let min_distance = T::from_f64(get_dependence_threshold(T::PRECISION) / 2.0);
        let mut accepted = 0;
        for part in 0..LANE_COUNT / width {
            let correlation = load(simd, &correlations, part);
            let distance = load(simd, &distances, part);
            let is_accepted = distance.simd_ge(min_distance)
                & correlation.abs().simd_gt(load(simd, thresholds, part));
            let inverse = is_accepted.select(splat(simd, -T::ONE) / distance, zero);
            store::<S, T>(inverse, &mut self.inverse_pivots[support_size], part);
            store::<S, T>(-correlation * inverse, &mut self.projections[support_size], part);
            accepted |= is_accepted.to_bitmask() << (part * width);
        }
        accepted
    }

    #[inline(always)]
    fn solve_coefficients<S: Simd>(&mut self, simd: S, support_size: usize) {
        let coefficients = &mut self.coefficients[..support_size];
        let factor = &self.factor[..count_subdiagonal_entries(support_size)];
        for (row, &projections) in self.projections[..support_size].iter().enumerate().rev() {
            let mut sums = projections;
            let mut offset = factor.len() + row;
            for later_row in (row + 1..support_size).rev() {
                offset -= later_row;
                add_products(simd, &mut sums, &factor[offset], &coefficients[later_row]);
            }
            coefficients[row] = sums;
        }
    }
}

#[inline(always)]
fn add_products<S: Simd, T: Real>(
    simd: S,
    sums: &mut LaneArray<T>,
    a: &LaneArray<T>,
    b: &LaneArray<T>,
) {
    for part in 0..LANE_COUNT / count_lanes::<S, T>(simd) {
        let sum = load(simd, a, part).mul_add(load(simd, b, part), load(simd, sums, part));
        store::<S, T>(sum, sums, part);
    }
}
