use serde::{Deserialize, Serialize};
use shared::linalg::Precision;

/// The mean of each patch, in the most compact exact representation. The variant order is part of
/// the serialization format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum PatchMeans {
    /// Each mean multiplied by the signal length, which is an integer for integer samples.
    Sums(#[serde(with = "delta_coding")] Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
}

impl PatchMeans {
    pub fn new(means: Vec<f64>, signal_length: usize, precision: Precision) -> Self {
        let to_integer_sum = |&mean: &f64| {
            let sum = (mean * signal_length as f64 + 0.5f64.copysign(mean)) as i64;
            (sum as f64 / signal_length as f64 == mean).then_some(sum)
        };
        match (means.iter().map(to_integer_sum).collect(), precision) {
            (Some(sums), _) => Self::Sums(sums),
            (None, Precision::F32) => Self::F32(means.iter().map(|&mean| mean as f32).collect()),
            (None, Precision::F64) => Self::F64(means),
        }
    }

    #[inline]
    pub fn get_mean(&self, index: usize, signal_length: usize) -> f64 {
        match self {
            Self::Sums(sums) => sums[index] as f64 / signal_length as f64,
            Self::F32(means) => means[index].into(),
            Self::F64(means) => means[index],
        }
    }

    /// Whether the number of means is `signal_count`, and every mean is finite.
    pub fn is_valid_for(&self, signal_count: usize) -> bool {
        let (count, is_finite) = match self {
            Self::Sums(sums) => (sums.len(), true),
            Self::F32(means) => (means.len(), means.iter().all(|mean| mean.is_finite())),
            Self::F64(means) => (means.len(), means.iter().all(|mean| mean.is_finite())),
        };
        is_finite && count == signal_count
    }
}

/// Serializes sums as differences. Adjacent sums are similar, so the differences are short varints.
mod delta_coding {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(sums: &[i64], serializer: S) -> Result<S::Ok, S::Error> {
        let mut previous = 0;
        let to_delta = |&sum: &i64| sum.wrapping_sub(std::mem::replace(&mut previous, sum));
        serializer.collect_seq(sums.iter().map(to_delta))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<i64>, D::Error> {
        let mut sums = Vec::<i64>::deserialize(deserializer)?;
        for index in 1..sums.len() {
            sums[index] = sums[index].wrapping_add(sums[index - 1]);
        }
        Ok(sums)
    }
}
