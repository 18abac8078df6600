//! Mutation tests: a reader must accept or reject randomly mutated input, and never panic.
//!
//! `SPARSEVEIL_CASES` overrides the number of cases. If `SPARSEVEIL_CORPUS` names a directory, the
//! valid inputs are saved there as the fuzzer's seed corpus.

#[path = "../../../signals/tests/fixtures/mod.rs"]
mod fixtures;

use std::path::Path;
use std::{env, fs, panic};

use local_agent::signals::{Dataset, Image, write_matrix};
use local_agent::{
    Agent, ClassifierOptions, CompressionTarget, EncodeOptions, Input, LearnOptions, Precision,
    PursuitAlgorithm,
};
use prost::Message;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::codec::low_band::LowBandEncoder;
use shared::codec::{BatchCompressor, Codebook, QuantizedRows, TrialConfig};
use shared::learn::Trainer;
use shared::protocol::{EncodeSpec, JobSpec, v1};
use shared::pursuit::{Dictionary, PursuitConfig};
use shared::with_precision;

use crate::generate_random_matrix;
use crate::readers::{self, container};

fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut ChaCha8Rng) {
    const BOUNDARY_VALUES: [&[u8]; 7] =
        [&[0], &[1], &[0x7f], &[0xff], &[0; 8], &[0xff; 8], &[0xff, 0xff, 0x7f, 0x7f]];
    let offset = rng.random_range(0..bytes.len());
    match rng.random_range(0..8) {
        0 => bytes.truncate(offset + 1),
        1 => bytes.insert(offset, *bytes.choose(rng).unwrap()),
        2 | 3 => bytes[offset] ^= 1 << rng.random_range(0..8),
        4 => bytes[offset] = rng.random(),
        _ => {
            let boundary = BOUNDARY_VALUES.choose(rng).unwrap();
            bytes[offset..]
                .iter_mut()
                .zip(*boundary)
                .for_each(|(byte, &boundary)| *byte = boundary);
        }
    }
}

fn assert_mutations_do_not_panic(
    name: &str,
    read: fn(&[u8]) -> bool,
    seeds: &[Vec<u8>],
    case_count: usize,
) {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let mut accepted_count = 0;
    for (index, bytes) in seeds.iter().enumerate() {
        assert!(read(bytes), "valid {name} input {index} was rejected");
        if let Some(corpus) = env::var_os("SPARSEVEIL_CORPUS") {
            let directory = Path::new(&corpus).join(name);
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join(blake3::hash(bytes).to_hex().as_str()), bytes).unwrap();
        }
    }
    let case_count =
        env::var("SPARSEVEIL_CASES").map_or(case_count, |case_count| case_count.parse().unwrap());
    let mut panicked_cases = Vec::new();
    for case in 0..case_count {
        let mut bytes = seeds[case % seeds.len()].clone();
        (0..rng.random_range(1..4)).for_each(|_| mutate_bytes(&mut bytes, rng));
        match panic::catch_unwind(|| read(&bytes)) {
            Ok(is_accepted) => accepted_count += usize::from(is_accepted),
            Err(_) => panicked_cases.push(case),
        }
    }
    assert!(panicked_cases.is_empty(), "the reader panicked in cases {panicked_cases:?}");
    // An acceptance rate below 2 % means that the mutations exercise only the initial validation.
    assert!(
        (case_count / 50..case_count).contains(&accepted_count),
        "{accepted_count} of {case_count} cases were accepted"
    );
}

#[test]
fn stored_file_mutations_do_not_panic() {
    let agent = Agent::embedded().unwrap();
    let key = container::create_key();
    let directory = tempfile::tempdir().unwrap();
    local_agent::save_key(&key, directory.path().join("key"), None).unwrap();
    let labels = (0..6).map(|row| format!("class {}", row % 2));
    let dataset = Dataset::from_rows(generate_random_matrix(6, 3, 0), labels);
    let classifier = agent.train_classifier(&key, &dataset, &ClassifierOptions::default()).unwrap();
    let mut seeds = vec![
        container::strip_framing(&fs::read(directory.path().join("key")).unwrap()),
        container::strip_framing(&classifier.to_bytes().unwrap()),
    ];

    let rows = generate_random_matrix::<f32>(24, 3, 1);
    let noise = generate_random_matrix::<f32>(17, 19, 2).into_values().into_iter();
    let pixels: Vec<f32> = noise.map(|value| (100.0 * value + 128.0).round()).collect();
    let create_image_input = || Input::from_image(Image::from_gray(19, 17, &pixels));
    for (input, frame_length, compression, is_compressible) in [
        (Input::from_rows(rows.view()), None, false, false),
        (Input::from_rows(rows.view()), Some(4), false, true),
        (create_image_input(), None, false, true),
        (create_image_input(), None, true, true),
    ] {
        let mut options =
            LearnOptions { patch_size: 2, frame_length, compression, ..Default::default() };
        options.settings.atoms = 4;
        options.settings.iterations = 1;
        let inputs = [input];
        let model = agent.learn(&key, &inputs, &options).unwrap();
        let mut files =
            vec![agent.encode_bytes(&model, &inputs, &EncodeOptions::default()).unwrap().0];
        if is_compressible {
            let (encrypted, _) = model.encrypt_bytes(&inputs, None).unwrap();
            let target = CompressionTarget::Bpp(60.0);
            files.push(agent.compress_bytes(&model, &inputs, target).unwrap().0);
            files.push(
                agent.compress_encrypted_bytes(model.public(), &encrypted, target).unwrap().0,
            );
            files.push(encrypted);
        }
        let model = container::strip_framing(&model.to_bytes().unwrap());
        seeds.extend(
            files.iter().map(|file| [&model[..], &container::strip_framing(file)].concat()),
        );
    }
    assert_mutations_do_not_panic("stored", readers::fuzz_stored_file, &seeds, 2000);
}

#[test]
fn input_file_mutations_do_not_panic() {
    let directory = tempfile::tempdir().unwrap();
    let npy_path = directory.path().join("a.npy");
    let wav_path = directory.path().join("a.wav");
    let rows = generate_random_matrix::<f32>(5, 3, 0);
    local_agent::Destination::from(&npy_path)
        .write_file(local_agent::OutputKind::Plain, |file| Ok(write_matrix(rows.view(), file)?))
        .unwrap();
    let sample_format = hound::SampleFormat::Int;
    let spec =
        hound::WavSpec { channels: 2, sample_rate: 8000, bits_per_sample: 16, sample_format };
    let mut writer = hound::WavWriter::create(&wav_path, spec).unwrap();
    (0..20).for_each(|sample: i16| writer.write_sample(sample * 999).unwrap());
    writer.finalize().unwrap();
    let seeds = [
        fs::read(npy_path).unwrap(),
        fs::read(wav_path).unwrap(),
        "\u{feff}Readings\r\nx;\"y\"\r\n1,5;-2e3\r\n\r\n3,25;4\r\n".into(),
        "a,b,label\n1,2,cat\n3.5,4,dog\n".into(),
        "0.5\t1\n2\t3\n4\t5\n6\t7\n".into(),
    ];
    assert_mutations_do_not_panic("input", readers::fuzz_input_file, &seeds, 4000);
}

#[test]
fn wav_and_npy_mutations_do_not_panic() {
    use fixtures::wav::*;
    let data = build_chunk(b"data", &[0, 1, 2, 3].repeat(12));
    let seeds = [
        build_riff(&[build_extensible_fmt_chunk(PCM, 2, 4, 24, 3), data.clone()]),
        build_riff(&[build_fmt_chunk(PCM, 1, 3, 20), build_chunk(b"LIST", b"odd"), data.clone()]),
        build_riff(&[build_fmt_chunk(FLOAT, 1, 8, 64), build_chunk(b"fact", &[0; 8]), data]),
        build_riff(&[build_fmt_chunk(PCM, 1, 8, 64), build_chunk(b"data", &[0; 32])]),
        build_riff(&[
            build_fmt_chunk(PCM, 1, 1, 8),
            build_sized_chunk(b"data", u32::MAX, &[9; 12]),
        ]),
        build_rf64(&build_fmt_chunk(PCM, 2, 2, 16), &[7; 24]),
        fixtures::build_npy("=i8", "(2L, 2L)", &[0; 32]),
    ];
    assert_mutations_do_not_panic("input", readers::fuzz_input_file, &seeds, 2000);
}

#[test]
fn image_mutations_do_not_panic() {
    use fixtures::images::*;
    let pixels = [1, 2, 3, 4, 5, 6];
    let seeds = [
        build_png(3, 2, &pixels, &build_exif(6)),
        build_webp(3, 2, &pixels, &[b"Exif\0\0", &build_exif(6)[..]].concat()),
        build_gif(2, 1),
        build_progressive_jpeg(16),
        build_tiff(3, 2, &[], "ImageJ=1.54\nimages=1\n", &pixels),
        build_planar_tiled_tiff(16),
        build_bmp(2, &[9; 16]),
        [b"P5 3 2 255\n", &pixels[..], b"\n# comment\n"].concat(),
    ];
    assert_mutations_do_not_panic("input", readers::fuzz_input_file, &seeds, 2000);
}

#[test]
fn message_and_checkpoint_mutations_do_not_panic() {
    let (config, signals) = readers::create_online_job();
    let job = JobSpec::new(Precision::F32, 64, 1000, config, true, false).unwrap();
    let mut trainer = Trainer::new(config, &signals, None).unwrap();
    trainer.run_iteration(&signals, &|| false).unwrap();
    let checkpoint = trainer.to_checkpoint();
    let encode_reply = |precision| {
        with_precision!(precision, T => {
            let dictionary = Dictionary::new(trainer.atoms().cast::<T>().view()).unwrap();
            let rows = signals.view().cast();
            let codes = dictionary.encode(rows.view(), &config.pursuit_config()).unwrap();
            v1::EncodeResponse::from(&codes).encode_to_vec()
        })
    };
    let messages = [
        v1::JobSpec::from(job).encode_to_vec(),
        encode_reply(Precision::F32),
        encode_reply(Precision::F64),
        checkpoint[..checkpoint.len() - blake3::OUT_LEN].into(),
    ];
    let seeds: Vec<_> =
        (0..).zip(messages).map(|(kind, bytes)| [vec![kind], bytes].concat()).collect();
    assert_mutations_do_not_panic("wire", readers::fuzz_wire_message, &seeds, 4000);
}

#[test]
fn encode_request_mutations_do_not_panic() {
    let mut seeds = Vec::new();
    for precision in [Precision::F32, Precision::F64] {
        for config in [
            PursuitConfig::omp(3),
            PursuitConfig::from_rms(PursuitAlgorithm::Omp, 0.01),
            PursuitConfig::ormp(4).and_then(|base| base.with_rms(0.01)),
            PursuitConfig::lasso(0.1),
        ] {
            let spec = EncodeSpec::new(precision, 4, 6, config.unwrap()).unwrap();
            let mut request = v1::EncodeStart::from(spec).encode_length_delimited_to_vec();
            with_precision!(precision, T => {
                let rows = generate_random_matrix::<T>(9, 4, 0);
                request.extend(bytemuck::cast_slice::<T, u8>(rows.values()));
            });
            seeds.push(request);
        }
    }
    assert_mutations_do_not_panic("coding", readers::fuzz_encode_request, &seeds, 10_000);
}

#[test]
fn compress_request_mutations_do_not_panic() {
    let atoms = QuantizedRows::from_atoms(generate_random_matrix(6, 4, 0).view());
    let mut signals = QuantizedRows::new(4);
    signals.push_rows(generate_random_matrix(12, 4, 1).view(), 0.01);
    let codebook = Codebook::new(&atoms, &[]).unwrap();
    let step = 4.0;
    let trial = TrialConfig { signal_count: signals.row_count(), step, pursuit_step: step };
    let result = BatchCompressor::new(signals.clone()).run_trial::<shared::Error>(
        &codebook,
        trial,
        &mut |_| Ok(()),
        shared::NEVER_CANCELLED,
    );
    let low_band =
        LowBandEncoder::new(vec![generate_random_matrix(6, 5, 2); 2]).encode_planes(0.1).0;
    let seeds = [result.unwrap().stream, low_band].map(|payload| {
        let mut request = vec![48];
        for part in [atoms.as_bytes(), &[], signals.as_bytes()] {
            request.push(part.len() as u8);
            request.extend(part);
        }
        [request, payload].concat()
    });
    assert_mutations_do_not_panic("codec", readers::fuzz_codec, &seeds, 1000);
}
