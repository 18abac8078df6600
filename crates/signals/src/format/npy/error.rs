/// An error in reading a `.npy` file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum NpyError {
    #[error(".npy format version {major}.{minor} is not supported")]
    UnsupportedVersion { major: u8, minor: u8 },
    #[error("the .npy header is corrupted: it is truncated")]
    TruncatedHeader,
    #[error("the .npy header is corrupted: its length is {length} bytes, the limit {max_length}")]
    HeaderTooLong { length: usize, max_length: usize },
    #[error("the .npy header is corrupted: it is not a flat Python dictionary")]
    InvalidSyntax,
    #[error("the .npy header is corrupted: '{0}' is missing or invalid")]
    InvalidKey(&'static str),
    #[error("the .npy header is corrupted: shape {0:?} overflows")]
    ShapeOverflow(Vec<usize>),
    #[error("the array has named fields; save a plain array of numbers")]
    StructuredType,
    #[error("complex numbers are not supported; save the real and imaginary parts as columns")]
    ComplexType,
    #[error("arrays of type '{}' cannot be read; save it as float64", .0.escape_debug())]
    UnsupportedType(String),
    #[error("the array has {0} dimensions; reshape it to one signal per row")]
    DimensionCount(usize),
    #[error("the array's shape is {0:?}, and an image is height × width, or height × width × 3")]
    ImageShape(Vec<usize>),
    #[error(
        "the file {}: its header declares {declared} bytes of values and {available} follow",
        if declared > available { "is truncated" } else { "holds more than one array" }
    )]
    DataSize { declared: u64, available: u64 },
}
