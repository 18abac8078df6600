//! Value parsers, which reject an invalid flag before the command starts.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StringDeserializer};

pub const METHOD_NAMES: &[&str] = &["ksvd", "mod", "approx-ksvd", "online"];
pub const PRECISION_NAMES: &[&str] = &["f32", "f64"];
pub const PURSUIT_NAMES: &[&str] = &["omp", "ormp", "lasso"];

/// Returns a parser for a library enum whose variants have these serde `names`.
pub fn create_enum_parser<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names)
        .try_map(|name| T::deserialize(StringDeserializer::<Error>::new(name)))
}

pub fn parse_count(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("must be a positive integer")
}

pub fn parse_positive_float(text: &str) -> Result<f64, &'static str> {
    let value = text.parse().ok().filter(|&value: &f64| value > 0.0 && value.is_finite());
    value.ok_or("must be finite and greater than 0")
}

pub fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let value = parse_positive_float(text).ok().filter(|&value| value <= 1.0);
    value.ok_or("must be greater than 0 and at most 1")
}
