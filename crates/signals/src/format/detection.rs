//! Detects a file's format from its signature, or from its extension if it has no signature.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ::image::ImageFormat;
use file_format::FileFormat;

use super::FileError::{self, UnsupportedAudioFormat, UnsupportedImageFormat};
use super::{image, npy, wav};
use crate::paths::get_extension;
use crate::{Error, Result};

/// The number of leading bytes that are read to detect an image or audio signature.
const SIGNATURE_BYTES: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileKind {
    Image,
    Npy,
    Wav,
    Table,
    /// The file has no known signature or extension. It is read as a table only if its path is
    /// passed explicitly.
    Other,
}

/// Returns the [`FileKind`] of `path`. Fails for an unsupported image or audio format, so that no
/// command skips the file silently.
pub(crate) fn detect_file_kind(path: &Path) -> Result<FileKind> {
    let metadata = path.metadata().map_err(Error::map_io_error(path))?;
    if !metadata.is_file() {
        let source = if metadata.is_dir() { FileError::Directory } else { FileError::SpecialFile };
        return Err(Error::from_file_error(path, source));
    }
    let mut prefix = Vec::new();
    let result =
        File::open(path).and_then(|file| file.take(SIGNATURE_BYTES).read_to_end(&mut prefix));
    result.map_err(Error::map_io_error(path))?;
    let extension = get_extension(path);
    let is_named_table = matches!(extension.as_str(), "csv" | "tsv");
    let is_named_text = is_named_table || matches!(extension.as_str(), "txt" | "md");
    let is_named_image =
        ImageFormat::from_extension(&extension).is_some_and(image::is_supported_format);
    let unsupported_by_name = detect_unsupported_extension(&extension);
    let is_image = image::detect_format(&prefix).is_some_and(|format| match format {
        // A header row such as "P1 P2" matches the PNM signature.
        ImageFormat::Pnm => !is_named_text,
        // Most camera RAW files are TIFF files whose first image is a preview.
        ImageFormat::Tiff => unsupported_by_name.is_none(),
        ImageFormat::Jpeg => extension != "jls",
        _ => true,
    });

    if prefix.starts_with(npy::SIGNATURE) {
        Ok(FileKind::Npy)
    } else if wav::has_signature(&prefix) {
        Ok(FileKind::Wav)
    } else if is_image {
        Ok(FileKind::Image)
    } else if let Some(source) = detect_unsupported_signature(&prefix).or(unsupported_by_name) {
        Err(Error::from_file_error(path, source))
    } else if is_named_image || matches!(extension.as_str(), "npy" | "wav") {
        let source = if prefix.is_empty() {
            FileError::Empty { extension }
        } else {
            FileError::SignatureMismatch { extension }
        };
        Err(Error::from_file_error(path, source))
    } else {
        Ok(if is_named_table { FileKind::Table } else { FileKind::Other })
    }
}

fn detect_unsupported_signature(prefix: &[u8]) -> Option<FileError> {
    use FileFormat::*;
    // A text file can match a signature by chance, as "MAC address" does.
    if !prefix.contains(&0) {
        return None;
    }
    let format = FileFormat::from_bytes(prefix);
    let name = match format.short_name() {
        Some(short_name) => format!("{short_name} ({format})"),
        None => format.to_string(),
    };
    match (format, format.kind()) {
        // Raw binary data often matches these short signatures, so only the extension is checked.
        (AdvancedAudioCoding | AudioCodec3 | Mpeg12AudioLayer2 | Mpeg12AudioLayer3, _)
        | (PictureExchange | SiliconGraphicsImage | WindowsCursor | WindowsIcon, _) => None,
        // Vector graphics and MIDI files hold no samples.
        (EncapsulatedPostscript | EnhancedMetafile | WindowsMetafile, _)
        | (MusicalInstrumentDigitalInterface, _) => None,
        // Only the extension reliably distinguishes a RAW file from a TIFF file.
        (TagImageFileFormat | NikonElectronicFile | SonyAlphaRaw, _) => None,
        // JPEG-LS may start with the same marker as JPEG.
        (JointPhotographicExpertsGroup, _) => None,
        (DigitalImagingAndCommunicationsInMedicine, _) | (_, file_format::Kind::Image) => {
            Some(UnsupportedImageFormat(name))
        }
        (Id3v2, _) => Some(UnsupportedAudioFormat("MP3 (or another with an ID3 tag)".into())),
        (_, file_format::Kind::Audio) => Some(UnsupportedAudioFormat(name)),
        _ => None,
    }
}

fn detect_unsupported_extension(extension: &str) -> Option<FileError> {
    let name = extension.to_ascii_uppercase();
    match extension {
        "3fr" | "arw" | "cr2" | "cr3" | "crw" | "dcr" | "dng" | "erf" | "iiq" | "kdc" | "mef"
        | "mos" | "mrw" | "nef" | "nrw" | "orf" | "pef" | "raf" | "rw2" | "rwl" | "sr2" | "srf"
        | "srw" | "x3f" => Some(UnsupportedImageFormat(format!("{name} (camera RAW)"))),
        "avif" | "dcm" | "exr" | "fits" | "heic" | "heif" | "hif" | "ico" | "j2k" | "jls"
        | "jp2" | "jxl" | "pcx" | "pfm" | "psb" | "psd" | "qoi" | "sgi" | "tga" | "xbm" | "xpm" => {
            Some(UnsupportedImageFormat(name))
        }
        "aac" | "ac3" | "aif" | "aiff" | "caf" | "flac" | "m4a" | "mka" | "mp2" | "mp3" | "oga"
        | "ogg" | "opus" | "sph" | "w64" | "wma" => Some(UnsupportedAudioFormat(name)),
        _ => None,
    }
}
