//! Detects monotonic and uniformly spaced columns in a sample of rows.

use super::number::{DecimalMark, parse_number};
use super::records::CsvRecord;

/// The minimum number of rows for trend detection. A smaller sample can be monotonic by chance.
pub(super) const MIN_TREND_ROW_COUNT: usize = 8;

pub(super) struct NumericColumnSample {
    values: Vec<f64>,
}

impl NumericColumnSample {
    /// Parses `column` of `rows`. Returns `None` unless every cell is a finite number.
    pub fn from_column(rows: &[&CsvRecord], column: usize) -> Option<Self> {
        let parse_all = |mark| -> Option<Vec<f64>> {
            let parse_cell = |row: &&CsvRecord| parse_number(row.cells.get(column), mark);
            rows.iter().map(|row| parse_cell(row).filter(|value| value.is_finite())).collect()
        };
        parse_all(DecimalMark::Point)
            .or_else(|| parse_all(DecimalMark::Comma))
            .map(|values| Self { values })
    }

    pub fn has_only_integers(&self) -> bool {
        self.values.iter().all(|value| value.fract() == 0.0)
    }

    pub fn has_distinct_values(&self) -> bool {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.is_sorted_by(|a, b| a < b)
    }

    /// Whether `values` is non-increasing, or non-decreasing except for at most one reset per two
    /// increases, as in concatenated tables. Returns `false` for constant values.
    pub fn is_monotonic(&self) -> bool {
        let rise_count = self.iter_steps().filter(|&step| step > 0.0).count();
        let falls: Vec<_> = self.values.windows(2).filter(|pair| pair[1] < pair[0]).collect();
        match rise_count {
            0 => !falls.is_empty(),
            _ => {
                2 * falls.len() <= rise_count && falls.iter().all(|pair| pair[1] <= self.values[0])
            }
        }
    }

    /// Whether `values` holds ordered Unix timestamps from 2001 to 2100, in seconds, milliseconds,
    /// microseconds or nanoseconds.
    pub fn is_unix_time(&self) -> bool {
        let is_in_unit =
            |unit: f64| self.values.iter().all(|value| (1e9..4.1e9).contains(&(value / unit)));
        self.values.len() >= MIN_TREND_ROW_COUNT
            && [1.0, 1e3, 1e6, 1e9].into_iter().any(is_in_unit)
            && (self.values.is_sorted() || self.is_monotonic())
    }

    /// Whether `values` holds integers that increase by 1 in at least 90 % of the steps.
    pub fn is_counter(&self) -> bool {
        self.has_only_integers() && self.find_uniform_step() == Some(1.0)
    }

    /// Returns the median difference between consecutive `values`. Returns `None` unless there are
    /// [`MIN_TREND_ROW_COUNT`] values, the median is positive, and 90 % of the differences are
    /// within 51 % of the median.
    pub fn find_uniform_step(&self) -> Option<f64> {
        if self.values.len() < MIN_TREND_ROW_COUNT {
            return None;
        }
        let mut steps: Vec<_> = self.iter_steps().collect();
        steps.sort_by(f64::total_cmp);
        let median = steps[steps.len() / 2];
        let uniform_count =
            steps.iter().filter(|&step| (step - median).abs() < 0.51 * median).count();
        (10 * uniform_count >= 9 * steps.len()).then_some(median)
    }

    fn iter_steps(&self) -> impl Iterator<Item = f64> {
        self.values.windows(2).map(|pair| pair[1] - pair[0])
    }
}
