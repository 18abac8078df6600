//! Worker-side training: computes the reply to each request from the worker's shard.

use std::ops::Range;

use super::messages::{ReductionRequest, WorkerReply, WorkerRequest};
use super::partial_sums::PartialSums;
use super::partition::{ReductionPartition, iter_covering_nodes, split_node};
use super::sharding::ShardingPlan;
use crate::cancellation::POLL_INTERVAL;
use crate::learn::config::TrainingConfig;
use crate::learn::fit_norms::compute_fit_norms;
use crate::learn::ksvd::refit::{RefitBuffers, measure_final_residuals, sum_atom_statistics};
use crate::learn::ksvd::residual_block::ResidualBlock;
use crate::learn::moments::MomentMatrices;
use crate::learn::pass::PassContext;
use crate::learn::signal_source::SignalSource;
use crate::linalg::{MatrixRef, Real};
use crate::pursuit::{Codes, Dictionary};
use crate::{Cancellation, NEVER_CANCELLED, Result};

/// The minimum number of values that a refit step must read to run in parallel.
const MIN_PARALLEL_VALUES: usize = 1 << 14;

/// The state that a worker keeps between the requests for its shard.
pub struct WorkerState<T> {
    config: TrainingConfig,
    partition: ReductionPartition,
    /// The range of part indices in this worker's shard.
    pub(super) part_range: Range<usize>,
    /// This worker's index in the sharding plan, which is also its first row in round-robin
    /// sharding.
    worker_index: usize,
    worker_count: usize,
    /// The dictionary of the latest `ReductionRequest::Moments`, or `None` before the first such
    /// request.
    dictionary: Option<Dictionary<T>>,
    /// K-SVD's residual blocks, which are retained between iterations only to avoid reallocation.
    residual_blocks: Vec<ResidualBlock<T>>,
    refit_buffers: RefitBuffers<T>,
}

impl<T: Real> WorkerState<T> {
    /// Creates the state of the worker at `worker_index` in `plan`.
    #[inline(never)]
    pub fn new(plan: &ShardingPlan, worker_index: usize) -> Self {
        let ShardingPlan { config, signal_count, signal_length, .. } = *plan;
        Self {
            config,
            partition: ReductionPartition::new::<T>(&config, signal_count, signal_length),
            part_range: plan.get_part_range(worker_index),
            worker_index,
            worker_count: plan.worker_count(),
            dictionary: None,
            residual_blocks: Vec::new(),
            refit_buffers: RefitBuffers::default(),
        }
    }

    /// Moves `residual_blocks` from `previous_state` into `self`, or clears them if
    /// `previous_state` is `None`.
    pub(crate) fn reuse_buffers(&mut self, previous_state: Option<Self>) {
        self.residual_blocks =
            previous_state.map_or_default(|previous_state| previous_state.residual_blocks);
    }

    /// Computes this worker's reply to `request`. `signals` must hold the rows that
    /// [`ShardingPlan::iter_worker_rows`] returns for this worker.
    #[inline(never)]
    pub fn handle_request(
        &mut self,
        request: &WorkerRequest,
        signals: &dyn SignalSource<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<WorkerReply> {
        let pursuit_config = self.config.pursuit_config();
        let pass = PassContext { signals, pursuit_config, scale: 1.0, cancellation };
        match request {
            WorkerRequest::Reduce(reduction) => {
                self.prepare_reduction(pass, reduction)?;
                iter_covering_nodes(self.part_range.clone())
                    .map(|node| Ok((node.clone(), self.reduce_node(pass, reduction, node)?)))
                    .collect::<Result<_>>()
                    .map(WorkerReply::PartialSums)
            }
            WorkerRequest::Codes { atoms, batch } => {
                let to_shard_row =
                    |row: usize| row.saturating_sub(self.worker_index).div_ceil(self.worker_count);
                let rows = to_shard_row(batch.start)..to_shard_row(batch.end);
                let (mut support_sizes, mut supports, mut coefficients) = Default::default();
                let dictionary = deserialize_dictionary(atoms, signals)?;
                pass.encode_rows(&dictionary, rows, &mut |_, codes| {
                    support_sizes = codes.to_support_sizes();
                    supports = codes.supports().to_vec();
                    coefficients = codes.coefficients().iter().map(|x| x.to_f64()).collect();
                    Ok(())
                })?;
                Ok(WorkerReply::Codes { support_sizes, supports, coefficients })
            }
            WorkerRequest::Norms { atoms, block_index } => {
                let Some((first_row, rows)) = self.iter_blocks(&self.part_range).nth(*block_index)
                else {
                    return Ok(WorkerReply::Norms { first_row: 0, norms: Vec::new() });
                };
                let dictionary = deserialize_dictionary(atoms, signals)?;
                let norms = pass.compute_residual_norms(&dictionary, rows)?;
                Ok(WorkerReply::Norms { first_row, norms })
            }
        }
    }

    /// Runs the setup of `reduction` that all tree nodes share: loads atoms, residuals or buffers.
    pub(super) fn prepare_reduction(
        &mut self,
        pass: PassContext<T>,
        reduction: &ReductionRequest,
    ) -> Result<()> {
        match reduction {
            ReductionRequest::Moments { atoms, .. } => {
                // Dropping the old dictionary first lowers the peak memory.
                self.dictionary = None;
                self.dictionary = Some(deserialize_dictionary(atoms, pass.signals)?);
            }
            ReductionRequest::Load { atoms } => {
                self.load_residual_blocks(pass, &deserialize_dictionary(atoms, pass.signals)?)?
            }
            ReductionRequest::Refit(request) => request.write_buffers(&mut self.refit_buffers),
            ReductionRequest::Finish { updated_atom, .. } => {
                self.refit_buffers.store_updated_atom(updated_atom.as_ref())
            }
        }
        Ok(())
    }

    /// Encodes the shard and stores its residuals. Each block's usage index is built concurrently
    /// with reading and encoding the next block.
    fn load_residual_blocks(
        &mut self,
        pass: PassContext<T>,
        dictionary: &Dictionary<T>,
    ) -> Result<()> {
        let blocks = self.iter_blocks(&self.part_range);
        let atom_count = self.config.atoms;
        self.refit_buffers = RefitBuffers::new(atom_count, pass.signals.signal_length());
        self.residual_blocks.resize_with(blocks.len(), ResidualBlock::default);
        let build_index = |loaded: Option<(&mut ResidualBlock<T>, Vec<Codes<T>>)>| {
            if let Some((block, codes)) = loaded {
                block.usage_index.rebuild_index(&codes, atom_count);
            }
        };
        let mut loaded = None;
        for ((first_row, rows), block) in blocks.zip(&mut self.residual_blocks) {
            pass.cancellation.check_cancelled()?;
            block.first_row = first_row;
            let mut codes = Vec::new();
            let load_block = || {
                pass.signals.visit_rows(rows.clone(), &mut |signals| {
                    codes = block
                        .load_signals(dictionary, &pass.pursuit_config, signals, pass.cancellation)
                        .map_err(|error| error.with_row_offset(rows.start))?;
                    Ok(())
                })
            };
            rayon::join(load_block, || build_index(loaded)).0?;
            loaded = Some((block, codes));
        }
        build_index(loaded);
        Ok(())
    }

    /// Returns the sums of `reduction` over `node`, after [`Self::prepare_reduction`].
    pub(super) fn reduce_node(
        &mut self,
        pass: PassContext<T>,
        reduction: &ReductionRequest,
        node: Range<usize>,
    ) -> Result<PartialSums> {
        let atom_count = self.config.atoms;
        match *reduction {
            ReductionRequest::Moments { scale, .. } => {
                let pass = PassContext { scale, ..pass };
                PartialSums::reduce_node(node, T::PRECISION, &mut |node| {
                    (node.len() == 1).then(|| self.accumulate_moments(pass, node)).transpose()
                })
            }
            ReductionRequest::Load { .. } => {
                self.reduce_residual_blocks(node, true, pass.cancellation, |_, blocks| {
                    sum_atom_statistics(blocks, atom_count)
                })
            }
            ReductionRequest::Refit(ref request) => {
                let cost = if node.len() > 1 {
                    request.estimate_read_count(&self.residual_blocks)
                } else {
                    0
                };
                // `run_reduction` already polls once per call, which suffices if `cost` is
                // below `POLL_INTERVAL`.
                let cancellation =
                    if cost >= POLL_INTERVAL { pass.cancellation } else { NEVER_CANCELLED };
                let is_parallel = cost >= MIN_PARALLEL_VALUES;
                self.reduce_residual_blocks(node, is_parallel, cancellation, |buffers, blocks| {
                    request.compute_partial_sums(buffers, blocks)
                })
            }
            ReductionRequest::Finish { scale, .. } => {
                self.reduce_residual_blocks(node, true, pass.cancellation, |buffers, blocks| {
                    measure_final_residuals(buffers, blocks, scale, atom_count)
                })
            }
        }
    }

    /// Encodes the signals of the tree's `leaf`, and sums MOD's moments and usage counts.
    fn accumulate_moments(&self, pass: PassContext<T>, leaf: &Range<usize>) -> Result<PartialSums> {
        let dictionary = self.dictionary.as_ref().expect("prepare_reduction sets the dictionary");
        let PassContext { scale, cancellation, .. } = pass;
        let atoms = dictionary.atoms();
        let mut sums = PartialSums::new(atoms.row_count());
        sums.usage_counts = vec![0.0; atoms.row_count()];
        let mut moments = MomentMatrices::<f64>::zeros(atoms.row_count(), atoms.column_count());
        for (first_row, rows) in self.iter_blocks(leaf) {
            pass.encode_rows(dictionary, rows, &mut |block, codes| {
                let (result, fits) = rayon::join(
                    || moments.accumulate_block(1.0, block, codes, scale, cancellation),
                    || compute_fit_norms(atoms, block, codes, cancellation),
                );
                result?;
                sums.record_fits(first_row, &fits?, scale, T::PRECISION);
                let usage_counts = &mut sums.usage_counts[..];
                codes.supports().iter().for_each(|&atom| usage_counts[usize::from(atom)] += 1.0);
                Ok(())
            })?;
        }
        sums.code_moments = moments.code_moments.into_values();
        sums.signal_moments = moments.signal_moments.into_values();
        Ok(sums)
    }

    /// Yields, for each block of `parts`, its global first row index and its shard row range.
    fn iter_blocks(
        &self,
        parts: &Range<usize>,
    ) -> impl ExactSizeIterator<Item = (usize, Range<usize>)> + use<T> {
        let partition = self.partition;
        let shard_start =
            partition.compute_row_range(partition.compute_block_range(&self.part_range)).start;
        partition.compute_block_range(parts).map(move |block| {
            let rows = partition.compute_row_range(block..block + 1);
            (rows.start, rows.start - shard_start..rows.end - shard_start)
        })
    }

    fn reduce_residual_blocks(
        &mut self,
        node: Range<usize>,
        is_parallel: bool,
        cancellation: &dyn Cancellation,
        sum_part: impl Fn(&RefitBuffers<T>, &mut [ResidualBlock<T>]) -> PartialSums + Sync,
    ) -> Result<PartialSums> {
        let Range { start, end } = self.partition.compute_block_range(&node);
        let shard_start = self.partition.compute_block_range(&self.part_range).start;
        let blocks = &mut self.residual_blocks[start - shard_start..end - shard_start];
        reduce_subtree(&self.partition, node, blocks, is_parallel, &|blocks| {
            cancellation.check_cancelled()?;
            Ok(sum_part(&self.refit_buffers, blocks))
        })
    }
}

/// Calls `sum_part` on the blocks of each leaf below `node`, and merges the results pairwise.
fn reduce_subtree<T: Real>(
    partition: &ReductionPartition,
    node: Range<usize>,
    blocks: &mut [ResidualBlock<T>],
    is_parallel: bool,
    sum_part: &(impl Fn(&mut [ResidualBlock<T>]) -> Result<PartialSums> + Sync),
) -> Result<PartialSums> {
    if node.len() == 1 {
        return sum_part(blocks);
    }
    let [left, right] = split_node(&node);
    let (left_blocks, right_blocks) =
        blocks.split_at_mut(partition.compute_block_range(&left).len());
    let left = || reduce_subtree(partition, left, left_blocks, is_parallel, sum_part);
    let right = || reduce_subtree(partition, right, right_blocks, is_parallel, sum_part);
    let (left, right) = if is_parallel { rayon::join(left, right) } else { (left(), right()) };
    Ok(left?.merge_sums(right?, T::PRECISION))
}

fn deserialize_dictionary<T: Real>(
    atoms: &[f64],
    signals: &dyn SignalSource<T>,
) -> Result<Dictionary<T>> {
    Ok(Dictionary::from_unit_atoms(MatrixRef::new(atoms, signals.signal_length())?.cast()))
}
