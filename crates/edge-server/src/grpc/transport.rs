//! HTTP/2 frame and flow-control settings.

use tonic::transport::{Endpoint, Server};

use crate::resources::READ_AHEAD_BYTES;

/// Maximum HTTP/2 frame size, in bytes. At this size, the 9-byte frame header is negligible.
const MAX_FRAME_BYTES: u32 = 256 << 10;
const STREAM_WINDOW_BYTES: u32 = READ_AHEAD_BYTES as u32;
/// HTTP/2 flow-control window of a connection, in bytes. The size is 8 stream windows, so that one
/// stream under backpressure does not block other streams.
const CONNECTION_WINDOW_BYTES: u32 = 8 * STREAM_WINDOW_BYTES;
const MAX_STREAMS_PER_CONNECTION: u32 = 256;

pub fn configure_transport() -> Server {
    Server::builder()
        .max_frame_size(MAX_FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
}

/// Applies the frame and window sizes of [`configure_transport`] to the client `endpoint`.
pub fn configure_endpoint(endpoint: Endpoint) -> Endpoint {
    endpoint
        .max_frame_size(MAX_FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
}
