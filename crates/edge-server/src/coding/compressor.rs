//! A `Compress` call: receives a codebook, and then runs trials on one input at a time.

use std::sync::Arc;

use shared::codec::{BatchCompressor, Codebook, QuantizedRows, TrialConfig, TrialResult};
use shared::protocol::{self, v1};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::error::{LimitedResource, RequestError, Result};
use crate::resources::CallContext;
use crate::resources::fairness::ResourceLease;

/// A memory reservation that can be extended with further leases.
struct GrowableReservation {
    call: CallContext,
    /// Total bytes of the call's other reservations, which count toward the call's memory limit.
    base_bytes: u64,
    reserved_bytes: u64,
    leases: Vec<ResourceLease>,
}

impl GrowableReservation {
    async fn new(call: &CallContext, base_bytes: u64, bytes: u64) -> Result<Self> {
        let mut reservation =
            Self { call: call.clone(), base_bytes, reserved_bytes: 0, leases: Vec::new() };
        reservation.ensure_capacity(bytes).await?;
        Ok(reservation)
    }

    async fn ensure_capacity(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.reserved_bytes {
            let total_bytes = bytes.saturating_add(self.base_bytes);
            LimitedResource::CompressMemory
                .check_limit(total_bytes, self.call.get_max_memory_bytes())?;
            self.leases.push(self.call.reserve_memory(bytes - self.reserved_bytes).await?);
            self.reserved_bytes = bytes;
        }
        Ok(())
    }
}

/// Accumulates `expected_row_count` quantized rows in reserved memory.
pub struct RowReceiver {
    rows: QuantizedRows,
    expected_row_count: usize,
    max_bytes: usize,
    reservation: GrowableReservation,
}

impl RowReceiver {
    /// Creates a receiver for `start.atoms` atoms, and reserves the codebook's peak memory.
    pub async fn for_atoms(call: &CallContext, start: &v1::CompressStart) -> Result<Self> {
        let signal_length = start.length as usize;
        let atom_count = start.atoms as usize;
        protocol::validate_shape(signal_length, atom_count)?;
        let thread_count = call.resources.compute.thread_count();
        let required_bytes = Codebook::estimate_memory(atom_count, signal_length, thread_count)?;
        let reservation = GrowableReservation::new(call, 0, required_bytes).await?;
        let max_bytes = atom_count * (1 + signal_length);
        let rows = QuantizedRows::with_capacity(signal_length, atom_count, max_bytes);
        Ok(Self { rows, expected_row_count: atom_count, max_bytes, reservation })
    }

    pub fn is_complete(&self) -> bool {
        self.rows.row_count() == self.expected_row_count
    }

    pub fn append_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        if chunk.len() > self.max_bytes - self.rows.as_bytes().len() {
            let max_count = self.max_bytes as u64;
            return Err(RequestError::ExcessData { unit: "bytes", max_count }.into());
        }
        Ok(self.rows.extend_from_bytes(chunk, self.expected_row_count)?)
    }
}

pub struct CompressionSession {
    /// The codebook and its memory reservation. Each trial task holds a reference, so that the
    /// memory stays reserved until the task of a cancelled call exits.
    codebook: Arc<(Codebook, GrowableReservation)>,
    input: Option<CompressionInput>,
}

struct CompressionInput {
    batch: BatchCompressor,
    reservation: GrowableReservation,
    /// The number of bytes of `reservation` that the input rows occupy.
    data_bytes: u64,
}

impl CompressionSession {
    pub async fn from_atoms(atoms: RowReceiver, start: v1::CompressStart) -> Result<Self> {
        let call = atoms.reservation.call.clone();
        let build_codebook = move || {
            let codebook =
                Codebook::new(&atoms.rows, &start.prior).map_err(RequestError::Dictionary)?;
            Ok(Arc::new((codebook, atoms.reservation)))
        };
        Ok(Self { codebook: call.spawn_compute_task(build_codebook).await?, input: None })
    }

    /// Releases the previous input, and reserves memory for the input that `header` describes.
    pub async fn begin_input(&mut self, header: v1::CompressInput) -> Result<RowReceiver> {
        self.input = None;
        let (codebook, base) = &*self.codebook;
        let v1::CompressInput { signals: signal_count, bytes: byte_count } = header;
        if !(1..=byte_count).contains(&signal_count) {
            return Err(RequestError::InvalidInputSize { signal_count, byte_count }.into());
        }
        let bytes =
            signal_count.saturating_mul(size_of::<usize>() as u64).saturating_add(byte_count);
        let reservation = GrowableReservation::new(&base.call, base.reserved_bytes, bytes).await?;
        let signal_length = codebook.atoms().column_count();
        let expected_row_count = signal_count as usize;
        let max_bytes = byte_count as usize;
        let rows = QuantizedRows::with_capacity(signal_length, expected_row_count, max_bytes);
        Ok(RowReceiver { rows, expected_row_count, max_bytes, reservation })
    }

    pub fn set_input(&mut self, RowReceiver { rows, reservation, .. }: RowReceiver) {
        reservation.call.resources.metrics.coded_signals.inc_by(rows.row_count() as u64);
        let data_bytes = reservation.reserved_bytes;
        self.input =
            Some(CompressionInput { batch: BatchCompressor::new(rows), reservation, data_bytes });
    }

    /// Runs `trial` on the current input in a compute task. Dropping the future cancels the task.
    pub async fn run_trial(&mut self, trial: TrialConfig) -> Result<TrialResult> {
        let mut input = self.input.take().ok_or(RequestError::TrialWithoutInput)?;
        let codebook = self.codebook.clone();
        let cancel_token = CancellationToken::new();
        let _cancel_guard = cancel_token.clone().drop_guard();
        let runtime = Handle::current();
        let task = move || {
            let CompressionInput { batch, reservation, data_bytes } = &mut input;
            let reserve_memory =
                &mut |bytes| runtime.block_on(reservation.ensure_capacity(*data_bytes + bytes));
            let is_cancelled = &|| cancel_token.is_cancelled();
            Ok((batch.run_trial(&codebook.0, trial, reserve_memory, is_cancelled)?, input))
        };
        let (result, input) = self.codebook.1.call.spawn_compute_task(task).await?;
        self.input = Some(input);
        Ok(result)
    }
}
