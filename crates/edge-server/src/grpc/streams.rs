//! Timeouts, backpressure, cancellation and pipelining for streaming calls.

use futures_util::stream::{self, BoxStream, FuturesOrdered, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};
use tracing::Instrument;

use super::admission::RequestContext;
use crate::error::{Result, ServiceError, UnavailableError};

pub type RpcResult<T> = Result<Response<T>, Status>;
pub type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

/// Receives a client's messages, and applies the idle timeout and a token check to each message.
pub struct RequestStream<T> {
    context: RequestContext,
    messages: Streaming<T>,
}

impl<T> RequestStream<T> {
    pub fn new(context: RequestContext, messages: Streaming<T>) -> Self {
        Self { context, messages }
    }

    /// Returns the next message, or `None` if the client has closed or cancelled the stream.
    pub async fn receive_request(&mut self) -> Result<Option<T>, Status> {
        let message = self.context.run_with_idle_timeout(self.messages.message()).await??;
        self.context.credential.check_token_not_revoked().await?;
        Ok(message)
    }
}

/// Sends messages to a client, and applies the idle timeout and a token check to each message.
pub struct ResponseSender<T> {
    context: RequestContext,
    sender: mpsc::Sender<T>,
}

impl<T> ResponseSender<T> {
    /// Queues `reply`, after waiting until the transport has consumed the previous message.
    pub async fn send_response(&self, reply: T) -> Result<()> {
        self.context.credential.check_token_not_revoked().await?;
        let result = self.context.run_with_idle_timeout(self.sender.send(reply)).await?;
        result.map_err(|_| UnavailableError::IdleTimeout.into())
    }
}

/// Returns a response stream of the messages that `handler` sends, followed by any error that
/// `handler` returns. `handler` runs as a separate task, so that the idle timeout also applies when
/// the client stops reading. The task is aborted if the client disconnects or the call is
/// preempted.
pub fn spawn_response_stream<T, W>(
    context: RequestContext,
    handler: impl FnOnce(ResponseSender<T>) -> W,
) -> Response<ResponseStream<T>>
where
    T: Send + 'static,
    W: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let future = handler(ResponseSender { context: context.clone(), sender });
    let task = async move {
        let future = run_until_shutdown(&context.call.resources.shutdown_token, future);
        context.run_until_preempted(future).await?
    };
    let task = tokio::spawn(task.in_current_span());
    let failure = stream::once(AbortOnDropHandle::new(task)).filter_map(|result| async {
        result
            .unwrap_or_else(|panic| Err(ServiceError::from_internal_error(panic).into()))
            .err()
            .map(Err)
    });
    Response::new(ReceiverStream::new(receiver).map(Ok).chain(failure).boxed())
}

/// Awaits `future`, or returns the retryable error `ShuttingDown` if `stop_token` is cancelled.
pub async fn run_until_shutdown<T>(
    stop_token: &CancellationToken,
    future: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    stop_token.run_until_cancelled(future).await.ok_or(UnavailableError::ShuttingDown)?
}

/// Calls `start_task` for each message in `requests`, and sends the results to `responses` in
/// request order. Up to `compute_max_in_flight_chunks` tasks run concurrently.
pub async fn pipeline_requests<In, Out, W>(
    mut requests: RequestStream<In>,
    responses: &ResponseSender<Out>,
    mut start_task: impl FnMut(In) -> Result<W>,
) -> Result<(), Status>
where
    W: Future<Output = Result<Vec<Out>>>,
{
    let max_pending = requests.context.call.compute_max_in_flight_chunks();
    let mut pending = FuturesOrdered::new();
    let mut is_open = true;
    loop {
        let is_idle = pending.is_empty();
        // The idle timeout does not apply while the client waits for a response.
        let next = async {
            if is_idle {
                requests.receive_request().await
            } else {
                requests.messages.message().await
            }
        };
        tokio::select! {
            biased;
            Some(replies) = pending.next() => for reply in replies? {
                responses.send_response(reply).await?;
            },
            message = next, if is_open && pending.len() < max_pending => match message? {
                Some(message) => pending.push_back(start_task(message)?),
                None => is_open = false,
            },
            else => return Ok(()),
        }
    }
}
