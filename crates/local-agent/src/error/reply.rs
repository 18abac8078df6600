use super::file::FileError;

/// A verification error in a server's reply. docs/verification.md describes the checks.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum ReplyError {
    #[error("its reply has no {0}")]
    Missing(&'static str),
    #[error("its reply has an invalid {0}")]
    Invalid(&'static str),
    #[error("its reply has {actual} {name}, expected {expected}")]
    CountMismatch { name: &'static str, actual: u64, expected: u64 },
    #[error(transparent)]
    Malformed(shared::Error),
    #[error("a code that it sent is wrong: {0}")]
    WrongCode(shared::verify::VerificationError),
    #[error("it sent the result of another job, {job_id}")]
    WrongJob { job_id: String },
    #[error(transparent)]
    Metadata(Box<FileError>),
    #[error("its atoms do not have unit norm")]
    AtomNorm,
    #[error("its history of {actual} iterations is invalid for a job of {expected}")]
    History { actual: usize, expected: usize },
    #[error("its dictionary does not have the error that it reported")]
    ResidualMismatch,
    #[error(
        "its dictionary is untrained: it is no better than initial atoms, and one more iteration \
         would improve it"
    )]
    Untrained,
}
