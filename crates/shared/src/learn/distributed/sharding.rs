//! The assignment of signals to workers, and the memory that workers and coordinator need for it.

use std::iter::StepBy;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::partition::{ReductionPartition, iter_covering_nodes};
use crate::learn::config::{Method, TrainingConfig};
use crate::learn::memory::{estimate_partial_sums_bytes, estimate_training_memory};
use crate::learn::signal_source::compute_max_block_rows;
use crate::linalg::Precision;
use crate::with_precision;

/// The approximate number of chunks of parts assigned per worker. More chunks would improve load
/// balance, but each doubling adds a partial sum to the replies.
const CHUNKS_PER_WORKER: usize = 16;

/// The resources that a worker has available for a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerCapacity {
    /// The number of compute threads.
    pub thread_count: usize,
    /// The memory available for training, in bytes.
    pub memory_bytes: u64,
    /// The disk space available for the shard, in bytes.
    pub disk_bytes: u64,
}

/// The division of a job's signals into one shard per worker.
///
/// For K-SVD and MOD, a shard is a contiguous range of rows. For the online method, rows are
/// assigned round-robin, so that every mini-batch is divided among all workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardingPlan {
    /// The job's training configuration.
    pub config: TrainingConfig,
    /// The number of signals in all shards together.
    pub signal_count: usize,
    /// The number of values per signal.
    pub signal_length: usize,
    /// The floating-point type of the signals.
    pub precision: Precision,
    /// The first part index of each shard: worker i has `part_offsets[i]..part_offsets[i + 1]`.
    part_offsets: Vec<usize>,
}

impl ShardingPlan {
    /// Creates a plan that assigns all signals to one worker.
    pub fn new(
        config: TrainingConfig,
        signal_count: usize,
        signal_length: usize,
        precision: Precision,
    ) -> Self {
        let mut plan =
            Self { config, signal_count, signal_length, precision, part_offsets: vec![0] };
        plan.part_offsets.push(plan.build_partition().part_count);
        plan
    }

    /// Returns whether `part_count` exceeds 1, so that the signals can be sharded across workers.
    pub fn is_divisible(&self) -> bool {
        self.build_partition().part_count > 1
    }

    /// Distributes the signals in proportion to thread count, within each worker's memory and disk.
    ///
    /// Returns the new plan and its workers' indices in `capacities`, or `None` if their combined
    /// capacity is insufficient.
    pub fn assign_workers(&self, capacities: &[WorkerCapacity]) -> Option<(Self, Vec<usize>)> {
        let worker_count = capacities.len();
        let can_store = |worker: usize, row_count: usize| {
            let WorkerCapacity { thread_count, memory_bytes, disk_bytes } = capacities[worker];
            (row_count * self.signal_length * self.precision.get_value_bytes()) as u64 <= disk_bytes
                && self.estimate_shard_memory(row_count, thread_count) <= memory_bytes
        };
        if self.is_round_robin() {
            // Shards are equal, so excluding a worker enlarges the shards of the remaining ones.
            let mut selected: Vec<usize> = (0..worker_count.min(self.signal_count)).collect();
            while !selected.is_empty() {
                let row_count = self.signal_count.div_ceil(selected.len());
                match selected.iter().position(|&worker| !can_store(worker, row_count)) {
                    Some(index) => selected.remove(index),
                    None => {
                        return Some((self.with_part_counts(vec![0; selected.len()]), selected));
                    }
                };
            }
            return None;
        }
        let partition = self.build_partition();
        let chunk_count = (CHUNKS_PER_WORKER * worker_count).next_power_of_two();
        let chunk_size = (partition.part_count / chunk_count).max(1);
        let mut part_counts = vec![0; worker_count];
        for _ in 0..partition.part_count / chunk_size {
            let new_size = |worker: usize| part_counts[worker] + chunk_size;
            let load =
                |&worker: &usize| new_size(worker) as f64 / capacities[worker].thread_count as f64;
            let least_loaded = (0..worker_count)
                .filter(|&worker| {
                    can_store(worker, partition.compute_max_row_count(new_size(worker)))
                })
                .min_by(|a, b| load(a).total_cmp(&load(b)))?;
            part_counts[least_loaded] += chunk_size;
        }
        let selected = (0..worker_count).filter(|&worker| part_counts[worker] > 0).collect();
        part_counts.retain(|&part_count| part_count > 0);
        Some((self.with_part_counts(part_counts), selected))
    }

    fn with_part_counts(&self, part_counts: Vec<usize>) -> Self {
        let mut part_offsets = vec![0];
        for (worker, part_count) in part_counts.into_iter().enumerate() {
            part_offsets.push(part_offsets[worker] + part_count);
        }
        Self { part_offsets, ..*self }
    }

    /// The number of workers, each of which has one shard.
    pub fn worker_count(&self) -> usize {
        self.part_offsets.len() - 1
    }

    /// Returns the row indices in the shard of `worker_index`, in the required storage order.
    pub fn iter_worker_rows(&self, worker_index: usize) -> StepBy<Range<usize>> {
        if self.is_round_robin() {
            return (worker_index..self.signal_count).step_by(self.worker_count());
        }
        self.build_partition().compute_row_range(self.get_block_range(worker_index)).step_by(1)
    }

    /// Returns an upper bound on a worker's peak memory, in bytes.
    pub fn estimate_worker_memory(&self, worker_index: usize, thread_count: usize) -> u64 {
        self.estimate_shard_memory(self.iter_worker_rows(worker_index).len(), thread_count)
    }

    /// Returns an upper bound on the coordinator's peak memory, in bytes. It does not grow with
    /// `signal_count`.
    pub fn estimate_coordinator_memory(&self, thread_count: usize) -> u64 {
        let block_rows =
            with_precision!(self.precision, T => compute_max_block_rows::<T>(self.signal_length));
        let node_count = (0..self.worker_count())
            .map(|worker| iter_covering_nodes(self.get_part_range(worker)).count())
            .sum();
        self.estimate_memory(block_rows.min(self.signal_count), node_count, thread_count)
    }

    fn estimate_shard_memory(&self, row_count: usize, thread_count: usize) -> u64 {
        // Consecutive chunks are covered by at most two nodes per tree level above the chunks.
        let level_count = (2 * CHUNKS_PER_WORKER).min(self.build_partition().part_count).ilog2();
        self.estimate_memory(row_count, 2 * level_count as usize + 1, thread_count)
    }

    /// Returns the memory, in bytes, for training on `row_count` rows and transferring the partial
    /// sums of `node_count` nodes.
    fn estimate_memory(&self, row_count: usize, node_count: usize, thread_count: usize) -> u64 {
        let Self { config, signal_length, precision, .. } = *self;
        // Each node needs one `PartialSums` and its serialized copy, which is up to twice as large.
        let transfer = 3.0 * node_count as f64 * estimate_partial_sums_bytes(config, signal_length);
        estimate_training_memory(config, row_count, signal_length, precision, thread_count)
            .saturating_add(transfer as u64)
    }

    pub(crate) fn is_round_robin(&self) -> bool {
        self.config.method == Method::Online
    }

    pub(super) fn get_part_range(&self, worker_index: usize) -> Range<usize> {
        self.part_offsets[worker_index]..self.part_offsets[worker_index + 1]
    }

    fn get_block_range(&self, worker_index: usize) -> Range<usize> {
        self.build_partition().compute_block_range(&self.get_part_range(worker_index))
    }

    pub(super) fn compute_max_block_count(&self) -> usize {
        (0..self.worker_count()).map(|worker| self.get_block_range(worker).len()).max().unwrap_or(0)
    }

    fn build_partition(&self) -> ReductionPartition {
        let Self { config, signal_count, signal_length, precision, .. } = *self;
        with_precision!(precision, T => ReductionPartition::new::<T>(&config, signal_count, signal_length))
    }
}
