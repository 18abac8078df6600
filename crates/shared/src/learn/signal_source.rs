//! Block-wise read access to the training signals.

use std::ops::Range;

use crate::Result;
use crate::linalg::{Matrix, MatrixRef, Real};

/// The maximum size of one block of signals, in bytes.
const MAX_BLOCK_BYTES: usize = 16 << 20;
const MAX_BLOCK_ROWS: usize = 8192;

/// Training signals, in memory or in external storage. The rows should be in shuffled order.
pub trait SignalSource<T>: Sync {
    /// The number of signals.
    fn signal_count(&self) -> usize;

    /// The number of values per signal.
    fn signal_length(&self) -> usize;

    /// Calls `visit` once, with the signals in `rows`. A trainer never calls this concurrently.
    fn visit_rows(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(MatrixRef<T>) -> Result<()>,
    ) -> Result<()>;
}

impl<T: Real> SignalSource<T> for MatrixRef<'_, T> {
    fn signal_count(&self) -> usize {
        self.row_count()
    }

    fn signal_length(&self) -> usize {
        self.column_count()
    }

    fn visit_rows(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(MatrixRef<T>) -> Result<()>,
    ) -> Result<()> {
        visit(self.slice_rows(rows))
    }
}

impl<T: Real> SignalSource<T> for Matrix<T> {
    fn signal_count(&self) -> usize {
        self.row_count()
    }

    fn signal_length(&self) -> usize {
        self.column_count()
    }

    fn visit_rows(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(MatrixRef<T>) -> Result<()>,
    ) -> Result<()> {
        self.view().visit_rows(rows, visit)
    }
}

pub fn compute_max_block_rows<T>(signal_length: usize) -> usize {
    (MAX_BLOCK_BYTES / size_of::<T>() / signal_length.max(1)).clamp(1, MAX_BLOCK_ROWS)
}

/// Yields the row ranges of nearly equal blocks. Sums are computed block by block, so the ranges
/// must depend only on the shape of `signals`.
pub fn iter_blocks<T>(
    signals: &dyn SignalSource<T>,
) -> impl ExactSizeIterator<Item = Range<usize>> + use<T> {
    let signal_count = signals.signal_count();
    split_range_evenly(signal_count, count_blocks::<T>(signal_count, signals.signal_length()))
}

/// Returns the number of blocks for `signal_count` signals. A count below 16 is rounded up to a
/// power of two, so that common thread counts divide it.
pub fn count_blocks<T>(signal_count: usize, signal_length: usize) -> usize {
    let count = signal_count.div_ceil(compute_max_block_rows::<T>(signal_length));
    signal_count.min(if (1..16).contains(&count) { count.next_power_of_two() } else { count })
}

/// Splits `0..total_length` into `part_count` ranges whose lengths differ by at most 1.
pub fn split_range_evenly(
    total_length: usize,
    part_count: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> {
    let start = move |index| compute_part_start(total_length, part_count, index);
    (0..part_count).map(move |index| start(index)..start(index + 1))
}

/// Returns the start of the range at `index` in [`split_range_evenly`].
pub fn compute_part_start(total_length: usize, part_count: usize, index: usize) -> usize {
    index * (total_length / part_count) + index.min(total_length % part_count)
}

pub fn read_signal<T: Real>(signals: &dyn SignalSource<T>, row_index: usize) -> Result<Vec<T>> {
    let mut signal = Vec::new();
    signals.visit_rows(row_index..row_index + 1, &mut |rows| {
        signal.extend_from_slice(rows.values());
        Ok(())
    })?;
    Ok(signal)
}
