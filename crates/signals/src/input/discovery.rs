//! Discovers inputs in files and directories.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use super::Input;
use crate::format::{FileError, FileKind, detect_file_kind};
use crate::paths::format_copy_name;
use crate::{Error, Result, Spool};

/// The result of [`discover_inputs`].
pub struct DiscoveredInputs {
    /// The inputs in the order of the given paths, and sorted by name within a directory.
    pub inputs: Vec<Input<'static>>,
    /// The paths of the directory entries that are hidden, or are not image, array, table or audio
    /// files.
    pub skipped_paths: Vec<PathBuf>,
}

/// Opens each file in `paths`, and recursively every supported file in each directory.
pub fn discover_inputs(paths: &[PathBuf]) -> Result<DiscoveredInputs> {
    let mut discovered = DiscoveredInputs { inputs: Vec::new(), skipped_paths: Vec::new() };
    // All text tables share one spool, so that memory and file descriptor usage do not grow with
    // the table count.
    let spool = Spool::default();
    for path in paths {
        if path.is_dir() {
            discovered.add_directory(path, &spool)?;
        } else {
            discovered.inputs.push(Input::open_file_with_spool(path, &spool)?);
        }
    }
    deduplicate_names(&mut discovered.inputs);
    Ok(discovered)
}

impl DiscoveredInputs {
    fn add_directory(&mut self, directory: &Path, spool: &Spool) -> Result<()> {
        let (files, hidden_paths) = list_files_recursively(directory)?;
        self.skipped_paths.extend(hidden_paths);
        let opened: Vec<_> =
            files.par_iter().map(|file| open_directory_entry(directory, file, spool)).collect();
        let previous_count = self.inputs.len();
        for (input, file) in opened.into_iter().zip(files) {
            match input? {
                Some(input) => self.inputs.push(input),
                None => self.skipped_paths.push(file),
            }
        }
        if self.inputs.len() == previous_count {
            return Err(Error::from_file_error(directory, FileError::NoInputs));
        }
        Ok(())
    }
}

/// Returns the regular files under `directory`, sorted by name, and a second list with the hidden
/// entries and special files.
pub(crate) fn list_files_recursively(directory: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let mut files = Vec::new();
    let mut skipped = Vec::new();
    let mut entries = WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry) if entry.depth() > 0 && is_hidden(entry.path()) => {
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
                skipped.push(entry.into_path());
            }
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(entry) => skipped.push(entry.into_path()),
            Err(error) => match error.path().filter(|_| error.depth() > 0) {
                // Some editors create a dangling symbolic link as a lock file.
                Some(path) if is_hidden(path) => skipped.push(path.into()),
                Some(path) if path.is_symlink() && !path.exists() => {
                    return Err(Error::from_file_error(path, FileError::DanglingSymlink));
                }
                path => {
                    let path = path.unwrap_or(directory).to_owned();
                    return Err(match error.into_io_error() {
                        Some(source) => Error::Io { path, source },
                        None => Error::from_file_error(&path, FileError::SymlinkLoop),
                    });
                }
            },
        }
    }
    Ok((files, skipped))
}

/// Whether `path` is a dot file, a Microsoft Office lock file or a system directory.
fn is_hidden(path: &Path) -> bool {
    const SYSTEM_DIRECTORIES: [&str; 5] =
        ["__MACOSX", "lost+found", "@eaDir", "$RECYCLE.BIN", "System Volume Information"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || name.starts_with("~$") || SYSTEM_DIRECTORIES.contains(&&*name)
}

fn open_directory_entry(
    directory: &Path,
    file: &Path,
    spool: &Spool,
) -> Result<Option<Input<'static>>> {
    let kind = detect_file_kind(file)?;
    if kind == FileKind::Other {
        return Ok(None);
    }
    let parts = file.strip_prefix(directory).unwrap_or(file).iter();
    let name = parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/");
    Input::open_file_with_kind(kind, file, name, spool).map(Some)
}

/// Appends a copy number to each duplicate name, as in `a (2).png`.
fn deduplicate_names(inputs: &mut [Input]) {
    let mut copy_counts = HashMap::<String, usize>::new();
    for input in inputs {
        let copy_number = copy_counts.entry(input.name.clone()).or_default();
        *copy_number += 1;
        if *copy_number > 1 {
            let (directory, name) =
                input.name.split_at(input.name.rfind('/').map_or(0, |slash| slash + 1));
            input.name = format!("{directory}{}", format_copy_name(name, *copy_number));
        }
    }
}
