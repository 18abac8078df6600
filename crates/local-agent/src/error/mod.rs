//! The library's errors. A message is one line, and contains no secret and no command-line flag.
//! [`Error::format_message`] appends the hints with a front end's parameter names.

mod file;
mod hint;
mod input;
mod key;
mod reply;
mod server;

use std::io;
use std::path::{Path, PathBuf};

use crate::audit::AuditError;
use crate::config::ConfigError;
use crate::experiments::ExperimentError;

pub use file::{ConflictReason, CorruptionError, FileError};
pub use hint::{Hint, HintParameter};
pub use input::InputError;
pub use key::KeyError;
pub use reply::ReplyError;
pub use server::{ConnectionError, ServerError};

/// The top-level error type of this library.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is out of range or contradicts another.
    #[error(transparent)]
    InvalidArgument(shared::Error),
    /// The inputs are incompatible with the operation.
    #[error(transparent)]
    Input(#[from] InputError),
    /// An image, waveform or table is invalid, or cannot be read or written.
    #[error(transparent)]
    Signals(Box<signals::Error>),
    /// A solver rejected the data.
    #[error(transparent)]
    Solver(shared::Error),
    /// An output path failed validation.
    #[error(transparent)]
    Output(output::Error),
    /// An I/O operation on `path` failed.
    #[error("{}: {source}", path.display())]
    #[allow(missing_docs)]
    Io { path: PathBuf, source: io::Error },
    /// A Sparseveil file cannot be read or written.
    #[error(transparent)]
    File(#[from] FileError),
    /// The key does not match the file, or cannot be created or unlocked.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The environment or the config file is invalid.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The audit received no inputs or no samples.
    #[error(transparent)]
    Audit(#[from] AuditError),
    /// The demo or the paper's experiments cannot run.
    #[error(transparent)]
    Experiment(#[from] ExperimentError),
    /// A call to the server failed.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// The server's reply failed verification.
    #[error("the server is faulty or dishonest: {0}")]
    VerificationFailed(#[from] ReplyError),
    /// Fetching or saving the model of the job `job_id` failed with `source`. The model can be
    /// fetched again.
    #[error("{source}; {}", format_fetch_hint(job_id))]
    #[allow(missing_docs)]
    ModelNotFetched { job_id: String, source: Box<Error> },
    /// The [`Observer`](crate::Observer) cancelled the operation.
    #[error("cancelled")]
    Cancelled,
}

/// The class of an [`Error`], from which a front end selects an exit status or exception type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The arguments are invalid, regardless of the input data.
    Usage,
    /// The data or a stored file is invalid.
    Input,
    /// The operating system reported an error.
    Io(io::ErrorKind),
    /// The key is missing, locked or wrong.
    Key,
    /// The server was unreachable, or unavailable until the retry timeout.
    Connection,
    /// The server rejected the request, or the job failed.
    Server,
    /// The server's reply failed verification.
    Verification,
    /// The operation was cancelled.
    Cancelled,
}

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Returns the class of this error.
    pub fn kind(&self) -> ErrorKind {
        use ServerError::{InsecureUrl, InvalidToken, InvalidUrl, Unavailable, Unreachable};
        match self {
            Self::InvalidArgument(_)
            | Self::Input(InputError::MissingPeak)
            | Self::Server(InvalidUrl { .. } | InsecureUrl { .. }) => ErrorKind::Usage,
            Self::Io { source, .. } | Self::Config(ConfigError::UnreadableFile { source, .. }) => {
                ErrorKind::Io(source.kind())
            }
            Self::Signals(error) => match &**error {
                signals::Error::Io { source, .. }
                | signals::Error::TemporaryStorage { source, .. } => ErrorKind::Io(source.kind()),
                error if error.is_usage_error() => ErrorKind::Usage,
                _ => ErrorKind::Input,
            },
            Self::Config(ConfigError::InvalidVariable { .. } | ConfigError::InvalidFile { .. }) => {
                ErrorKind::Usage
            }
            Self::Input(_)
            | Self::Audit(_)
            | Self::Experiment(ExperimentError::RenderFailed { .. })
            | Self::Solver(_)
            | Self::Output(_)
            | Self::File(_)
            | Self::Server(InvalidToken) => ErrorKind::Input,
            Self::Experiment(_) => ErrorKind::Usage,
            Self::Key(_) | Self::Config(_) => ErrorKind::Key,
            Self::Server(Unreachable { .. } | Unavailable { .. }) => ErrorKind::Connection,
            Self::Server(_) => ErrorKind::Server,
            Self::VerificationFailed(_) => ErrorKind::Verification,
            // The job's arguments were valid, so an output error is not `ErrorKind::Usage`.
            Self::ModelNotFetched { source, .. } => match source.kind() {
                ErrorKind::Usage => ErrorKind::Input,
                kind => kind,
            },
            Self::Cancelled => ErrorKind::Cancelled,
        }
    }

    /// Returns alternative changes to the arguments that may resolve this error.
    pub fn get_hints(&self) -> &'static [Hint] {
        match self {
            Self::Input(error) => error.get_hints(),
            Self::Signals(error) => hint::get_signals_hints(error),
            Self::Config(ConfigError::KeyNotFound { .. } | ConfigError::NoConfigDirectory) => {
                &[Hint("name a key with", HintParameter::Key)]
            }
            Self::File(error) => error.get_hints(),
            Self::Key(error) => error.get_hints(),
            Self::Server(error) => error.get_hints(),
            Self::ModelNotFetched { source, .. } => source.get_hints(),
            _ => &[],
        }
    }

    /// Formats the error message, followed by its hints. `format_parameter` returns the front end's
    /// name for a parameter, or `None` to omit that hint.
    pub fn format_message(
        &self,
        format_parameter: impl Fn(HintParameter) -> Option<String>,
    ) -> String {
        if let Self::ModelNotFetched { job_id, source } = self {
            let message = source.format_message(format_parameter);
            return format!("{message}; {}", format_fetch_hint(job_id));
        }
        let format_hint = |&Hint(action, parameter): &Hint| {
            Some(format!("{action} {}", format_parameter(parameter)?))
        };
        let hints: Vec<_> = self.get_hints().iter().filter_map(format_hint).collect();
        if hints.is_empty() { self.to_string() } else { format!("{self}; {}", hints.join(", or ")) }
    }

    /// Returns a `map_err` callback that attaches `path` to an I/O error.
    pub fn map_io_error(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        move |source| Self::Io { path: path.into(), source }
    }

    pub(crate) fn from_corruption(name: &str, cause: impl Into<CorruptionError>) -> Self {
        FileError::Corrupted { name: name.into(), cause: cause.into() }.into()
    }

    pub(crate) fn from_invalid_parameter(
        name: &'static str,
        value: impl std::fmt::Debug,
        requirement: &str,
    ) -> Self {
        let value = format!("{value:?}");
        let requirement = requirement.into();
        Self::InvalidArgument(shared::Error::InvalidParameter { name, value, requirement })
    }
}

fn format_fetch_hint(job_id: &str) -> String {
    format!("the server keeps the job, so get its model with `jobs fetch {job_id}`")
}

impl From<output::Error> for Error {
    fn from(error: output::Error) -> Self {
        match error {
            output::Error::Io { path, source } => Self::Io { path, source },
            output::Error::Interrupted => Self::Cancelled,
            other => Self::Output(other),
        }
    }
}

impl From<signals::Error> for Error {
    fn from(error: signals::Error) -> Self {
        match error {
            signals::Error::Output(error) => error.into(),
            signals::Error::Solver(error) => error.into(),
            other => Self::Signals(other.into()),
        }
    }
}

impl From<shared::Error> for Error {
    fn from(error: shared::Error) -> Self {
        match error {
            shared::Error::Cancelled => Self::Cancelled,
            other => Self::Solver(other),
        }
    }
}
