//! SIMD loops over slices, to be inlined within `vectorized!`.

use std::ops::Add;

use fearless_simd::{Select, Simd, SimdBase, SimdFloat};

use super::simd::{SimdVector, count_lanes, load, splat, store, vectorized};
use super::{Real, prefetch_into_l1};

/// Returns the inner product of `a` and the first `a.len()` values of `b`.
#[inline(always)]
pub fn compute_dot_product<S: Simd, T: Real>(simd: S, a: &[T], b: &[T]) -> T {
    if a.len() < count_lanes::<S, T>(simd) {
        return compute_scalar_dot_product(a, b);
    }
    compute_partial_sums::<S, T, 4>(simd, a, b).reduce_sum()
}

/// Returns the inner products of the `COUNT` slice pairs from `get_pair`, over `value_count` values
/// each. All pairs share one horizontal reduction, and a product does not depend on its pair index.
#[inline(always)]
pub fn compute_dot_products<'a, S: Simd, T: Real, const COUNT: usize>(
    simd: S,
    value_count: usize,
    get_pair: impl Fn(usize) -> (&'a [T], &'a [T]),
) -> [T; COUNT] {
    if value_count < count_lanes::<S, T>(simd) {
        return std::array::from_fn(|index| {
            compute_scalar_dot_product(&get_pair(index).0[..value_count], get_pair(index).1)
        });
    }
    let mut partial_sums = [splat(simd, T::ZERO); COUNT];
    for (index, partial_sums) in partial_sums.iter_mut().enumerate() {
        let (a, b) = get_pair(index);
        *partial_sums = compute_partial_sums::<S, T, 2>(simd, &a[..value_count], b);
    }
    reduce_vectors(partial_sums, Add::add)
}

#[inline(always)]
fn compute_scalar_dot_product<T: Real>(a: &[T], b: &[T]) -> T {
    a.iter().zip(&b[..a.len()]).fold(T::ZERO, |sum, (&a, &b)| sum + a * b)
}

/// Returns a vector whose lanes sum to a·b. `a` must be at least one vector long. More
/// `ACCUMULATORS` shorten the dependency chain, which is the bottleneck if no other product runs
/// concurrently.
#[inline(always)]
fn compute_partial_sums<S: Simd, T: Real, const ACCUMULATORS: usize>(
    simd: S,
    a: &[T],
    b: &[T],
) -> SimdVector<T, S> {
    let lane_count = count_lanes::<S, T>(simd);
    let b = &b[..a.len()];
    let mut sums = [splat(simd, T::ZERO); ACCUMULATORS];
    let mut remainder = (a, b);
    while remainder.0.len() >= 8 * lane_count {
        remainder = add_products::<S, T, 8>(simd, remainder, &mut sums);
    }
    if remainder.0.len() >= 4 * lane_count {
        remainder = add_products::<S, T, 4>(simd, remainder, &mut sums);
    }
    let mut sum = [sums[0]];
    for &other in &sums[1..] {
        sum[0] += other;
    }
    while remainder.0.len() >= lane_count {
        remainder = add_products::<S, T, 1>(simd, remainder, &mut sum);
    }
    if remainder.0.is_empty() {
        return sum[0];
    }
    // The last vector overlaps the previous vector, so the overlapping lanes are masked out.
    let lane_indices = SimdVector::<T, S>::from_fn(simd, |lane| T::from_f64(lane as f64));
    let is_new = lane_indices.simd_ge(T::from_f64((lane_count - remainder.0.len()) as f64));
    let (a, b) = (&a[a.len() - lane_count..], &b[a.len() - lane_count..]);
    is_new.select(load(simd, a, 0).mul_add(load(simd, b, 0), sum[0]), sum[0])
}

/// Adds the lane-wise products of the first `VECTORS` SIMD vectors of `a` and `b` to `sums`,
/// round-robin. Returns the unprocessed remainders of `a` and `b`.
#[inline(always)]
fn add_products<'a, S: Simd, T: Real, const VECTORS: usize>(
    simd: S,
    (a, b): (&'a [T], &'a [T]),
    sums: &mut [SimdVector<T, S>],
) -> (&'a [T], &'a [T]) {
    let width = VECTORS * count_lanes::<S, T>(simd);
    let (a, a_rest) = a.split_at(width);
    let (b, b_rest) = b.split_at(width);
    for index in 0..VECTORS {
        let sum = &mut sums[index % sums.len()];
        *sum = load(simd, a, index).mul_add(load(simd, b, index), *sum);
    }
    (a_rest, b_rest)
}

/// Reduces each vector to a scalar by `combine`, with half the shuffles of separate reductions.
#[inline(always)]
pub fn reduce_vectors<S: Simd, V: SimdBase<S, Element: Copy>, const COUNT: usize>(
    mut vectors: [V; COUNT],
    combine: impl Fn(V, V) -> V,
) -> [V::Element; COUNT] {
    const { assert!(COUNT.is_power_of_two() && V::LEN <= 32) };
    // Unrolled, so that every index is a constant and the vectors can stay in registers.
    macro_rules! reduce_levels {
        ($($level:literal)*) => {$(
            if V::LEN > 1 << $level {
                let count = (COUNT >> $level).max(1);
                for index in 0..count.div_ceil(2) {
                    let other = vectors[(2 * index + 1).min(count - 1)];
                    let (even, odd) = vectors[2 * index].deinterleave(other);
                    vectors[index] = combine(even, odd);
                }
            }
        )*};
    }
    reduce_levels!(0 1 2 3 4);
    let mut results = [vectors[0].as_slice()[0]; COUNT];
    for (results, vector) in results.chunks_mut(V::LEN).zip(&vectors) {
        results.copy_from_slice(&vector.as_slice()[..results.len()]);
    }
    results
}

/// Computes `output` = `base` + Σ weight·row over `terms`, accumulating in registers. If `base` is
/// `None`, the terms are added to `output` in place.
#[inline(always)]
pub fn add_weighted_rows<'a, S: Simd, T: Real>(
    simd: S,
    base: Option<&[T]>,
    terms: impl Iterator<Item = (T, &'a [T])> + Clone,
    output: &mut [T],
) {
    let lane_count = count_lanes::<S, T>(simd);
    let Some(last_column) = output.len().checked_sub(lane_count) else {
        for column in 0..output.len() {
            let initial = base.unwrap_or(output)[column];
            output[column] =
                terms.clone().fold(initial, |sum, (weight, row)| sum + weight * row[column]);
        }
        return;
    };
    // If the last vector overlaps the previous vector, it is computed first, before `output` is
    // overwritten.
    let mut overlapping = None;
    if !last_column.is_multiple_of(lane_count) {
        overlapping = Some(sum_weighted_span::<S, T, 1>(
            simd,
            base.unwrap_or(output),
            terms.clone(),
            last_column,
        ));
    }
    let mut column = 0;
    while column + 8 * lane_count <= output.len() {
        let sums =
            sum_weighted_span::<S, T, 8>(simd, base.unwrap_or(output), terms.clone(), column);
        column = store_span::<S, T>(&sums, output, column);
    }
    if column + 4 * lane_count <= output.len() {
        let sums =
            sum_weighted_span::<S, T, 4>(simd, base.unwrap_or(output), terms.clone(), column);
        column = store_span::<S, T>(&sums, output, column);
    }
    while column + lane_count <= output.len() {
        let sums =
            sum_weighted_span::<S, T, 1>(simd, base.unwrap_or(output), terms.clone(), column);
        column = store_span::<S, T>(&sums, output, column);
    }
    if let Some(sums) = overlapping {
        store_span::<S, T>(&sums, output, last_column);
    }
}

/// Returns `VECTORS` vectors of `base` + Σ weight·row, starting at `column`.
#[inline(always)]
fn sum_weighted_span<'a, S: Simd, T: Real, const VECTORS: usize>(
    simd: S,
    base: &[T],
    terms: impl Iterator<Item = (T, &'a [T])>,
    column: usize,
) -> [SimdVector<T, S>; VECTORS] {
    let width = VECTORS * count_lanes::<S, T>(simd);
    let base = &base[column..][..width];
    let mut sums = [splat(simd, T::ZERO); VECTORS];
    for (index, sum) in sums.iter_mut().enumerate() {
        *sum = load(simd, base, index);
    }
    for (weight, row) in terms {
        let weight = splat(simd, weight);
        let row = &row[column..][..width];
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = load(simd, row, index).mul_add(weight, *sum);
        }
    }
    sums
}

/// Stores `sums` starting at `column`, and returns the next column.
#[inline(always)]
fn store_span<S: Simd, T: Real>(
    sums: &[SimdVector<T, S>],
    output: &mut [T],
    column: usize,
) -> usize {
    let width = sums.len() * SimdVector::<T, S>::LEN;
    let output = &mut output[column..][..width];
    for (index, sum) in sums.iter().enumerate() {
        store::<S, T>(*sum, output, index);
    }
    column + width
}

/// Returns the Euclidean norm of `values`, even if their squares overflow or underflow.
#[inline(always)]
pub fn compute_norm<S: Simd, T: Real>(simd: S, values: &[T]) -> f64 {
    let energy = compute_dot_product(simd, values, values).to_f64();
    if is_energy_in_safe_range(energy) { energy.sqrt() } else { compute_rescaled_norm(values) }
}

#[inline(never)]
fn compute_rescaled_norm<T: Real>(values: &[T]) -> f64 {
    let max_magnitude = vectorized!(simd => compute_max_magnitude(simd, values));
    if max_magnitude == 0.0 {
        return 0.0;
    }
    let scale = compute_unit_scale(max_magnitude);
    values.iter().map(|value| (value.to_f64() * scale).powi(2)).sum::<f64>().sqrt() / scale
}

/// Returns a power of two that scales `magnitude` to about 1. Multiplication by a power of two is
/// exact.
pub fn compute_unit_scale(magnitude: f64) -> f64 {
    const EXPONENT_BITS: u64 = 0x7ff << 52;
    1.0 / f64::from_bits(magnitude.clamp(1e-300, 1e300).to_bits() & EXPONENT_BITS)
}

/// Returns whether the sum of squares `energy` is far from overflow and underflow in f32.
#[inline(always)]
pub fn is_energy_in_safe_range(energy: f64) -> bool {
    (1e-18..1e18).contains(&energy)
}

/// Returns the maximum absolute value in `values`, or NaN if any value is not finite.
#[inline(always)]
pub fn compute_max_magnitude<S: Simd, T: Real>(simd: S, values: &[T]) -> f64 {
    let zero = splat(simd, T::ZERO);
    // Zero times NaN or infinity is NaN, which propagates through a sum but not always through
    // `max`.
    let mut maxima = [zero; 4];
    let mut nan_sums = [zero; 4];
    let spans = values.chunks_exact(4 * count_lanes::<S, T>(simd));
    let remainder = spans.remainder();
    // Prefetches 8 KiB ahead, because the hardware prefetcher does not cross page boundaries.
    let mut prefetch_spans = spans.clone().skip(8192 / size_of::<[SimdVector<T, S>; 4]>());
    for span in spans {
        prefetch_into_l1(prefetch_spans.next().unwrap_or_default());
        for index in 0..4 {
            let vector = load(simd, span, index);
            maxima[index] = maxima[index].max(vector.abs());
            nan_sums[index] = vector.mul_add(zero, nan_sums[index]);
        }
    }
    let mut maximum = maxima[0].max(maxima[1]).max(maxima[2].max(maxima[3])).reduce_max().to_f64();
    let mut nan_sum = (nan_sums[0] + nan_sums[1] + nan_sums[2] + nan_sums[3]).reduce_sum().to_f64();
    for value in remainder {
        maximum = maximum.max(value.to_f64().abs());
        nan_sum += value.to_f64() * 0.0;
    }
    maximum + nan_sum
}
