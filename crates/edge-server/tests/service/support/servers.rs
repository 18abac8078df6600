//! Test servers, each with its own port and data directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use edge_server::auth::{BearerToken, TokenStore};
use edge_server::{Config, Limits, Server};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;

use super::{TestClient, wait_until};

pub const SERVER_BINARY: &str = env!("CARGO_BIN_EXE_edge-server");

/// A server that runs as a task of the test process, on a loopback port.
pub struct InProcessServer {
    pub url: String,
    pub directory: TempDir,
    _task: AbortOnDropHandle<Result<(), edge_server::Error>>,
}

impl InProcessServer {
    pub async fn start(limits: Limits) -> Self {
        Self::start_in_directory(TempDir::new().unwrap(), limits).await
    }

    pub async fn start_in_directory(directory: TempDir, limits: Limits) -> Self {
        let config = Config {
            listen: "127.0.0.1:0".parse().unwrap(),
            data_dir: Some(directory.path().into()),
            thread_count: 2.try_into().ok(),
            limits,
            ..Config::default()
        };
        let server = Server::bind(&config).await.unwrap();
        let url = server.url().to_owned();
        let task = tokio::spawn(server.serve_until_shutdown(std::future::pending()));
        Self { url, directory, _task: AbortOnDropHandle::new(task) }
    }

    pub fn create_client(&self) -> TestClient {
        TestClient::connect_plaintext(&self.url)
    }

    pub fn list_job_files(&self) -> Vec<String> {
        list_job_files(self.directory.path())
    }
}

/// The `edge-server` executable, as a child process.
pub struct ServerProcess {
    pub url: String,
    metrics_address: String,
    child: Child,
}

impl ServerProcess {
    /// Starts the server in `directory`. `limits` contains pairs such as `("DRAIN_SECONDS", "1")`.
    pub fn start(directory: &Path, limits: &[(&str, &str)]) -> Self {
        Self::start_with_prelude("true", directory, limits)
    }

    /// Starts the server from a shell that has run `prelude`.
    pub fn start_with_prelude(prelude: &str, directory: &Path, limits: &[(&str, &str)]) -> Self {
        let log = File::options().create(true).append(true).open(directory.join("log")).unwrap();
        let mut child = Command::new("bash")
            .args(["-c", &format!("{prelude} && exec \"$@\""), "bash"])
            .args([SERVER_BINARY, "--threads", "2"])
            .args(["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--data-dir"])
            .arg(directory)
            .env("SPARSEVEIL_EDGE_LOG_FORMAT", "json")
            .envs(
                limits.iter().map(|(key, value)| (format!("SPARSEVEIL_EDGE_LIMITS__{key}"), value)),
            )
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut read_line_after = |prefix: &str| {
            let line = lines.next().unwrap_or_else(|| panic!("{}", read_log(directory))).unwrap();
            line.strip_prefix(prefix).unwrap().to_owned()
        };
        let url = read_line_after("listening on ");
        let metrics_address = read_line_after("metrics on http://").replace("/metrics", "");
        Self { url, metrics_address, child }
    }

    pub fn create_client(&self) -> TestClient {
        TestClient::connect_plaintext(&self.url)
    }

    pub fn connect_with_token(&self, token: &str) -> TestClient {
        TestClient::new(Endpoint::new(self.url.clone()).unwrap().connect_lazy(), Some(token))
    }

    pub fn send_sigterm(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until(async || self.child.try_wait().unwrap()).await
    }

    pub fn get_metrics_page(&self) -> String {
        let mut page = String::new();
        let mut connection = TcpStream::connect(&self.metrics_address).unwrap();
        connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        connection.read_to_string(&mut page).unwrap();
        page
    }

    /// Returns the value of `series`, whose name omits the `sparseveil_` prefix.
    pub fn get_metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("sparseveil_{series} ");
        self.get_metrics_page().lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    pub async fn wait_for_metric(&self, series: &str, expected: f64) {
        wait_until(async || (self.get_metric(series) == Some(expected)).then_some(())).await;
    }

    #[cfg(target_os = "linux")]
    pub fn read_peak_memory_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    }
}

/// Terminates the server process with SIGKILL.
impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Adds a token for `tenant` to `data_directory`, and returns the token's secret.
pub fn add_token(data_directory: &Path, tenant: &str) -> String {
    let token = BearerToken::new_random().unwrap();
    TokenStore::from_data_dir(data_directory).add_token(&token, &tenant.parse().unwrap()).unwrap();
    token.expose_secret().into()
}

pub fn read_log(directory: &Path) -> String {
    fs::read_to_string(directory.join("log")).unwrap()
}

/// Returns the sorted file names in `directory/jobs`, excluding the SQLite files.
pub fn list_job_files(directory: &Path) -> Vec<String> {
    let mut names: Vec<String> = (fs::read_dir(directory.join("jobs")).unwrap())
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| !name.starts_with("jobs.sqlite"))
        .collect();
    names.sort();
    names
}
