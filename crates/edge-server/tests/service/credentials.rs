//! Tests which files `init` and `token add` may replace, and the detection of invalid certificates.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use tempfile::TempDir;

use crate::support::{
    ServerProcess, assert_fails_with, build_command, read_log, run_expect_success,
};

/// Creates each kind of file that is not a credential at `path`, calls `assert_rejected` with the
/// expected message, and checks that the file is unchanged.
fn for_each_protected_file(path: &Path, assert_rejected: impl Fn(&str)) {
    let key = KeyPair::generate().unwrap().serialize_pem();
    let link_target = path.with_file_name("empty");
    fs::write(&link_target, "").unwrap();
    let cases: [(&dyn Fn(), &str); 5] = [
        (&|| fs::write(path, &key).unwrap(), "another kind"),
        (&|| fs::write(path, [0xff; 40]).unwrap(), "another kind"),
        (&|| symlink(&link_target, path).unwrap(), "symbolic link"),
        (&|| symlink("missing", path).unwrap(), "symbolic link"),
        (&|| drop(run_expect_success(Command::new("mkfifo").arg(path))), "FIFO"),
    ];
    let get_state = || {
        let metadata = path.symlink_metadata().unwrap();
        (metadata.file_type(), metadata.len(), metadata.modified().unwrap())
    };
    for (create_file, expected) in cases {
        create_file();
        let state = get_state();
        assert_rejected(expected);
        assert_eq!(get_state(), state);
        fs::remove_file(path).unwrap();
    }
    assert_eq!(fs::read(link_target).unwrap(), b"");
}

#[test]
fn token_add_replaces_only_a_token_file() {
    let directory = TempDir::new().unwrap();
    let output = directory.path().join("output");
    let make_command = || build_command(directory.path(), "token add north -o output");
    for_each_protected_file(&output, |expected| assert_fails_with(&mut make_command(), expected));
    // `mknod` requires privileges. It creates a private node for the null device (1, 3).
    if Command::new("mknod").arg(&output).args(["c", "1", "3"]).output().unwrap().status.success() {
        assert_fails_with(&mut make_command(), "device");
        fs::remove_file(&output).unwrap();
    }
    assert!(!directory.path().join("tokens").exists());

    run_expect_success(&mut make_command());
    let first_token = fs::read(&output).unwrap();
    run_expect_success(&mut make_command());
    let second_token = fs::read(&output).unwrap();
    assert_ne!(second_token, first_token);

    // If the token store is unwritable, `token add` must not overwrite the existing `output` file.
    fs::remove_dir_all(directory.path().join("tokens")).unwrap();
    fs::write(directory.path().join("tokens"), "").unwrap();
    assert_fails_with(&mut make_command(), "tokens");
    assert_eq!(fs::read(&output).unwrap(), second_token);
}

#[test]
fn init_validates_output_before_writing_files() {
    let directory = TempDir::new().unwrap();
    let get_path = |name: &str| directory.path().join(name);
    let make_command = |arguments: &str| {
        build_command(directory.path(), &format!("init --host edge.test {arguments}"))
    };
    fs::create_dir(get_path("client")).unwrap();
    for name in ["client/ca.pem", "client/token"] {
        for_each_protected_file(&get_path(name), |expected| {
            assert_fails_with(&mut make_command("-o client"), expected);
        });
    }
    assert_fails_with(&mut make_command("-o client/empty"), "not a directory");
    assert!(["tls", "tokens", "client/ca.pem"].iter().all(|name| !get_path(name).exists()));

    run_expect_success(&mut make_command(""));
    let key = fs::read(get_path("tls/server.key")).unwrap();
    fs::write(get_path("client/ca.pem"), &key).unwrap();
    assert_fails_with(&mut make_command("--force -o client"), "another kind");
    assert_eq!(fs::read(get_path("tls/server.key")).unwrap(), key);
}

#[test]
fn init_issues_valid_certificate_for_absolute_host_name() {
    let directory = TempDir::new().unwrap();
    let make_command = |arguments: &str| build_command(directory.path(), arguments);
    assert_fails_with(&mut make_command("init --host edge.test.."), "not a host name");
    for host in ["edge.test.", "edge.test", "edge.test."] {
        run_expect_success(&mut make_command(&format!("init --host {host}")));
    }
    let server = ServerProcess::start(directory.path(), &[]);
    let address = server.url.strip_prefix("https://").unwrap();
    for host in ["edge.test", "edge.test."] {
        run_expect_success(&mut make_command(&format!("health --listen {address} --host {host}")));
    }
    assert!(!read_log(directory.path()).contains("may reject"));
}

#[test]
fn startup_logs_invalid_certificate() {
    let valid = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let mut authority = valid.clone();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut expired = valid;
    expired.not_after = date_time_ymd(2001, 1, 1);
    for (parameters, expected) in [(authority, "CA:TRUE"), (expired, "has expired")] {
        let directory = TempDir::new().unwrap();
        let tls = directory.path().join("tls");
        let key = KeyPair::generate().unwrap();
        fs::create_dir(&tls).unwrap();
        fs::write(tls.join("server.pem"), parameters.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(tls.join("server.key"), key.serialize_pem()).unwrap();
        let _server = ServerProcess::start(directory.path(), &[]);
        assert!(read_log(directory.path()).contains(expected), "{}", read_log(directory.path()));
    }
}
