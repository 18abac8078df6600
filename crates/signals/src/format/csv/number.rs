//! Parses numbers in the locale-dependent formats of spreadsheets.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// The decimal mark of a number. The thousands separator may be `,` for `Point`, and `.` for
/// `Comma`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

pub(super) fn parse_number(cell: &str, mark: DecimalMark) -> Option<f64> {
    let (decimal, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    if (mark == DecimalMark::Point || !cell.contains('.'))
        && let Ok(value) = cell.parse()
    {
        return Some(value);
    }
    let (sign, digits) = match cell.strip_prefix(['-', '−']) {
        Some(digits) => ("-", digits),
        None => ("", cell.strip_prefix('+').unwrap_or(cell)),
    };
    let (integer_part, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
    let separators = [thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’'];
    if !digits.starts_with(|first: char| first.is_ascii_digit() || first == decimal)
        || (integer_part.contains(separators)
            && !has_valid_digit_groups(integer_part.split(separators)))
    {
        return None;
    }
    let mut normalized = String::with_capacity(cell.len());
    normalized.push_str(sign);
    normalized.extend(integer_part.split(separators));
    if !fraction.is_empty() {
        normalized.extend([".", fraction]);
    }
    normalized.parse().ok()
}

fn has_valid_digit_groups<'a>(mut groups: impl Iterator<Item = &'a str>) -> bool {
    let has_only_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_leading_group = |group: &str| {
        (1..=3).contains(&group.len()) && !group.starts_with('0') && has_only_digits(group)
    };
    groups.next().is_some_and(is_leading_group)
        && groups.all(|group| group.len() == 3 && has_only_digits(group))
}

pub(super) fn is_number(cell: &str) -> bool {
    parse_number(cell, DecimalMark::Point)
        .or_else(|| parse_number(cell, DecimalMark::Comma))
        .is_some()
}

/// Whether `cell` is a number, possibly with a unit or in an unsupported notation.
pub(super) fn resembles_number(cell: &str) -> bool {
    is_number(cell) || cell.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_numeric)
}

/// Whether `cell` has letters between digits and is not a number, like a hexadecimal ID.
pub(super) fn resembles_identifier(cell: &str) -> bool {
    let inner = cell.trim_matches(|character: char| !character.is_ascii_digit());
    cell.chars().all(|character| character.is_ascii_alphanumeric() || character == '-')
        && inner.contains(char::is_alphabetic)
        && !is_number(inner)
}

/// Whether `cell` is numeric, a spreadsheet error or a missing-value placeholder, rather than a
/// column name.
pub(super) fn is_number_or_placeholder(cell: &str) -> bool {
    const MISSING: [&str; 9] = ["n/a", "N/A", "NA", "NaT", "null", "NULL", "None", "-", "?"];
    resembles_number(cell) || is_spreadsheet_error(cell) || MISSING.contains(&cell)
}

/// Whether `cell` is a spreadsheet error code such as `#N/A` or `#DIV/0!`, in any locale.
pub(super) fn is_spreadsheet_error(cell: &str) -> bool {
    let Some(code) = cell.strip_prefix('#') else { return false };
    code.starts_with(char::is_uppercase)
        && !code.contains(|character: char| character.is_lowercase() || character == ' ')
        && (code.ends_with(['!', '?']) || code.contains('/') || code == "NV")
}

/// Whether the non-numeric `cell` has the delimiter pattern of a date or a time of day.
pub(super) fn resembles_timestamp(cell: &str) -> bool {
    let cell: String = cell.nfkc().collect();
    let is_digit = |character: char| character.is_ascii_digit();
    let inner = cell.trim_matches(|character| !is_digit(character));
    let delimiters: Vec<_> = inner.split(is_digit).filter(|part| !part.is_empty()).collect();
    // A value with a unit, such as `1.5e-3 V`, is trimmed to one number.
    !is_number(inner)
        && (delimiters.iter().filter(|&&delimiter| delimiter == ".").count() == 2
            || delimiters.iter().any(|delimiter| {
                matches!(*delimiter, "-" | "/" | ":" | "T" | "_" | ", " | "年")
                    || delimiter.chars().filter(|c| c.is_alphabetic()).count() >= 3
            }))
}

/// Whether `cell` is an integer that differs from `value`, the nearest f64.
pub(super) fn is_rounded_integer(cell: &str, value: f64) -> bool {
    const MIN_INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    if !(MIN_INEXACT..f64::INFINITY).contains(&value.abs()) || cell.contains(['e', 'E']) {
        return false;
    }
    let digits: String = cell.chars().filter(char::is_ascii_digit).collect();
    let digits = digits.trim_start_matches('0');
    let exact = format!("{:.0}", value.abs());
    // If `digits` is longer than `exact`, the extra digits are a fractional part, so `cell` is a
    // float.
    let has_fraction = digits.len() > exact.len() && cell.contains(['.', ',']);
    digits != exact && !has_fraction
}

/// Parses the numbers of a table, and infers the decimal mark from the first unambiguous number.
#[derive(Default)]
pub(super) struct NumberParser {
    decimal_mark: Option<DecimalMark>,
    /// Whether an ambiguous number such as 1,234 was parsed with a decimal point while
    /// `decimal_mark` was `None`.
    has_assumed_mark: bool,
}

impl NumberParser {
    pub fn with_decimal_commas() -> Self {
        Self { decimal_mark: Some(DecimalMark::Comma), has_assumed_mark: false }
    }

    /// Parses `cell`. Returns `None` if it is not a number with the table's decimal mark.
    pub fn parse_cell(&mut self, cell: &str) -> Option<f64> {
        if let Some(mark) = self.decimal_mark {
            return parse_number(cell, mark);
        }
        let point = parse_number(cell, DecimalMark::Point);
        let comma = parse_number(cell, DecimalMark::Comma);
        match (point, comma) {
            (Some(point), Some(comma)) => self.has_assumed_mark |= point != comma,
            (Some(_), None) => self.decimal_mark = Some(DecimalMark::Point),
            (None, Some(_)) => self.decimal_mark = Some(DecimalMark::Comma),
            (None, None) => {}
        }
        point.or(comma)
    }

    /// Replaces the decimal comma of a numeric `cell` with a decimal point. Returns any other
    /// `cell` unchanged.
    pub fn normalize_decimal_mark<'a>(&mut self, cell: &'a str) -> Cow<'a, str> {
        if self.decimal_mark != Some(DecimalMark::Point)
            && cell.contains(['.', ','])
            && self.parse_cell(cell).is_some()
            && self.decimal_mark == Some(DecimalMark::Comma)
        {
            return cell.replace('.', "").replace(',', ".").into();
        }
        cell.into()
    }

    /// Whether some parsed values depend on a decimal mark that is still unknown.
    pub fn has_ambiguous_values(&self) -> bool {
        self.has_assumed_mark && self.decimal_mark.is_none()
    }

    /// Whether some values were parsed with the wrong decimal mark.
    pub fn has_misparsed_values(&self) -> bool {
        self.has_assumed_mark && self.decimal_mark == Some(DecimalMark::Comma)
    }
}
