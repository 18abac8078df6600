use serde::{Deserialize, Serialize};

use crate::format::csv::TableMetadata;
use crate::format::wav::WavFormat;
use crate::transform::{MAX_SIGNAL_LENGTH, PatchGrid};

/// The shape and the source format of an array. The field order is part of the serialization
/// format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ArrayMetadata {
    pub row_count: usize,
    pub column_count: usize,
    pub format: ArrayFormat,
}

/// The source format of an array. The variant order is part of the serialization format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ArrayFormat {
    /// A one-dimensional array, stored as one column.
    Vector,
    Matrix,
    /// A text table of format version 1. Each header line has a name for every column.
    Text {
        header_lines: Vec<Vec<String>>,
    },
    Audio(WavFormat),
    Table(TableMetadata),
}

impl ArrayMetadata {
    pub fn new_matrix(row_count: usize, column_count: usize) -> Self {
        Self { row_count, column_count, format: ArrayFormat::Matrix }
    }

    pub fn to_numpy_shape(&self) -> Vec<usize> {
        match self.format {
            ArrayFormat::Vector | ArrayFormat::Audio(_) if self.column_count == 1 => {
                vec![self.row_count]
            }
            _ => vec![self.row_count, self.column_count],
        }
    }

    /// Returns a `PatchGrid` of height 1 that splits each column into frames of `frame_length`
    /// samples.
    pub fn build_frame_grid(&self, frame_length: usize) -> PatchGrid {
        PatchGrid {
            width: self.row_count,
            height: 1,
            channel_count: self.column_count,
            stride: self.column_count,
            patch_width: frame_length,
            patch_height: 1,
            sample_scale: 1.0,
            sample_offset: 0,
        }
    }

    /// Returns the signal count, or `None` for audio or if the row length is not `signal_length`. A
    /// vector of `signal_length` values counts as one row.
    pub fn count_signals(&self, signal_length: usize) -> Option<usize> {
        match self.format {
            ArrayFormat::Audio(_) => None,
            ArrayFormat::Vector if self.row_count == signal_length => Some(1),
            _ => (self.column_count == signal_length).then_some(self.row_count),
        }
    }

    pub fn wav_format(&self) -> Option<WavFormat> {
        if let ArrayFormat::Audio(format) = self.format { Some(format) } else { None }
    }

    /// Returns a function that rounds a value to the nearest sample of the array's format.
    pub fn create_quantizer(&self) -> impl Fn(f64) -> f64 + Copy + use<> {
        let format = self.wav_format();
        move |value| format.map_or(value, |format| format.quantize_sample(value))
    }

    /// Returns the header lines and column metadata for writing the array as a text table.
    pub fn to_table_metadata(&self) -> TableMetadata {
        match &self.format {
            ArrayFormat::Table(table) => table.clone(),
            ArrayFormat::Text { header_lines } => {
                TableMetadata::from_header(header_lines, self.column_count)
            }
            _ => TableMetadata::from_header(&[], self.column_count),
        }
    }

    /// Permutes each row of `values` from the model's column order to the input's column order.
    pub fn restore_column_order<T: Copy>(&self, values: &mut [T]) {
        let ArrayFormat::Table(table) = &self.format else { return };
        let indices = table.get_signal_indices();
        if indices.is_sorted() {
            return;
        }
        let mut original = Vec::new();
        for row in values.chunks_exact_mut(self.column_count) {
            row.clone_into(&mut original);
            row.iter_mut().zip(&indices).for_each(|(value, &index)| *value = original[index]);
        }
    }

    /// Whether deserialized metadata is consistent, and its size in bytes fits in `usize`.
    pub fn is_valid(&self) -> bool {
        let Self { row_count, column_count, .. } = *self;
        (1..=MAX_SIGNAL_LENGTH).contains(&column_count)
            && row_count.checked_mul(column_count * size_of::<f64>()).is_some()
            && match &self.format {
                ArrayFormat::Vector => column_count == 1,
                ArrayFormat::Matrix => true,
                ArrayFormat::Text { header_lines } => {
                    header_lines.iter().all(|names| names.len() == column_count)
                }
                ArrayFormat::Audio(format) => format.is_supported(column_count),
                ArrayFormat::Table(table) => table.is_valid(column_count),
            }
    }
}
