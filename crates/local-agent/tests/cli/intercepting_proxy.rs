//! A gRPC proxy in front of an `edge-server`. It records and modifies messages, and injects the
//! faults of an HTTP proxy.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use prost::Message;
use tokio::runtime::Runtime;
use tokio_stream::StreamExt;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};
use tower::service_fn;

use crate::harness::{ServerProcess, TestEnvironment};

#[derive(Clone, Copy, PartialEq)]
pub enum MessageDirection {
    Request,
    Response,
}

/// A fault in the HTTP response of a call.
#[derive(Clone, Copy)]
pub enum HttpFault {
    /// Responds with the given HTTP status, headers and body, without forwarding the call.
    StaticResponse(u16, &'static [(&'static str, &'static str)], &'static str),
    /// Truncates the response body to the given byte count, with the given `BodyTermination`.
    Truncate(usize, BodyTermination),
    /// Never sends response headers, and does not forward the call.
    WithholdHeaders,
    WithholdBody,
    /// Sends the response headers immediately, and the body after the given delay.
    Delay(Duration),
    /// Sends the response body in up to 50 frames, spaced evenly over the given duration.
    Throttle(Duration),
}

#[derive(Clone, Copy)]
pub enum BodyTermination {
    NoTrailers,
    /// Resets the HTTP/2 stream with RST_STREAM.
    Reset,
    /// Sends trailers with the given `grpc-status` value.
    Status(&'static str),
}

type MessageInterceptor = Box<dyn FnMut(MessageDirection, &str, Bytes) -> Option<Bytes> + Send>;

#[derive(Default)]
struct ProxyState {
    interceptors: Vec<MessageInterceptor>,
    recorded_messages: Vec<Bytes>,
    /// One-shot faults, each for the next call of its method. They override `persistent_faults`.
    pending_faults: Vec<(&'static str, HttpFault)>,
    persistent_faults: Vec<(&'static str, HttpFault)>,
}

impl ProxyState {
    fn take_fault(&mut self, path: &str) -> Option<HttpFault> {
        let is_match = |(method, _): &(&str, _)| path.rsplit('/').next() == Some(method);
        let (_, fault) = match self.pending_faults.iter().position(is_match) {
            Some(index) => self.pending_faults.remove(index),
            None => self.persistent_faults.iter().copied().find(is_match)?,
        };
        Some(fault)
    }
}

pub struct InterceptingProxy {
    url: String,
    state: Arc<Mutex<ProxyState>>,
    _runtime: Runtime,
    _server: ServerProcess,
}

impl InterceptingProxy {
    pub fn start(env: &TestEnvironment) -> Self {
        let server = ServerProcess::start(env);
        let runtime = Runtime::new().unwrap();
        let _context = runtime.enter();
        let channel = Endpoint::from_shared(server.url.clone()).unwrap().connect_lazy();
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let state = Arc::<Mutex<ProxyState>>::default();
        let shared_state = state.clone();
        let service = service_fn(move |request| {
            forward_call_with_faults(request, channel.clone(), shared_state.clone())
        });
        let incoming = incoming.with_nodelay(Some(true));
        runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        Self { url, state, _runtime: runtime, _server: server }
    }

    /// Returns `args` with a `--server` flag for this proxy's URL.
    pub fn append_server_flag(&self, args: &str) -> String {
        format!("{args} --server {}", self.url)
    }

    /// Applies `edit` to every later message of `method` in `direction`. A message that is empty
    /// after the edit is dropped.
    pub fn intercept_messages<M: Message + Default>(
        &self,
        direction: MessageDirection,
        method: &'static str,
        mut edit: impl FnMut(&mut M) + Send + 'static,
    ) {
        self.state.lock().unwrap().interceptors.push(Box::new(
            move |message_direction, path, bytes| {
                if message_direction != direction || path.rsplit('/').next() != Some(method) {
                    return Some(bytes);
                }
                let mut message = M::decode(bytes).unwrap();
                edit(&mut message);
                (message.encoded_len() > 0).then(|| message.encode_to_vec().into())
            },
        ));
    }

    pub fn inject_fault_once(&self, method: &'static str, fault: HttpFault) {
        self.state.lock().unwrap().pending_faults.push((method, fault));
    }

    pub fn inject_persistent_fault(&self, methods: &[&'static str], fault: HttpFault) {
        let faults = methods.iter().map(|&method| (method, fault));
        self.state.lock().unwrap().persistent_faults.extend(faults);
    }

    pub fn count_pending_faults(&self) -> usize {
        self.state.lock().unwrap().pending_faults.len()
    }

    pub fn clear_interceptors(&self) {
        self.state.lock().unwrap().interceptors.clear();
    }

    /// Returns the path and headers of each call, and the messages in both directions.
    pub fn get_recorded_messages(&self) -> Vec<Bytes> {
        self.state.lock().unwrap().recorded_messages.clone()
    }
}

async fn forward_call_with_faults(
    request: http::Request<Body>,
    channel: Channel,
    state: Arc<Mutex<ProxyState>>,
) -> Result<http::Response<Body>, Infallible> {
    let fault = state.lock().unwrap().take_fault(request.uri().path());
    let response = forward_call(request, channel, state);
    let edit_body: Box<dyn FnOnce(Body) -> Body + Send> = match fault {
        None => return response.await,
        Some(HttpFault::WithholdHeaders) => {
            // The unpolled future keeps the request stream open.
            let _request = response;
            return std::future::pending().await;
        }
        Some(HttpFault::StaticResponse(status, headers, text)) => {
            let mut builder = http::Response::builder().status(status);
            for &(name, value) in headers {
                builder = builder.header(name, value);
            }
            return Ok(builder.body(Body::new(text.to_owned())).unwrap());
        }
        Some(HttpFault::Truncate(byte_count, end)) => {
            Box::new(move |body| truncate_body(body, byte_count, end))
        }
        Some(HttpFault::WithholdBody) => Box::new(|body| delay_body(body, Duration::MAX)),
        Some(HttpFault::Delay(delay)) => Box::new(move |body| delay_body(body, delay)),
        Some(HttpFault::Throttle(duration)) => {
            let (parts, body) = response.await?.into_parts();
            return Ok(http::Response::from_parts(parts, throttle_body(body, duration).await));
        }
    };
    Ok(response.await?.map(edit_body))
}

fn truncate_body(body: Body, byte_count: usize, end: BodyTermination) -> Body {
    let truncate = move |frame: Frame<Bytes>| frame.map_data(|data| data.slice(..byte_count));
    let first_frame = BodyStream::new(body.map_frame(truncate)).take(1);
    let last_frame = match end {
        BodyTermination::NoTrailers => None,
        BodyTermination::Reset => Some(Err(Status::internal("reset"))),
        BodyTermination::Status(code) => {
            let status = (Status::GRPC_STATUS, http::HeaderValue::from_static(code));
            Some(Ok(Frame::trailers([status].into_iter().collect())))
        }
    };
    // The 20 ms delay flushes `first_frame` to the client, since a reset discards unsent frames.
    let frames = first_frame.chain(tokio_stream::iter(last_frame));
    Body::new(StreamBody::new(frames.throttle(Duration::from_millis(20))))
}

fn delay_body(body: Body, delay: Duration) -> Body {
    let timer = tokio_stream::once(delay).then(tokio::time::sleep).filter_map(|()| None);
    Body::new(StreamBody::new(timer.chain(BodyStream::new(body))))
}

async fn throttle_body(body: Body, duration: Duration) -> Body {
    const FRAME_COUNT: u32 = 50;
    let collected = body.collect().await.unwrap();
    let trailers = Frame::trailers(collected.trailers().unwrap().clone());
    let data = collected.to_bytes();
    let chunks = data.chunks(data.len().div_ceil(FRAME_COUNT as usize));
    let frames = chunks.map(|chunk| Frame::data(data.slice_ref(chunk))).chain([trailers]);
    let frames = tokio_stream::iter(frames.map(Ok::<_, Status>).collect::<Vec<_>>());
    Body::new(StreamBody::new(frames.throttle(duration / FRAME_COUNT)))
}

async fn forward_call(
    request: http::Request<Body>,
    channel: Channel,
    state: Arc<Mutex<ProxyState>>,
) -> Result<http::Response<Body>, Infallible> {
    let path = request.uri().path_and_query().unwrap().clone();
    state
        .lock()
        .unwrap()
        .recorded_messages
        .push(format!("{} {:?}", request.uri(), request.headers()).into());
    let method_path = path.to_string();
    let intercept = move |direction, bytes: Bytes| {
        let mut state = state.lock().unwrap();
        state.recorded_messages.push(bytes.clone());
        state
            .interceptors
            .iter_mut()
            .try_fold(bytes, |bytes, edit| edit(direction, &method_path, bytes))
    };
    let forward = service_fn(move |requests: Request<Streaming<Bytes>>| {
        let mut upstream = tonic::client::Grpc::new(channel.clone());
        let path = path.clone();
        let intercept_request = intercept.clone();
        let intercept_response = intercept.clone();
        async move {
            let requests = requests
                .into_inner()
                .filter_map(move |bytes| intercept_request(MessageDirection::Request, bytes.ok()?));
            upstream.ready().await.unwrap();
            let replies =
                upstream.streaming(Request::new(requests), path, PassthroughCodec).await?;
            Ok::<_, Status>(replies.map(|replies| {
                replies.filter_map(move |reply| {
                    reply
                        .map(|bytes| intercept_response(MessageDirection::Response, bytes))
                        .transpose()
                })
            }))
        }
    });
    Ok(tonic::server::Grpc::new(PassthroughCodec).streaming(forward, request).await)
}

/// A codec that passes messages of any type through as raw bytes.
struct PassthroughCodec;

impl Codec for PassthroughCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassthroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, item: Bytes, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put(item);
        Ok(())
    }
}

impl Decoder for PassthroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
