use fearless_simd::{Simd, SimdBase};

use super::Real;
use super::simd::{count_lanes, load, splat, store, vectorized};

const MAX_LANE_COUNT: usize = 16;

/// Writes the transpose of the first `row_count` × `column_count` values of `source` to `target`.
/// Each slice is paired with its row stride.
#[inline(never)]
pub fn transpose_matrix<T: Real>(
    (source, source_stride): (&[T], usize),
    (row_count, column_count): (usize, usize),
    (target, target_stride): (&mut [T], usize),
) {
    vectorized!(simd => {
        let block_size = count_lanes::<_, T>(simd);
        for row in (0..row_count).step_by(block_size) {
            for column in (0..column_count).step_by(block_size) {
                let source = &source[row * source_stride + column..];
                let target = &mut target[column * target_stride + row..];
                if row + block_size <= row_count && column + block_size <= column_count {
                    transpose_block(simd, (source, source_stride), (target, target_stride));
                    continue;
                }
                for i in 0..block_size.min(row_count - row) {
                    for j in 0..block_size.min(column_count - column) {
                        target[j * target_stride + i] = source[i * source_stride + j];
                    }
                }
            }
        }
    });
}

/// Transposes a square block that is one vector wide. Each perfect shuffle moves one bit of the row
/// index to the column index.
#[inline(always)]
fn transpose_block<S: Simd, T: Real>(
    simd: S,
    (source, source_stride): (&[T], usize),
    (target, target_stride): (&mut [T], usize),
) {
    let block_size = count_lanes::<S, T>(simd);
    let mut rows = [splat(simd, T::ZERO); MAX_LANE_COUNT];
    for (index, row) in rows[..block_size].iter_mut().enumerate() {
        *row = load(simd, &source[index * source_stride..], 0);
    }
    for _ in 0..block_size.ilog2() {
        let previous = rows;
        for index in 0..block_size / 2 {
            (rows[2 * index], rows[2 * index + 1]) =
                previous[index].interleave(previous[index + block_size / 2]);
        }
    }
    for (index, row) in rows[..block_size].iter().enumerate() {
        store::<S, T>(*row, &mut target[index * target_stride..], 0);
    }
}
