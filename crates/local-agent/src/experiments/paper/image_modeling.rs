//! Reproduces section V-B of the paper: sparse modeling of an image.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha20Rng;
use serde::Serialize;
use shared::Cancellation;
use shared::learn::{IterationStats, Method, Settings};
use shared::linalg::{Matrix, MatrixRef, Real};
use shared::pursuit::{Codes, Dictionary, PursuitConfig};
use signals::{Image, Input};

use super::runner::{AgreementMetrics, ExperimentRunner, METHODS, derive_experiment_key};
use crate::Result;
use crate::coding::EncodeOptions;
use crate::experiments::visualizer::{CiphertextVisualizer, MID_GRAY};
use crate::learning::LearnOptions;
use crate::learning::dct::build_overcomplete_dct;
use crate::model::Model;

/// The paper's values of ε, interpreted as the RMS error per pixel at which pursuit stops.
pub const TOLERANCES: [f64; 5] = [3.0, 5.0, 7.0, 10.0, 15.0];

/// One column of Table I. PSNRs are in dB.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct QualityTableColumn {
    /// The RMS error tolerance per pixel.
    pub epsilon: f64,
    /// The paper's S̄: the mean number of atoms per patch, divided by the number of pixels per
    /// patch.
    pub sparsity_ratio: f64,
    /// The PSNR of the image decoded with the correct key, in dB.
    pub psnr: f64,
    /// The PSNR of the image decoded with a different key and without the patch means, in dB.
    pub wrong_key_psnr: f64,
    /// The PSNR of the image decoded with a different key and randomly permuted patch means, in dB.
    pub wrong_key_with_means_psnr: f64,
}

/// The result of training on the image's ciphertext with one dictionary update method.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ImageTrainingResult {
    /// The dictionary update method.
    pub method: Method,
    /// The RMS error per pixel on the training patches after the last iteration.
    pub training_rms: f64,
    /// The differences in atoms and supports between training on ciphertext and on plaintext.
    #[serde(flatten)]
    pub agreement: AgreementMetrics,
}

#[derive(Clone, Copy)]
pub struct RateDistortionPoint {
    pub sparsity_ratio: f64,
    pub psnr: f64,
}

pub struct TrainingRun {
    pub history: Vec<IterationStats>,
    /// The rate-distortion curve, with one point for each of [`TOLERANCES`].
    pub rate_distortion: Vec<RateDistortionPoint>,
}

pub struct PairedTrainingRuns {
    pub result: ImageTrainingResult,
    pub secure: TrainingRun,
    pub plain: TrainingRun,
}

/// The model, measurements and images for Table I and Figures 6, 7 and 9, computed with the method
/// in `LearnOptions::settings`.
pub struct ImageFigureInputs {
    pub model: Model,
    pub table: Vec<QualityTableColumn>,
    pub flat_gray_psnr: f64,
    pub ciphertext: Matrix<f64>,
    pub ciphertext_image: Image,
    /// The images decoded at `TOLERANCES[0]`: with the correct key, with a different key, and with
    /// a different key and the shuffled means.
    pub decoded: Vec<Image>,
}

pub struct ImageExperimentResults {
    /// The ciphertext and plaintext runs of each method, in the order of [`METHODS`].
    pub methods: [PairedTrainingRuns; 2],
    pub dct: Vec<RateDistortionPoint>,
    pub figure_inputs: ImageFigureInputs,
}

/// The inputs of the image experiment: an image, its patches and the training options.
struct ImageExperiment<'a, T> {
    image: &'a Image,
    input: [Input<'a>; 1],
    patches: Matrix<T>,
    options: LearnOptions,
    cancellation: &'a dyn Cancellation,
}

pub fn run_image_experiment<T: Real>(
    runner: &ExperimentRunner,
    image: &Image,
    options: &LearnOptions,
) -> Result<ImageExperimentResults> {
    let input = [Input::from_image(image.clone())];
    let transform = input[0].select_transform(options.patch_size, None)?.to_unoriented();
    let mut patches =
        Matrix::<T>::zeros(input[0].count_signals(transform)?, transform.get_signal_length());
    input[0].create_reader(transform)?.read_rows(0, patches.values_mut())?;
    let options =
        LearnOptions { precision: Some(T::PRECISION), keep_orientation: true, ..options.clone() };
    let experiment =
        ImageExperiment { image, input, patches, options, cancellation: &runner.agent };

    let (ksvd_runs, ksvd_model) = experiment.run_paired_training(runner, METHODS[0])?;
    let (mod_runs, mod_model) = experiment.run_paired_training(runner, METHODS[1])?;
    let methods = [ksvd_runs, mod_runs];
    let model =
        if experiment.options.settings.method == Method::Ksvd { ksvd_model } else { mod_model };

    // The patches are encoded locally, because uploading the ciphertext of the public DCT
    // dictionary would reveal the rotation.
    let atoms =
        build_overcomplete_dct(experiment.options.patch_size, experiment.options.settings.atoms);
    let codes = experiment.encode_plaintext(atoms.view().cast().view())?;
    let dct = experiment.measure_rate_distortion(&model, atoms.view(), &codes)?;
    Ok(ImageExperimentResults {
        methods,
        dct,
        figure_inputs: experiment.build_figure_inputs(runner, model)?,
    })
}

impl<T: Real> ImageExperiment<'_, T> {
    fn run_paired_training(
        &self,
        runner: &ExperimentRunner,
        method: Method,
    ) -> Result<(PairedTrainingRuns, Model)> {
        let settings = Settings { method, ..self.options.settings };
        let options = LearnOptions { settings, ..self.options.clone() };
        let key = derive_experiment_key("owner", settings.seed);
        let model = runner.agent.learn(&key, &self.input, &options)?;
        let training =
            runner.train_plaintext_dictionary::<T>(&model, &self.input, &options, |_| Ok(()))?;
        let secure_codes = self.encode_ciphertext(runner, &model)?;
        let plain_codes = self.encode_plaintext(training.atoms())?;

        let mut agreement = AgreementMetrics::default();
        agreement
            .record_atom_differences(model.atoms_cancellable(self.cancellation)?, training.atoms());
        secure_codes
            .iter()
            .zip(&plain_codes)
            .for_each(|(a, b)| agreement.record_support_differences(a, b));
        let history = model.training().map_or(Vec::new(), |training| training.history.clone());
        let training_rms = history.last().map_or(f64::NAN, |last| last.rms);
        let secure = TrainingRun {
            history,
            rate_distortion: self.measure_rate_distortion(&model, model.atoms(), &secure_codes)?,
        };
        let rate_distortion =
            self.measure_rate_distortion(&model, training.atoms().cast().view(), &plain_codes)?;
        let plain = TrainingRun { history: training.history().to_vec(), rate_distortion };
        runner.report_experiment_completed();
        let result = ImageTrainingResult { method, training_rms, agreement };
        Ok((PairedTrainingRuns { result, secure, plain }, model))
    }

    /// Returns the encode options for each of [`TOLERANCES`]. `sparsity` is set so that a patch
    /// whose error exceeds `rms` is encoded with minimum error instead of failing the request.
    fn build_encode_options(&self) -> [EncodeOptions; 5] {
        TOLERANCES.map(|rms| EncodeOptions {
            rms: Some(rms),
            sparsity: Some(self.patches.column_count()),
            algorithm: self.options.settings.selection,
            ..EncodeOptions::default()
        })
    }

    fn encode_ciphertext(&self, runner: &ExperimentRunner, model: &Model) -> Result<Vec<Codes<T>>> {
        let options = self.build_encode_options();
        options.iter().map(|options| runner.agent.codes(model, &self.input, options)).collect()
    }

    fn encode_plaintext(&self, atoms: MatrixRef<T>) -> Result<Vec<Codes<T>>> {
        let dictionary = Dictionary::new(atoms)?;
        let encode_patches = |&EncodeOptions { algorithm, sparsity, rms, .. }: &EncodeOptions| {
            let config = PursuitConfig::from_options(algorithm, sparsity, rms, None)?;
            Ok(dictionary.encode_cancellable(self.patches.view(), &config, self.cancellation)?)
        };
        self.build_encode_options().iter().map(encode_patches).collect()
    }

    fn compute_sparsity_ratio(&self, codes: &Codes<T>) -> f64 {
        codes.supports().len() as f64 / self.patches.values().len() as f64
    }

    fn measure_rate_distortion(
        &self,
        model: &Model,
        atoms: MatrixRef<f64>,
        codes: &[Codes<T>],
    ) -> Result<Vec<RateDistortionPoint>> {
        let visualizer =
            CiphertextVisualizer::new(model, self.image, &self.input, self.cancellation)?;
        let measure_point = |codes| {
            let psnr = visualizer.compute_psnr(&visualizer.decode_image(atoms, codes)?);
            Ok(RateDistortionPoint { sparsity_ratio: self.compute_sparsity_ratio(codes), psnr })
        };
        codes.iter().map(measure_point).collect()
    }

    fn build_figure_inputs(
        &self,
        runner: &ExperimentRunner,
        model: Model,
    ) -> Result<ImageFigureInputs> {
        let mut visualizer =
            CiphertextVisualizer::<T>::new(&model, self.image, &self.input, self.cancellation)?;
        let other_key = derive_experiment_key("other", self.options.settings.seed);
        let means = self.compute_shuffled_means();
        let mut table = Vec::new();
        let mut decoded = Vec::new();
        for (epsilon, codes) in TOLERANCES.into_iter().zip(self.encode_ciphertext(runner, &model)?)
        {
            let wrong_rows = visualizer.decode_rows_with_key(&other_key, &codes)?;
            let mut with_means = wrong_rows.clone();
            for (patch, mean) in with_means.iter_rows_mut().zip(&means) {
                let offset = T::from_f64(mean - f64::from(MID_GRAY));
                patch.iter_mut().for_each(|pixel| *pixel += offset);
            }
            let images = [
                visualizer.decode_image(model.atoms(), &codes)?,
                visualizer.render_centered_patches(wrong_rows)?,
                visualizer.render_centered_patches(with_means)?,
            ];
            let [psnr, wrong_key_psnr, wrong_key_with_means_psnr] =
                images.each_ref().map(|image| visualizer.compute_psnr(image));
            let sparsity_ratio = self.compute_sparsity_ratio(&codes);
            table.push(QualityTableColumn {
                epsilon,
                sparsity_ratio,
                psnr,
                wrong_key_psnr,
                wrong_key_with_means_psnr,
            });
            if decoded.is_empty() {
                decoded = images.into();
            }
        }
        let rows = visualizer.collect_ciphertext()?;
        let flat_gray_psnr = visualizer.compute_flat_psnr();
        let ciphertext = rows.view().cast();
        let ciphertext_image = visualizer.render_centered_patches(rows)?;
        Ok(ImageFigureInputs {
            model,
            table,
            flat_gray_psnr,
            ciphertext,
            ciphertext_image,
            decoded,
        })
    }

    /// Returns the patch means in random order.
    fn compute_shuffled_means(&self) -> Vec<f64> {
        let plane = self.image.to_planes().remove(0);
        let patch_size = self.options.patch_size;
        let mut means = Vec::new();
        for band in plane.values().chunks(patch_size * plane.column_count()) {
            for left in (0..plane.column_count()).step_by(patch_size) {
                let rows = band.chunks(plane.column_count());
                let patch = rows.flat_map(|row| row[left..].iter().take(patch_size));
                let sum: f64 = patch.clone().map(|&pixel| f64::from(pixel)).sum();
                means.push(sum / patch.count() as f64);
            }
        }
        means.shuffle(&mut ChaCha20Rng::seed_from_u64(self.options.settings.seed));
        means
    }
}
