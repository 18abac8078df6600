//! The inverted index of sparse codes, from each atom to the signals that use it.

use crate::linalg::Real;
use crate::pursuit::Codes;

/// One nonzero coefficient of an atom, with its signal's row index. The struct is packed because
/// padding would increase its size by a third for f64.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub struct AtomUsage<T> {
    /// The signal's index within its block.
    pub row_index: u32,
    pub coefficient: T,
}

/// A block's codes in compressed sparse column form. Each atom's entries are in row order.
#[derive(Default)]
pub struct AtomUsageIndex<T> {
    /// The offset of each atom in `entries`: atom k has `entries[offsets[k]..offsets[k + 1]]`.
    offsets: Vec<u32>,
    entries: Vec<AtomUsage<T>>,
}

impl<T: Real> AtomUsageIndex<T> {
    /// Rebuilds the index from `chunks`, which hold the codes of the block's rows in order.
    pub fn rebuild_index(&mut self, chunks: &[Codes<T>], atom_count: usize) {
        // This is a counting sort. Atom k is counted at index k + 2 and has its cursor at index k +
        // 1, so the final cursors are the offsets.
        self.offsets.clear();
        self.offsets.resize(atom_count + 2, 0);
        for codes in chunks {
            codes.supports().iter().for_each(|&atom| self.offsets[usize::from(atom) + 2] += 1);
        }
        for atom in 2..self.offsets.len() {
            self.offsets[atom] += self.offsets[atom - 1];
        }
        self.entries.resize(self.offsets[atom_count + 1] as usize, AtomUsage::default());
        let cursors = &mut self.offsets[1..];
        let entries = &mut self.entries[..];
        for (row_index, code) in (0..).zip(chunks.iter().flat_map(Codes::iter)) {
            for (atom, coefficient) in code.iter_entries() {
                let cursor = &mut cursors[usize::from(atom)];
                entries[*cursor as usize] = AtomUsage { row_index, coefficient };
                *cursor += 1;
            }
        }
    }

    /// Returns the suffix of `entries` that starts at the first entry of `atom_index`.
    #[inline(always)]
    pub fn get_entries_from(&self, atom_index: usize) -> &[AtomUsage<T>] {
        &self.entries[self.offsets[atom_index] as usize..]
    }

    #[inline(always)]
    pub fn get_entries(&self, atom_index: usize) -> &[AtomUsage<T>] {
        &self.entries[self.offsets[atom_index] as usize..self.offsets[atom_index + 1] as usize]
    }
}
