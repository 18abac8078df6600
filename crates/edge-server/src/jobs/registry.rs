//! Creates, finds, deletes, expires and recovers the jobs of all tenants.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shared::protocol::JobSpec;

use super::job::get_unix_time;
use super::quota::{check_disk_space, check_tenant_quota};
use super::upload_reuse::reuse_upload;
use super::{Job, JobScheduler};
use crate::auth::Tenant;
use crate::blocking::run_blocking_task;
use crate::config::seconds_to_duration;
use crate::error::{ConflictError, RequestError, Result, ServiceError};
use crate::resources::ResourceManager;
use crate::storage::{JobFileKind, JobId, JobProgress, JobRecord, JobState, JobStore};

const MAX_UPLOAD_NAME_BYTES: usize = 32;
const EXPIRY_SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct JobRegistry {
    pub scheduler: JobScheduler,
    resources: Arc<ResourceManager>,
    store: Arc<JobStore>,
    /// The jobs by tenant and id. The mutex is never held during disk I/O, so lookups do not block.
    jobs_by_tenant: Mutex<HashMap<Tenant, HashMap<JobId, Arc<Job>>>>,
    /// The sequence number of the newest job. `create_job` holds this mutex throughout, so that
    /// concurrent creations cannot exceed a quota.
    last_sequence_number: Mutex<i64>,
}

impl JobRegistry {
    /// Creates the registry and resumes the unfinished jobs in `store`. Requires a tokio runtime.
    pub fn start(
        resources: Arc<ResourceManager>,
        store: JobStore,
        scheduler: JobScheduler,
    ) -> Result<Arc<Self>> {
        let registry = Arc::new(Self {
            scheduler,
            resources,
            store: Arc::new(store),
            jobs_by_tenant: Mutex::default(),
            last_sequence_number: Mutex::default(),
        });
        registry.recover_jobs()?;
        tokio::spawn(registry.clone().run_expiry_loop());
        Ok(registry)
    }

    pub fn find_job(&self, tenant: &Tenant, id: &JobId) -> Result<Arc<Job>> {
        let tenants = self.jobs_by_tenant.lock();
        tenants.get(tenant).and_then(|jobs| jobs.get(id)).cloned().ok_or(ServiceError::JobNotFound)
    }

    /// Returns the jobs of `tenant`, oldest first.
    pub fn list_tenant_jobs(&self, tenant: &Tenant) -> Vec<Arc<Job>> {
        let tenants = self.jobs_by_tenant.lock();
        let mut jobs: Vec<_> =
            tenants.get(tenant).iter().flat_map(|jobs| jobs.values().cloned()).collect();
        jobs.sort_by_key(|job| job.record.sequence_number);
        jobs
    }

    pub fn list_all_jobs(&self) -> Vec<Arc<Job>> {
        self.jobs_by_tenant.lock().values().flat_map(|jobs| jobs.values().cloned()).collect()
    }

    pub fn delete_job(&self, job: &Arc<Job>) -> Result<()> {
        job.delete_from_store()?;
        if let Some(jobs) = self.jobs_by_tenant.lock().get_mut(&job.record.tenant) {
            // Jobs are compared by pointer, because a new job may have reused the id.
            jobs.retain(|_, other| !Arc::ptr_eq(other, job));
        }
        Ok(())
    }

    /// Creates the job `id`, or returns the existing job `id` if `spec` and `upload_name` match.
    /// Calls `has_other_tenant` only if `tenant` exceeds its share of the disk.
    pub fn create_job(
        &self,
        tenant: Tenant,
        id: JobId,
        spec: JobSpec,
        upload_name: Vec<u8>,
        has_other_tenant: impl FnOnce() -> Result<bool>,
    ) -> Result<Arc<Job>> {
        RequestError::check_field_size("upload_name", &upload_name, MAX_UPLOAD_NAME_BYTES)?;
        let mut last_sequence_number = self.last_sequence_number.lock();
        if let Ok(job) = self.find_job(&tenant, &id) {
            let is_repeat = job.record.spec == spec && job.record.upload_name == upload_name;
            return Ok(is_repeat.then_some(job).ok_or(ConflictError::DuplicateJobId)?);
        }
        self.scheduler.placer.check_capacity(&self.resources, &spec)?;
        let tenant_jobs = self.list_tenant_jobs(&tenant);
        check_tenant_quota(&self.resources.limits, &spec, &tenant_jobs)?;

        *last_sequence_number += 1;
        let sequence_number = *last_sequence_number;
        let created_at = get_unix_time();
        let record = JobRecord { sequence_number, tenant, id, spec, upload_name, created_at };
        let job = self.store_job(record, &tenant_jobs, has_other_tenant).map_err(|error| {
            self.store.files.remove_file(sequence_number, JobFileKind::Upload).ok();
            self.store.add_error_context(error)
        })?;
        let config = spec.training_config();
        tracing::info!(
            parent: &job.span,
            method = ?config.method, signals = spec.signal_count(), length = spec.signal_length(),
            atoms = config.atoms, precision = %spec.precision(), "created"
        );
        self.register_job(job.clone());
        Ok(job)
    }

    fn store_job(
        &self,
        record: JobRecord,
        tenant_jobs: &[Arc<Job>],
        has_other_tenant: impl FnOnce() -> Result<bool>,
    ) -> Result<Arc<Job>> {
        reuse_upload(&record, tenant_jobs)?;
        let progress = JobProgress { state: JobState::Uploading, ..JobProgress::default() };
        let job = Job::new(self.resources.clone(), self.store.clone(), record, progress)?;
        check_disk_space(&job, tenant_jobs, has_other_tenant)?;
        self.store.database.save_job(&job.record, &job.progress())?;
        Ok(job)
    }

    fn register_job(&self, job: Arc<Job>) {
        let mut tenants = self.jobs_by_tenant.lock();
        tenants.entry(job.record.tenant.clone()).or_default().insert(job.record.id.clone(), job);
    }

    /// Loads the stored jobs, and removes the files that a crash has orphaned.
    fn recover_jobs(&self) -> Result<()> {
        let mut orphaned_numbers = self.store.files.list_job_numbers()?;
        for (record, progress) in self.store.database.load_jobs()? {
            orphaned_numbers.remove(&record.sequence_number);
            *self.last_sequence_number.lock() = record.sequence_number;
            let job = Job::new(self.resources.clone(), self.store.clone(), record, progress)?;
            job.remove_unused_files(&job.lock_write_state());
            self.register_job(job.clone());
            if job.progress().state == JobState::Queued {
                self.scheduler.schedule_job(job);
            }
        }
        for job_number in orphaned_numbers {
            for kind in JobFileKind::ALL {
                self.store.files.remove_file(job_number, kind)?;
            }
        }
        Ok(())
    }

    async fn run_expiry_loop(self: Arc<Self>) {
        let limits = self.resources.limits;
        let min_expiry_seconds = limits.upload_expiry_seconds.min(limits.result_expiry_seconds);
        let interval = EXPIRY_SWEEP_INTERVAL.min(seconds_to_duration(min_expiry_seconds));
        while self.resources.sleep_unless_draining(interval).await {
            for job in self.list_all_jobs() {
                let registry = self.clone();
                if job.progress().expires_at.is_some_and(|time| time <= get_unix_time())
                    && let Err(cause) = run_blocking_task(move || registry.delete_job(&job)).await
                {
                    tracing::error!(%cause, "failed to delete an expired job");
                }
            }
        }
    }
}
