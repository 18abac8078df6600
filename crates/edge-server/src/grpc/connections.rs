//! Accepts connections, enforces the handshake timeout, and evicts connections when file
//! descriptors are exhausted.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Connected, TcpIncoming};

use crate::auth::Tenant;
use crate::error::{Error, is_descriptor_exhaustion};

/// Delay after a failed `accept`, which prevents a busy loop while descriptors are exhausted.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Minimum time since `ConnectionActivity::time` before a connection can be evicted.
const MIN_EVICTION_AGE: Duration = Duration::from_secs(5);

/// The activity and closure state of one connection, attached to each request as an extension.
pub struct ConnectionState {
    activity: Mutex<ConnectionActivity>,
    has_request: AtomicBool,
    is_closed: AtomicBool,
    io_waker: AtomicWaker,
}

#[derive(Clone)]
struct ConnectionActivity {
    /// The tenant of the latest authenticated call, or `None` before the first authenticated call.
    tenant: Option<Tenant>,
    /// The start time of the latest authenticated call, or the accept time if `tenant` is `None`.
    time: Instant,
}

impl ConnectionState {
    /// Sets `has_request`, which exempts the connection from the handshake timeout.
    pub fn record_request(&self) {
        self.has_request.store(true, SeqCst);
    }

    pub fn record_call(&self, tenant: &Tenant) {
        *self.activity.lock() =
            ConnectionActivity { tenant: Some(tenant.clone()), time: Instant::now() };
    }

    /// Makes pending and later I/O return `ConnectionAborted`, so the transport drops the socket.
    pub fn close_socket(&self) {
        self.is_closed.store(true, SeqCst);
        self.io_waker.wake();
    }
}

/// Binds a TCP listener to `address`. Returns the listener and the bound address, which contains
/// the assigned port if `address` has port 0.
pub async fn bind_listener(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let wrap_bind_error = |cause| Error::Bind(address, cause);
    let listener = TcpListener::bind(address).await.map_err(wrap_bind_error)?;
    let bound_address = listener.local_addr().map_err(wrap_bind_error)?;
    Ok((listener, bound_address))
}

pub fn accept_sockets(listener: TcpListener) -> impl Stream<Item = io::Result<TcpStream>> {
    TcpIncoming::from(listener).with_nodelay(Some(true)).then(|accepted| async {
        if let Err(cause) = &accepted {
            tracing::warn!(%cause, "failed to accept a connection");
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
        }
        accepted
    })
}

/// Returns the stream of connections accepted on `listener`. A connection without any request is
/// closed after `handshake_timeout` or when `drain_token` is cancelled. Connections are evicted
/// when the process exhausts its file descriptors.
pub fn accept_connections(
    listener: TcpListener,
    handshake_timeout: Duration,
    drain_token: CancellationToken,
) -> impl Stream<Item = io::Result<ClosableSocket>> {
    let mut connections = Vec::<Weak<ConnectionState>>::new();
    accept_sockets(listener).map(move |accepted| {
        let socket = accepted.inspect_err(|error| {
            if is_descriptor_exhaustion(error) {
                evict_connections(&connections);
            }
        })?;
        let connection = Arc::new(ConnectionState {
            activity: Mutex::new(ConnectionActivity { tenant: None, time: Instant::now() }),
            has_request: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            io_waker: AtomicWaker::new(),
        });
        // Closed connections are removed only when the `Vec` is full, to amortize the O(n) scan.
        if connections.len() == connections.capacity() {
            connections.retain(|connection| connection.strong_count() > 0);
            connections.reserve(connections.len());
        }
        let weak = Arc::downgrade(&connection);
        connections.push(weak.clone());
        tokio::spawn(enforce_handshake_timeout(weak, handshake_timeout, drain_token.clone()));
        Ok(ClosableSocket { socket, connection })
    })
}

async fn enforce_handshake_timeout(
    connection: Weak<ConnectionState>,
    timeout: Duration,
    drain_token: CancellationToken,
) {
    drain_token.run_until_cancelled(tokio::time::sleep(timeout)).await;
    if let Some(connection) = connection.upgrade()
        && !connection.has_request.load(SeqCst)
    {
        connection.close_socket();
    }
}

fn evict_connections(connections: &[Weak<ConnectionState>]) {
    let open: Vec<_> = connections.iter().filter_map(Weak::upgrade).collect();
    let activities: Vec<_> =
        open.iter().map(|connection| connection.activity.lock().clone()).collect();
    select_evictions(&activities, Instant::now())
        .into_iter()
        .for_each(|index| open[index].close_socket());
}

/// Returns the indices of the connections to evict: the least recently used 25 % of the tenant with
/// the most connections. Unauthenticated connections are grouped as one tenant.
fn select_evictions(activities: &[ConnectionActivity], now: Instant) -> Vec<usize> {
    let mut indices_by_tenant = HashMap::<_, Vec<_>>::new();
    for (index, activity) in activities.iter().enumerate() {
        indices_by_tenant.entry(&activity.tenant).or_default().push(index);
    }
    let mut indices = indices_by_tenant.into_values().max_by_key(Vec::len).unwrap_or_default();
    indices.sort_by_key(|&index| activities[index].time);
    indices.truncate(indices.len() / 4);
    indices.retain(|&index| now - activities[index].time >= MIN_EVICTION_AGE);
    indices
}

/// A socket that [`ConnectionState::close_socket`] can close while the transport owns it.
pub struct ClosableSocket {
    socket: TcpStream,
    connection: Arc<ConnectionState>,
}

impl ClosableSocket {
    fn get_open_socket(&mut self, context: &Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        self.connection.io_waker.register(context.waker());
        if self.connection.is_closed.load(SeqCst) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.socket))
    }
}

impl Connected for ClosableSocket {
    type ConnectInfo = Arc<ConnectionState>;

    fn connect_info(&self) -> Arc<ConnectionState> {
        self.connection.clone()
    }
}

impl AsyncRead for ClosableSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_open_socket(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for ClosableSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_open_socket(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_open_socket(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eviction_selects_oldest_connections_of_largest_tenant() {
        let start = Instant::now();
        let make_activity = |tenant: &str, seconds| ConnectionActivity {
            tenant: tenant.parse().ok(),
            time: start + Duration::from_secs(seconds),
        };
        let mut activities = vec![make_activity("south", 0), make_activity("", 0)];
        activities.extend([9, 2, 8, 1, 7, 6, 5, 4].map(|seconds| make_activity("north", seconds)));
        assert_eq!(select_evictions(&activities, start + Duration::from_secs(60)), [5, 3]);
        assert_eq!(select_evictions(&activities, start + Duration::from_secs(6)), [5]);
        assert!(select_evictions(&activities[..3], start + Duration::from_secs(60)).is_empty());
    }
}
