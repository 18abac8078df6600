use crate::cli::error::{CliError, Result};
use crate::cli::output::write_stdout;

/// Print a shell completion script
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent completions bash")]
pub struct CompletionsArgs {
    /// Shell to generate the script for
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn print_script(self, mut command: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "local-agent", &mut script);
        write_stdout(&script).map_err(CliError::Stdout)
    }
}
