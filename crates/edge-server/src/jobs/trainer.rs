//! One training attempt: resumes from the checkpoint, iterates, and stores the result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shared::learn::{Executor, SignalSource, Trainer, WorkerTransport};
use shared::linalg::Real;
use shared::with_precision;

use super::memory_plan::MemoryPlan;
use super::result::write_result;
use super::{AttemptInterruption, AttemptResult, Job};
use crate::config::seconds_to_duration;
use crate::error::{Result, ServiceError};
use crate::storage::{JobFileKind, RowFileReader};

/// Minimum ratio of the interval between checkpoints to the write time of the latest one.
const MIN_TRAINING_TO_CHECKPOINT_RATIO: u32 = 20;
pub(super) const DISK_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The options of one training attempt. The default trains locally and never rebalances.
#[derive(Default)]
pub struct AttemptOptions {
    /// The workers that hold the shards of the signals, or `None` to train on the server.
    pub workers: Option<Box<dyn WorkerTransport + Send>>,
    /// A predicate that is evaluated before each iteration, or `None` to disable rebalancing. A
    /// `true` result ends the attempt with [`AttemptInterruption::Rebalance`].
    pub should_rebalance: Option<Box<dyn Fn() -> bool + Send>>,
}

pub async fn reserve_memory_and_train(
    job: &Arc<Job>,
    memory_plan: MemoryPlan,
    options: AttemptOptions,
) -> AttemptResult {
    let _job_memory = job.acquire_lease(&job.resources.job_memory, memory_plan.bytes).await?;
    let _memory = job.acquire_lease(&job.resources.memory, memory_plan.bytes).await?;
    let task_job = job.clone();
    let task = move || {
        with_precision!(task_job.record.spec.precision(), T => {
            JobTrainer::<T>::new(&task_job, memory_plan, &options)?.train_and_store_result()
        })
    };
    job.track_attempt(job.resources.compute.run_job_task(task)).await?
}

struct JobTrainer<'a, T: Real> {
    job: &'a Job,
    options: &'a AttemptOptions,
    executor: Executor<'a>,
    signals: Box<dyn SignalSource<T>>,
    trainer: Trainer<T>,
    start_time: Instant,
}

impl<'a, T: Real> JobTrainer<'a, T> {
    fn new(
        job: &'a Job,
        memory_plan: MemoryPlan,
        options: &'a AttemptOptions,
    ) -> AttemptResult<Self> {
        let start_time = Instant::now();
        let progress = job.progress();
        job.report_progress(progress.iteration_count, progress.rms);
        let spec = job.record.spec;
        let upload = job.store.files.open_file(job.record.sequence_number, JobFileKind::Upload)?;
        let open_rows = |range| RowFileReader::new(upload.clone(), range, spec.signal_length());
        let reader = open_rows(spec.count_initial_atoms()..spec.count_upload_rows());
        let signals: Box<dyn SignalSource<T>> = if memory_plan.preloads_signals {
            Box::new(reader.load_matrix()?)
        } else {
            Box::new(reader)
        };
        let trainer = match load_checkpoint(job)? {
            Some(trainer) => trainer,
            None => {
                let initial_atoms = open_rows(0..spec.count_initial_atoms()).load_matrix()?;
                let initial_atoms = spec.has_initial_atoms().then(|| initial_atoms.view());
                let must_stop = &|| job.check_job_interruption().is_err();
                let config = spec.training_config();
                Trainer::new_cancellable(config, &*signals, initial_atoms, must_stop)
                    .map_err(|error| job.classify_error(error))?
            }
        };
        let executor = match &options.workers {
            Some(workers) => Executor::Distributed(&**workers),
            None => Executor::Local,
        };
        Ok(Self { job, options, executor, signals, trainer, start_time })
    }

    /// Runs the remaining iterations and stores the result. Writes a checkpoint if the attempt is
    /// interrupted and `stop_token` is not cancelled.
    fn train_and_store_result(mut self) -> AttemptResult {
        tracing::info!(iteration = self.trainer.history().len(), "training");
        let outcome = self.run_iterations().and_then(|()| self.store_result());
        let is_paused = !matches!(outcome, Ok(()) | Err(AttemptInterruption::Failed(_)));
        if is_paused && !self.job.stop_token.is_cancelled() {
            self.save_checkpoint();
            tracing::info!(iteration = self.trainer.history().len(), "paused");
        }
        outcome
    }

    fn run_iterations(&mut self) -> AttemptResult {
        let job = self.job;
        let min_interval = seconds_to_duration(job.resources.limits.checkpoint_seconds);
        let mut checkpoint_time = Instant::now() + min_interval;
        loop {
            let history = self.trainer.history();
            job.report_progress(history.len() as u32, history.last().map_or(0.0, |last| last.rms));
            if self.trainer.get_stop_reason().is_some() {
                return Ok(());
            }
            if self.options.should_rebalance.as_ref().is_some_and(|predicate| predicate()) {
                return Err(AttemptInterruption::Rebalance);
            }
            // A cancelled iteration leaves `self.trainer` unchanged and valid for a checkpoint.
            let must_stop = &|| job.check_job_interruption().is_err();
            let result = self.trainer.run_iteration_on(self.executor, &*self.signals, must_stop);
            result.map_err(|error| job.classify_error(error))?;
            job.resources.metrics.iterations.inc();
            let write_start = Instant::now();
            if write_start >= checkpoint_time {
                self.save_checkpoint();
                let interval = MIN_TRAINING_TO_CHECKPOINT_RATIO * write_start.elapsed();
                checkpoint_time = Instant::now() + interval.max(min_interval);
            }
        }
    }

    /// Writes the result and marks the job as succeeded. Retries on `DiskFull` for about the
    /// elapsed training time, because another job may free disk space.
    fn store_result(&self) -> AttemptResult {
        let job = self.job;
        let deadline = Instant::now() + self.start_time.elapsed() + 2 * DISK_RETRY_INTERVAL;
        loop {
            job.check_job_interruption()?;
            let result = write_result(job, &self.trainer, self.executor, &*self.signals);
            match result.and_then(|()| job.mark_job_succeeded()) {
                Err(ServiceError::DiskFull) if Instant::now() < deadline => {
                    tracing::warn!("waiting for disk space to store the result");
                }
                Err(cause) if cause.is_descriptor_exhaustion() => {
                    tracing::warn!(%cause, "waiting for a file descriptor");
                }
                result => return result.map_err(|error| job.classify_error(error)),
            }
            let retry_time = Instant::now() + DISK_RETRY_INTERVAL;
            while Instant::now() < retry_time {
                job.check_job_interruption()?;
                std::thread::sleep(STOP_POLL_INTERVAL);
            }
        }
    }

    /// Writes a checkpoint. A write error is only logged, because a missing checkpoint only causes
    /// iterations to be repeated.
    fn save_checkpoint(&self) {
        let Job { store, record, .. } = self.job;
        let serialize = || self.trainer.to_checkpoint();
        if let Err(cause) = store.files.write_checkpoint(record.sequence_number, serialize) {
            tracing::warn!(%cause, "failed to write a checkpoint");
        }
    }
}

/// Restores the trainer from the job's checkpoint. Returns `None` if the file is missing or
/// corrupted, since training is deterministic and can restart.
fn load_checkpoint<T: Real>(Job { store, record, .. }: &Job) -> Result<Option<Trainer<T>>> {
    let checkpoint = store.files.read_file(record.sequence_number, JobFileKind::Checkpoint, 0);
    let checkpoint = match checkpoint.map_err(ServiceError::from) {
        Ok(checkpoint) => checkpoint,
        Err(error) if error.is_descriptor_exhaustion() => return Err(error),
        Err(_) => return Ok(None),
    };
    let spec = record.spec;
    Ok(Trainer::from_checkpoint(spec.training_config(), spec.signal_length(), &checkpoint)
        .inspect_err(|cause| tracing::warn!(%cause, "ignoring an invalid checkpoint"))
        .ok())
}
