use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use edge_server::{EmbeddedServer, Limits};
use futures_util::{StreamExt, stream};
use shared::linalg::{Matrix, Real};
use shared::protocol::v1::encode_request::Part;
use shared::protocol::{self, v1};
use shared::pursuit::{Codes, Dictionary, PursuitAlgorithm, PursuitConfig};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;

use crate::support::{
    InProcessServer, ServerProcess, TestClient, assert_rpc_error, build_encode_preamble,
    build_omp_config, build_signals_part, build_small_encode_request, concatenate_codes,
    generate_random_matrix,
};

async fn assert_codes_match_solver<T: Real>(client: &TestClient, config: PursuitConfig) {
    let atoms = generate_random_matrix::<T>(40, 17, 1);
    let chunks =
        [2000, 1, 0, 333, 7].map(|count| generate_random_matrix::<T>(count, 17, count as u64));
    let parts =
        [build_encode_preamble(&atoms, config), chunks.iter().map(build_signals_part).collect()]
            .concat();
    let replies = client.call_encode_rpc(parts).await.unwrap();
    assert_eq!(replies.len(), chunks.len());
    let dictionary = Dictionary::new(atoms.view()).unwrap();
    for (reply, chunk) in replies.iter().zip(&chunks) {
        let codes: Codes<T> = protocol::decode_codes(reply, 40).unwrap();
        assert!(codes == dictionary.encode(chunk.view(), &config).unwrap());
    }
}

#[tokio::test]
async fn encode_returns_solver_codes_in_chunk_order() {
    let socket_server = InProcessServer::start(Limits::default()).await;
    let embedded = EmbeddedServer::start(None).unwrap();
    for client in [
        socket_server.create_client(),
        TestClient::new(embedded.open_channel().await.unwrap(), None),
    ] {
        assert_codes_match_solver::<f32>(&client, build_omp_config(4)).await;
        let rms_config = PursuitConfig::from_rms(PursuitAlgorithm::Ormp, 0.2).unwrap();
        assert_codes_match_solver::<f64>(&client, rms_config).await;
    }
}

#[tokio::test]
async fn encode_accepts_chunked_dictionary_and_splits_large_response() {
    let server = InProcessServer::start(Limits::default()).await;
    let atoms = Matrix::new(vec![1.0_f32, 0.0, 0.0, 1.0], 2).unwrap();
    let rows = generate_random_matrix::<f32>(500_000, 2, 1);
    let mut parts = vec![build_encode_preamble(&atoms, build_omp_config(2)).remove(0)];
    parts.extend(atoms.iter_rows().map(|atom| Part::Atoms(protocol::encode_values(atom.to_vec()))));
    parts.push(build_signals_part(&rows));
    let replies = server.create_client().call_encode_rpc(parts).await.unwrap();
    assert_eq!(replies.len(), 2);
    let expected =
        Dictionary::new(atoms.view()).unwrap().encode(rows.view(), &build_omp_config(2)).unwrap();
    assert!(concatenate_codes::<f32>(&replies, 2) == expected);
}

#[tokio::test]
async fn encode_responds_before_next_request() {
    let server = InProcessServer::start(Limits::default()).await;
    let (sender, parts) = mpsc::unbounded_channel();
    let parts =
        stream::iter(build_small_encode_request()).chain(UnboundedReceiverStream::new(parts));
    let mut replies = server.create_client().open_encode_stream(parts).await.unwrap();
    for seed in 0..3 {
        assert_eq!(replies.message().await.unwrap().unwrap().counts.len(), 20);
        sender.send(build_signals_part(&generate_random_matrix::<f32>(10, 8, seed))).unwrap();
    }
    drop(sender);
    assert_eq!(replies.count().await, 1);
}

#[tokio::test]
async fn encode_rejects_malformed_requests() {
    let server = InProcessServer::start(Limits::default()).await;
    let client = server.create_client();
    let [start, atoms, rows] = build_small_encode_request().try_into().unwrap();
    let Part::Start(valid) = start else { unreachable!() };
    let build_start = |start| vec![Part::Start(start)];
    let prepend_start =
        |rest: &[&Part]| [&start].iter().chain(rest).map(|&part| part.clone()).collect();
    let make_bytes = |count| bytes::Bytes::from(vec![1; count]);
    let mut non_finite = generate_random_matrix::<f32>(10, 8, 3);
    non_finite.row_mut(2)[4] = f32::NAN;

    let cases: [(Vec<Part>, &str); 13] = [
        (vec![], "one start"),
        (vec![rows.clone()], "one start"),
        (prepend_start(&[]), "announced atoms"),
        (prepend_start(&[&rows]), "announced atoms"),
        (prepend_start(&[&atoms, &start]), "one start"),
        (build_start(v1::EncodeStart { precision: 0, ..valid }), "precision"),
        (build_start(v1::EncodeStart { length: u32::MAX, ..valid }), "between 1 and 4096"),
        (build_start(v1::EncodeStart { rule: None, ..valid }), "sparsity"),
        (prepend_start(&[&Part::Atoms(make_bytes(17 * 32))]), "more than the 16"),
        (prepend_start(&[&Part::Atoms(vec![0; 16 * 32].into())]), "in the dictionary"),
        (prepend_start(&[&atoms, &Part::Signals(make_bytes(33))]), "byte count is 33"),
        (prepend_start(&[&atoms, &Part::Signals(make_bytes(36))]), "a multiple of 8"),
        (prepend_start(&[&atoms, &rows, &build_signals_part(&non_finite)]), "row 13, column 5"),
    ];
    for (parts, expected_message) in cases {
        assert_rpc_error(
            client.call_encode_rpc(parts).await,
            Code::InvalidArgument,
            expected_message,
        );
    }
    assert_eq!(client.call_encode_rpc(build_small_encode_request()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn encode_applies_backpressure_then_times_out_on_unread_responses() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start(directory.path(), &[("STALL_SECONDS", "1")]);
    let sent_count = Arc::new(AtomicUsize::new(0));
    let chunk = build_signals_part(&generate_random_matrix::<f32>(32768, 8, 1));
    let counter = sent_count.clone();
    let infinite_chunks =
        stream::repeat(chunk).inspect(move |_| _ = counter.fetch_add(1, Ordering::Relaxed));
    let client = server.create_client();
    let parts = stream::iter(build_small_encode_request()).chain(infinite_chunks);
    let replies = client.open_encode_stream(parts).await.unwrap();

    server.wait_for_metric("reserved_memory_bytes", 0.0).await;
    assert!(sent_count.load(Ordering::Relaxed) < 32, "{sent_count:?} MiB were read");
    let last = replies.filter_map(async |reply| reply.err()).boxed().next().await.unwrap();
    assert_rpc_error::<()>(Err(last), Code::Unavailable, "idle timeout");
}

#[tokio::test]
async fn encode_releases_memory_when_client_disconnects() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start(directory.path(), &[]);
    let url = server.url.clone();
    let client_runtime = tokio::runtime::Runtime::new().unwrap();
    let call = client_runtime.spawn(async move {
        let infinite_chunks =
            stream::repeat(build_signals_part(&generate_random_matrix::<f32>(4096, 8, 1)));
        TestClient::connect_plaintext(&url)
            .open_encode_stream(stream::iter(build_small_encode_request()).chain(infinite_chunks))
            .await
    });
    let mut replies = call.await.unwrap().unwrap();
    replies.message().await.unwrap();
    assert!(server.get_metric("reserved_memory_bytes") > Some(0.0));
    client_runtime.shutdown_background();
    server.wait_for_metric("reserved_memory_bytes", 0.0).await;
}
