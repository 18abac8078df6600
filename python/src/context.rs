use std::num::NonZeroU16;
use std::path::PathBuf;

use local_agent::{AgentConfig, Key, Result};
use pyo3::prelude::*;

use crate::errors::convert_to_exception;
use crate::session::TaskSession;

/// The configuration and the progress callback of one call. A parameter that is `None` comes from
/// the environment or the config file, as on the command line.
#[pyclass(frozen, module = "sparseveil._native")]
pub struct CallContext {
    pub config: AgentConfig,
    progress_callback: Py<PyAny>,
}

#[pymethods]
impl CallContext {
    #[new]
    fn new(
        key_path: Option<PathBuf>,
        server_url: Option<String>,
        token_path: Option<PathBuf>,
        ca_path: Option<PathBuf>,
        thread_count: Option<NonZeroU16>,
        progress_callback: Py<PyAny>,
    ) -> PyResult<Self> {
        let unset = AgentConfig::default();
        let config =
            AgentConfig { key_path, server_url, token_path, ca_path, thread_count, ..unset };
        let mut config = config.resolve().map_err(convert_to_exception)?;
        config.thread_count = config.thread_count.or_else(read_openmp_thread_count);
        Ok(Self { config, progress_callback })
    }

    fn create_default_key(&self) -> PyResult<Option<PathBuf>> {
        self.config.create_default_key().map_err(convert_to_exception)
    }
}

impl CallContext {
    /// Runs `task` in a [`TaskSession`] for `config`, and reports to `progress_callback`.
    pub fn run_task<R: Send>(
        &self,
        py: Python,
        task: impl FnOnce(&TaskSession) -> Result<R> + Send,
    ) -> PyResult<R> {
        TaskSession::run_task(py, &self.config, &self.progress_callback, task)
    }

    /// Loads the key without prompting. An encrypted key file requires `SPARSEVEIL_PASSPHRASE`.
    pub fn load_key(&self) -> Result<Key> {
        self.config.load_key(|_| None)
    }
}

/// Returns the first entry (the outermost nesting level) of `OMP_NUM_THREADS`, or `None` if the
/// variable is unset or invalid. joblib sets the variable to divide the cores among its workers.
fn read_openmp_thread_count() -> Option<NonZeroU16> {
    std::env::var("OMP_NUM_THREADS").ok()?.split(',').next()?.trim().parse().ok()
}
