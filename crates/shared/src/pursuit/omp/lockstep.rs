//! OMP with a fixed sparsity, for a group of signals that advance in lockstep.
//!
//! [`AtomScreener`] ranks all atoms in 16 bits. If its shortlist has one atom, that atom has the
//! highest exact score; a longer shortlist is compared in full precision. Screening therefore never
//! changes the result. When the quantization error bound makes a shortlist exceed the length limit,
//! screening restarts from the signal's current residual.

use std::hint::select_unpredictable;

use fearless_simd::Simd;

use super::least_squares::{
    BatchedLeastSquares, CandidateProducts, LANE_COUNT, LaneArray, iter_set_bits,
};
use super::screening::{AtomScreener, MAX_SCREENED_ATOMS};
use crate::Result;
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, Precision, Real, RowPrefetcher, lanes};
use crate::pursuit::block::{EncodedBatch, SignalMetadata};
use crate::pursuit::precomputed::{PrecomputedDictionary, quantize_gram_row};
use crate::pursuit::tolerance::{PursuitLimits, compute_tie_threshold};
use crate::pursuit::{AtomIndex, PursuitAlgorithm, PursuitConfig};

/// Returns the maximum sparsity at which screening is faster than exact ranking. The screening
/// error grows with the support while the residual shrinks, which lengthens the shortlists.
const fn get_max_screened_sparsity(precision: Precision) -> usize {
    match precision {
        Precision::F32 => 8,
        Precision::F64 => 24,
    }
}

/// The source of the exact and the quantized Gram rows of selected atoms.
enum GramRowSource<'a, T> {
    Cached(&'a [T], &'a [i16]),
    /// Buffers for each lane's most recent exact Gram row, and for each lane's quantized Gram rows.
    OnDemand(AlignedBuffer<T>, AlignedBuffer<i16>),
}

pub struct LockstepEncoder<'a, T> {
    dictionary: &'a PrecomputedDictionary<T>,
    gram_rows: GramRowSource<'a, T>,
    screener: AtomScreener<'a, T>,
    least_squares: BatchedLeastSquares<T>,
    candidates: CandidateProducts<T>,
    /// The atom that each lane selected, one array per step.
    supports: Vec<LaneArray<AtomIndex>>,
    residual: AlignedBuffer<T>,
    /// A scratch buffer for the atom indices on one lane's shortlist, parallel to `scores`.
    shortlist: Vec<usize>,
    scores: Vec<f64>,
}

/// Up to [`LANE_COUNT`] signals that advance in lockstep.
#[derive(Clone, Copy)]
struct SignalGroup<'a, T> {
    metadata: &'a [SignalMetadata],
    signals: &'a [&'a [T]],
}

impl<'a, T: Real> LockstepEncoder<'a, T> {
    /// Returns whether this encoder supports `limits` and `atom_count`. The result does not depend
    /// on the signals, so a code is bit-identical in every batch.
    pub fn is_applicable(limits: &PursuitLimits, atom_count: usize) -> bool {
        PursuitConfig::from_options(PursuitAlgorithm::Omp, limits.config.sparsity(), None, None)
            == Ok(limits.config)
            && limits.storage_precision == T::PRECISION
            && limits.max_support_size <= get_max_screened_sparsity(T::PRECISION)
            && atom_count <= MAX_SCREENED_ATOMS
    }

    pub fn new(dictionary: &'a PrecomputedDictionary<T>, max_support_size: usize) -> Self {
        let stride = dictionary.get_quantized_stride();
        let zeros = [T::ZERO; LANE_COUNT];
        let gram_rows = match dictionary.get_quantized_gram().zip(dictionary.gram()) {
            Some((quantized, exact)) => GramRowSource::Cached(exact, quantized),
            None => GramRowSource::OnDemand(
                AlignedBuffer::zeros(LANE_COUNT * dictionary.get_gram_stride()),
                AlignedBuffer::zeros(LANE_COUNT * max_support_size * stride),
            ),
        };
        Self {
            dictionary,
            gram_rows,
            screener: AtomScreener::new(dictionary.get_quantized_atoms(), stride, max_support_size),
            least_squares: BatchedLeastSquares::new(max_support_size),
            candidates: CandidateProducts {
                correlations: zeros,
                squared_norms: zeros,
                gram_entries: vec![zeros; max_support_size],
            },
            supports: vec![[0; LANE_COUNT]; max_support_size],
            residual: AlignedBuffer::zeros(dictionary.atoms().column_count()),
            shortlist: Vec::new(),
            scores: Vec::new(),
        }
    }

    #[inline(never)]
    pub fn encode_block(
        &mut self,
        metadata: &[SignalMetadata],
        signals: &[&[T]],
        mut prefetcher: RowPrefetcher,
        output: &mut EncodedBatch<T>,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        for (metadata, signals) in metadata.chunks(LANE_COUNT).zip(signals.chunks(LANE_COUNT)) {
            self.encode_group(SignalGroup { metadata, signals }, &mut prefetcher, output, poller)?;
        }
        Ok(())
    }

    fn encode_group(
        &mut self,
        group: SignalGroup<T>,
        prefetcher: &mut RowPrefetcher,
        output: &mut EncodedBatch<T>,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let max_support_size = self.supports.len();
        let mut support_sizes = [max_support_size; LANE_COUNT];
        let mut zero_thresholds = [T::ZERO; LANE_COUNT];
        for (threshold, entry) in zero_thresholds.iter_mut().zip(group.metadata) {
            *threshold = T::from_f64(entry.thresholds.zero_threshold);
        }
        let mut running = (1 << group.metadata.len()) - 1;
        let mut stale = running;
        let mut stalled = 0;
        let step_cost = LANE_COUNT * self.dictionary.atoms().values().len();
        for step in 0..max_support_size {
            poller.record_operations(step_cost)?;
            let candidate_mask = self.select_atoms(group, running, stale, step, prefetcher);
            let row_offsets = self.compute_candidate_products(group, candidate_mask, step);
            let accepted =
                self.least_squares.add_candidates(step, &mut self.candidates, &zero_thresholds);
            for lane in iter_set_bits(running & !accepted) {
                support_sizes[lane] = step;
                let residual_norm = self.compute_residual_norm(lane, step, group.signals[lane]);
                let thresholds = &group.metadata[lane].thresholds;
                stalled |= u64::from(!thresholds.is_negligible_residual(residual_norm)) << lane;
            }
            running &= accepted;
            if running == 0 || step + 1 == max_support_size {
                break;
            }
            let coefficients = &self.least_squares.coefficients[..=step];
            stale = running & self.screener.update_correction_terms(coefficients, row_offsets);
        }
        for (lane, entry) in group.metadata.iter().enumerate().take(LANE_COUNT) {
            let size = support_sizes[lane];
            let support = self.supports[..size].iter().map(|atoms| atoms[lane]);
            let coefficients = self.least_squares.coefficients[..size].iter().map(|x| x[lane]);
            output.record_code_entries(support, coefficients, stalled >> lane & 1 == 1, entry);
        }
        Ok(())
    }

    /// Selects the highest-scoring atom of each `running` lane, and returns the mask of the lanes
    /// that have a candidate. Screening is restarted first for the `stale` lanes.
    fn select_atoms(
        &mut self,
        group: SignalGroup<T>,
        running: u64,
        mut stale: u64,
        step: usize,
        prefetcher: &mut RowPrefetcher,
    ) -> u64 {
        let mut unranked = running;
        let mut ambiguous = 0;
        let mut finished = 0;
        while unranked != 0 {
            if stale != 0 {
                finished |= self.restart_screening(group, stale, step);
                self.screener.compute_correlations(prefetcher);
            }
            let gram = match &self.gram_rows {
                GramRowSource::Cached(_, quantized) => *quantized,
                GramRowSource::OnDemand(_, quantized) => quantized,
            };
            let selected = &mut self.supports[step];
            let ranking = self.screener.rank_atoms(unranked & !finished, step, gram, selected);
            unranked = ranking.oversized_mask & !stale;
            ambiguous |= ranking.ambiguous_mask & !unranked;
            stale = unranked;
        }
        if ambiguous != 0 {
            vectorized!(simd => for lane in iter_set_bits(ambiguous) {
                let tie = group.metadata[lane].thresholds.tie_tolerance;
                self.resolve_shortlist(simd, lane, step, group.signals[lane], tie);
            });
        }
        running & !finished
    }

    /// Restarts screening from the residuals of the `stale` lanes. Returns the mask of the lanes
    /// whose residual norm is at most `zero_threshold`.
    #[inline(never)]
    fn restart_screening(&mut self, group: SignalGroup<T>, stale: u64, step: usize) -> u64 {
        let mut finished = 0;
        vectorized!(_ => for lane in iter_set_bits(stale) {
            let SignalMetadata { mut norm, thresholds, .. } = group.metadata[lane];
            let mut residual = group.signals[lane];
            if step > 0 {
                norm = self.compute_residual_norm(lane, step, residual);
                residual = &self.residual;
            }
            if norm > thresholds.zero_threshold {
                let coefficients = &self.least_squares.coefficients[..step];
                let tie = thresholds.tie_tolerance;
                self.screener.initialize_lane(lane, residual, norm, tie, coefficients);
            } else {
                finished |= 1 << lane;
            }
        });
        finished
    }

    /// Selects the lowest atom index on the shortlist of `lane` whose exact score is within
    /// `tie_tolerance` of the maximum.
    #[inline(always)]
    fn resolve_shortlist<S: Simd>(
        &mut self,
        simd: S,
        lane: usize,
        step: usize,
        signal: &[T],
        tie_tolerance: f64,
    ) {
        self.compute_residual(simd, lane, step, signal);
        self.screener.collect_shortlist(simd, lane, &mut self.shortlist);
        let atoms = self.dictionary.atoms();
        let mut best = 0.0_f64;
        self.scores.clear();
        let is_in_bounds = |&&atom: &&usize| atom * atoms.column_count() < atoms.values().len();
        for &atom in self.shortlist.iter().filter(is_in_bounds) {
            let score =
                lanes::compute_dot_product(simd, atoms.row(atom), &self.residual).to_f64().abs();
            best = best.max(score);
            self.scores.push(score);
        }
        let threshold = compute_tie_threshold(best, tie_tolerance);
        let mut best_atom = 0;
        for (&atom, &score) in self.shortlist.iter().zip(&self.scores).rev() {
            best_atom = select_unpredictable(score >= threshold, atom, best_atom);
        }
        self.supports[step][lane] = best_atom as AtomIndex;
    }

    /// Fills `self.candidates` for the lanes in `candidate_mask`, and returns the offset of each
    /// candidate's quantized Gram row.
    #[inline(never)]
    fn compute_candidate_products(
        &mut self,
        group: SignalGroup<T>,
        candidate_mask: u64,
        step: usize,
    ) -> LaneArray<u32> {
        let Self { dictionary, gram_rows, candidates, supports, .. } = self;
        let atoms = dictionary.atoms();
        let selected = &supports[step];
        let stride = dictionary.get_gram_stride();
        let quantized_stride = dictionary.get_quantized_stride();
        let mut row_offsets = [0; LANE_COUNT];
        let previous = &supports[..step];
        match gram_rows {
            GramRowSource::Cached(exact, _) => {
                row_offsets = selected.map(|atom| u32::from(atom) * quantized_stride as u32);
                let exact = *exact;
                let products = &mut candidates.gram_entries[..];
                vectorized!(_ => for (products, previous) in products.iter_mut().zip(previous) {
                    let mut offsets = [0; LANE_COUNT];
                    for ((offset, &a), &b) in offsets.iter_mut().zip(previous).zip(selected) {
                        // Reading only the upper triangle halves the cache footprint.
                        *offset = u32::from(a.min(b)) * stride as u32 + u32::from(a.max(b));
                    }
                    for (product, offset) in products.iter_mut().zip(offsets) {
                        *product = exact[offset as usize];
                    }
                });
            }
            // At sparsity 1, no Gram row is needed.
            GramRowSource::OnDemand(..) if supports.len() == 1 => {}
            GramRowSource::OnDemand(exact, quantized) => {
                let rows: Vec<_> = iter_set_bits(candidate_mask)
                    .map(|lane| atoms.row(selected[lane].into()))
                    .collect();
                dictionary.packed_atoms.multiply_rows(&rows, 0..atoms.row_count(), exact, stride);
                candidates.gram_entries[..step].fill([T::ZERO; LANE_COUNT]);
                for (lane, row) in iter_set_bits(candidate_mask).zip(exact.chunks_exact(stride)) {
                    let start = (lane * supports.len() + step) * quantized_stride;
                    quantize_gram_row(row, &mut quantized[start..][..quantized_stride]);
                    row_offsets[lane] = start as u32;
                    for (products, previous) in candidates.gram_entries.iter_mut().zip(previous) {
                        products[lane] = row[usize::from(previous[lane])];
                    }
                }
            }
        }
        for (lane, (squared_norm, &atom)) in
            candidates.squared_norms.iter_mut().zip(selected).enumerate()
        {
            let has_candidate = candidate_mask >> lane & 1 == 1;
            *squared_norm =
                if has_candidate { dictionary.squared_norms[usize::from(atom)] } else { T::ZERO };
        }
        let last_lane = group.signals.len() - 1;
        vectorized!(simd => candidates.correlations = lanes::compute_dot_products(
            simd,
            atoms.column_count(),
            #[inline(always)]
            |lane| (atoms.row(selected[lane].into()), group.signals[lane.min(last_lane)]),
        ));
        row_offsets
    }

    /// Writes the residual of `lane` after `step` atoms to `self.residual`, and returns the
    /// residual norm.
    #[inline(never)]
    fn compute_residual_norm(&mut self, lane: usize, step: usize, signal: &[T]) -> f64 {
        vectorized!(simd => {
            self.compute_residual(simd, lane, step, signal);
            lanes::compute_norm(simd, &self.residual)
        })
    }

    #[inline(always)]
    fn compute_residual<S: Simd>(&mut self, simd: S, lane: usize, step: usize, signal: &[T]) {
        let atoms = self.dictionary.atoms();
        let terms = self.least_squares.coefficients[..step].iter().zip(&self.supports[..step]);
        let terms = terms.map(|(x, support)| (-x[lane], atoms.row(support[lane].into())));
        lanes::add_weighted_rows(simd, Some(signal), terms, &mut self.residual);
    }
}
