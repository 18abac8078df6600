use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use shared::learn::SignalSource;
use shared::linalg::{Matrix, MatrixRef, Real};

/// Reads the rows in `row_range` from `file` on demand, for datasets that exceed memory.
pub struct RowFileReader<T> {
    file: Arc<File>,
    row_range: Range<u64>,
    signal_length: usize,
    /// The read buffer, which is reused because a new allocation costs one page fault per 4 KiB.
    buffer: Mutex<Matrix<T>>,
}

impl<T: Real> RowFileReader<T> {
    pub fn new(file: Arc<File>, row_range: Range<u64>, signal_length: usize) -> Self {
        Self { file, row_range, signal_length, buffer: Mutex::new(Matrix::zeros(0, signal_length)) }
    }

    pub fn load_matrix(&self) -> io::Result<Matrix<T>> {
        let mut matrix = Matrix::zeros(self.signal_count(), self.signal_length);
        self.read_rows(0, &mut matrix)?;
        Ok(matrix)
    }

    fn read_rows(&self, first_row_index: usize, matrix: &mut Matrix<T>) -> io::Result<()> {
        let offset = (self.row_range.start + first_row_index as u64)
            * (self.signal_length * size_of::<T>()) as u64;
        self.file.read_exact_at(bytemuck::cast_slice_mut(matrix.values_mut()), offset)
    }
}

impl<T: Real> SignalSource<T> for RowFileReader<T> {
    fn signal_count(&self) -> usize {
        (self.row_range.end - self.row_range.start) as usize
    }

    fn signal_length(&self) -> usize {
        self.signal_length
    }

    fn visit_rows(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(MatrixRef<'_, T>) -> shared::Result<()>,
    ) -> shared::Result<()> {
        let mut buffer = self.buffer.lock();
        buffer.resize_rows(rows.len());
        self.read_rows(rows.start, &mut buffer)
            .map_err(|cause| shared::Error::Storage(cause.to_string()))?;
        visit(buffer.view())
    }
}
