use shared::linalg::{MatrixRef, Real, prefetch_into_l1};
use shared::pursuit::Codes;
use zeroize::ZeroizeOnDrop;

use super::SecretBytes;
use super::keystream::Keystream;

/// The prefetch distance, in rows. Without prefetching, each row access is a cache miss.
const PREFETCH_DISTANCE: usize = 24;

/// The keyed permutation and signs of one partition. A *position* is an index in shuffled order.
#[derive(ZeroizeOnDrop)]
pub struct Shuffle {
    seed: SecretBytes,
    /// The row index at each position.
    permutation: Vec<u32>,
    /// The sign bit of each position, least significant first. A set bit negates the row.
    sign_bits: Vec<u32>,
}

impl Shuffle {
    /// Draws a descending Fisher-Yates shuffle, and then the signs, from one keystream.
    pub fn new(seed: SecretBytes, row_count: u32) -> Self {
        let mut stream = Keystream::new(&seed);
        let mut permutation: Vec<u32> = (0..row_count).collect();
        for position in (1..row_count).rev() {
            permutation.swap(position as usize, stream.sample_bounded_u32(position + 1) as usize);
        }
        let sign_bits = (0..row_count.div_ceil(32)).map(|_| stream.next_u32()).collect();
        Self { seed, permutation, sign_bits }
    }

    /// Returns the seed, which a file stores sealed so that the shuffle can be inverted.
    pub fn seed(&self) -> &SecretBytes {
        &self.seed
    }

    /// Returns the index in the partition of the row at `position`.
    pub fn get_row_index(&self, position: usize) -> usize {
        self.permutation[position] as usize
    }

    /// Returns the sign of the row at `position`: 1 or -1.
    pub fn get_sign<T: Real>(&self, position: usize) -> T {
        // The sign is a table lookup, since a branch on a random bit is mispredicted half the time.
        [T::ONE, -T::ONE][(self.sign_bits[position / 32] >> (position % 32) & 1) as usize]
    }

    /// Fills `output` with the signed rows of `partition` in shuffled order, starting at the
    /// position `start`.
    pub fn gather_rows<T: Real>(&self, partition: MatrixRef<T>, start: usize, output: &mut [T]) {
        for (position, output) in (start..).zip(output.chunks_exact_mut(partition.column_count())) {
            if let Some(&upcoming) = self.permutation.get(position + PREFETCH_DISTANCE) {
                // The hardware prefetcher loads the rest of a long row.
                prefetch_into_l1(&partition.row(upcoming as usize)[..output.len().min(64)]);
            }
            let sign: T = self.get_sign(position);
            output
                .iter_mut()
                .zip(partition.row(self.get_row_index(position)))
                .for_each(|(output, &x)| *output = sign * x);
        }
    }

    /// Returns the position of each row of the partition.
    pub fn invert_permutation(&self) -> Vec<u32> {
        let mut positions = vec![0; self.permutation.len()];
        (0..)
            .zip(&self.permutation)
            .for_each(|(position, &row)| positions[row as usize] = position);
        positions
    }

    /// Returns the codes at `positions`, with their original signs.
    pub fn unshuffle_codes<T: Real>(&self, shuffled: &Codes<T>, positions: &[u32]) -> Codes<T> {
        // The codes are looked up in a separate pass, so that their cache misses overlap.
        let selected: Vec<_> =
            positions.iter().map(|&position| shuffled.get(position as usize)).collect();
        let entry_count = selected.iter().map(|code| code.support.len()).sum();
        let mut codes = Codes::with_capacity(positions.len(), entry_count);
        for (index, (code, &position)) in selected.iter().zip(positions).enumerate() {
            if let Some(upcoming) = selected.get(index + PREFETCH_DISTANCE) {
                prefetch_into_l1(upcoming.support);
                prefetch_into_l1(upcoming.coefficients);
            }
            let sign: T = self.get_sign(position as usize);
            codes.push(code.iter_entries().map(|(atom, x)| (atom, sign * x)));
        }
        codes
    }
}
