//! Temporary storage for data that may not fit in memory.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use shared::linalg::Real;
use tempfile::SpooledTempFile;

use crate::samples::SampleBuffer;
use crate::{Error, Result};

const MAX_MEMORY_BYTES: usize = 64 << 20;
/// The number of values that [`SpooledValueWriter`] buffers per write to the spool.
const CHUNK_VALUE_COUNT: usize = 1 << 15;

/// A byte buffer that spills to an unnamed temporary file when it exceeds its memory limit. Clones
/// share the buffer.
#[derive(Clone)]
pub struct Spool(Arc<Mutex<SpooledTempFile>>);

impl Default for Spool {
    fn default() -> Self {
        Self::with_memory_limit(MAX_MEMORY_BYTES)
    }
}

impl Spool {
    /// Creates a spool that keeps up to `max_bytes` in memory.
    pub fn with_memory_limit(max_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(tempfile::spooled_tempfile(max_bytes))))
    }

    /// Appends `bytes`, and returns the offset of the first appended byte.
    pub fn append_bytes(&self, bytes: &[u8]) -> Result<u64> {
        self.run_io_at_position(SeekFrom::End(0), |file| file.write_all(bytes))
    }

    /// Writes `bytes` at `offset`.
    pub fn write_bytes_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.run_io_at_position(SeekFrom::Start(offset), |file| file.write_all(bytes)).map(drop)
    }

    /// Fills `output` with the bytes at `offset`.
    pub fn read_bytes_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        self.run_io_at_position(SeekFrom::Start(offset), |file| file.read_exact(output)).map(drop)
    }

    fn run_io_at_position(
        &self,
        position: SeekFrom,
        transfer: impl FnOnce(&mut SpooledTempFile) -> io::Result<()>,
    ) -> Result<u64> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = file.seek(position).and_then(|offset| transfer(&mut file).map(|()| offset));
        result.map_err(|source| Error::TemporaryStorage { directory: std::env::temp_dir(), source })
    }
}

/// A sequence of values in a spool. Its chunks are not contiguous, because other threads may append
/// concurrently.
pub(crate) struct SpooledValues {
    spool: Spool,
    chunk_offsets: Vec<u64>,
    value_count: usize,
}

impl SpooledValues {
    pub fn value_count(&self) -> usize {
        self.value_count
    }

    /// Fills `output` with consecutive values, starting at index `start`.
    pub fn read_values<T: Real>(&self, mut start: usize, mut output: &mut [T]) -> Result<()> {
        let mut stored = Vec::<f64>::new();
        while !output.is_empty() {
            let chunk_index = start / CHUNK_VALUE_COUNT;
            let chunk_start = start % CHUNK_VALUE_COUNT;
            stored.resize(output.len().min(CHUNK_VALUE_COUNT - chunk_start), 0.0);
            let offset = self.chunk_offsets[chunk_index] + (chunk_start * size_of::<f64>()) as u64;
            self.spool.read_bytes_at(offset, bytemuck::cast_slice_mut(&mut stored))?;
            SampleBuffer::from_floats(&stored).copy_values_to(0, output);
            (start, output) = (start + stored.len(), &mut output[stored.len()..]);
        }
        Ok(())
    }
}

/// Builds [`SpooledValues`] incrementally.
pub(crate) struct SpooledValueWriter {
    written: SpooledValues,
    chunk: Vec<f64>,
}

impl SpooledValueWriter {
    pub fn new(spool: &Spool) -> Self {
        let written =
            SpooledValues { spool: spool.clone(), chunk_offsets: Vec::new(), value_count: 0 };
        Self { written, chunk: Vec::new() }
    }

    pub fn push(&mut self, value: f64) -> Result<()> {
        self.chunk.push(value);
        if self.chunk.len() == CHUNK_VALUE_COUNT { self.flush_chunk() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<SpooledValues> {
        self.flush_chunk().map(|()| self.written)
    }

    fn flush_chunk(&mut self) -> Result<()> {
        let SpooledValues { spool, chunk_offsets, value_count } = &mut self.written;
        chunk_offsets.push(spool.append_bytes(bytemuck::cast_slice(&self.chunk))?);
        *value_count += self.chunk.len();
        self.chunk.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spool_isolates_interleaved_writers_in_memory_and_on_disk() {
        const COUNT: usize = 3 * CHUNK_VALUE_COUNT + 5;
        for memory_limit in [0, 20 * CHUNK_VALUE_COUNT, usize::MAX] {
            let spool = Spool::with_memory_limit(memory_limit);
            let mut ascending_writer = SpooledValueWriter::new(&spool);
            let mut descending_writer = SpooledValueWriter::new(&spool);
            for value in 0..COUNT {
                ascending_writer.push(value as f64).unwrap();
                descending_writer.push(-(value as f64)).unwrap();
            }
            for (writer, sign) in [(ascending_writer, 1.0), (descending_writer, -1.0)] {
                let writer = writer.finish().unwrap();
                let mut output = vec![0.0_f32; COUNT - 7];
                writer.read_values(7, &mut output).unwrap();
                assert_eq!(writer.value_count(), COUNT);
                assert!(output.into_iter().eq((7..COUNT).map(|value| sign * value as f32)));
            }
        }
    }
}
