//! Tests of the classifier's predictions, training jobs and confidence values.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use local_agent::signals::Dataset;
use local_agent::{Agent, Classifier, ClassifierOptions, Code, Key, Matrix, Observer, Progress};
use shared::linalg::{compute_dot_product, compute_norm};
use shared::pursuit::{Dictionary, PursuitConfig};

use crate::{create_fixed_key, generate_random_matrix};

/// Returns five overlapping clusters, so that many samples are near a decision boundary.
fn generate_clustered_dataset(row_count: usize, seed: u64) -> Dataset {
    let centers = generate_random_matrix::<f64>(5, 12, 0);
    let noise = generate_random_matrix::<f64>(row_count, 12, seed);
    let get_value = |row, column| centers.row(row % 5)[column] + 1.5 * noise.row(row)[column];
    Dataset::from_rows(
        Matrix::from_fn(row_count, 12, get_value),
        (0..row_count).map(|row| (row % 5).to_string()),
    )
}

#[test]
fn predictions_match_plaintext_for_any_key() {
    let agent = Agent::embedded().unwrap();
    let training = generate_clustered_dataset(200, 1);
    let test = generate_clustered_dataset(500, 2);
    // With 40 atoms per class, the samples are the atoms. With 10, the atoms are learned.
    for max_atoms_per_class in [40, 10] {
        let options = ClassifierOptions { max_atoms_per_class, ..Default::default() };
        let [first, second] = [1, 2].map(|byte| {
            let key = Key::from_bytes([byte; 32]);
            let trained = agent.train_classifier(&key, &training, &options).unwrap();
            Classifier::from_bytes(&trained.to_bytes().unwrap(), &key).unwrap()
        });
        let rows = first.project_samples(test.rows.view()).unwrap();
        let config = PursuitConfig::omp(options.sparsity).unwrap();
        let codes = Dictionary::new(first.model().atoms()).unwrap().encode(rows.view(), &config);
        let codes = codes.unwrap();
        for classifier in [&first, &second] {
            let predictions = agent.classify(classifier, test.rows.view()).unwrap();
            for (row, actual) in predictions.iter().enumerate() {
                let expected = first.predict_class(rows.row(row), codes.get(row));
                assert_eq!(actual.class_index, expected.class_index);
                assert!((actual.confidence - expected.confidence).abs() < 1e-6);
            }
            let correct_count =
                (0..500).filter(|&row| predictions[row].class_index == row % 5).count();
            assert!(correct_count > 350, "{correct_count} of 500 predictions are correct");
        }
    }
}

fn count_correct_predictions(agent: &Agent, classifier: &Classifier) -> usize {
    let predictions =
        agent.classify(classifier, generate_clustered_dataset(1000, 2).rows.view()).unwrap();
    predictions
        .iter()
        .enumerate()
        .filter(|(row, prediction)| prediction.class_index == row % 5)
        .count()
}

/// Counts the learning jobs whose upload completes.
#[derive(Default)]
struct JobCounter(AtomicUsize);

impl Observer for JobCounter {
    fn report_progress(&self, progress: Progress) {
        if matches!(progress, Progress::Uploading { completed, total } if completed == total) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[test]
fn only_large_classes_start_a_job_and_learning_improves_accuracy() {
    let key = create_fixed_key();
    for (class_size, expected_job_count) in [(100, 0), (1025, 5)] {
        let counter = Arc::new(JobCounter::default());
        let agent = Agent::start_embedded_with_observer(None, counter.clone()).unwrap();
        let [initial, learned] = [0, 5].map(|iteration_count| {
            let options =
                ClassifierOptions { max_atoms_per_class: 4, iteration_count, ..Default::default() };
            let classifier = agent.train_classifier(
                &key,
                &generate_clustered_dataset(5 * class_size, 1),
                &options,
            );
            count_correct_predictions(&agent, &classifier.unwrap())
        });
        assert_eq!(counter.0.load(Ordering::Relaxed), expected_job_count);
        assert!(learned > initial + 50, "class size {class_size}: {initial} to {learned} correct");
    }
}

#[test]
fn each_surplus_sample_changes_at_most_one_atom() {
    let agent = Agent::embedded().unwrap();
    let dataset = generate_clustered_dataset(5 * 42, 1);
    let options = ClassifierOptions { max_atoms_per_class: 40, ..Default::default() };
    let classifier = agent.train_classifier(&create_fixed_key(), &dataset, &options).unwrap();
    let samples = classifier.project_samples(dataset.rows.view()).unwrap();
    let is_learned =
        |atom: &&[f64]| samples.iter_rows().all(|row| compute_dot_product(row, atom) < 1.0 - 1e-9);
    let learned_count = classifier.model().atoms().iter_rows().filter(is_learned).count();
    assert!((5..=10).contains(&learned_count), "{learned_count} atoms differ from every sample");
}

#[test]
fn confidence_decreases_continuously_with_explained_energy() {
    let agent = Agent::embedded().unwrap();
    let options = ClassifierOptions { max_atoms_per_class: 2, ..Default::default() };
    let key = create_fixed_key();
    let classifier =
        agent.train_classifier(&key, &generate_clustered_dataset(100, 1), &options).unwrap();
    let atom = classifier.model().atoms().row(0);
    let mut orthogonal = generate_random_matrix::<f64>(1, atom.len(), 3).into_values();
    let projection = compute_dot_product(&orthogonal, atom);
    orthogonal.iter_mut().zip(atom).for_each(|(value, atom)| *value -= projection * atom);
    let orthogonal_norm = compute_norm(&orthogonal);

    // The row is `coefficient` times the atom, plus an orthogonal part of norm `residual_norm`.
    let get_confidence = |coefficient: f64, residual_norm: f64| {
        let parts = atom.iter().zip(&orthogonal);
        let row: Vec<_> =
            parts.map(|(a, b)| coefficient * a + residual_norm * b / orthogonal_norm).collect();
        classifier
            .predict_class(&row, Code { support: &[0], coefficients: &[coefficient] })
            .confidence
    };
    for residual_norm in [0.0, 1.0] {
        assert_eq!(get_confidence(0.0, residual_norm), 0.0);
        assert!(get_confidence(1e-4, residual_norm) < 1e-5);
        assert!((0.1..0.9).contains(&get_confidence(0.05, residual_norm)));
        assert_eq!(get_confidence(0.5, residual_norm), 1.0);
    }
    let prediction =
        classifier.predict_class(&orthogonal, Code { support: &[], coefficients: &[] });
    assert_eq!((prediction.confidence, prediction.scores), (0.0, Vec::new()));
}

#[test]
fn outlier_has_near_zero_confidence() {
    let agent = Agent::embedded().unwrap();
    let mut dataset = generate_clustered_dataset(200, 1);
    dataset.rows.values_mut().iter_mut().for_each(|value| *value += 100.0);
    let key = create_fixed_key();
    let classifier = agent.train_classifier(&key, &dataset, &Default::default()).unwrap();
    let outliers = Matrix::from_fn(3, 12, |row, column| match (row, column) {
        (0, _) => 0.0,
        (1, _) | (_, 0) => 1e6,
        _ => dataset.rows.row(0)[column],
    });
    for prediction in agent.classify(&classifier, outliers.view()).unwrap() {
        assert!(prediction.confidence < 1e-3, "{prediction:?}");
    }
    for prediction in agent.classify(&classifier, dataset.rows.view()).unwrap() {
        let total: f64 = prediction.scores.iter().map(|(_, score)| score).sum();
        assert!((total - 1.0).abs() < 1e-12, "{prediction:?}");
    }
}
