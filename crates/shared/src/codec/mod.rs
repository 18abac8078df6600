//! Lossy compression of signals. docs/compression.md specifies the method and the formats.
//!
//! The quantizer step alone controls the rate-distortion trade-off: every decision minimizes
//! error + λ·bits, where λ is proportional to the squared step.

pub mod low_band;
pub mod wavelet;

mod cdf_table;
mod codebook;
mod compressor;
mod deblocking;
mod entropy_coder;
mod prior;
mod quantized_rows;
mod quantizer;
mod symbol_statistics;
mod trial;

pub use codebook::Codebook;
pub use compressor::BatchCompressor;
pub use deblocking::deblock_plane;
pub use prior::AtomPrior;
pub use quantized_rows::QuantizedRows;
pub use trial::{TrialConfig, TrialResult};
