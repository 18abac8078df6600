//! Runs all experiments of the paper, and checks the paper's claims against the results.

use std::sync::Arc;

use serde::Serialize;
use shared::linalg::Precision;
use shared::with_precision;
use signals::Image;

use super::figures;
use super::image_modeling::{ImageTrainingResult, QualityTableColumn, run_image_experiment};
use super::runner::{ExperimentRunner, METHODS};
use super::synthetic::{RecoveryMetrics, SyntheticTrainingResult, run_synthetic_experiment};
use crate::Result;
use crate::experiments::error::ExperimentError;
use crate::learning::LearnOptions;
use crate::progress::Observer;
use crate::storage::ReportArtifacts;

/// The options of the paper's experiments.
#[derive(Clone, Debug)]
pub struct PaperOptions {
    /// The training options of the image experiment. The synthetic experiment uses only the
    /// iteration count, seed and precision, which defaults to f64. K-SVD and MOD both always run,
    /// and Table I shows the results of `learn.settings.method`.
    pub learn: LearnOptions,
    /// The number of synthetic datasets to average over.
    pub trial_count: usize,
}

impl Default for PaperOptions {
    fn default() -> Self {
        Self {
            learn: LearnOptions { sample_fraction: 0.2, ..LearnOptions::default() },
            trial_count: 5,
        }
    }
}

/// The results of the paper's experiments.
#[derive(Clone, Debug, Serialize)]
pub struct PaperReport {
    /// Table I, with one column per tolerance.
    pub table: Vec<QualityTableColumn>,
    /// The PSNR of a constant mid-gray image, in dB, as a baseline.
    #[serde(rename = "flat_grey_psnr")]
    pub flat_gray_psnr: f64,
    /// The image experiment's results for K-SVD and then MOD.
    #[serde(rename = "picture")]
    pub image: Vec<ImageTrainingResult>,
    /// The synthetic experiment's results for K-SVD and then MOD.
    pub synthetic: Vec<SyntheticTrainingResult>,
    /// The result of checking each of the paper's claims against the measurements.
    pub claims: ClaimResults,
}

/// The result of checking each of the paper's claims. A field is true if the claim holds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ClaimResults {
    /// Whether K-SVD has a lower final code error and support distance than MOD on synthetic data.
    pub ksvd_ends_better_than_mod: bool,
    /// Whether K-SVD has a lower code error and support distance than MOD on synthetic data,
    /// averaged over the iterations.
    pub ksvd_converges_faster_than_mod: bool,
    /// Whether K-SVD has a lower `sparsity_ratio` than the overcomplete DCT at every tolerance.
    pub ksvd_sparser_than_dct: bool,
}

impl PaperReport {
    /// Formats Table I as rows of cells. A row with one cell is a section header.
    pub fn format_table_rows(&self) -> Vec<Vec<String>> {
        figures::format_quality_table(&self.table, self.flat_gray_psnr)
    }
}

/// Runs the paper's experiments on the luma of `image`. The keys are derived from the seed for
/// reproducibility. Because the keys are not secret, only the embedded server is used.
pub fn run_paper_experiments(
    image: &Image,
    options: &PaperOptions,
    observer: Arc<dyn Observer>,
) -> Result<(PaperReport, ReportArtifacts)> {
    let PaperOptions { learn, trial_count } = options;
    if !METHODS.contains(&learn.settings.method) {
        return Err(ExperimentError::UnsupportedMethod { method: learn.settings.method }.into());
    }
    for (name, count) in [("trial count", *trial_count), ("iterations", learn.settings.iterations)]
    {
        if count == 0 {
            return Err(ExperimentError::ZeroCount { name }.into());
        }
    }
    let gray = image.to_gray().to_planes().remove(0);
    let gray = Image::from_gray(gray.column_count(), gray.row_count(), gray.values());
    let experiment_count = trial_count.saturating_add(1).saturating_mul(METHODS.len());
    let runner = ExperimentRunner::new(observer, experiment_count)?;
    let mut artifacts = ReportArtifacts::new("table1.csv");
    let (image_results, synthetic) = with_precision!(learn.precision.unwrap_or(Precision::F64), T => {
        let image_results = run_image_experiment::<T>(&runner, &gray, learn)?;
        (image_results, run_synthetic_experiment::<T>(&runner, learn, *trial_count)?)
    });
    figures::add_synthetic_figures(&synthetic, &mut artifacts)?;
    figures::add_image_figures(&gray, &image_results, &mut artifacts)?;

    let is_better = |a: RecoveryMetrics, b: RecoveryMetrics| {
        a.code_error < b.code_error && a.support_distance < b.support_distance
    };
    let [ksvd, mod_curves] = [&synthetic[0], &synthetic[1]];
    let mut point_pairs =
        image_results.methods[0].secure.rate_distortion.iter().zip(&image_results.dct);
    let claims = ClaimResults {
        ksvd_ends_better_than_mod: is_better(ksvd.result.recovery, mod_curves.result.recovery),
        ksvd_converges_faster_than_mod: is_better(
            ksvd.compute_mean_recovery(),
            mod_curves.compute_mean_recovery(),
        ),
        ksvd_sparser_than_dct: point_pairs
            .all(|(ksvd, dct)| ksvd.sparsity_ratio < dct.sparsity_ratio),
    };
    let report = PaperReport {
        image: image_results.methods.iter().map(|method| method.result).collect(),
        synthetic: synthetic.iter().map(|method| method.result).collect(),
        table: image_results.figure_inputs.table,
        flat_gray_psnr: image_results.figure_inputs.flat_gray_psnr,
        claims,
    };
    Ok((report, artifacts))
}
