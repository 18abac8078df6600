//! Jacobi sweeps that minimize Σₖ tr(Pₖ R Sₖ Rᵀ) over orthogonal R, for precision matrices Pₖ and
//! scatter matrices Sₖ. A sweep searches all rotations and reflections of each pair of axes, and
//! therefore corrects swapped axes, unlike gradient descent.

use std::f32::consts::TAU;

use shared::linalg::{Matrix, compute_dot_product};

use crate::statistics::{MatrixF32, find_argmax};

const ANGLE_COUNT: usize = 96;

/// One symmetric matrix per mixture component, stored with the component index varying fastest.
pub struct InterleavedMatrices {
    values: MatrixF32,
    component_count: usize,
}

impl InterleavedMatrices {
    pub fn new(matrices: &[MatrixF32]) -> Self {
        let size = matrices[0].row_count();
        let component_count = matrices.len();
        let get_entry = |row, column: usize| {
            matrices[column % component_count].row(row)[column / component_count]
        };
        Self { values: Matrix::from_fn(size, size * component_count, get_entry), component_count }
    }

    fn get_component_entries(&self, row: usize, column: usize) -> &[f32] {
        &self.values.row(row)[column * self.component_count..][..self.component_count]
    }
}

/// Applies the minimum-cost Givens rotation or reflection to each pair of rows of `rotation`.
/// `scatters` must hold the scatter matrices of the data under the initial `rotation`.
pub fn run_jacobi_sweep(
    precisions: &InterleavedMatrices,
    mut scatters: InterleavedMatrices,
    rotation: &mut MatrixF32,
) {
    let candidates: Vec<GivensRotation> = (0..2 * ANGLE_COUNT)
        .map(|index| {
            let (sin, cos) = (TAU * (index % ANGLE_COUNT) as f32 / ANGLE_COUNT as f32).sin_cos();
            GivensRotation {
                cos,
                sin,
                reflection_sign: if index < ANGLE_COUNT { 1.0 } else { -1.0 },
            }
        })
        .collect();
    let size = rotation.row_count();
    let component_count = scatters.component_count;
    for (i, j) in (0..size).flat_map(|j| (0..j).map(move |i| (i, j))) {
        let compute_cost = build_rotation_cost_fn(precisions, &scatters, i, j);
        let best_index = find_argmax(candidates.iter().map(|givens| -compute_cost(givens)));
        if best_index == 0 {
            continue;
        }
        let givens = candidates[best_index];
        givens.rotate_chunk_pair(rotation.values_mut(), size, i, j);
        givens.rotate_chunk_pair(scatters.values.values_mut(), size * component_count, i, j);
        for row in scatters.values.iter_rows_mut() {
            givens.rotate_chunk_pair(row, component_count, i, j);
        }
    }
}

#[derive(Clone, Copy)]
struct GivensRotation {
    cos: f32,
    sin: f32,
    reflection_sign: f32,
}

impl GivensRotation {
    /// Rotates chunks `i` and `j` of `values`, each of `chunk_length` elements. Requires `i < j`.
    fn rotate_chunk_pair(self, values: &mut [f32], chunk_length: usize, i: usize, j: usize) {
        let Self { cos, sin, reflection_sign } = self;
        let (head, tail) = values.split_at_mut(j * chunk_length);
        for (a, b) in head[i * chunk_length..][..chunk_length].iter_mut().zip(tail) {
            (*a, *b) = (cos * *a + sin * *b, reflection_sign * (cos * *b - sin * *a));
        }
    }
}

/// Returns a closure that computes the cost, up to a constant, of a Givens rotation of axes `i` and
/// `j`. The cost is a quadratic polynomial in the sine and cosine of the rotation angle.
fn build_rotation_cost_fn(
    precisions: &InterleavedMatrices,
    scatters: &InterleavedMatrices,
    i: usize,
    j: usize,
) -> impl Fn(&GivensRotation) -> f32 + use<> {
    let sum_outside_pair = |a, b| {
        let within = compute_dot_product(
            precisions.get_component_entries(a, i),
            scatters.get_component_entries(b, i),
        ) + compute_dot_product(
            precisions.get_component_entries(a, j),
            scatters.get_component_entries(b, j),
        );
        compute_dot_product(precisions.values.row(a), scatters.values.row(b)) - within
    };
    let [ii, ij, ji, jj] = [
        sum_outside_pair(i, i),
        sum_outside_pair(i, j),
        sum_outside_pair(j, i),
        sum_outside_pair(j, j),
    ];
    let mut sums = [0.0; 4];
    for component in 0..precisions.component_count {
        let [(p_difference, p_cross), (s_difference, s_cross)] = [precisions, scatters].map(|m| {
            let get_entry = |row, column| m.get_component_entries(row, column)[component];
            ((get_entry(i, i) - get_entry(j, j)) / 2.0, get_entry(i, j))
        });
        let terms = [
            p_difference * s_difference,
            p_difference * s_cross,
            p_cross * s_cross,
            p_cross * s_difference,
        ];
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    move |&GivensRotation { cos, sin, reflection_sign }| {
        let cos2 = cos * cos - sin * sin;
        let sin2 = 2.0 * cos * sin;
        let first_axis_cost = cos * ii + sin * ij + cos2 * sums[0] + sin2 * sums[1];
        first_axis_cost + reflection_sign * (cos * jj - sin * ji + cos2 * sums[2] - sin2 * sums[3])
    }
}
