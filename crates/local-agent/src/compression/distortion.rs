use shared::linalg::metrics::{compute_psnr, compute_rms};

use crate::storage::encrypted::InputScale;

/// Accumulates the error of several inputs, both in input units and relative to each input's peak.
#[derive(Default)]
pub struct DistortionAccumulator {
    pub sample_count: f64,
    /// The Euclidean norm of the errors. The norm is stored because the sum of squares may overflow
    /// f64.
    error_norm: f64,
    relative_squared_error: f64,
    is_peak_missing: bool,
}

impl DistortionAccumulator {
    pub fn add_input(&mut self, scale: &InputScale, rms: f64) {
        let sample_count = scale.sample_count as f64;
        self.sample_count += sample_count;
        self.error_norm = self.error_norm.hypot(rms * sample_count.sqrt());
        self.relative_squared_error +=
            scale.peak.map_or(0.0, |peak| (rms / peak).powi(2) * sample_count);
        self.is_peak_missing |= scale.peak.is_none();
    }

    pub fn compute_rms(&self) -> f64 {
        self.error_norm / self.sample_count.sqrt()
    }

    pub fn compute_psnr(&self) -> Option<f64> {
        let relative_rms = compute_rms(self.relative_squared_error, self.sample_count);
        (!self.is_peak_missing).then(|| compute_psnr(1.0, relative_rms))
    }
}
