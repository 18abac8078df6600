//! An encrypted file: the input count, then each input's [`EncryptedInputHeader`] and quantized
//! ciphertext as public sections, then an empty sealed section that authenticates them.

use std::io::{Read, Write};

use serde::{Deserialize, Serialize};
use shared::linalg::metrics::compute_rms;

use super::container::{ContainerReader, ContainerWriter, serialize_to_bytes};
use crate::crypto::QuantizedCiphertext;
use crate::error::{CorruptionError, Result};

/// The public dimensions and quantization parameters of one input, which rate control uses to
/// convert a `CompressionTarget` to a size or error limit.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct InputScale {
    pub signal_count: u32,
    /// The number of pixels of an image, or of samples of a waveform.
    pub position_count: u64,
    pub sample_count: u64,
    /// The peak value in input units, or `None` unless the input is an image or audio.
    pub peak: Option<f64>,
    /// The quantization step of the ciphertext, in the input's units.
    pub quantum: f64,
    /// The squared error of quantizing the ciphertext, in quanta.
    pub rounding_error: f64,
}

impl InputScale {
    /// Returns the RMS per sample of `squared_quanta` plus `rounding_error`, in the input's units.
    pub fn estimate_rms(&self, squared_quanta: f64) -> f64 {
        self.quantum * compute_rms(self.rounding_error + squared_quanta, self.sample_count as f64)
    }
}

/// The low band, encoded with one quantizer `step`.
#[derive(Clone, Serialize, Deserialize)]
pub struct LowBandLevel {
    pub step: f32,
    /// The squared quantization error of the band, in quanta.
    pub squared_error: f64,
    pub band: Vec<u8>,
}

/// The metadata and the low band of one input. `secrets` and each level's `band` are sealed.
#[derive(Serialize, Deserialize)]
pub struct EncryptedInputHeader {
    pub scale: InputScale,
    pub secrets: Vec<u8>,
    /// The low-band levels, sorted by ascending `step`. Several are stored because the compression
    /// target is unknown at encryption time.
    pub low_band_levels: Vec<LowBandLevel>,
}

impl EncryptedInputHeader {
    pub fn write_with_signals(
        &self,
        signals: &QuantizedCiphertext,
        writer: &mut ContainerWriter<impl Write>,
    ) -> Result<()> {
        writer.write_public_section(&serialize_to_bytes(self)?)?;
        writer.write_public_section(signals.as_bytes())
    }

    /// Reads and validates one input's header and its ciphertext rows of `signal_length` values.
    pub fn read_with_signals(
        reader: &mut ContainerReader<impl Read>,
        signal_length: usize,
    ) -> Result<(Self, QuantizedCiphertext)> {
        let header: Self = reader.deserialize_public_section()?;
        let scale = header.scale;
        let signal_count = scale.signal_count as usize;
        let bytes = reader.read_public_section()?;
        let signals = QuantizedCiphertext::deserialize_rows(&bytes, signal_length, signal_count)
            .map_err(|cause| reader.create_corruption_error(cause))?;
        let is_non_negative = |value: f64| (0.0..f64::INFINITY).contains(&value);
        let is_positive = |value: f64| is_non_negative(value) && value > 0.0;
        let is_valid_level = |level: &LowBandLevel| {
            is_positive(level.step.into()) && is_non_negative(level.squared_error)
        };
        let is_valid = signals.row_count() == signal_count
            && signal_count > 0
            && (1..=scale.sample_count).contains(&scale.position_count)
            && scale.peak.into_iter().chain([scale.quantum]).all(is_positive)
            && is_non_negative(scale.rounding_error)
            && !header.low_band_levels.is_empty()
            && header.low_band_levels.iter().all(is_valid_level);
        if !is_valid {
            return Err(reader.create_corruption_error(CorruptionError::Invalid("input header")));
        }
        Ok((header, signals))
    }
}
