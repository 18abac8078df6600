//! Property tests of dictionary learning on seeded random input.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use shared::learn::{
    Executor, Method, Settings, SignalSource, StopReason, Trainer, TrainingConfig,
    estimate_training_memory, train_dictionary,
};
use shared::linalg::{Matrix, MatrixRef, Precision, Real};
use shared::pursuit::{compute_residual_norms, synthesize};
use shared::{Error, NEVER_CANCELLED, Result};

use crate::data::*;
use crate::{reference, run_in_both_precisions};

#[test]
pub fn updates_match_reference_implementation() {
    // In the third shape, K-SVD's error matrix E has fewer rows than columns. The fourth shape has
    // several blocks of signals. The fifth shape covers every kernel width, and its residuals fill
    // a huge page.
    let shapes =
        [(200, 6, 9, 2), (300, 17, 35, 4), (60, 40, 12, 3), (8300, 5, 6, 2), (2000, 107, 5, 2)];
    for (seed, (signal_count, length, atom_count, sparsity)) in (0..).zip(shapes) {
        let mut generator = DataGenerator::new(seed);
        let initial_atoms = generator.generate_atoms(atom_count, length);
        let signals = generator.generate_matrix::<f64>(signal_count, length);
        for method in [Method::Ksvd, Method::ApproxKsvd, Method::Mod] {
            let config = make_training_config(method, atom_count, sparsity, 3);
            let mut trainer = Trainer::new(config, &signals, Some(initial_atoms.view())).unwrap();
            let mut expected = convert_to_dmatrix(initial_atoms.view());
            let dense_signals = convert_to_dmatrix(signals.view());
            for _ in 0..3 {
                let stats = trainer.run_iteration(&signals, NEVER_CANCELLED).unwrap();
                let codes =
                    reference::compute_codes(&expected, &dense_signals, config.pursuit_config());
                let rms = reference::update_atoms(method, &mut expected, &dense_signals, codes);
                assert_eq!(stats.replaced, 0);
                assert!((stats.rms - rms).abs() < 1e-11, "{method:?}, seed {seed}");
                let difference =
                    compute_max_difference(&convert_to_dmatrix(trainer.atoms()), &expected);
                assert!(difference < 1e-10, "{method:?}, seed {seed}");
            }

            // Some atom scores tie in f32, so the reference update uses the solver's f32 codes.
            let initial_atoms = initial_atoms.view().cast::<f32>();
            let signals = signals.view().cast::<f32>();
            let mut trainer = Trainer::new(config, &signals, Some(initial_atoms.view())).unwrap();
            trainer.run_iteration(&signals, NEVER_CANCELLED).unwrap();
            let codes = encode_signals(&initial_atoms, &signals, config.pursuit_config());
            let codes =
                convert_to_dmatrix(synthesize(build_identity(atom_count).view(), &codes).view());
            let mut expected = convert_to_dmatrix(initial_atoms.view());
            reference::update_atoms(method, &mut expected, &dense_signals, codes);
            let difference =
                compute_max_difference(&convert_to_dmatrix(trainer.atoms()), &expected);
            assert!(difference < 1e-4, "{method:?}, seed {seed}");
        }
    }
}

#[test]
fn training_recovers_ground_truth_atoms() {
    for method in METHODS {
        let mut recovered_count = 0;
        for seed in 0..5 {
            let mut generator = DataGenerator::new(seed);
            let atoms = generator.generate_atoms(60, 30);
            let signals = generator.generate_sparse_signals(&atoms, 4000, 4).view().cast::<f32>();
            let trainer =
                train_dictionary(make_training_config(method, 60, 4, 50), &signals, None).unwrap();
            let cosines =
                convert_to_dmatrix(atoms.view()) * convert_to_dmatrix(trainer.atoms()).transpose();
            recovered_count += cosines.row_iter().filter(|row| row.amax() > 0.99).count();
        }
        assert!(recovered_count >= 285, "{method:?} recovered {recovered_count} of 300");
    }
}

#[test]
fn training_is_independent_of_thread_count() {
    fn assert_thread_count_invariance<T: Real>() {
        let signals = DataGenerator::new(1).generate_photo_patches(17_000).view().cast::<T>();
        for method in METHODS {
            let config = make_training_config(method, 70, 3, 2);
            let train = || train_dictionary(config, &signals, None).unwrap().to_checkpoint();
            assert!(run_with_threads(1, train) == run_with_threads(3, train), "{method:?}");
        }
    }
    run_in_both_precisions!(assert_thread_count_invariance);
}

#[test]
fn training_is_scale_invariant() {
    fn assert_scale_invariance<T: Real>(scales: &[f64]) {
        let signals = DataGenerator::new(2).generate_matrix::<f64>(300, 12);
        for method in METHODS {
            let config = make_training_config(method, 20, 3, 3);
            let train = |scale| train_dictionary(config, &scale_matrix::<T>(&signals, scale), None);
            let unscaled = train(1.0).unwrap();
            let expected = convert_to_dmatrix(unscaled.atoms());
            for &scale in scales {
                let trainer = train(scale).unwrap();
                let difference =
                    compute_max_difference(&convert_to_dmatrix(trainer.atoms()), &expected);
                assert!(difference < 1000.0 * T::EPSILON, "{method:?} at {scale}: {difference}");
                let rms_ratio = trainer.history()[2].rms / scale / unscaled.history()[2].rms;
                assert!((rms_ratio - 1.0).abs() < 1e-5);
            }
        }
    }
    assert_scale_invariance::<f32>(&[1e-30, 1e-20, 1e20, 1e29]);
    assert_scale_invariance::<f64>(&[1e-280, 1e-20, 1e20, 1e280]);
}

#[test]
fn resumed_or_cancelled_training_matches_uninterrupted_run() {
    fn assert_resumed_training_matches<T: Real>() {
        let signals = DataGenerator::new(3).generate_photo_patches(700).view().cast::<T>();
        for method in METHODS {
            let [short, full] = [2, 4].map(|count| make_training_config(method, 40, 3, count));
            let checkpoint = train_dictionary(short, &signals, None).unwrap().to_checkpoint();
            let mut resumed = Trainer::<T>::from_checkpoint(full, 64, &checkpoint).unwrap();
            let poll_count = AtomicUsize::new(0);
            let result =
                resumed.run_iteration(&signals, &|| poll_count.fetch_add(1, Ordering::Relaxed) > 0);
            assert_eq!(result, Err(Error::Cancelled));
            while resumed.get_stop_reason().is_none() {
                resumed.run_iteration(&signals, NEVER_CANCELLED).unwrap();
            }
            let expected = train_dictionary(full, &signals, None).unwrap();
            assert_eq!(resumed.atoms(), expected.atoms());
            assert_eq!(resumed.history(), expected.history());
        }
    }
    run_in_both_precisions!(assert_resumed_training_matches);
}

#[test]
fn resume_rejects_corrupted_or_mismatched_checkpoint() {
    let config = make_training_config(Method::Online, 4, 2, 1);
    let other_config = make_training_config(Method::Online, 4, 3, 1);
    let signals = DataGenerator::new(4).generate_matrix::<f32>(30, 5);
    let bytes = train_dictionary(config, &signals, None).unwrap().to_checkpoint();
    let get_error = |config, length, bytes: &[u8]| {
        Trainer::<f32>::from_checkpoint(config, length, bytes).err().unwrap().to_string()
    };
    for index in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[index] ^= 1;
        assert!(get_error(config, 5, &flipped).contains("checkpoint is corrupted"));
        assert!(get_error(config, 5, &bytes[..index]).contains("checkpoint is corrupted"));
    }
    assert!(get_error(other_config, 5, &bytes).contains("other settings"));
    assert!(get_error(config, 6, &bytes).contains("other settings"));
    assert!(Trainer::<f64>::from_checkpoint(config, 5, &bytes).is_err());
}

#[test]
fn training_stops_at_convergence_threshold() {
    let signals = DataGenerator::new(5).generate_photo_patches(600);
    let settings = Settings { atoms: 30, convergence: Some(0.01), ..Settings::default() };
    let trainer = train_dictionary(TrainingConfig::new(settings).unwrap(), &signals, None).unwrap();
    let history = trainer.history();
    let mut changes = history.array_windows().map(|[old, new]| (new.rms / old.rms - 1.0).abs());
    assert_eq!(trainer.get_stop_reason(), Some(StopReason::Converged));
    assert_eq!(changes.position(|change| change < 0.01), Some(history.len() - 2));
}

#[test]
fn seed_determines_initial_atoms() {
    let signals = DataGenerator::new(6).generate_matrix::<f32>(100, 8);
    let sample_atoms = |seed| {
        let settings = Settings { atoms: 10, iterations: 0, seed, ..Settings::default() };
        let config = TrainingConfig::new(settings).unwrap();
        train_dictionary(config, &signals, None).unwrap().atoms().cast::<f32>()
    };
    assert_eq!(sample_atoms(1), sample_atoms(1));
    assert_ne!(sample_atoms(1), sample_atoms(2));
}

#[test]
fn residual_norms_match_reencoding() {
    let signals = DataGenerator::new(7).generate_matrix::<f32>(9000, 6);
    let config = make_training_config(Method::Mod, 9, 2, 1);
    let trainer = train_dictionary(config, &signals, None).unwrap();
    let mut norms = Vec::new();
    let mut store_norms = |_, block: &[f64]| {
        norms.extend_from_slice(block);
        Ok(())
    };
    trainer
        .compute_residual_norms(Executor::Local, &signals, NEVER_CANCELLED, &mut store_norms)
        .unwrap();
    let codes = encode_signals(&trainer.atoms().cast(), &signals, config.pursuit_config());
    assert_eq!(norms, compute_residual_norms(trainer.atoms(), signals.view(), &codes));
}

/// A source that panics on a read of over 8,192 rows, and fails after `remaining_read_count` reads.
struct FailingSignalSource {
    signals: Matrix<f32>,
    remaining_read_count: AtomicUsize,
}

impl SignalSource<f32> for FailingSignalSource {
    fn signal_count(&self) -> usize {
        self.signals.row_count()
    }

    fn signal_length(&self) -> usize {
        self.signals.column_count()
    }

    fn visit_rows(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(MatrixRef<f32>) -> Result<()>,
    ) -> Result<()> {
        assert!(rows.len() <= 8192);
        if self.remaining_read_count.fetch_sub(1, Ordering::Relaxed) == 0 {
            return Err(Error::Storage("unreadable".into()));
        }
        self.signals.visit_rows(rows, visit)
    }
}

#[test]
fn training_reads_bounded_blocks_and_propagates_read_errors() {
    for method in METHODS {
        let source = FailingSignalSource {
            signals: DataGenerator::new(8).generate_matrix(40_000, 4),
            remaining_read_count: usize::MAX.into(),
        };
        let mut trainer =
            train_dictionary(make_training_config(method, 6, 2, 1), &source, None).unwrap();
        source.remaining_read_count.store(2, Ordering::Relaxed);
        let result = trainer.run_iteration(&source, NEVER_CANCELLED);
        assert_eq!(result, Err(Error::Storage("unreadable".into())));
    }
}

#[test]
fn memory_estimate_grows_with_signal_count_only_for_ksvd() {
    let estimate_bytes = |method, signal_count| {
        let config = make_training_config(method, 256, 5, 1);
        estimate_training_memory(config, signal_count, 64, Precision::F32, 2)
    };
    // MOD holds a partial sum for each level of its reduction tree, whose depth is maximal by 10⁷
    // signals.
    for (method, signal_count) in [(Method::Mod, 10_000_000), (Method::Online, 100_000)] {
        assert_eq!(estimate_bytes(method, signal_count), estimate_bytes(method, usize::MAX));
        assert!(estimate_bytes(method, usize::MAX) < 64 << 20);
    }
    assert!((2_560_000_000..4_000_000_000).contains(&estimate_bytes(Method::Ksvd, 10_000_000)));
    let config = make_training_config(Method::Ksvd, 65_535, usize::MAX, 1);
    let saturated = estimate_training_memory(config, usize::MAX, usize::MAX, Precision::F64, 2);
    assert_eq!(saturated, u64::MAX);
}
