//! Splits interleaved samples into disjoint patches. A waveform is a grid of height 1 whose patches
//! are its frames. Patches are indexed in row-major order, with the channel varying fastest. A band
//! is one horizontal row of patches.

use std::ops::Range;

use rayon::prelude::*;
use shared::linalg::{MatrixRef, Precision, Real};

use super::PatchMeans;
use crate::samples::Sample;

/// The minimum number of samples per parallel task.
const MIN_PARALLEL_SAMPLES: usize = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PatchGrid {
    pub width: usize,
    pub height: usize,
    /// The number of channels, excluding alpha.
    pub channel_count: usize,
    /// The number of samples per position, including alpha.
    pub stride: usize,
    pub patch_width: usize,
    pub patch_height: usize,
    /// The factor that converts row values to sample units.
    pub sample_scale: f64,
    /// The index of the first sample in a grid from [`Self::compute_window`], or 0 for a full grid.
    pub sample_offset: usize,
}

/// The part of a patch that lies inside the grid.
struct PatchRegion {
    /// The index of the top-left sample.
    offset: usize,
    width: usize,
    height: usize,
    /// The factor that converts samples to row units. The factor is larger for an edge patch, so
    /// that an RMS error bound on the padded patch also holds for the unpadded samples.
    gain: f64,
}

impl PatchGrid {
    pub fn count_signals(&self) -> usize {
        self.count_patches_per_band() * self.height.div_ceil(self.patch_height)
    }

    /// Returns the number of patch columns, patch rows and channels.
    pub fn compute_shape(&self) -> [usize; 3] {
        let row_count = self.height.div_ceil(self.patch_height);
        [self.width.div_ceil(self.patch_width), row_count, self.channel_count]
    }

    pub fn get_signal_length(&self) -> usize {
        self.patch_width * self.patch_height
    }

    /// Returns the sample range that covers `rows` in all channels, with a grid that indexes into
    /// that range. Requires `height == 1`.
    pub fn compute_window(&self, rows: Range<usize>) -> (Self, Range<usize>) {
        let start = rows.start / self.channel_count * self.patch_width * self.stride;
        let end = rows.end.div_ceil(self.channel_count) * self.patch_width * self.stride;
        (Self { sample_offset: start, ..*self }, start..end.min(self.get_line_stride()))
    }

    fn get_line_stride(&self) -> usize {
        self.width * self.stride
    }

    fn count_patches_per_band(&self) -> usize {
        self.width.div_ceil(self.patch_width) * self.channel_count
    }

    #[inline]
    fn locate_patch(&self, index: usize) -> PatchRegion {
        let band = index / self.count_patches_per_band();
        let index_in_band = index % self.count_patches_per_band();
        let left = index_in_band / self.channel_count * self.patch_width;
        let top = band * self.patch_height;
        let width = self.patch_width.min(self.width - left);
        let height = self.patch_height.min(self.height - top);
        let gain =
            (self.get_signal_length() as f64 / (width * height) as f64).sqrt() / self.sample_scale;
        let offset =
            top * self.get_line_stride() + left * self.stride + index_in_band % self.channel_count;
        PatchRegion { offset: offset - self.sample_offset, width, height, gain }
    }

    /// Copies a patch into `output`, and pads it by repeating its last column and row.
    #[inline]
    fn gather_patch<S: Sample, T: Copy>(
        &self,
        samples: &[S],
        region: &PatchRegion,
        output: &mut [T],
        convert: impl Fn(f64) -> T,
    ) {
        for (y, output) in output.chunks_exact_mut(self.patch_width).enumerate() {
            let line =
                &samples[region.offset + y.min(region.height - 1) * self.get_line_stride()..];
            for (x, output) in output.iter_mut().enumerate() {
                *output = convert(line[x.min(region.width - 1) * self.stride].into());
            }
        }
    }

    /// Inverts [`Self::extract_patches`] for one `row`, and calls `visit` with the index and the
    /// value of each sample.
    #[inline]
    fn scatter_patch<T: Real>(
        &self,
        index: usize,
        row: &[T],
        means: &PatchMeans,
        mut visit: impl FnMut(usize, f64),
    ) {
        let region = self.locate_patch(index);
        let mean = means.get_mean(index, self.get_signal_length());
        let scale = region.gain.recip();
        for (y, values) in row.chunks_exact(self.patch_width).take(region.height).enumerate() {
            let line = region.offset + y * self.get_line_stride();
            for (x, value) in values[..region.width].iter().enumerate() {
                visit(line + x * self.stride, value.to_f64() * scale + mean);
            }
        }
    }

    pub fn compute_means<S: Sample>(&self, samples: &[S], precision: Precision) -> PatchMeans {
        let mut means = vec![0.0; self.count_signals()];
        self.fill_means(samples, 0, &mut means);
        PatchMeans::new(means, self.get_signal_length(), precision)
    }

    /// Fills `output` with the mean of each padded patch, starting at `first_row`. The mean
    /// includes the padding, so that every row sums to zero.
    pub fn fill_means<S: Sample>(&self, samples: &[S], first_row: usize, output: &mut [f64]) {
        let signal_length = self.get_signal_length();
        let compute_mean = |padded: &mut Vec<f64>, index| {
            self.gather_patch(samples, &self.locate_patch(index), padded, |sample| sample);
            // Summation may round, but a constant patch must give a row of exact zeros.
            if padded.iter().all(|&sample| sample == padded[0]) {
                return padded[0];
            }
            sum_values(padded) / signal_length as f64
        };
        let means = output
            .par_iter_mut()
            .with_min_len(MIN_PARALLEL_SAMPLES.div_ceil(signal_length))
            .enumerate();
        means.for_each_init(
            || vec![0.0; signal_length],
            |padded, (row, output)| *output = compute_mean(padded, first_row + row),
        );
    }

    /// Fills `output` with patches minus their `means`, starting at `first_row`.
    pub fn extract_patches<S: Sample, T: Real>(
        &self,
        samples: &[S],
        means: &PatchMeans,
        first_row: usize,
        output: &mut [T],
    ) {
        let signal_length = self.get_signal_length();
        let rows = output
            .par_chunks_exact_mut(signal_length)
            .with_min_len(MIN_PARALLEL_SAMPLES.div_ceil(signal_length));
        rows.enumerate().for_each(|(row, output)| {
            let region = self.locate_patch(first_row + row);
            let mean = means.get_mean(first_row + row, signal_length);
            self.gather_patch(samples, &region, output, |sample| {
                T::from_f64((sample - mean) * region.gain)
            });
        });
    }

    /// Inverts [`Self::extract_patches`]: writes `rows`, which start at `first_row`, into
    /// `samples`.
    pub fn write_patches<S: Sample, T: Real>(
        &self,
        rows: MatrixRef<T>,
        means: &PatchMeans,
        first_row: usize,
        samples: &mut [S],
    ) {
        let end = first_row + rows.row_count();
        let band_rows = self.count_patches_per_band();
        let band_samples = self.patch_height * self.get_line_stride();
        let bands = samples.par_chunks_mut(band_samples).enumerate();
        let bands = bands.take(end.div_ceil(band_rows)).skip(first_row / band_rows);
        let bands = bands.with_min_len(MIN_PARALLEL_SAMPLES.div_ceil(band_samples));
        bands.for_each(|(band, samples)| {
            for index in first_row.max(band * band_rows)..end.min((band + 1) * band_rows) {
                self.scatter_patch(index, rows.row(index - first_row), means, |offset, value| {
                    samples[offset - band * band_samples] = S::from_f64_rounded(value);
                });
            }
        });
    }

    /// Returns the sum of squared differences between `samples` and the output of
    /// [`Self::write_patches`] after `round`. The chunk size is fixed, so that the result does not
    /// depend on the thread count.
    pub fn sum_squared_error<S: Sample, T: Real>(
        &self,
        rows: &[T],
        means: &PatchMeans,
        first_row: usize,
        samples: &[S],
        round: impl Fn(f64) -> f64 + Sync,
    ) -> f64 {
        let signal_length = self.get_signal_length();
        let chunk_rows = MIN_PARALLEL_SAMPLES.div_ceil(signal_length);
        let sums = rows.par_chunks(chunk_rows * signal_length).enumerate().map(|(chunk, rows)| {
            let mut sum = 0.0;
            for (index, row) in
                (first_row + chunk * chunk_rows..).zip(rows.chunks_exact(signal_length))
            {
                self.scatter_patch(index, row, means, |offset, value| {
                    let decoded = S::from_f64_rounded(round(value));
                    sum += (samples[offset].into() - decoded.into()).powi(2);
                });
            }
            sum
        });
        sums.collect::<Vec<f64>>().iter().sum()
    }
}

/// Sums `values` with four accumulators, to hide the latency of floating-point addition.
fn sum_values(values: &[f64]) -> f64 {
    let (groups, rest) = values.as_chunks::<4>();
    let add =
        |sums: [f64; 4], group: &[f64; 4]| std::array::from_fn(|lane| sums[lane] + group[lane]);
    groups.iter().fold([0.0; 4], add).iter().chain(rest).sum()
}
