use image::imageops::{flip_horizontal, invert, rotate90};
use image::{DynamicImage, GrayImage, RgbImage};
use signals::{Image, Input, Orientation, SignalTransform};

use crate::{generate_random_bytes, read_all_rows};

/// Returns the rows of `image`, sorted and sign-normalized. This is the information that a server
/// could recover with the secret rotation.
fn compute_canonical_rows(
    image: impl Into<DynamicImage>,
    transform: SignalTransform,
) -> Vec<Vec<i64>> {
    let image = image.into().into_rgb8();
    let width = image.width() as usize;
    let height = image.height() as usize;
    let input = Input::from_image(Image::from_rgb(width, height, image.into_raw()));
    let normalize_sign = |row: &[f64]| {
        let signed = |sign: f64| row.iter().map(|x| (sign * 1e3 * x).round() as i64).collect();
        Vec::max(signed(1.0), signed(-1.0))
    };
    let mut rows: Vec<_> = read_all_rows(&input.create_reader(transform).unwrap())
        .iter_rows()
        .map(normalize_sign)
        .collect();
    rows.sort();
    rows
}

#[test]
fn rows_are_invariant_to_rotation_reflection_and_negation() {
    let color = RgbImage::from_raw(80, 40, generate_random_bytes(80 * 40 * 3)).unwrap();
    // The image consists of bars and corners, whose orientation scores tie exactly.
    let drawing =
        GrayImage::from_fn(80, 40, |x, y| [255 * u8::from(x % 11 < 2 || y % 7 == 0)].into());
    let sparse_dots = generate_random_bytes(400 * 40)
        .into_iter()
        .map(|level| 255 * u8::from(level < 12))
        .collect();
    let sparse_dots = GrayImage::from_raw(400, 40, sparse_dots).unwrap();
    let [drawing, sparse_dots] =
        [drawing, sparse_dots].map(|gray| DynamicImage::from(gray).into_rgb8());
    for image in [color, drawing, sparse_dots] {
        let mut negative = image.clone();
        invert(&mut negative);
        for patch_size in [8, 4] {
            let [oriented, unoriented] = [
                SignalTransform::OrientedPatches { patch_size },
                SignalTransform::Patches { patch_size },
            ];
            let rows = compute_canonical_rows(image.clone(), oriented);
            assert!(rows == compute_canonical_rows(negative.clone(), oriented));
            assert!(
                rows == compute_canonical_rows(flip_horizontal(&image), oriented),
                "patch size {patch_size}"
            );
            assert!(
                rows == compute_canonical_rows(rotate90(&image), oriented),
                "patch size {patch_size}"
            );
            assert!(
                compute_canonical_rows(image.clone(), unoriented)
                    != compute_canonical_rows(rotate90(&image), unoriented)
            );
        }
    }
}

#[test]
fn orientation_bits_select_flips_then_transpose() {
    let input = Input::from_image(Image::from_rgb(45, 30, generate_random_bytes(45 * 30 * 3)));
    let reader = input.create_reader(SignalTransform::OrientedPatches { patch_size: 3 }).unwrap();
    let rows = read_all_rows::<f32>(&reader);
    let unoriented_reader =
        input.create_reader(SignalTransform::Patches { patch_size: 3 }).unwrap();
    for (row, patch) in read_all_rows::<f32>(&unoriented_reader).iter_rows().enumerate() {
        let orientation_bits = reader.layout().get_orientation(row).index();
        let mut lines: Vec<Vec<f32>> = patch.chunks(3).map(Vec::from).collect();
        if orientation_bits & 1 > 0 {
            lines.iter_mut().for_each(|line| line.reverse());
        }
        if orientation_bits & 2 > 0 {
            lines.reverse();
        }
        if orientation_bits & 4 > 0 {
            lines = (0..3).map(|x| lines.iter().map(|line| line[x]).collect()).collect();
        }
        assert_eq!(rows.row(row), lines.concat());
    }
}

#[test]
fn orientations_compose_and_invert() {
    for first in Orientation::ALL {
        assert_eq!(first.compose_orientation(first.to_inverse()), Orientation::IDENTITY);
        for next in Orientation::ALL {
            assert_eq!(
                first.compose_orientation(next).transform_point((1, 2)),
                next.transform_point(first.transform_point((1, 2)))
            );
        }
    }
}
