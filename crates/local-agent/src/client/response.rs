//! Validates each HTTP response before tonic decodes it. tonic would parse a proxy's error page as
//! gRPC messages, and reports a truncated body with the same status as a server's own failure.

use std::error::Error as _;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::body::Body;
use tonic::codegen::http::header::CONTENT_TYPE;
use tonic::codegen::http::{HeaderMap, Response, StatusCode};
use tonic::transport::{self, Channel};
use tonic::{Code, Status};
use tower::util::MapResult;

use crate::error::ConnectionError;

/// The HTTP statuses with which a proxy reports an overloaded or unreachable server.
const TRANSIENT_STATUSES: [StatusCode; 4] = [
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];
/// The size of a gRPC message's prefix: a compression flag and a big-endian u32 length.
const PREFIX_BYTES: usize = 5;

/// The error of a call that ended without a gRPC status from the server.
#[derive(Debug, thiserror::Error)]
pub(super) enum TransportError {
    #[error("the connection failed")]
    Connection(#[from] transport::Error),
    #[error(transparent)]
    Response(#[from] ConnectionError),
}

impl TransportError {
    /// Returns the error that tonic wrapped in `status`, or `None` if the server sent `status`.
    pub fn from_status(status: &Status) -> Option<&Self> {
        status.source()?.downcast_ref()
    }
}

type HttpResult<E> = Result<Response<Body>, E>;

pub(super) type ValidatedChannel =
    MapResult<Channel, fn(HttpResult<transport::Error>) -> HttpResult<TransportError>>;

pub(super) fn validate_responses(channel: Channel) -> ValidatedChannel {
    MapResult::new(channel, |result| validate_response(result?))
}

fn validate_response(mut response: Response<Body>) -> HttpResult<TransportError> {
    let status = response.status();
    let grpc_code = sanitize_grpc_status(response.headers_mut());
    // nginx is commonly configured to turn its 502 and 504 into a 204 with `UNAVAILABLE` or
    // `DEADLINE_EXCEEDED`.
    let is_translated = status != StatusCode::OK
        && matches!(grpc_code, Some(Code::Unavailable | Code::DeadlineExceeded));
    if TRANSIENT_STATUSES.contains(&status) || is_translated {
        return Err(ConnectionError::ProxyUnavailable(status).into());
    }
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default();
    if status == StatusCode::OK && grpc_code.is_some() {
        // A trailers-only response has no body to validate.
        return Ok(response);
    }
    if status != StatusCode::OK || !is_grpc_content_type(content_type) {
        let content_type = content_type.chars().take(100).collect();
        return Err(ConnectionError::NotGrpc { status, content_type }.into());
    }
    Ok(response.map(|body| {
        Body::new(ValidatedBody {
            body,
            framing: MessageBoundaryTracker::default(),
            is_complete: false,
        })
    }))
}

fn is_grpc_content_type(content_type: &str) -> bool {
    let base_type = content_type.split(['+', ';']).next().unwrap_or_default();
    base_type.trim().eq_ignore_ascii_case("application/grpc")
}

/// Returns the `grpc-status` code, or `None` if that header is absent. Removes the unused
/// `grpc-status-details-bin` header, since tonic panics on invalid base64 in it.
fn sanitize_grpc_status(headers: &mut HeaderMap) -> Option<Code> {
    headers.remove("grpc-status-details-bin");
    headers.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()))
}

/// A response body that fails with [`ConnectionError::Truncated`] unless it ends at a message
/// boundary, with a gRPC status.
struct ValidatedBody {
    body: Body,
    framing: MessageBoundaryTracker,
    is_complete: bool,
}

impl http_body::Body for ValidatedBody {
    type Data = Bytes;
    type Error = TransportError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, TransportError>>> {
        if self.is_complete {
            return Poll::Ready(None);
        }
        let mut frame = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
            Some(Ok(frame)) => frame,
            _ => return Poll::Ready(Some(Err(ConnectionError::Truncated.into()))),
        };
        if let Some(data) = frame.data_ref() {
            self.framing.consume_bytes(data);
        } else if frame.trailers_mut().and_then(sanitize_grpc_status).is_some()
            && self.framing.is_at_boundary()
        {
            self.is_complete = true;
        } else {
            return Poll::Ready(Some(Err(ConnectionError::Truncated.into())));
        }
        Poll::Ready(Some(Ok(frame)))
    }
}

/// Tracks the message boundaries in a gRPC body. Reads only the prefixes.
#[derive(Default)]
struct MessageBoundaryTracker {
    prefix: Vec<u8>,
    remaining_payload_bytes: usize,
}

impl MessageBoundaryTracker {
    fn consume_bytes(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let skipped_bytes = self.remaining_payload_bytes.min(data.len());
            self.remaining_payload_bytes -= skipped_bytes;
            data = &data[skipped_bytes..];
            let (prefix, rest) = data.split_at(data.len().min(PREFIX_BYTES - self.prefix.len()));
            self.prefix.extend_from_slice(prefix);
            data = rest;
            if let Ok([_, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.remaining_payload_bytes = u32::from_be_bytes(length) as usize;
                self.prefix.clear();
            }
        }
    }

    fn is_at_boundary(&self) -> bool {
        self.prefix.is_empty() && self.remaining_payload_bytes == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn framing_detects_message_boundaries_for_any_frame_size() {
        let body = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x01d";
        for length in 0..=body.len() {
            for frame_size in 1..=body.len() {
                let mut framing = MessageBoundaryTracker::default();
                body[..length].chunks(frame_size).for_each(|frame| framing.consume_bytes(frame));
                assert_eq!(framing.is_at_boundary(), [0, 8, 13, 19].contains(&length), "{length}");
            }
        }
    }
}
