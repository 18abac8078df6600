//! Renders rows as grayscale images and as line plots.

use attacks::statistics::{MatrixF32, collect_rows, compute_mean, subsample_rows};
use shared::linalg::{Matrix, compute_dot_product};
use signals::{FeatureLayout, Image};

pub const MID_GRAY: f32 = 128.0;
/// The maximum side length to which a small image is upscaled, in pixels.
const TARGET_IMAGE_SIDE: usize = 512;
/// The number of traces in the plot of a waveform.
pub const TRACE_COUNT: usize = 8;
/// The number of samples per trace.
pub const TRACE_LENGTH: usize = 1024;
const TRACE_HEIGHT: usize = 80;
/// The number of records in a comparison figure.
pub const EXAMPLE_COUNT: usize = 8;

/// Renders up to `EXAMPLE_COUNT` records, one per figure column. `row_sets` holds the ground truth
/// and two estimates, one per figure row.
pub fn render_record_comparison(
    row_sets: [&MatrixF32; 3],
    features: Option<&FeatureLayout>,
) -> Image {
    let row_sets = row_sets.map(|rows| subsample_rows(rows, EXAMPLE_COUNT));
    let signed = row_sets.iter().flat_map(|set| set.iter_rows().zip(row_sets[0].iter_rows()));
    let rows =
        collect_rows(row_sets[0].column_count(), signed.map(|(row, truth)| align_sign(row, truth)));
    let record_count = row_sets[0].row_count();
    if let Some(FeatureLayout::Pixels(thumbnail)) = features {
        let width = usize::from(thumbnail.width);
        let height = usize::from(thumbnail.height);
        let channel_count = thumbnail.count_features() / (width * height);
        let plane = Matrix::from_fn(row_sets.len() * height, record_count * width, |y, x| {
            let pixel = (y % height * width + x % width) * channel_count;
            let record = rows.row(y / height * record_count + x / width);
            MID_GRAY * (1.0 + compute_mean(&record[pixel..][..channel_count]))
        });
        return upscale_plane(&plane);
    }
    let signal_length = rows.column_count();
    let width = TRACE_LENGTH / EXAMPLE_COUNT;
    render_traces(&Matrix::from_fn(row_sets.len(), record_count * width, |set, x| {
        match x % width {
            gap if gap >= width - 8 => f32::NAN,
            x_in_cell => {
                rows.row(set * record_count + x / width)[x_in_cell * signal_length / (width - 8)]
            }
        }
    }))
}

pub fn align_sign(row: &[f32], truth: &[f32]) -> Vec<f32> {
    let sign = compute_dot_product(row, truth).signum();
    row.iter().map(|value| sign * value).collect()
}

pub fn upscale_plane(plane: &MatrixF32) -> Image {
    let zoom = (TARGET_IMAGE_SIDE / plane.column_count().max(plane.row_count())).max(1);
    let [width, height] = [plane.column_count(), plane.row_count()].map(|side| zoom * side);
    let upscaled = Matrix::from_fn(height, width, |y, x| plane.row(y / zoom)[x / zoom]);
    Image::from_gray(width, height, upscaled.values())
}

/// Plots each row of `traces` on a common vertical scale. NaN values are not drawn.
pub fn render_traces(traces: &MatrixF32) -> Image {
    let min = traces.values().iter().copied().fold(f32::MAX, f32::min);
    let max = traces.values().iter().copied().fold(f32::MIN, f32::max);
    let to_pixel_row =
        |value: f32| (max - value) / (max - min).max(1e-6) * (TRACE_HEIGHT - 5) as f32 + 2.0;
    let plane =
        Matrix::from_fn(traces.row_count() * TRACE_HEIGHT, traces.column_count(), |y, x| {
            let trace = traces.row(y / TRACE_HEIGHT);
            let [previous, current] =
                [x.saturating_sub(1), x].map(|x| to_pixel_row(trace[x]).round());
            let is_on_trace = (previous.min(current)..=previous.max(current))
                .contains(&((y % TRACE_HEIGHT) as f32));
            if is_on_trace { 0.0 } else { 255.0 }
        });
    Image::from_gray(plane.column_count(), plane.row_count(), plane.values())
}
