use std::num::NonZeroUsize;
use std::path::PathBuf;

use local_agent::{DenoiseOptions, denoise_file};

use crate::cli::context::CommandContext;
use crate::cli::error::Result;
use crate::cli::flags::ForceFlag;
use crate::cli::flags::parsers::parse_positive_float;
use crate::cli::output::CommandReport;

/// Remove Gaussian noise from an image; runs locally, and requires a key only with --model
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent denoise noisy.png -o denoised.png --sigma 20")]
pub struct DenoiseArgs {
    /// Image, float TIFF, or .npy array of shape height × width (× 3)
    #[arg(value_name = "IMAGE")]
    image_path: PathBuf,
    /// Output file, whose extension selects the format
    #[arg(short, long = "output", value_name = "OUTPUT")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    /// Standard deviation of the noise, in the image's units [default: estimated]
    #[arg(long, value_name = "S", value_parser = parse_positive_float, allow_negative_numbers = true)]
    sigma: Option<f64>,
    /// Model that provides the initial atoms [default: the overcomplete DCT]
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: Option<PathBuf>,
    /// Number of iterations that adapt the atoms to the image
    #[arg(long = "iterations", value_name = "N")]
    #[arg(default_value_t = DenoiseOptions::default().iteration_count)]
    iteration_count: usize,
    /// Distance between windows; larger is faster [default: 1, or 2 for a large image]
    #[arg(long, value_name = "PIXELS")]
    stride: Option<NonZeroUsize>,
}

impl DenoiseArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { model_path, output_path, force, sigma, iteration_count, stride, .. } = self;
        let output = context.create_destination(&output_path, force).protect_paths(&model_path);
        let model = model_path.map(|path| context.open_model(&path)).transpose()?;
        let initial_model = model.as_ref();
        let options = DenoiseOptions { sigma, initial_model, iteration_count, stride };
        let report = denoise_file(&self.image_path, output, &options, &*context.terminal)?;
        Ok(CommandReport::new(report).with_output_path(&output_path))
    }
}
