use crate::error::{Result, ServiceError};

/// Runs `task`, which may block on disk I/O, on tokio's blocking thread pool.
pub async fn run_blocking_task<T: Send + 'static>(
    task: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(task).await.map_err(ServiceError::from_internal_error)?
}
