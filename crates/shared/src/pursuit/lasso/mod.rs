//! Lasso: the x that minimizes ½‖y − xD‖² + α‖x‖₁.
//!
//! A code is the minimum if and only if every atom's correlation with the residual is at most α in
//! magnitude, and equals α·sign(xₖ) on the support. These conditions involve only inner products,
//! so they are invariant under rotations and sign changes.

mod cholesky;
mod homotopy;
mod optimality;
mod segment;

pub use homotopy::HomotopySolver;
pub use optimality::{get_kkt_tolerance, is_lasso_optimal};
