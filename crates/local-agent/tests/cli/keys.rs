//! Tests of key creation, device keys and passphrases.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::harness::{TestEnvironment, generate_random_matrix, parse_success_output};

const LEARN_COMMAND: &str = "learn rows.npy --atoms 10 --iterations 1";

fn create_environment_with_rows() -> TestEnvironment {
    let env = TestEnvironment::new();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(100, 8, 0));
    env
}

#[test]
fn concurrent_commands_create_one_default_key_and_warn_once() {
    let env = create_environment_with_rows();
    let children: Vec<_> = (0..6)
        .map(|index| {
            let mut command = env.build_agent_command(&format!("{LEARN_COMMAND} -o model{index}"));
            command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        })
        .collect();
    let stderr = children.into_iter().map(|index| index.wait_with_output().unwrap().stderr);
    assert_eq!(
        stderr.filter(|stderr| String::from_utf8_lossy(stderr).contains("back it up")).count(),
        1
    );
    for index in 0..6 {
        env.run_expect_success(&format!("export model{index} -o atoms.npy"));
    }
}

#[test]
fn encode_and_export_do_not_create_key() {
    let owner = TestEnvironment::with_codes();
    let keyless_env = create_environment_with_rows();
    fs::copy(owner.resolve_path("model"), keyless_env.resolve_path("model")).unwrap();
    keyless_env.assert_fails_with("encode rows.npy -m model -o codes", "there is no key");
    keyless_env.assert_fails_with("export model -o atoms.npy", "there is no key");
    assert!(!keyless_env.resolve_path(".config").exists());
}

#[test]
fn owner_key_decrypts_all_files_and_device_key_only_device_files() {
    let env = create_environment_with_rows();
    let owner = env.run_expect_success("keygen --key owner")["key_id"].clone();
    for device in ["porch", "shed"] {
        let report =
            env.run_expect_success(&format!("keygen --key owner --device {device} -o {device}"));
        assert_eq!(report["owner_key_id"], owner);
        assert_eq!(
            fs::metadata(env.resolve_path(device)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    env.run_expect_success(&format!("{LEARN_COMMAND} -o model --key porch"));
    env.run_expect_success("encode rows.npy -m model -o codes --key porch");
    env.run_expect_success("decode codes -m model -o by-device.npy --key porch");
    env.run_expect_success("decode codes -m model -o by-owner.npy --key owner");
    assert_eq!(env.read_rows("by-device.npy"), env.read_rows("by-owner.npy"));
    env.assert_fails_with("decode codes -m model -o out.npy --key shed", "another key");

    env.run_expect_success("encode rows.npy -m model -o owner-codes --key owner");
    env.assert_fails_with("decode owner-codes -m model -o out.npy --key porch", "another key");
    env.assert_fails_with(
        "keygen --key porch --device nested -o nested",
        "only an owner key derives device keys",
    );
}

#[test]
fn encrypted_key_requires_correct_passphrase() {
    let env = create_environment_with_rows();
    let run_with_passphrase = |passphrase: &str, args: &str| {
        env.build_agent_command(args)
            .args(["--key", "key", "--json"])
            .env("SPARSEVEIL_PASSPHRASE", passphrase)
            .output()
            .unwrap()
    };
    let report = parse_success_output(run_with_passphrase("open sesame", "keygen --passphrase"));
    assert_eq!(env.run_expect_success("info key")["key_id"], report["key_id"]);
    parse_success_output(run_with_passphrase("open sesame", &format!("{LEARN_COMMAND} -o model")));
    env.assert_fails_with("export model -o atoms.npy --key key", "a passphrase is needed");
    let stderr =
        String::from_utf8(run_with_passphrase("open barley", "export model -o atoms.npy").stderr)
            .unwrap();
    assert_eq!(stderr, "error: wrong passphrase for key\n");

    env.write_file("passphrase.txt", "open sesame\r\n");
    let mut piped = env.build_agent_command("export model -o atoms.npy --key key --json");
    parse_success_output(
        piped.stdin(fs::File::open(env.resolve_path("passphrase.txt")).unwrap()).output().unwrap(),
    );
}

#[test]
fn flag_overrides_environment_which_overrides_config_file() {
    let env = create_environment_with_rows();
    fs::create_dir(env.resolve_path("etc")).unwrap();
    env.write_file("etc/agent.toml", "key = 'from-file'\njson = true");
    let keygen =
        |flags: &str| env.build_agent_command(&format!("keygen --config etc/agent.toml {flags}"));
    parse_success_output(
        keygen("--key from-flag").env("SPARSEVEIL_KEY", "from-variable").output().unwrap(),
    );
    assert!(env.resolve_path("from-flag").exists() && !env.resolve_path("from-variable").exists());
    parse_success_output(keygen("").env("SPARSEVEIL_KEY", "from-variable").output().unwrap());
    assert!(
        env.resolve_path("from-variable").exists() && !env.resolve_path("etc/from-file").exists()
    );
    parse_success_output(keygen("").output().unwrap());
    assert!(env.resolve_path("etc/from-file").exists());

    env.write_file("etc/agent.toml", "sever = 'http://127.0.0.1:1'");
    env.assert_usage_error("keygen --config etc/agent.toml", "sever");
}
