//! An `Encode` call: receives a dictionary, and then encodes chunks of signals with it.

use std::sync::Arc;

use bytes::Bytes;
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::protocol::{self, EncodeSpec, MAX_MESSAGE_BYTES, v1};
use shared::pursuit::{AtomIndex, Dictionary};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::{LimitedResource, RequestError, Result};
use crate::resources::CallContext;
use crate::resources::fairness::ResourceLease;

/// Accumulates the dictionary atoms of an `Encode` call in reserved memory.
pub struct DictionaryReceiver<T> {
    call: CallContext,
    spec: EncodeSpec,
    atoms: Vec<T>,
    memory_lease: ResourceLease,
}

impl<T: Real> DictionaryReceiver<T> {
    /// Creates the receiver after reserving the peak memory of an `Encode` call with `spec`.
    pub async fn new(call: CallContext, spec: EncodeSpec) -> Result<Self> {
        let atom_count = spec.atom_count();
        let signal_length = spec.signal_length();
        let config = spec.pursuit_config();
        let support_size = config.compute_max_support_size(atom_count, signal_length);
        let code_bytes =
            size_of::<usize>() + support_size * (size_of::<AtomIndex>() + size_of::<T>());
        // Chunks and codes each have two copies: raw and aligned, and computed and serialized.
        let chunk_bytes =
            2 * (MAX_MESSAGE_BYTES + MAX_MESSAGE_BYTES / spec.compute_row_bytes() * code_bytes);
        let thread_count = call.resources.compute.thread_count();
        let required_bytes = Dictionary::<T>::estimate_memory_bytes(
            atom_count,
            signal_length,
            &config,
            thread_count,
        ) + (atom_count * spec.compute_row_bytes()
            + call.compute_max_in_flight_chunks() * chunk_bytes)
            as u64;
        LimitedResource::EncodeMemory.check_limit(required_bytes, call.get_max_memory_bytes())?;
        let memory_lease = call.reserve_memory(required_bytes).await?;
        Ok(Self { call, spec, atoms: Vec::with_capacity(atom_count * signal_length), memory_lease })
    }

    pub fn is_complete(&self) -> bool {
        self.count_missing_values() == 0
    }

    pub fn add_atoms(&mut self, chunk: &[u8]) -> Result<()> {
        let values = protocol::decode_values::<T>(chunk)?;
        let atoms = MatrixRef::new(&values, self.spec.signal_length())?;
        if atoms.values().len() > self.count_missing_values() {
            let max_count = self.spec.atom_count() as u64;
            return Err(RequestError::ExcessData { unit: "atoms", max_count }.into());
        }
        self.atoms.extend_from_slice(&values);
        Ok(())
    }

    pub async fn build_encoder(self) -> Result<ChunkEncoder<T>> {
        let Self { call, spec, atoms, memory_lease } = self;
        let build_dictionary = move || {
            let atoms = Matrix::new(atoms, spec.signal_length())?;
            let dictionary = Dictionary::new(atoms.view()).map_err(RequestError::Dictionary)?;
            Ok(Arc::new((dictionary, memory_lease)))
        };
        let dictionary = call.spawn_compute_task(build_dictionary).await?;
        let cancel_guard = CancellationToken::new().drop_guard();
        Ok(ChunkEncoder { call, spec, dictionary, received_signal_count: 0, cancel_guard })
    }

    fn count_missing_values(&self) -> usize {
        self.spec.atom_count() * self.spec.signal_length() - self.atoms.len()
    }
}

pub struct ChunkEncoder<T: Real> {
    call: CallContext,
    spec: EncodeSpec,
    /// The dictionary and its memory lease. Each task holds a reference, so that the memory stays
    /// leased until the tasks of a cancelled call exit.
    dictionary: Arc<(Dictionary<T>, ResourceLease)>,
    received_signal_count: usize,
    /// The guard that cancels the running encoding tasks when the `ChunkEncoder` is dropped.
    cancel_guard: DropGuard,
}

impl<T: Real> ChunkEncoder<T> {
    /// Queues `chunk` for encoding immediately, before the future is polled.
    pub fn encode_chunk(
        &mut self,
        chunk: Bytes,
    ) -> impl Future<Output = Result<Vec<v1::EncodeResponse>>> + use<T> {
        let spec = self.spec;
        let dictionary = self.dictionary.clone();
        let coded_signals = self.call.resources.metrics.coded_signals.clone();
        let cancel_token = self.cancel_guard.token().clone();
        let first_row_index = self.received_signal_count;
        self.received_signal_count += chunk.len() / spec.compute_row_bytes();
        self.call.spawn_compute_task(move || {
            let values = protocol::decode_values::<T>(&chunk)?;
            let signals = MatrixRef::new(&values, spec.signal_length())?;
            let codes = (dictionary.0)
                .encode_cancellable(signals, &spec.pursuit_config(), &|| {
                    cancel_token.is_cancelled()
                })
                .map_err(|error| error.with_row_offset(first_row_index))?;
            coded_signals.inc_by(codes.len() as u64);
            Ok(protocol::build_encode_responses(&codes))
        })
    }
}
