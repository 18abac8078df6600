use std::path::PathBuf;

use crate::cli::error::Result;
use crate::cli::output::CommandReport;

/// Print the header of a Sparseveil file and verify its checksum; requires no key
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent info camera.model")]
pub struct InfoArgs {
    /// Key, model, classifier, codes, encrypted or compressed file
    #[arg(value_name = "FILE")]
    input_path: PathBuf,
}

impl InfoArgs {
    pub fn run_command(self) -> Result<CommandReport> {
        Ok(CommandReport::new(local_agent::read_file_properties(self.input_path)?))
    }
}
