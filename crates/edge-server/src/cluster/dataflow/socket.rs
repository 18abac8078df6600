//! Adapts a [`JobConnection`] to the blocking socket that timely expects.
//!
//! timely panics if a socket fails or ends inside a message. The adapter therefore yields only
//! complete messages, converts a failure to an end of stream, and updates [`WorkerGroupStatus`].

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use shared::protocol::CHUNK_BYTES;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::cluster::group_status::WorkerGroupStatus;
use crate::cluster::metrics::TrafficCounters;
use crate::cluster::protocol::JobConnection;

/// The all-zero message header with which timely marks the end of a stream.
const END_OF_STREAM_HEADER: &[u8] = &[0; 6 * size_of::<u64>()];

/// A blocking socket over a [`JobConnection`]. timely reads one clone and writes another.
#[derive(Clone)]
pub struct SocketAdapter {
    /// The peer connection, or `None` to discard writes and return end of stream from reads.
    connection: Option<Arc<PeerConnection>>,
    /// The bytes of the current message that `read` has not yet returned.
    unread_bytes: Bytes,
    has_ended: bool,
}

struct PeerConnection {
    peer_index: usize,
    group_status: WorkerGroupStatus,
    traffic: TrafficCounters,
    runtime: Handle,
    incoming: Mutex<(BoxStream<'static, Bytes>, BytesMut)>,
    outgoing: mpsc::Sender<Bytes>,
}

impl SocketAdapter {
    /// Wraps the connection to the peer `peer_index`. Panics outside a tokio runtime.
    pub fn new(
        JobConnection { incoming, outgoing }: JobConnection,
        peer_index: usize,
        group_status: WorkerGroupStatus,
        traffic: TrafficCounters,
    ) -> Self {
        let incoming = Mutex::new((incoming, BytesMut::new()));
        let runtime = Handle::current();
        let peer =
            PeerConnection { peer_index, group_status, traffic, runtime, incoming, outgoing };
        Self { connection: Some(Arc::new(peer)), ..Self::new_disconnected() }
    }

    /// Creates a disconnected socket, because timely requires a socket for every pair of peers.
    pub fn new_disconnected() -> Self {
        Self { connection: None, unread_bytes: Bytes::new(), has_ended: false }
    }
}

impl PeerConnection {
    /// Blocks on `operation` and returns its output, or `None` if `stop_token` is cancelled.
    /// Records a peer failure if `operation` returns `None`.
    fn block_on_io<T>(&self, operation: impl Future<Output = Option<T>>) -> Option<T> {
        let output =
            self.runtime.block_on(self.group_status.stop_token.run_until_cancelled(operation))?;
        if output.is_none() {
            self.group_status.record_peer_failure(self.peer_index);
        }
        output
    }

    fn read_message(&self) -> Option<Bytes> {
        let (frames, pending) = &mut *self.incoming.lock();
        self.block_on_io(async {
            loop {
                match MessageHeader::try_read(pending) {
                    Some(header) if header.length == 0 => return None,
                    Some(header) => {
                        return Some(pending.split_to(header.required_bytes()).freeze());
                    }
                    None => {
                        let frame = frames.next().await?;
                        self.traffic.received_bytes.inc_by(frame.len() as u64);
                        pending.extend_from_slice(&frame);
                    }
                }
            }
        })
    }
}

impl Read for SocketAdapter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread_bytes.is_empty() && !self.has_ended {
            let message = self.connection.as_ref().and_then(|peer| peer.read_message());
            self.has_ended = message.is_none();
            self.unread_bytes = message.unwrap_or(Bytes::from_static(END_OF_STREAM_HEADER));
        }
        (&mut self.unread_bytes).reader().read(buffer)
    }
}

impl Write for SocketAdapter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if let Some(peer) = &self.connection {
            peer.block_on_io(async {
                peer.traffic.sent_bytes.inc_by(frame.len() as u64);
                peer.outgoing.send(Bytes::copy_from_slice(frame)).await.ok()
            });
        }
        Ok(frame.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for SocketAdapter {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// Has no effect: the connection closes when the last `SocketAdapter` clone is dropped.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[test]
    fn truncated_stream_yields_complete_messages_then_end_of_stream() {
        let mut message = Vec::new();
        let header =
            MessageHeader { length: 8, ..MessageHeader::try_read(END_OF_STREAM_HEADER).unwrap() };
        header.write_to(&mut message).unwrap();
        message.extend(b"8 bytes.");
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _runtime_guard = runtime.enter();

        for byte_count in 0..=2 * message.len() {
            let sent = message.repeat(2)[..byte_count].to_vec();
            let frames: Vec<_> = sent.chunks(5).map(Bytes::copy_from_slice).collect();
            let incoming = stream::iter(frames).boxed();
            let connection = JobConnection { incoming, outgoing: mpsc::channel(1).0 };
            let status = WorkerGroupStatus::default();
            let mut socket =
                SocketAdapter::new(connection, 3, status.clone(), TrafficCounters::default());
            let mut received = vec![];
            socket.read_to_end(&mut received).unwrap();
            assert_eq!(
                received,
                [&message.repeat(byte_count / message.len()), END_OF_STREAM_HEADER].concat()
            );
            socket.write_all(&message).unwrap();
            assert_eq!(status.failed_peer_index(), Some(3));
        }
    }
}
