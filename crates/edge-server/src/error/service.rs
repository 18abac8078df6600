use std::error::Error as StdError;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

pub type Result<T, E = ServiceError> = std::result::Result<T, E>;

/// The error of a call or a job, grouped by gRPC status code. Each message is one line.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    InvalidRequest(#[from] RequestError),
    #[error(transparent)]
    LimitExceeded(#[from] LimitError),
    #[error(transparent)]
    Conflict(#[from] ConflictError),
    #[error("{0}; try again")]
    Unavailable(#[from] UnavailableError),
    /// The job id does not exist in the caller's tenant. Jobs of other tenants are not searched.
    #[error("the server has no such job; it may have expired or been deleted")]
    JobNotFound,
    #[error("this server requires a token")]
    MissingToken,
    #[error("the token is invalid or has been revoked; ask the server's operator for a new one")]
    InvalidToken,
    #[error("the server's disk is full; delete old jobs, or ask its operator for more space")]
    DiskFull,
    /// A storage error in the embedded server's temporary directory.
    #[error("the temporary directory {}: {cause}; set TMPDIR to another", directory.display())]
    TemporaryStorage { directory: PathBuf, cause: Arc<dyn StdError + Send + Sync> },
    #[error("the server's storage failed: {0}")]
    Storage(Arc<dyn StdError + Send + Sync>),
    #[error("internal server error: {0}")]
    Internal(Arc<dyn StdError + Send + Sync>),
}

/// An error caused by a malformed request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Solver(shared::Error),
    #[error("in the dictionary, {0}")]
    Dictionary(shared::Error),
    #[error("Encode takes one start, then all the announced atoms, then signals")]
    EncodeOrder,
    #[error(
        "Compress takes one start with all its rows, then each input with all its rows and trials"
    )]
    CompressOrder,
    #[error("Upload takes one resume, then rows, then a commit")]
    UploadOrder,
    #[error("a trial requires a preceding input")]
    TrialWithoutInput,
    #[error("the job id must be 32 lowercase hex digits")]
    InvalidJobId,
    #[error("{name} must be at most {max_bytes} bytes, got {actual_bytes}")]
    FieldTooLarge { name: &'static str, actual_bytes: usize, max_bytes: usize },
    #[error("received more than the {max_count} announced {unit}")]
    ExcessData { unit: &'static str, max_count: u64 },
    #[error(
        "an input's signals must be between 1 and its bytes ({byte_count}), got {signal_count}"
    )]
    InvalidInputSize { signal_count: u64, byte_count: u64 },
    #[error("the chunk has {chunk_bytes} bytes, expected a multiple of {row_bytes}")]
    PartialRow { chunk_bytes: usize, row_bytes: usize },
    #[error("the job has {expected} rows, but {sent} were sent and {committed} committed")]
    RowCountMismatch { expected: u64, sent: u64, committed: u64 },
    #[error("the upload does not match its hash")]
    HashMismatch,
}

impl RequestError {
    pub fn check_field_size(
        name: &'static str,
        value: &[u8],
        max_bytes: usize,
    ) -> Result<(), Self> {
        let actual_bytes = value.len();
        (actual_bytes <= max_bytes).ok_or(Self::FieldTooLarge { name, actual_bytes, max_bytes })
    }
}

/// An error caused by a request that exceeds a server limit. Clients do not retry the request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub enum LimitError {
    #[error(
        "the request needs {required_mib} MiB of {} and the limit is {max_mib} MiB; {}",
        resource.get_display_name(),
        resource.get_remediation_hint()
    )]
    Size { resource: LimitedResource, required_mib: u64, max_mib: u64 },
    #[error("this tenant has reached the limit of {0} jobs; delete old jobs")]
    JobCount(usize),
    #[error(
        "this job would exceed the tenant's share of the server's disk; delete old jobs, or wait \
         for unfinished ones"
    )]
    DiskShare,
    /// The job exceeds the workers' capacity. The field is the limit error for local training.
    #[error("the workers have insufficient capacity, and {0}")]
    WorkerCapacity(Box<Self>),
    #[error("the workers failed repeatedly, and {0}")]
    WorkerFailures(Box<Self>),
}

impl LimitError {
    /// Returns the limit's name as listed in docs/protocol.md. Clients select a hint by this name.
    pub fn get_limit_name(&self) -> &'static str {
        use LimitedResource as R;
        match self {
            Self::Size { resource, .. } => match resource {
                R::EncodeMemory => "encode-memory",
                R::CompressMemory => "compress-memory",
                R::BatchTrainingMemory => "batch-memory",
                R::OnlineTrainingMemory | R::CoordinatorMemory => "dictionary-memory",
                R::UploadStorage | R::TenantStorage => "upload-storage",
            },
            Self::JobCount(_) | Self::DiskShare => "stored-jobs",
            Self::WorkerCapacity(cause) | Self::WorkerFailures(cause) => cause.get_limit_name(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub enum LimitedResource {
    EncodeMemory,
    CompressMemory,
    BatchTrainingMemory,
    OnlineTrainingMemory,
    CoordinatorMemory,
    UploadStorage,
    TenantStorage,
}

impl LimitedResource {
    pub fn check_limit(self, required_bytes: u64, max_bytes: u64) -> Result<(), LimitError> {
        if required_bytes <= max_bytes {
            return Ok(());
        }
        let required_mib = required_bytes.div_ceil(1 << 20);
        Err(LimitError::Size { resource: self, required_mib, max_mib: max_bytes >> 20 })
    }

    fn get_display_name(self) -> &'static str {
        match self {
            Self::UploadStorage => "upload storage",
            Self::TenantStorage => "the tenant's remaining storage",
            Self::CoordinatorMemory => "memory to coordinate the workers",
            _ => "memory",
        }
    }

    fn get_remediation_hint(self) -> &'static str {
        match self {
            Self::EncodeMemory => "use fewer atoms or a lower sparsity",
            Self::CompressMemory => "split the input, or use fewer atoms",
            Self::BatchTrainingMemory => {
                "use the online method, or train on a sample of the signals"
            }
            Self::OnlineTrainingMemory | Self::CoordinatorMemory => "use fewer atoms",
            Self::UploadStorage => "train on a sample of the signals",
            Self::TenantStorage => "delete old jobs, or train on a sample of the signals",
        }
    }
}

/// An error caused by a call that conflicts with the job's current state.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConflictError {
    #[error("a different job has this id; choose another")]
    DuplicateJobId,
    #[error("the job has not finished")]
    JobUnfinished,
    #[error("the job was cancelled")]
    JobCancelled,
    /// The job has failed. The field is the job's stored `failure_message`.
    #[error("the job failed: {0}")]
    JobFailed(String),
}

/// A transient error: a retry of the same call may succeed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum UnavailableError {
    #[error("the server is busy with other calls")]
    TooManyCalls,
    #[error("the server is busy with other watchers")]
    TooManyWatchers,
    #[error("the tenant has too many unfinished jobs; wait or cancel one")]
    TooManyOpenJobs,
    #[error("the server has too many open files and connections")]
    TooManyOpenFiles,
    #[error("the server's memory is reserved by other calls and jobs")]
    MemoryReserved,
    #[error("the call was preempted to free resources for another tenant")]
    Preempted,
    #[error("the previously uploaded rows are missing or corrupted")]
    RowsLost,
    #[error("the stream reached its idle timeout")]
    IdleTimeout,
    #[error("the computation was cancelled")]
    Cancelled,
    #[error("the server is shutting down")]
    ShuttingDown,
}

impl ServiceError {
    pub fn from_internal_error(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::Internal(cause.into().into())
    }

    pub fn from_storage_error(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::Storage(cause.into().into())
    }

    pub fn is_descriptor_exhaustion(&self) -> bool {
        matches!(self, Self::Unavailable(UnavailableError::TooManyOpenFiles))
    }
}

pub fn is_descriptor_exhaustion(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

impl From<io::Error> for ServiceError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::DiskFull,
            _ if is_descriptor_exhaustion(&error) => UnavailableError::TooManyOpenFiles.into(),
            _ => Self::from_storage_error(error),
        }
    }
}

impl From<rusqlite::Error> for ServiceError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::DiskFull,
            _ => Self::from_storage_error(error),
        }
    }
}

impl From<shared::Error> for ServiceError {
    fn from(error: shared::Error) -> Self {
        match error {
            shared::Error::Cancelled => UnavailableError::Cancelled.into(),
            shared::Error::Storage(_) => Self::from_storage_error(error),
            shared::Error::WorkerReplyMismatch => Self::from_internal_error(error),
            _ => RequestError::Solver(error).into(),
        }
    }
}
