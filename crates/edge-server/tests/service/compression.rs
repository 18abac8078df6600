use bytes::Bytes;
use edge_server::Limits;
use shared::codec::{AtomPrior, BatchCompressor, Codebook, QuantizedRows, TrialConfig};
use shared::protocol::v1::compress_request::Part;
use shared::protocol::{self, v1};
use tonic::Code;

use crate::support::{
    InProcessServer, ServerProcess, TestJob, assert_rpc_error, generate_random_matrix,
};

const SIGNAL_LENGTH: usize = 8;

fn generate_quantized_atoms() -> QuantizedRows {
    QuantizedRows::from_atoms(generate_random_matrix(16, SIGNAL_LENGTH, 1).view())
}

fn generate_quantized_signals(signal_count: usize) -> QuantizedRows {
    let mut signals = QuantizedRows::new(SIGNAL_LENGTH);
    signals.push_rows(
        generate_random_matrix(signal_count, SIGNAL_LENGTH, signal_count as u64).view(),
        0.01,
    );
    signals
}

fn build_row_parts(rows: &QuantizedRows) -> impl Iterator<Item = Part> {
    rows.iter_chunks(1000).map(|chunk| Part::Rows(Bytes::copy_from_slice(chunk)))
}

fn build_compress_preamble() -> Vec<Part> {
    let start = v1::CompressStart { length: SIGNAL_LENGTH as u32, atoms: 16, prior: Bytes::new() };
    [Part::Start(start)].into_iter().chain(build_row_parts(&generate_quantized_atoms())).collect()
}

fn build_input_header(signal_count: u64, byte_count: u64) -> Part {
    Part::Input(v1::CompressInput { signals: signal_count, bytes: byte_count })
}

fn build_input_parts(signals: &QuantizedRows) -> Vec<Part> {
    let header = build_input_header(signals.row_count() as u64, signals.as_bytes().len() as u64);
    [header].into_iter().chain(build_row_parts(signals)).collect()
}

fn build_trial_part(signal_count: u64, step: f32) -> Part {
    Part::Trial(v1::Trial { signals: signal_count, step, pursuit_step: 20.0 })
}

fn build_small_compress_request() -> Vec<Part> {
    [
        build_compress_preamble(),
        build_input_parts(&generate_quantized_signals(10)),
        vec![build_trial_part(10, 20.0)],
    ]
    .concat()
}

#[tokio::test]
async fn trial_matches_codec_regardless_of_previous_trials() {
    let server = InProcessServer::start(Limits::default()).await;
    let codebook = Codebook::new(&generate_quantized_atoms(), &[]).unwrap();
    let mut parts = build_compress_preamble();
    let mut expected = vec![];
    for count in [3000, 70] {
        parts.extend(build_input_parts(&generate_quantized_signals(count)));
        for (signal_count, step, pursuit_step) in
            [(50, 20.0, 20.0), (count, 23.0, 20.0), (60, 5.0, 5.0)]
        {
            let trial = TrialConfig { signal_count, step, pursuit_step };
            parts.push(Part::Trial(trial.into()));
            let mut batch = BatchCompressor::new(generate_quantized_signals(count));
            let result =
                batch.run_trial::<shared::Error>(&codebook, trial, &mut |_| Ok(()), &|| false);
            expected.extend(protocol::build_trial_responses(result.unwrap()));
        }
    }
    assert!(server.create_client().call_compress_rpc(parts).await.unwrap() == expected);
}

#[tokio::test]
async fn compress_rejects_malformed_requests() {
    let server = InProcessServer::start(Limits::default()).await;
    let [start, atoms, input, signals, _] = build_small_compress_request().try_into().unwrap();
    let Part::Start(valid) = start.clone() else { unreachable!() };
    let prepend_preamble =
        |rest: &[&Part]| [&start, &atoms].iter().chain(rest).map(|&part| part.clone()).collect();
    let prior = v1::CompressStart { prior: vec![0; 5].into(), ..valid.clone() };
    let cases: [(Vec<Part>, &str); 13] = [
        (vec![], "one start"),
        (vec![start.clone(), input.clone()], "all its rows"),
        (vec![Part::Start(v1::CompressStart { length: 0, ..valid })], "between 1 and 4096"),
        (vec![Part::Start(prior), atoms.clone()], "prior"),
        (vec![start.clone(), Part::Rows(vec![0; 16].into())], "atom 1 is zero"),
        (prepend_preamble(&[&build_trial_part(1, 1.0)]), "a preceding input"),
        (prepend_preamble(&[&signals]), "each input"),
        (prepend_preamble(&[&build_input_header(0, 0)]), "between 1 and its bytes (0), got 0"),
        (
            prepend_preamble(&[&build_input_header(10, 20), &signals]),
            "more than the 20 announced bytes",
        ),
        (prepend_preamble(&[&build_input_header(9, 900), &signals]), "quantized row data"),
        (prepend_preamble(&[&input, &Part::Rows(vec![25; 26].into())]), "quantized row data"),
        (
            prepend_preamble(&[&input, &signals, &build_trial_part(11, 1.0)]),
            "between 1 and 10, got 11",
        ),
        (
            prepend_preamble(&[&input, &signals, &build_trial_part(10, f32::NAN)]),
            "step must be at least 0.001",
        ),
    ];
    for (parts, expected_message) in cases {
        let result = server.create_client().call_compress_rpc(parts).await;
        assert_rpc_error(result, Code::InvalidArgument, expected_message);
    }
}

#[tokio::test]
async fn compress_rejects_oversized_input_header_and_releases_memory() {
    let directory = tempfile::tempdir().unwrap();
    let server = ServerProcess::start(directory.path(), &[]);
    let parts = [build_compress_preamble(), vec![build_input_header(u64::MAX, u64::MAX)]].concat();
    let result = server.create_client().call_compress_rpc(parts).await;
    assert_rpc_error(result, Code::ResourceExhausted, "split the input");
    server.create_client().call_compress_rpc(build_small_compress_request()).await.unwrap();
    server.wait_for_metric("reserved_memory_bytes", 0.0).await;
}

#[tokio::test]
async fn job_returns_valid_prior_when_requested() {
    let server = InProcessServer::start(Limits::default()).await;
    let job = TestJob::new_small(1).with_spec(|spec| spec.wants_prior = true);
    let prior = server.create_client().run_job(&job).await.unwrap().summary.prior;
    assert!(!prior.is_empty() && AtomPrior::new(&prior, job.spec.training_config().atoms).is_ok());
}
