use std::f64::consts::PI;

use shared::linalg::Matrix;

/// Returns the overcomplete 2-D DCT for square patches: the pairwise outer products of
/// max(⌈√`atom_count`⌉, `patch_size`) cosines. Each cosine has unit norm, and each non-constant
/// cosine has mean 0.
pub fn build_overcomplete_dct(patch_size: usize, atom_count: usize) -> Matrix<f64> {
    let frequency_count = ((atom_count as f64).sqrt().ceil() as usize).max(patch_size);
    let mut cosines = Matrix::from_fn(frequency_count, patch_size, |frequency, position| {
        (PI * (frequency * position) as f64 / frequency_count as f64).cos()
    });
    for (frequency, cosine) in cosines.iter_rows_mut().enumerate() {
        let mean =
            if frequency == 0 { 0.0 } else { cosine.iter().sum::<f64>() / patch_size as f64 };
        let norm = cosine.iter().map(|value| (value - mean).powi(2)).sum::<f64>().sqrt();
        cosine.iter_mut().for_each(|value| *value = (*value - mean) / norm);
    }
    Matrix::from_fn(frequency_count * frequency_count, patch_size * patch_size, |atom, pixel| {
        cosines.row(atom / frequency_count)[pixel / patch_size]
            * cosines.row(atom % frequency_count)[pixel % patch_size]
    })
}

#[cfg(test)]
mod tests {
    use shared::linalg::compute_norm;

    use super::*;

    #[test]
    fn dct_atoms_have_unit_norm_and_zero_mean_except_dc() {
        let atoms = build_overcomplete_dct(8, 256);
        assert_eq!((atoms.row_count(), atoms.column_count()), (256, 64));
        for (index, atom) in atoms.iter_rows().enumerate() {
            let expected_sum = if index == 0 { 8.0 } else { 0.0 };
            assert!((compute_norm(atom) - 1.0).abs() < 1e-12);
            assert!((atom.iter().sum::<f64>() - expected_sum).abs() < 1e-12);
        }
    }
}
