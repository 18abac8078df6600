use std::time::{Duration, Instant};

use super::attempt::AttemptError;

const MIN_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(5);

/// The state of a series of failed attempts.
#[derive(Default)]
pub(super) struct BackoffState {
    /// The time of the first failed attempt and the idle time before it, or `None` if no failure is
    /// recorded.
    first_failure: Option<(Instant, Duration)>,
    /// The `first_failure` saved by `suspend_failure_timer`, or `None` if no series is suspended.
    suspended_failure: Option<(Instant, Duration)>,
    last_error: Option<AttemptError>,
    delay: Duration,
}

impl BackoffState {
    /// Clears the state after progress, so that the next failure starts a new series.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Records a failure after `idle_time` without a response. Returns the time since
    /// `first_failure`, including the idle time before that failure.
    pub fn record_failure(&mut self, idle_time: Duration) -> Duration {
        let (failed_at, idle_time) = *self.first_failure.get_or_insert((Instant::now(), idle_time));
        idle_time + failed_at.elapsed()
    }

    /// Records `error` and returns the retry delay. The delay doubles up to `MAX_DELAY`, and has
    /// jitter so that clients do not reconnect simultaneously.
    pub fn schedule_retry(&mut self, error: AttemptError) -> Duration {
        self.last_error = Some(error);
        self.delay = (2 * self.delay).clamp(MIN_DELAY, MAX_DELAY);
        let jitter = f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX);
        self.delay.mul_f64(0.5 + jitter / 2.0)
    }

    /// Moves `first_failure` to `suspended_failure` before a transfer, because only the next
    /// attempt can observe the transfer's progress. Returns `last_error` if a failure that was
    /// suspended earlier, and not cleared by `reset`, is at least `retry_timeout` old.
    pub fn suspend_failure_timer(&mut self, retry_timeout: Duration) -> Result<(), AttemptError> {
        if let Some(failure @ (failed_at, idle_time)) = self.suspended_failure {
            self.first_failure = Some(failure);
            if idle_time + failed_at.elapsed() >= retry_timeout {
                self.last_error.take().map_or(Ok(()), Err)?;
            }
        }
        self.suspended_failure = self.first_failure.take();
        Ok(())
    }
}
