//! Deterministic test data for the `cli` and `library` targets.

use local_agent::{Key, Matrix, Real};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Returns a fixed key. The key determines the rotation, the shuffle and the initial atoms, so a
/// test that compares an error or a size with a threshold could be flaky with a random key.
pub fn create_fixed_key() -> Key {
    Key::from_bytes([1; 32])
}

/// Returns a matrix of values that are uniform in [-1, 1).
pub fn generate_random_matrix<T: Real>(
    row_count: usize,
    column_count: usize,
    seed: u64,
) -> Matrix<T> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Matrix::from_fn(row_count, column_count, |_, _| T::from_f64(rng.random_range(-1.0..1.0)))
}
