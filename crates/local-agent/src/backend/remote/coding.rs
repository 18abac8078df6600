//! Sparse coding on a server.

use shared::linalg::Real;
use shared::pursuit::{Codes, PursuitConfig};

use super::encryption::{ChunkPosition, EncryptionPipeline};
use super::verify::CodeChecker;
use crate::Result;
use crate::client::{Client, encode};
use crate::storage::UnlockedModel;

/// The verified codes of one chunk, in shuffled order.
pub struct EncodedChunk<T> {
    pub position: ChunkPosition,
    pub codes: Codes<T>,
    /// The residual norm ‖y − xD‖ of each signal, computed locally.
    pub residual_norms: Vec<f64>,
}

/// Encodes all signals of `pipeline`, and passes each chunk to `sink` in order.
pub fn encode_signals<T: Real>(
    client: &Client,
    model: &UnlockedModel,
    pipeline: &mut EncryptionPipeline<T>,
    config: PursuitConfig,
    mut sink: impl FnMut(EncodedChunk<T>) -> Result<()>,
) -> Result<()> {
    let chunks = pipeline.encrypt_chunks(&model.cipher, 1.0, client)?;
    let atoms = model.public.atoms().to_normalized();
    let mut checker = CodeChecker::new(&atoms, config)?;
    encode::encode_chunks(client, &atoms, config, chunks, |position, signals, codes| {
        let residual_norms = checker.check(signals, &codes, client)?;
        sink(EncodedChunk { position, codes, residual_norms })
    })
}
