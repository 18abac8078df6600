//! Runs a job on ciphertext and on plaintext, and compares the results.

use std::cell::Cell;
use std::sync::Arc;

use serde::Serialize;
use shared::Cancellation;
use shared::learn::{Method, Trainer, TrainingConfig};
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::pursuit::Codes;
use signals::Input;

use crate::Result;
use crate::agent::Agent;
use crate::backend::remote::encryption::{EncryptionPipeline, count_sampled_rows};
use crate::crypto::Key;
use crate::learning::LearnOptions;
use crate::model::Model;
use crate::progress::{Observer, Progress};

/// The methods that the paper compares, in the order of the report.
pub const METHODS: [Method; 2] = [Method::Ksvd, Method::Mod];

/// Derives a reproducible key from `role` and `seed`. The key is not secret.
pub fn derive_experiment_key(role: &str, seed: u64) -> Key {
    let key_material = format!("{role} {seed}");
    Key::from_bytes(blake3::derive_key("sparseveil paper experiments", key_material.as_bytes()))
}

pub struct ExperimentRunner {
    pub agent: Agent,
    observer: Arc<dyn Observer>,
    finished_count: Cell<u64>,
    experiment_count: u64,
}

/// An observer that forwards cancellation checks and discards the progress events of individual
/// jobs.
struct CancellationOnlyObserver(Arc<dyn Observer>);

impl Observer for CancellationOnlyObserver {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

impl ExperimentRunner {
    pub fn new(observer: Arc<dyn Observer>, experiment_count: usize) -> Result<Self> {
        let agent = Agent::start_embedded_with_observer(
            None,
            Arc::new(CancellationOnlyObserver(observer.clone())),
        )?;
        Ok(Self {
            agent,
            observer,
            finished_count: Cell::new(0),
            experiment_count: experiment_count as u64,
        })
    }

    pub fn report_experiment_completed(&self) {
        self.finished_count.update(|finished| finished + 1);
        self.observer.report_progress(Progress::Experiments {
            completed: self.finished_count.get(),
            total: self.experiment_count,
        });
    }

    /// Repeats the training of `model` without the rotation, and calls `on_iteration` with the
    /// atoms after each iteration.
    pub fn train_plaintext_dictionary<T: Real>(
        &self,
        model: &Model,
        inputs: &[Input],
        options: &LearnOptions,
        mut on_iteration: impl FnMut(MatrixRef<T>) -> Result<()>,
    ) -> Result<Trainer<T>> {
        let cancellation = &self.agent;
        let signals =
            collect_shuffled_signals::<T>(model, inputs, options.sample_fraction, cancellation)?;
        let initial_atoms = options.initial_atoms.as_ref().map(|atoms| atoms.view().cast::<T>());
        let config = TrainingConfig::new(*model.settings())?;
        let initial_atoms = initial_atoms.as_ref().map(Matrix::view);
        let mut trainer = Trainer::new_cancellable(config, &signals, initial_atoms, cancellation)?;
        while trainer.get_stop_reason().is_none() {
            trainer.run_iteration(&signals, cancellation)?;
            on_iteration(trainer.atoms())?;
        }
        Ok(trainer)
    }
}

/// Returns the server's training signals, with the same order and signs but without the rotation.
fn collect_shuffled_signals<T: Real>(
    model: &Model,
    inputs: &[Input],
    fraction: f64,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<T>> {
    let mut pipeline = EncryptionPipeline::<T>::new(inputs, model.transform(), cancellation)?;
    let mut signals = Matrix::zeros(0, model.transform().get_signal_length());
    for partition in 0..pipeline.partitioning().partition_count() {
        cancellation.check_cancelled()?;
        let end = pipeline.partitioning().get_partition_range(partition).end;
        let (rows, digest) = pipeline.read_partition(partition)?;
        let offset = signals.values().len();
        signals.resize_rows(count_sampled_rows(end, fraction));
        let shuffle = model.0.cipher.derive_shuffle(partition, digest, rows.row_count() as u32);
        shuffle.gather_rows(rows, 0, &mut signals.values_mut()[offset..]);
    }
    Ok(signals)
}

/// The differences in atoms and supports between training on ciphertext and on plaintext.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct AgreementMetrics {
    /// The maximum absolute difference over all entries of all atoms, after decryption.
    #[serde(rename = "atom_difference")]
    pub max_atom_difference: f64,
    /// The number of pairs of codes that were compared.
    #[serde(rename = "supports_compared")]
    pub compared_support_count: usize,
    /// The number of compared pairs of codes whose supports differ.
    #[serde(rename = "supports_differing")]
    pub differing_support_count: usize,
}

impl AgreementMetrics {
    pub(super) fn record_atom_differences<T: Real>(
        &mut self,
        secure: MatrixRef<f64>,
        plain: MatrixRef<T>,
    ) {
        let differences =
            secure.values().iter().zip(plain.values()).map(|(a, b)| (a - b.to_f64()).abs());
        self.max_atom_difference = differences.fold(self.max_atom_difference, f64::max);
    }

    pub(super) fn record_support_differences<T: Real>(
        &mut self,
        secure: &Codes<T>,
        plain: &Codes<T>,
    ) {
        let pairs = secure.iter().zip(plain.iter());
        self.compared_support_count += secure.len();
        self.differing_support_count += pairs.filter(|(a, b)| a.support != b.support).count();
    }
}
