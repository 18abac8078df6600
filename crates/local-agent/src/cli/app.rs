//! The top-level parser, and the dispatch to each command.

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use super::commands;
use super::context::CommandContext;
use super::error::{CliError, Result};
use super::flags::GlobalFlags;

/// Dictionary learning and sparse coding on a server that never receives the key or the plaintext
#[derive(Parser)]
#[command(version, after_help = "Example: local-agent demo")]
pub struct Cli {
    #[command(flatten)]
    global_flags: GlobalFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(commands::demo::DemoArgs),
    Keygen(commands::keygen::KeygenArgs),
    Learn(commands::learn::LearnArgs),
    Encode(commands::encode::EncodeArgs),
    Encrypt(commands::encrypt::EncryptArgs),
    Compress(commands::compress::CompressArgs),
    Decode(commands::decode::DecodeArgs),
    Export(commands::export::ExportArgs),
    Denoise(commands::denoise::DenoiseArgs),
    #[command(subcommand)]
    Classify(ClassifyCommand),
    Audit(commands::audit::AuditArgs),
    Info(commands::info::InfoArgs),
    #[command(subcommand)]
    Jobs(commands::jobs::JobsCommand),
    #[cfg(feature = "embedded")]
    Paper(commands::paper::PaperArgs),
    Completions(commands::completions::CompletionsArgs),
}

/// Classify images or table rows by their sparse codes
#[derive(Subcommand)]
#[command(after_help = "Example: local-agent classify train iris.csv -o iris.classifier")]
enum ClassifyCommand {
    Train(commands::classify_train::TrainArgs),
    Predict(commands::classify_predict::PredictArgs),
}

/// Parses the process's arguments, runs the command and prints its report.
pub fn run_cli() -> Result<()> {
    let cli = Cli::try_parse().map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        | ErrorKind::DisplayVersion => error.exit(),
        _ => CliError::InvalidArguments(error),
    })?;
    let context = &CommandContext::new(cli.global_flags.resolve_config()?)?;
    let report = match cli.command {
        Command::Demo(args) => args.run_command(context),
        Command::Keygen(args) => args.run_command(context),
        Command::Learn(args) => args.run_command(context),
        Command::Encode(args) => args.run_command(context),
        Command::Encrypt(args) => args.run_command(context),
        Command::Compress(args) => args.run_command(context),
        Command::Decode(args) => args.run_command(context),
        Command::Export(args) => args.run_command(context),
        Command::Denoise(args) => args.run_command(context),
        Command::Classify(ClassifyCommand::Train(args)) => args.run_command(context),
        Command::Classify(ClassifyCommand::Predict(args)) => args.run_command(context),
        Command::Audit(args) => args.run_command(context),
        Command::Info(args) => args.run_command(),
        Command::Jobs(command) => command.run_command(context),
        #[cfg(feature = "embedded")]
        Command::Paper(args) => args.run_command(context),
        Command::Completions(args) => return args.print_script(Cli::command()),
    };
    context.terminal.clear_progress();
    report?.print_to_stdout(context.is_json_output()).map_err(CliError::Stdout)
}
