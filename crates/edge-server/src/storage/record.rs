use std::fmt::{self, Display};
use std::str::FromStr;

use shared::protocol::JobSpec;
pub use shared::protocol::v1::JobState;

use crate::auth::Tenant;
use crate::error::RequestError;

/// A job's client-chosen identifier, which is unique within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobId(String);

impl FromStr for JobId {
    type Err = RequestError;

    fn from_str(id: &str) -> Result<Self, RequestError> {
        if id.len() == 32 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
            return Ok(Self(id.into()));
        }
        Err(RequestError::InvalidJobId)
    }
}

impl Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The immutable attributes of a job.
#[derive(Clone, Debug)]
pub struct JobRecord {
    /// The job's sequence number, which is used in file names so that no path contains client
    /// input.
    pub sequence_number: i64,
    pub tenant: Tenant,
    pub id: JobId,
    pub spec: JobSpec,
    pub upload_name: Vec<u8>,
    pub created_at: i64,
}

/// The mutable attributes of a job. Times are Unix seconds.
#[derive(Clone, Debug, Default)]
pub struct JobProgress {
    pub state: JobState,
    /// Whether the upload is complete and its hash has been verified.
    pub is_committed: bool,
    /// The number of stored rows, which is derived from the upload file's size at startup.
    pub uploaded_row_count: u64,
    pub iteration_count: u32,
    pub rms: f64,
    pub failure_message: String,
    pub expires_at: Option<i64>,
}

impl JobProgress {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, JobState::Succeeded | JobState::Failed | JobState::Cancelled)
    }
}
