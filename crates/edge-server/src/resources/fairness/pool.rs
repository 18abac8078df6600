//! A resource that tasks lease under the policy of a [`LeaseScheduler`].

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::scheduler::{LeaseEvent, LeaseId, LeaseRequester, LeaseScheduler};

/// Timeout for preempted leases to be released in [`ResourcePool::try_acquire_lease`].
const PREEMPTION_TIMEOUT: Duration = Duration::from_secs(10);

/// The requester identity and preemption token of a call or job that holds leases.
#[derive(Clone)]
pub struct LeaseHolder {
    pub requester: LeaseRequester,
    /// The token that is cancelled when any of the holder's leases is preempted. The holder must
    /// then stop and drop all its leases.
    pub preemption_token: CancellationToken,
}

impl LeaseHolder {
    pub fn new(requester: LeaseRequester) -> Self {
        Self { requester, preemption_token: CancellationToken::new() }
    }
}

pub struct ResourcePool {
    capacity: u64,
    state: Arc<Mutex<ResourcePoolState>>,
}

struct ResourcePoolState {
    scheduler: LeaseScheduler,
    notifiers: HashMap<LeaseId, Arc<LeaseNotifier>>,
}

struct LeaseNotifier {
    granted: Notify,
    preemption_token: CancellationToken,
}

/// An amount of a [`ResourcePool`], which is released on drop.
pub struct ResourceLease {
    id: LeaseId,
    notifier: Arc<LeaseNotifier>,
    pool: Arc<Mutex<ResourcePoolState>>,
}

impl ResourcePool {
    pub fn new(capacity: u64, time_slice: Duration) -> Self {
        let state = ResourcePoolState {
            scheduler: LeaseScheduler::new(capacity, time_slice),
            notifiers: HashMap::new(),
        };
        Self { capacity, state: Arc::new(Mutex::new(state)) }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn granted_amount(&self) -> u64 {
        self.state.lock().scheduler.granted_amount()
    }

    /// Waits for a lease of `amount`. Returns `None` if `holder` is preempted first.
    pub async fn acquire_lease(&self, holder: &LeaseHolder, amount: u64) -> Option<ResourceLease> {
        self.add_request(holder, amount).wait_for_grant().await
    }

    /// Requests a lease of `amount`. Waits up to `queue_timeout` for admission, and then up to
    /// `PREEMPTION_TIMEOUT` for preempted leases to be released. Returns `None` on timeout or
    /// preemption.
    ///
    /// Does not wait for admission if another requester of the same tenant holds a lease, because
    /// the tenant then gets no time slice and its calls could deadlock.
    pub async fn try_acquire_lease(
        &self,
        holder: &LeaseHolder,
        amount: u64,
        queue_timeout: Duration,
    ) -> Option<ResourceLease> {
        let lease = self.add_request(holder, amount);
        let id = lease.id;
        let is_waiting = || self.state.lock().scheduler.is_waiting(id);
        let mut grant = pin!(lease.wait_for_grant());
        if is_waiting()
            && self.state.lock().scheduler.is_only_requester(&holder.requester)
            && let Ok(lease) = timeout(queue_timeout, &mut grant).await
        {
            return lease;
        }
        if is_waiting() {
            return None;
        }
        timeout(PREEMPTION_TIMEOUT, grant).await.ok()?
    }

    /// Runs the scheduler again, so that expired time slices cause preemptions.
    pub fn reschedule_requests(&self) {
        self.state.lock().schedule_and_notify_holders();
    }

    fn add_request(&self, holder: &LeaseHolder, amount: u64) -> ResourceLease {
        let preemption_token = holder.preemption_token.clone();
        let notifier = Arc::new(LeaseNotifier { granted: Notify::new(), preemption_token });
        let mut state = self.state.lock();
        let id = state.scheduler.add_request(holder.requester.clone(), amount);
        state.notifiers.insert(id, notifier.clone());
        state.schedule_and_notify_holders();
        ResourceLease { id, notifier, pool: self.state.clone() }
    }
}

impl ResourcePoolState {
    fn schedule_and_notify_holders(&mut self) {
        for event in self.scheduler.schedule_requests(Instant::now()) {
            match event {
                LeaseEvent::Granted(id) => self.notifiers[&id].granted.notify_one(),
                LeaseEvent::Preempted(id) => self.notifiers[&id].preemption_token.cancel(),
            }
        }
    }
}

impl ResourceLease {
    async fn wait_for_grant(self) -> Option<Self> {
        self.notifier
            .preemption_token
            .run_until_cancelled(self.notifier.granted.notified())
            .await?;
        Some(self)
    }
}

impl Drop for ResourceLease {
    fn drop(&mut self) {
        let mut pool = self.pool.lock();
        pool.scheduler.release_lease(self.id);
        pool.notifiers.remove(&self.id);
        pool.schedule_and_notify_holders();
    }
}
