//! The middleware that authenticates and admits every call before any of its body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::connections::ConnectionState;
use crate::auth::{CallCredential, TokenAuthenticator};
use crate::config::seconds_to_duration;
use crate::error::{Result, ServiceError, UnavailableError};
use crate::resources::{AdmissionPermit, CallContext, ResourceManager};

/// Path of the `Upload` RPC, which is exempt from the idle timeout on response headers because the
/// headers are sent after the last uploaded row.
const UPLOAD_METHOD_PATH: &str = "/sparseveil.v1.Learning/Upload";
/// Timeout for a client to read the remaining replies of a preempted call. After the timeout, the
/// connection is closed, which is the only way to free the replies that HTTP/2 has buffered.
const UNREAD_REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct AuthLayer {
    pub resources: Arc<ResourceManager>,
    /// The token authenticator, or `None` to assign every call to the tenant `local`.
    pub authenticator: Option<Arc<TokenAuthenticator>>,
}

/// The tenant, credential and admission permit of a call. Handlers obtain the tenant only from this
/// context, so no handler can bypass [`AuthLayer`].
#[derive(Clone)]
pub struct RequestContext {
    pub call: CallContext,
    pub credential: CallCredential,
    /// The call's admission permit, or `None` after the call has ended.
    admission: Arc<Mutex<Option<AdmissionPermit>>>,
}

pub async fn admit_request(
    State(layer): State<Arc<AuthLayer>>,
    request: Request,
    next: Next,
) -> Response {
    let response = layer.authenticate_and_run_call(request, next).await;
    response.unwrap_or_else(|error| Status::from(error).into_http())
}

impl AuthLayer {
    async fn authenticate_and_run_call(
        &self,
        mut request: Request,
        next: Next,
    ) -> Result<Response> {
        let (tenant, credential) =
            CallCredential::authenticate_request(self.authenticator.as_ref(), request.headers())
                .await?;
        tracing::Span::current().record("tenant", tenant.as_str());
        let connection = request.extensions().get::<Arc<ConnectionState>>().cloned();
        if let Some(connection) = &connection {
            connection.record_call(&tenant);
        }
        let call = CallContext::new(self.resources.clone(), tenant);
        let admission = Arc::new(Mutex::new(Some(call.acquire_admission().await?)));
        let context = RequestContext { call, credential, admission };
        request.extensions_mut().insert(context.clone());

        let timeout = seconds_to_duration(self.resources.limits.first_message_seconds);
        let request = request.map(|body| add_first_frame_timeout(body, timeout));
        let handle_request = async {
            match request.uri().path() {
                UPLOAD_METHOD_PATH => Ok(next.run(request).await),
                _ => context.run_with_idle_timeout(next.run(request)).await,
            }
        };
        let response = context.run_until_preempted(handle_request).await??;
        if response.headers().contains_key(Status::GRPC_STATUS) {
            return Ok(response);
        }
        Ok(response.map(|body| attach_admission_permit(body, context, connection)))
    }
}

/// Wraps `body` to yield `IdleTimeout` if no frame arrives within `timeout`. `timeout` applies only
/// to the first frame, because a large first message can be slow to transfer.
fn add_first_frame_timeout(body: Body, timeout: Duration) -> Body {
    let frames = stream::once(async move {
        match tokio::time::timeout(timeout, body.into_data_stream().into_future()).await {
            Ok((first, rest)) => stream::iter(first).chain(rest).left_stream(),
            Err(_) => {
                let status = Status::from(UnavailableError::IdleTimeout);
                stream::iter([Err(axum::Error::new(status))]).right_stream()
            }
        }
    });
    Body::from_stream(frames.flatten())
}

/// Holds the admission permit until `body` has been sent or dropped, or the call is preempted.
fn attach_admission_permit(
    body: Body,
    context: RequestContext,
    connection: Option<Arc<ConnectionState>>,
) -> Body {
    let admission = context.admission.clone();
    let supervisor = AbortOnDropHandle::new(tokio::spawn(async move {
        context.call.preemption_token().cancelled().await;
        context.admission.lock().take();
        tokio::time::sleep(UNREAD_REPLY_TIMEOUT).await;
        connection.inspect(|connection| connection.close_socket());
    }));
    Body::new(body.map_frame(move |frame| {
        // The permit is released before the status is sent, so the next call can acquire the slot.
        if frame.is_trailers() {
            supervisor.abort();
            admission.lock().take();
        }
        frame
    }))
}

impl RequestContext {
    /// Splits `request` into its context and its message or stream.
    pub fn split_request<T>(request: tonic::Request<T>) -> Result<(Self, T)> {
        let (_, mut extensions, content) = request.into_parts();
        Ok((extensions.remove().ok_or(ServiceError::MissingToken)?, content))
    }

    /// Replaces the call's admission permit with a watcher permit, which frees a `max_calls` slot.
    pub async fn readmit_as_watcher(&self) -> Result<()> {
        let admission = self.call.acquire_watcher_admission().await?;
        *self.admission.lock() = Some(admission);
        Ok(())
    }

    pub async fn run_until_preempted<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let output = self.call.preemption_token().run_until_cancelled(future).await;
        output.ok_or(UnavailableError::Preempted.into())
    }

    /// Awaits `future`, which waits for client I/O. Preempts the call after the idle timeout.
    pub async fn run_with_idle_timeout<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let timeout = seconds_to_duration(self.call.resources.limits.idle_timeout_seconds);
        tokio::time::timeout(timeout, future).await.map_err(|_| {
            self.call.preemption_token().cancel();
            UnavailableError::IdleTimeout.into()
        })
    }
}
