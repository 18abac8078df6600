//! A TCP proxy between agents and a server, which counts and blocks traffic and closes connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crate::harness::ServerProcess;

/// Timeout of each wait for a `TrafficState` condition, so that a failing test cannot hang.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// A TCP proxy whose `url` stays valid when the server restarts on another port.
pub struct FaultInjectingProxy {
    pub url: String,
    shared: Arc<SharedProxyState>,
}

#[derive(Default)]
struct SharedProxyState {
    state: Mutex<TrafficState>,
    state_changed: Condvar,
}

#[derive(Default)]
struct TrafficState {
    upstream_address: Option<String>,
    sockets: Vec<TcpStream>,
    /// Number of bytes forwarded from agents to the server.
    sent_bytes: usize,
    /// Number of bytes forwarded from the server to agents.
    received_bytes: usize,
    /// Forwarding to the server blocks once `sent_bytes` reaches this value.
    max_sent_bytes: Option<usize>,
    blocks_responses: bool,
    /// Number of upcoming connections that the proxy accepts but never reads.
    ignored_connection_count: usize,
}

impl TrafficState {
    fn is_send_blocked(&self) -> bool {
        self.max_sent_bytes.is_some_and(|byte_count| self.sent_bytes >= byte_count)
    }
}

impl FaultInjectingProxy {
    pub fn start(server: &ServerProcess) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::<SharedProxyState>::default();
        let proxy = Self { url, shared: shared.clone() };
        proxy.set_upstream(server);
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|agent| shared.accept_connection(agent))
        });
        proxy
    }

    pub fn set_upstream(&self, server: &ServerProcess) {
        self.shared.update_state(|state| {
            state.upstream_address = server.url.rsplit('/').next().map(Into::into)
        });
    }

    /// Closes new connections until the next [`Self::set_upstream`]. Open connections are kept.
    pub fn clear_upstream(&self) {
        self.shared.update_state(|state| state.upstream_address = None);
    }

    /// Accepts the next `count` connections and never responds on them.
    pub fn ignore_connections(&self, count: usize) {
        self.shared.update_state(|state| state.ignored_connection_count = count);
    }

    /// Closes every open connection, and unblocks responses.
    pub fn close_connections(&self) {
        self.shared.update_state(|state| {
            state.sockets.drain(..).for_each(|socket| close_socket(&socket));
            state.blocks_responses = false;
        });
    }

    /// Blocks the server's responses until the next [`Self::close_connections`].
    pub fn block_responses(&self) {
        self.shared.update_state(|state| state.blocks_responses = true);
    }

    pub fn sent_bytes(&self) -> usize {
        self.shared.wait_until(|_| true).sent_bytes
    }

    /// Forwards `byte_count` more bytes from agents and then blocks. `None` removes the limit.
    pub fn set_send_quota(&self, byte_count: Option<usize>) {
        self.shared.update_state(|state| {
            state.max_sent_bytes = byte_count.map(|byte_count| state.sent_bytes + byte_count)
        });
    }

    pub fn wait_until_send_blocked(&self) {
        drop(self.shared.wait_until(TrafficState::is_send_blocked));
    }

    /// Calls `start`, and waits until the server has sent `byte_count` more bytes.
    pub fn wait_for_response_bytes<R>(&self, byte_count: usize, start: impl FnOnce() -> R) -> R {
        let before = self.shared.wait_until(|_| true).received_bytes;
        let result = start();
        drop(self.shared.wait_until(|state| state.received_bytes >= before + byte_count));
        result
    }
}

impl SharedProxyState {
    fn update_state(&self, update: impl FnOnce(&mut TrafficState)) {
        update(&mut self.state.lock().unwrap());
        self.state_changed.notify_all();
    }

    fn wait_until(
        &self,
        predicate: impl Fn(&TrafficState) -> bool,
    ) -> MutexGuard<'_, TrafficState> {
        let state = self.state.lock().unwrap();
        let (state, wait) =
            self.state_changed.wait_timeout_while(state, HANG_TIMEOUT, |s| !predicate(s)).unwrap();
        assert!(!wait.timed_out(), "timed out after {HANG_TIMEOUT:?} waiting for traffic");
        state
    }

    fn accept_connection(self: &Arc<Self>, agent: TcpStream) {
        let mut state = self.state.lock().unwrap();
        if state.ignored_connection_count > 0 {
            state.ignored_connection_count -= 1;
            return state.sockets.push(agent);
        }
        let Some(Ok(server)) = state.upstream_address.as_deref().map(TcpStream::connect) else {
            return;
        };
        for (source, destination, is_from_agent) in
            [(&agent, &server, true), (&server, &agent, false)]
        {
            source.set_nodelay(true).ok();
            let shared = self.clone();
            let sockets = [source, destination].map(|socket| socket.try_clone().unwrap());
            thread::spawn(move || shared.forward_bytes(sockets, is_from_agent));
        }
        state.sockets.extend([agent, server]);
    }

    fn forward_bytes(&self, [mut source, mut destination]: [TcpStream; 2], is_from_agent: bool) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            let can_forward = |state: &TrafficState| match is_from_agent {
                true => !state.is_send_blocked(),
                false => !state.blocks_responses,
            };
            drop(self.wait_until(can_forward));
            if destination.write_all(&buffer[..count]).is_err() {
                break;
            }
            self.update_state(|state| match is_from_agent {
                true => state.sent_bytes += count,
                false => state.received_bytes += count,
            });
        }
        close_socket(&destination);
    }
}

fn close_socket(socket: &TcpStream) {
    socket.shutdown(Shutdown::Both).ok();
}
