//! Cooperative cancellation. A long-running computation takes a [`Cancellation`], polls it between
//! bounded units of work, and returns [`Error::Cancelled`]. Polling does not affect the result.

use crate::{Error, Result};

/// The number of multiply-adds between two polls of a [`CancellationPoller`], which corresponds to
/// a few milliseconds of computation.
pub(crate) const POLL_INTERVAL: usize = 1 << 26;

/// A cancellation flag. It is polled from any thread of the current Rayon pool, and must not block.
/// Every `Fn() -> bool + Sync` implements it.
pub trait Cancellation: Sync {
    /// Returns whether the computation should stop.
    fn is_cancelled(&self) -> bool;

    /// Returns [`Error::Cancelled`] if cancellation was requested.
    fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

impl<F: Fn() -> bool + Sync> Cancellation for F {
    fn is_cancelled(&self) -> bool {
        self()
    }
}

/// A [`Cancellation`] whose `is_cancelled` always returns `false`.
pub const NEVER_CANCELLED: &dyn Cancellation = &|| false;

/// Calls `compute` with [`NEVER_CANCELLED`] and unwraps the result. `compute` must not return any
/// error other than [`Error::Cancelled`].
pub fn run_to_completion<R>(compute: impl FnOnce(&dyn Cancellation) -> Result<R>) -> R {
    compute(NEVER_CANCELLED).expect("NEVER_CANCELLED does not cancel")
}

/// Limits the polling rate of an inner loop, whose iterations take from nanoseconds to
/// milliseconds depending on the problem's shape.
pub(crate) struct CancellationPoller<'a> {
    cancellation: &'a dyn Cancellation,
    /// The number of multiply-adds until the next poll.
    remaining_operation_count: usize,
}

impl<'a> CancellationPoller<'a> {
    pub fn new(cancellation: &'a dyn Cancellation) -> Self {
        Self { cancellation, remaining_operation_count: 0 }
    }

    /// Records work of at most `operation_count` multiply-adds. Polls `cancellation` on the first
    /// call, and then once per [`POLL_INTERVAL`].
    #[inline(always)]
    pub fn record_operations(&mut self, operation_count: usize) -> Result<()> {
        if operation_count < self.remaining_operation_count {
            self.remaining_operation_count -= operation_count;
            return Ok(());
        }
        std::hint::cold_path();
        self.remaining_operation_count = POLL_INTERVAL;
        self.cancellation.check_cancelled()
    }
}
