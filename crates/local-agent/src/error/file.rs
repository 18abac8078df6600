#![allow(missing_docs, reason = "each variant's message describes it and its fields")]

use std::convert::Infallible;
use std::path::PathBuf;

use super::hint::{Hint, HintParameter};
use crate::crypto::Id;
use crate::storage::FileKind;

/// An error in reading or writing a Sparseveil file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("{name} is not a Sparseveil file, or is corrupted")]
    UnknownSignature { name: String },
    #[error("{name} is from a newer Sparseveil (format {version}); upgrade")]
    UnsupportedVersion { name: String, version: u8 },
    #[error("{name} is {} file, expected {} file", actual.format_with_article(), expected.format_with_article())]
    WrongKind { name: String, actual: FileKind, expected: FileKind },
    #[error("{} is a directory, a pipe or a device, expected a regular file", path.display())]
    NotRegularFile { path: PathBuf },
    #[error("{name} is corrupted: {cause}")]
    Corrupted { name: String, cause: CorruptionError },
    #[error("{name} was made with another model ({expected}, not {actual})")]
    ModelMismatch { name: String, expected: Id, actual: Id },
    #[error("{name} was made with model {model_id}, which is not in {}", directory.display())]
    ModelNotFound { name: String, model_id: Id, directory: PathBuf },
    #[error("a section of {size_bytes} bytes exceeds the limit of 4 GiB; split the input")]
    SectionTooLarge { size_bytes: usize },
    #[error("cannot serialize a section: {0}")]
    Serialization(postcard::SerializerError<Infallible, Infallible>),
    #[error("{} {conflict}", path.display())]
    OutputConflict { path: PathBuf, conflict: ConflictReason },
}

/// The validation error of a corrupted file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CorruptionError {
    #[error("header checksum mismatch")]
    HeaderChecksum,
    #[error("checksum mismatch")]
    Checksum,
    #[error("it is truncated")]
    Truncated,
    #[error("it fails authentication")]
    Authentication,
    #[error("invalid {0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Solver(#[from] shared::Error),
    #[error(transparent)]
    Layout(#[from] Box<signals::Error>),
}

/// The reason that a [`Destination`](crate::Destination) does not replace an existing file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConflictReason {
    #[error("exists, and a key never replaces a file")]
    NewKey,
    #[error("is a key, which is never overwritten; choose another output")]
    Key,
    #[error("is an input; choose another output")]
    Input,
    #[error("is a model that this command reads; choose another output")]
    ModelInUse,
    #[error("is a model, and its files cannot be decoded without it; choose another output")]
    Model,
    #[error("is a classifier; choose another output")]
    Classifier,
    #[error("is a file of another kind than the output; choose another output")]
    OtherKind,
    #[error("has the name of the original, and a decoded copy is lossy; choose another output")]
    Original,
    #[error("exists in the output directory, which is not empty; choose another output")]
    DirectoryEntry,
}

impl FileError {
    pub(super) fn get_hints(&self) -> &'static [Hint] {
        use ConflictReason::{Input, Key, ModelInUse, NewKey};
        match self {
            Self::ModelMismatch { .. } => &[Hint("pass that one with", HintParameter::Model)],
            Self::OutputConflict { conflict: NewKey | Key | Input | ModelInUse, .. } => &[],
            Self::OutputConflict { .. } => &[Hint("or replace it with", HintParameter::Force)],
            _ => &[],
        }
    }
}
