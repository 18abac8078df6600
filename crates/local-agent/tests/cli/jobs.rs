//! Tests of detached jobs, the `jobs` command and job deletion.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use local_agent::Matrix;
use serde_json::json;
use shared::protocol::v1;

use crate::harness::{
    ServerProcess, TestEnvironment, generate_random_matrix, generate_test_image,
    reset_inherited_signals, send_signal,
};
use crate::intercepting_proxy::{BodyTermination, HttpFault, InterceptingProxy, MessageDirection};

fn create_environment_with_server() -> (TestEnvironment, ServerProcess) {
    let env = TestEnvironment::with_key();
    env.write_rows("rows.npy", &generate_random_matrix::<f64>(3000, 24, 0));
    let server = ServerProcess::start(&env);
    (env, server)
}

#[test]
fn owner_key_fetches_detached_job_of_device() {
    let (env, server) = create_environment_with_server();
    let run_remote = |args: &str| env.run_expect_success(&server.append_server_flag(args));
    env.run_expect_success("keygen --device porch -o porch");
    let learn = "learn rows.npy --atoms 40 --iterations 4 --key porch";
    let embedded_report = env.run_expect_success(&format!("{learn} -o embedded"));
    let job = env.submit_job(&server.append_server_flag(learn));
    std::fs::remove_file(env.resolve_path("rows.npy")).unwrap();

    assert_eq!(run_remote(&format!("jobs watch {job}"))["state"], "succeeded");
    assert_eq!(run_remote("jobs list")[0]["id"], job.as_str());
    env.run_expect_success("keygen --key other");
    env.assert_fails_with(
        &server.append_server_flag(&format!("jobs fetch {job} -o model --key other")),
        "another key",
    );
    let fetched = run_remote(&format!("jobs fetch {job} -o model"));
    assert_eq!(fetched["model_id"], embedded_report["model_id"]);
    env.run_expect_success("export model -o atoms.npy --key porch");

    run_remote(&format!("jobs delete {job}"));
    assert_eq!(run_remote("jobs list"), json!([]));
    env.run_expect_failure(&server.append_server_flag(&format!("jobs watch {job}")), 1);
}

#[test]
fn fetch_fails_for_canceled_job() {
    let (env, server) = create_environment_with_server();
    let run_remote = |args: &str| env.run_expect_success(&server.append_server_flag(args));
    let job = env.submit_job(&server.append_server_flag("learn rows.npy --iterations 100000"));
    assert_eq!(run_remote(&format!("jobs cancel {job}"))["state"], "cancelled");
    env.assert_fails_with(
        &server.append_server_flag(&format!("jobs fetch {job} -o model")),
        "cancelled",
    );
}

#[test]
fn job_is_deleted_after_model_is_saved() {
    let env = TestEnvironment::with_codes();
    generate_test_image(64, 48).save(env.resolve_path("scene.png")).unwrap();
    // Only a class of more than 1,024 samples is learned on the server.
    let rows = generate_random_matrix::<f64>(2100, 2, 0);
    let labels = ["left", "right"].into_iter().cycle();
    let lines =
        rows.iter_rows().zip(labels).map(|(row, label)| format!("{},{},{label}\n", row[0], row[1]));
    env.write_file("table.csv", format!("x,y,label\n{}", String::from_iter(lines)));
    let proxy = InterceptingProxy::start(&env);
    let learn = "learn rows.npy -o learned --force --atoms 20 --iterations 1";
    let train = "classify train table.csv -o classifier --atoms 4";
    for args in [learn, train, "demo scene.png -o demo"] {
        proxy.inject_fault_once("DeleteJob", HttpFault::StaticResponse(503, &[], ""));
        env.run_expect_success(&proxy.append_server_flag(args));
        assert_eq!(proxy.count_pending_faults(), 0, "{args}");
        assert_eq!(
            env.run_expect_success(&proxy.append_server_flag("jobs list")),
            json!([]),
            "{args}"
        );
    }

    // A failed deletion does not fail the command.
    proxy.inject_fault_once("DeleteJob", HttpFault::StaticResponse(500, &[], ""));
    env.run_expect_success(&proxy.append_server_flag(learn));
    env.run_expect_success(&proxy.append_server_flag(&format!("{learn} --keep-upload")));
    assert_eq!(
        env.run_expect_success(&proxy.append_server_flag("jobs list")).as_array().unwrap().len(),
        2
    );
}

#[test]
fn failed_save_retains_job_and_reports_its_id() {
    let env = TestEnvironment::with_codes();
    let proxy = InterceptingProxy::start(&env);
    let output_directory = env.resolve_path("output");
    std::fs::create_dir(&output_directory).unwrap();
    proxy.intercept_messages(
        MessageDirection::Request,
        "FetchResult",
        move |_: &mut v1::JobRef| {
            std::fs::remove_dir_all(&output_directory).ok();
        },
    );
    let learn =
        proxy.append_server_flag("learn rows.npy -o output/model --atoms 20 --iterations 1");
    let output = env.build_agent_command(&learn).output().unwrap();
    assert_eq!(output.status.code(), Some(1));

    let job = env.run_expect_success(&proxy.append_server_flag("jobs list"))[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains(&format!("`jobs fetch {job}`")), "{stderr}");
    env.run_expect_success(&proxy.append_server_flag(&format!("jobs fetch {job} -o fetched")));
    assert_eq!(env.run_expect_success(&proxy.append_server_flag("jobs list"))[0]["id"], job);
}

#[test]
fn detach_reports_job_failure_during_outage() {
    let env = TestEnvironment::new();
    env.write_rows("zeros.npy", &Matrix::<f32>::zeros(300, 12));
    let proxy = InterceptingProxy::start(&env);
    // The `Upload` response is reset, and the job fails while `CreateJob` retries get HTTP 502.
    proxy.inject_fault_once("Upload", HttpFault::Truncate(0, BodyTermination::Reset));
    proxy.inject_fault_once("CreateJob", HttpFault::Delay(std::time::Duration::ZERO));
    for _ in 0..6 {
        proxy.inject_fault_once("CreateJob", HttpFault::StaticResponse(502, &[], ""));
    }
    let stderr =
        env.run_expect_failure(&proxy.append_server_flag("learn zeros.npy --atoms 20 --detach"), 1);
    assert!(stderr.contains("nothing to learn"), "{stderr}");
}

#[test]
fn delete_accepts_multiple_jobs_and_continues_after_error() {
    let (env, server) = create_environment_with_server();
    let run_remote = |args: &str| env.run_expect_success(&server.append_server_flag(args));
    let [first, second, third, fourth] = [(); 4].map(|()| {
        env.submit_job(&server.append_server_flag("learn rows.npy --atoms 8 --iterations 1"))
    });
    assert_eq!(run_remote(&format!("jobs delete {first}")), json!({ "deleted": first }));
    let report = run_remote(&format!("jobs delete {second} {third} {second}"));
    assert_eq!(report, json!({ "deleted": [second, third] }));
    env.assert_fails_with(
        &server.append_server_flag(&format!("jobs delete {first} {second} {fourth}")),
        &format!("deleted 1 of 3 jobs; cannot delete {first} {second} (the server has no such job"),
    );
    assert_eq!(run_remote("jobs list"), json!([]));
}

#[test]
fn sigterm_deletes_running_job() {
    reset_inherited_signals();
    let (env, server) = create_environment_with_server();
    let run_remote = |args: &str| env.run_expect_success(&server.append_server_flag(args));
    let mut learn = env.build_agent_command(
        &server.append_server_flag("learn rows.npy -o model --iterations 100000"),
    );
    let mut learn = learn.stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr_lines = BufReader::new(learn.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(stderr_lines.next().unwrap().contains("the server has job"));
    send_signal(&learn, "TERM");
    assert_eq!(stderr_lines.next().unwrap(), "error: cancelled");
    assert_eq!(learn.wait().unwrap().code(), Some(1));
    assert_eq!(run_remote("jobs list"), json!([]));
    assert!(!env.resolve_path("model").exists());
}
