//! The files of each job, identified by its sequence number and a [`JobFileKind`].

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use shared::protocol::JobSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobFileKind {
    /// The uploaded rows, in the client's byte format.
    Upload,
    /// The client's sealed job metadata.
    SealedMetadata,
    Checkpoint,
    /// A checkpoint that is still being written.
    TemporaryCheckpoint,
    /// The atoms, the residual norms, and then the summary as protobuf.
    Result,
}

impl JobFileKind {
    pub const ALL: [Self; 5] = [
        Self::Upload,
        Self::SealedMetadata,
        Self::Checkpoint,
        Self::TemporaryCheckpoint,
        Self::Result,
    ];

    fn build_path(self, directory: &Path, job_number: i64) -> PathBuf {
        // These extensions are part of the store's format.
        let extension = match self {
            Self::Upload => "upload",
            Self::SealedMetadata => "note",
            Self::Checkpoint => "checkpoint",
            Self::TemporaryCheckpoint => "draft",
            Self::Result => "result",
        };
        directory.join(format!("{job_number}.{extension}"))
    }
}

/// The byte offsets of the sections of a [`JobFileKind::Result`] file. The atoms start at 0.
pub struct ResultLayout {
    pub norms_offset: u64,
    pub summary_offset: u64,
}

impl ResultLayout {
    pub fn from_spec(spec: &JobSpec) -> Self {
        let norms_offset = (spec.training_config().atoms * spec.compute_row_bytes()) as u64;
        let norms_bytes = spec.signal_count() * spec.precision().get_value_bytes() as u64;
        Self { norms_offset, summary_offset: norms_offset + norms_bytes }
    }
}

/// The file storage of all jobs. Threads share file handles, so all I/O uses explicit offsets.
pub enum JobFileStore {
    Named(PathBuf),
    /// Unlinked temporary files, which are never synced.
    Anonymous(Mutex<HashMap<(i64, JobFileKind), Arc<File>>>),
}

impl JobFileStore {
    pub fn open_or_create_file(&self, job_number: i64, kind: JobFileKind) -> io::Result<Arc<File>> {
        match self {
            Self::Named(directory) => {
                let path = kind.build_path(directory, job_number);
                let mut options = File::options();
                options.read(true).write(true).create(true).truncate(false).open(path).map(Arc::new)
            }
            Self::Anonymous(files) => self.open_file(job_number, kind).or_else(|_| {
                let file = Arc::new(tempfile::tempfile()?);
                files.lock().insert((job_number, kind), file.clone());
                Ok(file)
            }),
        }
    }

    pub fn open_file(&self, job_number: i64, kind: JobFileKind) -> io::Result<Arc<File>> {
        match self {
            Self::Named(directory) => {
                File::open(kind.build_path(directory, job_number)).map(Arc::new)
            }
            Self::Anonymous(files) => {
                files.lock().get(&(job_number, kind)).cloned().ok_or(ErrorKind::NotFound.into())
            }
        }
    }

    /// Creates an empty `kind` file for the job, replacing any existing file.
    pub fn create_file(&self, job_number: i64, kind: JobFileKind) -> io::Result<Arc<File>> {
        self.remove_file(job_number, kind)?;
        self.open_or_create_file(job_number, kind)
    }

    /// Returns the size of the job's `kind` file in bytes, or 0 if the file does not exist.
    pub fn get_file_size(&self, job_number: i64, kind: JobFileKind) -> io::Result<u64> {
        ignore_not_found(
            self.open_file(job_number, kind).and_then(|file| Ok(file.metadata()?.len())),
        )
    }

    /// Reads the job's `kind` file from byte `offset` to the end.
    pub fn read_file(
        &self,
        job_number: i64,
        kind: JobFileKind,
        offset: u64,
    ) -> io::Result<Vec<u8>> {
        let file = self.open_file(job_number, kind)?;
        let size = file.metadata()?.len().checked_sub(offset).ok_or(ErrorKind::UnexpectedEof)?;
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn write_file(&self, job_number: i64, kind: JobFileKind, bytes: &[u8]) -> io::Result<()> {
        self.create_file(job_number, kind)?.write_all_at(bytes, 0)
    }

    /// Syncs the job's files of `kinds` and the directory to disk, for durability on power failure.
    pub fn sync_files(&self, job_number: i64, kinds: &[JobFileKind]) -> io::Result<()> {
        let Self::Named(directory) = self else { return Ok(()) };
        for &kind in kinds {
            self.open_file(job_number, kind)?.sync_data()?;
        }
        File::open(directory)?.sync_all()
    }

    /// Replaces the checkpoint atomically. Has no effect on an `Anonymous` store, which cannot be
    /// reopened after a restart.
    pub fn write_checkpoint(
        &self,
        job_number: i64,
        serialize: impl FnOnce() -> Vec<u8>,
    ) -> io::Result<()> {
        use JobFileKind::{Checkpoint, TemporaryCheckpoint};
        let Self::Named(directory) = self else { return Ok(()) };
        let temporary_path = TemporaryCheckpoint.build_path(directory, job_number);
        self.write_file(job_number, TemporaryCheckpoint, &serialize())
            .and_then(|()| self.open_file(job_number, TemporaryCheckpoint)?.sync_data())
            .and_then(|()| fs::rename(temporary_path, Checkpoint.build_path(directory, job_number)))
            .or_else(|error| self.remove_file(job_number, TemporaryCheckpoint).and(Err(error)))
    }

    /// Hard-links the upload of `source_job` to `target_job`. Removing the last link frees the
    /// data.
    pub fn share_upload(&self, source_job: i64, target_job: i64) -> io::Result<()> {
        match self {
            Self::Named(directory) => fs::hard_link(
                JobFileKind::Upload.build_path(directory, source_job),
                JobFileKind::Upload.build_path(directory, target_job),
            ),
            Self::Anonymous(files) => {
                let file = self.open_file(source_job, JobFileKind::Upload)?;
                files.lock().insert((target_job, JobFileKind::Upload), file);
                Ok(())
            }
        }
    }

    pub fn remove_file(&self, job_number: i64, kind: JobFileKind) -> io::Result<()> {
        match self {
            Self::Named(directory) => {
                ignore_not_found(fs::remove_file(kind.build_path(directory, job_number)))
            }
            Self::Anonymous(files) => {
                // Closing a large file is slow, so `_file` is dropped after the lock is released.
                let _file = files.lock().remove(&(job_number, kind));
                Ok(())
            }
        }
    }

    /// Returns the sequence numbers of all jobs with a file, including jobs without a database row.
    pub fn list_job_numbers(&self) -> io::Result<HashSet<i64>> {
        match self {
            Self::Named(directory) => fs::read_dir(directory)?
                .map(|entry| {
                    Ok(entry?.path().file_stem().and_then(|stem| stem.to_str()?.parse().ok()))
                })
                .filter_map(Result::transpose)
                .collect(),
            Self::Anonymous(files) => {
                Ok(files.lock().keys().map(|&(job_number, _)| job_number).collect())
            }
        }
    }

    pub fn query_free_bytes(&self) -> io::Result<u64> {
        let disk = match self {
            Self::Named(directory) => rustix::fs::statvfs(directory)?,
            Self::Anonymous(_) => rustix::fs::statvfs(std::env::temp_dir())?,
        };
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

/// Converts a `NotFound` error in `result` to `Ok(T::default())`.
fn ignore_not_found<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_match_store_version_1() {
        let expected = ["7.upload", "7.note", "7.checkpoint", "7.draft", "7.result"];
        assert_eq!(
            JobFileKind::ALL.map(|kind| kind.build_path(Path::new(""), 7)),
            expected.map(PathBuf::from)
        );
    }
}
