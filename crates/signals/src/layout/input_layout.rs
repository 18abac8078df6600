use std::path::{Path, PathBuf};

use output::FileWriter;
use serde::{Deserialize, Deserializer, Serialize, de};
use shared::linalg::{Matrix, Real};

use super::content::{InputMetadata, LayoutContent};
use super::reconstruction::{self, DecodedInput};
use crate::format::array::ArrayFormat;
use crate::paths::{get_extension, sanitize_name};
use crate::transform::{Orientation, SignalTransform};
use crate::{Error, Result};

/// The metadata that reconstructs an input from its rows. It is part of the serialization format,
/// and is validated on deserialization.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputLayout {
    pub(crate) name: String,
    #[serde(deserialize_with = "deserialize_valid_content")]
    pub(crate) content: LayoutContent,
}

fn deserialize_valid_content<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<LayoutContent, D::Error> {
    let content = LayoutContent::deserialize(deserializer)?;
    if content.is_valid() { Ok(content) } else { Err(de::Error::custom("invalid input layout")) }
}

impl InputLayout {
    /// The [name](crate::Input::name) of the input.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The transform that produced the rows.
    pub fn get_transform(&self) -> SignalTransform {
        self.content.get_transform()
    }

    /// Returns `Error::TransformMismatch` if the layout's transform differs from `expected`.
    pub fn check_transform(&self, expected: SignalTransform) -> Result<()> {
        let actual = self.get_transform();
        if actual == expected { Ok(()) } else { Err(Error::TransformMismatch { actual, expected }) }
    }

    /// Returns the number of signal rows that the transform produces for the input.
    pub fn count_signals(&self) -> usize {
        self.content.count_signals()
    }

    /// Returns the factor that converts row values to the input's units.
    pub fn get_sample_scale(&self) -> f64 {
        self.content.get_grid_and_means().map_or(1.0, |(grid, _)| grid.sample_scale)
    }

    /// Returns the full-scale sample value of an image or an audio file, or `None` for other
    /// inputs.
    pub fn get_full_scale(&self) -> Option<f64> {
        match self.content.metadata() {
            InputMetadata::Image(image) => Some(image.shape().get_max_sample_value()),
            InputMetadata::Array(array) => {
                array.wav_format().map(|format| format.compute_full_scale())
            }
        }
    }

    /// Returns the number of samples in all channels, excluding padding and alpha.
    pub fn count_samples(&self) -> u64 {
        match self.content.metadata() {
            InputMetadata::Image(image) => {
                self.count_positions() * image.shape().count_channels() as u64
            }
            InputMetadata::Array(_) => self.count_positions(),
        }
    }

    /// Returns the number of pixels of an image, or the number of samples of any other input.
    pub fn count_positions(&self) -> u64 {
        match self.content.metadata() {
            InputMetadata::Image(image) => (image.shape().width * image.shape().height) as u64,
            InputMetadata::Array(array) => (array.row_count * array.column_count) as u64,
        }
    }

    /// Returns a relative output path without `..` components. Appends the extension of a lossless
    /// format if `name` lacks one, so that `a.jpg` and `a.png` map to distinct paths.
    pub fn build_file_name(&self) -> PathBuf {
        let name = sanitize_name(&self.name);
        let extension = get_extension(Path::new(&name));
        let (is_lossless, default_extension) = match self.content.metadata() {
            InputMetadata::Image(image) => (image.has_lossless_extension(Path::new(&name)), "png"),
            InputMetadata::Array(array) => match array.format {
                ArrayFormat::Audio(_) => (extension == "wav", "wav"),
                ArrayFormat::Text { .. } | ArrayFormat::Table(_) => {
                    (matches!(extension.as_str(), "csv" | "tsv" | "txt"), "csv")
                }
                ArrayFormat::Vector | ArrayFormat::Matrix => (extension == "npy", "npy"),
            },
        };
        if is_lossless { name.into() } else { format!("{name}.{default_extension}").into() }
    }

    /// Returns the number of patch columns, patch rows and channels, or `None` for a table. The
    /// frames of a waveform form one patch row.
    pub fn compute_grid_shape(&self) -> Option<[usize; 3]> {
        self.content.get_grid_and_means().map(|(grid, _)| grid.compute_shape())
    }

    /// Returns the mean that was subtracted from `row`, in the units of the rows.
    pub fn get_row_mean(&self, row: usize) -> f64 {
        let Some((grid, means)) = self.content.get_grid_and_means() else { return 0.0 };
        means.get_mean(row, self.get_transform().get_signal_length()) / grid.sample_scale
    }

    /// Returns the orientation that was applied to the patch of `row`.
    pub fn get_orientation(&self, row: usize) -> Orientation {
        match (self.content.orientations(), self.content.get_grid_and_means()) {
            (Some(orientations), Some((grid, _))) if row < grid.count_signals() => {
                orientations.get_row_orientation(&grid, row)
            }
            _ => Orientation::IDENTITY,
        }
    }

    /// Reconstructs the input from `blocks`, which yields all rows in order. Images and audio are
    /// rounded to their bit depth. A text table yields its signal columns in their original order.
    pub fn reconstruct_input<T: Real, E: From<Error>>(
        &self,
        blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
    ) -> Result<DecodedInput, E> {
        reconstruction::reconstruct_input(&self.content, self.validate_blocks(blocks))
    }

    /// Reconstructs the input into `file`, whose extension selects the format. An incompatible
    /// format is rejected before `blocks` is read. Only an image is fully buffered in memory.
    pub fn write_file<T: Real, E: From<Error>>(
        &self,
        blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
        file: &mut FileWriter,
    ) -> Result<(), E> {
        reconstruction::write_input(&self.content, self.validate_blocks(blocks), file)
    }

    /// Wraps `blocks` to yield `Error::CorruptedRows` if the row length or the total row count does
    /// not match this layout.
    fn validate_blocks<T: Real, E: From<Error>>(
        &self,
        mut blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
    ) -> impl Iterator<Item = Result<Matrix<T>, E>> {
        let row_count = self.count_signals();
        let signal_length = self.get_transform().get_signal_length();
        let mut remaining = row_count;
        std::iter::from_fn(move || match blocks.next() {
            None if remaining == 0 => None,
            Some(Err(error)) => Some(Err(error)),
            Some(Ok(block))
                if block.column_count() == signal_length && block.row_count() <= remaining =>
            {
                remaining -= block.row_count();
                Some(Ok(block))
            }
            _ => {
                let name = self.name.clone();
                Some(Err(Error::CorruptedRows { name, row_count, signal_length }.into()))
            }
        })
    }
}
