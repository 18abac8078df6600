//! Tests a server with worker processes. Job results must be bit-identical to local training.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use shared::learn::{Method, Settings, ShardingPlan, WorkerCapacity};
use shared::protocol::v1::JobState;
use tempfile::TempDir;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::{
    SERVER_BINARY, ServerProcess, TestJob, add_token, assert_rpc_error, read_log, wait_until,
};

const DEFAULT_SIGNAL_COUNT: usize = 40_001;

struct TestCluster {
    server: ServerProcess,
    worker_listen_address: String,
    directory: TempDir,
}

struct WorkerProcess {
    child: Child,
    directory: TempDir,
}

fn start_coordinator(directory: &Path, address: &str, limits: &[(&str, &str)]) -> ServerProcess {
    let prelude = format!("export SPARSEVEIL_EDGE_WORKERS_LISTEN={address}");
    ServerProcess::start_with_prelude(&prelude, directory, limits)
}

/// Returns `field` of each entry in `directory/log` whose message equals `message`.
fn read_log_field(directory: &Path, message: &str, field: &str) -> Vec<Value> {
    let log = read_log(directory);
    assert!(!log.contains("panicked"), "{log}");
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["message"] == message).map(|line| line[field].clone()).collect()
}

impl TestCluster {
    fn start(limits: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let server = start_coordinator(directory.path(), "127.0.0.1:0", limits);
        let address =
            read_log_field(directory.path(), "listening for workers", "address").remove(0);
        Self { server, worker_listen_address: address.as_str().unwrap().into(), directory }
    }

    fn get_credentials_path(&self, role: &str) -> PathBuf {
        self.directory.path().join("cluster").join(role)
    }

    async fn add_worker(&self, thread_count: usize) -> WorkerProcess {
        let credentials = self.get_credentials_path("worker");
        let worker = WorkerProcess::start(&self.worker_listen_address, &credentials, thread_count);
        worker.wait_for_log_message("registered with the server", 1).await;
        worker
    }

    /// Returns the worker count of each distributed attempt, from the server's log.
    fn read_worker_counts(&self) -> Vec<Value> {
        read_log_field(self.directory.path(), "shards distributed", "workers")
    }

    async fn assert_job_matches_solver(&self, job: &TestJob) {
        let client = self.server.create_client();
        client.wait_for_completion(job).await.unwrap();
        let result = client.fetch_result(job).await.unwrap();
        assert!(result == job.compute_expected_result(), "{:?}", job.spec);
    }
}

impl WorkerProcess {
    fn start(server: &str, credentials: &Path, thread_count: usize) -> Self {
        Self::spawn(&mut Command::new(SERVER_BINARY), server, credentials, thread_count)
    }

    fn spawn(command: &mut Command, server: &str, credentials: &Path, thread_count: usize) -> Self {
        let directory = TempDir::new().unwrap();
        let child = command
            .args([
                "worker",
                "--join",
                server,
                "--threads",
                &thread_count.to_string(),
                "--credentials",
            ])
            .args([credentials, "--data-dir".as_ref(), &directory.path().join("rows")])
            .env("SPARSEVEIL_EDGE_LOG_FORMAT", "json")
            .stdout(Stdio::null())
            .stderr(File::create(directory.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        Self { child, directory }
    }

    fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    async fn wait_for_log_message(&self, message: &str, min_count: usize) {
        let count_lines = || read_log_field(self.directory.path(), message, "level").len();
        wait_until(async || (count_lines() >= min_count).then_some(())).await;
    }

    /// Whether all threads are blocked, which shows that an idle worker does not busy-wait.
    #[cfg(target_os = "linux")]
    fn is_sleeping(&self) -> bool {
        fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().all(|thread| {
            let state = fs::read_to_string(thread.unwrap().path().join("stat"));
            state.is_ok_and(|state| state.contains(") S "))
        })
    }

    /// Returns the row count of the worker's latest shard.
    fn read_shard_row_count(&self) -> usize {
        read_log_field(self.directory.path(), "shard received", "rows")
            .pop()
            .unwrap()
            .as_u64()
            .unwrap() as usize
    }
}

/// Terminates the worker process with SIGKILL.
impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn create_test_job(job_number: u64, method: Method, iterations: usize) -> TestJob {
    let settings = Settings { method, iterations, ..TestJob::create_training_settings() };
    TestJob::new::<f64>(job_number, DEFAULT_SIGNAL_COUNT, settings)
}

#[tokio::test]
async fn result_is_bit_identical_for_one_and_three_workers() {
    let cluster = TestCluster::start(&[]);
    let client = cluster.server.create_client();
    let mut workers = Vec::new();
    for (first, new_thread_counts) in [(10, &[1][..]), (20, &[2, 4])] {
        for &thread_count in new_thread_counts {
            workers.push(cluster.add_worker(thread_count).await);
        }
        for (job_number, method) in
            (first..).zip([Method::Ksvd, Method::Mod, Method::ApproxKsvd, Method::Online])
        {
            let job = create_test_job(job_number, method, 3);
            client.submit_job(&job).await.unwrap();
            cluster.assert_job_matches_solver(&job).await;
            let shard_sizes: Vec<_> =
                workers.iter().map(WorkerProcess::read_shard_row_count).collect();
            assert_eq!(shard_sizes.iter().sum::<usize>(), DEFAULT_SIGNAL_COUNT);
            assert!(
                method == Method::Online || shard_sizes.is_sorted_by(|a, b| a < b),
                "{shard_sizes:?}"
            );
        }
    }
    let job_with_initial_atoms =
        TestJob::new::<f32>(30, DEFAULT_SIGNAL_COUNT, TestJob::create_training_settings())
            .with_spec(|spec| {
                spec.has_start = true;
                spec.signals -= u64::from(spec.atoms);
            });
    for job in [job_with_initial_atoms, TestJob::new_small(31)] {
        client.submit_job(&job).await.unwrap();
        cluster.assert_job_matches_solver(&job).await;
    }
    assert_eq!(
        cluster.read_worker_counts(),
        [1, 1, 1, 1, 3, 3, 3, 3, 3],
        "the small job needs no workers"
    );
    assert_eq!(cluster.server.get_metric("worker_losses_total"), Some(0.0));
}

#[tokio::test]
async fn job_resumes_on_new_worker_after_all_workers_fail() {
    for (method, iterations) in [(Method::Ksvd, 60), (Method::Mod, 80)] {
        let cluster = TestCluster::start(&[]);
        let job = create_test_job(1, method, iterations);
        let client = cluster.server.create_client();
        let mut workers = Vec::new();
        for thread_count in [1, 2, 1] {
            workers.push(cluster.add_worker(thread_count).await);
        }
        client.start_training(&job).await;
        let read_start_iterations =
            || read_log_field(cluster.directory.path(), "training", "iteration");
        for attempt_count in 2..=4 {
            workers.pop();
            wait_until(async || (read_start_iterations().len() == attempt_count).then_some(()))
                .await;
        }
        let new_worker = cluster.add_worker(1).await;
        cluster.assert_job_matches_solver(&job).await;
        assert_eq!(
            (cluster.read_worker_counts(), new_worker.read_shard_row_count()),
            ([3, 2, 1, 1].map(Into::into).into(), DEFAULT_SIGNAL_COUNT)
        );
        assert_eq!(
            read_start_iterations()[1..],
            read_log_field(cluster.directory.path(), "paused", "iteration")
        );
        assert!(read_start_iterations()[1].as_u64() > Some(0));
    }
}

#[tokio::test]
async fn unresponsive_worker_times_out_and_reregisters() {
    let cluster = TestCluster::start(&[("WORKER_SILENCE_SECONDS", "2")]);
    let _responsive_worker = cluster.add_worker(1).await;
    let stopped_worker = cluster.add_worker(1).await;
    let client = cluster.server.create_client();
    let job = create_test_job(1, Method::Ksvd, 30);
    client.start_training(&job).await;
    stopped_worker.send_signal(Signal::STOP);
    cluster.assert_job_matches_solver(&job).await;
    assert_eq!(cluster.read_worker_counts(), [2, 1]);

    // For the second job, the worker is suspended before it receives its shard.
    stopped_worker.send_signal(Signal::CONT);
    stopped_worker.wait_for_log_message("registered with the server", 2).await;
    stopped_worker.send_signal(Signal::STOP);
    let job = create_test_job(2, Method::Mod, 2);
    client.submit_job(&job).await.unwrap();
    cluster.assert_job_matches_solver(&job).await;
    assert_eq!(cluster.read_worker_counts(), [2, 1, 1]);
}

#[tokio::test]
async fn job_excludes_worker_that_cannot_store_its_shard() {
    let cluster = TestCluster::start(&[]);
    let healthy_worker = cluster.add_worker(1).await;
    let failing_worker = cluster.add_worker(1).await;
    fs::remove_dir(failing_worker.directory.path().join("rows")).unwrap();
    let job = create_test_job(1, Method::Mod, 2);
    cluster.server.create_client().submit_job(&job).await.unwrap();
    cluster.assert_job_matches_solver(&job).await;
    assert_eq!(healthy_worker.read_shard_row_count(), DEFAULT_SIGNAL_COUNT);
    failing_worker.wait_for_log_message("job aborted", 1).await;
}

#[tokio::test]
async fn job_exceeding_server_memory_waits_for_workers_after_restart() {
    let limits = [("MEMORY_MIB", "64")];
    let mut cluster = TestCluster::start(&limits);
    let job = TestJob::new::<f64>(
        1,
        300_000,
        Settings { iterations: 8, ..TestJob::create_training_settings() },
    );
    let result = cluster.server.create_client().create_job(&job).await;
    assert_rpc_error(result, Code::ResourceExhausted, "memory");
    let workers = [cluster.add_worker(1).await, cluster.add_worker(1).await];
    let oversized_job = job.clone().with_spec(|spec| spec.signals = 1 << 40);
    let result = cluster.server.create_client().create_job(&oversized_job).await;
    assert_rpc_error(result, Code::ResourceExhausted, "the workers have insufficient capacity");

    cluster.server.create_client().start_training(&job).await;
    // The drain must not wait for the replies of stopped workers.
    workers.iter().for_each(|worker| worker.send_signal(Signal::STOP));
    cluster.server.send_sigterm();
    assert!(cluster.server.wait_for_exit().await.success());
    assert_eq!(read_log_field(cluster.directory.path(), "paused", "iteration").len(), 1);
    cluster.server =
        start_coordinator(cluster.directory.path(), &cluster.worker_listen_address, &limits);
    wait_until(async || read_log(cluster.directory.path()).find("waiting for worker capacity"))
        .await;
    workers.iter().for_each(|worker| worker.send_signal(Signal::CONT));
    cluster.assert_job_matches_solver(&job).await;
}

#[tokio::test]
async fn coordinator_memory_limits_worker_count() {
    // The buffers of four worker connections would use all the job memory.
    let cluster = TestCluster::start(&[("MEMORY_MIB", "64")]);
    let mut workers = Vec::new();
    for _ in 0..4 {
        workers.push(cluster.add_worker(1).await);
    }
    let job = create_test_job(1, Method::Mod, 2);
    cluster.server.create_client().submit_job(&job).await.unwrap();
    cluster.assert_job_matches_solver(&job).await;
    assert!(matches!(&cluster.read_worker_counts()[..], [size] if size.as_u64() < Some(4)));
}

#[tokio::test]
async fn blocked_job_releases_slot_and_retries_failed_worker() {
    let limits = [("MEMORY_MIB", "64"), ("RUNNING_JOBS", "1"), ("WORKER_SILENCE_SECONDS", "2")];
    let cluster = TestCluster::start(&limits);
    let client = cluster.server.create_client();
    let worker = cluster.add_worker(1).await;
    let shard_directory = worker.directory.path().join("rows");
    let large = TestJob::new::<f64>(
        1,
        300_000,
        Settings { iterations: 1, ..TestJob::create_training_settings() },
    );
    client.create_job(&large).await.unwrap();
    fs::remove_dir(&shard_directory).unwrap();
    client.submit_job(&large).await.unwrap();
    wait_until(async || read_log(cluster.directory.path()).find("waiting for worker capacity"))
        .await;

    let small = TestJob::new_small(2);
    client.submit_job(&small).await.unwrap();
    wait_until(async || client.fetch_result(&small).await.ok()).await;
    fs::create_dir(&shard_directory).unwrap();
    client.assert_result_matches_solver(&large).await;
}

#[tokio::test]
async fn job_using_all_worker_memory_is_preempted_for_another_tenant() {
    const SIGNAL_COUNT: usize = 300_000;
    let cluster = TestCluster::start(&[("MEMORY_MIB", "64"), ("TIME_SLICE_SECONDS", "1")]);
    let [long_job, short_job] = [100_000, 1].map(|iterations| {
        TestJob::new::<f64>(
            1,
            SIGNAL_COUNT,
            Settings { iterations, ..TestJob::create_training_settings() },
        )
    });
    let unsharded = ShardingPlan::new(
        short_job.spec.training_config(),
        SIGNAL_COUNT,
        16,
        short_job.spec.precision(),
    );
    let capacity = WorkerCapacity { thread_count: 1, memory_bytes: 1 << 40, disk_bytes: 1 << 40 };
    let (plan, _) = unsharded.assign_workers(&[capacity]).unwrap();
    let mib_for_one_job = (plan.estimate_worker_memory(0, 1) * 3 / 2) >> 20;
    let mut command = Command::new(SERVER_BINARY);
    command.env("SPARSEVEIL_EDGE_LIMITS__MEMORY_MIB", mib_for_one_job.to_string());
    let credentials = cluster.get_credentials_path("worker");
    let worker =
        WorkerProcess::spawn(&mut command, &cluster.worker_listen_address, &credentials, 1);
    worker.wait_for_log_message("registered with the server", 1).await;
    let [north, south] = ["north", "south"].map(|tenant| {
        cluster.server.connect_with_token(&add_token(cluster.directory.path(), tenant))
    });

    north.start_training(&long_job).await;
    south.submit_job(&short_job).await.unwrap();
    south.assert_result_matches_solver(&short_job).await;
    assert!(!read_log_field(cluster.directory.path(), "preempted", "level").is_empty());
    let iteration = north.get_job(&long_job).await.unwrap().iterations_done;
    let resumed = north.wait_for_job_update(&long_job, |job| job.iterations_done > iteration).await;
    assert_eq!(resumed.unwrap().state(), JobState::Running);
}

#[tokio::test]
async fn jobs_share_workers_and_cancellation_releases_shards() {
    let cluster = TestCluster::start(&[("WORKER_SILENCE_SECONDS", "3600")]);
    let workers = [cluster.add_worker(1).await, cluster.add_worker(1).await];
    let client = cluster.server.create_client();
    let long_job = create_test_job(1, Method::Ksvd, 100_000);
    client.start_training(&long_job).await;
    let job = create_test_job(2, Method::Ksvd, 2);
    client.submit_job(&job).await.unwrap();
    cluster.assert_job_matches_solver(&job).await;
    workers[0].send_signal(Signal::STOP);
    #[cfg(target_os = "linux")]
    wait_until(async || workers[1].is_sleeping().then_some(())).await;
    client.cancel_job(&long_job).await;
    assert_eq!(client.wait_for_completion(&long_job).await.unwrap().state(), JobState::Cancelled);
    for worker in workers.iter().rev() {
        worker.send_signal(Signal::CONT);
        worker.wait_for_log_message("shard released", 2).await;
    }
    assert_eq!(cluster.read_worker_counts(), [2, 2]);
    assert_eq!(cluster.server.get_metric("worker_losses_total"), Some(0.0));
}

#[tokio::test]
async fn handshake_accepts_only_worker_certificate_of_same_cluster() {
    let cluster = TestCluster::start(&[]);
    let other = TestCluster::start(&[]);
    let read_pem = |directory: &Path, name| fs::read(directory.join(name)).unwrap();
    let is_accepted = async |identity: Option<PathBuf>| {
        let authority =
            Certificate::from_pem(read_pem(&cluster.get_credentials_path("worker"), "ca.pem"));
        let mut tls =
            ClientTlsConfig::new().ca_certificate(authority).domain_name("sparseveil-cluster");
        if let Some(directory) = identity {
            let certificate = read_pem(&directory, "certificate.pem");
            let key = read_pem(&directory, "key.pem");
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        let endpoint =
            Endpoint::from_shared(format!("https://{}", cluster.worker_listen_address)).unwrap();
        let mut client = HealthClient::new(endpoint.tls_config(tls).unwrap().connect_lazy());
        // This port has no health service, so `Unimplemented` implies a successful handshake.
        client.check(HealthCheckRequest::default()).await.unwrap_err().code() == Code::Unimplemented
    };
    assert!(is_accepted(Some(cluster.get_credentials_path("worker"))).await);
    for identity in [
        None,
        Some(other.get_credentials_path("worker")),
        Some(cluster.get_credentials_path("server")),
    ] {
        assert!(!is_accepted(identity).await);
    }

    // A worker also rejects the server of another cluster.
    let credentials = other.get_credentials_path("worker");
    let worker = WorkerProcess::start(&cluster.worker_listen_address, &credentials, 1);
    wait_until(async || read_log(worker.directory.path()).contains("certificate").then_some(()))
        .await;
    assert_eq!(cluster.server.get_metric("workers"), Some(0.0));
}
