//! The leakage metrics that the audit measures. docs/audit.md defines each metric.

use serde::Serialize;

/// The minimum area of a correctly joined fragment, in pixels, for an `Exposed` verdict.
const MIN_EXPOSED_AREA: f64 = 160.0 * 160.0;
/// The minimum size of a correctly joined fragment, as a fraction of the input's attacked patches,
/// for an `Exposed` verdict.
const MIN_EXPOSED_FRACTION: f64 = 0.25;

/// The type of signal in each row that the server receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SignalKind {
    /// The pixels of an image patch.
    #[serde(rename = "tiles")]
    Patches,
    /// The wavelet detail coefficients of an image patch.
    #[serde(rename = "wavelet_tiles")]
    WaveletPatches,
    /// A frame of a waveform.
    Frames,
    /// A row of an array.
    Rows,
    /// A classifier's projection of a whole sample.
    Projections,
}

impl SignalKind {
    pub(super) fn get_plural_name(self) -> &'static str {
        match self {
            Self::Patches => "patches",
            Self::WaveletPatches => "wavelet patches",
            Self::Frames => "frames",
            Self::Rows => "rows",
            Self::Projections => "projected samples",
        }
    }
}

/// The results of the attacks on one encryption scheme. A field is `None` if the corresponding
/// attack does not apply to the input type.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct LeakageMetrics {
    /// The absolute correlation between the patch means and the first principal component of the
    /// ciphertext, or `None` if no patches or frames were attacked. This attack requires no key.
    pub brightness_correlation: Option<f64>,
    /// The PSNR in dB of the image of estimated patch means at the true patch positions, or `None`
    /// if no image patches were attacked.
    pub thumbnail_psnr: Option<f64>,
    /// The fraction of right-hand neighbors found with the rotation estimated from similar data, or
    /// `None` if no image patches were attacked.
    #[serde(rename = "neighbours_without_key")]
    pub keyless_neighbor_accuracy: Option<f64>,
    /// The fraction of labeled samples whose nearest neighbor in the ciphertext has the same label,
    /// or `None` if fewer than 2 samples are labeled. This attack requires no key.
    #[serde(rename = "same_class")]
    pub same_class_fraction: Option<f64>,
    /// The mean cosine between the true rows and the lattice attack's estimates, or `None` for
    /// wavelet patches, array rows and projections.
    #[serde(rename = "whole_numbers_cosine")]
    pub lattice_cosine: Option<f64>,
    /// The mean cosine between the true rows and the estimates from similar data, or `None` if
    /// fewer than 2 rows were attacked.
    pub similar_data_cosine: Option<f64>,
    /// The mean cosine between the true rows and the estimates from known plaintext, or `None` if
    /// fewer than 2 rows were attacked.
    pub known_input_cosine: Option<f64>,
    /// The mean cosine between the true rows and the rows recovered with the rotation, or `None`
    /// for patches, frames and the default scheme's projections.
    pub rotation_known_cosine: Option<f64>,
    /// The jigsaw solver's accuracy when the attacker knows the rotation, or `None` if no puzzle
    /// has at least 2 patches or frames.
    pub jigsaw: Option<JigsawMetrics>,
}

/// The accuracy of patch reassembly when the attacker knows the rotation.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct JigsawMetrics {
    /// The number of attacked patches or frames with a nonzero ciphertext.
    #[serde(rename = "pieces")]
    pub patch_count: usize,
    /// The fraction of true right-hand neighbors that the linear matcher finds.
    #[serde(rename = "neighbours_simple")]
    pub linear_neighbor_accuracy: f64,
    /// The highest fraction of true right-hand neighbors that the linear matcher, the combined
    /// matchers or the solver finds.
    #[serde(rename = "neighbours")]
    pub neighbor_accuracy: f64,
    /// The number of patches in the largest fragment that has only correct joins.
    #[serde(rename = "largest_fragment")]
    pub max_fragment_size: usize,
    /// The number of pixels or samples in the largest correctly joined fragment.
    #[serde(rename = "largest_area")]
    pub max_fragment_area: usize,
    /// `max_fragment_size` as a fraction of the distinct attacked patches of the fragment's input.
    #[serde(rename = "largest_share")]
    pub max_fragment_fraction: f64,
}

impl JigsawMetrics {
    /// Returns the exposure score, which is at least 1 if the largest fragment reaches
    /// `MIN_EXPOSED_AREA` or `MIN_EXPOSED_FRACTION`.
    pub(super) fn compute_exposure(&self) -> f64 {
        (self.max_fragment_area as f64 / MIN_EXPOSED_AREA)
            .max(self.max_fragment_fraction / MIN_EXPOSED_FRACTION)
    }
}

/// The jigsaw solver's result for one puzzle under the default encryption scheme.
#[derive(Clone, Debug, Serialize)]
pub struct JigsawTrial {
    /// The names of the inputs that the puzzle's patches come from.
    #[serde(rename = "inputs")]
    pub input_names: Vec<String>,
    /// Whether the solver also received the patches of an overlapping input.
    #[serde(rename = "with_second_shot")]
    pub has_overlapping_input: bool,
    /// The jigsaw solver's accuracy on this puzzle.
    #[serde(flatten)]
    pub jigsaw: JigsawMetrics,
}

impl JigsawTrial {
    pub(super) fn format_label(&self) -> String {
        let suffix = match self.input_names.len() {
            1 if self.has_overlapping_input => " with an overlapping input".into(),
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        format!("{}{suffix}", self.input_names[0])
    }
}

/// The result of the search for inputs, or rows of an array, that are shifted copies of each other.
#[derive(Clone, Debug, Default, Serialize)]
pub struct OverlapReport {
    /// The number of inputs or rows that were compared.
    #[serde(rename = "compared")]
    pub compared_count: usize,
    /// The number of overlapping pairs of inputs or rows.
    #[serde(rename = "pairs")]
    pub pair_count: usize,
    /// A description of one overlapping pair, or `None` if no overlap was detected.
    pub example: Option<String>,
    /// The fraction of true neighbors that an attacker finds from the overlap and the rotation, or
    /// `None` if no shifted overlap was attacked.
    #[serde(rename = "chained")]
    pub neighbor_accuracy: Option<f64>,
}

pub(super) fn format_percent(fraction: f64) -> String {
    format!("{:.1} %", 100.0 * fraction)
}
