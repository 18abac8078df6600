//! Blocking waits that end on cancellation, or when the server stops responding.
//!
//! HTTP/2 pings cannot detect an unresponsive server: they start only after the TLS handshake, and
//! a proxy answers them itself.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use shared::protocol::ORIGIN_KEY;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::attempt::AttemptError;
use super::connection::{Connection, GrpcService};
use crate::error::{ConnectionError, Error, Result};
use crate::progress::Observer;

const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(50);
const TRAFFIC_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const PROBES_PER_IDLE_TIMEOUT: u32 = 4;
/// The minimum number of transferred bytes that resets the idle time. The value exceeds the ping
/// traffic during `MAX_IDLE_TIMEOUT`, and is less than one second's traffic on the slowest
/// supported connection.
const MIN_TRAFFIC_BYTES: u64 = 4 << 10;

/// The result of a liveness probe that is sent while a reply is pending.
pub(super) enum ProbeResult<R> {
    Inconclusive,
    Alive,
    /// The probe returned the awaited result, so the pending reply is no longer needed.
    Complete(R),
}

/// Blocks on the futures of one connection, with cancellation and an idle timeout.
pub(super) struct Watchdog {
    pub connection: Connection,
    pub observer: Arc<dyn Observer>,
    pub idle_timeout: Duration,
    // `runtime` is the last field, so that it is dropped after `connection`.
    pub runtime: Runtime,
}

impl Watchdog {
    pub fn new(
        runtime: Runtime,
        connection: Connection,
        observer: Arc<dyn Observer>,
        retry_timeout: Duration,
    ) -> Self {
        // The idle timeout is half of `retry_timeout`, so that a reconnection precedes the retry
        // timeout.
        let idle_timeout = (retry_timeout / 2).clamp(MIN_IDLE_TIMEOUT, MAX_IDLE_TIMEOUT);
        Self { connection, observer, idle_timeout, runtime }
    }

    /// Runs `future` on the calling thread until it completes or the observer cancels.
    pub fn wait_for_future<R>(&self, future: impl Future<Output = R>) -> Result<R> {
        self.runtime.block_on(async {
            let mut future = pin!(future);
            while !self.observer.is_cancelled() {
                if let Ok(result) = timeout(CANCEL_POLL_INTERVAL, &mut future).await {
                    return Ok(result);
                }
            }
            Err(Error::Cancelled)
        })
    }

    /// Waits for a `reply` that requires no server-side computation. Fails after `idle_timeout`
    /// without traffic.
    pub fn wait_for_reply<R>(&self, reply: impl Future<Output = R>) -> Result<R, AttemptError> {
        self.wait_for_computation(reply, async |_| Ok(ProbeResult::Inconclusive))
    }

    /// Waits for a `reply` of unbounded latency, and calls `probe` periodically. Fails after
    /// `idle_timeout` with neither traffic nor a response to `probe`.
    pub fn wait_for_computation<R>(
        &self,
        reply: impl Future<Output = R>,
        probe: impl AsyncFn(GrpcService) -> Result<ProbeResult<R>, Status>,
    ) -> Result<R, AttemptError> {
        let idle_time = Cell::new(Duration::ZERO);
        self.wait_for_future(async {
            tokio::select! {
                biased;
                reply = reply => Ok(reply),
                reply = self.repeat_probe(probe, &idle_time) => Ok(reply),
                () = self.wait_until_idle(&idle_time), if self.connection.is_remote() => {
                    self.connection.replace_channel();
                    Err(AttemptError::Transient(ConnectionError::TimedOut(idle_time.get())))
                }
            }
        })?
    }

    /// Returns once `idle_time` reaches `idle_timeout`. `idle_time` advances per poll instead of by
    /// the clock, so that it excludes time during which the process is suspended.
    async fn wait_until_idle(&self, idle_time: &Cell<Duration>) {
        let mut previous_bytes = self.connection.get_transferred_bytes();
        while idle_time.get() < self.idle_timeout {
            sleep(TRAFFIC_POLL_INTERVAL).await;
            idle_time.update(|time| time + TRAFFIC_POLL_INTERVAL);
            let transferred_bytes = self.connection.get_transferred_bytes();
            if transferred_bytes - previous_bytes >= MIN_TRAFFIC_BYTES {
                previous_bytes = transferred_bytes;
                idle_time.set(Duration::ZERO);
            }
        }
    }

    /// Repeats `probe` until it returns `Complete`, and resets `idle_time` on each response from
    /// the server, including errors. A secondary connection keeps probes from queuing behind data.
    async fn repeat_probe<R>(
        &self,
        probe: impl AsyncFn(GrpcService) -> Result<ProbeResult<R>, Status>,
        idle_time: &Cell<Duration>,
    ) -> R {
        let interval = self.idle_timeout / PROBES_PER_IDLE_TIMEOUT;
        sleep(interval).await;
        let Some(connection) = self.connection.open_secondary_connection() else {
            return pending().await;
        };
        loop {
            match probe(connection.get_service()).await {
                Ok(ProbeResult::Complete(reply)) => return reply,
                Ok(ProbeResult::Alive) => idle_time.set(Duration::ZERO),
                Err(status) if status.metadata().contains_key(ORIGIN_KEY) => {
                    idle_time.set(Duration::ZERO)
                }
                // A status without `ORIGIN_KEY` may come from a proxy that cannot reach the server.
                Ok(ProbeResult::Inconclusive) | Err(_) => {}
            }
            sleep(interval).await;
        }
    }
}
