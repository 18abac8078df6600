//! Decodes a codes, encrypted or compressed file. Each input's rows are passed to an `InputSink`,
//! which writes a file, writes into a directory, or reconstructs the input in memory.

use std::io::Read;
use std::iter;
use std::path::{Path, PathBuf};

use output::DirectoryWriter;
use rayon::iter::Either;
use rayon::prelude::*;
use shared::linalg::{Matrix, Precision, Real};
use shared::{Cancellation, NEVER_CANCELLED, with_precision};
use signals::{DecodedInput, InputLayout, OutputPathAllocator};

use super::spooled_codes::SpooledCodes;
use super::unshuffle::{synthesize_blocks, unshuffle_partition};
use crate::compression::InputSequenceReader;
use crate::storage::codes::CodesReader;
use crate::storage::container::ContainerReader;
use crate::storage::{Destination, FileKind, OutputKind, UnlockedModel};
use crate::{Error, Result};

/// Decodes the file at `path` to `output`, and returns the paths written.
pub fn decode_to_files(
    model: &UnlockedModel,
    path: &Path,
    output: &Destination,
) -> Result<Vec<PathBuf>> {
    let file = EncodedFile::new(ContainerReader::open(path)?, model)?;
    if file.count_inputs() == 1 && is_file_destination(output) {
        if let EncodedFile::Codes(_, layouts) = &file {
            // Reports a conflict before the rotation is derived, which can take seconds.
            output.check_file_writable(OutputKind::Decoded { original_name: layouts[0].name() })?;
        }
        return file.decode_inputs(model, &FileSink(output), NEVER_CANCELLED);
    }
    output.write_directory(OutputKind::DecodedDirectory, |directory| {
        file.decode_inputs(model, &DirectorySink(directory, output.path()), NEVER_CANCELLED)
    })
}

pub fn decode_to_memory(
    model: &UnlockedModel,
    bytes: &[u8],
    cancellation: &dyn Cancellation,
) -> Result<Vec<DecodedInput>> {
    let file = EncodedFile::new(ContainerReader::new(bytes, "the file")?, model)?;
    file.decode_inputs(model, &MemorySink(cancellation), cancellation)
}

fn is_file_destination(output: &Destination) -> bool {
    let path = output.path();
    let has_trailing_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let is_named_file = path.extension().is_some() && !has_trailing_slash;
    path.metadata().map_or(is_named_file, |metadata| !metadata.is_dir())
}

enum EncodedFile<R> {
    Codes(CodesReader<R>, Vec<InputLayout>),
    /// An encrypted or compressed file, which stores its inputs sequentially.
    Sequential(InputSequenceReader<R>),
}

impl<R: Read> EncodedFile<R> {
    fn new(reader: ContainerReader<R>, model: &UnlockedModel) -> Result<Self> {
        if matches!(reader.header().kind, FileKind::Encrypted | FileKind::Compressed) {
            return InputSequenceReader::new(reader, model).map(Self::Sequential);
        }
        CodesReader::new(reader, model).map(|(reader, layouts)| Self::Codes(reader, layouts))
    }

    fn count_inputs(&self) -> usize {
        match self {
            Self::Codes(_, layouts) => layouts.len(),
            Self::Sequential(sequence) => sequence.input_count,
        }
    }

    fn decode_inputs<S: InputSink>(
        self,
        model: &UnlockedModel,
        sink: &S,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<S::Output>> {
        match self {
            Self::Codes(reader, layouts) => with_precision!(reader.precision(), T => {
                decode_codes::<T, S>(reader, &layouts, model, sink, cancellation)
            }),
            Self::Sequential(sequence) => {
                let mut names = OutputPathAllocator::default();
                sequence.map_inputs(model, cancellation, |input| {
                    let name = names.assign_path(&input.layout);
                    with_precision!(if S::IS_IN_MEMORY { Precision::F32 } else { input.precision }, T => {
                        sink.write_input(&name, &input.layout, &mut input.decode_blocks::<T>())
                    })
                })
            }
        }
    }
}

/// Decodes a codes file into `sink`, with one shuffle partition in memory at a time. Every
/// partition has rows of every input, so the codes of multiple inputs are spooled first.
fn decode_codes<T: Real, S: InputSink>(
    reader: CodesReader<impl Read>,
    layouts: &[InputLayout],
    model: &UnlockedModel,
    sink: &S,
    cancellation: &dyn Cancellation,
) -> Result<Vec<S::Output>> {
    let atoms = model.decrypt_atoms(cancellation)?.cast::<T>();
    let mut allocator = OutputPathAllocator::default();
    let names: Vec<_> = layouts.iter().map(|layout| allocator.assign_path(layout)).collect();
    let partitioning = reader.partitioning().clone();
    let mut partitions = reader.into_partitions::<T>().enumerate().map(|(index, partition)| {
        cancellation.check_cancelled()?;
        Ok(unshuffle_partition(&partitioning, index, &partition?, atoms.column_count()))
    });
    if let [layout] = layouts {
        let mut blocks = partitions.flat_map(|codes| match codes {
            Ok(codes) => Either::Left(synthesize_blocks(atoms.view(), codes)),
            Err(error) => Either::Right(iter::once(Err(error))),
        });
        return Ok(vec![sink.write_input(&names[0], layout, &mut blocks)?]);
    }
    if S::IS_IN_MEMORY {
        let mut inputs = vec![Vec::new(); layouts.len()];
        for codes in partitions {
            iter::zip(&mut inputs, codes?).for_each(|(input, blocks)| input.push(blocks));
        }
        let decode_input = |((name, layout), codes): ((&PathBuf, _), _)| {
            sink.write_input(name, layout, &mut synthesize_blocks(atoms.view(), codes))
        };
        return names.iter().zip(layouts).zip(inputs).map(decode_input).collect();
    }
    let mut spool = SpooledCodes::new(layouts.len());
    partitions.try_for_each(|codes| spool.push_partition(codes?))?;
    let decode_input = |(index, (name, layout)): (usize, (&PathBuf, _))| {
        sink.write_input(name, layout, &mut spool.synthesize_rows(index, atoms.view()))
    };
    names.par_iter().zip(layouts).enumerate().map(decode_input).collect()
}

/// An iterator over the blocks of one input's rows, in order.
type RowBlockIterator<'a, T> = &'a mut dyn Iterator<Item = Result<Matrix<T>>>;

trait InputSink: Sync {
    type Output: Send;
    /// Whether the sink must not use temporary files. If `true`, decompression also uses f32, the
    /// precision in which rate control measures the error.
    const IS_IN_MEMORY: bool = false;

    /// Writes one decoded input. `name` is a relative path that is unique among the file's inputs.
    fn write_input<T: Real>(
        &self,
        name: &Path,
        layout: &InputLayout,
        blocks: RowBlockIterator<T>,
    ) -> Result<Self::Output>;
}

struct FileSink<'a>(&'a Destination);

impl InputSink for FileSink<'_> {
    type Output = PathBuf;

    fn write_input<T: Real>(
        &self,
        _: &Path,
        layout: &InputLayout,
        blocks: RowBlockIterator<T>,
    ) -> Result<PathBuf> {
        let kind = OutputKind::Decoded { original_name: layout.name() };
        self.0.write_file(kind, |file| layout.write_file(blocks, file))?;
        Ok(self.0.path().into())
    }
}

/// A staged directory and its final path.
struct DirectorySink<'a, 'w>(&'a DirectoryWriter<'w, Error>, &'a Path);

impl InputSink for DirectorySink<'_, '_> {
    type Output = PathBuf;

    fn write_input<T: Real>(
        &self,
        name: &Path,
        layout: &InputLayout,
        blocks: RowBlockIterator<T>,
    ) -> Result<PathBuf> {
        self.0.write_file(name, |file| layout.write_file(blocks, file))?;
        Ok(self.1.join(name))
    }
}

struct MemorySink<'a>(&'a dyn Cancellation);

impl InputSink for MemorySink<'_> {
    type Output = DecodedInput;
    const IS_IN_MEMORY: bool = true;

    fn write_input<T: Real>(
        &self,
        _: &Path,
        layout: &InputLayout,
        blocks: RowBlockIterator<T>,
    ) -> Result<DecodedInput> {
        layout.reconstruct_input(blocks.map(|block| {
            self.0.check_cancelled()?;
            block
        }))
    }
}
