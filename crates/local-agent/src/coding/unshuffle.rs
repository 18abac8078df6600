//! Restores the order and the signs of shuffled codes.

use std::iter;

use rayon::prelude::*;
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::protocol;
use shared::pursuit::{Codes, synthesize};

use crate::Result;
use crate::crypto::ShufflePartitioning;
use crate::storage::codes::EncodedPartition;

/// Inverts the shuffle of one partition. Returns the partition's code blocks, grouped by input.
pub fn unshuffle_partition<T: Real>(
    partitioning: &ShufflePartitioning,
    partition_index: usize,
    (shuffle, codes): &EncodedPartition<T>,
    signal_length: usize,
) -> Vec<Vec<Codes<T>>> {
    let positions = shuffle.invert_permutation();
    let mut remaining = positions.as_slice();
    let unshuffle_range = |range: std::ops::Range<usize>| {
        let (indices, rest) = remaining.split_at(range.len());
        remaining = rest;
        let blocks =
            indices.par_chunks(protocol::compute_rows_per_chunk(signal_length, T::PRECISION));
        blocks.map(|indices| shuffle.unshuffle_codes(codes, indices)).collect()
    };
    partitioning.iter_input_ranges(partition_index).map(unshuffle_range).collect()
}

/// Returns each input's unshuffled codes, in blocks.
pub fn group_codes_by_input<T: Real>(
    partitioning: &ShufflePartitioning,
    partitions: impl Iterator<Item = Result<EncodedPartition<T>>>,
    signal_length: usize,
) -> Result<Vec<Vec<Codes<T>>>> {
    let mut inputs = vec![Vec::new(); partitioning.input_count()];
    for (partition_index, shuffled) in partitions.enumerate() {
        let input_blocks =
            unshuffle_partition(partitioning, partition_index, &shuffled?, signal_length);
        iter::zip(&mut inputs, input_blocks).for_each(|(input, blocks)| input.extend(blocks));
    }
    Ok(inputs)
}

pub fn concatenate_codes<T: Real>(inputs: Vec<Vec<Codes<T>>>) -> Codes<T> {
    let blocks = || inputs.iter().flatten();
    let entry_count = blocks().map(|block| block.supports().len()).sum();
    let mut codes = Codes::with_capacity(blocks().map(Codes::len).sum(), entry_count);
    inputs.into_iter().flatten().for_each(|block| codes.append(&block));
    codes
}

/// Yields the reconstructed rows of each block of codes.
pub fn synthesize_blocks<'a, T: Real>(
    atoms: MatrixRef<'a, T>,
    blocks: Vec<Vec<Codes<T>>>,
) -> impl Iterator<Item = Result<Matrix<T>>> + 'a {
    blocks.into_iter().flatten().map(move |block| Ok(synthesize(atoms, &block)))
}
