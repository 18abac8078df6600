//! The state machine of a job: uploading → queued → running → succeeded, failed or cancelled.
//!
//! A state change is written to the database before watchers are notified and files are removed.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use time::OffsetDateTime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{AttemptInterruption, AttemptResult};
use crate::error::{Result, ServiceError, UnavailableError};
use crate::resources::ResourceManager;
use crate::resources::fairness::{
    LeaseHolder, LeaseRequester, RequesterPriority, ResourceLease, ResourcePool,
};
use crate::storage::{JobFileKind, JobProgress, JobRecord, JobState, JobStore, ResultLayout};

pub struct Job {
    pub record: JobRecord,
    pub resources: Arc<ResourceManager>,
    pub store: Arc<JobStore>,
    pub span: Span,
    /// The token that is cancelled when the job ends or the server shuts down.
    pub(super) stop_token: CancellationToken,
    /// A reference counter of the open upload streams, each of which holds a clone.
    pub(super) upload_stream_refs: Arc<()>,
    progress: watch::Sender<JobProgress>,
    /// The lease holder of the current training attempt.
    holder: Mutex<LeaseHolder>,
    write_state: Mutex<JobWriteState>,
}

/// The upload hasher and deletion flag of a job. Their mutex serializes changes to the job's
/// progress and files: a `&JobWriteState` parameter requires the caller to hold the mutex.
#[derive(Default)]
pub(super) struct JobWriteState {
    /// The incremental hash of the stored rows, or `None` if no row is stored or an earlier process
    /// or job wrote any row.
    pub hasher: Option<Box<blake3::Hasher>>,
    is_deleted: bool,
}

pub(super) fn get_unix_time() -> i64 {
    OffsetDateTime::now_utc().unix_timestamp()
}

/// Returns the current Unix time plus `seconds + 1`. The extra second compensates for the
/// truncation in `get_unix_time`.
fn compute_expiry_time(seconds: impl Into<u32>) -> Option<i64> {
    Some(get_unix_time() + i64::from(seconds.into()) + 1)
}

impl Job {
    pub(super) fn new(
        resources: Arc<ResourceManager>,
        store: Arc<JobStore>,
        record: JobRecord,
        mut progress: JobProgress,
    ) -> io::Result<Arc<Self>> {
        let JobRecord { sequence_number, ref id, ref tenant, spec, .. } = record;
        progress.uploaded_row_count = if progress.is_committed {
            spec.count_upload_rows()
        } else {
            store.files.get_file_size(sequence_number, JobFileKind::Upload)?
                / spec.compute_row_bytes() as u64
        };
        if progress.state == JobState::Uploading {
            progress.expires_at = compute_expiry_time(resources.limits.upload_expiry_seconds);
        }
        let requester =
            LeaseRequester::new(tenant.clone(), RequesterPriority::Job(sequence_number));
        Ok(Arc::new(Self {
            span: tracing::error_span!(parent: None, "job", %id, %tenant),
            stop_token: resources.shutdown_token.child_token(),
            record,
            resources,
            store,
            upload_stream_refs: Arc::default(),
            progress: watch::Sender::new(progress),
            holder: Mutex::new(LeaseHolder::new(requester)),
            write_state: Mutex::default(),
        }))
    }

    pub fn progress(&self) -> JobProgress {
        self.progress.borrow().clone()
    }

    pub fn watch_progress(&self) -> watch::Receiver<JobProgress> {
        self.progress.subscribe()
    }

    pub fn holder(&self) -> LeaseHolder {
        self.holder.lock().clone()
    }

    /// Returns `Shutdown` if the server is draining, `JobEnded` if `stop_token` is cancelled, or
    /// `Preempted` if a lease of the job was preempted.
    pub fn check_job_interruption(&self) -> AttemptResult {
        if self.resources.drain_token.is_cancelled() {
            Err(AttemptInterruption::Shutdown)
        } else if self.stop_token.is_cancelled() {
            Err(AttemptInterruption::JobEnded)
        } else if self.holder.lock().preemption_token.is_cancelled() {
            Err(AttemptInterruption::Preempted)
        } else {
            Ok(())
        }
    }

    /// Converts a solver `error` to an `AttemptInterruption`. `Cancelled` maps to the error of
    /// [`Self::check_job_interruption`], or to `WorkerLost` if no interruption is pending.
    pub(super) fn classify_error(&self, error: impl Into<ServiceError>) -> AttemptInterruption {
        match error.into() {
            ServiceError::Unavailable(UnavailableError::Cancelled) => {
                self.check_job_interruption().err().unwrap_or(AttemptInterruption::WorkerLost)
            }
            error => AttemptInterruption::Failed(error),
        }
    }

    /// Awaits `future`, or fails as soon as the server drains or the job ends or is preempted.
    pub async fn run_until_interrupted<F: Future>(&self, future: F) -> AttemptResult<F::Output> {
        let preemption_token = self.holder().preemption_token;
        tokio::select! {
            biased;
            () = self.resources.drain_token.cancelled() => Err(AttemptInterruption::Shutdown),
            () = self.stop_token.cancelled() => Err(AttemptInterruption::JobEnded),
            () = preemption_token.cancelled() => Err(AttemptInterruption::Preempted),
            output = future => Ok(output),
        }
    }

    pub async fn acquire_lease(
        &self,
        pool: &ResourcePool,
        amount: u64,
    ) -> AttemptResult<ResourceLease> {
        let lease = self.run_until_interrupted(pool.acquire_lease(&self.holder(), amount)).await?;
        lease.ok_or(AttemptInterruption::Preempted)
    }

    /// Runs `attempt`, and updates the requester's `min_duration` from the attempt's duration and
    /// iteration count.
    pub async fn track_attempt<T>(&self, attempt: impl Future<Output = T>) -> T {
        let start_time = Instant::now();
        let start_iteration = self.progress().iteration_count;
        let output = attempt.await;
        let iteration_count = self.progress().iteration_count.saturating_sub(start_iteration);
        let LeaseHolder { requester, preemption_token } = &mut *self.holder.lock();
        let is_preempted = preemption_token.is_cancelled();
        requester.record_attempt(start_time.elapsed(), iteration_count, is_preempted);
        output
    }

    /// Replaces `preemption_token` and changes `Running` to `Queued`. The job must hold no lease.
    pub(super) fn reset_after_preemption(&self) {
        self.holder.lock().preemption_token = CancellationToken::new();
        self.progress.send_if_modified(|progress| {
            let was_running = progress.state == JobState::Running;
            if was_running {
                progress.state = JobState::Queued;
            }
            was_running
        });
        tracing::info!(parent: &self.span, "preempted");
    }

    pub fn mark_job_cancelled(&self) {
        self.terminate_job(&self.lock_write_state(), JobState::Cancelled, String::new());
    }

    pub(super) fn lock_write_state(&self) -> MutexGuard<'_, JobWriteState> {
        self.write_state.lock()
    }

    pub(super) fn set_uploaded_row_count(&self, _: &JobWriteState, row_count: u64) {
        self.progress.send_modify(|progress| {
            progress.uploaded_row_count = row_count;
            progress.expires_at = compute_expiry_time(self.resources.limits.upload_expiry_seconds);
        });
    }

    pub(super) fn mark_job_queued(&self, _: &JobWriteState) -> Result<()> {
        let queued = JobProgress {
            state: JobState::Queued,
            is_committed: true,
            expires_at: None,
            ..self.progress()
        };
        self.store.database.save_job(&self.record, &queued)?;
        self.progress.send_replace(queued);
        tracing::info!(parent: &self.span, "queued");
        Ok(())
    }

    /// Publishes `iteration_count` and `rms` to watchers without a database write. After a restart,
    /// the job is queued again and restores both values from the checkpoint.
    pub(super) fn report_progress(&self, iteration_count: u32, rms: f64) {
        let _write_state = self.lock_write_state();
        if !self.progress().has_ended() {
            self.progress.send_modify(|progress| {
                progress.state = JobState::Running;
                progress.iteration_count = iteration_count;
                progress.rms = rms;
            });
        }
    }

    pub(super) fn mark_job_succeeded(&self) -> Result<()> {
        let write_state = self.lock_write_state();
        if let Some(ended) = self.build_final_progress(JobState::Succeeded, String::new()) {
            self.store.database.save_job(&self.record, &ended)?;
            self.publish_final_progress(&write_state, ended);
        }
        Ok(())
    }

    pub(super) fn mark_job_failed(&self, write_state: &JobWriteState, cause: &ServiceError) {
        if !matches!(cause, ServiceError::InvalidRequest(_) | ServiceError::LimitExceeded(_)) {
            tracing::error!(parent: &self.span, %cause, "a server error failed the job");
        }
        let message = self.store.add_error_context(cause.clone()).to_string();
        self.terminate_job(write_state, JobState::Failed, message);
    }

    pub(super) fn delete_from_store(&self) -> Result<()> {
        let mut write_state = self.lock_write_state();
        if write_state.is_deleted {
            return Ok(());
        }
        self.write_with_cleanup_retry(&JobFileKind::ALL, || {
            self.store.database.delete_job(self.record.sequence_number)
        })?;
        write_state.is_deleted = true;
        match self.build_final_progress(JobState::Cancelled, String::new()) {
            Some(ended) => self.publish_final_progress(&write_state, ended),
            None => self.remove_unused_files(&write_state),
        }
        tracing::info!(parent: &self.span, "deleted");
        Ok(())
    }

    pub(super) fn remove_unused_files(&self, write_state: &JobWriteState) {
        self.remove_files(&self.list_unused_files(write_state, &self.progress()));
    }

    /// Returns the job's disk usage in bytes, including the rows and result not yet written.
    pub(super) fn compute_disk_bytes(&self) -> u64 {
        let spec = &self.record.spec;
        let progress = self.progress();
        let count_if_needed =
            |kind, bytes| if self.needs_file(&progress, kind) { bytes } else { 0 };
        count_if_needed(JobFileKind::Upload, spec.compute_upload_bytes())
            + count_if_needed(JobFileKind::Result, ResultLayout::from_spec(spec).summary_offset)
    }

    fn needs_file(&self, progress: &JobProgress, kind: JobFileKind) -> bool {
        let is_open = !progress.has_ended();
        match kind {
            JobFileKind::Upload => {
                is_open || (progress.is_committed && self.record.spec.keep_upload())
            }
            JobFileKind::Result => is_open || progress.state == JobState::Succeeded,
            JobFileKind::SealedMetadata
            | JobFileKind::Checkpoint
            | JobFileKind::TemporaryCheckpoint => is_open,
        }
    }

    fn list_unused_files(
        &self,
        write_state: &JobWriteState,
        progress: &JobProgress,
    ) -> Vec<JobFileKind> {
        JobFileKind::ALL
            .into_iter()
            .filter(|&kind| write_state.is_deleted || !self.needs_file(progress, kind))
            .collect()
    }

    /// Builds the progress for the terminal `state`. Returns `None` if the job has already ended.
    fn build_final_progress(
        &self,
        state: JobState,
        failure_message: String,
    ) -> Option<JobProgress> {
        let expires_at = compute_expiry_time(self.resources.limits.result_expiry_seconds);
        let current = Some(self.progress()).filter(|progress| !progress.has_ended())?;
        let uploaded_row_count = if current.is_committed { current.uploaded_row_count } else { 0 };
        Some(JobProgress { state, failure_message, expires_at, uploaded_row_count, ..current })
    }

    /// Moves the job to the terminal `state` without a result, even if the database write fails.
    fn terminate_job(&self, write_state: &JobWriteState, state: JobState, failure_message: String) {
        let Some(ended) = self.build_final_progress(state, failure_message) else { return };
        let save = || self.store.database.save_job(&self.record, &ended);
        if let Err(cause) =
            self.write_with_cleanup_retry(&self.list_unused_files(write_state, &ended), save)
        {
            tracing::error!(parent: &self.span, %cause, "failed to store the final job state");
        }
        self.publish_final_progress(write_state, ended);
    }

    fn publish_final_progress(&self, write_state: &JobWriteState, ended: JobProgress) {
        self.remove_files(&self.list_unused_files(write_state, &ended));
        let JobProgress { state, iteration_count: iterations, .. } = ended;
        let failure = &ended.failure_message;
        tracing::info!(parent: &self.span, ?state, iterations, failure, "ended");
        self.progress.send_replace(ended);
        self.stop_token.cancel();
    }

    /// Calls `write`. On failure, removes the files of `kinds` to free disk space and retries once.
    fn write_with_cleanup_retry(
        &self,
        kinds: &[JobFileKind],
        write: impl Fn() -> Result<()>,
    ) -> Result<()> {
        write().or_else(|_| {
            self.remove_files(kinds);
            write()
        })
    }

    fn remove_files(&self, kinds: &[JobFileKind]) {
        for &kind in kinds {
            if let Err(cause) = self.store.files.remove_file(self.record.sequence_number, kind) {
                tracing::error!(parent: &self.span, ?kind, %cause, "failed to remove a file");
            }
        }
    }
}
