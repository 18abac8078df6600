use std::path::PathBuf;

use local_agent::signals::Dataset;
use local_agent::{ClassifierOptions, FileKind, OutputKind};
use serde_json::json;

use crate::cli::context::CommandContext;
use crate::cli::error::Result;
use crate::cli::flags::parsers::parse_count;
use crate::cli::flags::{ColumnsFlag, ForceFlag};
use crate::cli::output::{CommandReport, print_message, report_skipped_paths};

const COLUMNS_HELP: &str = "Feature columns of a text table, by name or 1-based index \
                            [default: all except label, time, index and text columns]";

/// Train a classifier on labeled images or a labeled table
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent classify train faces -o faces.classifier")]
#[command(mut_arg("columns", |arg| arg.help(COLUMNS_HELP)))]
pub struct TrainArgs {
    /// Directory with one subdirectory of images per label, or a table with a label column
    #[arg(value_name = "INPUT")]
    input_path: PathBuf,
    /// Output classifier file
    #[arg(short, long = "output", value_name = "MODEL")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    columns: ColumnsFlag,
    /// Label column, by name or 1-based index [default: the column named label, class or target,
    /// or else the text column]
    #[arg(long = "label", value_name = "COLUMN")]
    label_column: Option<String>,
    /// Maximum number of atoms per class; the atoms of a class with more samples are learned
    #[arg(long = "atoms", value_name = "K", value_parser = parse_count)]
    #[arg(default_value_t = ClassifierOptions::default().max_atoms_per_class)]
    max_atoms_per_class: usize,
    /// Maximum number of atoms per sample
    #[arg(long, value_name = "T", value_parser = parse_count)]
    #[arg(default_value_t = ClassifierOptions::default().sparsity)]
    sparsity: usize,
    /// Number of passes over each class whose atoms are learned
    #[arg(long = "iterations", value_name = "N")]
    #[arg(default_value_t = ClassifierOptions::default().iteration_count)]
    iteration_count: usize,
}

impl TrainArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { input_path, output_path, force, columns, label_column, .. } = self;
        let label_column = label_column.as_deref();
        let dataset =
            Dataset::load_training_set_with_features(&input_path, label_column, &columns.names)?;
        report_ignored_inputs(&dataset);
        let output = context.create_destination(&output_path, force).protect_paths(&dataset.files);
        output.check_file_writable(OutputKind::Container(FileKind::Classifier))?;
        let agent = context.create_agent()?;
        let Self { max_atoms_per_class, sparsity, iteration_count, .. } = self;
        let options = ClassifierOptions { max_atoms_per_class, sparsity, iteration_count };
        let classifier =
            agent.train_classifier(&context.load_or_create_key()?, &dataset, &options)?;
        classifier.save(output)?;
        Ok(CommandReport::new(json!({
            "output": output_path.to_string_lossy(),
            "model_id": classifier.model().id(),
            "samples": dataset.rows.row_count(),
            "features": dataset.rows.column_count(),
            "classes": classifier.labels().len(),
            "labels": classifier.labels(),
            "atoms": classifier.atom_classes().len(),
            "length": classifier.model().transform().get_signal_length(),
            "skipped": dataset.skipped_paths.len(),
        })))
    }
}

/// Prints the skipped files and the ignored columns of `dataset`.
pub fn report_ignored_inputs(dataset: &Dataset) {
    report_skipped_paths(&dataset.skipped_paths);
    if !dataset.ignored_columns.is_empty() {
        print_message(format_args!("ignored columns: {}", dataset.ignored_columns.join(", ")));
    }
}
