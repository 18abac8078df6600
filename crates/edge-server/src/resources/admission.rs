//! Limits the number of concurrent calls and the memory of their message buffers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shared::protocol::MAX_MESSAGE_BYTES;

use super::fairness::{LeaseHolder, ResourceLease, ResourcePool};
use crate::auth::Tenant;
use crate::config::{Limits, seconds_to_duration};

/// Maximum number of bytes that a client may send ahead of the handler's read position.
pub const READ_AHEAD_BYTES: usize = 4 << 20;
/// Maximum memory of a call before its first message has been parsed, in bytes.
pub const CALL_BUFFER_BYTES: u64 = (READ_AHEAD_BYTES + MAX_MESSAGE_BYTES) as u64;
/// The limit on `WatchJob` streams, which hold no buffers, as a multiple of `limits.calls`.
const WATCHERS_PER_CALL: u64 = 64;
/// Maximum queueing time for a call slot or buffer. The value is below the agent's minimum idle
/// timeout, because the response headers are sent only after admission.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct AdmissionController {
    pub call_slots: ResourcePool,
    pub watcher_slots: ResourcePool,
    tenants_using_buffer_quota: Arc<Mutex<HashSet<Tenant>>>,
}

/// The slot and buffer leases of a call in progress.
pub struct AdmissionPermit {
    _slot: ResourceLease,
    _buffer_memory: Option<ResourceLease>,
    _buffer_quota: Option<BufferQuotaGuard>,
}

/// A tenant's quota of [`CALL_BUFFER_BYTES`] outside the memory budget, released on drop. The quota
/// lets a small call such as `ListJobs` run without waiting for or preempting a memory lease.
struct BufferQuotaGuard {
    tenant: Tenant,
    tenants_using_quota: Arc<Mutex<HashSet<Tenant>>>,
}

impl AdmissionController {
    pub fn new(limits: &Limits) -> Self {
        let time_slice = seconds_to_duration(limits.time_slice_seconds);
        let max_calls = u64::from(limits.max_calls.get());
        Self {
            call_slots: ResourcePool::new(max_calls, time_slice),
            watcher_slots: ResourcePool::new(WATCHERS_PER_CALL * max_calls, time_slice),
            tenants_using_buffer_quota: Arc::default(),
        }
    }

    /// Acquires a call slot and a buffer. Returns `None` if either wait exceeds `QUEUE_TIMEOUT`.
    pub async fn admit_call(
        &self,
        holder: &LeaseHolder,
        memory: &ResourcePool,
    ) -> Option<AdmissionPermit> {
        let _slot = self.call_slots.try_acquire_lease(holder, 1, QUEUE_TIMEOUT).await?;
        let _buffer_quota = self.try_acquire_buffer_quota(&holder.requester.tenant);
        let _buffer_memory = match _buffer_quota {
            Some(_) => None,
            None => Some(memory.try_acquire_lease(holder, CALL_BUFFER_BYTES, QUEUE_TIMEOUT).await?),
        };
        Some(AdmissionPermit { _slot, _buffer_memory, _buffer_quota })
    }

    /// Acquires a `WatchJob` slot without a buffer. Returns `None` after `QUEUE_TIMEOUT`.
    pub async fn admit_watcher(&self, holder: &LeaseHolder) -> Option<AdmissionPermit> {
        let _slot = self.watcher_slots.try_acquire_lease(holder, 1, QUEUE_TIMEOUT).await?;
        Some(AdmissionPermit { _slot, _buffer_memory: None, _buffer_quota: None })
    }

    fn try_acquire_buffer_quota(&self, tenant: &Tenant) -> Option<BufferQuotaGuard> {
        let tenants_using_quota = self.tenants_using_buffer_quota.clone();
        let is_free = tenants_using_quota.lock().insert(tenant.clone());
        is_free.then(|| BufferQuotaGuard { tenant: tenant.clone(), tenants_using_quota })
    }
}

impl Drop for BufferQuotaGuard {
    fn drop(&mut self) {
        self.tenants_using_quota.lock().remove(&self.tenant);
    }
}
