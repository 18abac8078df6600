//! Tests of environment variables, the config file, passphrases and usage errors.

use std::fs;
use std::path::Path;

use crate::harness::{TestEnvironment, create_fixed_key, parse_success_output};

#[test]
fn empty_environment_variable_is_treated_as_unset() {
    let env = TestEnvironment::with_codes();
    let names =
        ["KEY", "SERVER", "TOKEN_FILE", "CA", "PATIENCE", "THREADS", "JSON", "CONFIG", "LOG"];
    let mut encode = env.build_agent_command("encode rows.npy -m model -o codes --json");
    parse_success_output(
        encode.envs(names.map(|name| (format!("SPARSEVEIL_{name}"), ""))).output().unwrap(),
    );

    env.write_file("passphrase.txt", "from stdin\n");
    let mut keygen = env.build_agent_command("keygen --passphrase --key locked --json");
    keygen
        .env("SPARSEVEIL_PASSPHRASE", "")
        .stdin(fs::File::open(env.resolve_path("passphrase.txt")).unwrap());
    parse_success_output(keygen.output().unwrap());
    local_agent::open_key_with_passphrase(env.resolve_path("locked"), || {
        Ok(String::from("from stdin").into())
    })
    .unwrap();
}

#[test]
fn json_setting_precedence_is_flag_then_variable_then_file() {
    let env = TestEnvironment::with_codes();
    env.write_file("agent.toml", "json = true");
    for (args, variable, expects_json) in [
        ("info model", "", true),
        ("info model", "false", false),
        ("info model", "0", false),
        ("info --json model", "false", true),
        ("--json info model", "false", true),
        ("--json=false info model", "true", false),
    ] {
        let mut info = env.build_agent_command(&format!("{args} --config agent.toml"));
        let output = info.env("SPARSEVEIL_JSON", variable).output().unwrap();
        assert!(output.status.success());
        assert_eq!(output.stdout.starts_with(b"{"), expects_json, "{args} with {variable:?}");
    }
}

#[test]
fn passphrase_unlocks_key_in_any_unicode_normalization_form() {
    const NFC: &str = "caf\u{e9} \u{c5}";
    const NFD: &str = "cafe\u{301} A\u{30a}";
    let env = TestEnvironment::new();
    let unlock = |path: &Path, entered: &str| {
        local_agent::open_key_with_passphrase(path, || Ok(String::from(entered).into()))
    };
    let mut paths =
        vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/passphrase-1/nfd.key")];
    for (name, passphrase) in [("nfc", NFC), ("nfd", NFD)] {
        local_agent::save_key(&create_fixed_key(), env.resolve_path(name), Some(passphrase))
            .unwrap();
        paths.push(env.resolve_path(name));
    }
    for path in paths {
        assert_eq!(unlock(&path, NFC).unwrap().ids(), unlock(&path, NFD).unwrap().ids());
        assert!(
            unlock(&path, "cafe A")
                .is_err_and(|error| error.to_string().contains("wrong passphrase"))
        );
    }
}

#[test]
fn usage_error_is_formatted_as_single_line() {
    let env = TestEnvironment::new();
    assert_eq!(
        env.run_expect_failure("learn a.png -o model --atom 3", 2),
        "error: unexpected argument '--atom' found; a similar argument exists: '--atoms'; see --help\n"
    );
    assert_eq!(
        env.run_expect_failure("decode codes", 2),
        "error: the following required arguments were not provided: --model <MODEL> --output <OUTPUT>; see --help\n"
    );
}
