//! Conversions of enums and small messages. A protobuf field value of 0 represents `None`.

use super::v1;
use crate::learn::{IterationStats, Method};
use crate::linalg::Precision;
use crate::pursuit::{PursuitAlgorithm, PursuitConfig};
use crate::{Error, Result};

/// Implements `From<$domain>` for the protobuf enum `$wire`, and defines `$decode`, which converts
/// the integer in the protobuf field `$field` back to `$domain`.
macro_rules! convert_enum {
    ($domain:ident, $wire:ident, $field:literal, $decode:ident, [$($variant:ident),+]) => {
        impl From<$domain> for v1::$wire {
            fn from(value: $domain) -> Self {
                match value {
                    $($domain::$variant => Self::$variant,)+
                }
            }
        }

        pub(super) fn $decode(value: i32) -> Result<$domain> {
            match v1::$wire::try_from(value) {
                $(Ok(v1::$wire::$variant) => Ok($domain::$variant),)+
                _ => Err(Error::from_parameter($field, value, "a known enum value")),
            }
        }
    };
}

convert_enum!(Precision, Precision, "precision", decode_precision, [F32, F64]);
convert_enum!(PursuitAlgorithm, Selection, "selection", decode_algorithm, [Omp, Ormp, Lasso]);
convert_enum!(Method, Method, "method", decode_method, [Ksvd, Mod, ApproxKsvd, Online]);

pub(super) fn decode_optional_field<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

pub(super) fn decode_pursuit_config(field: Option<v1::Rule>) -> Result<PursuitConfig> {
    field.unwrap_or_default().try_into()
}

impl From<PursuitConfig> for v1::Rule {
    fn from(config: PursuitConfig) -> Self {
        Self {
            selection: v1::Selection::from(config.algorithm()).into(),
            sparsity: config
                .sparsity()
                .map_or(0, |sparsity| sparsity.try_into().unwrap_or(u32::MAX)),
            rms: config.rms().unwrap_or_default(),
            alpha: config.alpha().unwrap_or_default(),
        }
    }
}

impl TryFrom<v1::Rule> for PursuitConfig {
    type Error = Error;

    fn try_from(rule: v1::Rule) -> Result<Self> {
        let sparsity = decode_optional_field(rule.sparsity as usize);
        let rms = decode_optional_field(rule.rms);
        let alpha = decode_optional_field(rule.alpha);
        Self::from_options(decode_algorithm(rule.selection)?, sparsity, rms, alpha)
    }
}

impl From<IterationStats> for v1::Iteration {
    fn from(IterationStats { rms, replaced }: IterationStats) -> Self {
        Self { rms, replaced }
    }
}

impl From<v1::Iteration> for IterationStats {
    fn from(v1::Iteration { rms, replaced }: v1::Iteration) -> Self {
        Self { rms, replaced }
    }
}
