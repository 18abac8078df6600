//! Encrypts the shuffle partitions of one call into chunks for training or encoding.

use std::iter;
use std::sync::Arc;

use shared::linalg::{MatrixRef, Precision, Real};
use shared::{Cancellation, protocol};
use signals::{Input, InputLayout, SignalTransform};

use super::partition_reader::PartitionReader;
use crate::crypto::{Digest, EncryptedMatrix, ModelCipher, Shuffle, ShufflePartitioning};
use crate::error::{InputError, Result};

/// Returns the lowest precision that represents every input exactly.
pub fn select_precision(inputs: &[Input]) -> Precision {
    inputs.iter().map(Input::get_precision).max().unwrap_or(Precision::F32)
}

/// Assigns the inputs' rows to shuffle partitions. Reads only the inputs' shapes.
pub fn partition_inputs(
    inputs: &[Input],
    transform: SignalTransform,
    precision: Precision,
) -> Result<ShufflePartitioning> {
    let row_counts =
        inputs.iter().map(|input| input.count_signals(transform)).collect::<Result<Vec<_>, _>>()?;
    if row_counts.iter().all(|&count| count == 0) {
        return Err(InputError::NoSignals.into());
    }
    Ok(ShufflePartitioning::new(
        row_counts,
        transform.get_signal_length() * precision.get_value_bytes(),
    ))
}

/// Returns the number of rows sampled from the first `row_count` rows: `row_count` × `fraction`,
/// rounded.
pub fn count_sampled_rows(row_count: usize, fraction: f64) -> usize {
    (row_count as f64 * fraction).round() as usize
}

/// The location of an encrypted chunk in its shuffle partition.
#[derive(Clone)]
pub struct ChunkPosition {
    pub shuffle: Arc<Shuffle>,
    /// The shuffled index of the chunk's first row.
    pub first_row_index: usize,
}

pub struct EncryptionPipeline<'a, T> {
    pub reader: PartitionReader<'a, T>,
}

impl<'a, T: Real> EncryptionPipeline<'a, T> {
    pub fn new(
        inputs: &'a [Input<'a>],
        transform: SignalTransform,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        let partitioning = partition_inputs(inputs, transform, T::PRECISION)?;
        Ok(Self { reader: PartitionReader::new(inputs, transform, partitioning, cancellation)? })
    }

    pub fn partitioning(&self) -> &ShufflePartitioning {
        &self.reader.partitioning
    }

    pub fn collect_layouts(&self) -> Vec<&InputLayout> {
        self.reader.collect_layouts()
    }

    pub fn read_partition(&mut self, index: usize) -> Result<(MatrixRef<'_, T>, Digest)> {
        self.reader.read_cached_partition(index)
    }

    /// Yields the ciphertext of the first `fraction` of each shuffled partition, in chunks.
    pub fn encrypt_chunks(
        &mut self,
        cipher: &ModelCipher,
        fraction: f64,
        cancellation: &dyn Cancellation,
    ) -> Result<impl Iterator<Item = Result<(ChunkPosition, EncryptedMatrix<T>)>>> {
        let encryptor = cipher.create_encryptor::<T>(cancellation)?;
        let mut partition_index = 0;
        let mut next_position = None::<ChunkPosition>;
        let mut encrypt_next_chunk = move || {
            while partition_index < self.partitioning().partition_count() {
                cancellation.check_cancelled()?;
                let range = self.partitioning().get_partition_range(partition_index);
                let sampled_count = count_sampled_rows(range.end, fraction)
                    - count_sampled_rows(range.start, fraction);
                let (rows, digest) = self.read_partition(partition_index)?;
                let position = next_position.take().unwrap_or_else(|| {
                    let shuffle =
                        cipher.derive_shuffle(partition_index, digest, range.len() as u32);
                    ChunkPosition { shuffle: Arc::new(shuffle), first_row_index: 0 }
                });
                let chunk_rows =
                    protocol::compute_rows_per_chunk(rows.column_count(), T::PRECISION);
                let start = position.first_row_index;
                let end = sampled_count.min(start + chunk_rows);
                if start < end {
                    let chunk = encryptor.encrypt_rows(rows, &position.shuffle, start..end);
                    next_position =
                        Some(ChunkPosition { first_row_index: end, ..position.clone() });
                    return Ok(Some((position, chunk)));
                }
                partition_index += 1;
            }
            Ok(None)
        };
        Ok(iter::from_fn(move || encrypt_next_chunk().transpose()))
    }
}
