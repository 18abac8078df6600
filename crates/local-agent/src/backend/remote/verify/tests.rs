//! Tests `verify_dictionary` on the output of `train_dictionary`, with a seeded RNG.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use shared::NEVER_CANCELLED;
use shared::learn::{Method, Settings, TrainingConfig, train_dictionary};
use shared::linalg::{Matrix, Real, compute_norm};
use shared::protocol::JobSpec;
use shared::pursuit::{Codes, Dictionary, PursuitAlgorithm, compute_residual_norms, synthesize};
use signals::SignalTransform;

use super::{ReportedTrainingResult, verify_dictionary};
use crate::crypto::{Digest, EncryptedMatrix, Salt};
use crate::storage::verification_sample::PrioritySampler;
use crate::storage::{ModelParameters, SealedJobMetadata};
use crate::{Key, Result};

const METHODS: [Method; 4] = [Method::Ksvd, Method::Mod, Method::ApproxKsvd, Method::Online];

struct TestJob<T> {
    signals: Matrix<T>,
    initial_atoms: Option<Matrix<T>>,
    settings: Settings,
}

impl<T: Real> TestJob<T> {
    fn train_atoms(&self, iterations: usize) -> shared::Result<Matrix<T>> {
        let config = TrainingConfig::new(Settings { iterations, ..self.settings })?;
        let initial_atoms = self.initial_atoms.as_ref().map(Matrix::view);
        Ok(train_dictionary(config, &self.signals, initial_atoms)?.atoms().cast())
    }

    /// Verifies `atoms` with residual norms multiplied by `factor`. Returns the ratio of the
    /// accepted error to the true error.
    fn verify_atoms(&self, atoms: &Matrix<T>, factor: f64, rng: &mut ChaCha20Rng) -> Result<f64> {
        let config = TrainingConfig::new(self.settings)?;
        let signal_length = self.signals.column_count();
        let signal_count = self.signals.row_count() as u64;
        let spec = JobSpec::new(
            T::PRECISION,
            signal_length,
            signal_count,
            config,
            self.initial_atoms.is_some(),
            false,
        )?;
        let mut sampler = PrioritySampler::new(spec, ChaCha20Rng::from_seed(rng.random()));
        for rows in self.initial_atoms.iter().chain([&self.signals]) {
            let bytes = bytemuck::cast_slice(rows.values());
            sampler.add_chunk(&EncryptedMatrix::<T>::deserialize_rows(bytes, signal_length)?);
        }
        let parameters = ModelParameters {
            salt: Salt::new(&Key::from_bytes([0; 32]), Digest::from_values(&[0_u8]), None),
            transform: SignalTransform::Rows { signal_length },
            precision: T::PRECISION,
            settings: self.settings,
            inputs: Default::default(),
        };
        let metadata = SealedJobMetadata {
            job_id: String::new(),
            parameters,
            signal_count,
            sample: sampler.finish(NEVER_CANCELLED)?,
        };

        let codes =
            Dictionary::new(atoms.view())?.encode(self.signals.view(), &config.pursuit_config())?;
        let norms = compute_residual_norms(atoms.view(), self.signals.view(), &codes);
        let sampled_norms = metadata
            .sample
            .iter_signal_indices()
            .map(|index| factor * norms[index as usize])
            .collect();
        let reported = ReportedTrainingResult {
            atoms: atoms.view(),
            sampled_norms,
            total_norm: factor * compute_norm(&norms),
        };
        Ok(verify_dictionary(&metadata, &reported, rng, NEVER_CANCELLED)? / compute_norm(&norms))
    }
}

fn generate_noise(row_count: usize, signal_length: usize, rng: &mut ChaCha20Rng) -> Matrix<f64> {
    Matrix::from_fn(row_count, signal_length, |_, _| rng.random_range(-1.0..1.0))
}

fn generate_sparse_signals(
    atoms: &Matrix<f64>,
    row_count: usize,
    sparsity: usize,
    rng: &mut ChaCha20Rng,
) -> Matrix<f64> {
    let mut codes = Codes::default();
    for _ in 0..row_count {
        let mut draw_entry =
            |_| (rng.random_range(0..atoms.row_count() as u16), rng.random_range(-1.0..1.0));
        codes.push((0..sparsity).map(&mut draw_entry));
    }
    synthesize(atoms.view(), &codes)
}

/// Returns random patches of a photograph, with their means subtracted.
fn sample_patches(row_count: usize, patch_size: usize, rng: &mut ChaCha20Rng) -> Matrix<f64> {
    static IMAGE: std::sync::LazyLock<image::GrayImage> = std::sync::LazyLock::new(|| {
        image::load_from_memory(include_bytes!("../../../../assets/camera.png")).unwrap().to_luma8()
    });
    let mut patches = Matrix::zeros(row_count, patch_size * patch_size);
    for patch in patches.iter_rows_mut() {
        let [x, y] = [(); 2].map(|()| rng.random_range(0..500));
        for (index, value) in patch.iter_mut().enumerate() {
            *value = IMAGE[((x + index % patch_size) as u32, (y + index / patch_size) as u32)].0[0]
                .into();
        }
        let mean = patch.iter().sum::<f64>() / patch.len() as f64;
        patch.iter_mut().for_each(|value| *value -= mean);
    }
    patches
}

/// Returns a small job on data for which training improves little or is unstable.
fn generate_edge_case_job<T: Real>(rng: &mut ChaCha20Rng) -> TestJob<T> {
    let patch_size = rng.random_range(2..7);
    let atom_count = [1, 4, 16, 16, 20, 32, 64][rng.random_range(0..7)];
    let signal_length = patch_size * patch_size;
    let sparsity = rng.random_range(1..6);
    let row_count =
        atom_count + [1, atom_count, 10 * atom_count, 1000, 6000][rng.random_range(0..5)];
    let true_atoms = generate_noise(rng.random_range(1..2 * atom_count + 2), signal_length, rng);
    let mut signals = match rng.random_range(0..4) {
        0 => generate_noise(row_count, signal_length, rng),
        1 => sample_patches(row_count, patch_size, rng),
        _ => generate_sparse_signals(&true_atoms, row_count, rng.random_range(1..=sparsity), rng),
    };
    let distortion_kind = rng.random_range(0..6);
    let noise_level = [0.0, 1e-3, 0.1][rng.random_range(0..3)];
    for (row, signal) in signals.iter_rows_mut().enumerate() {
        let heavy_tail = rng.random_range(1e-4..1.0_f64).recip();
        for value in signal {
            *value += noise_level * rng.random_range(-1.0..1.0);
            *value = match distortion_kind {
                0 => *value * heavy_tail,
                1 if row % 500 > 0 => *value + 100.0,
                2 => value.round(),
                _ => *value,
            };
        }
    }
    let mut settings = Settings {
        method: METHODS[rng.random_range(0..4)],
        atoms: atom_count,
        selection: if rng.random() { PursuitAlgorithm::Omp } else { PursuitAlgorithm::Ormp },
        sparsity,
        rms: rng.random_bool(0.15).then_some(0.2),
        iterations: [1, 2, 3, 3, 3, 4, 5, 8, 20][rng.random_range(0..9)],
        convergence: rng.random_bool(0.15).then_some(0.02),
        seed: rng.random(),
        alpha: None,
    };
    if settings.method == Method::Online && rng.random_bool(0.2) {
        settings.selection = PursuitAlgorithm::Lasso;
        settings.rms = None;
        settings.alpha = Some(0.3);
    }
    let mut job = TestJob { signals: signals.view().cast(), initial_atoms: None, settings };
    job.initial_atoms = match rng.random_range(0..5) {
        0 => Some(generate_noise(atom_count, signal_length, rng).view().cast()),
        1 => job.train_atoms(10).ok(),
        _ => None,
    };
    job
}

#[test]
fn verification_accepts_correctly_trained_dictionaries() {
    fn is_false_positive<T: Real>(seed: u64) -> bool {
        let rng = &mut ChaCha20Rng::seed_from_u64(seed);
        let job = generate_edge_case_job::<T>(rng);
        // Data with too few distinct signals is rejected before verification.
        let Ok(atoms) = job.train_atoms(job.settings.iterations) else { return false };
        let result = job.verify_atoms(&atoms, 1.0, rng);
        if let Err(error) = &result {
            let shape = (job.signals.row_count(), job.signals.column_count());
            let has_initial_atoms = job.initial_atoms.is_some();
            println!("{seed}: {shape:?}, {has_initial_atoms}, {:?}: {error}", job.settings);
        }
        result.is_err()
    }
    let case_count =
        std::env::var("SPARSEVEIL_CASES").map_or(100, |case_count| case_count.parse().unwrap());
    let false_positives = (0..case_count).filter(|&seed| {
        is_false_positive::<f32>(2 * seed) | is_false_positive::<f64>(2 * seed + 1)
    });
    assert_eq!(false_positives.count(), 0);
    assert!(!is_false_positive::<f64>(1365), "poor initial atoms, sparsity 3 at signal length 4");
}

#[test]
fn verification_rejects_untrained_dictionary_with_correct_error() {
    let rng = &mut ChaCha20Rng::seed_from_u64(0);
    let true_atoms = generate_noise(60, 30, rng);
    let synthetic = Settings { atoms: 60, sparsity: 4, ..Default::default() };
    for (signals, settings) in [
        (sample_patches(819, 8, rng), Settings::default()),
        (sample_patches(4096, 8, rng), Settings::default()),
        (sample_patches(30_000, 8, rng), Settings::default()),
        (generate_sparse_signals(&true_atoms, 4000, 4, rng), synthetic),
        (generate_sparse_signals(&true_atoms, 30_000, 4, rng), synthetic),
    ] {
        let mut job =
            TestJob::<f32> { signals: signals.view().cast(), initial_atoms: None, settings };
        let mut random_atoms =
            generate_noise(settings.atoms, signals.column_count(), rng).view().cast();
        random_atoms = Dictionary::new(random_atoms.view()).unwrap().atoms().cast();
        let data_rows = job.train_atoms(0).unwrap();
        let trained_once = job.train_atoms(1).unwrap();
        let mut is_rejected = |job: &TestJob<f32>, atoms| {
            job.verify_atoms(atoms, 1.0, rng)
                .is_err_and(|error| error.to_string().contains("untrained"))
        };
        assert!(is_rejected(&job, &data_rows), "data rows of {}", signals.row_count());
        assert!(is_rejected(&job, &random_atoms), "random atoms for {}", signals.row_count());
        job.initial_atoms = Some(data_rows.clone());
        job.settings.iterations = 1;
        assert!(is_rejected(&job, &data_rows), "initial atoms for {}", signals.row_count());
        assert!(!is_rejected(&job, &trained_once));
    }
}

#[test]
fn verification_rejects_or_corrects_underreported_error() {
    let rng = &mut ChaCha20Rng::seed_from_u64(1);
    let settings = Settings { atoms: 32, iterations: 2, ..Default::default() };
    let job = TestJob { signals: sample_patches(10_000, 4, rng), initial_atoms: None, settings };
    let atoms = job.train_atoms(2).unwrap();
    assert_eq!(job.verify_atoms(&atoms, 1.0, rng).unwrap(), 1.0);
    let error = job.verify_atoms(&atoms, 0.999, rng).unwrap_err();
    assert!(error.to_string().contains("error that it reported"));

    // With duplicated atoms every selection is a tie, so no reported norm can be rejected.
    let duplicated = Matrix::from_fn(32, 16, |atom, column| atoms.row(atom / 2)[column]);
    let accepted = job.verify_atoms(&duplicated, 0.5, rng).unwrap();
    assert!((accepted - 1.0).abs() < 0.1, "{accepted}");
}
