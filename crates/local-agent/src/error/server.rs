#![allow(missing_docs, reason = "each variant's message describes it and its fields")]

use std::time::Duration;

use rustls::CertificateError;
use tonic::codegen::http::StatusCode;

use super::hint::{Hint, HintParameter};

/// The error of a call to a server. Control characters in the server's messages are replaced.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    #[error("invalid server address {url}, expected https://HOST:50051")]
    InvalidUrl { url: String },
    #[error("plaintext to {host} is refused, as it is not this machine; use TLS with https://")]
    InsecureUrl { host: String },
    #[error("the token must be one line of ASCII text")]
    InvalidToken,
    #[error("cannot reach the server at {address}: {cause}{}", format_retry_time(*retry_time))]
    Unreachable { address: String, cause: ConnectionError, retry_time: Option<Duration> },
    #[error("{message}{}", format_retry_time(Some(*retry_time)))]
    Unavailable { message: String, retry_time: Duration },
    #[error("{message}")]
    Rejected { message: String },
    #[error("{message}")]
    TokenRequired { message: String },
    #[error("{message}")]
    LimitExceeded { limit: String, message: String },
    #[error("the server does not implement this version of the Sparseveil protocol")]
    UnsupportedProtocol,
    #[error("job {job_id} was cancelled")]
    JobCancelled { job_id: String },
    #[cfg(feature = "embedded")]
    #[error(transparent)]
    Embedded(edge_server::Error),
}

/// A transport, TLS or proxy error that prevented a valid gRPC response.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectionError {
    #[error("{message}")]
    Transport { message: String },
    #[error("timed out with no response for {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("{0}; check that edge-server runs there, and whether it needs http:// or https://")]
    FirstCall(Box<ConnectionError>),
    #[error("a proxy responded with HTTP status {0}")]
    ProxyUnavailable(StatusCode),
    #[error("the response was truncated")]
    Truncated,
    #[error("the {0} stream ended early")]
    StreamEnded(&'static str),
    #[error(
        "the response is not gRPC: HTTP status {status}, content type {content_type:?}; check the \
         address, and that any proxy forwards gRPC to edge-server"
    )]
    NotGrpc { status: StatusCode, content_type: String },
    #[error("{host:?} is not a valid host name or IP address")]
    InvalidHost { host: String },
    #[error("this system has no root certificates; install its ca-certificates package")]
    NoRootCertificates,
    #[error("the CA file is not a PEM certificate")]
    InvalidCa,
    #[error(
        "the server's certificate has CA:TRUE, so it may only sign other certificates; give the \
         server one with CA:FALSE, as `edge-server init` does"
    )]
    CaCertificate,
    #[error("invalid peer certificate: {message}; {}", get_certificate_hint(cause))]
    Certificate { cause: Box<CertificateError>, message: String },
}

fn format_retry_time(retry_time: Option<Duration>) -> String {
    retry_time.map_or_default(|time| format!("; gave up after {} s", time.as_secs()))
}

fn get_certificate_hint(cause: &CertificateError) -> &'static str {
    use CertificateError as E;
    match cause {
        E::UnknownIssuer | E::BadSignature => "no trusted authority signed it",
        E::NotValidForName | E::NotValidForNameContext { .. } => {
            "use a host name that it lists, or replace it with `edge-server init --force --host NAME`"
        }
        E::Expired | E::ExpiredContext { .. } | E::NotValidYet | E::NotValidYetContext { .. } => {
            "check this machine's clock, or renew the server's certificate"
        }
        _ => "replace the server's certificate, for example with `edge-server init --force`",
    }
}

impl ServerError {
    pub(super) fn get_hints(&self) -> &'static [Hint] {
        use CertificateError::{BadSignature, UnknownIssuer};
        use ConnectionError::{Certificate, InvalidCa, NoRootCertificates};
        const LOWER_SAMPLE: Hint = Hint("lower", HintParameter::SampleFraction);
        const PASS_CA: &[Hint] =
            &[Hint("pass the server's current ca.pem with", HintParameter::Ca)];
        match self {
            Self::TokenRequired { .. } => &[Hint("pass it with", HintParameter::TokenFile)],
            Self::LimitExceeded { limit, .. } => match limit.as_str() {
                "encode-memory" => &[Hint("lower", HintParameter::Sparsity)],
                "batch-memory" => &[Hint("pass", HintParameter::OnlineMethod), LOWER_SAMPLE],
                "dictionary-memory" => &[Hint("lower", HintParameter::AtomCount)],
                "upload-storage" => &[LOWER_SAMPLE],
                "stored-jobs" => &[Hint("find and remove them with", HintParameter::JobCommands)],
                _ => &[],
            },
            Self::Unreachable { cause: NoRootCertificates, .. } => {
                &[Hint("or pass the server's ca.pem with", HintParameter::Ca)]
            }
            Self::Unreachable { cause: InvalidCa, .. } => PASS_CA,
            Self::Unreachable { cause: Certificate { cause, .. }, .. }
                if matches!(**cause, UnknownIssuer | BadSignature) =>
            {
                PASS_CA
            }
            _ => &[],
        }
    }
}
