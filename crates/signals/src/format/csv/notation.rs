//! Lossless mappings between cell text and integers, chosen so that a time column maps to a nearly
//! linear sequence.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// The maximum number of fractional digits, which leaves half the digits of an `i128` for the
/// integer part.
const MAX_DECIMALS: usize = 19;
const MAX_TEMPLATE_BYTES: usize = 64;

/// A mapping between cell text and integers. The variant order and the formatted text are part of
/// the serialization format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum CellNotation {
    /// Maps a cell to the integer formed by its digits; `template` supplies the other characters.
    /// Applies to dates, times of day, integers and fixed-length decimals. Each cell that is stored
    /// as a literal becomes the new `template`.
    Digits { template: String },
    /// Maps a decimal to an integer in units of 10^-`scale`. Formatting removes trailing zeros
    /// after `min_decimals` fractional digits.
    Decimal { scale: u8, min_decimals: u8 },
    /// Maps the shortest round-trip representation of an `f64` (the format of pandas) to its bits.
    Shortest,
    /// Maps an `f64` in `%.18e` notation (the format of NumPy) to its bits.
    Scientific,
}

impl CellNotation {
    /// Returns the candidate notations for `cells`. The first is `Digits`, which applies to any
    /// column.
    pub fn list_candidates<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Vec<Self> {
        let mut candidates = vec![Self::Digits { template: String::new() }];
        let is_float = |cell: &str| cell.contains('.') && cell.parse::<f64>().is_ok();
        if cells.clone().any(is_float) {
            let decimals = cells.map(|cell| count_decimals(cell).min(MAX_DECIMALS) as u8);
            let scale = decimals.clone().max().unwrap_or(0);
            let min_decimals = decimals.min().unwrap_or(0);
            let decimal = Self::Decimal { scale, min_decimals };
            candidates.extend([decimal, Self::Shortest, Self::Scientific]);
        }
        candidates
    }

    /// Maps `cell` to an integer, or returns `None` if the notation cannot parse `cell`. The
    /// mapping may be lossy, so the caller must verify the result with [`Self::format_cell`].
    pub fn parse_cell(&self, cell: &str) -> Option<i128> {
        match *self {
            Self::Digits { .. } => Some(parse_digits(cell)),
            Self::Decimal { scale, .. } => {
                let exponent = usize::from(scale).checked_sub(count_decimals(cell))?;
                let value = parse_digits(cell).wrapping_mul(10_i128.wrapping_pow(exponent as u32));
                Some(if cell.starts_with('-') { value.wrapping_neg() } else { value })
            }
            Self::Shortest | Self::Scientific => Some(cell.parse::<f64>().ok()?.to_bits().into()),
        }
    }

    /// Formats `value` as a cell into `text`, replacing its contents.
    pub fn format_cell(&self, value: i128, text: &mut String) {
        text.clear();
        let float = f64::from_bits(value as u64);
        match *self {
            Self::Digits { ref template } => {
                let mut buffer = itoa::Buffer::new();
                let mut digits = buffer.format(value.unsigned_abs()).bytes().rev();
                let mut bytes = std::mem::take(text).into_bytes();
                bytes.extend_from_slice(template.as_bytes());
                for byte in bytes.iter_mut().rev().filter(|byte| byte.is_ascii_digit()) {
                    *byte = digits.next().unwrap_or(b'0');
                }
                *text = String::from_utf8(bytes).unwrap_or_default();
            }
            Self::Decimal { scale, min_decimals } => {
                let mut buffer = itoa::Buffer::new();
                let digits = buffer.format(value.unsigned_abs());
                let zero_count = (usize::from(scale) + 1).saturating_sub(digits.len());
                text.extend((value < 0).then_some('-'));
                text.extend(std::iter::repeat_n('0', zero_count));
                text.push_str(digits);
                let point = text.len() - usize::from(scale);
                text.truncate(text.trim_end_matches('0').len().max(point + min_decimals as usize));
                if text.len() > point {
                    text.insert(point, '.');
                }
            }
            Self::Shortest => text.push_str(ryu::Buffer::new().format(float)),
            Self::Scientific => {
                let formatted = format!("{float:.18e}");
                if let Some((mantissa, exponent)) = formatted.split_once('e') {
                    write!(text, "{mantissa}e{:+03}", exponent.parse().unwrap_or(0)).ok();
                }
            }
        }
    }

    /// Sets the `template` of a `Digits` notation to `cell`, or clears `template` if `cell` exceeds
    /// [`MAX_TEMPLATE_BYTES`].
    pub fn update_template(&mut self, cell: &str) {
        if let Self::Digits { template } = self {
            cell.clone_into(template);
            if template.len() > MAX_TEMPLATE_BYTES {
                template.clear();
            }
        }
    }
}

/// Parses all digits of `cell` as one integer, which wraps on overflow.
fn parse_digits(cell: &str) -> i128 {
    let digits = cell.bytes().filter(u8::is_ascii_digit);
    digits.fold(0, |value, digit| value.wrapping_mul(10).wrapping_add((digit - b'0').into()))
}

fn count_decimals(cell: &str) -> usize {
    cell.split_once('.').map_or(0, |(_, fraction)| fraction.len())
}
