//! Reads and writes WAV files. Samples are not rescaled: integer samples are raw counts, and float
//! samples have a full scale of ±1.
//!
//! `waveadapter` parses and writes the container. This module converts the samples, because
//! `waveadapter` scales samples to ±1 and lacks integer widths above 32 bits. The hound crate
//! misreads 24 valid bits in a 32-bit sample, and hound, symphonia and wavers do not read RF64.

mod error;
mod format;
mod read;
mod write;

pub use error::WavError;
pub(crate) use format::WavFormat;
pub(crate) use read::{WavReader, has_signature};
pub(crate) use write::write_file;
