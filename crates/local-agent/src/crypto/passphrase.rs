use argon2::{Algorithm, Argon2, Block, Params, Version};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

use super::Sealer;
use super::derivation::{SecretBytes, generate_random_bytes};
use crate::error::{KeyError, Result};

/// The Argon2id parameters for deriving a sealing key from a passphrase.
#[derive(Clone, Serialize, Deserialize)]
pub struct KdfParameters {
    memory_kib: u32,
    pass_count: u32,
    lane_count: u32,
    salt: [u8; 16],
}

/// Returns the distinct Unicode forms of `passphrase` in the order NFC, unnormalized, NFD. Keys are
/// sealed with NFC (RFC 8265), but a key of format version 1 may use any of the three.
pub fn list_passphrase_forms(passphrase: &str) -> Vec<Zeroizing<String>> {
    let collect = |characters: &mut dyn Iterator<Item = char>| {
        // Normalization at most triples the length, so no reallocation leaves a copy in freed
        // memory.
        let mut form = Zeroizing::new(String::with_capacity(3 * passphrase.len()));
        form.extend(characters);
        form
    };
    let mut forms = vec![
        collect(&mut passphrase.nfc()),
        collect(&mut passphrase.chars()),
        collect(&mut passphrase.nfd()),
    ];
    forms.dedup();
    forms
}

impl KdfParameters {
    /// Creates the parameters that RFC 9106 recommends for memory-constrained systems, with a
    /// random salt.
    pub fn new() -> Result<Self> {
        let salt = generate_random_bytes()?;
        Ok(Self { memory_kib: 64 << 10, pass_count: 3, lane_count: 4, salt })
    }

    pub fn derive_sealer(&self, passphrase: &str) -> Result<Sealer> {
        // The parameters are read from an untrusted file, so they are bounded to limit memory and
        // CPU time.
        for (name, value, max) in [
            ("memory_kib", self.memory_kib, 256 << 10),
            ("pass_count", self.pass_count, 16),
            ("lane_count", self.lane_count, 16),
        ] {
            if value > max {
                return Err(KeyError::KdfLimit { name, value, max }.into());
            }
        }
        let params = Params::new(self.memory_kib, self.pass_count, self.lane_count, None)
            .map_err(KeyError::Kdf)?;
        let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
        let mut key = SecretBytes([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(
                passphrase.as_bytes(),
                &self.salt,
                &mut key.0,
                memory.as_mut_slice(),
            )
            .map_err(KeyError::Kdf)?;
        Ok(Sealer::new(&key))
    }
}
