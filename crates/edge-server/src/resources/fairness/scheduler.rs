//! The fairness policy for one resource: max-min fair sharing with preemption. The scheduler uses
//! no clock, lock or I/O.
//!
//! 1. A request that fits is admitted, so a tenant without competitors gets the whole capacity.
//! 2. Any other request preempts tenants whose usage exceeds the requesting tenant's usage plus
//!    the requested amount. Each of `n` competing tenants can therefore obtain `capacity / n`.
//! 3. A tenant's only requester also preempts tenants that have held the resource for `time_slice`.
//!    Requests above `capacity / n` therefore alternate.
//! 4. A tenant's last requester is exempt from preemption for `time_slice` after preempting others,
//!    so that rule 2 does not immediately reverse rule 3. Calls have no checkpoints, so a call is
//!    also exempt if the call has waited or its tenant's usage was 0.
//! 5. The exemption lasts at least for the requester's `min_duration`. If the preempting requester
//!    is a call, the exemption is capped at `time_slice`, because the call's client can time out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::auth::Tenant;

pub type LeaseId = u64;

/// The unique priority of a requester. Within a tenant, the requester with the lowest value is
/// admitted first and preempted last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequesterPriority {
    Job(i64),
    /// A call's sequence number. Calls rank after jobs, because a call is cheaper to repeat than a
    /// job's iteration.
    Call(u64),
}

/// The call or job that requests leases. All leases of one requester are preempted together.
#[derive(Clone, Debug)]
pub struct LeaseRequester {
    pub tenant: Tenant,
    pub priority: RequesterPriority,
    /// The duration after admission for which the requester cannot be preempted. Applies only if
    /// the tenant has no other admitted requester.
    pub min_duration: Duration,
}

impl LeaseRequester {
    pub fn new(tenant: Tenant, priority: RequesterPriority) -> Self {
        Self { tenant, priority, min_duration: Duration::ZERO }
    }

    /// Raises `min_duration` to `2 * duration` if `is_preempted` and `iteration_count` is 0, so
    /// that long iterations can complete. Resets `min_duration` to 0 if `iteration_count` is
    /// positive.
    pub fn record_attempt(&mut self, duration: Duration, iteration_count: u32, is_preempted: bool) {
        if iteration_count > 0 {
            self.min_duration = Duration::ZERO;
        } else if is_preempted {
            self.min_duration = self.min_duration.max(2 * duration);
        }
    }

    fn is_call(&self) -> bool {
        matches!(self.priority, RequesterPriority::Call(_))
    }
}

#[derive(Debug, PartialEq)]
pub enum LeaseEvent {
    /// The holder may use the resource.
    Granted(LeaseId),
    /// The holder must stop and release the lease.
    Preempted(LeaseId),
}

struct LeaseRequest {
    requester: LeaseRequester,
    amount: u64,
    has_waited: bool,
}

struct AdmittedRequest {
    request: LeaseRequest,
    admitted_at: Instant,
    is_preempted: bool,
}

struct TenantUsage {
    /// The total amount of the tenant's admitted requests, excluding preempted requests.
    amount: u64,
    /// The time at which `amount` last became positive.
    active_since: Instant,
    /// The value of `LeaseScheduler::admission_count` after the tenant's latest admission.
    last_admission: u64,
}

pub struct LeaseScheduler {
    capacity: u64,
    time_slice: Duration,
    next_id: LeaseId,
    admission_count: u64,
    waiting: BTreeMap<LeaseId, LeaseRequest>,
    admitted: HashMap<LeaseId, AdmittedRequest>,
    /// Admitted requests that wait for preempted leases to be released.
    ungranted: Vec<LeaseId>,
    usage: HashMap<Tenant, TenantUsage>,
    /// The sum of the amounts in `usage`, which never exceeds `capacity`.
    committed_amount: u64,
    /// The total amount of granted leases, including preempted leases. At most `capacity`.
    granted_amount: u64,
}

impl LeaseScheduler {
    pub fn new(capacity: u64, time_slice: Duration) -> Self {
        Self {
            capacity,
            time_slice,
            next_id: 0,
            admission_count: 0,
            waiting: BTreeMap::new(),
            admitted: HashMap::new(),
            ungranted: Vec::new(),
            usage: HashMap::new(),
            committed_amount: 0,
            granted_amount: 0,
        }
    }

    pub fn granted_amount(&self) -> u64 {
        self.granted_amount
    }

    pub fn is_waiting(&self, id: LeaseId) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Whether no other call or job of the same tenant holds a lease.
    pub fn is_only_requester(&self, requester: &LeaseRequester) -> bool {
        self.admitted.values().filter(|lease| !lease.is_preempted).all(|lease| {
            let other = &lease.request.requester;
            other.tenant != requester.tenant || other.priority == requester.priority
        })
    }

    /// Queues a request for `amount`, which the next [`Self::schedule_requests`] call evaluates.
    pub fn add_request(&mut self, requester: LeaseRequester, amount: u64) -> LeaseId {
        self.next_id += 1;
        self.waiting.insert(self.next_id, LeaseRequest { requester, amount, has_waited: false });
        self.next_id
    }

    /// Removes the waiting, admitted or granted request `id`. An unknown `id` is ignored.
    pub fn release_lease(&mut self, id: LeaseId) {
        self.waiting.remove(&id);
        self.mark_lease_preempted(id);
        let Some(lease) = self.admitted.remove(&id) else { return };
        match self.ungranted.iter().position(|&ungranted| ungranted == id) {
            Some(index) => _ = self.ungranted.remove(index),
            None => self.granted_amount -= lease.request.amount,
        }
    }

    /// Admits every waiting request that the policy allows, and grants each admitted request that
    /// fits the free capacity. Returns the resulting grant and preemption events.
    pub fn schedule_requests(&mut self, now: Instant) -> Vec<LeaseEvent> {
        let mut events = Vec::new();
        while let Some((id, victims)) = self.select_admission(now) {
            self.admit_request(id, !victims.is_empty(), now);
            for victim in victims {
                self.mark_lease_preempted(victim);
                events.push(LeaseEvent::Preempted(victim));
            }
        }
        self.waiting.values_mut().for_each(|request| request.has_waited = true);
        self.ungranted.retain(|id| {
            let lease = &self.admitted[id];
            let amount = lease.request.amount;
            let is_granted = !lease.is_preempted && amount <= self.capacity - self.granted_amount;
            if is_granted {
                self.granted_amount += amount;
                events.push(LeaseEvent::Granted(*id));
            }
            !is_granted
        });
        events
    }

    /// Returns the next admissible request and the leases to preempt, or `None` if no request is
    /// admissible. Requests are ordered by tenant usage, then by the tenant's last admission.
    fn select_admission(&self, now: Instant) -> Option<(LeaseId, Vec<LeaseId>)> {
        let mut queue: Vec<_> = self.waiting.iter().collect();
        queue.sort_by_cached_key(|(_, LeaseRequest { requester, .. })| {
            let usage = self.usage.get(&requester.tenant);
            (usage.map_or_default(|usage| (usage.amount, usage.last_admission)), requester.priority)
        });
        queue.into_iter().find_map(|(&id, request)| Some((id, self.select_victims(request, now)?)))
    }

    /// Returns the leases to preempt so that `request` fits, or `None` if `request` must wait.
    fn select_victims(&self, request: &LeaseRequest, now: Instant) -> Option<Vec<LeaseId>> {
        let LeaseRequest { requester, amount, .. } = request;
        let mut shortfall = amount.saturating_sub(self.capacity - self.committed_amount);
        let mut victims = Vec::new();
        if shortfall == 0 {
            return Some(victims);
        }
        let tenant_usage = self.usage.get(&requester.tenant).map_or(0, |usage| usage.amount);
        let may_use_time_slice = self.is_only_requester(requester);
        let max_exemption = if requester.is_call() { self.time_slice } else { Duration::MAX };
        let is_preemptible = |competitor: &&mut CompetingTenant<'_>| {
            let is_protected = match &competitor.requesters[..] {
                [] => true,
                [leases] => leases.iter().any(|(_, lease)| {
                    let exemption = lease.request.requester.min_duration.min(max_exemption);
                    now - lease.admitted_at < exemption
                }),
                _ => false,
            };
            let is_above_share = competitor.usage > tenant_usage.saturating_add(*amount);
            let is_slice_over = now - competitor.active_since >= self.time_slice;
            !is_protected && (is_above_share || (may_use_time_slice && is_slice_over))
        };
        let mut competitors = self.list_competitors(&requester.tenant);
        while shortfall > 0 {
            let competitor = (competitors.iter_mut().filter(is_preemptible))
                .max_by_key(|competitor| (competitor.usage, Reverse(competitor.active_since)))?;
            for (id, lease) in competitor.requesters.pop()? {
                competitor.usage -= lease.request.amount;
                shortfall = shortfall.saturating_sub(lease.request.amount);
                victims.push(id);
            }
        }
        Some(victims)
    }

    fn list_competitors(&self, excluded: &Tenant) -> Vec<CompetingTenant<'_>> {
        let mut leases_by_tenant = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (&id, lease) in &self.admitted {
            let LeaseRequester { tenant, priority, .. } = &lease.request.requester;
            if tenant != excluded && !lease.is_preempted {
                let leases_by_priority = leases_by_tenant.entry(tenant).or_default();
                leases_by_priority.entry(priority).or_default().push((id, lease));
            }
        }
        let competitors = leases_by_tenant.into_iter().map(|(tenant, leases_by_priority)| {
            let TenantUsage { amount, active_since, .. } = self.usage[tenant];
            let requesters = leases_by_priority.into_values().collect();
            CompetingTenant { usage: amount, active_since, requesters }
        });
        competitors.collect()
    }

    fn admit_request(&mut self, id: LeaseId, has_victims: bool, now: Instant) {
        let Some(mut request) = self.waiting.remove(&id) else { return };
        self.admission_count += 1;
        let empty_usage = TenantUsage { amount: 0, active_since: now, last_admission: 0 };
        let usage = self.usage.entry(request.requester.tenant.clone()).or_insert(empty_usage);
        if usage.amount == 0 {
            usage.active_since = now;
        }
        if has_victims || (request.requester.is_call() && (request.has_waited || usage.amount == 0))
        {
            request.requester.min_duration = request.requester.min_duration.max(self.time_slice);
        }
        usage.amount += request.amount;
        usage.last_admission = self.admission_count;
        self.committed_amount += request.amount;
        self.admitted
            .insert(id, AdmittedRequest { request, admitted_at: now, is_preempted: false });
        self.ungranted.push(id);
    }

    /// Marks a lease as preempted, which makes its amount available for admission.
    fn mark_lease_preempted(&mut self, id: LeaseId) {
        if let Some(lease) = self.admitted.get_mut(&id).filter(|lease| !lease.is_preempted)
            && let Some(usage) = self.usage.get_mut(&lease.request.requester.tenant)
        {
            lease.is_preempted = true;
            usage.amount -= lease.request.amount;
            self.committed_amount -= lease.request.amount;
        }
    }
}

/// The usage and leases of a competing tenant, excluding leases that `select_victims` has selected.
struct CompetingTenant<'a> {
    usage: u64,
    active_since: Instant,
    /// The leases of each requester. The next requester to preempt is last.
    requesters: Vec<Vec<(LeaseId, &'a AdmittedRequest)>>,
}

#[cfg(test)]
mod tests;
