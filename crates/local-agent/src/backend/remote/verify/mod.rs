//! Verifies a server's results on secret random samples; see docs/verification.md. Verification
//! never changes a correct result, so runs remain reproducible.

mod codes;
mod dictionary;
mod training;

pub use codes::CodeChecker;
pub use dictionary::{ReportedTrainingResult, verify_dictionary};

#[cfg(test)]
mod tests;
