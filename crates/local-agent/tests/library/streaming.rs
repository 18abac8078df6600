//! Tests of encoding across several shuffle partitions, and of reported RMS errors and progress.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use local_agent::signals::{DecodedInput, SignalTransform};
use local_agent::{
    Agent, EncodeOptions, Error, Input, LearnOptions, Matrix, Method, Model, Observer, Precision,
    Progress, Real, synthesize,
};
use shared::pursuit::{Dictionary, PursuitConfig};

use crate::{create_fixed_key, create_model_from_atoms, generate_random_matrix};

#[test]
fn encode_preserves_order_and_signs_across_shuffle_partitions() {
    let agent = Agent::embedded().unwrap();
    let model = create_model_from_atoms(&agent, &generate_random_matrix(8, 128, 0));
    // The arrays total 68 MiB, which requires two shuffle partitions.
    let arrays = [60_001, 3, 9_999]
        .map(|row_count| generate_random_matrix::<f64>(row_count, 128, row_count as u64));
    let inputs: Vec<Input> = arrays.iter().map(|rows| Input::from_rows(rows.view())).collect();
    let options = EncodeOptions { sparsity: Some(2), ..Default::default() };
    let (bytes, report) = agent.encode_bytes(&model, &inputs, &options).unwrap();
    assert_eq!((report.signal_count, report.atoms_per_signal), (70_003, 2.0));

    let dictionary = Dictionary::new(model.atoms()).unwrap();
    let config = PursuitConfig::omp(2).unwrap();
    let decoded = model.decode_bytes(&bytes).unwrap();
    assert_eq!(decoded.len(), 3);
    for (rows, decoded) in arrays.iter().zip(decoded) {
        let DecodedInput::Rows(decoded) = decoded else { panic!("expected DecodedInput::Rows") };
        let expected = synthesize(model.atoms(), &dictionary.encode(rows.view(), &config).unwrap());
        assert_eq!(decoded.row_count(), rows.row_count());
        assert!(decoded.values().iter().zip(expected.values()).all(|(a, b)| (a - b).abs() < 1e-12));
    }

    let mut sample_options = LearnOptions { sample_fraction: 0.01, ..Default::default() };
    sample_options.settings.atoms = 8;
    sample_options.settings.iterations = 1;
    let model = agent.learn(&create_fixed_key(), &inputs, &sample_options).unwrap();
    assert_eq!(model.training().unwrap().signal_count, 700);
}

/// Asserts that the rms in the report equals the rms error of the decoded `inputs`.
fn assert_reported_rms_matches(agent: &Agent, model: &Model, inputs: &[Input]) {
    let precision = Some(Precision::F64);
    let options = EncodeOptions { sparsity: Some(1), precision, ..Default::default() };
    let (bytes, report) = agent.encode_bytes(model, inputs, &options).unwrap();
    let mut squared_error = 0.0;
    let mut sample_count = 0.0;
    for (input, decoded) in iter::zip(inputs, model.decode_bytes(&bytes).unwrap()) {
        let reader = input.create_reader(model.transform()).unwrap();
        squared_error +=
            reader.measure_mse(&decoded).unwrap() * reader.layout().count_samples() as f64;
        sample_count += reader.layout().count_samples() as f64;
    }
    let reported_rms = report.rms;
    let measured_rms = (squared_error / sample_count).sqrt();
    assert!(
        (reported_rms / measured_rms - 1.0).abs() < 1e-12,
        "reported {reported_rms}, measured {measured_rms}"
    );
}

/// Returns an untrained model of eight random atoms, with the transform that `options` selects.
fn create_untrained_model(
    agent: &Agent,
    inputs: &[Input],
    options: LearnOptions,
    signal_length: usize,
) -> Model {
    let mut options = LearnOptions {
        initial_atoms: Some(generate_random_matrix(8, signal_length, 0)),
        ..options
    };
    options.settings.iterations = 0;
    agent.learn(&create_fixed_key(), inputs, &options).unwrap()
}

#[test]
fn reported_waveform_error_matches_decoded_error_across_partitions() {
    let agent = Agent::embedded().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("clipped.wav");
    let sample_format = hound::SampleFormat::Int;
    let spec = hound::WavSpec { channels: 3, sample_rate: 360, bits_per_sample: 8, sample_format };
    let mut writer = hound::WavWriter::create(&path, spec).unwrap();
    for sample in generate_random_matrix::<f32>(1001, 3, 1).values() {
        writer.write_sample((200.0 * sample) as i8).unwrap();
    }
    writer.finalize().unwrap();
    // `waveform` slightly exceeds 64 MiB as f64, so it spans two shuffle partitions, whose boundary
    // falls between the channels of one frame.
    let waveform = Matrix::from_fn(2_800_200, 3, |row, column| (row * (column + 2) % 101) as f32);
    let inputs = [Input::open(&path).unwrap(), Input::from_rows(waveform.view())];
    let options = LearnOptions { frame_length: Some(128), ..Default::default() };
    let model = create_untrained_model(&agent, &inputs[..1], options, 128);
    assert_ne!(inputs[1].count_signals(model.transform()).unwrap().div_ceil(2) % 3, 0);
    for inputs in [&inputs[..1], &inputs[1..], &inputs] {
        assert_reported_rms_matches(&agent, &model, inputs);
    }
}

#[test]
fn reported_image_error_matches_decoded_error() {
    let agent = Agent::embedded().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let inputs = [(451, 300), (9, 10)].map(|(width, height)| {
        let path = directory.path().join(format!("{width}.png"));
        let pixel = |x, y| image::Rgba([x * y, 7 * x, x + 9 * y, x].map(|level| level as u8));
        image::RgbaImage::from_fn(width, height, pixel).save(&path).unwrap();
        Input::open(&path).unwrap()
    });
    for (transform, keep_orientation, compression) in [
        (SignalTransform::OrientedPatches { patch_size: 8 }, false, false),
        (SignalTransform::Patches { patch_size: 8 }, true, false),
        (SignalTransform::Wavelet, false, true),
    ] {
        let options = LearnOptions { keep_orientation, compression, ..Default::default() };
        let model = create_untrained_model(&agent, &inputs, options, transform.get_signal_length());
        assert_eq!(model.transform(), transform);
        assert_reported_rms_matches(&agent, &model, &inputs[..1]);
        assert_reported_rms_matches(&agent, &model, &inputs);
    }
}

#[test]
fn encode_meets_plaintext_tolerance_at_any_scale() {
    fn assert_tolerance_is_met<T: Real>(scale: f64, tolerance: f64) {
        let agent = Agent::embedded().unwrap();
        let model = create_model_from_atoms(&agent, &generate_random_matrix(90, 33, 0));
        let mut rows = generate_random_matrix::<T>(3000, 33, 1);
        rows.values_mut().iter_mut().for_each(|value| *value *= T::from_f64(scale));
        let options = EncodeOptions { rms: Some(scale * tolerance), ..Default::default() };
        let (bytes, _) =
            agent.encode_bytes(&model, &[Input::from_rows(rows.view())], &options).unwrap();
        let DecodedInput::Rows(decoded) = &model.decode_bytes(&bytes).unwrap()[0] else {
            panic!("expected DecodedInput::Rows")
        };
        for (row, decoded) in rows.iter_rows().zip(decoded.iter_rows()) {
            let squared_errors =
                row.iter().zip(decoded).map(|(a, b)| ((a.to_f64() - b) / scale).powi(2));
            assert!(
                (squared_errors.sum::<f64>() / 33.0).sqrt() <= tolerance,
                "scale {scale}, tolerance {tolerance}"
            );
        }
    }
    for scale in [1e-20, 1.0, 1e20] {
        for tolerance in [0.1, 1e-3, 5e-5] {
            assert_tolerance_is_met::<f32>(scale, tolerance);
            assert_tolerance_is_met::<f64>(scale, tolerance);
        }
    }
}

#[test]
fn observer_receives_progress_and_can_cancel() {
    #[derive(Default)]
    struct EarlyCancelObserver(AtomicU64);
    impl Observer for EarlyCancelObserver {
        fn report_progress(&self, progress: Progress) {
            if let Progress::Training { completed, .. } | Progress::Coding { completed, .. } =
                progress
            {
                self.0.store(completed, Ordering::Relaxed);
            }
        }
        fn is_cancelled(&self) -> bool {
            self.0.load(Ordering::Relaxed) >= 2
        }
    }
    let start_agent = || {
        Agent::start_embedded_with_observer(Some(1), Arc::new(EarlyCancelObserver::default()))
            .unwrap()
    };
    let rows = generate_random_matrix::<f32>(50_000, 16, 0);
    let inputs = [Input::from_rows(rows.view())];
    let mut options = LearnOptions::default();
    options.settings.method = Method::Mod;
    options.settings.iterations = 100_000;
    assert!(matches!(
        start_agent().learn(&create_fixed_key(), &inputs, &options),
        Err(Error::Cancelled)
    ));

    let directory = tempfile::tempdir().unwrap();
    let model = create_model_from_atoms(&start_agent(), &generate_random_matrix(20, 16, 1));
    let result = start_agent().encode(
        &model,
        &inputs,
        &EncodeOptions::default(),
        directory.path().join("codes"),
    );
    assert!(matches!(result, Err(Error::Cancelled)));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
