//! Finds inputs that show the same content at an offset, such as bursts, crops and video frames.
//! High-contrast keypoints are matched between inputs, and each match votes for an offset.

use attacks::statistics::{MatrixF32, collect_rows, find_argmax, normalize_rows, subtract_mean};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use shared::Cancellation;
use shared::linalg::{Matrix, PackedMatrix};
use signals::{Input, SignalTransform};

use super::grid::{compute_row_index, get_grid_shape, read_row_with_mean};
use crate::Result;
use crate::audit::server_view::{compute_normalization_scale, scale_rows};

/// The maximum number of inputs to compare, counted from the first input.
const MAX_INPUTS: usize = 256;
/// The total sample count above which no more inputs are compared. At least 2 inputs are compared
/// regardless of this limit.
const MAX_SAMPLES: usize = 1 << 28;
/// The maximum total number of keypoints, which is divided equally among the inputs.
const MAX_KEYPOINTS: usize = 1 << 14;
/// The number of samples in a keypoint's descriptor.
const DESCRIPTOR_LENGTH: usize = 144;
const BLOCK_ROWS: usize = 96;
const MIN_CORRELATION: f32 = 0.9;
/// The minimum number of keypoint matches that must vote for an offset.
const MIN_VOTES: usize = 6;
/// The minimum vote count of an offset, as a fraction of the keypoints in the overlapping area.
const MIN_VOTE_FRACTION: f32 = 0.15;

/// A pair of overlapping inputs. The sample at (x, y) in the input at `second_index` is at (x, y) +
/// `offset` in the input at `first_index`.
#[derive(Clone, Copy, Debug)]
pub struct OverlappingPair {
    pub first_index: usize,
    pub second_index: usize,
    pub offset: [isize; 2],
}

struct KeypointSet {
    plane_size: [isize; 2],
    positions: Vec<[isize; 2]>,
    descriptors: MatrixF32,
}

/// Returns the number of inputs compared, and the overlapping pairs by descending vote count.
pub fn find_overlapping_pairs(
    inputs: &[Input],
    transform: SignalTransform,
    cancellation: &dyn Cancellation,
) -> Result<(usize, Vec<OverlappingPair>)> {
    let mut compared_count = 0;
    let mut sample_count = 0;
    while compared_count < inputs.len().min(MAX_INPUTS)
        && (sample_count < MAX_SAMPLES || compared_count < 2)
    {
        sample_count +=
            inputs[compared_count].count_signals(transform)? * transform.get_signal_length();
        compared_count += 1;
    }
    if compared_count < 2 {
        return Ok((compared_count, Vec::new()));
    }
    let max_count = MAX_KEYPOINTS / compared_count.max(4);
    let mut keypoints = Vec::new();
    for input in &inputs[..compared_count] {
        cancellation.check_cancelled()?;
        let plane = read_plane(input, transform, cancellation)?;
        keypoints.push(KeypointSet::new(&plane, max_count, cancellation)?);
    }
    let match_later_inputs = |first: usize| {
        let keypoints = &keypoints;
        let packed = PackedMatrix::new(keypoints[first].descriptors.view());
        (first + 1..compared_count).filter_map(move |second| {
            let (votes, offset) = keypoints[first].estimate_offset(&keypoints[second], &packed)?;
            Some((votes, OverlappingPair { first_index: first, second_index: second, offset }))
        })
    };
    let mut pairs: Vec<_> =
        (0..compared_count).into_par_iter().flat_map_iter(match_later_inputs).collect();
    pairs.sort_by_key(|&(votes, _)| std::cmp::Reverse(votes));
    Ok((compared_count, pairs.into_iter().map(|(_, pair)| pair).collect()))
}

/// Reads an image's green or gray channel, or a waveform's first channel as a single row.
fn read_plane(
    input: &Input,
    transform: SignalTransform,
    cancellation: &dyn Cancellation,
) -> Result<MatrixF32> {
    let (transform, width, height) = match transform.get_patch_size() {
        Some(_) => (SignalTransform::Patches { patch_size: 8 }, 8, 8),
        None => (transform, transform.get_signal_length(), 1),
    };
    let reader = input.create_reader(transform)?;
    let [column_count, row_count, channel_count] = get_grid_shape(&reader);
    let channel = usize::from(height > 1 && channel_count > 1);
    let mut plane = Vec::new();
    let mut band = Matrix::<f64>::zeros(column_count, width * height);
    for y in 0..row_count {
        cancellation.check_cancelled()?;
        for (x, patch) in band.iter_rows_mut().enumerate() {
            read_row_with_mean(&reader, compute_row_index(&reader, x, y) + channel, patch)?;
        }
        let scale = if height > 1 { 1.0 } else { compute_normalization_scale(band.iter_rows()) };
        let iter_line = |line| band.iter_rows().map(move |patch| &patch[line * width..][..width]);
        plane.extend(scale_rows(width, scale, (0..height).flat_map(iter_line)).values());
    }
    Ok(Matrix::new(plane, column_count * width)?)
}

impl KeypointSet {
    /// Detects at most `max_count` keypoints at the strongest local contrast maxima of `plane`.
    /// Local maxima are invariant to cropping.
    fn new(plane: &MatrixF32, max_count: usize, cancellation: &dyn Cancellation) -> Result<Self> {
        let width = plane.column_count();
        let height = plane.row_count();
        let (window_width, window_height) =
            if height > 1 { (12, 12) } else { (DESCRIPTOR_LENGTH, 1) };
        let sample = |x: usize, y: usize| plane.row(y)[x];
        let sum_pair = |x, y| sample(x, y) + sample(x + 1, y);
        let sum_block = |x, y| sum_pair(x, y) + sample(x, y + 1) + sample(x + 1, y + 1);
        // The detector responds to corners, because points along a straight edge have
        // indistinguishable descriptors.
        let compute_response = |x: usize, y: usize| match height {
            1 => [x - 4, x - 3, x + 4, x + 5]
                .iter()
                .fold(2.0 * sum_pair(x, y), |sum, &x| sum - sample(x, y)),
            _ => {
                sum_block(x - 2, y - 2) + sum_block(x, y)
                    - sum_block(x - 2, y)
                    - sum_block(x, y - 2)
            }
        };
        let margin_x = window_width / 2;
        let margin_y = window_height / 2;
        let (radius_x, radius_y) = if height > 1 { (2, 2) } else { (16, 0) };
        let find_row_peaks = |y: usize| {
            (margin_x..width.saturating_sub(margin_x)).filter_map(move |x| {
                let response = compute_response(x, y).abs();
                let mut neighborhood = (y - radius_y..=y + radius_y)
                    .flat_map(|y| (x - radius_x..=x + radius_x).map(move |x| (x, y)));
                let is_peak = response > 0.0
                    && neighborhood.all(|(u, v)| {
                        let other = compute_response(u, v).abs();
                        other < response || other == response && (v, u) >= (y, x)
                    });
                is_peak.then_some((response, x, y))
            })
        };
        let lines = (margin_y..height.saturating_sub(margin_y)).into_par_iter();
        let lines =
            lines.map(|y| cancellation.check_cancelled().map(|()| find_row_peaks(y).collect()));
        let mut peaks = lines.collect::<shared::Result<Vec<Vec<_>>>>()?.concat();
        peaks.par_sort_by(|a, b| b.0.total_cmp(&a.0));
        peaks.truncate(max_count);
        let extract_descriptor = |&(_, x, y): &(f32, usize, usize)| {
            let lines = (y - margin_y..)
                .take(window_height)
                .map(|y| &plane.row(y)[x - margin_x..][..window_width]);
            subtract_mean(lines.flatten().copied().collect())
        };
        let descriptors = collect_rows(DESCRIPTOR_LENGTH, peaks.iter().map(extract_descriptor));
        Ok(Self {
            plane_size: [width as isize, height as isize],
            positions: peaks.iter().map(|&(_, x, y)| [x as isize, y as isize]).collect(),
            descriptors: normalize_rows(&descriptors, DESCRIPTOR_LENGTH),
        })
    }

    /// Returns `(vote_count, offset)` for the most frequent keypoint offset from `other` to `self`,
    /// or `None` if the votes are below `MIN_VOTES` or `MIN_VOTE_FRACTION`. `packed_descriptors`
    /// must hold `self.descriptors`.
    fn estimate_offset(
        &self,
        other: &Self,
        packed_descriptors: &PackedMatrix<f32>,
    ) -> Option<(usize, [isize; 2])> {
        let count = Some(self.positions.len()).filter(|&count| count >= MIN_VOTES)?;
        let mut votes = FxHashMap::<[isize; 2], usize>::default();
        let mut correlations = Vec::new();
        for (start, positions) in (0..).step_by(BLOCK_ROWS).zip(other.positions.chunks(BLOCK_ROWS))
        {
            correlations.resize(positions.len() * count, 0.0);
            let descriptors = other.descriptors.view().slice_rows(start..start + positions.len());
            packed_descriptors.compute_products(descriptors, &mut correlations);
            for ([x, y], correlations) in positions.iter().zip(correlations.chunks_exact(count)) {
                let best = find_argmax(correlations.iter().copied());
                if correlations[best] > MIN_CORRELATION {
                    let [match_x, match_y] = self.positions[best];
                    *votes.entry([match_x - x, match_y - y]).or_default() += 1;
                }
            }
        }
        let (votes, offset) = votes.into_iter().map(|(offset, votes)| (votes, offset)).max()?;
        let count_inside = |keypoints: &Self, sign: isize, size: [isize; 2]| {
            let is_inside = |position: &&[isize; 2]| {
                (0..2).all(|axis| (0..size[axis]).contains(&(position[axis] + sign * offset[axis])))
            };
            keypoints.positions.iter().filter(is_inside).count()
        };
        let candidate_count =
            count_inside(other, 1, self.plane_size).min(count_inside(self, -1, other.plane_size));
        (votes >= MIN_VOTES && votes as f32 >= MIN_VOTE_FRACTION * candidate_count as f32)
            .then_some((votes, offset))
    }
}
