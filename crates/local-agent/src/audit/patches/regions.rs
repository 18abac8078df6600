//! Selects the regions to attack. Matching time is quadratic in the patch count, so the puzzle size
//! is bounded. The attacker is given the puzzle's rows, which can only overestimate the leakage.

use std::ops::Range;

use attacks::PatchShape;
use shared::Cancellation;
use shared::linalg::{Matrix, compute_norm};
use signals::{Input, SignalReader, SignalTransform};

use super::grid::{compute_row_index, get_grid_shape, read_row_with_mean};
use super::overlap::OverlappingPair;
use crate::Result;

/// The maximum number of puzzles, spaced evenly over the inputs.
const MAX_PUZZLES: usize = 4;
/// The maximum number of patches per puzzle, equal to the patch count of a 768×512 image.
const MAX_PATCHES: usize = 6144;
/// The maximum number of patches per puzzle with random orientations, equal to the patch count of a
/// 512×512 image. Random orientations multiply the number of candidate seams by 16.
const MAX_REORIENTED_PATCHES: usize = 4096;
/// The maximum number of samples per puzzle, which limits the patch count for large patches.
const MAX_SAMPLES: usize = 1 << 21;

/// A rectangular region of one input's patch grid.
pub struct PatchRegion {
    pub input_index: usize,
    pub column_count: usize,
    /// The row index of each patch's first channel in the concatenation of all inputs. Patches are
    /// in row-major order.
    pub row_indices: Vec<usize>,
    /// The samples of each patch without mean subtraction, in one matrix per gray or RGB channel.
    pub samples: Vec<Matrix<f64>>,
}

/// The input regions whose patches form one puzzle.
pub struct PuzzlePlan {
    pub regions: Vec<PatchRegion>,
    /// The region of another input that overlaps `regions` and the `(x, y)` offset of that input's
    /// patch grid in samples, or `None` if the puzzle has no overlapping input.
    pub overlapping_region: Option<(PatchRegion, (usize, usize))>,
}

pub struct RegionSelector<'a> {
    inputs: &'a [Input<'a>],
    /// The transform that reads patches of samples, even if the server receives wavelet details.
    transform: SignalTransform,
    pub shape: PatchShape,
    max_patches: usize,
    /// The index of each input's first row in the concatenation of all inputs.
    row_offsets: Vec<usize>,
}

type GridWindow = [Range<usize>; 2];

impl PatchRegion {
    /// Iterates over the row indices of all channels of the region's patches.
    pub fn iter_required_rows(&self) -> impl Iterator<Item = usize> {
        self.row_indices.iter().flat_map(|&row| row..row + self.samples.len())
    }
}

impl PuzzlePlan {
    pub fn iter_required_rows(&self) -> impl Iterator<Item = usize> {
        let overlapping = self.overlapping_region.iter().map(|(region, _)| region);
        self.regions.iter().chain(overlapping).flat_map(PatchRegion::iter_required_rows)
    }
}

impl<'a> RegionSelector<'a> {
    pub fn new(inputs: &'a [Input<'a>], uploaded: SignalTransform) -> Result<Self> {
        let (transform, shape) = match uploaded.get_patch_size() {
            Some(side) => (
                SignalTransform::Patches { patch_size: side },
                PatchShape { width: side, height: side },
            ),
            None => (uploaded, PatchShape { width: uploaded.get_signal_length(), height: 1 }),
        };
        let mut row_offsets = vec![0];
        for input in inputs {
            row_offsets.push(row_offsets[row_offsets.len() - 1] + input.count_signals(transform)?);
        }
        let patch_limit = if uploaded.is_oriented() { MAX_REORIENTED_PATCHES } else { MAX_PATCHES };
        let max_patches = patch_limit.min(MAX_SAMPLES / shape.count_samples());
        Ok(Self { inputs, transform, shape, max_patches, row_offsets })
    }

    /// Plans up to `MAX_PUZZLES` puzzles. If `shuffle_together`, small inputs share a puzzle.
    pub fn plan_puzzles(
        &self,
        shuffle_together: bool,
        cancellation: &dyn Cancellation,
    ) -> Result<Vec<PuzzlePlan>> {
        let mut plans = Vec::new();
        let mut input_index = 0;
        for puzzle in 0..MAX_PUZZLES {
            input_index = input_index.max(puzzle * self.inputs.len() / MAX_PUZZLES);
            let mut regions = Vec::new();
            let mut capacity = self.max_patches;
            while input_index < self.inputs.len() && (shuffle_together || regions.is_empty()) {
                cancellation.check_cancelled()?;
                let reader = self.inputs[input_index].create_reader(self.transform)?;
                let [column_count, row_count, _] = get_grid_shape(&reader);
                if column_count * row_count > capacity && !regions.is_empty() {
                    break;
                }
                let window =
                    self.find_max_contrast_window(&reader, [0..column_count, 0..row_count])?;
                regions.push(self.read_region(input_index, &reader, window)?);
                capacity = capacity.saturating_sub(column_count * row_count);
                input_index += 1;
            }
            if !regions.is_empty() {
                plans.push(PuzzlePlan { regions, overlapping_region: None });
            }
        }
        Ok(plans)
    }

    /// Plans a puzzle from the first input of `pair`, with the overlapping patches of the second
    /// input as `overlapping_region`.
    pub fn plan_overlap_puzzle(&self, pair: &OverlappingPair) -> Result<PuzzlePlan> {
        let first = self.inputs[pair.first_index].create_reader(self.transform)?;
        let second = self.inputs[pair.second_index].create_reader(self.transform)?;
        let sides = [self.shape.width, self.shape.height].map(|side| side as isize);
        let grid_offset = [0, 1].map(|axis| pair.offset[axis].div_euclid(sides[axis]));
        let clamp_range = |reader: &SignalReader, axis: usize, from: isize, to: isize| {
            let patch_count = get_grid_shape(reader)[axis] as isize;
            let from = from.clamp(0, patch_count - 1);
            from as usize..to.clamp(from + 1, patch_count) as usize
        };
        let covered = [0, 1].map(|axis| {
            let end = grid_offset[axis] + get_grid_shape(&second)[axis] as isize;
            clamp_range(&first, axis, grid_offset[axis], end)
        });
        let window = self.find_max_contrast_window(&first, covered)?;
        let covering = [0, 1].map(|axis| {
            let Range { start, end } = window[axis];
            let [start, end] = [start, end].map(|index| index as isize - grid_offset[axis]);
            clamp_range(&second, axis, start, end)
        });
        let [x, y] = [0, 1].map(|axis| pair.offset[axis].rem_euclid(sides[axis]) as usize);
        let regions = vec![self.read_region(pair.first_index, &first, window)?];
        let covering_region = self.read_region(pair.second_index, &second, covering)?;
        Ok(PuzzlePlan { regions, overlapping_region: Some((covering_region, (x, y))) })
    }

    /// Returns the highest-contrast window of at most `max_patches` patches within `x_range` and
    /// `y_range`. Maximizing contrast avoids blank margins.
    fn find_max_contrast_window(
        &self,
        reader: &SignalReader,
        [x_range, y_range]: GridWindow,
    ) -> Result<GridWindow> {
        let max_patches = self.max_patches;
        let row_count = y_range.len().min(max_patches.isqrt().max(max_patches / x_range.len()));
        let column_count = x_range.len().min(max_patches / row_count);
        let list_starts = |bounds: &Range<usize>, size: usize| {
            let last = bounds.end - size;
            let mut starts = Vec::from_iter((0..=8).map(|k| last - (last - bounds.start) * k / 8));
            starts.dedup();
            starts
        };
        let mut best = (-1.0, [0, 0]);
        let mut row = vec![0.0; self.shape.count_samples()];
        for top in list_starts(&y_range, row_count) {
            for left in list_starts(&x_range, column_count) {
                let mut contrast = 0.0;
                for cell in (0..column_count * row_count).step_by(7) {
                    let x = left + cell % column_count;
                    let y = top + cell / column_count;
                    reader.read_rows(compute_row_index(reader, x, y), &mut row)?;
                    contrast += compute_norm::<f64>(&row).sqrt();
                }
                if contrast > best.0 {
                    best = (contrast, [left, top]);
                }
            }
        }
        let (_, [left, top]) = best;
        Ok([left..left + column_count, top..top + row_count])
    }

    fn read_region(
        &self,
        input_index: usize,
        reader: &SignalReader,
        [x_range, y_range]: GridWindow,
    ) -> Result<PatchRegion> {
        let column_count = x_range.len();
        let row_indices: Vec<usize> = y_range
            .flat_map(|y| x_range.clone().map(move |x| compute_row_index(reader, x, y)))
            .collect();
        // A waveform's channels are independent, so only the first is attacked.
        let channel_count = if self.shape.height > 1 { get_grid_shape(reader)[2] } else { 1 };
        let mut samples =
            vec![Matrix::zeros(row_indices.len(), self.shape.count_samples()); channel_count];
        for (channel, patches) in samples.iter_mut().enumerate() {
            for (patch, row) in patches.iter_rows_mut().zip(&row_indices) {
                read_row_with_mean(reader, row + channel, patch)?;
            }
        }
        let row_indices =
            row_indices.iter().map(|row| self.row_offsets[input_index] + row).collect();
        Ok(PatchRegion { input_index, column_count, row_indices, samples })
    }
}
