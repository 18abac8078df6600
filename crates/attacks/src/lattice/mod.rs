//! Recovers the rotation from ciphertext alone if the samples are integers. The rows then lie on a
//! lattice whose shortest vectors are the rotated coordinate axes.

mod basis_recovery;
mod reduction;
mod sample_positions;

pub use basis_recovery::recover_rotation;
