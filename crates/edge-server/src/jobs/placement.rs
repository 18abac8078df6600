use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use shared::protocol::JobSpec;

use super::memory_plan::plan_local_memory;
use super::trainer::{AttemptOptions, reserve_memory_and_train};
use super::{AttemptResult, Job};
use crate::error::LimitError;
use crate::resources::ResourceManager;

/// Selects the machines on which a job trains, and acquires resources on those machines.
pub trait JobPlacer: Send + Sync {
    /// Fails if a job with `spec` exceeds the total capacity, ignoring current reservations.
    fn check_capacity(&self, resources: &ResourceManager, spec: &JobSpec)
    -> Result<(), LimitError>;

    /// Trains `job` until success or interruption. Retries on `WorkerLost` and `Rebalance`.
    fn train_job<'a>(&'a self, job: &'a Arc<Job>) -> BoxFuture<'a, AttemptResult>;

    /// Returns the address of the worker listener, or `None` if distributed training is disabled.
    fn workers_address(&self) -> Option<SocketAddr> {
        None
    }
}

/// Trains every job in the server's process.
pub struct LocalJobPlacer;

impl JobPlacer for LocalJobPlacer {
    fn check_capacity(
        &self,
        resources: &ResourceManager,
        spec: &JobSpec,
    ) -> Result<(), LimitError> {
        plan_local_memory(resources, spec).map(drop)
    }

    fn train_job<'a>(&'a self, job: &'a Arc<Job>) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async {
            let _slot = job.acquire_lease(&job.resources.job_slots, 1).await?;
            // Planning can fail for an accepted job if the server was restarted with lower limits.
            let memory_plan = plan_local_memory(&job.resources, &job.record.spec)?;
            reserve_memory_and_train(job, memory_plan, AttemptOptions::default()).await
        })
    }
}
