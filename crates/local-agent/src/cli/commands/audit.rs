use std::path::{Path, PathBuf};

use local_agent::audit::{AuditReport, AuditTarget, audit};
use local_agent::signals::Dataset;
use local_agent::{Classifier, FileKind, LearnOptions};

use crate::cli::context::{CommandContext, open_inputs};
use crate::cli::error::Result;
use crate::cli::flags::parsers::parse_count;
use crate::cli::flags::{ColumnsFlag, ForceFlag};
use crate::cli::output::{CommandReport, format_table, sanitize_text};
use crate::cli::passphrase::prompt_key_passphrase;

/// Simulate an honest-but-curious server and report what it recovers from the inputs; runs locally
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent audit camera.png -o audit")]
pub struct AuditArgs {
    /// Input files or directories, as they would be sent in one command
    #[arg(required = true, value_name = "INPUT")]
    input_paths: Vec<PathBuf>,
    /// Output directory for the report, its images and view.npy
    #[arg(short, long = "output", value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    columns: ColumnsFlag,
    /// Audit the use of this model or classifier [default: audit `learn`]
    #[arg(short, long = "model", value_name = "MODEL")]
    #[arg(conflicts_with_all = ["patch_size", "frame_length"])]
    model_path: Option<PathBuf>,
    /// Audit `encrypt` and `compress`, which shuffle each input separately, instead of `encode`
    #[arg(long, requires = "model_path")]
    compress: bool,
    /// Side length of an image patch
    #[arg(long = "patch", value_name = "PIXELS", value_parser = parse_count)]
    #[arg(default_value_t = LearnOptions::default().patch_size)]
    patch_size: usize,
    /// Frame length of a waveform; treats a table's columns as channels [default: 64]
    #[arg(long = "frame", value_name = "SAMPLES", value_parser = parse_count)]
    frame_length: Option<usize>,
}

impl AuditArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { input_paths, columns, model_path, patch_size, frame_length, .. } = self;
        let output = context.create_destination(&self.output_directory, self.force);
        let output = output.protect_paths(&model_path);
        output.check_directory_writable()?;
        let run_audit = |target: AuditTarget| audit(target, output, &*context.terminal);
        let report = match &model_path {
            Some(path) if local_agent::read_file_properties(path)?.kind == FileKind::Classifier => {
                columns.reject_column_selection("a classifier")?;
                let classifier = &Classifier::open(path, &context.load_key()?)?;
                let features = classifier.features();
                let labels = classifier.labels();
                let samples = &Dataset::load_prediction_sets(&input_paths, features, labels)?;
                run_audit(AuditTarget::Classify { classifier, samples })
            }
            Some(path) => {
                let model = &context.open_model(path)?;
                let inputs = &columns.match_input_columns(open_inputs(&input_paths)?.0, model)?;
                run_audit(match self.compress {
                    true => AuditTarget::Compress { model, inputs },
                    false => AuditTarget::Encode { model, inputs },
                })
            }
            None => {
                let inputs =
                    &columns.align_input_columns(open_inputs(&input_paths)?.0, frame_length)?;
                let key = &context.config.load_or_generate_key(prompt_key_passphrase)?;
                run_audit(AuditTarget::Learn { key, inputs, patch_size, frame_length })
            }
        }?;
        let text = format_report(&report, &self.output_directory);
        Ok(CommandReport::new(&report).with_files(&report.files).with_text(text))
    }
}

fn format_report(report: &AuditReport, output_directory: &Path) -> String {
    let join_lines = |lines: &[String]| {
        lines.iter().map(|line| sanitize_text(line)).collect::<Vec<_>>().join("\n")
    };
    format!(
        "{}\n\n{}\n\nImages: {}\n\n{}",
        join_lines(&report.describe_scope()),
        format_table(report.build_metrics_table()),
        output_directory.join("report.html").display(),
        join_lines(&report.summary)
    )
}
