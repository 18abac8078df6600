//! A failed command prints a one-line error that names the cause, and writes no output.

use std::net::TcpListener;

use local_agent::Matrix;

use crate::harness::{TestEnvironment, generate_random_matrix};

#[test]
fn commands_report_wrong_key_model_or_file_type() {
    let env = TestEnvironment::with_codes();
    env.run_expect_success("keygen --key other.key");
    env.run_expect_success("learn rows.npy -o other.model --atoms 20 --iterations 1");
    env.assert_fails_with("decode codes -m model -o out.npy --key other.key", "another key");
    env.assert_fails_with("encode rows.npy -m model -o out --key other.key", "another key");
    env.assert_fails_with("export model -o out.npy --key other.key", "another key");
    env.assert_fails_with("decode codes -m other.model -o out.npy", "another model");
    env.assert_fails_with("export codes -m other.model -o out.npz", "another model");
    env.assert_fails_with("decode codes -m codes -o out.npy", "expected a model file");
    env.assert_fails_with("decode rows.npy -m model -o out.npy", "not a Sparseveil file");
    env.assert_fails_with("learn rows.npy -o out --key absent", "no key at absent");
}

#[test]
fn commands_report_corrupted_file_by_name() {
    let env = TestEnvironment::with_codes();
    env.run_expect_success("keygen --key other");
    for (name, args) in [
        ("codes", "decode broken -m model -o out.npy"),
        ("model", "decode codes -m broken -o out.npy"),
        ("other", "decode codes -m model -o out.npy --key broken"),
    ] {
        let valid = env.read_bytes(name);
        let mut flipped = valid.clone();
        flipped[valid.len() * 3 / 4] ^= 1;
        for corrupted in [&flipped, &valid[..valid.len() - 1], &valid[..20]] {
            env.write_file("broken", corrupted);
            env.assert_fails_with(args, "broken is corrupted");
            env.assert_fails_with("info broken", "broken is corrupted");
        }
    }
}

#[test]
fn invalid_parameter_exits_with_usage_error() {
    let env = TestEnvironment::with_codes();
    for flags in [
        "--atoms 0",
        "--atoms 99999999",
        "--sparsity 0",
        "--sample 0",
        "--sample 1.5",
        "--convergence 1",
        "--iterations 999999999",
        "--method best",
        "--threads 0",
        "--detach",
        "--server nonsense",
    ] {
        let stderr = env.run_expect_failure(&format!("learn rows.npy -o out {flags}"), 2);
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
    for flags in ["--rms 0", "--rms -1", "--rms nan", "--rms inf", "--sparsity 0"] {
        env.run_expect_failure(&format!("encode rows.npy -m model -o out {flags}"), 2);
    }
    env.run_expect_failure("export codes -o out.npz", 2);
    env.run_expect_failure("jobs list", 2);
}

#[test]
fn unreachable_server_is_reported_without_retries() {
    let env = TestEnvironment::with_codes();
    let closed_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for args in ["learn rows.npy -o out", "encode rows.npy -m model -o out"] {
        env.assert_fails_with(
            &format!("{args} --server http://{closed_address}"),
            "cannot reach the server",
        );
    }
}

#[test]
fn learn_and_encode_reject_invalid_data() {
    let env = TestEnvironment::with_codes();
    env.assert_fails_with("learn rows.npy -o out --atoms 400", "300");
    env.assert_fails_with(
        "learn rows.npy -o out --sample 1e-9",
        "a sample of 1e-9 selects 0 of the 300",
    );
    env.assert_fails_with(
        "learn rows.npy -o out --sample 0.1 --atoms 40",
        "selects 30 of the 300 signals, and learning needs at least 40; raise --sample",
    );
    env.write_rows("zero.npy", &Matrix::<f32>::zeros(300, 12));
    env.assert_fails_with("learn zero.npy -o out --atoms 20", "nothing to learn");
    env.write_rows("wide.npy", &generate_random_matrix::<f32>(12, 13, 0));
    env.assert_fails_with("encode wide.npy -m model -o out", "13");
    env.assert_fails_with("learn rows.npy -o out --init wide.npy", "12×13");
    env.assert_fails_with("learn rows.npy -o out --init zero.npy", "invalid initial atoms");
    env.write_rows("huge.npy", &Matrix::from_fn(3, 12, |_, _| 3e38_f32));
    env.assert_fails_with("encode huge.npy -m model -o out", "too large");
    env.assert_fails_with("encode absent.npy -m model -o out", "absent.npy");
    env.assert_fails_with("encode rows.npy -m model -o absent/out", "absent/out");

    env.run_expect_success("learn rows.npy -o narrow --atoms 4 --iterations 1");
    env.assert_fails_with(
        "encode rows.npy -m narrow -o out --rms 0.01",
        "cannot reach an rms of 0.01",
    );
}

#[test]
fn keys_inputs_and_models_are_not_overwritten() {
    let env = TestEnvironment::with_codes();
    env.run_expect_success("keygen --key other.npy");
    std::os::unix::fs::symlink("rows.npy", env.resolve_path("link.npy")).unwrap();
    let read_all = || ["other.npy", "rows.npy", "model", "codes"].map(|name| env.read_bytes(name));
    let before = read_all();
    env.assert_fails_with("keygen --key other.npy", "never replaces");
    env.assert_fails_with("learn rows.npy -o other.npy --force", "is a key");
    env.assert_fails_with("decode codes -m model -o other.npy", "is a key");
    env.assert_fails_with("export model -o other.npy", "is a key");
    env.assert_fails_with("learn rows.npy -o ./rows.npy --force", "is an input");
    env.assert_fails_with("encode rows.npy -m model -o link.npy", "is an input");
    env.assert_fails_with("export codes -m model -o codes", "is an input");
    env.assert_fails_with("learn rows.npy -o model", "--force");
    env.assert_fails_with("encode rows.npy -m model -o model", "is a model");
    assert!(read_all() == before);
    env.run_expect_success("learn rows.npy -o model --atoms 10 --force");
    assert_eq!(env.run_expect_success("info model")["atoms"], 10);
}
