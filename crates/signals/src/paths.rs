//! Parsing, sanitization and comparison of file names.

use std::path::Path;

use unicode_normalization::UnicodeNormalization;

/// The maximum length of a file name in bytes (`NAME_MAX` on Linux and macOS).
const MAX_NAME_BYTES: usize = 255;
/// The maximum length in bytes of an extension that truncation preserves. A longer extension is
/// truncated as part of the stem.
const MAX_EXTENSION_BYTES: usize = 16;

/// Returns `name` in lowercase and Unicode NFC. Names with equal results refer to the same file on
/// some file systems.
pub fn normalize_file_name(name: &str) -> String {
    name.to_lowercase().nfc().collect()
}

/// Returns the lowercase extension of `path`, or an empty string.
pub(crate) fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Converts `name` to a relative path that cannot escape its directory on any platform.
pub(crate) fn sanitize_name(name: &str) -> String {
    let name = name.replace(|c: char| c.is_control() || "\\:".contains(c), "_");
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | "." | "..")).collect();
    if parts.is_empty() { "decoded".into() } else { parts.join("/") }
}

/// Returns `a.png` for copy 1 and `a (2).png` for copy 2, with the stem truncated to fit
/// [`MAX_NAME_BYTES`].
pub(crate) fn format_copy_name(name: &str, copy_number: usize) -> String {
    let is_extension = |&dot: &usize| dot > 0 && name.len() - dot <= MAX_EXTENSION_BYTES;
    let (stem, extension) =
        name.split_at(name.rfind('.').filter(is_extension).unwrap_or(name.len()));
    let number = if copy_number > 1 { format!(" ({copy_number})") } else { String::new() };
    let stem_bytes = stem.floor_char_boundary(MAX_NAME_BYTES - number.len() - extension.len());
    format!("{}{number}{extension}", &stem[..stem_bytes])
}
