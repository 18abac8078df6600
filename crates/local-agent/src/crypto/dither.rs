//! Adds noise that moves patches off the integer lattice, because a server could recover the
//! rotation from rotated lattice points alone. The noise is a function of the patch, so patches
//! that are equal up to sign remain equal up to sign, and constant patches remain constant.

use shared::linalg::Real;

/// The default dither amplitude, in 8-bit intensity levels. It shifts the inner product of two
/// low-contrast patches by many lattice steps.
const DEFAULT_AMPLITUDE: f64 = 1.0 / 32.0;
/// The maximum dither amplitude, in intensity levels of the input. It is below 0.5, so rounding to
/// integer samples removes the dither.
const MAX_INPUT_LEVELS: f64 = 0.25;
/// The maximum amplitude as a fraction of an RMS error bound.
const MAX_RMS_FRACTION: f64 = 1.0 / 16.0;

/// A dither generator. Its field is the upper bound on the RMS of the noise in each row.
#[derive(Clone, Copy)]
pub struct Dither(f64);

impl Dither {
    pub const NONE: Self = Self(0.0);
    pub const DEFAULT: Self = Self(DEFAULT_AMPLITUDE);

    /// Limits the amplitude to `MAX_RMS_FRACTION` × `rms`, and returns `rms` minus the amplitude.
    pub fn reserve_error_budget(&mut self, rms: f64) -> f64 {
        self.0 = self.0.min(MAX_RMS_FRACTION * rms.max(0.0));
        rms - self.0
    }

    /// Adds zero-mean noise to each row of `signal_length` values in `rows`. `sample_scale`
    /// converts row values to input units.
    pub fn add_noise<T: Real>(self, rows: &mut [T], signal_length: usize, sample_scale: f64) {
        if self.0 == 0.0 {
            return;
        }
        let scale =
            (self.0.min(MAX_INPUT_LEVELS / sample_scale) / f64::from(u32::MAX / 2 + 1)) as f32;
        let keys: Vec<u32> = (1..=signal_length as u32).map(mix_bits).collect();
        let mut noise = vec![0.0; signal_length];
        for row in rows.chunks_exact_mut(signal_length) {
            let samples = || row.iter().map(|sample| sample.to_f64() as f32).zip(&keys);
            let hashes = samples().map(|(sample, key)| mix_bits(sample.abs().to_bits() ^ key));
            // The seed includes `scale`, since a server could cancel the same noise sent at two
            // scales.
            let seed = hashes.fold(scale.to_bits(), u32::wrapping_add);
            for (noise, (sample, key)) in noise.iter_mut().zip(samples()) {
                let sign = f32::from(sample > 0.0) - f32::from(sample < 0.0);
                *noise = mix_bits(seed ^ key) as i32 as f32 * scale * sign;
            }
            let mean = noise.iter().sum::<f32>() / signal_length as f32;
            for (sample, noise) in row.iter_mut().zip(&noise) {
                *sample += T::from_f64((noise - mean).into());
            }
        }
    }
}

/// Hashes `word` with an avalanche mixer. The hash is unkeyed, since the noise depends on the
/// secret patch.
fn mix_bits(word: u32) -> u32 {
    let round = |word: u32, factor: u32| (word ^ word >> 16).wrapping_mul(factor);
    let word = round(round(word, 0x9e37_79b1), 0x85eb_ca6b);
    word ^ word >> 16
}
