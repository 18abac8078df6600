use shared::NEVER_CANCELLED;
use shared::codec::{BatchCompressor, Codebook, QuantizedRows, TrialConfig, low_band};

const SIGNAL_LENGTH: usize = 4;
const MAX_ROW_COUNT: usize = 64;

/// Runs a compression request: one byte for the step, then the atoms, the prior and the signals,
/// each with a one-byte length prefix. The remainder is decoded as a code stream and as a low band.
pub fn fuzz_codec(mut bytes: &[u8]) -> bool {
    run_compress_request(&mut bytes).is_some()
}

fn run_compress_request(bytes: &mut &[u8]) -> Option<()> {
    let step = (f32::from(*bytes.split_off_first()?) / 4.0 - 10.0).exp2();
    let mut read_field =
        || bytes.split_off_first().and_then(|&size| bytes.split_off(..size.into()));
    let atoms = parse_quantized_rows(read_field()?)?;
    let prior = read_field()?;
    let signals = parse_quantized_rows(read_field()?)?;
    let codebook = Codebook::new(&atoms, prior).ok()?;
    if let Ok(codes) = codebook.decode_stream(bytes, signals.row_count(), step, NEVER_CANCELLED) {
        assert_eq!(codes.len(), signals.row_count());
        assert!(codes.supports().iter().all(|&atom| usize::from(atom) < atoms.row_count()));
    }
    if let Some(planes) = low_band::decode_planes(bytes, [2, atoms.row_count(), 5], step.into()) {
        assert!(planes.iter().flat_map(|plane| plane.values()).all(|value| value.is_finite()));
    }

    let trial = TrialConfig { signal_count: signals.row_count(), step, pursuit_step: step };
    let result = BatchCompressor::new(signals.clone()).run_trial::<shared::Error>(
        &codebook,
        trial,
        &mut |_| Ok(()),
        NEVER_CANCELLED,
    );
    let indices: Vec<usize> = (0..signals.row_count()).collect();
    assert_eq!(
        codebook.verify_trial_result(&signals, trial, &result.ok()?, &indices, NEVER_CANCELLED),
        Ok(())
    );
    Some(())
}

fn parse_quantized_rows(bytes: &[u8]) -> Option<QuantizedRows> {
    let mut rows = QuantizedRows::new(SIGNAL_LENGTH);
    rows.extend_from_bytes(bytes, MAX_ROW_COUNT).ok().map(|()| rows)
}
