//! The `CreateJob` and `Upload` calls.

use bytes::Bytes;
use shared::linalg::Real;
use shared::protocol::v1::upload_request::Part;
use shared::protocol::{JobSpec, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use super::jobs::{delete_job, get_job};
use super::watchdog::ProbeResult;
use super::{AttemptError, Client, Job};
use crate::crypto::EncryptedMatrix;
use crate::error::{ConnectionError, Error, Result, ServerError};
use crate::progress::Progress;

/// The maximum number of encrypted chunks queued for sending.
const QUEUE_CAPACITY: usize = 4;
const INTERRUPTED: AttemptError = AttemptError::Transient(ConnectionError::StreamEnded("Upload"));

/// A callback that sends the next rows of an upload.
pub type RowSink<'a, T> = dyn FnMut(EncryptedMatrix<T>) -> Result<(), AttemptError> + 'a;

/// Creates the job `job_id` and uploads its rows, resuming after each connection error.
///
/// Each call of `write_rows` must pass all rows to the `RowSink`, and return the job's sealed
/// metadata. Rows that the server has retained under `upload_name` are not sent again. Fails if the
/// job has already failed or been cancelled when the server confirms the upload.
pub fn submit_job<T: Real>(
    client: &Client,
    job_id: &str,
    spec: JobSpec,
    upload_name: &[u8],
    mut write_rows: impl FnMut(&mut RowSink<T>) -> Result<Vec<u8>, AttemptError>,
) -> Result<()> {
    let mut request = v1::CreateJobRequest {
        id: job_id.into(),
        spec: Some(spec.into()),
        upload_name: Bytes::copy_from_slice(upload_name),
    };
    let mut max_uploaded_rows = 0;
    let mut reused_rows = None;
    let job = client.retry_call(|backoff| {
        // `CreateJob` is idempotent, and its reply gives the progress of an earlier attempt.
        let mut learning = client.create_learning_client();
        let job =
            client.watchdog.wait_for_reply(learning.create_job(request.clone()))??.into_inner();
        if job.state() != v1::JobState::Uploading {
            return Ok(job);
        }
        if job.uploaded_rows > max_uploaded_rows {
            max_uploaded_rows = job.uploaded_rows;
            backoff.reset();
        }
        backoff.suspend_failure_timer(client.retry_timeout)?;
        let is_reused = *reused_rows.get_or_insert(job.uploaded_rows) > 0;
        let resume = v1::UploadResume { id: job_id.into(), first_row: job.uploaded_rows };
        let stream = UploadStream { client, resume, active_call: None };
        match stream.send_rows(spec, &mut write_rows) {
            // `upload_name` depends only on the first partition, so the reused rows may differ.
            Err(AttemptError::Permanent(Error::Server(ServerError::Rejected { message })))
                if is_reused =>
            {
                delete_job(client, job_id)?;
                request.upload_name.clear();
                max_uploaded_rows = 0;
                reused_rows = Some(0);
                Err(AttemptError::Transient(ConnectionError::Transport { message }))
            }
            other => other,
        }
    })?;
    Job::try_from(job)?.check_job_state()
}

type UploadTask = AbortOnDropHandle<Result<Response<v1::Job>, Status>>;

/// An `Upload` stream that is opened by the first `send_part`, so that it cannot time out while the
/// rows before `resume.first_row` are hashed.
struct UploadStream<'a> {
    client: &'a Client,
    resume: v1::UploadResume,
    active_call: Option<(mpsc::Sender<v1::UploadRequest>, UploadTask)>,
}

impl UploadStream<'_> {
    /// Sends the rows starting at `resume.first_row`, and commits with the hash of all rows.
    fn send_rows<T: Real>(
        mut self,
        spec: JobSpec,
        write_rows: &mut impl FnMut(&mut RowSink<T>) -> Result<Vec<u8>, AttemptError>,
    ) -> Result<v1::Job, AttemptError> {
        let mut completed = 0;
        let total = spec.count_upload_rows();
        let mut hasher = blake3::Hasher::new();
        let sealed_metadata = write_rows(&mut |chunk| {
            hasher.update(chunk.as_ref());
            let skipped_rows = self.resume.first_row.saturating_sub(completed) as usize;
            completed += chunk.row_count() as u64;
            if completed > self.resume.first_row {
                let unsent =
                    Bytes::from_owner(chunk).slice(skipped_rows * spec.compute_row_bytes()..);
                self.send_part(Part::Rows(unsent))?;
            }
            self.client.observer().report_progress(Progress::Uploading { completed, total });
            Ok(())
        })?;
        self.send_part(Part::Commit(v1::UploadCommit {
            rows: completed,
            hash: Bytes::copy_from_slice(hasher.finalize().as_bytes()),
            sealed_note: sealed_metadata.into(),
        }))?;
        self.finish()
    }

    fn send_part(&mut self, part: Part) -> Result<(), AttemptError> {
        let watchdog = &self.client.watchdog;
        let (requests, transfer) = self.active_call.get_or_insert_with(|| {
            let (requests, outgoing) = mpsc::channel(QUEUE_CAPACITY);
            let resume = v1::UploadRequest { part: Some(Part::Resume(self.resume.clone())) };
            requests.try_send(resume).ok();
            let mut learning = self.client.create_learning_client();
            let call = async move { learning.upload(ReceiverStream::new(outgoing)).await };
            (requests, AbortOnDropHandle::new(watchdog.runtime.spawn(call)))
        });
        let send = async {
            tokio::select! {
                Ok(()) = requests.send(v1::UploadRequest { part: Some(part) }) => Ok(()),
                ended = transfer => match ended {
                    Ok(Err(status)) => Err(status.into()),
                    _ => Err(INTERRUPTED),
                },
            }
        };
        let probe =
            async |service| get_job(service, &self.resume.id).await.map(|_| ProbeResult::Alive);
        watchdog.wait_for_computation(send, probe)?
    }

    /// Waits for the reply to the commit, which follows the server's flush of the whole upload.
    fn finish(self) -> Result<v1::Job, AttemptError> {
        let (_, transfer) = self.active_call.ok_or(INTERRUPTED)?;
        let reply = async { Ok(transfer.await.map_err(|_| INTERRUPTED)??.into_inner()) };
        let probe = async |service| {
            let job = get_job(service, &self.resume.id).await?;
            Ok(match job.state() {
                v1::JobState::Uploading => ProbeResult::Alive,
                _ => ProbeResult::Complete(Ok::<_, AttemptError>(job)),
            })
        };
        let job = self.client.watchdog.wait_for_computation(reply, probe)??;
        if job.state() == v1::JobState::Uploading { Err(INTERRUPTED) } else { Ok(job) }
    }
}
