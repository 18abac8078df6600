use std::path::Path;

use rayon::prelude::*;
use shared::linalg::{Precision, Real};

use super::{ArrayFormat, ArrayMetadata};
use crate::format::npy::{NpyError, NpyReader};
use crate::format::wav::WavReader;
use crate::samples::{SampleBuffer, check_values_finite};
use crate::spool::SpooledValues;
use crate::{Error, Result};

/// The number of values per read chunk, chosen so that validation runs on cached data.
const CHUNK_VALUE_COUNT: usize = 1 << 17;

pub(crate) enum ArrayStorage<'a> {
    Memory(SampleBuffer<'a>),
    Npy(NpyReader),
    Wav(WavReader),
    Text(SpooledValues),
}

/// A table or a waveform with random access to its rows.
pub(crate) struct InputArray<'a> {
    pub metadata: ArrayMetadata,
    pub storage: ArrayStorage<'a>,
}

impl InputArray<'_> {
    pub fn open_npy(path: &Path) -> Result<Self> {
        let reader = NpyReader::open(path)?;
        let metadata = match *reader.shape() {
            [row_count] => {
                ArrayMetadata { row_count, column_count: 1, format: ArrayFormat::Vector }
            }
            [row_count, column_count] => ArrayMetadata::new_matrix(row_count, column_count),
            ref shape => {
                return Err(Error::from_file_error(path, NpyError::DimensionCount(shape.len())));
            }
        };
        Ok(Self { metadata, storage: ArrayStorage::Npy(reader) })
    }

    pub fn open_wav(path: &Path) -> Result<Self> {
        let (reader, [row_count, column_count]) = WavReader::open(path)?;
        let metadata =
            ArrayMetadata { row_count, column_count, format: ArrayFormat::Audio(reader.format()) };
        Ok(Self { metadata, storage: ArrayStorage::Wav(reader) })
    }

    pub fn get_precision(&self) -> Precision {
        match &self.storage {
            ArrayStorage::Memory(samples) => samples.get_precision(),
            ArrayStorage::Npy(reader) => reader.get_precision(),
            ArrayStorage::Wav(reader) => reader.get_precision(),
            ArrayStorage::Text(_) => Precision::F64,
        }
    }

    /// Fills `output` with complete rows, starting at value index `offset`. Returns
    /// `Error::NonFinite` with `name` if a value is NaN or infinite.
    pub fn read_rows<T: Real>(&self, name: &str, offset: usize, output: &mut [T]) -> Result<()> {
        let column_count = self.metadata.column_count;
        let chunk_length = CHUNK_VALUE_COUNT.next_multiple_of(column_count);
        let results = output.par_chunks_mut(chunk_length).enumerate().map(|(index, chunk)| {
            let offset = offset + index * chunk_length;
            match &self.storage {
                ArrayStorage::Memory(samples) => samples.copy_values_to(offset, chunk),
                ArrayStorage::Npy(reader) => reader.read_rows(offset, chunk)?,
                ArrayStorage::Wav(reader) => reader.read_samples(offset, chunk)?,
                ArrayStorage::Text(values) => values.read_values(offset, chunk)?,
            }
            check_values_finite(chunk, offset, column_count, self.get_precision())
                .map_err(|source| Error::NonFinite { name: name.into(), source })
        });
        results.find_first(Result::is_err).unwrap_or(Ok(()))
    }
}
