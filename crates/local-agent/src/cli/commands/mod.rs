//! The subcommands, one per module. The doc comments of each `*Args` type are its `--help` text.

pub mod audit;
pub mod classify_predict;
pub mod classify_train;
pub mod completions;
pub mod compress;
pub mod decode;
pub mod demo;
pub mod denoise;
pub mod encode;
pub mod encrypt;
pub mod export;
pub mod info;
pub mod jobs;
pub mod keygen;
pub mod learn;
#[cfg(feature = "embedded")]
pub mod paper;
