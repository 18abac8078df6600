//! Connects to a server, and retries the calls whose error is transient.

use std::sync::Arc;
use std::time::Duration;

use shared::protocol::v1::GetLimitsRequest;
use shared::protocol::v1::coding_client::CodingClient;
use shared::protocol::v1::learning_client::LearningClient;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use tonic::{Code, Response, Status};

use super::attempt::{AttemptError, classify_failure, sanitize_message};
use super::backoff::BackoffState;
use super::connection::{Connection, GrpcService};
use super::remote::Remote;
use super::response::TransportError;
use super::watchdog::Watchdog;
use crate::error::{ConnectionError, Error, Result, ServerError};
use crate::progress::{Observer, Progress};

const MAX_FIRST_REPLY_TIMEOUT: Duration = Duration::from_secs(15);

/// A connection to one server. Calls block, and may be made from several threads.
pub struct Client {
    address: String,
    pub(super) retry_timeout: Duration,
    #[cfg(feature = "embedded")]
    _embedded_server: Option<edge_server::EmbeddedServer>,
    // `watchdog` is the last field, so that its runtime is dropped after `_embedded_server`.
    pub(super) watchdog: Watchdog,
}

impl Client {
    /// Starts an in-process server, with a dedicated pool if `thread_count` is `Some`.
    #[cfg(feature = "embedded")]
    pub fn start_embedded(
        thread_count: Option<usize>,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let runtime = build_runtime()?;
        let started = runtime.block_on(async {
            let server = edge_server::EmbeddedServer::start(thread_count)?;
            Ok((server.open_channel().await?, server))
        });
        let (channel, server) = started.map_err(ServerError::Embedded)?;
        let retry_timeout = Remote::DEFAULT_RETRY_TIMEOUT;
        let connection = Connection::from_embedded_channel(channel);
        Ok(Self {
            address: "this process".into(),
            retry_timeout,
            _embedded_server: Some(server),
            watchdog: Watchdog::new(runtime, connection, observer, retry_timeout),
        })
    }

    /// Connects to `remote`, and checks that the server responds and accepts the token.
    pub fn connect(remote: &Remote, observer: Arc<dyn Observer>) -> Result<Self> {
        let runtime = build_runtime()?;
        let endpoint = remote.create_endpoint()?;
        let interceptor = remote.create_auth_interceptor()?;
        let connection = runtime.block_on(async { Connection::new(endpoint, interceptor) });
        let client = Self {
            address: remote.url.clone(),
            retry_timeout: remote.retry_timeout,
            #[cfg(feature = "embedded")]
            _embedded_server: None,
            watchdog: Watchdog::new(runtime, connection, observer, remote.retry_timeout),
        };
        client.check_connection(remote.token.is_some())?;
        Ok(client)
    }

    /// Returns whether the server is a separate process.
    pub fn is_remote(&self) -> bool {
        self.watchdog.connection.is_remote()
    }

    pub fn observer(&self) -> &dyn Observer {
        &*self.watchdog.observer
    }

    pub(super) fn create_coding_client(&self) -> CodingClient<GrpcService> {
        CodingClient::new(self.watchdog.connection.get_service())
    }

    pub(super) fn create_learning_client(&self) -> LearningClient<GrpcService> {
        LearningClient::new(self.watchdog.connection.get_service())
    }

    /// Retries `attempt` on transient errors with exponential backoff, until `retry_timeout`
    /// elapses without progress.
    pub(super) fn retry_call<R>(
        &self,
        attempt: impl FnMut(&mut BackoffState) -> Result<R, AttemptError>,
    ) -> Result<R> {
        self.retry_call_with_timeout(self.retry_timeout, attempt)
    }

    /// Like [`Self::retry_call`], with an explicit `retry_timeout`.
    pub(super) fn retry_call_with_timeout<R>(
        &self,
        retry_timeout: Duration,
        mut attempt: impl FnMut(&mut BackoffState) -> Result<R, AttemptError>,
    ) -> Result<R> {
        let mut backoff = BackoffState::default();
        loop {
            let error = match attempt(&mut backoff) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let retry_time = backoff.record_failure(match error {
                AttemptError::Transient(ConnectionError::TimedOut(idle_time)) => idle_time,
                _ => Duration::ZERO,
            });
            let cause = match &error {
                AttemptError::Transient(cause) if retry_time < retry_timeout => cause.to_string(),
                AttemptError::Unavailable(message) if retry_time < retry_timeout => message.clone(),
                _ => return Err(self.convert_attempt_error(error, retry_time)),
            };
            self.observer().report_progress(Progress::Retrying { cause: &cause });
            let delay = backoff.schedule_retry(error);
            self.watchdog.wait_for_future(async { sleep(delay).await })?;
        }
    }

    /// Runs the idempotent unary `call`, and retries it on transient errors.
    pub(super) fn call_unary<R>(
        &self,
        call: impl AsyncFn() -> Result<Response<R>, Status>,
    ) -> Result<R> {
        self.retry_call(|_| Ok(self.watchdog.wait_for_reply(call())??.into_inner()))
    }

    fn convert_attempt_error(&self, error: AttemptError, retry_time: Duration) -> Error {
        let address = self.address.clone();
        Error::Server(match error {
            AttemptError::Permanent(error) => return error,
            AttemptError::Unavailable(message) => ServerError::Unavailable { message, retry_time },
            AttemptError::Unreachable(cause) => {
                ServerError::Unreachable { address, cause, retry_time: None }
            }
            AttemptError::Transient(cause) => {
                ServerError::Unreachable { address, cause, retry_time: Some(retry_time) }
            }
        })
    }

    /// Checks the connection with a `GetLimits` call. A connection error or a timeout is not
    /// retried, since either usually indicates a wrong address.
    fn check_connection(&self, has_token: bool) -> Result<()> {
        let reply_timeout = self.watchdog.idle_timeout.min(MAX_FIRST_REPLY_TIMEOUT);
        self.retry_call(|_| {
            let mut coding = self.create_coding_client();
            let call =
                async { timeout(reply_timeout, coding.get_limits(GetLimitsRequest {})).await };
            let cause = match self.watchdog.wait_for_future(call)? {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(status)) if status.code() == Code::Unauthenticated && !has_token => {
                    let message = sanitize_message(status.message());
                    return Err(Error::from(ServerError::TokenRequired { message }).into());
                }
                Ok(Err(status)) => match TransportError::from_status(&status) {
                    Some(TransportError::Connection(error)) => classify_failure(error),
                    _ => return Err(status.into()),
                },
                Err(_) => ConnectionError::TimedOut(reply_timeout),
            };
            Err(AttemptError::Unreachable(match cause {
                ConnectionError::Certificate { .. } | ConnectionError::CaCertificate => cause,
                _ => ConnectionError::FirstCall(cause.into()),
            }))
        })
    }
}

/// Builds a runtime with one worker thread for network I/O. The calling thread encrypts and
/// verifies.
fn build_runtime() -> Result<Runtime> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.map_err(Error::map_io_error("the network thread".as_ref()))
}

impl shared::Cancellation for Client {
    fn is_cancelled(&self) -> bool {
        self.observer().is_cancelled()
    }
}
