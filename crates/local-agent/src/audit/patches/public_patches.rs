//! Training data for the attacks: public photographs, augmented with orientations and shifts.

use attacks::SeamDirection;
use attacks::statistics::MatrixF32;
use shared::linalg::Matrix;
use signals::{Image, Input, Orientation, SignalTransform};

use crate::Result;

/// The side length of each augmented image, in pixels. The source image is 8 pixels larger, so that
/// the crop can be shifted.
const VARIANT_SIDE: usize = 504;

pub struct PublicPatchDataset {
    pub rows: MatrixF32,
    /// The number of patches along each side of an augmented image.
    patches_per_side: usize,
}

impl PublicPatchDataset {
    pub fn new(transform: SignalTransform) -> Result<Self> {
        let image = Image::from_bytes(include_bytes!("../../../assets/public.png"))?;
        let plane = image.to_planes().remove(0);
        let mut values = Vec::new();
        let patch_size = transform.get_patch_size().unwrap_or(1);
        let patches_per_side = VARIANT_SIDE / patch_size;
        let size = VARIANT_SIDE / patch_size * patch_size;
        for (variant, orientation) in Orientation::ALL.repeat(2).into_iter().enumerate() {
            let top = variant % 8;
            let left = (variant * 3 + variant / 8 * 5) % 8;
            let get_sample = |index: usize| plane.row(top + index / size)[left + index % size];
            let reoriented: Vec<f32> =
                orientation.compute_permutation(size).into_iter().map(get_sample).collect();
            let input = Input::from_image(Image::from_gray(size, size, &reoriented));
            let mut rows =
                vec![0.0; patches_per_side * patches_per_side * transform.get_signal_length()];
            input.create_reader(transform)?.read_rows(0, &mut rows)?;
            values.extend(rows);
        }
        Ok(Self { rows: Matrix::new(values, transform.get_signal_length())?, patches_per_side })
    }

    /// Returns `[predecessors, successors]`, where rows with equal indices are adjacent in
    /// `direction`.
    pub fn collect_adjacent_pairs(&self, direction: SeamDirection) -> [MatrixF32; 2] {
        let step = if direction == SeamDirection::Right { 1 } else { self.patches_per_side };
        let indices = (0..self.rows.row_count())
            .filter(|index| index / step % self.patches_per_side + 1 < self.patches_per_side);
        [0, step]
            .map(|step| self.rows.view().select_rows(indices.clone().map(|index| index + step)))
    }
}
