//! Handles the request stream of `Coding.Compress`, and validates its message order.

use shared::protocol;
use shared::protocol::v1::compress_request::Part;
use shared::protocol::v1::{CompressRequest, CompressResponse};
use tonic::Status;

use super::streams::{RequestStream, ResponseSender};
use crate::coding::{CompressionSession, RowReceiver};
use crate::error::RequestError;
use crate::resources::CallContext;

pub async fn handle_compress_stream(
    call: CallContext,
    mut requests: RequestStream<CompressRequest>,
    responses: ResponseSender<CompressResponse>,
) -> Result<(), Status> {
    let Some(CompressRequest { part: Some(Part::Start(start)) }) =
        requests.receive_request().await?
    else {
        return Err(RequestError::CompressOrder.into());
    };
    let receiver = RowReceiver::for_atoms(&call, &start).await?;
    let atoms = receive_rows(&mut requests, receiver).await?;
    let mut compressor = CompressionSession::from_atoms(atoms, start).await?;
    while let Some(message) = requests.receive_request().await? {
        match message.part {
            Some(Part::Input(input)) => {
                let receiver = compressor.begin_input(input).await?;
                compressor.set_input(receive_rows(&mut requests, receiver).await?);
            }
            Some(Part::Trial(trial)) => {
                let result = compressor.run_trial(trial.into()).await?;
                for reply in protocol::build_trial_responses(result) {
                    responses.send_response(reply).await?;
                }
            }
            _ => return Err(RequestError::CompressOrder.into()),
        }
    }
    Ok(())
}

async fn receive_rows(
    requests: &mut RequestStream<CompressRequest>,
    mut rows: RowReceiver,
) -> Result<RowReceiver, Status> {
    while !rows.is_complete() {
        let Some(CompressRequest { part: Some(Part::Rows(chunk)) }) =
            requests.receive_request().await?
        else {
            return Err(RequestError::CompressOrder.into());
        };
        rows.append_chunk(&chunk)?;
    }
    Ok(rows)
}
