use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_util::sync::CancellationToken;

use super::admission::{AdmissionPermit, CALL_BUFFER_BYTES};
use super::fairness::{LeaseHolder, LeaseRequester, RequesterPriority, ResourceLease};
use super::manager::{RESCHEDULE_INTERVAL, ResourceManager};
use crate::auth::Tenant;
use crate::config::seconds_to_duration;
use crate::error::{Result, UnavailableError};

/// The context through which one call acquires resources on behalf of its tenant.
#[derive(Clone)]
pub struct CallContext {
    pub resources: Arc<ResourceManager>,
    holder: LeaseHolder,
}

impl CallContext {
    pub fn new(resources: Arc<ResourceManager>, tenant: Tenant) -> Self {
        let priority =
            RequesterPriority::Call(resources.call_count.fetch_add(1, Ordering::Relaxed));
        Self { resources, holder: LeaseHolder::new(LeaseRequester::new(tenant, priority)) }
    }

    pub fn tenant(&self) -> &Tenant {
        &self.holder.requester.tenant
    }

    /// Returns the token that is cancelled when the call must end and release its resources.
    pub fn preemption_token(&self) -> &CancellationToken {
        &self.holder.preemption_token
    }

    /// Returns the maximum bytes that a call can reserve in addition to `CALL_BUFFER_BYTES`.
    pub fn get_max_memory_bytes(&self) -> u64 {
        self.resources.memory.capacity() - CALL_BUFFER_BYTES
    }

    /// Returns the maximum in-flight chunk count per call. The count is at least 2, so that
    /// computation overlaps with network transfer.
    pub fn compute_max_in_flight_chunks(&self) -> usize {
        2 + self.resources.compute.thread_count() / 8
    }

    pub async fn acquire_admission(&self) -> Result<AdmissionPermit, UnavailableError> {
        let ResourceManager { admission, memory, drain_token, .. } = &*self.resources;
        if drain_token.is_cancelled() {
            return Err(UnavailableError::ShuttingDown);
        }
        admission.admit_call(&self.holder, memory).await.ok_or(UnavailableError::TooManyCalls)
    }

    pub async fn acquire_watcher_admission(&self) -> Result<AdmissionPermit, UnavailableError> {
        let admission = self.resources.admission.admit_watcher(&self.holder).await;
        admission.ok_or(UnavailableError::TooManyWatchers)
    }

    /// Leases `bytes` of memory. The queue timeout exceeds one time slice, so that another tenant
    /// cannot start a new time slice between the retries of this call.
    pub async fn reserve_memory(&self, bytes: u64) -> Result<ResourceLease, UnavailableError> {
        let ResourceManager { limits, memory, .. } = &*self.resources;
        let queue_timeout =
            seconds_to_duration(limits.time_slice_seconds) + 2 * RESCHEDULE_INTERVAL;
        let lease = memory.try_acquire_lease(&self.holder, bytes, queue_timeout).await;
        lease.ok_or(UnavailableError::MemoryReserved)
    }

    /// Queues `task` immediately. Dropping the returned future skips `task` if it has not started.
    pub fn spawn_compute_task<T, F>(&self, task: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        self.resources.compute.spawn_call_task(self.tenant(), task)
    }
}
