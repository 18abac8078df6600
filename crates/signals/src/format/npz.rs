//! Writes codes as the `.npz` file of a SciPy CSR matrix.

use std::io::{self, Seek, Write};

use bytemuck::{Pod, bytes_of};
use output::FileWriter;
use shared::linalg::Real;
use shared::pursuit::Codes;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{OutputFormatError, npy};
use crate::paths::get_extension;
use crate::{Error, Orientation, Result};

/// Writes `codes` as a matrix with one row per signal and `atom_count` columns. Non-empty
/// `orientations` are added as the array `turns`.
pub fn write_sparse_codes<T: Real>(
    codes: &Codes<T>,
    atom_count: usize,
    orientations: &[Orientation],
    file: &mut FileWriter,
) -> Result<()> {
    if get_extension(file.path()) != "npz" {
        return Err(Error::from_output_format_error(file.path(), OutputFormatError::Codes));
    }
    // Use the index type that SciPy would choose, so that loading needs no conversion.
    if i32::try_from(codes.supports().len().max(codes.len())).is_ok() {
        write_archive(&mut *file, codes, atom_count, orientations, |index| index as i32)
    } else {
        write_archive(&mut *file, codes, atom_count, orientations, |index| index as i64)
    }
    .map_err(Error::map_io_error(file.path()))
}

fn write_archive<T: Real, I: Pod>(
    sink: impl Write + Seek,
    codes: &Codes<T>,
    atom_count: usize,
    orientations: &[Orientation],
    to_index: impl Fn(usize) -> I,
) -> io::Result<()> {
    let mut archive = ZipWriter::new(sink);
    let entry_count = codes.supports().len();
    let is_large = entry_count.max(codes.len()) >= u32::MAX as usize / 16;
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(is_large);

    archive.start_file("format.npy", options)?;
    npy::write_array(&mut archive, 'S', &[], &[*b"csr"])?;
    archive.start_file("shape.npy", options)?;
    npy::write_array(&mut archive, 'i', &[2], &[codes.len() as i64, atom_count as i64])?;

    archive.start_file("indptr.npy", options)?;
    let mut end = 0;
    let ends = codes.iter().map(|code| {
        end += code.support.len();
        to_index(end)
    });
    write_vector(&mut archive, 'i', codes.len() + 1, [to_index(0)].into_iter().chain(ends))?;

    // A code lists its atoms in selection order, but CSR requires ascending indices.
    let mut sorted: Vec<_> = Vec::with_capacity(entry_count);
    for code in codes.iter() {
        let start = sorted.len();
        sorted.extend(code.iter_entries());
        sorted[start..].sort_unstable_by_key(|&(atom, _)| atom);
    }
    archive.start_file("indices.npy", options)?;
    let indices = sorted.iter().map(|&(atom, _)| to_index(atom.into()));
    write_vector(&mut archive, 'i', entry_count, indices)?;
    archive.start_file("data.npy", options)?;
    write_vector(&mut archive, 'f', entry_count, sorted.iter().map(|&(_, value)| value))?;
    if !orientations.is_empty() {
        archive.start_file("turns.npy", options)?;
        let bits = orientations.iter().map(|orientation| orientation.index() as u8);
        write_vector(&mut archive, 'u', orientations.len(), bits)?;
    }
    archive.finish()?;
    Ok(())
}

fn write_vector<S: Pod>(
    sink: impl Write,
    type_code: char,
    value_count: usize,
    mut values: impl Iterator<Item = S>,
) -> io::Result<()> {
    let mut sink = io::BufWriter::with_capacity(1 << 16, sink);
    npy::write_header::<S>(&mut sink, type_code, &[value_count])?;
    values.try_for_each(|value| sink.write_all(bytes_of(&value)))?;
    sink.flush()
}
