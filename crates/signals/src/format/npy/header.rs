//! The header of a `.npy` file: a Python dictionary literal, which `py_literal` parses.
//!
//! The npyz crate is not used because it rejects headers that NumPy reads, such as `'=f8'` and
//! `(3L, 4L)`, and does not limit the declared header length before allocating.

use py_literal::Value;

use super::NpyError;

pub(crate) const SIGNATURE: &[u8] = b"\x93NUMPY";

/// The maximum length of the header dictionary in bytes, which equals NumPy's limit.
const MAX_TEXT_BYTES: usize = 10_000;
/// The maximum header size, including the signature, the version and the length field.
pub(super) const MAX_HEADER_BYTES: usize = MAX_TEXT_BYTES + 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScalarKind {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy)]
pub(super) struct NpyDataType {
    pub kind: ScalarKind,
    pub size_bytes: usize,
    /// Whether the stored byte order differs from the host byte order.
    pub is_swapped: bool,
}

pub(super) struct NpyHeader {
    pub data_type: NpyDataType,
    pub is_fortran_order: bool,
    pub shape: Vec<usize>,
    pub data_offset: u64,
}

impl NpyHeader {
    /// Parses the header from `prefix`, which holds up to the first [`MAX_HEADER_BYTES`] of the
    /// file.
    pub fn from_bytes(prefix: &[u8]) -> Result<Self, NpyError> {
        let (text_offset, length) = match *prefix.get(SIGNATURE.len()..).unwrap_or_default() {
            [1, 0, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
            [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            [major, minor, _, _, _, _, ..] => {
                return Err(NpyError::UnsupportedVersion { major, minor });
            }
            _ => return Err(NpyError::TruncatedHeader),
        };
        let text = &prefix[text_offset..];
        let text = String::from_utf8_lossy(text.get(..length).unwrap_or(text));
        // Detect a structured type before checking `length`, because a header with many fields
        // exceeds `MAX_TEXT_BYTES`.
        if text.contains("'descr': [") {
            return Err(NpyError::StructuredType);
        }
        if length > MAX_TEXT_BYTES {
            return Err(NpyError::HeaderTooLong { length, max_length: MAX_TEXT_BYTES });
        }
        let data_offset = text_offset + length;
        if data_offset > prefix.len() {
            return Err(NpyError::TruncatedHeader);
        }
        let entries = parse_dictionary(&text).ok_or(NpyError::InvalidSyntax)?;
        let find_value = |name: &str| {
            let entry = entries.iter().find(|(key, _)| key.as_string().is_some_and(|k| k == name));
            entry.map(|(_, value)| value)
        };
        let descr = find_value("descr").and_then(Value::as_string);
        let is_fortran_order = find_value("fortran_order").and_then(Value::as_boolean);
        let shape = find_value("shape").and_then(Value::as_tuple).and_then(|lengths| {
            lengths.iter().map(|length| length.as_integer()?.try_into().ok()).collect()
        });
        Ok(Self {
            data_type: NpyDataType::from_descr(descr.ok_or(NpyError::InvalidKey("descr"))?)?,
            is_fortran_order: is_fortran_order.ok_or(NpyError::InvalidKey("fortran_order"))?,
            shape: shape.ok_or(NpyError::InvalidKey("shape"))?,
            data_offset: data_offset as u64,
        })
    }

    /// Fails unless a file of `file_size` bytes holds exactly the declared values after the header.
    pub fn check_data_size(&self, file_size: u64) -> Result<(), NpyError> {
        let element_size = self.data_type.size_bytes as u64;
        let declared =
            self.shape.iter().try_fold(element_size, |size, &n| size.checked_mul(n as u64));
        let declared = declared.ok_or_else(|| NpyError::ShapeOverflow(self.shape.clone()))?;
        let available = file_size.saturating_sub(self.data_offset);
        if declared == available { Ok(()) } else { Err(NpyError::DataSize { declared, available }) }
    }
}

fn parse_dictionary(text: &str) -> Option<Vec<(Value, Value)>> {
    // Bound the parser's recursion: a valid header has a dictionary, a tuple and at most one time
    // unit.
    if text.matches(['{', '[', '(']).count() > 3 {
        return None;
    }
    // Python 2 wrote long integers as `300L`.
    let mut characters: Vec<char> = text.trim().chars().collect();
    characters.dedup_by(|next, previous| *next == 'L' && previous.is_ascii_digit());
    match String::from_iter(characters).parse() {
        Ok(Value::Dict(entries)) => Some(entries),
        _ => None,
    }
}

impl NpyDataType {
    /// Parses a type string such as `<f8`, `f8`, `d` or `float64`.
    fn from_descr(descr: &str) -> Result<Self, NpyError> {
        use ScalarKind::*;
        let name = descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr);
        let (kind, size_bytes) = match name {
            "b1" | "?" | "bool" | "u1" | "B" | "uint8" => (Unsigned, 1),
            "u2" | "H" | "uint16" => (Unsigned, 2),
            "u4" | "I" | "uint32" => (Unsigned, 4),
            "u8" | "Q" | "uint64" => (Unsigned, 8),
            "i1" | "b" | "int8" => (Signed, 1),
            "i2" | "h" | "int16" => (Signed, 2),
            "i4" | "i" | "int32" => (Signed, 4),
            "i8" | "q" | "int64" => (Signed, 8),
            "f2" | "e" | "float16" => (Float, 2),
            "f4" | "f" | "float32" => (Float, 4),
            "f8" | "d" | "float64" => (Float, 8),
            _ if name.starts_with('c') => return Err(NpyError::ComplexType),
            _ => return Err(NpyError::UnsupportedType(descr.into())),
        };
        let foreign_order = if cfg!(target_endian = "little") { '>' } else { '<' };
        let is_swapped = size_bytes > 1 && descr.starts_with(foreign_order);
        Ok(Self { kind, size_bytes, is_swapped })
    }
}
