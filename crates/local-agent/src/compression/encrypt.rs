//! Encrypts and quantizes inputs for compression, and writes the encrypted file.

use rayon::prelude::*;
use serde::Serialize;
use shared::codec::QuantizedRows;
use shared::codec::low_band::LowBandEncoder;
use shared::linalg::{MatrixRef, Precision, compute_norm};
use shared::{Cancellation, NEVER_CANCELLED};
use signals::{Input, LayoutWithoutMeans, SignalReader};

use super::CompressionTarget;
use super::distortion::DistortionAccumulator;
use super::step_search::STEP_BOUNDS;
use crate::crypto::{Digest, QuantizedCiphertext};
use crate::error::{InputError, Result};
use crate::storage::container::{ContainerWriter, WriterWithPath, serialize_to_bytes};
use crate::storage::encrypted::{EncryptedInputHeader, InputScale, LowBandLevel};
use crate::storage::sealed_parts::{EncodedLowBand, InputSecrets, PartSealer};
use crate::storage::{FileKind, UnlockedModel};

/// The maximum ratio of the quantum to the target RMS error. At this ratio, quantization
/// contributes 1 % of the squared error.
const QUANTUM_TO_RMS_RATIO: f64 = 0.35;
/// The low-band level list is truncated after the first level of at most this many bytes.
const MIN_LOW_BAND_BYTES: usize = 24;

/// The statistics of [`Model::encrypt`](crate::Model::encrypt). The errors are estimates.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct EncryptReport {
    /// The number of encrypted signals.
    #[serde(rename = "signals")]
    pub signal_count: u64,
    /// The total file size, in bytes.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    /// `size_bytes` divided by the number of samples.
    pub bytes_per_sample: f64,
    /// The RMS quantization error per sample, in the input's units.
    pub rms: f64,
    /// The PSNR in dB, or `None` unless every input is an image or audio.
    pub psnr: Option<f64>,
}

/// One input after encryption and quantization. The server receives only `signals`.
pub struct QuantizedInput {
    pub signals: QuantizedCiphertext,
    pub scale: InputScale,
    pub secrets: InputSecrets,
    low_band: LowBandEncoder,
    /// The maximum low-band step, in quanta. At this step, only the planes' means remain.
    max_low_band_step: f32,
}

impl QuantizedInput {
    /// Encrypts `input` and quantizes the ciphertext to about 8 bits per value, or to more bits if
    /// needed to reach `target`.
    pub fn new(
        model: &UnlockedModel,
        input: &Input,
        reader: &SignalReader,
        target: Option<CompressionTarget>,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        let layout = reader.layout();
        let name = input.name();
        let (layout_without_means, planes) = LayoutWithoutMeans::split_layout(layout)
            .ok_or_else(|| InputError::NotCompressible { name: name.into() })?;
        let signal_count = layout.count_signals();
        let count = u32::try_from(signal_count).ok().filter(|&count| count > 0);
        let count =
            count.ok_or_else(|| InputError::SignalCount { name: name.into(), signal_count })?;
        cancellation.check_cancelled()?;
        let rows = reader.read_all_rows()?;
        let rows = MatrixRef::new(&rows, model.parameters.transform.get_signal_length())?;
        let norms: Vec<_> = rows
            .values()
            .par_chunks(rows.column_count())
            .with_min_len(4096)
            .map(compute_norm)
            .collect();
        let max_norm = norms.iter().copied().fold(0.0, f64::max);
        cancellation.check_cancelled()?;
        let low_band = LowBandEncoder::new(planes);
        let (min_step, max_step) = low_band.compute_step_range();
        if max_norm > f64::from(f32::MAX) / 64.0 || max_step > f64::from(f32::MAX) {
            let magnitude = max_norm.max(max_step);
            return Err(InputError::ValueTooLarge { magnitude, precision: Precision::F32 }.into());
        }

        // `min_step` and `max_step` affect public values, and are rounded up since an exact step
        // would reveal a mean. An array may have a large offset and too little precision to lose 8
        // bits, so its `min_step` is rounded to a power of 2 instead of 256.
        let min_step = round_up_to_power(
            min_step,
            if layout.get_full_scale().is_some() { 256.0 } else { 2.0 },
        );
        let max_step = round_up_to_power(max_step, 2.0);
        let max_rms = target
            .map(|target| target.compute_max_rms(layout.get_full_scale()))
            .transpose()?
            .flatten();
        let max_quantum = max_rms
            .map_or(f64::INFINITY, |rms| QUANTUM_TO_RMS_RATIO * rms / layout.get_sample_scale());
        let quantum = QuantizedRows::estimate_8_bit_quantum(&norms, rows.column_count())
            .min(max_quantum)
            .max(QuantizedRows::compute_min_quantum(max_norm))
            .max(8.0 * min_step)
            .max(max_step / STEP_BOUNDS[1]);
        let shuffle = model.cipher.derive_shuffle(0, Digest::from_values(rows.values()), count);
        let encryptor = model.cipher.create_encryptor(cancellation)?;
        let (signals, rounding_error) =
            encryptor.encrypt_quantized_rows(rows, &shuffle, quantum, cancellation)?;
        let scale = InputScale {
            signal_count: count,
            position_count: layout.count_positions(),
            sample_count: layout.count_samples(),
            peak: layout.get_full_scale(),
            quantum: quantum * layout.get_sample_scale(),
            rounding_error,
        };
        let precision = input.get_precision();
        let shuffle_seed = shuffle.seed().clone();
        let secrets =
            InputSecrets { layout: layout_without_means, precision, shuffle_seed, quantum };
        let max_low_band_step = (max_step / quantum).max(1.0) as f32;
        Ok(Self { signals, scale, secrets, low_band, max_low_band_step })
    }

    /// Returns the unsealed low band, quantized with `step` quanta.
    pub(super) fn encode_low_band(&self, step: f32) -> Result<LowBandLevel> {
        let step = step.min(self.max_low_band_step);
        let quantum = self.secrets.quantum;
        let (bytes, error) = self.low_band.encode_planes(f64::from(step) * quantum);
        Ok(LowBandLevel {
            step,
            squared_error: error / quantum / quantum,
            band: serialize_to_bytes(&EncodedLowBand { step, bytes })?,
        })
    }

    fn build_input_header(&self, sealer: &PartSealer) -> Result<EncryptedInputHeader> {
        let level_count = 1 + self.max_low_band_step.log2().ceil() as i32;
        let levels =
            (0..level_count).into_par_iter().map(|index| self.encode_low_band(2_f32.powi(index)));
        let mut levels = levels.collect::<Result<Vec<_>>>()?;
        let last_index = levels.iter().position(|level| level.band.len() <= MIN_LOW_BAND_BYTES);
        levels.truncate(last_index.map_or(levels.len(), |last_index| last_index + 1));
        let secrets = sealer.seal_secrets(serialize_to_bytes(&self.secrets)?)?;
        for level in &mut levels {
            level.band = sealer.seal_band(&secrets, std::mem::take(&mut level.band))?;
        }
        Ok(EncryptedInputHeader { scale: self.scale, secrets, low_band_levels: levels })
    }
}

fn round_up_to_power(value: f64, base: f64) -> f64 {
    base.powf(value.log(base).ceil())
}

/// Writes the encrypted file of `inputs`. `rms` is the error bound that a later compression must be
/// able to reach, or `None` to quantize to about 8 bits per value.
pub fn encrypt_inputs(
    model: &UnlockedModel,
    inputs: &[Input],
    rms: Option<f64>,
    (sink, path): WriterWithPath,
) -> Result<EncryptReport> {
    let inputs = validate_inputs(model, inputs)?;
    let target = rms.map(CompressionTarget::Rms);
    let sealer = PartSealer::new(model.caller_key.create_sealer(), model.public.id());
    let mut writer = ContainerWriter::new(sink, path, model.create_header(FileKind::Encrypted))?;
    writer.write_public_section(&serialize_to_bytes(&inputs.len())?)?;
    let mut distortion = DistortionAccumulator::default();
    let mut signal_count = 0;
    for input in &inputs {
        let reader = input.create_reader(model.parameters.transform)?;
        let prepared = QuantizedInput::new(model, input, &reader, target, NEVER_CANCELLED)?;
        drop(reader);
        let header = prepared.build_input_header(&sealer)?;
        header.write_with_signals(&prepared.signals, &mut writer)?;
        let rms = header.scale.estimate_rms(header.low_band_levels[0].squared_error);
        distortion.add_input(&header.scale, rms);
        signal_count += u64::from(header.scale.signal_count);
    }
    writer.write_sealed_section(sealer.sealer(), Vec::new())?;
    let size_bytes = writer.get_size_bytes();
    writer.finish()?;
    Ok(EncryptReport {
        signal_count,
        size_bytes,
        bytes_per_sample: size_bytes as f64 / distortion.sample_count,
        rms: distortion.compute_rms(),
        psnr: distortion.compute_psnr(),
    })
}

/// Returns `inputs` with their columns matched to `model`. Fails if `inputs` is empty or an input
/// is incompatible with the model's transform.
pub(super) fn validate_inputs<'a>(
    model: &UnlockedModel,
    inputs: &[Input<'a>],
) -> Result<Vec<Input<'a>>> {
    let inputs = model.match_columns(inputs)?;
    if inputs.is_empty() {
        return Err(InputError::NoInput.into());
    }
    for input in &inputs {
        input.count_signals(model.parameters.transform)?;
    }
    Ok(inputs)
}
