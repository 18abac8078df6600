//! Tests of both binaries under crashes, disconnects, a full disk and resource limits.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use local_agent::{Agent, Job, JobState, Remote};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::fault_injecting_proxy::FaultInjectingProxy;
use crate::harness::{
    ServerProcess, TestEnvironment, generate_random_matrix, parse_success_output, send_signal,
    wrap_in_shell,
};

const MIB: usize = 1 << 20;
/// Size of the array data in `rows.npy`, in bytes.
const UPLOAD_BYTES: usize = 8 * MIB;
const LEARN_COMMAND: &str = "learn rows.npy --atoms 24 --sparsity 2";
const SERVER_ARGUMENTS: &str = "--listen 127.0.0.1:0 --data-dir data --threads 2";

/// A server behind a proxy, and an environment with a key, `rows.npy` and `small.npy`.
struct TestDeployment {
    proxy: FaultInjectingProxy,
    server: ServerProcess,
    env: TestEnvironment,
}

impl TestDeployment {
    fn new(limits: &str) -> Self {
        Self::with_server_command(limits, |env| {
            env.build_server_command(&format!("{SERVER_ARGUMENTS} --config edge.toml"))
        })
    }

    fn with_server_command(
        limits: &str,
        build_command: impl Fn(&TestEnvironment) -> Command,
    ) -> Self {
        let env = TestEnvironment::with_key();
        env.write_rows("rows.npy", &generate_random_matrix::<f64>(UPLOAD_BYTES / 512, 64, 0));
        env.write_rows("small.npy", &generate_random_matrix::<f64>(500, 64, 1));

        env.write_file("edge.toml", format!("[limits]\n{limits}"));
        let server = ServerProcess::spawn(&env, build_command(&env));
        Self { proxy: FaultInjectingProxy::start(&server), server, env }
    }

    /// Returns `args` with a `--server` flag for the proxy's URL.
    fn append_proxy_flag(&self, args: &str) -> String {
        format!("{args} --server {}", self.proxy.url)
    }

    /// Returns `args` with a `--server` flag for the server's URL, which bypasses the proxy.
    fn append_server_flag(&self, args: &str) -> String {
        self.server.append_server_flag(args)
    }

    /// Runs `args` with a direct connection to the server, and returns the JSON report.
    #[track_caller]
    fn run_agent_without_proxy(&self, args: &str) -> Value {
        self.env.run_expect_success(&self.append_server_flag(args))
    }

    fn spawn_agent(&self, args: &str) -> AgentProcess {
        let mut agent = self.env.build_agent_command(args);
        agent.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped());
        AgentProcess(Some(agent.spawn().unwrap()))
    }

    /// Sends `signal` to the server, waits for it to exit, and starts a new server process.
    fn restart_server(&mut self, signal: &str) {
        self.proxy.clear_upstream();
        send_signal(&self.server.process, signal);
        self.server.process.wait().unwrap();
        let command =
            self.env.build_server_command(&format!("{SERVER_ARGUMENTS} --config edge.toml"));
        self.server = ServerProcess::spawn(&self.env, command);
        self.proxy.set_upstream(&self.server);
    }

    /// Waits until the latest job satisfies `predicate` or the job list is empty, which occurs once
    /// `learn` has saved its model and deleted the job.
    fn wait_for_latest_job(&self, predicate: impl Fn(&Job) -> bool) {
        let agent = Agent::connect(&Remote::new(&self.server.url)).unwrap();
        wait_until(|| agent.list_jobs().unwrap().last().is_none_or(&predicate));
    }

    fn count_log_lines(&self, pattern: &str) -> usize {
        let log = self.env.read_text("server.log");
        log.lines().filter(|line| line.contains(pattern)).count()
    }

    /// Returns the total size of the upload files in the server's data directory.
    fn measure_uploaded_bytes(&self) -> usize {
        let files = fs::read_dir(self.env.resolve_path("data/jobs")).unwrap().map(Result::unwrap);
        let uploads = files.filter(|file| file.path().extension() == Some("upload".as_ref()));
        uploads.map(|file| file.metadata().unwrap().len() as usize).sum()
    }

    /// Asserts that the atoms of `model` equal those that `args` learns on the embedded server.
    #[track_caller]
    fn assert_matches_embedded_run(&self, args: &str, model: &str) {
        self.env.run_expect_success(&format!("{args} -o reference --force"));
        let atoms = [model, "reference"].map(|model| {
            self.env.run_expect_success(&format!("export {model} -o atoms.npy"));
            self.env.read_rows("atoms.npy")
        });
        assert!(atoms[0] == atoms[1], "{args}");
    }

    fn decode_codes(&self, codes: &str) -> Vec<u8> {
        self.env.run_expect_success(&format!("decode {codes} -m model -o decoded.npy"));
        self.env.read_bytes("decoded.npy")
    }
}

/// A running agent process, which is killed on drop.
struct AgentProcess(Option<Child>);

impl AgentProcess {
    /// Waits for the agent, asserts that it retried and succeeded, and returns its JSON report.
    #[track_caller]
    fn expect_success_after_retry(mut self) -> Value {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(stderr.contains("waiting for the server"), "{stderr}");
        parse_success_output(output)
    }
}

impl Drop for AgentProcess {
    fn drop(&mut self) {
        if let Some(mut agent) = self.0.take() {
            agent.kill().ok();
            agent.wait().ok();
        }
    }
}

/// Polls `predicate` every 2 ms, and panics after 60,000 polls so that a failing test cannot hang.
#[track_caller]
fn wait_until(mut predicate: impl FnMut() -> bool) {
    let mut polls = (0..60_000).inspect(|_| sleep(Duration::from_millis(2)));
    assert!(polls.any(|_| predicate()), "timed out after 60,000 polls of the condition");
}

#[test]
fn learn_resumes_after_repeated_sigkill() {
    let mut deployment = TestDeployment::new("checkpoint_seconds = 0");
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut upload_kill_count = 0;
    let mut training_kill_count = 0;

    // A kill after the job has ended is not counted, so a slow machine may need more jobs.
    let methods = ["ksvd", "mod", "approx-ksvd", "online"].into_iter().cycle();
    for (seed, method) in methods.enumerate().take(24) {
        let learn = format!("{LEARN_COMMAND} --method {method} --iterations 40 --seed {seed}");
        deployment.proxy.set_send_quota(Some(0));
        let agent = deployment
            .spawn_agent(&deployment.append_proxy_flag(&format!("{learn} -o model --force")));
        for _ in 0..3 {
            deployment
                .proxy
                .set_send_quota(Some(rng.random_range(MIB..UPLOAD_BYTES / 3 - MIB / 4)));
            deployment.proxy.wait_until_send_blocked();
            sleep(Duration::from_micros(rng.random_range(0..3000)));
            deployment.restart_server("KILL");
            upload_kill_count += 1;
        }
        deployment.proxy.set_send_quota(None);
        for iterations in [1..10, 10..20, 20..30] {
            let kill_iteration = rng.random_range(iterations);
            deployment.wait_for_latest_job(|job| job.completed_iterations >= kill_iteration);
            let start_count = deployment.count_log_lines("training iteration=");
            deployment.restart_server("KILL");
            deployment.wait_for_latest_job(|job| job.completed_iterations > 0);
            training_kill_count += deployment.count_log_lines("training iteration=") - start_count;
        }
        agent.expect_success_after_retry();
        deployment.assert_matches_embedded_run(&learn, "model");
        if upload_kill_count >= 10 && training_kill_count >= 10 {
            let fresh_start_count = deployment.count_log_lines("training iteration=0");
            assert!(
                fresh_start_count < deployment.count_log_lines("training iteration="),
                "no checkpoint was used"
            );
            return;
        }
    }
    panic!("only {training_kill_count} kills occurred during training, expected 10");
}

#[test]
fn upload_resumes_after_disconnect() {
    let deployment = TestDeployment::new("");
    let learn = format!("{LEARN_COMMAND} --iterations 2");
    deployment.proxy.set_send_quota(Some(UPLOAD_BYTES * 7 / 8));
    let agent = deployment.spawn_agent(&deployment.append_proxy_flag(&format!("{learn} -o model")));
    wait_until(|| deployment.measure_uploaded_bytes() >= UPLOAD_BYTES * 3 / 4);
    deployment.proxy.close_connections();
    deployment.proxy.set_send_quota(None);
    agent.expect_success_after_retry();
    let sent_bytes = deployment.proxy.sent_bytes();
    assert!(sent_bytes < UPLOAD_BYTES * 5 / 4, "{sent_bytes} bytes were sent");
    deployment.assert_matches_embedded_run(&learn, "model");
}

#[test]
fn upload_resumes_after_agent_restart() {
    let mut deployment = TestDeployment::new("");
    let learn = format!("{LEARN_COMMAND} --iterations 2");
    deployment.proxy.set_send_quota(Some(UPLOAD_BYTES * 7 / 8));
    let agent = deployment.spawn_agent(&deployment.append_proxy_flag(&format!("{learn} -o model")));
    wait_until(|| deployment.measure_uploaded_bytes() >= UPLOAD_BYTES * 3 / 4);
    drop(agent);
    deployment.restart_server("KILL");
    deployment.proxy.set_send_quota(None);
    deployment.env.run_expect_success(&deployment.append_proxy_flag(&format!("{learn} -o model")));
    let sent_bytes = deployment.proxy.sent_bytes();
    assert!(sent_bytes < UPLOAD_BYTES * 5 / 4, "{sent_bytes} bytes were sent");
    deployment.assert_matches_embedded_run(&learn, "model");
}

#[test]
fn encode_resumes_after_sigkill_sigterm_and_disconnect() {
    let mut deployment = TestDeployment::new("drain_seconds = 0");
    deployment.env.run_expect_success(&format!("{LEARN_COMMAND} --iterations 1 -o model"));
    deployment.env.run_expect_success("encode rows.npy -m model -o reference");

    deployment.proxy.set_send_quota(Some(0));
    let agent =
        deployment.spawn_agent(&deployment.append_proxy_flag("encode rows.npy -m model -o codes"));
    for signal in [Some("KILL"), Some("TERM"), None] {
        deployment
            .proxy
            .wait_for_response_bytes(4096, || deployment.proxy.set_send_quota(Some(2 * MIB)));
        match signal {
            Some(signal) => deployment.restart_server(signal),
            None => deployment.proxy.close_connections(),
        }
    }
    deployment.proxy.set_send_quota(None);
    agent.expect_success_after_retry();
    assert!(deployment.decode_codes("codes") == deployment.decode_codes("reference"));
}

#[test]
fn delete_succeeds_when_response_is_lost() {
    let deployment = TestDeployment::new("");
    deployment.run_agent_without_proxy("learn small.npy --atoms 20 --iterations 1 --detach");
    let [proxied, direct] = [&deployment.proxy.url, &deployment.server.url]
        .map(|url| Agent::connect(&Remote::new(url)).unwrap());
    let job = direct.list_jobs().unwrap().remove(0).id;
    deployment.proxy.block_responses();
    std::thread::scope(|scope| {
        let deletion = scope.spawn(|| proxied.delete_job(&job));
        wait_until(|| direct.list_jobs().unwrap().is_empty());
        deployment.proxy.close_connections();
        deletion.join().unwrap().unwrap();
    });
    assert!(proxied.delete_job(&job).unwrap_err().to_string().contains("no such job"));
}

#[test]
fn retained_upload_is_sent_once_and_other_uploads_are_deleted() {
    let deployment = TestDeployment::new("");
    let measure_sent_bytes = |flags: &str| {
        let before = deployment.proxy.sent_bytes();
        deployment.env.run_expect_success(&deployment.append_proxy_flag(&format!(
            "{LEARN_COMMAND} --iterations 2 -o model --force {flags}"
        )));
        deployment.proxy.sent_bytes() - before
    };
    assert!(measure_sent_bytes("") > UPLOAD_BYTES);
    assert_eq!(deployment.measure_uploaded_bytes(), 0);
    assert!(measure_sent_bytes("--keep-upload") > UPLOAD_BYTES);
    let jobs = deployment.run_agent_without_proxy("jobs list");
    let retained_job = &jobs.as_array().unwrap().last().unwrap()["id"];
    for trial in ["--method mod", "--seed 5 --pursuit ormp"] {
        // Only the sealed job metadata is sent, which is smaller than one chunk of rows.
        assert!(measure_sent_bytes(trial) < MIB, "{trial}");
        deployment.assert_matches_embedded_run(
            &format!("{LEARN_COMMAND} --iterations 2 {trial}"),
            "model",
        );
    }
    assert_eq!(deployment.measure_uploaded_bytes(), UPLOAD_BYTES);

    deployment.run_agent_without_proxy(&format!("jobs delete {}", retained_job.as_str().unwrap()));
    assert_eq!(deployment.measure_uploaded_bytes(), 0);
}

/// A file size limit simulates the full disk, because it requires no root privileges.
/// `.ci/containers` fills a real file system.
#[test]
fn full_disk_fails_only_affected_job() {
    let deployment = TestDeployment::with_server_command("", |env| {
        // POSIX counts 512-byte blocks, so the limit is 4 MiB.
        wrap_in_shell(&env.build_server_command(SERVER_ARGUMENTS), "ulimit -f 8192")
    });
    let submit_job = |args: &str| deployment.env.submit_job(&deployment.append_server_flag(args));
    let small_job = "learn small.npy --atoms 20 --iterations 3";
    let earlier_job = submit_job(small_job);
    let running_job = submit_job("learn small.npy --iterations 100000");

    deployment.env.assert_fails_with(
        &deployment.append_server_flag(&format!("{LEARN_COMMAND} -o model")),
        "the server's disk is full",
    );
    assert!(deployment.measure_uploaded_bytes() < MIB);
    deployment.wait_for_latest_job(|job| job.id == running_job && job.state == JobState::Running);
    deployment.run_agent_without_proxy(&format!("jobs cancel {running_job}"));
    for job in [earlier_job, submit_job(small_job)] {
        deployment.run_agent_without_proxy(&format!("jobs fetch {job} -o model --force"));
        deployment.assert_matches_embedded_run(small_job, "model");
    }
}

#[test]
fn agent_retries_busy_server_with_backoff() {
    let deployment = TestDeployment::new("calls = 1");
    deployment.env.run_expect_success(&format!("{LEARN_COMMAND} --iterations 1 -o model"));
    deployment.proxy.set_send_quota(Some(2 * MIB));
    let start_blocked_call = || {
        deployment
            .spawn_agent(&deployment.append_proxy_flag("encode rows.npy -m model -o unfinished"))
    };
    let blocked_agent = deployment.proxy.wait_for_response_bytes(4096, start_blocked_call);
    let count_rejections = || deployment.count_log_lines("busy with other calls");

    let before = count_rejections();
    let encode = deployment.append_server_flag("encode small.npy -m model -o codes");
    assert!(
        deployment.env.run_expect_failure(&format!("{encode} --patience 1"), 1).contains("busy")
    );
    // The backoff starts at 25 ms or more and doubles, so the sixth delay ends after one second.
    assert!((2..=7).contains(&(count_rejections() - before)));

    let before = count_rejections();
    let retrying_agent = deployment.spawn_agent(&encode);
    wait_until(|| count_rejections() > before);
    drop(blocked_agent);
    deployment.proxy.close_connections();
    retrying_agent.expect_success_after_retry();
    deployment.env.run_expect_success("encode small.npy -m model -o reference");
    assert!(deployment.decode_codes("codes") == deployment.decode_codes("reference"));
}

#[test]
fn streaming_methods_train_on_data_exceeding_memory() {
    let deployment = TestDeployment::new("memory_mib = 64");
    deployment.env.write_rows("large.npy", &generate_random_matrix::<f64>(66 * MIB / 512, 64, 0));
    let learn = "learn large.npy --atoms 8 --sparsity 1 --iterations 1";
    let stderr = deployment
        .env
        .run_expect_failure(&deployment.append_server_flag(&format!("{learn} -o model")), 1);
    assert!(stderr.contains("--method online") && stderr.contains("--sample"), "{stderr}");
    assert_eq!(deployment.count_log_lines("created"), 0);
    for (model, flags) in [("a", "--method online"), ("b", "--method mod"), ("c", "--sample 0.1")] {
        let args = format!("{learn} {flags}");
        deployment.run_agent_without_proxy(&format!("{args} -o {model}"));
        deployment.assert_matches_embedded_run(&args, model);
    }
    assert_eq!(deployment.count_log_lines("created"), 3);
}

#[cfg(target_os = "linux")]
#[test]
fn embedded_server_respects_address_space_limit() {
    let env = TestEnvironment::with_key();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(9000, 16, 0));
    let learn_under_limit = |flags: &str| {
        let learn = env.build_agent_command(&format!("learn rows.npy {flags}"));
        wrap_in_shell(&learn, "ulimit -v 600000").env("RAYON_NUM_THREADS", "8").output().unwrap()
    };
    parse_success_output(learn_under_limit("--atoms 24 --iterations 1 -o small --json"));
    let output = learn_under_limit("--atoms 8000 --method mod -o large");
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.contains("MiB of memory"), "{stderr}");
}
