//! Converts between interleaved RGB samples and planes of an orthonormal opponent color space,
//! which has one luminance and two chrominance channels. Gray images are only scaled.

use rayon::prelude::*;
use shared::linalg::Matrix;

use super::PatchGrid;
use crate::samples::Sample;

/// The minimum number of pixel rows per parallel task.
const MIN_PARALLEL_LINES: usize = 16;

const OPPONENT_COLOR_BASIS: [[f32; 3]; 3] = {
    let a = 0.577_350_26;
    let b = std::f32::consts::FRAC_1_SQRT_2;
    let c = 0.408_248_3;
    [[a, a, a], [b, 0.0, -b], [c, -2.0 * c, c]]
};

/// Converts `samples` to one `channel` of the opponent color space. Pads `plane` by repeating the
/// last column and row.
pub(super) fn extract_opponent_plane<S: Sample>(
    plane: &mut Matrix<f32>,
    grid: &PatchGrid,
    samples: &[S],
    channel: usize,
) {
    let line_length = grid.width * grid.stride;
    let width = plane.column_count();
    let lines = plane.values_mut().par_chunks_exact_mut(width).enumerate();
    lines.with_min_len(MIN_PARALLEL_LINES).for_each(|(y, output)| {
        let line = &samples[y.min(grid.height - 1) * line_length..][..line_length];
        let pixels = output.iter_mut().zip(line.chunks_exact(grid.stride));
        let to_f32 = |sample: S| sample.into() as f32;
        let scale = grid.sample_scale.recip() as f32;
        if grid.channel_count == 1 {
            pixels.for_each(|(output, pixel)| *output = scale * to_f32(pixel[0]));
        } else {
            let [r, g, b] = OPPONENT_COLOR_BASIS[channel].map(|weight| scale * weight);
            pixels.for_each(|(output, pixel)| {
                *output = r * to_f32(pixel[0]) + g * to_f32(pixel[1]) + b * to_f32(pixel[2]);
            });
        }
        let last = output[grid.width - 1];
        output[grid.width..].fill(last);
    });
}

/// Inverts [`extract_opponent_plane`] for all channels: writes `planes` as gray or RGB `samples`.
pub(crate) fn write_planes<S: Sample>(grid: &PatchGrid, planes: &[Matrix<f32>], samples: &mut [S]) {
    let lines = samples.par_chunks_exact_mut(grid.width * grid.stride).enumerate();
    lines.with_min_len(MIN_PARALLEL_LINES).for_each(|(y, line)| {
        let pixels = line.chunks_exact_mut(grid.stride);
        let to_sample = |value: f32| S::from_f64_rounded(f64::from(value) * grid.sample_scale);
        let [first, second, third] = planes else {
            let pairs = pixels.zip(planes[0].row(y));
            return pairs.for_each(|(pixel, &gray)| pixel[0] = to_sample(gray));
        };
        let components = first.row(y).iter().zip(second.row(y)).zip(third.row(y));
        for (pixel, ((a, b), c)) in pixels.zip(components) {
            for (channel, output) in pixel[..3].iter_mut().enumerate() {
                let [u, v, w] = OPPONENT_COLOR_BASIS.map(|opponent| opponent[channel]);
                *output = to_sample(a * u + b * v + c * w);
            }
        }
    });
}
