use std::fs;
use std::io::Cursor;

use image::codecs::gif::GifEncoder;
use image::codecs::png::PngEncoder;
use image::{ColorType, DynamicImage, Frame, ImageEncoder, Rgba, RgbaImage};
use shared::linalg::Matrix;
use signals::{DecodedInput, Image, Input, SignalTransform, render_atom_grid};
use tiff::encoder::{TiffEncoder, colortype};
use tiff::tags::Tag;

use crate::{
    PATCH_TRANSFORM, TestDirectory, assert_error_contains, generate_random_bytes, parse_npy,
    read_all_rows, read_layout_and_rows, run_round_trip, split_into_blocks, write_file,
};

const COLOR_TYPES: [ColorType; 8] = {
    use ColorType::*;
    [L8, La8, Rgb8, Rgba8, L16, La16, Rgb16, Rgba16]
};

fn encode_png(
    width: u32,
    height: u32,
    color_type: ColorType,
    bytes: &[u8],
    profile: &[u8],
    exif: &[u8],
) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = PngEncoder::new(&mut file);
    encoder.set_icc_profile(profile.to_vec()).unwrap();
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    encoder.write_image(bytes, width, height, color_type.into()).unwrap();
    file
}

fn generate_random_png(width: u32, height: u32, color_type: ColorType, profile: &[u8]) -> Vec<u8> {
    let bytes = generate_random_bytes(
        (width * height) as usize * usize::from(color_type.bytes_per_pixel()),
    );
    encode_png(width, height, color_type, &bytes, profile, &[])
}

fn build_icc_profile(color_space: &[u8; 4]) -> Vec<u8> {
    [&generate_random_bytes(16)[..], color_space, &generate_random_bytes(108)].concat()
}

#[test]
fn every_size_and_color_type_round_trips_exactly() {
    let directory = TestDirectory::new();
    for (width, height) in [(1, 1), (8, 16), (9, 10), (451, 300)] {
        for color_type in COLOR_TYPES {
            for transform in [
                PATCH_TRANSFORM,
                SignalTransform::OrientedPatches { patch_size: 8 },
                SignalTransform::OrientedPatches { patch_size: 5 },
            ] {
                let input_path = directory
                    .create_file("in.png", generate_random_png(width, height, color_type, &[]));
                let output_path = directory.prepare_path("out.PNG");
                run_round_trip::<f32>(&input_path, transform, &output_path).unwrap();
                let same = image::open(&output_path).unwrap() == image::open(&input_path).unwrap();
                assert!(same, "{width}×{height} {color_type:?} as {transform}");
            }
        }
    }
}

#[test]
fn row_equals_patch_minus_mean() {
    let values: Vec<_> = (0..8).map(|value| (value * value) as f32).collect();
    let input = Input::from_image(Image::from_gray(4, 2, &values));
    let rows = read_all_rows::<f64>(
        &input.create_reader(SignalTransform::Patches { patch_size: 2 }).unwrap(),
    );
    assert_eq!(rows.values(), [-10.5, -9.5, 5.5, 14.5, -20.5, -15.5, 11.5, 24.5]);
}

#[test]
fn rows_are_identical_for_8_and_16_bit_images() {
    let directory = TestDirectory::new();
    let samples_8_bit = generate_random_bytes(256);
    let samples_16_bit: Vec<_> = samples_8_bit.iter().flat_map(|&byte| [byte, byte]).collect();
    let samples_8_bit =
        directory.create_file("8.png", encode_png(16, 16, ColorType::L8, &samples_8_bit, &[], &[]));
    let samples_16_bit = directory
        .create_file("16.png", encode_png(16, 16, ColorType::L16, &samples_16_bit, &[], &[]));
    let (layout, rows) = read_layout_and_rows::<f32>(&samples_16_bit, PATCH_TRANSFORM);
    assert_eq!(rows, read_layout_and_rows(&samples_8_bit, PATCH_TRANSFORM).1);
    assert_eq!((layout.get_sample_scale(), layout.get_full_scale()), (257.0, Some(65535.0)));
}

#[test]
fn constant_image_produces_zero_rows() {
    let white = encode_png(9, 10, ColorType::Rgb8, &[255; 270], &[], &[]);
    let image = Image::from_bytes(&white).unwrap();
    let input = Input::from_image(image.clone());
    let reader = input.create_reader(SignalTransform::Patches { patch_size: 7 }).unwrap();
    let rows = read_all_rows::<f32>(&reader);
    assert!(rows.values().iter().all(|&value| value == 0.0));
    assert_eq!(
        reader.layout().reconstruct_input(split_into_blocks(&rows)).unwrap(),
        DecodedInput::Image(image)
    );
}

#[test]
fn edge_patch_error_bound_applies_to_unpadded_pixels() {
    let input = Input::from_image(Image::from_gray(1, 1, &[100.0]));
    let reader = input.create_reader(PATCH_TRANSFORM).unwrap();
    // The patch has an RMS error of 3, concentrated in its only non-padding pixel.
    let rows = Matrix::from_fn(1, 64, |_, column| if column == 0 { 24.0 } else { 0.0 });
    let decoded = reader.layout().reconstruct_input(split_into_blocks(&rows)).unwrap();
    assert_eq!(reader.measure_mse(&decoded).unwrap(), 9.0);
}

#[test]
fn reader_applies_every_exif_orientation() {
    // The stored pixels of the 3×2 image 1 2 3 / 4 5 6 for each EXIF orientation.
    let stored: [[u8; 6]; 8] = [
        [1, 2, 3, 4, 5, 6],
        [3, 2, 1, 6, 5, 4],
        [6, 5, 4, 3, 2, 1],
        [4, 5, 6, 1, 2, 3],
        [1, 4, 2, 5, 3, 6],
        [3, 6, 2, 5, 1, 4],
        [6, 3, 5, 2, 4, 1],
        [4, 1, 5, 2, 6, 3],
    ];
    let directory = TestDirectory::new();
    for (orientation, pixels) in (1..).zip(stored) {
        let entry = [0x12, 1, 3, 0, 1, 0, 0, 0, orientation, 0, 0, 0];
        let exif = [b"II*\0\x08\0\0\0\x01\0", &entry[..], &[0; 4]].concat();
        let (width, height) = if orientation > 4 { (2, 3) } else { (3, 2) };
        let input_path = directory
            .create_file("in.png", encode_png(width, height, ColorType::L8, &pixels, &[], &exif));
        let (layout, rows) =
            read_layout_and_rows::<f32>(&input_path, SignalTransform::Patches { patch_size: 2 });
        let expected = Image::from_gray(3, 2, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        assert_eq!(
            layout.reconstruct_input(split_into_blocks(&rows)).unwrap(),
            DecodedInput::Image(expected),
            "{orientation}"
        );
    }
}

#[test]
fn output_format_is_lossless_or_rejected() {
    let directory = TestDirectory::new();
    let mut written_count = 0;
    for color_type in COLOR_TYPES {
        for profile in
            [vec![], build_icc_profile(if color_type.has_color() { b"RGB " } else { b"GRAY" })]
        {
            let input_path =
                directory.create_file("in.png", generate_random_png(9, 10, color_type, &profile));
            let original = image::open(&input_path).unwrap();
            for extension in ["png", "tif", "webp", "bmp", "pgm", "ppm", "pnm"] {
                let output_path = directory
                    .prepare_path(&format!("{color_type:?}-{}.{extension}", profile.len()));
                if let Err(error) =
                    run_round_trip::<f32>(&input_path, PATCH_TRANSFORM, &output_path)
                {
                    assert_error_contains::<()>(Err(error), "cannot hold");
                    assert!(!output_path.exists());
                    continue;
                }
                written_count += 1;
                assert!(
                    image::open(&output_path).unwrap().to_rgba16() == original.to_rgba16(),
                    "{output_path:?}"
                );
                if !profile.is_empty() {
                    assert!(
                        Image::open(&output_path).unwrap() == Image::open(&input_path).unwrap(),
                        "{output_path:?}"
                    );
                    let stored = postcard::to_vec(
                        &read_layout_and_rows::<f32>(&output_path, PATCH_TRANSFORM).0,
                    )
                    .unwrap();
                    assert!(stored.windows(128).any(|bytes| bytes == profile), "{output_path:?}");
                }
            }
        }
    }
    assert_eq!(
        written_count,
        16 + 12 + 6 + 3 + 2 + 1 + 3,
        "the number of lossless combinations per extension"
    );
}

#[test]
fn writer_rejects_incompatible_format_before_reading_rows() {
    let directory = TestDirectory::new();
    let input_path =
        directory.create_file("in.png", generate_random_png(9, 10, ColorType::Rgba8, &[]));
    let (layout, _) = read_layout_and_rows::<f32>(&input_path, PATCH_TRANSFORM);
    for (name, expected_message) in
        [("a.jpg", "its alpha"), ("a.csv", "is an image"), ("a", "is an image")]
    {
        let unreachable_blocks = std::iter::from_fn(|| unreachable!());
        assert_error_contains(
            write_file(&directory.prepare_path(name), |file| {
                layout.write_file::<f32, _>(unreachable_blocks, file)
            }),
            expected_message,
        );
    }
}

#[test]
fn npy_output_is_not_rounded() {
    let directory = TestDirectory::new();
    let input_path = directory.create_file(
        "in.png",
        encode_png(2, 2, ColorType::La8, &[255, 7, 255, 8, 255, 9, 255, 0], &[], &[]),
    );
    let (layout, _) =
        read_layout_and_rows::<f32>(&input_path, SignalTransform::Patches { patch_size: 2 });
    let rows = Matrix::new(vec![0.25f32, -0.25, 0.0, 0.0], 4).unwrap();
    write_file(&directory.prepare_path("out.npy"), |file| {
        layout.write_file(split_into_blocks(&rows), file)
    })
    .unwrap();
    let expected = vec![255.25f32, 7.0, 254.75, 8.0, 255.0, 9.0, 255.0, 0.0];
    assert_eq!(
        parse_npy(&fs::read(directory.prepare_path("out.npy")).unwrap()),
        (vec![2, 2, 2], expected)
    );
}

#[test]
fn layout_and_planes_preserve_alpha_and_icc_profile() {
    for color_type in COLOR_TYPES {
        let image =
            Image::from_bytes(&generate_random_png(9, 10, color_type, &build_icc_profile(b"RGB ")))
                .unwrap();
        let input = Input::from_image(image.clone());
        let reader = input.create_reader(PATCH_TRANSFORM).unwrap();
        let layout: signals::InputLayout =
            postcard::from_bytes(&postcard::to_vec(reader.layout()).unwrap()).unwrap();
        let decoded = layout.reconstruct_input(split_into_blocks(&read_all_rows::<f32>(&reader)));
        assert_eq!(decoded.unwrap(), DecodedInput::Image(image.clone()));
        assert_eq!(image.with_planes(&image.to_planes()), image);
    }
}

#[test]
fn gray_conversion_computes_luma_and_preserves_alpha() {
    let color = encode_png(2, 1, ColorType::Rgba8, &[255, 0, 0, 9, 0, 255, 0, 200], &[], &[]);
    let gray = encode_png(2, 1, ColorType::La8, &[76, 9, 150, 200], &[], &[]);
    assert_eq!(Image::from_bytes(&color).unwrap().to_gray(), Image::from_bytes(&gray).unwrap());
}

fn encode_gif(frame_count: usize) -> Vec<u8> {
    let mut file = Vec::new();
    let frame = Frame::new(RgbaImage::from_pixel(9, 10, Rgba([10, 20, 30, 255])));
    GifEncoder::new(&mut file).encode_frames(vec![frame; frame_count]).unwrap();
    file
}

#[test]
fn palette_image_expands_to_rgb() {
    let directory = TestDirectory::new();
    let input_path = directory.create_file("in.gif", encode_gif(1));
    let output_path = directory.prepare_path("out.png");
    run_round_trip::<f32>(&input_path, PATCH_TRANSFORM, &output_path).unwrap();
    assert_eq!(image::open(output_path).unwrap().as_bytes(), [10, 20, 30].repeat(90));
}

fn encode_tiff(fill: impl FnOnce(&mut TiffEncoder<&mut Cursor<Vec<u8>>>)) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    fill(&mut TiffEncoder::new(&mut file).unwrap());
    file.into_inner()
}

#[test]
fn cmyk_converts_to_rgb_and_discards_icc_profile() {
    let file = encode_tiff(|encoder| {
        let mut page = encoder.new_image::<colortype::CMYK8>(2, 1).unwrap();
        page.encoder().write_tag(Tag::IccProfile, &build_icc_profile(b"CMYK")[..]).unwrap();
        page.write_data(&[255, 0, 0, 0, 0, 0, 0, 255]).unwrap();
    });
    let expected = encode_png(2, 1, ColorType::Rgb8, &[0, 255, 255, 0, 0, 0], &[], &[]);
    assert_eq!(Image::from_bytes(&file).unwrap(), Image::from_bytes(&expected).unwrap());
}

#[test]
fn premultiplied_alpha_converts_to_straight_alpha() {
    let file = encode_tiff(|encoder| {
        let mut page = encoder.new_image::<colortype::RGBA8>(1, 1).unwrap();
        page.encoder().write_tag(Tag::ExtraSamples, &[1u16][..]).unwrap();
        page.write_data(&[51, 10, 0, 51]).unwrap();
    });
    let expected = encode_png(1, 1, ColorType::Rgba8, &[255, 50, 0, 51], &[], &[]);
    assert_eq!(Image::from_bytes(&file).unwrap(), Image::from_bytes(&expected).unwrap());
}

#[test]
fn reader_rejects_multipage_and_animated_images_but_accepts_thumbnail() {
    let build_two_page_tiff = |subfile_type: u32| {
        encode_tiff(|encoder| {
            encoder.write_image::<colortype::Gray8>(2, 1, &[5, 6]).unwrap();
            let mut second = encoder.new_image::<colortype::Gray8>(1, 1).unwrap();
            second.encoder().write_tag(Tag::NewSubfileType, subfile_type).unwrap();
            second.write_data(&[7]).unwrap();
        })
    };
    let directory = TestDirectory::new();
    assert_error_contains(
        Input::open(&directory.create_file("a.tif", build_two_page_tiff(0))),
        "pages are not supported",
    );
    assert_error_contains(
        Input::open(&directory.create_file("a.gif", encode_gif(2))),
        "animations are not supported",
    );
    assert_eq!(
        Image::from_bytes(&build_two_page_tiff(1)).unwrap(),
        Image::from_gray(2, 1, &[5.0, 6.0])
    );
}

#[test]
fn open_rejects_dimensions_exceeding_pixel_limit() {
    let directory = TestDirectory::new();
    let file = directory.create_file("huge.pgm", "P5 100000 100000 255\n");
    assert_error_contains(Input::open(&file), "100000×100000, and the limit is 268 million pixels");
}

#[test]
fn open_rejects_truncated_file_in_every_format() {
    let directory = TestDirectory::new();
    let image = DynamicImage::ImageRgb8(
        image::RgbImage::from_raw(64, 64, generate_random_bytes(64 * 64 * 3)).unwrap(),
    );
    for extension in ["png", "jpg", "tif", "bmp", "ppm", "gif", "webp"] {
        let path = directory.prepare_path(&format!("a.{extension}"));
        image.save(&path).unwrap();
        assert_eq!(Image::open(&path).unwrap().width(), 64);
        let bytes = fs::read(&path).unwrap();
        for length in [0, 9, bytes.len() / 2, bytes.len() * 9 / 10] {
            fs::write(&path, &bytes[..length]).unwrap();
            assert_error_contains(Image::open(&path), &format!("a.{extension}: "));
        }
    }
}

#[test]
fn atom_grid_renders_each_atom_at_full_contrast() {
    let atoms = Matrix::new(vec![0.5, -0.5, 0.0, 0.25], 4).unwrap();
    let patch_grid = render_atom_grid(atoms.view(), SignalTransform::Patches { patch_size: 2 })
        .to_planes()
        .remove(0);
    let corners = [(2, 2), (2, 33), (33, 2), (33, 33)].map(|(y, x)| patch_grid.row(y)[x]);
    assert_eq!(corners, [255.0, 0.0, 128.0, 191.0]);
    let trace = render_atom_grid(atoms.view(), SignalTransform::Rows { signal_length: 4 })
        .to_planes()
        .remove(0);
    assert_eq!([trace.row(5)[2], trace.row(47)[2], trace.row(47)[34]], [0.0, 255.0, 0.0]);
}
