use std::path::PathBuf;

use local_agent::{CompressionTarget, PublicModel, detect_file_kind};

use crate::cli::context::{CommandContext, open_inputs};
use crate::cli::error::Result;
use crate::cli::flags::parsers::parse_positive_float;
use crate::cli::flags::{ColumnsFlag, ForceFlag};
use crate::cli::output::CommandReport;

/// Compress images, waveforms or an encrypted file to a target size or quality
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent compress a.png -m photos.model -o a.sv --psnr 35")]
pub struct CompressArgs {
    /// Image, waveform, a directory of them, or an encrypted file, which requires no key
    #[arg(value_name = "INPUT")]
    input_path: PathBuf,
    /// Model file
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: PathBuf,
    /// Output compressed file
    #[arg(short, long = "output", value_name = "FILE")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    columns: ColumnsFlag,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct TargetFlags {
    /// Target PSNR of each input, in dB; estimated for an encrypted file
    #[arg(long, value_name = "DB", value_parser = parse_positive_float, allow_negative_numbers = true)]
    psnr: Option<f64>,
    /// Target size of each input, in bits per pixel or per waveform sample
    #[arg(long, value_name = "BITS", value_parser = parse_positive_float, allow_negative_numbers = true)]
    bpp: Option<f64>,
    /// Target RMS error of each input, in the input's units
    #[arg(long, value_name = "E", value_parser = parse_positive_float, allow_negative_numbers = true)]
    rms: Option<f64>,
}

impl CompressArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { input_path, model_path, output_path, force, columns, target } = self;
        let target = match target {
            TargetFlags { psnr: Some(psnr), .. } => CompressionTarget::Psnr(psnr),
            TargetFlags { bpp: Some(bpp), .. } => CompressionTarget::Bpp(bpp),
            TargetFlags { rms, .. } => CompressionTarget::Rms(rms.unwrap_or_default()),
        };
        let output = context.create_destination(&output_path, force).protect_paths([&model_path]);
        let (report, skipped_count) = if detect_file_kind(&input_path).is_some() {
            columns.reject_column_selection("an encrypted file")?;
            let model = PublicModel::open(&model_path)?;
            (context.create_agent()?.compress_encrypted(&model, &input_path, target, output)?, 0)
        } else {
            let model = context.open_model(&model_path)?;
            let (inputs, skipped_count) = open_inputs(&[input_path])?;
            let inputs = columns.match_input_columns(inputs, &model)?;
            (context.create_agent()?.compress(&model, &inputs, target, output)?, skipped_count)
        };
        let input_count = report.inputs.len();
        let report = CommandReport::new(report).with_input_counts(input_count, skipped_count);
        Ok(report.with_output_path(&output_path))
    }
}
