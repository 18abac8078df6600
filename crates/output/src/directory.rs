//! A directory of output files.
//!
//! The files are staged in a hidden directory inside the deepest existing directory of the output
//! path. An existing output directory therefore keeps its inode and needs no writable parent. A new
//! output directory is created by a single rename.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::durability::{create_directories, get_parent_directory, sync_directory, sync_tree};
use crate::file::{create_private_file, validate_output_target};
use crate::temporary::{TemporaryPath, run_critical_section};
use crate::{Error, FileWriter};

type CheckExistingFn<'a, E> = &'a (dyn Fn(&Path) -> Result<(), E> + Sync);

/// Adds files to an output directory, from any number of threads.
pub struct DirectoryWriter<'a, E> {
    path: &'a Path,
    check_existing: CheckExistingFn<'a, E>,
    /// The deepest existing directory of `path`, whose layout `staging_directory` mirrors.
    base_directory: &'a Path,
    staging_directory: TemporaryPath,
    /// The subdirectory of `staging_directory` that corresponds to `path`.
    staged_path: PathBuf,
    staged_files: Mutex<Vec<PathBuf>>,
}

/// Checks that [`write_directory`] can create its staging directory for `path`.
pub fn check_directory_writable(path: &Path) -> Result<(), Error> {
    DirectoryWriter::<Error>::new(path, &|_| Ok(())).map(drop)
}

/// Atomically adds the files that `write_files` writes to the directory `path`. Creates `path` and
/// its parents if they are missing.
///
/// `check_existing` is called with the path of each regular file that would be replaced, and an
/// error from it aborts the write. Symbolic links below `path` are rejected to prevent traversal.
pub fn write_directory<R, E: From<Error>>(
    path: &Path,
    check_existing: impl Fn(&Path) -> Result<(), E> + Sync,
    write_files: impl FnOnce(&DirectoryWriter<E>) -> Result<R, E>,
) -> Result<R, E> {
    let writer = DirectoryWriter::new(path, &check_existing)?;
    let result = write_files(&writer)?;
    writer.commit_files().map(|()| result)
}

struct PendingRename {
    source: PathBuf,
    target: PathBuf,
    is_replacement: bool,
}

impl<'a, E: From<Error>> DirectoryWriter<'a, E> {
    fn new(path: &'a Path, check_existing: CheckExistingFn<'a, E>) -> Result<Self, Error> {
        let exists = |ancestor: &&Path| ancestor.symlink_metadata().is_ok();
        let base = path.ancestors().find(exists).unwrap_or(Path::new(""));
        let missing_part = path.strip_prefix(base).ok().filter(|part| is_normal_path(part));
        let missing_part = (missing_part.filter(|_| !path.is_empty()))
            .ok_or_else(|| Error::map_io_error(path)(ErrorKind::NotFound.into()))?;
        let directory = if base.is_empty() { Path::new(".") } else { base };
        if !directory.is_dir() {
            let metadata = directory.symlink_metadata().map_err(Error::map_io_error(directory))?;
            return Err(Error::from_non_directory(directory, metadata.file_type()));
        }
        run_critical_section(|| {
            let create = |path: &Path| DirBuilder::new().mode(0o700).create(path);
            let ((), staging) =
                TemporaryPath::create_in(directory, create).map_err(Error::map_io_error(path))?;
            let staged_path = staging.path().join(missing_part);
            create_directories(&staged_path).map_err(Error::map_io_error(path))?;
            let staged_files = Mutex::default();
            Ok(Self {
                path,
                check_existing,
                base_directory: base,
                staging_directory: staging,
                staged_path,
                staged_files,
            })
        })
    }

    /// Writes the file `relative_path` with `write_content`, and creates its parents.
    pub fn write_file<R>(
        &self,
        relative_path: &Path,
        write_content: impl FnOnce(&mut FileWriter) -> Result<R, E>,
    ) -> Result<R, E> {
        let path = self.path.join(relative_path);
        if !is_normal_path(relative_path) {
            return Err(Error::map_io_error(&path)(ErrorKind::InvalidFilename.into()).into());
        }
        validate_output_target(&path, &path, self.check_existing)?;
        let staged_file = self.staged_path.join(relative_path);
        let file = run_critical_section(|| {
            create_directories(get_parent_directory(&staged_file))
                .and_then(|()| create_private_file(&staged_file))
                .map_err(Error::map_io_error(&path))
        })?;
        let mut writer = FileWriter::new(path, file);
        let result = write_content(&mut writer)?;
        writer.into_file()?;
        self.staged_files.lock().unwrap_or_else(PoisonError::into_inner).push(staged_file);
        Ok(result)
    }

    fn commit_files(mut self) -> Result<(), E> {
        let staged_files = self.staged_files.get_mut().unwrap_or_else(PoisonError::into_inner);
        sync_tree(self.staging_directory.path(), staged_files)?;
        let mut renames = Vec::new();
        run_critical_section(|| -> Result<(), E> {
            self.plan_renames(self.staging_directory.path(), self.base_directory, &mut renames)?;
            // Renames that replace a file cannot be rolled back, so they are applied last.
            renames.sort_by_key(|rename| rename.is_replacement);
            Ok(apply_renames(&renames)?)
        })?;
        drop(self);
        let parents =
            BTreeSet::from_iter(renames.iter().map(|rename| get_parent_directory(&rename.target)));
        Ok(parents.into_iter().try_for_each(sync_directory)?)
    }

    /// Appends to `renames` the renames that merge `source` into the existing directory `target`.
    fn plan_renames(
        &self,
        source: &Path,
        target: &Path,
        renames: &mut Vec<PendingRename>,
    ) -> Result<(), E> {
        for entry in fs::read_dir(source).map_err(Error::map_io_error(self.path))? {
            let entry = entry.map_err(Error::map_io_error(self.path))?;
            let source = entry.path();
            let target = target.join(entry.file_name());
            if !source.is_dir() {
                let is_replacement = validate_output_target(&target, &target, self.check_existing)?;
                renames.push(PendingRename { source, target, is_replacement });
                continue;
            }
            match target.symlink_metadata().map(|metadata| metadata.file_type()) {
                Ok(found) if found.is_dir() => self.plan_renames(&source, &target, renames)?,
                Ok(found) => return Err(Error::from_non_directory(&target, found).into()),
                Err(_) => renames.push(PendingRename { source, target, is_replacement: false }),
            }
        }
        Ok(())
    }
}

/// Applies `renames` in order. On an error, rolls back each applied rename whose `is_replacement`
/// is false.
fn apply_renames(renames: &[PendingRename]) -> Result<(), Error> {
    for (index, rename) in renames.iter().enumerate() {
        if let Err(error) = fs::rename(&rename.source, &rename.target) {
            for applied in renames[..index].iter().filter(|applied| !applied.is_replacement) {
                fs::rename(&applied.target, &applied.source).ok();
            }
            return Err(Error::map_io_error(&rename.target)(error));
        }
    }
    Ok(())
}

/// Returns whether `path` has no root, `..` or leading `.` component.
fn is_normal_path(path: &Path) -> bool {
    path.components().all(|component| matches!(component, Component::Normal(_)))
}
