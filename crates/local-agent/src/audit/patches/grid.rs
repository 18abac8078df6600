//! Reads an input's patches or frames by grid position.

use signals::SignalReader;

use crate::Result;

/// Returns the column count, row count and channel count of the grid.
pub fn get_grid_shape(reader: &SignalReader) -> [usize; 3] {
    reader.layout().compute_grid_shape().expect("patches and frames have a grid shape")
}

/// Returns the row index of the first channel of the patch at `(x, y)`.
pub fn compute_row_index(reader: &SignalReader, x: usize, y: usize) -> usize {
    let [column_count, _, channel_count] = get_grid_shape(reader);
    (y * column_count + x) * channel_count
}

/// Reads the row at `row_index` into `samples`, and adds the row mean that `reader` subtracts.
pub fn read_row_with_mean(
    reader: &SignalReader,
    row_index: usize,
    samples: &mut [f64],
) -> Result<()> {
    reader.read_rows(row_index, samples)?;
    let mean = reader.layout().get_row_mean(row_index);
    samples.iter_mut().for_each(|sample| *sample += mean);
    Ok(())
}
