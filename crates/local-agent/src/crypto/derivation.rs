use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::SeedableRng;
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use super::Id;
use crate::error::{KeyError, Result};

/// The domain separator of a derived secret, with one variant per purpose.
#[derive(Clone, Copy)]
pub(super) enum DerivationContext {
    KeyId,
    DeviceId,
    DeviceKey,
    Sealing,
    Salt,
    Model,
    ModelId,
    Rotation,
    Shuffle,
    UploadName,
}

impl DerivationContext {
    fn as_str(self) -> &'static str {
        match self {
            Self::KeyId => "sparseveil v1 key id",
            Self::DeviceId => "sparseveil v1 device id",
            Self::DeviceKey => "sparseveil v1 device key",
            Self::Sealing => "sparseveil v1 sealing",
            Self::Salt => "sparseveil v1 salt",
            Self::Model => "sparseveil v1 model",
            Self::ModelId => "sparseveil v1 model id",
            Self::Rotation => "sparseveil v1 rotation",
            Self::Shuffle => "sparseveil v1 shuffle",
            Self::UploadName => "sparseveil v1 upload name",
        }
    }
}

/// A 256-bit secret. It does not implement `Debug`, and is zeroized on drop.
#[derive(Clone, Serialize, Deserialize, Zeroize, ZeroizeOnDrop)]
pub struct SecretBytes(pub(super) [u8; 32]);

impl SecretBytes {
    /// Hashes this secret and the length-prefixed `parts` with BLAKE3 in key-derivation mode.
    pub(super) fn derive_secret(&self, context: DerivationContext, parts: &[&[u8]]) -> Self {
        let mut hasher = Zeroizing::new(blake3::Hasher::new_derive_key(context.as_str()));
        hasher.update(&self.0);
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        Self(hasher.finalize().into())
    }

    /// Returns the first 8 bytes of [`Self::derive_secret`], which are public.
    pub(super) fn derive_id(&self, context: DerivationContext, parts: &[&[u8]]) -> Id {
        let derived = self.derive_secret(context, parts);
        Id(std::array::from_fn(|index| derived.0[index]))
    }
}

/// Returns bytes from the operating system's random number generator.
pub fn generate_random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(KeyError::Random)?;
    Ok(bytes)
}

/// Returns an RNG for values that must be unpredictable and need not be reproducible.
pub fn create_secure_rng() -> Result<ChaCha20Rng> {
    generate_random_bytes().map(ChaCha20Rng::from_seed)
}
