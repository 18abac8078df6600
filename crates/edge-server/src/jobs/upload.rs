//! Receives a job's rows.
//!
//! A stored row is never overwritten: resent rows are skipped, and the commit's hash verifies the
//! file. Therefore a stale stream cannot corrupt newer rows, and a job cannot corrupt a shared
//! upload.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use shared::protocol::CHUNK_BYTES;
use shared::protocol::v1::UploadCommit;

use super::job::JobWriteState;
use super::quota::MAX_METADATA_BYTES;
use super::{Job, JobScheduler};
use crate::error::UnavailableError::RowsLost;
use crate::error::{ConflictError, RequestError, Result, ServiceError};
use crate::storage::{JobFileKind, JobState};

/// The state of one upload stream: the job, the next row index and the number of rows written.
pub struct UploadSession {
    job: Arc<Job>,
    next_row_index: u64,
    written_row_count: u64,
    _stream_guard: Arc<()>,
}

impl UploadSession {
    pub fn resume_at_row(job: Arc<Job>, next_row_index: u64) -> Result<Self> {
        let _stream_guard = job.upload_stream_refs.clone();
        let session = Self { job, next_row_index, written_row_count: 0, _stream_guard };
        if next_row_index > session.get_stored_row_count()? {
            return Err(RowsLost.into());
        }
        Ok(session)
    }

    pub fn append_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        let job = &self.job;
        let row_bytes = job.record.spec.compute_row_bytes();
        let max_count = job.record.spec.count_upload_rows();
        let end_index = self.next_row_index + (chunk.len() / row_bytes) as u64;
        if !chunk.len().is_multiple_of(row_bytes) {
            return Err(RequestError::PartialRow { chunk_bytes: chunk.len(), row_bytes }.into());
        }
        if end_index > max_count {
            return Err(RequestError::ExcessData { unit: "rows", max_count }.into());
        }
        job.resources.metrics.uploaded_bytes.inc_by(chunk.len() as u64);

        let mut state = job.lock_write_state();
        let stored_count = self.get_stored_row_count()?;
        let resent_count = stored_count.checked_sub(self.next_row_index).ok_or(RowsLost)?;
        self.next_row_index = end_index;
        if end_index > stored_count {
            let new_rows = &chunk[resent_count as usize * row_bytes..];
            (job.store.files.open_or_create_file(job.record.sequence_number, JobFileKind::Upload))
                .and_then(|file| file.write_all_at(new_rows, stored_count * row_bytes as u64))
                .map_err(|error| self.handle_storage_error(&state, error.into()))?;
            if stored_count == 0 {
                state.hasher = Some(Box::default());
            }
            if let Some(hasher) = &mut state.hasher {
                hasher.update(new_rows);
            }
            self.written_row_count += end_index - stored_count;
            job.set_uploaded_row_count(&state, end_index);
        }
        Ok(())
    }

    /// Verifies and syncs the rows, and then queues the job. A repeated commit has no effect.
    pub fn commit_rows(self, commit: &UploadCommit, scheduler: &JobScheduler) -> Result<()> {
        RequestError::check_field_size("sealed_note", &commit.sealed_note, MAX_METADATA_BYTES)?;
        let expected = self.job.record.spec.count_upload_rows();
        let sent = self.next_row_index;
        if sent != expected || commit.rows != expected {
            let committed = commit.rows;
            return Err(RequestError::RowCountMismatch { expected, sent, committed }.into());
        }
        let mut state = self.job.lock_write_state();
        if self.job.progress().is_committed {
            return Ok(());
        }
        if self.get_stored_row_count()? != expected {
            return Err(RowsLost.into());
        }
        self.verify_and_persist_upload(&mut state, commit)
            .map_err(|error| self.handle_storage_error(&state, error))?;
        scheduler.schedule_job(self.job.clone());
        Ok(())
    }

    fn verify_and_persist_upload(
        &self,
        state: &mut JobWriteState,
        commit: &UploadCommit,
    ) -> Result<()> {
        let files = &self.job.store.files;
        let job_number = self.job.record.sequence_number;
        let hash = match state.hasher.take() {
            Some(hasher) => hasher.finalize(),
            None => self.hash_upload_file()?,
        };
        if hash != *commit.hash {
            files.remove_file(job_number, JobFileKind::Upload)?;
            self.job.set_uploaded_row_count(state, 0);
            // A mismatch is the client's error only if this stream wrote every row. Otherwise a
            // power failure may have corrupted the earlier rows.
            let wrote_all_rows = self.written_row_count == commit.rows;
            return Err(if wrote_all_rows {
                RequestError::HashMismatch.into()
            } else {
                RowsLost.into()
            });
        }
        files.write_file(job_number, JobFileKind::SealedMetadata, &commit.sealed_note)?;
        files.sync_files(job_number, &[JobFileKind::Upload, JobFileKind::SealedMetadata])?;
        self.job.mark_job_queued(state)
    }

    fn hash_upload_file(&self) -> Result<blake3::Hash> {
        let record = &self.job.record;
        let file = self
            .job
            .store
            .files
            .open_or_create_file(record.sequence_number, JobFileKind::Upload)?;
        let mut hasher = blake3::Hasher::new();
        let mut buffer = vec![0; CHUNK_BYTES];
        let size = record.spec.compute_upload_bytes();
        for offset in (0..size).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..(size - offset).min(CHUNK_BYTES as u64) as usize];
            file.read_exact_at(chunk, offset)?;
            hasher.update(chunk);
        }
        Ok(hasher.finalize())
    }

    fn get_stored_row_count(&self) -> Result<u64, ConflictError> {
        let progress = self.job.progress();
        match progress.state {
            _ if progress.is_committed => Ok(progress.uploaded_row_count),
            JobState::Failed => Err(ConflictError::JobFailed(progress.failure_message)),
            JobState::Cancelled => Err(ConflictError::JobCancelled),
            _ => Ok(progress.uploaded_row_count),
        }
    }

    /// Marks the job as failed if `error` is `DiskFull` or `Storage`, which frees the job's disk
    /// space. Returns `error` as converted by `JobStore::add_error_context`.
    fn handle_storage_error(&self, state: &JobWriteState, error: ServiceError) -> ServiceError {
        if matches!(error, ServiceError::DiskFull | ServiceError::Storage(_)) {
            self.job.mark_job_failed(state, &error);
        }
        self.job.store.add_error_context(error)
    }
}
