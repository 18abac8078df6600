//! The CDF 9/7 wavelet on a plane of any size, by lifting, scaled to be nearly orthonormal.
//!
//! The transform is in place. Level l, counted from 0, transforms every 2ˡth row and the first
//! ⌈width/2ˡ⌉ columns. Low-pass columns precede high-pass columns, and rows stay interleaved.

use rayon::prelude::*;

use crate::linalg::simd::vectorized;
use crate::linalg::{Matrix, Real};

/// The weight of the two neighbors in each lifting step. Steps alternately update the odd and the
/// even samples.
const LIFTING_WEIGHTS: [f64; 4] =
    [-1.586_134_342_059_924, -0.052_980_118_572_961, 0.882_911_075_530_934, 0.443_506_852_043_971];
/// Low-pass coefficients are multiplied by this gain, and high-pass coefficients divided by it.
const LOW_PASS_GAIN: f64 = 1.149_604_398_860_241;
/// The minimum number of samples per parallel task.
const MIN_PARALLEL_SAMPLES: usize = 1 << 15;

/// Applies `level_count` levels of the forward transform to `plane`.
#[inline(never)]
pub fn decompose_plane<T: Real>(plane: &mut Matrix<T>, level_count: u32) {
    for level in 0..level_count {
        transform_rows(plane, level, decompose_row);
        transform_columns(plane, level, true);
    }
}

/// Inverts [`decompose_plane`].
#[inline(never)]
pub fn reconstruct_plane<T: Real>(plane: &mut Matrix<T>, level_count: u32) {
    for level in (0..level_count).rev() {
        transform_columns(plane, level, false);
        transform_rows(plane, level, reconstruct_row);
    }
}

fn transform_rows<T: Real>(plane: &mut Matrix<T>, level: u32, transform: fn(&mut [T], &mut [T])) {
    let stride = plane.column_count() << level;
    let width = plane.column_count().div_ceil(1 << level);
    if width > 1 {
        let rows = plane
            .values_mut()
            .par_chunks_mut(stride)
            .with_min_len(MIN_PARALLEL_SAMPLES.div_ceil(width));
        rows.for_each_init(
            || vec![T::ZERO; width],
            |scratch, row| transform(&mut row[..width], scratch),
        );
    }
}

fn decompose_row<T: Real>(row: &mut [T], scratch: &mut [T]) {
    scratch.copy_from_slice(row);
    let (low, high) = row.split_at_mut(scratch.len().div_ceil(2));
    vectorized!(_ => {
        low[low.len() - 1] = scratch[2 * low.len() - 2];
        for ((low, high), pair) in low.iter_mut().zip(&mut *high).zip(scratch.as_chunks::<2>().0) {
            [*low, *high] = *pair;
        }
        for (step, weight) in LIFTING_WEIGHTS.into_iter().enumerate() {
            apply_lifting_step(low, high, step, T::from_f64(weight));
        }
        scale_coefficients(low, LOW_PASS_GAIN);
        scale_coefficients(high, LOW_PASS_GAIN.recip());
    });
}

fn reconstruct_row<T: Real>(row: &mut [T], scratch: &mut [T]) {
    scratch.copy_from_slice(row);
    let (low, high) = scratch.split_at_mut(row.len().div_ceil(2));
    vectorized!(_ => {
        scale_coefficients(low, LOW_PASS_GAIN.recip());
        scale_coefficients(high, LOW_PASS_GAIN);
        for (step, weight) in LIFTING_WEIGHTS.into_iter().enumerate().rev() {
            apply_lifting_step(low, high, step, T::from_f64(-weight));
        }
        row[2 * low.len() - 2] = low[low.len() - 1];
        for ((low, high), pair) in low.iter().zip(&*high).zip(row.as_chunks_mut::<2>().0) {
            *pair = [*low, *high];
        }
    });
}

/// Applies one lifting step to a row, with symmetric extension at both ends.
#[inline(always)]
fn apply_lifting_step<T: Real>(low: &mut [T], high: &mut [T], step: usize, weight: T) {
    let (target, source) = if step.is_multiple_of(2) {
        (high, &*low)
    } else {
        low[0] += weight * (high[0] + high[0]);
        (&mut low[1..], &*high)
    };
    let last = source.len() - 1;
    add_weighted_neighbor_sum(target, source, &source[1..], weight);
    if let Some(end) = target.get_mut(last) {
        *end += weight * (source[last] + source[last]);
    }
}

/// Applies one level of the forward or inverse transform to the columns of `plane`. Each lifting
/// step lags the previous step by one row, so `plane` is loaded into cache only once.
fn transform_columns<T: Real>(plane: &mut Matrix<T>, level: u32, is_forward: bool) {
    let stride = plane.column_count() << level;
    let width = plane.column_count().div_ceil(1 << level);
    let mut rows: Vec<_> =
        plane.values_mut().chunks_mut(stride).map(|row| &mut row[..width]).collect();
    let height = rows.len();
    if height == 1 {
        return;
    }
    let mut gains = [LOW_PASS_GAIN, LOW_PASS_GAIN.recip()];
    if !is_forward {
        gains.reverse();
    }
    vectorized!(_ => for leading_row in 0..height + 6 {
        let lagged_row = |lag: usize| leading_row.checked_sub(lag).filter(|&y| y < height);
        if let Some(y) = lagged_row(if is_forward { 6 } else { 0 }) {
            scale_coefficients(rows[y], gains[y % 2]);
        }
        for stage in 0..LIFTING_WEIGHTS.len() {
            let (step, sign) = if is_forward { (stage, 1.0) } else { (3 - stage, -1.0) };
            if let Some(y) = lagged_row(stage + 1).filter(|y| y % 2 != step % 2) {
                let target = std::mem::take(&mut rows[y]);
                let above = y.abs_diff(1);
                let below = if y + 1 < height { y + 1 } else { y - 1 };
                add_weighted_neighbor_sum(target, rows[above], rows[below], T::from_f64(sign * LIFTING_WEIGHTS[step]));
                rows[y] = target;
            }
        }
    });
}

#[inline(always)]
fn add_weighted_neighbor_sum<T: Real>(target: &mut [T], before: &[T], after: &[T], weight: T) {
    for ((target, &before), &after) in target.iter_mut().zip(before).zip(after) {
        *target += weight * (before + after);
    }
}

#[inline(always)]
fn scale_coefficients<T: Real>(values: &mut [T], gain: f64) {
    let gain = T::from_f64(gain);
    values.iter_mut().for_each(|value| *value *= gain);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transform_round_trips_small_planes() {
        for (height, width) in (1..12).flat_map(|height| (1..12).map(move |width| (height, width)))
        {
            let plane = Matrix::from_fn(height, width, |y, x| ((7 * y + x * x) % 13) as f64);
            let mut restored = plane.clone();
            decompose_plane(&mut restored, 4);
            reconstruct_plane(&mut restored, 4);
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-10;
            assert!(plane.values().iter().zip(restored.values()).all(is_close), "{height}×{width}");
        }
    }

    #[test]
    fn cubic_has_zero_detail_coefficients() {
        let cubic = |index: usize| (index as f64 / 8.0).powi(3);
        let mut plane = Matrix::from_fn(24, 24, |y, x| cubic(y) + cubic(x));
        decompose_plane(&mut plane, 1);
        for (y, x) in (2..9).flat_map(|y| (2..9).map(move |x| (y, x))) {
            let details = [(2 * y, 12 + x), (2 * y + 1, x), (2 * y + 1, 12 + x)];
            assert!(details.iter().all(|&(y, x)| plane.row(y)[x].abs() < 1e-10));
        }
    }
}
