use std::iter::once;
use std::path::{Path, PathBuf};

use local_agent::signals::{Dataset, FeatureLayout, write_cells};
use local_agent::{Classifier, ConfusionMatrix, Destination, OutputKind, Prediction};
use serde::Serialize;

use super::classify_train::report_ignored_inputs;
use crate::cli::context::CommandContext;
use crate::cli::error::{CliError, Result};
use crate::cli::flags::ForceFlag;
use crate::cli::output::{CommandReport, format_table};

/// The maximum number of labels for which the confusion matrix is printed.
const MAX_PRINTED_LABELS: usize = 50;

/// Predict the labels of images or table rows
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent classify predict unknown.png -m faces.classifier")]
pub struct PredictArgs {
    /// Images, directories of images, or tables
    #[arg(required = true, value_name = "INPUT")]
    input_paths: Vec<PathBuf>,
    /// Classifier file
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: PathBuf,
    /// Write the predictions to this file, and print only a summary
    #[arg(short, long = "output", value_name = "FILE.csv")]
    output_path: Option<PathBuf>,
    /// Write the confusion matrix to this file: rows are true labels, columns predicted labels
    #[arg(long = "confusion", value_name = "FILE.csv")]
    confusion_path: Option<PathBuf>,
    #[command(flatten)]
    force: ForceFlag,
}

#[derive(Serialize)]
struct PredictionRecord<'a> {
    #[serde(rename = "input")]
    input_name: String,
    /// The sample's 1-based row number in its table, or `None` for an image.
    #[serde(rename = "row", skip_serializing_if = "Option::is_none")]
    row_number: Option<usize>,
    label: &'a str,
    confidence: f64,
    #[serde(rename = "truth", skip_serializing_if = "Option::is_none")]
    true_label: Option<&'a str>,
    #[serde(skip)]
    class_index: usize,
}

impl PredictArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let classifier = Classifier::open(&self.model_path, &context.load_key()?)?;
        let labels = classifier.labels();
        let datasets =
            Dataset::load_prediction_sets(&self.input_paths, classifier.features(), labels)?;
        datasets.iter().for_each(report_ignored_inputs);
        let [output, confusion_output] = self.validate_destinations(context, &datasets)?;

        let agent = context.create_agent()?;
        let mut records = Vec::new();
        for dataset in &datasets {
            let predictions = agent.classify(&classifier, dataset.rows.view())?;
            for (row_index, prediction) in predictions.iter().enumerate() {
                records.push(PredictionRecord::new(dataset, row_index, prediction, labels));
            }
        }
        let pairs = records.iter().filter_map(|r| Some((r.true_label?, r.class_index)));
        let confusion = ConfusionMatrix::new(labels, pairs);
        if let Some(output) = confusion_output {
            write_csv(&output, format_confusion_rows(&confusion, |_, label| label.into()))?;
        }
        if let Some(output) = output {
            write_csv(&output, format_prediction_rows(&records))?;
        }
        if context.is_json_output() {
            return Ok(CommandReport::new(&records));
        }
        let listing = match &self.output_path {
            Some(path) => format!("wrote {} predictions to {}", records.len(), path.display()),
            None => format_table(format_prediction_rows(&records)),
        };
        Ok(CommandReport::new(())
            .with_text(format!("{listing}\n\n{}", format_accuracy_summary(&confusion))))
    }

    /// Validates `--output` and `--confusion`, and returns `[output, confusion_output]`. An entry
    /// is `None` if the corresponding flag is not set.
    fn validate_destinations(
        &self,
        context: &CommandContext,
        datasets: &[Dataset],
    ) -> Result<[Option<Destination>; 2]> {
        let has_labels = datasets.iter().flat_map(|dataset| &dataset.labels).any(Option::is_some);
        if self.confusion_path.is_some() && !has_labels {
            return Err(CliError::MissingLabels);
        }
        let create_destination = |path: &Path| {
            let input_paths = datasets.iter().flat_map(|dataset| &dataset.files);
            let destination = context.create_destination(path, self.force);
            destination.protect_paths(input_paths.chain([&self.model_path]))
        };
        let outputs = [&self.output_path, &self.confusion_path]
            .map(|path| path.as_deref().map(create_destination));
        if let [Some(output), Some(confusion_output)] = &outputs
            && output.has_same_target(confusion_output)
        {
            return Err(CliError::DuplicateOutput);
        }
        outputs
            .iter()
            .flatten()
            .try_for_each(|output| output.check_file_writable(OutputKind::Text))?;
        Ok(outputs)
    }
}

impl<'a> PredictionRecord<'a> {
    fn new(
        dataset: &'a Dataset,
        row_index: usize,
        &Prediction { class_index, confidence, .. }: &Prediction,
        labels: &'a [String],
    ) -> Self {
        let is_table = matches!(dataset.features, FeatureLayout::Columns { .. });
        Self {
            input_name: dataset.files[if is_table { 0 } else { row_index }].display().to_string(),
            row_number: is_table.then_some(row_index + 1),
            label: &labels[class_index],
            confidence,
            true_label: dataset.labels[row_index].as_deref(),
            class_index,
        }
    }
}

fn write_csv(output: &Destination, rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    Ok(output.write_file(OutputKind::Text, |file| Ok(write_cells(file, rows)?))?)
}

/// Returns a header and one row per record. Omits the `row` or `truth` column if that field is
/// `None` in every record.
fn format_prediction_rows(records: &[PredictionRecord]) -> impl Iterator<Item = Vec<String>> {
    let has_row_numbers = records.iter().any(|record| record.row_number.is_some());
    let has_true_labels = records.iter().any(|record| record.true_label.is_some());
    let header = ["input", "row", "label", "confidence", "truth"].map(String::from);
    let rows = records.iter().map(|record| {
        [
            record.input_name.clone(),
            record.row_number.unwrap_or(0).to_string(),
            record.label.into(),
            format!("{:.3}", record.confidence),
            record.true_label.unwrap_or_default().into(),
        ]
    });
    once(header).chain(rows).map(move |row| {
        let cells = row.into_iter().zip([true, has_row_numbers, true, true, has_true_labels]);
        cells.filter_map(|(cell, is_included)| is_included.then_some(cell)).collect()
    })
}

/// Returns a header and one row of counts per label of `confusion`. `format_header` maps a
/// column's index and label to its header cell.
fn format_confusion_rows(
    confusion: &ConfusionMatrix,
    format_header: impl Fn(usize, &str) -> String,
) -> impl Iterator<Item = Vec<String>> {
    let labels = confusion.labels.iter().enumerate();
    let headers = labels.clone().map(|(index, label)| format_header(index, label));
    let header = once("truth".into()).chain(headers).collect();
    once(header).chain(labels.map(|(row, &label)| {
        let counts = (0..confusion.labels.len()).map(|column| confusion.get_count(row, column));
        once(label.into()).chain(counts.map(|count| count.to_string())).collect()
    }))
}

/// Formats `confusion` and the accuracy. Returns an empty string if no sample has a true label.
fn format_accuracy_summary(confusion: &ConfusionMatrix) -> String {
    let correct_count = confusion.count_correct_predictions();
    let sample_count = confusion.count_samples();
    if sample_count == 0 {
        return String::new();
    }
    let matrix = if confusion.labels.len() > MAX_PRINTED_LABELS {
        "the confusion matrix is too wide to print; write it with --confusion".into()
    } else {
        // Labels as headers would make the columns too wide, so rows and columns are numbered.
        let rows = format_confusion_rows(confusion, |index, _| (index + 1).to_string());
        let row_numbers = once(String::new()).chain((1..).map(|number: usize| number.to_string()));
        format_table(row_numbers.zip(rows).map(|(number, row)| once(number).chain(row).collect()))
    };
    let accuracy = 100.0 * correct_count as f64 / sample_count as f64;
    format!("{matrix}\n\naccuracy {accuracy:.1} % ({correct_count} of {sample_count})")
}
