//! The decoder's deblocking filter.
//!
//! Patches are coded independently, so discontinuities between them are mostly quantization noise.
//! That noise appears as small DCT coefficients of shifted 8×8 blocks. The filter subtracts the
//! mean of the blocks' noise estimates from the image.

use fearless_simd::{Simd, SimdBase, SimdFloat, f32x16};
use rayon::prelude::*;

use crate::linalg::Matrix;
use crate::linalg::simd::vectorized;

/// The soft threshold below which DCT coefficients are treated as noise, in quantizer steps.
const NOISE_THRESHOLD: f32 = 0.4;
const BLOCK_SIZE: usize = 8;
/// The number of horizontally adjacent blocks that are transformed together, one per SIMD lane.
const LANE_COUNT: usize = 16;
/// The number of rows that one task filters.
const STRIP_ROWS: usize = 96;

/// Deblocks a decoded `plane` whose codes were quantized with `step`.
pub fn deblock_plane(plane: &Matrix<f32>, step: f32) -> Matrix<f32> {
    let mut filtered = Matrix::zeros(plane.row_count(), plane.column_count());
    let strips = filtered.values_mut().par_chunks_mut(STRIP_ROWS * plane.column_count());
    strips.enumerate().for_each_init(
        || StripFilter::new(plane.column_count()),
        |strip, (index, output)| vectorized!(simd => strip.filter_strip(simd, plane, index * STRIP_ROWS, step, output)),
    );
    filtered
}

/// The buffers for one strip of rows, padded by one block on every side. Each row is deinterleaved
/// into eight phases, so that corresponding pixels of adjacent blocks are contiguous.
struct StripFilter {
    phase_length: usize,
    row_buffer: Vec<f32>,
    pixels: Vec<f32>,
    noise: Vec<f32>,
}

impl StripFilter {
    fn new(width: usize) -> Self {
        let phase_length = (width.div_ceil(BLOCK_SIZE) + 1).next_multiple_of(LANE_COUNT) + 1;
        let zeros = || vec![0.0; (STRIP_ROWS + 2 * BLOCK_SIZE) * BLOCK_SIZE * phase_length];
        let row_buffer = vec![0.0; BLOCK_SIZE * phase_length];
        Self { phase_length, row_buffer, pixels: zeros(), noise: zeros() }
    }

    #[inline(always)]
    fn filter_strip<S: Simd>(
        &mut self,
        simd: S,
        plane: &Matrix<f32>,
        first_row: usize,
        step: f32,
        output: &mut [f32],
    ) {
        let width = plane.column_count();
        let phase_length = self.phase_length;
        let row_count = output.len() / plane.column_count();
        for (y, phases) in self.pixels.chunks_exact_mut(BLOCK_SIZE * phase_length).enumerate() {
            let row =
                plane.row((first_row + y).saturating_sub(BLOCK_SIZE).min(plane.row_count() - 1));
            self.row_buffer[..BLOCK_SIZE].fill(row[0]);
            self.row_buffer[BLOCK_SIZE..][..width].copy_from_slice(row);
            self.row_buffer[BLOCK_SIZE + width..].fill(row[width - 1]);
            for (phase, values) in phases.chunks_exact_mut(phase_length).enumerate() {
                let pairs = values.iter_mut().zip(self.row_buffer.as_chunks::<BLOCK_SIZE>().0);
                pairs.for_each(|(value, block)| *value = block[phase % BLOCK_SIZE]);
            }
        }
        self.noise.fill(0.0);
        let noise_scale = (NOISE_THRESHOLD * step).powi(-2);
        for y in 1..row_count + BLOCK_SIZE {
            let shift = (y, (3 * y + 1) % BLOCK_SIZE);
            for first_block in (0..phase_length - 1).step_by(LANE_COUNT) {
                self.accumulate_noise(simd, shift, first_block, noise_scale);
            }
        }
        // Each pixel is covered by `BLOCK_SIZE` blocks, one per vertical shift.
        let weight = (BLOCK_SIZE as f32).recip();
        let noise = self.noise.chunks_exact(BLOCK_SIZE * phase_length).skip(BLOCK_SIZE);
        for ((y, output), noise) in (first_row..).zip(output.chunks_exact_mut(width)).zip(noise) {
            for (phase, values) in noise.chunks_exact(phase_length).enumerate() {
                let pairs = values.iter().zip(self.row_buffer.as_chunks_mut::<BLOCK_SIZE>().0);
                pairs.for_each(|(noise, block)| block[phase % BLOCK_SIZE] = *noise);
            }
            let noise = &self.row_buffer[BLOCK_SIZE..];
            for ((output, pixel), noise) in output.iter_mut().zip(plane.row(y)).zip(noise) {
                *output = pixel - weight * noise;
            }
        }
    }

    /// Adds to `noise` the noise estimates of [`LANE_COUNT`] adjacent blocks, starting at
    /// `first_block` and offset by (`y`, `x`) pixels.
    #[inline(always)]
    fn accumulate_noise<S: Simd>(
        &mut self,
        simd: S,
        (y, x): (usize, usize),
        first_block: usize,
        noise_scale: f32,
    ) {
        let phase_length = self.phase_length;
        let to_offset = |dy: usize, dx: usize| {
            ((y + dy) * BLOCK_SIZE + (x + dx) % BLOCK_SIZE) * phase_length
                + first_block
                + (x + dx) / BLOCK_SIZE
        };
        let one = f32x16::splat(simd, 1.0);
        let mut block = [[one; BLOCK_SIZE]; BLOCK_SIZE];
        for (dy, row) in block.iter_mut().enumerate() {
            for (dx, pixel) in row.iter_mut().enumerate() {
                *pixel = f32x16::from_slice(simd, &self.pixels[to_offset(dy, dx)..][..LANE_COUNT]);
            }
            *row = compute_dct(simd, *row);
        }
        for dx in 0..BLOCK_SIZE {
            let mut column = [one; BLOCK_SIZE];
            for (value, row) in column.iter_mut().zip(&block) {
                *value = row[dx];
            }
            column = compute_dct(simd, column);
            for coefficient in &mut column {
                let divisor =
                    (*coefficient * *coefficient).mul_add(f32x16::splat(simd, noise_scale), one);
                *coefficient /= divisor * divisor;
            }
            if dx == 0 {
                column[0] = f32x16::splat(simd, 0.0);
            }
            for (row, value) in block.iter_mut().zip(compute_inverse_dct(simd, column)) {
                row[dx] = value;
            }
        }
        for (dy, row) in block.into_iter().enumerate() {
            for (dx, value) in compute_inverse_dct(simd, row).into_iter().enumerate() {
                let noise = &mut self.noise[to_offset(dy, dx)..][..LANE_COUNT];
                (f32x16::from_slice(simd, noise) + value).store_slice(noise);
            }
        }
    }
}

/// The first half of each orthonormal DCT-II basis vector. Even vectors are symmetric, and odd ones
/// antisymmetric.
const DCT_BASIS: [[f32; 4]; BLOCK_SIZE] = {
    let [a, b, c, d, e, f, g] = [
        0.490_392_64,
        0.461_939_77,
        0.415_734_8,
        0.353_553_4,
        0.277_785_12,
        0.191_341_72,
        0.097_545_16,
    ];
    [
        [d, d, d, d],
        [a, c, e, g],
        [b, f, -f, -b],
        [c, -g, -a, -e],
        [d, -d, -d, d],
        [e, -a, g, c],
        [f, -b, b, -f],
        [g, -e, c, -a],
    ]
};

#[inline(always)]
fn compute_dct<S: Simd>(simd: S, values: [f32x16<S>; BLOCK_SIZE]) -> [f32x16<S>; BLOCK_SIZE] {
    let mut output = [f32x16::splat(simd, 0.0); BLOCK_SIZE];
    for index in 0..BLOCK_SIZE / 2 {
        let mirrored = values[BLOCK_SIZE - 1 - index];
        let folded = [values[index] + mirrored, values[index] - mirrored];
        for (frequency, output) in output.iter_mut().enumerate() {
            *output = folded[frequency % 2]
                .mul_add(f32x16::splat(simd, DCT_BASIS[frequency][index]), *output);
        }
    }
    output
}

#[inline(always)]
fn compute_inverse_dct<S: Simd>(
    simd: S,
    values: [f32x16<S>; BLOCK_SIZE],
) -> [f32x16<S>; BLOCK_SIZE] {
    let mut output = values;
    for index in 0..BLOCK_SIZE / 2 {
        let mut sums = [f32x16::splat(simd, 0.0); 2];
        for (frequency, value) in values.into_iter().enumerate() {
            sums[frequency % 2] = value
                .mul_add(f32x16::splat(simd, DCT_BASIS[frequency][index]), sums[frequency % 2]);
        }
        output[index] = sums[0] + sums[1];
        output[BLOCK_SIZE - 1 - index] = sums[0] - sums[1];
    }
    output
}
