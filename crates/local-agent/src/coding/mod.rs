//! Sparse coding with a model, and decoding of codes, encrypted and compressed files.

pub mod decode;
pub mod encode;
pub mod export;
pub mod unshuffle;

mod distortion;
mod options;
mod spooled_codes;

pub use encode::EncodeReport;
pub use options::EncodeOptions;
