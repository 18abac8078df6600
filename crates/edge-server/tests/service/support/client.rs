//! A gRPC client without retries.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full};
use shared::protocol::v1::coding_client::CodingClient;
use shared::protocol::v1::learning_client::LearningClient;
use shared::protocol::v1::{
    self, JobState, compress_request, encode_request, result_part, upload_request,
};
use tonic::codegen::http;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tower::ServiceExt;

use super::{JobResult, TestJob, build_grpc_frame, wait_until};

pub type AuthenticatedChannel = InterceptedService<Channel, BearerTokenInterceptor>;

#[derive(Clone)]
pub struct BearerTokenInterceptor(Option<String>);

impl Interceptor for BearerTokenInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            let value = format!("Bearer {token}").parse().unwrap();
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

#[derive(Clone)]
pub struct TestClient {
    pub channel: AuthenticatedChannel,
}

impl TestClient {
    pub fn new(channel: Channel, token: Option<&str>) -> Self {
        let interceptor = BearerTokenInterceptor(token.map(Into::into));
        Self { channel: InterceptedService::new(channel, interceptor) }
    }

    pub fn connect_plaintext(url: &str) -> Self {
        Self::new(Endpoint::new(url.to_owned()).unwrap().connect_lazy(), None)
    }

    pub fn create_coding_client(&self) -> CodingClient<AuthenticatedChannel> {
        CodingClient::new(self.channel.clone())
    }

    pub fn create_learning_client(&self) -> LearningClient<AuthenticatedChannel> {
        LearningClient::new(self.channel.clone())
    }

    pub async fn get_limits(&self) -> v1::Limits {
        self.create_coding_client().get_limits(v1::GetLimitsRequest {}).await.unwrap().into_inner()
    }

    pub async fn open_encode_stream(
        &self,
        parts: impl Stream<Item = encode_request::Part> + Send + 'static,
    ) -> Result<Streaming<v1::EncodeResponse>, Status> {
        let messages = parts.map(|part| v1::EncodeRequest { part: Some(part) });
        Ok(self.create_coding_client().encode(messages).await?.into_inner())
    }

    pub async fn call_encode_rpc(
        &self,
        parts: Vec<encode_request::Part>,
    ) -> Result<Vec<v1::EncodeResponse>, Status> {
        self.open_encode_stream(stream::iter(parts)).await?.try_collect().await
    }

    pub async fn create_job(&self, job: &TestJob) -> Result<v1::Job, Status> {
        let request = v1::CreateJobRequest {
            id: job.id.clone(),
            spec: Some(job.spec.into()),
            upload_name: job.upload_name.clone(),
        };
        Ok(self.create_learning_client().create_job(request).await?.into_inner())
    }

    pub async fn upload_parts(&self, parts: Vec<upload_request::Part>) -> Result<v1::Job, Status> {
        self.upload_stream(stream::iter(parts)).await
    }

    pub async fn upload_stream(
        &self,
        parts: impl Stream<Item = upload_request::Part> + Send + 'static,
    ) -> Result<v1::Job, Status> {
        let messages = parts.map(|part| v1::UploadRequest { part: Some(part) });
        Ok(self.create_learning_client().upload(messages).await?.into_inner())
    }

    /// Creates `job` if necessary, and uploads and commits the missing rows.
    pub async fn submit_job(&self, job: &TestJob) -> Result<v1::Job, Status> {
        let stored_rows = self.create_job(job).await?.uploaded_rows;
        self.upload_parts(job.build_upload_parts(stored_rows)).await
    }

    pub async fn get_job(&self, job: &TestJob) -> Result<v1::Job, Status> {
        Ok(self.create_learning_client().get_job(job.to_job_ref()).await?.into_inner())
    }

    pub async fn list_job_ids(&self) -> Result<Vec<String>, Status> {
        let response = self.create_learning_client().list_jobs(v1::ListJobsRequest {}).await?;
        Ok(response.into_inner().jobs.into_iter().map(|job| job.id).collect())
    }

    pub async fn watch_job(&self, job: &TestJob) -> Result<Streaming<v1::Job>, Status> {
        Ok(self.create_learning_client().watch_job(job.to_job_ref()).await?.into_inner())
    }

    /// Returns the first `WatchJob` update that satisfies `predicate`, or else the final update.
    pub async fn wait_for_job_update(
        &self,
        job: &TestJob,
        predicate: impl Fn(&v1::Job) -> bool,
    ) -> Result<v1::Job, Status> {
        let mut updates = self.watch_job(job).await?;
        let mut latest = v1::Job::default();
        while let Some(update) = updates.message().await? {
            latest = update;
            if predicate(&latest) {
                break;
            }
        }
        Ok(latest)
    }

    pub async fn wait_for_completion(&self, job: &TestJob) -> Result<v1::Job, Status> {
        self.wait_for_job_update(job, |_| false).await
    }

    pub async fn fetch_result(&self, job: &TestJob) -> Result<JobResult, Status> {
        let mut parts =
            self.create_learning_client().fetch_result(job.to_job_ref()).await?.into_inner();
        let mut result = JobResult::default();
        while let Some(message) = parts.message().await? {
            match message.part.unwrap() {
                result_part::Part::Summary(summary) => result.summary = summary,
                result_part::Part::Atoms(chunk) => result.atoms.extend(chunk),
                result_part::Part::ResidualNorms(chunk) => result.residual_norms.extend(chunk),
            }
        }
        Ok(result)
    }

    pub async fn run_job(&self, job: &TestJob) -> Result<JobResult, Status> {
        self.submit_job(job).await?;
        self.wait_for_completion(job).await?;
        self.fetch_result(job).await
    }

    pub async fn start_training(&self, job: &TestJob) {
        self.submit_job(job).await.unwrap();
        let observed =
            self.wait_for_job_update(job, |observed| observed.iterations_done > 0).await.unwrap();
        assert_eq!(observed.state(), JobState::Running);
    }

    /// Runs `job` to completion, and asserts that the result equals
    /// `job.compute_expected_result()`.
    pub async fn assert_run_matches_solver(&self, job: &TestJob) {
        let result = self.run_job(job).await.unwrap();
        assert!(result == job.compute_expected_result(), "job {}: {:?}", job.id, job.spec);
    }

    /// Polls for the result of `job`, and asserts equality with `job.compute_expected_result()`.
    pub async fn assert_result_matches_solver(&self, job: &TestJob) {
        let result = wait_until(async || self.fetch_result(job).await.ok()).await;
        assert!(result == job.compute_expected_result(), "job {}: {:?}", job.id, job.spec);
    }

    pub async fn cancel_job(&self, job: &TestJob) -> v1::Job {
        self.create_learning_client().cancel_job(job.to_job_ref()).await.unwrap().into_inner()
    }

    pub async fn delete_job(&self, job: &TestJob) {
        self.create_learning_client().delete_job(job.to_job_ref()).await.unwrap();
    }

    pub async fn call_compress_rpc(
        &self,
        parts: Vec<compress_request::Part>,
    ) -> Result<Vec<v1::CompressResponse>, Status> {
        let messages = parts.into_iter().map(|part| v1::CompressRequest { part: Some(part) });
        let response = self.create_coding_client().compress(stream::iter(messages)).await?;
        response.into_inner().try_collect().await
    }

    /// Sends `message` to the RPC at `path`, and returns the gRPC status.
    pub async fn send_message(&self, path: &str, message: &[u8]) -> Result<(), Status> {
        self.send_raw_body(path, build_grpc_frame(message.len(), message)).await
    }

    /// Posts `body`, which may be malformed gRPC, to `path` and returns the call's status.
    pub async fn send_raw_body(&self, path: &str, body: Vec<u8>) -> Result<(), Status> {
        let request = http::Request::post(path)
            .header("content-type", "application/grpc")
            .body(tonic::body::Body::new(Full::new(Bytes::from(body))))
            .unwrap();
        let response = self.channel.clone().oneshot(request).await;
        let (head, body) = response.map_err(|error| Status::from_error(error.into()))?.into_parts();
        let status = match Status::from_header_map(&head.headers) {
            Some(status) => status,
            None => Status::from_header_map(body.collect().await?.trailers().unwrap()).unwrap(),
        };
        if status.code() == Code::Ok { Ok(()) } else { Err(status) }
    }
}
