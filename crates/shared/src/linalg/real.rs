use std::fmt::{self, Display};

use fearless_simd::SimdFloatElement;
use serde::{Deserialize, Serialize};

/// A floating-point type that is selected at run time. Files store the variant index, so the
/// variants must not be reordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
}

impl Precision {
    /// Returns the size of one value, in bytes.
    pub const fn get_value_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// Returns the machine epsilon: the difference between 1 and the next representable value.
    pub const fn get_epsilon(self) -> f64 {
        match self {
            Self::F32 => f32::EPSILON as f64,
            Self::F64 => f64::EPSILON,
        }
    }
}

impl Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "f{}", 8 * self.get_value_bytes())
    }
}

/// Evaluates `$body` with `$real` as an alias of the type that `$precision` selects.
#[macro_export]
macro_rules! with_precision {
    ($precision:expr, $real:ident => $body:expr) => {
        match $precision {
            $crate::linalg::Precision::F32 => {
                type $real = f32;
                $body
            }
            $crate::linalg::Precision::F64 => {
                type $real = f64;
                $body
            }
        }
    };
}

/// The element type of the solvers: `f32` or `f64`.
pub trait Real: SimdFloatElement + bytemuck::Pod + Send + Sync {
    /// The run-time tag of this type.
    const PRECISION: Precision;
    /// The additive identity.
    const ZERO: Self;
    /// The multiplicative identity.
    const ONE: Self;
    /// The machine epsilon: the difference between 1 and the next representable value.
    const EPSILON: f64 = Self::PRECISION.get_epsilon();

    /// Rounds `value` to the nearest value of this type.
    fn from_f64(value: f64) -> Self;
    /// Converts `self` to f64 without rounding.
    fn to_f64(self) -> f64;
    /// Returns the square root of `self`.
    fn sqrt(self) -> Self;
}

macro_rules! impl_real {
    ($real:ty, $precision:ident) => {
        impl Real for $real {
            const PRECISION: Precision = Precision::$precision;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                <$real>::sqrt(self)
            }
        }
    };
}

impl_real!(f32, F32);
impl_real!(f64, F64);
