//! Tests of rotation equivariance: training on rotated signals yields the rotated dictionary.

use nalgebra::DMatrix;
use shared::learn::{Settings, Trainer, TrainingConfig};
use shared::linalg::Matrix;
use shared::pursuit::PursuitAlgorithm;

use crate::data::*;

/// Trains in lockstep on `signals`, on rotated signals, and on rotated signals with random signs.
fn assert_rotation_equivariance(signals: &Matrix<f64>, settings: Settings) {
    let mut generator = DataGenerator::new(99);
    let rotation = generator.generate_rotation(signals.column_count());
    let rotated = convert_to_dmatrix(signals.view()) * &rotation;
    let mut flipped = rotated.clone();
    for mut signal in flipped.row_iter_mut() {
        signal *= generator.sample_gaussian().signum();
    }
    let inputs = [signals.clone(), convert_from_dmatrix(&rotated), convert_from_dmatrix(&flipped)];
    for method in METHODS {
        let config = TrainingConfig::new(Settings { method, ..settings }).unwrap();
        let mut trainers =
            inputs.each_ref().map(|input| Trainer::new(config, input, None).unwrap());
        for iteration in 1..=50 {
            let [plain, rotated, flipped] = [0, 1, 2].map(|index| {
                let replaced =
                    trainers[index].run_iteration(&inputs[index], &|| false).unwrap().replaced;
                let atoms = trainers[index].atoms().cast();
                // Encoding costs as much as an iteration, so codes are compared every 10
                // iterations.
                let codes = (iteration % 10 == 0)
                    .then(|| encode_signals(&atoms, &inputs[index], config.pursuit_config()));
                (convert_to_dmatrix(atoms.view()), replaced, codes.as_ref().map(collect_supports))
            });
            let expected = &plain.0 * &rotation;
            // An atom that is initialized from a negated signal stays negated.
            let signs = (&flipped.0 * expected.transpose()).diagonal().map(f64::signum);
            let unflipped = DMatrix::from_diagonal(&signs) * &flipped.0;
            let difference = compute_max_difference(&rotated.0, &expected)
                .max(compute_max_difference(&unflipped, &expected));
            assert!(
                difference < 1e-9,
                "{method:?}, iteration {iteration}: atoms differ by {difference:e}"
            );
            for other in [rotated, flipped] {
                assert!(
                    (other.1, &other.2) == (plain.1, &plain.2),
                    "{method:?}, iteration {iteration}"
                );
            }
        }
    }
}

#[test]
fn training_commutes_with_rotation_on_synthetic_signals() {
    let mut generator = DataGenerator::new(1);
    let atoms = generator.generate_atoms(60, 30);
    let signals = generator.generate_sparse_signals(&atoms, 4000, 4);
    assert_rotation_equivariance(
        &signals,
        Settings { atoms: 60, sparsity: 4, ..Settings::default() },
    );
}

#[test]
fn training_commutes_with_rotation_on_photo_patches() {
    assert_rotation_equivariance(
        &DataGenerator::new(2).generate_photo_patches(819),
        Settings::default(),
    );
}

#[test]
fn training_commutes_with_rotation_on_binary_patches() {
    assert_rotation_equivariance(
        &DataGenerator::new(3).generate_binary_patches(1000),
        Settings { atoms: 64, ..Settings::default() },
    );
}

#[test]
fn training_commutes_with_rotation_with_ormp_and_rms_bound() {
    let settings = Settings {
        atoms: 48,
        selection: PursuitAlgorithm::Ormp,
        rms: Some(4.0),
        ..Settings::default()
    };
    assert_rotation_equivariance(&DataGenerator::new(4).generate_photo_patches(600), settings);
    assert_rotation_equivariance(&DataGenerator::new(5).generate_binary_patches(600), settings);
}
