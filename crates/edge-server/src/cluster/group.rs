//! The worker group of one training attempt: shard distribution and request broadcasts.

use std::fs::File;
use std::iter::StepBy;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::thread::{self, Thread};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use shared::learn::{ShardingPlan, WorkerReply, WorkerRequest, WorkerTransport};
use shared::protocol::CHUNK_BYTES;
use tokio_util::sync::DropGuard;

use super::dataflow::{self, IndexedReply, SocketAdapter};
use super::group_status::WorkerGroupStatus;
use super::protocol::{ShardAssignment, compute_row_bytes};
use super::registry::{WorkerAllocation, WorkerRegistry};
use crate::blocking::run_blocking_task;
use crate::error::{Result, ServiceError};
use crate::jobs::{AttemptInterruption, AttemptResult, Job};
use crate::storage::JobFileKind;

pub struct WorkerGroup {
    sharding_plan: ShardingPlan,
    request_sender: mpsc::Sender<WorkerRequest>,
    reply_receiver: Mutex<mpsc::Receiver<IndexedReply>>,
    dataflow_thread: Thread,
    round_trips: Counter,
    _stop_guard: DropGuard,
}

impl WorkerGroup {
    /// Sends each worker its shard, and starts the dataflow. Records worker failures in `status`.
    pub async fn distribute_shards(
        registry: &WorkerRegistry,
        job: &Job,
        plan: &ShardingPlan,
        allocations: &[WorkerAllocation],
        status: &WorkerGroupStatus,
    ) -> AttemptResult<Self> {
        let stop_token = status.stop_token.clone();
        let _stop_guard = stop_token.clone().drop_guard();
        let metrics = &registry.metrics;
        let upload_file =
            job.store.files.open_file(job.record.sequence_number, JobFileKind::Upload)?;
        let send_shard = async |worker_index: usize| {
            let record_failure = || {
                status.record_peer_failure(worker_index);
                AttemptInterruption::WorkerLost
            };
            let worker = &allocations[worker_index].worker;
            let connection =
                registry.request_connection(worker).await.ok_or_else(record_failure)?;
            let job_id = job.record.id.to_string();
            let assignment = ShardAssignment { job_id, sharding_plan: plan.clone(), worker_index };
            let frame = postcard::to_vec(&assignment).map_err(ServiceError::from_internal_error)?;
            connection.outgoing.send(frame.into()).await.map_err(|_| record_failure())?;
            let mut shard = ShardReader {
                upload_file: upload_file.clone(),
                first_row_index: job.record.spec.count_initial_atoms(),
                row_bytes: compute_row_bytes(plan),
                row_indices: plan.iter_worker_rows(worker_index),
            };
            while shard.row_indices.len() > 0 {
                let chunk;
                (chunk, shard) =
                    run_blocking_task(move || Ok((shard.read_chunk()?, shard))).await?;
                metrics.shard_bytes.inc_by(chunk.len() as u64);
                connection.outgoing.send(chunk.into()).await.map_err(|_| record_failure())?;
            }
            let traffic = metrics.traffic.clone();
            Ok::<_, AttemptInterruption>(SocketAdapter::new(
                connection,
                worker_index,
                status.clone(),
                traffic,
            ))
        };
        let sockets = try_join_all((0..allocations.len()).map(send_shard));
        let Some(sockets) = stop_token.run_until_cancelled(sockets).await.transpose()? else {
            job.check_job_interruption()?;
            return Err(AttemptInterruption::WorkerLost);
        };

        let (request_sender, requests) = mpsc::channel();
        let (reply_sender, reply_receiver) = mpsc::channel();
        let span = job.span.clone();
        let run_dataflow = move || {
            if let Err(cause) =
                dataflow::run_coordinator(sockets, &requests, reply_sender, &stop_token)
            {
                tracing::error!(parent: &span, %cause, "the dataflow failed");
            }
        };
        let thread = thread::Builder::new().name("dataflow".into()).spawn(run_dataflow);
        Ok(Self {
            sharding_plan: plan.clone(),
            request_sender,
            reply_receiver: Mutex::new(reply_receiver),
            dataflow_thread: thread.map_err(ServiceError::from_internal_error)?.thread().clone(),
            round_trips: metrics.round_trips.clone(),
            _stop_guard,
        })
    }
}

impl WorkerTransport for WorkerGroup {
    fn sharding_plan(&self) -> &ShardingPlan {
        &self.sharding_plan
    }

    /// Sends `request` to all workers, and returns their replies sorted by worker index. Fails with
    /// `Cancelled` if the dataflow has stopped.
    fn broadcast_request(&self, request: WorkerRequest) -> shared::Result<Vec<WorkerReply>> {
        let reply_receiver = self.reply_receiver.lock();
        self.request_sender.send(request).map_err(|_| shared::Error::Cancelled)?;
        self.dataflow_thread.unpark();
        let worker_count = self.sharding_plan.worker_count();
        let mut replies: Vec<_> = reply_receiver.iter().take(worker_count).collect();
        if replies.len() < worker_count {
            return Err(shared::Error::Cancelled);
        }
        self.round_trips.inc();
        replies.sort_by_key(|&(worker_index, _)| worker_index);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }
}

/// Reads one worker's rows from the upload.
struct ShardReader {
    upload_file: Arc<File>,
    /// The row index of the first signal in `upload_file`. The preceding rows are initial atoms.
    first_row_index: u64,
    row_bytes: usize,
    /// The indices of the signals that have not been read.
    row_indices: StepBy<Range<usize>>,
}

impl ShardReader {
    /// Reads the shard's rows within the next `CHUNK_BYTES` of `upload_file`, at least one row.
    fn read_chunk(&mut self) -> Result<Vec<u8>> {
        let row_bytes = self.row_bytes;
        let start = self.row_indices.clone().next().unwrap_or_default();
        let end = start + (CHUNK_BYTES / row_bytes).max(1);
        let rows = self.row_indices.clone().take_while(|&row| row < end);
        let (row_count, last) = rows.fold((0, start), |(count, _), row| (count + 1, row));
        let mut chunk = vec![0; (last + 1 - start) * row_bytes];
        let file_offset = (self.first_row_index + start as u64) * row_bytes as u64;
        self.upload_file.read_exact_at(&mut chunk, file_offset)?;
        for (index, row) in self.row_indices.by_ref().take(row_count).enumerate() {
            let offset = (row - start) * row_bytes;
            chunk.copy_within(offset..offset + row_bytes, index * row_bytes);
        }
        chunk.truncate(row_count * row_bytes);
        Ok(chunk)
    }
}
