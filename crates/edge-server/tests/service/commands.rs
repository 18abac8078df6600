//! Tests the command line, configuration layers, metrics and logs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::support::{
    SERVER_BINARY, ServerProcess, TestJob, assert_fails_with, build_command,
    build_small_encode_request, read_log, run_expect_success,
};

#[test]
fn non_loopback_address_requires_tls_and_tokens() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments| build_command(directory.path(), arguments);
    for arguments in ["--listen 0.0.0.0:0", "--listen [::]:0"] {
        assert_fails_with(&mut run(arguments), "edge-server init");
    }
    run_expect_success(&mut run("token add north"));
    assert_fails_with(&mut run("--listen 0.0.0.0:0"), "edge-server init");
    run_expect_success(&mut run("init --host edge.test"));
    fs::remove_dir_all(directory.path().join("tokens")).unwrap();
    assert_fails_with(&mut run("--listen 0.0.0.0:0"), "edge-server init");
}

#[test]
fn init_creates_private_credentials_idempotently() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments: &str| build_command(directory.path(), arguments);
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert_fails_with(
        &mut run("init --host https://edge.test:50051"),
        "without a scheme or a port",
    );
    assert_eq!(
        run_expect_success(&mut run("init --host edge.test --host 192.0.2.1 -o client")),
        ""
    );
    let original_files = ["client/ca.pem", "client/token", "tls/server.key"].map(read);
    for secret in ["client/token", "tls/server.key", "tokens"] {
        let mode = fs::metadata(directory.path().join(secret)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{secret}");
    }

    run_expect_success(&mut run("init --host edge.test -o client"));
    assert_fails_with(&mut run("init --host other.test"), "--force");
    assert_eq!(["client/ca.pem", "client/token", "tls/server.key"].map(read), original_files);
    run_expect_success(&mut run("init --host other.test --force -o client"));
    assert_ne!(read("client/ca.pem"), original_files[0]);

    let server = ServerProcess::start(directory.path(), &[]);
    let health = format!("health --listen {}", server.url.strip_prefix("https://").unwrap());
    assert_eq!(run_expect_success(&mut run(&health)), "serving\n");
    assert_fails_with(&mut run(&format!("{health} --host edge.test")), "not valid for name");
}

#[test]
fn token_commands_list_and_revoke_without_storing_secrets() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments: &str| run_expect_success(&mut build_command(directory.path(), arguments));
    let secrets =
        ["north", "north", "south", "south"].map(|name| run(&format!("token add {name}")));
    for entry in fs::read_dir(directory.path().join("tokens")).unwrap() {
        let path = entry.unwrap().path();
        let stored = format!("{} {}", path.display(), fs::read_to_string(&path).unwrap());
        assert!(secrets.iter().all(|secret| !stored.contains(&secret[4..20])));
    }
    let listed = run("token list");
    let lines: Vec<&str> = listed.lines().collect();
    run("token revoke north");
    run(&format!("token revoke {}", lines[2].strip_suffix(" south").unwrap()));
    assert_eq!(run("token list").trim(), lines[3]);
    assert_fails_with(&mut build_command(directory.path(), "token revoke north"), "token list");
}

#[test]
fn startup_rejects_invalid_setting_by_name() {
    let directory = tempfile::tempdir().unwrap();
    let run = || build_command(directory.path(), "--config edge.toml --listen 127.0.0.1:0");
    assert_fails_with(&mut run(), "edge.toml");
    for (text, expected_message) in [
        ("lisen = '127.0.0.1:1'", "lisen"),
        ("[limits]\nmemory = 5", "memory"),
        ("[limits]\ncalls = 0", "calls"),
        ("[limits]\nmemory_mib = 1", "at least 64"),
        ("threads = [", "line 1"),
        ("log = 'x=loud'", "log setting"),
        ("tls_key = 'edge.toml'", "tls_certificate"),
        ("tls_key = 'edge.toml'\ntls_certificate = 'edge.toml'", "cannot be used"),
    ] {
        fs::write(directory.path().join("edge.toml"), text).unwrap();
        assert_fails_with(&mut run(), expected_message);
    }
    assert_fails_with(run().env("SPARSEVEIL_EDGE_THREDS", "2"), "threds");
}

#[test]
fn flags_override_environment_which_overrides_config_file() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("edge.toml"), "data_dir = 'file'").unwrap();
    for (variable, flag, expected_directory) in
        [("", "", "file"), ("variable", "", "variable"), ("variable", "--data-dir=flag", "flag")]
    {
        let arguments = format!("token add north --config edge.toml {flag}");
        let mut command = Command::new(SERVER_BINARY);
        command.current_dir(directory.path()).args(arguments.split_whitespace());
        run_expect_success(command.env("SPARSEVEIL_EDGE_DATA_DIR", variable));
        assert_eq!(
            fs::read_dir(directory.path().join(expected_directory).join("tokens")).unwrap().count(),
            1
        );
    }
}

#[test]
fn example_config_loads_with_default_limits() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/edge-server.toml");
    let config = edge_server::Config::load_layers(Some(&example)).unwrap();
    assert_eq!(format!("{:?}", config.limits), format!("{:?}", edge_server::Limits::default()));
}

#[test]
fn second_server_rejects_locked_data_directory() {
    let directory = tempfile::tempdir().unwrap();
    let _first = ServerProcess::start(directory.path(), &[]);
    assert_fails_with(
        &mut build_command(directory.path(), "--listen 127.0.0.1:0"),
        "another edge-server",
    );
}

#[tokio::test]
async fn metrics_count_calls_and_logs_include_job_id() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start(directory.path(), &[]);
    let job = TestJob::new_small(7);
    let client = server.create_client();
    client.call_encode_rpc(build_small_encode_request()).await.unwrap();
    client.call_encode_rpc(Vec::new()).await.unwrap_err();
    client.get_job(&job).await.unwrap_err();
    client.run_job(&job).await.unwrap();

    for (series, value) in [
        ("calls_total{method=\"Encode\",status=\"Ok\"}", 1.0),
        ("calls_total{method=\"Encode\",status=\"InvalidArgument\"}", 1.0),
        ("calls_total{method=\"GetJob\",status=\"NotFound\"}", 1.0),
        ("call_seconds_count{method=\"Upload\"}", 1.0),
        ("coded_signals_total", 10.0),
        ("uploaded_bytes_total", 600.0 * 64.0),
        ("iterations_total", 4.0),
        ("jobs{state=\"succeeded\"}", 1.0),
        ("open_calls", 0.0),
    ] {
        server.wait_for_metric(series, value).await;
    }
    let page = server.get_metrics_page();
    assert!(page.contains("call_seconds_bucket{le=\"134217.728\""), "{page}");
    for line in page.lines().filter(|line| line.starts_with("# HELP")) {
        assert_eq!(line.contains("_bytes "), line.contains("Bytes of"), "{line}");
    }
    let log = read_log(directory.path());
    for event in ["call failed", "created", "queued", "training", "ended"] {
        assert!(log.lines().any(|line| line.contains(event) && line.contains(&job.id)), "{log}");
    }
}

#[tokio::test]
async fn metric_names_and_labels_are_stable() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start(directory.path(), &[]);
    server.create_client().call_encode_rpc(build_small_encode_request()).await.unwrap();
    server.wait_for_metric("calls_total{method=\"Encode\",status=\"Ok\"}", 1.0).await;
    for state in ["uploading", "queued", "running", "succeeded", "failed", "cancelled"] {
        assert_eq!(server.get_metric(&format!("jobs{{state=\"{state}\"}}")), Some(0.0));
    }
    let page = server.get_metrics_page();
    let mut types: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE sparseveil_")).collect();
    types.sort_unstable();
    let expected = [
        "call_seconds histogram",
        "calls counter",
        "coded_signals counter",
        "iterations counter",
        "jobs gauge",
        "memory_limit_bytes gauge",
        "open_calls gauge",
        "reserved_memory_bytes gauge",
        "uploaded_bytes counter",
        "worker_dealt_bytes counter",
        "worker_losses counter",
        "worker_received_bytes counter",
        "worker_round_trips counter",
        "worker_sent_bytes counter",
        "workers gauge",
    ];
    assert_eq!(types, expected);
}
