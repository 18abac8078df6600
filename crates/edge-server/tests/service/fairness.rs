//! Tests that tenant `south` is served while tenant `north` exhausts each kind of resource.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use shared::protocol::v1::{self, JobState, compress_request, encode_request};
use shared::protocol::{MAX_ATOMS, MAX_SIGNAL_LENGTH};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::{Code, Status};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;

use crate::support::{
    ServerProcess, TestClient, TestJob, add_token, assert_rpc_error, build_signals_part,
    build_small_encode_request, generate_random_matrix, read_log, wait_until,
};

/// Timeouts of one hour, so that only preemption can free resources during a test.
const NO_TIMEOUTS: [(&str, &str); 2] =
    [("FIRST_MESSAGE_SECONDS", "3600"), ("STALL_SECONDS", "3600")];

struct TwoTenantServer {
    process: ServerProcess,
    north_token: String,
    south_client: TestClient,
    directory: TempDir,
}

impl TwoTenantServer {
    fn start(limits: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let north_token = add_token(directory.path(), "north");
        let south_token = add_token(directory.path(), "south");
        let process = ServerProcess::start(directory.path(), &[&NO_TIMEOUTS, limits].concat());
        let south_client = process.connect_with_token(&south_token);
        Self { process, north_token, south_client, directory }
    }

    /// Returns a client of tenant `north` with its own connection.
    fn connect_north_tenant(&self) -> TestClient {
        self.process.connect_with_token(&self.north_token)
    }

    async fn assert_south_is_served(&self) {
        let replies =
            self.south_client.call_encode_rpc(build_small_encode_request()).await.unwrap();
        assert_eq!(replies.len(), 1);
        let job = TestJob::new_small(99);
        self.south_client.submit_job(&job).await.unwrap();
        self.south_client.assert_result_matches_solver(&job).await;
    }
}

async fn wait_for_state(client: &TestClient, job: &TestJob, state: JobState) {
    wait_until(async || (client.get_job(job).await.unwrap().state() == state).then_some(())).await;
}

type CallStatusStream = BoxStream<'static, Result<(), Status>>;

/// Opens a `Compress` call if `is_compress`, or else an `Encode` call, and sends only `start`.
async fn send_start_message(
    client: TestClient,
    is_compress: bool,
    signal_length: usize,
    atom_count: usize,
) -> CallStatusStream {
    let [signal_length, atoms] = [signal_length as u32, atom_count as u32];
    let call = if is_compress {
        let start = v1::CompressStart { length: signal_length, atoms, ..Default::default() };
        let request = v1::CompressRequest { part: Some(compress_request::Part::Start(start)) };
        let requests = stream::iter([request]).chain(stream::pending());
        let call = client.create_coding_client().compress(requests).await;
        call.map(|replies| replies.into_inner().map_ok(drop).boxed())
    } else {
        let encode_request::Part::Start(start) = build_small_encode_request()[0] else {
            unreachable!()
        };
        let start =
            encode_request::Part::Start(v1::EncodeStart { length: signal_length, atoms, ..start });
        let call = client.open_encode_stream(stream::iter([start]).chain(stream::pending())).await;
        call.map(|replies| replies.map_ok(drop).boxed())
    };
    call.unwrap_or_else(|status| stream::iter([Err(status)]).boxed())
}

#[tokio::test]
async fn idle_streams_in_every_call_slot_do_not_block_another_tenant() {
    let server = TwoTenantServer::start(&[("MEMORY_MIB", "2560")]);
    let north = server.connect_north_tenant();
    let mut streams = Vec::new();
    for _ in 0..256 {
        streams.push(north.open_encode_stream(stream::pending()).await.unwrap());
    }
    assert_eq!(server.process.get_metric("open_calls"), Some(256.0));
    assert_rpc_error(server.connect_north_tenant().list_job_ids().await, Code::Unavailable, "busy");
    server.assert_south_is_served().await;
    assert_rpc_error(streams[255].message().await, Code::Unavailable, "another tenant");
}

#[tokio::test]
async fn calls_reserving_all_memory_do_not_block_another_tenant() {
    for is_compress in [false, true] {
        let server = TwoTenantServer::start(&[("MEMORY_MIB", "8192")]);
        let mut calls = Vec::new();
        // Calls of decreasing size reserve memory until less than `CALL_BUFFER_BYTES` is free.
        for (length, atom_count) in
            [(MAX_SIGNAL_LENGTH, MAX_ATOMS), (512, 4096), (64, 1024), (8, 16)]
        {
            for _ in 0..10 {
                let client = server.connect_north_tenant();
                calls.push(send_start_message(client, is_compress, length, atom_count).await);
            }
        }
        let north = server.connect_north_tenant();
        let mut idle_streams = Vec::new();
        while let Ok(stream) = north.open_encode_stream(stream::pending()).await
            && idle_streams.len() < 200
        {
            idle_streams.push(stream);
        }
        assert_rpc_error(
            server.connect_north_tenant().list_job_ids().await,
            Code::Unavailable,
            "busy",
        );
        server.assert_south_is_served().await;
    }
}

/// Starts a server, and opens calls of tenant `north` that reserve the entire memory budget.
async fn start_server_with_exhausted_memory(
    time_slice_seconds: &str,
) -> (TwoTenantServer, CallStatusStream) {
    let reserve_memory = async |memory_mib: &str| {
        let limits = [("MEMORY_MIB", memory_mib), ("TIME_SLICE_SECONDS", time_slice_seconds)];
        let server = TwoTenantServer::start(&limits);
        let call = send_start_message(server.connect_north_tenant(), false, 512, 4096).await;
        let get_reserved = || server.process.get_metric("reserved_memory_bytes");
        let bytes = wait_until(async || get_reserved().filter(|&bytes| bytes > 0.0)).await;
        (server, call, (bytes as u64).div_ceil(1 << 20))
    };
    let (_, _, call_mib) = reserve_memory("2048").await;
    // The minimum budget for the call is `call_mib + 8` MiB. `second_call` reserves the last 8 MiB.
    let (server, call, _) = reserve_memory(&(call_mib + 8).to_string()).await;
    let second_call =
        server.connect_north_tenant().open_encode_stream(stream::pending()).await.unwrap();
    (server, stream::select(call, second_call.map_ok(drop)).boxed())
}

#[tokio::test]
async fn buffer_only_call_does_not_preempt() {
    let (server, _calls) = start_server_with_exhausted_memory("3600").await;
    let reserved_bytes = server.process.get_metric("reserved_memory_bytes");
    for _ in 0..3 {
        server.south_client.list_job_ids().await.unwrap();
    }
    assert_eq!(server.process.get_metric("reserved_memory_bytes"), reserved_bytes);
}

#[tokio::test]
async fn call_preempts_another_tenant_after_time_slice() {
    let (server, mut calls) = start_server_with_exhausted_memory("2").await;
    let replies = server.south_client.call_encode_rpc(build_small_encode_request()).await.unwrap();
    assert_eq!(replies.len(), 1);
    assert_rpc_error(calls.try_next().await, Code::Unavailable, "another tenant");
}

#[tokio::test]
async fn slow_readers_uploads_and_reflection_streams_are_preempted() {
    let server = TwoTenantServer::start(&[("CALLS", "4")]);
    let north = server.connect_north_tenant();
    let mut uploads = Vec::new();
    for job_number in [1, 2] {
        let job = TestJob::new_small(job_number);
        north.create_job(&job).await.unwrap();
        let parts = stream::iter([job.build_resume_part(0), job.build_rows_part(0, 10)])
            .chain(stream::pending());
        let uploader = north.clone();
        uploads.push(tokio::spawn(async move { uploader.upload_stream(parts).await }));
        server.process.wait_for_metric("uploaded_bytes_total", 640.0 * job_number as f64).await;
    }
    let chunks =
        stream::repeat(build_signals_part(&generate_random_matrix::<f32>(32768, 8, 1))).take(64);
    let slow_reader = server.connect_north_tenant();
    let parts = stream::iter(build_small_encode_request()).chain(chunks);
    let _unread = slow_reader.open_encode_stream(parts).await.unwrap();
    let mut reflection = ServerReflectionClient::new(north.channel.clone());
    let _reflection = reflection.server_reflection_info(stream::pending()).await.unwrap();
    assert_rpc_error(north.list_job_ids().await, Code::Unavailable, "busy");

    // Each new tenant's stream preempts the newest call of `north`, until `north` has its fair
    // share.
    let mut other_streams = Vec::new();
    for tenant in ["west", "east"] {
        let client = server.process.connect_with_token(&add_token(server.directory.path(), tenant));
        other_streams.push(client.open_encode_stream(stream::pending()).await.unwrap());
    }
    server.assert_south_is_served().await;
    assert_rpc_error(uploads.pop().unwrap().await.unwrap(), Code::Unavailable, "another tenant");
    assert!(!uploads[0].is_finished());
}

#[tokio::test]
async fn watcher_limit_is_shared_between_tenants() {
    let server = TwoTenantServer::start(&[("CALLS", "1")]);
    let north = server.connect_north_tenant();
    let job = TestJob::new_small(1);
    north.create_job(&job).await.unwrap();
    server.south_client.create_job(&job).await.unwrap();
    let mut watchers = Vec::new();
    for _ in 0..64 {
        watchers.push(north.watch_job(&job).await.unwrap());
    }
    assert_rpc_error(north.watch_job(&job).await, Code::Unavailable, "watchers");
    assert!(server.south_client.watch_job(&job).await.unwrap().message().await.unwrap().is_some());
}

#[tokio::test]
async fn scheduler_preempts_one_long_job_for_another_tenant() {
    let server = TwoTenantServer::start(&[("TIME_SLICE_SECONDS", "3600")]);
    let north = server.connect_north_tenant();
    let jobs = [1, 2, 3, 4].map(TestJob::new_long_running);
    for job in &jobs {
        north.start_training(job).await;
    }
    server.assert_south_is_served().await;
    wait_for_state(&north, &jobs[3], JobState::Running).await;
    assert_ne!(north.get_job(&jobs[3]).await.unwrap().iterations_done, 0);
    let log = read_log(server.directory.path());
    let preemptions: Vec<_> = log.lines().filter(|line| line.contains("preempted")).collect();
    assert!(matches!(preemptions[..], [line] if line.contains(&jobs[3].id)), "{log}");
}

#[tokio::test]
async fn scheduler_alternates_jobs_competing_for_one_slot() {
    let server = TwoTenantServer::start(&[("RUNNING_JOBS", "1"), ("TIME_SLICE_SECONDS", "1")]);
    let north = server.connect_north_tenant();
    let long_job = TestJob::new_long_running(1);
    north.start_training(&long_job).await;
    server.south_client.submit_job(&long_job).await.unwrap();
    for (running, queued) in [(&server.south_client, &north), (&north, &server.south_client)] {
        let iteration = running.get_job(&long_job).await.unwrap().iterations_done;
        let advanced =
            running.wait_for_job_update(&long_job, |job| job.iterations_done > iteration);
        timeout(Duration::from_secs(120), advanced).await.unwrap().unwrap();
        wait_for_state(queued, &long_job, JobState::Queued).await;
    }
}

#[tokio::test]
async fn disk_quota_applies_only_with_multiple_tenants() {
    let directory = TempDir::new().unwrap();
    let unlimited = u32::MAX.to_string();
    let limits = [("UPLOAD_MIB", &*unlimited), ("TENANT_MIB", &unlimited)];
    let server = ServerProcess::start(directory.path(), &limits);
    let north = server.connect_with_token(&add_token(directory.path(), "north"));
    let disk = rustix::fs::statvfs(directory.path()).unwrap();
    let make_large_job = |job_number| {
        TestJob::new_small(job_number).with_spec(|spec| {
            spec.length = 1024;
            spec.method = v1::Method::Online.into();
            spec.signals = disk.f_bavail * disk.f_frsize * 3 / 5 / 4096;
        })
    };
    north.create_job(&make_large_job(1)).await.unwrap();
    north.create_job(&make_large_job(2)).await.unwrap();

    let south = server.connect_with_token(&add_token(directory.path(), "south"));
    assert_rpc_error(north.create_job(&make_large_job(3)).await, Code::ResourceExhausted, "share");
    south.create_job(&make_large_job(1)).await.unwrap();
}
