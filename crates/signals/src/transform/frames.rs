//! Reads the frames of a waveform in chunks, without loading its whole array.

use rayon::prelude::*;
use shared::linalg::{MatrixRef, Real};

use super::{PatchGrid, PatchMeans};
use crate::format::array::InputArray;
use crate::samples::find_non_finite_index;
use crate::{Error, Result};

/// The number of samples per parallel task, chosen to fit in cache.
const CHUNK_SAMPLE_COUNT: usize = 1 << 16;

pub(crate) struct FrameReader<'a> {
    array: &'a InputArray<'a>,
    /// The name of the waveform in error messages.
    display_name: &'a str,
    grid: PatchGrid,
}

impl<'a> FrameReader<'a> {
    pub fn new(array: &'a InputArray<'a>, display_name: &'a str, frame_length: usize) -> Self {
        Self { array, display_name, grid: array.metadata.build_frame_grid(frame_length) }
    }

    /// Reads and validates the whole waveform, and returns the mean of each frame.
    pub fn compute_means(&self) -> Result<PatchMeans> {
        let mut means = vec![0.0; self.grid.count_signals()];
        let chunk_rows = self.count_rows_per_chunk();
        let results =
            means.par_chunks_mut(chunk_rows).enumerate().map(|(index, means)| -> Result<()> {
                let (window, samples) = self.read_window(index * chunk_rows, means.len())?;
                window.fill_means(&samples, index * chunk_rows, means);
                Ok(())
            });
        results.find_first(Result::is_err).unwrap_or(Ok(()))?;
        Ok(PatchMeans::new(means, self.grid.get_signal_length(), self.array.get_precision()))
    }

    /// Fills `output` with frames minus their `means`, starting at `first_row`.
    pub fn read_frames<T: Real>(
        &self,
        means: &PatchMeans,
        first_row: usize,
        output: &mut [T],
    ) -> Result<()> {
        let signal_length = self.grid.get_signal_length();
        let chunk_rows = self.count_rows_per_chunk();
        let chunks = output.par_chunks_mut(chunk_rows * signal_length).enumerate();
        let results = chunks.map(|(index, output)| {
            let first_row = first_row + index * chunk_rows;
            let (window, samples) = self.read_window(first_row, output.len() / signal_length)?;
            window.extract_patches(&samples, means, first_row, output);
            find_non_finite_index(output).map_or(Ok(()), |_| {
                Err(Error::Overflow { name: self.display_name.into(), precision: T::PRECISION })
            })
        });
        results.find_first(Result::is_err).unwrap_or(Ok(()))
    }

    /// Returns the sum of squared errors between the original frames that start at `first_row` and
    /// `rows`, after quantization to the waveform's bit depth.
    pub fn sum_squared_error<T: Real>(
        &self,
        rows: MatrixRef<T>,
        means: &PatchMeans,
        first_row: usize,
    ) -> Result<f64> {
        let signal_length = self.grid.get_signal_length();
        let chunk_rows = self.count_rows_per_chunk();
        let round = self.array.metadata.create_quantizer();
        let sums = rows.values().par_chunks(chunk_rows * signal_length).enumerate().map(
            |(index, rows)| {
                let first_row = first_row + index * chunk_rows;
                let (window, samples) = self.read_window(first_row, rows.len() / signal_length)?;
                Ok(window.sum_squared_error(rows, means, first_row, &samples, round))
            },
        );
        sums.collect::<Vec<_>>().into_iter().sum()
    }

    /// Returns the number of rows per parallel task. It is a multiple of `channel_count`, because
    /// interleaved channels are read together.
    fn count_rows_per_chunk(&self) -> usize {
        CHUNK_SAMPLE_COUNT
            .div_ceil(self.grid.get_signal_length())
            .next_multiple_of(self.grid.channel_count)
    }

    /// Reads the samples of `row_count` rows starting at `first_row`. Returns a `PatchGrid` that
    /// indexes into the sample buffer, and that buffer.
    fn read_window(&self, first_row: usize, row_count: usize) -> Result<(PatchGrid, Vec<f64>)> {
        let (window, range) = self.grid.compute_window(first_row..first_row + row_count);
        let mut samples = vec![0.0; range.len()];
        self.array.read_rows(self.display_name, range.start, &mut samples)?;
        Ok((window, samples))
    }
}
