//! Computes the features that a classifier encrypts. The projection is never sent to a server.
//!
//! A sample is scaled, reduced to its principal components, and whitened by the within-class
//! covariance, which gives a point z. Its row is the Nyström feature of the kernel exp(−‖z − z′‖):
//! the projection of the sample, in the kernel's feature space, onto the span of the landmarks.
//! Unlike the raw samples, these rows have sparse codes for any feature count. The angle between
//! two rows grows with the distance of their samples, so sign and norm carry no information.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shared::Cancellation;
use shared::linalg::decomposition::compute_whitening_matrix;
use shared::linalg::{
    Matrix, MatrixRef, PackedMatrix, compute_dot_product, compute_norm, find_max_magnitude,
    multiply_by_transpose, multiply_matrices,
};

use super::FeatureLayout;
use crate::{Error, Result};

const MAX_COMPONENTS: usize = 100;
/// The maximum number of landmarks (the training samples that span the projection), which is also
/// the maximum length of a projected row.
const MAX_LANDMARKS: usize = 256;
/// The maximum number of training samples used to fit a projection.
const MAX_FIT_SAMPLES: usize = 4096;
/// The magnitude to which scaled outliers are clamped. Most scaled features lie within ±1.
const MAX_SCALED_MAGNITUDE: f64 = 4.0;
/// The number of rows per block, chosen to fit in cache.
const BLOCK_ROW_COUNT: usize = 96;

/// A fitted map from samples to unit-norm kernel features. The field order is part of the
/// serialization format.
#[derive(Serialize, Deserialize)]
pub struct KernelProjection {
    /// The `(center, gain)` of each feature, applied as `(value - center) * gain`.
    scaling: Vec<(f64, f64)>,
    /// The matrix that maps scaled features to the whitened principal components z.
    #[serde(with = "matrix_serde")]
    basis: Matrix<f64>,
    #[serde(with = "matrix_serde")]
    landmarks: Matrix<f64>,
    /// The inverse Cholesky factor of the landmarks' kernel matrix.
    #[serde(with = "matrix_serde")]
    whitening_matrix: Matrix<f64>,
}

impl KernelProjection {
    /// Fits a projection to `rows`, whose values must be finite. `classes` holds the row indices of
    /// each class, in arbitrary order.
    pub fn fit_samples(
        features: &FeatureLayout,
        rows: MatrixRef<f64>,
        classes: &[Vec<usize>],
        cancellation: &dyn Cancellation,
    ) -> Result<Self> {
        let members = interleave_classes(classes);
        let mut samples = rows.select_rows(members.iter().map(|&(_, row)| row));
        let scaling = match features {
            FeatureLayout::Pixels(_) => vec![(0.0, 1.0); rows.column_count()],
            FeatureLayout::Columns { .. } => {
                let mut columns = samples.view().to_transposed();
                let columns = columns.values_mut().par_chunks_mut(members.len());
                columns.map(compute_feature_scaling).collect()
            }
        };
        cancellation.check_cancelled()?;
        scale_samples(&scaling, &mut samples);
        if samples.iter_rows().all(|sample| sample == samples.row(0)) {
            return Err(Error::IdenticalSamples);
        }

        let centered = subtract_group_means(&samples, |_| 0, 1);
        let components = compute_principal_components(&centered, cancellation)?;
        let reduced = multiply_by_transpose(centered.view(), components.view());
        let within_class =
            subtract_group_means(&reduced, |sample| members[sample].0, classes.len());
        let within_class = within_class.view().to_transposed();
        // Shrink the covariance halfway toward a multiple of the identity, because the estimate is
        // noisy with few samples, and zero with one sample per class.
        let total_variance = compute_norm(within_class.values()).powi(2)
            + 1e-3 * compute_norm(reduced.values()).powi(2);
        let ridge = total_variance / within_class.row_count() as f64;
        let whitening = invert_cholesky_factor(&compute_gram_matrix(&within_class), ridge)?;
        let whitened = multiply_by_transpose(reduced.view(), whitening.view());
        let radius = compute_norm(whitened.values()) / (members.len() as f64).sqrt();
        let mut basis = multiply_matrices(whitening.view(), components.view());
        basis.values_mut().iter_mut().for_each(|value| *value /= radius);

        let landmark_samples = samples.view().slice_rows(0..members.len().min(MAX_LANDMARKS));
        let landmarks = multiply_by_transpose(landmark_samples, basis.view());
        let mut kernel = compute_gram_matrix(&landmarks);
        apply_kernel(&mut kernel, &landmarks, &compute_squared_norms(&landmarks));
        let whitening_matrix = invert_cholesky_factor(&kernel, 1e-5)?;
        Ok(Self { scaling, basis, landmarks, whitening_matrix })
    }

    /// The number of values in a projected row.
    pub fn get_signal_length(&self) -> usize {
        self.whitening_matrix.row_count()
    }

    /// Whether the matrix dimensions are consistent with each other and with `feature_count`.
    pub fn is_valid_for(&self, feature_count: usize) -> bool {
        [self.scaling.len(), self.basis.column_count()] == [feature_count; 2]
            && self.basis.row_count() == self.landmarks.column_count()
            && [self.landmarks.row_count(), self.whitening_matrix.column_count()]
                == [self.get_signal_length(); 2]
    }

    /// Returns a unit-norm row for each of `samples`, and each row's norm before normalization.
    /// That norm is 1 at a landmark, decays exponentially with the distance from the nearest
    /// landmark, and is reduced if an outlier was clamped.
    pub fn project_samples(
        &self,
        samples: MatrixRef<f64>,
        cancellation: &dyn Cancellation,
    ) -> Result<(Matrix<f64>, Vec<f64>)> {
        let actual = samples.column_count();
        let expected = self.scaling.len();
        if actual != expected {
            return Err(Error::FeatureCount { actual, expected });
        }
        find_max_magnitude(samples)?;
        let [basis, landmarks, whitening] = [&self.basis, &self.landmarks, &self.whitening_matrix]
            .map(|matrix| PackedMatrix::new(matrix.view()));
        let signal_length = self.get_signal_length();
        let landmark_squared_norms = compute_squared_norms(&self.landmarks);
        let mut projected = Matrix::zeros(samples.row_count(), signal_length);
        let mut norms = vec![0.0; samples.row_count()];
        let blocks = projected.values_mut().par_chunks_mut(BLOCK_ROW_COUNT * signal_length);
        let blocks = blocks.zip(norms.par_chunks_mut(BLOCK_ROW_COUNT)).enumerate();
        blocks.try_for_each(|(index, (output, norms))| {
            cancellation.check_cancelled()?;
            let first_row = index * BLOCK_ROW_COUNT;
            let row_count = output.len() / signal_length;
            let mut scaled = samples.slice_rows(first_row..first_row + row_count).cast();
            let clamp_factors = scale_samples(&self.scaling, &mut scaled);
            let mut points = Matrix::zeros(row_count, self.basis.row_count());
            basis.compute_products(scaled.view(), points.values_mut());
            let mut kernel = Matrix::zeros(row_count, signal_length);
            landmarks.compute_products(points.view(), kernel.values_mut());
            let peaks = apply_kernel(&mut kernel, &points, &landmark_squared_norms);
            let peaks = peaks.into_iter().zip(clamp_factors).map(|(peak, factor)| peak * factor);
            whitening.compute_products(kernel.view(), output);
            let rows = output.chunks_exact_mut(signal_length).zip(norms);
            for ((row, kernel_norm), peak) in rows.zip(peaks) {
                let norm = compute_norm(row);
                *kernel_norm = peak * norm;
                row.iter_mut().for_each(|value| *value /= norm);
            }
            Ok::<_, Error>(())
        })?;
        Ok((projected, norms))
    }
}

/// Returns (class, row index) pairs in round-robin order of `classes`, so that every prefix has a
/// nearly equal number of samples per class.
fn interleave_classes(classes: &[Vec<usize>]) -> Vec<(usize, usize)> {
    let max_class_size = classes.iter().map(Vec::len).max().unwrap_or(0);
    let iter_round = |round| {
        classes.iter().enumerate().filter_map(move |(class, rows)| Some((class, *rows.get(round)?)))
    };
    (0..max_class_size).flat_map(iter_round).take(MAX_FIT_SAMPLES).collect()
}

/// Returns the `(center, gain)` that maps the 1st and 99th percentiles of `values` to ±1. If these
/// percentiles are equal, uses the minimum and the maximum instead.
fn compute_feature_scaling(values: &mut [f64]) -> (f64, f64) {
    values.sort_unstable_by(f64::total_cmp);
    let scale_trimmed = |trim_count: usize| {
        let low = values[trim_count] / 2.0;
        let high = values[values.len() - 1 - trim_count] / 2.0;
        // A range within rounding error counts as zero.
        let gain = (high - low).recip();
        (gain.is_finite() && high - low > 1e-14 * high.abs()).then_some((low + high, gain))
    };
    scale_trimmed(values.len() / 100).or_else(|| scale_trimmed(0)).unwrap_or((0.0, 0.0))
}

/// Applies `scaling` to `samples` and clamps them to ±[`MAX_SCALED_MAGNITUDE`]. Returns the factor
/// by which clamping reduced each sample's maximum magnitude, or 1 if no value was clamped.
fn scale_samples(scaling: &[(f64, f64)], samples: &mut Matrix<f64>) -> Vec<f64> {
    let scale_sample = |sample: &mut [f64]| {
        let mut max_magnitude = MAX_SCALED_MAGNITUDE;
        for (value, (center, gain)) in sample.iter_mut().zip(scaling) {
            let scaled = (*value - center) * gain;
            max_magnitude = max_magnitude.max(scaled.abs());
            *value = scaled.clamp(-MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE);
        }
        MAX_SCALED_MAGNITUDE / max_magnitude
    };
    samples.iter_rows_mut().map(scale_sample).collect()
}

/// Subtracts the group mean from each of `rows`. `get_group` maps a row index to a group index.
fn subtract_group_means(
    rows: &Matrix<f64>,
    get_group: impl Fn(usize) -> usize,
    group_count: usize,
) -> Matrix<f64> {
    let mut sums = Matrix::<f64>::zeros(group_count, rows.column_count());
    let mut counts = vec![0.0; group_count];
    for (index, row) in rows.iter_rows().enumerate() {
        sums.row_mut(get_group(index)).iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        counts[get_group(index)] += 1.0;
    }
    Matrix::from_fn(rows.row_count(), rows.column_count(), |row, column| {
        rows.row(row)[column] - sums.row(get_group(row))[column] / counts[get_group(row)]
    })
}

/// Returns orthonormal rows that span the leading components, by randomized subspace iteration.
fn compute_principal_components(
    centered: &Matrix<f64>,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<f64>> {
    let feature_count = centered.column_count();
    if feature_count <= MAX_COMPONENTS {
        return Ok(Matrix::from_fn(feature_count, feature_count, |i, j| f64::from(i == j)));
    }
    let orthonormalize = |rows: Matrix<f64>| {
        let ridge = 1e-12 * compute_norm(rows.values()).powi(2);
        invert_cholesky_factor(&compute_gram_matrix(&rows), ridge)
            .map(|whitening| multiply_matrices(whitening.view(), rows.view()))
    };
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let transposed = centered.view().to_transposed();
    let component_count = MAX_COMPONENTS.min(centered.row_count());
    let mut basis =
        Matrix::from_fn(component_count, feature_count, |_, _| rng.random_range(-1.0..1.0));
    for _ in 0..3 {
        cancellation.check_cancelled()?;
        let scores = orthonormalize(multiply_by_transpose(basis.view(), centered.view()))?;
        basis = orthonormalize(multiply_by_transpose(scores.view(), transposed.view()))?;
    }
    Ok(basis)
}

/// Converts the inner `products` of `points` and the landmarks to kernel values in place. Each row
/// is divided by its maximum to prevent underflow. Returns the maximum of each row.
fn apply_kernel(
    products: &mut Matrix<f64>,
    points: &Matrix<f64>,
    landmark_squared_norms: &[f64],
) -> Vec<f64> {
    let mut peaks = Vec::with_capacity(points.row_count());
    for (row, point) in products.iter_rows_mut().zip(points.iter_rows()) {
        let point_norm_sq = compute_dot_product(point, point);
        for (value, landmark_norm_sq) in row.iter_mut().zip(landmark_squared_norms) {
            *value = (point_norm_sq + landmark_norm_sq - 2.0 * *value).max(0.0).sqrt();
        }
        let nearest = row.iter().copied().fold(f64::INFINITY, f64::min);
        row.iter_mut().for_each(|distance| *distance = (nearest - *distance).exp());
        peaks.push((-nearest).exp());
    }
    peaks
}

/// Returns L⁻¹, where LLᵀ = `gram` + `ridge`·I.
fn invert_cholesky_factor(gram: &Matrix<f64>, ridge: f64) -> Result<Matrix<f64>> {
    // A kernel matrix is symmetric only up to rounding. The transpose selects its upper triangle.
    compute_whitening_matrix(gram.view().to_transposed().view(), ridge)
        .ok_or(Error::SingularCovariance)
}

fn compute_gram_matrix(rows: &Matrix<f64>) -> Matrix<f64> {
    multiply_by_transpose(rows.view(), rows.view())
}

fn compute_squared_norms(rows: &Matrix<f64>) -> Vec<f64> {
    rows.iter_rows().map(|row| compute_dot_product(row, row)).collect()
}

/// Serializes a matrix as its column count and its row-major values.
mod matrix_serde {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use shared::linalg::Matrix;

    pub fn serialize<S: Serializer>(
        matrix: &Matrix<f64>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        (matrix.column_count(), matrix.values()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Matrix<f64>, D::Error> {
        let (column_count, values) = Deserialize::deserialize(deserializer)?;
        Matrix::new(values, column_count).map_err(serde::de::Error::custom)
    }
}
