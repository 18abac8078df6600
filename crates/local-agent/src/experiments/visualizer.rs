//! Renders one image as ciphertext, and as decoded with the correct key or with a different key.

use shared::Cancellation;
use shared::linalg::{Matrix, MatrixRef, Real, metrics};
use shared::pursuit::{Codes, synthesize};
use signals::{DecodedInput, Image, Input, InputLayout};

use super::error::ExperimentError;
use crate::Result;
use crate::backend::remote::encryption::EncryptionPipeline;
use crate::crypto::{Key, ModelCipher};
use crate::model::Model;

pub const MID_GRAY: u8 = 128;

pub struct CiphertextVisualizer<'a, T: Real> {
    model: &'a Model,
    original: &'a Image,
    pipeline: EncryptionPipeline<'a, T>,
    /// A mid-gray image with the dimensions of `original`, from which `flat_layout` takes the patch
    /// means.
    flat_image: Image,
    flat_layout: InputLayout,
    cancellation: &'a dyn Cancellation,
}

impl<'a, T: Real> CiphertextVisualizer<'a, T> {
    /// Creates a visualizer for `original` under the cipher of `model`. `input` must be the `Input`
    /// that was created from `original`.
    pub fn new(
        model: &'a Model,
        original: &'a Image,
        input: &'a [Input<'a>; 1],
        cancellation: &'a dyn Cancellation,
    ) -> Result<Self> {
        let width = original.width();
        let height = original.height();
        let flat_image = match original.count_channels() {
            1 => Image::from_gray(width, height, &vec![MID_GRAY.into(); width * height]),
            _ => Image::from_rgb(width, height, vec![MID_GRAY; 3 * width * height]),
        };
        let flat_input = Input::from_image(flat_image.clone());
        let flat_layout = flat_input.create_reader(model.transform())?.layout().clone();
        let pipeline = EncryptionPipeline::new(input, model.transform(), cancellation)?;
        Ok(Self { model, original, pipeline, flat_image, flat_layout, cancellation })
    }

    /// Returns the rows that the server receives, in arrival order.
    pub fn collect_ciphertext(&mut self) -> Result<Matrix<T>> {
        let mut values = Vec::new();
        for chunk in self.pipeline.encrypt_chunks(&self.model.0.cipher, 1.0, self.cancellation)? {
            values.extend_from_slice(chunk?.1.view().values());
        }
        Ok(Matrix::new(values, self.model.transform().get_signal_length())?)
    }

    /// Renders `rows` as patches whose means are mid-gray.
    pub fn render_centered_patches(&self, rows: Matrix<T>) -> Result<Image> {
        self.cancellation.check_cancelled()?;
        reconstruct_image(&self.flat_layout, rows)
    }

    /// Reconstructs the image from `codes`, `atoms` and the true patch means.
    pub fn decode_image(&self, atoms: MatrixRef<f64>, codes: &Codes<T>) -> Result<Image> {
        self.cancellation.check_cancelled()?;
        let rows = synthesize(atoms.cast().view(), codes);
        reconstruct_image(self.pipeline.collect_layouts()[0], rows)
    }

    /// Decodes `codes` with the rotation, shuffle and signs of `other_key`. Calls `ModelCipher`
    /// directly, because the public API rejects a mismatched key.
    pub fn decode_rows_with_key(&mut self, other_key: &Key, codes: &Codes<T>) -> Result<Matrix<T>> {
        let correct = &self.model.0.cipher;
        let signal_length = self.model.transform().get_signal_length();
        let wrong = ModelCipher::new(other_key, correct.salt().clone(), signal_length);
        let atoms = wrong
            .decrypt_rows(self.model.public().atoms().view(), self.cancellation)?
            .view()
            .cast::<T>();
        let decoded = synthesize(atoms.view(), codes);
        let mut rows = Matrix::zeros(decoded.row_count(), decoded.column_count());
        for partition in 0..self.pipeline.partitioning().partition_count() {
            let range = self.pipeline.partitioning().get_partition_range(partition);
            let digest = self.pipeline.read_partition(partition)?.1;
            let [correct, wrong] = [correct, &wrong]
                .map(|cipher| cipher.derive_shuffle(partition, digest, range.len() as u32));
            for position in 0..range.len() {
                let sign = correct.get_sign::<T>(position) * wrong.get_sign::<T>(position);
                let source = decoded.row(range.start + correct.get_row_index(position));
                let target = rows.row_mut(range.start + wrong.get_row_index(position));
                target.iter_mut().zip(source).for_each(|(target, &source)| *target = sign * source);
            }
        }
        Ok(rows)
    }

    /// Returns the PSNR of `image` against the original, in dB.
    pub fn compute_psnr(&self, image: &Image) -> f64 {
        let mut squared_error = 0.0;
        let mut sample_count = 0;
        for (original, other) in self.original.to_planes().iter().zip(image.to_planes()) {
            let pairs = original.values().iter().zip(other.values());
            squared_error += pairs.map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
            sample_count += original.values().len();
        }
        metrics::compute_psnr(255.0, metrics::compute_rms(squared_error, sample_count as f64))
    }

    /// Returns the PSNR of a constant mid-gray image against the original, in dB, as a baseline.
    pub fn compute_flat_psnr(&self) -> f64 {
        self.compute_psnr(&self.flat_image)
    }
}

fn reconstruct_image<T: Real>(layout: &InputLayout, rows: Matrix<T>) -> Result<Image> {
    match layout.reconstruct_input([Result::<_>::Ok(rows)].into_iter())? {
        DecodedInput::Image(image) => Ok(image),
        _ => Err(ExperimentError::NotImageModel.into()),
    }
}
