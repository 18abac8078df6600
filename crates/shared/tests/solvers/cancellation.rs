//! Tests of cancellation, with latency measured in polls rather than in time.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};

use shared::learn::{Method, Trainer, adapt_atoms};
use shared::linalg::{Matrix, PackedMatrix};
use shared::pursuit::{Dictionary, PursuitConfig};
use shared::verify::CodeVerifier;
use shared::{Cancellation, Error, NEVER_CANCELLED, Result};

use crate::data::{DataGenerator, make_training_config, run_with_threads};

/// Requests cancellation after `max_poll_count` polls.
struct PollLimitCancellation {
    max_poll_count: usize,
    poll_count: AtomicUsize,
}

impl Cancellation for PollLimitCancellation {
    fn is_cancelled(&self) -> bool {
        self.poll_count.fetch_add(1, Ordering::Relaxed) >= self.max_poll_count
    }
}

/// Asserts that `compute` polls at least `min_poll_count` times, that it returns `Error::Cancelled`
/// within 4 more polls at each sampled cancellation point, and that a run after those cancellations
/// gives the same result.
#[track_caller]
fn assert_cancellable<R: Debug + PartialEq + Send>(
    min_poll_count: usize,
    compute: impl Fn(&dyn Cancellation) -> Result<R> + Sync,
) {
    let run_with_limit = |limit| {
        let cancellation =
            PollLimitCancellation { max_poll_count: limit, poll_count: AtomicUsize::new(0) };
        (run_with_threads(1, || compute(&cancellation)), cancellation.poll_count.into_inner())
    };
    let (expected, poll_count) = run_with_limit(usize::MAX);
    assert!(expected.is_ok() && poll_count >= min_poll_count, "{poll_count} polls");
    for limit in (0..poll_count).step_by(poll_count.div_ceil(8)).chain([poll_count - 1]) {
        let (result, actual_count) = run_with_limit(limit);
        assert_eq!(result.err(), Some(Error::Cancelled), "at poll {limit} of {poll_count}");
        assert!(actual_count <= limit + 5, "{actual_count} polls with a limit of {limit}");
    }
    assert_eq!(compute(NEVER_CANCELLED), expected);
}

#[test]
fn pursuit_is_cancellable_within_one_signal() {
    let mut generator = DataGenerator::new(0);
    let atoms = generator.generate_matrix::<f64>(4096, 1024);
    let signal = generator.generate_matrix::<f64>(1, 1024);
    let configs = [
        PursuitConfig::omp(8),
        PursuitConfig::omp(60),
        PursuitConfig::ormp(60),
        PursuitConfig::lasso(2.2),
    ];
    for config in configs.map(Result::unwrap) {
        let dictionary = Dictionary::new(atoms.view()).unwrap();
        assert_cancellable(3, |cancellation| {
            dictionary.encode_cancellable(signal.view(), &config, cancellation)
        });
    }
}

#[test]
fn encode_succeeds_after_cancelled_gram_computation() {
    let mut generator = DataGenerator::new(0);
    let atoms = generator.generate_matrix::<f32>(960, 64);
    let signals = generator.generate_matrix::<f32>(200, 64);
    let config = PursuitConfig::omp(5).unwrap();
    let expected = Dictionary::new(atoms.view()).unwrap().encode(signals.view(), &config);
    let dictionary = Dictionary::new(atoms.view()).unwrap();
    let cancellation =
        PollLimitCancellation { max_poll_count: 10, poll_count: AtomicUsize::new(0) };
    let cancelled = dictionary.encode_cancellable(signals.view(), &config, &cancellation);
    assert_eq!(cancelled, Err(Error::Cancelled));
    assert_eq!(dictionary.encode(signals.view(), &config), expected);
}

#[test]
fn matrix_product_is_cancellable() {
    let rows = DataGenerator::new(0).generate_matrix::<f32>(480, 64);
    let packed = PackedMatrix::new(rows.view());
    assert_cancellable(10, |cancellation| {
        packed.compute_products_parallel(rows.view(), cancellation)
    });
}

#[test]
fn training_step_is_cancellable_for_every_method() {
    let signals = DataGenerator::new(0).generate_matrix::<f32>(256, 16);
    for method in [Method::Ksvd, Method::ApproxKsvd, Method::Mod, Method::Online] {
        assert_cancellable(10, |cancellation| {
            let config = make_training_config(method, 128, 3, 1);
            let mut trainer = Trainer::new_cancellable(config, &signals, None, cancellation)?;
            trainer.run_iteration(&signals, cancellation)?;
            Ok(trainer.to_checkpoint())
        });
    }
}

#[test]
fn initialization_is_cancellable() {
    let signals = DataGenerator::new(0).generate_matrix::<f32>(1024, 512);
    assert_cancellable(5, |cancellation| {
        let config = make_training_config(Method::Ksvd, 1024, 3, 1);
        let trainer = Trainer::new_cancellable(config, &signals, None, cancellation)?;
        Ok(trainer.atoms().cast::<f32>())
    });
}

#[test]
fn adaptation_is_cancellable() {
    let signals: Matrix<f64> = DataGenerator::new(0).generate_matrix(1024, 256);
    let dictionary = Dictionary::new(signals.view()).unwrap();
    let codes = dictionary.encode(signals.view(), &PursuitConfig::omp(1).unwrap()).unwrap();
    assert_cancellable(8, |cancellation| {
        adapt_atoms(dictionary.atoms(), signals.view(), &codes, 0, cancellation)
    });
}

#[test]
fn verification_is_cancellable_within_one_code() {
    let mut generator = DataGenerator::new(0);
    let dictionary = Dictionary::new(generator.generate_matrix::<f64>(2048, 512).view()).unwrap();
    let signal = generator.generate_matrix::<f64>(1, 512);
    let config = PursuitConfig::omp(300).unwrap();
    let codes = dictionary.encode(signal.view(), &config).unwrap();
    let verifier = CodeVerifier::new(dictionary.atoms(), config);
    assert_cancellable(4, |cancellation| {
        verifier.verify_code(signal.row(0), codes.get(0), cancellation)
    });
}
