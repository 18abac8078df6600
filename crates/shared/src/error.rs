//! The crate's error type.

use crate::linalg::Precision;

/// The reason why a solver rejected its input or stopped early.
///
/// Row, column and atom indices are zero-based in the fields and one-based in the messages.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The `value` of the parameter `name` does not satisfy `requirement`.
    #[error("{name} must be {requirement}, got {value}")]
    InvalidParameter {
        /// The name of the parameter.
        name: &'static str,
        /// The rejected value, formatted as a string.
        value: String,
        /// The accepted values, such as `finite and greater than 0`.
        requirement: String,
    },
    /// The selected algorithm requires a parameter that is not set.
    #[error("{algorithm} requires {name}")]
    MissingParameter {
        /// The name of the parameter, or the alternatives, such as `sparsity or rms`.
        name: &'static str,
        /// The name of the algorithm.
        algorithm: &'static str,
    },
    /// The selected algorithm does not accept a parameter that is set.
    #[error("{algorithm} does not accept {name}")]
    UnsupportedParameter {
        /// The name of the parameter.
        name: &'static str,
        /// The name of the algorithm.
        algorithm: &'static str,
    },
    /// A count, size or index is outside `min..=max`.
    #[error("{name} must be between {min} and {max}, got {value}")]
    OutOfRange {
        /// The name of the quantity.
        name: &'static str,
        /// The rejected value.
        value: u64,
        /// The inclusive lower bound.
        min: u64,
        /// The inclusive upper bound.
        max: u64,
    },
    /// A count or size differs from the `expected` value, which the other arguments determine.
    #[error("{name} is {actual}, expected {expected}")]
    SizeMismatch {
        /// The name of the quantity.
        name: &'static str,
        /// The rejected value.
        actual: usize,
        /// The value that the other arguments require.
        expected: usize,
    },
    /// A buffer does not consist of complete rows or values.
    #[error("{name} is {value}, expected a multiple of {divisor}")]
    NotMultiple {
        /// The name of the quantity, such as `byte count`.
        name: &'static str,
        /// The length of the buffer.
        value: usize,
        /// The length of one row or value.
        divisor: usize,
    },
    /// A matrix element is NaN or infinite.
    #[error("row {}, column {} is NaN or infinite", row + 1, column + 1)]
    NotFinite {
        /// The row index.
        row: usize,
        /// The column index.
        column: usize,
    },
    /// An atom is the zero vector, which cannot be normalized.
    #[error("atom {} is zero; remove it", index + 1)]
    ZeroAtom {
        /// The atom index.
        index: usize,
    },
    /// A coefficient of a deserialized sparse code is NaN or infinite.
    #[error("a coefficient is NaN or infinite")]
    NonFiniteCoefficient,
    /// A computed coefficient overflows the floating-point type.
    #[error("a coefficient is too large for {precision}; scale the signals down")]
    CoefficientOverflow {
        /// The floating-point type.
        precision: Precision,
    },
    /// The Lasso solver ended with a code that violates the KKT conditions.
    #[error("lasso did not converge because atoms are nearly linearly dependent; increase alpha")]
    LassoNotConverged,
    /// The CPU does not support the requested instruction set.
    #[error("this CPU does not support {name}; choose from {}", supported.join(", "))]
    UnsupportedSimdLevel {
        /// The requested instruction set.
        name: String,
        /// The instruction sets that the CPU supports.
        supported: Vec<&'static str>,
    },
    /// The instruction set was selected earlier, explicitly or by the first solver call.
    #[error("an instruction set is already in use")]
    SimdLevelAlreadySet,
    /// The training set is empty, or all of its signals are zero.
    #[error("there is nothing to learn from: every signal is zero, as in a constant image")]
    NoNonzeroSignals,
    /// The signals have too few distinct directions to initialize the atoms.
    #[error(
        "{atom_count} atoms need as many signals that are nonzero and not multiples of one \
         another, but the data has {direction_count}; use fewer atoms or more data"
    )]
    TooFewDirections {
        /// The requested number of atoms.
        atom_count: usize,
        /// The number of distinct directions, which is the largest feasible `atom_count`.
        direction_count: usize,
    },
    /// `max_magnitude` exceeds `limit`, so the sums in training would overflow `precision`.
    #[error(
        "the signals reach {max_magnitude:.1e}, above the limit of {limit:e} for training in \
         {precision}; scale them down"
    )]
    SignalsTooLarge {
        /// The largest absolute value in the signals.
        max_magnitude: f64,
        /// The largest accepted absolute value.
        limit: f64,
        /// The floating-point type.
        precision: Precision,
    },
    /// Serialized data is malformed or fails its checksum.
    #[error("the {name} is corrupted")]
    Corrupted {
        /// The kind of data, such as `checkpoint`.
        name: &'static str,
    },
    /// A checkpoint was written for another configuration, signal length or precision.
    #[error("the checkpoint belongs to a job with other settings")]
    CheckpointMismatch,
    /// The workers' replies are incomplete, or their variant does not match the request.
    #[error("the workers' replies do not match the request")]
    WorkerReplyMismatch,
    /// The `reported` squared error of a compression result differs from the `actual` squared error
    /// of the codes.
    #[error("the reported squared error is {reported:e}, but that of the codes is {actual:e}")]
    SquaredErrorMismatch {
        /// The squared error in the result.
        reported: f64,
        /// The squared error recomputed from the codes.
        actual: f64,
    },
    /// The codes in a compression result have a larger error or more atoms than recomputed codes.
    #[error("the codes are worse than locally computed codes")]
    SuboptimalCodes,
    /// A [`SignalSource`](crate::learn::SignalSource) failed to read. Holds the cause's message.
    #[error("{0}")]
    Storage(String),
    /// The [`Cancellation`](crate::Cancellation) flag was set.
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// Adds `row_offset` to the error's row index, if it has one. This converts an index within a
    /// block to an index within all signals.
    pub fn with_row_offset(self, row_offset: usize) -> Self {
        match self {
            Self::NotFinite { row, column } => Self::NotFinite { row: row_offset + row, column },
            other => other,
        }
    }

    /// Creates an [`Error::InvalidParameter`].
    pub(crate) fn from_parameter(
        name: &'static str,
        value: impl ToString,
        requirement: &str,
    ) -> Self {
        Self::InvalidParameter { name, value: value.to_string(), requirement: requirement.into() }
    }
}

/// A result whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::OutOfRange`] unless `min <= value <= max`.
pub(crate) fn check_range(name: &'static str, value: usize, min: usize, max: usize) -> Result<()> {
    let [value, min, max] = [value, min, max].map(|number| number as u64);
    (min..=max).contains(&value).ok_or(Error::OutOfRange { name, value, min, max })
}

/// Returns [`Error::SizeMismatch`] unless `actual == expected`.
pub(crate) fn check_size(name: &'static str, actual: usize, expected: usize) -> Result<()> {
    (actual == expected).ok_or(Error::SizeMismatch { name, actual, expected })
}
