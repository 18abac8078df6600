//! Encodes inputs into a codes file, or into memory.

use serde::Serialize;
use shared::linalg::metrics::compute_psnr;
use shared::linalg::{MatrixRef, Real, compute_norm};
use shared::pursuit::Codes;
use shared::with_precision;
use signals::{Input, SignalTransform};

use super::distortion::DistortionEvaluator;
use super::{EncodeOptions, unshuffle};
use crate::backend::remote::coding::{EncodedChunk, encode_signals};
use crate::backend::remote::encryption::{EncryptionPipeline, select_precision};
use crate::client::Client;
use crate::error::{InputError, Result};
use crate::progress::Progress;
use crate::storage::UnlockedModel;
use crate::storage::codes::{CodesWriter, EncodedPartition};
use crate::storage::container::WriterWithPath;

/// The statistics of [`Agent::encode`](crate::Agent::encode).
#[derive(Clone, Copy, Debug, Serialize)]
pub struct EncodeReport {
    /// The number of encoded signals.
    #[serde(rename = "signals")]
    pub signal_count: usize,
    /// The mean number of atoms per signal.
    pub atoms_per_signal: f64,
    /// The ratio of `atoms_per_signal` to the signal length, which the paper denotes S̄.
    pub sparsity_ratio: f64,
    /// The RMS error per sample of the decoded inputs, in their units.
    pub rms: f64,
    /// The PSNR in dB, infinite if `rms` is 0. For an array, the peak value is the largest
    /// magnitude.
    pub psnr: f64,
}

/// Returns the codes of `rows`, in row order.
pub fn encode_rows(
    client: &Client,
    model: &UnlockedModel,
    rows: MatrixRef<f64>,
    options: &EncodeOptions,
) -> Result<Codes<f64>> {
    compute_code_blocks(client, model, &[Input::from_rows(rows)], options)
        .map(unshuffle::concatenate_codes)
}

/// Returns each input's unshuffled codes, in blocks.
pub fn compute_code_blocks<T: Real>(
    client: &Client,
    model: &UnlockedModel,
    inputs: &[Input],
    options: &EncodeOptions,
) -> Result<Vec<Vec<Codes<T>>>> {
    let inputs = &model.match_columns(inputs)?;
    let transform = model.parameters.transform;
    let mut pipeline = EncryptionPipeline::<T>::new(inputs, transform, client)?;
    let mut partitions = Vec::<EncodedPartition<T>>::new();
    encode_chunks(client, model, &mut pipeline, options, |chunk| {
        let EncodedChunk { position, codes, .. } = chunk;
        match partitions.last_mut() {
            Some((_, partition)) if position.first_row_index > 0 => partition.append(&codes),
            _ => partitions.push((position.shuffle, codes)),
        }
        Ok(())
    })?;
    let partitions = partitions.into_iter().map(Ok);
    unshuffle::group_codes_by_input(
        pipeline.partitioning(),
        partitions,
        transform.get_signal_length(),
    )
}

/// Writes the codes file of `inputs` to `sink`.
pub fn write_codes(
    client: &Client,
    model: &UnlockedModel,
    inputs: &[Input],
    options: &EncodeOptions,
    sink: WriterWithPath,
) -> Result<EncodeReport> {
    let inputs = &model.match_columns(inputs)?;
    let precision = options.precision.unwrap_or_else(|| select_precision(inputs));
    with_precision!(precision, T => write_codes_in_precision::<T>(client, model, inputs, options, sink))
}

fn write_codes_in_precision<T: Real>(
    client: &Client,
    model: &UnlockedModel,
    inputs: &[Input],
    options: &EncodeOptions,
    (sink, path): WriterWithPath,
) -> Result<EncodeReport> {
    let transform = model.parameters.transform;
    let mut pipeline = EncryptionPipeline::<T>::new(inputs, transform, client)?;
    let mut writer =
        CodesWriter::new(sink, path, model, T::PRECISION, &pipeline.collect_layouts())?;
    let mut evaluator = match transform {
        SignalTransform::Rows { .. } => None,
        _ => Some(DistortionEvaluator::new(model.decrypt_atoms(client)?, transform, &pipeline)),
    };
    let mut entry_count = 0;
    let mut residual_norm = 0.0_f64;
    encode_chunks(client, model, &mut pipeline, options, |chunk| {
        if chunk.position.first_row_index == 0 {
            writer.begin_partition(&chunk.position.shuffle)?;
        }
        entry_count += chunk.codes.supports().len();
        residual_norm = residual_norm.hypot(compute_norm(&chunk.residual_norms));
        if let Some(evaluator) = &mut evaluator {
            evaluator.add_chunk(chunk.position, &chunk.codes)?;
        }
        writer.write_block(&chunk.codes)
    })?;
    writer.finish()?;

    let signal_count = pipeline.partitioning().row_count();
    let signal_length = transform.get_signal_length() as f64;
    let rms = match evaluator {
        Some(evaluator) => {
            evaluator.compute_rms(inputs, &pipeline, find_max_sample_scale(&pipeline))?
        }
        None => residual_norm / (signal_count as f64 * signal_length).sqrt(),
    };
    let peaks = pipeline.collect_layouts().into_iter().filter_map(|layout| layout.get_full_scale());
    let psnr = compute_psnr(peaks.reduce(f64::max).unwrap_or(pipeline.reader.max_magnitude), rms);
    let atoms_per_signal = entry_count as f64 / signal_count as f64;
    let sparsity_ratio = atoms_per_signal / signal_length;
    Ok(EncodeReport { signal_count, atoms_per_signal, sparsity_ratio, rms, psnr })
}

/// Passes each encoded chunk to `sink`, and reports progress. If `rms` is set without `sparsity`,
/// fails when a signal's RMS error exceeds `rms`.
fn encode_chunks<T: Real>(
    client: &Client,
    model: &UnlockedModel,
    pipeline: &mut EncryptionPipeline<T>,
    options: &EncodeOptions,
    mut sink: impl FnMut(EncodedChunk<T>) -> Result<()>,
) -> Result<()> {
    let sample_scale = find_max_sample_scale(pipeline);
    let config = options.build_pursuit_config(
        &model.parameters.settings,
        sample_scale,
        &mut pipeline.reader.dither,
    )?;
    let sqrt_length = (model.parameters.transform.get_signal_length() as f64).sqrt();
    let required_rms = config.rms().filter(|_| config.sparsity().is_none());
    let mut completed = 0;
    let total = pipeline.partitioning().row_count() as u64;
    encode_signals(client, model, pipeline, config, |chunk| {
        if let Some(required_rms) = required_rms {
            let max_rms = chunk.residual_norms.iter().copied().fold(0.0, f64::max) / sqrt_length;
            if max_rms > required_rms * (1.0 + 16.0 * T::EPSILON) {
                let target = options.rms.unwrap_or_default();
                let reached = max_rms * sample_scale;
                let precision = T::PRECISION;
                return Err(InputError::CodingRmsUnreachable { target, reached, precision }.into());
            }
        }
        completed += chunk.codes.len() as u64;
        client.observer().report_progress(Progress::Coding { completed, total });
        sink(chunk)
    })
}

/// Returns the largest `sample_scale` of the inputs, which gives the tightest error bound.
fn find_max_sample_scale<T: Real>(pipeline: &EncryptionPipeline<T>) -> f64 {
    pipeline.collect_layouts().iter().map(|layout| layout.get_sample_scale()).fold(1.0, f64::max)
}
