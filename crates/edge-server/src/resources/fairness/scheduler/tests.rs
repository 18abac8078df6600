use std::sync::atomic::{AtomicU64, Ordering};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::LeaseEvent::{Granted, Preempted};
use super::*;

const TIME_SLICE: Duration = Duration::from_secs(30);

/// A scheduler with a simulated clock, which schedules after every change.
struct SchedulerSimulation {
    scheduler: LeaseScheduler,
    now: Instant,
}

impl SchedulerSimulation {
    fn new(capacity: u64) -> Self {
        Self { scheduler: LeaseScheduler::new(capacity, TIME_SLICE), now: Instant::now() }
    }

    fn submit_request(
        &mut self,
        requester: LeaseRequester,
        amount: u64,
    ) -> (LeaseId, Vec<LeaseEvent>) {
        (self.scheduler.add_request(requester, amount), self.scheduler.schedule_requests(self.now))
    }

    #[track_caller]
    fn expect_grant(&mut self, requester: LeaseRequester, amount: u64) -> LeaseId {
        let (id, events) = self.submit_request(requester, amount);
        assert_eq!(events, [Granted(id)]);
        id
    }

    #[track_caller]
    fn expect_wait(&mut self, requester: LeaseRequester, amount: u64) -> LeaseId {
        let (id, events) = self.submit_request(requester, amount);
        assert!(events.is_empty() && self.scheduler.is_waiting(id), "{events:?}");
        id
    }

    fn release_lease(&mut self, id: LeaseId) -> Vec<LeaseEvent> {
        self.scheduler.release_lease(id);
        self.scheduler.schedule_requests(self.now)
    }

    fn advance_clock(&mut self, duration: Duration) -> Vec<LeaseEvent> {
        self.now += duration;
        self.scheduler.schedule_requests(self.now)
    }
}

fn make_call_requester(tenant: &str) -> LeaseRequester {
    static CALL_COUNT: AtomicU64 = AtomicU64::new(0);
    LeaseRequester::new(
        tenant.parse().unwrap(),
        RequesterPriority::Call(CALL_COUNT.fetch_add(1, Ordering::Relaxed)),
    )
}

fn make_job_requester(tenant: &str, job_number: i64) -> LeaseRequester {
    LeaseRequester::new(tenant.parse().unwrap(), RequesterPriority::Job(job_number))
}

#[test]
fn single_tenant_gets_full_capacity_without_self_preemption() {
    let mut simulation = SchedulerSimulation::new(100);
    let first = simulation.expect_grant(make_job_requester("north", 1), 100);
    let second = simulation.expect_wait(make_job_requester("north", 2), 1);
    assert_eq!(simulation.advance_clock(100 * TIME_SLICE), []);
    assert_eq!(simulation.release_lease(first), [Granted(second)]);
}

#[test]
fn second_tenant_preempts_newest_leases_up_to_half_capacity() {
    let mut simulation = SchedulerSimulation::new(4);
    let north = [(); 4].map(|()| simulation.expect_grant(make_call_requester("north"), 1));
    for victim in [north[3], north[2]] {
        let (south, events) = simulation.submit_request(make_call_requester("south"), 1);
        assert_eq!(events, [Preempted(victim)]);
        // `north` cannot reacquire the preempted capacity before the grant to `south`.
        simulation.expect_wait(make_call_requester("north"), 1);
        assert_eq!(simulation.release_lease(victim), [Granted(south)]);
    }
    simulation.expect_wait(make_call_requester("south"), 1);
}

#[test]
fn calls_are_preempted_before_jobs() {
    let mut simulation = SchedulerSimulation::new(100);
    let call = simulation.expect_grant(make_call_requester("north"), 50);
    simulation.expect_grant(make_job_requester("north", 1), 50);
    assert_eq!(simulation.submit_request(make_call_requester("south"), 10).1, [Preempted(call)]);
}

#[test]
fn unsatisfiable_request_preempts_no_leases() {
    let mut simulation = SchedulerSimulation::new(100);
    simulation.expect_grant(make_call_requester("north"), 60);
    simulation.expect_grant(make_call_requester("north"), 30);
    simulation.expect_grant(make_call_requester("south"), 5);
    simulation.expect_wait(make_call_requester("south"), 70);
    assert_eq!(simulation.advance_clock(100 * TIME_SLICE), []);
    simulation.expect_grant(make_call_requester("west"), 5);
}

#[test]
fn jobs_above_fair_share_alternate_by_time_slice() {
    let mut simulation = SchedulerSimulation::new(1);
    let north = simulation.expect_grant(make_job_requester("north", 1), 1);
    simulation.expect_wait(make_job_requester("north", 2), 1);
    let south = simulation.expect_wait(make_job_requester("south", 3), 1);
    let west = simulation.expect_wait(make_job_requester("west", 4), 1);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(north)]);
    assert_eq!(simulation.release_lease(north), [Granted(south)]);
    let resumed = simulation.expect_wait(make_job_requester("north", 1), 1);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(south)]);
    assert_eq!(simulation.release_lease(south), [Granted(west)]);
    assert_eq!(simulation.release_lease(west), [Granted(resumed)]);
}

#[test]
fn large_and_small_jobs_each_get_full_time_slices() {
    let mut simulation = SchedulerSimulation::new(100);
    let large = simulation.expect_grant(make_job_requester("north", 1), 100);
    let (small, events) = simulation.submit_request(make_job_requester("south", 2), 1);
    assert_eq!(events, [Preempted(large)]);
    simulation.release_lease(large);
    let large = simulation.expect_wait(make_job_requester("north", 1), 100);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(small)]);
    assert_eq!(simulation.release_lease(small), [Granted(large)]);
    simulation.expect_wait(make_job_requester("south", 2), 1);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(large)]);
}

#[test]
fn min_duration_protects_only_the_last_lease_of_a_tenant() {
    let mut simulation = SchedulerSimulation::new(2);
    let [first, second] = [1, 2].map(|job_number| {
        let requester = LeaseRequester {
            min_duration: 3 * TIME_SLICE,
            ..make_job_requester("north", job_number)
        };
        simulation.expect_grant(requester, 1)
    });
    let (south, events) = simulation.submit_request(make_job_requester("south", 3), 1);
    assert_eq!(events, [Preempted(second)]);
    simulation.release_lease(second);
    simulation.release_lease(south);
    simulation.expect_wait(make_job_requester("south", 4), 2);
    assert_eq!(simulation.advance_clock(2 * TIME_SLICE), []);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(first)]);
}

#[test]
fn call_above_fair_share_alternates_with_job() {
    let mut simulation = SchedulerSimulation::new(256);
    let mut call = simulation.expect_grant(make_call_requester("north"), 174);
    for _ in 0..3 {
        let job = simulation.expect_wait(make_job_requester("south", 1), 100);
        assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(call)]);
        assert_eq!(simulation.release_lease(call), [Granted(job)]);
        call = simulation.expect_wait(make_call_requester("north"), 174);
        assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(job)]);
        assert_eq!(simulation.release_lease(job), [Granted(call)]);
    }
}

#[test]
fn call_with_multiple_leases_is_preempted_atomically_after_time_slice() {
    let mut simulation = SchedulerSimulation::new(100);
    let job = simulation.expect_grant(make_job_requester("south", 1), 30);
    let call = make_call_requester("north");
    let first = simulation.expect_grant(call.clone(), 40);
    let second = simulation.expect_wait(call.clone(), 40);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(job)]);
    assert_eq!(simulation.release_lease(job), [Granted(second)]);
    simulation.expect_wait(make_job_requester("south", 1), 30);
    // An additional lease of the same call does not extend its time slice.
    assert_eq!(simulation.advance_clock(TIME_SLICE / 2), []);
    let third = simulation.expect_grant(call, 1);
    let events = simulation.advance_clock(TIME_SLICE / 2);
    assert_eq!(events.len(), 3);
    assert!([first, second, third].iter().all(|&id| events.contains(&Preempted(id))));
}

#[test]
fn small_calls_cannot_preempt_sole_tenant_call_within_time_slice() {
    let mut simulation = SchedulerSimulation::new(180);
    let large = simulation.expect_grant(make_call_requester("north"), 174);
    for _ in 0..10 {
        let small = simulation.expect_wait(make_call_requester("south"), 8);
        simulation.release_lease(small);
        assert_eq!(simulation.advance_clock(TIME_SLICE / 10), []);
    }
    assert_eq!(simulation.submit_request(make_call_requester("south"), 8).1, [Preempted(large)]);
}

#[test]
fn consecutive_or_overlapping_calls_do_not_extend_a_time_slice() {
    let mut simulation = SchedulerSimulation::new(100);
    let first = simulation.expect_grant(make_call_requester("north"), 10);
    let south = simulation.expect_wait(make_call_requester("south"), 100);
    assert_eq!(simulation.advance_clock(TIME_SLICE / 2), []);
    let second = simulation.expect_grant(make_call_requester("north"), 10);
    assert_eq!(simulation.release_lease(first), []);
    assert_eq!(simulation.advance_clock(TIME_SLICE / 2), [Preempted(second)]);
    assert_eq!(simulation.release_lease(second), [Granted(south)]);
    let north = simulation.expect_wait(make_call_requester("north"), 10);
    assert_eq!(simulation.release_lease(south), [Granted(north)]);
    simulation.expect_wait(make_call_requester("south"), 100);
}

#[test]
fn min_duration_delays_a_call_by_at_most_one_time_slice() {
    let mut simulation = SchedulerSimulation::new(580);
    let requester =
        LeaseRequester { min_duration: 100 * TIME_SLICE, ..make_job_requester("south", 1) };
    let job = simulation.expect_grant(requester, 430);
    simulation.expect_wait(make_call_requester("north"), 174);
    assert_eq!(simulation.advance_clock(TIME_SLICE), [Preempted(job)]);
}

#[test]
fn min_duration_doubles_until_an_iteration_completes() {
    let mut job = make_job_requester("north", 1);
    job.record_attempt(TIME_SLICE, 0, true);
    assert_eq!(job.min_duration, 2 * TIME_SLICE);
    job.record_attempt(2 * TIME_SLICE, 0, true);
    assert_eq!(job.min_duration, 4 * TIME_SLICE);
    job.record_attempt(4 * TIME_SLICE, 1, true);
    assert_eq!(job.min_duration, Duration::ZERO);
}

/// Compares the scheduler with a model that derives each lease's state from the `LeaseEvent`s.
#[test]
fn random_requests_respect_capacity_and_get_fair_share() {
    const CAPACITY: u64 = 120;
    const TENANTS: [&str; 3] = ["north", "south", "west"];
    struct TrackedLease {
        tenant: &'static str,
        amount: u64,
        is_granted: bool,
        is_preempted: bool,
    }
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut simulation = SchedulerSimulation::new(CAPACITY);
    let mut leases = BTreeMap::<LeaseId, TrackedLease>::new();
    for _ in 0..20_000 {
        let released_id = leases.keys().nth(rng.random_range(0..24)).copied();
        let events = if let Some(id) = released_id {
            leases.remove(&id);
            simulation.release_lease(id)
        } else {
            let tenant = TENANTS[rng.random_range(0..TENANTS.len())];
            let amount = rng.random_range(1..=CAPACITY / 2);
            let tenant_leases =
                leases.values().filter(|lease| lease.tenant == tenant && !lease.is_preempted);
            let usage = amount + tenant_leases.map(|lease| lease.amount).sum::<u64>();
            assert_eq!(simulation.advance_clock(TIME_SLICE), []);
            let (id, events) = simulation.submit_request(make_call_requester(tenant), amount);
            if simulation.scheduler.is_waiting(id) {
                assert!(usage > CAPACITY / TENANTS.len() as u64, "not admitted at usage {usage}");
                simulation.scheduler.release_lease(id);
                continue;
            }
            leases.insert(
                id,
                TrackedLease { tenant, amount, is_granted: false, is_preempted: false },
            );
            events
        };
        for event in events {
            match event {
                Granted(id) => leases.get_mut(&id).unwrap().is_granted = true,
                Preempted(id) => leases.get_mut(&id).unwrap().is_preempted = true,
            }
        }
        let granted = leases.values().filter(|lease| lease.is_granted);
        let granted_amount: u64 = granted.map(|lease| lease.amount).sum();
        assert!(granted_amount <= CAPACITY);
        assert_eq!(granted_amount, simulation.scheduler.granted_amount());
        assert!(
            leases.values().any(|lease| lease.is_preempted)
                || leases.values().all(|lease| lease.is_granted)
        );
    }
}
