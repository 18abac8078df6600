//! An orthonormal transform from RGB to luminance and two chrominances. It concentrates the detail
//! in the luminance, and preserves the variance of independent noise.

use rayon::prelude::*;
use shared::linalg::Matrix;

pub fn convert_rgb_to_opponent(planes: &mut [Matrix<f32>]) {
    apply_color_matrix(planes, build_opponent_basis());
}

pub fn convert_opponent_to_rgb(planes: &mut [Matrix<f32>]) {
    let basis = build_opponent_basis();
    apply_color_matrix(planes, [0, 1, 2].map(|column| basis.map(|row| row[column])));
}

fn build_opponent_basis() -> [[f32; 3]; 3] {
    [[1.0, 1.0, 1.0], [1.0, 0.0, -1.0], [1.0, -2.0, 1.0]].map(|row: [f32; 3]| {
        let norm = row.iter().map(|weight| weight * weight).sum::<f32>().sqrt();
        row.map(|weight| weight / norm)
    })
}

/// Multiplies each pixel by `weights` in place. It is a no-op unless there are 3 `planes`.
fn apply_color_matrix(planes: &mut [Matrix<f32>], weights: [[f32; 3]; 3]) {
    let [a, b, c] = planes else { return };
    let pixels = (a.values_mut(), b.values_mut(), c.values_mut()).into_par_iter();
    pixels.with_min_len(1 << 15).for_each(|(a, b, c)| {
        [*a, *b, *c] = weights.map(|row| row[0] * *a + row[1] * *b + row[2] * *c);
    });
}
