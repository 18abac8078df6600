use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::admission::AdmissionController;
use super::fairness::ResourcePool;
use super::memory::{MIN_MEMORY_BYTES, compute_memory_budget, limit_malloc_arenas};
use super::thread_pools::{ComputeScheduler, CpuSharingMode};
use crate::Error;
use crate::config::{Limits, MIB, seconds_to_duration};
use crate::metrics::ServerMetrics;

/// Interval between scheduler runs, which is the resolution of `limits.time_slice_seconds`.
pub const RESCHEDULE_INTERVAL: Duration = Duration::from_millis(500);

/// Owns the resource pools of one server, and enforces their time slices.
pub struct ResourceManager {
    pub limits: Limits,
    pub metrics: ServerMetrics,
    /// The token that is cancelled when jobs must write a checkpoint and stop.
    pub drain_token: CancellationToken,
    /// The parent token of `drain_token`, which is cancelled when all work must stop immediately.
    pub shutdown_token: CancellationToken,
    pub compute: ComputeScheduler,
    pub memory: ResourcePool,
    /// The pool that limits jobs to 75 % of `memory`. Jobs can run for hours, so the remaining 25 %
    /// is reserved for calls.
    pub job_memory: ResourcePool,
    pub job_slots: ResourcePool,
    pub(super) admission: AdmissionController,
    pub(super) call_count: AtomicU64,
}

impl ResourceManager {
    /// Creates the pools and spawns the task that enforces time slices. Requires a tokio runtime.
    pub fn start(
        limits: Limits,
        thread_count: Option<usize>,
        sharing_mode: CpuSharingMode,
        metrics: ServerMetrics,
    ) -> Result<Arc<Self>, Error> {
        limit_malloc_arenas();
        let compute =
            ComputeScheduler::new(thread_count, sharing_mode).map_err(Error::from_system_error)?;
        let memory_bytes =
            compute_memory_budget(&limits, compute.compute_max_thread_count(&limits))?;
        if memory_bytes < MIN_MEMORY_BYTES {
            let min_mib = MIN_MEMORY_BYTES / MIB;
            return Err(Error::InsufficientMemory { actual_mib: memory_bytes / MIB, min_mib });
        }
        let shutdown_token = CancellationToken::new();
        let time_slice = seconds_to_duration(limits.time_slice_seconds);
        let manager = Arc::new(Self {
            limits,
            metrics,
            drain_token: shutdown_token.child_token(),
            shutdown_token,
            compute,
            memory: ResourcePool::new(memory_bytes, time_slice),
            job_memory: ResourcePool::new(memory_bytes / 4 * 3, time_slice),
            job_slots: ResourcePool::new(limits.max_running_jobs.get().into(), time_slice),
            admission: AdmissionController::new(&limits),
            call_count: AtomicU64::new(0),
        });
        tokio::spawn(manager.clone().enforce_time_slices());
        Ok(manager)
    }

    pub fn update_gauges(&self) {
        self.metrics.open_calls.set(self.admission.call_slots.granted_amount() as i64);
        self.metrics.reserved_memory_bytes.set(self.memory.granted_amount() as i64);
        self.metrics.memory_limit_bytes.set(self.memory.capacity() as i64);
    }

    /// Sleeps for `duration` and returns `true`, or returns `false` when `drain_token` is
    /// cancelled.
    pub async fn sleep_unless_draining(&self, duration: Duration) -> bool {
        self.drain_token.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }

    async fn enforce_time_slices(self: Arc<Self>) {
        let AdmissionController { call_slots, watcher_slots, .. } = &self.admission;
        let pools = [&self.job_slots, &self.job_memory, &self.memory, call_slots, watcher_slots];
        while self.sleep_unless_draining(RESCHEDULE_INTERVAL).await {
            pools.into_iter().for_each(ResourcePool::reschedule_requests);
        }
    }
}
