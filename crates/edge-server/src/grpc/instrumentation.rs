//! Records the count, duration and log entry of each call when the final gRPC status is sent.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use prost::Message;
use prost_types::FileDescriptorSet;
use shared::protocol;
use tonic::{Code, Status};
use tracing::{Instrument, Span, field};

use crate::resources::ResourceManager;

struct RpcCallRecorder {
    resources: Arc<ResourceManager>,
    span: Span,
    method: &'static str,
    start_time: Instant,
    /// The call's final status, or `None` if the call is in progress or the client cancelled it.
    status: Option<Status>,
}

pub async fn instrument_call(
    State(resources): State<Arc<ResourceManager>>,
    request: Request,
    next: Next,
) -> Response {
    let method = parse_method_name(request.uri().path());
    let span = tracing::error_span!("call", method, tenant = field::Empty, job = field::Empty);
    let mut recorder = RpcCallRecorder {
        resources,
        span: span.clone(),
        method,
        start_time: Instant::now(),
        status: None,
    };
    let response = next.run(request).instrument(span).await;
    if recorder.record_status(response.headers()) {
        return response;
    }
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            if let Some(trailers) = frame.trailers_ref() {
                recorder.record_status(trailers);
            }
            frame
        }))
    })
}

/// Returns the RPC method name in `path`, or `"other"` for an unknown method, because untrusted
/// input must not appear in metric labels or logs.
fn parse_method_name(path: &str) -> &'static str {
    static METHODS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let files =
            FileDescriptorSet::decode(protocol::FILE_DESCRIPTOR_SET).unwrap_or_default().file;
        let services = files.into_iter().flat_map(|file| file.service);
        let names = services.flat_map(|service| service.method).filter_map(|method| method.name);
        names.chain(["ServerReflectionInfo".into()]).collect()
    });
    let name = path.rsplit('/').next();
    METHODS.iter().map(String::as_str).find(|&known| Some(known) == name).unwrap_or("other")
}

impl RpcCallRecorder {
    /// Sets `self.status` from `headers`, and returns whether `headers` contains a gRPC status.
    fn record_status(&mut self, headers: &HeaderMap) -> bool {
        self.status = Status::from_header_map(headers);
        self.status.is_some()
    }
}

impl Drop for RpcCallRecorder {
    fn drop(&mut self) {
        let duration = self.start_time.elapsed();
        let status = self.status.as_ref().map_or(Code::Cancelled, Status::code);
        self.resources.metrics.record_call(self.method, format!("{status:?}"), duration);
        let parent = &self.span;
        let seconds = duration.as_secs_f64();
        let cause = self.status.as_ref().map_or("", Status::message);
        match status {
            Code::Ok | Code::Cancelled => {
                tracing::debug!(parent: parent, ?status, seconds, "call completed")
            }
            _ => tracing::info!(parent: parent, ?status, seconds, cause, "call failed"),
        }
    }
}
