//! The calls that list, watch, cancel and delete jobs.

use std::time::Duration;

use shared::protocol::v1;
use shared::protocol::v1::learning_client::LearningClient;
use tonic::{Code, Status};

use super::connection::GrpcService;
use super::watchdog::ProbeResult;
use super::{AttemptError, Client, Job, JobState};
use crate::error::{ConnectionError, Error, Result};
use crate::progress::Progress;

/// The maximum retry timeout of `delete_finished_job`.
const CLEANUP_RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(2);

pub fn list_jobs(client: &Client) -> Result<Vec<Job>> {
    let call = async || client.create_learning_client().list_jobs(v1::ListJobsRequest {}).await;
    client.call_unary(call)?.jobs.into_iter().map(Job::try_from).collect()
}

pub fn cancel_job(client: &Client, job_id: &str) -> Result<Job> {
    let call = async || client.create_learning_client().cancel_job(create_job_ref(job_id)).await;
    client.call_unary(call)?.try_into()
}

pub fn delete_job(client: &Client, job_id: &str) -> Result<()> {
    delete_job_with_timeout(client, job_id, client.retry_timeout)
}

/// Deletes a job whose model is saved. An error is only logged, since the job later expires.
pub fn delete_finished_job(client: &Client, job_id: &str) {
    match delete_job_with_timeout(client, job_id, client.retry_timeout.min(CLEANUP_RETRY_TIMEOUT)) {
        Ok(()) => {}
        Err(Error::Cancelled) => try_delete_job(client, job_id),
        Err(error) => tracing::warn!(job = job_id, %error, "the finished job was not deleted"),
    }
}

fn delete_job_with_timeout(client: &Client, job_id: &str, retry_timeout: Duration) -> Result<()> {
    let mut attempt_count = 0_u64;
    client.retry_call_with_timeout(retry_timeout, |_| {
        attempt_count += 1;
        let mut learning = client.create_learning_client();
        match client.watchdog.wait_for_reply(learning.delete_job(create_job_ref(job_id)))? {
            // An earlier attempt succeeded, and its reply was lost.
            Err(status) if status.code() == Code::NotFound && attempt_count > 1 => Ok(()),
            reply => Ok(reply.map(drop)?),
        }
    })
}

/// Makes one attempt to delete a job, even after cancellation. Errors are ignored, since the job
/// later expires.
pub fn try_delete_job(client: &Client, job_id: &str) {
    client.watchdog.runtime.block_on(async {
        let mut learning = client.create_learning_client();
        tokio::time::timeout(BEST_EFFORT_TIMEOUT, learning.delete_job(create_job_ref(job_id)))
            .await
            .ok()
    });
}

/// Reports the progress of the job `job_id` until the job terminates. Returns an error if the job
/// failed or was cancelled. `sample_scale` converts the reported RMS error to input units.
pub fn watch_job(client: &Client, job_id: &str, sample_scale: f64) -> Result<Job> {
    let watchdog = &client.watchdog;
    client.retry_call(|backoff| {
        let mut learning = client.create_learning_client();
        let response = watchdog.wait_for_reply(learning.watch_job(create_job_ref(job_id)))??;
        let mut updates = response.into_inner();
        let probe = async |service| {
            use v1::JobState::{Cancelled, Failed, Succeeded};
            let job = get_job(service, job_id).await?;
            Ok(match job.state() {
                Succeeded | Failed | Cancelled => ProbeResult::Complete(Ok(Some(job))),
                _ => ProbeResult::Alive,
            })
        };
        while let Some(update) = watchdog.wait_for_computation(updates.message(), probe)?? {
            backoff.reset();
            let job = Job::try_from(update)?;
            client.observer().report_progress(Progress::Training {
                completed: job.completed_iterations.into(),
                total: job.max_iterations as u64,
                rms: job.rms.unwrap_or_default() * sample_scale,
            });
            job.check_job_state()?;
            if job.state == JobState::Succeeded {
                return Ok(job);
            }
        }
        Err(AttemptError::Transient(ConnectionError::StreamEnded("WatchJob")))
    })
}

pub(super) async fn get_job(service: GrpcService, job_id: &str) -> Result<v1::Job, Status> {
    Ok(LearningClient::new(service).get_job(create_job_ref(job_id)).await?.into_inner())
}

pub(super) fn create_job_ref(job_id: &str) -> v1::JobRef {
    v1::JobRef { id: job_id.into() }
}
