//! Detects a column, such as a Unix timestamp, that makes all rows nearly parallel. The server
//! cannot identify the column in ciphertext, and would only report `TooFewDirections`.

use shared::Cancellation;
use shared::learn::sample_directions;
use shared::linalg::{MatrixRef, Real};

use crate::Result;

/// The minimum ratio of a dominant value to every other value in its row.
const MIN_DOMINANCE_RATIO: f64 = 1e3;

/// Returns the index of the column that dominates every row by `MIN_DOMINANCE_RATIO`. Returns
/// `None` if there is no such column, or if `rows` has at least `atom_count` distinct directions.
pub fn find_dominant_column<T: Real>(
    rows: MatrixRef<T>,
    atom_count: usize,
    cancellation: &dyn Cancellation,
) -> Result<Option<usize>> {
    let get_magnitude = |row: &[T], column: usize| row[column].to_f64().abs();
    let first_row = rows.row(0);
    let by_magnitude = |&a: &usize, &b: &usize| {
        get_magnitude(first_row, a).total_cmp(&get_magnitude(first_row, b))
    };
    let column = (0..rows.column_count()).max_by(by_magnitude).unwrap_or(0);
    let get_largest_other = |row: &[T]| {
        let others = (0..row.len()).filter(|&other| other != column);
        others.map(|other| get_magnitude(row, other)).fold(0.0, f64::max)
    };
    let is_dominated =
        |row| get_magnitude(row, column) > MIN_DOMINANCE_RATIO * get_largest_other(row);
    let is_dominant = rows.row_count() >= atom_count
        && rows.iter_rows().all(is_dominated)
        && rows.iter_rows().any(|row| get_largest_other(row) > 0.0)
        && sample_directions(&rows, atom_count, 0, cancellation)?.row_count() < atom_count;
    Ok(is_dominant.then_some(column))
}
