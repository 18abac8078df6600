//! Hides the orientation of each patch. All eight rotations and reflections of a patch map to one
//! canonical orientation, and the inverse mapping is never sent to a server. The canonical
//! orientation leaks no more than a random orientation, and the dictionary needs one atom per shape
//! instead of eight.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shared::linalg::Real;

use super::{PatchGrid, PatchMeans};
use crate::samples::Sample;

/// The minimum number of samples per parallel task.
const MIN_PARALLEL_SAMPLES: usize = 1 << 14;

/// A symmetry of the square: flip horizontally if bit 0 is set, then flip vertically if bit 1 is
/// set, then transpose if bit 2 is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Orientation(u8);

impl Orientation {
    /// The orientation that leaves a patch unchanged.
    pub const IDENTITY: Self = Self(0);
    /// The reflection that swaps the top and the bottom of a patch.
    pub const FLIP_VERTICAL: Self = Self(2);
    /// The reflection that swaps the rows and the columns of a patch.
    pub const TRANSPOSE: Self = Self(4);
    /// All eight orientations, ordered by their bits.
    pub const ALL: [Self; 8] =
        [Self(0), Self(1), Self(2), Self(3), Self(4), Self(5), Self(6), Self(7)];

    /// The index of this orientation in [`Self::ALL`].
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Returns the orientation that applies `self` and then `next`.
    pub fn compose_orientation(self, next: Self) -> Self {
        Self(self.0 ^ if self.is_transposed() { next.swap_flip_axes() } else { next }.0)
    }

    /// Returns the inverse orientation, whose composition with `self` is [`Self::IDENTITY`].
    pub fn to_inverse(self) -> Self {
        if self.is_transposed() { self.swap_flip_axes() } else { self }
    }

    /// Transforms a point whose coordinates are relative to the center of the patch.
    pub fn transform_point<N: std::ops::Neg<Output = N>>(self, (x, y): (N, N)) -> (N, N) {
        let x = if self.0 & 1 > 0 { -x } else { x };
        let y = if self.0 & 2 > 0 { -y } else { y };
        if self.is_transposed() { (y, x) } else { (x, y) }
    }

    /// Returns, for each sample of a reoriented patch, its index in the original patch.
    pub fn compute_permutation(self, patch_size: usize) -> Vec<usize> {
        let last = patch_size as isize - 1;
        let inverse = self.to_inverse();
        let to_source_index = |index: usize| {
            let [x, y] = [index % patch_size, index / patch_size].map(|i| 2 * i as isize - last);
            let (x, y) = inverse.transform_point((x, y));
            ((y + last) / 2 * patch_size as isize + (x + last) / 2) as usize
        };
        (0..patch_size * patch_size).map(to_source_index).collect()
    }

    fn is_transposed(self) -> bool {
        self.0 & 4 > 0
    }

    /// Exchanges the horizontal and the vertical flip bit.
    fn swap_flip_axes(self) -> Self {
        Self(self.0 & 4 | (self.0 & 1) << 1 | (self.0 & 2) >> 1)
    }

    /// Returns the orientation that puts the dominant edge direction between vertical and diagonal.
    /// Of the two such orientations, selects the one whose energy centroid maximizes `12x + 5y`.
    /// Both criteria are invariant to negation. `channels` must have zero mean.
    fn find_canonical_orientation(channels: &[f32], patch_size: usize) -> Self {
        if channels.iter().all(|&sample| sample == 0.0) {
            return Self::IDENTITY;
        }
        // The anisotropy of the structure tensor, along the axes and along the diagonals.
        let mut axial = 0.0;
        let mut diagonal = 0.0;
        let mut centroid = (0.0, 0.0);
        let to_centered = |index: usize| 2.0 * index as f64 - (patch_size - 1) as f64;
        for patch in channels.chunks_exact(patch_size * patch_size) {
            let iter_lines = || patch.chunks_exact(patch_size);
            for (above, below) in iter_lines().zip(iter_lines().skip(1)) {
                for (above, below) in above.windows(2).zip(below.windows(2)) {
                    let gradient_45 = f64::from(below[1]) - f64::from(above[0]);
                    let gradient_135 = f64::from(above[1]) - f64::from(below[0]);
                    axial += 2.0 * gradient_45 * gradient_135;
                    diagonal += gradient_45 * gradient_45 - gradient_135 * gradient_135;
                }
            }
            for (y, line) in iter_lines().enumerate() {
                for (x, &sample) in line.iter().enumerate() {
                    let energy = f64::from(sample).powi(2);
                    centroid.0 += energy * to_centered(x);
                    centroid.1 += energy * to_centered(y);
                }
            }
        }
        let compute_score = |orientation: Self| {
            let (x, y) = orientation.transform_point(centroid);
            let (right, down) = orientation.transform_point((1.0, 1.0));
            let anisotropy =
                if orientation.is_transposed() { -axial } else { axial } + right * down * diagonal;
            (anisotropy, 12.0 * x + 5.0 * y)
        };
        // Scores often tie for line art, and the tie-break must not depend on the original
        // orientation.
        let compute_asymmetry = |orientation: Self| {
            let weight_sample = |(index, &sample): (usize, &f32)| {
                let [x, y] = [index, index / patch_size].map(|i| to_centered(i % patch_size));
                let (x, y) = orientation.transform_point((x, y));
                let skewed = x + 0.37 * y + 0.3 * (index / (patch_size * patch_size) + 1) as f64;
                f64::from(sample) / (1.0 + skewed * skewed + 0.1 * y * y)
            };
            channels.iter().enumerate().map(weight_sample).sum::<f64>().abs()
        };
        let select_best = |best, orientation| {
            let [score, best_score] = [orientation, best].map(compute_score);
            if score > best_score
                || score == best_score && compute_asymmetry(orientation) > compute_asymmetry(best)
            {
                orientation
            } else {
                best
            }
        };
        Self::ALL.into_iter().reduce(select_best).unwrap_or_default()
    }
}

/// The orientation of each patch of an image, shared by its channels. Each group of three bytes
/// packs eight orientations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PatchOrientations(Vec<[u8; 3]>);

impl PatchOrientations {
    pub fn from_samples<S: Sample>(grid: &PatchGrid, samples: &[S], means: &PatchMeans) -> Self {
        let patch_size = grid.patch_width;
        let patch_count = grid.count_signals() / grid.channel_count;
        let patch_length = grid.channel_count * patch_size * patch_size;
        let pack_group = |rows: &mut Vec<f32>, first_patch: usize| {
            rows.resize(patch_length * (patch_count - first_patch).min(8), 0.0);
            grid.extract_patches(samples, means, first_patch * grid.channel_count, rows);
            let packed = rows.chunks_exact(patch_length).rev().fold(0, |bits, patch| {
                bits << 3 | u32::from(Orientation::find_canonical_orientation(patch, patch_size).0)
            });
            let [bytes @ .., _] = packed.to_le_bytes();
            bytes
        };
        let min_group_count = MIN_PARALLEL_SAMPLES.div_ceil(8 * patch_length);
        let group_starts =
            (0..patch_count).into_par_iter().step_by(8).with_min_len(min_group_count);
        Self(group_starts.map_init(Vec::new, pack_group).collect())
    }

    /// Whether there is one orientation for each patch of `grid`.
    pub fn is_valid_for(&self, grid: &PatchGrid) -> bool {
        self.0.len() == (grid.count_signals() / grid.channel_count).div_ceil(8)
    }

    pub fn get_row_orientation(&self, grid: &PatchGrid, row: usize) -> Orientation {
        let patch = row / grid.channel_count;
        let [low, middle, high] = self.0[patch / 8];
        Orientation((u32::from_le_bytes([low, middle, high, 0]) >> (patch % 8 * 3) & 7) as u8)
    }

    /// Permutes each of `rows`, which start at `first_row`, by the orientation that
    /// `map_orientation` returns for the row's stored orientation.
    pub fn orient_rows<T: Real>(
        &self,
        grid: &PatchGrid,
        first_row: usize,
        rows: &mut [T],
        map_orientation: fn(Orientation) -> Orientation,
    ) {
        let permutations = Orientation::ALL
            .map(|orientation| map_orientation(orientation).compute_permutation(grid.patch_width));
        let signal_length = permutations[0].len();
        let rows = rows
            .par_chunks_exact_mut(signal_length)
            .with_min_len(MIN_PARALLEL_SAMPLES.div_ceil(signal_length));
        rows.enumerate().for_each_init(Vec::new, |patch, (index, row)| {
            row.clone_into(patch);
            let permutation =
                &permutations[self.get_row_orientation(grid, first_row + index).index()];
            row.iter_mut().zip(permutation).for_each(|(output, &source)| *output = patch[source]);
        });
    }
}
