//! Tests of `learn`, `encode`, `decode` and `export` on images, arrays and directories.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use local_agent::Matrix;

use crate::harness::{
    ServerProcess, TestEnvironment, compute_rms_error, generate_random_matrix, generate_test_image,
};

fn create_environment_with_model() -> TestEnvironment {
    let env = TestEnvironment::with_key();
    generate_test_image(200, 160).save(env.resolve_path("scene.png")).unwrap();
    env.run_expect_success("learn scene.png -o model --atoms 128 --iterations 3");
    env
}

#[test]
fn images_of_any_size_round_trip_within_tolerance() {
    let env = create_environment_with_model();
    for (width, height) in [(1, 1), (8, 16), (9, 10), (451, 300)] {
        let original = generate_test_image(width, height);
        original.save(env.resolve_path("in.png")).unwrap();
        let report = env.run_expect_success("encode in.png -m model -o codes --rms 4");
        env.run_expect_success("decode codes -m model -o out.png");
        let decoded = env.read_image("out.png").into_rgb8();
        assert_eq!(decoded.dimensions(), (width, height));
        let error = compute_rms_error(&original, &decoded);
        assert!(error <= 4.0 && (error - report["rms"].as_f64().unwrap()).abs() < 1e-9);
        if error > 0.0 {
            let psnr = 20.0 * (255.0 / error).log10();
            assert!((psnr - report["psnr"].as_f64().unwrap()).abs() < 1e-6);
        }
    }
}

#[test]
fn model_encodes_16_bit_gray_and_constant_images() {
    let env = create_environment_with_model();
    let original = image::DynamicImage::from(generate_test_image(70, 50)).into_luma16();
    original.save(env.resolve_path("16-bit.png")).unwrap();
    env.run_expect_success("encode 16-bit.png -m model -o codes --rms 300");
    env.run_expect_success("decode codes -m model -o out.png");
    let decoded = env.read_image("out.png");
    assert!((150.0..=300.0).contains(&compute_rms_error(&original, decoded.as_luma16().unwrap())));

    let white = image::RgbImage::from_pixel(30, 21, image::Rgb([255; 3]));
    white.save(env.resolve_path("white.png")).unwrap();
    assert_eq!(
        env.run_expect_success("encode white.png -m model -o codes")["atoms_per_signal"],
        0.0
    );
    env.run_expect_success("decode codes -m model -o out.png");
    assert_eq!(env.read_image("out.png").as_rgb8(), Some(&white));
}

#[test]
fn round_trip_preserves_directory_structure() {
    let env = create_environment_with_model();
    fs::create_dir_all(env.resolve_path("album/inner")).unwrap();
    generate_test_image(40, 30).save(env.resolve_path("album/a.png")).unwrap();
    generate_test_image(17, 64).save(env.resolve_path("album/inner/b.png")).unwrap();
    env.write_file("album/.DS_Store", "junk");
    let report = env.run_expect_success("encode album -m model -o codes --rms 2");
    assert_eq!((&report["inputs"], &report["skipped"]), (&2.into(), &1.into()));
    env.run_expect_success("decode codes -m . -o decoded");
    for (name, original) in [
        ("decoded/a.png", generate_test_image(40, 30)),
        ("decoded/inner/b.png", generate_test_image(17, 64)),
    ] {
        assert!(compute_rms_error(&original, &env.read_image(name).into_rgb8()) <= 2.0);
    }
    env.assert_fails_with("decode codes -m model -o album", "not empty");
}

#[test]
fn encode_meets_tolerance_for_every_array_row() {
    let env = TestEnvironment::with_codes();
    let rows = generate_random_matrix::<f64>(50, 12, 2);
    env.write_rows("f64.npy", &rows);
    env.run_expect_success("encode f64.npy -m model -o codes --rms 1e-10");
    env.run_expect_success("decode codes -m model -o out.npy");
    for (decoded, row) in env.read_rows("out.npy").iter_rows().zip(rows.iter_rows()) {
        assert!(compute_rms_error(decoded, row) <= 1e-10);
    }
    let report =
        env.run_expect_success("encode f64.npy -m model -o codes --rms 1e-10 --sparsity 2");
    assert_eq!(report["atoms_per_signal"], 2.0);
    assert_eq!(env.run_expect_success("encode f64.npy -m model -o codes")["atoms_per_signal"], 3.0);
}

#[test]
fn results_are_identical_across_servers_and_thread_counts() {
    let env = TestEnvironment::with_key();
    let server = ServerProcess::start(&env);
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(6000, 48, 3));
    for method in ["ksvd", "mod", "approx-ksvd", "online"] {
        let run_round_trip = |flags: &str| {
            let learn = format!("--method {method} --atoms 70 --iterations 3 --force {flags}");
            let model_id =
                env.run_expect_success(&format!("learn rows.npy -o model {learn}"))["model_id"]
                    .clone();
            env.run_expect_success(&format!("encode rows.npy -m model -o codes {flags}"));
            env.run_expect_success("decode codes -m model -o out.npy");
            (model_id, env.read_rows("out.npy"))
        };
        let reference = run_round_trip("--threads 1");
        assert!(reference == run_round_trip("--threads 3"), "{method}");
        assert!(reference == run_round_trip(&format!("--server {}", server.url)), "{method}");
    }
}

#[test]
fn export_returns_normalized_initial_dictionary() {
    let env = TestEnvironment::with_key();
    env.write_rows("atoms.npy", &Matrix::new(vec![2.0, 0.0, 0.0, 3.0], 2).unwrap());
    env.write_rows("y.npy", &Matrix::new(vec![2.0, 3.0], 2).unwrap());
    let learn = env
        .build_agent_command("learn y.npy -o model --init atoms.npy --iterations 0")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&learn.stderr).contains("reveals this model's rotation"));
    env.run_expect_success("export model -o exported.npy");
    assert!(
        compute_rms_error(env.read_rows("exported.npy").values(), &[1.0, 0.0, 0.0, 1.0]) < 1e-15
    );
    env.run_expect_success("encode y.npy -m model -o codes");
    env.run_expect_success("decode codes -m model -o out.npy");
    assert!(compute_rms_error(env.read_rows("out.npy").values(), &[2.0, 3.0]) < 1e-14);
}

#[test]
fn learn_reports_sample_size_and_convergence() {
    let env = TestEnvironment::with_codes();
    let report = env
        .run_expect_success("learn rows.npy -o other --atoms 20 --sample 0.5 --convergence 0.05");
    assert_eq!((&report["signals"], &report["stop"]), (&150.into(), &"converged".into()));
    assert!(report["iterations"].as_u64().unwrap() < 50);
}

#[test]
fn outputs_have_mode_0600_and_info_requires_no_key() {
    let env = TestEnvironment::with_codes();
    env.run_expect_success("decode codes -m model -o out.npy");
    env.run_expect_success("export model -o atoms.png");
    env.run_expect_success("export codes -m model -o codes.npz");
    for name in ["model", "codes", "out.npy", "atoms.png", "codes.npz"] {
        assert_eq!(
            fs::metadata(env.resolve_path(name)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    let model = env.run_expect_success("info model --key absent");
    let codes = env.run_expect_success("info codes --key absent");
    assert_eq!((&model["kind"], &codes["kind"]), (&"model".into(), &"codes".into()));
    assert_eq!((&model["model_id"], &model["key_id"]), (&codes["model_id"], &codes["key_id"]));
    assert_eq!((&model["version"], &model["atoms"]), (&2.into(), &20.into()));
}

#[test]
fn completion_script_lists_commands() {
    let script =
        TestEnvironment::new().build_agent_command("completions bash").output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("keygen"));
}
