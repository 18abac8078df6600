//! Tests of dictionary learning on small inputs with known results.

use std::assert_matches;

use shared::Error;
use shared::learn::{Method, Trainer, train_dictionary};
use shared::linalg::{Matrix, Real};

use crate::data::*;
use crate::run_in_both_precisions;

fn get_initialization_error(
    atom_count: usize,
    signals: &Matrix<f32>,
    initial_atoms: Option<&Matrix<f32>>,
) -> Error {
    let config = make_training_config(Method::Ksvd, atom_count, 1, 1);
    Trainer::new(config, signals, initial_atoms.map(Matrix::view)).err().unwrap()
}

#[test]
fn training_rejects_all_zero_signals() {
    for (signal_count, initial_atoms) in [(9, None), (0, None), (9, Some(&build_identity(2)))] {
        let error = get_initialization_error(2, &Matrix::zeros(signal_count, 2), initial_atoms);
        assert_eq!(error, Error::NoNonzeroSignals);
    }
}

#[test]
fn initialization_skips_zero_and_parallel_signals() {
    let signals = build_matrix(&[[1.0, 2.0], [0.0, 0.0], [-0.1, -0.2], [3.0, 1.0], [1.0, 2.0]]);
    let error = get_initialization_error(3, &signals, None);
    assert_eq!(error, Error::TooFewDirections { atom_count: 3, direction_count: 2 });
}

#[test]
fn initialization_finds_rare_direction() {
    let signals =
        Matrix::from_fn(20_000, 2, |row, column| f32::from((row == 19_000) == (column == 1)));
    let config = make_training_config(Method::Ksvd, 2, 1, 0);
    assert_eq!(train_dictionary(config, &signals, None).unwrap().atoms(), build_identity(2).view());
}

#[test]
fn validation_rejects_huge_values_and_reports_nan_index() {
    let mut signals = DataGenerator::new(1).generate_matrix::<f32>(9000, 3);
    signals.row_mut(8500)[2] = 1e35;
    assert_matches!(get_initialization_error(2, &signals, None), Error::SignalsTooLarge { .. });
    signals.row_mut(8500)[2] = f32::NAN;
    let error = get_initialization_error(2, &signals, None);
    assert_eq!(error, Error::NotFinite { row: 8500, column: 2 });
}

#[test]
fn training_replaces_unused_atom_with_missing_direction() {
    fn assert_atom_replaced<T: Real>() {
        let [e1, e2, e3] = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
        let signals = build_matrix::<T, 3>(&[e1, e2].repeat(10));
        let initial_atoms = build_matrix(&[e1, e3]);
        let expected = convert_to_dmatrix(build_matrix::<T, 3>(&[e1, e2]).view());
        for method in METHODS {
            let config = make_training_config(method, 2, 1, 2);
            let trainer = train_dictionary(config, &signals, Some(initial_atoms.view())).unwrap();
            let [first, second] = trainer.history() else { panic!("expected 2 iterations") };
            assert!(compute_max_difference(&convert_to_dmatrix(trainer.atoms()), &expected) < 1e-6);
            assert_eq!((first.replaced, second.replaced), (1, 0), "{method:?}");
            assert!(second.rms < 1e-6);
        }
    }
    run_in_both_precisions!(assert_atom_replaced);
}

#[test]
fn training_replaces_duplicate_atom_in_use() {
    let signals = build_matrix::<f64, 3>(&[[1.0, 0.01, 0.0], [1.0, -0.01, 0.0], [0.0, 0.0, 2.0]]);
    let initial_atoms = signals.view().slice_rows(0..2);
    for method in METHODS {
        let config = make_training_config(method, 2, 1, 1);
        let trainer = train_dictionary(config, &signals, Some(initial_atoms)).unwrap();
        assert_eq!(trainer.atoms().row(1), [0.0, 0.0, 1.0], "{method:?}");
    }
}

#[test]
fn degenerate_residuals_yield_finite_unit_atoms() {
    fn assert_finite_unit_atoms<T: Real>() {
        let single_signal = build_matrix::<T, 2>(&[[3.0, 1.0]]);
        let rank_one = build_matrix(&[[202.0, 0.0], [0.0, 0.0]]);
        let collinear = build_matrix(&[[1.0, 2.0], [2.0, 4.0], [-3.0, -6.0]]);
        let mixed_scales = build_matrix(&[[1e20, 1e19], [1e-20, 3e-20], [1e-42, 0.0]]);
        let identity = build_identity(2);
        let cases = METHODS.into_iter().flat_map(|method| [(method, 1), (method, 2)]);
        for signals in [single_signal, rank_one, collinear, mixed_scales] {
            let max_rms = 1e-5 * convert_to_dmatrix(signals.view()).amax();
            for (method, sparsity) in cases.clone() {
                let config = make_training_config(method, 2, sparsity, 3);
                let trainer = train_dictionary(config, &signals, Some(identity.view())).unwrap();
                assert_unit_norm(trainer.atoms());
                assert!(trainer.history()[2].rms < max_rms, "{method:?}");
            }
        }
    }
    run_in_both_precisions!(assert_finite_unit_atoms);
}

#[test]
fn ksvd_finds_leading_direction_orthogonal_to_old_atom() {
    let signals = build_matrix::<f64, 2>(&[[1.0, 5.0], [1.0, -5.0]]);
    let initial_atoms = build_matrix(&[[1.0, 0.0]]);
    let config = make_training_config(Method::Ksvd, 1, 1, 1);
    let trainer = train_dictionary(config, &signals, Some(initial_atoms.view())).unwrap();
    assert!(trainer.atoms().row(0)[0].abs() < 1e-12);
}

#[test]
fn initial_atoms_are_normalized_and_validated() {
    let signals = DataGenerator::new(2).generate_matrix::<f32>(20, 3);
    let config = make_training_config(Method::Ksvd, 3, 1, 2);
    let train_from = |initial_atoms: Matrix<f32>| {
        train_dictionary(config, &signals, Some(initial_atoms.view())).unwrap().to_checkpoint()
    };
    assert_eq!(train_from(scale_matrix(&build_identity(3), 5.0)), train_from(build_identity(3)));
    let get_message =
        |atom_count, atoms| get_initialization_error(atom_count, &signals, Some(atoms)).to_string();
    let with_zero = build_matrix(&[[1.0, 0.0, 0.0], [0.0; 3]]);
    assert!(get_message(2, &with_zero).contains("atom 2 is zero"));
    let transposed = DataGenerator::new(3).generate_matrix(3, 5);
    assert_eq!(get_message(5, &transposed), "initial atom count is 3, expected 5");
    assert_eq!(get_message(3, &transposed), "initial atom length is 5, expected 3");
}

#[test]
fn zero_iterations_return_initial_atoms_unchanged() {
    fn assert_atoms_unchanged<T: Real>() {
        let atoms = DataGenerator::new(4).generate_atoms(300, 64).view().cast::<T>();
        let config = make_training_config(Method::Mod, 300, 5, 0);
        let trainer = train_dictionary(config, &Matrix::zeros(0, 64), Some(atoms.view())).unwrap();
        assert_eq!(trainer.atoms(), atoms.view());
    }
    run_in_both_precisions!(assert_atoms_unchanged);
}
