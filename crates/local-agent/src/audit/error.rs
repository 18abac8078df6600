//! Defines [`AuditError`], the error type for invalid audit inputs.

/// An input validation error that prevents the audit from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// The list of inputs is empty.
    #[error("the audit requires at least 1 input, got 0")]
    NoInputs,
    /// The classifier's datasets have no rows.
    #[error("the audit requires at least 1 sample, got 0")]
    NoSamples,
}
