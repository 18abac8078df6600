//! The crate's error type. Each file format has its own error enum under [`FileError`].

use std::path::{Path, PathBuf};
use std::{fmt, io};

use shared::linalg::Precision;

use crate::format::image::ImageError;
use crate::format::{FileError, OutputFormatError};
use crate::samples::NonFiniteError;
use crate::transform::{SignalLengthError, SignalTransform};

/// An error in reading, transforming or writing an input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot use the temporary directory {}: {source}; set TMPDIR to a directory with free space", directory.display())]
    TemporaryStorage { directory: PathBuf, source: io::Error },
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: FileError },
    #[error("{}: {source}", path.display())]
    OutputFormat { path: PathBuf, source: OutputFormatError },
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    SignalLength(#[from] SignalLengthError),
    #[error("{name}: {source}")]
    RowLength { name: String, source: SignalLengthError },
    #[error("{name}: {source}")]
    NonFinite { name: String, source: NonFiniteError },
    #[error("{name} is too large for {precision}; scale it down")]
    Overflow { name: String, precision: Precision },
    #[error(
        "{name} would be a waveform of {column_count} channels, {row_count} samples long; \
         transpose it, so that each column is a channel"
    )]
    TransposedWaveform { name: String, row_count: usize, column_count: usize },
    #[error("{name} is {actual}, but the model is for {expected}")]
    InputMismatch { name: String, actual: InputKind, expected: SignalTransform },
    #[error("{name} is {actual}; expected a .npy or CSV table")]
    NotMatrix { name: String, actual: InputKind },
    #[error("column selection applies to text tables, and {name} is not one")]
    NotTextTable { name: String },
    #[error("the file holds {actual}, but the model is for {expected}")]
    TransformMismatch { actual: SignalTransform, expected: SignalTransform },
    #[error("{value_count} values from row {first_row} on are not whole rows of {name}")]
    RowRange { name: String, first_row: usize, value_count: usize },
    #[error("the decoded input is not an image or a waveform with the shape of {name}")]
    DecodedMismatch { name: String },
    #[error("{name} is corrupted: expected {row_count} rows of {signal_length} values")]
    CorruptedRows { name: String, row_count: usize, signal_length: usize },
    #[error("the encoded table is corrupted: a carried column cannot be decompressed")]
    CorruptedColumn,
    #[error("all samples are the same, so the classes cannot be separated")]
    IdenticalSamples,
    #[error("the samples differ too little: their covariance is singular")]
    SingularCovariance,
    #[error("the samples have {actual} features each, but the classifier takes {expected}")]
    FeatureCount { actual: usize, expected: usize },
    #[error(transparent)]
    Output(#[from] output::Error),
    #[error(transparent)]
    Solver(#[from] shared::Error),
}

/// A `Result` whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Returns a `map_err` function that attaches `path` to an I/O error.
    pub fn map_io_error(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        move |source| Self::Io { path: path.into(), source }
    }

    /// Whether the error is caused by an invalid argument, rather than by the input data or by I/O.
    pub fn is_usage_error(&self) -> bool {
        match self {
            Self::File { source: FileError::Csv(source), .. } => source.is_usage_error(),
            Self::SignalLength(source) => !matches!(source, SignalLengthError::Row(_)),
            Self::OutputFormat { .. }
            | Self::NotTextTable { .. }
            | Self::RowRange { .. }
            | Self::DecodedMismatch { .. } => true,
            _ => false,
        }
    }

    pub(crate) fn from_file_error(path: &Path, source: impl Into<FileError>) -> Self {
        Self::File { path: path.into(), source: source.into() }
    }

    pub(crate) fn from_output_format_error(path: &Path, source: OutputFormatError) -> Self {
        Self::OutputFormat { path: path.into(), source }
    }
}

/// The type and size of an input, for error messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// An image in a file or in memory.
    Image,
    /// A WAV file.
    Audio,
    /// A single-column array, with its sample count.
    Waveform(usize),
    /// An array or a text table.
    Table {
        /// The number of signal columns.
        column_count: usize,
        /// The name or number of the first carried (non-signal) column, or `None` if there is no
        /// such column. It is used in the column selection hint.
        carried_column: Option<String>,
    },
}

impl fmt::Display for InputKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image => write!(f, "an image"),
            Self::Audio => write!(f, "an audio file"),
            Self::Waveform(sample_count) => write!(f, "a waveform of {sample_count} samples"),
            Self::Table { column_count, .. } => {
                write!(f, "a table with rows of {column_count} values")
            }
        }
    }
}
