use std::ops::Range;

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use blake3::{CHUNK_LEN, Hasher};
use bytemuck::Pod;

/// The BLAKE3 hash of plaintext. It is used only as an input to a keyed derivation.
#[derive(Clone, Copy)]
pub struct Digest(pub(super) [u8; 32]);

/// A node of BLAKE3's Merkle tree, which allows hashing a block while it is in cache.
///
/// On two AVX2 cores, copying and hashing 64 MiB this way takes 14.3 ms, against 16.9 ms with a
/// separate hashing pass (medians of 21 alternating runs).
pub struct HashSubtree {
    byte_range: Range<usize>,
    chaining_value: ChainingValue,
}

impl Digest {
    pub fn from_values<T: Pod>(values: &[T]) -> Self {
        // The minimum input size for parallel hashing. Below it, scheduling overhead dominates.
        const MIN_PARALLEL_BYTES: usize = 1 << 20;
        let bytes: &[u8] = bytemuck::cast_slice(values);
        Self(match bytes.len() {
            ..MIN_PARALLEL_BYTES => blake3::hash(bytes).into(),
            _ => Hasher::new().update_rayon(bytes).finalize().into(),
        })
    }

    /// Like [`Self::from_values`], but hashes only the bytes outside the sorted `subtrees`.
    pub fn from_subtrees<T: Pod>(values: &[T], subtrees: &[HashSubtree]) -> Self {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        if bytes.len() <= CHUNK_LEN || subtrees.len() < 2 {
            return Self::from_values(values);
        }
        let [left, right] = hash_children(bytes, 0..bytes.len(), subtrees);
        Self(hazmat::merge_subtrees_root(&left, &right, Mode::Hash).into())
    }
}

impl HashSubtree {
    /// Returns the maximal subtrees within `block`, whose first value has the index `value_offset`.
    pub fn hash_block<T: Pod>(block: &[T], value_offset: usize) -> Vec<Self> {
        let bytes = bytemuck::cast_slice::<T, u8>(block);
        let offset = value_offset * size_of::<T>();
        let mut start = offset.next_multiple_of(CHUNK_LEN);
        let end = offset + bytes.len();
        let mut subtrees = Vec::new();
        while start + CHUNK_LEN <= end {
            // A subtree's size is a power of two that divides its start.
            let size = 1 << (end - start).ilog2().min(start.trailing_zeros());
            let chaining_value = hash_subtree(&bytes[start - offset..][..size], start);
            subtrees.push(Self { byte_range: start..start + size, chaining_value });
            start += size;
        }
        subtrees
    }
}

/// Returns the two children of the node that covers `range`.
fn hash_children(
    bytes: &[u8],
    range: Range<usize>,
    subtrees: &[HashSubtree],
) -> [ChainingValue; 2] {
    let middle = range.start + hazmat::left_subtree_len(range.len() as u64) as usize;
    let (left, right) =
        subtrees.split_at(subtrees.partition_point(|node| node.byte_range.start < middle));
    [(range.start..middle, left), (middle..range.end, right)].map(
        |(range, subtrees)| match subtrees {
            [] => hash_subtree(&bytes[range.clone()], range.start),
            [subtree] if subtree.byte_range == range => subtree.chaining_value,
            _ => {
                let [left, right] = hash_children(bytes, range, subtrees);
                hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
            }
        },
    )
}

fn hash_subtree(bytes: &[u8], offset: usize) -> ChainingValue {
    Hasher::new().set_input_offset(offset as u64).update(bytes).finalize_non_root()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtree_digest_matches_blake3_for_any_block_size() {
        for count in [0, 1, 256, 257, 512, 768, 1000, 4096, 5121, 70_001] {
            let values: Vec<u32> = (0..count).collect();
            for block_size in [7, 256, 300, 512, 1024, 3333, 100_000] {
                let blocks = values.chunks(block_size).zip((0..).step_by(block_size));
                let subtrees: Vec<_> = blocks
                    .flat_map(|(block, value_offset)| HashSubtree::hash_block(block, value_offset))
                    .collect();
                let expected = blake3::hash(bytemuck::cast_slice(&values));
                assert_eq!(
                    expected,
                    Digest::from_subtrees(&values, &subtrees).0,
                    "{count} by {block_size}"
                );
            }
        }
    }
}
