//! Tests of the client's handling of HTTP error pages, truncated responses, unresponsive peers and
//! invalid certificates.

use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use local_agent::error::ServerError;
use local_agent::{Agent, Error, Observer, Remote};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use shared::protocol::v1;
use tokio::runtime::Runtime;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};

use crate::fault_injecting_proxy::FaultInjectingProxy;
use crate::harness::{ServerProcess, TestEnvironment, generate_random_matrix, generate_test_image};
use crate::intercepting_proxy::{BodyTermination, HttpFault, InterceptingProxy, MessageDirection};

const LEARN_COMMAND: &str = "learn rows.npy -o learned --force --atoms 20 --iterations 2";
const ENCODE_COMMAND: &str = "encode rows.npy -m model -o out";
const HTML_ERROR_PAGE: &str = "<html><body>error</body></html>";
/// Duration of a delayed or throttled response, which exceeds the client's minimum idle timeout.
const SLOW_RESPONSE_DURATION: Duration = Duration::from_secs(14);

fn start_proxy() -> (TestEnvironment, InterceptingProxy) {
    let env = TestEnvironment::with_codes();
    let proxy = InterceptingProxy::start(&env);
    (env, proxy)
}

/// Starts a TLS server, and writes its CA certificate to `ca.pem` and its token to `token`.
fn start_tls_server(env: &TestEnvironment) -> ServerProcess {
    let init =
        env.build_server_command("--data-dir data init --host localhost --output .").output();
    assert!(init.unwrap().status.success());
    ServerProcess::start(env)
}

fn get_port(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}

/// Runs `test` on each of `cases` in its own thread, so that their timeouts overlap.
fn run_concurrently<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    thread::scope(|scope| cases.into_iter().for_each(|case| drop(scope.spawn(|| test(case)))));
}

/// An observer that reports cancellation after its deadline, so that a blocked call terminates.
struct DeadlineObserver(Instant);

impl Observer for DeadlineObserver {
    fn is_cancelled(&self) -> bool {
        Instant::now() > self.0
    }
}

#[test]
fn error_pages_are_retried_on_every_call() {
    let (env, proxy) = start_proxy();
    generate_test_image(64, 48).save(env.resolve_path("scene.png")).unwrap();
    env.run_expect_success("learn scene.png -o image.model --preset compression --iterations 1");
    let expected_id = env.run_expect_success(LEARN_COMMAND)["model_id"].clone();
    let pages = [
        HttpFault::StaticResponse(502, &[("content-type", "text/html")], HTML_ERROR_PAGE),
        HttpFault::StaticResponse(503, &[], ""),
        HttpFault::StaticResponse(504, &[("content-type", "application/grpc")], "\0\0\0\0\0"),
        HttpFault::StaticResponse(
            429,
            &[("content-type", "application/json"), ("grpc-status", "8")],
            "{}",
        ),
        HttpFault::StaticResponse(204, &[("grpc-status", "14")], ""),
        HttpFault::StaticResponse(
            200,
            &[("grpc-status", "14"), ("grpc-status-details-bin", "!")],
            "",
        ),
    ];
    let methods =
        ["GetLimits", "CreateJob", "Upload", "WatchJob", "FetchResult", "Encode", "Compress"];
    for page in pages {
        methods.into_iter().for_each(|method| proxy.inject_fault_once(method, page));
        assert_eq!(
            env.run_expect_success(&proxy.append_server_flag(LEARN_COMMAND))["model_id"],
            expected_id
        );
        env.run_expect_success(&proxy.append_server_flag(ENCODE_COMMAND));
        env.run_expect_success(
            &proxy.append_server_flag("compress scene.png -m image.model -o compressed --bpp 4"),
        );
        assert_eq!(proxy.count_pending_faults(), 0);
    }
}

#[test]
fn truncated_responses_are_retried() {
    let (env, proxy) = start_proxy();
    let expected_id = env.run_expect_success(LEARN_COMMAND)["model_id"].clone();
    env.run_expect_success("export codes -m model -o expected.npz");
    let methods = ["GetLimits", "CreateJob", "Upload", "WatchJob", "FetchResult", "Encode"];
    for byte_count in [0, 3, 7] {
        for end in [
            BodyTermination::NoTrailers,
            BodyTermination::Reset,
            BodyTermination::Status("0"),
            BodyTermination::Status("13"),
        ] {
            // A `grpc-status` trailer at a message boundary is a valid end of stream.
            if byte_count == 0 && matches!(end, BodyTermination::Status(_)) {
                continue;
            }
            for method in methods {
                proxy.inject_fault_once(method, HttpFault::Truncate(byte_count, end));
            }
            assert_eq!(
                env.run_expect_success(&proxy.append_server_flag(LEARN_COMMAND))["model_id"],
                expected_id
            );
            env.run_expect_success(&proxy.append_server_flag(ENCODE_COMMAND));
            env.run_expect_success("export out -m model -o actual.npz --force");
            let [actual, expected] =
                ["actual.npz", "expected.npz"].map(|name| env.read_bytes(name));
            assert!(actual == expected);
            assert_eq!(proxy.count_pending_faults(), 0);
        }
    }
}

#[test]
fn persistent_http_error_is_reported_after_retry_timeout() {
    let (env, proxy) = start_proxy();
    proxy.inject_persistent_fault(
        &["GetLimits"],
        HttpFault::StaticResponse(502, &[], HTML_ERROR_PAGE),
    );
    let stderr = env.run_expect_failure(&proxy.append_server_flag("jobs list --patience 1"), 1);
    assert!(stderr.contains("HTTP status 502 Bad Gateway; gave up"), "{stderr}");
}

#[test]
fn busy_server_is_not_reported_as_unreachable() {
    let (env, proxy) = start_proxy();
    let headers =
        &[("grpc-status", "14"), ("grpc-message", "busy"), ("sparseveil-origin", "server")];
    proxy.inject_persistent_fault(&["ListJobs"], HttpFault::StaticResponse(200, headers, ""));
    let stderr = env.run_expect_failure(&proxy.append_server_flag("jobs list --patience 1"), 1);
    assert!(stderr.contains("busy; gave up") && !stderr.contains("cannot reach"), "{stderr}");
}

#[test]
fn upload_without_progress_fails_with_last_error() {
    let (env, proxy) = start_proxy();
    proxy
        .inject_persistent_fault(&["Upload"], HttpFault::StaticResponse(502, &[], HTML_ERROR_PAGE));
    let stderr = env
        .run_expect_failure(&proxy.append_server_flag(&format!("{LEARN_COMMAND} --patience 1")), 1);
    assert!(stderr.contains("HTTP status 502 Bad Gateway; gave up"), "{stderr}");
}

#[test]
fn upload_with_progress_resumes_after_retry_timeout() {
    let env = TestEnvironment::new();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(24_000, 64, 0));
    let server = ServerProcess::start(&env);
    let proxy = FaultInjectingProxy::start(&server);
    proxy.set_send_quota(Some(200_000));
    let args = format!("learn rows.npy --atoms 20 --detach --patience 2 --server {}", proxy.url);
    thread::scope(|scope| {
        scope.spawn(|| env.run_expect_success(&args));
        // The first upload attempt stores no chunk. The second stores at least one, and lasts
        // longer than the 2 s retry timeout.
        proxy.wait_until_send_blocked();
        proxy.close_connections();
        proxy.set_send_quota(Some(3_000_000));
        proxy.wait_until_send_blocked();
        thread::sleep(Duration::from_secs(3));
        proxy.close_connections();
        proxy.set_send_quota(None);
    });
}

#[test]
fn non_grpc_responses_report_http_status_without_retries() {
    let (env, proxy) = start_proxy();
    for (status, headers) in [
        (200, &[("content-type", "text/html")][..]),
        (200, &[("content-type", "application/grpc-web")]),
        (200, &[]),
        (301, &[("location", "/login")]),
        (403, &[("content-type", "text/html")]),
        (404, &[("content-type", "application/grpc")]),
        (413, &[]),
        (500, &[]),
    ] {
        for method in ["GetLimits", "Encode"] {
            proxy.inject_fault_once(
                method,
                HttpFault::StaticResponse(status, headers, HTML_ERROR_PAGE),
            );
            env.assert_fails_with(
                &proxy.append_server_flag(ENCODE_COMMAND),
                &format!("not gRPC: HTTP status {status}"),
            );
        }
    }
}

#[test]
fn unresponsive_peer_times_out_on_initial_connection() {
    // The kernel completes the TCP handshake, and nothing reads the socket.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    run_concurrently(["http://127.0.0.1", "https://127.0.0.1", "https://localhost"], |origin| {
        let env = TestEnvironment::new();
        drop(start_tls_server(&env));
        let args = format!("jobs list --patience 1 --ca ca.pem --server {origin}:{port}");
        env.assert_fails_with(&args, "timed out");
    });
}

#[test]
fn reconnection_to_unresponsive_peer_times_out_or_recovers() {
    run_concurrently([("http", false), ("https", false), ("https", true)], |(scheme, recovers)| {
        let env = TestEnvironment::new();
        let server =
            if scheme == "https" { start_tls_server(&env) } else { ServerProcess::start(&env) };
        let proxy = FaultInjectingProxy::start(&server);
        let remote = Remote {
            url: format!("{scheme}://localhost:{}", get_port(&proxy.url)),
            token: fs::read_to_string(env.resolve_path("token")).ok().map(Into::into),
            ca: fs::read(env.resolve_path("ca.pem")).ok(),
            retry_timeout: Duration::from_secs(if recovers { 20 } else { 5 }),
        };
        let deadline = DeadlineObserver(Instant::now() + Duration::from_secs(60));
        let agent = Agent::connect_with_observer(&remote, Arc::new(deadline)).unwrap();
        proxy.ignore_connections(if recovers { 1 } else { usize::MAX });
        proxy.close_connections();
        match agent.list_jobs() {
            Ok(_) => assert!(recovers),
            Err(Error::Server(ServerError::Unreachable { cause, .. })) => {
                assert!(!recovers && cause.to_string().contains("timed out"), "{cause}")
            }
            Err(error) => panic!("{error}"),
        }
    });
}

#[test]
fn unresponsive_server_times_out_behind_proxy_acknowledging_pings() {
    let cases = [
        (LEARN_COMMAND, &["CreateJob"][..], HttpFault::WithholdHeaders),
        (LEARN_COMMAND, &["Upload", "GetJob"], HttpFault::WithholdHeaders),
        (LEARN_COMMAND, &["WatchJob", "GetJob"], HttpFault::WithholdBody),
        (LEARN_COMMAND, &["WatchJob"], HttpFault::WithholdBody),
        (LEARN_COMMAND, &["FetchResult"], HttpFault::WithholdBody),
        (ENCODE_COMMAND, &["Encode"], HttpFault::WithholdHeaders),
        (ENCODE_COMMAND, &["Encode", "GetLimits"], HttpFault::WithholdBody),
    ];
    run_concurrently(cases, |(args, methods, fault)| {
        let (env, proxy) = start_proxy();
        // The initial connection check succeeds.
        proxy.inject_fault_once("GetLimits", HttpFault::Delay(Duration::ZERO));
        proxy.inject_persistent_fault(methods, fault);
        // deploy/nginx.conf sends this response when its upstream connection times out.
        proxy.inject_persistent_fault(
            &["GetJob"],
            HttpFault::StaticResponse(200, &[("grpc-status", "14")], ""),
        );
        let stderr =
            env.run_expect_failure(&proxy.append_server_flag(&format!("{args} --patience 1")), 1);
        assert!(stderr.contains("timed out"), "{methods:?}: {stderr}");
    });
}

#[test]
fn slow_or_stalled_stream_from_responsive_server_does_not_time_out() {
    let cases = [
        (ENCODE_COMMAND, "Encode", HttpFault::Delay(SLOW_RESPONSE_DURATION)),
        (LEARN_COMMAND, "FetchResult", HttpFault::Throttle(SLOW_RESPONSE_DURATION)),
        (LEARN_COMMAND, "Upload", HttpFault::WithholdBody),
        (LEARN_COMMAND, "WatchJob", HttpFault::WithholdBody),
    ];
    run_concurrently(cases, |(args, method, fault)| {
        let (env, proxy) = start_proxy();
        env.write_rows("rows.npy", &generate_random_matrix::<f32>(3000, 12, 0));
        proxy.inject_fault_once(method, fault);
        env.run_expect_success(&proxy.append_server_flag(&format!("{args} --patience 0")));
    });
}

/// The server sends no update for a job that stays in one state, as in a queue or a long iteration.
#[test]
fn job_without_updates_does_not_time_out() {
    run_concurrently([false, true], watch_job_without_updates);
}

fn watch_job_without_updates(server_rejects_probes: bool) {
    let (env, proxy) = start_proxy();
    if server_rejects_probes {
        proxy.intercept_messages(MessageDirection::Request, "GetJob", |job: &mut v1::JobRef| {
            job.id = "0".repeat(32)
        });
    }
    proxy.inject_fault_once("Upload", HttpFault::StaticResponse(403, &[], ""));
    proxy.inject_fault_once("DeleteJob", HttpFault::StaticResponse(403, &[], ""));
    env.run_expect_failure(&proxy.append_server_flag(LEARN_COMMAND), 1);
    let job = env.run_expect_success(&proxy.append_server_flag("jobs list"))[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    thread::scope(|scope| {
        scope.spawn(|| {
            env.assert_fails_with(
                &proxy.append_server_flag(&format!("jobs watch {job} --patience 0")),
                "cancelled",
            )
        });
        thread::sleep(SLOW_RESPONSE_DURATION);
        env.run_expect_success(&proxy.append_server_flag(&format!("jobs cancel {job}")));
    });
}

#[test]
fn client_accepts_host_name_with_trailing_dot() {
    let env = TestEnvironment::new();
    let server = ServerProcess::start(&env);
    env.run_expect_success(&format!(
        "jobs list --server http://localhost.:{}",
        get_port(&server.url)
    ));
    drop(server);
    let server = start_tls_server(&env);
    let port = get_port(&server.url);
    env.run_expect_success(&format!(
        "jobs list --ca ca.pem --token-file token --server https://localhost.:{port}"
    ));
}

#[test]
fn invalid_certificate_is_reported_without_retries() {
    let cases: [(fn(&mut CertificateParams), _); 3] = [
        (|params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained), "has CA:TRUE"),
        (|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1), "clock"),
        (|params| params.subject_alt_names.clear(), "a host name that it lists"),
    ];
    let env = TestEnvironment::new();
    let runtime = Runtime::new().unwrap();
    let _context = runtime.enter();
    for (edit, expected) in cases {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        edit(&mut params);
        let pem = params.self_signed(&key).unwrap().pem();
        env.write_file("ca.pem", &pem);
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(pem, key.serialize_pem()));
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = incoming.local_addr().unwrap().port();
        let server = tonic::transport::Server::builder().tls_config(tls).unwrap();
        runtime.spawn(server.serve_with_incoming(Routes::default(), incoming));
        env.assert_fails_with(
            &format!("jobs list --ca ca.pem --server https://localhost:{port}"),
            expected,
        );
    }
}

#[test]
fn client_reports_missing_or_invalid_root_certificates() {
    let env = TestEnvironment::new();
    let server = start_tls_server(&env);
    let args = format!("jobs list --server {}", server.url);
    env.assert_fails_with(&format!("{args} --ca token"), "not a PEM certificate");

    let other = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    env.write_file("other.pem", other.cert.pem());
    env.assert_fails_with(&format!("{args} --ca other.pem"), "no trusted authority signed it");

    env.write_file("empty.pem", "");
    let output = env.build_agent_command(&args).env("SSL_CERT_FILE", "empty.pem").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains("no root certificates; install its ca-certificates"), "{stderr}");
}
