//! Lets a new job reuse the rows of an earlier job instead of uploading them again.
//!
//! `upload_name` is only a hint: the hash in the commit verifies that the rows are equal.

use std::sync::Arc;

use shared::protocol::JobSpec;

use super::Job;
use crate::error::Result;
use crate::storage::{JobFileKind, JobRecord, JobState};

/// Links a retained upload with the same `upload_name` and shape to `new_job`. Otherwise moves the
/// matching interrupted upload with the most rows to `new_job`.
pub fn reuse_upload(new_job: &JobRecord, tenant_jobs: &[Arc<Job>]) -> Result<()> {
    let get_shape =
        |spec: &JobSpec| (spec.precision(), spec.signal_length(), spec.count_upload_rows());
    let matching_jobs = tenant_jobs.iter().filter(|job| {
        !new_job.upload_name.is_empty()
            && job.record.upload_name == new_job.upload_name
            && get_shape(&job.record.spec) == get_shape(&new_job.spec)
    });
    let retains_upload = |job: &Job| job.record.spec.keep_upload() && job.progress().is_committed;
    if matching_jobs.clone().any(|job| retains_upload(job) && try_share_upload(job, new_job)) {
        return Ok(());
    }
    (matching_jobs.filter(|job| is_upload_interrupted(job)))
        .max_by_key(|job| job.progress().uploaded_row_count)
        .map_or(Ok(()), |job| transfer_upload(job, new_job))
}

fn is_upload_interrupted(job: &Job) -> bool {
    job.progress().state == JobState::Uploading && Arc::strong_count(&job.upload_stream_refs) == 1
}

fn try_share_upload(source: &Job, target: &JobRecord) -> bool {
    source.store.files.share_upload(source.record.sequence_number, target.sequence_number).is_ok()
}

/// Moves the upload file from `source` to `target`. Two jobs must never write to one file, so
/// `source` restarts at row 0 if its client reconnects.
fn transfer_upload(source: &Job, target: &JobRecord) -> Result<()> {
    let write_state = source.lock_write_state();
    if is_upload_interrupted(source) && try_share_upload(source, target) {
        source.store.files.remove_file(source.record.sequence_number, JobFileKind::Upload)?;
        source.set_uploaded_row_count(&write_state, 0);
        source.store.files.sync_files(target.sequence_number, &[])?;
    }
    Ok(())
}
