use std::path::{Path, PathBuf};

use local_agent::signals::Image;
use local_agent::{DemoReport, load_sample_image, run_demo};

use crate::cli::context::CommandContext;
use crate::cli::error::Result;
use crate::cli::flags::ForceFlag;
use crate::cli::output::CommandReport;

/// Encrypt an image, learn on the ciphertext, encode and decode it, and render each step
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent demo camera.png -o demo")]
pub struct DemoArgs {
    /// Input image [default: a built-in photograph]
    #[arg(value_name = "IMAGE")]
    image_path: Option<PathBuf>,
    /// Output directory for the images
    #[arg(short, long = "output", value_name = "DIR", default_value = "sparseveil-demo")]
    output_directory: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
}

impl DemoArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { image_path, output_directory, force } = self;
        let output =
            context.create_destination(&output_directory, force).protect_paths(&image_path);
        output.check_directory_writable()?;
        let image = match image_path {
            Some(path) => Image::open(&path)?,
            None => load_sample_image()?,
        };
        let agent = context.create_agent()?;
        let (report, artifacts) = run_demo(&agent, &context.load_or_create_key()?, &image)?;
        let paths = artifacts.save_to_directory(&output)?;
        let text = format_report(&report, &output_directory);
        Ok(CommandReport::new(report).with_files(&paths).with_text(text))
    }
}

fn format_report(report: &DemoReport, output_directory: &Path) -> String {
    let DemoReport { patch_count, atom_count, iteration_count, learning_seconds, .. } = report;
    let DemoReport { atoms_per_patch, psnr, wrong_key_psnr, flat_gray_psnr, .. } = report;
    let overview_line = match cfg!(feature = "embedded") {
        true => "  overview.png              original, ciphertext, dictionary and decoded image\n",
        false => "",
    };
    format!(
        "Encrypted {patch_count} patches.
The server learned {atom_count} atoms from the ciphertext: {iteration_count} iterations of K-SVD in {learning_seconds:.2} s.
It then encoded the ciphertext with {atoms_per_patch:.1} atoms per patch.

In {}:
{overview_line}  original.png
  ciphertext.png            the patches that the server received
  dictionary-encrypted.png  the atoms that the server learned, most used first
  dictionary-decrypted.png  the same atoms, decrypted
  decoded.png               decoded with the key: {psnr:.2} dB
  wrong-key.png             decoded with another key: {wrong_key_psnr:.2} dB (uniform gray: {flat_gray_psnr:.2} dB)",
        output_directory.display()
    )
}
