//! Measures the error of images and waveforms after decoding. Padding, rounding and clipping make
//! this error differ from the coding residual.

use std::iter;
use std::sync::Arc;

use rayon::prelude::*;
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::pursuit::Codes;
use signals::{Input, SignalReader, SignalTransform};

use super::spooled_codes::SpooledCodes;
use super::unshuffle::{synthesize_blocks, unshuffle_partition};
use crate::Result;
use crate::backend::remote::encryption::{ChunkPosition, EncryptionPipeline};
use crate::crypto::ShufflePartitioning;

/// Computes the decoding error from the codes of one call, received in order. At most one shuffle
/// partition is buffered in memory.
pub struct DistortionEvaluator<'a, T> {
    atoms: Matrix<T>,
    partitioning: ShufflePartitioning,
    partition_index: usize,
    /// The shuffled codes received so far for the partition `partition_index`.
    pending_codes: Codes<T>,
    mode: DistortionEvaluationMode<'a>,
}

enum DistortionEvaluationMode<'a> {
    /// Each partition is compared with the single input's `signal_reader`, and then dropped.
    PerPartition { signal_reader: Arc<SignalReader<'a>>, squared_error: f64 },
    /// The codes are spooled until `compute_rms`. This mode reads each of multiple inputs only
    /// once, and supports the inverse wavelet transform, which requires all rows.
    Deferred(SpooledCodes),
}

impl<'a, T: Real> DistortionEvaluator<'a, T> {
    pub fn new(
        atoms: MatrixRef<f64>,
        transform: SignalTransform,
        pipeline: &EncryptionPipeline<'a, T>,
    ) -> Self {
        let partitioning = pipeline.partitioning().clone();
        let mode = match pipeline.reader.get_single_reader() {
            Some(reader) if transform != SignalTransform::Wavelet => {
                DistortionEvaluationMode::PerPartition {
                    signal_reader: reader.clone(),
                    squared_error: 0.0,
                }
            }
            _ => DistortionEvaluationMode::Deferred(SpooledCodes::new(partitioning.input_count())),
        };
        let atoms = atoms.cast();
        Self { atoms, partitioning, partition_index: 0, pending_codes: Codes::default(), mode }
    }

    pub fn add_chunk(&mut self, position: ChunkPosition, codes: &Codes<T>) -> Result<()> {
        self.pending_codes.append(codes);
        let rows = self.partitioning.get_partition_range(self.partition_index);
        if self.pending_codes.len() < rows.len() {
            return Ok(());
        }
        let shuffled = (position.shuffle, std::mem::take(&mut self.pending_codes));
        let signal_length = self.atoms.column_count();
        let input_blocks =
            unshuffle_partition(&self.partitioning, self.partition_index, &shuffled, signal_length);
        drop(shuffled);
        self.partition_index += 1;
        match &mut self.mode {
            DistortionEvaluationMode::PerPartition { signal_reader: reader, squared_error } => {
                let blocks = synthesize_blocks(self.atoms.view(), input_blocks);
                *squared_error += reader.sum_squared_error(rows.start, blocks)?;
                Ok(())
            }
            DistortionEvaluationMode::Deferred(codes) => codes.push_partition(input_blocks),
        }
    }

    /// Returns the RMS error per sample, in input units. `sample_scale` converts signal values to
    /// those units.
    pub fn compute_rms(
        self,
        inputs: &[Input],
        pipeline: &EncryptionPipeline<T>,
        sample_scale: f64,
    ) -> Result<f64> {
        let layouts = pipeline.collect_layouts();
        let squared_errors = match &self.mode {
            DistortionEvaluationMode::PerPartition { squared_error, .. } => vec![*squared_error],
            DistortionEvaluationMode::Deferred(codes) => {
                let single_reader = pipeline.reader.get_single_reader();
                let measure_input = |(index, input): (usize, &Input)| {
                    let rows = codes.synthesize_rows(index, self.atoms.view());
                    match single_reader {
                        Some(reader) => reader.sum_squared_error(0, rows),
                        None => input
                            .create_reader(layouts[index].get_transform())?
                            .sum_squared_error(0, rows),
                    }
                };
                inputs.par_iter().enumerate().map(measure_input).collect::<Result<_>>()?
            }
        };
        let errors = iter::zip(&layouts, squared_errors);
        let total: f64 = errors
            .map(|(layout, error)| error * (sample_scale / layout.get_sample_scale()).powi(2))
            .sum();
        let sample_count: u64 = layouts.iter().map(|layout| layout.count_samples()).sum();
        Ok((total / sample_count as f64).sqrt())
    }
}
