use shared::linalg::Precision;
use signals::SignalTransform;

use super::hint::{Hint, HintParameter};

/// An error for well-formed inputs that are incompatible with the operation or its options.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum InputError {
    #[error("there is no input")]
    NoInput,
    #[error("the input has no signals")]
    NoSignals,
    #[error("{name} has {signal_count} signals, expected 1 to {}", u32::MAX)]
    SignalCount { name: String, signal_count: usize },
    #[error("a value of magnitude {magnitude:e} is too large for {precision}; rescale the input")]
    ValueTooLarge { magnitude: f64, precision: Precision },
    #[error("the largest magnitude is {magnitude:e}, expected 1e-30 to 1e30; rescale the input")]
    ValueRange { magnitude: f64 },
    #[error("the column names take {size_bytes} bytes, and the limit is {max_bytes}; shorten them")]
    SchemaTooLarge { size_bytes: usize, max_bytes: usize },
    #[error(
        "a sample of {fraction:?} selects {sampled_count} of the {signal_count} signals, and \
         learning needs at least {min_count}"
    )]
    SampleTooSmall { fraction: f64, sampled_count: usize, signal_count: usize, min_count: usize },
    #[error(
        "{column} is so much larger than the others that all rows are nearly parallel; rescale it, \
         or omit it if it is a time or an index"
    )]
    DominantColumn { column: String },
    #[error(
        "the initial atoms are {row_count}×{column_count}, expected K×{signal_length} with one \
         atom per row"
    )]
    InitialAtomShape { row_count: usize, column_count: usize, signal_length: usize },
    #[error("invalid initial atoms: {0}")]
    InitialAtoms(shared::Error),
    #[error(
        "this model cannot reach an rms of {target}: a signal stops at {reached:.3e}; it needs more \
         atoms learned from similar data"
    )]
    CodingRmsUnreachable { target: f64, reached: f64, precision: Precision },
    #[error(
        "{name} cannot be as small as {target} bits per pixel: its header, name and any alpha or \
         color profile take {reached}"
    )]
    BppUnreachable { name: String, target: f64, reached: f64 },
    #[error("{name} cannot reach {target} dB, only {reached:.2}; {}", describe_quality_limit(*has_key))]
    PsnrUnreachable { name: String, target: f64, reached: f64, has_key: bool },
    #[error(
        "{name} cannot reach an rms of {target}, only {reached:.3e}; {}", describe_quality_limit(*has_key)
    )]
    RmsUnreachable { name: String, target: f64, reached: f64, has_key: bool },
    #[error("a PSNR needs a peak value, which only images and audio have")]
    MissingPeak,
    #[error("{name} is a table of rows, which can be encoded but not compressed")]
    NotCompressible { name: String },
    #[error("the samples are of {class_count} class(es), expected 2 to {max_count}")]
    ClassCount { class_count: usize, max_count: usize },
    #[error("an image has 1 or 3 non-empty planes of one shape, got the shapes {shapes:?}")]
    PlaneShapes { shapes: Vec<(usize, usize)> },
    #[error("the model is for {transform}, expected one for pixel patches")]
    NotPatchModel { transform: SignalTransform },
}

fn describe_quality_limit(has_key: bool) -> &'static str {
    if has_key {
        "the model needs more atoms learned from similar data"
    } else {
        "the encrypted file is quantized too coarsely"
    }
}

impl InputError {
    pub(super) fn get_hints(&self) -> &'static [Hint] {
        use HintParameter as P;
        const RAISE_RMS: Hint = Hint("raise", P::Rms);
        const ADD_SPARSITY: Hint = Hint("add", P::Sparsity);
        const LOWER_PSNR: Hint = Hint("lower", P::Psnr);
        const ENCRYPT_AGAIN: Hint = Hint("encrypt it again with a lower", P::Rms);
        match self {
            Self::SampleTooSmall { signal_count, min_count, .. } if min_count > signal_count => {
                &[Hint("use all signals and lower", P::AtomCount)]
            }
            Self::SampleTooSmall { .. } => &[Hint("raise", P::SampleFraction)],
            Self::DominantColumn { .. } => {
                &[Hint("select a text table's signals with", P::Columns)]
            }
            Self::CodingRmsUnreachable { precision: Precision::F32, .. } => {
                &[RAISE_RMS, ADD_SPARSITY, Hint("select f64 with", P::Precision)]
            }
            Self::CodingRmsUnreachable { .. } => &[RAISE_RMS, ADD_SPARSITY],
            Self::BppUnreachable { .. } => &[Hint("raise", P::Bpp)],
            Self::PsnrUnreachable { has_key: true, .. } => &[LOWER_PSNR],
            Self::PsnrUnreachable { .. } => &[LOWER_PSNR, ENCRYPT_AGAIN],
            Self::RmsUnreachable { has_key: true, .. } => &[RAISE_RMS],
            Self::RmsUnreachable { .. } => &[RAISE_RMS, ENCRYPT_AGAIN],
            Self::MissingPeak => &[Hint("use", P::Rms)],
            Self::NotCompressible { .. } => &[Hint(
                "to compress its columns as a waveform, learn the model with",
                P::FrameLength,
            )],
            _ => &[],
        }
    }
}
