use std::path::{Path, PathBuf};
use std::sync::Arc;

use local_agent::signals::discover_inputs;
use local_agent::{Agent, AgentConfig, Destination, Input, Key, Model};
use tracing_subscriber::EnvFilter;

use super::error::{CliError, Result};
use super::flags::ForceFlag;
use super::output::{print_message, report_skipped_paths};
use super::passphrase::prompt_key_passphrase;
use super::progress::TerminalObserver;

/// The resolved configuration and the progress observer that are passed to each command.
pub struct CommandContext {
    pub config: AgentConfig,
    pub terminal: Arc<TerminalObserver>,
}

impl CommandContext {
    /// Initializes logging, the global thread pool and the signal handler.
    pub fn new(config: AgentConfig) -> Result<Self> {
        if let Ok(filter) = EnvFilter::try_from_env("SPARSEVEIL_LOG") {
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
        }
        if let Some(thread_count) = config.thread_count {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(thread_count.get().into());
            builder
                .build_global()
                .map_err(|source| CliError::ThreadPool { thread_count, source })?;
        }
        let terminal = Arc::<TerminalObserver>::default();
        terminal.clone().install_signal_handler()?;
        Ok(Self { config, terminal })
    }

    pub fn is_json_output(&self) -> bool {
        self.config.json_output == Some(true)
    }

    /// Returns an agent for `config.server_url`, or for a new embedded server if the URL is `None`.
    pub fn create_agent(&self) -> Result<Agent> {
        match self.config.load_remote()? {
            Some(remote) => {
                self.terminal.enable_grace_period();
                Ok(Agent::connect_with_observer(&remote, self.terminal.clone())?)
            }
            #[cfg(feature = "embedded")]
            None => Ok(Agent::start_embedded_with_observer(None, self.terminal.clone())?),
            #[cfg(not(feature = "embedded"))]
            None => Err(CliError::NoEmbeddedServer),
        }
    }

    /// Connects to `config.server_url`, for jobs that outlive this process. If the URL is `None`,
    /// returns a `RemoteServerRequired` error that names `operation`.
    pub fn connect_remote_agent(&self, operation: &'static str) -> Result<Agent> {
        if self.config.server_url.is_none() {
            return Err(CliError::RemoteServerRequired { operation });
        }
        self.create_agent()
    }

    /// Loads the key file, which must exist. Prompts for a passphrase if one is required.
    pub fn load_key(&self) -> Result<Key> {
        Ok(self.config.load_key(prompt_key_passphrase)?)
    }

    /// Loads the key for a new model. If `config.key_path` is `None`, first creates the default
    /// key file unless that file exists.
    pub fn load_or_create_key(&self) -> Result<Key> {
        if let Some(path) = self.config.create_default_key()? {
            print_backup_reminder(&path);
        }
        self.load_key()
    }

    pub fn open_model(&self, path: &Path) -> Result<Model> {
        Ok(Model::open(path, &self.load_key()?)?)
    }

    /// Returns a destination for `path` that never replaces the token, CA or config file.
    pub fn create_destination(&self, path: &Path, flag: ForceFlag) -> Destination {
        let AgentConfig { token_path, ca_path, config_path, .. } = &self.config;
        let protected_paths = [token_path, ca_path, config_path].into_iter().flatten();
        Destination::from(path).force(flag.force).protect_paths(protected_paths)
    }
}

/// Returns the inputs in `paths` (files or directories) and the count of skipped directory entries.
pub fn open_inputs(paths: &[PathBuf]) -> Result<(Vec<Input<'static>>, usize)> {
    let discovered = discover_inputs(paths)?;
    report_skipped_paths(&discovered.skipped_paths);
    Ok((discovered.inputs, discovered.skipped_paths.len()))
}

pub fn print_backup_reminder(key_path: &Path) {
    let path = key_path.display();
    print_message(format_args!(
        "created a key at {path}; back it up, because decoding requires it"
    ));
}
