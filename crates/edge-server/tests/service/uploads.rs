use std::fs;

use bytes::Bytes;
use edge_server::{EmbeddedServer, Limits};
use futures_util::{StreamExt, stream};
use shared::protocol::v1::upload_request::Part;
use shared::protocol::v1::{self, JobState};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use crate::support::{InProcessServer, TestClient, TestJob, assert_rpc_error, wait_until};

#[tokio::test]
async fn upload_resumes_and_completes_only_on_commit() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let job = TestJob::new_small(1);
    client.create_job(&job).await.unwrap();

    // This stream simulates a half-open connection by staying open while the next upload starts.
    let hanging = stream::iter([job.build_resume_part(0), job.build_rows_part(0, 250)])
        .chain(stream::pending());
    let other = server.create_client();
    let _hanging = tokio::spawn(async move { other.upload_stream(hanging).await });
    wait_until(async || (client.get_job(&job).await.unwrap().uploaded_rows == 250).then_some(()))
        .await;
    let result = client.upload_parts(job.build_upload_parts(251)).await;
    assert_rpc_error(result, Code::Unavailable, "missing or corrupted");

    let uncommitted = client
        .upload_parts(vec![job.build_resume_part(200), job.build_rows_part(200, 600)])
        .await
        .unwrap();
    assert_eq!((uncommitted.state(), uncommitted.uploaded_rows), (JobState::Uploading, 600));
    client.assert_run_matches_solver(&job).await;
    // The response to a commit may be lost, so a commit must be idempotent.
    assert_eq!(
        client.upload_parts(job.build_upload_parts(0)).await.unwrap().state(),
        JobState::Succeeded
    );
    assert_eq!(server.list_job_files(), ["1.result"]);
}

#[tokio::test]
async fn upload_rejects_malformed_requests_without_failing_job() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let job = TestJob::new_small(1);
    let result = client.upload_parts(job.build_upload_parts(0)).await;
    assert_rpc_error(result, Code::NotFound, "no such job");
    client.create_job(&job).await.unwrap();
    let Part::Commit(valid) = job.build_commit_part() else { unreachable!() };
    let build_upload_with =
        |commit| vec![job.build_resume_part(0), job.build_rows_part(0, 600), Part::Commit(commit)];
    let oversized_metadata = vec![0; (1 << 20) + 1].into();

    for (parts, expected_message) in [
        (build_upload_with(v1::UploadCommit { hash: Bytes::new(), ..valid.clone() }), "its hash"),
        (
            build_upload_with(v1::UploadCommit { hash: vec![7; 32].into(), ..valid.clone() }),
            "its hash",
        ),
        (vec![], "one resume"),
        (vec![job.build_rows_part(0, 1)], "one resume"),
        (vec![job.build_resume_part(0), job.build_resume_part(0)], "one resume"),
        (vec![job.build_resume_part(0), Part::Rows(vec![0; 65].into())], "65 bytes"),
        (
            vec![job.build_resume_part(0), job.build_rows_part(0, 10), job.build_commit_part()],
            "10 were sent",
        ),
        (
            vec![job.build_resume_part(0), job.build_rows_part(0, 600), job.build_rows_part(0, 1)],
            "more than the 600 announced rows",
        ),
        (build_upload_with(v1::UploadCommit { rows: 599, ..valid.clone() }), "599 committed"),
        (
            build_upload_with(v1::UploadCommit {
                sealed_note: oversized_metadata,
                ..valid.clone()
            }),
            "sealed_note must be at most",
        ),
    ] {
        assert_rpc_error(client.upload_parts(parts).await, Code::InvalidArgument, expected_message);
    }
    client.assert_run_matches_solver(&job).await;
}

#[tokio::test]
async fn upload_restarts_when_stored_rows_are_corrupted() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let job = TestJob::new_small(1);
    client.create_job(&job).await.unwrap();
    client
        .upload_parts(vec![job.build_resume_part(0), Part::Rows(vec![0; 64 * 100].into())])
        .await
        .unwrap();
    assert_rpc_error(client.submit_job(&job).await, Code::Unavailable, "missing or corrupted");
    assert_eq!(client.get_job(&job).await.unwrap().uploaded_rows, 0);
    client.assert_run_matches_solver(&job).await;
}

#[tokio::test]
async fn retained_upload_is_reused_after_original_job_is_deleted() {
    let socket_server = InProcessServer::start(Limits::default()).await;
    let embedded = EmbeddedServer::start(None).unwrap();
    let first = TestJob { upload_name: "rows".into(), ..TestJob::new_small(1) }
        .with_spec(|spec| spec.keep_upload = true);
    let build_reusing_job = |job_number: u64| {
        let job = TestJob { id: format!("{job_number:032x}"), ..first.clone() };
        job.with_spec(|spec| (spec.atoms, spec.keep_upload) = (20, false))
    };
    for client in [
        socket_server.create_client(),
        TestClient::new(embedded.open_channel().await.unwrap(), None),
    ] {
        let get_stored_rows =
            async |job: &TestJob| client.create_job(job).await.unwrap().uploaded_rows;
        client.run_job(&first).await.unwrap();
        assert_eq!(
            get_stored_rows(&TestJob { upload_name: "other".into(), ..build_reusing_job(2) }).await,
            0
        );
        assert_eq!(
            get_stored_rows(&build_reusing_job(3).with_spec(|spec| spec.signals = 599)).await,
            0
        );

        // Different rows with the same upload name must not modify the retained upload.
        let mismatched_job = TestJob { rows: TestJob::new_small(9).rows, ..build_reusing_job(4) };
        assert_rpc_error(
            client.submit_job(&mismatched_job).await,
            Code::Unavailable,
            "missing or corrupted",
        );
        client.assert_run_matches_solver(&mismatched_job).await;

        assert_eq!(get_stored_rows(&build_reusing_job(5)).await, 600);
        client.delete_job(&first).await;
        client.assert_run_matches_solver(&build_reusing_job(5)).await;
        assert_eq!(get_stored_rows(&build_reusing_job(6)).await, 0);
    }
    assert_eq!(socket_server.list_job_files(), ["4.result", "5.result"]);
}

#[tokio::test]
async fn new_job_reuses_interrupted_upload_but_not_active_upload() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let first = TestJob { upload_name: "rows".into(), ..TestJob::new_small(1) };
    let copy_job = |job_number: u64| TestJob { id: format!("{job_number:032x}"), ..first.clone() };
    let get_stored_rows = async |job: &TestJob| client.create_job(job).await.unwrap().uploaded_rows;
    client.create_job(&first).await.unwrap();

    let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
    let parts = stream::iter([first.build_resume_part(0), first.build_rows_part(0, 250)]);
    let active_upload = client.upload_stream(parts.chain(UnboundedReceiverStream::new(receiver)));
    let concurrent_creation = async {
        wait_until(async || (get_stored_rows(&first).await == 250).then_some(())).await;
        assert_eq!(get_stored_rows(&copy_job(2)).await, 0);
        drop(sender);
    };
    tokio::join!(active_upload, concurrent_creation).0.unwrap();

    assert_eq!((get_stored_rows(&copy_job(3)).await, get_stored_rows(&first).await), (250, 0));
    for job in [copy_job(3), first.clone()] {
        client.assert_run_matches_solver(&job).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn full_disk_fails_only_affected_job() {
    let server =
        InProcessServer::start(Limits { checkpoint_seconds: 0, ..Limits::default() }).await;
    let client = server.create_client();
    let completed_job = TestJob::new_small(1);
    let failing_job = TestJob::new_small(2);
    let uploading_job = TestJob::new_small(3);
    client.run_job(&completed_job).await.unwrap();
    client.create_job(&failing_job).await.unwrap();
    client.create_job(&uploading_job).await.unwrap();
    client
        .upload_parts(vec![
            uploading_job.build_resume_part(0),
            uploading_job.build_rows_part(0, 100),
        ])
        .await
        .unwrap();

    // Every write to `/dev/full` fails with ENOSPC.
    let upload = server.directory.path().join("jobs/2.upload");
    std::os::unix::fs::symlink("/dev/full", &upload).unwrap();
    assert_rpc_error(
        client.submit_job(&failing_job).await,
        Code::ResourceExhausted,
        "disk is full",
    );
    let failed = client.get_job(&failing_job).await.unwrap();
    assert!(failed.state() == JobState::Failed && failed.failure.contains("disk is full"));
    assert!(fs::symlink_metadata(upload).is_err());

    assert!(
        client.fetch_result(&completed_job).await.unwrap()
            == completed_job.compute_expected_result()
    );
    client.assert_run_matches_solver(&uploading_job).await;
}
