use std::path::PathBuf;

use local_agent::Model;
use serde_json::json;

use crate::cli::context::CommandContext;
use crate::cli::error::Result;
use crate::cli::flags::ForceFlag;
use crate::cli::output::CommandReport;

/// Reconstruct the input of a codes, encrypted or compressed file; runs locally
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent decode a.codes -m camera.model -o decoded.png")]
pub struct DecodeArgs {
    /// Codes, encrypted or compressed file
    #[arg(value_name = "FILE")]
    input_path: PathBuf,
    /// Model of the file, or a directory that contains it
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: PathBuf,
    /// Output file, whose extension selects the format; a directory for several inputs
    #[arg(short, long = "output", value_name = "OUTPUT")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
}

impl DecodeArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { input_path, model_path, output_path, force } = self;
        let model = Model::open_for_file(&input_path, &model_path, &context.load_key()?)?;
        let output = context.create_destination(&output_path, force).protect_paths([model_path]);
        let paths = model.decode(&input_path, output)?;
        Ok(CommandReport::new(json!({})).with_output_path(&output_path).with_files(&paths))
    }
}
