//! Classifies a failed call as transient or permanent.

use shared::protocol::{LIMIT_KEY, ORIGIN_KEY};
use tonic::{Code, Status};

use super::response::TransportError;
use crate::error::{ConnectionError, Error, ReplyError, ServerError};

/// The error of one attempt at a call, classified by whether the call is retried.
pub enum AttemptError {
    /// The connection was lost or timed out, or a proxy cannot reach the server. The call is
    /// retried.
    Transient(ConnectionError),
    /// The server sent `UNAVAILABLE`, because it is overloaded or shutting down. The call is
    /// retried.
    Unavailable(String),
    /// The first connection failed, or the response is not gRPC. The call is not retried.
    Unreachable(ConnectionError),
    Permanent(Error),
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<ReplyError> for AttemptError {
    fn from(error: ReplyError) -> Self {
        Self::Permanent(error.into())
    }
}

impl From<Status> for AttemptError {
    fn from(status: Status) -> Self {
        let message = sanitize_message(status.message());
        match TransportError::from_status(&status) {
            Some(TransportError::Connection(error)) => Self::Transient(classify_failure(error)),
            Some(TransportError::Response(error @ ConnectionError::NotGrpc { .. })) => {
                Self::Unreachable(error.clone())
            }
            Some(TransportError::Response(error)) => Self::Transient(error.clone()),
            None => match status.code() {
                Code::Unavailable if status.metadata().contains_key(ORIGIN_KEY) => {
                    Self::Unavailable(message)
                }
                Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::Unknown => {
                    Self::Transient(ConnectionError::Transport { message })
                }
                Code::ResourceExhausted if let Some(limit) = status.metadata().get(LIMIT_KEY) => {
                    let limit = limit.to_str().unwrap_or_default().into();
                    Self::Permanent(ServerError::LimitExceeded { limit, message }.into())
                }
                Code::Unimplemented => Self::Permanent(ServerError::UnsupportedProtocol.into()),
                _ => Self::Permanent(ServerError::Rejected { message }.into()),
            },
        }
    }
}

/// Returns the certificate error in the source chain of `error`, or the root cause if the chain has
/// no certificate error.
pub(super) fn classify_failure(mut error: &(dyn std::error::Error + 'static)) -> ConnectionError {
    loop {
        // `io::Error::source` skips the wrapped error.
        let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        match (wrapped.and_then(|wrapped| wrapped.downcast_ref()), error.source()) {
            (Some(rustls::Error::InvalidCertificate(cause)), _) => {
                return classify_certificate_error(cause);
            }
            (_, Some(source)) => error = source,
            _ => {
                return ConnectionError::Transport {
                    message: sanitize_message(&error.to_string()),
                };
            }
        }
    }
}

fn classify_certificate_error(cause: &rustls::CertificateError) -> ConnectionError {
    if let rustls::CertificateError::Other(other) = cause
        && let Some(webpki::Error::CaUsedAsEndEntity) = other.0.downcast_ref()
    {
        return ConnectionError::CaCertificate;
    }
    let message = sanitize_message(&cause.to_string());
    ConnectionError::Certificate { cause: cause.clone().into(), message }
}

/// Truncates untrusted `text` to 500 characters, and replaces control characters with spaces.
pub(super) fn sanitize_message(text: &str) -> String {
    text.chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
