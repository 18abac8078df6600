//! Tests of the readers on small files that declare oversized dimensions, under `RLIMIT_AS`.

#![cfg(target_os = "linux")]

#[path = "../../../signals/tests/fixtures/mod.rs"]
mod fixtures;

use fixtures::images::*;
use fixtures::wav::{PCM, build_chunk, build_fmt_chunk, build_riff, build_sized_chunk};

use crate::harness::{TestEnvironment, wrap_in_shell};

const SIDE_LENGTH: u16 = 16_000;
/// Address space limit, in KiB: less than one byte per pixel of a `SIDE_LENGTH`² image.
const MAX_ADDRESS_SPACE_KIB: u32 = 240_000;

/// Asserts that each of `commands`, run on `content` under `MAX_ADDRESS_SPACE_KIB`, fails with a
/// one-line error that contains `expected`.
#[track_caller]
fn assert_fails_under_rlimit(
    env: &TestEnvironment,
    commands: &[&str],
    content: &[u8],
    expected: &str,
) {
    env.write_file("input", content);
    for command in commands {
        let agent = env.build_agent_command(command);
        // `timeout` stops a reader that hangs.
        let prelude = format!("ulimit -v {MAX_ADDRESS_SPACE_KIB}; set -- timeout 60 \"$@\"");
        // Each thread reserves address space for a stack and a malloc arena.
        let variables = ["RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS", "MALLOC_ARENA_MAX"]
            .map(|name| (name, "1"));
        let output = wrap_in_shell(&agent, &prelude).envs(variables).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{command}: {stderr}");
        assert!(stderr.lines().count() == 1 && stderr.contains(expected), "{command}: {stderr}");
    }
}

const LEARN_COMMAND: &str = "learn input -o model";
const DENOISE_COMMAND: &str = "denoise input -o output.npy";

#[test]
fn reader_rejects_pixel_count_exceeding_file_capacity() {
    let env = TestEnvironment::with_key();
    let side = u32::from(SIDE_LENGTH);
    let lossless_header = ((side - 1) << 14 | (side - 1)).to_le_bytes();
    let lossless_frame = build_chunk(b"VP8L", &[&[0x2F], &lossless_header[..], &[0; 8]].concat());
    for file in [
        build_gif(SIDE_LENGTH, 1),
        build_gif(SIDE_LENGTH, SIDE_LENGTH),
        build_progressive_jpeg(SIDE_LENGTH),
        build_png(side, side, &[0; 8], &[]),
        build_png(side * side, 1, &[0; 8], &[]),
        build_bmp(side, &[0; 8]),
        build_tiff(side, side, &[], "", &[0; 8]),
        build_tiff(side, side, &[(259, &[8])], "", &[0; 8]),
        build_webp_container(side, side, &[lossless_frame]),
        format!("P6 {side} {side} 255\n").into_bytes(),
    ] {
        assert_fails_under_rlimit(
            &env,
            &[LEARN_COMMAND, DENOISE_COMMAND],
            &file,
            "too many for a file of",
        );
    }
    let floats = build_tiff(side, side, &[(258, &[32]), (339, &[3])], "", &[0; 8]);
    assert_fails_under_rlimit(&env, &[DENOISE_COMMAND], &floats, "too many for a file of");
}

#[test]
fn reader_rejects_oversized_frame_or_chunk_in_small_image() {
    let env = TestEnvironment::with_key();
    let lossy_header =
        [&b"\x10\0\0\x9D\x01\x2A"[..], &SIDE_LENGTH.to_le_bytes().repeat(2)].concat();
    let lossy_frame = build_chunk(b"VP8 ", &lossy_header);
    let mut huge_exif = build_webp(1, 1, &[0], &[]);
    *huge_exif.last_mut().unwrap() = 0x7F;
    for (file, expected) in [
        (build_gif(1, SIDE_LENGTH), "outside its 1×1 screen"),
        (build_webp_container(1, 1, &[lossy_frame]), "unlike its canvas"),
        (huge_exif, "a WebP chunk ends at byte"),
        (
            build_tiff(8, 8, &[(259, &[7])], "", &build_progressive_jpeg(SIDE_LENGTH)),
            "JPEG of 16000×16000",
        ),
    ] {
        assert_fails_under_rlimit(&env, &[LEARN_COMMAND, DENOISE_COMMAND], &file, expected);
    }
}

#[test]
fn reader_rejects_oversized_npy_and_wav_lengths() {
    let env = TestEnvironment::with_key();
    let array = fixtures::build_npy("<f8", "(16000, 16000)", &[0; 8]);
    assert_fails_under_rlimit(&env, &[LEARN_COMMAND, DENOISE_COMMAND], &array, "truncated");
    let long_header = b"\x93NUMPY\x02\0\xFF\xFF\xFF\xFF{";
    assert_fails_under_rlimit(
        &env,
        &[LEARN_COMMAND, DENOISE_COMMAND],
        long_header,
        "header is corrupted",
    );
    for id in [b"data", b"LIST"] {
        let chunks =
            [build_fmt_chunk(PCM, 1, 2, 16), build_sized_chunk(id, 3_000_000_000, &[0; 8])];
        assert_fails_under_rlimit(&env, &[LEARN_COMMAND], &build_riff(&chunks), "truncated");
    }
}

#[test]
fn reader_reports_out_of_memory_for_large_image() {
    let padded = [build_gif(SIDE_LENGTH, 1), vec![0; 100_000]].concat();
    assert_fails_under_rlimit(
        &TestEnvironment::with_key(),
        &[LEARN_COMMAND, DENOISE_COMMAND],
        &padded,
        "out of memory",
    );
}
