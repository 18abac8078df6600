//! Tests of the `audit` command. Most use an input with a known leak and assert its detection.

use std::fs;

use image::imageops::crop_imm;
use image::{GrayImage, Luma};
use local_agent::Matrix;
use local_agent::signals::Image;
use serde_json::Value;

use crate::harness::{TestEnvironment, generate_random_matrix, generate_test_image};
use crate::intercepting_proxy::InterceptingProxy;

fn crop_sample_image(left: u32, top: u32, side: u32) -> GrayImage {
    let sample = image::load_from_memory(include_bytes!("../../assets/camera.png")).unwrap();
    crop_imm(&sample.into_luma8(), left, top, side, side).to_image()
}

#[track_caller]
fn get_json_number(report: &Value, path: &str) -> f64 {
    report
        .pointer(path)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("expected a number at {path} in {report}"))
}

/// Generates rows of a common linear ramp plus a Gaussian peak of random center, width and height.
fn generate_gaussian_records(row_count: usize, signal_length: usize) -> Matrix<f64> {
    let parameters = generate_random_matrix::<f64>(row_count, 3, 1);
    Matrix::from_fn(row_count, signal_length, |row, x| {
        let &[center, width, height] = parameters.row(row) else { unreachable!() };
        let x = x as f64 / signal_length as f64;
        let distance = (x - 0.2 - 0.6 * center * center) / (0.12 + 0.05 * width);
        x + (2.0 + height) * (-distance * distance).exp()
    })
}

#[test]
fn audit_view_matches_transmitted_ciphertext() {
    let env = TestEnvironment::new();
    fs::create_dir(env.resolve_path("in")).unwrap();
    env.write_rows("in/rows.npy", &generate_random_matrix::<f32>(90, 6, 0));
    env.write_rows("in/other.npy", &generate_random_matrix::<f32>(40, 6, 1));
    let server = InterceptingProxy::start(&env);
    env.run_expect_success(
        &server
            .append_server_flag("learn in/rows.npy -o model --atoms 8 --sparsity 2 --iterations 1"),
    );
    env.run_expect_success(&server.append_server_flag("encode in -m model -o codes"));
    for (arguments, row_count) in [("in/rows.npy", 90), ("in -m model", 130)] {
        let report = env.run_expect_success(&format!("audit {arguments} -o audit"));
        let view = env.read_rows("audit/view.npy").view().cast::<f32>();
        assert_eq!((view.row_count(), &report["signals"]), (row_count, &row_count.into()));
        let bytes: &[u8] = bytemuck::cast_slice(view.values());
        let is_sent = |message: &[u8]| message.windows(bytes.len()).any(|window| window == bytes);
        assert!(
            server.get_recorded_messages().iter().any(|message| is_sent(message)),
            "{arguments}"
        );
    }
}

#[test]
fn published_scheme_leaks_more_than_default_on_image() {
    let env = TestEnvironment::new();
    crop_sample_image(150, 60, 192).save(env.resolve_path("<b>&.png")).unwrap();
    generate_test_image(40, 24).save(env.resolve_path("other.png")).unwrap();
    let report = env.run_expect_success("audit <b>&.png -o audit");
    assert!(!env.resolve_path(".config").exists(), "audit must not create a key");
    assert!(get_json_number(&report, "/as_printed/brightness_correlation") > 0.999);
    assert!(get_json_number(&report, "/default/brightness_correlation") < 0.25);
    env.run_expect_success("learn <b>&.png -o model --upright --atoms 64 --iterations 1");
    let upright = env.run_expect_success("audit <b>&.png -m model -o upright");
    let schemes = [(&report, "as_printed"), (&upright, "default"), (&report, "default")];
    let get_metric = |name: &str| {
        schemes.map(|(report, scheme)| get_json_number(report, &format!("/{scheme}/{name}")))
    };
    assert!(get_metric("known_input_cosine").iter().all(|&cosine| cosine > 0.999));
    let [paper, upright, reoriented] = get_metric("similar_data_cosine");
    assert!(paper > 0.4 && upright > 0.4 && reoriented > 0.3, "{paper} {upright} {reoriented}");
    let [paper, upright, reoriented] = get_metric("jigsaw/neighbours");
    assert!(upright > 0.15 && paper > 1.4 * upright, "{paper} and {upright}");
    assert!(reoriented > 0.1 && upright > 1.2 * reoriented, "{upright} and {reoriented}");

    let page = env.read_text("audit/report.html");
    assert!(page.contains("Verdict: "));
    for file in report["files"].as_array().unwrap().iter().filter_map(Value::as_str) {
        if let Some(name) = file.strip_prefix("audit/").filter(|name| name.ends_with(".png")) {
            assert!(page.contains(name) && Image::open(&env.resolve_path(file)).is_ok(), "{name}");
        }
    }
}

#[test]
fn integer_attack_recovers_rotation_unless_dithered() {
    let env = TestEnvironment::with_key();
    crop_sample_image(200, 280, 192).save(env.resolve_path("a.png")).unwrap();
    let report = env.run_expect_success("audit a.png -o audit");
    assert!(get_json_number(&report, "/as_printed/whole_numbers_cosine") > 0.99);
    assert_eq!(get_json_number(&report, "/default/whole_numbers_cosine"), 0.0);
    env.run_expect_success("learn a.png -o model --upright --atoms 64 --iterations 1");
    let upright = env.run_expect_success("audit a.png -m model -o upright");
    assert!(get_json_number(&upright, "/default/whole_numbers_cosine") > 0.99);

    // The dither is negligible compared with the quantization step of a binary image.
    let noise = generate_random_matrix::<f64>(128, 128, 0);
    let generate_pixel =
        |x: u32, y: u32| Luma([255 * u8::from(noise.row(y as usize)[x as usize] < 0.8)]);
    GrayImage::from_fn(128, 128, generate_pixel).save(env.resolve_path("fax.png")).unwrap();
    let report = env.run_expect_success("audit fax.png -o fax");
    assert!(get_json_number(&report, "/default/whole_numbers_cosine") > 0.0);
    env.write_rows("floats.npy", &generate_random_matrix::<f64>(3000, 1, 0));
    for frame in [2, 3, 5, 8] {
        let report = env.run_expect_success(&format!("audit floats.npy --frame {frame} -o floats"));
        assert_eq!(get_json_number(&report, "/default/whole_numbers_cosine"), 0.0, "{frame}");
    }
}

#[test]
fn audit_detects_and_chains_overlapping_images() {
    let env = TestEnvironment::with_key();
    crop_sample_image(200, 250, 128).save(env.resolve_path("<b>.png")).unwrap();
    crop_sample_image(204, 262, 128).save(env.resolve_path("shifted.png")).unwrap();
    crop_sample_image(150, 60, 128).save(env.resolve_path("elsewhere.png")).unwrap();
    let report = env.run_expect_success("audit <b>.png elsewhere.png shifted.png -o audit");
    assert_eq!(report["overlap"]["pairs"], 1);
    assert_eq!(report["overlap"]["example"], "shifted.png is at offset (4, 12) in <b>.png");
    assert!(get_json_number(&report, "/overlap/chained") > 0.95);
    assert_eq!(report["verdict"], "exposed");
    let page = env.read_text("audit/report.html");
    assert!(page.contains("&lt;b&gt;.png") && !page.contains("<b>"));
}

#[test]
fn audit_does_not_reassemble_noise() {
    let env = TestEnvironment::with_key();
    let noise = generate_random_matrix::<f64>(192, 192, 0);
    let generate_pixel =
        |x: u32, y: u32| Luma([(128.0 + 99.0 * noise.row(y as usize)[x as usize]) as u8]);
    GrayImage::from_fn(192, 192, generate_pixel).save(env.resolve_path("noise.png")).unwrap();
    let report = env.run_expect_success("audit noise.png -o audit");
    assert_eq!(report["verdict"], "scrambled");
    assert!(get_json_number(&report, "/default/jigsaw/neighbours") < 0.02);
    assert!(get_json_number(&report, "/default/similar_data_cosine") < 0.2);
}

#[test]
fn compression_model_shuffles_each_image_independently() {
    let env = TestEnvironment::with_key();
    crop_sample_image(150, 60, 128).save(env.resolve_path("a.png")).unwrap();
    generate_test_image(48, 32).save(env.resolve_path("b.png")).unwrap();
    env.run_expect_success("learn a.png -o model --preset compression --atoms 64 --iterations 1");
    let report = env.run_expect_success("audit a.png b.png -m model -o both");
    assert_eq!((&report["material"], &report["length"]), (&"wavelet_tiles".into(), &63.into()));
    assert_eq!(report["trials"].as_array().unwrap().len(), 2);
    assert!(get_json_number(&report, "/trials/0/neighbours") > 0.05);
    env.run_expect_success("audit b.png -m model -o second");
    let both = env.read_rows("both/view.npy");
    let second = env.read_rows("second/view.npy");
    assert_eq!(both.view().slice_rows(256..both.row_count()), second.view());

    env.run_expect_success("learn a.png -o plain --atoms 64 --iterations 1");
    let count_puzzles = |flag: &str| {
        let report =
            env.run_expect_success(&format!("audit a.png b.png -m plain -o out{flag} {flag}"));
        report["trials"].as_array().unwrap().len()
    };
    assert_eq!((count_puzzles(""), count_puzzles("--compress")), (1, 2));
}

#[test]
fn audit_reassembles_frames_of_smooth_waveform() {
    let env = TestEnvironment::with_key();
    let sample_waveform =
        |time: f64| 1e-9 * ((0.05 * time).sin() + (0.131 * time).sin() + (0.0173 * time).cos());
    env.write_rows("wave.npy", &Matrix::from_fn(6000, 1, |time, _| sample_waveform(time as f64)));
    let report = env.run_expect_success("audit wave.npy --frame 32 -o audit");
    assert_eq!((&report["material"], &report["verdict"]), (&"frames".into(), &"exposed".into()));
    assert!(get_json_number(&report, "/as_printed/jigsaw/neighbours") > 0.95);
    // Random guessing has an accuracy of 0.5 %.
    assert!(get_json_number(&report, "/default/jigsaw/neighbours") > 0.95);
}

#[test]
fn audit_approximates_records_and_chains_sliding_windows() {
    let env = TestEnvironment::with_key();
    env.write_rows("records.npy", &generate_gaussian_records(400, 20));
    let report = env.run_expect_success("audit records.npy -o audit");
    assert_eq!((&report["verdict"], &report["overlap"]["pairs"]), (&"exposed".into(), &0.into()));
    assert!(get_json_number(&report, "/default/similar_data_cosine") > 0.8);
    assert!(get_json_number(&report, "/default/known_input_cosine") > 0.99);

    let signal = generate_random_matrix::<f64>(1, 700, 0);
    env.write_rows(
        "windows.npy",
        &Matrix::from_fn(200, 12, |row, column| signal.row(0)[3 * row + column]),
    );
    let report = env.run_expect_success("audit windows.npy -o audit");
    assert!(get_json_number(&report, "/overlap/chained") > 0.99);
}

#[test]
fn audit_detects_class_leakage_in_classifier_projections() {
    let env = TestEnvironment::with_key();
    let noise = generate_random_matrix::<f64>(90, 7, 0);
    let generate_value = |row: usize, column: usize| match column {
        6 => (row % 3) as f64,
        _ => noise.row(row)[column] + 4.0 * f64::from(column % 3 == row % 3),
    };
    env.write_rows("cases.npy", &Matrix::from_fn(90, 7, generate_value));
    env.run_expect_success("classify train cases.npy --label 7 -o classifier");
    let report = env.run_expect_success("audit cases.npy -m classifier -o audit");
    assert_eq!((&report["material"], &report["signals"]), (&"projections".into(), &90.into()));
    assert!(get_json_number(&report, "/default/same_class") > 0.95);
    assert!(get_json_number(&report, "/default/known_input_cosine") > 0.8);
    assert!(report["default"]["rotation_known_cosine"].is_null());
    assert_eq!(report["verdict"], "exposed");
}

#[test]
fn audit_accepts_degenerate_inputs_and_rejects_invalid_inputs() {
    let env = TestEnvironment::new();
    GrayImage::new(1, 1).save(env.resolve_path("dot.png")).unwrap();
    GrayImage::new(40, 40).save(env.resolve_path("flat.png")).unwrap();
    generate_test_image(9, 3).save(env.resolve_path("sliver.png")).unwrap();
    env.write_rows("one.npy", &generate_random_matrix::<f32>(1, 5, 0));
    env.write_rows("zeros.npy", &Matrix::<f32>::zeros(9, 4));
    env.write_rows(
        "huge.npy",
        &Matrix::from_fn(3, 2, |row, column| 1e200 * (row + 2 * column) as f64),
    );
    env.write_rows("short.npy", &generate_random_matrix::<f32>(7, 1, 0));
    for arguments in [
        "dot.png flat.png",
        "sliver.png --patch 2",
        "one.npy",
        "zeros.npy",
        "huge.npy",
        "short.npy",
        "short.npy --frame 2",
    ] {
        let report = env.run_expect_success(&format!("audit {arguments} -o audit"));
        assert!(report["verdict"].is_string(), "{arguments}");
    }
    env.write_rows("nan.npy", &Matrix::from_fn(4, 3, |row, _| [1.0, f32::NAN][row / 3]));
    env.assert_fails_with("audit nan.npy -o new", "row");
    env.assert_fails_with("audit flat.png one.npy -o new", "one.npy");
    env.assert_fails_with("audit audit/view.npy -o audit", "is an input");
    env.assert_fails_with("audit one.npy -o flat.png", "is a file, not a directory");
}
