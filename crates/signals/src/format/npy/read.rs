use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use bytemuck::{Pod, cast_slice_mut};
use half::f16;
use shared::linalg::{Precision, Real};

use super::header::{MAX_HEADER_BYTES, NpyDataType, NpyHeader, ScalarKind};
use crate::format::checked_file::ChangeCheckedFile;
use crate::samples::check_integer_fits_f64;
use crate::{Error, Result};

/// Reads the values of a `.npy` file at arbitrary offsets.
pub(crate) struct NpyReader {
    file: ChangeCheckedFile,
    header: NpyHeader,
}

impl NpyReader {
    /// Reads the header, and validates it against the size of the file.
    pub fn open(path: &Path) -> Result<Self> {
        let file = ChangeCheckedFile::new(path)?;
        let mut prefix = Vec::new();
        file.read_if_unchanged(|file| {
            file.take(MAX_HEADER_BYTES as u64)
                .read_to_end(&mut prefix)
                .map_err(Error::map_io_error(path))
        })?;
        let header =
            NpyHeader::from_bytes(&prefix).map_err(|error| Error::from_file_error(path, error))?;
        header
            .check_data_size(file.size_bytes())
            .map_err(|error| Error::from_file_error(path, error))?;
        Ok(Self { file, header })
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    pub fn is_column_major(&self) -> bool {
        self.header.is_fortran_order && self.shape().iter().skip(1).any(|&length| length > 1)
    }

    pub fn get_precision(&self) -> Precision {
        let NpyDataType { kind, size_bytes, .. } = self.header.data_type;
        let fits_f32 = size_bytes <= 2 || (kind, size_bytes) == (ScalarKind::Float, 4);
        if fits_f32 { Precision::F32 } else { Precision::F64 }
    }

    /// Fills `output` with complete rows of a vector or a matrix, starting at value index `offset`.
    pub fn read_rows<T: Real>(&self, offset: usize, output: &mut [T]) -> Result<()> {
        self.file.read_if_unchanged(|file| {
            let result = match *self.shape() {
                [row_count, column_count] if self.is_column_major() => {
                    self.read_column_major_rows(file, [row_count, column_count], offset, output)
                }
                _ => self.read_contiguous_values(file, offset, output),
            };
            result.map_err(Error::map_io_error(self.file.path()))
        })
    }

    /// Fills `output` from the start of the data, without converting the memory order.
    pub fn read_values_in_file_order<T: Real>(&self, output: &mut [T]) -> Result<()> {
        self.file.read_if_unchanged(|file| {
            self.read_contiguous_values(file, 0, output)
                .map_err(Error::map_io_error(self.file.path()))
        })
    }

    fn read_column_major_rows<T: Real>(
        &self,
        file: &File,
        [row_count, column_count]: [usize; 2],
        offset: usize,
        output: &mut [T],
    ) -> io::Result<()> {
        let mut values = vec![T::ZERO; output.len() / column_count];
        for column in 0..column_count {
            let start = column * row_count + offset / column_count;
            self.read_contiguous_values(file, start, &mut values)?;
            let rows = output.chunks_exact_mut(column_count);
            rows.zip(&values).for_each(|(row, &value)| row[column] = value);
        }
        Ok(())
    }

    fn read_contiguous_values<T: Real>(
        &self,
        mut file: &File,
        offset: usize,
        output: &mut [T],
    ) -> io::Result<()> {
        use ScalarKind::*;
        let NpyDataType { kind, size_bytes, .. } = self.header.data_type;
        file.seek(SeekFrom::Start(self.header.data_offset + offset as u64 * size_bytes as u64))?;
        match (kind, size_bytes) {
            (Float, size) if size == size_of::<T>() => self.read_raw_values(file, output),
            (Float, 2) => {
                self.read_converted_values(file, output, |bits| f16::from_bits(bits).to_f64())
            }
            (Float, 4) => self.read_converted_values::<f32, T>(file, output, f64::from),
            (Float, _) => self.read_converted_values::<f64, T>(file, output, f64::from),
            (Unsigned, 1) => self.read_converted_values::<u8, T>(file, output, f64::from),
            (Unsigned, 2) => self.read_converted_values::<u16, T>(file, output, f64::from),
            (Unsigned, 4) => self.read_converted_values::<u32, T>(file, output, f64::from),
            (Unsigned, _) => self.read_exact_integers::<u64, T>(file, output, |value| value as f64),
            (Signed, 1) => self.read_converted_values::<i8, T>(file, output, f64::from),
            (Signed, 2) => self.read_converted_values::<i16, T>(file, output, f64::from),
            (Signed, 4) => self.read_converted_values::<i32, T>(file, output, f64::from),
            (Signed, _) => self.read_exact_integers::<i64, T>(file, output, |value| value as f64),
        }
    }

    fn read_converted_values<S: Pod, T: Real>(
        &self,
        file: &File,
        output: &mut [T],
        to_f64: impl Fn(S) -> f64,
    ) -> io::Result<()> {
        let mut stored = bytemuck::zeroed_vec(output.len());
        self.read_raw_values(file, &mut stored)?;
        output.iter_mut().zip(stored).for_each(|(target, raw)| *target = T::from_f64(to_f64(raw)));
        Ok(())
    }

    /// Reads 64-bit integers into `output`. Fails if `f64` cannot represent a value exactly.
    fn read_exact_integers<S: Pod + Into<i128>, T: Real>(
        &self,
        file: &File,
        output: &mut [T],
        to_f64: impl Fn(S) -> f64,
    ) -> io::Result<()> {
        let mut stored = bytemuck::zeroed_vec::<S>(output.len());
        self.read_raw_values(file, &mut stored)?;
        for (output, value) in output.iter_mut().zip(stored) {
            check_integer_fits_f64(value.into())
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            *output = T::from_f64(to_f64(value));
        }
        Ok(())
    }

    fn read_raw_values<S: Pod>(&self, mut file: &File, output: &mut [S]) -> io::Result<()> {
        let bytes: &mut [u8] = cast_slice_mut(output);
        file.read_exact(bytes)?;
        if self.header.data_type.is_swapped {
            bytes.chunks_exact_mut(size_of::<S>()).for_each(<[u8]>::reverse);
        }
        Ok(())
    }
}
