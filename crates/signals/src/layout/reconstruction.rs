//! Reconstructs an image, a waveform or a table from validated blocks of rows.
//!
//! [`reconstruct_input`] and [`write_input`] share the inverse transforms. `reconstruct_input`
//! collects all values in memory, and `write_input` streams arrays to a file in bounded memory.

use std::io::Write;

use output::FileWriter;
use shared::codec::deblock_plane;
use shared::linalg::{Matrix, MatrixRef, Real};

use super::content::{InputMetadata, LayoutContent};
use crate::format::array::write_array_file;
use crate::format::image::{Image, ImageMetadata};
use crate::format::{npy, wav};
use crate::paths::get_extension;
use crate::samples::{Sample, SampleBuffer, with_samples};
use crate::transform::{Orientation, PatchGrid, PatchMeans, color, wavelet};
use crate::{Error, Result};

/// A reconstructed input in memory.
#[derive(Clone, Debug, PartialEq)]
pub enum DecodedInput {
    /// An image at its original bit depth.
    Image(Image),
    /// The signal columns of a table.
    Rows(Matrix<f64>),
    /// A waveform reconstructed from its frames.
    Waveform(DecodedWaveform),
}

/// A reconstructed waveform.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodedWaveform {
    /// The samples in the input's units, with one row per time step and one column per channel.
    pub samples: Matrix<f64>,
    /// The sample rate in Hz, or `None` unless the input was an audio file.
    pub sample_rate: Option<u32>,
}

pub(super) fn reconstruct_input<T: Real, E: From<Error>>(
    content: &LayoutContent,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
) -> Result<DecodedInput, E> {
    let metadata = match content.metadata() {
        InputMetadata::Image(metadata) => {
            return reconstruct_image(content, metadata, blocks).map(DecodedInput::Image);
        }
        InputMetadata::Array(metadata) => metadata,
    };
    let Some((grid, means)) = content.get_grid_and_means() else {
        let mut values = Vec::new();
        for block in blocks {
            values.extend(block?.values().iter().map(|value| value.to_f64()));
        }
        metadata.restore_column_order(&mut values);
        let rows = Matrix::new(values, content.get_transform().get_signal_length());
        return Ok(DecodedInput::Rows(rows.map_err(Error::from)?));
    };
    let mut values = Vec::with_capacity(metadata.row_count * metadata.column_count);
    for chunk in reconstruct_waveform_chunks(grid, means, blocks) {
        values.extend(chunk?.into_iter().map(metadata.create_quantizer()));
    }
    metadata.restore_column_order(&mut values);
    Ok(DecodedInput::Waveform(DecodedWaveform {
        samples: Matrix::new(values, metadata.column_count).map_err(Error::from)?,
        sample_rate: metadata.wav_format().map(|format| format.sample_rate),
    }))
}

pub(super) fn write_input<T: Real, E: From<Error>>(
    content: &LayoutContent,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
    file: &mut FileWriter,
) -> Result<(), E> {
    let extension = get_extension(file.path());
    match (content.metadata(), content.get_grid_and_means()) {
        (InputMetadata::Image(metadata), _) if extension == "npy" => {
            let mut samples =
                SampleBuffer::new_zeroed(T::PRECISION, metadata.shape().count_samples());
            metadata.restore_alpha(&mut samples)?;
            with_samples!(&mut samples, values => reconstruct_pixels(content, blocks, values.to_mut()))?;
            npy::write_header::<T>(file, 'f', &metadata.shape().to_numpy_shape())
                .and_then(|()| file.write_all(samples.as_bytes()))
                .map_err(|error| Error::map_io_error(file.path())(error).into())
        }
        (InputMetadata::Image(metadata), _) => {
            metadata.select_output_format(file.path())?;
            Ok(reconstruct_image(content, metadata, blocks)?.write_file(file)?)
        }
        (InputMetadata::Array(metadata), Some((grid, means))) => {
            let chunks = reconstruct_waveform_chunks(grid, means, blocks);
            if let Some(format) = metadata.wav_format().filter(|_| extension == "wav") {
                return wav::write_file(chunks, grid.width, grid.channel_count, format, file);
            }
            let convert = |samples: Vec<f64>| Vec::from_iter(samples.into_iter().map(T::from_f64));
            write_array_file::<T, _, _>(metadata, chunks.map(|chunk| chunk.map(convert)), file)
        }
        (InputMetadata::Array(metadata), None) => {
            write_array_file(metadata, blocks.map(|block| block.map(Matrix::into_values)), file)
        }
    }
}

/// Restores the original orientation of the patches in each block, then calls `visit` with the
/// index of the block's first row and the block.
pub(crate) fn visit_unoriented_blocks<T: Real, E: From<Error>>(
    content: &LayoutContent,
    mut first_row: usize,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
    mut visit: impl FnMut(usize, MatrixRef<T>) -> Result<()>,
) -> Result<(), E> {
    let oriented_grid = content.orientations().zip(content.get_grid_and_means());
    for block in blocks {
        let mut block = block?;
        if let Some((orientations, (grid, _))) = &oriented_grid {
            orientations.orient_rows(grid, first_row, block.values_mut(), Orientation::to_inverse);
        }
        visit(first_row, block.view())?;
        first_row += block.row_count();
    }
    Ok(())
}

fn reconstruct_image<T: Real, E: From<Error>>(
    content: &LayoutContent,
    metadata: &ImageMetadata,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
) -> Result<Image, E> {
    let mut image = metadata.create_blank_image()?;
    with_samples!(image.samples_mut(), values => reconstruct_pixels(content, blocks, values.to_mut()))?;
    Ok(image)
}

/// Writes the color channels of the interleaved `samples`, and leaves alpha unchanged.
fn reconstruct_pixels<T: Real, S: Sample, E: From<Error>>(
    content: &LayoutContent,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
    samples: &mut [S],
) -> Result<(), E> {
    let Some((grid, means)) = content.get_grid_and_means() else { return Ok(()) };
    if let LayoutContent::Wavelet { deblocking_step, .. } = *content {
        let mut planes = wavelet::reconstruct_planes(&grid, means, blocks)?;
        if let Some(step) = deblocking_step {
            planes.iter_mut().for_each(|plane| *plane = deblock_plane(plane, step));
        }
        color::write_planes(&grid, &planes, samples);
        return Ok(());
    }
    visit_unoriented_blocks(content, 0, blocks, |first_row, rows| {
        grid.write_patches(rows, means, first_row, samples);
        Ok(())
    })
}

/// Yields one chunk of interleaved, unrounded samples for each block of frames.
fn reconstruct_waveform_chunks<T: Real, E: From<Error>>(
    grid: PatchGrid,
    means: &PatchMeans,
    blocks: impl Iterator<Item = Result<Matrix<T>, E>>,
) -> impl Iterator<Item = Result<Vec<f64>, E>> {
    let signal_length = grid.get_signal_length();
    let mut first_row = 0;
    // A block may end between the channels of a frame, so those rows are kept for the next block.
    let mut pending = Vec::new();
    blocks.map(move |block| {
        pending.extend_from_slice(block?.values());
        let row_count = pending.len() / signal_length / grid.channel_count * grid.channel_count;
        if row_count == 0 {
            return Ok(Vec::new());
        }
        let (window, range) = grid.compute_window(first_row..first_row + row_count);
        let rows = MatrixRef::new(&pending[..row_count * signal_length], signal_length)
            .map_err(Error::from)?;
        let mut samples = vec![0.0; range.len()];
        window.write_patches(rows, means, first_row, &mut samples);
        pending.drain(..row_count * signal_length);
        first_row += row_count;
        Ok(samples)
    })
}
