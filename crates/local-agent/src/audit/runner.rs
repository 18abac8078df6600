//! The audit's entry point: records the server's view, runs the attacks, and writes the report.

use std::path::{Path, PathBuf};

use shared::linalg::Precision;
use signals::{Dataset, Input, SignalTransform, align_columns};

use super::error::AuditError;
use super::metrics::SignalKind;
use super::patches::AttackPlan;
use super::progress::ProgressTracker;
use super::report::AuditReport;
use super::results::AttackResults;
use super::server_view::{CipherSource, ServerViewRecorder, VIEW_FILE_NAME};
use super::{records, verdict};
use crate::Result;
use crate::backend::remote::encryption::{partition_inputs, select_precision};
use crate::classification::{Classifier, MAX_PROJECTED_ROWS};
use crate::crypto::Key;
use crate::model::Model;
use crate::progress::Observer;
use crate::storage::container::WriterWithPath;
use crate::storage::{Destination, OutputKind};

/// The operation whose upload is audited.
#[derive(Clone, Copy)]
pub enum AuditTarget<'a> {
    /// The upload of the `learn` command.
    Learn {
        /// The key from which the new model's cipher is derived.
        key: &'a Key,
        /// The training inputs.
        inputs: &'a [Input<'a>],
        /// The side length of an image patch, in pixels.
        patch_size: usize,
        /// The waveform frame length in samples, or `None` to use the default frame length.
        frame_length: Option<usize>,
    },
    /// The upload of the `encode` command. With an image compression model, this target is
    /// equivalent to [`Self::Compress`].
    Encode {
        /// The model whose cipher and transform encrypt `inputs`.
        model: &'a Model,
        /// The inputs to encode. The rows of all inputs are shuffled together in one request.
        inputs: &'a [Input<'a>],
    },
    /// The upload of the `encrypt` and `compress` commands.
    Compress {
        /// The model whose cipher and transform encrypt `inputs`.
        model: &'a Model,
        /// The inputs to compress. The rows of each input are shuffled in a separate request.
        inputs: &'a [Input<'a>],
    },
    /// The upload of the `classify predict` command.
    Classify {
        /// The classifier whose projection and cipher encrypt `samples`.
        classifier: &'a Classifier,
        /// The samples to classify.
        samples: &'a [Dataset],
    },
}

/// Audits `target` locally, without contacting a server.
///
/// Writes `view.npy`, which holds the rows that the server would receive, and `report.html` with its
/// images into the directory `output`. The images contain plaintext.
pub fn audit(
    target: AuditTarget,
    output: impl Into<Destination>,
    observer: &dyn Observer,
) -> Result<AuditReport> {
    let output = output.into().protect_paths(target.collect_input_paths());
    let view_path = output.path().join(VIEW_FILE_NAME);
    let is_cancelled = || observer.is_cancelled();
    let progress = ProgressTracker::new(observer, &is_cancelled);
    output.write_directory(OutputKind::Report { marker_name: VIEW_FILE_NAME }, |directory| {
        let (scope, results) = directory.write_file(VIEW_FILE_NAME.as_ref(), |file| {
            target.run_attacks((file, &view_path), &progress)
        })?;
        let AuditedSignalSummary { signal_kind, signal_count, signal_length, attacked_count } =
            scope;
        let AttackResults { metrics, trials, overlap, figures } = results;
        let [paper_scheme, default_scheme] = metrics;
        let (verdict, summary) = verdict::determine_verdict(signal_kind, &default_scheme, &overlap);
        let mut report = AuditReport {
            signal_kind,
            signal_count,
            signal_length,
            attacked_count,
            paper_scheme,
            default_scheme,
            trials,
            overlap,
            verdict,
            summary,
            files: vec![view_path.clone()],
        };
        report.files.extend(figures.into_artifacts(&report).write_files(directory)?);
        Ok(report)
    })
}

struct AuditedSignalSummary {
    signal_kind: SignalKind,
    signal_count: usize,
    signal_length: usize,
    attacked_count: usize,
}

impl<'a> AuditTarget<'a> {
    fn collect_input_paths(self) -> Vec<&'a Path> {
        match self {
            Self::Learn { inputs, .. }
            | Self::Encode { inputs, .. }
            | Self::Compress { inputs, .. } => inputs.iter().filter_map(Input::path).collect(),
            Self::Classify { samples, .. } => {
                samples.iter().flat_map(|set| &set.files).map(PathBuf::as_path).collect()
            }
        }
    }

    fn run_attacks(
        self,
        output: WriterWithPath,
        progress: &ProgressTracker,
    ) -> Result<(AuditedSignalSummary, AttackResults)> {
        match self {
            Self::Learn { key, inputs, patch_size, frame_length } => {
                let inputs = &align_columns(inputs, frame_length)?.0;
                let first_input = inputs.first().ok_or(AuditError::NoInputs)?;
                let transform = first_input.select_transform(patch_size, frame_length)?;
                let cipher = CipherSource::NewFromKey(key);
                audit_inputs(inputs, transform, cipher, true, output, progress)
            }
            Self::Encode { model, inputs } | Self::Compress { model, inputs } => {
                let inputs = &model.match_columns(inputs)?;
                let transform = model.transform();
                let shuffle_together =
                    matches!(self, Self::Encode { .. }) && transform != SignalTransform::Wavelet;
                let cipher = CipherSource::Model(&model.0.cipher);
                audit_inputs(inputs, transform, cipher, shuffle_together, output, progress)
            }
            Self::Classify { classifier, samples } => {
                audit_classifier_samples(classifier, samples, output, progress)
            }
        }
    }
}

fn audit_inputs(
    inputs: &[Input],
    transform: SignalTransform,
    cipher: CipherSource,
    shuffle_together: bool,
    output: WriterWithPath,
    progress: &ProgressTracker,
) -> Result<(AuditedSignalSummary, AttackResults)> {
    let cancellation = progress.cancellation;
    let precision = select_precision(inputs);
    let signal_length = transform.get_signal_length();
    let signal_count = partition_inputs(inputs, transform, precision)?.row_count();
    let signal_kind = match transform {
        SignalTransform::Patches { .. } | SignalTransform::OrientedPatches { .. } => {
            SignalKind::Patches
        }
        SignalTransform::Wavelet => SignalKind::WaveletPatches,
        SignalTransform::Frames { .. } => SignalKind::Frames,
        SignalTransform::Rows { .. } => SignalKind::Rows,
    };
    let plan = (signal_kind != SignalKind::Rows)
        .then(|| AttackPlan::new(inputs, transform, shuffle_together, cancellation))
        .transpose()?;
    let row_indices = match &plan {
        Some(plan) => plan.iter_required_rows().collect(),
        None => records::select_row_indices(signal_count, signal_length),
    };
    let mut recorder =
        ServerViewRecorder::new(output, transform, precision, signal_count, &row_indices)?;
    for request in inputs.chunks(if shuffle_together { inputs.len() } else { 1 }) {
        recorder.record_request(request, cipher, cancellation)?;
    }
    let view = recorder.into_view();
    let results = match plan {
        Some(plan) => plan.run_attacks(&view, progress)?,
        None => records::attack_rows(&view, &row_indices, signal_length, progress)?,
    };
    let attacked_count = view.count_rows();
    Ok((AuditedSignalSummary { signal_kind, signal_count, signal_length, attacked_count }, results))
}

fn audit_classifier_samples(
    classifier: &Classifier,
    samples: &[Dataset],
    output: WriterWithPath,
    progress: &ProgressTracker,
) -> Result<(AuditedSignalSummary, AttackResults)> {
    let cancellation = progress.cancellation;
    let transform = classifier.model().transform();
    let cipher = CipherSource::Model(&classifier.model().0.cipher);
    let signal_count = samples.iter().map(|set| set.rows.row_count()).sum();
    if signal_count == 0 {
        return Err(AuditError::NoSamples.into());
    }
    let indices = records::select_row_indices(signal_count, classifier.features().count_features());
    let mut recorder =
        ServerViewRecorder::new(output, transform, Precision::F64, signal_count, &indices)?;
    for rows in samples.iter().map(|set| set.rows.view()) {
        for start in (0..rows.row_count()).step_by(MAX_PROJECTED_ROWS) {
            let block = rows.slice_rows(start..rows.row_count().min(start + MAX_PROJECTED_ROWS));
            let (rows, _) = classifier.secrets.projection.project_samples(block, cancellation)?;
            recorder.record_request(&[Input::from_rows(rows.view())], cipher, cancellation)?;
        }
    }
    let results = records::attack_projections(&recorder.into_view(), &indices, samples, progress)?;
    let signal_kind = SignalKind::Projections;
    let signal_length = transform.get_signal_length();
    let attacked_count = indices.len();
    Ok((AuditedSignalSummary { signal_kind, signal_count, signal_length, attacked_count }, results))
}
