//! Tests of `encrypt` and `compress`: rate and error targets, keyless mode and corrupted files.

use std::fs;

use local_agent::Matrix;
use serde_json::Value;

use crate::harness::{ServerProcess, TestEnvironment, compute_rms_error, generate_test_image};

const IMAGE_DIMENSIONS: (u32, u32) = (203, 157);

/// Returns an environment with `color.png` and a compression `model` learned from it.
fn create_environment_with_model() -> TestEnvironment {
    let env = TestEnvironment::with_key();
    generate_test_image(IMAGE_DIMENSIONS.0, IMAGE_DIMENSIONS.1)
        .save(env.resolve_path("color.png"))
        .unwrap();
    env.run_expect_success("learn color.png -o model --preset compression --iterations 3");
    env
}

fn measure_psnr(env: &TestEnvironment, original: &str, file: &str) -> f64 {
    env.run_expect_success(&format!("decode {file} -m model -o out.png"));
    let [original, decoded] = [original, "out.png"].map(|name| env.read_image(name));
    assert_eq!((original.color(), original.width()), (decoded.color(), decoded.width()));
    20.0 * (65535.0 / compute_rms_error(&original.to_rgb16(), &decoded.to_rgb16())).log10()
}

fn get_file_size(env: &TestEnvironment, file: &str) -> f64 {
    fs::metadata(env.resolve_path(file)).unwrap().len() as f64
}

fn get_json_number(report: &Value, field: &str) -> f64 {
    report[field].as_f64().unwrap()
}

#[track_caller]
fn assert_bpp(env: &TestEnvironment, file: &str, bpp: f64) {
    let ratio =
        8.0 * get_file_size(env, file) / f64::from(IMAGE_DIMENSIONS.0 * IMAGE_DIMENSIONS.1) / bpp;
    assert!((0.98..=1.0).contains(&ratio), "the size is {ratio} times the target of {bpp} bpp");
}

#[test]
fn compress_meets_bpp_and_psnr_targets_for_gray_color_and_16_bit() {
    let env = create_environment_with_model();
    let color = env.read_image("color.png");
    color.to_luma8().save(env.resolve_path("gray.png")).unwrap();
    color.to_rgba16().save(env.resolve_path("16-bit.png")).unwrap();
    for name in ["color.png", "gray.png", "16-bit.png"] {
        for bpp in [0.25, 2.0] {
            let report =
                env.run_expect_success(&format!("compress {name} -m model -o file --bpp {bpp}"));
            assert_bpp(&env, "file", bpp);
            assert_eq!(get_json_number(&report, "bytes"), get_file_size(&env, "file"));
            assert!(
                (measure_psnr(&env, name, "file") - get_json_number(&report, "psnr")).abs() < 1e-6
            );
            assert!(get_json_number(&report, "bytes_sent_per_sample") < 1.5);
        }
        for psnr in [26.0, 41.0] {
            env.run_expect_success(&format!("compress {name} -m model -o file --psnr {psnr}"));
            assert!(
                (psnr..psnr + 0.1).contains(&measure_psnr(&env, name, "file")),
                "{name} at {psnr}"
            );
        }
    }
}

#[test]
fn compress_accepts_encrypted_file_without_key() {
    let owner = create_environment_with_model();
    let third_party = TestEnvironment::new();
    let report = owner.run_expect_success("encrypt color.png -m model -o encrypted");
    assert!(get_json_number(&report, "bytes_per_sample") < 1.25);
    assert!(measure_psnr(&owner, "color.png", "encrypted") > 50.0);

    let server = ServerProcess::start(&third_party);
    let [encrypted, model, file] =
        ["encrypted", "model", "file"].map(|name| owner.resolve_path(name));
    let encrypted = encrypted.display();
    let model = model.display();
    let file = file.display();
    let args = format!("compress {encrypted} -m {model} -o {file} --server {}", server.url);
    let report = third_party.run_expect_success(&format!("{args} --psnr 32 --key absent"));
    assert_eq!(report["estimated"], true);
    assert!((measure_psnr(&owner, "color.png", "file") - 32.0).abs() < 0.7);
    third_party.run_expect_success(&format!("{args} --bpp 1"));
    assert_bpp(&owner, "file", 1.0);
    assert!(!third_party.resolve_path(".config").exists());
    assert_eq!(third_party.run_expect_success(&format!("info {file}"))["authenticated"], false);

    let keyed = owner.run_expect_success("compress color.png -m model -o keyed --bpp 1");
    assert!(
        (measure_psnr(&owner, "color.png", "file") - get_json_number(&keyed, "psnr")).abs() < 0.25
    );
    assert_eq!(owner.run_expect_success("info keyed")["authenticated"], true);
}

#[test]
fn compress_meets_target_per_image_and_preserves_constant_image() {
    let env = create_environment_with_model();
    fs::create_dir_all(env.resolve_path("images/more")).unwrap();
    let white = image::RgbImage::from_pixel(40, 30, image::Rgb([255; 3]));
    let images = [
        ("a.png", generate_test_image(1, 1)),
        ("b.png", generate_test_image(9, 10)),
        ("more/c.png", generate_test_image(90, 70)),
        ("w.png", white),
    ];
    for (name, original) in &images {
        original.save(env.resolve_path("images").join(name)).unwrap();
    }
    env.run_expect_success("compress images -m model -o keyed --rms 4");
    env.run_expect_success("encrypt images -m model -o encrypted");
    env.run_expect_success("compress encrypted -m model -o keyless --rms 4");
    for file in ["keyed", "encrypted", "keyless"] {
        assert_eq!(env.run_expect_success(&format!("info {file}"))["inputs"], 4);
        env.run_expect_success(&format!("decode {file} -m model -o {file}-out"));
        for (name, original) in &images {
            let decoded = env.read_image(&format!("{file}-out/{name}"));
            let max_rms = if *name == "w.png" { 0.0 } else { 4.0 };
            assert!(compute_rms_error(original, &decoded.to_rgb8()) <= max_rms, "{name} of {file}");
        }
    }
}

#[test]
fn compress_meets_waveform_rms_at_any_scale_and_offset() {
    let env = TestEnvironment::with_key();
    let get_sample = |index: usize, channel: usize| {
        (0.05 * (index * (channel + 1)) as f64).sin().powi(3)
            + 0.2 * (1e-5 * (index * index) as f64).sin()
    };
    for (scale, offset) in [(1.0, 1e6), (1e-12, 0.0)] {
        let waveform = Matrix::from_fn(20_011, 2, |index, channel| {
            offset + scale * get_sample(index, channel)
        });
        env.write_rows("leads.npy", &waveform);
        env.run_expect_success(
            "learn leads.npy -o model --frame 32 --preset compression --iterations 3 --force",
        );
        let max_rms = 0.02 * scale;
        env.run_expect_success(&format!("compress leads.npy -m model -o keyed --rms {max_rms:e}"));
        env.run_expect_success("encrypt leads.npy -m model -o encrypted");
        env.run_expect_success(&format!(
            "compress encrypted -m model -o keyless --rms {max_rms:e}"
        ));
        for file in ["keyed", "keyless"] {
            env.run_expect_success(&format!("decode {file} -m model -o out.npy"));
            let error =
                compute_rms_error(waveform.values(), env.read_rows("out.npy").values()) / max_rms;
            assert!((0.95..=1.0).contains(&error), "{file}: {error}");
            assert!(get_file_size(&env, file) < get_file_size(&env, "encrypted") / 4.0);
        }
    }
    env.assert_usage_error("compress leads.npy -m model -o file --psnr 30", "--rms");
    env.assert_fails_with(
        "compress encrypted -m model -o file --rms 1e-17",
        "encrypt it again with a lower --rms",
    );
    env.run_expect_success("encrypt leads.npy -m model -o encrypted --rms 1e-16");
    assert!(get_json_number(&env.run_expect_success("info encrypted"), "inputs") == 1.0);
    env.run_expect_success("decode encrypted -m model -o out.npy");
    assert!(
        compute_rms_error(env.read_rows("leads.npy").values(), env.read_rows("out.npy").values())
            < 1e-16
    );
}

#[test]
fn compress_rejects_invalid_arguments_and_unreachable_targets() {
    let env = create_environment_with_model();
    env.run_expect_failure("compress color.png -m model -o file", 2);
    env.run_expect_failure("compress color.png -m model -o file --bpp 1 --psnr 30", 2);
    env.assert_fails_with("compress color.png -m model -o file --bpp 0.01", "raise --bpp");
    env.assert_fails_with("compress color.png -m model -o color.png --bpp 1", "is an input");
    env.assert_fails_with("encrypt color.png -m model -o model", "is a model");
    env.run_expect_success("encrypt color.png -m model -o encrypted");
    env.run_expect_success("compress encrypted -m model -o file --bpp 1");
    env.assert_fails_with("compress file -m model -o again --bpp 1", "expected an encrypted file");

    env.run_expect_success("learn color.png -o few --preset compression --atoms 9 --iterations 1");
    env.assert_fails_with("compress color.png -m few -o again --psnr 45", "cannot reach 45 dB");
    env.assert_fails_with("compress encrypted -m few -o again --bpp 1", "another model");
    env.assert_fails_with("decode file -m few -o out.png", "another model");
    env.run_expect_success("keygen -o other");
    env.assert_fails_with("decode file -m model -o out.png --key other", "another key");

    let table_env = TestEnvironment::with_codes();
    table_env.assert_fails_with(
        "compress rows.npy -m model -o file --rms 1",
        "can be encoded but not compressed",
    );
}

#[test]
fn decode_rejects_corrupted_files_and_forged_authenticated_files() {
    let env = create_environment_with_model();
    env.run_expect_success("encrypt color.png -m model -o encrypted");
    env.run_expect_success("compress encrypted -m model -o keyless --bpp 0.5");
    env.run_expect_success("compress color.png -m model -o keyed --bpp 0.5");
    for file in ["encrypted", "keyless", "keyed"] {
        let valid = env.read_bytes(file);
        let assert_rejected = |bytes: &[u8]| {
            env.write_file("bad", bytes);
            env.assert_fails_with("decode bad -m model -o out.png", "corrupted");
        };
        assert_rejected(&valid[..valid.len() - 9]);
        for offset in [42, 100, valid.len() / 2] {
            let mut bytes = valid.clone();
            bytes[offset] ^= 2;
            assert_rejected(&bytes);
            if file == "encrypted" {
                env.assert_fails_with("compress bad -m model -o out --bpp 1", "corrupted");
            }
            // Forge the checksum. In a keyless file, only the sealed input metadata (at offset
            // 100) is authenticated.
            if file != "keyless" || offset == 100 {
                let body_length = bytes.len() - 8;
                let checksum = blake3::hash(&bytes[..body_length]);
                bytes[body_length..].copy_from_slice(&checksum.as_bytes()[..8]);
                assert_rejected(&bytes);
            }
        }
    }
}

#[test]
fn compress_meets_psnr_target_for_bilevel_image() {
    let env = create_environment_with_model();
    let rings = image::GrayImage::from_fn(128, 128, |x, y| {
        let radius = (f64::from(x) - 49.0).hypot(f64::from(y) - 60.0);
        image::Luma([if radius % 20.0 > 2.0 { 255 } else { 0 }])
    });
    rings.save(env.resolve_path("rings.png")).unwrap();
    env.run_expect_success("compress rings.png -m model -o file --psnr 35");
    assert!((35.0..35.1).contains(&measure_psnr(&env, "rings.png", "file")));
}

#[test]
fn compression_preset_trains_on_nearly_constant_image() {
    let env = TestEnvironment::with_key();
    let mut page = image::RgbImage::from_pixel(640, 480, [255; 3].into());
    image::imageops::replace(&mut page, &generate_test_image(40, 12), 100, 100);
    page.save(env.resolve_path("page.png")).unwrap();
    let report =
        env.run_expect_success("learn page.png -o model --preset compression --iterations 2");
    assert!((8.0..200.0).contains(&get_json_number(&report, "atoms")), "{report}");
}

#[test]
fn encrypted_file_header_is_independent_of_mean() {
    let env = create_environment_with_model();
    let get_public_prefix = |level: u8| {
        image::GrayImage::from_pixel(16, 16, [level].into())
            .save(env.resolve_path("flat.png"))
            .unwrap();
        env.run_expect_success("encrypt flat.png -m model -o file");
        // The first 77 bytes hold the container header, the input count, and the input's scale and
        // quantization step.
        env.read_bytes("file")[..77].to_vec()
    };
    assert_eq!(get_public_prefix(137), get_public_prefix(201));
}
