use std::fmt::{self, Display};

use serde::Serialize;
use shared::learn::Method;
use shared::protocol::{JobSpec, v1};

use super::attempt::sanitize_message;
use crate::error::{Error, ReplyError, Result, ServerError};

/// The state of a [`Job`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// The server has not received all signals yet.
    Uploading,
    /// The upload is complete, and the job is queued for training.
    Queued,
    /// Training is in progress.
    Running,
    /// Training completed, and the model can be fetched.
    Succeeded,
    /// Training ended with [`Job::failure`].
    Failed,
    /// A client cancelled the job.
    Cancelled,
}

impl Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A learning job, as reported by the server.
#[derive(Clone, Debug, Serialize)]
pub struct Job {
    /// The job id, which the agent generates at submission.
    pub id: String,
    /// The job's current state.
    pub state: JobState,
    /// The learning algorithm.
    pub method: Method,
    /// The number of training signals.
    #[serde(rename = "signals")]
    pub signal_count: u64,
    /// The number of atoms to learn.
    #[serde(rename = "atoms")]
    pub atom_count: usize,
    /// The maximum number of iterations.
    #[serde(rename = "iterations")]
    pub max_iterations: usize,
    /// The number of completed iterations.
    #[serde(rename = "iterations_done")]
    pub completed_iterations: u32,
    /// The RMS error after the latest iteration, or `None` before the first iteration completes.
    pub rms: Option<f64>,
    /// The server's error message, or `None` unless `state` is `Failed`.
    pub failure: Option<String>,
    /// The creation time, in Unix seconds.
    pub created_at: i64,
    /// The time at which the server deletes the job, in Unix seconds, or `None` if the server
    /// reports no expiry time.
    pub expires_at: Option<i64>,
}

impl TryFrom<v1::Job> for Job {
    type Error = Error;

    fn try_from(job: v1::Job) -> Result<Self> {
        let state = match job.state() {
            v1::JobState::Unspecified => return Err(ReplyError::Missing("job state").into()),
            v1::JobState::Uploading => JobState::Uploading,
            v1::JobState::Queued => JobState::Queued,
            v1::JobState::Running => JobState::Running,
            v1::JobState::Succeeded => JobState::Succeeded,
            v1::JobState::Failed => JobState::Failed,
            v1::JobState::Cancelled => JobState::Cancelled,
        };
        let spec =
            JobSpec::try_from(job.spec.unwrap_or_default()).map_err(ReplyError::Malformed)?;
        Ok(Self {
            id: sanitize_message(&job.id),
            state,
            method: spec.training_config().method,
            signal_count: spec.signal_count(),
            atom_count: spec.training_config().atoms,
            max_iterations: spec.training_config().iterations,
            completed_iterations: job.iterations_done,
            rms: (job.iterations_done > 0).then_some(job.rms),
            failure: (state == JobState::Failed).then(|| sanitize_message(&job.failure)),
            created_at: job.created_at,
            expires_at: (job.expires_at > 0).then_some(job.expires_at),
        })
    }
}

impl Job {
    /// Returns an error if the job failed or was cancelled.
    pub(super) fn check_job_state(&self) -> Result<()> {
        Err(Error::Server(match self.state {
            JobState::Failed => {
                ServerError::Rejected { message: self.failure.clone().unwrap_or_default() }
            }
            JobState::Cancelled => ServerError::JobCancelled { job_id: self.id.clone() },
            _ => return Ok(()),
        }))
    }
}
