//! Property tests of pursuit on seeded random input.

use shared::linalg::{Matrix, Real, compute_norm};
use shared::pursuit::{
    Codes, Dictionary, PursuitAlgorithm, PursuitConfig, compute_residual_norms, synthesize,
};

use crate::data::*;
use crate::{reference, run_in_both_precisions};

/// Computes ‖y − xD‖ in f64, without the library's kernels.
fn compute_reference_norms<T: Real>(
    dictionary: &Dictionary<T>,
    signals: &Matrix<T>,
    codes: &Codes<T>,
) -> Vec<f64> {
    let atoms = convert_to_dmatrix(dictionary.atoms());
    let mut residuals = convert_to_dmatrix(signals.view());
    for (mut residual, code) in residuals.row_iter_mut().zip(codes.iter()) {
        for (atom, coefficient) in code.iter_entries() {
            residual -= atoms.row(atom.into()) * coefficient.to_f64();
        }
    }
    residuals.row_iter().map(|residual| residual.norm()).collect()
}

#[test]
pub fn encode_matches_reference_implementation() {
    for seed in 0..40 {
        let mut generator = DataGenerator::new(seed);
        let length = 4 + generator.sample_index(30);
        let count = 2 + generator.sample_index(150);
        let atoms = generator.generate_atoms(count, length);
        let signals = generator.generate_matrix::<f64>(7, length);
        // With few remaining dimensions, several atoms have nearly equal ORMP scores.
        let sparsity = 1 + generator.sample_index(12.min(length / 2));
        let rms = [None, Some(0.7)][generator.sample_index(2)];
        for algorithm in GREEDY_ALGORITHMS {
            let config = PursuitConfig::from_options(algorithm, Some(sparsity), rms, None).unwrap();
            let f64_codes = encode_signals(&atoms, &signals, config);
            let f32_codes =
                encode_signals::<f32>(&atoms.view().cast(), &signals.view().cast(), config);
            assert_eq!(collect_supports(&f32_codes), collect_supports(&f64_codes), "seed {seed}");
            for (row, signal) in convert_to_dmatrix(signals.view()).row_iter().enumerate() {
                let (support, expected) = reference::encode_signal(
                    &convert_to_dmatrix(atoms.view()),
                    &signal.transpose(),
                    config,
                );
                let actual: Vec<usize> =
                    f64_codes.get(row).support.iter().map(|&atom| atom.into()).collect();
                assert_eq!(actual, support, "seed {seed}");
                for (index, expected) in expected.iter().enumerate() {
                    assert!((f64_codes.get(row).coefficients[index] - expected).abs() < 1e-10);
                    assert!(
                        (f64::from(f32_codes.get(row).coefficients[index]) - expected).abs() < 1e-3
                    );
                }
            }
        }
    }
}

#[test]
fn encode_matches_reference_on_coherent_atoms() {
    let mut generator = DataGenerator::new(40);
    let patches = generator.generate_photo_patches(1500);
    let nonzero =
        patches.iter_rows().filter(|patch| compute_norm(patch) > 0.0).flatten().copied().collect();
    let nonzero = Matrix::new(nonzero, 64).unwrap();
    let dictionary = Dictionary::new(nonzero.view().slice_rows(0..100)).unwrap();
    let atoms = convert_to_dmatrix(dictionary.atoms());
    let signals = nonzero.view().slice_rows(100..1300);
    for (algorithm, count) in GREEDY_ALGORITHMS.into_iter().zip([1200, 100]) {
        let config = make_sparsity_config(algorithm, 10).with_rms(2.0).unwrap();
        let codes = dictionary.encode(signals, &config).unwrap();
        for (code, signal) in codes.iter().zip(convert_to_dmatrix(signals).row_iter()).take(count) {
            let (support, expected) = reference::encode_signal(&atoms, &signal.transpose(), config);
            assert!(code.support.iter().map(|&atom| usize::from(atom)).eq(support));
            let mut errors = code.coefficients.iter().zip(&expected).map(|(a, b)| (a - b).abs());
            assert!(errors.all(|error| error < 1e-11 * signal.norm()));
        }
    }
}

/// The exact OMP run sets an `rms` bound, because any `rms` bound disables screening.
#[test]
pub fn screened_omp_matches_exact_omp() {
    let mut generator = DataGenerator::new(41);
    let mut generate_with_offset =
        |row_count| Matrix::from_fn(row_count, 31, |_, _| 30.0 + generator.sample_gaussian());
    let coherent = (generate_with_offset(130), generate_with_offset(200));
    let patches = (generator.generate_atoms(256, 64), generator.generate_photo_patches(600));
    let atoms = generator.generate_atoms(70, 48);
    // Each coefficient is 0.1 times the previous coefficient, so the residual underflows 16 bits.
    let mut decaying = Matrix::zeros(200, 48);
    for signal in decaying.iter_rows_mut() {
        for power in 0..9 {
            let atom = atoms.row(generator.sample_index(70));
            signal.iter_mut().zip(atom).for_each(|(y, d)| *y += d * 0.1_f64.powi(power));
        }
    }
    // Near duplicates differ by less than the screening resolution.
    let near_duplicates = Matrix::from_fn(140, 48, |row, index| {
        atoms.row(row / 2)[index] + 1e-5 * generator.sample_gaussian()
    });
    let near_duplicates = (near_duplicates, generator.generate_matrix(200, 48));
    let unreachable =
        (build_matrix(&[[1.0, 0.0, 0.0], [1.0, 1.0, 0.0]]), build_matrix(&[[0.0, 0.0, 2.0]]));
    for (atoms, signals) in [coherent, patches, (atoms, decaying), near_duplicates, unreachable] {
        let screened = encode_signals(&atoms, &signals, PursuitConfig::omp(7).unwrap());
        let config = PursuitConfig::omp(7).unwrap().with_rms(1e-11).unwrap();
        let exact = encode_signals(&atoms, &signals, config);
        assert_eq!(collect_supports(&screened), collect_supports(&exact));
        let mut pairs = screened.coefficients().iter().zip(exact.coefficients());
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-8));
    }
}

/// In f32, exact ranking may break a tie differently, so this test compares with the f64 reference.
#[test]
pub fn screened_omp_selects_best_atom_in_f32() {
    let mut generator = DataGenerator::new(42);
    // The atom counts cover a partial SIMD vector, a partial span of vectors, and whole spans.
    for (count, length) in [(33, 9), (256, 64), (321, 70), (600, 32)] {
        // Near duplicates differ by less than the screening resolution, but more than the tie
        // tolerance.
        let distinct = generator.generate_atoms(count, length);
        let atoms = Matrix::from_fn(count, length, |atom, index| {
            distinct.row(atom % (2 * count / 3))[index] + 1e-4 * generator.sample_gaussian()
        });
        let dictionary = Dictionary::<f32>::new(atoms.view().cast().view()).unwrap();
        let atoms = convert_to_dmatrix(dictionary.atoms());
        let signals = generator.generate_matrix::<f32>(200, length);
        let codes = dictionary.encode(signals.view(), &PursuitConfig::omp(5).unwrap()).unwrap();
        for (code, signal) in
            collect_supports(&codes).iter().zip(convert_to_dmatrix(signals.view()).row_iter())
        {
            let support: Vec<usize> = code.iter().map(|&atom| atom.into()).collect();
            let (signal, mut residual) = (signal.transpose(), signal.transpose());
            assert_eq!(support.len(), 5);
            for (step, &atom) in support.iter().enumerate() {
                let scores = (&atoms * residual).abs();
                assert!(scores.max() - scores[atom] < 2e-6 * signal.norm(), "{count}×{length}");
                residual = reference::solve_least_squares(&atoms, &support[..=step], &signal).1;
            }
        }
    }
}

#[test]
pub fn encode_maps_each_atom_to_its_index_at_sparsity_one() {
    fn assert_identity_supports<T: Real>() {
        let atoms = DataGenerator::new(43).generate_atoms(256, 16).view().cast::<T>();
        for (algorithm, rms) in GREEDY_ALGORITHMS
            .into_iter()
            .flat_map(|algorithm| [(algorithm, None), (algorithm, Some(0.01))])
        {
            let codes = encode_signals(
                &atoms,
                &atoms,
                PursuitConfig::from_options(algorithm, Some(1), rms, None).unwrap(),
            );
            assert!(codes.supports().iter().copied().eq(0..256), "{algorithm:?}, {rms:?}");
        }
    }
    run_in_both_precisions!(assert_identity_supports);
}

#[test]
pub fn residual_satisfies_small_rms_bound() {
    fn assert_rms_bounds_met<T: Real>(tolerances: &[f64]) {
        let mut generator = DataGenerator::new(5);
        // The atoms decay with the sample index, so fitting the last samples requires large
        // coefficients that cancel.
        let smooth = Matrix::from_fn(128, 32, |_, index| {
            generator.sample_gaussian() * 0.82_f64.powi(index as i32)
        });
        for (atoms, tolerances) in
            [(generator.generate_atoms(256, 64), tolerances), (smooth, &tolerances[..2])]
        {
            let dictionary = Dictionary::<T>::new(atoms.view().cast().view()).unwrap();
            let signals = generator.generate_matrix::<T>(40, atoms.column_count());
            for (algorithm, &rms) in GREEDY_ALGORITHMS
                .iter()
                .flat_map(|&algorithm| tolerances.iter().map(move |rms| (algorithm, rms)))
            {
                let codes =
                    dictionary.encode(signals.view(), &make_rms_config(algorithm, rms)).unwrap();
                let computed = compute_residual_norms(dictionary.atoms(), signals.view(), &codes);
                for residual in compute_reference_norms(&dictionary, &signals, &codes)
                    .into_iter()
                    .chain(computed)
                {
                    let actual_rms = residual / (atoms.column_count() as f64).sqrt();
                    assert!(
                        actual_rms <= rms,
                        "{algorithm:?} in {}: {actual_rms} > {rms}",
                        T::PRECISION
                    );
                }
            }
        }
    }
    assert_rms_bounds_met::<f32>(&[0.1, 1e-3, 1e-4, 1e-5]);
    assert_rms_bounds_met::<f64>(&[0.1, 1e-7, 1e-12]);
}

#[test]
fn encode_stops_at_minimal_support_for_rms_bound() {
    fn assert_minimal_supports<T: Real>() {
        let mut generator = DataGenerator::new(6);
        let atoms = generator.generate_atoms(200, 48);
        // The squared residual norm is far below the rounding error of subtracting gains from ‖y‖².
        let noise = 300.0 * T::EPSILON;
        let clean = convert_to_dmatrix(generator.generate_sparse_signals(&atoms, 50, 2).view());
        let signals = convert_from_dmatrix(
            &(clean + convert_to_dmatrix(generator.generate_matrix::<f64>(50, 48).view()) * noise),
        );
        for algorithm in GREEDY_ALGORITHMS {
            let config = make_rms_config(algorithm, 2.0 * noise);
            let codes = encode_signals::<T>(&atoms.view().cast(), &signals.view().cast(), config);
            assert_eq!(codes.to_support_sizes(), [2; 50]);
        }
    }
    run_in_both_precisions!(assert_minimal_supports);
}

#[test]
fn f32_encode_is_accurate_with_large_dc_offset() {
    let mut generator = DataGenerator::new(7);
    let mut generate_with_offset = |row_count| {
        Matrix::from_fn(row_count, 16, |_, _| 1000.0 + generator.sample_gaussian() as f32)
    };
    let dictionary = Dictionary::new(generate_with_offset(40).view()).unwrap();
    let signals = generate_with_offset(30);
    for algorithm in GREEDY_ALGORITHMS {
        let config = make_sparsity_config(algorithm, 6);
        let codes = dictionary.encode(signals.view(), &config).unwrap();
        assert_eq!(codes.to_support_sizes(), [6; 30]);
        let atoms = convert_to_dmatrix(dictionary.atoms());
        let dense_signals = convert_to_dmatrix(signals.view());
        for (row, actual) in
            compute_reference_norms(&dictionary, &signals, &codes).iter().enumerate()
        {
            let signal = dense_signals.row(row).transpose();
            let support: Vec<usize> =
                codes.get(row).support.iter().map(|&atom| atom.into()).collect();
            let min_norm = reference::solve_least_squares(&atoms, &support, &signal).1.norm();
            assert!((actual / min_norm - 1.0).abs() < 0.01);
            // ORMP's first selection depends on the last bit of these atoms' norms.
            if algorithm == PursuitAlgorithm::Omp {
                assert_eq!(support, reference::encode_signal(&atoms, &signal, config).0);
            }
        }
    }
}

#[test]
pub fn encode_is_bit_identical_across_thread_counts_and_chunks() {
    fn assert_identical_codes<T: Real>() {
        let mut generator = DataGenerator::new(8);
        let atoms = generator.generate_matrix::<T>(150, 64);
        let signals = generator.generate_photo_patches(900).view().cast();
        for config in GREEDY_ALGORITHMS.into_iter().flat_map(|algorithm| {
            [make_sparsity_config(algorithm, 7), make_rms_config(algorithm, 9.0)]
        }) {
            let expected = run_with_threads(1, || encode_signals(&atoms, &signals, config));
            assert_eq!(run_with_threads(3, || encode_signals(&atoms, &signals, config)), expected);
            // The first chunks are encoded before the Gram matrix is computed.
            let dictionary = Dictionary::new(atoms.view()).unwrap();
            let mut concatenated = Codes::default();
            for bounds in [0, 1, 3, 3, 10, 59, 400, 900].windows(2) {
                concatenated.append(
                    &dictionary
                        .encode(signals.view().slice_rows(bounds[0]..bounds[1]), &config)
                        .unwrap(),
                );
            }
            assert_eq!(concatenated, expected);
        }
    }
    run_in_both_precisions!(assert_identical_codes);
}

#[test]
pub fn synthesis_and_residual_norms_match_reference() {
    fn assert_norms_match_reference<T: Real>() {
        let mut generator = DataGenerator::new(9);
        for length in [1, 5, 30, 64, 131] {
            let dictionary =
                Dictionary::new(generator.generate_matrix::<T>(40, length).view()).unwrap();
            let signals = generator.generate_matrix::<T>(11, length);
            let codes = dictionary.encode(signals.view(), &PursuitConfig::omp(3).unwrap()).unwrap();
            let residuals = convert_to_dmatrix(signals.view())
                - convert_to_dmatrix(synthesize(dictionary.atoms(), &codes).view());
            let norms = compute_residual_norms(dictionary.atoms(), signals.view(), &codes);
            for (row, expected) in
                compute_reference_norms(&dictionary, &signals, &codes).iter().enumerate()
            {
                assert!((norms[row] - expected).abs() < 50.0 * T::EPSILON);
                assert!((residuals.row(row).norm() - expected).abs() < 50.0 * T::EPSILON);
            }
        }
    }
    run_in_both_precisions!(assert_norms_match_reference);
}
