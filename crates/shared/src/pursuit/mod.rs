//! Sparse coding: for each signal y, finds a sparse x that approximately minimizes ‖y − xD‖.

mod block;
mod codes;
mod config;
mod dictionary;
mod encoder;
mod lasso;
mod omp;
mod precomputed;
mod synthesis;
mod tolerance;

pub use codes::{AtomIndex, Code, Codes};
pub use config::{PursuitAlgorithm, PursuitConfig};
pub use dictionary::Dictionary;
pub(crate) use dictionary::normalize_atoms;
pub(crate) use lasso::get_kkt_tolerance;
pub use lasso::is_lasso_optimal;
pub(crate) use synthesis::compute_residual;
pub use synthesis::{compute_residual_norms, compute_residual_norms_cancellable, synthesize};
#[doc(hidden)]
pub use tolerance::get_zero_threshold;
pub(crate) use tolerance::{
    PursuitLimits, SignalThresholds, compute_rounding_bound, get_dependence_threshold,
    get_tie_tolerance,
};
