//! The leading eigenvector of a positive semi-definite operator, by the Lanczos iteration.

use super::simd::vectorized;
use super::{compute_norm, lanes};

/// Returns the unit vector v with ‖Av − λv‖ ≤ `tolerance`·λ, where λ is the largest eigenvalue of
/// A. `apply_operator` writes Av to its second argument.
///
/// `initial` is a unit vector that is not orthogonal to v, and v·`initial` is positive. If λ is
/// repeated, v is the projection of `initial` on its eigenspace, so v is rotation-equivariant.
pub fn compute_leading_eigenvector(
    initial: &[f64],
    tolerance: f64,
    apply_operator: &mut dyn FnMut(&[f64], &mut [f64]),
) -> Vec<f64> {
    let size = initial.len();
    let mut basis = initial.to_vec();
    let mut projected = TridiagonalMatrix::default();
    let mut product = vec![0.0; size];
    loop {
        let last_vector = &basis[basis.len() - size..];
        apply_operator(last_vector, &mut product);
        let diagonal = super::compute_dot_product(last_vector, &product);
        // Orthogonalizes twice: the rounding errors of one pass would produce a spurious copy of
        // the eigenvalue.
        for _ in 0..2 {
            let projections: Vec<f64> = basis
                .chunks_exact(size)
                .map(|vector| -super::compute_dot_product(vector, &product))
                .collect();
            add_linear_combination(&projections, &basis, &mut product);
        }
        let (eigenvalue, weights) = projected.append_row(diagonal);
        let off_diagonal = compute_norm(&product);
        let is_unconverged = off_diagonal * weights[weights.len() - 1] > tolerance * eigenvalue;
        if !is_unconverged || weights.len() == size {
            product.fill(0.0);
            add_linear_combination(&weights, &basis, &mut product);
            return product;
        }
        projected.off_diagonal.push(off_diagonal);
        basis.extend(product.iter().map(|entry| entry / off_diagonal));
    }
}

fn add_linear_combination(weights: &[f64], vectors: &[f64], output: &mut [f64]) {
    let size = output.len();
    let terms =
        weights.iter().enumerate().map(|(index, &weight)| (weight, &vectors[index * size..]));
    vectorized!(simd => lanes::add_weighted_rows(simd, None, terms, output));
}

/// The tridiagonal projection of the operator on the Lanczos basis. Every Lanczos step needs the
/// leading eigenpair, so `append_row` computes it in O(n) passes instead of a full decomposition.
#[derive(Default)]
struct TridiagonalMatrix {
    diagonal: Vec<f64>,
    /// The entries adjacent to the diagonal. They are all positive, so the leading eigenvector has
    /// only positive entries.
    off_diagonal: Vec<f64>,
    max_eigenvalue: f64,
}

impl TridiagonalMatrix {
    /// Appends a row with the entry `diagonal`, and returns the leading eigenvalue and unit
    /// eigenvector.
    fn append_row(&mut self, diagonal: f64) -> (f64, Vec<f64>) {
        self.diagonal.push(diagonal);
        let Some(&off_diagonal) = self.off_diagonal.last() else {
            self.max_eigenvalue = diagonal;
            return (diagonal, vec![1.0]);
        };
        // Newton's method on the characteristic polynomial converges monotonically from any upper
        // bound.
        let half_gap = (self.max_eigenvalue - diagonal) / 2.0;
        let mut shift = (diagonal + half_gap + half_gap.hypot(off_diagonal)) * (1.0 + 1e-12);
        let mut inverse_pivots = vec![0.0; self.diagonal.len()];
        loop {
            let step = self.factorize_shifted_matrix(shift, &mut inverse_pivots).recip();
            if step > 1e-11 * shift {
                shift -= step - 1e-12 * shift;
            } else {
                self.max_eigenvalue = shift;
                break;
            }
        }
        // Computes the eigenvector by inverse iteration. Every term is positive, so even the
        // near-zero last entry has a small relative error.
        let mut vector = vec![1.0; inverse_pivots.len()];
        for _ in 0..4 {
            for (row, off_diagonal) in self.off_diagonal.iter().enumerate() {
                vector[row + 1] += off_diagonal * inverse_pivots[row] * vector[row];
            }
            let mut carry = 0.0;
            for row in (0..vector.len()).rev() {
                vector[row] = (vector[row] + carry) * inverse_pivots[row];
                carry = self.off_diagonal[row.saturating_sub(1)] * vector[row];
            }
            let scale = compute_norm(&vector).recip();
            vector.iter_mut().for_each(|entry| *entry *= scale);
        }
        (shift, vector)
    }

    /// Writes the reciprocal pivots of `shift`·I − `self` to `inverse_pivots`. Returns the
    /// derivative of log det(`shift`·I − `self`) with respect to `shift`.
    fn factorize_shifted_matrix(&self, shift: f64, inverse_pivots: &mut [f64]) -> f64 {
        let mut correction = 0.0;
        let mut pivot_derivative = 1.0;
        let mut derivative = 0.0;
        for (row, inverse) in inverse_pivots.iter_mut().enumerate() {
            *inverse = (shift - self.diagonal[row] - correction).recip();
            derivative += pivot_derivative * *inverse;
            correction =
                self.off_diagonal.get(row).map_or(0.0, |off_diagonal| off_diagonal * off_diagonal)
                    * *inverse;
            pivot_derivative = 1.0 + correction * *inverse * pivot_derivative;
        }
        derivative
    }
}
