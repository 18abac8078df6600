//! Splits an image into patches of wavelet detail coefficients. A three-level transform gives each
//! 8×8 block one low-band coefficient, stored as the patch mean, and 63 detail coefficients, which
//! form one row. Rows are ordered as in a [`PatchGrid`].
//!
//! RGB is first converted to the [opponent color space](super::color).

use rayon::prelude::*;
use shared::codec::wavelet;
use shared::linalg::{Matrix, MatrixRef, Real};

use super::color::extract_opponent_plane;
use super::{PatchGrid, PatchMeans};
use crate::samples::Sample;

pub(crate) const PATCH_SIZE: usize = 8;
pub(crate) const SIGNAL_LENGTH: usize = PATCH_SIZE * PATCH_SIZE - 1;
const LEVEL_COUNT: u32 = PATCH_SIZE.ilog2();
/// The magnitude below which a detail coefficient is treated as rounding error and zeroed, so that
/// a constant patch gives a zero row.
const ZERO_THRESHOLD: f32 = 1e-3;
/// Decomposes `samples` into rows of detail coefficients and low-band means. Only one plane is in
/// memory at a time.
pub(crate) fn extract_detail_coefficients<S: Sample>(
    grid: &PatchGrid,
    samples: &[S],
) -> (Matrix<f32>, PatchMeans) {
    let mut plane = allocate_plane(grid);
    let mut rows = Matrix::zeros(grid.count_signals(), SIGNAL_LENGTH);
    let mut means = vec![0.0; grid.count_signals()];
    let width = plane.column_count();
    let offsets = compute_detail_offsets(width);
    let rows_per_band = width / PATCH_SIZE * grid.channel_count;
    for channel in 0..grid.channel_count {
        extract_opponent_plane(&mut plane, grid, samples, channel);
        wavelet::decompose_plane(&mut plane, LEVEL_COUNT);
        let outputs = rows.values_mut().par_chunks_mut(rows_per_band * SIGNAL_LENGTH);
        let outputs = outputs.zip(means.par_chunks_mut(rows_per_band));
        let bands = plane.values().par_chunks(PATCH_SIZE * width);
        outputs.zip(bands).for_each(|((rows, means), band)| {
            let patches = rows.as_chunks_mut::<SIGNAL_LENGTH>().0.iter_mut().zip(means);
            let patches = patches.skip(channel).step_by(grid.channel_count);
            for (patch, (row, mean)) in patches.enumerate() {
                *mean = band[patch] / PATCH_SIZE as f32;
                for (output, (offset, stride)) in row.iter_mut().zip(offsets) {
                    let detail = band[offset + patch * stride];
                    *output = if detail.abs() < ZERO_THRESHOLD { 0.0 } else { detail };
                }
            }
        });
    }
    (rows, PatchMeans::F32(means))
}

/// Inverts [`extract_detail_coefficients`] to one plane per channel. `blocks` must yield all rows in order.
pub(crate) fn reconstruct_planes<T: Real, E>(
    grid: &PatchGrid,
    means: &PatchMeans,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
) -> Result<Vec<Matrix<f32>>, E> {
    let mut planes: Vec<_> = (0..grid.channel_count).map(|_| allocate_plane(grid)).collect();
    let mut first_row = 0;
    for block in blocks {
        let block = block?;
        planes.par_iter_mut().enumerate().for_each(|(channel, plane)| {
            scatter_detail_coefficients(
                block.view(),
                first_row,
                means,
                (channel, grid.channel_count),
                plane,
            );
        });
        first_row += block.row_count();
    }
    planes.par_iter_mut().for_each(|plane| wavelet::reconstruct_plane(plane, LEVEL_COUNT));
    Ok(planes)
}

/// Returns the 8×8 image whose only nonzero coefficients are `row`.
pub(crate) fn synthesize_patch(row: &[f64]) -> Vec<f64> {
    let mut plane = Matrix::zeros(PATCH_SIZE, PATCH_SIZE);
    for (&detail, (offset, _)) in row.iter().zip(compute_detail_offsets(PATCH_SIZE)) {
        plane.values_mut()[offset] = detail;
    }
    wavelet::reconstruct_plane(&mut plane, LEVEL_COUNT);
    plane.into_values()
}

fn allocate_plane(grid: &PatchGrid) -> Matrix<f32> {
    Matrix::zeros(grid.height.next_multiple_of(PATCH_SIZE), grid.width.next_multiple_of(PATCH_SIZE))
}

/// Returns `(offset, stride)` for each detail coefficient of a row: the coefficient of patch `p` is
/// at `offset + p * stride` in a band of eight transformed lines of length `width`. The
/// coefficients are in the order of an in-place, interleaved transform.
fn compute_detail_offsets(width: usize) -> [(usize, usize); SIGNAL_LENGTH] {
    std::array::from_fn(|index| {
        let y = (index + 1) / PATCH_SIZE;
        let x = (index + 1) % PATCH_SIZE;
        let level = (y | x).trailing_zeros() + 1;
        let subband_offset = (x >> (level - 1) & 1) * (width >> level);
        (y * width + subband_offset + (x >> level), PATCH_SIZE >> level)
    })
}

/// Writes the `rows` of one `channel` into its transformed `plane`. `rows` starts at `first_row`.
fn scatter_detail_coefficients<T: Real>(
    rows: MatrixRef<T>,
    first_row: usize,
    means: &PatchMeans,
    (channel, channel_count): (usize, usize),
    plane: &mut Matrix<f32>,
) {
    let width = plane.column_count();
    let offsets = compute_detail_offsets(width);
    let skipped = (channel + channel_count - first_row % channel_count) % channel_count;
    for (index, row) in (first_row..).zip(rows.iter_rows()).skip(skipped).step_by(channel_count) {
        let band = index / channel_count / (width / PATCH_SIZE);
        let patch = index / channel_count % (width / PATCH_SIZE);
        let band = &mut plane.values_mut()[band * PATCH_SIZE * width..];
        band[patch] = means.get_mean(index, PATCH_SIZE * PATCH_SIZE) as f32 * PATCH_SIZE as f32;
        // `plane` is zero-initialized, and most rows of a compressed image are zero.
        if row.iter().fold(false, |any, &detail| any | (detail != T::ZERO)) {
            for (detail, (offset, stride)) in row.iter().zip(offsets) {
                band[offset + patch * stride] = detail.to_f64() as f32;
            }
        }
    }
}
