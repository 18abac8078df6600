/// The `--force` flag, shared by the commands that can overwrite a file.
#[derive(clap::Args, Clone, Copy)]
pub struct ForceFlag {
    /// Overwrite a model, a file of another kind or a decoded file's original; never a key or an input
    #[arg(long)]
    pub force: bool,
}
