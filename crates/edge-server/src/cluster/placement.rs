//! Trains a job in attempts, each of which resumes from the latest checkpoint. An attempt ends
//! early when a worker fails, or when a new worker registration triggers a rebalance.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use shared::learn::ShardingPlan;
use shared::protocol::JobSpec;

use super::group::WorkerGroup;
use super::group_status::WorkerGroupStatus;
use super::policy::{FailureHistory, PlacementStrategy, select_strategy};
use super::registry::{WorkerAllocation, WorkerRegistry};
use crate::config::{MIB, seconds_to_duration};
use crate::error::{LimitError, LimitedResource};
use crate::jobs::memory_plan::{self, MemoryPlan, plan_local_memory};
use crate::jobs::trainer::{AttemptOptions, reserve_memory_and_train};
use crate::jobs::{AttemptInterruption, AttemptResult, Job, JobPlacer};
use crate::resources::ResourceManager;
use crate::resources::fairness::{LeaseHolder, LeaseRequester, ResourceLease};

/// Minimum ratio of an attempt's duration to its shard distribution time before a rebalance.
const MIN_TRAINING_TO_SHARDING_RATIO: u32 = 10;
const CAPACITY_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Memory for the timely, HTTP/2 and shard transfer buffers of one worker connection, in bytes.
const CONNECTION_BUFFER_BYTES: u64 = 12 * MIB;

pub struct ClusterJobPlacer {
    pub registry: Arc<WorkerRegistry>,
    pub address: SocketAddr,
}

struct WorkerReservation {
    plan: ShardingPlan,
    /// The resources reserved on each worker. `allocations` is dropped before `_access_lease`, so
    /// the resources are free when a preempting job acquires its lease.
    allocations: Vec<WorkerAllocation>,
    _access_lease: ResourceLease,
}

impl JobPlacer for ClusterJobPlacer {
    fn check_capacity(
        &self,
        resources: &ResourceManager,
        spec: &JobSpec,
    ) -> Result<(), LimitError> {
        let Err(local_error) = plan_local_memory(resources, spec) else { return Ok(()) };
        if self.registry.count_workers() == 0 {
            return Err(local_error);
        }
        (self.registry.plan_sharding_at_full_capacity(&create_unsharded_plan(spec), &[]).iter())
            .map(|plan| plan_coordinator_memory(resources, spec, plan).map(drop))
            .reduce(Result::or)
            .unwrap_or_else(|| Err(LimitError::WorkerCapacity(Box::new(local_error))))
    }

    fn train_job<'a>(&'a self, job: &'a Arc<Job>) -> BoxFuture<'a, AttemptResult> {
        Box::pin(self.run_attempts(job))
    }

    fn workers_address(&self) -> Option<SocketAddr> {
        Some(self.address)
    }
}

impl ClusterJobPlacer {
    async fn run_attempts(&self, job: &Arc<Job>) -> AttemptResult {
        use PlacementStrategy::{Local, PreferWorkers, RequireWorkers};
        let ResourceManager { job_slots, limits, .. } = &*job.resources;
        let is_divisible = create_unsharded_plan(&job.record.spec).is_divisible();
        let mut history = FailureHistory::default();
        let mut waiting_since = None;
        let mut slot = job.acquire_lease(job_slots, 1).await?;
        loop {
            let has_new_worker = self.registry.watch_registrations();
            history.record_worker_count(self.registry.count_workers());
            let local_plan = plan_local_memory(&job.resources, &job.record.spec);
            let strategy = select_strategy(local_plan, is_divisible, &history)?;
            let reservation = match strategy {
                Local(_) => None,
                _ => self.reserve_workers(job, &history, strategy == RequireWorkers).await?,
            };
            let outcome = match (reservation, strategy) {
                (Some(reservation), _) => {
                    waiting_since = None;
                    self.run_worker_attempt(job, reservation, &mut history, has_new_worker).await
                }
                (None, Local(plan)) => {
                    reserve_memory_and_train(job, plan, AttemptOptions::default()).await
                }
                (None, PreferWorkers(plan)) => {
                    let should_rebalance = Some(Box::new(has_new_worker) as _);
                    let options = AttemptOptions { workers: None, should_rebalance };
                    reserve_memory_and_train(job, plan, options).await
                }
                (None, RequireWorkers) => {
                    let wait_start = waiting_since.get_or_insert_with(|| {
                        tracing::warn!("waiting for worker capacity");
                        Instant::now()
                    });
                    // Excluded workers become eligible again after the heartbeat timeout, because
                    // unresponsive workers have been deregistered by then.
                    if wait_start.elapsed() >= seconds_to_duration(limits.heartbeat_timeout_seconds)
                    {
                        history.excluded_worker_ids.clear();
                    }
                    drop(slot);
                    job.run_until_interrupted(tokio::time::sleep(CAPACITY_POLL_INTERVAL)).await?;
                    slot = job.acquire_lease(job_slots, 1).await?;
                    continue;
                }
            };
            match outcome {
                Err(AttemptInterruption::WorkerLost | AttemptInterruption::Rebalance) => {
                    job.check_job_interruption()?
                }
                outcome => return outcome,
            }
        }
    }

    /// Reserves workers for `job`, or returns `None` if their free capacity is insufficient. If
    /// `may_preempt` is true, first preempts other tenants' jobs whose time slice has ended.
    async fn reserve_workers(
        &self,
        job: &Job,
        FailureHistory { excluded_worker_ids, .. }: &FailureHistory,
        may_preempt: bool,
    ) -> AttemptResult<Option<WorkerReservation>> {
        let registry = &self.registry;
        let access_pool = &registry.access_pool;
        let spec = &job.record.spec;
        let unsharded = create_unsharded_plan(spec);
        let fits_server =
            |plan: &ShardingPlan| plan_coordinator_memory(&job.resources, spec, plan).is_ok();
        let try_reserve = || registry.reserve_workers(&unsharded, excluded_worker_ids, fits_server);
        let _access_lease = job.acquire_lease(access_pool, 1).await?;
        if let Some((plan, allocations)) = try_reserve() {
            return Ok(Some(WorkerReservation { plan, allocations, _access_lease }));
        }
        drop(_access_lease);
        let list_plans =
            || registry.plan_sharding_at_full_capacity(&unsharded, excluded_worker_ids);
        if !(may_preempt && list_plans().iter().any(fits_server)) {
            return Ok(None);
        }
        // `Duration::MAX` exempts this lease from preemption, so that the preempted jobs cannot
        // reacquire the workers before `try_reserve` runs.
        let requester = LeaseRequester { min_duration: Duration::MAX, ..job.holder().requester };
        let holder = LeaseHolder::new(requester);
        let request =
            access_pool.try_acquire_lease(&holder, access_pool.capacity(), Duration::ZERO);
        let exclusive_lease = job.run_until_interrupted(request).await?;
        let Some((plan, allocations)) = exclusive_lease.and_then(|_lease| try_reserve()) else {
            return Ok(None);
        };
        let _access_lease = job.acquire_lease(access_pool, 1).await?;
        Ok(Some(WorkerReservation { plan, allocations, _access_lease }))
    }

    /// Runs one attempt on the workers of `reservation`, and records the outcome in `history`.
    async fn run_worker_attempt(
        &self,
        job: &Arc<Job>,
        reservation: WorkerReservation,
        history: &mut FailureHistory,
        has_new_worker: impl Fn() -> bool + Clone + Send + Sync + 'static,
    ) -> AttemptResult {
        let WorkerReservation { plan, allocations, .. } = &reservation;
        let memory_plan = plan_coordinator_memory(&job.resources, &job.record.spec, plan)?;
        let status = WorkerGroupStatus::default();
        let training = async {
            let start_time = Instant::now();
            let group =
                WorkerGroup::distribute_shards(&self.registry, job, plan, allocations, &status)
                    .await?;
            tracing::info!(workers = plan.worker_count(), "shards distributed");
            let rebalance_time = start_time + MIN_TRAINING_TO_SHARDING_RATIO * start_time.elapsed();
            let has_new_worker = has_new_worker.clone();
            let should_rebalance = move || has_new_worker() && Instant::now() >= rebalance_time;
            let options = AttemptOptions {
                workers: Some(Box::new(group)),
                should_rebalance: Some(Box::new(should_rebalance)),
            };
            reserve_memory_and_train(job, memory_plan, options).await
        };
        // `broadcast_request` does not poll for job interruptions, so this future cancels
        // `stop_token` when the job is interrupted.
        let forward_interruption = async {
            job.run_until_interrupted(pending::<()>()).await.ok();
            status.stop_token.cancel();
            pending().await
        };
        let outcome = tokio::select! {
            outcome = job.track_attempt(training) => outcome,
            never = forward_interruption => never,
        };
        let failed_worker = status.failed_peer_index().map(|index| &allocations[index].worker);
        if let Some(worker) = failed_worker {
            tracing::warn!(worker = %worker.address, "worker failed");
            self.registry.metrics.worker_failures.inc();
        }
        let failed_worker_id = failed_worker.map(|worker| worker.id);
        history.record_attempt(job.progress().iteration_count, failed_worker_id, has_new_worker());
        outcome
    }
}

/// Returns the server's memory plan for a job whose signals are sharded according to `plan`.
fn plan_coordinator_memory(
    resources: &ResourceManager,
    spec: &JobSpec,
    plan: &ShardingPlan,
) -> Result<MemoryPlan, LimitError> {
    // The server copies a request once per worker, and again into that worker's send buffer.
    let request_bytes = (3 * size_of::<f64>() * plan.config.atoms * plan.signal_length) as u64;
    let bytes = (plan.estimate_coordinator_memory(resources.compute.thread_count()))
        .saturating_add(plan.worker_count() as u64 * (CONNECTION_BUFFER_BYTES + request_bytes))
        .saturating_add(memory_plan::estimate_overhead_bytes(spec));
    LimitedResource::CoordinatorMemory.check_limit(bytes, resources.job_memory.capacity())?;
    Ok(MemoryPlan { bytes, preloads_signals: false })
}

fn create_unsharded_plan(spec: &JobSpec) -> ShardingPlan {
    let signal_count = memory_plan::get_signal_count(spec);
    ShardingPlan::new(spec.training_config(), signal_count, spec.signal_length(), spec.precision())
}
