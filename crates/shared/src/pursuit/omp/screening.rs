//! Shortlists the candidates for the next atom of each signal in a group, in 16-bit arithmetic.
//!
//! Given each atom's quantized correlation α with an earlier residual, and the change Δx of the
//! coefficients since then, the current correlations are α − Σⱼ Δxⱼ·Gⱼ. The error of these
//! correlations has a known bound, so an atom that scores more than twice that bound below the
//! maximum cannot have the highest exact score.

use std::hint::select_unpredictable;

use fearless_simd::prelude::*;

use super::least_squares::{LANE_COUNT, LaneArray, iter_set_bits};
use crate::linalg::lanes::reduce_vectors;
use crate::linalg::quantized::{
    QUANTIZATION_SCALE, QuantizedMatrix, count_i16_lanes, mul_high, quantize_values,
};
use crate::linalg::simd::{count_lanes, load, splat, store, vectorized};
use crate::linalg::{AlignedBuffer, Real, RowPrefetcher};
use crate::pursuit::AtomIndex;
use crate::pursuit::precomputed::MASK_BITS;

/// The norm to which a residual is scaled before quantization. The factor 0.8 lets a coefficient
/// exceed the residual norm by 25 % without overflowing i16.
const QUANTIZED_NORM: f64 = 0.8 * QUANTIZATION_SCALE;
/// The flag that is added to the index of a shortlisted atom, so that the sum of any two flagged
/// indices saturates.
const SHORTLIST_FLAG: u16 = 1 << 15;
pub const MAX_SCREENED_ATOMS: usize = SHORTLIST_FLAG as usize;
/// Limits a shortlist to `stride / SHORTLIST_LIMIT_DIVISOR` atoms, or 8 if that is larger.
/// Resolving a longer shortlist costs more than a restart.
const SHORTLIST_LIMIT_DIVISOR: usize = 16;

/// The coefficient change Δx of one support atom in each lane, and the offset of that atom's row in
/// the quantized Gram matrix.
#[derive(Clone, Copy, Default)]
struct CorrectionTerm {
    deltas: LaneArray<i16>,
    row_offsets: LaneArray<u32>,
}

pub struct AtomScreener<'a, T> {
    atoms: &'a QuantizedMatrix,
    /// The row stride of `correlations` and `scores`: the padded atom count.
    stride: usize,
    terms: Vec<CorrectionTerm>,
    /// The coefficients of each lane at its last restart.
    base_coefficients: Vec<LaneArray<T>>,
    /// The factor by which each lane's residual was scaled at its last restart.
    scales: LaneArray<T>,
    /// The tie tolerance of each lane, in units of quantized scores.
    tie_tolerances: LaneArray<T>,
    /// The L1 norm Σ|Δx| of each lane, multiplied by its scale.
    delta_l1_norms: LaneArray<T>,
    /// The restarted lanes whose correlations are not yet computed, in the order of `residuals`.
    pending_lanes: Vec<usize>,
    residuals: AlignedBuffer<i16>,
    /// The quantized correlations α at each lane's last restart, one row of `stride` values per
    /// lane.
    correlations: AlignedBuffer<i16>,
    scores: AlignedBuffer<i16>,
    /// The minimum score of an atom on each lane's shortlist.
    score_thresholds: LaneArray<i16>,
}

/// The masks of the lanes whose shortlist has more than one atom (`ambiguous_mask`), and more than
/// the length limit (`oversized_mask`).
pub struct AmbiguousLaneMasks {
    pub ambiguous_mask: u64,
    pub oversized_mask: u64,
}

impl<'a, T: Real> AtomScreener<'a, T> {
    pub fn new(atoms: &'a QuantizedMatrix, stride: usize, max_support_size: usize) -> Self {
        Self {
            atoms,
            stride,
            terms: vec![CorrectionTerm::default(); max_support_size],
            base_coefficients: vec![[T::ZERO; LANE_COUNT]; max_support_size],
            scales: [T::ZERO; LANE_COUNT],
            tie_tolerances: [T::ZERO; LANE_COUNT],
            delta_l1_norms: [T::ZERO; LANE_COUNT],
            pending_lanes: Vec::with_capacity(LANE_COUNT),
            residuals: AlignedBuffer::zeros(LANE_COUNT * atoms.padded_length()),
            correlations: AlignedBuffer::zeros(LANE_COUNT * stride),
            scores: AlignedBuffer::zeros(LANE_COUNT * stride),
            score_thresholds: [0; LANE_COUNT],
        }
    }

    /// Restarts screening of `lane` from `residual`, and stores `coefficients` as the lane's
    /// `base_coefficients`.
    #[inline(always)]
    pub fn initialize_lane(
        &mut self,
        lane: usize,
        residual: &[T],
        residual_norm: f64,
        tie_tolerance: f64,
        coefficients: &[LaneArray<T>],
    ) {
        let scale = QUANTIZED_NORM / residual_norm;
        self.scales[lane] = T::from_f64(scale);
        self.tie_tolerances[lane] = T::from_f64(tie_tolerance * scale / 2.0);
        self.delta_l1_norms[lane] = T::ZERO;
        let output = &mut self.residuals[self.pending_lanes.len() * self.atoms.padded_length()..];
        quantize_values(residual, self.scales[lane], output);
        self.pending_lanes.push(lane);
        for ((bases, term), row) in
            self.base_coefficients.iter_mut().zip(&mut self.terms).zip(coefficients)
        {
            bases[lane] = row[lane];
            term.deltas[lane] = 0;
        }
    }

    /// Computes the correlations of all atoms with the residuals of the pending lanes.
    pub fn compute_correlations(&mut self, prefetcher: &mut RowPrefetcher) {
        let output = (&mut *self.correlations, self.stride);
        self.atoms.multiply_rows(&self.residuals, &self.pending_lanes, output, prefetcher);
        self.pending_lanes.clear();
    }

    /// Recomputes each Δx from the new `coefficients`, and stores the `offsets` of the new atoms'
    /// Gram rows. Returns the mask of the lanes that must restart because a Δx overflows 16 bits.
    #[inline(never)]
    pub fn update_correction_terms(
        &mut self,
        coefficients: &[LaneArray<T>],
        offsets: LaneArray<u32>,
    ) -> u64 {
        self.terms[coefficients.len() - 1].row_offsets = offsets;
        self.base_coefficients[coefficients.len() - 1] = [T::ZERO; LANE_COUNT];
        vectorized!(simd => {
            let mut overflows = 0;
            let mut deltas = [T::ZERO; LANE_COUNT];
            let mut max_deltas = [splat(simd, T::ZERO); LANE_COUNT];
            let width = count_lanes::<_, T>(simd);
            self.delta_l1_norms = [T::ZERO; LANE_COUNT];
            let steps = coefficients.iter().zip(&self.base_coefficients).zip(&mut self.terms);
            for ((row, bases), term) in steps {
                for (part, max_deltas) in max_deltas[..LANE_COUNT / width].iter_mut().enumerate() {
                    let delta = load(simd, row, part) - load(simd, bases, part);
                    let delta = delta * load(simd, &self.scales, part);
                    *max_deltas = max_deltas.max(delta.abs());
                    store::<_, T>(delta, &mut deltas, part);
                    let l1_norm = load(simd, &self.delta_l1_norms, part) + delta.abs();
                    store::<_, T>(l1_norm, &mut self.delta_l1_norms, part);
                }
                quantize_values(&deltas, T::ONE, &mut term.deltas);
            }
            for (part, max_deltas) in max_deltas[..LANE_COUNT / width].iter().enumerate() {
                let is_overflow = max_deltas.simd_gt(T::from_f64(QUANTIZATION_SCALE));
                overflows |= is_overflow.to_bitmask() << (part * width);
            }
            overflows
        })
    }

    /// Computes the shortlists of the lanes in `lane_mask` after `step` atoms. If a shortlist has
    /// exactly one atom, its index is written to `selected`.
    #[inline(never)]
    pub fn rank_atoms(
        &mut self,
        lane_mask: u64,
        step: usize,
        gram: &[i16],
        selected: &mut LaneArray<AtomIndex>,
    ) -> AmbiguousLaneMasks {
        // The error of a term is ½ from its floor, ¼ from rounding Δx, and |Δx|/2¹⁷ from rounding
        // G. An unpaired floor adds ½, and another ½ covers the rounding of the floating-point
        // arithmetic.
        let error = self.atoms.compute_error_bound(QUANTIZED_NORM)
            + 0.75 * step as f64
            + 0.5 * (1 + step % 2) as f64;
        let stride = self.stride;
        let terms = &self.terms[..step];
        let ties = &self.tie_tolerances;
        let l1_norms = &self.delta_l1_norms;
        let correlations = &*self.correlations;
        let scores = &mut *self.scores;
        let thresholds = &mut self.score_thresholds;
        let max_shortlist_length = (stride / SHORTLIST_LIMIT_DIVISOR).max(8);
        vectorized!(simd => {
            let mut margins = [0; LANE_COUNT];
            let mut exact_margins = [T::ZERO; LANE_COUNT];
            for ((margin, &tie), &l1_norm) in exact_margins.iter_mut().zip(ties).zip(l1_norms) {
                // Scores are integers, so the margin may be rounded down.
                *margin = T::from_f64(2.0 * error - 0.499) + tie + l1_norm / T::from_f64(65536.0);
            }
            quantize_values(&exact_margins, T::ONE, &mut margins);
            // Odd steps iterate in reverse, to start with the rows that are still in cache.
            let (order, index_mask) = match step % 2 {
                1 => (lane_mask.reverse_bits() >> (64 - LANE_COUNT), LANE_COUNT - 1),
                _ => (lane_mask, 0),
            };
            let mut maxima = [splat_zero(simd); LANE_COUNT];
            for lane in iter_set_bits(order) {
                let lane = (lane ^ index_mask) % LANE_COUNT;
                let row = lane * stride..(lane + 1) * stride;
                let correlations = &correlations[row.clone()];
                let scores = &mut scores[row];
                maxima[lane] = compute_scores(simd, correlations, gram, terms, lane, scores);
            }
            let best = reduce_vectors(maxima, #[inline(always)] |a, b| a.max(b));
            for (lane, threshold) in thresholds.iter_mut().enumerate() {
                let updated = best[lane].saturating_sub(margins[lane]).max(0);
                *threshold = select_unpredictable(lane_mask >> lane & 1 == 1, updated, *threshold);
            }
            let mut label_sums = [splat_zero(simd).cast_unsigned(); LANE_COUNT];
            for lane in iter_set_bits(lane_mask) {
                let lane = lane % LANE_COUNT;
                let scores = &scores[lane * stride..][..stride];
                label_sums[lane] = sum_shortlist_labels(simd, scores, thresholds[lane]);
            }
            let label_sums =
                reduce_vectors(label_sums, #[inline(always)] |a, b| a.saturating_add(b));
            let mut ambiguous_mask = 0;
            let mut oversized_mask = 0;
            for (lane, (selected, label_sum)) in selected.iter_mut().zip(label_sums).enumerate() {
                let atom = label_sum.wrapping_sub(SHORTLIST_FLAG);
                let atom = select_unpredictable(label_sum == u16::MAX, 0, atom);
                *selected = select_unpredictable(label_sum == 0, *selected, atom);
                ambiguous_mask |= u64::from(label_sum == u16::MAX) << lane;
            }
            for lane in iter_set_bits(ambiguous_mask) {
                let mut shortlist_length = 0;
                for scores in scores[lane * stride..][..stride].as_chunks().0 {
                    let mask = compute_threshold_mask(simd, scores, thresholds[lane]);
                    shortlist_length += mask.count_ones() as usize;
                }
                oversized_mask |= u64::from(shortlist_length > max_shortlist_length) << lane;
            }
            AmbiguousLaneMasks { ambiguous_mask, oversized_mask }
        })
    }

    /// Writes the shortlist of `lane` to `atoms`. `atoms` may include padding indices, which are at
    /// least the atom count.
    #[inline(always)]
    pub fn collect_shortlist<S: Simd>(&self, simd: S, lane: usize, atoms: &mut Vec<usize>) {
        let scores = &self.scores[lane * self.stride..][..self.stride];
        atoms.clear();
        for (index, scores) in scores.as_chunks().0.iter().enumerate() {
            let mask = compute_threshold_mask(simd, scores, self.score_thresholds[lane]);
            atoms.extend(iter_set_bits(mask).map(|bit| index * MASK_BITS + bit));
        }
    }
}

/// Returns the mask of the `scores` that are at least `threshold`.
#[inline(always)]
fn compute_threshold_mask<S: Simd>(simd: S, scores: &[i16; MASK_BITS], threshold: i16) -> u64 {
    let width = count_i16_lanes(simd);
    let mut mask = 0;
    for (part, scores) in scores.chunks_exact(width).enumerate() {
        mask |= S::i16s::from_slice(simd, scores).simd_ge(threshold).to_bitmask() << (width * part);
    }
    mask
}

#[inline(always)]
fn splat_zero<S: Simd>(simd: S) -> S::i16s {
    S::i16s::splat(simd, 0)
}

/// Writes the score of each atom to `scores`, and returns the maximum score in each SIMD lane.
#[inline(always)]
fn compute_scores<S: Simd>(
    simd: S,
    correlations: &[i16],
    gram: &[i16],
    terms: &[CorrectionTerm],
    lane: usize,
    scores: &mut [i16],
) -> S::i16s {
    let mut maxima = splat_zero(simd);
    let mut start = 0;
    while start + 8 * count_i16_lanes(simd) <= scores.len() {
        let max = compute_span_scores::<S, 8>(simd, correlations, gram, terms, lane, scores, start);
        maxima = maxima.max(max);
        start += 8 * count_i16_lanes(simd);
    }
    while start < scores.len() {
        let max = compute_span_scores::<S, 2>(simd, correlations, gram, terms, lane, scores, start);
        maxima = maxima.max(max);
        start += 2 * count_i16_lanes(simd);
    }
    maxima
}

#[inline(always)]
fn compute_span_scores<S: Simd, const VECTORS: usize>(
    simd: S,
    correlations: &[i16],
    gram: &[i16],
    terms: &[CorrectionTerm],
    lane: usize,
    scores: &mut [i16],
    offset: usize,
) -> S::i16s {
    let width = count_i16_lanes(simd);
    let span = VECTORS * count_i16_lanes(simd);
    let mut sums = [splat_zero(simd); VECTORS];
    for (sum, chunk) in sums.iter_mut().zip(correlations[offset..offset + span].chunks_exact(width))
    {
        *sum = S::i16s::from_slice(simd, chunk);
    }
    // Each product is rounded down. Subtracting the sum from the product flips the sum's sign,
    // which does not affect the absolute score and makes the rounding errors alternate in
    // direction. Partial sums may wrap, but the total does not.
    let mut sign = 1;
    for term in terms {
        let delta = S::i16s::splat(simd, term.deltas[lane].wrapping_mul(sign));
        let start = term.row_offsets[lane] as usize + offset;
        for (sum, row) in sums.iter_mut().zip(gram[start..start + span].chunks_exact(width)) {
            *sum = mul_high::<S>(S::i16s::from_slice(simd, row), delta) - *sum;
        }
        sign = -sign;
    }
    let mut maxima = sums[0].abs();
    for (sum, scores) in sums.iter().zip(scores[offset..offset + span].chunks_exact_mut(width)) {
        sum.abs().store_slice(scores);
        maxima = maxima.max(sum.abs());
    }
    maxima
}

/// Returns a vector whose lanes have a saturating sum of [`SHORTLIST_FLAG`] plus the atom index if
/// exactly one score is at least `threshold`, and `u16::MAX` if several scores are.
#[inline(always)]
fn sum_shortlist_labels<S: Simd>(simd: S, scores: &[i16], threshold: i16) -> S::u16s {
    let width = count_i16_lanes(simd);
    let below = S::i16s::splat(simd, threshold - 1);
    let mut labels = S::u16s::from_fn(simd, |column| SHORTLIST_FLAG + column as u16);
    let mut label_sums = S::u16s::splat(simd, 0);
    for scores in scores.as_chunks::<MASK_BITS>().0 {
        for scores in scores.chunks_exact(width) {
            let is_listed: S::u16s =
                S::i16s::from_slice(simd, scores).simd_gt(below).to_vector().bitcast();
            label_sums = label_sums.saturating_add(is_listed & labels);
            labels += width as u16;
        }
    }
    label_sums
}
