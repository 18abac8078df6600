//! Selects the [`PlacementStrategy`] of a job's next attempt, without clocks, locks or I/O.

use std::collections::HashSet;

use crate::error::LimitError;
use crate::jobs::memory_plan::MemoryPlan;

/// A job stops using workers when `failure_count > worker_count + MAX_EXTRA_FAILURES`. This limit
/// bounds the retries of a job that crashes automatically restarted workers.
const MAX_EXTRA_FAILURES: usize = 4;

#[derive(Debug, PartialEq)]
pub enum PlacementStrategy {
    /// Train on the server.
    Local(MemoryPlan),
    /// Train on workers if free worker capacity is sufficient, and otherwise on the server.
    PreferWorkers(MemoryPlan),
    /// Train only on workers: wait for free capacity, and preempt other tenants' jobs.
    RequireWorkers,
}

/// Selects the placement strategy of the next attempt. `local_plan` is `Err` if the job exceeds the
/// server's memory. `is_divisible` is true if the job has enough signals for several workers.
pub fn select_strategy(
    local_plan: Result<MemoryPlan, LimitError>,
    is_divisible: bool,
    history: &FailureHistory,
) -> Result<PlacementStrategy, LimitError> {
    let may_use_workers = history.failure_count <= history.worker_count + MAX_EXTRA_FAILURES;
    match local_plan {
        Ok(plan) if may_use_workers && is_divisible => Ok(PlacementStrategy::PreferWorkers(plan)),
        Ok(plan) => Ok(PlacementStrategy::Local(plan)),
        Err(_) if may_use_workers => Ok(PlacementStrategy::RequireWorkers),
        Err(error) => Err(LimitError::WorkerFailures(Box::new(error))),
    }
}

/// The worker failures and the failure count of one job's training attempts.
#[derive(Default)]
pub struct FailureHistory {
    /// The ids of the workers that the next attempt must not use.
    pub excluded_worker_ids: Vec<u64>,
    failed_worker_ids: HashSet<u64>,
    /// The number of failures since `max_iteration_count` last increased.
    failure_count: usize,
    max_iteration_count: u32,
    /// The number of registered workers when `failure_count` was last 0.
    worker_count: usize,
}

impl FailureHistory {
    pub fn record_worker_count(&mut self, worker_count: usize) {
        if self.failure_count == 0 {
            self.worker_count = worker_count;
        }
    }

    /// Records an attempt. `iteration_count` is the job's total number of completed iterations,
    /// `failed_worker_id` is `None` if no worker failed, and `has_new_worker` is true if a worker
    /// registered during the attempt.
    pub fn record_attempt(
        &mut self,
        iteration_count: u32,
        failed_worker_id: Option<u64>,
        has_new_worker: bool,
    ) {
        self.excluded_worker_ids.extend(failed_worker_id);
        // Each worker id increments `failure_count` at most once, so the job keeps retrying a
        // worker that fails repeatedly but stays registered.
        let is_failure =
            failed_worker_id.map_or(!has_new_worker, |id| self.failed_worker_ids.insert(id));
        if iteration_count > self.max_iteration_count {
            self.max_iteration_count = iteration_count;
            self.failure_count = 0;
        } else {
            self.failure_count += usize::from(is_failure);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PlacementStrategy::{Local, PreferWorkers, RequireWorkers};
    use super::*;

    const PLAN: MemoryPlan = MemoryPlan { bytes: 1, preloads_signals: false };
    const TOO_LARGE: LimitError = LimitError::DiskShare;

    /// Simulates a cluster of two workers that are restarted after each failure.
    fn simulate_failures(failure_count: u64) -> FailureHistory {
        let mut history = FailureHistory::default();
        history.record_worker_count(2);
        for worker_id in 0..failure_count {
            history.record_attempt(0, Some(worker_id), true);
            history.record_worker_count(100);
        }
        history
    }

    #[test]
    fn strategy_uses_workers_for_divisible_or_oversized_job() {
        let history = FailureHistory::default();
        assert_eq!(select_strategy(Ok(PLAN), false, &history), Ok(Local(PLAN)));
        assert_eq!(select_strategy(Ok(PLAN), true, &history), Ok(PreferWorkers(PLAN)));
        assert_eq!(select_strategy(Err(TOO_LARGE), false, &history), Ok(RequireWorkers));
    }

    #[test]
    fn strategy_avoids_workers_after_too_many_failures() {
        assert_eq!(select_strategy(Ok(PLAN), true, &simulate_failures(6)), Ok(PreferWorkers(PLAN)));
        let history = simulate_failures(7);
        assert_eq!(select_strategy(Ok(PLAN), true, &history), Ok(Local(PLAN)));
        let expected = LimitError::WorkerFailures(Box::new(TOO_LARGE));
        assert_eq!(select_strategy(Err(TOO_LARGE), true, &history), Err(expected));
    }

    #[test]
    fn failure_count_resets_on_progress_and_ignores_rebalance_and_repeated_worker() {
        let mut history = simulate_failures(6);
        history.record_attempt(1, Some(6), false);
        history.record_attempt(1, Some(6), false);
        history.record_attempt(1, None, true);
        assert_eq!(history.failure_count, 0);
        history.record_attempt(1, None, false);
        assert_eq!(history.failure_count, 1);
        assert!(history.excluded_worker_ids.contains(&6));
    }
}
