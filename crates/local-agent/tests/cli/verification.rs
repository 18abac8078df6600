//! The agent detects incorrect results from the server, reports them, and writes no output.

use bytes::Bytes;
use shared::protocol::v1::{
    self, compress_request, compress_response, encode_request, result_part,
};
use shared::protocol::{self, encode_values};
use shared::pursuit::Codes;

use crate::harness::{TestEnvironment, generate_random_matrix, generate_test_image};
use crate::intercepting_proxy::{InterceptingProxy, MessageDirection};

const ENCODE_COMMAND: &str = "encode rows.npy -m model -o out";

type CodeEntries = Vec<Vec<(u16, f32)>>;

fn create_environment_with_proxy() -> (TestEnvironment, InterceptingProxy) {
    let env = TestEnvironment::with_key();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(5000, 16, 0));
    env.run_expect_success("learn rows.npy -o model --atoms 40 --sparsity 4 --iterations 1");
    let proxy = InterceptingProxy::start(&env);
    (env, proxy)
}

/// Asserts that `args` fails with a verification error that contains `expected`, and then removes
/// the proxy's interceptors.
#[track_caller]
fn assert_verification_fails(
    env: &TestEnvironment,
    proxy: &InterceptingProxy,
    args: &str,
    expected: &str,
) {
    let stderr = env.run_expect_failure(&proxy.append_server_flag(args), 1);
    assert!(
        stderr.contains("the server is faulty or dishonest") && stderr.contains(expected),
        "{stderr}"
    );
    proxy.clear_interceptors();
}

fn tamper_with_codes(proxy: &InterceptingProxy, edit: fn(&mut CodeEntries)) {
    proxy.intercept_messages(
        MessageDirection::Response,
        "Encode",
        move |reply: &mut v1::EncodeResponse| {
            let codes = protocol::decode_codes::<f32>(reply, 40).unwrap();
            let mut entries = codes.iter().map(|code| code.iter_entries().collect()).collect();
            edit(&mut entries);
            let mut codes = Codes::default();
            entries.into_iter().for_each(|code| codes.push(code));
            *reply = (&codes).into();
        },
    );
}

fn tamper_with_pursuit_config(proxy: &InterceptingProxy, edit: fn(&mut v1::Rule)) {
    proxy.intercept_messages(
        MessageDirection::Request,
        "Encode",
        move |request: &mut v1::EncodeRequest| {
            if let Some(encode_request::Part::Start(start)) = &mut request.part {
                edit(start.rule.as_mut().unwrap());
            }
        },
    );
}

fn tamper_with_job_result(proxy: &InterceptingProxy, edit: fn(&mut result_part::Part)) {
    proxy.intercept_messages(
        MessageDirection::Response,
        "FetchResult",
        move |reply: &mut v1::ResultPart| edit(reply.part.as_mut().unwrap()),
    );
}

fn edit_f32_values(bytes: &Bytes, edit: impl FnOnce(&mut [f32])) -> Bytes {
    let mut values = protocol::decode_values(bytes).unwrap().into_owned();
    edit(&mut values);
    encode_values(values)
}

#[test]
fn verification_detects_single_tampered_code() {
    let (env, proxy) = create_environment_with_proxy();
    let edits: [(fn(&mut CodeEntries), _); 13] = [
        (Vec::clear, "no codes for some signals"),
        (|codes| codes.truncate(4999), "no codes for some signals"),
        (|codes| codes.push(Vec::new()), "invalid number of codes"),
        (|codes| codes.rotate_left(1), "not the least-squares fit"),
        (|codes| codes.swap(1234, 4321), "not the least-squares fit"),
        (|codes| codes.iter_mut().for_each(Vec::clear), "stopped before reaching a bound"),
        (|codes| codes[4000].clear(), "stopped before reaching a bound"),
        (
            |codes| codes[4000].iter_mut().for_each(|entry| entry.1 = 0.0),
            "not the least-squares fit",
        ),
        (|codes| codes[4000][0].1 *= 1.01, "not the least-squares fit"),
        (|codes| codes[4000][3].1 = f32::MAX, "not the least-squares fit"),
        (|codes| codes[4000][3].1 = f32::NAN, "NaN"),
        (|codes| codes[4000][3].0 = 40, "atom index must be between 0 and 39, got 40"),
        (|codes| codes[4000].push((0, 0.0)), "more atoms"),
    ];
    for (edit, expected) in edits {
        tamper_with_codes(&proxy, edit);
        assert_verification_fails(&env, &proxy, ENCODE_COMMAND, expected);
    }
    env.run_expect_success(&proxy.append_server_flag(ENCODE_COMMAND));
}

#[test]
fn verification_detects_codes_from_modified_pursuit_config() {
    let (env, proxy) = create_environment_with_proxy();
    tamper_with_pursuit_config(&proxy, |config| config.sparsity = 3);
    assert_verification_fails(&env, &proxy, ENCODE_COMMAND, "stopped before reaching a bound");
    tamper_with_pursuit_config(&proxy, |config| config.selection = v1::Selection::Omp.into());
    assert_verification_fails(
        &env,
        &proxy,
        &format!("{ENCODE_COMMAND} --pursuit ormp --sparsity 10"),
        "over one with a higher score",
    );
    tamper_with_pursuit_config(&proxy, |config| config.rms /= 2.0);
    assert_verification_fails(
        &env,
        &proxy,
        &format!("{ENCODE_COMMAND} --rms 0.2"),
        "continued after reaching the rms bound",
    );
    tamper_with_pursuit_config(&proxy, |config| config.alpha *= 1.1);
    assert_verification_fails(
        &env,
        &proxy,
        &format!("{ENCODE_COMMAND} --pursuit lasso --alpha 0.3"),
        "minimum",
    );

    // The server searches only half of the atoms, so its codes are least-squares fits with the
    // requested sparsity but a suboptimal support.
    proxy.intercept_messages(
        MessageDirection::Request,
        "Encode",
        |request: &mut v1::EncodeRequest| match request.part.as_mut().unwrap() {
            encode_request::Part::Start(start) => start.atoms /= 2,
            encode_request::Part::Atoms(atoms) => atoms.truncate(atoms.len() / 2),
            encode_request::Part::Signals(_) => {}
        },
    );
    assert_verification_fails(&env, &proxy, ENCODE_COMMAND, "over one with a higher score");
}

#[test]
fn missed_rms_target_is_attributed_to_server_or_model() {
    let (env, proxy) = create_environment_with_proxy();
    tamper_with_pursuit_config(&proxy, |config| config.rms *= 1.01);
    assert_verification_fails(
        &env,
        &proxy,
        &format!("{ENCODE_COMMAND} --rms 0.1"),
        "stopped before reaching a bound",
    );

    let mut low_rank_atoms = generate_random_matrix::<f32>(40, 16, 1);
    low_rank_atoms.iter_rows_mut().for_each(|atom| atom[10..].fill(0.0));
    env.write_rows("low-rank.npy", &low_rank_atoms);
    env.run_expect_success("learn rows.npy -o low-rank --init low-rank.npy --iterations 0");
    for pursuit in ["omp", "ormp"] {
        let args = format!("encode rows.npy -m low-rank -o out --rms 0.1 --pursuit {pursuit}");
        env.assert_fails_with(&proxy.append_server_flag(&args), "this model cannot reach");
    }
}

#[test]
fn fetch_detects_tampered_or_untrained_dictionary() {
    use result_part::Part::{Atoms, ResidualNorms, Summary};

    let env = TestEnvironment::with_key();
    generate_test_image(320, 240).save(env.resolve_path("scene.png")).unwrap();

    let proxy = InterceptingProxy::start(&env);
    let submit_job = || {
        let learn = proxy.append_server_flag("learn scene.png --atoms 64 --iterations 5");
        format!("jobs fetch {} -o model", env.submit_job(&learn))
    };

    proxy.intercept_messages(
        MessageDirection::Request,
        "CreateJob",
        |job: &mut v1::CreateJobRequest| {
            job.spec.as_mut().unwrap().iterations = 0;
        },
    );
    let fetch_untrained = submit_job();
    proxy.clear_interceptors();
    assert_verification_fails(&env, &proxy, &fetch_untrained, "iterations");
    tamper_with_job_result(&proxy, |part| {
        if let Summary(summary) = part {
            summary.history = vec![v1::Iteration { rms: 1.0, replaced: 0 }; 5];
        }
    });
    assert_verification_fails(&env, &proxy, &fetch_untrained, "untrained");

    let fetch_trained = submit_job();
    let edits: [(fn(&mut result_part::Part), _); 4] = [
        (
            |part| {
                if let ResidualNorms(norms) = part {
                    *norms =
                        edit_f32_values(norms, |norms| norms.iter_mut().for_each(|x| *x *= 0.99));
                }
            },
            "error that it reported",
        ),
        (
            |part| {
                if let Atoms(atoms) = part {
                    *atoms = edit_f32_values(atoms, <[f32]>::reverse);
                }
            },
            "error that it reported",
        ),
        (
            |part| {
                if let Atoms(atoms) = part {
                    atoms.truncate(63 * 256)
                }
            },
            "bytes of atoms, expected",
        ),
        (
            |part| {
                if let Summary(summary) = part {
                    summary.sealed_note.truncate(999)
                }
            },
            "corrupted",
        ),
    ];
    for (edit, expected) in edits {
        tamper_with_job_result(&proxy, edit);
        assert_verification_fails(&env, &proxy, &fetch_trained, expected);
    }
    env.run_expect_success(&proxy.append_server_flag(&fetch_trained));
}

#[test]
fn verification_detects_tampered_or_suboptimal_compression() {
    use compress_response::Part;
    let env = TestEnvironment::with_key();
    generate_test_image(160, 120).save(env.resolve_path("scene.png")).unwrap();
    env.run_expect_success("learn scene.png -o model --preset compression --iterations 2");
    let proxy = InterceptingProxy::start(&env);
    let args = "compress scene.png -m model -o out --bpp 3";
    let edits: [(fn(&mut Part), _); 3] = [
        (
            |part| {
                if let Part::Error(error) = part {
                    *error *= 0.9
                }
            },
            "the reported squared error is",
        ),
        (
            |part| {
                if let Part::Error(error) = part {
                    *error = f64::NAN
                }
            },
            "invalid compressed stream",
        ),
        (
            |part| {
                if let Part::Stream(bytes) = part {
                    *bytes = bytes.slice(4.min(bytes.len() - 1)..)
                }
            },
            "the code stream is corrupted",
        ),
    ];
    for (edit, expected) in edits {
        proxy.intercept_messages(
            MessageDirection::Response,
            "Compress",
            move |reply: &mut v1::CompressResponse| edit(reply.part.as_mut().unwrap()),
        );
        assert_verification_fails(&env, &proxy, args, expected);
    }
    proxy.intercept_messages(
        MessageDirection::Request,
        "Compress",
        |request: &mut v1::CompressRequest| {
            if let Some(compress_request::Part::Trial(trial)) = &mut request.part {
                trial.pursuit_step *= 3.0;
            }
        },
    );
    assert_verification_fails(&env, &proxy, args, "worse than locally computed codes");
    env.run_expect_success(&proxy.append_server_flag(args));
}
