//! The sealed parts of an input that encrypted and compressed files have in common. Steps and
//! errors are in quanta, the unit of the input's quantized ciphertext.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shared::linalg::Precision;
use signals::LayoutWithoutMeans;
use zeroize::Zeroizing;

use crate::Result;
use crate::crypto::{Id, Sealer, SecretBytes};

#[derive(Clone, Serialize, Deserialize)]
pub struct InputSecrets {
    pub layout: LayoutWithoutMeans,
    pub precision: Precision,
    pub shuffle_seed: SecretBytes,
    /// The quantization step of the ciphertext, in the units of the signals.
    pub quantum: f64,
}

/// The entropy-coded means of an input's signals.
#[derive(Clone, Serialize, Deserialize)]
pub struct EncodedLowBand {
    pub step: f32,
    pub bytes: Vec<u8>,
}

/// Seals an input's secrets and low band so that they can be copied between files only together.
pub struct PartSealer {
    sealer: Sealer,
    model_id: Id,
}

impl PartSealer {
    pub fn new(sealer: Sealer, model_id: Id) -> Self {
        Self { sealer, model_id }
    }

    pub fn sealer(&self) -> &Sealer {
        &self.sealer
    }

    pub fn seal_secrets(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.sealer.seal_in_place(&self.model_id.0, &mut bytes).map(|()| bytes)
    }

    pub fn seal_band(&self, sealed_secrets: &[u8], mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.sealer.seal_in_place(get_tag_and_nonce(sealed_secrets), &mut bytes).map(|()| bytes)
    }

    /// Decrypts and deserializes `secrets` and `band`. Returns `None` if either was modified, or if
    /// they belong to different inputs.
    pub fn open_parts(
        &self,
        mut secrets: Vec<u8>,
        mut band: Vec<u8>,
    ) -> Option<(InputSecrets, EncodedLowBand)> {
        self.sealer.open_in_place(get_tag_and_nonce(&secrets), &mut band)?;
        self.sealer.open_in_place(&self.model_id.0, &mut secrets)?;
        deserialize_part(secrets).zip(deserialize_part(band))
    }
}

pub fn deserialize_part<V: DeserializeOwned>(bytes: Vec<u8>) -> Option<V> {
    postcard::from_bytes(&Zeroizing::new(bytes)).ok()
}

fn get_tag_and_nonce(sealed: &[u8]) -> &[u8] {
    &sealed[sealed.len().saturating_sub(Sealer::OVERHEAD_BYTES)..]
}
