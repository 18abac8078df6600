/// The progress of an operation: `completed` of `total` items.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's documentation describes its fields")]
pub enum Progress<'a> {
    /// The number of signals encrypted and uploaded for training.
    Uploading { completed: u64, total: u64 },
    /// A remote server has received all of the job `job_id`, and runs it without the agent.
    Submitted { job_id: &'a str },
    /// The number of completed iterations. `rms` is the unverified RMS error of the latest
    /// iteration.
    Training { completed: u64, total: u64, rms: f64 },
    /// The number of signals encoded and verified.
    Coding { completed: u64, total: u64 },
    /// The number of inputs compressed.
    Compressing { completed: u64, total: u64 },
    /// The number of completed `paper` or `audit` experiments.
    Experiments { completed: u64, total: u64 },
    /// The server is busy or unreachable, as `cause` describes, and the agent will retry.
    Retrying { cause: &'a str },
}

/// Receives the progress of an operation, and can cancel it.
pub trait Observer: Send + Sync {
    /// Receives a progress update. It is called on the thread that runs the operation.
    fn report_progress(&self, _progress: Progress) {}

    /// Returns whether to fail the operation with [`Error::Cancelled`](crate::Error::Cancelled). It
    /// is polled frequently, also from worker threads, so it must be fast and must not block.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Ignores progress and never cancels.
impl Observer for () {}
