use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use shared::protocol::v1;
use shared::protocol::v1::coding_client::CodingClient;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};

use super::connection::GrpcService;
use super::watchdog::ProbeResult;
use super::{AttemptError, Client};

/// The maximum number of replies buffered before `receive_reply` consumes them.
const REPLY_QUEUE_CAPACITY: usize = 16;

/// A bidirectional call of the `Coding` service. Dropping it cancels the server's work.
pub(super) struct StreamingCall<'a, Request, Reply> {
    client: &'a Client,
    /// The sender of the request stream, or `None` after `close_request_stream`.
    requests: Option<mpsc::UnboundedSender<Request>>,
    replies: mpsc::Receiver<Result<Reply, Status>>,
    /// Whether the response headers have arrived. The server sends the headers before it starts
    /// computing.
    is_accepted: Arc<AtomicBool>,
    _transfer: AbortOnDropHandle<()>,
}

impl<'a, Request, Reply: Send + 'static> StreamingCall<'a, Request, Reply> {
    pub fn new<F>(
        client: &'a Client,
        method: impl FnOnce(CodingClient<GrpcService>, UnboundedReceiverStream<Request>) -> F,
    ) -> Self
    where
        F: Future<Output = Result<Response<Streaming<Reply>>, Status>> + Send + 'static,
    {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let (incoming, replies) = mpsc::channel(REPLY_QUEUE_CAPACITY);
        let call = method(client.create_coding_client(), UnboundedReceiverStream::new(outgoing));
        let is_accepted = Arc::<AtomicBool>::default();
        let accepted_flag = is_accepted.clone();
        let transfer = client.watchdog.runtime.spawn(async move {
            let transfer = async {
                let mut stream = call.await?.into_inner();
                accepted_flag.store(true, Ordering::Relaxed);
                while let Some(reply) = stream.message().await?
                    && incoming.send(Ok(reply)).await.is_ok()
                {}
                Ok(())
            };
            if let Err(status) = transfer.await {
                incoming.send(Err(status)).await.ok();
            }
        });
        Self {
            client,
            requests: Some(requests),
            replies,
            is_accepted,
            _transfer: AbortOnDropHandle::new(transfer),
        }
    }

    /// Queues `request`. If the stream has failed, `receive_reply` returns the error.
    pub fn send_request(&self, request: Request) {
        if let Some(requests) = &self.requests {
            requests.send(request).ok();
        }
    }

    /// Closes the request stream. Replies can still be received.
    pub fn close_request_stream(&mut self) {
        self.requests = None;
    }

    pub fn receive_reply(&mut self) -> Result<Option<Reply>, AttemptError> {
        let probe = async |service| {
            // Before `is_accepted` is set, a reply to the probe does not show that this call is
            // alive.
            if !self.is_accepted.load(Ordering::Relaxed) {
                return Ok(ProbeResult::Inconclusive);
            }
            CodingClient::new(service).get_limits(v1::GetLimitsRequest {}).await?;
            Ok(ProbeResult::Alive)
        };
        Ok(self.client.watchdog.wait_for_computation(self.replies.recv(), probe)?.transpose()?)
    }
}
