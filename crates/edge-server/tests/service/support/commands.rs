use std::path::Path;
use std::process::{Command, Output};

use super::SERVER_BINARY;

pub fn build_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(SERVER_BINARY);
    command.current_dir(directory).args(arguments.split_whitespace()).args(["--data-dir", "."]);
    command
}

#[track_caller]
pub fn run_expect_success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub fn assert_fails_with(command: &mut Command, expected_message: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(1) && stdout.is_empty(), "{status}: {stderr}");
    assert!(stderr.contains(expected_message) && stderr.lines().count() == 1, "{stderr}");
}
