//! The progress bar, and cancellation on termination signals.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use local_agent::{Error, Observer, Progress};

use super::error::{CliError, Result};
use super::output::print_message;

/// The delay between a termination signal and the forced exit, if the server is remote.
const REMOTE_CANCEL_TIMEOUT: Duration = Duration::from_millis(750);
/// The additional delay before the forced exit if `has_job` is set, for deleting the remote job.
const JOB_DELETION_TIMEOUT: Duration = Duration::from_millis(2250);

/// The command line's [`Observer`], which draws progress bars on stderr and signals cancellation.
#[derive(Default)]
pub struct TerminalObserver {
    state: Mutex<ProgressDisplayState>,
    is_interrupted: AtomicBool,
    has_remote_server: AtomicBool,
    has_job: AtomicBool,
}

#[derive(Default)]
struct ProgressDisplayState {
    /// The current stage's progress bar, prefixed with the stage name, or `None` if none is shown.
    progress_bar: Option<ProgressBar>,
    is_retrying: bool,
}

impl TerminalObserver {
    /// Installs a handler that terminates the process on a termination signal, even during a
    /// computation. If `has_remote_server` is set, the handler first sleeps for a grace period, so
    /// that the command can delete its job.
    pub fn install_signal_handler(self: Arc<Self>) -> Result<()> {
        let handle_signal = move || {
            self.is_interrupted.store(true, Ordering::Relaxed);
            if self.has_remote_server.load(Ordering::Relaxed) {
                std::thread::sleep(REMOTE_CANCEL_TIMEOUT);
                if self.has_job.load(Ordering::Relaxed) {
                    std::thread::sleep(JOB_DELETION_TIMEOUT);
                }
            }
            self.clear_progress();
            CliError::Agent(Error::Cancelled).exit_with_message()
        };
        output::install_termination_handler(handle_signal).map_err(CliError::SignalHandler)
    }

    /// Enables the grace period of [`install_signal_handler`](Self::install_signal_handler).
    pub fn enable_grace_period(&self) {
        self.has_remote_server.store(true, Ordering::Relaxed);
    }

    pub fn clear_progress(&self) {
        if let Some(bar) = self.lock_state().progress_bar.take() {
            bar.finish_and_clear();
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, ProgressDisplayState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_progress(&self, stage: &'static str, completed: u64, total: u64, message: &str) {
        let mut state = self.lock_state();
        state.is_retrying = false;
        if let Some(previous_bar) = state.progress_bar.take_if(|bar| bar.prefix() != stage) {
            previous_bar.finish_and_clear();
        }
        let bar = state.progress_bar.get_or_insert_with(|| {
            let template = "{prefix:>10} [{bar:30}] {human_pos}/{human_len} {msg} ({eta} left)";
            let style = ProgressStyle::with_template(template)
                .map_or_else(|_| ProgressStyle::default_bar(), |style| style.progress_chars("=> "));
            ProgressBar::new(total).with_style(style).with_prefix(stage)
        });
        bar.set_length(total);
        bar.set_position(completed);
        bar.set_message(message.to_owned());
    }
}

impl Observer for TerminalObserver {
    fn report_progress(&self, progress: Progress) {
        match progress {
            Progress::Uploading { completed, total } => {
                self.has_job.store(true, Ordering::Relaxed);
                self.update_progress("encrypting", completed, total, "signals");
            }
            Progress::Training { completed, total, rms } => {
                let message = format!("iterations, rms {rms:.4}");
                self.update_progress("learning", completed, total, &message);
            }
            Progress::Coding { completed, total } => {
                self.update_progress("coding", completed, total, "signals");
            }
            Progress::Compressing { completed, total } => {
                self.update_progress("compressing", completed, total, "inputs");
            }
            Progress::Experiments { completed, total } => {
                self.update_progress("running", completed, total, "experiments");
            }
            Progress::Submitted { job_id } => {
                self.has_job.store(true, Ordering::Relaxed);
                self.clear_progress();
                print_message(format_args!("the server has job {job_id}"));
            }
            Progress::Retrying { cause } => {
                if !std::mem::replace(&mut self.lock_state().is_retrying, true) {
                    self.clear_progress();
                    print_message(format_args!("waiting for the server: {cause}"));
                }
            }
        }
    }

    fn is_cancelled(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }
}
