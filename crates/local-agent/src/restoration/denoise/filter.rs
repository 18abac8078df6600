//! Encodes each window until its residual is at the noise level, and averages the reconstructions.
//! Windows are scaled so that their noise has unit variance.

use std::iter;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use shared::Cancellation;
use shared::learn::{Method, Settings, Trainer, TrainingConfig};
use shared::linalg::{Matrix, MatrixRef, compute_dot_product};
use shared::pursuit::{Dictionary, PursuitAlgorithm, PursuitConfig, synthesize};

use super::windows::WindowReader;
use crate::Result;
use crate::progress::{Observer, Progress};

const MAX_TRAINING_WINDOWS: usize = 40_000;
/// The minimum number of training windows per atom. With fewer, the atoms overfit the noise.
const MIN_WINDOWS_PER_ATOM: usize = 4;
/// The number of windows encoded at a time, which must fit in cache.
const WINDOWS_PER_BATCH: usize = 512;
/// The approximate number of windows per strip. A strip is the row range of one parallel task.
const WINDOWS_PER_STRIP: usize = 1 << 13;
/// The number of strips between two progress reports.
const STRIPS_PER_REPORT: usize = 64;

/// A plane, and the standard deviation of its noise.
pub type NoisyPlane<'a> = (&'a mut Matrix<f32>, f64);

pub struct DenoiseFilter {
    dictionary: Dictionary<f32>,
    pursuit_config: PursuitConfig,
    window_size: usize,
    /// The averaging weight of each pixel of a window. It is lowest at the edges, where the
    /// reconstruction error is highest.
    taper: Vec<f32>,
}

/// Accumulates, for each pixel in a row range, the weighted sum of estimates and the total weight.
struct OverlapAccumulator {
    sums: Matrix<f32>,
    weights: Matrix<f32>,
    /// The total number of coefficients in the codes.
    nonzero_count: usize,
}

impl DenoiseFilter {
    /// Adapts `initial_atoms` to a sample of the windows whose energy exceeds the noise energy.
    pub fn train_on_planes(
        initial_atoms: Matrix<f32>,
        planes: &[NoisyPlane],
        iterations: usize,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let length = initial_atoms.column_count();
        let window_size = initial_atoms.column_count().isqrt();
        // Pure noise exceeds this bound in about 10 % of windows, for any `window_size`.
        let rms = 1.0 + 0.8 / window_size as f64;
        let cancellation = &|| observer.is_cancelled();
        let min_energy = (rms * rms * length as f64) as f32;
        let signals = sample_high_energy_windows(planes, window_size, min_energy, cancellation)?;
        if iterations == 0 || signals.row_count() < MIN_WINDOWS_PER_ATOM * initial_atoms.row_count()
        {
            return Self::new(initial_atoms.view(), rms);
        }
        let config = TrainingConfig::new(Settings {
            method: Method::Online,
            atoms: initial_atoms.row_count(),
            sparsity: length,
            rms: Some(rms),
            iterations,
            ..Default::default()
        })?;
        let mut trainer = Trainer::new(config, &signals.view(), Some(initial_atoms.view()))?;
        while trainer.get_stop_reason().is_none() {
            let rms = trainer.run_iteration(&signals.view(), cancellation)?.rms;
            let completed = trainer.history().len() as u64;
            let total = iterations as u64;
            observer.report_progress(Progress::Training { completed, total, rms });
        }
        Self::new(trainer.atoms(), rms)
    }

    fn new(atoms: MatrixRef<f32>, rms: f64) -> Result<Self> {
        let window_size = atoms.column_count().isqrt();
        let gaussian = |index: usize| {
            (-1.5 * ((2 * index + 1) as f32 / window_size as f32 - 1.0).powi(2)).exp()
        };
        Ok(Self {
            dictionary: Dictionary::new(atoms)?,
            pursuit_config: PursuitConfig::from_rms(PursuitAlgorithm::Omp, rms)?,
            window_size,
            taper: (0..window_size * window_size)
                .map(|index| gaussian(index / window_size) * gaussian(index % window_size))
                .collect(),
        })
    }

    /// Denoises `planes` in place. Returns `(window_count, nonzero_count)`, summed over all planes.
    pub fn denoise_planes(
        &self,
        planes: &mut [NoisyPlane],
        stride: usize,
        observer: &dyn Observer,
    ) -> Result<(usize, usize)> {
        let mut window_count = 0;
        let mut nonzero_count = 0;
        let plane_count = planes.len();
        let cancellation = &|| observer.is_cancelled();
        for (plane, sigma) in planes {
            let windows = WindowReader::new(plane, self.window_size);
            let [tops, lefts] = windows.compute_grid(stride);
            let total = (plane_count * tops.len() * lefts.len()) as u64;
            let mut accumulator = self.create_accumulator(&tops, &lefts);
            let strip_rows = WINDOWS_PER_STRIP.div_ceil(lefts.len()).max(self.window_size);
            for group in tops.chunks(STRIPS_PER_REPORT * strip_rows) {
                let denoise =
                    |tops| self.denoise_strip(&windows, tops, &lefts, *sigma as f32, cancellation);
                let strips = group.par_chunks(strip_rows).with_max_len(1).map(denoise);
                // Strips are added in order, so that the sums do not depend on the thread count.
                let strips = strips.collect::<Result<Vec<_>>>()?;
                for (tops, strip) in group.chunks(strip_rows).zip(strips) {
                    accumulator.add_strip(tops[0], &strip);
                }
                window_count += group.len() * lefts.len();
                let completed = window_count as u64;
                observer.report_progress(Progress::Coding { completed, total });
            }
            nonzero_count += accumulator.nonzero_count;
            for (y, pixels) in plane.iter_rows_mut().enumerate() {
                let totals = accumulator.sums.row(y).iter().zip(accumulator.weights.row(y));
                iter::zip(pixels, totals).for_each(|(pixel, (sum, weight))| *pixel = sum / weight);
            }
        }
        Ok((window_count, nonzero_count))
    }

    fn create_accumulator(&self, tops: &[usize], lefts: &[usize]) -> OverlapAccumulator {
        let extent = |starts: &[usize]| starts[starts.len() - 1] - starts[0] + self.window_size;
        let zeros = || Matrix::zeros(extent(tops), extent(lefts));
        OverlapAccumulator { sums: zeros(), weights: zeros(), nonzero_count: 0 }
    }

    fn denoise_strip(
        &self,
        windows: &WindowReader,
        tops: &[usize],
        lefts: &[usize],
        sigma: f32,
        cancellation: &dyn Cancellation,
    ) -> Result<OverlapAccumulator> {
        let window_size = self.window_size;
        let mut accumulator = self.create_accumulator(tops, lefts);
        let positions: Vec<_> =
            tops.iter().flat_map(|&top| lefts.iter().map(move |&left| (top, left))).collect();
        let mut batch = Matrix::zeros(0, window_size * window_size);
        for positions in positions.chunks(WINDOWS_PER_BATCH) {
            batch.resize_rows(positions.len());
            let read = |(&position, row)| windows.read_window(position, sigma.recip(), row);
            let means: Vec<_> = positions.iter().zip(batch.iter_rows_mut()).map(read).collect();
            let config = &self.pursuit_config;
            let codes = self.dictionary.encode_cancellable(batch.view(), config, cancellation)?;
            let reconstruction = synthesize(self.dictionary.atoms(), &codes);
            for (index, (&(top, left), mean)) in positions.iter().zip(means).enumerate() {
                // Each atom in the support retains one more dimension of the noise.
                let weight = (1.0 + codes.get(index).support.len() as f32).sqrt().recip();
                let rows = reconstruction.row(index).chunks_exact(window_size);
                let rows = rows.zip(self.taper.chunks_exact(window_size));
                for (y, (pixels, taper)) in (top - tops[0]..).zip(rows) {
                    let sums = &mut accumulator.sums.row_mut(y)[left..left + window_size];
                    let weights = &mut accumulator.weights.row_mut(y)[left..left + window_size];
                    for x in 0..window_size {
                        sums[x] += weight * taper[x] * (mean + sigma * pixels[x]);
                        weights[x] += weight * taper[x];
                    }
                }
            }
            accumulator.nonzero_count += codes.supports().len();
        }
        Ok(accumulator)
    }
}

impl OverlapAccumulator {
    /// Adds the sums, weights and `nonzero_count` of `strip`, whose first row has the index `top`.
    fn add_strip(&mut self, top: usize, strip: &Self) {
        for (totals, addends) in
            [(&mut self.sums, &strip.sums), (&mut self.weights, &strip.weights)]
        {
            let totals = &mut totals.values_mut()[top * addends.column_count()..];
            totals.iter_mut().zip(addends.values()).for_each(|(total, addend)| *total += addend);
        }
        self.nonzero_count += strip.nonzero_count;
    }
}

/// Samples the windows whose energy exceeds `min_energy`. All other windows would have empty codes.
fn sample_high_energy_windows(
    planes: &[NoisyPlane],
    window_size: usize,
    min_energy: f32,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<f32>> {
    let readers: Vec<_> = planes
        .iter()
        .map(|(plane, sigma)| (WindowReader::new(plane, window_size), sigma.recip() as f32))
        .collect();
    let mut candidates = Vec::new();
    let mut row = vec![0.0; window_size * window_size];
    for (windows, gain) in &readers {
        cancellation.check_cancelled()?;
        for position in windows.sample_positions(3 * MAX_TRAINING_WINDOWS) {
            windows.read_window(position, *gain, &mut row);
            candidates.extend(
                (compute_dot_product(&row, &row) > min_energy)
                    .then_some((windows, *gain, position)),
            );
        }
    }
    let count = candidates.len().min(MAX_TRAINING_WINDOWS);
    let mut signals = Matrix::zeros(count, window_size * window_size);
    // Online learning weights recent batches more, so each batch must cover the whole image.
    candidates.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
    for (row, (windows, gain, position)) in signals.iter_rows_mut().zip(candidates) {
        windows.read_window(position, gain, row);
    }
    Ok(signals)
}
