//! Implements the `demo` command and reproduces the paper's experiments.

mod demo;
mod error;
#[cfg(feature = "embedded")]
pub mod paper;
#[cfg(feature = "embedded")]
mod plot;
mod visualizer;

pub use demo::{DemoReport, load_sample_image, run_demo};
pub use error::ExperimentError;
