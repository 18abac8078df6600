use std::collections::BTreeMap;

use local_agent::signals::align_columns;
use local_agent::{Input, Model};

use crate::cli::error::{CliError, Result};
use crate::cli::output::print_message;

/// The maximum number of column names in one message.
const MAX_LISTED_COLUMNS: usize = 12;

/// The `--columns` flag, shared by the commands that read tables as signals.
#[derive(clap::Args)]
#[group(skip)]
pub struct ColumnsFlag {
    /// Signal columns of text tables, by name or 1-based index [default: the model's, or all
    /// except time, index and text columns]
    #[arg(long = "columns", id = "columns", value_name = "NAME,...", value_delimiter = ',')]
    pub names: Vec<String>,
}

impl ColumnsFlag {
    /// Selects the signal columns of `inputs` for a new model, and calls `print_column_notes`.
    pub fn align_input_columns<'a>(
        &self,
        inputs: Vec<Input<'a>>,
        frame_length: Option<usize>,
    ) -> Result<Vec<Input<'a>>> {
        let (inputs, _) = align_columns(&self.select_columns(inputs)?, frame_length)?;
        print_column_notes(&inputs).map(|()| inputs)
    }

    /// Selects the signal columns of `inputs` for `model`, and calls `print_column_notes`.
    pub fn match_input_columns<'a>(
        &self,
        inputs: Vec<Input<'a>>,
        model: &Model,
    ) -> Result<Vec<Input<'a>>> {
        let inputs = model.match_columns(&self.select_columns(inputs)?)?;
        inputs.iter().try_for_each(|input| input.count_signals(model.transform()).map(drop))?;
        print_column_notes(&inputs).map(|()| inputs)
    }

    /// Returns a `FixedColumns` error for `file_kind` if `--columns` is set.
    pub fn reject_column_selection(&self, file_kind: &'static str) -> Result<()> {
        if self.names.is_empty() { Ok(()) } else { Err(CliError::FixedColumns { file_kind }) }
    }

    fn select_columns<'a>(&self, mut inputs: Vec<Input<'a>>) -> Result<Vec<Input<'a>>> {
        if !self.names.is_empty() {
            inputs.iter_mut().try_for_each(|input| input.select_columns(&self.names))?;
        }
        Ok(inputs)
    }
}

/// Prints which columns of `inputs` are stored verbatim as text, and which time or index columns
/// are encoded lossily. Inputs with equal column reports share one message.
fn print_column_notes(inputs: &[Input]) -> Result<()> {
    let mut groups = BTreeMap::new();
    for input in inputs {
        groups.entry(input.report_columns()?).or_insert_with(Vec::new).push(input.name().into());
    }
    for (report, input_names) in groups {
        let source = format_name_list(&input_names, 1);
        if !report.carried.is_empty() {
            let columns = format_name_list(&report.carried, MAX_LISTED_COLUMNS);
            print_message(format_args!(
                "note: {source}: carried as text, not coded: {columns}; --columns overrides this"
            ));
        }
        if !report.coded_axes.is_empty() {
            let columns = format_name_list(&report.coded_axes, MAX_LISTED_COLUMNS);
            print_message(format_args!(
                "note: {source}: the model codes these time or index columns lossily: {columns}"
            ));
        }
    }
    Ok(())
}

fn format_name_list(names: &[String], max_count: usize) -> String {
    match names.split_at_checked(max_count) {
        Some((listed, omitted)) if !omitted.is_empty() => {
            format!("{} and {} more", listed.join(", "), omitted.len())
        }
        _ => names.join(", "),
    }
}
