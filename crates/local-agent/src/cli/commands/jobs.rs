use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use local_agent::{Agent, ErrorKind, FileKind, OutputKind};
use serde_json::json;

use super::learn::save_model;
use crate::cli::context::CommandContext;
use crate::cli::error::{CliError, Result};
use crate::cli::flags::ForceFlag;
use crate::cli::output::CommandReport;

/// Manage learning jobs on a remote server
#[derive(clap::Subcommand)]
#[command(after_help = "Example: local-agent jobs list --server https://edge:50051")]
pub enum JobsCommand {
    /// List this tenant's jobs
    #[command(after_help = "Example: local-agent jobs list --server https://edge:50051")]
    List,
    /// Show a job's progress until it ends; Ctrl-C does not cancel the job
    #[command(after_help = "Example: local-agent jobs watch \"$job\"")]
    Watch(JobArgument),
    /// Wait for a job and save its model
    #[command(after_help = "Example: local-agent jobs fetch \"$job\" -o camera.model")]
    Fetch {
        #[command(flatten)]
        job: JobArgument,
        /// Output model file
        #[arg(short, long = "output", value_name = "MODEL")]
        output_path: PathBuf,
        #[command(flatten)]
        force: ForceFlag,
    },
    /// Cancel a job and keep its record
    #[command(after_help = "Example: local-agent jobs cancel \"$job\"")]
    Cancel(JobArgument),
    /// Cancel jobs and delete all of their data from the server
    #[command(after_help = "Example: local-agent jobs delete \"$job\"")]
    Delete {
        /// Job IDs, from `learn --detach` or `jobs list`
        #[arg(required = true, value_name = "JOB")]
        job_ids: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct JobArgument {
    /// Job ID, from `learn --detach` or `jobs list`
    #[arg(value_name = "JOB")]
    id: String,
}

impl JobsCommand {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let agent = context.connect_remote_agent("`jobs`")?;
        Ok(match self {
            Self::List => CommandReport::new(agent.list_jobs()?),
            Self::Watch(job) => CommandReport::new(agent.watch_job(&job.id)?),
            Self::Fetch { job, output_path, force } => {
                let output = context.create_destination(&output_path, force);
                output.check_file_writable(OutputKind::Container(FileKind::Model))?;
                save_model(&agent.fetch(&context.load_key()?, &job.id)?, output)?
            }
            Self::Cancel(job) => CommandReport::new(agent.cancel_job(&job.id)?),
            Self::Delete { job_ids } if job_ids.len() == 1 => {
                agent.delete_job(&job_ids[0])?;
                CommandReport::new(json!({ "deleted": job_ids[0] }))
            }
            Self::Delete { job_ids } => delete_jobs(&agent, job_ids)?,
        })
    }
}

/// Deletes each distinct job in `job_ids`. Errors of `ErrorKind::Server` are collected in
/// `JobsNotDeleted`. Any other error would recur for every job, and is returned immediately.
fn delete_jobs(agent: &Agent, mut job_ids: Vec<String>) -> Result<CommandReport> {
    let mut seen_ids = HashSet::new();
    job_ids.retain(|job_id| seen_ids.insert(job_id.clone()));
    let mut job_ids_by_cause = BTreeMap::<_, Vec<_>>::new();
    let mut deleted_count = 0;
    for job_id in &job_ids {
        match agent.delete_job(job_id) {
            Ok(()) => deleted_count += 1,
            Err(error) if error.kind() == ErrorKind::Server => {
                job_ids_by_cause.entry(error.to_string()).or_default().push(job_id.clone());
            }
            Err(error) => return Err(error.into()),
        }
    }
    let job_count = job_ids.len();
    if deleted_count < job_count {
        return Err(CliError::JobsNotDeleted { deleted_count, job_count, job_ids_by_cause });
    }
    let text = job_ids.iter().map(|job_id| format!("deleted  {job_id}\n")).collect();
    Ok(CommandReport::new(json!({ "deleted": job_ids })).with_text(text))
}
