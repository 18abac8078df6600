//! Selects the same signal columns, in the same order, in all text tables of a set of inputs.

use rayon::prelude::*;

use super::Input;
use crate::{ColumnSchema, Result, SignalTransform};

/// Reorders the signal columns of each table in `inputs` to match the first table that has a
/// header. Returns the inputs and the schema for a new model. Tables may differ in column count if
/// `frame_length` is `Some`.
pub fn align_columns<'a>(
    inputs: &[Input<'a>],
    frame_length: Option<usize>,
) -> Result<(Vec<Input<'a>>, ColumnSchema)> {
    let mut inputs = inputs.to_vec();
    let mut tables: Vec<_> = inputs.iter_mut().filter_map(Input::as_table_mut).collect();
    let Some(index) = (0..tables.len()).min_by_key(|&index| !tables[index].has_header()) else {
        return Ok((inputs, ColumnSchema::None));
    };
    let reference = tables.remove(index);
    // A single-column table is a waveform, so it does not constrain `signal_count`.
    let signal_count =
        Some(reference.count_signal_columns()).filter(|&count| frame_length.is_none() && count > 1);
    let schema = reference.build_schema();
    tables
        .into_iter()
        .try_for_each(|table| table.select_matching_columns(&schema, signal_count))?;
    Ok((load_tables(inputs)?, schema))
}

/// Selects the columns that match a model's `schema` in each table of `inputs`, and loads each
/// table's rows.
pub fn match_columns<'a>(
    inputs: &[Input<'a>],
    schema: &ColumnSchema,
    transform: SignalTransform,
) -> Result<Vec<Input<'a>>> {
    let signal_count =
        matches!(transform, SignalTransform::Rows { .. }).then(|| transform.get_signal_length());
    let mut inputs = inputs.to_vec();
    for table in inputs.iter_mut().filter_map(Input::as_table_mut) {
        table.select_matching_columns(schema, signal_count)?;
    }
    load_tables(inputs)
}

/// Reads the rows of the tables among `inputs` in parallel.
fn load_tables(inputs: Vec<Input<'_>>) -> Result<Vec<Input<'_>>> {
    let tables: Vec<_> = inputs.iter().filter_map(Input::as_table).collect();
    let error = tables.par_iter().find_map_first(|table| table.load_array().err());
    error.map_or(Ok(inputs), Err)
}
