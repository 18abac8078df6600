//! A Haar-distributed orthogonal matrix Q: Gram-Schmidt on the rows of a Gaussian matrix.
//!
//! The arithmetic has no fused operations and a fixed summation order, so the result is
//! bit-identical on every CPU.

use rayon::prelude::*;
use shared::linalg::Matrix;
use shared::{Cancellation, Result};

use super::SecretBytes;
use super::keystream::Keystream;
use super::zeroizing::ZeroizingMatrix;

/// The block size of Gram-Schmidt. It affects cache use but not the result.
const ROWS_PER_PANEL: usize = 32;
/// The minimum number of multiplications per parallel task.
const MIN_PARALLEL_FLOPS: usize = 1 << 18;

pub(super) fn generate_haar_rotation(
    seed: &SecretBytes,
    signal_length: usize,
    cancellation: &dyn Cancellation,
) -> Result<ZeroizingMatrix<f64>> {
    let mut stream = Keystream::new(seed);
    // The matrix is wrapped before it is filled, so that it is also zeroized on cancellation.
    let mut rotation = ZeroizingMatrix(Matrix::zeros(signal_length, signal_length));
    // An even block size keeps each pair of Gaussians inside one block.
    for block in rotation.0.values_mut().chunks_mut(MIN_PARALLEL_FLOPS) {
        cancellation.check_cancelled()?;
        for pair in block.chunks_mut(2) {
            pair.copy_from_slice(&stream.sample_gaussian_pair()[..pair.len()]);
        }
    }
    // One pass loses orthogonality in proportion to the condition number; a second pass restores
    // orthogonality.
    orthonormalize_rows(rotation.0.values_mut(), signal_length, cancellation)?;
    orthonormalize_rows(rotation.0.values_mut(), signal_length, cancellation)?;
    Ok(rotation)
}

/// Orthonormalizes `rows` by modified Gram-Schmidt: subtracts from each row its projection on each
/// earlier row, in order.
fn orthonormalize_rows(
    mut rows: &mut [f64],
    signal_length: usize,
    cancellation: &dyn Cancellation,
) -> Result<()> {
    while !rows.is_empty() {
        cancellation.check_cancelled()?;
        let (panel, remaining) = rows.split_at_mut(rows.len().min(ROWS_PER_PANEL * signal_length));
        for start in (0..panel.len()).step_by(signal_length) {
            let (orthonormal, rest) = panel.split_at_mut(start);
            let row = &mut rest[..signal_length];
            subtract_projection(orthonormal, row);
            let norm = compute_dot_product(row, row).sqrt();
            row.iter_mut().for_each(|value| *value /= norm);
        }
        remaining
            .par_chunks_exact_mut(signal_length)
            .with_min_len(MIN_PARALLEL_FLOPS.div_ceil(panel.len()))
            .for_each(|row| subtract_projection(panel, row));
        rows = remaining;
    }
    Ok(())
}

fn subtract_projection(basis: &[f64], row: &mut [f64]) {
    for basis_row in basis.chunks_exact(row.len()) {
        let coefficient = compute_dot_product(basis_row, row);
        row.iter_mut()
            .zip(basis_row)
            .for_each(|(value, basis_row)| *value -= coefficient * basis_row);
    }
}

/// Returns the dot product of `a` and `b` with a fixed summation order: term i is added to partial
/// sum i mod 8, and the partial sums are added in order.
fn compute_dot_product(a: &[f64], b: &[f64]) -> f64 {
    let (a_blocks, a_tail) = a.as_chunks::<8>();
    let (b_blocks, b_tail) = b.as_chunks::<8>();
    let mut sums = [0.0; 8];
    let mut add = |a: &[f64], b: &[f64]| {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
    };
    a_blocks.iter().zip(b_blocks).for_each(|(a, b)| add(a, b));
    add(a_tail, b_tail);
    sums.iter().sum()
}
