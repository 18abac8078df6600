//! Random samplers on the raw ChaCha20 keystream. Stored files depend on their exact output, which
//! the `rand` crate's samplers may change between releases.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::SecretBytes;

pub(super) struct Keystream(ChaCha20Rng);

impl Keystream {
    pub fn new(seed: &SecretBytes) -> Self {
        Self(ChaCha20Rng::from_seed(seed.0))
    }

    pub fn next_u32(&mut self) -> u32 {
        self.0.next_u32()
    }

    /// Samples exactly uniformly from `0..bound`, by Lemire's multiply-and-reject.
    pub fn sample_bounded_u32(&mut self, bound: u32) -> u32 {
        loop {
            let product = u64::from(self.next_u32()) * u64::from(bound);
            let fraction = product as u32;
            if fraction >= bound || fraction >= bound.wrapping_neg() % bound {
                return (product >> 32) as u32;
            }
        }
    }

    /// Samples two independent standard normal values, by Marsaglia's polar method.
    pub fn sample_gaussian_pair(&mut self) -> [f64; 2] {
        loop {
            let u = self.sample_signed_uniform();
            let v = self.sample_signed_uniform();
            let radius_squared = u * u + v * v;
            if radius_squared > 0.0 && radius_squared < 1.0 {
                // `f64::ln` may differ between platforms in the last bit, whereas `libm::log` does
                // not.
                let scale = (-2.0 * libm::log(radius_squared) / radius_squared).sqrt();
                return [u * scale, v * scale];
            }
        }
    }

    /// Samples uniformly from [-1, 1), in steps of 2⁻⁵².
    fn sample_signed_uniform(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 * f64::EPSILON - 1.0
    }
}

impl Drop for Keystream {
    /// Overwrites the generator's key and buffer, because `ChaCha20Rng` does not implement
    /// `Zeroize`.
    fn drop(&mut self) {
        self.0 = ChaCha20Rng::from_seed([0; 32]);
        std::hint::black_box(&self.0);
    }
}
