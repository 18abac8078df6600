//! Infers the content of a column from its name.

/// The conventional names of a class label column.
pub(super) const LABEL_NAMES: [&str; 3] = ["label", "class", "target"];
const TIME_NAMES: [&str; 4] = ["time", "timestamp", "date", "datetime"];
const INDEX_NAMES: [&str; 8] =
    ["index", "idx", "id", "row id", "rowid", "level 0", "unnamed 0", "unnamed 0 1"];
/// The unit suffixes that may follow a time column name, as in `time_ms`.
const TIME_UNITS: [&str; 10] =
    ["s", "sec", "secs", "seconds", "ms", "us", "µs", "ns", "min", "utc"];
/// Keywords that indicate a time column only if the column's values are monotonic, because signal
/// column names also contain these words.
const TIME_WORDS: [&str; 13] = [
    "elapsed", "epoch", "unix", "clock", "tick", "ticks", "millis", "micros", "second", "day",
    "year", "ts", "zeit",
];
/// Keywords that indicate an index column only if the column's values are monotonic, because signal
/// column names also contain these words.
const INDEX_WORDS: [&str; 8] =
    ["sample", "samples", "frame", "step", "row", "seq", "sequence", "counter"];
/// Symbols that indicate an index column if they are the entire name. Matching is case-sensitive,
/// because `N` and `NO` are physical quantities.
const INDEX_SYMBOLS: [&str; 6] = ["i", "n", "no", "nr", "No", "Nr"];
/// Case-sensitive unit symbols, in addition to [`TIME_UNITS`].
const UNIT_SYMBOLS: [&str; 34] = [
    "V", "mV", "uV", "µV", "kV", "A", "mA", "uA", "µA", "W", "mW", "kW", "m", "cm", "mm", "um",
    "µm", "nm", "km", "g", "mg", "kg", "N", "kN", "Nm", "Pa", "hPa", "kPa", "MPa", "Hz", "kHz",
    "dB", "C", "K",
];
/// Case-insensitive unit names, in addition to [`UNIT_SYMBOLS`].
const UNIT_WORDS: [&str; 10] =
    ["second", "sequence", "volt", "volts", "ampere", "bar", "deg", "degc", "rad", "rpm"];

pub(super) fn is_time_name(name: &str) -> bool {
    let mut words = split_words(name);
    words.pop_if(|word| TIME_UNITS.contains(&word.as_str()));
    TIME_NAMES.contains(&words.concat().as_str())
        || words.iter().any(|word| word == "timestamp" || word == "datetime")
}

pub(super) fn is_index_name(name: &str) -> bool {
    name == "#" || INDEX_NAMES.contains(&split_words(name).join(" ").as_str())
}

pub(super) fn is_time_or_index_name(name: &str) -> bool {
    is_time_name(name) || is_index_name(name)
}

/// Whether `name` contains a time or index keyword. The caller must also check the column's values.
pub(super) fn has_axis_keyword(name: &str) -> bool {
    has_time_keyword(name) || has_index_keyword(name)
}

pub(super) fn has_time_keyword(name: &str) -> bool {
    has_word(name, &TIME_NAMES)
        || has_word(name, &TIME_WORDS)
        || matches!(&split_words(name)[..], [word] if TIME_UNITS.contains(&word.as_str()))
        || matches_axis_symbol(name, &["t"])
}

pub(super) fn has_index_keyword(name: &str) -> bool {
    has_word(name, &INDEX_NAMES)
        || has_word(name, &INDEX_WORDS)
        || matches_axis_symbol(name, &INDEX_SYMBOLS)
}

/// Whether `first` and `second` differ only in their digits, as `Sample 1` and `Sample 2` do.
pub(super) fn is_same_numbered_series(first: &str, second: &str) -> bool {
    first != second && first.replace(char::is_numeric, "") == second.replace(char::is_numeric, "")
}

/// Whether `cell` is a unit: bracketed text, a non-alphanumeric symbol, or a known unit such as
/// `mV` or `m/s`.
pub(super) fn is_unit(cell: &str) -> bool {
    let symbol = cell.split(['/', '^']).next().unwrap_or_default();
    cell.starts_with(['(', '[', '°'])
        || !cell.contains(char::is_alphanumeric)
        || TIME_UNITS.contains(&symbol)
        || UNIT_SYMBOLS.contains(&symbol)
        || UNIT_WORDS.contains(&symbol.to_lowercase().as_str())
}

fn has_word(name: &str, words: &[&str]) -> bool {
    split_words(name).iter().any(|word| words.contains(&word.as_str()))
}

/// Whether `name` is one of `symbols`, optionally followed by a period or a time unit.
fn matches_axis_symbol(name: &str, symbols: &[&str]) -> bool {
    remove_unit(name).split(['_', '.']).next().is_some_and(|symbol| symbols.contains(&symbol))
        && split_words(name).iter().skip(1).all(|word| TIME_UNITS.contains(&word.as_str()))
}

/// Returns `name` without its bracketed unit, such as the `(s)` of `Time (s)`.
fn remove_unit(name: &str) -> &str {
    name.split(['(', '[']).next().unwrap_or_default().trim()
}

/// Splits `name`, without its unit, into lowercase words at camelCase boundaries and
/// non-alphanumeric characters.
fn split_words(name: &str) -> Vec<String> {
    let mut text = String::new();
    let mut is_after_lowercase = false;
    for character in remove_unit(name).chars() {
        if is_after_lowercase && character.is_uppercase() {
            text.push(' ');
        }
        is_after_lowercase = character.is_lowercase();
        text.extend(character.to_lowercase());
    }
    let words = text.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}
