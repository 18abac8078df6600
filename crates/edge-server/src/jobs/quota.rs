//! Per-tenant quotas on job count and disk space. Stored jobs cannot be preempted, so both quotas
//! are checked at job creation.

use std::sync::Arc;

use shared::protocol::JobSpec;

use super::Job;
use crate::Limits;
use crate::error::{LimitError, LimitedResource, Result, ServiceError, UnavailableError};
use crate::storage::ResultLayout;

pub const MAX_METADATA_BYTES: usize = 1 << 20;
/// Maximum number of stored jobs per tenant, so that a `ListJobs` response fits in one message.
const MAX_JOBS_PER_TENANT: usize = 10_000;

/// Fails if adding a job with `spec` to `tenant_jobs` exceeds a storage or job count limit.
pub fn check_tenant_quota(limits: &Limits, spec: &JobSpec, tenant_jobs: &[Arc<Job>]) -> Result<()> {
    LimitedResource::UploadStorage
        .check_limit(spec.compute_upload_bytes(), limits.get_max_upload_bytes())?;
    let used_bytes = tenant_jobs.iter().map(|job| job.compute_disk_bytes()).sum();
    let remaining_bytes = limits.get_max_tenant_bytes().saturating_sub(used_bytes);
    let required_bytes = spec.compute_upload_bytes() + ResultLayout::from_spec(spec).summary_offset;
    LimitedResource::TenantStorage.check_limit(required_bytes, remaining_bytes)?;
    if tenant_jobs.len() >= MAX_JOBS_PER_TENANT {
        return Err(LimitError::JobCount(MAX_JOBS_PER_TENANT).into());
    }
    let open_job_count = tenant_jobs.iter().filter(|job| !job.progress().has_ended()).count();
    if open_job_count >= limits.max_open_jobs.get().into() {
        return Err(UnavailableError::TooManyOpenJobs.into());
    }
    Ok(())
}

/// Fails if `new_job` exceeds the free disk space, or its tenant's share of a shared disk.
pub fn check_disk_space(
    new_job: &Job,
    tenant_jobs: &[Arc<Job>],
    has_other_tenant: impl FnOnce() -> Result<bool>,
) -> Result<()> {
    let free_bytes = new_job.store.files.query_free_bytes()?;
    let new_storage = JobDiskUsage::from_job(new_job);
    if new_storage.unwritten_bytes > free_bytes {
        return Err(ServiceError::DiskFull);
    }
    let storage: Vec<_> =
        tenant_jobs.iter().map(|job| JobDiskUsage::from_job(job)).chain([new_storage]).collect();
    if !is_within_storage_share(&storage, free_bytes) && has_other_tenant()? {
        return Err(LimitError::DiskShare.into());
    }
    Ok(())
}

/// The total and unwritten disk usage of one job.
#[derive(Clone, Copy)]
struct JobDiskUsage {
    /// The job's size in bytes after its upload and its result have been written.
    total_bytes: u64,
    /// The part of `total_bytes` that has not been written yet.
    unwritten_bytes: u64,
}

impl JobDiskUsage {
    /// Computes the disk usage of `job`. Assumes [`MAX_METADATA_BYTES`] of metadata, because the
    /// actual size is unknown at job creation.
    fn from_job(job: &Job) -> Self {
        let spec = &job.record.spec;
        let progress = job.progress();
        let missing_row_count =
            spec.count_upload_rows().saturating_sub(progress.uploaded_row_count);
        let result_bytes = ResultLayout::from_spec(spec).summary_offset;
        let unwritten_bytes = missing_row_count * spec.compute_row_bytes() as u64 + result_bytes;
        Self {
            total_bytes: job.compute_disk_bytes() + MAX_METADATA_BYTES as u64,
            unwritten_bytes: if progress.has_ended() { 0 } else { unwritten_bytes },
        }
    }
}

/// Whether the sum of `total_bytes` over `jobs` is at most `free_bytes` minus the sum of
/// `unwritten_bytes`. The first sum excludes the largest job, so one job may use the whole disk.
fn is_within_storage_share(jobs: &[JobDiskUsage], free_bytes: u64) -> bool {
    let sizes = jobs.iter().map(|job| job.total_bytes);
    let counted_bytes = sizes.clone().sum::<u64>() - sizes.max().unwrap_or(0);
    let unwritten_bytes = jobs.iter().map(|job| job.unwritten_bytes).sum();
    counted_bytes <= free_bytes.saturating_sub(unwritten_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_share_allows_largest_job_plus_half_of_remaining_disk() {
        let unwritten = |bytes| JobDiskUsage { total_bytes: bytes, unwritten_bytes: bytes };
        let written = |bytes| JobDiskUsage { total_bytes: bytes, unwritten_bytes: 0 };
        assert!(is_within_storage_share(&[unwritten(1000)], 1000));
        assert!(is_within_storage_share(&[written(10), unwritten(980)], 990));
        assert!(is_within_storage_share(&[unwritten(100); 5], 1000));
        assert!(!is_within_storage_share(&[unwritten(100); 6], 1000));
        assert!(!is_within_storage_share(&[written(100); 6], 400));
    }
}
