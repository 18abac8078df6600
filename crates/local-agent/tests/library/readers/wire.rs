use prost::Message;
use shared::NEVER_CANCELLED;
use shared::learn::{self, Method, Settings, Trainer, TrainingConfig};
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::protocol::{self, EncodeSpec, JobSpec, v1};
use shared::pursuit::{Dictionary, PursuitAlgorithm, PursuitConfig};
use shared::verify::{CodeVerifier, screen_codes};
use shared::with_precision;

const SIGNAL_LENGTH: usize = 4;
const ATOM_COUNT: usize = 6;

/// Decodes a protocol message or a checkpoint. The first byte selects the type.
pub fn fuzz_wire_message(bytes: &[u8]) -> bool {
    let Some((kind, message)) = bytes.split_first() else { return false };
    let accepted = match kind % 4 {
        0 => fuzz_job_spec(message),
        1 => fuzz_encode_response::<f32>(message),
        2 => fuzz_encode_response::<f64>(message),
        _ => resume_from_checkpoint(message),
    };
    accepted.is_some()
}

fn fuzz_job_spec(message: &[u8]) -> Option<()> {
    let spec = JobSpec::try_from(v1::JobSpec::decode(message).ok()?).ok()?;
    assert_eq!(JobSpec::try_from(v1::JobSpec::from(spec)), Ok(spec));
    assert!(spec.compute_upload_bytes() >= spec.signal_count());
    let signal_count = spec.signal_count() as usize;
    assert!(
        learn::estimate_training_memory(
            spec.training_config(),
            signal_count,
            spec.signal_length(),
            spec.precision(),
            2
        ) > 0
    );
    Some(())
}

fn generate_sinusoids<T: Real>(row_count: usize) -> Matrix<T> {
    Matrix::from_fn(row_count, SIGNAL_LENGTH, |row, column| {
        T::from_f64((((row + 1) * (column + 2)) as f64).sin())
    })
}

/// Decodes `message` as an `EncodeResponse`, and asserts that its codes round-trip and that
/// `CodeVerifier` rejects any support larger than `SIGNAL_LENGTH`.
fn fuzz_encode_response<T: Real>(message: &[u8]) -> Option<()> {
    let codes =
        protocol::decode_codes::<T>(&v1::EncodeResponse::decode(message).ok()?, ATOM_COUNT).ok()?;
    assert_eq!(protocol::decode_codes(&(&codes).into(), ATOM_COUNT).as_ref(), Ok(&codes));
    let dictionary = Dictionary::new(generate_sinusoids(ATOM_COUNT).view()).ok()?;
    let signals = generate_sinusoids(codes.len());
    for config in [
        PursuitConfig::omp(2),
        PursuitConfig::from_rms(PursuitAlgorithm::Ormp, 0.1),
        PursuitConfig::lasso(0.1),
    ] {
        let atoms = dictionary.atoms();
        let config = config.unwrap();
        let flagged_rows = screen_codes(atoms, &config, signals.view(), &codes).flagged_rows;
        let verifier = CodeVerifier::new(atoms, config);
        for (row, code) in codes.iter().enumerate() {
            if code.support.len() > SIGNAL_LENGTH {
                assert!(flagged_rows.contains(&row));
            }
            if verifier.verify_code(signals.row(row), code, NEVER_CANCELLED).unwrap().is_ok() {
                assert!(code.support.len() <= SIGNAL_LENGTH);
            }
        }
    }
    Some(())
}

/// Returns the configuration and the signals of the job whose checkpoints are fuzzed.
pub fn create_online_job() -> (TrainingConfig, Matrix<f64>) {
    let settings = Settings { method: Method::Online, atoms: 3, sparsity: 2, ..Default::default() };
    (TrainingConfig::new(settings).unwrap(), generate_sinusoids(20))
}

/// Appends a valid hash to the checkpoint `record`, and runs one iteration from it.
fn resume_from_checkpoint(record: &[u8]) -> Option<()> {
    let (config, signals) = create_online_job();
    let hash = blake3::hash(record);
    let mut trainer =
        Trainer::from_checkpoint(config, SIGNAL_LENGTH, &[record, hash.as_bytes()].concat())
            .ok()?;
    trainer.run_iteration(&signals, &|| false).ok().map(drop)
}

/// Runs an encode request: a length-delimited `EncodeStart`, then the values of the atoms and the
/// signals. `CodeVerifier` must accept every code that the solver returns.
pub fn fuzz_encode_request(mut bytes: &[u8]) -> bool {
    fn run_encode_request<T: Real>(spec: EncodeSpec, bytes: &[u8]) -> Option<()> {
        let complete_rows = &bytes[..bytes.len() - bytes.len() % spec.compute_row_bytes()];
        let values = protocol::decode_values::<T>(complete_rows).unwrap();
        let (atoms, signals) = values.split_at_checked(spec.atom_count() * spec.signal_length())?;
        let [atoms, signals] =
            [atoms, signals].map(|rows| MatrixRef::new(rows, spec.signal_length()));
        let dictionary = Dictionary::new(atoms.ok()?).ok()?;
        let signals = signals.ok()?;
        let codes = dictionary.encode(signals, &spec.pursuit_config()).ok()?;
        let verifier = CodeVerifier::new(dictionary.atoms(), spec.pursuit_config());
        for (signal, code) in signals.iter_rows().zip(codes.iter()) {
            let result = verifier.verify_code(signal, code, NEVER_CANCELLED).unwrap();
            let atoms = dictionary.atoms();
            assert_eq!(result, Ok(()), "{spec:?} {atoms:?} {signal:?} {code:?}");
        }
        Some(())
    }
    let start = v1::EncodeStart::decode_length_delimited(&mut bytes);
    let Ok(Ok(spec)) = start.map(EncodeSpec::try_from) else { return false };
    assert_eq!(EncodeSpec::try_from(v1::EncodeStart::from(spec)), Ok(spec));
    with_precision!(spec.precision(), T => run_encode_request::<T>(spec, bytes)).is_some()
}
