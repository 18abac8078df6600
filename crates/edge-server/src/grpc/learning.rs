use std::sync::Arc;

use shared::protocol::JobSpec;
use shared::protocol::v1::learning_server::Learning;
use shared::protocol::v1::{self, JobRef, ResultPart, UploadRequest, result_part, upload_request};
use tonic::{Request, Response, Streaming};

use super::admission::RequestContext;
use super::streams::{
    RequestStream, ResponseStream, RpcResult, run_until_shutdown, spawn_response_stream,
};
use crate::blocking::run_blocking_task;
use crate::error::{RequestError, Result, ServiceError};
use crate::jobs::{Job, JobRegistry, ResultReader, UploadSession};
use crate::storage::{JobId, JobProgress};

pub struct LearningService {
    pub jobs: Arc<JobRegistry>,
}

#[tonic::async_trait]
impl Learning for LearningService {
    type WatchJobStream = ResponseStream<v1::Job>;
    type FetchResultStream = ResponseStream<ResultPart>;

    async fn create_job(&self, request: Request<v1::CreateJobRequest>) -> RpcResult<v1::Job> {
        let (RequestContext { call, credential, .. }, request) =
            RequestContext::split_request(request)?;
        let id = parse_job_id(&request.id)?;
        let spec =
            JobSpec::try_from(request.spec.unwrap_or_default()).map_err(ServiceError::from)?;
        let upload_name = request.upload_name.into();
        let jobs = self.jobs.clone();
        let create_job = move || {
            let has_other_tenant = || credential.has_other_tenant(call.tenant());
            jobs.create_job(call.tenant().clone(), id, spec, upload_name, has_other_tenant)
        };
        Ok(build_job_response(&*run_blocking_task(create_job).await?))
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> RpcResult<v1::Job> {
        let (context, messages) = RequestContext::split_request(request)?;
        let upload = self.receive_upload(&context, RequestStream::new(context.clone(), messages));
        run_until_shutdown(&context.call.resources.drain_token, upload).await
    }

    async fn get_job(&self, request: Request<JobRef>) -> RpcResult<v1::Job> {
        Ok(build_job_response(&self.find_requested_job(request)?.1))
    }

    async fn watch_job(&self, request: Request<JobRef>) -> RpcResult<Self::WatchJobStream> {
        let (context, job) = self.find_requested_job(request)?;
        context.readmit_as_watcher().await?;
        Ok(spawn_response_stream(context, |responses| async move {
            let mut updates = job.watch_progress();
            let send_updates = async {
                loop {
                    let progress = updates.borrow_and_update().clone();
                    responses.send_response(build_job_message(&job, &progress)).await?;
                    if progress.has_ended() || updates.changed().await.is_err() {
                        return Ok(());
                    }
                }
            };
            run_until_shutdown(&job.resources.drain_token, send_updates).await
        }))
    }

    async fn fetch_result(&self, request: Request<JobRef>) -> RpcResult<Self::FetchResultStream> {
        use result_part::Part;
        let (context, job) = self.find_requested_job(request)?;
        let (summary, reader) = run_blocking_task(move || ResultReader::open(&job)).await?;
        Ok(spawn_response_stream(context, |responses| async move {
            let send_part = |part| responses.send_response(ResultPart { part: Some(part) });
            let read_chunk = |range| {
                let reader = reader.clone();
                run_blocking_task(move || reader.read_chunk(range))
            };
            send_part(Part::Summary(summary)).await?;
            for range in reader.iter_atom_chunks() {
                send_part(Part::Atoms(read_chunk(range).await?)).await?;
            }
            for range in reader.iter_norm_chunks() {
                send_part(Part::ResidualNorms(read_chunk(range).await?)).await?;
            }
            Ok(())
        }))
    }

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> RpcResult<v1::ListJobsResponse> {
        let (context, _) = RequestContext::split_request(request)?;
        let jobs = self.jobs.list_tenant_jobs(context.call.tenant());
        let jobs = jobs.iter().map(|job| build_job_message(job, &job.progress())).collect();
        Ok(Response::new(v1::ListJobsResponse { jobs }))
    }

    async fn cancel_job(&self, request: Request<JobRef>) -> RpcResult<v1::Job> {
        let (_, job) = self.find_requested_job(request)?;
        let cancel_job = move || {
            job.mark_job_cancelled();
            Ok(build_job_response(&job))
        };
        Ok(run_blocking_task(cancel_job).await?)
    }

    async fn delete_job(&self, request: Request<JobRef>) -> RpcResult<v1::DeleteJobResponse> {
        let (_, job) = self.find_requested_job(request)?;
        let jobs = self.jobs.clone();
        run_blocking_task(move || jobs.delete_job(&job)).await?;
        Ok(Response::new(v1::DeleteJobResponse {}))
    }
}

impl LearningService {
    async fn receive_upload(
        &self,
        context: &RequestContext,
        mut requests: RequestStream<UploadRequest>,
    ) -> RpcResult<v1::Job> {
        use upload_request::Part;
        let Some(UploadRequest { part: Some(Part::Resume(resume)) }) =
            requests.receive_request().await?
        else {
            return Err(RequestError::UploadOrder.into());
        };
        let job = self.jobs.find_job(context.call.tenant(), &parse_job_id(&resume.id)?)?;
        let mut session = UploadSession::resume_at_row(job.clone(), resume.first_row)?;
        while let Some(message) = requests.receive_request().await? {
            match message.part {
                Some(Part::Rows(chunk)) => {
                    let append_chunk = move || session.append_chunk(&chunk).map(|()| session);
                    session = run_blocking_task(append_chunk).await?;
                }
                Some(Part::Commit(commit)) => {
                    let scheduler = self.jobs.scheduler.clone();
                    run_blocking_task(move || session.commit_rows(&commit, &scheduler)).await?;
                    break;
                }
                _ => return Err(RequestError::UploadOrder.into()),
            }
        }
        Ok(build_job_response(&job))
    }

    fn find_requested_job(&self, request: Request<JobRef>) -> Result<(RequestContext, Arc<Job>)> {
        let (context, JobRef { id }) = RequestContext::split_request(request)?;
        let job = self.jobs.find_job(context.call.tenant(), &parse_job_id(&id)?)?;
        Ok((context, job))
    }
}

/// Parses `text` as a job id, and records the id in the call's log span.
fn parse_job_id(text: &str) -> Result<JobId> {
    let id = text.parse()?;
    tracing::Span::current().record("job", text);
    Ok(id)
}

fn build_job_response(job: &Job) -> Response<v1::Job> {
    Response::new(build_job_message(job, &job.progress()))
}

fn build_job_message(job: &Job, progress: &JobProgress) -> v1::Job {
    v1::Job {
        id: job.record.id.to_string(),
        spec: Some(job.record.spec.into()),
        state: progress.state.into(),
        uploaded_rows: progress.uploaded_row_count,
        iterations_done: progress.iteration_count,
        rms: progress.rms,
        failure: progress.failure_message.clone(),
        created_at: job.record.created_at,
        expires_at: progress.expires_at.unwrap_or_default(),
    }
}
