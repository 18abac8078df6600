//! Server-side compression: pursuit, quantization and entropy coding of one input.

use rayon::prelude::*;

use super::codebook::{BLOCK_VALUE_COUNT, split_into_chunks};
use super::entropy_coder::encode_levels;
use super::quantizer::{dequantize_codes, quantize_codes};
use super::{Codebook, QuantizedRows, TrialConfig, TrialResult};
use crate::pursuit::Codes;
use crate::{Cancellation, Error, Result};

/// Runs compression trials on one input's signals, and caches the unquantized codes across trials.
pub struct BatchCompressor {
    signals: QuantizedRows,
    /// The [`TrialConfig::pursuit_step`] that `unquantized_codes` were computed for.
    pursuit_step: f32,
    unquantized_codes: Codes<f32>,
}

impl BatchCompressor {
    /// Creates a compressor for `signals`.
    pub fn new(signals: QuantizedRows) -> Self {
        Self { signals, pursuit_step: 0.0, unquantized_codes: Codes::default() }
    }

    /// Runs `trial` on the current rayon thread pool. The result is identical for any thread count.
    ///
    /// After each block, `reserve_memory` is called with the total bytes in use. An error from it
    /// aborts the trial.
    pub fn run_trial<E: From<Error>>(
        &mut self,
        codebook: &Codebook,
        trial: TrialConfig,
        reserve_memory: &mut dyn FnMut(u64) -> Result<(), E>,
        cancellation: &dyn Cancellation,
    ) -> Result<TrialResult, E> {
        trial.validate_ranges(self.signals.row_count())?;
        let TrialConfig { signal_count, step, pursuit_step } = trial;
        if pursuit_step != self.pursuit_step {
            self.pursuit_step = pursuit_step;
            self.unquantized_codes = Codes::default();
        }
        let Self { ref signals, unquantized_codes: ref mut codes, .. } = *self;
        let block_rows = BLOCK_VALUE_COUNT / signals.signal_length();
        let iter_blocks = |first_row| {
            let starts = (first_row..signal_count).step_by(block_rows);
            starts.map(|start| start..signal_count.min(start + block_rows))
        };
        // The estimate includes the codes, levels and stream, with vector capacity up to 2× length.
        let estimate_bytes =
            |codes: &Codes<f32>| 32 * (codes.supports().len() + codes.len()) as u64;
        for rows in iter_blocks(codes.len()) {
            let block = signals.unpack_rows(rows);
            codes.append(&codebook.encode_signals(block.view(), trial, cancellation)?);
            reserve_memory(estimate_bytes(codes))?;
        }

        let costs = codebook.estimate_rate_costs(codes, trial, cancellation)?;
        let mut levels = Codes::default();
        let mut squared_error = 0.0;
        for block in iter_blocks(0) {
            let chunks = split_into_chunks(block).map(|rows| {
                let chunk = rows.clone().map(|row| codes.get(row));
                let levels =
                    quantize_codes(codebook.atoms(), chunk, step.into(), &costs, cancellation)?;
                let dequantized = dequantize_codes(&levels, step);
                Ok((levels, codebook.compute_squared_error(signals, rows, &dequantized)))
            });
            for (chunk_levels, chunk_error) in chunks.collect::<Result<Vec<_>>>()? {
                levels.append(&chunk_levels);
                squared_error += chunk_error;
            }
            reserve_memory(estimate_bytes(codes))?;
        }
        let stream = encode_levels(&levels, &codebook.prior, cancellation)?;
        Ok(TrialResult { stream, squared_error })
    }
}
