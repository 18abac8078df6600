//! Tests the server with more idle connections than its file descriptor limit.

use std::net::TcpStream;
use std::time::Duration;

use tonic::Code;

use crate::support::{ServerProcess, TestJob, assert_rpc_error, read_log, wait_until};

fn open_idle_connections(server: &ServerProcess) -> Vec<TcpStream> {
    let address = server.url.strip_prefix("http://").unwrap();
    (0..80).map(|_| TcpStream::connect(address).unwrap()).collect()
}

#[tokio::test]
async fn jobs_and_uploads_recover_from_descriptor_exhaustion() {
    let directory = tempfile::tempdir().unwrap();
    let limits = [("RUNNING_JOBS", "1"), ("CHECKPOINT_SECONDS", "3600")];
    let server = ServerProcess::start_with_prelude("ulimit -n 64", directory.path(), &limits);
    let wait_for_log = async |expected_message| {
        wait_until(async || read_log(directory.path()).find(expected_message)).await
    };
    let long_job = TestJob::new_long_running(1);
    let queued_job = TestJob::new_small(2);
    let uploading_job = TestJob::new_small(3);
    let client = server.create_client();
    client.start_training(&long_job).await;
    client.submit_job(&queued_job).await.unwrap();
    client.create_job(&uploading_job).await.unwrap();

    let idle = open_idle_connections(&server);
    wait_for_log("failed to accept a connection").await;
    assert_rpc_error(
        client.submit_job(&uploading_job).await,
        Code::Unavailable,
        "too many open files",
    );
    client.cancel_job(&long_job).await;
    wait_for_log("waiting for a file descriptor").await;
    drop(idle);
    client.wait_for_completion(&queued_job).await.unwrap();
    for job in [queued_job, uploading_job] {
        let result = wait_until(async || client.run_job(&job).await.ok()).await;
        assert!(result == job.compute_expected_result());
    }
}

#[tokio::test]
async fn server_raises_soft_descriptor_limit() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start_with_prelude("ulimit -Sn 64", directory.path(), &[]);
    let _idle = open_idle_connections(&server);
    let client = server.create_client();
    let job = TestJob::new_small(1);
    let result = tokio::time::timeout(Duration::from_secs(120), client.run_job(&job)).await;
    assert!(result.unwrap().unwrap() == job.compute_expected_result());
}
