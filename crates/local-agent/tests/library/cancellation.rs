//! Tests of cancellation through `Observer`, with latency measured in `is_cancelled` polls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use local_agent::audit::{AuditTarget, audit};
use local_agent::signals::Dataset;
use local_agent::{
    Agent, ClassifierOptions, CompressionTarget, DenoiseOptions, EncodeOptions, Error, Input,
    LearnOptions, Model, Observer, Result, denoise,
};

use crate::{create_fixed_key, create_model_from_atoms, crop_sample_image, generate_random_matrix};

/// Reports cancellation once it has been polled `max_poll_count` times.
struct PollLimitObserver {
    max_poll_count: usize,
    poll_count: AtomicUsize,
}

impl Observer for PollLimitObserver {
    fn is_cancelled(&self) -> bool {
        self.poll_count.fetch_add(1, Ordering::Relaxed) >= self.max_poll_count
    }
}

/// Asserts that `run_task` polls at least `min_poll_count` times, and that canceling it at each of
/// eight evenly spaced polls returns `Error::Cancelled` within `8 + 8 * threads` further polls.
#[track_caller]
fn assert_cancellable(
    min_poll_count: usize,
    run_task: impl Fn(Arc<PollLimitObserver>) -> Result<()>,
) {
    let run_with_limit = |limit| {
        let observer =
            Arc::new(PollLimitObserver { max_poll_count: limit, poll_count: AtomicUsize::new(0) });
        (run_task(observer.clone()), observer.poll_count.load(Ordering::Relaxed))
    };
    let (result, poll_count) = run_with_limit(usize::MAX);
    result.unwrap();
    assert!(poll_count >= min_poll_count, "{poll_count} polls, expected {min_poll_count}");
    let max_extra_polls = 8 + 8 * rayon::current_num_threads();
    for limit in (0..8).map(|index| index * poll_count / 8) {
        match run_with_limit(limit) {
            (Err(Error::Cancelled), count) => {
                assert!(count <= limit + max_extra_polls, "{count} polls with a limit of {limit}");
            }
            // The poll count varies with server latency, so a run can finish within `limit` polls.
            (Ok(()), count) if count <= limit => {}
            (result, _) => panic!("{result:?} at poll {limit} of {poll_count}"),
        }
    }
}

#[test]
fn rotation_and_atom_encryption_are_cancellable() {
    let atoms = generate_random_matrix::<f64>(480, 256, 0);
    let mut options = LearnOptions { initial_atoms: Some(atoms.clone()), ..Default::default() };
    options.settings.iterations = 0;
    // No job runs, so the polls come from 16 Gram-Schmidt panels and 10 blocks of atoms.
    assert_cancellable(26, |observer| {
        let agent = Agent::start_embedded_with_observer(None, observer)?;
        agent.learn(&create_fixed_key(), &[Input::from_rows(atoms.view())], &options).map(drop)
    });
}

#[test]
fn canceled_decryption_leaves_model_usable() {
    let original =
        create_model_from_atoms(&Agent::embedded().unwrap(), &generate_random_matrix(480, 256, 0));
    let bytes = original.to_bytes().unwrap();
    assert_cancellable(26, |observer| {
        let model = Model::from_bytes(&bytes, &create_fixed_key())?;
        let result = model.atoms_cancellable(&|| observer.is_cancelled()).map(drop);
        assert_eq!(model.atoms(), original.atoms());
        result
    });
}

#[test]
fn learning_and_verification_are_cancellable() {
    let signals = generate_random_matrix::<f32>(400, 16, 0);
    let mut options = LearnOptions::default();
    options.settings.atoms = 32;
    options.settings.sparsity = 2;
    options.settings.iterations = 3;
    assert_cancellable(20, |observer| {
        let agent = Agent::start_embedded_with_observer(None, observer)?;
        agent.learn(&create_fixed_key(), &[Input::from_rows(signals.view())], &options).map(drop)
    });
}

#[test]
fn coding_and_verification_are_cancellable() {
    let model =
        create_model_from_atoms(&Agent::embedded().unwrap(), &generate_random_matrix(32, 16, 0));
    let signals = generate_random_matrix::<f32>(400, 16, 1);
    let inputs = [Input::from_rows(signals.view()), Input::from_rows(signals.view())];
    assert_cancellable(16, |observer| {
        let agent = Agent::start_embedded_with_observer(None, observer)?;
        agent.codes::<f32>(&model, &inputs, &EncodeOptions::default()).map(drop)
    });
}

#[test]
fn compression_and_decoding_are_cancellable() {
    let inputs = [Input::from_image(crop_sample_image(200, 200, 128))];
    let agent = Agent::embedded().unwrap();
    let mut options = LearnOptions::from_compression_preset(&inputs, None).unwrap();
    options.settings.iterations = 1;
    let model = agent.learn(&create_fixed_key(), &inputs, &options).unwrap();
    assert_cancellable(20, |observer| {
        let agent = Agent::start_embedded_with_observer(None, observer)?;
        agent.compress_bytes(&model, &inputs, CompressionTarget::Psnr(32.0)).map(drop)
    });
    let (file, _) = agent.compress_bytes(&model, &inputs, CompressionTarget::Psnr(32.0)).unwrap();
    assert_cancellable(3, |observer| {
        model.decode_bytes_cancellable(&file, &|| observer.is_cancelled()).map(drop)
    });
}

#[test]
fn classifier_training_is_cancellable_in_each_class() {
    let labels = (0..300).map(|row| (row % 50).to_string());
    let dataset = Dataset::from_rows(generate_random_matrix(300, 120, 0), labels);
    let options = ClassifierOptions { max_atoms_per_class: 4, ..Default::default() };
    assert_cancellable(100, |observer| {
        let agent = Agent::start_embedded_with_observer(None, observer)?;
        agent.train_classifier(&create_fixed_key(), &dataset, &options).map(drop)
    });
}

#[test]
fn denoising_is_cancellable_in_each_batch() {
    let planes = crop_sample_image(200, 200, 96).to_planes();
    let options = DenoiseOptions { sigma: Some(5.0), iteration_count: 1, ..Default::default() };
    assert_cancellable(30, |observer| denoise(&mut planes.clone(), &options, &*observer).map(drop));
}

#[test]
fn audit_is_cancellable_within_each_attack_and_writes_nothing() {
    let waveform = generate_random_matrix::<f32>(64, 1, 0);
    let inputs = &[Input::from_rows(waveform.view())];
    let key = &create_fixed_key();
    assert_cancellable(100, |observer| {
        let parent = tempfile::tempdir().unwrap();
        let target = AuditTarget::Learn { key, inputs, patch_size: 8, frame_length: Some(4) };
        let result = audit(target, parent.path().join("report"), &*observer).map(drop);
        assert_eq!(parent.path().read_dir().unwrap().count(), usize::from(result.is_ok()));
        result
    });
}
