//! The Cholesky factor L of the support's Gram matrix, updated as atoms are added and removed.

use fearless_simd::{Simd, SimdFloat};

use crate::linalg::simd::{count_lanes, load, splat, store};
use crate::linalg::{AlignedBuffer, Real};

pub struct CholeskyFactor<T> {
    /// The row stride of `entries`.
    stride: usize,
    /// The entries of L below the diagonal and of Lᵀ above the diagonal, so that forward and back
    /// substitution both read contiguous rows.
    entries: AlignedBuffer<T>,
    /// The reciprocals of L's diagonal.
    inverse_diagonal: Vec<T>,
    /// The solution w of Lw = s, where s holds the atoms' signs.
    forward_solution: Vec<T>,
    /// The right-hand side of a substitution. It is updated in whole vectors to avoid
    /// store-forwarding stalls, so its solved and unused entries have unspecified values.
    right_hand_side: AlignedBuffer<T>,
}

impl<T: Real> CholeskyFactor<T> {
    pub fn new(capacity: usize) -> Self {
        let stride = capacity.next_multiple_of(AlignedBuffer::<T>::VALUES_PER_LINE);
        Self {
            stride,
            entries: AlignedBuffer::zeros(capacity * stride),
            inverse_diagonal: Vec::with_capacity(capacity),
            forward_solution: Vec::with_capacity(capacity),
            right_hand_side: AlignedBuffer::zeros(stride),
        }
    }

    pub fn clear(&mut self) {
        self.inverse_diagonal.clear();
        self.forward_solution.clear();
    }

    /// Extends the factor by one atom. `products` yields the atom's inner products with the support
    /// atoms, and `sign` is the sign of the atom's correlation.
    #[inline(always)]
    pub fn push_atom<S: Simd>(
        &mut self,
        simd: S,
        products: impl Iterator<Item = T>,
        squared_norm: T,
        sign: T,
    ) {
        let size = self.inverse_diagonal.len();
        let stride = self.stride;
        let lane_count = count_lanes::<S, T>(simd);
        let right_side = &mut self.right_hand_side[..size.next_multiple_of(lane_count)];
        right_side.iter_mut().zip(products).for_each(|(right_side, product)| *right_side = product);
        let (above, new_row) = self.entries.split_at_mut(size * stride);
        let mut distance = squared_norm;
        let mut forward_value = sign;
        for (index, row) in above.chunks_exact_mut(stride).enumerate() {
            let entry = right_side[index] * self.inverse_diagonal[index];
            let next = (index + 1) / lane_count;
            subtract_scaled_row(
                simd,
                entry,
                &row[next * lane_count..],
                &mut right_side[next * lane_count..],
            );
            new_row[index] = entry;
            row[size] = entry;
            distance -= entry * entry;
            forward_value -= entry * self.forward_solution[index];
        }
        // The pivot of a nearly dependent atom is clamped to the rounding level. The path then
        // transfers coefficient magnitude among the dependent atoms until one of them is removed.
        let min_distance = T::from_f64(4.0 * T::EPSILON);
        let inverse = T::ONE / if distance > min_distance { distance } else { min_distance }.sqrt();
        self.inverse_diagonal.push(inverse);
        self.forward_solution.push(forward_value * inverse);
    }

    /// Removes the atom at `index`. Givens rotations restore the triangular form of the later rows.
    pub fn remove_atom(&mut self, index: usize) {
        let stride = self.stride;
        let last = self.inverse_diagonal.len() - 1;
        let entries = &mut *self.entries;
        for column in index..last {
            let next = (column + 1) * stride;
            let a = entries[next + column];
            let b = T::ONE / self.inverse_diagonal[column + 1];
            let inverse = T::ONE / (a * a + b * b).sqrt();
            let cosine = a * inverse;
            let sine = b * inverse;
            let rotate = |pair: &mut [T]| {
                (pair[0], pair[1]) =
                    (cosine * pair[0] + sine * pair[1], cosine * pair[1] - sine * pair[0]);
            };
            for row in column + 2..=last {
                rotate(&mut entries[row * stride + column..]);
            }
            rotate(&mut self.forward_solution[column..]);
            self.inverse_diagonal[column] = inverse;
            for previous in 0..column {
                let entry = entries[next + previous];
                entries[column * stride + previous] = entry;
                entries[previous * stride + column] = entry;
            }
        }
        self.inverse_diagonal.pop();
        self.forward_solution.pop();
    }

    /// Solves LLᵀd = s for `direction`: the change of each coefficient per unit decrease of the
    /// penalty.
    #[inline(always)]
    pub fn solve_direction<S: Simd>(&mut self, simd: S, direction: &mut Vec<T>) {
        let size = self.inverse_diagonal.len();
        let lane_count = count_lanes::<S, T>(simd);
        let entries = &*self.entries;
        let right_side = &mut *self.right_hand_side;
        right_side[..size].copy_from_slice(&self.forward_solution);
        direction.resize(size, T::ZERO);
        for (index, (solved, &inverse)) in
            direction.iter_mut().zip(&self.inverse_diagonal).enumerate().rev()
        {
            *solved = right_side[index] * inverse;
            let unsolved = &mut right_side[..index.next_multiple_of(lane_count)];
            subtract_scaled_row(simd, *solved, &entries[index * self.stride..], unsolved);
        }
    }
}

/// Computes `output` −= `weight`·`row`, over the whole vectors of `output`.
#[inline(always)]
fn subtract_scaled_row<S: Simd, T: Real>(simd: S, weight: T, row: &[T], output: &mut [T]) {
    let lane_count = count_lanes::<S, T>(simd);
    let weight = splat(simd, -weight);
    for (output, row) in output.chunks_exact_mut(lane_count).zip(row.chunks_exact(lane_count)) {
        store::<S, T>(load(simd, row, 0).mul_add(weight, load(simd, output, 0)), output, 0);
    }
}
