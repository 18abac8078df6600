//! The dictionary and prior that the encoder and decoder share.

use std::ops::Range;

use rayon::prelude::*;

use super::quantizer::{MIN_GAIN, RateCosts, dequantize_codes, quantize_codes};
use super::symbol_statistics::SymbolStatistics;
use super::{AtomPrior, QuantizedRows, TrialConfig, TrialResult, entropy_coder};
use crate::linalg::{MatrixRef, compute_norm};
use crate::pursuit::{Codes, Dictionary, PursuitConfig, compute_residual_norms};
use crate::{Cancellation, Error, Result};

/// The number of values that are unpacked at a time.
pub const BLOCK_VALUE_COUNT: usize = 1 << 19;
/// The number of signals that one task quantizes.
const CHUNK_ROWS: usize = 256;
/// The signal count of each of the two warm-up passes that estimate the rate costs.
const WARMUP_SIGNAL_COUNTS: [usize; 2] = [256, 1024];

/// The dictionary and atom prior, which must be identical in the encoder and the decoder.
pub struct Codebook {
    dictionary: Dictionary<f32>,
    pub(super) prior: AtomPrior,
}

impl Codebook {
    /// Creates a codebook from the output of [`QuantizedRows::from_atoms`] and of
    /// [`AtomPrior::fit_to_signals`]. An empty `prior` selects the uniform prior.
    pub fn new(atoms: &QuantizedRows, prior: &[u8]) -> Result<Self> {
        let dictionary = Dictionary::new(atoms.unpack_rows(0..atoms.row_count()).view())?;
        Ok(Self { dictionary, prior: AtomPrior::new(prior, atoms.row_count())? })
    }

    /// The atoms, one per row, each of unit norm.
    pub fn atoms(&self) -> MatrixRef<'_, f32> {
        self.dictionary.atoms()
    }

    /// Decodes the codes of `signal_count` signals from a `stream` that was quantized with `step`.
    pub fn decode_stream(
        &self,
        stream: &[u8],
        signal_count: usize,
        step: f32,
        cancellation: &dyn Cancellation,
    ) -> Result<Codes<f32>> {
        let shape = (signal_count, self.atoms().column_count());
        entropy_coder::decode_codes(stream, shape, &self.prior, step, cancellation)
    }

    /// Verifies an untrusted `result`: `result.stream` must decode to codes whose squared error is
    /// `result.squared_error`. On `sample_rows`, the squared error and total support size must be
    /// at most about 1.25 times the locally computed values.
    pub fn verify_trial_result(
        &self,
        signals: &QuantizedRows,
        trial: TrialConfig,
        result: &TrialResult,
        sample_rows: &[usize],
        cancellation: &dyn Cancellation,
    ) -> Result<()> {
        let codes =
            self.decode_stream(&result.stream, trial.signal_count, trial.step, cancellation)?;
        let chunk_errors = split_into_chunks(0..codes.len()).map(|rows| {
            cancellation.check_cancelled()?;
            Ok(self.compute_squared_error(signals, rows.clone(), &select_codes(&codes, rows)))
        });
        let actual: f64 = chunk_errors.collect::<Result<Vec<_>>>()?.iter().sum();
        let reported = result.squared_error;
        // Rounding differs between CPUs by a few parts in 10⁷ of a row's largest value.
        ((actual - reported).abs() <= 0.01 * (actual + codes.len() as f64))
            .ok_or(Error::SquaredErrorMismatch { reported, actual })?;

        let step = f64::from(trial.step);
        let warmup = signals.unpack_rows(0..trial.signal_count.min(WARMUP_SIGNAL_COUNTS[1]));
        let warmup_codes = self.encode_signals(warmup.view(), trial, cancellation)?;
        let costs = self.estimate_rate_costs(&warmup_codes, trial, cancellation)?;
        let sample = signals.gather_rows(sample_rows.len(), |index| sample_rows[index]);
        let sample_codes = self.encode_signals(sample.view(), trial, cancellation)?;
        let levels = quantize_codes(self.atoms(), sample_codes.iter(), step, &costs, cancellation)?;
        let measure_error_and_size = |codes: Codes<f32>| {
            let error =
                compute_norm(&compute_residual_norms(self.atoms(), sample.view(), &codes)) / step;
            [error * error, codes.supports().len() as f64]
        };
        let local = measure_error_and_size(dequantize_codes(&levels, trial.step));
        let received = measure_error_and_size(select_codes(&codes, sample_rows.iter().copied()));
        if local.iter().zip(received).any(|(local, received)| received > 1.25 * local + 16.0) {
            return Err(Error::SuboptimalCodes);
        }
        Ok(())
    }

    /// Returns an upper bound on the memory of a codebook used by `thread_count` threads, in bytes.
    pub fn estimate_memory(
        atom_count: usize,
        signal_length: usize,
        thread_count: usize,
    ) -> Result<u64> {
        let config = PursuitConfig::from_min_gain(1.0, signal_length)?;
        let pursuit_bytes = Dictionary::<f32>::estimate_memory_bytes(
            atom_count,
            signal_length,
            &config,
            thread_count,
        );
        let workspace_bytes = 8 * (atom_count.min(signal_length) + 8).pow(2);
        let thread_bytes = workspace_bytes + 4 * CHUNK_ROWS * signal_length + (6 << 20);
        let shared_bytes = atom_count * (8 * signal_length + 256) + 8 * BLOCK_VALUE_COUNT;
        Ok(pursuit_bytes + (shared_bytes + thread_count * thread_bytes) as u64)
    }

    /// Returns the unquantized codes of `signals` for `trial.pursuit_step`.
    pub(super) fn encode_signals(
        &self,
        signals: MatrixRef<f32>,
        trial: TrialConfig,
        cancellation: &dyn Cancellation,
    ) -> Result<Codes<f32>> {
        let min_gain = MIN_GAIN * f64::from(trial.pursuit_step).powi(2);
        let config = PursuitConfig::from_min_gain(min_gain, self.atoms().column_count())?;
        self.dictionary.encode_cancellable(signals, &config, cancellation)
    }

    /// Returns the total squared error between `rows` of `signals` and their reconstruction from
    /// `codes`, which has one code per index in `rows`.
    pub(super) fn compute_squared_error(
        &self,
        signals: &QuantizedRows,
        rows: Range<usize>,
        codes: &Codes<f32>,
    ) -> f64 {
        compute_norm(&compute_residual_norms(self.atoms(), signals.unpack_rows(rows).view(), codes))
            .powi(2)
    }

    /// Estimates the rate costs from the symbol statistics of the leading unquantized `codes`.
    pub(super) fn estimate_rate_costs(
        &self,
        codes: &Codes<f32>,
        trial: TrialConfig,
        cancellation: &dyn Cancellation,
    ) -> Result<RateCosts<'_>> {
        let to_costs = |statistics: &SymbolStatistics| {
            RateCosts::new(&self.prior, statistics.build_tables(), self.atoms().column_count())
        };
        let mut statistics = SymbolStatistics::new();
        for warmup_count in WARMUP_SIGNAL_COUNTS {
            let costs = to_costs(&statistics);
            let chunks = split_into_chunks(0..trial.signal_count.min(warmup_count)).map(|rows| {
                let codes = rows.map(|row| codes.get(row));
                quantize_codes(self.atoms(), codes, trial.step.into(), &costs, cancellation)
            });
            let chunks = chunks.collect::<Result<Vec<_>>>()?;
            let tables = std::mem::replace(&mut statistics, SymbolStatistics::new()).build_tables();
            for code in chunks.iter().flat_map(Codes::iter) {
                statistics.observe_code(code, &self.prior, &tables);
            }
        }
        Ok(to_costs(&statistics))
    }
}

pub fn split_into_chunks(rows: Range<usize>) -> impl IndexedParallelIterator<Item = Range<usize>> {
    let starts = rows.clone().into_par_iter().step_by(CHUNK_ROWS);
    starts.map(move |start| start..rows.end.min(start + CHUNK_ROWS))
}

fn select_codes(codes: &Codes<f32>, rows: impl Iterator<Item = usize>) -> Codes<f32> {
    let mut selected = Codes::default();
    rows.for_each(|row| selected.push_code(codes.get(row)));
    selected
}
