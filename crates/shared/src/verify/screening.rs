//! Checks that run on every code, at little more than the cost of computing its residual.

use fearless_simd::{Simd, SimdBase, SimdFloat};

use crate::linalg::simd::{self, SimdVector, load, splat, vectorized};
use crate::linalg::{AlignedBuffer, MatrixRef, Real, compute_norm, lanes, prefetch_into_l1};
use crate::pursuit::{
    Code, Codes, PursuitConfig, compute_residual, compute_rounding_bound, get_zero_threshold,
};

/// The prefetch distance, in signals. The signals were evicted from cache while the server encoded
/// them.
const PREFETCH_DISTANCE: usize = 8;

/// The result of [`screen_codes`].
pub struct ScreeningReport {
    /// The residual norm ‖y − xD‖ of each signal.
    pub residual_norms: Vec<f64>,
    /// The row indices of possibly invalid codes. Valid codes can be flagged too, so confirm each
    /// with a [`CodeVerifier`](super::CodeVerifier).
    pub flagged_rows: Vec<usize>,
}

/// Flags each code that has too many atoms, stops before a bound of `config`, does not reduce the
/// residual, or violates y·r = ‖r‖² + α‖x‖₁. That identity holds for Lasso and, with α = 0, for
/// every least-squares fit.
///
/// # Panics
/// If the shapes of `atoms`, `signals` and `codes` are inconsistent.
#[inline(never)]
pub fn screen_codes<T: Real>(
    atoms: MatrixRef<T>,
    config: &PursuitConfig,
    signals: MatrixRef<T>,
    codes: &Codes<T>,
) -> ScreeningReport {
    let length = atoms.column_count();
    assert_eq!((signals.row_count(), signals.column_count()), (codes.len(), length));
    let max_support_size = config.compute_max_support_size(atoms.row_count(), length);
    let max_energy = match (config.rms(), config.alpha()) {
        (Some(rms), _) => rms * rms * length as f64,
        (_, Some(_)) => f64::INFINITY,
        _ => 0.0,
    };
    let negligible_fraction = (16.0 * get_zero_threshold(T::PRECISION)).powi(2);
    let tolerance = 4.0 * compute_rounding_bound(T::PRECISION, length);

    // The inner products y·y, y·r and r·r of each signal y and its residual r.
    let [yy, mut yr, mut rr] =
        vectorized!(simd => compute_inner_products(simd, atoms, signals, codes));
    if let Some(alpha) = config.alpha() {
        for (yr, code) in yr.iter_mut().zip(codes.iter()) {
            *yr -= alpha * code.coefficients.iter().map(|x| x.to_f64().abs()).sum::<f64>();
        }
    }
    let mut residual_norms: Vec<f64> = rr.iter().map(|rr| rr.sqrt()).collect();
    let residual = &mut *AlignedBuffer::zeros(length);
    for (row, rr) in
        rr.iter_mut().enumerate().filter(|(_, rr)| !lanes::is_energy_in_safe_range(**rr))
    {
        let code = codes.get(row);
        vectorized!(simd => compute_residual(simd, atoms, signals.row(row), code, residual));
        residual_norms[row] = compute_norm(residual);
        *rr = residual_norms[row].powi(2);
    }

    // Operators that do not short-circuit allow vectorization.
    let is_suspicious = move |support_size: usize, [yy, yr, rr, norm]: [f64; 4]| {
        let is_incomplete =
            (support_size < max_support_size) & (rr > max_energy.max(negligible_fraction * yy));
        let is_inconsistent = ((yr - rr).abs() > tolerance * yy)
            | ((support_size > 0) & (rr > (1.0 - tolerance) * yy));
        (support_size > max_support_size)
            | !norm.is_finite()
            | is_incomplete
            | (is_inconsistent & lanes::is_energy_in_safe_range(yy))
    };
    let support_sizes = codes.to_support_sizes();
    let mut flags = vec![false; codes.len()];
    let sums = yy.iter().zip(&yr).zip(&rr).zip(&residual_norms);
    let rows = flags.iter_mut().zip(&support_sizes).zip(sums);
    vectorized!(_ => for ((flag, &support_size), (((&yy, &yr), &rr), &norm)) in rows {
        *flag = is_suspicious(support_size.into(), [yy, yr, rr, norm]);
    });
    let flagged_rows = (0..flags.len()).filter(|&row| flags[row]).collect();
    ScreeningReport { residual_norms, flagged_rows }
}

/// Returns y·y, y·r and r·r for each signal y and its residual r, which is kept in registers.
#[inline(always)]
fn compute_inner_products<S: Simd, T: Real>(
    simd: S,
    atoms: MatrixRef<T>,
    signals: MatrixRef<T>,
    codes: &Codes<T>,
) -> [Vec<f64>; 3] {
    let length = atoms.column_count();
    let lane_count = simd::count_lanes::<S, T>(simd);
    let [mut signal_energies, mut cross_products, mut residual_energies] =
        [(); 3].map(|()| vec![0.0; codes.len()]);
    let outputs = signal_energies.iter_mut().zip(&mut cross_products).zip(&mut residual_energies);
    for (row, (signal, ((yy, yr), rr))) in signals.iter_rows().zip(outputs).enumerate() {
        let prefetch_values =
            signals.values().get((row + PREFETCH_DISTANCE) * length..).unwrap_or_default();
        if let Some(prefetch_values) = prefetch_values.first_chunk::<64>() {
            prefetch_into_l1(prefetch_values);
        }
        let code = codes.get(row);
        let mut sums = [splat(simd, T::ZERO); 3];
        let mut column = 0;
        while column + 4 * lane_count <= length {
            column = accumulate_span::<S, T, 4>(simd, atoms, signal, code, column, &mut sums);
        }
        while column + lane_count <= length {
            column = accumulate_span::<S, T, 1>(simd, atoms, signal, code, column, &mut sums);
        }
        let mut sums = [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum()];
        for (column, &y) in (column..).zip(&signal[column..]) {
            let r =
                code.iter_entries().fold(y, |r, (atom, x)| r - x * atoms.row(atom.into())[column]);
            sums = [sums[0] + y * y, sums[1] + y * r, sums[2] + r * r];
        }
        [*yy, *yr, *rr] = sums.map(T::to_f64);
    }
    [signal_energies, cross_products, residual_energies]
}

/// Adds the terms of y·y, y·r and r·r over `VECTORS` SIMD vectors from `column` to `yy`, `yr` and
/// `rr`. Returns the next column index.
#[inline(always)]
fn accumulate_span<S: Simd, T: Real, const VECTORS: usize>(
    simd: S,
    atoms: MatrixRef<T>,
    signal: &[T],
    code: Code<T>,
    column: usize,
    [yy, yr, rr]: &mut [SimdVector<T, S>; 3],
) -> usize {
    let width = VECTORS * simd::count_lanes::<S, T>(simd);
    let signal = &signal[column..][..width];
    let mut residual = [splat(simd, T::ZERO); VECTORS];
    for (index, r) in residual.iter_mut().enumerate() {
        *r = load(simd, signal, index);
    }
    for (&atom, &x) in code.support.iter().zip(code.coefficients) {
        let weight = splat(simd, -x);
        let atom = &atoms.row(atom.into())[column..][..width];
        for (index, r) in residual.iter_mut().enumerate() {
            *r = load(simd, atom, index).mul_add(weight, *r);
        }
    }
    for (index, &r) in residual.iter().enumerate() {
        let y = load(simd, signal, index);
        *yy = y.mul_add(y, *yy);
        *yr = y.mul_add(r, *yr);
        *rr = r.mul_add(r, *rr);
    }
    column + width
}
