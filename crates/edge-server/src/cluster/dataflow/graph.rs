//! The timely dataflow that a server and its workers run together:
//! requests → broadcast → each worker's reply → exchange → the server.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use shared::learn::{WorkerReply, WorkerRequest};
use timely::WorkerConfig;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, Hooks};
use timely::dataflow::InputHandleVec;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Operator;
use timely::dataflow::operators::vec::{Broadcast, Map};
use timely::worker::Worker;
use tokio_util::sync::CancellationToken;

use super::SocketAdapter;
use crate::error::{Result, ServiceError};

/// A worker's index in the sharding plan, and the worker's reply.
pub type IndexedReply = (usize, WorkerReply);

/// Runs the server as the timely peer with the highest index. The caller must unpark this thread
/// after each send to `requests`.
pub fn run_coordinator(
    workers: Vec<SocketAdapter>,
    requests: &Receiver<WorkerRequest>,
    reply_sender: Sender<IndexedReply>,
    stop_token: &CancellationToken,
) -> Result<()> {
    let sockets = workers.into_iter().map(Some).chain([None]).collect();
    run_dataflow(sockets, requests, |_| None, reply_sender, stop_token)
}

/// Runs the timely peer `worker_index`, which is connected only to `server`.
pub fn run_worker(
    server: SocketAdapter,
    worker_index: usize,
    worker_count: usize,
    mut handle_request: impl FnMut(&WorkerRequest) -> Option<WorkerReply> + 'static,
    stop_token: &CancellationToken,
) -> Result<()> {
    let sockets = (0..worker_count)
        .map(|index| (index != worker_index).then(SocketAdapter::new_disconnected))
        .chain([Some(server)])
        .collect();
    let handle_request = move |request| Some((worker_index, handle_request(&request)?));
    run_dataflow(sockets, &mpsc::channel().1, handle_request, mpsc::channel().0, stop_token)
}

/// Runs the timely peer whose entry in `sockets` is `None`, until `stop_token` is cancelled.
/// Closing a socket unparks this thread.
fn run_dataflow(
    sockets: Vec<Option<SocketAdapter>>,
    requests: &Receiver<WorkerRequest>,
    handle_request: impl FnMut(WorkerRequest) -> Option<IndexedReply> + 'static,
    reply_sender: Sender<IndexedReply>,
    stop_token: &CancellationToken,
) -> Result<()> {
    let local_index = sockets.iter().take_while(|socket| socket.is_some()).count();
    let server_index = sockets.len() - 1;
    let hooks = Hooks::default();
    let process_builder = ProcessBuilder::new_typed_vector(1, hooks.refill.clone(), None);
    let (mut builders, network_threads) =
        initialize_networking_from_sockets(process_builder, sockets, local_index, 1, hooks)
            .map_err(ServiceError::from_internal_error)?;

    // Joining timely's threads while unwinding would panic again and abort the process.
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        let allocator = Allocator::Tcp(builders.remove(0).build());
        // If `Worker::new` receives no `Instant`, `step_or_park` busy-waits instead of parking.
        let mut worker = Worker::new(WorkerConfig::default(), allocator, Some(Instant::now()));
        let mut input = InputHandleVec::<u8, WorkerRequest>::new();
        worker.dataflow(|scope| {
            let to_server = Exchange::new(move |_: &IndexedReply| server_index as u64);
            let replies = input.to_stream(scope).broadcast().flat_map(handle_request);
            replies.sink(to_server, "Gather", move |(gather_input, _)| {
                gather_input.for_each(|_, batch| {
                    batch.drain(..).for_each(|reply| drop(reply_sender.send(reply)));
                });
            });
        });
        // `broadcast_request` counts the replies, so no progress frontier is needed. The workers'
        // inputs stay at timestamp 0, so messages at timestamp 1 cause no progress updates.
        if local_index == server_index {
            input.advance_to(1);
        }
        while !stop_token.is_cancelled() {
            requests.try_iter().for_each(|request| input.send(request));
            input.flush();
            worker.step_or_park(None);
        }
    }));
    stop_token.cancel();
    drop(network_threads);
    result.map_err(|_| ServiceError::from_internal_error("the dataflow panicked"))
}
