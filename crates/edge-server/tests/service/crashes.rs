//! Tests that jobs resume after the server process is killed or drained.

use std::fs;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::learn::{Method, Settings};
use shared::protocol::v1::JobState;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use crate::support::{
    ServerProcess, TestJob, assert_rpc_error, build_small_encode_request, list_job_files, read_log,
    wait_until,
};

#[tokio::test]
async fn results_are_identical_after_repeated_sigkill() {
    let directory = tempfile::tempdir().unwrap();
    let start_server = || ServerProcess::start(directory.path(), &[("CHECKPOINT_SECONDS", "0")]);
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut server = start_server();

    // Each SIGKILL is triggered by job progress, so that the test does not depend on machine speed.
    for (job_number, method) in
        (1..).zip([Method::Ksvd, Method::Mod, Method::ApproxKsvd, Method::Online])
    {
        let settings = Settings { method, iterations: 60, ..TestJob::create_training_settings() };
        let job = TestJob::new::<f64>(job_number, 8000, settings);
        let rows = [rng.random_range(1..4000), rng.random_range(4000..8000), 8000];
        let iterations = [rng.random_range(1..30), rng.random_range(30..=60)];
        let kill_points =
            rows.map(|rows| (rows, 0)).into_iter().chain(iterations.map(|count| (8000, count)));
        for (rows, iterations) in kill_points {
            let client = server.create_client();
            let stored_rows = client.create_job(&job).await.unwrap().uploaded_rows;
            let throttled_parts =
                stream::iter(job.build_upload_parts(stored_rows)).then(async |part| {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    part
                });
            let uploader = client.clone();
            let upload = tokio::spawn(async move { uploader.upload_stream(throttled_parts).await });
            let observed = client.wait_for_job_update(&job, |observed| {
                observed.uploaded_rows >= rows && observed.iterations_done >= iterations
            });
            let observed = observed.await.unwrap();
            std::thread::sleep(Duration::from_micros(rng.random_range(0..3000)));
            drop(server);
            upload.abort();
            server = start_server();
            let recovered = server.create_client().get_job(&job).await.unwrap();
            assert!(recovered.uploaded_rows >= observed.uploaded_rows);
        }
        server.create_client().assert_run_matches_solver(&job).await;
    }
    assert_eq!(list_job_files(directory.path()), ["1.result", "2.result", "3.result", "4.result"]);
}

#[tokio::test]
async fn restart_removes_orphaned_files_and_ignores_corrupted_checkpoint() {
    let directory = tempfile::tempdir().unwrap();
    let truncated_job = TestJob::new_small(1);
    let completed_job = TestJob::new_small(2);
    let running_job = TestJob::new_long_running(3);
    let server = ServerProcess::start(directory.path(), &[]);
    let client = server.create_client();
    client.create_job(&truncated_job).await.unwrap();
    client.run_job(&completed_job).await.unwrap();
    client.start_training(&running_job).await;
    drop(server);

    let jobs = directory.path().join("jobs");
    fs::write(jobs.join("1.upload"), &truncated_job.rows[..64 * 10 + 7]).unwrap();
    for file_name in ["2.upload", "3.checkpoint", "4.upload"] {
        fs::write(jobs.join(file_name), "invalid").unwrap();
    }
    let server = ServerProcess::start(directory.path(), &[]);
    let client = server.create_client();
    client.start_training(&running_job).await;
    client.delete_job(&running_job).await;
    assert_eq!(client.get_job(&truncated_job).await.unwrap().uploaded_rows, 10);
    client.assert_run_matches_solver(&truncated_job).await;
    assert!(
        client.fetch_result(&completed_job).await.unwrap()
            == completed_job.compute_expected_result()
    );
    wait_until(async || {
        (list_job_files(directory.path()) == ["1.result", "2.result"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn drain_completes_calls_and_checkpoints_jobs() {
    let directory = tempfile::tempdir().unwrap();
    let limits = [("CHECKPOINT_SECONDS", "3600"), ("DRAIN_SECONDS", "3600")];
    let mut server = ServerProcess::start(directory.path(), &limits);
    let job = TestJob::new_long_running(1);
    let client = server.create_client();
    client.start_training(&job).await;
    let updates = client.watch_job(&job).await.unwrap();
    let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
    let parts =
        stream::iter(build_small_encode_request()).chain(UnboundedReceiverStream::new(receiver));
    let replies = client.open_encode_stream(parts).await.unwrap();

    server.send_sigterm();
    assert_rpc_error(updates.try_collect::<Vec<_>>().await, Code::Unavailable, "shutting down");
    sender.send(build_small_encode_request().remove(2)).unwrap();
    drop(sender);
    assert_eq!(replies.try_collect::<Vec<_>>().await.unwrap().len(), 2);
    assert!(server.wait_for_exit().await.success());

    let server = ServerProcess::start(directory.path(), &limits);
    let resumed = server
        .create_client()
        .wait_for_job_update(&job, |observed| observed.iterations_done > 0)
        .await
        .unwrap();
    assert_eq!(resumed.state(), JobState::Running);
    let read_logged_iterations = |event: &str| -> Vec<u64> {
        let lines = read_log(directory.path());
        let lines =
            lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let is_job_event =
            |line: &serde_json::Value| line["message"] == event && line["span"]["id"] == job.id;
        lines.filter(is_job_event).map(|line| line["iteration"].as_u64().unwrap()).collect()
    };
    assert_eq!(read_logged_iterations("training"), [0, read_logged_iterations("paused")[0]]);
}

#[tokio::test]
async fn drain_timeout_aborts_open_stream() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = ServerProcess::start(directory.path(), &[("DRAIN_SECONDS", "1")]);
    let parts = stream::iter(build_small_encode_request()).chain(stream::pending());
    let replies = server.create_client().open_encode_stream(parts).await.unwrap();
    server.send_sigterm();
    assert!(server.wait_for_exit().await.success());
    assert!(
        replies.try_collect::<Vec<_>>().await.is_err(),
        "an aborted stream must end with an error"
    );
}
