use shared::linalg::Real;
use shared::protocol::v1::coding_server::Coding;
use shared::protocol::v1::encode_request::Part;
use shared::protocol::v1::{self, EncodeRequest, EncodeResponse};
use shared::protocol::{self, EncodeSpec};
use shared::with_precision;
use tonic::{Request, Response, Status, Streaming};

use super::admission::RequestContext;
use super::compression::handle_compress_stream;
use super::streams::{
    RequestStream, ResponseSender, ResponseStream, RpcResult, pipeline_requests,
    spawn_response_stream,
};
use crate::coding::DictionaryReceiver;
use crate::error::{RequestError, ServiceError};

pub struct CodingService;

#[tonic::async_trait]
impl Coding for CodingService {
    type EncodeStream = ResponseStream<EncodeResponse>;
    type CompressStream = ResponseStream<v1::CompressResponse>;

    async fn encode(
        &self,
        request: Request<Streaming<EncodeRequest>>,
    ) -> RpcResult<Self::EncodeStream> {
        let (context, messages) = RequestContext::split_request(request)?;
        let call = context.call.clone();
        let mut requests = RequestStream::new(context.clone(), messages);
        Ok(spawn_response_stream(context, |responses| async move {
            let Some(EncodeRequest { part: Some(Part::Start(start)) }) =
                requests.receive_request().await?
            else {
                return Err(RequestError::EncodeOrder.into());
            };
            let spec = EncodeSpec::try_from(start).map_err(ServiceError::from)?;
            with_precision!(spec.precision(), T => {
                let receiver = DictionaryReceiver::<T>::new(call, spec).await?;
                handle_encode_stream(receiver, requests, responses).await
            })
        }))
    }

    async fn compress(
        &self,
        request: Request<Streaming<v1::CompressRequest>>,
    ) -> RpcResult<Self::CompressStream> {
        let (context, messages) = RequestContext::split_request(request)?;
        let call = context.call.clone();
        let requests = RequestStream::new(context.clone(), messages);
        Ok(spawn_response_stream(context, |responses| {
            handle_compress_stream(call, requests, responses)
        }))
    }

    async fn get_limits(&self, request: Request<v1::GetLimitsRequest>) -> RpcResult<v1::Limits> {
        let resources = RequestContext::split_request(request)?.0.call.resources;
        Ok(Response::new(v1::Limits {
            length: protocol::MAX_SIGNAL_LENGTH as u32,
            atoms: protocol::MAX_ATOMS as u32,
            message_bytes: protocol::MAX_MESSAGE_BYTES as u64,
            upload_bytes: resources.limits.get_max_upload_bytes(),
            memory_bytes: resources.memory.capacity(),
        }))
    }
}

async fn handle_encode_stream<T: Real>(
    mut receiver: DictionaryReceiver<T>,
    mut requests: RequestStream<EncodeRequest>,
    responses: ResponseSender<EncodeResponse>,
) -> Result<(), Status> {
    while !receiver.is_complete() {
        let Some(EncodeRequest { part: Some(Part::Atoms(chunk)) }) =
            requests.receive_request().await?
        else {
            return Err(RequestError::EncodeOrder.into());
        };
        receiver.add_atoms(&chunk)?;
    }
    let mut encoder = receiver.build_encoder().await?;
    pipeline_requests(requests, &responses, |message| match message.part {
        Some(Part::Signals(chunk)) => Ok(encoder.encode_chunk(chunk)),
        _ => Err(RequestError::EncodeOrder.into()),
    })
    .await
}
