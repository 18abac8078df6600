use std::path::PathBuf;

use local_agent::{Destination, FileKind, Input, IterationStats, Model, OutputKind};
use serde_json::json;

use crate::cli::context::{CommandContext, open_inputs};
use crate::cli::error::Result;
use crate::cli::flags::{ColumnsFlag, ForceFlag, LearningFlags};
use crate::cli::output::{CommandReport, print_message};

/// Learn a dictionary on the ciphertext of images, arrays, tables or waveforms
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent learn camera.png -o camera.model --atoms 128")]
pub struct LearnArgs {
    /// Input files or directories
    #[arg(required = true, value_name = "INPUT")]
    input_paths: Vec<PathBuf>,
    /// Output model file
    #[arg(short, long = "output", value_name = "MODEL", required_unless_present = "detach")]
    output_path: Option<PathBuf>,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    columns: ColumnsFlag,
    #[command(flatten)]
    learning: LearningFlags,
    /// Upload the signals, print the job ID and exit; `jobs fetch` downloads the model
    #[arg(long)]
    detach: bool,
    /// Keep the upload on the server, so that a job with other settings can reuse it
    #[arg(long)]
    keep_upload: bool,
    /// Send patches in their original orientation and without dither; this reveals more
    #[arg(long = "upright", conflicts_with = "preset")]
    keep_orientation: bool,
}

impl LearnArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let (inputs, skipped_count) = open_inputs(&self.input_paths)?;
        let inputs = self.columns.align_input_columns(inputs, self.learning.frame_length)?;
        let mut options = self.learning.build_options(&inputs)?;
        options.keep_upload = self.keep_upload;
        options.keep_orientation = self.keep_orientation;
        let initial_atoms_path = self.learning.initial_atoms_path.as_deref();
        let input_paths = inputs.iter().filter_map(Input::path).chain(initial_atoms_path);
        let output = (self.output_path.as_deref())
            .map(|path| context.create_destination(path, self.force).protect_paths(input_paths));
        if let Some(output) = &output {
            output.check_file_writable(OutputKind::Container(FileKind::Model))?;
        }
        let agent = match self.detach {
            true => context.connect_remote_agent("--detach")?,
            false => context.create_agent()?,
        };
        let key = context.load_or_create_key()?;
        if options.initial_atoms.is_some() {
            local_agent::validate_learn_options(&inputs, &options)?;
            print_message(
                "note: a public dictionary passed to --init reveals this model's rotation to the server",
            );
        }
        if let Some(output) = output.filter(|_| !self.detach) {
            let report = agent
                .learn_and_save(&key, &inputs, &options, |model| save_model(&model, output))?;
            return Ok(report.with_input_counts(inputs.len(), skipped_count));
        }
        let job_id = agent.submit_job(&key, &inputs, &options)?;
        let output_path = self.output_path.unwrap_or("MODEL".into());
        print_message(format_args!(
            "download the model with: local-agent jobs fetch {job_id} -o {}",
            output_path.display()
        ));
        Ok(CommandReport::new(json!({ "job": job_id })).with_text(job_id))
    }
}

/// Saves `model` to `output`, and returns the training report, with RMS errors in input units.
pub fn save_model(model: &Model, output: Destination) -> local_agent::Result<CommandReport> {
    model.save(output.clone())?;
    let settings = model.settings();
    let training = model.training();
    let unit = model.sample_scale();
    let history = training.iter().flat_map(|training| &training.history);
    let history: Vec<_> =
        history.map(|stats| IterationStats { rms: stats.rms * unit, ..*stats }).collect();
    Ok(CommandReport::new(json!({
        "output": output.path().to_string_lossy(),
        "model_id": model.id(),
        "method": settings.method,
        "precision": model.precision(),
        "atoms": settings.atoms,
        "length": model.transform().get_signal_length(),
        "sparsity": settings.sparsity,
        "alpha": model.alpha(),
        "signals": training.map(|training| training.signal_count),
        "iterations": history.len(),
        "stop": training.map(|training| training.stop_reason),
        "rms": training.map(|training| training.rms * unit),
        "history": history,
    })))
}
