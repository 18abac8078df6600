//! Converts the sample format of a WAV file to and from its `fmt ` chunk.

use serde::{Deserialize, Serialize};
use waveadapter::FmtChunk;

use super::WavError;

const PCM: u16 = 1;
const IEEE_FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;
/// The 14 bytes that follow the format code in a standard subformat GUID.
const GUID_SUFFIX: [u8; 14] = [0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xAA, 0, 0x38, 0x9B, 0x71];

/// The sample format of a WAV file. The field order and the variant order of [`WavEncoding`] are
/// part of the serialization format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WavFormat {
    pub sample_rate: u32,
    /// The number of valid bits per sample, rounded up to a multiple of 8.
    bit_depth: u16,
    encoding: WavEncoding,
}

/// The encoding of WAV samples. Format version 1 has only `Integer` and `Float`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum WavEncoding {
    Integer,
    Float,
    /// An encoding with padding or a channel mask, which requires `WAVE_FORMAT_EXTENSIBLE`.
    Extensible {
        is_float: bool,
        /// The number of zero bytes below the valid bits of each sample.
        padding_bytes: u8,
        channel_mask: u32,
    },
}

impl WavFormat {
    /// Whether a WAV file with `channel_count` channels can be read and written in this format.
    pub fn is_supported(self, channel_count: usize) -> bool {
        let is_valid_width = if self.is_float() {
            matches!(self.bit_depth, 32 | 64) && self.padding_bytes() == 0
        } else {
            self.bit_depth > 0 && self.bit_depth.is_multiple_of(8) && self.count_sample_bytes() <= 8
        };
        let block_align = u16::try_from(channel_count.saturating_mul(self.count_sample_bytes()));
        let byte_rate =
            block_align.ok().and_then(|bytes| self.sample_rate.checked_mul(bytes.into()));
        is_valid_width && self.sample_rate > 0 && byte_rate.is_some()
    }

    pub fn compute_full_scale(self) -> f64 {
        if self.is_float() { 1.0 } else { (1_u64 << (self.bit_depth - 1)) as f64 }
    }

    /// Rounds `value` to the nearest sample value that this format can represent.
    #[inline]
    pub fn quantize_sample(self, value: f64) -> f64 {
        if self.is_float() {
            return value;
        }
        let limit = self.compute_full_scale();
        // Above 2^53, `limit - 1.0` rounds to `limit`.
        value.round().clamp(-limit, (limit - 1.0).min(limit.next_down()))
    }

    pub(super) fn bit_depth(self) -> u16 {
        self.bit_depth
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self.encoding, WavEncoding::Float | WavEncoding::Extensible { is_float: true, .. })
    }

    pub(super) fn padding_bytes(self) -> usize {
        match self.encoding {
            WavEncoding::Extensible { padding_bytes, .. } => padding_bytes.into(),
            _ => 0,
        }
    }

    /// The size of a stored sample in bytes, including padding.
    pub(super) fn count_sample_bytes(self) -> usize {
        usize::from(self.bit_depth / 8) + self.padding_bytes()
    }

    pub(super) fn from_fmt_chunk(chunk: &FmtChunk) -> Result<Self, WavError> {
        let &FmtChunk { channels, block_align, sample_rate, .. } = chunk;
        let is_float = match get_format_code(chunk)? {
            PCM => false,
            IEEE_FLOAT => true,
            code => return Err(WavError::UnsupportedEncoding { code }),
        };
        let valid_bits = chunk.valid_bits_per_sample().filter(|&bits| bits > 0 && !is_float);
        let valid_bits = valid_bits.unwrap_or(chunk.bits_per_sample);
        let valid_bytes = valid_bits.div_ceil(8);
        let padding_bytes = block_align
            .checked_div(channels)
            .filter(|_| block_align.is_multiple_of(channels))
            .and_then(|sample_bytes| u8::try_from(sample_bytes.checked_sub(valid_bytes)?).ok())
            .ok_or(WavError::InvalidBlockAlign { block_align, channels, valid_bits })?;
        let encoding = match (padding_bytes, chunk.channel_mask().unwrap_or(0)) {
            (0, 0) if is_float => WavEncoding::Float,
            (0, 0) => WavEncoding::Integer,
            (_, channel_mask) => WavEncoding::Extensible { is_float, padding_bytes, channel_mask },
        };
        let format = Self { sample_rate, bit_depth: valid_bytes.saturating_mul(8), encoding };
        if !format.is_supported(channels.into()) {
            return Err(WavError::UnsupportedFormat {
                valid_bits,
                is_float,
                channels,
                block_align,
                sample_rate,
            });
        }
        Ok(format)
    }

    /// Builds the `fmt ` chunk. Requires [`Self::is_supported`] for `channel_count`, so that no
    /// field overflows.
    pub(super) fn build_fmt_chunk(self, channel_count: usize) -> FmtChunk {
        let code = if self.is_float() { IEEE_FLOAT } else { PCM };
        let channel_mask = match self.encoding {
            WavEncoding::Extensible { channel_mask, .. } => Some(channel_mask),
            _ => (channel_count > 2).then_some(0),
        };
        let (format_code, extension) = match channel_mask {
            Some(mask) => {
                let fields: [&[u8]; _] = [
                    &self.bit_depth.to_le_bytes(),
                    &mask.to_le_bytes(),
                    &code.to_le_bytes(),
                    &GUID_SUFFIX,
                ];
                (EXTENSIBLE, Some(fields.concat()))
            }
            None => (code, self.is_float().then(Vec::new)),
        };
        let block_align = (channel_count * self.count_sample_bytes()) as u16;
        FmtChunk {
            format_code,
            channels: channel_count as u16,
            sample_rate: self.sample_rate,
            byte_rate: self.sample_rate * u32::from(block_align),
            block_align,
            bits_per_sample: 8 * self.count_sample_bytes() as u16,
            extension,
        }
    }
}

fn get_format_code(chunk: &FmtChunk) -> Result<u16, WavError> {
    match chunk.sub_format() {
        Some([low, high, suffix @ ..]) if suffix == GUID_SUFFIX => {
            Ok(u16::from_le_bytes([low, high]))
        }
        Some(guid) => Err(WavError::UnsupportedSubformat(guid)),
        None if chunk.format_code == EXTENSIBLE => Err(WavError::TruncatedFmtChunk),
        None => Ok(chunk.format_code),
    }
}
