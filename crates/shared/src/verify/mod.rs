//! Verification of codes from an untrusted solver, whose CPU may round differently.
//!
//! [`screen_codes`] flags possibly invalid codes at low cost. [`CodeVerifier`] replays one pursuit,
//! and returns a [`VerificationError`] only if rounding cannot explain the difference.
//! docs/verification.md derives the tolerances.

mod error;
mod screening;
mod trace;
mod verifier;

pub use error::VerificationError;
pub use screening::{ScreeningReport, screen_codes};
pub use verifier::CodeVerifier;
