//! Simulates an honest-but-curious server locally, and reports what it recovers from the inputs.
//!
//! The attacks are in the `attacks` crate. This module records what the server would receive,
//! selects the rows to attack, and scores the results against the ground truth.

mod error;
mod html;
mod metrics;
mod patches;
mod progress;
mod records;
mod rendering;
mod report;
mod results;
mod runner;
mod scheme;
mod scoring;
mod server_view;
mod verdict;

pub use error::AuditError;
pub use metrics::{JigsawMetrics, JigsawTrial, LeakageMetrics, OverlapReport, SignalKind};
pub use report::AuditReport;
pub use runner::{AuditTarget, audit};
pub use verdict::LeakageVerdict;
