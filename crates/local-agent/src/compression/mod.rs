//! Encryption-then-compression: a server compresses ciphertext without access to the key.

pub mod compress;
pub mod encrypt;

mod decompress;
mod distortion;
mod rate_control;
mod step_search;
mod target;

pub use compress::{CompressReport, CompressedInputReport};
pub use decompress::InputSequenceReader;
pub use encrypt::{EncryptReport, QuantizedInput};
pub use target::CompressionTarget;
