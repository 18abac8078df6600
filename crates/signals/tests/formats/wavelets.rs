use signals::{DecodedInput, Image, Input, SignalTransform};

use crate::{generate_random_bytes, read_all_rows, split_into_blocks};

#[test]
fn wavelet_transform_round_trips_any_image_size() {
    for (width, height) in [(1, 1), (8, 16), (9, 10), (45, 31)] {
        let gray: Vec<_> =
            generate_random_bytes(width * height).into_iter().map(f32::from).collect();
        let color = Image::from_rgb(width, height, generate_random_bytes(3 * width * height));
        for image in [Image::from_gray(width, height, &gray), color] {
            let input = Input::from_image(image.clone());
            let reader = input.create_reader(SignalTransform::Wavelet).unwrap();
            let decoded = reader
                .layout()
                .reconstruct_input(split_into_blocks(&read_all_rows::<f32>(&reader)))
                .unwrap();
            assert_eq!(decoded, DecodedInput::Image(image));
        }
    }
}

#[test]
fn wavelet_rows_are_zero_for_constant_image() {
    let input = Input::from_image(Image::from_rgb(20, 12, [255, 254, 3].repeat(240)));
    let rows = read_all_rows::<f32>(&input.create_reader(SignalTransform::Wavelet).unwrap());
    assert_eq!(rows.values(), [0.0; 3 * 6 * 63]);
}

#[test]
fn impulse_energy_concentrates_in_its_patch() {
    let mut pixels = vec![0.0; 40 * 24];
    pixels[12 * 40 + 27] = 255.0;
    let input = Input::from_image(Image::from_gray(40, 24, &pixels));
    let rows = read_all_rows::<f64>(&input.create_reader(SignalTransform::Wavelet).unwrap());
    assert!(shared::linalg::compute_norm(rows.row(5 + 3)) > 0.9 * 255.0);
}
