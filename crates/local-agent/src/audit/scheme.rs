//! The two encryption schemes that the audit compares.

use attacks::statistics::MatrixF32;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::linalg::Matrix;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EncryptionScheme {
    /// The paper's scheme, which shuffles and rotates patches without subtracting their means.
    Paper,
    /// The agent's default encryption scheme.
    Default,
}

impl EncryptionScheme {
    /// Returns the name used in table headers and file names.
    pub fn get_display_name(self) -> &'static str {
        match self {
            Self::Paper => "as printed",
            Self::Default => "default",
        }
    }
}

/// Applies a fixed signed permutation to the columns of `rows`, to simulate the paper's rotation.
/// An attack without the key depends only on inner products, so any orthogonal map is equivalent,
/// and a signed permutation takes time linear in the signal length.
pub fn apply_signed_permutation(rows: &MatrixF32) -> MatrixF32 {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut axes: Vec<(usize, f32)> = (0..rows.column_count())
        .map(|axis| (axis, if rng.random() { 1.0 } else { -1.0 }))
        .collect();
    axes.shuffle(rng);
    Matrix::from_fn(rows.row_count(), rows.column_count(), |row, column| {
        axes[column].1 * rows.row(row)[axes[column].0]
    })
}
