//! Exports atoms and codes in unencrypted standard formats.

use std::path::Path;

use shared::{NEVER_CANCELLED, with_precision};

use super::unshuffle;
use crate::Result;
use crate::storage::codes::CodesReader;
use crate::storage::container::ContainerReader;
use crate::storage::{Destination, OutputKind, UnlockedModel};

pub fn export_atoms(model: &UnlockedModel, output: &Destination) -> Result<()> {
    output.write_file(OutputKind::Plain, |file| {
        let atoms = model.decrypt_atoms(NEVER_CANCELLED)?;
        if image::ImageFormat::from_path(file.path()).is_ok() {
            return Ok(
                signals::render_atom_grid(atoms, model.parameters.transform).write_file(file)?
            );
        }
        with_precision!(model.parameters.precision, T => {
            Ok(signals::write_matrix(atoms.cast::<T>().view(), file)?)
        })
    })
}

pub fn export_codes(model: &UnlockedModel, path: &Path, output: &Destination) -> Result<()> {
    let (reader, layouts) = CodesReader::new(ContainerReader::open(path)?, model)?;
    let orientations: Vec<_> =
        (layouts.iter().filter(|layout| layout.get_transform().is_oriented()))
            .flat_map(|layout| (0..layout.count_signals()).map(|row| layout.get_orientation(row)))
            .collect();
    let atoms = model.public.atoms().view();
    let partitioning = reader.partitioning().clone();
    output.write_file(OutputKind::Plain, |file| {
        with_precision!(reader.precision(), T => {
            let partitions = reader.into_partitions::<T>();
            let blocks =
                unshuffle::group_codes_by_input(&partitioning, partitions, atoms.column_count())?;
            let codes = unshuffle::concatenate_codes(blocks);
            Ok(signals::write_sparse_codes(&codes, atoms.row_count(), &orientations, file)?)
        })
    })
}
