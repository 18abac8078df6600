//! Reads the inputs of one call as plaintext shuffle partitions, one at a time.

use std::sync::Arc;

use rayon::prelude::*;
use shared::linalg::{AlignedBuffer, Matrix, MatrixRef, Real, find_max_magnitude};
use shared::{Cancellation, protocol};
use signals::{Input, InputLayout, SignalReader, SignalTransform, Spool};

use crate::crypto::{Digest, Dither, HashSubtree, ShufflePartitioning};
use crate::error::{InputError, Result};

pub struct PartitionReader<'a, T> {
    source: RowSource<'a>,
    pub partitioning: ShufflePartitioning,
    /// The single input's in-memory rows, which partitions borrow as slices, or `None` if the rows
    /// must be copied into `values`.
    borrowed_rows: Option<MatrixRef<'a, T>>,
    /// The buffer for the loaded partition, unused if `borrowed_rows` is `Some`. Huge pages and
    /// cache-line alignment speed up the shuffle's random reads.
    values: AlignedBuffer<T>,
    signal_length: usize,
    loaded_partition: Option<(usize, Digest)>,
    /// The largest magnitude in the partitions read so far.
    pub max_magnitude: f64,
    /// The dither added to each row. It must not change after the first partition is read.
    pub dither: Dither,
}

enum RowSource<'a> {
    Single(Arc<SignalReader<'a>>),
    /// Multiple inputs, each decoded once into `spool`, because every partition contains rows from
    /// every input.
    Spooled {
        layouts: Vec<InputLayout>,
        spool: Spool,
    },
}

impl<'a, T: Real> PartitionReader<'a, T> {
    pub fn new(
        inputs: &'a [Input<'a>],
        transform: SignalTransform,
        partitioning: ShufflePartitioning,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        let source = match inputs {
            [input] => RowSource::Single(Arc::new(input.create_reader(transform)?)),
            _ => spool_inputs::<T>(inputs, transform, &partitioning, cancellation)?,
        };
        Ok(Self {
            borrowed_rows: source.get_single_reader().and_then(|reader| reader.try_borrow_rows()),
            source,
            partitioning,
            values: AlignedBuffer::zeros(0),
            signal_length: transform.get_signal_length(),
            loaded_partition: None,
            max_magnitude: 0.0,
            dither: if transform.is_oriented() { Dither::DEFAULT } else { Dither::NONE },
        })
    }

    pub fn collect_layouts(&self) -> Vec<&InputLayout> {
        match &self.source {
            RowSource::Single(reader) => vec![reader.layout()],
            RowSource::Spooled { layouts, .. } => layouts.iter().collect(),
        }
    }

    /// Returns the input's reader, or `None` if there are several inputs.
    pub fn get_single_reader(&self) -> Option<&Arc<SignalReader<'a>>> {
        self.source.get_single_reader()
    }

    /// Returns the unshuffled plaintext rows of the partition `index`, and their digest.
    pub fn read_cached_partition(&mut self, index: usize) -> Result<(MatrixRef<'_, T>, Digest)> {
        let digest = match self.loaded_partition.take() {
            Some((loaded_index, digest)) if loaded_index == index => digest,
            _ => self.load_partition(index)?,
        };
        self.loaded_partition = Some((index, digest));
        Ok((self.get_partition_rows(index)?, digest))
    }

    fn get_partition_rows(&self, index: usize) -> Result<MatrixRef<'_, T>> {
        let range = self.partitioning.get_partition_range(index);
        if let Some(rows) = self.borrowed_rows {
            return Ok(rows.slice_rows(range));
        }
        Ok(MatrixRef::new(&self.values[..range.len() * self.signal_length], self.signal_length)?)
    }

    fn load_partition(&mut self, index: usize) -> Result<Digest> {
        let range = self.partitioning.get_partition_range(index);
        let borrowed_rows = self.borrowed_rows.map(|rows| rows.slice_rows(range));
        let statistics = match borrowed_rows.map(|rows| self.compute_statistics(rows)) {
            Some(Ok(statistics)) => statistics,
            // Invalid borrowed rows are also reread, because the error of `read_partition` includes
            // the row index.
            _ => self.read_partition(index)?,
        };
        self.max_magnitude = self.max_magnitude.max(statistics.max_magnitude);
        // A rotation can concentrate a signal's norm in one value.
        let max_norm = self.max_magnitude * (self.signal_length as f64).sqrt();
        if !T::from_f64(2.0 * max_norm).to_f64().is_finite() {
            let magnitude = self.max_magnitude;
            return Err(InputError::ValueTooLarge { magnitude, precision: T::PRECISION }.into());
        }
        Ok(Digest::from_subtrees(self.get_partition_rows(index)?.values(), &statistics.subtrees))
    }

    /// Copies the partition `index` into `values`, and adds the dither.
    fn read_partition(&mut self, index: usize) -> Result<BlockStatistics> {
        let signal_length = self.signal_length;
        let rows_per_block = self.compute_rows_per_block();
        let values_per_block = rows_per_block * signal_length;
        let value_count = self.partitioning.get_partition_range(index).len() * signal_length;
        if self.values.len() < value_count {
            self.values = AlignedBuffer::allocate_prefaulted_zeros(value_count);
        }
        let sample_scales: Vec<f64> =
            self.collect_layouts().iter().map(|layout| layout.get_sample_scale()).collect();
        let mut blocks = Vec::new();
        let mut unfilled = &mut self.values[..value_count];
        for (input_index, range) in self.partitioning.iter_input_ranges(index).enumerate() {
            let value_offsets = (value_count - unfilled.len()..).step_by(values_per_block);
            let (values, rest) = unfilled.split_at_mut(range.len() * signal_length);
            let first_row = self.partitioning.get_input_range(input_index).start + range.start;
            let offsets = (first_row..).step_by(rows_per_block).zip(value_offsets);
            let input_blocks = offsets.zip(values.chunks_mut(values_per_block));
            blocks.extend(input_blocks.map(|block| (sample_scales[input_index], block)));
            unfilled = rest;
        }
        let blocks =
            blocks.into_par_iter().map(|(sample_scale, ((first_row, value_offset), block))| {
                self.source.read_rows(first_row, signal_length, block)?;
                self.dither.add_noise(block, signal_length, sample_scale);
                BlockStatistics::from_block(block, value_offset)
            });
        BlockStatistics::merge_blocks(blocks)
    }

    fn compute_statistics(&self, rows: MatrixRef<T>) -> Result<BlockStatistics> {
        let block_size = self.compute_rows_per_block() * self.signal_length;
        let blocks = rows.values().par_chunks(block_size).enumerate();
        BlockStatistics::merge_blocks(
            blocks.map(|(index, block)| BlockStatistics::from_block(block, index * block_size)),
        )
    }

    /// Returns the number of rows per block. A block is small enough to stay in cache until its
    /// statistics are computed.
    fn compute_rows_per_block(&self) -> usize {
        protocol::compute_rows_per_chunk(self.signal_length, T::PRECISION).div_ceil(4)
    }
}

/// The largest magnitude and the hash subtrees of one or more blocks. Both are computed for a whole
/// partition before any row is encrypted.
#[derive(Default)]
struct BlockStatistics {
    max_magnitude: f64,
    subtrees: Vec<HashSubtree>,
}

impl BlockStatistics {
    /// Computes the statistics of `block`, which starts at index `value_offset` of its partition.
    fn from_block<T: Real>(block: &[T], value_offset: usize) -> Result<Self> {
        let max_magnitude = find_max_magnitude(MatrixRef::new(block, 1)?)?;
        Ok(Self { max_magnitude, subtrees: HashSubtree::hash_block(block, value_offset) })
    }

    fn merge_blocks(blocks: impl IndexedParallelIterator<Item = Result<Self>>) -> Result<Self> {
        let mut merged = Self::default();
        // Blocks are merged in input order, so that the earliest error is returned.
        for block in blocks.collect::<Vec<_>>() {
            let Self { max_magnitude, subtrees } = block?;
            merged.max_magnitude = merged.max_magnitude.max(max_magnitude);
            merged.subtrees.extend(subtrees);
        }
        Ok(merged)
    }
}

impl<'a> RowSource<'a> {
    fn get_single_reader(&self) -> Option<&Arc<SignalReader<'a>>> {
        if let Self::Single(reader) = self { Some(reader) } else { None }
    }

    /// Fills `output` with consecutive rows starting at `first_row`, which is an index into the
    /// concatenated inputs.
    fn read_rows<T: Real>(
        &self,
        first_row: usize,
        signal_length: usize,
        output: &mut [T],
    ) -> Result<()> {
        let offset = compute_byte_offset::<T>(first_row, signal_length);
        Ok(match self {
            Self::Single(reader) => reader.read_rows(first_row, output),
            Self::Spooled { spool, .. } => {
                spool.read_bytes_at(offset, bytemuck::cast_slice_mut(output))
            }
        }?)
    }
}

fn spool_inputs<T: Real>(
    inputs: &[Input],
    transform: SignalTransform,
    partitioning: &ShufflePartitioning,
    cancellation: &dyn Cancellation,
) -> Result<RowSource<'static>> {
    let signal_length = transform.get_signal_length();
    let rows_per_block = protocol::compute_rows_per_chunk(signal_length, T::PRECISION);
    let spool = Spool::default();
    let spool_input = |(index, input): (usize, &Input)| {
        let reader = input.create_reader(transform)?;
        let range = partitioning.get_input_range(index);
        let mut block = Matrix::<T>::zeros(0, signal_length);
        for first_row in (0..range.len()).step_by(rows_per_block) {
            cancellation.check_cancelled()?;
            block.resize_rows(rows_per_block.min(range.len() - first_row));
            reader.read_rows(first_row, block.values_mut())?;
            let offset = compute_byte_offset::<T>(range.start + first_row, signal_length);
            spool.write_bytes_at(offset, bytemuck::cast_slice(block.values()))?;
        }
        Ok(reader.layout().clone())
    };
    let layouts = inputs.par_iter().enumerate().map(spool_input).collect::<Result<_>>()?;
    Ok(RowSource::Spooled { layouts, spool })
}

fn compute_byte_offset<T>(row_index: usize, signal_length: usize) -> u64 {
    row_index as u64 * (signal_length * size_of::<T>()) as u64
}
