//! Runs tasks on a thread pool, while the calling thread handles signals and reports progress.
//!
//! A forked child inherits no threads, and rayon's global pool cannot be restarted, so this crate
//! must not use the global pool. Each task runs in a pool that the current process created.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{mem, process};

use local_agent::{Agent, AgentConfig, Error, Observer, Progress, Result};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::errors::convert_to_exception;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_IDLE_SESSIONS: usize = 4;

/// The idle sessions, least recently used first. The mutex is locked only under the GIL, and
/// therefore never during a fork.
static IDLE_SESSIONS: Mutex<Vec<TaskSession>> = Mutex::new(Vec::new());

/// A thread pool and an agent, which run one task at a time.
pub struct TaskSession {
    process_id: u32,
    config: AgentConfig,
    progress: Arc<SessionObserver>,
    agent: OnceLock<Agent>,
    thread_pool: ThreadPool,
}

#[derive(Default)]
struct SessionObserver {
    is_cancelled: AtomicBool,
    /// The latest `(stage, completed, total)`, or `None` if the progress callback has received it.
    pending_update: Mutex<Option<(&'static str, u64, u64)>>,
}

impl TaskSession {
    /// Runs `task` without the GIL. An exception from a signal handler or from `progress_callback`
    /// cancels the task.
    pub fn run_task<R: Send>(
        py: Python,
        config: &AgentConfig,
        progress_callback: &Py<PyAny>,
        task: impl FnOnce(&Self) -> Result<R> + Send,
    ) -> PyResult<R> {
        let session = Self::take_or_create_session(py, config)?;
        let SessionObserver { is_cancelled, pending_update } = &*session.progress;
        let flush_progress = |py: Python| {
            let update = lock_ignoring_poison(pending_update).take();
            update.map_or(Ok(()), |update| progress_callback.call1(py, update).map(drop))
        };
        // An error drops the session, so the next task reconnects and rereads the token file.
        let output = py.detach(|| {
            session.thread_pool.in_place_scope(|scope| {
                let session = &session;
                let (sender, receiver) = mpsc::channel();
                scope.spawn(move |_| drop(sender.send(task(session))));
                loop {
                    match receiver.recv_timeout(POLL_INTERVAL) {
                        Ok(result) => return result.map_err(convert_to_exception),
                        // The task panicked, and the scope propagates the panic.
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(convert_to_exception(Error::Cancelled));
                        }
                        Err(RecvTimeoutError::Timeout) => {
                            Python::attach(|py| {
                                py.check_signals().and_then(|()| flush_progress(py))
                            })
                            .inspect_err(|_| is_cancelled.store(true, Ordering::Relaxed))?;
                        }
                    }
                }
            })
        })?;
        flush_progress(py)?;
        let mut idle_sessions = lock_ignoring_poison(&IDLE_SESSIONS);
        idle_sessions.push(session);
        if idle_sessions.len() > MAX_IDLE_SESSIONS {
            idle_sessions.remove(0);
        }
        Ok(output)
    }

    /// Returns the agent. The first call connects to the server, or starts the embedded server.
    pub fn get_agent(&self) -> Result<&Agent> {
        if let Some(agent) = self.agent.get() {
            return Ok(agent);
        }
        let thread_count = self.thread_pool.current_num_threads();
        let agent = match self.config.load_remote()? {
            Some(remote) => Agent::connect_with_observer(&remote, self.progress.clone())?,
            None => Agent::start_embedded_with_observer(Some(thread_count), self.progress.clone())?,
        };
        Ok(self.agent.get_or_init(|| agent))
    }

    pub fn observer(&self) -> &dyn Observer {
        &*self.progress
    }

    fn take_or_create_session(_: Python, config: &AgentConfig) -> PyResult<Self> {
        let mut idle_sessions = lock_ignoring_poison(&IDLE_SESSIONS);
        let process_id = process::id();
        // Dropping a session inherited from the parent would join threads that do not exist.
        idle_sessions.extract_if(.., |idle| idle.process_id != process_id).for_each(mem::forget);
        if let Some(index) = idle_sessions.iter().rposition(|idle| idle.config == *config) {
            return Ok(idle_sessions.remove(index));
        }
        let thread_count = config.thread_count.map_or(0, |count| count.get().into());
        let thread_pool = ThreadPoolBuilder::new().num_threads(thread_count).build();
        Ok(Self {
            process_id,
            config: config.clone(),
            progress: Arc::default(),
            agent: OnceLock::new(),
            thread_pool: thread_pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))?,
        })
    }
}

impl Observer for SessionObserver {
    fn report_progress(&self, progress: Progress) {
        *lock_ignoring_poison(&self.pending_update) = Some(match progress {
            Progress::Uploading { completed, total } => ("encrypting", completed, total),
            Progress::Training { completed, total, .. } => ("learning", completed, total),
            Progress::Coding { completed, total } => ("coding", completed, total),
            Progress::Compressing { completed, total } => ("compressing", completed, total),
            Progress::Experiments { completed, total } => ("auditing", completed, total),
            Progress::Retrying { .. } => ("waiting for the server", 0, 0),
            Progress::Submitted { .. } => return,
        });
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
