use std::fmt;

use serde::{Deserialize, Serialize};

use super::wavelet;

/// The maximum number of values in one signal.
pub(crate) const MAX_SIGNAL_LENGTH: usize = 4096;
/// The default number of samples in a frame of a waveform.
pub(crate) const DEFAULT_FRAME_LENGTH: usize = 64;

/// The transform that splits an input into rows. The variant order is part of the serialization
/// format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignalTransform {
    /// Disjoint square patches of each color channel of an image, minus their means.
    Patches {
        /// The patch side length in pixels.
        patch_size: usize,
    },
    /// Disjoint frames of each channel of a waveform, minus their means.
    Frames {
        /// The number of samples per frame.
        signal_length: usize,
    },
    /// The unmodified rows of a table.
    Rows {
        /// The number of signal columns.
        signal_length: usize,
    },
    /// The 63 wavelet detail coefficients of each 8×8 block of an image, without the low band.
    Wavelet,
    /// The patches of [`Self::Patches`], each converted to its canonical
    /// [`Orientation`](crate::Orientation), which hides its original orientation from the server.
    OrientedPatches {
        /// The patch side length in pixels.
        patch_size: usize,
    },
}

/// The error for a [`SignalTransform`] whose size parameter is out of range.
#[derive(Debug, thiserror::Error)]
pub enum SignalLengthError {
    /// The patch side length is out of range.
    #[error("patch size must be between 2 and {max}, got {0}", max = MAX_SIGNAL_LENGTH.isqrt())]
    Patch(usize),
    /// The number of samples per frame is out of range.
    #[error("frame length must be between 2 and {MAX_SIGNAL_LENGTH}, got {0}")]
    Frame(usize),
    /// The number of values per row is out of range.
    #[error(
        "row length must be between 1 and {MAX_SIGNAL_LENGTH}, got {0}; if each column is a signal, \
         transpose the table"
    )]
    Row(usize),
}

impl SignalTransform {
    /// The number of values in one signal.
    pub fn get_signal_length(self) -> usize {
        match self {
            Self::Patches { patch_size } | Self::OrientedPatches { patch_size } => {
                patch_size.saturating_mul(patch_size)
            }
            Self::Frames { signal_length } | Self::Rows { signal_length } => signal_length,
            Self::Wavelet => wavelet::SIGNAL_LENGTH,
        }
    }

    /// The side length of a patch, or `None` if the transform does not apply to images.
    pub fn get_patch_size(self) -> Option<usize> {
        match self {
            Self::Patches { patch_size } | Self::OrientedPatches { patch_size } => Some(patch_size),
            Self::Wavelet => Some(wavelet::PATCH_SIZE),
            Self::Frames { .. } | Self::Rows { .. } => None,
        }
    }

    /// Whether patches are converted to their canonical orientation.
    pub fn is_oriented(self) -> bool {
        matches!(self, Self::OrientedPatches { .. })
    }

    /// Converts [`Self::OrientedPatches`] to [`Self::Patches`], and returns other variants
    /// unchanged.
    pub fn to_unoriented(self) -> Self {
        match self {
            Self::OrientedPatches { patch_size } => Self::Patches { patch_size },
            other => other,
        }
    }

    /// Checks that the signal length is at most [`MAX_SIGNAL_LENGTH`], and at least 1 for rows or 2
    /// for patches and frames, because one sample minus its mean is always zero.
    pub(crate) fn validate_length(self) -> Result<Self, SignalLengthError> {
        let (min_length, error) = match self {
            Self::Patches { patch_size } | Self::OrientedPatches { patch_size } => {
                (2, SignalLengthError::Patch(patch_size))
            }
            Self::Frames { signal_length } => (2, SignalLengthError::Frame(signal_length)),
            Self::Rows { signal_length } => (1, SignalLengthError::Row(signal_length)),
            Self::Wavelet => return Ok(self),
        };
        let is_valid = (min_length..=MAX_SIGNAL_LENGTH).contains(&self.get_signal_length());
        if is_valid { Ok(self) } else { Err(error) }
    }
}

impl fmt::Display for SignalTransform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Patches { patch_size: n } => write!(f, "images in upright {n}×{n} patches"),
            Self::OrientedPatches { patch_size: n } => write!(f, "images in {n}×{n} patches"),
            Self::Frames { signal_length } => {
                write!(f, "waveforms in frames of {signal_length} samples")
            }
            Self::Rows { signal_length } => write!(f, "rows of {signal_length} values"),
            Self::Wavelet => write!(f, "images in wavelet patches"),
        }
    }
}
