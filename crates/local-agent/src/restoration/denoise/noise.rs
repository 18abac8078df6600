//! Estimates white noise from the high frequencies of the windows with the least low-frequency
//! energy. The noise in the two bands is independent, so this selection excludes detail without
//! biasing the estimate.

use std::f32::consts::PI;

use shared::linalg::{Matrix, compute_dot_product, compute_norm, multiply_by_transpose};

use super::clipping::ClippingModel;
use super::color::convert_rgb_to_opponent;
use super::windows::WindowReader;

const WINDOW_SIZE: usize = 8;
const SIGNAL_LENGTH: usize = WINDOW_SIZE * WINDOW_SIZE;
const MAX_WINDOWS: usize = 20_000;
/// The inverse of the fraction of windows selected for having the least low-frequency energy.
const SMOOTH_WINDOW_DIVISOR: usize = 12;
/// The minimum number of selected windows, which bounds the variance of the estimate.
const MIN_SMOOTH_WINDOWS: usize = 400;

/// Returns the noise's standard deviation before clipping, in each opponent plane of the gray or
/// RGB `planes`. `max_magnitude` is the largest magnitude in `planes`.
pub fn estimate_sigmas(
    planes: &[Matrix<f32>],
    clipping: &ClippingModel,
    max_magnitude: f64,
) -> Vec<f64> {
    let positions = select_window_positions(planes, clipping);
    if positions.is_empty() {
        return vec![0.0; planes.len()];
    }
    let (basis, high_count) = build_dct_basis();
    let mut means = Matrix::zeros(positions.len(), planes.len());
    let mut rows = Matrix::zeros(positions.len(), SIGNAL_LENGTH);
    let mut spectra = Vec::new();
    for (channel, plane) in planes.iter().enumerate() {
        let windows = WindowReader::new(plane, WINDOW_SIZE);
        for (index, &position) in positions.iter().enumerate() {
            means.row_mut(index)[channel] =
                windows.read_window(position, max_magnitude.recip() as f32, rows.row_mut(index));
        }
        spectra.push(multiply_by_transpose(rows.view(), basis.view()));
    }
    convert_rgb_to_opponent(&mut spectra);

    let compute_low_energy = |&window: &usize| {
        let bands = spectra.iter().map(|spectrum| &spectrum.row(window)[high_count..]);
        // Non-negative floats have the same order as their bit patterns.
        bands.map(|band| compute_dot_product(band, band)).sum::<f32>().to_bits()
    };
    let mut smooth: Vec<_> = (0..positions.len()).collect();
    smooth.sort_by_cached_key(compute_low_energy);
    smooth.truncate((positions.len() / SMOOTH_WINDOW_DIVISOR).max(MIN_SMOOTH_WINDOWS));

    // The Wilson-Hilferty approximation of the median of χ² with `high_count` degrees of freedom.
    let chi_squared_median = high_count as f64 * (1.0 - 2.0 / (9.0 * high_count as f64)).powi(3);
    let estimate_sigma = |spectrum: &Matrix<f32>| {
        let mut norms: Vec<_> =
            smooth.iter().map(|&row| compute_norm(&spectrum.row(row)[..high_count])).collect();
        max_magnitude * *norms.select_nth_unstable_by(smooth.len() / 2, f64::total_cmp).1
            / chi_squared_median.sqrt()
    };
    let means: Vec<_> = smooth.iter().flat_map(|&window| means.row(window)).copied().collect();
    clipping.estimate_unclipped_sigmas(spectra.iter().map(estimate_sigma).collect(), &means)
}

/// Samples window positions uniformly. Excludes constant windows, such as borders, whose noise is
/// not representative. Also excludes clipped windows if at least a quarter of the rest are
/// unclipped.
fn select_window_positions(
    planes: &[Matrix<f32>],
    clipping: &ClippingModel,
) -> Vec<(usize, usize)> {
    if planes[0].row_count().min(planes[0].column_count()) < WINDOW_SIZE {
        return Vec::new();
    }
    let mut nonconstant = Vec::new();
    let mut unclipped = Vec::new();
    for (top, left) in WindowReader::new(&planes[0], WINDOW_SIZE).sample_positions(MAX_WINDOWS) {
        let mut is_nonconstant = false;
        let mut clipped_count = 0;
        for plane in planes {
            for &value in
                (top..top + WINDOW_SIZE).flat_map(|y| &plane.row(y)[left..left + WINDOW_SIZE])
            {
                is_nonconstant |= value != plane.row(top)[left];
                clipped_count += usize::from(clipping.is_bound(value));
            }
        }
        if is_nonconstant {
            nonconstant.push((top, left));
            unclipped.extend(
                (16 * clipped_count <= SIGNAL_LENGTH * planes.len()).then_some((top, left)),
            );
        }
    }
    if 4 * unclipped.len() >= nonconstant.len() { unclipped } else { nonconstant }
}

/// Returns the orthonormal DCT basis, with the high-frequency rows first, and the number of
/// high-frequency rows. The high band excludes the frequencies of vertical and horizontal edges.
fn build_dct_basis() -> (Matrix<f32>, usize) {
    let cosine = |frequency: usize, index: usize| {
        let weight = if frequency == 0 { 1.0 } else { 2.0 } / WINDOW_SIZE as f32;
        f32::sqrt(weight)
            * (PI * (frequency * (2 * index + 1)) as f32 / (2 * WINDOW_SIZE) as f32).cos()
    };
    let pairs = (0..SIGNAL_LENGTH).map(|pair| (pair / WINDOW_SIZE, pair % WINDOW_SIZE));
    let (high, low): (Vec<_>, Vec<_>) =
        pairs.partition(|&(u, v)| u + v >= WINDOW_SIZE && u.min(v) > 1);
    let order = [&high[..], &low].concat();
    let basis = Matrix::from_fn(SIGNAL_LENGTH, SIGNAL_LENGTH, |row, pixel| {
        cosine(order[row].0, pixel / WINDOW_SIZE) * cosine(order[row].1, pixel % WINDOW_SIZE)
    });
    (basis, high.len())
}
