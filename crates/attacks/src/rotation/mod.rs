//! Estimates the secret rotation from similar data or from known plaintext.

mod estimate;
mod icp;
mod jacobi;
mod known_plaintext;
mod maximum_likelihood;

pub use estimate::RotationEstimate;
pub use icp::estimate_rotation_by_icp;
pub use known_plaintext::{fit_ridge_regression, recover_rotation_from_plaintext};
pub use maximum_likelihood::estimate_rotations_by_likelihood;
