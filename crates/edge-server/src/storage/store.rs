use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::{env, io};

use super::database::JobDatabase;
use super::files::JobFileStore;
use crate::Error;
use crate::error::ServiceError;

pub struct JobStore {
    pub database: JobDatabase,
    pub files: JobFileStore,
    _lock: Option<File>,
}

impl JobStore {
    /// Opens and exclusively locks the crash-safe job store in `data_dir/jobs`.
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let directory = data_dir.join("jobs");
        output::create_private_directory(&directory)?;
        let lock = File::open(&directory).map_err(Error::with_path(&directory))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::DataDirectoryLocked(data_dir.into()),
            TryLockError::Error(error) => Error::with_path(&directory)(error),
        })?;
        let database_path = directory.join("jobs.sqlite");
        let database =
            JobDatabase::open(&database_path).map_err(Error::with_path(&database_path))?;
        Ok(Self { database, files: JobFileStore::Named(directory), _lock: Some(lock) })
    }

    /// Creates a store of unlinked temporary files, which the OS frees even after a SIGKILL.
    pub fn new_temporary() -> Self {
        let files = JobFileStore::Anonymous(Default::default());
        Self { database: JobDatabase::new_disabled(), files, _lock: None }
    }

    /// Converts a `Storage` or `DiskFull` error of a temporary store to `TemporaryStorage`, whose
    /// message names `TMPDIR`. Returns any other `error` unchanged.
    pub fn add_error_context(&self, error: ServiceError) -> ServiceError {
        let cause = match (&self.files, error) {
            (JobFileStore::Anonymous(_), ServiceError::Storage(cause)) => cause,
            (JobFileStore::Anonymous(_), ServiceError::DiskFull) => {
                Arc::new(io::Error::new(io::ErrorKind::StorageFull, "not enough free space"))
            }
            (_, error) => return error,
        };
        ServiceError::TemporaryStorage { directory: env::temp_dir(), cause }
    }
}
