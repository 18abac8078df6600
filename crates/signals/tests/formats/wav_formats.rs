//! Tests of the WAV container variants and sample formats.

use std::fs;

use shared::linalg::Matrix;
use signals::{DecodedInput, Input, Result, SignalTransform};

use crate::fixtures::wav::*;
use crate::{
    TestDirectory, assert_error_contains, read_layout_and_rows, run_round_trip, split_into_blocks,
};

const FRAME_TRANSFORM: SignalTransform = SignalTransform::Frames { signal_length: 2 };
const SAMPLES: [i64; 6] = [0, 1, -1, 100, -128, 127];

fn read_samples(file: &[u8]) -> Result<Vec<f64>> {
    let directory = TestDirectory::new();
    let input = Input::open(&directory.create_file("in.wav", file))?;
    let reader = input.create_reader(FRAME_TRANSFORM)?;
    let mut rows = Matrix::<f64>::zeros(reader.layout().count_signals(), 2);
    reader.read_rows(0, rows.values_mut())?;
    let DecodedInput::Waveform(waveform) =
        reader.layout().reconstruct_input(split_into_blocks(&rows))?
    else {
        panic!("expected a waveform")
    };
    Ok(waveform.samples.into_values())
}

fn rewrite_file(file: &[u8]) -> Vec<u8> {
    let directory = TestDirectory::new();
    let output = directory.prepare_path("out.wav");
    run_round_trip::<f64>(&directory.create_file("in.wav", file), FRAME_TRANSFORM, &output)
        .unwrap();
    fs::read(output).unwrap()
}

/// Returns the body of a chunk, after checking that the chunks fill the declared RIFF size.
fn find_chunk<'a>(file: &'a [u8], id: &[u8; 4]) -> &'a [u8] {
    let read_size = |bytes: &[u8]| u32::from_le_bytes(bytes[4..8].try_into().unwrap()) as usize;
    assert_eq!(read_size(file) + 8, file.len());
    let mut rest = &file[12..];
    let mut found = None;
    while !rest.is_empty() {
        let size = read_size(rest);
        found = found.or(rest.starts_with(id).then(|| &rest[8..8 + size]));
        rest = &rest[8 + size.next_multiple_of(2)..];
    }
    found.unwrap()
}

fn encode_integers(values: &[i64], sample_bytes: u16, padding_bits: u16) -> Vec<u8> {
    let encode = |value: &i64| (value << padding_bits).to_le_bytes();
    values.iter().flat_map(|value| encode(value).into_iter().take(sample_bytes.into())).collect()
}

#[test]
fn left_aligned_samples_round_trip_at_every_width() {
    for (sample_bytes, bits) in [(2, 16), (3, 24), (4, 24), (4, 16), (4, 32), (5, 40), (8, 48)] {
        let full_scale = 1 << (bits - 1);
        let values = [-full_scale, full_scale - 1, 0, 1, -1, 12_345];
        let data = encode_integers(&values, sample_bytes, 8 * sample_bytes - bits);
        let fmt = build_extensible_fmt_chunk(PCM, 2, sample_bytes, bits, 0x30);
        let file = build_riff(&[fmt.clone(), build_chunk(b"data", &data)]);
        assert_eq!(read_samples(&file).unwrap(), values.map(|value| value as f64), "{bits} bits");
        let (layout, _) = read_layout_and_rows::<f64>(
            &TestDirectory::new().create_file("in.wav", &file),
            FRAME_TRANSFORM,
        );
        assert_eq!(layout.get_full_scale(), Some(full_scale as f64));
        let output = rewrite_file(&file);
        assert_eq!(find_chunk(&output, b"fmt "), &fmt[8..], "the channel mask and valid bits");
        assert_eq!(find_chunk(&output, b"data"), data);
    }
}

#[test]
fn reader_rounds_valid_bits_up_to_whole_bytes() {
    for (sample_bytes, bits) in [(2, 12), (3, 20), (5, 36), (7, 53), (8, 64)] {
        let data = encode_integers(&SAMPLES, sample_bytes, 4);
        let file =
            build_riff(&[build_fmt_chunk(PCM, 1, sample_bytes, bits), build_chunk(b"data", &data)]);
        assert_eq!(read_samples(&file).unwrap(), SAMPLES.map(|value| 16.0 * value as f64));
        assert_eq!(find_chunk(&rewrite_file(&file), b"data"), data);
    }
}

#[test]
fn float64_samples_round_trip_exactly() {
    let values = [0.5, 0.5 + 1.0 / (1_u64 << 40) as f64, -1.0, 3.0];
    let data = build_chunk(b"data", values.map(f64::to_le_bytes).as_flattened());
    for fmt in [build_fmt_chunk(FLOAT, 1, 8, 64), build_extensible_fmt_chunk(FLOAT, 2, 8, 64, 3)] {
        let file = build_riff(&[fmt, data.clone()]);
        assert_eq!(read_samples(&file).unwrap(), values);
        assert_eq!(find_chunk(&rewrite_file(&file), b"data"), &data[8..]);
    }
}

#[test]
fn reader_accepts_every_container_variant() {
    let bytes = encode_integers(&SAMPLES, 2, 0);
    let fmt = build_fmt_chunk(PCM, 2, 2, 16);
    let data = build_chunk(b"data", &bytes);
    let long_fmt = build_chunk(b"fmt ", &[&fmt[8..], &[0, 0]].concat());
    let mut files = vec![
        build_riff(&[fmt.clone(), build_chunk(b"LIST", b"odd"), data.clone()]),
        build_riff(&[fmt.clone(), build_chunk(b"fact", &[0; 8]), data.clone()]),
        build_riff(&[fmt.clone(), data.clone(), build_chunk(b"LIST", &[7; 5000])]),
        build_riff(&[long_fmt, data.clone()]),
        [build_riff(&[fmt.clone(), data.clone()]), b"ID3".repeat(2000)].concat(),
        [build_riff(&[fmt.clone(), data]), vec![0; 5000]].concat(),
        build_rf64(&fmt, &bytes),
    ];
    for size in [0, u32::MAX, 0x7FFF_F000, 0x8000_0000] {
        let chunks = [fmt.clone(), build_sized_chunk(b"data", size, &bytes)];
        files.push(build_sized_chunk(b"RIFF", size, &build_riff(&chunks)[8..]));
        files.push(build_riff(&chunks));
    }
    for (index, file) in files.iter().enumerate() {
        assert_eq!(read_samples(file).unwrap(), SAMPLES.map(|value| value as f64), "file {index}");
    }
}

#[test]
fn writer_pads_odd_sized_data_chunk() {
    let file = build_riff(&[build_fmt_chunk(PCM, 1, 1, 8), build_chunk(b"data", &[0, 128, 255])]);
    assert_eq!(read_samples(&file).unwrap(), [-128.0, 0.0, 127.0]);
    assert_eq!(find_chunk(&rewrite_file(&file), b"data"), [0, 128, 255]);
}

#[test]
fn reader_rejects_unsupported_or_malformed_wav() {
    let with_data = |fmt, data: &[u8]| build_riff(&[fmt, build_chunk(b"data", data)]);
    let fmt = build_fmt_chunk(PCM, 1, 2, 16);
    let with_size = |size| build_riff(&[fmt.clone(), build_sized_chunk(b"data", size, &[1; 8000])]);
    let right_aligned = encode_integers(&SAMPLES, 4, 0);
    let too_precise = encode_integers(&[1_700_000_000_000_000_100, 0], 8, 0);
    let rf64 = build_rf64(&fmt, &[0; 8]);
    for (file, expected) in [
        (with_data(build_fmt_chunk(6, 1, 1, 8), &[0; 4]), "A-law"),
        (with_data(build_extensible_fmt_chunk(7, 1, 1, 8, 4), &[0; 4]), "mu-law"),
        (with_data(build_fmt_chunk(0x11, 1, 256, 4), &[0; 256]), "IMA ADPCM"),
        (with_data(build_fmt_chunk(FLOAT, 1, 2, 16), &[0; 4]), "16-bit float"),
        (with_data(build_fmt_chunk(PCM, 1, 16, 128), &[0; 16]), "128-bit integer"),
        (with_data(build_fmt_chunk(PCM, 2, 1, 16), &[0; 4]), "nBlockAlign is 2, for 2 channels"),
        (with_data(build_fmt_chunk(PCM, 1, 0, 0), &[0; 4]), "0-bit integer"),
        (
            with_data(build_extensible_fmt_chunk(PCM, 1, 4, 24, 0), &right_aligned),
            "not left-aligned",
        ),
        (with_data(build_fmt_chunk(PCM, 1, 8, 64), &too_precise), "f64 cannot hold"),
        (with_size(8002), "truncated: its header declares 8002 bytes of samples and 8000"),
        (with_size(100), "not finalized: its header declares 100 bytes of samples and 8000"),
        (rf64[..rf64.len() - 2].to_vec(), "truncated"),
        (
            build_riff(&[fmt.clone(), build_chunk(b"data", &[]), build_chunk(b"LIST", b"INFO")]),
            "holds no",
        ),
        (build_riff(&[vec![0; 100_000]]), "over 10000 chunks"),
        (b"RIFX\0\0\0\x04WAVE".to_vec(), "big-endian WAV (RIFX)"),
    ] {
        assert_error_contains(read_samples(&file), expected);
    }
}

#[test]
fn reader_accepts_right_aligned_samples_with_non_extensible_header() {
    let values = [-(1 << 23), (1 << 23) - 1, 0, 1, -1, 12_345];
    let build_file =
        |data: &[u8]| build_riff(&[build_fmt_chunk(PCM, 1, 4, 24), build_chunk(b"data", data)]);
    for stored in [values, values.map(|value| value & 0xFF_FFFF)] {
        let file = build_file(&encode_integers(&stored, 4, 0));
        assert_eq!(read_samples(&file).unwrap(), values.map(|value| value as f64));
    }
    assert_error_contains(
        read_samples(&build_file(&encode_integers(&values, 4, 8))),
        "use more bits",
    );
}

#[test]
fn reader_skips_metadata_after_streamed_samples() {
    let data = encode_integers(&SAMPLES, 2, 0);
    for size in [0, u32::MAX, 0x7FFF_FFFF] {
        let file = build_riff(&[
            build_fmt_chunk(PCM, 1, 2, 16),
            build_sized_chunk(b"data", size, &data),
            build_chunk(b"cue ", &[0; 4]),
            build_chunk(b"LIST", b"INFOISFT\x03\0\0\0abc"),
        ]);
        assert_eq!(read_samples(&file).unwrap(), SAMPLES.map(|value| value as f64), "{size}");
    }
}
