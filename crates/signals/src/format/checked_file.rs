//! Detects modification of a file between reads.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::FileError;
use crate::{Error, Result};

/// A file whose size and modification time are checked after each read. Each read reopens it, so
/// that idle inputs hold no file descriptors and threads share no file position.
pub(super) struct ChangeCheckedFile {
    path: PathBuf,
    size_bytes: u64,
    modified_time: Option<SystemTime>,
}

impl ChangeCheckedFile {
    pub fn new(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(Error::map_io_error(path))?;
        let modified_time = metadata.modified().ok();
        Ok(Self { path: path.into(), size_bytes: metadata.len(), modified_time })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Returns the result of `read`, or an error if the size or the modification time has changed.
    pub fn read_if_unchanged<R>(&self, read: impl FnOnce(&File) -> Result<R>) -> Result<R> {
        let to_error = Error::map_io_error(&self.path);
        let file = File::open(&self.path).map_err(&to_error)?;
        let result = read(&file);
        let metadata = file.metadata().map_err(to_error)?;
        if (self.size_bytes, self.modified_time) != (metadata.len(), metadata.modified().ok()) {
            return Err(Error::from_file_error(&self.path, FileError::Modified));
        }
        result
    }
}
