//! Separates the patch means from a layout, so that they can be compressed lossily.

use serde::{Deserialize, Serialize};
use shared::linalg::Matrix;

use super::{InputLayout, LayoutContent};
use crate::transform::{PatchGrid, PatchMeans};

/// The layout of an image or a waveform, without the patch means. It is part of the serialization
/// format.
#[derive(Clone, Serialize, Deserialize)]
pub struct LayoutWithoutMeans {
    name: String,
    content: LayoutContent,
}

impl LayoutWithoutMeans {
    /// Splits `layout` into a `LayoutWithoutMeans` and one plane of means per channel, or returns
    /// `None` for a table. The planes are scaled so that plane errors and row errors contribute
    /// equally to the reconstruction error.
    pub fn split_layout(layout: &InputLayout) -> Option<(Self, Vec<Matrix<f64>>)> {
        let (grid, means) = layout.content.get_grid_and_means()?;
        let [width, height, channel_count] = grid.compute_shape();
        let gain = compute_mean_gain(&layout.content, &grid);
        let build_plane = |channel| {
            let to_row = |y, x| (y * width + x) * channel_count + channel;
            Matrix::from_fn(height, width, |y, x| {
                gain * means.get_mean(to_row(y, x), grid.get_signal_length())
            })
        };
        let InputLayout { name, mut content } = layout.clone();
        *content.means_mut()? = PatchMeans::F32(Vec::new());
        Some((Self { name, content }, (0..channel_count).map(build_plane).collect()))
    }

    /// Returns the number of rows, or `None` if the layout is invalid.
    pub fn count_signals(&self) -> Option<usize> {
        let is_valid = self.content.is_valid_without_means();
        is_valid.then(|| self.content.count_signals()).filter(|&count| count > 0)
    }

    /// Restores the means from the planes that `decode_planes` returns for the shape
    /// `[channel_count, height, width]`. `quantization_step` scales the deblocking filter; `None`
    /// disables the filter. Returns `None` if the layout or the means are invalid.
    pub fn restore_means(
        self,
        decode_planes: impl FnOnce([usize; 3]) -> Option<Vec<Matrix<f64>>>,
        quantization_step: Option<f32>,
    ) -> Option<InputLayout> {
        self.count_signals()?;
        let Self { name, mut content } = self;
        let (grid, _) = content.get_grid_and_means()?;
        let [width, height, channel_count] = grid.compute_shape();
        let gain = compute_mean_gain(&content, &grid);
        let planes = decode_planes([channel_count, height, width])?;
        let mut means = Vec::with_capacity(grid.count_signals());
        for patch in 0..height * width {
            means.extend(planes.iter().map(|plane| plane.values()[patch] / gain));
        }
        *content.means_mut()? = PatchMeans::F64(means);
        if let LayoutContent::Wavelet { deblocking_step, .. } = &mut content {
            *deblocking_step = quantization_step;
        }
        content.is_valid().then_some(InputLayout { name, content })
    }
}

/// Returns the factor that converts a stored mean to its plane value. Wavelet means are already in
/// row units, so they are not divided by `grid.sample_scale`.
fn compute_mean_gain(content: &LayoutContent, grid: &PatchGrid) -> f64 {
    let is_wavelet = matches!(content, LayoutContent::Wavelet { .. });
    (grid.get_signal_length() as f64).sqrt() / if is_wavelet { 1.0 } else { grid.sample_scale }
}
