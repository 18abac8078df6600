//! The `Encode` call.

use std::collections::VecDeque;

use bytes::Bytes;
use shared::linalg::Real;
use shared::protocol::v1::encode_request::Part;
use shared::protocol::{self, EncodeSpec, v1};
use shared::pursuit::{Codes, PursuitConfig};

use super::stream::StreamingCall;
use super::{AttemptError, Client};
use crate::crypto::EncryptedMatrix;
use crate::error::{ReplyError, Result};

/// The maximum number of chunks sent without a reply. Each chunk is retained until its reply
/// arrives, for verification and for retransmission after a reconnection.
const MAX_IN_FLIGHT_CHUNKS: usize = 16;

type EncodeCall<'a> = StreamingCall<'a, v1::EncodeRequest, v1::EncodeResponse>;

/// Encodes `chunks` on the server, and passes each chunk's tag, signals and unverified codes to
/// `sink`, in order and exactly once. `atoms` must have unit norm.
pub fn encode_chunks<T: Real, Tag>(
    client: &Client,
    atoms: &EncryptedMatrix<T>,
    config: PursuitConfig,
    chunks: impl Iterator<Item = Result<(Tag, EncryptedMatrix<T>)>>,
    mut sink: impl FnMut(Tag, &EncryptedMatrix<T>, Codes<T>) -> Result<()>,
) -> Result<()> {
    let spec =
        EncodeSpec::new(T::PRECISION, atoms.view().column_count(), atoms.row_count(), config)?;
    let mut chunks = chunks.fuse();
    let mut in_flight = VecDeque::<(Tag, EncryptedMatrix<T>)>::new();
    client.retry_call(|backoff| {
        let mut call =
            EncodeCall::new(
                client,
                |mut coding, requests| async move { coding.encode(requests).await },
            );
        send_part(&call, Part::Start(spec.into()));
        protocol::encode_chunks(atoms.view())
            .for_each(|bytes| send_part(&call, Part::Atoms(bytes)));
        in_flight.iter().for_each(|(_, chunk)| send_signals(&call, chunk));
        loop {
            for next in chunks.by_ref().take(MAX_IN_FLIGHT_CHUNKS - in_flight.len()) {
                let (tag, chunk) = next?;
                send_signals(&call, &chunk);
                in_flight.push_back((tag, chunk));
            }
            if in_flight.len() < MAX_IN_FLIGHT_CHUNKS {
                call.close_request_stream();
            }
            let Some((_, oldest)) = in_flight.front() else { break };
            let codes = receive_codes(&mut call, atoms.row_count(), oldest.row_count())?;
            backoff.reset();
            if let Some((tag, chunk)) = in_flight.pop_front() {
                sink(tag, &chunk, codes)?;
            }
        }
        let extra_reply = call.receive_reply()?;
        extra_reply.map_or(Ok(()), |_| Err(ReplyError::Invalid("number of codes").into()))
    })
}

fn send_signals<T: Real>(call: &EncodeCall, chunk: &EncryptedMatrix<T>) {
    send_part(call, Part::Signals(Bytes::from_owner(chunk.clone())));
}

fn send_part(call: &EncodeCall, part: Part) {
    call.send_request(v1::EncodeRequest { part: Some(part) });
}

/// Receives the codes of the next `signal_count` signals.
fn receive_codes<T: Real>(
    call: &mut EncodeCall,
    atom_count: usize,
    signal_count: usize,
) -> Result<Codes<T>, AttemptError> {
    let mut codes = Codes::default();
    while codes.len() < signal_count {
        let reply = call.receive_reply()?.ok_or(ReplyError::Missing("codes for some signals"))?;
        let block = protocol::decode_codes(&reply, atom_count).map_err(ReplyError::Malformed)?;
        if !(1..=signal_count - codes.len()).contains(&block.len()) {
            return Err(ReplyError::Invalid("number of codes").into());
        }
        if codes.is_empty() { codes = block } else { codes.append(&block) }
    }
    Ok(codes)
}
