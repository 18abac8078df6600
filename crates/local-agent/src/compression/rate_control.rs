//! Searches for the quantizer step that meets a target: first on a sample of one input's signals,
//! and then on all signals.

use shared::codec::{Codebook, TrialConfig, TrialResult};
use shared::linalg::metrics::compute_psnr;

use super::CompressionTarget;
use super::step_search::{StepEstimate, find_quantization_step};
use crate::backend::remote::compression::CompressSession;
use crate::crypto::QuantizedCiphertext;
use crate::error::{InputError, Result};
use crate::storage::compressed::CompressedRecord;
use crate::storage::encrypted::{InputScale, LowBandLevel};

/// The low band's step, as a multiple of the coefficients' step.
const LOW_BAND_STEP_RATIO: f32 = 0.9;
/// The maximum of ln(limit / value) at which the search ends: 1.5 % for a size, and 0.08 dB for an
/// RMS error.
const SIZE_TOLERANCE: f64 = 0.015;
const RMS_TOLERANCE: f64 = 0.009;
/// The ratio between `step` and `pursuit_step` at which pursuit is repeated.
const MAX_STEP_DRIFT: f32 = 1.2;
/// The divisor of the signal count that gives the sample size, before clamping to
/// `SAMPLE_SIZE_BOUNDS`.
const SAMPLE_DIVISOR: usize = 8;
const SAMPLE_SIZE_BOUNDS: [usize; 2] = [1024, 16384];

/// A callback that decodes a record and returns its RMS error, in the input's units.
pub type DistortionFn<'a> = &'a dyn Fn(&Codebook, &CompressedRecord) -> Result<f64>;

/// The source of the encoded low band, which also determines how the error is obtained.
pub enum LowBandSource<'a> {
    /// With the key, the band is encoded at any step, and the error is measured.
    Plaintext {
        encode_low_band: &'a dyn Fn(f32) -> Result<LowBandLevel>,
        measure_rms: DistortionFn<'a>,
    },
    /// Without the key, the band is one of the encrypted file's levels, and the error is estimated.
    Sealed(&'a [LowBandLevel]),
}

/// Compresses one input into a record.
pub struct RateController<'a> {
    pub name: &'a str,
    pub signals: &'a QuantizedCiphertext,
    pub scale: InputScale,
    pub secrets: &'a [u8],
    pub low_band_source: LowBandSource<'a>,
    /// The size of the file's headers and checksum, in bytes, divided by the input count.
    pub overhead_bytes: f64,
}

pub struct RateControlResult {
    pub record: CompressedRecord,
    /// The RMS error per sample, in the input's units.
    pub rms: f64,
}

struct RateTrial {
    trial: TrialConfig,
    output: TrialResult,
    low_band_level: LowBandLevel,
    /// The compressed size of the whole input, in bytes, extrapolated from the trial's signals.
    estimated_bytes: f64,
    rms: f64,
}

impl RateController<'_> {
    pub fn compress_to_target(
        &self,
        session: &mut CompressSession,
        target: CompressionTarget,
    ) -> Result<RateControlResult> {
        let InputScale { position_count, sample_count, quantum, .. } = self.scale;
        let max_rms = target.compute_max_rms(self.scale.peak)?;
        let (limit, estimate, tolerance) = match (target, max_rms) {
            (CompressionTarget::Bpp(bpp), _) => {
                let bytes = bpp * position_count as f64 / 8.0;
                let step = 8.0 * sample_count as f64 / bytes;
                (bytes, StepEstimate { step, slope: -1.1 }, SIZE_TOLERANCE)
            }
            (_, rms) => {
                let rms = rms.unwrap_or_default();
                (rms, StepEstimate { step: 3.5 * rms / quantum, slope: 0.7 }, RMS_TOLERANCE)
            }
        };
        // The estimate assumes that the rounding, low-band and coding errors are uncorrelated,
        // which is only approximately true.
        let is_estimate = !self.has_key();
        let margin =
            if is_estimate && matches!(target, CompressionTarget::Rms(_)) { 1.005 } else { 1.0 };
        let compute_ratio = |attempt: &RateTrial| {
            margin * if max_rms.is_some() { attempt.rms } else { attempt.estimated_bytes } / limit
        };

        session.stream.reset_input();
        let signal_count = self.signals.row_count();
        let [min_size, max_size] = SAMPLE_SIZE_BOUNDS;
        let sample_size =
            (signal_count / SAMPLE_DIVISOR).clamp(min_size, max_size).min(signal_count);
        let coarse = find_quantization_step(estimate, 3.0 * tolerance, |step| {
            let trial = TrialConfig { signal_count: sample_size, step, pursuit_step: step };
            let attempt = self.run_trial(session, trial, None)?;
            Ok((compute_ratio(&attempt) * (-tolerance).exp(), attempt.low_band_level))
        })?;

        // Sealed levels are a factor of 2 apart, so `fixed_level` is held constant while the step
        // is refined.
        let mut fixed_level = is_estimate.then_some(&coarse.measurement);
        let mut pursuit_step = coarse.estimate.step as f32;
        let slope = coarse.estimate.slope.abs().max(0.4).copysign(estimate.slope);
        let estimate = StepEstimate { slope, ..coarse.estimate };
        let mut refine = |estimate, max_drift: f32, fixed_level: Option<&LowBandLevel>| {
            find_quantization_step(estimate, tolerance, |step| {
                if !(pursuit_step / max_drift..pursuit_step * max_drift).contains(&step) {
                    pursuit_step = step;
                }
                let trial = TrialConfig { signal_count, step, pursuit_step };
                let mut attempt = self.run_trial(session, trial, fixed_level)?;
                if max_rms.is_some() {
                    self.measure_distortion(session, &mut attempt)?;
                }
                Ok((compute_ratio(&attempt), attempt))
            })
        };
        let mut result = refine(estimate, MAX_STEP_DRIFT, fixed_level)?;
        // The size or error of `fixed_level` can exceed `limit`, so the search is repeated with all
        // levels.
        if result.log_ratio > 0.0 && fixed_level.take().is_some() {
            result = refine(estimate, MAX_STEP_DRIFT, fixed_level)?;
        }
        // On line art, trials with different pursuit steps can differ by more than `tolerance`.
        if result.log_ratio < -tolerance {
            let repeated =
                refine(StepEstimate { step: result.estimate.step, ..estimate }, 1.0, fixed_level)?;
            if (result.log_ratio..=0.0).contains(&repeated.log_ratio) {
                result = repeated;
            }
        }

        let mut attempt = result.measurement;
        session.verify_trial(self.signals, attempt.trial, &attempt.output)?;
        if result.log_ratio > 0.0 {
            return Err(self.build_target_error(target, &attempt).into());
        }
        if max_rms.is_none() {
            self.measure_distortion(session, &mut attempt)?;
        }
        Ok(RateControlResult { record: self.build_record(&attempt), rms: attempt.rms })
    }

    fn run_trial(
        &self,
        session: &mut CompressSession,
        trial: TrialConfig,
        fixed_level: Option<&LowBandLevel>,
    ) -> Result<RateTrial> {
        let target_step = LOW_BAND_STEP_RATIO * trial.step;
        let level = match (&self.low_band_source, fixed_level) {
            (_, Some(level)) => level.clone(),
            (LowBandSource::Plaintext { encode_low_band, .. }, _) => encode_low_band(target_step)?,
            (LowBandSource::Sealed(levels), _) => {
                let index = levels
                    .partition_point(|level| level.step * std::f32::consts::SQRT_2 < target_step);
                levels[index.min(levels.len() - 1)].clone()
            }
        };
        let output = session.stream.run_trial(self.signals, trial)?;
        let scale_factor = self.signals.row_count() as f64 / trial.signal_count as f64;
        let part_sizes = [
            self.secrets.len(),
            level.band.len(),
            (output.stream.len() as f64 * scale_factor) as usize,
        ];
        let estimated_bytes =
            self.overhead_bytes + CompressedRecord::compute_size(part_sizes, self.has_key()) as f64;
        let rms =
            self.scale.estimate_rms(level.squared_error + scale_factor * output.squared_error);
        Ok(RateTrial { trial, output, low_band_level: level, estimated_bytes, rms })
    }

    fn has_key(&self) -> bool {
        matches!(self.low_band_source, LowBandSource::Plaintext { .. })
    }

    /// Replaces the estimate in `attempt.rms` with the measured RMS error, if the key is available.
    fn measure_distortion(&self, session: &CompressSession, attempt: &mut RateTrial) -> Result<()> {
        if let LowBandSource::Plaintext { measure_rms, .. } = self.low_band_source {
            attempt.rms = measure_rms(&session.codebook, &self.build_record(attempt))?;
        }
        Ok(())
    }

    fn build_record(&self, attempt: &RateTrial) -> CompressedRecord {
        let band = attempt.low_band_level.band.clone();
        let stream = attempt.output.stream.clone();
        CompressedRecord { secrets: self.secrets.to_vec(), band, step: attempt.trial.step, stream }
    }

    fn build_target_error(&self, target: CompressionTarget, best: &RateTrial) -> InputError {
        let name = self.name.into();
        let has_key = self.has_key();
        match (target, self.scale.peak) {
            (CompressionTarget::Bpp(target), _) => {
                let reached = 8e4 * best.estimated_bytes / self.scale.position_count as f64;
                InputError::BppUnreachable { name, target, reached: reached.ceil() / 1e4 }
            }
            (CompressionTarget::Psnr(target), Some(peak)) => {
                let reached = compute_psnr(peak, best.rms);
                InputError::PsnrUnreachable { name, target, reached, has_key }
            }
            (CompressionTarget::Psnr(target) | CompressionTarget::Rms(target), _) => {
                InputError::RmsUnreachable { name, target, reached: best.rms, has_key }
            }
        }
    }
}
