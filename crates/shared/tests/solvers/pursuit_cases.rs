//! Tests of pursuit on small inputs with known results.

use std::f64::consts::FRAC_1_SQRT_2;

use shared::Error;
use shared::linalg::{Matrix, Real};
use shared::pursuit::{Dictionary, PursuitAlgorithm, PursuitConfig, compute_residual_norms};

use crate::data::*;

/// The result of encoding one signal: its support, coefficients and residual norm.
type EncodedSignal = (Vec<u16>, Vec<f64>, f64);

fn encode_with_precision<T: Real, const N: usize>(
    atoms: &[[f64; N]],
    signal: [f64; N],
    config: PursuitConfig,
) -> EncodedSignal {
    let dictionary = Dictionary::<T>::new(build_matrix(atoms).view()).unwrap();
    let signal = build_matrix(&[signal]);
    let codes = dictionary.encode(signal.view(), &config).unwrap();
    let coefficients = codes.coefficients().iter().map(|value| value.to_f64()).collect();
    (
        codes.supports().to_vec(),
        coefficients,
        compute_residual_norms(dictionary.atoms(), signal.view(), &codes)[0],
    )
}

/// Returns the result of each greedy algorithm in each precision.
fn encode_all_variants<const N: usize>(
    atoms: &[[f64; N]],
    signal: [f64; N],
    make_config: impl Fn(PursuitAlgorithm) -> PursuitConfig,
) -> Vec<EncodedSignal> {
    let encode_both = |make_config| {
        [
            encode_with_precision::<f32, N>(atoms, signal, make_config),
            encode_with_precision::<f64, N>(atoms, signal, make_config),
        ]
    };
    GREEDY_ALGORITHMS.into_iter().map(make_config).flat_map(encode_both).collect()
}

const STANDARD_BASIS: [[f64; 2]; 2] = [[1.0, 0.0], [0.0, 1.0]];

#[test]
fn dictionary_normalizes_atoms() {
    for actual in encode_all_variants(&[[2.0, 0.0], [0.0, 3.0]], [2.0, 3.0], |algorithm| {
        make_sparsity_config(algorithm, 2)
    }) {
        assert_eq!(actual, (vec![1, 0], vec![3.0, 2.0], 0.0));
    }
}

#[test]
fn coefficients_equal_samples_for_identity_dictionary() {
    let atoms = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
    for actual in
        encode_all_variants(&atoms, [1.0, 0.0, 2.0], |algorithm| make_sparsity_config(algorithm, 2))
    {
        assert_eq!(actual, (vec![2, 0], vec![2.0, 1.0], 0.0));
    }
}

#[test]
fn rms_bound_applies_per_sample() {
    for (rms, expected) in [(0.8, &[][..]), (0.25, &[0]), (0.2, &[0, 1])] {
        for (support, ..) in encode_all_variants(&STANDARD_BASIS, [1.0, 0.3], |algorithm| {
            make_rms_config(algorithm, rms)
        }) {
            assert_eq!(support, expected);
        }
    }
}

#[test]
fn pursuit_stops_at_first_satisfied_bound() {
    for (sparsity, rms) in [(1, 0.01), (2, 0.25)] {
        for (support, ..) in encode_all_variants(&STANDARD_BASIS, [1.0, 0.3], |algorithm| {
            make_sparsity_config(algorithm, sparsity).with_rms(rms).unwrap()
        }) {
            assert_eq!(support, [0]);
        }
    }
}

#[test]
fn pursuit_selects_lowest_index_of_duplicate_atoms() {
    for actual in encode_all_variants(
        &[STANDARD_BASIS[0], STANDARD_BASIS[0], STANDARD_BASIS[1]],
        [1.0, 1.0],
        |algorithm| make_sparsity_config(algorithm, 3),
    ) {
        assert_eq!(actual, (vec![0, 2], vec![1.0, 1.0], 0.0));
    }
}

#[test]
fn pursuit_selects_lowest_index_within_tie_tolerance() {
    let config = PursuitConfig::omp(1).unwrap();
    assert_eq!(encode_with_precision::<f32, 2>(&STANDARD_BASIS, [1.0, 1.0 + 5e-7], config).0, [0]);
    assert_eq!(encode_with_precision::<f32, 2>(&STANDARD_BASIS, [1.0, 1.0 + 5e-6], config).0, [1]);
    assert_eq!(encode_with_precision::<f64, 2>(&STANDARD_BASIS, [1.0, 1.0 + 5e-12], config).0, [0]);
    assert_eq!(encode_with_precision::<f64, 2>(&STANDARD_BASIS, [1.0, 1.0 + 5e-11], config).0, [1]);
}

#[test]
fn pursuit_continues_with_linearly_dependent_atom() {
    let mut atoms = [[0.0, FRAC_1_SQRT_2, FRAC_1_SQRT_2, 0.0]; 5];
    for (axis, atom) in atoms.iter_mut().enumerate().take(4) {
        *atom = std::array::from_fn(|column| f64::from(column == axis));
    }
    let signal = [0.0, 2.0, 1.0, 1.0];
    for config in GREEDY_ALGORITHMS.map(|algorithm| make_rms_config(algorithm, 1e-9)) {
        let f32_result = encode_with_precision::<f32, 4>(&atoms, signal, config);
        let f64_result = encode_with_precision::<f64, 4>(&atoms, signal, config);
        assert_eq!([f32_result.0, f64_result.0], [[4, 3, 1]; 2]);
        // The residual is zero up to the rounding of 1/√2.
        assert!(f32_result.2 < 5e-7 && f64_result.2 < 1e-15);
    }
}

#[test]
fn zero_signal_has_empty_support() {
    for actual in [
        encode_all_variants(&STANDARD_BASIS, [0.0; 2], |algorithm| {
            make_sparsity_config(algorithm, 2)
        }),
        encode_all_variants(&STANDARD_BASIS, [0.0; 2], |algorithm| make_rms_config(algorithm, 1.0)),
    ]
    .concat()
    {
        assert_eq!(actual, (vec![], vec![], 0.0));
    }
}

#[test]
pub fn scaled_atom_has_single_atom_support() {
    for length in [8, 64, 768] {
        let atoms = DataGenerator::new(1).generate_atoms(90, length);
        let expected: Vec<_> = (0..90).map(|atom| vec![atom]).collect();
        for config in GREEDY_ALGORITHMS.map(|algorithm| make_sparsity_config(algorithm, 5)) {
            assert_eq!(
                collect_supports(&encode_signals::<f32>(
                    &scale_matrix(&atoms, 1.0),
                    &scale_matrix(&atoms, -3.7),
                    config
                )),
                expected
            );
            assert_eq!(
                collect_supports(&encode_signals::<f64>(
                    &atoms,
                    &scale_matrix(&atoms, -3.7),
                    config
                )),
                expected
            );
        }
    }
}

#[test]
fn sparsity_is_clamped_to_atom_count_and_signal_length() {
    let atom_limited =
        encode_all_variants(&[[1.0, 0.0, 0.0], [1.0, 1.0, 0.0]], [1.0, 2.0, 3.0], |algorithm| {
            make_sparsity_config(algorithm, usize::MAX)
        });
    let length_limited =
        encode_all_variants(&[[1.0, 0.0], [1.0, 1.0], [1.0, 3.0]], [-1.0, 2.0], |algorithm| {
            make_sparsity_config(algorithm, 9)
        });
    for (actual, expected_norm) in [(atom_limited, 3.0), (length_limited, 0.0)] {
        for (support, _, residual) in actual {
            assert_eq!(support.len(), 2);
            assert!((residual - expected_norm).abs() < 1e-6);
        }
    }
}

#[test]
fn support_is_scale_invariant() {
    fn assert_scale_invariance<T: Real>(scales: &[f64]) {
        let mut generator = DataGenerator::new(2);
        let atoms = generator.generate_atoms(70, 20);
        let signals = generator.generate_matrix::<f64>(60, 20);
        for algorithm in GREEDY_ALGORITHMS {
            let encode_scaled = |scale: f64| {
                let atoms = scale_matrix::<T>(&atoms, scale);
                let signals = scale_matrix(&signals, scale);
                [make_sparsity_config(algorithm, 5), make_rms_config(algorithm, 0.3 * scale)]
                    .map(|config| encode_signals(&atoms, &signals, config))
            };
            for &scale in scales {
                for (codes, unscaled) in encode_scaled(scale).iter().zip(&encode_scaled(1.0)) {
                    assert_eq!(collect_supports(codes), collect_supports(unscaled), "{scale}");
                    let mut pairs = codes.coefficients().iter().zip(unscaled.coefficients());
                    assert!(pairs.all(|(a, b)| (a.to_f64() / scale - b.to_f64()).abs() < 1e-4));
                }
            }
        }
    }
    assert_scale_invariance::<f32>(&[1e-30, 1e-20, 1e-9, 1e8, 1e20, 1e36]);
    assert_scale_invariance::<f64>(&[1e-300, 1e-20, 1e20, 1e300]);
}

#[test]
fn encode_rejects_coefficient_overflow() {
    let dictionary = Dictionary::<f32>::new(build_matrix(&[[1.0; 4]]).view()).unwrap();
    let result =
        dictionary.encode(build_matrix(&[[3e38; 4]]).view(), &PursuitConfig::omp(1).unwrap());
    assert!(result.unwrap_err().to_string().contains("too large for f32"));
}

#[test]
pub fn encode_is_independent_of_thread_count_at_unaligned_sizes() {
    let mut generator = DataGenerator::new(3);
    for (length, count) in [1, 3, 17, 65].into_iter().flat_map(|n| [(n, 1), (n, 15), (n, 257)]) {
        let atoms = generator.generate_matrix::<f32>(count, length);
        let signals = generator.generate_matrix(7, length);
        for config in GREEDY_ALGORITHMS.map(|algorithm| make_sparsity_config(algorithm, 5)) {
            let codes = [1, 2, 3, 8].map(|thread_count| {
                run_with_threads(thread_count, || encode_signals(&atoms, &signals, config))
            });
            assert!(codes.iter().all(|other| *other == codes[0]));
            assert_eq!(codes[0].to_support_sizes(), [5.min(length).min(count) as u16; 7]);
        }
    }
}

#[test]
fn dictionary_reports_row_and_column_of_non_finite_value() {
    let mut generator = DataGenerator::new(4);
    let dictionary = Dictionary::new(generator.generate_matrix::<f32>(99, 20).view()).unwrap();
    for non_finite in [f32::NAN, f32::INFINITY] {
        let mut signals = generator.generate_matrix::<f32>(3000, 20);
        (signals.row_mut(1777)[19], signals.row_mut(2900)[0]) = (non_finite, non_finite);
        let expected = Some(Error::NotFinite { row: 1777, column: 19 });
        assert_eq!(
            dictionary.encode(signals.view(), &PursuitConfig::omp(3).unwrap()).err(),
            expected
        );
        assert_eq!(Dictionary::new(signals.view()).err(), expected);
    }
}

#[test]
fn dictionary_rejects_invalid_atoms_and_length_mismatch() {
    let get_error_message =
        |atoms: Matrix<f64>| Dictionary::new(atoms.view()).err().unwrap().to_string();
    assert!(get_error_message(build_matrix(&[[1.0, 0.0], [0.0, 0.0]])).contains("atom 2 is zero"));
    assert!(
        get_error_message(Matrix::zeros(0, 2))
            .contains("atom count must be between 1 and 65535, got 0")
    );
    let dictionary = Dictionary::<f64>::new(build_matrix(&STANDARD_BASIS).view()).unwrap();
    let result =
        dictionary.encode(build_matrix(&[[1.0; 3]]).view(), &PursuitConfig::omp(1).unwrap());
    assert!(result.unwrap_err().to_string().contains("signal length is 3, expected 2"));
}
