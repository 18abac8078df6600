//! Tests of the `denoise` command.

use std::fs::File;

use image::{DynamicImage, GrayImage, ImageBuffer, Luma, RgbImage, Rgba};
use local_agent::Matrix;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tiff::decoder::{Decoder, DecodingResult};
use tiff::encoder::{TiffEncoder, colortype};

use crate::harness::{TestEnvironment, compute_rms_error, create_fixed_key};

const WIDTH: u32 = 150;
const HEIGHT: u32 = 131;

/// Returns interleaved samples of stripes on a checkerboard, with values between 58 and 198.
fn generate_clean_samples(channel_count: u32) -> Vec<f64> {
    let get_sample = |index: u32| {
        let x = index / channel_count % WIDTH;
        let y = index / channel_count / WIDTH;
        let channel = index % channel_count;
        let square = if (x / 30 + y / 40).is_multiple_of(2) { 40.0 } else { -40.0 };
        let stripe = 30.0 * (0.5 * f64::from(x) + 0.2 * f64::from(y)).sin();
        128.0 + stripe + square * (1.0 - 0.7 * f64::from(channel))
    };
    (0..WIDTH * HEIGHT * channel_count).map(get_sample).collect()
}

fn add_gaussian_noise(samples: &[f64], sigma: f64) -> Vec<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut sample_normal = || (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
    samples.iter().map(|level| level + sigma * sample_normal()).collect()
}

fn round_to_bytes(samples: &[f64]) -> Vec<u8> {
    samples.iter().map(|level| level.round() as u8).collect()
}

fn build_gray_image(samples: &[f64]) -> GrayImage {
    GrayImage::from_raw(WIDTH, HEIGHT, round_to_bytes(samples)).unwrap()
}

fn read_image_samples(env: &TestEnvironment, name: &str) -> Vec<f64> {
    env.read_image(name).as_bytes().iter().map(|&level| level.into()).collect()
}

fn create_environment_with_noisy_image() -> TestEnvironment {
    let env = TestEnvironment::new();
    build_gray_image(&add_gaussian_noise(&generate_clean_samples(1), 15.0))
        .save(env.resolve_path("in.png"))
        .unwrap();
    env
}

#[track_caller]
fn assert_approx_eq(value: &serde_json::Value, expected: f64) {
    assert!(
        (value.as_f64().unwrap() / expected - 1.0).abs() < 0.07,
        "got {value}, expected {expected}"
    );
}

#[test]
fn denoise_reduces_gray_and_color_noise_without_key() {
    let env = create_environment_with_noisy_image();
    let color = RgbImage::from_raw(
        WIDTH,
        HEIGHT,
        round_to_bytes(&add_gaussian_noise(&generate_clean_samples(3), 15.0)),
    );
    color.unwrap().save(env.resolve_path("color.png")).unwrap();
    for (name, channel_count) in [("in.png", 1), ("color.png", 3)] {
        let report = env.run_expect_success(&format!("denoise {name} -o out.png"));
        assert_approx_eq(&report["sigma"], 15.0);
        assert!(
            compute_rms_error(
                &read_image_samples(&env, "out.png"),
                &generate_clean_samples(channel_count)
            ) < 4.0,
            "{name}"
        );
    }
    assert!(!env.resolve_path(".config").exists());
}

#[test]
fn denoise_is_invariant_to_thread_count_and_gray_stored_as_rgb() {
    let env = create_environment_with_noisy_image();
    env.read_image("in.png").to_rgb8().save(env.resolve_path("rgb.png")).unwrap();
    env.run_expect_success("denoise in.png -o one.npy --threads 1");
    env.run_expect_success("denoise in.png -o three.npy --threads 3");
    assert_eq!(env.read_rows("one.npy"), env.read_rows("three.npy"));
    env.run_expect_success("denoise rgb.png -o out.png");
    let rgb_samples =
        round_to_bytes(env.read_rows("one.npy").values()).into_iter().flat_map(|v| [v; 3]);
    assert_eq!(
        round_to_bytes(&read_image_samples(&env, "out.png")),
        rgb_samples.collect::<Vec<_>>()
    );
}

#[test]
fn denoise_preserves_16_bit_depth_and_alpha_and_scales_sigma() {
    let env = TestEnvironment::new();
    let noisy = add_gaussian_noise(&generate_clean_samples(3), 10.0);
    let original = ImageBuffer::from_fn(WIDTH, HEIGHT, |x, y| {
        let level = |channel| (257.0 * noisy[3 * (y * WIDTH + x) as usize + channel]) as u16;
        Rgba([level(0), level(1), level(2), (1 + x * y) as u16])
    });
    original.save(env.resolve_path("in.png")).unwrap();
    assert_approx_eq(
        &env.run_expect_success("denoise in.png -o out.png --iterations 0")["sigma"],
        2570.0,
    );
    env.run_expect_success("denoise in.png -o out.png --sigma 2570");
    let DynamicImage::ImageRgba16(denoised) = env.read_image("out.png") else {
        panic!("expected a 16-bit RGBA image");
    };
    assert!(denoised.pixels().zip(original.pixels()).all(|(after, before)| after[3] == before[3]));
    let color_samples = denoised
        .pixels()
        .flat_map(|pixel| [0, 1, 2].map(|channel| f64::from(pixel[channel]) / 257.0));
    assert!(
        compute_rms_error(&color_samples.collect::<Vec<_>>(), &generate_clean_samples(3)) < 3.0
    );
}

#[test]
fn denoise_accepts_floats_at_any_scale_without_clipping() {
    let env = TestEnvironment::new();
    let noisy = add_gaussian_noise(&generate_clean_samples(1), 50.0);
    for scale in [1e-20, 1.0 / 255.0, 1e20] {
        let values = noisy.iter().map(|level| scale * (level - 128.0)).collect();
        env.write_rows("in.npy", &Matrix::new(values, WIDTH as usize).unwrap());
        assert_approx_eq(
            &env.run_expect_success("denoise in.npy -o out.npy")["sigma"],
            50.0 * scale,
        );
        let denoised: Vec<_> =
            env.read_rows("out.npy").values().iter().map(|value| value / scale + 128.0).collect();
        assert!(compute_rms_error(&denoised, &generate_clean_samples(1)) < 50.0 / 3.0, "{scale}");
    }
    env.assert_usage_error("denoise in.npy -o out.png", "name the output .npy");

    let floats: Vec<_> = noisy.iter().map(|&level| level as f32).collect();
    let mut encoder = TiffEncoder::new(File::create(env.resolve_path("in.tif")).unwrap()).unwrap();
    encoder.write_image::<colortype::Gray32Float>(WIDTH, HEIGHT, &floats).unwrap();
    env.run_expect_success("denoise in.tif -o out.tif");
    let mut decoder = Decoder::new(File::open(env.resolve_path("out.tif")).unwrap()).unwrap();
    let Ok(DecodingResult::F32(denoised)) = decoder.read_image() else {
        panic!("expected f32 samples")
    };
    assert!(
        compute_rms_error(
            &denoised.into_iter().map(f64::from).collect::<Vec<_>>(),
            &generate_clean_samples(1)
        ) < 50.0 / 3.0
    );
    env.run_expect_success("denoise in.tif -o out.png");
    assert!(
        compute_rms_error(&read_image_samples(&env, "out.png"), &generate_clean_samples(1))
            < 50.0 / 3.0
    );
}

#[test]
fn denoise_corrects_clipping_bias() {
    let env = TestEnvironment::new();
    // Clipping at 0 raises the mean of the noisy image from 10 to 15.5.
    build_gray_image(&add_gaussian_noise(&vec![10.0; (WIDTH * HEIGHT) as usize], 25.0))
        .save(env.resolve_path("in.png"))
        .unwrap();
    assert_approx_eq(&env.run_expect_success("denoise in.png -o out.png")["sigma"], 25.0);
    let denoised = read_image_samples(&env, "out.png");
    assert!((denoised.iter().sum::<f64>() / denoised.len() as f64 - 10.0).abs() < 1.0);
}

#[test]
fn denoise_preserves_noise_free_image() {
    let env = TestEnvironment::new();
    let get_pixel = |x: u32, y: u32| Luma([if (x / 9 + y / 14) % 3 == 1 { 255 } else { 0 }]);
    for (width, height) in [(1, 1), (1, 20), (9, 10), (WIDTH, HEIGHT)] {
        for original in
            [GrayImage::new(width, height), GrayImage::from_fn(width, height, get_pixel)]
        {
            original.save(env.resolve_path("in.png")).unwrap();
            env.run_expect_success("denoise in.png -o out.png");
            let denoised = env.read_image("out.png");
            assert!(denoised == original.into(), "{width}×{height}");
        }
    }
}

#[test]
fn denoise_initializes_atoms_from_model() {
    let env = create_environment_with_noisy_image();
    build_gray_image(&generate_clean_samples(1)).save(env.resolve_path("clean.png")).unwrap();
    // The key determines the initial atoms, and thus the error that the model reaches.
    local_agent::save_key(&create_fixed_key(), env.resolve_path("key"), None).unwrap();
    env.run_expect_success(
        "learn clean.png -o model --atoms 32 --sparsity 3 --iterations 5 --key key",
    );
    let measure_error = |flags: &str| {
        env.run_expect_success(&format!(
            "denoise in.png -o out.png --iterations 0 --key key {flags}"
        ));
        compute_rms_error(&read_image_samples(&env, "out.png"), &generate_clean_samples(1))
    };
    assert!(measure_error("-m model") < 0.9 * measure_error(""));
    assert!(
        env.run_expect_failure("denoise in.png -o model -m model --key key", 1)
            .contains("is a model")
    );
}

#[test]
fn denoise_rejects_invalid_arguments_and_preserves_input() {
    let env = TestEnvironment::with_codes();
    build_gray_image(&generate_clean_samples(1)).save(env.resolve_path("in.png")).unwrap();
    let before = env.read_bytes("in.png");
    env.assert_fails_with("denoise in.png -o in.png", "input");
    assert_eq!(env.read_bytes("in.png"), before);
    env.assert_fails_with("denoise in.png -o out.png -m model", "expected one for pixel patches");
    env.run_expect_failure("denoise in.png -o out.png --sigma -1", 2);
    env.run_expect_failure("denoise in.png -o out.xyz", 2);
    env.write_rows(
        "infinite.npy",
        &Matrix::from_fn(9, 9, |y, x| 1.0 / f64::from((y, x) != (2, 4))),
    );
    env.assert_fails_with(
        "denoise infinite.npy -o out.npy",
        "row 2, column 4 (counting from 0) is infinite",
    );
    env.write_rows("signed.npy", &Matrix::from_fn(16, 16, |y, _| 16.0 * y as f64 - 128.0));
    env.assert_usage_error("denoise signed.npy -o out.png", "not in the range of an integer image");
}
