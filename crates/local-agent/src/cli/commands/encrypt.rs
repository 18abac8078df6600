use std::path::PathBuf;

use crate::cli::context::{CommandContext, open_inputs};
use crate::cli::error::Result;
use crate::cli::flags::parsers::parse_positive_float;
use crate::cli::flags::{ColumnsFlag, ForceFlag};
use crate::cli::output::CommandReport;

/// Encrypt images or waveforms into a file that can be compressed without the key; runs locally
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent encrypt camera.png -m camera.model -o camera.enc")]
pub struct EncryptArgs {
    /// Image, waveform, or a directory of them
    #[arg(value_name = "INPUT")]
    input_path: PathBuf,
    /// Model file
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: PathBuf,
    /// Output encrypted file
    #[arg(short, long = "output", value_name = "FILE")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    columns: ColumnsFlag,
    /// Quantize finely enough to compress to this RMS error [default: about 1 byte per sample]
    #[arg(long, value_name = "E", value_parser = parse_positive_float, allow_negative_numbers = true)]
    rms: Option<f64>,
}

impl EncryptArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { input_path, model_path, output_path, force, columns, rms } = self;
        let output = context.create_destination(&output_path, force).protect_paths([&model_path]);
        let model = context.open_model(&model_path)?;
        let (inputs, skipped_count) = open_inputs(&[input_path])?;
        let inputs = columns.match_input_columns(inputs, &model)?;
        let report = CommandReport::new(model.encrypt(&inputs, rms, output)?);
        Ok(report.with_input_counts(inputs.len(), skipped_count).with_output_path(&output_path))
    }
}
