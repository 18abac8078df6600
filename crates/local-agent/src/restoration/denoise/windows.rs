//! Reads square windows of a plane as signals. A window's position is its (top, left) pixel.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::linalg::{Matrix, compute_dot_product};

pub struct WindowReader<'a> {
    plane: &'a Matrix<f32>,
    window_size: usize,
    /// Equal weights that sum to 1, so that a window's mean is a dot product.
    mean_weights: Vec<f32>,
}

impl<'a> WindowReader<'a> {
    /// Creates a reader over `plane`, which is extended by reflection if smaller than
    /// `window_size`.
    pub fn new(plane: &'a Matrix<f32>, window_size: usize) -> Self {
        let pixel_count = window_size * window_size;
        Self { plane, window_size, mean_weights: vec![(pixel_count as f32).recip(); pixel_count] }
    }

    /// Returns the top and the left coordinates of the windows that cover the plane at `stride`.
    pub fn compute_grid(&self, stride: usize) -> [Vec<usize>; 2] {
        self.compute_max_position()
            .map(|last| (0..last).step_by(stride.min(self.window_size)).chain([last]).collect())
    }

    /// Returns all window positions, or a deterministic pseudorandom sample of `max_count`
    /// positions if there are more.
    pub fn sample_positions(&self, max_count: usize) -> Vec<(usize, usize)> {
        let [top_count, left_count] = self.compute_max_position().map(|last| last + 1);
        let total_count = top_count * left_count;
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        // Stratified sampling covers the plane evenly and selects no window twice.
        let count = max_count.min(total_count);
        let draw = |stratum| {
            rng.random_range(stratum * total_count / count..(stratum + 1) * total_count / count)
        };
        (0..count).map(draw).map(|index| (index / left_count, index % left_count)).collect()
    }

    /// Fills `row` with (window − mean) × `gain`, and returns the mean.
    pub fn read_window(&self, (top, left): (usize, usize), gain: f32, row: &mut [f32]) -> f32 {
        let height = self.plane.row_count();
        let width = self.plane.column_count();
        for (y, output_row) in (top..).zip(row.chunks_exact_mut(self.window_size)) {
            let pixels = &self.plane.values()[reflect_index(y, height) * width..][..width];
            match pixels.get(left..left + self.window_size) {
                Some(pixels) => output_row.copy_from_slice(pixels),
                None => (0..)
                    .zip(output_row)
                    .for_each(|(x, output)| *output = pixels[reflect_index(x, width)]),
            }
        }
        let mean = compute_dot_product(row, &self.mean_weights);
        row.iter_mut().for_each(|value| *value = (*value - mean) * gain);
        mean
    }

    fn compute_max_position(&self) -> [usize; 2] {
        [self.plane.row_count(), self.plane.column_count()]
            .map(|extent| extent.saturating_sub(self.window_size))
    }
}

fn reflect_index(position: usize, extent: usize) -> usize {
    if position < extent {
        return position;
    }
    let folded = position % (2 * extent);
    folded.min(2 * extent - 1 - folded)
}
