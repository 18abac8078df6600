//! Tests of image files that the underlying decoders misread, and of formats that have no decoder.

use signals::{Image, Input, discover_inputs};

use crate::fixtures::images::*;
use crate::{TestDirectory, assert_error_contains};

const PIXELS: [u8; 6] = [1, 2, 3, 4, 5, 6];

fn build_expected_image() -> Image {
    Image::from_gray(3, 2, &PIXELS.map(f32::from))
}

#[test]
fn reader_applies_trailing_and_prefixed_exif_orientation() {
    let rotated = [3, 6, 2, 5, 1, 4];
    let directory = TestDirectory::new();
    for exif in [build_exif(6), [b"Exif\0\0", &build_exif(6)[..]].concat()] {
        for file in [build_png(2, 3, &rotated, &exif), build_webp(2, 3, &rotated, &exif)] {
            assert_eq!(Image::from_bytes(&file).unwrap().to_gray(), build_expected_image());
            // `create_reader` fails if the header's dimensions differ from the decoded ones.
            Input::open(&directory.create_file("image", file))
                .unwrap()
                .create_reader(crate::PATCH_TRANSFORM)
                .unwrap();
        }
    }
}

#[test]
fn reader_rejects_tiff_stack_with_single_directory() {
    let stack = PIXELS.repeat(5);
    let imagej = "ImageJ=1.11a\nimages=5\nchannels=5\n";
    for file in [
        build_tiff(3, 2, &[(279, &[6])], imagej, &stack),
        build_tiff(3, 2, &[(279, &[6])], r#"{"shape": [5, 2, 3], "truncated": true}"#, &stack),
        build_tiff(3, 2, &[(32997, &[5])], "", &stack),
        build_tiff(3, 2, &[(33629, &[0; 5])], "", &stack),
    ] {
        assert_error_contains(Image::from_bytes(&file), "TIFF stacks");
    }
    let single = build_tiff(3, 2, &[], "ImageJ=1.11a\nimages=1\n", &PIXELS);
    assert_eq!(Image::from_bytes(&single).unwrap(), build_expected_image());
    let extracted_page = build_tiff(32, 32, &[], imagej, &[7; 1024]);
    assert_eq!(Image::from_bytes(&extracted_page).unwrap(), Image::from_gray(32, 32, &[7.0; 1024]));
}

#[test]
fn reader_rejects_unsupported_tiff_features_by_name() {
    let assert_tags_rejected = |tags: &[(u16, &[u32])], expected| {
        assert_error_contains(Image::from_bytes(&build_tiff(8, 2, tags, "", &[1; 64])), expected);
    };
    assert_tags_rejected(&[(258, &[1]), (266, &[2])], "FillOrder=2");
    assert_tags_rejected(&[(258, &[16]), (339, &[2])], "signed 16-bit TIFF is not supported");
    assert_tags_rejected(&[(258, &[12])], "unsigned 12-bit");
    assert_tags_rejected(&[(258, &[32]), (339, &[3])], "only denoise takes floating-point");
    assert_tags_rejected(&[(259, &[7]), (262, &[6]), (277, &[3])], "JPEG-compressed YCbCr");
    assert_tags_rejected(&[(262, &[3])], "palette");
    assert_tags_rejected(&[(259, &[50000])], "Zstandard");
    assert_tags_rejected(&[(262, &[2]), (277, &[4]), (338, &[0])], "extra channels");
    assert_tags_rejected(&[(273, &[0])], "sparse");
    assert_tags_rejected(&[(50706, &[1])], "camera RAW (DNG)");
}

#[test]
fn reader_rejects_planar_tiff_only_if_tiles_exceed_height() {
    assert_error_contains(Image::from_bytes(&build_planar_tiled_tiff(10)), "planar tiled TIFF");
    let expected = Image::from_rgb(16, 16, [10, 20, 30].repeat(256));
    assert_eq!(Image::from_bytes(&build_planar_tiled_tiff(16)).unwrap(), expected);
}

#[test]
fn reader_rejects_trailing_data_in_pnm() {
    for image in [[b"P5 3 2 255\n", &PIXELS[..]].concat(), b"P2 3 2 255 1 2 3 4 5 6\n".to_vec()] {
        let read_with = |trailer: &[u8]| Image::from_bytes(&[&image, trailer].concat());
        assert_error_contains(read_with(&image), "several images");
        assert_error_contains(read_with(b"7 8 9"), "more pixels follow");
        assert_eq!(read_with(b"\r\n# comment\n").unwrap(), build_expected_image());
    }
}

#[test]
fn reader_rejects_truncated_jpeg_scan() {
    let complete = Image::from_bytes(&build_progressive_jpeg(16)).unwrap();
    assert_eq!(complete, Image::from_gray(16, 16, &[128.0; 256]));
    assert_error_contains(
        Image::from_bytes(&build_progressive_jpeg(256)),
        "truncated or corrupted",
    );
}

#[test]
fn reader_rejects_concatenated_jpegs_but_accepts_preview() {
    let image = build_progressive_jpeg(16);
    assert_error_contains(Image::from_bytes(&image.repeat(2)), "several images");
    let with_preview = [image, build_progressive_jpeg(9)].concat();
    assert_eq!(Image::from_bytes(&with_preview).unwrap().width(), 16);
}

#[test]
fn discovery_rejects_unsupported_image_or_audio_format() {
    let tiff = build_tiff(3, 2, &[], "", &PIXELS);
    let files: [(&str, &[u8], &str); _] = [
        ("a.avif", b"\0\0\0\x1cftypavif\0\0\0\0", "image format AVIF"),
        ("a.jpg", b"\0\0\0\x18ftypheic\0\0\0\0", "image format HEIC"),
        ("a", b"\0\0\0\x18ftypmif1\0\0\0\0", "image format HEIF"),
        ("a", b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        ("a", b"\0\0\0\x0cjP  \r\n\x87\n\0\0\0\x14ftypjp2 ", "JPEG 2000"),
        ("a", b"8BPS\0\x01", "image format PSD"),
        ("a.NEF", &tiff, "NEF (camera RAW)"),
        ("a.tga", b"\0\0\x02\0\0\0", "image format TGA"),
        ("a.wav", b"fLaC\0\0\0\x22", "audio format FLAC"),
        ("a", b"ID3\x04\0\0\0\0\0\0", "audio format MP3"),
        ("a.mp3", b"\xff\xfb\x90\0", "audio format MP3"),
        ("a.ogg", b"OggS\0\x02", "audio format OGG"),
    ];
    for (name, content, expected) in files {
        let directory = TestDirectory::new();
        directory.create_file("readable.tif", &tiff);
        directory.create_file(name, content);
        assert_error_contains(discover_inputs(&[directory.prepare_path("")]), expected);
    }
}

#[test]
fn discovery_does_not_misdetect_other_files_as_images_or_audio() {
    let directory = TestDirectory::new();
    directory.create_file("table.csv", "ID3,MAC \n1,2\n3,4\n");
    directory.create_file("notes", "MAC addresses\n");
    directory.create_file("samples.dat", [0, 0, 1, 0, 2, 0]);
    directory.create_file("logo.svg", "<svg></svg>");
    assert_eq!(discover_inputs(&[directory.prepare_path("")]).unwrap().inputs.len(), 1);
}
