//! The training loop. Each iteration is one pass of the method, followed by atom replacement.

use super::atom_replacement::replace_redundant_atoms;
use super::checkpoint::TrainingState;
use super::config::{Method, TrainingConfig};
use super::distributed::executor::{Executor, ReductionRunner, gather_residual_norms};
use super::distributed::sharding::ShardingPlan;
use super::distributed::worker_state::WorkerState;
use super::history::{IterationStats, StopReason};
use super::initialization::{initialize_atoms, validate_signals};
use super::online::OnlineLearner;
use super::pass::PassContext;
use super::signal_source::{SignalSource, iter_blocks};
use super::{ksvd, optimal_directions};
use crate::error::check_size;
use crate::linalg::{MatrixRef, Real, compute_unit_scale};
use crate::pursuit::{Dictionary, normalize_atoms};
use crate::{Cancellation, Error, NEVER_CANCELLED, Result};

/// Trains a dictionary one iteration at a time.
///
/// It runs on the current rayon thread pool. Its results are bit-identical for any number of
/// threads and any [`Executor`].
pub struct Trainer<T> {
    config: TrainingConfig,
    state: TrainingState<T>,
    /// The previous iteration's worker state, kept to reuse its buffers, or `None` before the first
    /// iteration, after a failed iteration, and after training stops.
    local_state: Option<WorkerState<T>>,
}

/// Trains a dictionary locally until a stopping criterion of `config` is met.
///
/// [`Trainer::new`] describes the parameters. [`Trainer::atoms`] returns the trained atoms.
pub fn train_dictionary<T: Real>(
    config: TrainingConfig,
    signals: &dyn SignalSource<T>,
    initial_atoms: Option<MatrixRef<T>>,
) -> Result<Trainer<T>> {
    let mut trainer = Trainer::new(config, signals, initial_atoms)?;
    while trainer.get_stop_reason().is_none() {
        trainer.run_iteration(signals, NEVER_CANCELLED)?;
    }
    Ok(trainer)
}

impl<T: Real> Trainer<T> {
    /// Validates `signals` and initializes the dictionary. `initial_atoms` has one atom per row; if
    /// it is `None`, the atoms are sampled from `signals`.
    pub fn new(
        config: TrainingConfig,
        signals: &dyn SignalSource<T>,
        initial_atoms: Option<MatrixRef<T>>,
    ) -> Result<Self> {
        Self::new_cancellable(config, signals, initial_atoms, NEVER_CANCELLED)
    }

    /// Like [`Self::new`], but polls `cancellation`.
    #[inline(never)]
    pub fn new_cancellable(
        config: TrainingConfig,
        signals: &dyn SignalSource<T>,
        initial_atoms: Option<MatrixRef<T>>,
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        if let Some(atoms) = initial_atoms {
            check_size("initial atom count", atoms.row_count(), config.atoms)?;
            check_size("initial atom length", atoms.column_count(), signals.signal_length())?;
        }
        let max_magnitude = validate_signals(signals, cancellation)?;
        if max_magnitude == 0.0 && (initial_atoms.is_none() || config.iterations > 0) {
            return Err(Error::NoNonzeroSignals);
        }
        let atoms = match initial_atoms {
            Some(atoms) => normalize_atoms(atoms)?,
            None => initialize_atoms(signals, config.atoms, config.seed, cancellation)?,
        };
        let scale = compute_unit_scale(max_magnitude);
        let state = TrainingState { atoms, scale, history: Vec::new(), online_learner: None };
        Ok(Self { config, state, local_state: None })
    }

    /// Resumes from the output of [`Self::to_checkpoint`]. `config` may differ from the original
    /// only in `iterations` and `convergence`.
    #[inline(never)]
    pub fn from_checkpoint(
        config: TrainingConfig,
        signal_length: usize,
        checkpoint: &[u8],
    ) -> Result<Self> {
        let state = TrainingState::from_checkpoint(&config, signal_length, checkpoint)?;
        Ok(Self { config, state, local_state: None })
    }

    /// Serializes the state from which [`Self::from_checkpoint`] resumes bit-identically.
    #[inline(never)]
    pub fn to_checkpoint(&self) -> Vec<u8> {
        self.state.to_checkpoint(&self.config)
    }

    /// Runs one iteration locally. After an error or cancellation, the trainer is unchanged.
    #[inline(never)]
    pub fn run_iteration(
        &mut self,
        signals: &dyn SignalSource<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<IterationStats> {
        self.run_iteration_on(Executor::Local, signals, cancellation)
    }

    /// Runs one iteration on `executor`, which may differ between iterations.
    #[inline(never)]
    pub fn run_iteration_on(
        &mut self,
        executor: Executor,
        signals: &dyn SignalSource<T>,
        cancellation: &dyn Cancellation,
    ) -> Result<IterationStats> {
        let signal_count = signals.signal_count();
        let signal_length = signals.signal_length();
        if signal_count == 0 {
            return Err(Error::from_parameter("signal count", 0, "at least 1"));
        }
        let pass = self.create_pass_context(signals, cancellation);
        let single_shard =
            ShardingPlan::new(self.config, signal_count, signal_length, T::PRECISION);
        let mut local_state = WorkerState::new(&single_shard, 0);
        local_state.reuse_buffers(self.local_state.take());
        let reducer = &mut ReductionRunner { executor, pass, local_state: &mut local_state };
        let unit_atoms = normalize_atoms(self.atoms())?;
        let mut online_learner = self.state.online_learner.clone();
        let mut update = match self.config.method {
            // Inside the pool, each short `rayon::join` queues a task instead of waking a thread.
            method @ (Method::Ksvd | Method::ApproxKsvd) => rayon::scope(|_| {
                ksvd::update::update_dictionary(reducer, unit_atoms.view(), method == Method::Ksvd)
            }),
            Method::Mod => optimal_directions::update_dictionary(reducer, unit_atoms.view()),
            Method::Online => online_learner
                .get_or_insert_with(|| OnlineLearner::new(self.atoms()))
                .update_dictionary(executor, pass, self.atoms()),
        }?;
        let replaced_atoms = replace_redundant_atoms(pass, &mut update)?;
        if let Some(learner) = &mut online_learner {
            replaced_atoms.iter().for_each(|&atom| learner.moments.reset_atom(atom));
        }

        let value_count = signal_count as f64 * signal_length as f64;
        let rms = (update.partial_sums.squared_error / value_count).sqrt() / pass.scale;
        let stats = IterationStats { rms, replaced: replaced_atoms.len() as u32 };
        self.state.atoms = update.atoms;
        self.state.online_learner = online_learner;
        self.state.history.push(stats);
        self.local_state = self.get_stop_reason().is_none().then_some(local_state);
        Ok(stats)
    }

    /// Returns the stopping criterion that is met, or `None` if training should continue.
    pub fn get_stop_reason(&self) -> Option<StopReason> {
        if let (Some(tolerance), [.., previous, last]) = (self.config.convergence, self.history()) {
            // The relative change of an RMS error at the level of rounding error is meaningless.
            let noise_floor = 4.0 * T::EPSILON / self.state.scale;
            if (previous.rms - last.rms).abs() < (tolerance * previous.rms).max(noise_floor) {
                return Some(StopReason::Converged);
            }
        }
        (self.history().len() >= self.config.iterations).then_some(StopReason::Iterations)
    }

    /// The statistics of each completed iteration.
    pub fn history(&self) -> &[IterationStats] {
        &self.state.history
    }

    /// The current atoms, one per row, each of unit norm.
    pub fn atoms(&self) -> MatrixRef<'_, T> {
        self.state.atoms.view()
    }

    /// Encodes `signals` with the current atoms, and calls `visit` with each block's first row
    /// index and residual norms. Blocks arrive in order only with [`Executor::Local`].
    #[inline(never)]
    pub fn compute_residual_norms(
        &self,
        executor: Executor,
        signals: &dyn SignalSource<T>,
        cancellation: &dyn Cancellation,
        visit: &mut dyn FnMut(usize, &[f64]) -> Result<()>,
    ) -> Result<()> {
        // Round-robin shards contain no contiguous blocks, so their norms are computed locally.
        if let Executor::Distributed(workers) = executor
            && !workers.sharding_plan().is_round_robin()
        {
            return gather_residual_norms(workers, normalize_atoms(self.atoms())?.view(), visit);
        }
        let dictionary = Dictionary::new(self.atoms())?;
        let pass = self.create_pass_context(signals, cancellation);
        iter_blocks(signals).try_for_each(|rows| {
            visit(rows.start, &pass.compute_residual_norms(&dictionary, rows)?)
        })
    }

    fn create_pass_context<'a>(
        &self,
        signals: &'a dyn SignalSource<T>,
        cancellation: &'a dyn Cancellation,
    ) -> PassContext<'a, T> {
        let pursuit_config = self.config.pursuit_config();
        PassContext { signals, pursuit_config, scale: self.state.scale, cancellation }
    }
}
