use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use serde::Deserialize;

pub const MIB: u64 = 1 << 20;

/// Resource limits and timeouts: the `[limits]` table of the configuration file.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The memory budget of all calls and jobs in MiB, or `None` for 80 % of the process's limit.
    pub memory_mib: Option<NonZeroU32>,
    /// The maximum size of one job's upload, in MiB.
    pub upload_mib: u32,
    /// The maximum total size of one tenant's uploads and results, in MiB.
    pub tenant_mib: u32,
    /// The maximum number of concurrent calls.
    #[serde(rename = "calls")]
    pub max_calls: NonZeroU16,
    /// The maximum number of jobs that train concurrently.
    #[serde(rename = "running_jobs")]
    pub max_running_jobs: NonZeroU16,
    /// The maximum number of unfinished jobs per tenant.
    #[serde(rename = "open_jobs")]
    pub max_open_jobs: NonZeroU16,
    /// The timeout for a connection's first call and for a call's first data frame, in seconds.
    pub first_message_seconds: NonZeroU32,
    /// The time slice after which a waiting tenant may preempt another tenant, in seconds.
    pub time_slice_seconds: NonZeroU32,
    /// The timeout for a client to send or receive one message, in seconds.
    #[serde(rename = "stall_seconds")]
    pub idle_timeout_seconds: NonZeroU32,
    /// The timeout for a worker or its server to acknowledge an HTTP/2 ping, in seconds.
    #[serde(rename = "worker_silence_seconds")]
    pub heartbeat_timeout_seconds: NonZeroU32,
    /// The minimum interval between a job's checkpoints, in seconds.
    pub checkpoint_seconds: u32,
    /// The timeout for calls and jobs to stop after a shutdown signal, in seconds.
    pub drain_seconds: u32,
    /// The retention period of an uncommitted upload after the latest received row, in seconds.
    pub upload_expiry_seconds: NonZeroU32,
    /// The retention period of a succeeded, failed or cancelled job, in seconds.
    pub result_expiry_seconds: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        const DAY_SECONDS: u32 = 24 * 60 * 60;
        const {
            Self {
                memory_mib: None,
                upload_mib: 64 << 10,
                tenant_mib: 256 << 10,
                max_calls: NonZeroU16::new(256).unwrap(),
                max_running_jobs: NonZeroU16::new(4).unwrap(),
                max_open_jobs: NonZeroU16::new(256).unwrap(),
                first_message_seconds: NonZeroU32::new(10).unwrap(),
                time_slice_seconds: NonZeroU32::new(30).unwrap(),
                idle_timeout_seconds: NonZeroU32::new(300).unwrap(),
                heartbeat_timeout_seconds: NonZeroU32::new(10).unwrap(),
                checkpoint_seconds: 2,
                drain_seconds: 20,
                upload_expiry_seconds: NonZeroU32::new(DAY_SECONDS).unwrap(),
                result_expiry_seconds: NonZeroU32::new(7 * DAY_SECONDS).unwrap(),
            }
        }
    }
}

impl Limits {
    pub(crate) fn get_max_upload_bytes(&self) -> u64 {
        u64::from(self.upload_mib) * MIB
    }

    pub(crate) fn get_max_tenant_bytes(&self) -> u64 {
        u64::from(self.tenant_mib) * MIB
    }
}

pub fn seconds_to_duration(seconds: impl Into<u32>) -> Duration {
    Duration::from_secs(seconds.into().into())
}
