/// A parameter that a [`Hint`] refers to. Each front end maps it to its own flag or argument name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HintParameter {
    /// The number of atoms to learn.
    AtomCount,
    /// The compression target in bits per pixel.
    Bpp,
    /// The CA certificate that signs the server's certificate.
    Ca,
    /// The signal columns of a text table.
    Columns,
    /// The flag that allows overwriting an existing file.
    Force,
    /// The length of a waveform's frames.
    FrameLength,
    /// The commands that list and delete jobs.
    JobCommands,
    /// The key file.
    Key,
    /// The label column of a text table.
    LabelColumn,
    /// The model file.
    Model,
    /// The online learning method.
    OnlineMethod,
    /// The floating-point precision.
    Precision,
    /// The PSNR target of compression, in dB.
    Psnr,
    /// The RMS error bound.
    Rms,
    /// The fraction of the signals to learn from.
    SampleFraction,
    /// The maximum number of atoms per signal.
    Sparsity,
    /// The file with the server's bearer token.
    TokenFile,
}

/// A suggested action and the parameter that it applies to. For example,
/// `Hint("raise", HintParameter::Rms)` is displayed as "raise --rms" on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint(pub &'static str, pub HintParameter);

pub(super) fn get_signals_hints(error: &signals::Error) -> &'static [Hint] {
    use CsvError::{AmbiguousColumn, AmbiguousLabelColumn, Cell, DuplicateSelection};
    use CsvError::{LabelSelected, NoSignalColumns, UnknownColumn};
    use signals::FileError::{Csv, NoLabelColumn, UnknownLabelColumn};
    use signals::{CellErrorKind, CsvError, Error, InputKind};
    match error {
        Error::File { source, .. } => match source {
            Csv(
                NoSignalColumns
                | UnknownColumn { .. }
                | AmbiguousColumn { .. }
                | DuplicateSelection(_)
                | LabelSelected(_)
                | Cell { kind: CellErrorKind::Unexpected, .. },
            ) => &[Hint("choose the signal columns with", HintParameter::Columns)],
            Csv(Cell { kind: CellErrorKind::Text | CellErrorKind::InexactInteger, .. }) => {
                &[Hint("leave the column out of", HintParameter::Columns)]
            }
            NoLabelColumn | UnknownLabelColumn(_) | Csv(AmbiguousLabelColumn(..)) => &[Hint(
                "give the name or number of the label column with",
                HintParameter::LabelColumn,
            )],
            _ => &[],
        },
        Error::NotTextTable { .. } => &[Hint("remove", HintParameter::Columns)],
        Error::InputMismatch {
            actual: InputKind::Table { carried_column: Some(_), .. }, ..
        } => &[Hint("add other columns with", HintParameter::Columns)],
        _ => &[],
    }
}
