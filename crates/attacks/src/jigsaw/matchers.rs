//! Seam matchers, which compute the dissimilarity of two adjacent patches as an additive cost in
//! bits.

use nalgebra::DMatrix;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use shared::linalg::decomposition::{
    compute_principal_axes, compute_whitening_matrix, convert_from_dmatrix, convert_to_dmatrix,
};
use shared::linalg::{
    Matrix, PackedMatrix, compute_dot_product, compute_norm, compute_scatter_matrix,
    multiply_by_transpose, multiply_matrices,
};
use shared::{Cancellation, Result};

use crate::mixture::{self, compute_precision_matrix};
use crate::statistics::{
    MatrixF32, collect_rows, compute_mean_row, evaluate_quadratic_form, extract_block,
    invert_covariance, normalize_rows, subsample_rows, subtract_mean,
};
use crate::{PatchShape, SeamDirection};

/// The squared difference per sample, on a scale of 0 to 255, that is attributed to rounding.
const ROUNDING_NOISE_FLOOR: f32 = 0.5;
/// The number of rows in each of [`QuadraticForm::right_panels`].
pub const PANEL_ROWS: usize = 128;

/// A cost function on ordered pairs of poses, computed as the minimum of the quadratic `forms`.
pub struct SeamMatcher {
    pub(super) forms: Vec<QuadraticForm>,
    pub(super) weight: f32,
    /// Whether the cost is the base-2 logarithm of the quadratic form, which models heavy-tailed
    /// sample differences.
    pub(super) is_logarithmic: bool,
    /// Whether negating a patch changes the cost.
    pub(super) is_sign_sensitive: bool,
}

/// A quadratic form whose value for the poses `(a, b)` is `left_terms[a] + right_terms[b]` plus or
/// minus the dot product of row `a` of `left_factors` and row `b` of `right_panels`.
pub struct QuadraticForm {
    pub left_terms: Vec<f32>,
    pub right_terms: Vec<f32>,
    pub left_factors: MatrixF32,
    /// The right-hand factors, with one row per pose, packed in panels of [`PANEL_ROWS`] rows.
    pub right_panels: Vec<PackedMatrix<f32>>,
}

impl QuadraticForm {
    /// Builds the quadratic form `floor + [a b]·matrix·[a b]ᵀ`.
    fn new(a: &MatrixF32, b: &MatrixF32, matrix: &MatrixF32, floor: f32) -> Self {
        let size = a.column_count();
        let mut left_factors =
            multiply_by_transpose(a.view(), extract_block(matrix, (size, 0), size).view());
        left_factors.values_mut().iter_mut().for_each(|value| *value *= 2.0);
        let left_terms = evaluate_quadratic_form(a, &extract_block(matrix, (0, 0), size))
            .iter()
            .map(|term| term + floor)
            .collect();
        let right_terms = evaluate_quadratic_form(b, &extract_block(matrix, (size, size), size));
        Self { left_terms, right_terms, left_factors, right_panels: pack_panels(b) }
    }

    /// Builds the quadratic form `floor + ‖a − b‖²`.
    pub fn from_squared_distance(a: &MatrixF32, b: &MatrixF32, floor: f32) -> Self {
        Self {
            left_terms: a.iter_rows().map(|row| compute_dot_product(row, row) + floor).collect(),
            right_terms: b.iter_rows().map(|row| compute_dot_product(row, row)).collect(),
            left_factors: Matrix::from_fn(a.row_count(), a.column_count(), |y, x| {
                -2.0 * a.row(y)[x]
            }),
            right_panels: pack_panels(b),
        }
    }
}

fn pack_panels(rows: &MatrixF32) -> Vec<PackedMatrix<f32>> {
    let pack_panel = |start| {
        PackedMatrix::new(rows.view().slice_rows(start..rows.row_count().min(start + PANEL_ROWS)))
    };
    (0..rows.row_count()).step_by(PANEL_ROWS).map(pack_panel).collect()
}

/// A mapping from `(x, y)` coordinates to sample indices in which the seam is always the right
/// edge. If `direction` is `Down`, the mapping transposes the patch.
#[derive(Clone, Copy)]
struct SeamGeometry {
    shape: PatchShape,
    direction: SeamDirection,
}

impl SeamGeometry {
    fn iter_column(self, patch: &[f32], x: usize) -> impl Iterator<Item = f32> {
        let (x_stride, y_stride) = match self.direction {
            SeamDirection::Right => (1, self.shape.width),
            SeamDirection::Down => (self.shape.width, 1),
        };
        (0..self.shape.height).map(move |y| patch[x * x_stride + y * y_stride])
    }

    /// Returns `strip_width` columns of `patch` from `start_column`, shifted to zero mean. The last
    /// sample is omitted, because the zero mean makes that sample redundant.
    fn extract_strip(self, patch: &[f32], start_column: usize, strip_width: usize) -> Vec<f32> {
        let samples =
            (start_column..start_column + strip_width).flat_map(|x| self.iter_column(patch, x));
        let mut strip = subtract_mean(samples.collect());
        strip.truncate((strip.len() - 1).max(1));
        strip
    }
}

/// Builds the matchers for `patches` of samples. Element 0 is the linear matcher, which
/// extrapolates both edges to the seam. `public_patches` is additional training data and may be
/// empty.
pub fn build_sample_matchers(
    patches: &MatrixF32,
    shape: PatchShape,
    direction: SeamDirection,
    has_means: bool,
    public_patches: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<Vec<SeamMatcher>> {
    let geometry = SeamGeometry { shape, direction };
    let edge_form = build_edge_form(patches, geometry, has_means);
    let compute_contrast = |patch: &[f32]| {
        let centered = subtract_mean(patch.to_vec());
        [(compute_dot_product(&centered, &centered) / centered.len() as f32 + 1.0).ln() / 2.0]
    };
    let contrasts = collect_rows(1, patches.iter_rows().map(compute_contrast));
    let contrast_form = QuadraticForm::from_squared_distance(&contrasts, &contrasts, 1.0);
    let create_matcher = |forms, weight, is_sign_sensitive| SeamMatcher {
        forms,
        weight,
        is_logarithmic: true,
        is_sign_sensitive,
    };
    let texture_forms = fit_texture_forms(patches, geometry, public_patches, cancellation)?;
    let mut matchers = vec![
        create_matcher(vec![edge_form], if has_means { 3.0 } else { 2.0 }, true),
        create_matcher(texture_forms, if has_means { 6.0 } else { 11.0 }, true),
        create_matcher(vec![contrast_form], 1.2, false),
    ];
    if shape.height == 1 {
        let form = fit_prediction_error_form(patches, geometry);
        matchers.extend(form.map(|form| create_matcher(vec![form], 4.0, true)));
    }
    Ok(matchers)
}

/// Builds a matcher whose cost is the discontinuity of the `chroma` channel across a seam.
pub fn build_chroma_matcher(
    chroma: &MatrixF32,
    shape: PatchShape,
    direction: SeamDirection,
    has_means: bool,
) -> SeamMatcher {
    let forms = vec![build_edge_form(chroma, SeamGeometry { shape, direction }, has_means)];
    SeamMatcher {
        forms,
        weight: if has_means { 3.0 } else { 1.5 },
        is_logarithmic: true,
        is_sign_sensitive: true,
    }
}

fn build_edge_form(patches: &MatrixF32, geometry: SeamGeometry, has_means: bool) -> QuadraticForm {
    let PatchShape { width, height } = geometry.shape;
    let extrapolate_edges = |outer, inner| {
        let extrapolate_edge = |patch| {
            let columns =
                geometry.iter_column(patch, outer).zip(geometry.iter_column(patch, inner));
            let edge = columns.map(|(outer, inner)| 1.5 * outer - 0.5 * inner).collect();
            if has_means { edge } else { subtract_mean(edge) }
        };
        collect_rows(height, patches.iter_rows().map(extrapolate_edge))
    };
    let ends = extrapolate_edges(width - 1, width - 2);
    let starts = extrapolate_edges(0, 1);
    QuadraticForm::from_squared_distance(&ends, &starts, ROUNDING_NOISE_FLOOR * height as f32)
}

/// The strips of sample columns on both sides of a seam, with one strip per matrix row.
struct SeamStrips {
    /// The strip of the last columns of each patch.
    ends: MatrixF32,
    /// The strip of the first columns of each patch.
    starts: MatrixF32,
    /// The training examples: pairs of adjacent strips from patch interiors, concatenated and
    /// scaled to a norm below 1.
    examples: MatrixF32,
}

fn extract_seam_strips(
    patches: &MatrixF32,
    geometry: SeamGeometry,
    public_patches: &MatrixF32,
) -> SeamStrips {
    let PatchShape { width, height } = geometry.shape;
    let depth = (3 * width / 8).min(if height > 1 { 3 } else { 24 }).max(1);
    let iter_strips =
        |start| patches.iter_rows().map(move |patch| geometry.extract_strip(patch, start, depth));
    let strip_length = (depth * height - 1).max(1);

    let seam_count = width + 1 - 2 * depth;
    let attacked = subsample_rows(patches, 8000 / seam_count + 1);
    let public_patches = subsample_rows(public_patches, 1500 / seam_count + 1);
    let examples = attacked.iter_rows().chain(public_patches.iter_rows()).flat_map(|patch| {
        let reversed: Vec<f32> = patch.iter().rev().copied().collect();
        (0..2 * seam_count).map(move |index| {
            let patch = if index < seam_count { patch } else { &reversed };
            let start = index % seam_count;
            let pair =
                [start, start + depth].map(|x| geometry.extract_strip(patch, x, depth)).concat();
            let scale = (compute_dot_product(&pair, &pair) + pair.len() as f32).sqrt().recip();
            pair.into_iter().map(move |value| value * scale)
        })
    });
    SeamStrips {
        ends: collect_rows(strip_length, iter_strips(width - depth)),
        starts: collect_rows(strip_length, iter_strips(0)),
        examples: collect_rows(2 * strip_length, examples),
    }
}

/// Fits a mixture model of texture to the interiors of `patches` and `public_patches`, and returns
/// one quadratic form per mixture component.
fn fit_texture_forms(
    patches: &MatrixF32,
    geometry: SeamGeometry,
    public_patches: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<Vec<QuadraticForm>> {
    let SeamStrips { ends, starts, examples } =
        extract_seam_strips(patches, geometry, public_patches);
    let covariances =
        mixture::fit_covariances(&examples, 16, &mut ChaCha8Rng::seed_from_u64(0), cancellation)?;
    let floor = ROUNDING_NOISE_FLOOR * ends.column_count() as f32;
    let build_form = |covariance| {
        cancellation.check_cancelled().map(|()| {
            QuadraticForm::new(&ends, &starts, &compute_precision_matrix(covariance), floor)
        })
    };
    covariances.iter().map(build_form).collect()
}

/// Fits a linear predictor of a frame's first strip from the preceding frame's last strip. Returns
/// the whitened prediction error as a quadratic form, or `None` if [`fit_robust_whitener`] returns
/// `None`.
fn fit_prediction_error_form(frames: &MatrixF32, geometry: SeamGeometry) -> Option<QuadraticForm> {
    let SeamStrips { ends, starts, examples } =
        extract_seam_strips(frames, geometry, &Matrix::zeros(0, frames.column_count()));
    let strip_length = ends.column_count();
    let whitener = fit_robust_whitener(convert_to_dmatrix(examples.view()))?;
    // The last `strip_length` rows of `whitener` compute the prediction residual of the second
    // strip.
    let predicted = convert_to_dmatrix(ends.view())
        * whitener.view((strip_length, 0), (strip_length, strip_length)).transpose();
    let observed = convert_to_dmatrix(starts.view())
        * whitener.view((strip_length, strip_length), (strip_length, strip_length)).transpose();
    let [predicted, observed] = [-predicted, observed].map(|it| convert_from_dmatrix(&it));
    Some(QuadraticForm::from_squared_distance(&predicted, &observed, strip_length as f32))
}

/// Returns the inverse Cholesky factor of the covariance of the rows of `examples`.
///
/// A smooth waveform is predictable along eigenvectors of very low variance. The ridge of
/// [`fit_texture_forms`] exceeds that variance, as does the variance from one outlier, such as the
/// padded last frame. `RIDGE` is therefore 1,000 times smaller, which requires f64, and outliers
/// are down-weighted.
///
/// Returns `None` if the covariance is singular or its condition estimate is at most
/// `MIN_CONDITION`: on a noisy waveform, the predictor only adds noise to the texture costs.
fn fit_robust_whitener(mut examples: DMatrix<f64>) -> Option<DMatrix<f64>> {
    const RIDGE: f64 = 1e-6;
    const ITERATION_COUNT: usize = 4;
    /// The lower bound on `mean_variance * mean_precision`, equal to the reciprocal of the texture
    /// model's ridge.
    const MIN_CONDITION: f64 = 1e3;
    let dimension = examples.ncols();
    let identity = DMatrix::identity(dimension, dimension);
    let mut whitener = identity.clone();
    for _ in 0..ITERATION_COUNT {
        // The mean squared Mahalanobis distance is at most `dimension`, so each example's squared
        // distance is clipped to `dimension`.
        let whitened = &examples * whitener.transpose();
        for (mut example, whitened) in examples.row_iter_mut().zip(whitened.row_iter()) {
            example /= (whitened.norm_squared() / dimension as f64).max(1.0).sqrt();
        }
        let covariance = examples.tr_mul(&examples) / examples.nrows() as f64;
        let ridge = &identity * (RIDGE * covariance.trace() / dimension as f64);
        whitener = (covariance + ridge).cholesky()?.l().solve_lower_triangular(&identity)?;
    }
    let mean_variance = examples.norm_squared() / examples.len() as f64;
    let mean_precision = whitener.norm_squared() / dimension as f64;
    (mean_variance * mean_precision > MIN_CONDITION).then_some(whitener)
}

/// Builds matchers for `rows` of any linear transform, trained on the adjacent patch `pairs` of a
/// public image. Element 0 is the linear CCA matcher, and the remaining elements are Gaussian
/// models of signs and magnitudes.
pub fn fit_learned_matchers(
    rows: &MatrixF32,
    pairs: [&MatrixF32; 2],
    cancellation: &dyn Cancellation,
) -> Result<Vec<SeamMatcher>> {
    type FeatureFn = fn(f32, f32) -> f32;
    let features: [(FeatureFn, bool); 3] = [
        (|value, power| (value.abs() / (power + 1.0).sqrt()).sqrt().copysign(value), true),
        (|value, _| (value * value + 4.0).ln(), false),
        (|value, power| (value * value + 0.3 * power + 1.0).ln(), false),
    ];
    let signal_length = rows.column_count();
    let fit_matcher = |(feature, is_sign_sensitive): (FeatureFn, bool)| {
        cancellation.check_cancelled()?;
        let mut sets = [rows, pairs[0], pairs[1]].map(|rows| {
            let extract_features = |row: &[f32]| {
                let power = compute_dot_product(row, row) / signal_length as f32;
                row.iter().map(|&value| feature(value, power)).collect::<Vec<_>>()
            };
            collect_rows(signal_length, rows.iter_rows().map(extract_features))
        });
        let center =
            if is_sign_sensitive { vec![0.0; signal_length] } else { compute_mean_row(&sets[1]) };
        for row in sets.iter_mut().flat_map(Matrix::iter_rows_mut) {
            row.iter_mut().zip(&center).for_each(|(value, center)| *value -= center);
        }
        let [attacked, predecessors, successors] = &sets;
        let joined =
            predecessors.iter_rows().zip(successors.iter_rows()).map(|(a, b)| [a, b].concat());
        let matrix = compute_likelihood_ratio_matrix(&collect_rows(2 * signal_length, joined));
        let forms = vec![QuadraticForm::new(attacked, attacked, &matrix, 0.0)];
        Ok(SeamMatcher { forms, weight: 0.4, is_logarithmic: false, is_sign_sensitive })
    };
    [Ok(fit_cca_matcher(rows, pairs))].into_iter().chain(features.map(fit_matcher)).collect()
}

/// Fits a matcher to the adjacent `pairs` by canonical correlation analysis (CCA). The cost is the
/// distance between two rows along the canonical axes, with each axis weighted by its correlation.
fn fit_cca_matcher(rows: &MatrixF32, pairs: [&MatrixF32; 2]) -> SeamMatcher {
    const AXIS_COUNT: usize = 16;
    /// The minimum mean power per sample of a training patch. Patches with less power are mostly
    /// noise.
    const MIN_SAMPLE_POWER: f32 = 16.0;
    let is_above_noise =
        |row: &[f32]| compute_dot_product(row, row) > MIN_SAMPLE_POWER * row.len() as f32;
    let retained = (0..pairs[0].row_count())
        .filter(|&index| pairs.iter().all(|it| is_above_noise(it.row(index))));
    let [predecessors, successors] =
        pairs.map(|it| normalize_rows(&it.view().select_rows(retained.clone()), it.column_count()));
    let [left_whitener, right_whitener] = [&predecessors, &successors].map(|rows| {
        let size = rows.column_count();
        compute_whitening_matrix(compute_scatter_matrix(rows.view()).view(), 0.0)
            .unwrap_or_else(|| Matrix::from_fn(size, size, |y, x| f32::from(y == x)))
    });
    let predecessors = multiply_by_transpose(left_whitener.view(), predecessors.view());
    let successors = multiply_by_transpose(right_whitener.view(), successors.view());
    let cross = multiply_by_transpose(predecessors.view(), successors.view());
    let mut axes = compute_principal_axes(cross.view(), AXIS_COUNT.min(cross.column_count()));
    let left_axes = multiply_by_transpose(axes.view(), cross.view());
    for (axis, left_axis) in axes.iter_rows_mut().zip(left_axes.iter_rows()) {
        let correlation = compute_norm(left_axis) as f32;
        axis.iter_mut().for_each(|value| *value *= correlation);
    }
    // Whitening by the scatter matrix divides by √(pair count). `scale` restores the row norms.
    let scale = (predecessors.column_count() as f32 / rows.column_count() as f32).sqrt();
    let [ends, starts] = [
        multiply_matrices(left_axes.view(), left_whitener.view()),
        multiply_matrices(axes.view(), right_whitener.view()),
    ]
    .map(|mut map| {
        map.values_mut().iter_mut().for_each(|value| *value *= scale);
        multiply_by_transpose(rows.view(), map.view())
    });
    let forms = vec![QuadraticForm::from_squared_distance(&ends, &starts, ROUNDING_NOISE_FLOOR)];
    SeamMatcher { forms, weight: 2.0, is_logarithmic: true, is_sign_sensitive: true }
}

/// Returns the precision matrix of `pairs` minus the precision matrix of a model in which the two
/// halves of each row are independent.
fn compute_likelihood_ratio_matrix(pairs: &MatrixF32) -> MatrixF32 {
    let scatter = compute_scatter_matrix(pairs.view());
    let size = pairs.column_count();
    let independent = Matrix::from_fn(size, size, |y, x| {
        f32::from((y < size / 2) == (x < size / 2)) * scatter.row(y)[x]
    });
    let [joint, independent] =
        [&scatter, &independent].map(|scatter| invert_covariance(scatter, 0.01).0);
    Matrix::from_fn(size, size, |y, x| {
        (joint.row(y)[x] - independent.row(y)[x]) * pairs.row_count() as f32
    })
}
