//! Output paths, and the policy for replacing existing files.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use output::{DirectoryWriter, FileWriter};
use zeroize::Zeroizing;

use super::FileKind;
use super::container::WriterWithPath;
use super::header::RawHeader;
use crate::error::{ConflictReason, Error, FileError, Result};

/// The number of leading bytes read to detect a file's kind. The buffer is zeroized, as it may
/// contain a key.
const INSPECTED_BYTES: usize = 256;

/// An output path with its replacement policy. Every method that writes a file takes a
/// `Destination`, or a path, which converts to a `Destination` without [`force`](Self::force).
///
/// A key or a protected file is never replaced. Without `force`, a model or a classifier is never
/// replaced, a Sparseveil file replaces only a file of the same kind, a plain file never replaces a
/// Sparseveil file, and a decoded file never replaces a file with the original input's name.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    force: bool,
    protected_paths: Vec<PathBuf>,
    /// The canonical forms of `protected_paths`, resolved at the first check of an existing file.
    canonical_paths: OnceLock<HashSet<PathBuf>>,
}

/// The kind of an output's contents, which determines the files that it may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind<'a> {
    /// A Sparseveil file.
    Container(FileKind),
    /// An image, an array or a table, in the standard format given by the path's extension.
    Plain,
    /// A text file with any extension. It does not replace a binary file.
    Text,
    /// The files of a report, which replace only the files of an earlier run.
    Report {
        /// The file name that identifies an earlier run's directory. If that file is absent, no
        /// file is replaced.
        marker_name: &'a str,
    },
    /// The decoded copy of one input.
    Decoded {
        /// The input's file name.
        original_name: &'a str,
    },
    /// The decoded copies of several inputs, each under the name of its original.
    DecodedDirectory,
}

impl<P: AsRef<Path>> From<P> for Destination {
    fn from(path: P) -> Self {
        let path = path.as_ref().into();
        Self { path, force: false, protected_paths: Vec::new(), canonical_paths: OnceLock::new() }
    }
}

impl Destination {
    /// Sets `force`, which allows replacing any regular file except a key or a protected file.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Adds files that the operation reads, and that must therefore never be replaced.
    pub fn protect_paths(mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.protected_paths.extend(paths.into_iter().map(|path| path.as_ref().into()));
        Self { canonical_paths: OnceLock::new(), ..self }
    }

    /// Returns the output path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether both destinations resolve to one file, which need not exist yet.
    pub fn has_same_target(&self, other: &Self) -> bool {
        let resolve = |path: &Path| {
            let path = std::path::absolute(path).ok()?;
            let in_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            path.canonicalize().ok().or_else(in_parent)
        };
        resolve(&self.path).is_some_and(|target| resolve(&other.path) == Some(target))
    }

    /// Performs the initial checks of [`Self::write_file`], so that a caller can fail early.
    pub fn check_file_writable(&self, output_kind: OutputKind) -> Result<()> {
        output::check_file_writable(&self.path, |existing| {
            self.check_existing_file(existing, output_kind)
        })
    }

    /// Checks that the path is, or can be created as, a writable directory.
    pub fn check_directory_writable(&self) -> Result<()> {
        Ok(output::check_directory_writable(&self.path)?)
    }

    /// Writes one file atomically.
    pub fn write_file<R>(
        &self,
        output_kind: OutputKind,
        write_content: impl FnOnce(&mut FileWriter) -> Result<R>,
    ) -> Result<R> {
        let check_existing = |existing: &Path| self.check_existing_file(existing, output_kind);
        output::write_file(&self.path, check_existing, write_content)
    }

    /// Like [`Self::write_file`], for a Sparseveil file of `kind`.
    pub(crate) fn write_container<R>(
        &self,
        kind: FileKind,
        write_contents: impl FnOnce(WriterWithPath) -> Result<R>,
    ) -> Result<R> {
        self.write_file(OutputKind::Container(kind), |file| write_contents((file, &self.path)))
    }

    /// Adds files to a directory. If `write_files` fails, no file is added.
    pub(crate) fn write_directory<R>(
        &self,
        output_kind: OutputKind,
        write_files: impl FnOnce(&DirectoryWriter<Error>) -> Result<R>,
    ) -> Result<R> {
        let check_existing = |existing: &Path| self.check_existing_file(existing, output_kind);
        output::write_directory(&self.path, check_existing, write_files)
    }

    fn check_existing_file(&self, existing: &Path, output_kind: OutputKind) -> Result<()> {
        let conflict =
            self.find_conflict(existing, output_kind).map_err(Error::map_io_error(existing))?;
        conflict.map_or(Ok(()), |conflict| {
            Err(FileError::OutputConflict { path: existing.into(), conflict }.into())
        })
    }

    fn is_protected(&self, canonical_path: &Path) -> bool {
        let resolve = || self.protected_paths.iter().flat_map(|path| path.canonicalize()).collect();
        self.canonical_paths.get_or_init(resolve).contains(canonical_path)
    }

    fn find_conflict(
        &self,
        existing: &Path,
        output_kind: OutputKind,
    ) -> std::io::Result<Option<ConflictReason>> {
        let mut prefix = Zeroizing::new(Vec::with_capacity(2 * INSPECTED_BYTES));
        File::open(existing)?.take(INSPECTED_BYTES as u64).read_to_end(&mut prefix)?;
        let existing_kind = RawHeader::from_reader(&prefix[..])?.parse_kind();
        let target = existing.canonicalize()?;
        let is_protected = self.is_protected(&target);
        // `decode -m DIRECTORY` may read any model in that directory.
        let is_model_in_use =
            || is_protected || target.parent().is_some_and(|parent| self.is_protected(parent));

        Ok(match (existing_kind, output_kind) {
            (_, OutputKind::Container(FileKind::Key)) => Some(ConflictReason::NewKey),
            (Some(FileKind::Key), _) => Some(ConflictReason::Key),
            (Some(FileKind::Model), _) if is_model_in_use() => Some(ConflictReason::ModelInUse),
            _ if is_protected => Some(ConflictReason::Input),
            _ if self.force || prefix.is_empty() => None,
            (Some(FileKind::Model), _) => Some(ConflictReason::Model),
            (Some(FileKind::Classifier), _) => Some(ConflictReason::Classifier),
            (Some(kind), _) => {
                (output_kind != OutputKind::Container(kind)).then_some(ConflictReason::OtherKind)
            }
            (None, OutputKind::Container(_)) => Some(ConflictReason::OtherKind),
            (None, OutputKind::Plain) => None,
            (None, OutputKind::Text) => is_binary(&prefix).then_some(ConflictReason::OtherKind),
            (None, OutputKind::Report { marker_name }) => {
                (!existing.with_file_name(marker_name).exists())
                    .then_some(ConflictReason::DirectoryEntry)
            }
            (None, OutputKind::Decoded { original_name }) => {
                let is_original = |path: &Path| has_same_file_name(path, original_name);
                (is_original(existing) || is_original(&target)).then_some(ConflictReason::Original)
            }
            (None, OutputKind::DecodedDirectory) => Some(ConflictReason::DirectoryEntry),
        })
    }
}

/// Returns whether `prefix` contains a NUL byte and does not start with a byte order mark. UTF-16
/// text, which spreadsheets export, contains NUL bytes but starts with a byte order mark.
fn is_binary(prefix: &[u8]) -> bool {
    prefix.contains(&0) && !matches!(prefix, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}

/// Returns whether `path` has the file name of `original_name`, ignoring letter case and Unicode
/// normalization, as some file systems do.
fn has_same_file_name(path: &Path, original_name: &str) -> bool {
    let normalize = |path: &Path| {
        path.file_name().map(|name| signals::normalize_file_name(&name.to_string_lossy()))
    };
    normalize(path) == normalize(Path::new(original_name))
}
