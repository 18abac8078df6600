use std::fs::FileType;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// An error in writing an output file or directory.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file system operation failed.
    #[error("{}: {source}", path.display())]
    Io {
        /// The path that the operation accessed.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// `path` exists, and its file type `found` differs from the `expected` type.
    #[error("{} is a {found}, not a {expected}; choose another output", path.display())]
    WrongFileType {
        /// The existing path.
        path: PathBuf,
        /// The output's file type: `regular file` or `directory`.
        expected: &'static str,
        /// The file type at `path`.
        found: &'static str,
    },
    /// The process received a termination signal.
    #[error("cancelled")]
    Interrupted,
}

impl Error {
    /// Returns a `map_err` closure that converts an I/O error to [`Self::Io`] with `path`.
    pub(crate) fn map_io_error(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        move |source| Self::Io { path: path.into(), source }
    }

    pub(crate) fn from_non_file(path: &Path, found: FileType) -> Self {
        let found = describe_file_type(found);
        Self::WrongFileType { path: path.into(), expected: "regular file", found }
    }

    pub(crate) fn from_non_directory(path: &Path, found: FileType) -> Self {
        let found = describe_file_type(found);
        Self::WrongFileType { path: path.into(), expected: "directory", found }
    }
}

fn describe_file_type(file_type: FileType) -> &'static str {
    match file_type {
        _ if file_type.is_file() => "file",
        _ if file_type.is_dir() => "directory",
        _ if file_type.is_symlink() => "symbolic link",
        _ if file_type.is_fifo() => "FIFO",
        _ if file_type.is_socket() => "socket",
        _ => "device",
    }
}
