//! Runs the agent and server binaries in a temporary directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, OnceLock};

use local_agent::signals::{read_matrix, write_matrix};
use local_agent::{Destination, Matrix, OutputKind, Real, save_key};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tempfile::TempDir;

pub use crate::common::{create_fixed_key, generate_random_matrix};

const AGENT_BINARY: &str = env!("CARGO_BIN_EXE_local-agent");
/// The user's configuration directory, relative to `HOME`.
const CONFIG_DIRECTORY: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

/// Returns the path of an up-to-date `edge-server`. For a test target, cargo rebuilds only the
/// binaries of its own package, so the first call runs cargo for the server.
fn get_server_binary() -> &'static Path {
    static BUILD_RESULT: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let result = BUILD_RESULT.get_or_init(build_server_binary).as_deref();
    result.unwrap_or_else(|stderr| panic!("cannot build edge-server:\n{stderr}"))
}

/// Builds `edge-server` in the agent's profile and target directory, or returns cargo's stderr.
fn build_server_binary() -> Result<PathBuf, String> {
    let profile_directory = Path::new(AGENT_BINARY).parent().unwrap();
    let profile = match profile_directory.file_name().unwrap().to_str().unwrap() {
        "debug" => "test",
        name => name,
    };
    // Building the server's test target from the workspace root resolves the same features as
    // `cargo test`, so its artifacts are reused. `cargo build` would omit the features that
    // dev-dependencies enable, and compile a second copy.
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--no-run", "--test", "service", "--profile", profile]);
    cargo.arg("--target-dir").arg(profile_directory.parent().unwrap());
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    // Cargo sets these variables for the test process. Passing them on would rerun every build
    // script that declares them with `rerun-if-env-changed`.
    let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_EXE_"];
    for (name, _) in std::env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(profile_directory.join("edge-server"))
}

/// A temporary directory that is the working directory and `HOME` of every command run in it.
pub struct TestEnvironment(TempDir);

impl TestEnvironment {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns an environment whose default key is [`create_fixed_key`].
    pub fn with_key() -> Self {
        let env = Self::new();
        let directory = env.resolve_path(CONFIG_DIRECTORY).join("sparseveil");
        fs::create_dir_all(&directory).unwrap();
        save_key(&create_fixed_key(), directory.join("key"), None).unwrap();
        env
    }

    /// Returns an environment with the fixed key, `rows.npy`, its `model` and its `codes`.
    pub fn with_codes() -> Self {
        let env = Self::with_key();
        env.write_rows("rows.npy", &generate_random_matrix::<f32>(300, 12, 1));
        env.run_expect_success("learn rows.npy -o model --atoms 20 --sparsity 3 --iterations 2");
        env.run_expect_success("encode rows.npy -m model -o codes");
        env
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Returns a `local-agent` command. `args` is split at whitespace.
    pub fn build_agent_command(&self, args: &str) -> Command {
        self.build_command(AGENT_BINARY.as_ref(), args)
    }

    /// Returns an `edge-server` command. `args` is split at whitespace.
    pub fn build_server_command(&self, args: &str) -> Command {
        self.build_command(get_server_binary(), args)
    }

    /// Runs the agent with `args` and `--json`, asserts that it succeeds, and returns its report.
    #[track_caller]
    pub fn run_expect_success(&self, args: &str) -> Value {
        parse_success_output(self.build_agent_command(args).arg("--json").output().unwrap())
    }

    /// Runs the agent without `--json`, asserts that it succeeds, and returns its stderr.
    #[track_caller]
    pub fn run_and_get_stderr(&self, args: &str) -> String {
        let output = self.build_agent_command(args).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{args}: {stderr}");
        stderr
    }

    /// Runs the `learn` command in `args` with `--detach`, and returns the job id.
    #[track_caller]
    pub fn submit_job(&self, args: &str) -> String {
        self.run_expect_success(&format!("{args} --detach"))["job"].as_str().unwrap().into()
    }

    /// Runs the agent, asserts that it exits with `status` and creates no file, and returns its
    /// stderr.
    #[track_caller]
    pub fn run_expect_failure(&self, args: &str, status: i32) -> String {
        let before = self.list_file_names();
        let output = self.build_agent_command(args).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{args}: {stderr}");
        assert!(output.stdout.is_empty(), "{args}");
        assert_eq!(self.list_file_names(), before, "{args} created or removed a file");
        let error_count = stderr.lines().filter(|line| line.starts_with("error: ")).count();
        assert_eq!(error_count, 1, "{stderr}");
        stderr
    }

    /// Asserts that the agent exits with status 1 and a one-line error that contains `expected`.
    #[track_caller]
    pub fn assert_fails_with(&self, args: &str, expected: &str) {
        let stderr = self.run_expect_failure(args, 1);
        assert!(stderr.lines().count() == 1 && stderr.contains(expected), "{args}: {stderr}");
    }

    /// Asserts that the agent exits with status 2 and an error that contains `expected`.
    #[track_caller]
    pub fn assert_usage_error(&self, args: &str, expected: &str) {
        let stderr = self.run_expect_failure(args, 2);
        assert!(stderr.contains(expected), "{args}: {stderr}");
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.resolve_path(name), content).unwrap();
    }

    pub fn read_bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.resolve_path(name)).unwrap()
    }

    pub fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.resolve_path(name)).unwrap()
    }

    pub fn read_image(&self, name: &str) -> image::DynamicImage {
        image::open(self.resolve_path(name)).unwrap()
    }

    pub fn write_rows<T: Real>(&self, name: &str, rows: &Matrix<T>) {
        let destination = Destination::from(self.resolve_path(name));
        destination
            .write_file(OutputKind::Plain, |file| Ok(write_matrix(rows.view(), file)?))
            .unwrap();
    }

    pub fn read_rows(&self, name: &str) -> Matrix<f64> {
        read_matrix(&self.resolve_path(name)).unwrap().0
    }

    fn build_command(&self, program: &Path, args: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.0.path()).current_dir(self.0.path());
        command.args(args.split_whitespace()).stdin(Stdio::null());
        command
    }

    /// Returns the sorted entry names of the temporary directory, except `.config` and `Library`.
    fn list_file_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| ![".config", "Library"].contains(&name.as_str()))
            .collect();
        names.sort();
        names
    }
}

#[track_caller]
pub fn parse_success_output(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Returns `command` wrapped in a shell that first runs `prelude`, such as `ulimit` or `trap`.
pub fn wrap_in_shell(command: &Command, prelude: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.env_clear().envs(command.get_envs().map(|(name, value)| (name, value.unwrap())));
    shell.current_dir(command.get_current_dir().unwrap()).stdin(Stdio::null());
    shell.args(["-c", &format!("set -e; {prelude}; exec \"$@\""), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    shell
}

/// Sends `signal`, a signal name such as `TERM`, to the process `child`.
pub fn send_signal(child: &Child, signal: &str) {
    let status = Command::new("kill").args([format!("-{signal}"), child.id().to_string()]).status();
    assert!(status.unwrap().success());
}

/// Installs handlers for SIGHUP, SIGINT and SIGQUIT, so that child processes get the default
/// dispositions. `exec` preserves an ignored signal, as under `nohup`, but resets a handled one.
pub fn reset_inherited_signals() {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT};
    for signal in [SIGHUP, SIGINT, SIGQUIT] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into())).unwrap();
    }
}

/// An `edge-server` process, which is killed on drop. It logs to `server.log`.
pub struct ServerProcess {
    pub process: Child,
    pub url: String,
}

impl ServerProcess {
    /// Starts a server on a free loopback port, with the data directory `data`.
    pub fn start(env: &TestEnvironment) -> Self {
        Self::spawn(env, env.build_server_command("--listen 127.0.0.1:0 --data-dir data"))
    }

    /// Runs `command`, and waits until the server prints its URL.
    pub fn spawn(env: &TestEnvironment, mut command: Command) -> Self {
        let log =
            File::options().create(true).append(true).open(env.resolve_path("server.log")).unwrap();
        let mut process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut first_line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut first_line).unwrap();
        let Some(url) = first_line.trim().strip_prefix("listening on ") else {
            panic!("the server did not start: {}", env.read_text("server.log"));
        };
        Self { process, url: url.into() }
    }

    /// Returns `args` with the `--server` flag for this server.
    pub fn append_server_flag(&self, args: &str) -> String {
        format!("{args} --server {}", self.url)
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Returns an image with sinusoids, edges and noise that differ between its channels.
pub fn generate_test_image(width: u32, height: u32) -> image::RgbImage {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    image::RgbImage::from_fn(width, height, |x, y| {
        let x = f64::from(x);
        let y = f64::from(y);
        image::Rgb([0.0, 1.0, 2.0].map(|channel: f64| {
            let wave = 50.0 * (0.002 * x * y + 0.3 * x + channel).sin();
            let edge = 40.0 * (0.11 * y - 0.05 * x * channel).sin().signum();
            (128.0 + wave + edge + rng.random_range(-12.0..12.0)) as u8
        }))
    })
}

/// Returns the RMS difference of two slices of equal length.
pub fn compute_rms_error<T: Copy + Into<f64>>(a: &[T], b: &[T]) -> f64 {
    assert_eq!(a.len(), b.len());
    let squared_errors = a.iter().zip(b).map(|(&a, &b)| (a.into() - b.into()).powi(2));
    (squared_errors.sum::<f64>() / a.len() as f64).sqrt()
}
