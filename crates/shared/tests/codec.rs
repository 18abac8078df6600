//! Round-trip and malformed-input tests of the codec's components.

use std::assert_matches;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::codec::low_band::{self, LowBandEncoder};
use shared::codec::{
    AtomPrior, BatchCompressor, Codebook, QuantizedRows, TrialConfig, TrialResult, deblock_plane,
};
use shared::linalg::{Matrix, Real, compute_norm};
use shared::pursuit::{PursuitConfig, compute_residual_norms};
use shared::{Error, NEVER_CANCELLED};

const SIGNAL_LENGTH: usize = 12;

fn generate_random_matrix<T: Real>(row_count: usize, column_count: usize, seed: u64) -> Matrix<T> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Matrix::from_fn(row_count, column_count, |_, _| T::from_f64(rng.random_range(-1.0..1.0)))
}

fn compute_frobenius_distance<T: Real>(a: &Matrix<T>, b: &Matrix<T>) -> f64 {
    compute_norm(&a.values().iter().zip(b.values()).map(|(&a, &b)| a - b).collect::<Vec<_>>())
}

fn generate_atoms() -> QuantizedRows {
    QuantizedRows::from_atoms(generate_random_matrix(96, SIGNAL_LENGTH, 0).view())
}

/// Generates `signal_count` signals, each a combination of three atoms from one of twelve groups.
fn generate_signals(signal_count: usize) -> QuantizedRows {
    let atoms = generate_atoms().unpack_rows(0..96);
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut rows = Matrix::zeros(signal_count, SIGNAL_LENGTH);
    for row in rows.iter_rows_mut() {
        let group = 8 * rng.random_range(0..12);
        for _ in 0..3 {
            let atom = atoms.row(group + rng.random_range(0..8));
            let coefficient = rng.random_range(-1.0..1.0_f32);
            row.iter_mut().zip(atom).for_each(|(value, atom)| *value += coefficient * atom);
        }
    }
    let mut signals = QuantizedRows::new(SIGNAL_LENGTH);
    signals.push_rows(rows.view(), 1.0);
    signals
}

fn run_trial(
    codebook: &Codebook,
    signals: &QuantizedRows,
    step: f32,
) -> (TrialConfig, TrialResult) {
    let trial = TrialConfig { signal_count: signals.row_count(), step, pursuit_step: step };
    (trial, compress_signals(codebook, signals, trial))
}

fn compress_signals(
    codebook: &Codebook,
    signals: &QuantizedRows,
    trial: TrialConfig,
) -> TrialResult {
    let mut compressor = BatchCompressor::new(signals.clone());
    compressor.run_trial::<Error>(codebook, trial, &mut |_| Ok(()), NEVER_CANCELLED).unwrap()
}

#[test]
fn quantized_rows_round_trip_at_every_bit_width() {
    for length in [1, 7, 63] {
        let noise = generate_random_matrix::<f32>(24, length, 2);
        let rows =
            Matrix::from_fn(24, length, |y, x| (noise.row(y)[x] * ((1 << y) - 1) as f32).round());
        let mut quantized = QuantizedRows::new(length);
        let mut parsed = QuantizedRows::new(length);
        assert_eq!(quantized.push_rows(rows.view(), 1.0), 0.0);
        quantized.iter_chunks(50).for_each(|chunk| parsed.extend_from_bytes(chunk, 24).unwrap());
        assert!(parsed.unpack_rows(0..24) == rows);
        assert!(QuantizedRows::new(length).extend_from_bytes(quantized.as_bytes(), 23).is_err());
        let (_, truncated) = quantized.as_bytes().split_last().unwrap();
        assert!(QuantizedRows::new(length).extend_from_bytes(truncated, 24).is_err());
    }
}

#[test]
fn reported_error_matches_decoding_and_decreases_with_step() {
    let codebook = Codebook::new(&generate_atoms(), &[]).unwrap();
    // The last case spans more than one segment of the stream.
    for (count, steps) in [(1, &[1e6, 30.0][..]), (700, &[200.0, 30.0, 0.5]), (33_000, &[60.0])] {
        let signals = generate_signals(count);
        let unpacked = signals.unpack_rows(0..count);
        let mut previous_size = 0;
        let mut previous_error = f64::INFINITY;
        for &step in steps {
            let (trial, result) = run_trial(&codebook, &signals, step);
            let codes =
                codebook.decode_stream(&result.stream, count, step, NEVER_CANCELLED).unwrap();
            let error =
                compute_norm(&compute_residual_norms(codebook.atoms(), unpacked.view(), &codes));
            assert!((error * error / result.squared_error - 1.0).abs() < 1e-6);
            assert!(result.stream.len() >= previous_size && result.squared_error < previous_error);
            codebook
                .verify_trial_result(&signals, trial, &result, &[0, count / 2], NEVER_CANCELLED)
                .unwrap();
            previous_size = result.stream.len();
            previous_error = result.squared_error;
        }
    }
}

#[test]
fn stream_is_independent_of_thread_count() {
    let codebook = Codebook::new(&generate_atoms(), &[]).unwrap();
    let signals = generate_signals(3000);
    let [serial, parallel] = [1, 3].map(|thread_count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
        pool.install(|| run_trial(&codebook, &signals, 20.0))
    });
    assert!(serial == parallel);
}

#[test]
fn fitted_prior_reduces_stream_size() {
    let uniform = Codebook::new(&generate_atoms(), &[]).unwrap();
    let signals = generate_signals(4000);
    let config = PursuitConfig::ormp(3).unwrap();
    let rows = signals.unpack_rows(0..4000);
    let prior =
        AtomPrior::fit_to_signals(uniform.atoms(), &config, &rows, NEVER_CANCELLED).unwrap();
    let fitted = Codebook::new(&generate_atoms(), &prior).unwrap();
    let [uniform, fitted] =
        [uniform, fitted].map(|codebook| run_trial(&codebook, &signals, 20.0).1);
    assert!(fitted.stream.len() < uniform.stream.len() * 97 / 100);
    assert!(fitted.squared_error < 1.05 * uniform.squared_error);
}

#[test]
fn verification_rejects_wrong_error_and_suboptimal_codes() {
    let codebook = Codebook::new(&generate_atoms(), &[]).unwrap();
    let signals = generate_signals(500);
    let sample_rows: Vec<_> = (0..500).step_by(4).collect();
    let (trial, valid) = run_trial(&codebook, &signals, 20.0);
    let verify = |result| {
        codebook.verify_trial_result(&signals, trial, &result, &sample_rows, NEVER_CANCELLED)
    };
    let understated = TrialResult { squared_error: 0.9 * valid.squared_error, ..valid };
    assert_matches!(verify(understated), Err(Error::SquaredErrorMismatch { .. }));
    let coarse = compress_signals(&codebook, &signals, TrialConfig { pursuit_step: 60.0, ..trial });
    assert_eq!(verify(coarse), Err(Error::SuboptimalCodes));
}

#[test]
fn low_band_reports_exact_error_for_any_shape() {
    for (height, width) in [(1, 1), (1, 300), (17, 1), (13, 22)] {
        let planes: Vec<Matrix<f64>> =
            (0..3).map(|seed| generate_random_matrix(height, width, seed)).collect();
        let encoder = LowBandEncoder::new(planes.clone());
        for step in [encoder.compute_step_range().0, 0.01, 0.7] {
            let (bytes, reported) = encoder.encode_planes(step);
            let decoded = low_band::decode_planes(&bytes, [3, height, width], step).unwrap();
            let error: f64 = planes
                .iter()
                .zip(&decoded)
                .map(|(a, b)| compute_frobenius_distance(a, b).powi(2))
                .sum();
            assert!((error - reported).abs() < 1e-9);
            assert!(error < step * step * (3 * height * width) as f64);
        }
    }
}

#[test]
fn deblocking_reduces_noise_and_preserves_edges() {
    let noise = generate_random_matrix::<f32>(104, 136, 3);
    let mut edge = Matrix::zeros(104, 136);
    edge.iter_rows_mut().for_each(|row| row[61..].fill(200.0));
    let noisy = Matrix::from_fn(104, 136, |y, x| edge.row(y)[x] + noise.row(y)[x]);
    let filtered = deblock_plane(&noisy, 8.0);
    assert!(
        compute_frobenius_distance(&filtered, &edge)
            < 0.7 * compute_frobenius_distance(&noisy, &edge)
    );
}

#[test]
fn decoders_do_not_panic_on_random_bytes() {
    let codebook = Codebook::new(&generate_atoms(), &[]).unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    let mut error_count = 0;
    for size in 0..400 {
        let bytes: Vec<u8> = (0..size).map(|_| rng.random()).collect();
        error_count +=
            usize::from(codebook.decode_stream(&bytes, 40, 1.0, NEVER_CANCELLED).is_err());
        let planes = low_band::decode_planes(&bytes, [2, 5, 6], 1.0).unwrap_or_default();
        assert!(planes.iter().flat_map(Matrix::values).all(|value| value.is_finite()));
        error_count +=
            usize::from(QuantizedRows::new(SIGNAL_LENGTH).extend_from_bytes(&bytes, 100).is_err());
    }
    assert!(error_count > 780);
}

#[test]
fn ill_conditioned_dictionary_meets_error_bound_at_small_step() {
    // The atoms' columns decay geometrically, while the signals have equal energy in every column.
    let noise = generate_random_matrix::<f64>(32, 32, 5);
    let mut signals = QuantizedRows::new(32);
    let atoms = Matrix::from_fn(32, 32, |y, x| noise.row(y)[x] * 0.88_f64.powi(x as i32));
    let codebook = Codebook::new(&QuantizedRows::from_atoms(atoms.view()), &[]).unwrap();
    signals.push_rows(generate_random_matrix(100, 32, 6).view(), 1e-3);
    let (_, result) = run_trial(&codebook, &signals, 2.0);
    assert!(result.squared_error < 100.0 * 32.0 * 4.0, "{}", result.squared_error);
}
