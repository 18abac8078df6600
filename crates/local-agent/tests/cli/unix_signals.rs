//! A termination signal stops a command promptly, and leaves no partial output and no job.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Output, Stdio};

use crate::harness::{
    ServerProcess, TestEnvironment, generate_random_matrix, generate_test_image,
    reset_inherited_signals, send_signal, wrap_in_shell,
};

fn count_directory_entries(env: &TestEnvironment, directory: &str) -> usize {
    walkdir::WalkDir::new(env.resolve_path(directory)).min_depth(1).into_iter().count()
}

/// Returns an environment with the `codes` of 40 images, their `model`, and an empty `output/`.
fn create_environment_with_images() -> TestEnvironment {
    let env = TestEnvironment::new();
    fs::create_dir(env.resolve_path("album")).unwrap();
    fs::create_dir(env.resolve_path("output")).unwrap();
    generate_test_image(128, 128).save(env.resolve_path("album/0.png")).unwrap();
    env.run_expect_success("learn album -o model --atoms 8 --sparsity 1 --iterations 1");
    for index in 1..40 {
        fs::copy(env.resolve_path("album/0.png"), env.resolve_path(&format!("album/{index}.png")))
            .unwrap();
    }
    env.run_expect_success("encode album -m model -o codes");
    env
}

/// Runs the agent with `args`, and sends it `signal` once `is_writing` returns true for its process
/// id. Retries if the agent commits its output before the signal arrives.
fn interrupt_agent_during_write(
    env: &TestEnvironment,
    args: &str,
    signal: &str,
    is_writing: impl Fn(u32) -> bool,
) -> Output {
    for _attempt in 0..50 {
        let mut child = env
            .build_agent_command(args)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none() {
            if is_writing(child.id()) {
                send_signal(&child, signal);
                break;
            }
        }
        let result = child.wait_with_output().unwrap();
        if !["output/new", "output/new.csv"].iter().any(|name| env.resolve_path(name).exists()) {
            return result;
        }
        fs::remove_dir_all(env.resolve_path("output")).unwrap();
        fs::create_dir(env.resolve_path("output")).unwrap();
    }
    panic!("SIG{signal} did not interrupt `{args}` in 50 attempts");
}

#[test]
fn termination_signal_removes_decoded_plaintext() {
    reset_inherited_signals();
    let env = create_environment_with_images();
    let has_staged_file = |_| count_directory_entries(&env, "output") > 2;
    for signal in ["INT", "TERM", "HUP", "QUIT", "USR1", "XCPU"] {
        let args = "decode codes -m model -o output/new";
        let result = interrupt_agent_during_write(&env, args, signal, has_staged_file);
        let expected_status = if signal == "INT" { (None, Some(2)) } else { (Some(1), None) };
        assert_eq!((result.status.code(), result.status.signal()), expected_status, "{signal}");
        assert_eq!(String::from_utf8(result.stderr).unwrap(), "error: cancelled\n");
        assert_eq!(count_directory_entries(&env, "output"), 0, "{signal}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn sigkill_leaves_no_partial_output_file() {
    let env = TestEnvironment::with_codes();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(50_000, 12, 0));
    env.run_expect_success("encode rows.npy -m model -o codes");
    fs::create_dir(env.resolve_path("output")).unwrap();
    let output_directory = env.resolve_path("output").canonicalize().unwrap();
    let has_open_output = |process_id| {
        let descriptors =
            fs::read_dir(format!("/proc/{process_id}/fd")).into_iter().flatten().flatten();
        descriptors
            .flat_map(|entry| entry.path().read_link())
            .any(|path| path.starts_with(&output_directory))
    };
    let args = "decode codes -m model -o output/new.csv";
    let result = interrupt_agent_during_write(&env, args, "KILL", has_open_output);
    assert_eq!(result.status.signal(), Some(9));
    assert_eq!(count_directory_entries(&env, "output"), 0);
}

#[test]
fn file_size_limit_is_a_write_error() {
    let env = TestEnvironment::with_codes();
    fs::create_dir(env.resolve_path("output")).unwrap();
    let decode = env.build_agent_command("decode codes -m model -o output/new");
    let result = wrap_in_shell(&decode, "ulimit -f 1").output().unwrap();
    assert_eq!(result.status.code(), Some(1));
    assert!(String::from_utf8(result.stderr).unwrap().contains("rows.npy: File too large"));
    assert_eq!(count_directory_entries(&env, "output"), 0);
}

#[test]
fn sigterm_deletes_job_and_ignored_signals_have_no_effect() {
    let env = TestEnvironment::new();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(2000, 12, 0));
    let server = ServerProcess::start(&env);
    let flag = format!("--server {}", server.url);
    let learn = env.build_agent_command(&format!(
        "learn rows.npy -o model --atoms 20 --iterations 100000 {flag}"
    ));
    let mut learn =
        wrap_in_shell(&learn, "trap '' HUP INT").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(learn.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("the server has job")));

    send_signal(&learn, "HUP");
    send_signal(&learn, "INT");
    assert_eq!(env.run_expect_success(&format!("jobs list {flag}")).as_array().unwrap().len(), 1);
    assert!(learn.try_wait().unwrap().is_none());

    send_signal(&learn, "TERM");
    assert_eq!(learn.wait().unwrap().code(), Some(1));
    assert_eq!(env.run_expect_success(&format!("jobs list {flag}")), serde_json::json!([]));
}
