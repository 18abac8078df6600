//! Regroups codes by input, through a spool. Codes arrive by shuffle partition, and every partition
//! has rows of every input.

use std::iter;

use shared::linalg::{Matrix, MatrixRef, Real};
use shared::pursuit::{Codes, synthesize};
use signals::Spool;

use crate::error::{CorruptionError, Error, Result};
use crate::storage::codes::{parse_block, serialize_block};

pub struct SpooledCodes {
    spool: Spool,
    /// The byte offset and size in `spool` of each block, grouped by input.
    block_extents: Vec<Vec<(u64, usize)>>,
}

impl SpooledCodes {
    pub fn new(input_count: usize) -> Self {
        Self { spool: Spool::default(), block_extents: vec![Vec::new(); input_count] }
    }

    /// Appends one partition's codes to the spool. `input_blocks[i]` holds the code blocks of input
    /// `i`.
    pub fn push_partition<T: Real>(&mut self, input_blocks: Vec<Vec<Codes<T>>>) -> Result<()> {
        for (extents, blocks) in iter::zip(&mut self.block_extents, input_blocks) {
            for bytes in blocks.iter().map(serialize_block) {
                extents.push((self.spool.append_bytes(&bytes)?, bytes.len()));
            }
        }
        Ok(())
    }

    /// Yields the reconstructed rows of the input `input_index`, in blocks.
    pub fn synthesize_rows<T: Real>(
        &self,
        input_index: usize,
        atoms: MatrixRef<T>,
    ) -> impl Iterator<Item = Result<Matrix<T>>> {
        self.block_extents[input_index].iter().map(move |&(offset, size)| {
            let mut bytes = vec![0; size];
            self.spool.read_bytes_at(offset, &mut bytes)?;
            let codes = parse_block(&bytes, atoms.row_count()).ok_or_else(|| {
                Error::from_corruption(
                    "a temporary file",
                    CorruptionError::Invalid("block of codes"),
                )
            })?;
            Ok(synthesize(atoms, &codes))
        })
    }
}
