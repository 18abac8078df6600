//! Tests of `classify train` and `classify predict` on images and tables.

use std::fs;

use image::{GrayImage, Luma};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::harness::{ServerProcess, TestEnvironment};

const LABELS: [&str; 3] = ["=SUM(A1)", "Zoë", "stripes"];

/// Writes four noisy images for each label, with a sinusoid whose frequency depends on the label.
fn write_labeled_images(env: &TestEnvironment, directory: &str, side: u32) {
    let mut rng = ChaCha8Rng::seed_from_u64(side.into());
    for (class, label) in (1..).zip(LABELS) {
        fs::create_dir_all(env.resolve_path(&format!("{directory}/{label}"))).unwrap();
        for index in 0..4 {
            let pattern = GrayImage::from_fn(side, side, |x, y| {
                let wave = (f64::from(4 * class * x + 3 * y) / f64::from(side)).sin();
                Luma([(128.0 + 60.0 * wave + rng.random_range(-40.0..40.0)) as u8])
            });
            pattern.save(env.resolve_path(&format!("{directory}/{label}/{index}.png"))).unwrap();
        }
    }
}

/// Returns a table of two concentric rings, which are not linearly separable. `format_row` receives
/// the row index, x, y and the label.
fn generate_rings_csv(
    header: &str,
    seed: u64,
    format_row: impl Fn(usize, f64, f64, &str) -> String,
) -> String {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let generate_row = |row: usize| {
        let ring = row / 60;
        let angle = rng.random_range(0.0..6.3_f64);
        let radius = 1.0 + ring as f64 + rng.random_range(-0.1..0.1);
        format_row(
            row,
            radius * angle.cos(),
            1000.0 * radius * angle.sin(),
            ["inner", "outer"][ring],
        )
    };
    format!("{header}\n{}\n", (0..120).map(generate_row).collect::<Vec<_>>().join("\n"))
}

fn create_environment_with_rings() -> TestEnvironment {
    let env = TestEnvironment::with_key();
    for (name, seed) in [("train.csv", 0), ("test.csv", 1)] {
        let table = generate_rings_csv("x,y,ring", seed, |_, x, y, ring| format!("{x},{y},{ring}"));
        env.write_file(name, table);
    }
    env
}

fn collect_field_values(predictions: &Value, name: &str) -> Vec<Value> {
    predictions.as_array().unwrap().iter().map(|prediction| prediction[name].clone()).collect()
}

#[test]
fn predict_classifies_resized_images_and_escapes_labels() {
    let env = TestEnvironment::with_key();
    write_labeled_images(&env, "train", 48);
    write_labeled_images(&env, "test", 31);
    env.write_file("train/stripes/Thumbs.db", [0; 9]);
    let report = env.run_expect_success("classify train train -o model");
    assert_eq!((&report["labels"], &report["skipped"]), (&LABELS.into(), &1.into()));

    let predictions =
        env.run_expect_success("classify predict test -m model -o out.csv --confusion matrix.csv");
    assert_eq!(
        collect_field_values(&predictions, "label"),
        LABELS.map(|label| [label; 4]).concat()
    );
    assert_eq!(predictions[11]["input"], "test/stripes/3.png");
    assert!(
        collect_field_values(&predictions, "confidence")
            .iter()
            .all(|value| value.as_f64().unwrap() > 0.5)
    );
    assert_eq!(
        env.read_text("matrix.csv"),
        "truth,'=SUM(A1),Zoë,stripes\n'=SUM(A1),4,0,0\nZoë,0,4,0\nstripes,0,0,4\n"
    );
    assert!(env.read_text("out.csv").contains("0.png,'=SUM(A1),"));

    fs::copy(env.resolve_path("test/Zoë/0.png"), env.resolve_path("unlabeled.png")).unwrap();
    let unlabeled = env.run_expect_success("classify predict unlabeled.png -m model");
    assert_eq!((&unlabeled[0]["label"], unlabeled[0].get("truth")), (&"Zoë".into(), None));
    env.assert_fails_with(
        "classify predict unlabeled.png -m model --confusion none.csv",
        "true labels",
    );
}

#[test]
fn predict_classifies_by_gradient_direction_despite_brightness() {
    let env = TestEnvironment::with_key();
    let save_gradient = |name: &str, is_vertical: bool, brightness: u32| {
        let level =
            |x: u32, y: u32| Luma([(brightness + 2 * if is_vertical { x } else { y }) as u8]);
        fs::create_dir_all(env.resolve_path(name).parent().unwrap()).unwrap();
        GrayImage::from_fn(24, 24, level).save(env.resolve_path(name)).unwrap();
    };
    save_gradient("train/vertical/0.png", true, 140);
    save_gradient("train/horizontal/0.png", false, 60);
    save_gradient("test/vertical/0.png", true, 60);
    save_gradient("test/horizontal/0.png", false, 140);
    env.run_expect_success("classify train train -o model");
    assert_eq!(
        collect_field_values(&env.run_expect_success("classify predict test -m model"), "label"),
        ["horizontal", "vertical"]
    );
}

#[test]
fn server_trains_large_classes_without_storing_plaintext_labels() {
    let env = create_environment_with_rings();
    let server = ServerProcess::start(&env);
    let run_classify =
        |args: &str| env.run_expect_success(&format!("classify {args} --server {}", server.url));
    // Each class has 1,080 samples, because the agent trains classes of up to 1,024 locally.
    let create_rows =
        |seed| generate_rings_csv("", seed, |_, x, y, ring| format!("{x},{y},{ring}"));
    let rows: String = (2..20).map(create_rows).collect();
    env.write_file("train.csv", format!("x,y,ring{rows}"));
    assert_eq!(run_classify("train train.csv -o model --atoms 20")["atoms"], 40);
    assert_eq!(env.read_text("server.log").matches("Succeeded").count(), 2);
    let predictions = run_classify("predict test.csv -m model");
    assert_eq!(
        collect_field_values(&predictions, "label"),
        collect_field_values(&predictions, "truth")
    );
    let stored = walkdir::WalkDir::new(env.resolve_path("data")).into_iter().flatten();
    for path in stored
        .map(|entry| entry.into_path())
        .chain(["model", "server.log"].map(|name| env.resolve_path(name)))
    {
        let bytes = fs::read(&path).unwrap_or_default();
        assert!(!bytes.windows(5).any(|window| window == b"inner"), "{}", path.display());
    }
}

#[test]
fn features_match_by_header_and_exclude_index_and_text_columns() {
    let env = create_environment_with_rings();
    env.run_expect_success("classify train train.csv -o clean");
    let expected = collect_field_values(
        &env.run_expect_success("classify predict test.csv -m clean"),
        "confidence",
    );

    let numbered = generate_rings_csv("Id,x,y,ring,note", 0, |row, x, y, ring| {
        format!(
            "{row},{x},{y},{},seen",
            if row % 7 == 0 { ring.to_uppercase() } else { ring.into() }
        )
    });
    env.write_file("numbered.csv", numbered);
    env.assert_fails_with(
        "classify train numbered.csv -o model",
        "(\"ring\") and column 5 (\"note\")",
    );
    let report = env.run_expect_success("classify train numbered.csv -o model --label ring");
    assert_eq!((&report["features"], &report["labels"]), (&2.into(), &["inner", "outer"].into()));
    let swapped = generate_rings_csv("site;Y;z;X", 1, |_, x, y, _| {
        format!("north;{y};7;{x}").replace('.', ",")
    });
    env.write_file("swapped.csv", swapped);
    for model in ["model", "clean"] {
        let predictions =
            env.run_expect_success(&format!("classify predict swapped.csv -m {model}"));
        assert_eq!(
            (&collect_field_values(&predictions, "confidence"), predictions[0].get("truth")),
            (&expected, None)
        );
    }

    env.write_file("other.csv", "x,z\n0.5,1\n");
    env.assert_fails_with("classify predict other.csv -m model", "no column is named \"y\"");
}

#[test]
fn classify_rejects_invalid_data() {
    let env = create_environment_with_rings();

    for (table, expected) in [
        ("x,y\n1.5,2\n3.5,4\n", "--label"),
        ("x,label\n1.5,a\n2.5,a\n", "are of 1 class(es), expected 2"),
        ("x,label\n1.5,a\n1.5,b\n", "all samples are the same"),
        ("x,label\n1.5,a\n2.5,\n3.5,b\n", "line 3, column 2 (\"label\") is empty"),
    ] {
        env.write_file("bad.csv", table);
        env.assert_fails_with("classify train bad.csv -o model", expected);
    }
    write_labeled_images(&env, "train", 8);
    fs::copy(env.resolve_path("train/Zoë/0.png"), env.resolve_path("train/stray.png")).unwrap();
    env.assert_fails_with("classify train train -o model", "stray.png: the image has no label");

    env.run_expect_success("classify train train.csv -o model");
    env.assert_fails_with("classify train train.csv -o model", "--force");
    env.assert_fails_with("classify predict test.csv -m model -o test.csv", "input");
    env.assert_fails_with("classify predict train/stray.png -m model", "image");
}

#[test]
fn predict_distinguishes_header_case_and_ignores_id_column() {
    let env = TestEnvironment::with_key();
    let train = generate_rings_csv("ring,r,R", 0, |_, x, y, ring| format!("{ring},{x},{y}"));
    env.write_file("train.csv", train);
    env.run_expect_success("classify train train.csv -o model --label 1");
    let expected = collect_field_values(
        &env.run_expect_success("classify predict train.csv -m model"),
        "confidence",
    );
    let swapped = generate_rings_csv("id,R,r", 0, |row, x, y, _| format!("{row},{y},{x}"));
    env.write_file("swapped.csv", swapped);
    let predictions = env.run_expect_success("classify predict swapped.csv -m model");
    assert_eq!(
        (&collect_field_values(&predictions, "confidence"), predictions[0].get("truth")),
        (&expected, None)
    );
}

#[test]
fn columns_flag_selects_features_by_name_or_index() {
    let env = create_environment_with_rings();
    env.run_expect_success("classify train train.csv -o expected");
    let expected = collect_field_values(
        &env.run_expect_success("classify predict train.csv -m expected"),
        "confidence",
    );
    let format_row = |row, x, y, ring: &str| format!("{},{x},{y},{ring}", row * row % 13);
    for (header, columns) in [("noise,x,y,ring", "x,y"), ("", "2,3")] {
        env.write_file("wide.csv", generate_rings_csv(header, 0, format_row));
        let report = env.run_expect_success(&format!(
            "classify train wide.csv -o model --force --columns {columns}"
        ));
        assert_eq!(report["features"], 2);
        assert_eq!(
            collect_field_values(
                &env.run_expect_success("classify predict wide.csv -m model"),
                "confidence"
            ),
            expected
        );
    }
    let stderr = env.run_expect_failure("classify train train.csv -o other --columns x,ring", 2);
    assert!(stderr.contains("\"ring\" holds the labels"), "{stderr}");
}
