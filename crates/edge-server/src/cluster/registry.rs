//! The registered workers, and the memory and disk space that jobs have reserved on each worker.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use shared::learn::{ShardingPlan, WorkerCapacity};
use tokio::sync::{mpsc, oneshot};

use super::budget::{BudgetReservation, ResourceBudget};
use super::metrics::ClusterMetrics;
use super::protocol::{JobConnection, compute_shard_bytes};
use crate::resources::fairness::ResourcePool;

pub struct WorkerRegistry {
    pub metrics: ClusterMetrics,
    /// The pool that makes worker reservations preemptible. Each job with reserved workers leases 1
    /// unit, so a request for the pool's full capacity preempts those jobs.
    pub access_pool: ResourcePool,
    workers: Mutex<Vec<Arc<RegisteredWorker>>>,
    registration_count: AtomicU64,
    next_ticket: AtomicU64,
    pending_connections: Mutex<HashMap<u64, oneshot::Sender<JobConnection>>>,
}

pub struct RegisteredWorker {
    /// The sequence number of the registration. A worker that reconnects gets a new id.
    pub id: u64,
    pub address: SocketAddr,
    thread_count: usize,
    memory: ResourceBudget,
    disk: ResourceBudget,
    ticket_sender: mpsc::UnboundedSender<u64>,
}

/// The memory and disk space that one job has reserved on a worker.
pub struct WorkerAllocation {
    pub worker: Arc<RegisteredWorker>,
    _reservations: [BudgetReservation; 2],
}

impl RegisteredWorker {
    fn compute_capacity(&self, get_amount: impl Fn(&ResourceBudget) -> u64) -> WorkerCapacity {
        WorkerCapacity {
            thread_count: self.thread_count,
            memory_bytes: get_amount(&self.memory),
            disk_bytes: get_amount(&self.disk),
        }
    }
}

impl WorkerRegistry {
    pub fn new(metrics: ClusterMetrics, time_slice: Duration) -> Self {
        Self {
            metrics,
            access_pool: ResourcePool::new(u32::MAX.into(), time_slice),
            workers: Mutex::default(),
            registration_count: AtomicU64::new(0),
            next_ticket: AtomicU64::new(0),
            pending_connections: Mutex::default(),
        }
    }

    /// Registers a worker, and returns the receiver of its connection request tickets. Dropping the
    /// receiver deregisters the worker.
    pub fn register_worker(
        self: &Arc<Self>,
        address: SocketAddr,
        WorkerCapacity { thread_count, memory_bytes, disk_bytes }: WorkerCapacity,
    ) -> mpsc::UnboundedReceiver<u64> {
        tracing::info!(
            worker = %address, threads = thread_count, memory = memory_bytes, disk = disk_bytes,
            "worker registered"
        );
        let (ticket_sender, ticket_receiver) = mpsc::unbounded_channel();
        let memory = ResourceBudget::new(memory_bytes);
        let disk = ResourceBudget::new(disk_bytes);
        // `registration_count` is incremented under the `workers` lock, so that a job that observes
        // the new count can reserve this worker.
        let mut workers = self.workers.lock();
        let id = self.registration_count.fetch_add(1, Relaxed);
        let worker =
            Arc::new(RegisteredWorker { id, address, thread_count, memory, disk, ticket_sender });
        workers.push(worker.clone());
        self.metrics.workers.inc();

        let registry = self.clone();
        tokio::spawn(async move {
            worker.ticket_sender.closed().await;
            registry.workers.lock().retain(|other| other.id != id);
            registry.metrics.workers.dec();
            tracing::warn!(worker = %address, "worker disconnected");
        });
        ticket_receiver
    }

    /// Sends `connection` to the job that waits for `ticket`. Returns `None` if no job is waiting.
    pub fn deliver_connection(&self, ticket: u64, connection: JobConnection) -> Option<()> {
        let sender = self.pending_connections.lock().remove(&ticket)?;
        sender.send(connection).ok()
    }

    pub fn count_workers(&self) -> usize {
        self.workers.lock().len()
    }

    /// Returns a predicate that is true once another worker has registered.
    pub fn watch_registrations(self: &Arc<Self>) -> impl Fn() -> bool + Clone + use<> {
        let registry = self.clone();
        let initial_count = self.registration_count.load(Relaxed);
        move || registry.registration_count.load(Relaxed) > initial_count
    }

    /// Returns the sharding plans that fit the workers' total capacity, ignoring reservations.
    pub fn plan_sharding_at_full_capacity(
        &self,
        unsharded: &ShardingPlan,
        excluded_worker_ids: &[u64],
    ) -> Vec<ShardingPlan> {
        let capacities: Vec<_> = (self.workers.lock().iter())
            .filter(|worker| !excluded_worker_ids.contains(&worker.id))
            .map(|worker| worker.compute_capacity(ResourceBudget::total))
            .collect();
        enumerate_sharding_plans(unsharded, &capacities).map(|(plan, _)| plan).collect()
    }

    /// Reserves free worker capacity for the first sharding plan that satisfies `fits_server`.
    /// Returns `None` if no such plan fits the free capacity.
    pub fn reserve_workers(
        &self,
        unsharded: &ShardingPlan,
        excluded_worker_ids: &[u64],
        fits_server: impl Fn(&ShardingPlan) -> bool,
    ) -> Option<(ShardingPlan, Vec<WorkerAllocation>)> {
        let workers = self.workers.lock();
        let candidates: Vec<_> =
            workers.iter().filter(|worker| !excluded_worker_ids.contains(&worker.id)).collect();
        let get_free = |budget: &ResourceBudget| budget.total() - budget.get_reserved_amount();
        let capacities: Vec<_> =
            candidates.iter().map(|worker| worker.compute_capacity(get_free)).collect();
        let (plan, candidate_indices) =
            enumerate_sharding_plans(unsharded, &capacities).find(|(plan, _)| fits_server(plan))?;
        let mut allocations = Vec::new();
        for (worker_index, candidate_index) in candidate_indices.into_iter().enumerate() {
            let worker = candidates[candidate_index].clone();
            let memory_bytes = plan.estimate_worker_memory(worker_index, worker.thread_count);
            let memory = worker.memory.try_reserve_amount(memory_bytes)?;
            let disk = worker.disk.try_reserve_amount(compute_shard_bytes(&plan, worker_index))?;
            allocations.push(WorkerAllocation { worker, _reservations: [memory, disk] });
        }
        Some((plan, allocations))
    }

    /// Requests a job connection from `worker`. Returns `None` if the worker disconnects first.
    pub async fn request_connection(&self, worker: &RegisteredWorker) -> Option<JobConnection> {
        let ticket = self.next_ticket.fetch_add(1, Relaxed);
        let (sender, receiver) = oneshot::channel();
        {
            let mut pending_connections = self.pending_connections.lock();
            pending_connections.retain(|_, sender| !sender.is_closed());
            pending_connections.insert(ticket, sender);
        }
        worker.ticket_sender.send(ticket).ok()?;
        tokio::select! {
            connection = receiver => connection.ok(),
            () = worker.ticket_sender.closed() => None,
        }
    }
}

/// Yields a sharding plan for each prefix of `capacities`, longest first. Each worker consumes
/// server memory, so a plan with fewer workers may fit when the plan with all workers does not.
fn enumerate_sharding_plans(
    unsharded: &ShardingPlan,
    capacities: &[WorkerCapacity],
) -> impl Iterator<Item = (ShardingPlan, Vec<usize>)> {
    (1..=capacities.len()).rev().map_while(|count| unsharded.assign_workers(&capacities[..count]))
}
