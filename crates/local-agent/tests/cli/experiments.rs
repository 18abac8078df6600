//! Tests of the `demo` and `paper` commands.

use std::fs;

use serde_json::Value;

use crate::harness::{ServerProcess, TestEnvironment, generate_test_image};

const DEMO_IMAGE_NAMES: [&str; 6] = [
    "original",
    "ciphertext",
    "dictionary-encrypted",
    "dictionary-decrypted",
    "decoded",
    "wrong-key",
];

fn get_json_number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn demo_runs_without_setup_and_wrong_key_error_exceeds_gray_baseline() {
    let env = TestEnvironment::new();
    let report = env.run_expect_success("demo");
    let open_image = |name| env.read_image(&format!("sparseveil-demo/{name}.png"));
    let [original, _, _, _, decoded, wrong_key] =
        DEMO_IMAGE_NAMES.map(|name| open_image(name).into_luma8());
    let compute_error = |samples: &[u8]| crate::harness::compute_rms_error(&original, samples);
    assert!(compute_error(&decoded) <= 5.0);
    assert!(compute_error(&wrong_key) >= compute_error(&vec![128; original.len()]));
    assert!(
        (get_json_number(&report["psnr"]) - 20.0 * (255.0 / compute_error(&decoded)).log10()).abs()
            < 1e-6
    );
}

#[test]
fn demo_overview_is_compact_and_preserves_color() {
    let env = TestEnvironment::new();
    let path = env.resolve_path("out/overview.png");
    env.run_expect_success("demo -o out");
    let overview = image::open(&path).unwrap();
    assert!(overview.width() > 3 * overview.height() && !overview.color().has_color());
    assert!(fs::metadata(&path).unwrap().len() < 300_000);

    generate_test_image(75, 50).save(env.resolve_path("scene.png")).unwrap();
    env.run_expect_success("demo scene.png -o out");
    let overview = image::open(&path).unwrap().into_rgb8();
    assert!(overview.pixels().any(|pixel| pixel[0] != pixel[2]));
}

#[test]
fn demo_rerun_on_remote_server_produces_identical_image() {
    let env = TestEnvironment::new();
    let server = ServerProcess::start(&env);
    generate_test_image(75, 50).save(env.resolve_path("scene.png")).unwrap();
    let run_demo = |arguments: &str| {
        env.run_expect_success(arguments);
        env.read_image("out/decoded.png").into_rgb8()
    };
    let embedded = run_demo("demo scene.png -o out");
    assert_eq!(embedded.dimensions(), (75, 50));
    assert_eq!(run_demo(&format!("demo scene.png -o out --server {}", server.url)), embedded);
}

#[test]
fn demo_never_overwrites_input() {
    let env = TestEnvironment::new();
    fs::create_dir(env.resolve_path("out")).unwrap();
    generate_test_image(64, 64).save(env.resolve_path("out/decoded.png")).unwrap();
    let before = env.read_bytes("out/decoded.png");
    env.run_expect_failure("demo out/decoded.png -o out", 1);
    assert_eq!(env.read_bytes("out/decoded.png"), before);
    assert_eq!(fs::read_dir(env.resolve_path("out")).unwrap().count(), 1);
}

#[test]
fn paper_writes_every_figure_and_ciphertext_runs_match_plaintext() {
    let env = TestEnvironment::new();
    generate_test_image(160, 160).save(env.resolve_path("scene.png")).unwrap();
    let report = env.run_expect_success(
        "paper scene.png -o out --atoms 100 --sample 1 --iterations 8 --trials 1",
    );
    for stem in
        ["table1", "figure4", "figure5", "figure6", "figure7", "figure8a", "figure8b", "figure9"]
    {
        assert!(env.read_image(&format!("out/{stem}.png")).width() > 400);
        assert!(env.read_text(&format!("out/{stem}.csv")).lines().count() > 3);
    }
    for run in ["picture", "synthetic"].iter().flat_map(|set| report[set].as_array().unwrap()) {
        assert!(
            get_json_number(&run["atom_difference"]) < 1e-9 && run["supports_differing"] == 0,
            "{run}"
        );
    }
    for column in report["table"].as_array().unwrap() {
        let min_psnr = 20.0 * (255.0 / get_json_number(&column["epsilon"])).log10();
        assert!(get_json_number(&column["psnr"]) > min_psnr - 0.05, "{column}");
        assert!(
            get_json_number(&column["wrong_key_psnr"])
                <= get_json_number(&report["flat_grey_psnr"]),
            "{column}"
        );
    }
    assert!(!env.resolve_path(".config").exists(), "paper must not create a key");
}
