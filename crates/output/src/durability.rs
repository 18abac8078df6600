//! Syncs files and directory entries to disk, so that they persist across a power failure.
//!
//! On macOS, `File::sync_all` issues `F_FULLFSYNC`, which also flushes the drive's cache.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// Creates `path` and its missing parents with mode 0700, and syncs each new directory entry.
pub fn create_private_directory(path: &Path) -> Result<(), Error> {
    let is_missing = |ancestor: &&Path| !ancestor.is_empty() && !ancestor.exists();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    create_directories(path).map_err(Error::map_io_error(path))?;
    missing.into_iter().try_for_each(|directory| sync_directory(get_parent_directory(directory)))
}

/// Makes the creations, renames and removals of entries in `directory` durable.
pub fn sync_directory(directory: &Path) -> Result<(), Error> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        // A write-only directory cannot be opened, and some file systems cannot sync a directory.
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => {
            Ok(())
        }
        result => result.map_err(Error::map_io_error(directory)),
    }
}

/// Syncs `files`, which must be below `root`, and their ancestor directories below `root`.
pub(crate) fn sync_tree(root: &Path, files: &[PathBuf]) -> Result<(), Error> {
    // `syncfs` also flushes other processes' writes, so it is faster only for many files.
    #[cfg(target_os = "linux")]
    if files.len() > 16 {
        let result = File::open(root).and_then(|root| Ok(rustix::fs::syncfs(root)?));
        return result.map_err(Error::map_io_error(root));
    }
    for file in files {
        File::open(file).and_then(|file| file.sync_all()).map_err(Error::map_io_error(file))?;
    }
    let parents =
        files.iter().flat_map(|file| file.ancestors().skip(1).take_while(|it| *it != root));
    std::collections::BTreeSet::from_iter(parents).into_iter().try_for_each(sync_directory)
}

pub(crate) fn create_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

/// Returns the parent directory of `path`, or `.` if `path` is only a file name.
pub(crate) fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.is_empty()).unwrap_or(Path::new("."))
}
