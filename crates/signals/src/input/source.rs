use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shared::linalg::{Matrix, MatrixRef, Precision, Real};

use super::reader::{SampleSource, SignalReader};
use crate::format::array::{ArrayMetadata, ArrayStorage, InputArray};
use crate::format::csv::{ColumnReport, TableSource};
use crate::format::image::{Image, ImageShape, read_image_shape};
use crate::format::{FileError, FileKind, detect_file_kind};
use crate::samples::SampleBuffer;
use crate::transform::{
    DEFAULT_FRAME_LENGTH, MAX_SIGNAL_LENGTH, SignalLengthError, SignalTransform,
};
use crate::{Error, InputKind, Result, Spool};

/// An image, a waveform or a table, in a file or in memory.
#[derive(Clone)]
pub struct Input<'a> {
    pub(super) name: String,
    path: Option<PathBuf>,
    source: InputSource<'a>,
}

#[derive(Clone)]
enum InputSource<'a> {
    ImageFile(PathBuf, ImageShape),
    Image(Arc<Image>),
    Array(Arc<InputArray<'a>>),
    Table(TableSource),
}

impl Input<'static> {
    /// Reads the header of the file at `path`. The rows of a text table are read on first use.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_file_with_spool(path, &Spool::default())
    }

    /// Opens the file at `path`, and stores the parsed values of a text table in `spool`.
    pub(super) fn open_file_with_spool(path: &Path, spool: &Spool) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self::open_file_with_kind(detect_file_kind(path)?, path, name, spool)
    }

    pub(super) fn open_file_with_kind(
        kind: FileKind,
        path: &Path,
        name: String,
        spool: &Spool,
    ) -> Result<Self> {
        let source = match kind {
            FileKind::Image => InputSource::ImageFile(path.into(), read_image_shape(path)?),
            FileKind::Npy => InputSource::Array(InputArray::open_npy(path)?.into()),
            FileKind::Wav => InputSource::Array(InputArray::open_wav(path)?.into()),
            FileKind::Table | FileKind::Other => {
                InputSource::Table(TableSource::open(path, spool)?)
            }
        };
        if let InputSource::Array(array) = &source
            && array.metadata.to_numpy_shape().contains(&0)
        {
            return Err(Error::from_file_error(path, FileError::NoValues));
        }
        Ok(Self { name, path: Some(path.into()), source })
    }

    /// Creates an input from an in-memory `image`.
    pub fn from_image(image: Image) -> Self {
        // `name` is serialized in `InputLayout`.
        Self { name: "picture".into(), path: None, source: InputSource::Image(image.into()) }
    }
}

impl<'a> Input<'a> {
    /// Creates an input that borrows the in-memory matrix `rows`.
    pub fn from_rows<T: Real>(rows: MatrixRef<'a, T>) -> Self {
        let array = InputArray {
            metadata: ArrayMetadata::new_matrix(rows.row_count(), rows.column_count()),
            storage: ArrayStorage::Memory(SampleBuffer::from_floats(rows.values())),
        };
        Self { name: "array".into(), path: None, source: InputSource::Array(array.into()) }
    }

    /// The file name, or the `/`-separated path relative to the searched input directory.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path of the file, or `None` for an input in memory.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Selects the signal columns of a text table, overriding a model's schema. `names` holds
    /// header names or 1-based column numbers. The other columns are carried as text.
    pub fn select_columns(&mut self, names: &[String]) -> Result<()> {
        match self.as_table_mut() {
            Some(table) => table.select_requested_columns(names),
            None => Err(Error::NotTextTable { name: self.format_display_name() }),
        }
    }

    /// Lists the carried columns and the encoded axis columns. The report is empty unless the input
    /// is a text table.
    pub fn report_columns(&self) -> Result<ColumnReport> {
        self.as_table().map_or_else(|| Ok(ColumnReport::default()), TableSource::report_columns)
    }

    /// Formats the input's name and the signal column at `index` for an error message.
    pub fn describe_column(&self, index: usize) -> String {
        let name = self.format_display_name();
        match self.as_table() {
            Some(table) => format!("{name}: {}", table.get_signal_column_id(index)),
            None => format!("{name}: column {index} (counting from 0)"),
        }
    }

    /// The lowest precision that represents the input's values exactly.
    pub fn get_precision(&self) -> Precision {
        match &self.source {
            InputSource::Array(array) => array.get_precision(),
            InputSource::Table(_) => Precision::F64,
            InputSource::ImageFile(..) | InputSource::Image(_) => Precision::F32,
        }
    }

    /// Returns the factor that converts row values to the input's units.
    pub fn get_sample_scale(&self) -> f64 {
        self.get_image_shape().map_or(1.0, ImageShape::get_sample_scale)
    }

    /// Returns the transform for training a model on this input. `frame_length` splits each column
    /// into waveform frames of that length; `None` selects the transform from the input's type and
    /// shape.
    pub fn select_transform(
        &self,
        patch_size: usize,
        frame_length: Option<usize>,
    ) -> Result<SignalTransform> {
        let transform = match (self.load_array()?, frame_length) {
            (None, _) => SignalTransform::OrientedPatches { patch_size },
            (Some(_), Some(signal_length)) => SignalTransform::Frames { signal_length },
            // A single-column array is a waveform if it is read from a file, and a table if `path`
            // is `None`.
            (Some(InputArray { metadata, .. }), None)
                if self.path.is_none()
                    || (metadata.column_count > 1 && metadata.wav_format().is_none()) =>
            {
                SignalTransform::Rows { signal_length: metadata.column_count }
            }
            (Some(_), None) => SignalTransform::Frames { signal_length: DEFAULT_FRAME_LENGTH },
        };
        transform.validate_length().map_err(|source| match source {
            SignalLengthError::Row(_) => {
                Error::RowLength { name: self.format_display_name(), source }
            }
            _ => source.into(),
        })
    }

    /// Returns the number of rows that `transform` produces. Fails if `transform` does not support
    /// the input's type or shape.
    pub fn count_signals(&self, transform: SignalTransform) -> Result<usize> {
        transform.validate_length()?;
        let count = match (self.load_array()?, transform) {
            (Some(array), SignalTransform::Frames { signal_length }) => {
                self.reject_transposed_table(&array.metadata, signal_length)?;
                Some(array.metadata.build_frame_grid(signal_length).count_signals())
            }
            (Some(array), SignalTransform::Rows { signal_length }) => {
                array.metadata.count_signals(signal_length)
            }
            _ => (self.get_image_shape().zip(transform.get_patch_size()))
                .map(|(shape, patch_size)| shape.build_patch_grid(patch_size).count_signals()),
        };
        count.ok_or_else(|| Error::InputMismatch {
            name: self.format_display_name(),
            actual: self.get_kind(),
            expected: transform,
        })
    }

    /// Creates a reader that applies `transform`. This call decodes an image or computes the frame
    /// means of a waveform; frames and table rows are read on demand.
    pub fn create_reader(&self, transform: SignalTransform) -> Result<SignalReader<'_>> {
        self.count_signals(transform)?;
        let source = match &self.source {
            InputSource::Array(array) => SampleSource::Array(array),
            InputSource::Table(table) => SampleSource::Array(table.load_array()?),
            InputSource::Image(image) => SampleSource::Image(Cow::Borrowed(image)),
            InputSource::ImageFile(path, shape) => {
                let image = Image::open(path)?;
                if !image.shape().is_equal_ignoring_alpha(*shape) {
                    return Err(Error::from_file_error(path, FileError::Modified));
                }
                SampleSource::Image(Cow::Owned(image))
            }
        };
        SignalReader::new(self.name.clone(), self.format_display_name(), source, transform)
    }

    pub(super) fn as_table(&self) -> Option<&TableSource> {
        if let InputSource::Table(table) = &self.source { Some(table) } else { None }
    }

    pub(super) fn as_table_mut(&mut self) -> Option<&mut TableSource> {
        if let InputSource::Table(table) = &mut self.source { Some(table) } else { None }
    }

    fn get_image_shape(&self) -> Option<ImageShape> {
        match &self.source {
            InputSource::ImageFile(_, shape) => Some(*shape),
            InputSource::Image(image) => Some(image.shape()),
            InputSource::Array(_) | InputSource::Table(_) => None,
        }
    }

    /// Returns the input's array, loading a text table on first use. Returns `None` for an image.
    fn load_array(&self) -> Result<Option<&InputArray<'a>>> {
        match &self.source {
            InputSource::Array(array) => Ok(Some(array)),
            InputSource::Table(table) => table.load_array().map(Some),
            InputSource::ImageFile(..) | InputSource::Image(_) => Ok(None),
        }
    }

    /// Rejects a table that appears to be transposed: `row_count` is below both `column_count` and
    /// `frame_length`, or `column_count` exceeds [`MAX_SIGNAL_LENGTH`].
    fn reject_transposed_table(&self, metadata: &ArrayMetadata, frame_length: usize) -> Result<()> {
        let ArrayMetadata { row_count, column_count, .. } = *metadata;
        if column_count <= MAX_SIGNAL_LENGTH
            && (row_count >= frame_length.min(column_count) || metadata.wav_format().is_some())
        {
            return Ok(());
        }
        Err(Error::TransposedWaveform { name: self.format_display_name(), row_count, column_count })
    }

    /// Returns the input's path for error messages, or a generic name for an in-memory input.
    fn format_display_name(&self) -> String {
        match (&self.path, &self.source) {
            (Some(path), _) => path.display().to_string(),
            (None, InputSource::Image(_)) => "the image".into(),
            (None, _) => "the array".into(),
        }
    }

    fn get_kind(&self) -> InputKind {
        match &self.source {
            InputSource::Array(array) => match array.metadata.column_count {
                _ if array.metadata.wav_format().is_some() => InputKind::Audio,
                1 => InputKind::Waveform(array.metadata.row_count),
                column_count => InputKind::Table { column_count, carried_column: None },
            },
            InputSource::Table(table) => {
                let carried = table.report_columns().unwrap_or_default().carried;
                let carried_column = carried.into_iter().next();
                InputKind::Table { column_count: table.count_signal_columns(), carried_column }
            }
            InputSource::ImageFile(..) | InputSource::Image(_) => InputKind::Image,
        }
    }
}

/// Reads a `.npy` file or a text table, and returns the matrix and the file's precision. Only
/// unnamed row label columns are omitted.
pub fn read_matrix(path: &Path) -> Result<(Matrix<f64>, Precision)> {
    let mut input = Input::open(path)?;
    if let Some(table) = input.as_table_mut() {
        table.select_all_columns();
    }
    let name = input.format_display_name();
    let Some(array) = input.load_array()?.filter(|array| array.metadata.wav_format().is_none())
    else {
        return Err(Error::NotMatrix { name, actual: input.get_kind() });
    };
    let mut matrix = Matrix::zeros(array.metadata.row_count, array.metadata.column_count);
    array.read_rows(&name, 0, matrix.values_mut())?;
    Ok((matrix, array.get_precision()))
}
