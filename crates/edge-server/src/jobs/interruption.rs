use crate::error::ServiceError;

pub type AttemptResult<T = ()> = Result<T, AttemptInterruption>;

/// The reason why a training attempt ended without a result.
#[derive(Debug)]
pub enum AttemptInterruption {
    /// The server is draining or stopping. The job resumes after a restart.
    Shutdown,
    /// The job was cancelled or deleted.
    JobEnded,
    /// Another tenant preempted one of the job's leases. The job is queued again.
    Preempted,
    /// The connection to a worker failed. The job resumes with another placement.
    WorkerLost,
    /// A new worker has registered. The job resumes with a placement that includes the new worker.
    Rebalance,
    Failed(ServiceError),
}

impl<E: Into<ServiceError>> From<E> for AttemptInterruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
