//! Selects ciphertext rows that generate the lattice, and derives the rotation from the reduced
//! lattice basis.

use nalgebra::DMatrix;
use shared::linalg::{Matrix, compute_dot_product, compute_norm, multiply_by_transpose};
use shared::{Cancellation, Result};

use super::{reduction, sample_positions};
use crate::rotation::RotationEstimate;
use crate::statistics::{MatrixF32, subtract_scaled_vector};
use crate::{PatchShape, keyless};

/// The maximum signal length to attack. In higher dimensions, lattice reduction rarely finds the
/// shortest vectors.
const MAX_SIGNAL_LENGTH: usize = 100;
/// The minimum number of generator rows. With fewer rows, all inner products can be integers by
/// chance.
const MIN_GENERATORS: usize = 32;
/// The maximum distance of an inner product from an integer that is attributed to rounding error.
const INTEGER_TOLERANCE: f64 = 0.2;

/// Recovers the rotation from `ciphertext`, up to a reflection or rotation of the patch. Returns
/// `None` if the signal length exceeds `MAX_SIGNAL_LENGTH` or none of the candidate
/// `quantization_steps` yields a lattice.
pub fn recover_rotation(
    ciphertext: &MatrixF32,
    shape: PatchShape,
    quantization_steps: &[f64],
    cancellation: &dyn Cancellation,
) -> Result<Option<RotationEstimate>> {
    let signal_length = shape.count_samples();
    if signal_length > MAX_SIGNAL_LENGTH {
        return Ok(None);
    }
    let candidates = list_candidates_by_norm(ciphertext);
    // Inner products are multiples of `step²`, or of `step² / signal_length` if the row means were
    // subtracted.
    let product_steps = quantization_steps
        .iter()
        .flat_map(|&step| [1, signal_length].map(|divisor| (step, step * step / divisor as f64)));
    for (step, product_step) in product_steps {
        cancellation.check_cancelled()?;
        let Some(generators) = select_generators(&candidates, product_step) else { continue };
        let gram = multiply_by_transpose(generators.view(), generators.view());
        let gram = Matrix::from_fn(gram.row_count(), gram.row_count(), |y, x| {
            (gram.row(y)[x] / product_step).round()
        });
        let basis = reduction::reduce_basis(&gram, cancellation)?
            .filter(|basis| basis.len() + 1 >= signal_length);
        let Some(axes) =
            basis.and_then(|basis| recover_axes(&generators, &basis, step, product_step))
        else {
            continue;
        };
        let ciphertext_axes = complete_basis(axes, ciphertext);
        let samples = multiply_by_transpose(ciphertext.view(), ciphertext_axes.view());
        let positions = sample_positions::recover_sample_positions(&samples, shape, cancellation)?;
        let plaintext_axes = Matrix::from_fn(signal_length, signal_length, |axis, index| {
            f32::from(positions[axis] == index)
        });
        return Ok(Some(RotationEstimate { ciphertext_axes, plaintext_axes }));
    }
    Ok(None)
}

/// Converts the reduced `basis` of the lattice of `generators` to unit vectors in ciphertext space.
/// Returns `None` if the Cholesky factorization fails.
fn recover_axes(
    generators: &Matrix<f64>,
    basis: &[Vec<f64>],
    step: f64,
    product_step: f64,
) -> Option<MatrixF32> {
    let generator_count = generators.row_count();
    let signal_length = generators.column_count();
    let samples = DMatrix::from_fn(generator_count, basis.len(), |row, axis| {
        basis[axis][row] * product_step / step
    });
    let columns = DMatrix::from_column_slice(signal_length, generator_count, generators.values());
    let scatter = &columns * columns.transpose();
    let ridge = DMatrix::identity(signal_length, signal_length) * 1e-11 * scatter.trace();
    let axes = (scatter + ridge).cholesky()?.solve(&(columns * samples));
    Some(Matrix::from_fn(basis.len(), signal_length, |axis, index| axes[(index, axis)] as f32))
}

/// Returns the rows and the differences between rows of similar brightness, by ascending norm.
///
/// Rounding error is proportional to the norm. Rows that include their means all have large norms,
/// whereas the differences have small norms.
fn list_candidates_by_norm(rows: &MatrixF32) -> Vec<Vec<f64>> {
    let brightness = keyless::estimate_brightness(rows);
    let rows = rows.view().cast::<f64>();
    let mut order: Vec<usize> = (0..rows.row_count()).collect();
    order.sort_by(|&a, &b| brightness[a].total_cmp(&brightness[b]));
    let differences = order
        .windows(2)
        .map(|pair| rows.row(pair[0]).iter().zip(rows.row(pair[1])).map(|(a, b)| a - b).collect());
    let mut candidates: Vec<Vec<f64>> =
        rows.iter_rows().map(Vec::from).chain(differences).collect();
    candidates.sort_by_cached_key(|row| compute_norm(row).to_bits());
    candidates
}

/// Selects up to `max(MIN_GENERATORS, 1.5 * signal_length)` of `rows` whose inner products are
/// multiples of `product_step`, or returns `None` if too few rows qualify. Linearly dependent rows
/// are included so that the result generates the full lattice instead of a sublattice.
fn select_generators(rows: &[Vec<f64>], product_step: f64) -> Option<Matrix<f64>> {
    let signal_length = rows.first()?.len();
    let mut generators = Vec::<&[f64]>::new();
    let mut axes = Vec::<Vec<f64>>::new();
    let has_integer_products = |row: &[f64], generators: &[&[f64]]| {
        let products = generators
            .iter()
            .chain([&row])
            .map(|other| compute_dot_product(row, other) / product_step);
        let is_integer = |product: f64| (product - product.round()).abs() < INTEGER_TOLERANCE;
        (0.5..1e9).contains(&(compute_dot_product(row, row) / product_step))
            && products.into_iter().all(is_integer)
    };
    let mut dependent_rows = Vec::new();
    for row in rows.iter().filter(|row| has_integer_products(row, &[])) {
        let mut residual = row.clone();
        for axis in &axes {
            let projection = compute_dot_product(axis, &residual);
            subtract_scaled_vector(&mut residual, projection, axis);
        }
        let residual_norm = compute_norm(&residual);
        if residual_norm <= 0.02 * compute_norm(row) + 0.1 * product_step.sqrt() {
            dependent_rows.extend((axes.len() + 1 >= signal_length).then_some(row));
        } else if has_integer_products(row, &generators) {
            generators.push(row);
            axes.push(residual.iter().map(|value| value / residual_norm).collect());
        }
    }
    for row in dependent_rows {
        if generators.len() < MIN_GENERATORS.max(3 * signal_length / 2)
            && has_integer_products(row, &generators)
        {
            generators.push(row);
        }
    }
    // Some rows with small norms pass `has_integer_products` by chance, so more than half of
    // `probes` must pass.
    let probes = rows.iter().filter(|row| compute_norm(row) > 0.0).take(4 * MIN_GENERATORS);
    let pass_count = probes.clone().filter(|row| has_integer_products(row, &generators)).count();
    let has_majority = 2 * pass_count > probes.count();
    let is_found =
        has_majority && axes.len() + 1 >= signal_length && generators.len() >= MIN_GENERATORS;
    Matrix::new(generators.concat(), signal_length).ok().filter(|_| is_found)
}

/// Makes the signs of `axes` consistent. If the plaintext rows have zero mean, also appends the
/// missing axis, computed as the negated sum of `axes`.
fn complete_basis(mut axes: MatrixF32, ciphertext: &MatrixF32) -> MatrixF32 {
    let axis_count = axes.row_count();
    let signal_length = axes.column_count();
    let samples = multiply_by_transpose(axes.view(), ciphertext.view());
    for axis in 1..axis_count {
        let agreement = match axis_count < signal_length {
            true => -compute_dot_product(axes.row(0), axes.row(axis)),
            false => compute_dot_product(samples.row(0), samples.row(axis)),
        };
        axes.row_mut(axis).iter_mut().for_each(|value| *value *= agreement.signum());
    }
    Matrix::from_fn(signal_length, signal_length, |axis, index| match axis < axis_count {
        true => axes.row(axis)[index],
        false => -axes.iter_rows().map(|axis| axis[index]).sum::<f32>(),
    })
}
