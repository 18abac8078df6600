//! Errors that concern one file or directory. Each message is printed after the path.

use super::csv::CsvError;
use super::image::ImageError;
use super::npy::NpyError;
use super::wav::WavError;

/// An error in reading a file or a directory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum FileError {
    #[error(transparent)]
    Csv(#[from] CsvError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error(transparent)]
    Npy(#[from] NpyError),
    #[error(transparent)]
    Wav(#[from] WavError),
    #[error("this is a directory; expected a regular file")]
    Directory,
    #[error("this is a pipe or a device; expected a regular file")]
    SpecialFile,
    #[error("the target of this symbolic link does not exist")]
    DanglingSymlink,
    #[error("the symbolic link points to a directory that contains it")]
    SymlinkLoop,
    #[error("the file changed while it was being read")]
    Modified,
    #[error("the file is named .{extension} but is empty")]
    Empty { extension: String },
    #[error("the file is named .{extension} but is corrupted or of another kind")]
    SignatureMismatch { extension: String },
    #[error("the image format {0} is not supported; convert the file to PNG or TIFF")]
    UnsupportedImageFormat(String),
    #[error("the audio format {0} is not supported; convert the file to WAV")]
    UnsupportedAudioFormat(String),
    #[error("the file holds no values")]
    NoValues,
    #[error("this is not an image or a .npy array")]
    NotImage,
    #[error("the directory holds no image, .npy, CSV or WAV file")]
    NoInputs,
    #[error("the directory holds no image; for a table, pass the path of its file")]
    NoImages,
    #[error("the image has no label; move it into the subdirectory of its label")]
    UnlabeledImage,
    #[error("this is one image; expected a directory with a subdirectory of images for each label")]
    SingleImage,
    #[error("no column is named or numbered {0:?}")]
    UnknownLabelColumn(String),
    #[error("no column holds text, or is named label, class or target")]
    NoLabelColumn,
    #[error("the rows have {actual} features, but the classifier takes {expected}")]
    FeatureCount { actual: usize, expected: usize },
}

/// A mismatch between the extension of an output path and the content to be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum OutputFormatError {
    #[error("this is an image; name the output .png, .tif, .webp, .bmp, .pnm, .jpg or .npy")]
    Image,
    #[error("this is audio; name the output .wav, .npy or .csv")]
    Audio,
    #[error("this is a numeric array; name the output .npy, .csv or .tsv")]
    Array,
    #[error("codes are a sparse matrix; name the output .npz")]
    Codes,
    #[error("a .{extension} file cannot hold {property}; name the output .png")]
    UnsupportedProperty { extension: String, property: &'static str },
    #[error("the values are not in the range of an integer image; name the output .npy or .tif")]
    ValueRange,
}
