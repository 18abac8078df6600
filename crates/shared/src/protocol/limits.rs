//! The protocol's fixed limits.

use crate::Result;
use crate::error::check_range;

/// The number of payload bytes that a sender puts in one message.
pub const CHUNK_BYTES: usize = 1 << 20;
/// The maximum message size in either direction, which is the default limit of gRPC clients.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The maximum number of values per signal.
pub const MAX_SIGNAL_LENGTH: usize = 4096;
/// The maximum number of atoms in a dictionary.
pub const MAX_ATOMS: usize = 16384;
/// The maximum number of iterations of a job, whose history must fit in one message.
pub const MAX_ITERATIONS: usize = 100_000;
/// The maximum number of signals of a job, so that no size derived from it overflows 64 bits.
pub const MAX_SIGNALS: u64 = 1 << 40;

/// Checks the shape of a dictionary against [`MAX_SIGNAL_LENGTH`] and [`MAX_ATOMS`].
pub fn validate_shape(signal_length: usize, atom_count: usize) -> Result<()> {
    check_range("signal length", signal_length, 1, MAX_SIGNAL_LENGTH)?;
    check_range("atom count", atom_count, 1, MAX_ATOMS)
}
