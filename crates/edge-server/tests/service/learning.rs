use edge_server::{EmbeddedServer, Limits};
use futures_util::{StreamExt, TryStreamExt};
use shared::learn::{Method, Settings};
use shared::protocol::v1::{self, JobState};
use tonic::Code;

use crate::support::{
    InProcessServer, TestClient, TestJob, assert_rpc_error, build_small_encode_request, wait_until,
};

#[tokio::test]
async fn job_result_matches_solver_for_every_method() {
    let socket_server = InProcessServer::start(Limits::default()).await;
    let embedded = EmbeddedServer::start(Some(1)).unwrap();
    let with_method = |method| Settings { method, ..TestJob::create_training_settings() };
    let converging = Settings {
        iterations: 500,
        convergence: Some(0.01),
        ..TestJob::create_training_settings()
    };
    let jobs = [
        TestJob::new::<f32>(1, 1200, with_method(Method::Ksvd)),
        TestJob::new::<f64>(2, 1200, with_method(Method::Mod)),
        TestJob::new::<f64>(3, 1200, with_method(Method::ApproxKsvd)),
        TestJob::new::<f32>(4, 1200, with_method(Method::Online)),
        TestJob::new::<f32>(5, 1200, converging),
        TestJob::new_small(6).with_spec(|spec| (spec.has_start, spec.signals) = (true, 600 - 24)),
        TestJob::new::<f64>(
            7,
            24,
            Settings { iterations: 0, ..TestJob::create_training_settings() },
        )
        .with_spec(|spec| (spec.has_start, spec.signals) = (true, 0)),
    ];
    for client in [
        socket_server.create_client(),
        TestClient::new(embedded.open_channel().await.unwrap(), None),
    ] {
        for job in &jobs {
            client.assert_run_matches_solver(job).await;
        }
        assert_eq!(
            client.list_job_ids().await.unwrap(),
            jobs.each_ref().map(|job| job.id.as_str())
        );
    }
}

#[tokio::test]
async fn out_of_core_job_matches_solver() {
    let limits = Limits { memory_mib: 64.try_into().ok(), ..Limits::default() };
    let server = InProcessServer::start(limits).await;
    let settings =
        Settings { method: Method::Online, iterations: 1, ..TestJob::create_training_settings() };
    let job = TestJob::new::<f64>(1, 530_000, settings);
    assert!(job.spec.compute_upload_bytes() > 64 << 20);
    server.create_client().assert_run_matches_solver(&job).await;
}

#[tokio::test]
async fn watch_job_streams_progress_until_completion() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let job = TestJob::new_small(1);
    client.create_job(&job).await.unwrap();
    let mut updates = client.watch_job(&job).await.unwrap();
    assert_eq!(updates.message().await.unwrap().unwrap().state(), JobState::Uploading);
    assert_rpc_error(client.fetch_result(&job).await, Code::FailedPrecondition, "not finished");
    client.submit_job(&job).await.unwrap();

    let observed: Vec<v1::Job> = updates.try_collect().await.unwrap();
    assert!(observed.is_sorted_by_key(|job| (job.state, job.uploaded_rows, job.iterations_done)));
    let last = observed.last().unwrap();
    assert_eq!((last.state(), last.iterations_done), (JobState::Succeeded, 4));
    assert_eq!(last.rms, job.compute_expected_result().summary.history[3].rms);
    assert!(last.expires_at - last.created_at >= 7 * 24 * 3600);
    assert_eq!(server.list_job_files(), ["1.result"]);
}

#[tokio::test]
async fn create_job_is_idempotent() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let job = TestJob::new_small(1);
    assert_eq!(client.create_job(&job).await.unwrap(), client.create_job(&job).await.unwrap());
    assert_eq!(client.list_job_ids().await.unwrap().len(), 1);
    let other = job.clone().with_spec(|spec| spec.seed = 9);
    assert_rpc_error(client.create_job(&other).await, Code::FailedPrecondition, "different job");
    for id in ["", "../../tokens", &"A".repeat(32), &"a".repeat(33)] {
        let job = TestJob { id: id.into(), ..job.clone() };
        assert_rpc_error(client.create_job(&job).await, Code::InvalidArgument, "32 lowercase hex");
    }
}

#[tokio::test]
async fn job_fails_on_non_finite_or_all_zero_signals() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let mut non_finite = TestJob::new_small(1).rows.to_vec();
    non_finite[64 * 599..][..4].copy_from_slice(&f32::INFINITY.to_le_bytes());
    for (job_number, rows, expected_message) in
        [(1, non_finite, "row 600, column 1"), (2, vec![0; 64 * 600], "learn")]
    {
        let job = TestJob { rows: rows.into(), ..TestJob::new_small(job_number) };
        assert_rpc_error(client.run_job(&job).await, Code::FailedPrecondition, expected_message);
        let failed = client.get_job(&job).await.unwrap();
        assert!(failed.state() == JobState::Failed && failed.failure.contains(expected_message));
    }
    assert!(server.list_job_files().is_empty());
}

#[tokio::test]
async fn cancel_and_delete_release_job_slot_and_files() {
    let limits = Limits {
        max_running_jobs: 1.try_into().unwrap(),
        checkpoint_seconds: 0,
        ..Limits::default()
    };
    let server = InProcessServer::start(limits).await;
    let client = server.create_client();
    let first = TestJob::new_long_running(1);
    let second = TestJob::new_long_running(2);
    let third = TestJob::new_small(3);
    client.start_training(&first).await;
    client.submit_job(&second).await.unwrap();
    assert_eq!(client.call_encode_rpc(build_small_encode_request()).await.unwrap().len(), 1);
    assert_eq!(client.get_job(&second).await.unwrap().state(), JobState::Queued);

    assert_eq!(client.cancel_job(&first).await.state(), JobState::Cancelled);
    assert_rpc_error(client.fetch_result(&first).await, Code::FailedPrecondition, "cancelled");
    client.start_training(&second).await;
    let updates = client.watch_job(&second).await.unwrap();
    client.delete_job(&second).await;
    let last = updates.collect::<Vec<_>>().await.pop().unwrap().unwrap();
    assert_eq!(last.state(), JobState::Cancelled);
    assert_rpc_error(client.get_job(&second).await, Code::NotFound, "no such job");

    client.run_job(&third).await.unwrap();
    assert_eq!(client.cancel_job(&third).await.state(), JobState::Succeeded);
    assert_eq!(client.list_job_ids().await.unwrap(), [first.id, third.id]);
    wait_until(async || (server.list_job_files() == ["3.result"]).then_some(())).await;
}

#[tokio::test]
async fn results_and_abandoned_uploads_expire() {
    let one_second = 1.try_into().unwrap();
    let limits = Limits {
        result_expiry_seconds: one_second,
        upload_expiry_seconds: one_second,
        ..Limits::default()
    };
    let server = InProcessServer::start(limits).await;
    let client = server.create_client();
    let retained = TestJob::new_small(1).with_spec(|spec| spec.keep_upload = true);
    let abandoned = TestJob::new_small(2);
    let running = TestJob::new_long_running(3);
    client.start_training(&running).await;
    client.submit_job(&retained).await.unwrap();
    client.create_job(&abandoned).await.unwrap();
    client
        .upload_parts(vec![abandoned.build_resume_part(0), abandoned.build_rows_part(0, 10)])
        .await
        .unwrap();
    wait_until(async || {
        (client.list_job_ids().await.unwrap() == [running.id.as_str()]).then_some(())
    })
    .await;
    let file_names = server.list_job_files();
    assert!(file_names.iter().all(|name| name.starts_with("1.")), "{file_names:?}");
}

#[tokio::test]
async fn embedded_server_shuts_down_on_drop() {
    let embedded = EmbeddedServer::start(Some(1)).unwrap();
    let client = TestClient::new(embedded.open_channel().await.unwrap(), None);
    let job = TestJob::new_long_running(1);
    client.start_training(&job).await;
    let updates = client.watch_job(&job).await.unwrap();
    drop(embedded);
    assert_rpc_error(updates.try_collect::<Vec<_>>().await, Code::Unavailable, "shutting down");
    let result = client.call_encode_rpc(build_small_encode_request()).await;
    assert_rpc_error(result, Code::Unavailable, "shutting down");
}
