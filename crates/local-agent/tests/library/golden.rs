//! Tests compatibility with files from earlier releases. A failure means that an upgrade would lose
//! users' data, so never regenerate the files; see `tests/golden/files-1/README.md`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use local_agent::signals::{Dataset, read_matrix};
use local_agent::{Agent, Classifier, EncodeOptions, Input, Key, Model, Result, open_key};

fn get_version_1_path(name: impl AsRef<Path>) -> PathBuf {
    Path::new("tests/golden/files-1").join(name)
}

fn list_golden_files(directory: &str) -> Vec<PathBuf> {
    fs::read_dir(get_version_1_path(directory))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn load_owner_key() -> Key {
    open_key(get_version_1_path("owner.key")).unwrap()
}

/// Returns a decoded file's metadata (shape, sample format or header) as text, and its values.
fn read_metadata_and_values(path: &Path) -> (String, Vec<f64>) {
    match path.extension().unwrap().to_str().unwrap() {
        "png" => {
            let decoded = image::open(path).unwrap();
            let metadata = format!("{:?}", (decoded.width(), decoded.height(), decoded.color()));
            (metadata, decoded.to_rgba32f().iter().map(|&sample| sample.into()).collect())
        }
        "wav" => {
            let mut reader = hound::WavReader::open(path).unwrap();
            let samples = reader.samples::<i32>().map(|sample| sample.unwrap().into()).collect();
            (format!("{:?}", reader.spec()), samples)
        }
        "csv" => {
            let header = fs::read_to_string(path).unwrap().lines().next().unwrap().into();
            (header, read_matrix(path).unwrap().0.values().to_vec())
        }
        _ => {
            let array = npyz::NpyFile::new(File::open(path).unwrap()).unwrap();
            let metadata = format!("{:?}", (array.shape(), array.dtype()));
            let values = match array.try_data::<f32>() {
                Ok(values) => values.map(|value| value.unwrap().into()).collect(),
                Err(array) => array.into_vec().unwrap(),
            };
            (metadata, values)
        }
    }
}

/// Asserts that two decoded files have equal metadata and approximately equal values. An integer
/// sample may differ by one quantization step, because rounding depends on the CPU.
#[track_caller]
fn assert_files_approx_eq(actual_path: &Path, expected_path: &Path) {
    let (metadata, values) = read_metadata_and_values(actual_path);
    let (expected_metadata, expected_values) = read_metadata_and_values(expected_path);
    assert_eq!(
        (metadata, values.len()),
        (expected_metadata, expected_values.len()),
        "{expected_path:?}"
    );
    let max_magnitude =
        expected_values.iter().fold(0.0, |max_magnitude, value| value.abs().max(max_magnitude));
    let quantization_step = match expected_path.extension().unwrap().to_str().unwrap() {
        "png" => 1.0 / 255.0,
        "wav" => 1.0,
        _ => 0.0,
    };
    let mut errors = values
        .iter()
        .zip(&expected_values)
        .map(|(value, expected_values)| (value - expected_values).abs());
    assert!(
        errors.all(|error| error <= quantization_step + 1e-5 * max_magnitude),
        "{expected_path:?}"
    );
}

#[test]
fn version_1_files_decode_to_golden_outputs() {
    let directory = tempfile::tempdir().unwrap();
    let expected_paths = list_golden_files("decoded");
    assert_eq!(expected_paths.len(), list_golden_files("made").len());
    for expected in expected_paths {
        let file = get_version_1_path("made").join(expected.file_stem().unwrap());
        let output = directory.path().join(expected.file_name().unwrap());
        let model =
            Model::open_for_file(&file, &get_version_1_path("models"), &load_owner_key()).unwrap();
        model.decode(&file, &output).unwrap();
        assert_files_approx_eq(&output, &expected);
    }
}

#[test]
fn version_1_device_key_unlocks_and_matches_derivation() {
    let passphrase = || Ok(String::from("golden").into());
    let device =
        local_agent::open_key_with_passphrase(get_version_1_path("porch.key"), passphrase).unwrap();
    assert_eq!(device.ids(), load_owner_key().derive_device_key("porch").unwrap().ids());
    let model = Model::open(get_version_1_path("models/lasso"), &device).unwrap();
    assert_eq!(model.settings().alpha, Some(0.1));
    assert_eq!(model.training().unwrap().history.len(), 3);
}

#[test]
fn version_1_classifier_predicts_golden_labels() {
    let classifier = Classifier::open(get_version_1_path("classifier"), &load_owner_key()).unwrap();
    assert_eq!(classifier.labels(), ["falling", "rising"]);
    let samples =
        local_agent::Matrix::from_fn(2, 6, |row, column| [5 - column, column][row] as f64);
    let predictions = Agent::embedded().unwrap().classify(&classifier, samples.view()).unwrap();
    let classes: Vec<_> = predictions.iter().map(|prediction| prediction.class_index).collect();
    assert_eq!(classes, [0, 1]);
}

fn get_version_2_path(name: &str) -> PathBuf {
    Path::new("tests/golden/files-2").join(name)
}

/// Asserts that two CSV files match: `signal_columns` within `tolerance`, other cells as text.
#[track_caller]
fn assert_tables_match(actual: &Path, expected: &Path, signal_columns: &[usize], tolerance: f64) {
    let [actual, expected] = [actual, expected].map(|path| fs::read_to_string(path).unwrap());
    assert_eq!(actual.lines().count(), expected.lines().count());
    for (actual, expected) in actual.lines().zip(expected.lines()) {
        assert_eq!(actual.split(',').count(), expected.split(',').count());
        for (column, cells) in actual.split(',').zip(expected.split(',')).enumerate() {
            match (cells.0.parse::<f64>(), cells.1.parse::<f64>()) {
                (Ok(a), Ok(b)) if signal_columns.contains(&column) => {
                    assert!((a - b).abs() < tolerance, "got {actual}, expected {expected}");
                }
                _ => assert_eq!(cells.0, cells.1),
            }
        }
    }
}

#[test]
fn version_2_files_decode_with_carried_columns() {
    let directory = tempfile::tempdir().unwrap();
    let key = open_key(get_version_2_path("owner.key")).unwrap();
    for name in ["rows-codes", "frames-codes", "frames-encrypted", "frames-compressed"] {
        let file = get_version_2_path("made").join(name);
        let model = Model::open_for_file(&file, &get_version_2_path("models"), &key).unwrap();
        let output = directory.path().join(format!("{name}.csv"));
        model.decode(&file, &output).unwrap();
        assert_tables_match(&output, &get_version_2_path("table.csv"), &[5, 6], 0.1);
    }
}

#[test]
fn version_2_models_and_classifiers_preserve_schemas() {
    let key = open_key(get_version_2_path("owner.key")).unwrap();
    let table = get_version_2_path("table.csv");
    let model = Model::open(get_version_2_path("models/rows"), &key).unwrap();
    let inputs = model.match_columns(&[Input::open(&table).unwrap()]).unwrap();
    let mut first_row = [0.0; 2];
    inputs[0].create_reader(model.transform()).unwrap().read_rows(0, &mut first_row).unwrap();
    assert_eq!(first_row, [1.0, 0.0]);

    let model = Model::open(get_version_2_path("models/lasso"), &key).unwrap();
    assert_eq!([model.alpha(), model.settings().alpha], [Some(2570.0), Some(10.0)]);

    let classifier = Classifier::open(get_version_2_path("classifier"), &key).unwrap();
    let datasets =
        Dataset::load_prediction_sets(&[table], classifier.features(), classifier.labels());
    assert_eq!(datasets.unwrap()[0].rows.row(0), [1.0, 0.0]);
}

#[test]
fn encrypt_and_compress_match_columns_by_name() {
    let directory = tempfile::tempdir().unwrap();
    let key = open_key(get_version_2_path("owner.key")).unwrap();
    let model = Model::open(get_version_2_path("models/frames"), &key).unwrap();
    let path = directory.path().join("in.csv");
    fs::write(&path, "ax,az\n0.5,1\n1.5,2\n").unwrap();
    let inputs = [Input::open(&path).unwrap()];
    let target = local_agent::CompressionTarget::Rms(0.1);
    let errors = [
        model.encrypt_bytes(&inputs, None).unwrap_err(),
        Agent::embedded().unwrap().compress_bytes(&model, &inputs, target).unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.to_string().contains("named \"ay\"")), "{errors:?}");
}

#[test]
fn version_1_models_match_columns_by_position_and_keep_a_time_signal() {
    let directory = tempfile::tempdir().unwrap();
    let key = open_key(get_version_2_path("version-1/owner.key")).unwrap();
    let model = Model::open(get_version_2_path("version-1/time-as-signal"), &key).unwrap();
    let reloaded = Model::from_bytes(&model.to_bytes().unwrap(), &key).unwrap();
    let options = EncodeOptions { rms: Some(1e-6), ..Default::default() };
    let [input, codes, output] =
        ["in.csv", "codes", "out.csv"].map(|name| directory.path().join(name));
    for (text, signal_columns) in [
        ("time,ax,ay\n0,0.5,2\n1,1.5,-3\n", [0, 1, 2]),
        ("z,y,x\n7,0.5,2\n1,1.5,-3\n", [0, 1, 2]),
        ("time,a,b,c\n0.10,7,0.5,2\n0.20,1,1.5,-3\n", [1, 2, 3]),
    ] {
        fs::write(&input, text).unwrap();
        for model in [&model, &reloaded] {
            let inputs = [Input::open(&input).unwrap()];
            Agent::embedded().unwrap().encode(model, &inputs, &options, &codes).unwrap();
            model.decode(&codes, &output).unwrap();
            assert_tables_match(&output, &input, &signal_columns, 1e-5);
        }
    }
}

#[test]
fn version_1_classifier_matches_columns_by_name() {
    let key = open_key(get_version_2_path("version-1/owner.key")).unwrap();
    let classifier = Classifier::open(get_version_2_path("version-1/classifier"), &key).unwrap();
    let paths = [get_version_2_path("table.csv")];
    let datasets =
        Dataset::load_prediction_sets(&paths, classifier.features(), classifier.labels());
    assert_eq!(datasets.unwrap()[0].rows.row(0), [1.0, 0.0]);
}

/// Asserts that `open` rejects the file truncated at any offset, or with a bit flipped in any byte.
#[track_caller]
fn assert_corruption_is_detected<T>(path: &Path, open: impl Fn(&[u8]) -> Result<T>) {
    let mut bytes = fs::read(path).unwrap();
    assert!(open(&bytes).is_ok(), "{path:?}");
    for offset in 0..bytes.len() {
        assert!(open(&bytes[..offset]).is_err(), "{path:?} truncated at {offset}");
        bytes[offset] ^= 1 << (offset % 8);
        let error = open(&bytes).err().map(|error| error.to_string());
        assert!(
            error.as_ref().is_some_and(|message| message.contains("corrupted")),
            "{path:?} {offset}: {error:?}"
        );
        bytes[offset] ^= 1 << (offset % 8);
    }
}

#[test]
fn readers_report_corruption_at_every_offset() {
    let key = load_owner_key();
    for file in list_golden_files("made") {
        let model = Model::open_for_file(&file, &get_version_1_path("models"), &key).unwrap();
        assert_corruption_is_detected(&file, |bytes| model.decode_bytes(bytes));
    }
    assert_corruption_is_detected(&get_version_1_path("models/rows"), |bytes| {
        Model::from_bytes(bytes, &key)
    });
    assert_corruption_is_detected(&get_version_1_path("classifier"), |bytes| {
        Classifier::from_bytes(bytes, &key)
    });
    let temp_file = tempfile::NamedTempFile::new().unwrap();
    assert_corruption_is_detected(&get_version_1_path("owner.key"), |bytes| {
        fs::write(&temp_file, bytes).unwrap();
        open_key(&temp_file)
    });
}
