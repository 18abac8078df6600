use std::convert::Infallible;
use std::error::Error as StdError;

use tonic::Status;

use crate::error::ServiceError;

/// An error that terminates a worker's session or job. The error is logged only on the worker.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error("{}", format_root_cause(.0))]
    Transport(#[from] tonic::transport::Error),
    #[error("{}", .0.source().map_or(.0.message().into(), format_root_cause))]
    Rpc(#[from] Status),
    #[error("the registration timed out")]
    RegistrationTimeout,
    #[error("the server ended the registration")]
    RegistrationEnded,
    #[error("the connection closed before the shard was complete")]
    IncompleteShard,
    #[error("invalid shard assignment: {0}")]
    InvalidAssignment(#[from] postcard::DeserializerError<postcard::UnexpectedEnd, Infallible>),
    #[error(transparent)]
    Local(#[from] ServiceError),
}

fn format_root_cause(error: &dyn StdError) -> String {
    error.source().map_or_else(|| error.to_string(), format_root_cause)
}
