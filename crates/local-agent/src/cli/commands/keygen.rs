use std::path::PathBuf;

use local_agent::{Destination, FileKind, Key, OutputKind, save_key};

use crate::cli::context::{CommandContext, print_backup_reminder};
use crate::cli::error::Result;
use crate::cli::output::CommandReport;
use crate::cli::passphrase::read_new_passphrase;

/// Generate a key, or derive a device key from the owner's key
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent keygen --key owner.key --device porch -o porch.key")]
pub struct KeygenArgs {
    /// Encrypt the new key file with a passphrase
    #[arg(long = "passphrase")]
    use_passphrase: bool,
    /// Derive the key of this device from the owner's --key
    #[arg(long = "device", value_name = "NAME", requires = "output_path")]
    device_name: Option<String>,
    /// Output key file [default: --key]
    #[arg(short, long = "output", value_name = "FILE")]
    output_path: Option<PathBuf>,
}

impl KeygenArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let path = self.output_path.map_or_else(|| context.config.prepare_key_path(), Ok)?;
        Destination::from(&path).check_file_writable(OutputKind::Container(FileKind::Key))?;
        let key = match &self.device_name {
            Some(name) => context.load_key()?.derive_device_key(name)?,
            None => Key::generate()?,
        };
        let passphrase = self.use_passphrase.then(read_new_passphrase).transpose()?;
        save_key(&key, &path, passphrase.as_deref().map(String::as_str))?;
        if self.device_name.is_none() {
            print_backup_reminder(&path);
        }
        Ok(CommandReport::new(local_agent::read_file_properties(&path)?).with_output_path(&path))
    }
}
