//! Renders the atoms of a dictionary as one image.

use shared::linalg::MatrixRef;

use super::{SignalTransform, wavelet};
use crate::Image;

const GAP_PIXELS: usize = 2;
/// The target width of the grid in pixels, which determines the magnification of patches.
const TARGET_WIDTH: usize = 800;
const TRACE_WIDTH: usize = 96;
const TRACE_HEIGHT: usize = 48;

/// Draws `atoms` in row-major order, each normalized by its maximum magnitude. Patch atoms are
/// drawn as images centered on mid-gray, and other atoms as line plots.
pub fn render_atom_grid(atoms: MatrixRef<f64>, transform: SignalTransform) -> Image {
    let atom_count = atoms.row_count().max(1);
    let patch_size = transform
        .get_patch_size()
        .filter(|_| transform.get_signal_length() == atoms.column_count());
    let count_columns = |cell_count: usize| (cell_count as f64).sqrt().ceil() as usize;
    let (column_count, cell_width, cell_height) = match patch_size {
        Some(patch_size) => {
            let zoom = (TARGET_WIDTH / (count_columns(atom_count) * patch_size)).clamp(1, 16);
            (count_columns(atom_count), zoom * patch_size, zoom * patch_size)
        }
        None => (count_columns(atom_count.div_ceil(2)), TRACE_WIDTH, TRACE_HEIGHT),
    };
    let width = column_count * (cell_width + GAP_PIXELS) + GAP_PIXELS;
    let height = atom_count.div_ceil(column_count) * (cell_height + GAP_PIXELS) + GAP_PIXELS;
    let mut pixels = vec![if patch_size.is_some() { 0.0 } else { 160.0 }; width * height];
    for (index, atom) in atoms.iter_rows().enumerate() {
        let synthesized = (patch_size.is_some() && transform == SignalTransform::Wavelet)
            .then(|| wavelet::synthesize_patch(atom));
        let atom = synthesized.as_deref().unwrap_or(atom);
        let max_magnitude = atom.iter().fold(f64::MIN_POSITIVE, |max, value| value.abs().max(max));
        let atom: Vec<f64> = atom.iter().map(|value| value / max_magnitude).collect();
        let left = GAP_PIXELS + index % column_count * (cell_width + GAP_PIXELS);
        let top = GAP_PIXELS + index / column_count * (cell_height + GAP_PIXELS);
        for x in 0..cell_width {
            let trace_span = compute_plot_row_range(&atom, x);
            for y in 0..cell_height {
                pixels[(top + y) * width + left + x] = match patch_size {
                    Some(size) => {
                        let value = atom[y * size / cell_height * size + x * size / cell_width];
                        127.5 + 127.5 * value as f32
                    }
                    None if trace_span.contains(&y) => 0.0,
                    None if y == TRACE_HEIGHT / 2 => 215.0,
                    None => 255.0,
                };
            }
        }
    }
    Image::from_gray(width, height, &pixels)
}

/// Returns the pixel rows that the plot of `atom` covers in pixel column `x`.
fn compute_plot_row_range(atom: &[f64], x: usize) -> std::ops::RangeInclusive<usize> {
    let last = atom.len() - 1;
    let [start, end] = [x, x + 1].map(|x| (x.min(TRACE_WIDTH) * last) as f64 / TRACE_WIDTH as f64);
    let interpolate = |position: f64| {
        let left = position as usize;
        atom[left] + (atom[last.min(left + 1)] - atom[left]) * position.fract()
    };
    let interior = (start.ceil() as usize..=end as usize).map(|index| atom[index]);
    let values = interior.chain([interpolate(start), interpolate(end)]);
    let midline = (TRACE_HEIGHT / 2) as f64;
    let rows = values.map(|value| (midline - value * (midline - 3.0)).round() as usize);
    let (top, bottom) = rows.fold((usize::MAX, 0), |(top, bottom), y| (top.min(y), bottom.max(y)));
    top..=bottom
}
