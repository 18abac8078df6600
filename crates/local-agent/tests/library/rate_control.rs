//! Tests of rate control on small crops, whose error and size are piecewise constant in the
//! quantization step.

use local_agent::signals::{DecodedInput, Image};
use local_agent::{
    Agent, CompressReport, CompressionTarget, Input, LearnOptions, Model, load_sample_image,
};

use crate::{create_fixed_key, crop_sample_image};

/// The left edge, top edge and side length of each crop, in pixels.
const CROPS: [(usize, usize, usize); 6] =
    [(20, 20, 16), (300, 300, 16), (130, 400, 16), (240, 110, 16), (400, 350, 32), (60, 200, 32)];

fn learn_model(agent: &Agent) -> Model {
    let inputs = [Input::from_image(load_sample_image().unwrap())];
    let mut options = LearnOptions::from_compression_preset(&inputs, None).unwrap();
    options.settings.iterations = 1;
    agent.learn(&create_fixed_key(), &inputs, &options).unwrap()
}

fn measure_decoded_rms_error(model: &Model, file: &[u8], original: &Image) -> f64 {
    let Some(DecodedInput::Image(decoded)) = model.decode_bytes(file).unwrap().pop() else {
        panic!("expected one image");
    };
    let [decoded, original] = [&decoded, original].map(|image| image.to_planes().remove(0));
    let errors = decoded.values().iter().zip(original.values()).map(|(a, b)| f64::from(a - b));
    (errors.map(|error| error * error).sum::<f64>() / original.values().len() as f64).sqrt()
}

#[test]
fn rate_control_meets_every_target_looser_than_reachable_target() {
    let agent = Agent::embedded().unwrap();
    let model = learn_model(&agent);
    let crops = CROPS.map(|(left, top, side)| crop_sample_image(left, top, side));
    // Nearly all of a ramp's energy is in the low band.
    let ramp: Vec<f32> = (0..64 * 64).map(|index| (index % 64 + index / 64) as f32).collect();
    for (index, image) in crops.into_iter().chain([Image::from_gray(64, 64, &ramp)]).enumerate() {
        let side = image.width();
        let inputs = [Input::from_image(image.clone())];
        let (encrypted, _) = model.encrypt_bytes(&inputs, Some(1.0)).unwrap();
        for has_key in [true, false] {
            let compress = |target| -> (Vec<u8>, CompressReport) {
                let result = match has_key {
                    true => agent.compress_bytes(&model, &inputs, target),
                    false => agent.compress_encrypted_bytes(model.public(), &encrypted, target),
                };
                result.unwrap_or_else(|error| {
                    panic!("image {index}, has_key {has_key}, {target:?}: {error}")
                })
            };
            compress(CompressionTarget::Psnr(45.0));
            // Every sufficiently large quantization step yields `coarsest`. Targets slightly
            // stricter than its error or size are the worst case for the step search.
            let (_, coarsest) = compress(CompressionTarget::Psnr(1.0));
            for margin in [1.0001, 1.003, 1.02, 1.2] {
                let rms = coarsest.rms / margin;
                for target in [
                    CompressionTarget::Rms(rms),
                    CompressionTarget::Psnr(20.0 * (255.0 / rms).log10()),
                ] {
                    let (file, report) = compress(target);
                    // Keyless compression bounds only the estimated error, `report.rms`.
                    let actual = if has_key {
                        measure_decoded_rms_error(&model, &file, &image)
                    } else {
                        report.rms
                    };
                    assert!(actual <= rms * (1.0 + 1e-9), "{target:?} gave an rms of {actual}");
                }
            }
            for extra_bytes in [1, 3, 5, 9, 14, 22, 35] {
                let max_bytes = coarsest.size_bytes as usize + extra_bytes;
                let (file, _) =
                    compress(CompressionTarget::Bpp(8.0 * max_bytes as f64 / (side * side) as f64));
                assert!(file.len() <= max_bytes, "{} bytes, limit {max_bytes}", file.len());
            }
        }
    }
}
