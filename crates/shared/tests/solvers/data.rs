//! Seeded test data, and helpers for comparing results.

use nalgebra::DMatrix;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::learn::{Method, Settings, TrainingConfig};
use shared::linalg::{Matrix, MatrixRef, Real, compute_norm};
use shared::pursuit::{Codes, Dictionary, PursuitAlgorithm, PursuitConfig};

pub const GREEDY_ALGORITHMS: [PursuitAlgorithm; 2] =
    [PursuitAlgorithm::Omp, PursuitAlgorithm::Ormp];
pub const METHODS: [Method; 4] = [Method::Ksvd, Method::ApproxKsvd, Method::Mod, Method::Online];

pub struct DataGenerator(ChaCha8Rng);

impl DataGenerator {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn sample_index(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    pub fn sample_gaussian(&mut self) -> f64 {
        let radius: f64 = self.0.random();
        let angle: f64 = self.0.random();
        (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * angle).cos()
    }

    pub fn generate_matrix<T: Real>(&mut self, row_count: usize, column_count: usize) -> Matrix<T> {
        Matrix::from_fn(row_count, column_count, |_, _| T::from_f64(self.sample_gaussian()))
    }

    pub fn generate_atoms(&mut self, atom_count: usize, signal_length: usize) -> Matrix<f64> {
        Dictionary::new(self.generate_matrix::<f64>(atom_count, signal_length).view())
            .unwrap()
            .atoms()
            .cast()
    }

    pub fn generate_rotation(&mut self, dimension: usize) -> DMatrix<f64> {
        convert_to_dmatrix(self.generate_matrix::<f64>(dimension, dimension).view()).qr().q()
    }

    /// Generates signals that are each a combination of `sparsity` distinct atoms.
    pub fn generate_sparse_signals(
        &mut self,
        atoms: &Matrix<f64>,
        signal_count: usize,
        sparsity: usize,
    ) -> Matrix<f64> {
        let mut codes = DMatrix::zeros(signal_count, atoms.row_count());
        for mut code in codes.row_iter_mut() {
            while code.iter().filter(|&&value| value != 0.0).count() < sparsity {
                code[self.sample_index(atoms.row_count())] = self.sample_gaussian();
            }
        }
        convert_from_dmatrix(&(codes * convert_to_dmatrix(atoms.view())))
    }

    /// Generates zero-mean 8×8 patches that resemble photographic patches: edges and stripes of
    /// varying contrast, with integer gray levels. Some patches are constant.
    pub fn generate_photo_patches(&mut self, signal_count: usize) -> Matrix<f64> {
        collect_centered_patches(signal_count, || {
            let [x_frequency, y_frequency, shift, contrast] =
                [(); 4].map(|()| self.sample_gaussian());
            let contrast = 20.0 * contrast.exp();
            let kind = self.sample_index(12);
            let mut pixels = [0.0; 64];
            for (index, pixel) in pixels.iter_mut().enumerate().filter(|_| kind > 0) {
                let phase = x_frequency * ((index % 8) as f64 - 3.5)
                    + y_frequency * ((index / 8) as f64 - 3.5)
                    + shift;
                let shape = if kind < 5 { phase.sin() } else { (phase / 2.0).tanh() };
                *pixel = (contrast * shape + self.sample_gaussian()).round();
            }
            pixels
        })
    }

    /// Generates zero-mean patches of a binary image: bars, corners and diagonals. Their duplicates
    /// and symmetries make scores tie exactly.
    pub fn generate_binary_patches(&mut self, signal_count: usize) -> Matrix<f64> {
        collect_centered_patches(signal_count, || {
            let kind = self.sample_index(8);
            let a = self.sample_index(8);
            let b = self.sample_index(8);
            std::array::from_fn(|index| {
                let x = index % 8;
                let y = index / 8;
                let is_black = [
                    x < a,
                    y < a,
                    x == a,
                    y == a,
                    x < a && y < b,
                    x + y < a + b,
                    x == a || y == b,
                    false,
                ];
                if is_black[kind] { 0.0 } else { 255.0 }
            })
        })
    }
}

fn collect_centered_patches(
    signal_count: usize,
    mut generate_patch: impl FnMut() -> [f64; 64],
) -> Matrix<f64> {
    let centered = (0..signal_count).flat_map(|_| {
        let pixels = generate_patch();
        let mean = pixels.iter().sum::<f64>() / 64.0;
        pixels.map(|pixel| pixel - mean)
    });
    Matrix::new(centered.collect(), 64).unwrap()
}

pub fn build_matrix<T: Real, const N: usize>(rows: &[[f64; N]]) -> Matrix<T> {
    Matrix::from_fn(rows.len(), N, |row, column| T::from_f64(rows[row][column]))
}

pub fn build_identity<T: Real>(size: usize) -> Matrix<T> {
    Matrix::from_fn(size, size, |row, column| if row == column { T::ONE } else { T::ZERO })
}

pub fn scale_matrix<T: Real>(matrix: &Matrix<f64>, scale: f64) -> Matrix<T> {
    convert_from_dmatrix(&(convert_to_dmatrix(matrix.view()) * scale)).view().cast()
}

pub fn convert_to_dmatrix<T: Real>(matrix: MatrixRef<T>) -> DMatrix<f64> {
    DMatrix::from_row_slice(
        matrix.row_count(),
        matrix.column_count(),
        matrix.cast::<f64>().values(),
    )
}

pub fn convert_from_dmatrix(matrix: &DMatrix<f64>) -> Matrix<f64> {
    Matrix::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)])
}

/// Returns the maximum absolute difference of corresponding entries, or NaN if any entry is NaN.
pub fn compute_max_difference(a: &DMatrix<f64>, b: &DMatrix<f64>) -> f64 {
    (a - b).iter().map(|difference| difference.abs()).max_by(f64::total_cmp).unwrap()
}

pub fn collect_supports<T: Real>(codes: &Codes<T>) -> Vec<Vec<u16>> {
    codes.iter().map(|code| code.support.to_vec()).collect()
}

pub fn encode_signals<T: Real>(
    atoms: &Matrix<T>,
    signals: &Matrix<T>,
    config: PursuitConfig,
) -> Codes<T> {
    Dictionary::new(atoms.view()).unwrap().encode(signals.view(), &config).unwrap()
}

pub fn make_sparsity_config(algorithm: PursuitAlgorithm, sparsity: usize) -> PursuitConfig {
    PursuitConfig::from_options(algorithm, Some(sparsity), None, None).unwrap()
}

pub fn make_rms_config(algorithm: PursuitAlgorithm, rms: f64) -> PursuitConfig {
    PursuitConfig::from_rms(algorithm, rms).unwrap()
}

pub fn make_training_config(
    method: Method,
    atom_count: usize,
    sparsity: usize,
    iterations: usize,
) -> TrainingConfig {
    TrainingConfig::new(Settings {
        method,
        atoms: atom_count,
        sparsity,
        iterations,
        ..Settings::default()
    })
    .unwrap()
}

pub fn run_with_threads<R: Send>(thread_count: usize, workload: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap().install(workload)
}

#[track_caller]
pub fn assert_unit_norm<T: Real>(atoms: MatrixRef<T>) {
    for atom in atoms.iter_rows() {
        assert!((compute_norm(atom) - 1.0).abs() < 8.0 * T::EPSILON, "{atom:?}");
    }
}
