//! Hidden temporary paths, which are removed on drop and on a termination signal.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use crate::Error;

const TEMPORARY_NAME_PREFIX: &str = ".sparseveil";

/// Whether [`discard_temporary_paths`] has run. Creating or committing an output holds the read
/// lock, so cleanup never runs concurrently with either operation.
static IS_INTERRUPTED: RwLock<bool> = RwLock::new(false);
static LIVE_PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Runs `operation` while blocking [`discard_temporary_paths`]. Returns [`Error::Interrupted`] if
/// that function has already run. Calls must not be nested.
pub(crate) fn run_critical_section<R, E: From<Error>>(
    operation: impl FnOnce() -> Result<R, E>,
) -> Result<R, E> {
    let is_interrupted = IS_INTERRUPTED.read().unwrap_or_else(PoisonError::into_inner);
    if *is_interrupted { Err(Error::Interrupted.into()) } else { operation() }
}

/// Removes every temporary path, and makes every later creation and commit fail.
pub(crate) fn discard_temporary_paths() {
    *IS_INTERRUPTED.write().unwrap_or_else(PoisonError::into_inner) = true;
    lock_live_paths().iter().for_each(|path| remove_path(path));
}

pub(crate) struct TemporaryPath(PathBuf);

impl TemporaryPath {
    /// Calls `create` with an unused hidden path in `directory`. The caller must be inside
    /// [`run_critical_section`].
    pub fn create_in<R>(
        directory: &Path,
        create: impl FnMut(&Path) -> io::Result<R>,
    ) -> io::Result<(R, Self)> {
        let mut builder = tempfile::Builder::new();
        let entry = builder
            .prefix(TEMPORARY_NAME_PREFIX)
            .disable_cleanup(true)
            .make_in(directory, create)?;
        let (created, path) = entry.into_parts();
        lock_live_paths().push(path.to_path_buf());
        Ok((created, Self(path.to_path_buf())))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryPath {
    fn drop(&mut self) {
        remove_path(&self.0);
        lock_live_paths().retain(|path| *path != self.0);
    }
}

/// Removes the file or directory `path`. Ignores errors, because a commit may have renamed `path`.
fn remove_path(path: &Path) {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
}

fn lock_live_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    LIVE_PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}
