//! Progress reporting and cancellation for the audit.

use std::cell::Cell;

use shared::Cancellation;

use crate::Result;
use crate::progress::{Observer, Progress};

/// A step counter that reports progress to `observer` and checks `cancellation` after each step.
pub struct ProgressTracker<'a> {
    observer: &'a dyn Observer,
    pub cancellation: &'a dyn Cancellation,
    /// The step counts, as `(completed, total)`.
    step_counts: Cell<(u64, u64)>,
}

impl<'a> ProgressTracker<'a> {
    pub fn new(observer: &'a dyn Observer, cancellation: &'a dyn Cancellation) -> Self {
        Self { observer, cancellation, step_counts: Cell::default() }
    }

    pub fn set_total_steps(&self, total: usize) {
        self.report_progress(0, total as u64);
    }

    pub fn complete_step(&self) -> Result<()> {
        let (completed, total) = self.step_counts.get();
        self.report_progress(completed + 1, total);
        Ok(self.cancellation.check_cancelled()?)
    }

    fn report_progress(&self, completed: u64, total: u64) {
        self.step_counts.set((completed, total));
        self.observer.report_progress(Progress::Experiments { completed, total });
    }
}
