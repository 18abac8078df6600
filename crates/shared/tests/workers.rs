//! Compares distributed training on in-process workers with local training.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::learn::{
    Executor, IterationStats, Method, Settings, ShardingPlan, Trainer, TrainingConfig,
    WorkerCapacity, WorkerReply, WorkerRequest, WorkerState, WorkerTransport, train_dictionary,
};
use shared::linalg::{Matrix, Precision, Real};
use shared::{Error, NEVER_CANCELLED, Result};

const ATOM_COUNT: usize = 12;
const METHODS: [Method; 4] = [Method::Ksvd, Method::Mod, Method::ApproxKsvd, Method::Online];

struct InProcessCluster<T> {
    sharding_plan: ShardingPlan,
    /// The `WorkerState` and the signal shard of each worker.
    workers: Mutex<Vec<(WorkerState<T>, Matrix<T>)>>,
    request_count: AtomicUsize,
    /// The index of the first request that fails, which simulates the loss of a worker.
    failing_request_index: usize,
}

impl<T: Real> InProcessCluster<T> {
    fn new(config: TrainingConfig, signals: &Matrix<T>, thread_counts: &[usize]) -> Self {
        let signal_length = signals.column_count();
        let unsharded = ShardingPlan::new(config, signals.row_count(), signal_length, T::PRECISION);
        let capacities: Vec<_> =
            thread_counts.iter().copied().map(make_unlimited_capacity).collect();
        let (plan, selected) = unsharded.assign_workers(&capacities).unwrap();
        assert_eq!(selected.len(), thread_counts.len());
        let create_worker = |index| {
            let values = plan.iter_worker_rows(index).flat_map(|row| signals.row(row)).copied();
            (WorkerState::new(&plan, index), Matrix::new(values.collect(), signal_length).unwrap())
        };
        Self {
            workers: Mutex::new((0..plan.worker_count()).map(create_worker).collect()),
            sharding_plan: plan,
            request_count: AtomicUsize::new(0),
            failing_request_index: usize::MAX,
        }
    }

    fn run_iteration(&self, trainer: &mut Trainer<T>, signals: &Matrix<T>) -> Result<()> {
        trainer.run_iteration_on(Executor::Distributed(self), signals, NEVER_CANCELLED).map(drop)
    }
}

impl<T: Real> WorkerTransport for InProcessCluster<T> {
    fn sharding_plan(&self) -> &ShardingPlan {
        &self.sharding_plan
    }

    fn broadcast_request(&self, request: WorkerRequest) -> Result<Vec<WorkerReply>> {
        if self.request_count.fetch_add(1, Relaxed) >= self.failing_request_index {
            return Err(Error::Cancelled);
        }
        let mut workers = self.workers.lock().unwrap();
        workers
            .iter_mut()
            .map(|(state, shard)| state.handle_request(&request, shard, NEVER_CANCELLED))
            .collect()
    }
}

fn make_unlimited_capacity(thread_count: usize) -> WorkerCapacity {
    WorkerCapacity { thread_count, memory_bytes: u64::MAX, disk_bytes: u64::MAX }
}

fn make_training_config(method: Method) -> TrainingConfig {
    let settings =
        Settings { method, atoms: ATOM_COUNT, sparsity: 2, iterations: 2, ..Settings::default() };
    TrainingConfig::new(settings).unwrap()
}

/// Returns a matrix of uniform noise in [-1, 1) whose last column is zero.
fn generate_noise<T: Real>(row_count: usize, signal_length: usize, seed: u64) -> Matrix<T> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Matrix::from_fn(row_count, signal_length, |_, column| {
        T::from_f64(if column + 1 < signal_length { rng.random_range(-1.0..1.0) } else { 0.0 })
    })
}

/// Generates initial atoms whose last atom is orthogonal to every signal, so training replaces it.
fn generate_initial_atoms<T: Real>(signal_length: usize) -> Matrix<T> {
    let mut atoms = generate_noise(ATOM_COUNT, signal_length, 2);
    atoms.row_mut(ATOM_COUNT - 1).fill(T::ZERO);
    atoms.row_mut(ATOM_COUNT - 1)[signal_length - 1] = T::ONE;
    atoms
}

fn collect_training_results<T: Real>(
    trainer: &Trainer<T>,
    executor: Executor,
    signals: &Matrix<T>,
) -> (Matrix<f64>, Vec<IterationStats>, Vec<f64>) {
    let mut norms = vec![f64::NAN; signals.row_count()];
    let mut store_norms = |first_row: usize, block: &[f64]| {
        norms[first_row..][..block.len()].copy_from_slice(block);
        Ok(())
    };
    trainer.compute_residual_norms(executor, signals, NEVER_CANCELLED, &mut store_norms).unwrap();
    (trainer.atoms().cast(), trainer.history().to_vec(), norms)
}

fn assert_distributed_matches_local<T: Real>(
    method: Method,
    signal_count: usize,
    signal_length: usize,
) {
    let config = make_training_config(method);
    let signals = generate_noise::<T>(signal_count, signal_length, 1);
    let initial_atoms = generate_initial_atoms(signal_length);
    let local = train_dictionary(config, &signals, Some(initial_atoms.view())).unwrap();
    assert!(local.history()[0].replaced > 0);
    let expected = collect_training_results(&local, Executor::Local, &signals);
    for thread_counts in [&[1][..], &[1, 1, 1], &[1, 4, 2]] {
        let cluster = InProcessCluster::new(config, &signals, thread_counts);
        let mut trainer = Trainer::new(config, &signals, Some(initial_atoms.view())).unwrap();
        while trainer.get_stop_reason().is_none() {
            cluster.run_iteration(&mut trainer, &signals).unwrap();
        }
        let actual = collect_training_results(&trainer, Executor::Distributed(&cluster), &signals);
        assert!(actual == expected, "{method:?} in {} on {thread_counts:?}", T::PRECISION);
    }
}

#[test]
fn distributed_training_matches_local_for_every_method() {
    for method in METHODS {
        assert_distributed_matches_local::<f64>(method, 40_001, 7);
    }
    // 150,001 signals form 19 blocks, so the parts have unequal block counts.
    for method in [Method::Ksvd, Method::Mod] {
        assert_distributed_matches_local::<f32>(method, 150_001, 7);
    }
}

#[test]
fn distributed_ksvd_matches_local_above_max_scatter_length() {
    assert_distributed_matches_local::<f32>(Method::Ksvd, 33_001, 257);
}

#[test]
fn failed_iteration_is_retryable_on_other_workers() {
    let config = make_training_config(Method::Ksvd);
    let signals = generate_noise::<f64>(20_001, 7, 1);
    let create_cluster = |thread_counts| InProcessCluster::new(config, &signals, thread_counts);
    let mut trainer = Trainer::new(config, &signals, None).unwrap();
    create_cluster(&[1, 1, 1]).run_iteration(&mut trainer, &signals).unwrap();
    for failing_request_index in [0, 1, ATOM_COUNT / 2, ATOM_COUNT + 1] {
        let cluster = InProcessCluster { failing_request_index, ..create_cluster(&[1, 1, 1]) };
        assert_eq!(cluster.run_iteration(&mut trainer, &signals), Err(Error::Cancelled));
    }
    create_cluster(&[1, 1]).run_iteration(&mut trainer, &signals).unwrap();
    let local = train_dictionary(config, &signals, None).unwrap();
    assert_eq!((trainer.atoms(), trainer.history()), (local.atoms(), local.history()));
}

#[test]
fn iteration_sends_expected_request_count_per_method() {
    let signals = generate_noise::<f32>(20_480, 7, 1);
    let expected_counts = [ATOM_COUNT + 2, 1, ATOM_COUNT + 2, 20_480 / 256];
    for (method, expected_count) in METHODS.into_iter().zip(expected_counts) {
        let config = make_training_config(method);
        let cluster = InProcessCluster::new(config, &signals, &[1, 1]);
        let mut trainer = Trainer::new(config, &signals, None).unwrap();
        cluster.run_iteration(&mut trainer, &signals).unwrap();
        assert_eq!(cluster.request_count.into_inner(), expected_count, "{method:?}");
    }
}

#[test]
fn sharding_respects_capacity_and_bounds_coordinator_memory() {
    let config = TrainingConfig::new(Settings::default()).unwrap();
    let create_plan = |signal_count| ShardingPlan::new(config, signal_count, 64, Precision::F32);
    // Returns the size of each selected worker's shard, in units of 2²⁰ rows.
    let get_shard_sizes = |capacities: &[WorkerCapacity]| -> Option<Vec<usize>> {
        let (plan, selected) = create_plan(1 << 24).assign_workers(capacities)?;
        for (worker, &index) in selected.iter().enumerate() {
            let WorkerCapacity { thread_count, memory_bytes, .. } = capacities[index];
            assert!(plan.estimate_worker_memory(worker, thread_count) <= memory_bytes);
        }
        let workers = 0..plan.worker_count();
        Some(workers.map(|worker| plan.iter_worker_rows(worker).len() >> 20).collect())
    };
    let unlimited = make_unlimited_capacity(1);
    let without_disk = WorkerCapacity { disk_bytes: 0, ..make_unlimited_capacity(8) };
    let with_memory_gib = |gib: u64| WorkerCapacity { memory_bytes: gib << 30, ..unlimited };
    assert_eq!(get_shard_sizes(&[unlimited, make_unlimited_capacity(3)]), Some(vec![4, 12]));
    assert_eq!(get_shard_sizes(&[with_memory_gib(1), unlimited]), Some(vec![3, 13]));
    assert_eq!(get_shard_sizes(&[without_disk, unlimited]), Some(vec![16]));
    assert_eq!(get_shard_sizes(&[with_memory_gib(2); 2]), None);
    assert_eq!(get_shard_sizes(&[with_memory_gib(2); 4]), Some(vec![4; 4]));
    assert_eq!(get_shard_sizes(&[]), None);

    let get_coordinator_bytes = |signal_count| {
        let capacities = [make_unlimited_capacity(16); 64];
        let (plan, _) = create_plan(signal_count).assign_workers(&capacities).unwrap();
        plan.estimate_coordinator_memory(16)
    };
    assert_eq!(get_coordinator_bytes(1_000_000_000), get_coordinator_bytes(10_000_000));
}
