//! Defines [`AuditReport`] and formats the report as sentences and tables.

use std::iter::once;
use std::path::PathBuf;

use serde::Serialize;

use super::metrics::{JigsawTrial, LeakageMetrics, OverlapReport, SignalKind, format_percent};
use super::scheme::EncryptionScheme;
use super::verdict::LeakageVerdict;

/// The leakage metrics and the verdict for the audited operation.
#[derive(Clone, Debug, Serialize)]
pub struct AuditReport {
    /// The type of signal in each uploaded row.
    #[serde(rename = "material")]
    pub signal_kind: SignalKind,
    /// The number of rows in `view.npy`.
    #[serde(rename = "signals")]
    pub signal_count: usize,
    /// The number of columns in `view.npy`.
    #[serde(rename = "length")]
    pub signal_length: usize,
    /// The number of rows that were attacked.
    #[serde(rename = "examined")]
    pub attacked_count: usize,
    /// The leakage metrics of the paper's encryption scheme, measured on the puzzle of `trials[0]`
    /// if `trials` is not empty.
    #[serde(rename = "as_printed")]
    pub paper_scheme: LeakageMetrics,
    /// The leakage metrics of the default encryption scheme, measured on the puzzle of `trials[0]`
    /// if `trials` is not empty.
    #[serde(rename = "default")]
    pub default_scheme: LeakageMetrics,
    /// The result of each puzzle under the default scheme, sorted by descending exposure score.
    pub trials: Vec<JigsawTrial>,
    /// The result of the search for overlapping inputs or rows.
    pub overlap: OverlapReport,
    /// The leakage level of the default encryption scheme.
    pub verdict: LeakageVerdict,
    /// The summary sentences of the report. The last sentence states `verdict`.
    pub summary: Vec<String>,
    /// The paths of the files that the audit wrote.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

impl AuditReport {
    /// Returns sentences that state `signal_count`, `signal_length`, `attacked_count` and the
    /// puzzle on which the metrics were measured.
    pub fn describe_scope(&self) -> Vec<String> {
        let Self { signal_count, signal_length, attacked_count, .. } = self;
        let noun = self.signal_kind.get_plural_name();
        let mut sentences = vec![format!(
            "The server would receive {signal_count} {noun} of {signal_length} values, saved as view.npy."
        )];
        if attacked_count < signal_count {
            sentences.push(format!("The audit attacked {attacked_count} of them."));
        }
        if let [worst, _, ..] = &self.trials[..] {
            sentences.push(format!(
                "The measurements are for the most exposed of {} puzzles: {}.",
                self.trials.len(),
                worst.format_label()
            ));
        }
        sentences
    }

    /// Returns a header row, then one row for each applicable measurement under both schemes.
    pub fn build_metrics_table(&self) -> Vec<Vec<String>> {
        let [paper, default] = [&self.paper_scheme, &self.default_scheme].map(format_metrics);
        let rows = paper.into_iter().zip(default).filter_map(|((label, paper), (_, default))| {
            let is_measured = paper.is_some() || default.is_some();
            let [paper, default] = [paper, default].map(|cell| cell.unwrap_or("-".into()));
            is_measured.then(|| vec![label.into(), paper, default])
        });
        let header = [
            "the server has",
            EncryptionScheme::Paper.get_display_name(),
            EncryptionScheme::Default.get_display_name(),
        ];
        once(header.map(String::from).into()).chain(rows).collect()
    }

    pub(super) fn build_trials_table(&self) -> Vec<Vec<String>> {
        let header = ["puzzle, default scheme", "patches", "true neighbors", "largest fragment"];
        let rows = self.trials.iter().map(|trial| {
            vec![
                trial.format_label(),
                trial.jigsaw.patch_count.to_string(),
                format_percent(trial.jigsaw.neighbor_accuracy),
                trial.jigsaw.max_fragment_size.to_string(),
            ]
        });
        once(header.map(String::from).into()).chain(rows).collect()
    }
}

/// Returns a `(label, formatted_value)` pair per metric. The value is `None` if the metric was not
/// measured.
fn format_metrics(metrics: &LeakageMetrics) -> [(&'static str, Option<String>); 12] {
    let to_decimal = |value: Option<f64>| value.map(|value| format!("{value:.2}"));
    let to_percent = |value: Option<f64>| value.map(format_percent);
    let psnr = metrics.thumbnail_psnr.map(|psnr| format!("{psnr:.1} dB"));
    let linear_accuracy = metrics.jigsaw.map(|it| it.linear_neighbor_accuracy);
    let solver_accuracy = metrics.jigsaw.map(|it| it.neighbor_accuracy);
    let fragment_size = metrics.jigsaw.map(|it| it.max_fragment_size.to_string());
    let fragment_fraction = metrics.jigsaw.map(|it| it.max_fragment_fraction);
    [
        ("no key: correlation with the patch means", to_decimal(metrics.brightness_correlation)),
        ("no key: thumbnail PSNR, given the order", psnr),
        ("no key: nearest neighbor has the same class", to_percent(metrics.same_class_fraction)),
        ("no key: cosine to the plaintext, lattice attack", to_decimal(metrics.lattice_cosine)),
        ("similar data: cosine to the plaintext", to_decimal(metrics.similar_data_cosine)),
        ("similar data: true neighbors found", to_percent(metrics.keyless_neighbor_accuracy)),
        ("known inputs: cosine to the plaintext", to_decimal(metrics.known_input_cosine)),
        ("rotation known: cosine to the plaintext", to_decimal(metrics.rotation_known_cosine)),
        ("rotation known: true neighbors, linear matcher", to_percent(linear_accuracy)),
        ("rotation known: true neighbors, jigsaw solver", to_percent(solver_accuracy)),
        ("rotation known: patches in the largest fragment", fragment_size),
        ("rotation known: its fraction of attacked patches", to_percent(fragment_fraction)),
    ]
}
