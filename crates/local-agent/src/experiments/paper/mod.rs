//! Reproduces the experiments in section V of the paper by Nakachi, Bandoh and Kiya.
//!
//! A secure run uses the production cipher and client with the embedded server. A plain run calls
//! the solver directly, on the same signals with the same order and signs, and with Q = I.

mod figures;
mod image_modeling;
mod report;
mod runner;
mod synthetic;
#[cfg(test)]
mod tests;

pub use image_modeling::{ImageTrainingResult, QualityTableColumn};
pub use report::{ClaimResults, PaperOptions, PaperReport, run_paper_experiments};
pub use runner::AgreementMetrics;
pub use synthetic::{RecoveryMetrics, SyntheticTrainingResult};
