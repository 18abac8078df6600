//! Lattice reduction on an exact Gram matrix: Nguyen and Stehlé's L² with Schnorr and Euchner's
//! deep insertions. The vectors may be linearly dependent.

use shared::linalg::{Matrix, compute_dot_product};
use shared::{Cancellation, Result};

use crate::statistics::subtract_scaled_vector;

/// The Lovász parameter δ. A vector is inserted at an earlier index `i` if
/// `projected_norms[i] < δ * squared_norms[i]`.
const LOVASZ_DELTA: f64 = 0.99;
/// The maximum number of steps per reduction pass. The reduction does not converge if the inner
/// products only approximate integers and belong to no lattice.
const MAX_STEPS: usize = 1_500_000;

/// The generating vectors of a lattice. Each matrix row holds one vector's inner products with the
/// current vectors, followed by its inner products with the original vectors.
struct LatticeGenerators(Matrix<f64>);

/// Returns a reduced basis of the lattice whose generators have the integer Gram matrix `gram`, or
/// `None` if the reduction does not converge. Each basis vector is represented by its inner
/// products with the generators.
pub fn reduce_basis(
    gram: &Matrix<f64>,
    cancellation: &dyn Cancellation,
) -> Result<Option<Vec<Vec<f64>>>> {
    let vector_count = gram.row_count();
    let mut vectors = LatticeGenerators(Matrix::from_fn(vector_count, 2 * vector_count, |y, x| {
        gram.row(y)[x % vector_count]
    }));
    let mut order: Vec<usize> = (0..vector_count).collect();
    for is_deep in [false, true] {
        if !vectors.run_reduction(&mut order, is_deep, cancellation)? {
            return Ok(None);
        }
    }
    Ok(Some(order.iter().map(|&vector| vectors.0.row(vector)[vector_count..].to_vec()).collect()))
}

impl LatticeGenerators {
    /// Reduces the vectors listed in `order`, with deep insertions if `is_deep`. Returns whether
    /// the reduction converged within `MAX_STEPS`.
    fn run_reduction(
        &mut self,
        order: &mut Vec<usize>,
        is_deep: bool,
        cancellation: &dyn Cancellation,
    ) -> Result<bool> {
        // The Gram-Schmidt coefficients μ and the squared norms of the orthogonalized vectors.
        let mut mu = Matrix::zeros(order.len(), self.0.row_count());
        let mut squared_norms = Vec::new();
        let mut products = Vec::new();
        let mut projected_norms = Vec::new();
        for _ in 0..MAX_STEPS {
            cancellation.check_cancelled()?;
            let Some(&vector) = order.get(squared_norms.len()) else { return Ok(true) };
            let index = squared_norms.len();
            products.clear();
            for (previous, &other) in order[..index].iter().enumerate() {
                let projection = compute_dot_product(&mu.row(previous)[..previous], &products);
                products.push(self.0.row(vector)[other] - projection);
            }
            let mut coefficients: Vec<f64> =
                products.iter().zip(&squared_norms).map(|(a, b)| a / b).collect();
            if coefficients.iter().any(|mu| mu.abs() > 0.51) {
                for previous in (0..index).rev() {
                    let multiple = coefficients[previous].round();
                    if multiple != 0.0 {
                        self.subtract_vector_multiple(vector, order[previous], multiple);
                        subtract_scaled_vector(
                            &mut coefficients,
                            multiple,
                            &mu.row(previous)[..previous],
                        );
                    }
                }
                continue;
            }
            projected_norms.clear();
            projected_norms.push(self.0.row(vector)[vector]);
            if projected_norms[0] < 0.0 {
                return Ok(false);
            }
            if projected_norms[0] == 0.0 {
                order.remove(index);
                continue;
            }
            (0..index).for_each(|previous| {
                projected_norms
                    .push(projected_norms[previous] - coefficients[previous] * products[previous])
            });
            let is_shorter = |&position: &usize| {
                projected_norms[position] < LOVASZ_DELTA * squared_norms[position]
            };
            let insert_index = match is_deep {
                true => (0..index).find(is_shorter),
                false => (0..index).rev().take_while(is_shorter).last(),
            };
            let insert_index = insert_index.unwrap_or(index);
            order[insert_index..=index].rotate_right(1);
            mu.row_mut(insert_index)[..insert_index].copy_from_slice(&coefficients[..insert_index]);
            squared_norms.truncate(insert_index);
            squared_norms.push(projected_norms[insert_index]);
        }
        Ok(false)
    }

    fn subtract_vector_multiple(&mut self, vector: usize, other: usize, multiple: f64) {
        let vector_count = self.0.row_count();
        let subtrahend = self.0.row(other).to_vec();
        let row = self.0.row_mut(vector);
        subtract_scaled_vector(row, multiple, &subtrahend);
        row[vector] -= multiple * row[other];
        for other in 0..vector_count {
            self.0.row_mut(other)[vector] = self.0.row(vector)[other];
        }
    }
}
