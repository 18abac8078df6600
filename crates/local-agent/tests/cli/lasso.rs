//! Tests of lasso coding and the `--alpha` flag.

use local_agent::Matrix;

use crate::harness::{TestEnvironment, generate_random_matrix, generate_test_image};

#[test]
fn lasso_equals_soft_thresholding_for_identity_dictionary() {
    let env = TestEnvironment::with_key();
    let signals = generate_random_matrix::<f64>(50, 6, 1);
    env.write_rows("rows.npy", &signals);
    env.write_rows("atoms.npy", &Matrix::from_fn(6, 6, |row, column| f64::from(row == column)));
    env.run_expect_success("learn rows.npy -o model --init atoms.npy --iterations 0");
    env.run_expect_success("encode rows.npy -m model -o codes --pursuit lasso --alpha 0.25");
    env.run_expect_success("decode codes -m model -o out.npy");
    for (decoded, value) in env.read_rows("out.npy").values().iter().zip(signals.values()) {
        assert!((decoded - (value - value.clamp(-0.25, 0.25))).abs() < 1e-12);
    }
}

#[test]
fn model_stores_alpha_independent_of_bit_depth() {
    let env = TestEnvironment::with_key();
    let gray = image::DynamicImage::from(generate_test_image(200, 160)).into_luma8();
    gray.save(env.resolve_path("gray.png")).unwrap();
    image::DynamicImage::from(gray).into_luma16().save(env.resolve_path("16-bit.png")).unwrap();
    let flags = "--method online --atoms 32 --iterations 2";
    let report_16_bit =
        env.run_expect_success(&format!("learn 16-bit.png -o model --alpha 2570 {flags}"));
    let gray = env.run_expect_success(&format!("learn gray.png -o gray.model --alpha 10 {flags}"));
    assert_eq!([&report_16_bit["alpha"], &gray["alpha"]], [2570.0, 10.0]);
    for pointer in ["/rms", "/history/1/rms"] {
        let [rms_16_bit, rms_8_bit] =
            [&report_16_bit, &gray].map(|report| report.pointer(pointer).unwrap().as_f64());
        let ratio = rms_16_bit.unwrap() / rms_8_bit.unwrap();
        assert!((ratio / 257.0 - 1.0).abs() < 0.2, "{pointer}: {ratio}");
    }
    let measure_sparsity = |flags: &str| {
        let report = env.run_expect_success(&format!("encode {flags} -m model -o codes"));
        report["atoms_per_signal"].as_f64().unwrap()
    };
    let default_sparsity = measure_sparsity("gray.png --pursuit lasso");
    assert_eq!(default_sparsity, measure_sparsity("gray.png --alpha 10"));
    assert!((default_sparsity / measure_sparsity("16-bit.png --alpha 2570") - 1.0).abs() < 0.01);
    assert!(default_sparsity > measure_sparsity("gray.png --alpha 40"));
}

#[test]
fn lasso_rejects_incompatible_flags_by_name() {
    let env = TestEnvironment::with_codes();
    for (flags, expected) in [
        ("--pursuit lasso", "lasso requires alpha"),
        ("--alpha 0", "finite and greater than 0"),
        ("--alpha 1 --sparsity 2", "--sparsity"),
        ("--alpha 1 --rms 2", "lasso does not accept rms"),
        ("--alpha 1 --pursuit omp", "omp does not accept alpha"),
        ("--alpha 1 --non-negative", "non-negative codes"),
        ("--alpha 1 --positive", "non-negative codes"),
    ] {
        let stderr =
            env.run_expect_failure(&format!("encode rows.npy -m model -o more {flags}"), 2);
        assert!(stderr.contains(expected), "{stderr}");
    }
    env.assert_usage_error("learn rows.npy -o more --method ksvd --alpha 1", "online");
}
