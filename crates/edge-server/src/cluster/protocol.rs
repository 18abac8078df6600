//! The messages between a server and its workers.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use shared::learn::ShardingPlan;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

tonic::include_proto!("sparseveil.cluster");

pub const PACKAGE_VERSION: &str = env!("CARGO_PKG_VERSION");
pub const TICKET_METADATA_KEY: &str = "ticket";
const MAX_QUEUED_FRAMES: usize = 2;

/// The connection between the server and one worker for one job.
pub struct JobConnection {
    /// The stream of received frames, which ends when the connection closes or fails.
    pub incoming: BoxStream<'static, Bytes>,
    /// The sender of outgoing frames, which should not exceed approximately `CHUNK_BYTES` each.
    pub outgoing: mpsc::Sender<Bytes>,
}

impl JobConnection {
    pub fn new(frames: Streaming<Frame>, outgoing: mpsc::Sender<Bytes>) -> Self {
        let incoming = tokio_stream::StreamExt::map_while(frames, |frame| Some(frame.ok()?.bytes));
        Self { incoming: incoming.boxed(), outgoing }
    }
}

/// The first frame of a [`JobConnection`], which precedes the rows of the shard.
#[derive(Serialize, Deserialize)]
pub struct ShardAssignment {
    /// The job's id, which the worker uses only in its log span.
    pub job_id: String,
    pub sharding_plan: ShardingPlan,
    pub worker_index: usize,
}

pub fn create_frame_channel() -> (mpsc::Sender<Bytes>, impl Stream<Item = Frame> + Send) {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED_FRAMES);
    (sender, ReceiverStream::new(receiver).map(|bytes| Frame { bytes }))
}

pub fn compute_row_bytes(plan: &ShardingPlan) -> usize {
    plan.signal_length * plan.precision.get_value_bytes()
}

pub fn compute_shard_bytes(plan: &ShardingPlan, worker_index: usize) -> u64 {
    (plan.iter_worker_rows(worker_index).len() * compute_row_bytes(plan)) as u64
}
