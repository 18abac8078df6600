//! Executes a job on a worker: receives the shard, and handles requests until disconnection.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use futures_util::StreamExt;
use shared::learn::{WorkerCapacity, WorkerRequest, WorkerState};
use shared::linalg::Real;
use shared::with_precision;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::budget::ResourceBudget;
use super::dataflow::{self, SocketAdapter};
use super::error::WorkerError;
use super::group_status::WorkerGroupStatus;
use super::metrics::TrafficCounters;
use super::protocol::{JobConnection, ShardAssignment, compute_shard_bytes};
use crate::blocking::run_blocking_task;
use crate::error::{Result, ServiceError};
use crate::resources::CpuSharingMode;
use crate::resources::memory::compute_memory_budget;
use crate::resources::thread_pools::ComputeScheduler;
use crate::storage::RowFileReader;
use crate::storage::files::JobFileStore;
use crate::{Config, Error};

pub struct WorkerExecutor {
    /// The directory of the unlinked temporary files that store the shards.
    shard_directory: PathBuf,
    compute: ComputeScheduler,
    /// The worker's memory budget, in bytes. The server never overcommits the budget, so a
    /// reservation waits only until the tasks of terminated jobs exit.
    memory: ResourceBudget,
}

impl WorkerExecutor {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let shard_directory = config.resolve_data_dir()?;
        output::create_private_directory(&shard_directory)?;
        let compute = ComputeScheduler::new(config.get_thread_count(), CpuSharingMode::Shared)
            .map_err(Error::from_system_error)?;
        let max_thread_count = compute.compute_max_thread_count(&config.limits);
        let memory = ResourceBudget::new(compute_memory_budget(&config.limits, max_thread_count)?);
        Ok(Self { shard_directory, compute, memory })
    }

    pub fn measure_capacity(&self) -> Result<WorkerCapacity> {
        Ok(WorkerCapacity {
            thread_count: self.compute.thread_count(),
            memory_bytes: self.memory.total(),
            disk_bytes: JobFileStore::Named(self.shard_directory.clone()).query_free_bytes()?,
        })
    }

    /// Receives a shard and handles requests on `connection`. Dropping the future stops the job.
    pub async fn execute_job(&self, mut connection: JobConnection) -> Result<(), WorkerError> {
        let frame = connection.incoming.next().await.ok_or(WorkerError::IncompleteShard)?;
        let assignment: ShardAssignment = postcard::from_bytes(&frame)?;
        let span = tracing::error_span!("job", id = %assignment.job_id);
        self.serve_shard(connection, assignment).instrument(span).await
    }

    async fn serve_shard(
        &self,
        mut connection: JobConnection,
        assignment: ShardAssignment,
    ) -> Result<(), WorkerError> {
        let ShardAssignment { sharding_plan: ref plan, worker_index, .. } = assignment;
        let memory_bytes = plan.estimate_worker_memory(worker_index, self.compute.thread_count());
        let reservation = self.memory.reserve_amount(memory_bytes).await;
        let file =
            self.receive_shard(&mut connection, compute_shard_bytes(plan, worker_index)).await?;
        let row_count = plan.iter_worker_rows(worker_index).len();
        tracing::info!(rows = row_count, of = plan.signal_count, "shard received");

        let status = WorkerGroupStatus::default();
        let stop_token = status.stop_token.clone();
        let _stop_guard = stop_token.clone().drop_guard();
        let socket =
            SocketAdapter::new(connection, plan.worker_count(), status, TrafficCounters::default());
        let task = move || {
            let _reservation = reservation;
            with_precision!(assignment.sharding_plan.precision, T => {
                serve_requests::<T>(socket, &assignment, file, &stop_token)
            })
        };
        self.compute.run_job_task(task).await??;
        tracing::info!("shard released");
        Ok(())
    }

    async fn receive_shard(
        &self,
        connection: &mut JobConnection,
        shard_bytes: u64,
    ) -> Result<Arc<File>, WorkerError> {
        let file = tempfile::tempfile_in(&self.shard_directory).map_err(ServiceError::from)?;
        let file = Arc::new(file);
        let mut offset = 0;
        while offset < shard_bytes {
            let file = file.clone();
            let chunk = connection.incoming.next().await.ok_or(WorkerError::IncompleteShard)?;
            let write_chunk =
                move || Ok(file.write_all_at(&chunk, offset).map(|()| chunk.len())?);
            offset += run_blocking_task(write_chunk).await? as u64;
        }
        Ok(file)
    }
}

fn serve_requests<T: Real>(
    socket: SocketAdapter,
    assignment: &ShardAssignment,
    file: Arc<File>,
    stop_token: &CancellationToken,
) -> Result<()> {
    let ShardAssignment { sharding_plan: ref plan, worker_index, .. } = *assignment;
    let row_count = plan.iter_worker_rows(worker_index).len() as u64;
    let shard = RowFileReader::<T>::new(file, 0..row_count, plan.signal_length);
    let mut state = WorkerState::new(plan, worker_index);
    let handler_token = stop_token.clone();
    let (error_sender, error_receiver) = mpsc::channel();
    let handle_request = move |request: &WorkerRequest| {
        let report_error = |error| {
            error_sender.send(error).ok();
            handler_token.cancel();
        };
        let is_cancelled = &|| handler_token.is_cancelled();
        state.handle_request(request, &shard, is_cancelled).map_err(report_error).ok()
    };
    dataflow::run_worker(socket, worker_index, plan.worker_count(), handle_request, stop_token)?;
    match error_receiver.try_recv() {
        Ok(shared::Error::Cancelled) | Err(_) => Ok(()),
        Ok(error) => Err(error.into()),
    }
}
