//! The `Compress` call.

use bytes::Bytes;
use shared::codec::{TrialConfig, TrialResult};
use shared::protocol::CHUNK_BYTES;
use shared::protocol::v1::compress_request::Part;
use shared::protocol::v1::{self, compress_response};

use super::stream::StreamingCall;
use super::{AttemptError, Client};
use crate::crypto::QuantizedCiphertext;
use crate::error::{ReplyError, Result};

type CompressCall<'a> = StreamingCall<'a, v1::CompressRequest, v1::CompressResponse>;

/// A `Compress` stream that is reopened after a connection error.
pub struct CompressStream<'a> {
    client: &'a Client,
    atoms: QuantizedCiphertext,
    prior: Bytes,
    call: Option<CompressCall<'a>>,
    /// Whether the current input's signals have been sent on `call`.
    is_input_uploaded: bool,
    /// The number of dictionary and signal bytes sent, including retransmissions.
    pub sent_bytes: u64,
}

impl<'a> CompressStream<'a> {
    pub fn new(client: &'a Client, atoms: QuantizedCiphertext, prior: &[u8]) -> Self {
        let prior = Bytes::copy_from_slice(prior);
        Self { client, atoms, prior, call: None, is_input_uploaded: false, sent_bytes: 0 }
    }

    /// Makes the next `run_trial` upload its `signals`. Must be called whenever `signals` changes.
    pub fn reset_input(&mut self) {
        self.is_input_uploaded = false;
    }

    /// Returns the server's unverified result for `trial`.
    pub fn run_trial(
        &mut self,
        signals: &QuantizedCiphertext,
        trial: TrialConfig,
    ) -> Result<TrialResult> {
        self.client.retry_call(|_| {
            let mut call = self.call.take().unwrap_or_else(|| self.open_call());
            if !std::mem::replace(&mut self.is_input_uploaded, true) {
                let bytes = signals.as_bytes().len() as u64;
                let input = v1::CompressInput { signals: signals.row_count() as u64, bytes };
                send_part(&call, Part::Input(input));
                self.sent_bytes += send_rows(&call, signals);
            }
            send_part(&call, Part::Trial(trial.into()));
            let max_entry_count = trial.signal_count * (signals.signal_length() + 1);
            let result = receive_trial_result(&mut call, max_entry_count)?;
            self.call = Some(call);
            Ok(result)
        })
    }

    /// Closes the stream. All results have arrived, so an error is ignored.
    pub fn finish(self) {
        if let Some(mut call) = self.call {
            call.close_request_stream();
            call.receive_reply().ok();
        }
    }

    fn open_call(&mut self) -> CompressCall<'a> {
        let call = CompressCall::new(self.client, |mut coding, requests| async move {
            coding.compress(requests).await
        });
        let length = self.atoms.signal_length() as u32;
        let atoms = self.atoms.row_count() as u32;
        let prior = self.prior.clone();
        send_part(&call, Part::Start(v1::CompressStart { length, atoms, prior }));
        self.sent_bytes += self.prior.len() as u64 + send_rows(&call, &self.atoms);
        self.is_input_uploaded = false;
        call
    }
}

/// Sends `rows` in chunks of at most `CHUNK_BYTES`, and returns the number of bytes sent.
fn send_rows(call: &CompressCall, rows: &QuantizedCiphertext) -> u64 {
    let bytes = Bytes::from_owner(rows.clone());
    for chunk in rows.iter_chunks(CHUNK_BYTES) {
        send_part(call, Part::Rows(bytes.slice_ref(chunk)));
    }
    bytes.len() as u64
}

fn send_part(call: &CompressCall, part: Part) {
    call.send_request(v1::CompressRequest { part: Some(part) });
}

fn receive_trial_result(
    call: &mut CompressCall,
    max_entry_count: usize,
) -> Result<TrialResult, AttemptError> {
    /// The maximum encoded size of an entry: four symbols of at most 24 bits, for its atom index,
    /// level and sign.
    const MAX_BYTES_PER_ENTRY: usize = 12;
    let max_bytes = MAX_BYTES_PER_ENTRY * max_entry_count;
    let mut stream = Vec::new();
    loop {
        match call.receive_reply()?.and_then(|reply| reply.part) {
            Some(compress_response::Part::Stream(chunk))
                if !chunk.is_empty() && stream.len() + chunk.len() <= max_bytes =>
            {
                stream.extend_from_slice(&chunk);
            }
            Some(compress_response::Part::Error(squared_error))
                if (0.0..f64::INFINITY).contains(&squared_error) =>
            {
                return Ok(TrialResult { stream, squared_error });
            }
            _ => return Err(ReplyError::Invalid("compressed stream").into()),
        }
    }
}
