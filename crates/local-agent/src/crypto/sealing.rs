use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use chacha20::{R20, hchacha};

use super::derivation::{SecretBytes, generate_random_bytes};
use crate::error::{FileError, Result};

const NONCE_BYTES: usize = 24;
/// The length of the nonce prefix from which HChaCha20 derives a message's subkey.
const SUBKEY_NONCE_BYTES: usize = 16;

/// An XChaCha20-Poly1305 cipher with random nonces. A sealed message is ciphertext, tag and nonce.
pub struct Sealer(SecretBytes);

impl Sealer {
    /// The combined size of the nonce and the tag, in bytes.
    pub const OVERHEAD_BYTES: usize = NONCE_BYTES + 16;

    pub(super) fn new(key: &SecretBytes) -> Self {
        Self(key.clone())
    }

    /// Encrypts `message` in place, with `context` as associated data.
    pub fn seal_in_place(&self, context: &[u8], message: &mut Vec<u8>) -> Result<()> {
        let nonce: [u8; NONCE_BYTES] = generate_random_bytes()?;
        self.derive_subkey_and_nonce(&nonce)
            .and_then(|(key, short_nonce)| {
                key.seal_in_place_append_tag(short_nonce, Aad::from(context), message).ok()
            })
            .ok_or(FileError::SectionTooLarge { size_bytes: message.len() })?;
        message.extend(nonce);
        Ok(())
    }

    /// Decrypts `message` in place. Returns `None` if it fails authentication with `context`.
    pub fn open_in_place(&self, context: &[u8], message: &mut Vec<u8>) -> Option<()> {
        let (sealed, nonce) = message.split_last_chunk_mut()?;
        let (key, short_nonce) = self.derive_subkey_and_nonce(nonce)?;
        let length = key.open_in_place(short_nonce, Aad::from(context), sealed).ok()?.len();
        message.truncate(length);
        Some(())
    }

    /// Derives the ChaCha20-Poly1305 subkey and 12-byte nonce from an XChaCha `nonce`. AWS-LC's
    /// ChaCha20-Poly1305 is faster than the `chacha20poly1305` crate's XChaCha20-Poly1305.
    fn derive_subkey_and_nonce(&self, nonce: &[u8; NONCE_BYTES]) -> Option<(LessSafeKey, Nonce)> {
        let (prefix, suffix) = nonce.split_first_chunk::<SUBKEY_NONCE_BYTES>()?;
        let key = SecretBytes(hchacha::<R20>((&self.0.0).into(), prefix.into()).into());
        let mut short_nonce = [0; NONCE_LEN];
        short_nonce[NONCE_LEN - suffix.len()..].copy_from_slice(suffix);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &key.0).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key(short_nonce)))
    }
}
