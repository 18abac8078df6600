//! The partition of the signals into blocks and parts, which fixes the order of every sum.
//!
//! Blocks are added sequentially within a part, and parts pairwise in a binary tree. The partition
//! depends only on the job's shape, so totals are bit-identical for any thread or worker count.

use std::ops::Range;

use crate::learn::config::{Method, TrainingConfig};
use crate::learn::signal_source::{compute_part_start, count_blocks};

/// The maximum `part_count`, which bounds the reduction tree's depth and the number of partial sums
/// in memory.
const MAX_PARTS: usize = 1024;
/// The minimum number of signals per atom in one MOD part, which amortizes the part's copy of the
/// O(`atom_count`²) moments.
const MIN_MOD_SIGNALS_PER_ATOM: usize = 16;

#[derive(Clone, Copy)]
pub struct ReductionPartition {
    signal_count: usize,
    block_count: usize,
    /// The number of leaves of the reduction tree, which is a power of two.
    pub part_count: usize,
}

impl ReductionPartition {
    pub fn new<T>(config: &TrainingConfig, signal_count: usize, signal_length: usize) -> Self {
        let block_count = count_blocks::<T>(signal_count, signal_length).max(1);
        let max_part_count = match config.method {
            Method::Mod => signal_count / (MIN_MOD_SIGNALS_PER_ATOM * config.atoms),
            _ => block_count,
        };
        let part_count = 1 << block_count.min(max_part_count).clamp(1, MAX_PARTS).ilog2();
        Self { signal_count, block_count, part_count }
    }

    pub fn compute_block_range(self, parts: &Range<usize>) -> Range<usize> {
        let first_block = |part| part * self.block_count / self.part_count;
        first_block(parts.start)..first_block(parts.end)
    }

    pub fn compute_row_range(self, blocks: Range<usize>) -> Range<usize> {
        let first_row = |block| compute_part_start(self.signal_count, self.block_count, block);
        first_row(blocks.start)..first_row(blocks.end)
    }

    /// Returns the maximum row count of any `part_count` consecutive parts.
    pub fn compute_max_row_count(self, part_count: usize) -> usize {
        self.compute_row_range(0..(part_count * self.block_count).div_ceil(self.part_count)).len()
    }
}

/// Returns the children of `node`. A node is identified by the range of parts that it covers.
pub fn split_node(node: &Range<usize>) -> [Range<usize>; 2] {
    let middle = node.start.midpoint(node.end);
    [node.start..middle, middle..node.end]
}

/// Returns the fewest nodes that cover exactly `parts`, in order.
pub fn iter_covering_nodes(mut parts: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let size = 1 << parts.len().checked_ilog2()?.min(parts.start.trailing_zeros());
        parts.start += size;
        Some(parts.start - size..parts.start)
    })
}
