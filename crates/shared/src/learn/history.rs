//! The per-iteration statistics and the stop reason that training reports.

use serde::{Deserialize, Serialize};

/// The statistics of one training iteration.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IterationStats {
    /// The RMS error per sample after the iteration.
    pub rms: f64,
    /// The number of unused or duplicate atoms that were replaced with signals.
    pub replaced: u32,
}

/// The stopping criterion that ended training.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StopReason {
    /// The iteration count reached [`Settings::iterations`](super::Settings::iterations).
    Iterations,
    /// The RMS error changed by less than [`Settings::convergence`](super::Settings::convergence).
    Converged,
}
