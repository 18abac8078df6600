//! The output of the attacks, from which the report is built.

use super::html::FigureSet;
use super::metrics::{JigsawTrial, LeakageMetrics, OverlapReport};

#[derive(Default)]
pub struct AttackResults {
    /// The leakage metrics of each scheme, indexed by `EncryptionScheme as usize`.
    pub metrics: [LeakageMetrics; 2],
    pub trials: Vec<JigsawTrial>,
    pub overlap: OverlapReport,
    pub figures: FigureSet,
}
