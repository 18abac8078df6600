use std::fs;
use std::path::Path;

use edge_server::Limits;
use edge_server::auth::{BearerToken, CertificateStore, TokenStore};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use shared::protocol::v1::JobState;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::support::{
    InProcessServer, RpcMethod, TestClient, TestJob, add_token, assert_rpc_error,
    build_small_encode_request, list_rpc_methods,
};

struct TlsTestServer {
    inner: InProcessServer,
    tokens: TokenStore,
}

impl TlsTestServer {
    async fn start(limits: Limits) -> Self {
        let directory = tempfile::tempdir().unwrap();
        CertificateStore::from_data_dir(directory.path())
            .generate_certificates(&["edge.test".into()])
            .unwrap();
        let tokens = TokenStore::from_data_dir(directory.path());
        Self { inner: InProcessServer::start_in_directory(directory, limits).await, tokens }
    }

    fn create_channel(&self, trusted_data_dir: &Path, host: &str) -> Channel {
        let authority =
            fs::read(CertificateStore::from_data_dir(trusted_data_dir).get_ca_path()).unwrap();
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
        let endpoint = Endpoint::from_shared(self.inner.url.clone()).unwrap();
        endpoint.tls_config(tls.domain_name(host)).unwrap().connect_lazy()
    }

    fn create_client(&self, token: Option<&str>) -> TestClient {
        TestClient::new(self.create_channel(self.inner.directory.path(), "edge.test"), token)
    }

    fn issue_token(&self, tenant: &str) -> String {
        add_token(self.inner.directory.path(), tenant)
    }

    fn revoke_all_tokens(&self) {
        for record in self.tokens.list_tokens().unwrap() {
            self.tokens.revoke_token(&record).unwrap();
        }
    }
}

async fn list_services(client: &TestClient) -> Result<Vec<String>, Status> {
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests = stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
    let mut reflection = ServerReflectionClient::new(client.channel.clone());
    let response =
        reflection.server_reflection_info(requests).await?.into_inner().message().await?;
    let Some(MessageResponse::ListServicesResponse(list)) = response.unwrap().message_response
    else {
        panic!("expected a ListServicesResponse");
    };
    Ok(list.service.into_iter().map(|service| service.name).collect())
}

/// Sends one empty message to every RPC except the health check, and returns the statuses.
async fn call_every_rpc(client: &TestClient) -> Vec<Result<(), Status>> {
    let reflection = ["v1", "v1alpha"]
        .map(|version| format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"));
    let paths = list_rpc_methods().into_iter().map(|rpc| rpc.path).chain(reflection);
    stream::iter(paths).then(async |path| client.send_message(&path, &[]).await).collect().await
}

#[tokio::test]
async fn every_rpc_requires_valid_token() {
    let server = TlsTestServer::start(Limits::default()).await;
    let token = server.issue_token("north");
    for result in call_every_rpc(&server.create_client(Some(&token))).await {
        let is_handler_error = |status: Status| status.code() == Code::InvalidArgument;
        assert!(result.clone().err().is_none_or(is_handler_error), "{result:?}");
    }
    let token_entry =
        fs::read_dir(server.inner.directory.path().join("tokens")).unwrap().next().unwrap();
    let hash = token_entry.unwrap().file_name().into_string().unwrap();

    let assert_all_rejected = async |token: Option<&str>, expected_message| {
        for result in call_every_rpc(&server.create_client(token)).await {
            assert_rpc_error(result, Code::Unauthenticated, expected_message);
        }
    };
    assert_all_rejected(None, "requires a token").await;
    for invalid_token in ["", "wrong", &token[..token.len() - 1], &hash, "../tls/hosts"] {
        assert_all_rejected(Some(invalid_token), "invalid or has been revoked").await;
    }
    server.revoke_all_tokens();
    assert_all_rejected(Some(&token), "invalid or has been revoked").await;
    assert_all_rejected(None, "requires a token").await;
}

#[tokio::test]
async fn auth_stays_enabled_after_token_directory_is_removed() {
    let directory = tempfile::tempdir().unwrap();
    TokenStore::from_data_dir(directory.path())
        .add_token(&BearerToken::new_random().unwrap(), &"north".parse().unwrap())
        .unwrap();
    let server = InProcessServer::start_in_directory(directory, Limits::default()).await;
    fs::remove_dir_all(server.directory.path().join("tokens")).unwrap();
    let result = server.create_client().list_job_ids().await;
    assert_rpc_error(result, Code::Unauthenticated, "requires a token");
}

#[tokio::test]
async fn token_revocation_terminates_open_streams() {
    let server = TlsTestServer::start(Limits::default()).await;
    let job = TestJob::new_long_running(1);
    let client = server.create_client(Some(&server.issue_token("north")));
    client.start_training(&job).await;
    let updates = client.watch_job(&job).await.unwrap();
    let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
    let parts =
        stream::iter(build_small_encode_request()).chain(UnboundedReceiverStream::new(receiver));
    let mut replies = client.open_encode_stream(parts).await.unwrap();
    replies.message().await.unwrap();

    server.revoke_all_tokens();
    sender.send(build_small_encode_request().remove(2)).unwrap();
    assert_rpc_error(replies.message().await, Code::Unauthenticated, "revoked");
    assert_rpc_error(updates.try_collect::<Vec<_>>().await, Code::Unauthenticated, "revoked");
}

#[tokio::test]
async fn tenant_cannot_access_jobs_of_another_tenant() {
    let server = TlsTestServer::start(Limits::default()).await;
    let [north, second_north, south] = ["north", "north", "south"]
        .map(|tenant| server.create_client(Some(&server.issue_token(tenant))));
    let job = TestJob { upload_name: "rows".into(), ..TestJob::new_small(1) }
        .with_spec(|spec| spec.keep_upload = true);
    north.run_job(&job).await.unwrap();

    for RpcMethod { path, request_type } in list_rpc_methods() {
        let result = match request_type.as_str() {
            "JobRef" => south.send_message(&path, &job.to_job_ref().encode_to_vec()).await,
            "UploadRequest" => south.upload_parts(job.build_upload_parts(0)).await.map(drop),
            // The assertions after this loop cover `ListJobs` and `CreateJob`.
            "ListJobsRequest" | "CreateJobRequest" => continue,
            _ if path.starts_with("/sparseveil.v1.Coding/") => continue,
            _ => panic!("{path} is stateful and needs a tenant isolation check in this test"),
        };
        assert_rpc_error(result, Code::NotFound, "no such job");
    }
    assert!(south.list_job_ids().await.unwrap().is_empty());
    // Job ids and upload names are scoped to their tenant.
    let south_job = south.create_job(&job).await.unwrap();
    assert_eq!((south_job.state(), south_job.uploaded_rows), (JobState::Uploading, 0));
    south.delete_job(&job).await;
    assert!(second_north.fetch_result(&job).await.unwrap() == job.compute_expected_result());
}

#[tokio::test]
async fn tenant_backlog_does_not_block_another_tenant() {
    let server = TlsTestServer::start(Limits {
        max_running_jobs: 1.try_into().unwrap(),
        ..Limits::default()
    })
    .await;
    let [north, south] =
        ["north", "south"].map(|tenant| server.create_client(Some(&server.issue_token(tenant))));
    north.start_training(&TestJob::new_long_running(1)).await;
    north.submit_job(&TestJob::new_long_running(2)).await.unwrap();
    south.submit_job(&TestJob::new_small(3)).await.unwrap();
    north.cancel_job(&TestJob::new_long_running(1)).await;
    let job = south.wait_for_completion(&TestJob::new_small(3)).await.unwrap();
    assert_eq!(job.state(), JobState::Succeeded);
}

#[tokio::test]
async fn every_rpc_fails_without_trusted_tls() {
    let server = TlsTestServer::start(Limits::default()).await;
    let token = server.issue_token("north");
    let other_data_dir = tempfile::tempdir().unwrap();
    CertificateStore::from_data_dir(other_data_dir.path())
        .generate_certificates(&["edge.test".into()])
        .unwrap();
    let plaintext = Endpoint::from_shared(server.inner.url.replace("https", "http")).unwrap();

    for (channel, cause) in [
        (server.create_channel(other_data_dir.path(), "edge.test"), "InvalidCertificate"),
        (server.create_channel(server.inner.directory.path(), "other.test"), "NotValidForName"),
        (plaintext.connect_lazy(), ""),
    ] {
        for result in call_every_rpc(&TestClient::new(channel, Some(&token))).await {
            let status = result.unwrap_err();
            assert!(format!("{status:?}").contains(cause), "{status:?}");
        }
    }
    server.create_client(Some(&token)).list_job_ids().await.unwrap();
}

#[tokio::test]
async fn health_check_needs_no_token_and_reflection_lists_services() {
    let server = TlsTestServer::start(Limits::default()).await;
    let listed =
        list_services(&server.create_client(Some(&server.issue_token("north")))).await.unwrap();
    let mut health = HealthClient::new(server.create_client(None).channel);
    for service in ["sparseveil.v1.Coding", "sparseveil.v1.Learning"].map(String::from) {
        assert!(listed.contains(&service));
        let response = health.check(HealthCheckRequest { service }).await.unwrap().into_inner();
        assert_eq!(response.status(), ServingStatus::Serving);
    }
}
