use crate::error::{Error, InputError, Result};

/// The size or quality that each compressed input must meet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompressionTarget {
    /// The minimum PSNR in dB, for images and audio.
    Psnr(f64),
    /// The maximum bits per pixel or waveform sample, counting every byte of the file.
    Bpp(f64),
    /// The maximum RMS error over all samples, in the input's units.
    Rms(f64),
}

impl CompressionTarget {
    /// Returns the RMS bound for an input with this `peak`, or `None` if the target is `Bpp`.
    pub(super) fn compute_max_rms(self, peak: Option<f64>) -> Result<Option<f64>> {
        let (name, value) = match self {
            Self::Psnr(value) => ("psnr", value),
            Self::Bpp(value) => ("bpp", value),
            Self::Rms(value) => ("rms", value),
        };
        if !(value > 0.0 && value.is_finite()) {
            return Err(Error::from_invalid_parameter(name, value, "finite and greater than 0"));
        }
        match (self, peak) {
            (Self::Psnr(db), Some(peak)) => Ok(Some(peak / 10_f64.powf(db.min(400.0) / 20.0))),
            (Self::Psnr(_), None) => Err(InputError::MissingPeak.into()),
            (Self::Rms(rms), _) => Ok(Some(rms)),
            (Self::Bpp(_), _) => Ok(None),
        }
    }
}
