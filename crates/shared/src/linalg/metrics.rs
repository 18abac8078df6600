//! Measures of reconstruction error.

/// Returns the root mean square of `sample_count` errors whose squares sum to `squared_error`.
pub fn compute_rms(squared_error: f64, sample_count: f64) -> f64 {
    (squared_error / sample_count).sqrt()
}

/// Returns the peak signal-to-noise ratio 20·log₁₀(`peak` / `rms`) in dB: infinite if `rms` is 0.
pub fn compute_psnr(peak: f64, rms: f64) -> f64 {
    if rms == 0.0 { f64::INFINITY } else { 20.0 * (peak / rms).log10() }
}
