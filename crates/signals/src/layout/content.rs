use serde::{Deserialize, Serialize};

use crate::format::array::ArrayMetadata;
use crate::format::image::ImageMetadata;
use crate::transform::{PatchGrid, PatchMeans, PatchOrientations, SignalTransform};

/// The data that inverts a [`SignalTransform`] for one input, with one variant per transform.
///
/// This enum cannot be merged with `SignalTransform`, because models serialize `SignalTransform`,
/// encoded inputs serialize `LayoutContent`, and the variant and field order of both are part of
/// the serialization format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum LayoutContent {
    Image {
        patch_size: usize,
        metadata: ImageMetadata,
        means: PatchMeans,
    },
    Waveform {
        signal_length: usize,
        metadata: ArrayMetadata,
        means: PatchMeans,
    },
    Table {
        signal_length: usize,
        metadata: ArrayMetadata,
    },
    Wavelet {
        metadata: ImageMetadata,
        means: PatchMeans,
        /// The quantization step that scales the deblocking filter, or `None` to disable the
        /// filter.
        #[serde(skip)]
        deblocking_step: Option<f32>,
    },
    OrientedImage {
        patch_size: usize,
        metadata: ImageMetadata,
        means: PatchMeans,
        orientations: PatchOrientations,
    },
}

/// The part of a [`LayoutContent`] that does not depend on the transform.
pub(super) enum InputMetadata<'a> {
    Image(&'a ImageMetadata),
    Array(&'a ArrayMetadata),
}

impl LayoutContent {
    pub fn get_transform(&self) -> SignalTransform {
        match *self {
            Self::Image { patch_size, .. } => SignalTransform::Patches { patch_size },
            Self::Waveform { signal_length, .. } => SignalTransform::Frames { signal_length },
            Self::Table { signal_length, .. } => SignalTransform::Rows { signal_length },
            Self::Wavelet { .. } => SignalTransform::Wavelet,
            Self::OrientedImage { patch_size, .. } => {
                SignalTransform::OrientedPatches { patch_size }
            }
        }
    }

    pub(super) fn metadata(&self) -> InputMetadata<'_> {
        match self {
            Self::Image { metadata, .. }
            | Self::OrientedImage { metadata, .. }
            | Self::Wavelet { metadata, .. } => InputMetadata::Image(metadata),
            Self::Waveform { metadata, .. } | Self::Table { metadata, .. } => {
                InputMetadata::Array(metadata)
            }
        }
    }

    pub fn count_signals(&self) -> usize {
        match self {
            Self::Table { signal_length, metadata } => {
                metadata.row_count * metadata.column_count / signal_length
            }
            _ => self.get_grid_and_means().map_or(0, |(grid, _)| grid.count_signals()),
        }
    }

    /// Returns the patch grid and the patch means, or `None` for a table.
    pub fn get_grid_and_means(&self) -> Option<(PatchGrid, &PatchMeans)> {
        let (Self::Image { means, .. }
        | Self::OrientedImage { means, .. }
        | Self::Waveform { means, .. }
        | Self::Wavelet { means, .. }) = self
        else {
            return None;
        };
        let grid = match self.metadata() {
            InputMetadata::Image(image) => {
                image.shape().build_patch_grid(self.get_transform().get_patch_size()?)
            }
            InputMetadata::Array(array) => {
                array.build_frame_grid(self.get_transform().get_signal_length())
            }
        };
        Some((grid, means))
    }

    pub fn means_mut(&mut self) -> Option<&mut PatchMeans> {
        match self {
            Self::Image { means, .. }
            | Self::OrientedImage { means, .. }
            | Self::Waveform { means, .. }
            | Self::Wavelet { means, .. } => Some(means),
            Self::Table { .. } => None,
        }
    }

    pub fn orientations(&self) -> Option<&PatchOrientations> {
        if let Self::OrientedImage { orientations, .. } = self { Some(orientations) } else { None }
    }

    pub fn is_valid(&self) -> bool {
        self.is_valid_without_means()
            && self
                .get_grid_and_means()
                .is_none_or(|(_, means)| means.is_valid_for(self.count_signals()))
    }

    pub fn is_valid_without_means(&self) -> bool {
        self.get_transform().validate_length().is_ok()
            && match self {
                Self::Image { .. } | Self::Wavelet { .. } => true,
                Self::OrientedImage { patch_size, metadata, orientations, .. } => {
                    orientations.is_valid_for(&metadata.shape().build_patch_grid(*patch_size))
                }
                Self::Waveform { metadata, .. } => metadata.is_valid(),
                Self::Table { signal_length, metadata } => {
                    metadata.is_valid() && metadata.count_signals(*signal_length).is_some()
                }
            }
    }
}
