//! Microbenchmarks of the solvers' kernels: `cargo bench -p sparseveil-shared [FILTER]`.
//!
//! The benchmarks use all cores, unless `RAYON_NUM_THREADS` is set.

use divan::Bencher;
use divan::counter::ItemsCount;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::linalg::{PackedMatrix, compute_gram_matrix};
use shared::{Dictionary, Matrix, NEVER_CANCELLED, PursuitConfig, Real, Settings, Trainer};

/// The global allocator that the server uses. With glibc's allocator, page faults can triple the
/// duration of a short call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIGNAL_COUNT: usize = 4096;
const SPARSITY: usize = 5;
const SHAPES: [DictionaryShape; 2] = [
    DictionaryShape { atom_count: 256, signal_length: 64 },
    DictionaryShape { atom_count: 2048, signal_length: 512 },
];

#[derive(Clone, Copy, Debug)]
struct DictionaryShape {
    atom_count: usize,
    signal_length: usize,
}

fn main() {
    divan::main();
}

/// Returns atoms and signals with uniformly random values.
fn generate_inputs<T: Real>(shape: DictionaryShape) -> [Matrix<T>; 2] {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    [shape.atom_count, SIGNAL_COUNT].map(|row_count| {
        Matrix::from_fn(row_count, shape.signal_length, |_, _| {
            T::from_f64(rng.random_range(-1.0..1.0))
        })
    })
}

#[divan::bench(types = [f32, f64], args = SHAPES)]
fn measure_packed_product<T: Real>(bencher: Bencher, shape: DictionaryShape) {
    let [atoms, signals] = generate_inputs::<T>(shape);
    let packed = PackedMatrix::new(atoms.view());
    bencher
        .counter(ItemsCount::new(SIGNAL_COUNT))
        .bench(|| packed.compute_products_parallel(signals.view(), NEVER_CANCELLED).unwrap());
}

#[divan::bench(types = [f32, f64], args = SHAPES)]
fn measure_gram_matrix<T: Real>(bencher: Bencher, shape: DictionaryShape) {
    let [atoms, _] = generate_inputs::<T>(shape);
    let packed = PackedMatrix::new(atoms.view());
    // `stride` adds one cache line per row, as the solvers do to avoid cache set conflicts.
    let stride = shape.atom_count + 64 / size_of::<T>();
    bencher.bench(|| compute_gram_matrix(atoms.view(), &packed, stride, NEVER_CANCELLED).unwrap());
}

/// Measures encoding time. An untimed first call caches the Gram matrix.
fn measure_encoding<T: Real>(bencher: Bencher, shape: DictionaryShape, config: PursuitConfig) {
    let [atoms, signals] = generate_inputs::<T>(shape);
    let dictionary = Dictionary::new(atoms.view()).unwrap();
    let encode = || dictionary.encode(signals.view(), &config).unwrap();
    encode();
    bencher.counter(ItemsCount::new(SIGNAL_COUNT)).bench(encode);
}

#[divan::bench(types = [f32, f64], args = SHAPES)]
fn measure_encode_omp<T: Real>(bencher: Bencher, shape: DictionaryShape) {
    measure_encoding::<T>(bencher, shape, PursuitConfig::omp(SPARSITY).unwrap());
}

#[divan::bench(types = [f32, f64], args = SHAPES)]
fn measure_encode_ormp<T: Real>(bencher: Bencher, shape: DictionaryShape) {
    measure_encoding::<T>(bencher, shape, PursuitConfig::ormp(SPARSITY).unwrap());
}

#[divan::bench(types = [f32, f64], args = SHAPES, max_time = 5)]
fn measure_encode_lasso<T: Real>(bencher: Bencher, shape: DictionaryShape) {
    // About 2 % of the correlations exceed `alpha` = 1.35: their standard deviation is 1/√3.
    measure_encoding::<T>(bencher, shape, PursuitConfig::lasso(1.35).unwrap());
}

#[divan::bench(types = [f32, f64], args = SHAPES, max_time = 5)]
fn measure_ksvd_iteration<T: Real>(bencher: Bencher, shape: DictionaryShape) {
    let [atoms, signals] = generate_inputs::<T>(shape);
    let settings = Settings { atoms: shape.atom_count, sparsity: SPARSITY, ..Settings::default() };
    let config = settings.try_into().unwrap();
    bencher
        .counter(ItemsCount::new(SIGNAL_COUNT))
        .with_inputs(|| Trainer::new(config, &signals, Some(atoms.view())).unwrap())
        .bench_local_refs(|trainer| trainer.run_iteration(&signals, NEVER_CANCELLED).unwrap());
}
