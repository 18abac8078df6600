//! Times the solvers on signals in memory, and prints one line of JSON for `benches/run`.
//!
//! Matrix files contain raw row-major values, as written by NumPy's `tofile`.

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use serde::de::DeserializeOwned;
use shared::learn::{Method, Settings, TrainingConfig, train_dictionary};
use shared::linalg::metrics::compute_rms;
use shared::linalg::{Matrix, Precision, Real, set_simd_level};
use shared::pursuit::{Dictionary, PursuitAlgorithm, PursuitConfig, compute_residual_norms};
use shared::with_precision;

/// The global allocator that the server uses. With glibc's allocator, page faults can triple the
/// duration of a short call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct BenchmarkArguments {
    /// The signals to encode or to train on.
    signals: PathBuf,
    /// The dictionary for encoding, or the initial atoms for training.
    atoms: PathBuf,
    /// The number of samples per row.
    #[arg(long)]
    length: usize,
    /// The value type of both files: f32 or f64.
    #[arg(long, default_value = "f32", value_parser = parse_variant::<Precision>)]
    precision: Precision,
    /// The pursuit algorithm: omp or ormp.
    #[arg(long, default_value = "omp", value_parser = parse_variant::<PursuitAlgorithm>)]
    pursuit: PursuitAlgorithm,
    /// The maximum number of atoms per signal.
    #[arg(long)]
    sparsity: Option<usize>,
    /// The RMS error per sample at which pursuit stops.
    #[arg(long)]
    rms: Option<f64>,
    /// Time training with this method instead of encoding.
    #[arg(long, value_parser = parse_variant::<Method>, requires = "sparsity")]
    method: Option<Method>,
    /// The number of training iterations.
    #[arg(long, default_value_t = 1)]
    iterations: usize,
    /// Report the fastest of this many runs.
    #[arg(long, default_value_t = 1)]
    repeats: usize,
    /// The number of threads; 0 uses one per core.
    #[arg(long, default_value_t = 0)]
    threads: usize,
    /// The instruction set, such as avx2. The default is the widest supported one.
    #[arg(long)]
    simd: Option<String>,
}

fn parse_variant<T: DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

fn main() -> Result<()> {
    let arguments = BenchmarkArguments::parse();
    if let Some(level) = &arguments.simd {
        set_simd_level(level)?;
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(arguments.threads).build()?;
    with_precision!(arguments.precision, T => run_benchmark::<T>(&arguments, &pool))
}

fn run_benchmark<T: Real>(arguments: &BenchmarkArguments, pool: &rayon::ThreadPool) -> Result<()> {
    let signals = read_matrix::<T>(&arguments.signals, arguments.length)?;
    let mut atoms = read_matrix::<T>(&arguments.atoms, arguments.length)?;
    let BenchmarkArguments { pursuit, sparsity, rms, iterations, repeats, .. } = *arguments;
    let config = PursuitConfig::from_options(pursuit, sparsity, rms, None)?;
    let encode = |atoms: &Matrix<T>| {
        pool.install(|| Dictionary::new(atoms.view())?.encode(signals.view(), &config))
    };

    let (seconds, codes) = if let (Some(method), Some(sparsity)) = (arguments.method, sparsity) {
        let atom_count = atoms.row_count();
        let defaults = Settings::default();
        let settings = Settings {
            method,
            atoms: atom_count,
            selection: pursuit,
            sparsity,
            rms,
            iterations,
            ..defaults
        };
        let training_config = TrainingConfig::new(settings)?;
        let train =
            || pool.install(|| train_dictionary(training_config, &signals, Some(atoms.view())));
        let (seconds, trainer) = measure_min_duration(repeats, train)?;
        atoms = trainer.atoms().cast();
        (seconds, encode(&atoms)?)
    } else {
        measure_min_duration(repeats, || encode(&atoms))?
    };

    let norms =
        compute_residual_norms(Dictionary::new(atoms.view())?.atoms(), signals.view(), &codes);
    let squared_error: f64 = norms.iter().map(|norm| norm * norm).sum();
    let report = serde_json::json!({
        "seconds": seconds,
        "rms": compute_rms(squared_error, signals.values().len() as f64),
        "support": codes.supports().len() as f64 / codes.len() as f64,
    });
    println!("{report}");
    Ok(())
}

fn read_matrix<T: Real>(path: &Path, column_count: usize) -> Result<Matrix<T>> {
    let mut file = File::open(path)?;
    let mut values = vec![T::ZERO; usize::try_from(file.metadata()?.len())? / size_of::<T>()];
    file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Ok(Matrix::new(values, column_count)?)
}

/// Returns the minimum duration of `repeat_count` runs in seconds, and the last result.
fn measure_min_duration<R>(
    repeat_count: usize,
    workload: impl Fn() -> shared::Result<R>,
) -> Result<(f64, R)> {
    let mut min_seconds = f64::INFINITY;
    let mut last_result = None;
    for _ in 0..repeat_count {
        drop(last_result.take());
        let start = Instant::now();
        last_result = Some(workload()?);
        min_seconds = min_seconds.min(start.elapsed().as_secs_f64());
    }
    Ok((min_seconds, last_result.ok_or("--repeats must be at least 1")?))
}
