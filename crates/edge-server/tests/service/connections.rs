//! Tests the timeout and eviction of connections and calls that send no first message.

use std::time::Duration;

use edge_server::Limits;
use edge_server::auth::CertificateStore;
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::support::{
    InProcessServer, ServerProcess, TestClient, add_token, assert_rpc_error,
    build_small_encode_request, read_log, wait_until,
};

/// Test timeout, which is below the default `limits.stall_seconds` and the keepalive timeout.
const HANG_TIMEOUT: Duration = Duration::from_secs(100);

async fn open_idle_connection(url: &str) -> TcpStream {
    TcpStream::connect(url.split_once("://").unwrap().1).await.unwrap()
}

#[tokio::test]
async fn first_message_timeout_closes_only_unstarted_connections_and_calls() {
    for has_tls in [false, true] {
        let directory = TempDir::new().unwrap();
        let certificates = CertificateStore::from_data_dir(directory.path());
        if has_tls {
            certificates.generate_certificates(&[]).unwrap();
        }
        let limits = Limits { first_message_seconds: 2.try_into().unwrap(), ..Limits::default() };
        let server = InProcessServer::start_in_directory(directory, limits).await;
        let mut endpoint = Endpoint::from_shared(server.url.clone()).unwrap();
        if has_tls {
            let authority =
                Certificate::from_pem(std::fs::read(certificates.get_ca_path()).unwrap());
            endpoint =
                endpoint.tls_config(ClientTlsConfig::new().ca_certificate(authority)).unwrap();
        }
        let client = TestClient::new(endpoint.connect_lazy(), None);
        let parts = stream::iter(build_small_encode_request());
        let (close_sender, close_receiver) = tokio::sync::oneshot::channel::<()>();
        let started_call =
            client.open_encode_stream(parts.chain(stream::pending()).take_until(close_receiver));
        let started_call = started_call.await.unwrap();

        let mut connection = open_idle_connection(&server.url).await;
        let mut coding = client.create_coding_client();
        let idle_calls = async {
            tokio::join!(
                async {
                    client.open_encode_stream(stream::pending()).await?.message().await.map(drop)
                },
                async {
                    coding.compress(stream::pending()).await?.into_inner().message().await.map(drop)
                },
                async { client.upload_stream(stream::pending()).await.map(drop) },
            )
        };
        for result in <[_; 3]>::from(timeout(HANG_TIMEOUT, idle_calls).await.unwrap()) {
            assert_rpc_error(result, Code::Unavailable, "idle timeout");
        }
        timeout(HANG_TIMEOUT, connection.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
        drop(close_sender);
        assert_eq!(started_call.try_collect::<Vec<_>>().await.unwrap().len(), 1);
    }
}

#[tokio::test]
async fn idle_connection_does_not_delay_shutdown() {
    let directory = TempDir::new().unwrap();
    let limits = [("FIRST_MESSAGE_SECONDS", "3600"), ("DRAIN_SECONDS", "3600")];
    let mut server = ServerProcess::start(directory.path(), &limits);
    let _connection = open_idle_connection(&server.url).await;
    server.create_client().list_job_ids().await.unwrap();
    server.send_sigterm();
    assert!(server.wait_for_exit().await.success());
}

#[tokio::test]
async fn idle_connections_on_every_descriptor_do_not_block_another_tenant() {
    let directory = TempDir::new().unwrap();
    let north_token = add_token(directory.path(), "north");
    let south_token = add_token(directory.path(), "south");
    let server = ServerProcess::start_with_prelude("ulimit -n 64", directory.path(), &[]);
    let mut north_clients = Vec::new();
    while !read_log(directory.path()).contains("failed to accept") {
        assert!(north_clients.len() < 64);
        let client = server.connect_with_token(&north_token);
        timeout(HANG_TIMEOUT, client.list_job_ids()).await.unwrap().ok();
        north_clients.push(client);
    }
    let south = server.connect_with_token(&south_token);
    wait_until(async || south.call_encode_rpc(build_small_encode_request()).await.ok()).await;
}
