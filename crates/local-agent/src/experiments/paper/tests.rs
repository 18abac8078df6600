//! Tests the paper's theorem, that training on ciphertext equals training on plaintext, through the
//! production cipher, client and server.

use std::sync::Arc;

use shared::NEVER_CANCELLED;
use shared::learn::{Method, Settings, TrainingConfig};
use shared::linalg::Precision;
use shared::pursuit::Dictionary;
use signals::{Image, Input};

use super::runner::{AgreementMetrics, ExperimentRunner, derive_experiment_key};
use super::synthetic::SyntheticGroundTruth;
use crate::backend::remote::encryption::EncryptionPipeline;
use crate::coding::EncodeOptions;
use crate::experiments::load_sample_image;
use crate::learning::LearnOptions;

fn assert_encrypted_matches_plaintext(input: Input, settings: Settings) {
    let runner = ExperimentRunner::new(Arc::new(()), 0).unwrap();
    let inputs = [input];
    for method in [Method::Ksvd, Method::Mod, Method::ApproxKsvd, Method::Online] {
        let settings = Settings { method, ..settings };
        let options =
            LearnOptions { settings, precision: Some(Precision::F64), ..Default::default() };
        let model =
            runner.agent.learn(&derive_experiment_key("owner", 7), &inputs, &options).unwrap();
        assert_eq!(model.training().unwrap().history.len(), 50);
        let secure = runner.agent.codes::<f64>(&model, &inputs, &EncodeOptions::default()).unwrap();

        let trainer = runner
            .train_plaintext_dictionary::<f64>(&model, &inputs, &options, |_| Ok(()))
            .unwrap();
        let mut pipeline =
            EncryptionPipeline::new(&inputs, model.transform(), NEVER_CANCELLED).unwrap();
        let (rows, _) = pipeline.read_partition(0).unwrap();
        let config = TrainingConfig::new(settings).unwrap().pursuit_config();
        let plain = Dictionary::new(trainer.atoms()).unwrap().encode(rows, &config).unwrap();

        let mut agreement = AgreementMetrics::default();
        agreement.record_atom_differences(model.atoms(), trainer.atoms());
        agreement.record_support_differences(&secure, &plain);
        assert_eq!(agreement.differing_support_count, 0, "{method:?}");
        assert!(agreement.max_atom_difference < 1e-9, "{method:?}: {agreement:?}");
    }
}

#[test]
fn encrypted_training_matches_plaintext_on_synthetic_data() {
    let signals = SyntheticGroundTruth::from_seed(0).unwrap().synthesize_signals();
    let settings = Settings { atoms: 60, sparsity: 4, ..Default::default() };
    assert_encrypted_matches_plaintext(Input::from_rows(signals.view()), settings);
}

#[test]
fn encrypted_training_matches_plaintext_on_photograph_patches() {
    let photograph = load_sample_image().unwrap();
    assert_encrypted_matches_plaintext(Input::from_image(photograph), Settings::default());
}

#[test]
fn encrypted_training_matches_plaintext_on_binary_image_with_ties() {
    let is_set = |x: usize, y: usize| ((x * x + y * y) / 900).is_multiple_of(2) || x % 37 < 3;
    let pixels: Vec<f32> =
        (0..256 * 256).map(|index| 255.0 * f32::from(is_set(index % 256, index / 256))).collect();
    let settings = Settings { atoms: 64, ..Default::default() };
    let image = Image::from_gray(256, 256, &pixels);
    assert_encrypted_matches_plaintext(Input::from_image(image), settings);
}
