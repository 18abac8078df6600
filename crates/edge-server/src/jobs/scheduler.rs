use std::sync::Arc;

use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::trainer::DISK_RETRY_INTERVAL;
use super::{AttemptInterruption, AttemptResult, Job, JobPlacer};
use crate::blocking::run_blocking_task;

/// Runs each queued job in its own task, until the job ends or the server drains.
#[derive(Clone)]
pub struct JobScheduler {
    pub placer: Arc<dyn JobPlacer>,
    tasks: TaskTracker,
}

impl JobScheduler {
    pub fn new(placer: Arc<dyn JobPlacer>) -> Self {
        Self { placer, tasks: TaskTracker::new() }
    }

    pub(super) fn schedule_job(&self, job: Arc<Job>) {
        let placer = self.placer.clone();
        let span = job.span.clone();
        let task = async move {
            let outcome = run_attempts(&*placer, &job).await;
            let finalize_job = move || {
                let write_state = job.lock_write_state();
                // Errors are ignored after `stop_token` is cancelled, because the job has either
                // terminated or will resume after a server restart.
                if let Err(AttemptInterruption::Failed(cause)) = outcome
                    && !job.stop_token.is_cancelled()
                {
                    job.mark_job_failed(&write_state, &cause);
                }
                // A cancelled job may have written a file before observing the cancellation.
                job.remove_unused_files(&write_state);
                Ok(())
            };
            run_blocking_task(finalize_job).await
        };
        self.tasks.spawn(task.instrument(span));
    }

    /// Waits until every job has written a checkpoint and stopped. The server must be draining.
    pub async fn wait_for_drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Trains `job`, and retries after each preemption or file descriptor exhaustion.
async fn run_attempts(placer: &dyn JobPlacer, job: &Arc<Job>) -> AttemptResult {
    loop {
        match placer.train_job(job).await {
            Err(AttemptInterruption::Preempted) => job.reset_after_preemption(),
            Err(AttemptInterruption::Failed(cause)) if cause.is_descriptor_exhaustion() => {
                tracing::warn!(%cause, "waiting for a file descriptor");
                // The next `train_job` call reports any interruption of this sleep.
                job.run_until_interrupted(tokio::time::sleep(DISK_RETRY_INTERVAL)).await.ok();
            }
            outcome => return outcome,
        }
    }
}
