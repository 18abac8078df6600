use std::borrow::Cow;
use std::io::Write;

use output::FileWriter;
use shared::linalg::{MatrixRef, Real};

use super::{ArrayFormat, ArrayMetadata};
use crate::format::csv::TableWriter;
use crate::format::{OutputFormatError, npy};
use crate::paths::get_extension;
use crate::{Error, Result};

/// Writes `matrix` as a `.npy`, `.csv` or `.tsv` file, according to the extension of `file`.
pub fn write_matrix<T: Real>(matrix: MatrixRef<T>, file: &mut FileWriter) -> Result<()> {
    let metadata = ArrayMetadata::new_matrix(matrix.row_count(), matrix.column_count());
    write_array_file(&metadata, [Ok(matrix.values())].into_iter(), file)
}

/// Writes `blocks` of complete rows, whose columns are in the model's order. The extension of
/// `file` selects the format. A `.npy` file omits the carried columns of a table.
pub(crate) fn write_array_file<'a, T: Real, B: Into<Cow<'a, [T]>>, E: From<Error>>(
    metadata: &ArrayMetadata,
    blocks: impl Iterator<Item = Result<B, E>>,
    file: &mut FileWriter,
) -> Result<(), E> {
    let blocks = blocks.map(|block| block.map(B::into));
    let separator = match get_extension(file.path()).as_str() {
        "npy" => return write_npy_blocks(metadata, blocks, file),
        "csv" => b',',
        "tsv" | "txt" => b'\t',
        _ => {
            let is_audio = metadata.wav_format().is_some();
            let source = if is_audio { OutputFormatError::Audio } else { OutputFormatError::Array };
            return Err(Error::from_output_format_error(file.path(), source).into());
        }
    };
    let table = metadata.to_table_metadata();
    let mut writer = TableWriter::new(file, &table, separator)?;
    for block in blocks {
        let block = block?;
        let rows = MatrixRef::new(&block, metadata.column_count).map_err(Error::from)?;
        writer.write_rows(file, rows)?;
    }
    Ok(())
}

fn write_npy_blocks<'a, T: Real, E: From<Error>>(
    metadata: &ArrayMetadata,
    blocks: impl Iterator<Item = Result<Cow<'a, [T]>, E>>,
    file: &mut FileWriter,
) -> Result<(), E> {
    npy::write_header::<T>(file, 'f', &metadata.to_numpy_shape())
        .map_err(Error::map_io_error(file.path()))?;
    for block in blocks {
        let mut block = block?;
        if matches!(metadata.format, ArrayFormat::Table(_)) {
            metadata.restore_column_order(block.to_mut());
        }
        file.write_all(bytemuck::cast_slice(&block)).map_err(Error::map_io_error(file.path()))?;
    }
    Ok(())
}
