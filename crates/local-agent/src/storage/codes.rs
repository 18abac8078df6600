//! A codes file: the inputs' layouts, then each partition's shuffle seed and its codes in shuffled
//! order. Every section is sealed.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use shared::linalg::{Precision, Real};
use shared::protocol;
use shared::pursuit::{AtomIndex, Codes};
use signals::InputLayout;

use super::container::{ContainerReader, ContainerWriter, serialize_to_bytes};
use super::{FileKind, UnlockedModel};
use crate::crypto::{Sealer, Shuffle, ShufflePartitioning};
use crate::error::{CorruptionError, Result};

/// A partition's shuffle, and its codes in shuffled order.
pub type EncodedPartition<T> = (Arc<Shuffle>, Codes<T>);

pub struct CodesWriter<W> {
    writer: ContainerWriter<W>,
    sealer: Sealer,
}

impl<W: Write> CodesWriter<W> {
    pub fn new(
        sink: W,
        path: &Path,
        model: &UnlockedModel,
        precision: Precision,
        layouts: &[&InputLayout],
    ) -> Result<Self> {
        let sealer = model.caller_key.create_sealer();
        let mut writer = ContainerWriter::new(sink, path, model.create_header(FileKind::Codes))?;
        writer.write_sealed_section(&sealer, serialize_to_bytes(&(precision, layouts))?)?;
        Ok(Self { writer, sealer })
    }

    pub fn begin_partition(&mut self, shuffle: &Shuffle) -> Result<()> {
        self.writer.write_sealed_section(&self.sealer, serialize_to_bytes(shuffle.seed())?)
    }

    /// Appends `codes` to the current partition.
    pub fn write_block<T: Real>(&mut self, codes: &Codes<T>) -> Result<()> {
        self.writer.write_sealed_section(&self.sealer, serialize_block(codes))
    }

    pub fn finish(self) -> Result<W> {
        self.writer.finish()
    }
}

pub struct CodesReader<R> {
    reader: ContainerReader<R>,
    sealer: Sealer,
    atom_count: usize,
    precision: Precision,
    partitioning: ShufflePartitioning,
}

impl<R: Read> CodesReader<R> {
    /// Checks the key and the model, and reads the layout of each input.
    pub fn new(
        reader: ContainerReader<R>,
        model: &UnlockedModel,
    ) -> Result<(Self, Vec<InputLayout>)> {
        let mut reader = reader.require_kind(FileKind::Codes)?;
        let sealer = model.resolve_file_key(&reader)?.create_sealer();
        let (precision, layouts): (Precision, Vec<InputLayout>) =
            reader.deserialize_sealed_section(&sealer)?;
        for layout in &layouts {
            layout
                .check_transform(model.parameters.transform)
                .map_err(|error| reader.create_corruption_error(Box::new(error)))?;
        }
        let row_bytes =
            model.parameters.transform.get_signal_length() * precision.get_value_bytes();
        let partitioning =
            ShufflePartitioning::new(layouts.iter().map(InputLayout::count_signals), row_bytes);
        if partitioning.partition_count() == 0 {
            return Err(reader.create_corruption_error(CorruptionError::Invalid("signal count")));
        }
        let atom_count = model.public.atoms().row_count();
        Ok((Self { reader, sealer, atom_count, precision, partitioning }, layouts))
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn partitioning(&self) -> &ShufflePartitioning {
        &self.partitioning
    }

    /// Yields each partition in order. The last item is `Ok` only if the whole file is valid.
    pub fn into_partitions<T: Real>(mut self) -> impl Iterator<Item = Result<EncodedPartition<T>>> {
        (0..self.partitioning.partition_count()).map(move |index| self.read_partition(index))
    }

    fn read_partition<T: Real>(&mut self, index: usize) -> Result<EncodedPartition<T>> {
        let row_count = self.partitioning.get_partition_range(index).len();
        let seed = self.reader.deserialize_sealed_section(&self.sealer)?;
        let mut codes = Codes::default();
        while codes.len() < row_count {
            let section = self.reader.read_sealed_section(&self.sealer)?;
            let block = parse_block(&section, self.atom_count)
                .filter(|block| (1..=row_count - codes.len()).contains(&block.len()));
            codes.append(&block.ok_or_else(|| {
                self.reader.create_corruption_error(CorruptionError::Invalid("block of codes"))
            })?);
        }
        if index + 1 == self.partitioning.partition_count() {
            self.reader.finish()?;
        }
        Ok((Arc::new(Shuffle::new(seed, row_count as u32)), codes))
    }
}

/// Serializes `codes`, with spare capacity so that the result can be sealed without reallocation.
pub fn serialize_block<T: Real>(codes: &Codes<T>) -> Vec<u8> {
    let support_sizes = codes.to_support_sizes();
    let parts: [&[u8]; 4] = [
        &(codes.len() as u32).to_le_bytes(),
        bytemuck::cast_slice(&support_sizes),
        bytemuck::cast_slice(codes.supports()),
        bytemuck::cast_slice(codes.coefficients()),
    ];
    let size: usize = parts.iter().map(|part| part.len()).sum();
    let mut section = Vec::with_capacity(size + Sealer::OVERHEAD_BYTES);
    parts.iter().for_each(|part| section.extend_from_slice(part));
    section
}

pub fn parse_block<T: Real>(section: &[u8], atom_count: usize) -> Option<Codes<T>> {
    let (signal_count, rest) = section.split_first_chunk()?;
    let signal_count = u32::from_le_bytes(*signal_count) as usize;
    let (support_sizes, rest) =
        rest.split_at_checked(signal_count.checked_mul(size_of::<u16>())?)?;
    let entry_count = rest.len() / (size_of::<AtomIndex>() + size_of::<T>());
    let (supports, coefficients) = rest.split_at(entry_count * size_of::<AtomIndex>());
    Codes::from_parts(
        &protocol::decode_values(support_sizes).ok()?,
        protocol::decode_values(supports).ok()?.into_owned(),
        protocol::decode_values(coefficients).ok()?.into_owned(),
        atom_count,
    )
    .ok()
}
