//! The key and the primitives derived from it: rotation, shuffle, signs and sealing.
//!
//! Stored files depend on every derivation in this module, so golden test vectors pin each one.

mod cipher;
mod derivation;
mod digest;
mod dither;
mod encrypted;
mod id;
mod key;
mod keystream;
mod passphrase;
mod rotation;
mod sealing;
mod shuffle;
mod shuffle_partition;
#[cfg(test)]
mod tests;
mod zeroizing;

pub use cipher::{ModelCipher, Salt};
pub use derivation::{SecretBytes, create_secure_rng, generate_random_bytes};
pub use digest::{Digest, HashSubtree};
pub use dither::Dither;
pub use encrypted::{EncryptedMatrix, QuantizedCiphertext};
pub use id::{Id, KeyIds};
pub use key::Key;
pub use passphrase::{KdfParameters, list_passphrase_forms};
pub use sealing::Sealer;
pub use shuffle::Shuffle;
pub use shuffle_partition::ShufflePartitioning;
