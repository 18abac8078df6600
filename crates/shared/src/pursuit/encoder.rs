//! Encodes consecutive signals on one thread. Each block of signals shares one matrix product. The
//! block's greedy searches are then interleaved, so that the latency of one search's atom selection
//! overlaps with the sweep of another search.

use fearless_simd::Simd;

use super::block::{EncodedBatch, SignalMetadata, collect_block};
use super::lasso::HomotopySolver;
use super::omp::{GreedySearch, LockstepEncoder, PursuitSearchStatus, SearchContext};
use super::precomputed::PrecomputedDictionary;
use super::tolerance::PursuitLimits;
use super::{Codes, PursuitAlgorithm};
use crate::cancellation::CancellationPoller;
use crate::linalg::simd::vectorized;
use crate::linalg::{AlignedBuffer, BLOCK_ROWS, MatrixRef, Precision, Real, RowPrefetcher};
use crate::{Cancellation, Error, Result};

/// The L1 cache space that the rows of interleaved searches may occupy, in bytes.
const L1_BUDGET_BYTES: usize = 16 << 10;
const MAX_INTERLEAVED_SEARCHES: usize = 4;
/// The memory limit in bytes for a group of interleaved searches when the Gram matrix is not
/// cached. A larger group amortizes each pass over the atoms.
pub const MAX_GROUP_BYTES: usize = 16 << 20;

struct BatchEncoder<'a, T> {
    dictionary: &'a PrecomputedDictionary<T>,
    context: SearchContext<'a, T>,
    searches: Vec<GreedySearch<'a, T>>,
    /// The correlations with all atoms, one row per signal of the block.
    correlations: AlignedBuffer<T>,
    /// One Gram row per search, used only if the Gram matrix is not cached.
    gram_rows: AlignedBuffer<T>,
}

#[expect(clippy::large_enum_variant, reason = "the only instance is on the stack")]
enum EncoderKind<'a, T> {
    Lockstep(LockstepEncoder<'a, T>),
    Batch(BatchEncoder<'a, T>),
}

/// Estimates the number of atoms per signal. With `rms` or `alpha`, the support is usually much
/// smaller than `max_support_size`.
pub fn estimate_support_size(limits: &PursuitLimits) -> usize {
    if limits.config.rms().or(limits.config.alpha()).is_some() {
        limits.max_support_size.min(8)
    } else {
        limits.max_support_size
    }
}

#[inline(never)]
pub fn encode_signals<T: Real>(
    dictionary: &PrecomputedDictionary<T>,
    signals: MatrixRef<T>,
    limits: &PursuitLimits,
    cancellation: &dyn Cancellation,
) -> Result<EncodedBatch<T>> {
    let mut workspace = AlignedBuffer::default();
    let signal_count = signals.row_count();
    let mut encoder = if LockstepEncoder::<T>::is_applicable(limits, dictionary.atoms().row_count())
    {
        EncoderKind::Lockstep(LockstepEncoder::new(dictionary, limits.max_support_size))
    } else {
        EncoderKind::Batch(BatchEncoder::new(dictionary, signal_count, limits, &mut workspace))
    };
    let codes = Codes::with_capacity(signal_count, signal_count * estimate_support_size(limits));
    let mut output = EncodedBatch { codes, stalled_rows: Vec::new() };
    let mut metadata = Vec::with_capacity(BLOCK_ROWS);
    let mut rescaled = Vec::new();
    let mut next_row = 0;
    let poller = &mut CancellationPoller::new(cancellation);
    while next_row < signals.row_count() {
        poller.record_operations(BLOCK_ROWS * dictionary.atoms().values().len())?;
        next_row = collect_block(signals, next_row, limits, &mut metadata, &mut rescaled)?;
        let mut copies = rescaled.chunks_exact(signals.column_count());
        let mut block = [&[][..]; BLOCK_ROWS];
        for (signal, entry) in block.iter_mut().zip(&metadata) {
            let copy = if entry.scale == 1.0 { None } else { copies.next() };
            *signal = copy.unwrap_or(signals.row(entry.row_index));
        }
        let block = &block[..metadata.len()];
        let prefetcher = RowPrefetcher::new(
            signals.slice_rows(next_row..signal_count.min(next_row + BLOCK_ROWS)),
        );
        match &mut encoder {
            EncoderKind::Lockstep(lockstep) => {
                lockstep.encode_block(&metadata, block, prefetcher, &mut output, poller)?
            }
            EncoderKind::Batch(batch) => {
                batch.encode_block(&metadata, block, prefetcher, &mut output, poller)?
            }
        }
    }
    // A stalled OMP or ORMP code is a valid result, but a stalled Lasso code is not optimal.
    if limits.config.alpha().is_some()
        && T::PRECISION == Precision::F64
        && !output.stalled_rows.is_empty()
    {
        return Err(Error::LassoNotConverged);
    }
    output.codes.pad_with_empty_codes(signals.row_count());
    Ok(output)
}

impl<'a, T: Real> BatchEncoder<'a, T> {
    fn new(
        dictionary: &'a PrecomputedDictionary<T>,
        signal_count: usize,
        limits: &'a PursuitLimits,
        workspace: &'a mut AlignedBuffer<T>,
    ) -> Self {
        let context = SearchContext {
            atoms: dictionary.atoms(),
            squared_norms: &dictionary.squared_norms,
            limits,
        };
        let row_length = dictionary.squared_norms.len();
        let estimated_support = estimate_support_size(limits);
        let row_bytes = row_length * size_of::<T>();
        let has_gram_rows = dictionary.gram().is_none() && limits.max_support_size > 1;
        let group_size = if has_gram_rows {
            (MAX_GROUP_BYTES / (limits.max_support_size * row_bytes)).min(BLOCK_ROWS)
        } else {
            L1_BUDGET_BYTES.div_ceil(estimated_support * row_bytes).min(MAX_INTERLEAVED_SEARCHES)
        };
        let group_size =
            if limits.config.alpha().is_some() { 0 } else { group_size.min(signal_count).max(1) };
        let workspace_length = GreedySearch::compute_workspace_length(context);
        *workspace = AlignedBuffer::zeros(group_size * workspace_length);
        Self {
            dictionary,
            context,
            searches: workspace
                .chunks_exact_mut(workspace_length)
                .map(|workspace| GreedySearch::new(context, workspace))
                .collect(),
            correlations: AlignedBuffer::zeros(signal_count.min(BLOCK_ROWS) * row_length),
            gram_rows: AlignedBuffer::zeros(if has_gram_rows {
                group_size * row_length
            } else {
                0
            }),
        }
    }

    fn encode_block(
        &mut self,
        metadata: &[SignalMetadata],
        signals: &[&[T]],
        prefetcher: RowPrefetcher,
        output: &mut EncodedBatch<T>,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let atom_count = self.dictionary.atoms().row_count();
        let row_length = self.dictionary.squared_norms.len();
        self.dictionary.packed_atoms.multiply_rows(
            signals,
            0..atom_count,
            &mut self.correlations,
            row_length,
        );
        match self.context.limits.config.algorithm() {
            PursuitAlgorithm::Omp => {
                vectorized!(simd => self.encode_block_greedily::<_, false>(
                    simd, metadata, signals, prefetcher, output, poller
                ))
            }
            PursuitAlgorithm::Ormp => {
                vectorized!(simd => self.encode_block_greedily::<_, true>(
                    simd, metadata, signals, prefetcher, output, poller
                ))
            }
            PursuitAlgorithm::Lasso => self.encode_block_with_lasso(metadata, output, poller),
        }
    }

    fn encode_block_with_lasso(
        &mut self,
        metadata: &[SignalMetadata],
        output: &mut EncodedBatch<T>,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let limits = self.context.limits;
        let mut solver = HomotopySolver::new(self.dictionary, limits.max_support_size);
        let alpha = limits.config.alpha().unwrap_or_default();
        let rows = self.correlations.chunks_exact(self.dictionary.squared_norms.len());
        for (entry, products) in metadata.iter().zip(rows) {
            let is_optimal = solver.solve_lasso(
                products,
                alpha * entry.scale,
                entry.norm,
                entry.thresholds,
                poller,
            )?;
            output.record_code(solver.code(), !is_optimal, entry);
        }
        Ok(())
    }

    #[inline(always)]
    fn encode_block_greedily<S: Simd, const RECURSIVE: bool>(
        &mut self,
        simd: S,
        metadata: &[SignalMetadata],
        signals: &[&[T]],
        mut prefetcher: RowPrefetcher,
        output: &mut EncodedBatch<T>,
        poller: &mut CancellationPoller,
    ) -> Result<()> {
        let Self { dictionary, context, searches, correlations, gram_rows } = self;
        let row_length = dictionary.squared_norms.len();
        let stride = dictionary.get_gram_stride();
        let gram = dictionary.gram();
        let group_size = searches.len();
        // `step_cost` is an upper bound: the multiply-adds for computing one Gram row per search.
        let step_cost = group_size * dictionary.atoms().values().len();
        let groups = metadata.chunks(group_size).zip(signals.chunks(group_size));
        for ((metadata, signals), rows) in groups.zip(correlations.chunks(group_size * row_length))
        {
            let searches = &mut searches[..metadata.len()];
            for (index, (search, entry)) in searches.iter_mut().zip(metadata).enumerate() {
                prefetcher.prefetch_bytes(prefetcher.row_bytes());
                search.start_search::<S, RECURSIVE>(
                    simd,
                    context,
                    entry.norm,
                    entry.thresholds,
                    &rows[index * row_length..][..row_length],
                );
            }
            loop {
                poller.record_operations(step_cost)?;
                for (_, search) in iter_running_searches(searches) {
                    search.select_candidate::<S, RECURSIVE>(simd);
                }
                let mut any_running = false;
                for (index, search) in iter_running_searches(searches) {
                    search.try_add_candidate(simd, context, signals[index]);
                    any_running |= search.status == PursuitSearchStatus::Running;
                }
                if !any_running {
                    break;
                }
                if gram.is_none() {
                    compute_gram_rows(dictionary, searches, gram_rows);
                }
                for (rank, (_, search)) in iter_running_searches(searches).enumerate() {
                    let gram = match gram {
                        Some(gram) => &gram[search.candidate_index() * stride..],
                        None => &gram_rows[rank * row_length..],
                    };
                    search.update_scores::<S, RECURSIVE>(simd, gram);
                }
            }
            for (search, entry) in searches.iter().zip(metadata) {
                output.record_code(
                    search.code(),
                    search.status == PursuitSearchStatus::Stalled,
                    entry,
                );
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn iter_running_searches<'s, 'a, T>(
    searches: &'s mut [GreedySearch<'a, T>],
) -> impl Iterator<Item = (usize, &'s mut GreedySearch<'a, T>)> {
    searches
        .iter_mut()
        .enumerate()
        .filter(|(_, search)| search.status == PursuitSearchStatus::Running)
}

/// Writes the Gram row of each running search's latest atom to `output`, in search order.
#[inline(never)]
fn compute_gram_rows<T: Real>(
    dictionary: &PrecomputedDictionary<T>,
    searches: &[GreedySearch<T>],
    output: &mut [T],
) {
    let running = searches.iter().filter(|search| search.status == PursuitSearchStatus::Running);
    let selected_atoms: Vec<&[T]> =
        running.map(|search| dictionary.atoms().row(search.candidate_index())).collect();
    dictionary.packed_atoms.multiply_rows(
        &selected_atoms,
        0..dictionary.atoms().row_count(),
        output,
        dictionary.squared_norms.len(),
    );
}
