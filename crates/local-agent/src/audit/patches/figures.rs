//! Renders the original patches of a puzzle and the attack results as images.

use attacks::PatchShape;
use attacks::jigsaw::{PatchPose, estimate_means_from_seams};
use attacks::statistics::{MatrixF32, collect_rows, find_largest_norm_rows, subsample_rows};
use shared::linalg::{Matrix, compute_dot_product};
use signals::{DecodedInput, Image, Input, SignalTransform, render_atom_grid};

use super::puzzle::{JigsawPuzzle, PatchSet};
use super::reassembly::{PatchRepresentation, ReassemblyResult};
use crate::Result;
use crate::audit::rendering::{
    EXAMPLE_COUNT, MID_GRAY, TRACE_COUNT, TRACE_LENGTH, align_sign, render_traces, upscale_plane,
};

/// A row-major grid in which each cell holds a patch index, or `None` if the cell is empty.
struct PatchGrid {
    column_count: usize,
    cells: Vec<Option<usize>>,
}

/// A patch's position in a group, as `(patch_index, column, row)`.
type GridEntry = (usize, usize, usize);

impl PatchGrid {
    /// Packs `groups` into a grid by first fit, with at least one empty cell between groups. A
    /// group that does not fit within `row_limit` rows is omitted.
    fn new(groups: Vec<Vec<GridEntry>>, min_column_count: usize, row_limit: usize) -> Self {
        let measure_group = |group: &[GridEntry]| {
            group.iter().fold((0, 0), |(w, h), &(_, x, y)| (w.max(x + 1), h.max(y + 1)))
        };
        let sizes = groups.iter().map(|group| measure_group(group));
        let (column_count, row_count) =
            sizes.fold((min_column_count, row_limit), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        // A one-cell border gives every cell eight neighbors.
        let stride = column_count + 2;
        let mut occupied = vec![false; stride * (row_count + 2)];
        let mut cells = Vec::new();
        for group in groups.iter().filter(|group| !group.is_empty()) {
            let (width, height) = measure_group(group);
            let mut corners = (0..=row_count - height)
                .flat_map(|top| (0..=column_count - width).map(move |left| (left, top)));
            let is_free = |&(left, top): &(usize, usize)| {
                group.iter().all(|&(_, x, y)| !occupied[(top + y + 1) * stride + left + x + 1])
            };
            let Some((left, top)) = corners.find(is_free) else { continue };
            cells.resize(cells.len().max((top + height) * column_count), None);
            for (index, x, y) in group.iter().map(|&(index, x, y)| (index, left + x, top + y)) {
                cells[y * column_count + x] = Some(index);
                (y..y + 3).for_each(|row| occupied[row * stride + x..][..3].fill(true));
            }
        }
        Self { column_count, cells }
    }
}

pub struct FigureRenderer<'a> {
    puzzle: &'a JigsawPuzzle<'a>,
    /// The gray level of an empty cell.
    background: f32,
}

impl<'a> FigureRenderer<'a> {
    pub fn new(puzzle: &'a JigsawPuzzle<'a>) -> Self {
        let mut samples = subsample_rows(&puzzle.samples, 1024).into_values();
        let middle = samples.len() / 2;
        Self { puzzle, background: *samples.select_nth_unstable_by(middle, f32::total_cmp).1 }
    }

    pub fn render_original_image(&self) -> Image {
        self.render_grid(&self.build_ground_truth_grid(), &self.puzzle.samples)
    }

    /// Renders each patch at the true position, filled with the gray level
    /// `brightness[patch_index]`.
    pub fn render_thumbnail(&self, brightness: &[f32]) -> Image {
        let sample_count = self.puzzle.shape.count_samples();
        let levels = Matrix::from_fn(brightness.len(), sample_count, |row, _| brightness[row]);
        self.render_grid(&self.build_ground_truth_grid(), &levels)
    }

    /// Renders the solver's fragments, largest first. Each fragment's sign and orientation are
    /// taken from the ground truth.
    pub fn render_reassembly(
        &self,
        result: &ReassemblyResult,
        patch_set: &PatchSet,
    ) -> Result<Image> {
        let ReassemblyResult { assembly, representation, .. } = result;
        let placements = &assembly.placements;
        let mut patches = result.patches.clone();
        let truth = patch_set.compute_ground_truth();
        let mut fragments: Vec<_> = assembly.fragments.iter().filter(|it| !it.is_empty()).collect();
        fragments.sort_by_key(|fragment| std::cmp::Reverse(fragment.len()));
        let mut groups = Vec::new();
        for fragment in fragments {
            let get_sign = |index: usize| if placements[index].is_negated { -1.0 } else { 1.0 };
            let correlate =
                |&i: &usize| get_sign(i) * compute_dot_product(patches.row(i), truth.row(i));
            let agreement = fragment.iter().map(correlate).sum::<f32>();
            if *representation != PatchRepresentation::Raw {
                for &index in fragment {
                    let sign = get_sign(index) * agreement.signum();
                    patches.row_mut(index).iter_mut().for_each(|value| *value *= sign);
                }
            }
            let cells = fragment.iter().map(|&i| (i, placements[i].x, placements[i].y));
            let left = cells.clone().map(|(_, x, _)| x).fold(i32::MAX, i32::min);
            let top = cells.clone().map(|(_, _, y)| y).fold(i32::MAX, i32::min);
            let entries =
                cells.map(|(index, x, y)| (index, (x - left) as usize, (y - top) as usize));
            groups.push(entries.collect());
        }
        let grid = self.build_grid(groups);
        let poses = patch_set.orientation_set.expand_orientations(&patches);
        let row_indices = placements.iter().enumerate().map(|(patch_index, placement)| {
            let pose = PatchPose { patch_index, orientation: placement.orientation };
            patch_set.orientation_set.get_row_index(pose)
        });
        let mut patches = poses.view().select_rows(row_indices);
        let means = match representation {
            PatchRepresentation::WaveletDetails => return render_wavelet_details(&grid, &patches),
            PatchRepresentation::Raw => return Ok(self.render_grid(&grid, &patches)),
            PatchRepresentation::BackgroundSubtracted => vec![0.0; patches.row_count()],
            PatchRepresentation::Centered => {
                estimate_means_from_seams(&patches, self.puzzle.shape, assembly)
            }
        };
        for (patch, mean) in patches.iter_rows_mut().zip(means) {
            patch.iter_mut().for_each(|value| *value += mean + self.background);
        }
        Ok(self.render_grid(&grid, &patches))
    }

    /// Renders a subsample of the high-norm rows of `truth`, each followed by the corresponding row
    /// of `estimated`.
    pub fn render_comparison(
        &self,
        truth: &MatrixF32,
        estimated: &MatrixF32,
        is_wavelet: bool,
    ) -> Image {
        let shape = self.puzzle.shape;
        let indices = find_largest_norm_rows(truth, 0.3);
        let [truth, estimated] = [truth, estimated].map(|rows| {
            subsample_rows(&rows.view().select_rows(indices.iter().copied()), 4 * EXAMPLE_COUNT)
        });
        let transform = match shape.height {
            1 => SignalTransform::Frames { signal_length: shape.width },
            _ if is_wavelet => SignalTransform::Wavelet,
            side => SignalTransform::Patches { patch_size: side },
        };
        let pairs = truth.iter_rows().zip(estimated.iter_rows());
        let rows =
            pairs.flat_map(|(truth, estimated)| [truth.to_vec(), align_sign(estimated, truth)]);
        render_atom_grid(collect_rows(truth.column_count(), rows).view().cast().view(), transform)
    }

    fn build_ground_truth_grid(&self) -> PatchGrid {
        let mut groups = vec![Vec::new(); self.puzzle.regions.len()];
        for (patch_index, &(region, cell)) in self.puzzle.patch_locations.iter().enumerate() {
            let column_count = self.puzzle.regions[region].column_count;
            groups[region].push((patch_index, cell % column_count, cell / column_count));
        }
        self.build_grid(groups)
    }

    fn build_grid(&self, groups: Vec<Vec<GridEntry>>) -> PatchGrid {
        let side = self.puzzle.count_patches().isqrt();
        if self.puzzle.shape.height > 1 {
            let column_count = if groups.len() > 1 { side * 3 / 2 } else { 1 };
            return PatchGrid::new(groups, column_count, side * 3 / 2);
        }
        let column_count = TRACE_LENGTH.div_ceil(self.puzzle.shape.width);
        let to_cells = |mut group: Vec<GridEntry>| {
            group.sort_by_key(|&(_, x, _)| x);
            group.into_iter().map(|(patch_index, ..)| Some(patch_index)).chain([None])
        };
        let mut cells: Vec<_> =
            groups.into_iter().flat_map(to_cells).take(column_count * TRACE_COUNT).collect();
        cells.resize(cells.len().next_multiple_of(column_count), None);
        PatchGrid { column_count, cells }
    }

    fn render_grid(&self, grid: &PatchGrid, patches: &MatrixF32) -> Image {
        let PatchShape { width, height } = self.puzzle.shape;
        let plane = Matrix::from_fn(
            grid.cells.len() / grid.column_count * height,
            grid.column_count * width,
            |y, x| match grid.cells[y / height * grid.column_count + x / width] {
                Some(patch_index) => patches.row(patch_index)[y % height * width + x % width],
                None if height == 1 => f32::NAN,
                None => self.background,
            },
        );
        if height == 1 { render_traces(&plane) } else { upscale_plane(&plane) }
    }
}

/// Renders wavelet detail coefficients over a constant low band.
fn render_wavelet_details(grid: &PatchGrid, patches: &MatrixF32) -> Result<Image> {
    let width = 8 * grid.column_count;
    let height = 8 * grid.cells.len() / grid.column_count;
    let flat = Input::from_image(Image::from_gray(width, height, &vec![MID_GRAY; width * height]));
    let rows = Matrix::from_fn(grid.cells.len(), patches.column_count(), |cell, column| {
        grid.cells[cell].map_or(0.0, |patch_index| patches.row(patch_index)[column])
    });
    let decoded = flat
        .create_reader(SignalTransform::Wavelet)?
        .layout()
        .reconstruct_input([Result::<_>::Ok(rows)].into_iter())?;
    let DecodedInput::Image(image) = decoded else {
        unreachable!("an image layout decodes to an image")
    };
    Ok(upscale_plane(&image.to_planes()[0]))
}
