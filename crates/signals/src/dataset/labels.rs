//! Normalizes class labels that differ only in case, Unicode form or number format.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use unicode_normalization::UnicodeNormalization;

/// Maps each normalized label to its canonical form.
pub(crate) struct LabelIndex<'a>(HashMap<String, &'a str>);

impl<'a> LabelIndex<'a> {
    /// Builds the index. If several `labels` normalize to the same key, the first takes precedence.
    pub fn from_labels(labels: impl DoubleEndedIterator<Item = &'a String>) -> Self {
        Self(labels.rev().map(|label| (normalize_label(label), label.as_str())).collect())
    }

    pub fn find_label(&self, label: &str) -> Option<&'a str> {
        self.0.get(&normalize_label(label)).copied()
    }
}

/// Replaces each of `labels` with the entry of `known_labels` that has the same normalized form, or
/// else with the most frequent label that has that form.
pub(crate) fn canonicalize_labels(labels: Vec<String>, known_labels: &[String]) -> Vec<String> {
    let labels = convert_to_integer_labels(&labels).unwrap_or(labels);
    let mut counts = BTreeMap::<&String, usize>::new();
    labels.iter().for_each(|label| *counts.entry(label).or_default() += 1);
    let mut distinct: Vec<_> = counts.keys().copied().collect();
    distinct.sort_by_key(|label| Reverse(counts[label]));
    let label_index = LabelIndex::from_labels(known_labels.iter().chain(distinct.iter().copied()));
    let to_entry = |label| (label, label_index.find_label(label).unwrap_or(label));
    let canonical_labels: HashMap<&str, _> =
        distinct.iter().map(|s| to_entry(s.as_str())).collect();
    labels.iter().map(|label| canonical_labels[label.as_str()].into()).collect()
}

/// Applies NFKC, strips a trailing period and lowercases words. Case is preserved in codes, such as
/// the letters `a` and `A` or the genotypes `Aa` and `AaBb`.
fn normalize_label(label: &str) -> String {
    let text: String = label.nfkc().collect();
    let text = text.strip_suffix('.').filter(|rest| !rest.is_empty()).unwrap_or(&text);
    let has_regular_case = |word: &str| {
        !word.chars().any(char::is_lowercase) || !word.chars().skip(1).any(char::is_uppercase)
    };
    let is_code =
        text.chars().filter(|c| c.is_alphabetic()).count() < 3 && !text.eq_ignore_ascii_case("no");
    let is_words = !is_code && text.split(|c: char| !c.is_alphabetic()).all(has_regular_case);
    if is_words { text.to_lowercase() } else { text.into() }
}

/// Formats labels such as 2.0 or 2.000e+00 as integers. Returns `None` unless all `labels` are
/// floats with a zero fractional part.
fn convert_to_integer_labels(labels: &[String]) -> Option<Vec<String>> {
    let to_integer = |label: &String| {
        let number: f64 = label.replacen(',', ".", 1).parse().ok()?;
        let is_float = label.contains(['.', ',']) && number.fract() == 0.0 && number.abs() < 1e15;
        is_float.then(|| number.to_string())
    };
    labels.iter().map(to_integer).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonicalize_words(labels: &str, known_labels: &str) -> String {
        let split_words =
            |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        canonicalize_labels(split_words(labels), &split_words(known_labels)).join(" ")
    }

    #[test]
    fn canonicalize_labels_merges_word_variants_and_preserves_codes() {
        assert_eq!(canonicalize_words("Oak oak OAK oak. ｏａｋ oak", ""), ["oak"; 6].join(" "));
        assert_eq!(canonicalize_words("Zoë Zoe\u{308} Zoë No no no", ""), "Zoë Zoë Zoë no no no");
        assert_eq!(canonicalize_words(">50K. OAK elm", ">50K Oak"), ">50K Oak elm");
        assert_eq!(canonicalize_words("2.0 3.000e+00", ""), "2 3");
        let codes = "a A aa Aa AA AaBb AABb 1.5 15 01 1";
        assert_eq!(canonicalize_words(codes, ""), codes);
    }
}
