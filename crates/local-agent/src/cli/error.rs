//! The command line's error type, with a message and an exit status for each variant.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU16;
use std::sync::Mutex;

use local_agent::{ErrorKind, HintParameter};

use super::output::print_message;
use super::usage::format_usage_error;

pub type Result<T> = std::result::Result<T, CliError>;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("{}", .0.format_message(format_flag))]
    Agent(local_agent::Error),
    #[error("{}; see --help", format_usage_error(.0))]
    InvalidArguments(clap::Error),
    #[error("cannot start {thread_count} threads: {source}")]
    ThreadPool { thread_count: NonZeroU16, source: rayon::ThreadPoolBuildError },
    #[error("{operation} requires a remote server; pass --server")]
    RemoteServerRequired { operation: &'static str },
    #[cfg(not(feature = "embedded"))]
    #[error("this build has no embedded server; pass --server")]
    NoEmbeddedServer,
    #[error("--columns cannot change the columns of {file_kind}")]
    FixedColumns { file_kind: &'static str },
    #[error("exporting codes requires their model; pass -m")]
    MissingModel,
    #[error("--output and --confusion resolve to one file; choose different paths")]
    DuplicateOutput,
    #[error("--atoms is {atom_count}, but --init is {row_count}×{column_count}, one atom per row")]
    AtomCountMismatch { atom_count: usize, row_count: usize, column_count: usize },
    #[error("--confusion requires the true labels: a label column, or one subdirectory per label")]
    MissingLabels,
    #[error("a passphrase is needed; enter it, or set SPARSEVEIL_PASSPHRASE")]
    MissingPassphrase,
    #[error("the passphrases do not match")]
    PassphraseMismatch,
    #[error("deleted {deleted_count} of {job_count} jobs; cannot delete {}", format_deletion_failures(.job_ids_by_cause))]
    JobsNotDeleted {
        deleted_count: usize,
        job_count: usize,
        job_ids_by_cause: BTreeMap<String, Vec<String>>,
    },
    #[error("cannot write to stdout: {0}")]
    Stdout(io::Error),
    #[error("cannot install the signal handler: {0}")]
    SignalHandler(io::Error),
}

impl<E: Into<local_agent::Error>> From<E> for CliError {
    fn from(error: E) -> Self {
        Self::Agent(error.into())
    }
}

impl CliError {
    /// Prints the error, and exits with status 2 for a usage error and 1 otherwise. `EXIT_LOCK`
    /// ensures that only one message is printed if the signal handler and the main thread race.
    pub fn exit_with_message(&self) -> ! {
        static EXIT_LOCK: Mutex<()> = Mutex::new(());
        let _exit_guard = EXIT_LOCK.lock();
        print_message(format_args!("error: {self}"));
        output::exit_process(if self.is_usage_error() { 2 } else { 1 })
    }

    fn is_usage_error(&self) -> bool {
        match self {
            Self::Agent(error) => error.kind() == ErrorKind::Usage,
            #[cfg(not(feature = "embedded"))]
            Self::NoEmbeddedServer => true,
            Self::InvalidArguments(_)
            | Self::ThreadPool { .. }
            | Self::RemoteServerRequired { .. }
            | Self::FixedColumns { .. }
            | Self::MissingModel
            | Self::DuplicateOutput => true,
            _ => false,
        }
    }
}

fn format_deletion_failures(job_ids_by_cause: &BTreeMap<String, Vec<String>>) -> String {
    let groups = job_ids_by_cause.iter().map(|(cause, ids)| format!("{} ({cause})", ids.join(" ")));
    groups.collect::<Vec<_>>().join(", ")
}

/// Returns the command-line flag that sets `parameter`.
fn format_flag(parameter: HintParameter) -> Option<String> {
    let flag = match parameter {
        HintParameter::AtomCount => "--atoms",
        HintParameter::Bpp => "--bpp",
        HintParameter::Ca => "--ca",
        HintParameter::Columns => "--columns",
        HintParameter::Force => "--force",
        HintParameter::FrameLength => "--frame",
        HintParameter::JobCommands => "`jobs list` and `jobs delete ID...`",
        HintParameter::Key => "--key",
        HintParameter::LabelColumn => "--label",
        HintParameter::Model => "-m",
        HintParameter::OnlineMethod => "--method online",
        HintParameter::Precision => "--precision",
        HintParameter::Psnr => "--psnr",
        HintParameter::Rms => "--rms",
        HintParameter::SampleFraction => "--sample",
        HintParameter::Sparsity => "--sparsity",
        HintParameter::TokenFile => "--token-file",
    };
    Some(flag.into())
}
