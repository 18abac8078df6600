//! `CodeVerifier` accepts valid codes from every instruction set, and rejects invalid ones.
//!
//! `SPARSEVEIL_CASES` sets the number of random problems.

use std::io::Write;
use std::process::Command;

use prost::Message;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::NEVER_CANCELLED;
use shared::linalg::{Matrix, Precision, Real, list_simd_levels, set_simd_level};
use shared::protocol::{self, v1};
use shared::pursuit::{
    Code, Codes, Dictionary, PursuitAlgorithm, PursuitConfig, compute_residual_norms,
};
use shared::verify::{CodeVerifier, VerificationError, screen_codes};
use shared::with_precision;

struct PursuitProblem<T> {
    atoms: Matrix<T>,
    signals: Matrix<T>,
    config: PursuitConfig,
}

fn choose_random_element<V: Copy>(rng: &mut ChaCha8Rng, values: &[V]) -> V {
    values[rng.random_range(0..values.len())]
}

fn generate_uniform_matrix(
    row_count: usize,
    column_count: usize,
    rng: &mut ChaCha8Rng,
) -> Matrix<f64> {
    Matrix::from_fn(row_count, column_count, |_, _| rng.random_range(-1.0..1.0))
}

// Problems are generated with scalar arithmetic, so they are identical on every instruction set.
fn compute_dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn normalize_rows(mut rows: Matrix<f64>) -> Matrix<f64> {
    for row in rows.iter_rows_mut() {
        row[0] += f64::from(compute_dot_product(row, row) == 0.0);
        let norm = compute_dot_product(row, row).sqrt();
        row.iter_mut().for_each(|value| *value /= norm);
    }
    rows
}

fn generate_edge_case_atoms(
    atom_count: usize,
    signal_length: usize,
    rng: &mut ChaCha8Rng,
) -> Matrix<f64> {
    let random = generate_uniform_matrix(atom_count, signal_length, rng);
    let perturbation = choose_random_element(rng, &[0.0, 1e-7, 1e-5, 1e-3, 0.01, 0.2]);
    let kind = rng.random_range(0..6);
    let rank = rng.random_range(1..=atom_count.min(signal_length));
    let weights = generate_uniform_matrix(atom_count, rank, rng);
    normalize_rows(Matrix::from_fn(atom_count, signal_length, |atom, column| {
        let value = random.row(atom)[column];
        match kind {
            0 => value,
            1 => random.row(atom % rank)[column] + perturbation * value,
            2 => {
                (0..rank).map(|j| weights.row(atom)[j] * random.row(j)[column]).sum::<f64>()
                    + perturbation * value
            }
            3 => (value * 0.8).round(),
            4 => (3.0 * atom as f64 / atom_count as f64 * (column as f64 + 0.5)).cos(),
            _ => (-((column as f64 / signal_length as f64 - atom as f64 / atom_count as f64)
                * 6.0)
                .powi(2))
            .exp(),
        }
    }))
}

fn make_lasso_config(alpha: f64) -> PursuitConfig {
    PursuitConfig::lasso(alpha).unwrap()
}

fn generate_edge_case_problem<T: Real>(seed: u64) -> PursuitProblem<T> {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let length = choose_random_element(rng, &[1, 2, 3, 4, 7, 8, 16, 16, 33, 64, 64, 300]);
    let mut atoms = generate_edge_case_atoms(
        choose_random_element(rng, &[1, 2, 5, 16, 40, 100, 256]),
        length,
        rng,
    );
    let extremes = match T::PRECISION {
        Precision::F32 => [1e-42, 1e-30, 1e-9, 1e8, 1e25],
        Precision::F64 => [1e-318, 1e-200, 1e-9, 1e8, 1e250],
    };
    let scale = if rng.random_bool(0.3) { choose_random_element(rng, &extremes) } else { 1.0 };
    let mut signals = generate_uniform_matrix(24, length, rng);
    for signal in signals.iter_rows_mut() {
        let noise_level = choose_random_element(rng, &[0.0, 0.0, 1e-9, 1e-5, 1e-3, 1.0]);
        let is_integer = rng.random();
        signal.iter_mut().for_each(|x| *x = noise_level * if is_integer { x.round() } else { *x });
        for _ in 0..rng.random_range(0..6) {
            let weight =
                if is_integer { choose_random_element(rng, &[-1.0, 1.0]) } else { rng.random() };
            let atom = atoms.row(rng.random_range(0..atoms.row_count()));
            signal.iter_mut().zip(atom).for_each(|(value, atom)| *value += weight * atom);
        }
        signal.iter_mut().for_each(|value| *value *= scale);
    }
    // A reflection perturbs exact ties by rounding errors, as the key's rotation does.
    if rng.random() {
        let normal = normalize_rows(generate_uniform_matrix(1, length, rng));
        for row in atoms.iter_rows_mut().chain(signals.iter_rows_mut()) {
            let projection = 2.0 * compute_dot_product(row, normal.values());
            row.iter_mut()
                .zip(normal.values())
                .for_each(|(value, unit)| *value -= projection * unit);
        }
    }
    let sparsity =
        choose_random_element(rng, &[None, None, Some(1), Some(3), Some(5), Some(12), Some(64)]);
    let rms = (scale * choose_random_element(rng, &[0.5, 0.1, 0.01, 1e-3, 1e-5, 1e-7, 1e-13]))
        .max(1e-322);
    let rms = (sparsity.is_none() || rng.random_bool(0.3)).then_some(rms);
    let algorithm = choose_random_element(rng, &[PursuitAlgorithm::Omp, PursuitAlgorithm::Ormp]);
    let config = PursuitConfig::from_options(algorithm, sparsity, rms, None).unwrap();
    let alpha = (scale * choose_random_element(rng, &[3.0, 0.3, 0.01, 1e-4])).max(1e-322);
    let config = if rng.random_bool(0.15) { make_lasso_config(alpha) } else { config };
    PursuitProblem { atoms: atoms.view().cast(), signals: signals.view().cast(), config }
}

impl<T: Real> PursuitProblem<T> {
    fn encode_signals(&self, config: PursuitConfig) -> Codes<T> {
        Dictionary::new(self.atoms.view()).unwrap().encode(self.signals.view(), &config).unwrap()
    }

    fn verify_codes(&self, codes: &Codes<T>) -> Vec<Option<VerificationError>> {
        let verifier = CodeVerifier::new(self.atoms.view(), self.config);
        let pairs = self.signals.iter_rows().zip(codes.iter());
        pairs
            .map(|(signal, code)| {
                verifier.verify_code(signal, code, NEVER_CANCELLED).unwrap().err()
            })
            .collect()
    }

    fn compute_residual_norms(&self, codes: &Codes<T>) -> Vec<f64> {
        compute_residual_norms(self.atoms.view(), self.signals.view(), codes)
    }
}

fn iter_test_cases() -> impl Iterator<Item = (u64, Precision)> {
    let count = std::env::var("SPARSEVEIL_CASES").map_or(400, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, if seed % 3 == 0 { Precision::F64 } else { Precision::F32 }))
}

#[test]
#[ignore = "runs as a subprocess of verifier_accepts_valid_codes_from_every_simd_level"]
fn subprocess_encodes_at_requested_simd_level() {
    let Ok(level) = std::env::var("SPARSEVEIL_TEST_LEVEL") else { return };
    set_simd_level(&level).unwrap();
    for (seed, precision) in iter_test_cases() {
        let reply: v1::EncodeResponse = with_precision!(precision, T => {
            let problem = generate_edge_case_problem::<T>(seed);
            (&problem.encode_signals(problem.config)).into()
        });
        std::io::stderr().write_all(&reply.encode_length_delimited_to_vec()).unwrap();
    }
}

#[test]
fn verifier_accepts_valid_codes_from_every_simd_level() {
    fn collect_failures<T: Real>(seed: u64, replies: &mut [(&str, &[u8])]) -> Vec<String> {
        let problem = generate_edge_case_problem::<T>(seed);
        let mut failures = Vec::new();
        let verifier = CodeVerifier::new(problem.atoms.view(), problem.config);
        let local_codes = problem.encode_signals(problem.config);
        let local_norms = problem.compute_residual_norms(&local_codes);
        for (level, replies) in replies {
            let reply = v1::EncodeResponse::decode_length_delimited(replies).unwrap();
            let remote_codes =
                protocol::decode_codes::<T>(&reply, problem.atoms.row_count()).unwrap();
            let remote_norms = problem.compute_residual_norms(&remote_codes);
            for (row, error) in problem.verify_codes(&remote_codes).into_iter().enumerate() {
                let difference = (local_norms[row] - remote_norms[row]).abs();
                let signal = problem.signals.row(row);
                if error.is_some()
                    || difference
                        > verifier
                            .compute_norm_tolerance(signal, local_codes.get(row), NEVER_CANCELLED)
                            .unwrap()
                {
                    failures.push(format!(
                        "seed {seed}, row {row}, {level}: {error:?}, gap {difference:e}"
                    ));
                }
            }
        }
        failures
    }
    let run_subprocess = |level| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(["--ignored", "subprocess_encodes_at_requested_simd_level"])
            .env("SPARSEVEIL_TEST_LEVEL", level);
        (level, test.output().unwrap().stderr)
    };
    let outputs: Vec<_> = list_simd_levels().into_iter().map(run_subprocess).collect();
    let mut replies: Vec<_> = outputs.iter().map(|(level, bytes)| (*level, &bytes[..])).collect();
    let failures: Vec<String> = iter_test_cases()
        .flat_map(|(seed, precision)| {
            with_precision!(precision, T => collect_failures::<T>(seed, &mut replies))
        })
        .collect();
    assert!(
        failures.is_empty(),
        "{} failures: {:#?}",
        failures.len(),
        &failures[..failures.len().min(30)]
    );
}

fn assert_invalid_codes_rejected<T: Real>(algorithm: PursuitAlgorithm, scale: f64) {
    use VerificationError::*;
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let make_config = |sparsity, rms: Option<f64>| {
        PursuitConfig::from_options(algorithm, sparsity, rms.map(|rms| rms * scale), None).unwrap()
    };
    let mut signals = generate_uniform_matrix(200, 64, rng);
    signals.values_mut().iter_mut().for_each(|value| *value *= scale);
    let atoms = normalize_rows(generate_uniform_matrix(256, 64, rng)).view().cast();
    let mut problem = PursuitProblem::<T> {
        atoms,
        signals: signals.view().cast(),
        config: make_config(Some(8), None),
    };
    let valid_codes = problem.encode_signals(problem.config);
    let assert_all = |problem: &PursuitProblem<T>, codes: &Codes<T>, error| {
        assert_eq!(problem.verify_codes(codes), [Some(error); 200], "{algorithm:?} at {scale}");
    };
    let edit_codes = |edit: &dyn Fn(&mut [u16], &mut [T])| {
        let mut codes = Codes::default();
        for Code { support, coefficients } in valid_codes.iter() {
            let mut support = support.to_vec();
            let mut coefficients = coefficients.to_vec();
            edit(&mut support, &mut coefficients);
            codes.push(support.into_iter().zip(coefficients));
        }
        codes
    };
    assert_all(&problem, &problem.encode_signals(make_config(Some(9), None)), TooManyAtoms);
    assert_all(&problem, &problem.encode_signals(make_config(Some(7), None)), StoppedEarly);
    assert_all(&problem, &edit_codes(&|support, _| support[7] = support[0]), RepeatedAtom);
    assert_all(&problem, &edit_codes(&|_, x| x[3] *= T::from_f64(1.001)), WrongCoefficients);
    let screen =
        |codes| screen_codes(problem.atoms.view(), &problem.config, problem.signals.view(), codes);
    let truncated = problem.encode_signals(make_config(Some(7), None));
    let zeroed = edit_codes(&|_, x| x.fill(T::ZERO));
    assert!(screen(&valid_codes).flagged_rows.is_empty());
    if scale == 1.0 {
        assert_eq!([&truncated, &zeroed].map(|codes| screen(codes).flagged_rows.len()), [200; 2]);
    }

    // Codes from half of the atoms, or from the other algorithm, are rejected where they differ.
    let other = if algorithm == PursuitAlgorithm::Omp {
        PursuitAlgorithm::Ormp
    } else {
        PursuitAlgorithm::Omp
    };
    let half = Dictionary::new(problem.atoms.view().slice_rows(0..128)).unwrap();
    for invalid_codes in [
        half.encode(problem.signals.view(), &problem.config).unwrap(),
        problem.encode_signals(PursuitConfig::from_options(other, Some(8), None, None).unwrap()),
    ] {
        let differing_count = invalid_codes
            .iter()
            .zip(valid_codes.iter())
            .filter(|(a, b)| a.support != b.support)
            .count();
        let rejected_count = problem
            .verify_codes(&invalid_codes)
            .iter()
            .filter(|&&error| error == Some(SuboptimalAtom))
            .count();
        assert!(
            differing_count > 50 && rejected_count * 100 >= differing_count * 97,
            "{rejected_count} of {differing_count}"
        );
    }

    problem.config = make_config(None, Some(0.2));
    assert_all(&problem, &problem.encode_signals(make_config(None, Some(0.15))), StoppedLate);
    assert_all(&problem, &problem.encode_signals(make_config(None, Some(0.25))), StoppedEarly);
    problem.config = make_config(None, Some(1e-3));
    assert_all(&problem, &problem.encode_signals(make_config(Some(40), None)), StoppedEarly);
    problem.config = make_lasso_config(0.5 * scale);
    assert_all(&problem, &problem.encode_signals(make_lasso_config(0.51 * scale)), NotOptimal);
}

#[test]
fn verifier_reports_matching_error_for_each_invalid_code() {
    for algorithm in [PursuitAlgorithm::Omp, PursuitAlgorithm::Ormp] {
        for scale in [1e-30, 1.0, 1e30] {
            assert_invalid_codes_rejected::<f32>(algorithm, scale);
            assert_invalid_codes_rejected::<f64>(algorithm, scale.powi(9));
        }
    }
}
