use std::path::PathBuf;

use local_agent::{FileKind, Model};
use serde_json::json;

use crate::cli::context::CommandContext;
use crate::cli::error::{CliError, Result};
use crate::cli::flags::ForceFlag;
use crate::cli::output::CommandReport;

/// Write a model's atoms or a file's codes as plaintext, for other tools; runs locally
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent export camera.model -o atoms.png")]
pub struct ExportArgs {
    /// Model or codes file
    #[arg(value_name = "FILE")]
    input_path: PathBuf,
    /// Model of the codes, or a directory that contains it
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: Option<PathBuf>,
    /// Output file: .npy, .csv or .png for a model; .npz for codes
    #[arg(short, long = "output", value_name = "OUTPUT")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
}

impl ExportArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { input_path, model_path, output_path, force } = self;
        let output = context.create_destination(&output_path, force);
        let output = output.protect_paths([&input_path]).protect_paths(&model_path);
        if local_agent::read_file_properties(&input_path)?.kind == FileKind::Codes {
            let model_path = model_path.ok_or(CliError::MissingModel)?;
            let model = Model::open_for_file(&input_path, &model_path, &context.load_key()?)?;
            model.export_codes(&input_path, output)?;
        } else {
            context.open_model(&input_path)?.export_atoms(output)?;
        }
        Ok(CommandReport::new(json!({})).with_output_path(&output_path))
    }
}
