//! Inputs and messages of `Encode` calls.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::linalg::{Matrix, Real};
use shared::protocol::v1::{self, encode_request};
use shared::protocol::{self, EncodeSpec};
use shared::pursuit::{Codes, PursuitConfig};

pub fn generate_random_matrix<T: Real>(
    row_count: usize,
    column_count: usize,
    seed: u64,
) -> Matrix<T> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Matrix::from_fn(row_count, column_count, |_, _| T::from_f64(rng.random_range(-1.0..1.0)))
}

pub fn build_omp_config(sparsity: usize) -> PursuitConfig {
    PursuitConfig::omp(sparsity).unwrap()
}

/// Builds the messages of an `Encode` call that precede its signals.
pub fn build_encode_preamble<T: Real>(
    atoms: &Matrix<T>,
    config: PursuitConfig,
) -> Vec<encode_request::Part> {
    let spec =
        EncodeSpec::new(T::PRECISION, atoms.column_count(), atoms.row_count(), config).unwrap();
    let mut parts = vec![encode_request::Part::Start(spec.into())];
    parts.extend(protocol::encode_chunks(atoms.view()).map(encode_request::Part::Atoms));
    parts
}

pub fn build_signals_part<T: Real>(rows: &Matrix<T>) -> encode_request::Part {
    encode_request::Part::Signals(protocol::encode_values(rows.values().to_vec()))
}

/// Builds the messages of a valid `Encode` call with 16 atoms and one chunk of 10 signals.
pub fn build_small_encode_request() -> Vec<encode_request::Part> {
    [
        build_encode_preamble(&generate_random_matrix::<f32>(16, 8, 1), build_omp_config(3)),
        vec![build_signals_part(&generate_random_matrix::<f32>(10, 8, 2))],
    ]
    .concat()
}

pub fn concatenate_codes<T: Real>(replies: &[v1::EncodeResponse], atom_count: usize) -> Codes<T> {
    let mut codes = Codes::default();
    replies
        .iter()
        .for_each(|reply| codes.append(&protocol::decode_codes(reply, atom_count).unwrap()));
    codes
}
