//! Computes the sum of squared errors between an original and a decoded input, excluding alpha.

use rayon::prelude::*;

use crate::Result;
use crate::format::array::InputArray;
use crate::format::image::Image;
use crate::samples::{Sample, with_samples};
use crate::transform::PatchGrid;

/// The number of pixels or time steps per partial sum. It is fixed, so that the total does not
/// depend on the thread count.
const CHUNK_POSITION_COUNT: usize = 1 << 14;

pub(super) fn sum_image_squared_error(grid: &PatchGrid, original: &Image, decoded: &Image) -> f64 {
    let chunk_length = CHUNK_POSITION_COUNT * grid.stride;
    let sums: Vec<f64> = with_samples!(original.samples(), original => {
        with_samples!(decoded.samples(), decoded => {
            let chunks = original.par_chunks(chunk_length).zip(decoded.par_chunks(chunk_length));
            chunks.map(|(left, right)| compute_squared_distance(grid, left, right)).collect()
        })
    });
    sums.iter().sum()
}

/// Returns the sum of squared errors between `original` and `decoded`. `name` identifies `original`
/// in error messages.
pub(super) fn sum_waveform_squared_error(
    grid: &PatchGrid,
    original: &InputArray,
    name: &str,
    decoded: &[f64],
) -> Result<f64> {
    let chunk_length = CHUNK_POSITION_COUNT * grid.stride;
    let sums = decoded.par_chunks(chunk_length).enumerate().map(|(index, decoded)| {
        let mut samples = vec![0.0_f64; decoded.len()];
        original.read_rows(name, index * chunk_length, &mut samples)?;
        original.metadata.restore_column_order(&mut samples);
        Ok(compute_squared_distance(grid, &samples, decoded))
    });
    Ok(sums.collect::<Result<Vec<_>>>()?.iter().sum())
}

fn compute_squared_distance<A: Sample, B: Sample>(
    grid: &PatchGrid,
    left: &[A],
    right: &[B],
) -> f64 {
    let positions = left.chunks_exact(grid.stride).zip(right.chunks_exact(grid.stride));
    let sum_channels = |(left, right): (&[A], &[B])| {
        let pairs = left[..grid.channel_count].iter().zip(right);
        pairs.map(|(&a, &b)| (a.into() - b.into()).powi(2)).sum::<f64>()
    };
    positions.map(sum_channels).sum()
}
