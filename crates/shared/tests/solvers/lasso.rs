use nalgebra::DMatrix;
use shared::NEVER_CANCELLED;
use shared::learn::{Method, Settings, TrainingConfig, adapt_atoms, train_dictionary};
use shared::linalg::{Matrix, Precision, Real, compute_norm, multiply_by_transpose};
use shared::pursuit::{
    Code, Codes, Dictionary, PursuitAlgorithm, PursuitConfig, is_lasso_optimal, synthesize,
};

use crate::data::*;
use crate::run_in_both_precisions;

fn make_lasso_config(alpha: f64) -> PursuitConfig {
    PursuitConfig::lasso(alpha).unwrap()
}

fn convert_to_dense_codes<T: Real>(codes: &Codes<T>, atom_count: usize) -> DMatrix<f64> {
    convert_to_dmatrix(synthesize(build_identity::<T>(atom_count).view(), codes).view())
}

fn normalize_atoms<T: Real>(atoms: &Matrix<f64>) -> Matrix<T> {
    Dictionary::new(atoms.view()).unwrap().atoms().cast()
}

/// Asserts the KKT conditions in f64, without the solver's kernels.
#[track_caller]
fn assert_kkt_conditions<T: Real>(atoms: &Matrix<f64>, signals: &Matrix<f64>, alpha: f64) {
    assert_kkt_conditions_within::<T>(1e-10, atoms, signals, alpha);
}

#[track_caller]
fn assert_kkt_conditions_within<T: Real>(
    f64_tolerance: f64,
    atoms: &Matrix<f64>,
    signals: &Matrix<f64>,
    alpha: f64,
) {
    let atoms = normalize_atoms::<T>(atoms);
    let signals = signals.view().cast::<T>();
    let codes = encode_signals(&atoms, &signals, make_lasso_config(alpha));
    let x = convert_to_dense_codes(&codes, atoms.row_count());
    let d = convert_to_dmatrix(atoms.view());
    let correlations = (convert_to_dmatrix(signals.view()) - &x * &d) * d.transpose();
    let tolerance = if T::PRECISION == Precision::F32 { 1e-5 } else { f64_tolerance };
    for (row, signal) in signals.iter_rows().enumerate() {
        let max_violation = tolerance * (compute_norm(signal) + x.row(row).abs().sum());
        for (&correlation, &value) in correlations.row(row).iter().zip(&x.row(row)) {
            let violation = match value {
                0.0 => correlation.abs() - alpha,
                _ => (correlation - alpha * value.signum()).abs(),
            };
            assert!(
                violation <= max_violation,
                "row {row}, alpha {alpha}: {violation} > {max_violation}"
            );
        }
    }
}

#[test]
fn lasso_equals_soft_thresholding_for_orthonormal_atoms() {
    fn assert_soft_thresholding<T: Real>() {
        let signals = build_matrix::<T, 4>(&[[3., -1., 0.25, -3.], [0.5, 0., -0.5, 0.], [0.; 4]]);
        let codes = encode_signals(&build_identity(4), &signals, make_lasso_config(0.5));
        assert_eq!(collect_supports(&codes), [vec![0, 3, 1], vec![], vec![]]);
        let expected = build_matrix::<f64, 4>(&[[2.5, -0.5, 0., -2.5], [0.; 4], [0.; 4]]);
        assert!(
            compute_max_difference(
                &convert_to_dense_codes(&codes, 4),
                &convert_to_dmatrix(expected.view())
            ) < 8.0 * T::EPSILON
        );
    }
    run_in_both_precisions!(assert_soft_thresholding);
}

#[test]
pub fn lasso_is_optimal_for_all_support_sizes() {
    fn assert_optimal_codes<T: Real>() {
        let mut generator = DataGenerator::new(1);
        for (atoms, length) in [(1, 1), (5, 1), (3, 17), (15, 3), (40, 17), (257, 65)] {
            let atoms = generator.generate_atoms(atoms, length);
            let signals = generator.generate_matrix(20, length);
            for alpha in [2.0, 0.3, 1e-2, 1e-9] {
                assert_kkt_conditions::<T>(&atoms, &signals, alpha);
            }
        }
    }
    run_in_both_precisions!(assert_optimal_codes);
}

#[test]
fn lasso_is_optimal_with_ties_and_duplicate_atoms() {
    fn assert_optimal_codes<T: Real>() {
        let mut generator = DataGenerator::new(2);
        let patches = generator.generate_binary_patches(300);
        let patches =
            patches.iter_rows().filter(|patch| compute_norm(patch) > 0.0).flatten().copied();
        let patches = Matrix::new(patches.collect(), 64).unwrap();
        for alpha in [200.0, 10.0, 1e-3] {
            assert_kkt_conditions::<T>(&patches, &generator.generate_binary_patches(100), alpha);
        }
        let signs = Matrix::from_fn(60, 8, |_, _| [-1.0, 1.0][generator.sample_index(2)]);
        let integers = Matrix::from_fn(300, 8, |_, _| generator.sample_index(5) as f64 - 2.0);
        for alpha in [1.0, 1e-3] {
            assert_kkt_conditions::<T>(&signs, &integers, alpha);
        }
        let base = generator.generate_atoms(12, 10);
        for perturbation in [0.0, 1e-14, 1e-10, 1e-8, 1e-7, 1e-6, 1e-4, 1e-2] {
            let copies = Matrix::from_fn(48, 10, |row, column| {
                base.row(row % 12)[column] + perturbation * generator.sample_gaussian()
            });
            for alpha in [0.5, 1e-3, 1e-7] {
                assert_kkt_conditions_within::<T>(
                    1e-7,
                    &copies,
                    &generator.generate_matrix(60, 10),
                    alpha,
                );
            }
        }
        let gaussian =
            |row: usize, column: usize| (-(column as f64 - row as f64 / 4.0).powi(2) / 50.0).exp();
        for alpha in [1e-1, 1e-3, 1e-6] {
            assert_kkt_conditions::<T>(
                &Matrix::from_fn(160, 40, gaussian),
                &generator.generate_matrix(20, 40),
                alpha,
            );
        }
    }
    run_in_both_precisions!(assert_optimal_codes);
}

#[test]
fn lasso_tie_breaking_is_invariant_to_rotation_and_sign() {
    let mut generator = DataGenerator::new(3);
    let atoms = Matrix::from_fn(60, 8, |_, _| [-1.0, 1.0][generator.sample_index(2)]);
    let signals = Matrix::from_fn(300, 8, |_, _| generator.sample_index(5) as f64 - 2.0);
    let rotation = generator.generate_rotation(8);
    let rotate = |rows: &Matrix<f64>, sign| {
        convert_from_dmatrix(&(convert_to_dmatrix(rows.view()) * &rotation * sign))
    };
    let plain_codes = encode_signals(&atoms, &signals, make_lasso_config(0.2));
    let rotated_codes =
        encode_signals(&rotate(&atoms, 1.0), &rotate(&signals, -1.0), make_lasso_config(0.2));
    assert!(
        compute_max_difference(
            &convert_to_dense_codes(&plain_codes, 60),
            &-convert_to_dense_codes(&rotated_codes, 60)
        ) < 1e-9
    );
}

#[test]
fn lasso_is_invariant_to_scale_and_batch_size() {
    fn assert_scale_and_batch_invariance<T: Real>() {
        let mut generator = DataGenerator::new(4);
        let atoms = normalize_atoms::<T>(&generator.generate_atoms(100, 16));
        let signals = generator.generate_matrix::<f64>(200, 16);
        let expected = encode_signals(&atoms, &signals.view().cast(), make_lasso_config(0.2));
        // With a single signal, the solver computes Gram rows on demand instead of the Gram matrix.
        assert_eq!(
            encode_signals(&atoms, &signals.view().slice_rows(7..8).cast(), make_lasso_config(0.2))
                .get(0),
            expected.get(7)
        );
        for scale in [2_f64.powi(-70), 2_f64.powi(70)] {
            let codes = encode_signals(
                &atoms,
                &scale_matrix(&signals, scale),
                make_lasso_config(0.2 * scale),
            );
            assert_eq!(collect_supports(&codes), collect_supports(&expected));
        }
    }
    run_in_both_precisions!(assert_scale_and_batch_invariance);
}

#[test]
fn optimality_check_rejects_perturbed_codes() {
    let mut generator = DataGenerator::new(5);
    let atoms = generator.generate_atoms(40, 16);
    let signal = generator.generate_matrix::<f64>(1, 16);
    let is_optimal = |code: Code<f64>| {
        let mut codes = Codes::default();
        codes.push(code.iter_entries());
        let residual = convert_to_dmatrix(signal.view())
            - convert_to_dmatrix(synthesize(atoms.view(), &codes).view());
        let correlations =
            multiply_by_transpose(convert_from_dmatrix(&residual).view(), atoms.view());
        is_lasso_optimal(correlations.values(), code, 0.3, compute_norm(signal.values()))
    };
    let codes = encode_signals(&atoms, &signal, make_lasso_config(0.3));
    let Code { support, coefficients } = codes.get(0);
    assert!(is_optimal(codes.get(0)));
    assert!(!is_optimal(Code { support: &support[1..], coefficients: &coefficients[1..] }));
    assert!(!is_optimal(Code { support: &[], coefficients: &[] }));
    assert!(!is_optimal(encode_signals(&atoms, &signal, make_lasso_config(0.30001)).get(0)));
    assert!(!is_optimal(
        encode_signals(&atoms, &signal, PursuitConfig::omp(support.len()).unwrap()).get(0)
    ));
}

#[test]
fn train_and_adapt_recover_ground_truth_atoms_with_lasso() {
    let mut generator = DataGenerator::new(6);
    let true_atoms = generator.generate_atoms(20, 16);
    let signals = generator.generate_sparse_signals(&true_atoms, 4000, 2);
    let count_recovered = |atoms: DMatrix<f64>| {
        let cosines = (convert_to_dmatrix(true_atoms.view()) * atoms.transpose()).abs();
        cosines.row_iter().filter(|row| row.max() > 0.99).count()
    };
    let method = Method::Online;
    let selection = PursuitAlgorithm::Lasso;
    let alpha = Some(0.2);
    let settings = Settings { method, selection, alpha, atoms: 20, ..Settings::default() };
    // Some seeds converge to a local minimum, which lacks one true atom and distorts correlated
    // atoms.
    let train = |seed| {
        train_dictionary(
            TrainingConfig::new(Settings { seed, ..settings }).unwrap(),
            &signals,
            None,
        )
    };
    let counts =
        (0..4).map(|seed| count_recovered(convert_to_dmatrix(train(seed).unwrap().atoms())));
    assert!(counts.sum::<usize>() >= 4 * 18);
    assert!(TrainingConfig::new(Settings { method: Method::Ksvd, ..settings }).is_err());

    let mut atoms = normalize_atoms::<f64>(&signals.view().slice_rows(0..20).cast());
    for start in (0..12_000).step_by(100) {
        let batch = signals.view().slice_rows(start % 4000..start % 4000 + 100).cast();
        let codes = encode_signals(&atoms, &batch, make_lasso_config(0.2));
        atoms =
            adapt_atoms(atoms.view(), batch.view(), &codes, start as u64, NEVER_CANCELLED).unwrap();
    }
    assert_unit_norm(atoms.view());
    assert!(count_recovered(convert_to_dmatrix(atoms.view())) >= 16);
}

#[test]
fn config_rejects_invalid_parameter_combinations() {
    use PursuitAlgorithm::{Lasso, Omp};
    let get_message = |config: shared::Result<PursuitConfig>| config.unwrap_err().to_string();
    for alpha in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let expected = format!("alpha must be finite and greater than 0, got {alpha}");
        assert_eq!(get_message(PursuitConfig::lasso(alpha)), expected);
    }
    for (algorithm, sparsity, rms, alpha, expected) in [
        (Lasso, None, None, None, "lasso requires alpha"),
        (Lasso, Some(3), None, Some(1.0), "lasso does not accept sparsity"),
        (Lasso, None, Some(1.0), Some(1.0), "lasso does not accept rms"),
        (Omp, Some(3), None, Some(1.0), "omp does not accept alpha"),
        (Omp, None, None, None, "omp requires sparsity or rms"),
        (Omp, Some(0), None, None, "sparsity must be at least 1, got 0"),
    ] {
        assert_eq!(
            get_message(PursuitConfig::from_options(algorithm, sparsity, rms, alpha)),
            expected
        );
    }
}
