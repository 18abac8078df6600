//! Atomic writing of a single output file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::durability::{get_parent_directory, sync_directory};
use crate::temporary::{TemporaryPath, run_critical_section};
use crate::{Error, FileWriter};

/// Checks that [`write_file`] can create its temporary file and is allowed to replace `path`.
pub fn check_file_writable<E: From<Error>>(
    path: &Path,
    check_existing: impl Fn(&Path) -> Result<(), E>,
) -> Result<(), E> {
    create_staged_file(path, &check_existing).map(drop)
}

/// Writes the file `path` with `write_content`, atomically and durably.
///
/// A symbolic link is followed. If `path` is a regular file, `check_existing` is called with
/// `path`, and an error from it aborts the write. Any other existing file type is rejected.
pub fn write_file<R, E: From<Error>>(
    path: &Path,
    check_existing: impl Fn(&Path) -> Result<(), E>,
    write_content: impl FnOnce(&mut FileWriter) -> Result<R, E>,
) -> Result<R, E> {
    let (file, staging) = create_staged_file(path, &check_existing)?;
    let mut writer = FileWriter::new(path.into(), file);
    let result = write_content(&mut writer)?;
    let file = writer.into_file()?;
    file.sync_all().map_err(Error::map_io_error(path))?;

    let StagedFile { target, temporary_path: temporary } = staging;
    let directory = get_parent_directory(&target);
    run_critical_section(|| -> Result<(), E> {
        let temporary = temporary.map_or_else(|| unnamed::link_file(&file, directory), Ok);
        let temporary = temporary.map_err(Error::map_io_error(path))?;
        // The first rename never replaces, so a concurrently created `target` is also checked.
        match rename_without_replacing(temporary.path(), &target) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                validate_output_target(path, &target, &check_existing)?;
                Ok(fs::rename(temporary.path(), &target).map_err(Error::map_io_error(path))?)
            }
            result => Ok(result.map_err(Error::map_io_error(path))?),
        }
    })?;
    sync_directory(directory)?;
    Ok(result)
}

struct StagedFile {
    /// The output's path with symbolic links resolved.
    target: PathBuf,
    /// The temporary file's path, or `None` for an unnamed (`O_TMPFILE`) file.
    temporary_path: Option<TemporaryPath>,
}

fn create_staged_file<E: From<Error>>(
    path: &Path,
    check_existing: impl Fn(&Path) -> Result<(), E>,
) -> Result<(File, StagedFile), E> {
    // Only a dangling symbolic link stays unresolved, and `validate_output_target` rejects it.
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    validate_output_target(path, &target, check_existing)?;
    let directory = get_parent_directory(&target);
    let (file, temporary) = run_critical_section(|| match unnamed::create_file(directory) {
        Some(file) => Ok((file, None)),
        None => TemporaryPath::create_in(directory, create_private_file)
            .map(|(file, temporary)| (file, Some(temporary)))
            .map_err(Error::map_io_error(path)),
    })?;
    Ok((file, StagedFile { target, temporary_path: temporary }))
}

/// Returns whether `target` exists. Fails if `target` is not a regular file, or if `check_existing`
/// fails. Errors report `path` instead of `target`.
pub(crate) fn validate_output_target<E: From<Error>>(
    path: &Path,
    target: &Path,
    check_existing: impl Fn(&Path) -> Result<(), E>,
) -> Result<bool, E> {
    match target.symlink_metadata() {
        Ok(metadata) if metadata.is_file() => check_existing(path).map(|()| true),
        Ok(metadata) => Err(Error::from_non_file(path, metadata.file_type()).into()),
        Err(error) if error.kind() == ErrorKind::NotFound && ends_in_file_name(target) => Ok(false),
        Err(error) => Err(Error::map_io_error(path)(error).into()),
    }
}

/// Returns whether `path` ends in a file name, which is false for an empty path and for `name/`.
fn ends_in_file_name(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    path.file_name().is_some_and(|name| bytes.ends_with(name.as_encoded_bytes()))
}

pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

fn rename_without_replacing(source: &Path, target: &Path) -> io::Result<()> {
    let mut source = tempfile::TempPath::try_from_path(source)?;
    source.disable_cleanup(true);
    Ok(source.persist_noclobber(target)?)
}

/// Temporary files without a directory entry, which are freed even on SIGKILL or power loss.
#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, linkat};

    use super::*;

    /// Creates an unnamed file in `directory`. Returns `None` if the file system lacks `O_TMPFILE`,
    /// or `/proc` is not mounted.
    pub fn create_file(directory: &Path) -> Option<File> {
        let mut options = File::options();
        let file = options.write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(directory);
        file.ok().filter(|file| get_proc_path(file).exists())
    }

    pub fn link_file(file: &File, directory: &Path) -> io::Result<TemporaryPath> {
        let source = get_proc_path(file);
        let link_to = |path: &Path| Ok(linkat(CWD, &source, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        TemporaryPath::create_in(directory, link_to).map(|((), temporary)| temporary)
    }

    fn get_proc_path(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::*;

    pub fn create_file(_directory: &Path) -> Option<File> {
        None
    }

    pub fn link_file(_file: &File, _directory: &Path) -> io::Result<TemporaryPath> {
        Err(ErrorKind::Unsupported.into())
    }
}
