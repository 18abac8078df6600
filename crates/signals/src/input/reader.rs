use std::borrow::Cow;

use shared::linalg::{Matrix, MatrixRef, Real};

use super::distortion::{sum_image_squared_error, sum_waveform_squared_error};
use crate::format::array::{ArrayStorage, InputArray};
use crate::format::image::{Image, ImageMetadata};
use crate::layout::{DecodedInput, InputLayout, LayoutContent, visit_unoriented_blocks};
use crate::samples::{SampleBuffer, with_samples};
use crate::transform::{FrameReader, PatchOrientations, SignalTransform, wavelet};
use crate::{Error, Result};

/// Reads an input as rows, from any number of threads and in any order.
pub struct SignalReader<'a> {
    layout: InputLayout,
    /// The name of the input in error messages.
    display_name: String,
    source: SampleSource<'a>,
    /// The precomputed rows of `SignalTransform::Wavelet`, which cannot be computed per patch, or
    /// `None` for other transforms.
    wavelet_rows: Option<Matrix<f32>>,
}

/// The original samples of an input. The layout determines how they are split into rows.
pub(super) enum SampleSource<'a> {
    Image(Cow<'a, Image>),
    Array(&'a InputArray<'a>),
}

impl<'a> SignalReader<'a> {
    /// Creates a reader and computes its layout. `transform` must support the input type of
    /// `source`.
    pub(super) fn new(
        name: String,
        display_name: String,
        source: SampleSource<'a>,
        transform: SignalTransform,
    ) -> Result<Self> {
        let signal_length = transform.get_signal_length();
        let mut wavelet_rows = None;
        let content = match (&source, transform.to_unoriented()) {
            (SampleSource::Array(array), SignalTransform::Rows { .. }) => {
                LayoutContent::Table { signal_length, metadata: array.metadata.clone() }
            }
            (SampleSource::Array(array), _) => {
                let means =
                    FrameReader::new(array, &display_name, signal_length).compute_means()?;
                LayoutContent::Waveform { signal_length, metadata: array.metadata.clone(), means }
            }
            (SampleSource::Image(image), SignalTransform::Patches { patch_size }) => {
                let grid = image.shape().build_patch_grid(patch_size);
                let samples = image.samples();
                let means = with_samples!(samples, values => grid.compute_means(values, samples.get_precision()));
                let metadata = ImageMetadata::from_image(image)?;
                if transform.is_oriented() {
                    let orientations = with_samples!(samples, values => {
                        PatchOrientations::from_samples(&grid, values, &means)
                    });
                    LayoutContent::OrientedImage { patch_size, metadata, means, orientations }
                } else {
                    LayoutContent::Image { patch_size, metadata, means }
                }
            }
            (SampleSource::Image(image), _) => {
                let grid = image.shape().build_patch_grid(wavelet::PATCH_SIZE);
                let (rows, means) = with_samples!(image.samples(), values => wavelet::extract_detail_coefficients(&grid, values));
                wavelet_rows = Some(rows);
                let metadata = ImageMetadata::from_image(image)?;
                LayoutContent::Wavelet { metadata, means, deblocking_step: None }
            }
        };
        Ok(Self { layout: InputLayout { name, content }, display_name, source, wavelet_rows })
    }

    /// The layout that reconstructs the input from its rows.
    pub fn layout(&self) -> &InputLayout {
        &self.layout
    }

    /// Borrows all rows without validation. Returns `None` unless the input is an in-memory matrix
    /// of `T` and the transform is `SignalTransform::Rows`.
    pub fn try_borrow_rows<T: Real>(&self) -> Option<MatrixRef<'a, T>> {
        match (&self.source, self.layout.get_transform()) {
            (
                SampleSource::Array(InputArray { storage: ArrayStorage::Memory(samples), .. }),
                SignalTransform::Rows { signal_length },
            ) => MatrixRef::new(samples.as_floats()?, signal_length).ok(),
            _ => None,
        }
    }

    /// Fills `output` with complete rows, starting at `first_row`. Patches are in row-major order
    /// and frames in time order. The channels of one patch or frame are consecutive rows.
    pub fn read_rows<T: Real>(&self, first_row: usize, output: &mut [T]) -> Result<()> {
        let name = &self.display_name;
        let signal_length = self.layout.get_transform().get_signal_length();
        let end_row = first_row.saturating_add(output.len() / signal_length);
        if !output.len().is_multiple_of(signal_length) || end_row > self.layout.count_signals() {
            let value_count = output.len();
            return Err(Error::RowRange { name: name.clone(), first_row, value_count });
        }
        if let Some(rows) = &self.wavelet_rows {
            SampleBuffer::from_floats(rows.values())
                .copy_values_to(first_row * signal_length, output);
            return Ok(());
        }
        match (&self.source, self.layout.content.get_grid_and_means()) {
            (SampleSource::Array(array), None) => {
                array.read_rows(name, first_row * signal_length, output)?
            }
            (SampleSource::Array(array), Some((_, means))) => {
                FrameReader::new(array, name, signal_length)
                    .read_frames(means, first_row, output)?
            }
            (SampleSource::Image(image), Some((grid, means))) => {
                with_samples!(image.samples(), values => {
                    grid.extract_patches(values, means, first_row, output)
                });
                if let Some(orientations) = self.layout.content.orientations() {
                    orientations.orient_rows(&grid, first_row, output, std::convert::identity);
                }
            }
            (SampleSource::Image(_), None) => {}
        }
        Ok(())
    }

    /// Returns the values of all rows in row-major order.
    pub fn read_all_rows(&self) -> Result<Cow<'_, [f32]>> {
        if let Some(rows) = &self.wavelet_rows {
            return Ok(rows.values().into());
        }
        let mut rows = vec![
            0.0;
            self.layout.count_signals()
                * self.layout.get_transform().get_signal_length()
        ];
        self.read_rows(0, &mut rows).map(|()| rows.into())
    }

    /// Returns the mean squared error per sample of `decoded`, in the input's units. Fails for a
    /// table, and if `decoded` differs from the input in type or shape.
    pub fn measure_mse(&self, decoded: &DecodedInput) -> Result<f64> {
        Ok(self.sum_decoded_squared_error(decoded)? / self.layout.count_samples() as f64)
    }

    /// Returns the sum of squared errors of the samples reconstructed from `blocks`, whose rows
    /// start at `first_row`. For `SignalTransform::Wavelet`, `blocks` must yield all rows, because
    /// the synthesized patches overlap.
    pub fn sum_squared_error<T: Real, E: From<Error>>(
        &self,
        first_row: usize,
        blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
    ) -> Result<f64, E> {
        let content = &self.layout.content;
        let (None, Some((grid, means))) = (&self.wavelet_rows, content.get_grid_and_means()) else {
            return Ok(self.sum_decoded_squared_error(&self.layout.reconstruct_input(blocks)?)?);
        };
        let mut total = 0.0;
        visit_unoriented_blocks(content, first_row, blocks, |first_row, rows| {
            total += match &self.source {
                SampleSource::Image(image) => with_samples!(image.samples(), samples => {
                    grid.sum_squared_error(rows.values(), means, first_row, samples, |value| value)
                }),
                SampleSource::Array(array) => {
                    let frames =
                        FrameReader::new(array, &self.display_name, grid.get_signal_length());
                    frames.sum_squared_error(rows, means, first_row)?
                }
            };
            Ok(())
        })?;
        Ok(total)
    }

    /// Frees `wavelet_rows`, and keeps the original samples for comparison with decoded inputs.
    pub fn into_reference(self) -> ReferenceInput<'a> {
        ReferenceInput(Self { wavelet_rows: None, ..self })
    }

    fn sum_decoded_squared_error(&self, decoded: &DecodedInput) -> Result<f64> {
        match (&self.source, decoded, self.layout.content.get_grid_and_means()) {
            (SampleSource::Image(original), DecodedInput::Image(decoded), Some((grid, _)))
                if original.shape() == decoded.shape() =>
            {
                Ok(sum_image_squared_error(&grid, original, decoded))
            }
            (SampleSource::Array(original), DecodedInput::Waveform(decoded), Some((grid, _)))
                if decoded.samples.row_count() == grid.width
                    && decoded.samples.column_count() == grid.channel_count =>
            {
                let decoded = decoded.samples.values();
                sum_waveform_squared_error(&grid, original, &self.display_name, decoded)
            }
            _ => Err(Error::DecodedMismatch { name: self.display_name.clone() }),
        }
    }
}

/// The original samples of an input, retained to measure the error of decoded inputs.
pub struct ReferenceInput<'a>(SignalReader<'a>);

impl ReferenceInput<'_> {
    /// Returns the mean squared error per sample of `decoded`, as [`SignalReader::measure_mse`]
    /// does.
    pub fn measure_mse(&self, decoded: &DecodedInput) -> Result<f64> {
        self.0.measure_mse(decoded)
    }
}
