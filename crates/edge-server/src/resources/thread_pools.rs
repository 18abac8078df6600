//! Thread pools for calls and jobs. Each job gets a dedicated pool, because work stealing in a
//! shared rayon pool could block a call behind a job for hours. Tenants with concurrent calls get
//! separate pools, so that the kernel divides the cores between the tenants.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use tokio::sync::oneshot;
use tracing::Span;

use crate::Limits;
use crate::auth::Tenant;
use crate::error::{Result, ServiceError};

/// Maximum number of call thread pools. Additional tenants share the pool with the fewest tasks.
const MAX_CALL_POOLS: usize = 4;

/// Whether the machine serves other clients while a job trains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuSharingMode {
    Shared,
    Exclusive,
}

pub struct ComputeScheduler {
    /// The thread pools for calls: at least 1 and at most `MAX_CALL_POOLS`.
    call_pools: Mutex<Vec<CallThreadPool>>,
    thread_count: usize,
    sharing_mode: CpuSharingMode,
}

struct CallThreadPool {
    /// The dedicated thread pool, or `None` for rayon's global pool.
    thread_pool: Option<ThreadPool>,
    /// The task counter of each tenant: every queued or running task holds a strong reference.
    tasks: HashMap<Tenant, Weak<()>>,
}

impl CallThreadPool {
    fn new(thread_count: Option<usize>) -> Result<Self, ThreadPoolBuildError> {
        let thread_pool = thread_count.map(|count| configure_thread_pool("coding", count).build());
        Ok(Self { thread_pool: thread_pool.transpose()?, tasks: HashMap::new() })
    }

    fn count_tasks(&self) -> usize {
        self.tasks.values().map(Weak::strong_count).sum()
    }
}

impl ComputeScheduler {
    pub fn new(
        thread_count: Option<usize>,
        sharing_mode: CpuSharingMode,
    ) -> Result<Self, ThreadPoolBuildError> {
        let first_pool = CallThreadPool::new(thread_count)?;
        let thread_count = (first_pool.thread_pool.as_ref())
            .map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads);
        Ok(Self { call_pools: Mutex::new(vec![first_pool]), thread_count, sharing_mode })
    }

    /// The number of threads in each pool.
    pub fn thread_count(&self) -> usize {
        self.thread_count
    }

    /// Returns the total thread count of all pools that can exist concurrently.
    pub fn compute_max_thread_count(&self, limits: &Limits) -> usize {
        let pool_count = match self.sharing_mode {
            CpuSharingMode::Shared => MAX_CALL_POOLS + usize::from(limits.max_running_jobs.get()),
            CpuSharingMode::Exclusive => 2,
        };
        pool_count * self.thread_count
    }

    /// Queues `task` immediately on a call thread pool. Dropping the returned future skips `task`
    /// if it has not started.
    pub fn spawn_call_task<T, F>(
        &self,
        tenant: &Tenant,
        task: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let mut pools = self.call_pools.lock();
        let index = self.select_pool(&mut pools, tenant);
        let CallThreadPool { thread_pool, tasks } = &mut pools[index];
        let task_guard = tasks.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
        tasks.insert(tenant.clone(), Arc::downgrade(&task_guard));
        spawn_task(thread_pool.as_ref(), move || {
            let _task_guard = task_guard;
            task()
        })
    }

    /// Returns the index of the pool with tasks of `tenant`, or else the pool with the fewest
    /// tasks.
    fn select_pool(&self, pools: &mut Vec<CallThreadPool>, tenant: &Tenant) -> usize {
        for pool in pools.iter_mut() {
            pool.tasks.retain(|_, tasks| tasks.strong_count() > 0);
        }
        if let Some(index) = pools.iter().position(|pool| pool.tasks.contains_key(tenant)) {
            return index;
        }
        if pools.len() < MAX_CALL_POOLS && pools.iter().all(|pool| !pool.tasks.is_empty()) {
            pools.extend(CallThreadPool::new(Some(self.thread_count)).ok());
        }
        (0..pools.len()).min_by_key(|&index| pools[index].count_tasks()).unwrap_or(0)
    }

    /// Runs `task` in a new thread pool, at a lower priority than calls in `CpuSharingMode::Shared`.
    pub async fn run_job_task<T: Send + 'static>(
        &self,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let sharing_mode = self.sharing_mode;
        let thread_pool = configure_thread_pool("training", self.thread_count)
            .start_handler(move |_| lower_thread_priority(sharing_mode))
            .build()
            .map_err(ServiceError::from_internal_error)?;
        spawn_task(Some(&thread_pool), || Ok(task())).await
    }
}

fn configure_thread_pool(name: &'static str, thread_count: usize) -> ThreadPoolBuilder {
    ThreadPoolBuilder::new()
        .num_threads(thread_count)
        .thread_name(move |index| format!("{name}-{index}"))
}

fn spawn_task<T, F>(
    pool: Option<&ThreadPool>,
    task: F,
) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    let (sender, receiver) = oneshot::channel();
    let span = Span::current();
    let run_task = move || {
        // An uncaught panic in a rayon pool would abort the whole process.
        if !sender.is_closed()
            && let Ok(result) = panic::catch_unwind(AssertUnwindSafe(|| span.in_scope(task)))
        {
            sender.send(result).ok();
        }
    };
    match pool {
        Some(pool) => pool.spawn(run_task),
        None => rayon::spawn(run_task),
    }
    async {
        receiver
            .await
            .unwrap_or_else(|_| Err(ServiceError::from_internal_error("a solver panicked")))
    }
}

/// Raises the current thread's niceness by 5 in `CpuSharingMode::Shared`, which gives the thread about
/// 25 % of a core shared with a call. Linux only, because other systems set niceness per process.
fn lower_thread_priority(sharing_mode: CpuSharingMode) {
    if cfg!(target_os = "linux")
        && sharing_mode == CpuSharingMode::Shared
        && let Err(cause) = rustix::process::nice(5)
    {
        tracing::warn!(%cause, "failed to lower the priority of a training thread");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn panic_fails_only_the_panicking_task() {
        let compute = ComputeScheduler::new(Some(1), CpuSharingMode::Shared).unwrap();
        let tenant = Tenant::new_local();
        let result: Result<()> =
            compute.spawn_call_task(&tenant, || panic!("injected panic")).await;
        assert!(matches!(result, Err(ServiceError::Internal(_))));
        assert_eq!(compute.spawn_call_task(&tenant, || Ok(7)).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn call_does_not_queue_behind_other_tenants() {
        let compute = ComputeScheduler::new(Some(1), CpuSharingMode::Shared).unwrap();
        let [north, south] = ["north", "south"].map(|name| name.parse().unwrap());
        let (unblock_sender, unblock_receiver) = std::sync::mpsc::channel();
        let timeout = std::time::Duration::from_secs(120);
        let running =
            compute.spawn_call_task(&north, move || Ok(unblock_receiver.recv_timeout(timeout)));
        let get_thread_id = || Ok(std::thread::current().id());
        let queued = compute.spawn_call_task(&north, get_thread_id);
        let south_thread = compute.spawn_call_task(&south, get_thread_id).await.unwrap();
        unblock_sender.send(()).unwrap();
        assert_eq!(running.await.unwrap(), Ok(()));
        assert_ne!(queued.await.unwrap(), south_thread);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn job_threads_have_lower_priority_than_call_threads() {
        let compute = ComputeScheduler::new(Some(1), CpuSharingMode::Shared).unwrap();
        let get_niceness = || {
            rustix::process::getpriority_process(None).map_err(ServiceError::from_internal_error)
        };
        let job_niceness = compute.run_job_task(get_niceness).await.unwrap().unwrap();
        let call_niceness =
            compute.spawn_call_task(&Tenant::new_local(), get_niceness).await.unwrap();
        assert_eq!(job_niceness, (call_niceness + 5).min(19));
    }
}
