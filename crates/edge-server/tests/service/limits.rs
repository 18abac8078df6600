use edge_server::{EmbeddedServer, Limits};
use futures_util::{StreamExt, TryStreamExt, stream};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::protocol::v1::{self, encode_request};
use shared::protocol::{MAX_ATOMS, MAX_MESSAGE_BYTES, MAX_SIGNAL_LENGTH};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use crate::support::{
    InProcessServer, RpcMethod, ServerProcess, TestClient, TestJob, assert_rpc_error,
    build_grpc_frame, build_small_encode_request, list_rpc_methods,
};

fn build_sized_job(job_number: u64, signal_count: u64) -> TestJob {
    TestJob::new_small(job_number).with_spec(|spec| spec.signals = signal_count)
}

#[tokio::test]
async fn create_job_rejects_job_exceeding_limits() {
    let limits = Limits {
        memory_mib: 128.try_into().ok(),
        upload_mib: 1,
        tenant_mib: 2,
        ..Limits::default()
    };
    let server = InProcessServer::start(limits).await;
    let client = server.create_client();
    let reported = client.get_limits().await;
    assert_eq!((reported.memory_bytes, reported.upload_bytes), (128 << 20, 1 << 20));

    let assert_rejected = async |job, expected_message| {
        assert_rpc_error(client.create_job(&job).await, Code::ResourceExhausted, expected_message)
    };
    assert_rejected(
        build_sized_job(1, 1 << 40),
        "use the online method, or train on a sample of the signals",
    )
    .await;
    assert_rejected(build_sized_job(1, 16385), "2 MiB of upload").await;
    client.create_job(&build_sized_job(1, 15000)).await.unwrap();
    client.create_job(&build_sized_job(2, 15000)).await.unwrap();
    assert_rejected(build_sized_job(3, 15000), "delete old jobs").await;
    client.delete_job(&build_sized_job(1, 0)).await;
    client.create_job(&build_sized_job(3, 15000)).await.unwrap();
    assert!(server.list_job_files().is_empty());
}

#[tokio::test]
async fn create_job_rejects_job_exceeding_disk_space() {
    let limits = Limits { upload_mib: u32::MAX, tenant_mib: u32::MAX, ..Limits::default() };
    let server = InProcessServer::start(limits).await;
    let job = build_sized_job(1, 1 << 38)
        .with_spec(|spec| (spec.length, spec.method) = (1024, v1::Method::Online.into()));
    let result = server.create_client().create_job(&job).await;
    assert_rpc_error(result, Code::ResourceExhausted, "disk is full");
}

#[tokio::test]
async fn create_job_rejects_job_exceeding_job_count_limit() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start(directory.path(), &[]);
    server.create_client().create_job(&TestJob::new_small(1)).await.unwrap();
    server.create_client().cancel_job(&TestJob::new_small(1)).await;
    drop(server);
    let copy_job = "
        WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < 10000)
        INSERT INTO jobs SELECT n, tenant, printf('%032x', n), spec, upload_name, created_at,
            state, committed, iterations, rms, failure, expires_at FROM copies, jobs";
    let database = rusqlite::Connection::open(directory.path().join("jobs/jobs.sqlite")).unwrap();
    database.execute_batch(copy_job).unwrap();
    drop(database);

    let server = ServerProcess::start(directory.path(), &[]);
    let client = server.create_client();
    let job = TestJob::new_small(10_001);
    let result = client.create_job(&job).await;
    let metadata = result.as_ref().unwrap_err().metadata();
    assert_eq!(metadata.get("sparseveil-limit").unwrap(), "stored-jobs");
    assert_rpc_error(result, Code::ResourceExhausted, "10000 jobs; delete old jobs");
    client.delete_job(&TestJob::new_small(7)).await;
    client.create_job(&job).await.unwrap();
}

#[tokio::test]
async fn embedded_server_suggests_tmpdir_when_job_exceeds_disk_space() {
    let server = EmbeddedServer::start(Some(1)).unwrap();
    let client = TestClient::new(server.open_channel().await.unwrap(), None);
    let job = build_sized_job(1, 1 << 38).with_spec(|spec| {
        spec.length = 1024;
        spec.method = v1::Method::Online.into();
    });
    let directory = std::env::temp_dir();
    let expected = format!("{}: not enough free space; set TMPDIR", directory.display());
    assert_rpc_error(client.create_job(&job).await, Code::ResourceExhausted, &expected);
}

#[tokio::test]
async fn server_returns_unavailable_at_concurrency_limits() {
    let one = 1.try_into().unwrap();
    let server =
        InProcessServer::start(Limits { max_calls: one, max_open_jobs: one, ..Limits::default() })
            .await;
    let client = server.create_client();
    client.create_job(&TestJob::new_small(1)).await.unwrap();
    let result = client.create_job(&TestJob::new_small(2)).await;
    assert_rpc_error(result, Code::Unavailable, "unfinished jobs");

    // A watcher does not occupy a call slot; a coding call does.
    let _watching = client.watch_job(&TestJob::new_small(1)).await.unwrap();
    let (sender, receiver) = tokio::sync::mpsc::channel(1);
    let parts = stream::iter(build_small_encode_request()).chain(ReceiverStream::new(receiver));
    let open_call = client.open_encode_stream(parts).await.unwrap();
    let result = server.create_client().call_encode_rpc(build_small_encode_request()).await;
    assert_rpc_error(result, Code::Unavailable, "busy");
    drop(sender);
    assert_eq!(open_call.count().await, 1);
    client.cancel_job(&TestJob::new_small(1)).await;
    client.create_job(&TestJob::new_small(2)).await.unwrap();
}

#[tokio::test]
async fn idle_stream_times_out_and_retains_uploaded_rows() {
    let limits = Limits { idle_timeout_seconds: 1.try_into().unwrap(), ..Limits::default() };
    let server = InProcessServer::start(limits).await;
    let client = server.create_client();
    let job = TestJob::new_small(1);
    client.create_job(&job).await.unwrap();
    let rows = stream::iter([job.build_resume_part(0), job.build_rows_part(0, 50)])
        .chain(stream::pending());
    let call_idle_encode = async |message_count| {
        let parts =
            stream::iter(build_small_encode_request()).take(message_count).chain(stream::pending());
        client.open_encode_stream(parts).await?.try_collect::<Vec<_>>().await
    };
    let (upload, before_start, after_start) =
        tokio::join!(client.upload_stream(rows), call_idle_encode(0), call_idle_encode(3));
    assert_rpc_error(upload, Code::Unavailable, "idle timeout");
    assert_rpc_error(before_start, Code::Unavailable, "idle timeout");
    assert_rpc_error(after_start, Code::Unavailable, "idle timeout");
    assert_eq!(client.get_job(&job).await.unwrap().uploaded_rows, 50);
}

#[tokio::test]
async fn server_rejects_oversized_and_malformed_requests_within_memory_limit() {
    let directory = tempfile::tempdir().unwrap();
    let limits = [("MEMORY_MIB", "128")];
    let server = ServerProcess::start_with_prelude("ulimit -d 524288", directory.path(), &limits);
    let client = server.create_client();

    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for RpcMethod { path, .. } in list_rpc_methods() {
        let get_error_code =
            async |body| client.send_raw_body(&path, body).await.unwrap_err().code();
        let oversized_frame = build_grpc_frame(u32::MAX as usize, b"x");
        assert_eq!(get_error_code(oversized_frame).await, Code::OutOfRange, "{path}");
        let truncated_frame = build_grpc_frame(100, b"truncated");
        assert_eq!(get_error_code(truncated_frame).await, Code::Internal, "{path}");
        // Random bytes can decode as a request with only unknown fields, which some RPCs accept.
        let accepts_empty_request = client.send_message(&path, &[]).await.is_ok();
        for _ in 0..30 {
            let random_bytes: Vec<u8> =
                (0..rng.random_range(0..40)).map(|_| rng.random()).collect();
            match client.send_message(&path, &random_bytes).await.map_err(|status| status.code()) {
                Ok(()) => assert!(accepts_empty_request, "{path}"),
                Err(code) => {
                    assert!(matches!(code, Code::Internal | Code::InvalidArgument), "{path}")
                }
            }
        }
    }
    let result = client.send_message("/sparseveil.v1.Coding/Nothing", &[]).await;
    assert_rpc_error(result, Code::Unimplemented, "");

    let mut oversized = build_small_encode_request();
    oversized.push(encode_request::Part::Signals(vec![0; MAX_MESSAGE_BYTES].into()));
    assert_rpc_error(client.call_encode_rpc(oversized).await, Code::OutOfRange, "too large");
    let encode_request::Part::Start(start) = build_small_encode_request()[0] else {
        unreachable!()
    };
    let largest =
        v1::EncodeStart { length: MAX_SIGNAL_LENGTH as u32, atoms: MAX_ATOMS as u32, ..start };
    let largest = vec![encode_request::Part::Start(largest)];
    assert_rpc_error(client.call_encode_rpc(largest).await, Code::ResourceExhausted, "fewer atoms");

    // The concurrent calls exceed the memory budget, so each returns `Ok` or `Code::Unavailable`.
    let mut large_request = build_small_encode_request();
    large_request.extend(vec![
        encode_request::Part::Signals(
            vec![60; MAX_MESSAGE_BYTES - 32].into()
        );
        3
    ]);
    let calls = (0..48)
        .map(|_| async { server.create_client().call_encode_rpc(large_request.clone()).await });
    let results = futures_util::future::join_all(calls).await;
    assert!(results.iter().any(Result::is_err));
    for result in results.into_iter().filter(Result::is_err) {
        assert_rpc_error(result, Code::Unavailable, "try again");
    }

    server.wait_for_metric("reserved_memory_bytes", 0.0).await;
    assert_eq!(client.call_encode_rpc(large_request).await.unwrap().len(), 4);
    #[cfg(target_os = "linux")]
    assert!(server.read_peak_memory_mib() < 128 + 32, "{} MiB", server.read_peak_memory_mib());
}
