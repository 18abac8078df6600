use clap::{Command, CommandFactory, Parser};
use local_agent::error::ServerError;

use super::app::Cli;
use super::error::CliError;
use super::usage::format_usage_error;

/// Asserts that `command` and each subcommand has a description, help for every argument and a
/// parsable example. `name` is the full name of `command`.
fn assert_help_is_complete(command: &Command, name: &str) {
    assert!(command.get_about().is_some(), "`{name}` has no description");
    for argument in command.get_arguments() {
        assert!(argument.get_help().is_some(), "{} of `{name}` has no help", argument.get_id());
    }
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let example = after_help.strip_prefix("Example: ").unwrap_or_default();
    assert!(example.starts_with(name), "`{name}` has no example");
    if let Err(error) = Cli::try_parse_from(example.split(' ')) {
        panic!("cannot parse `{example}`: {error}");
    }
    for subcommand in command.get_subcommands() {
        assert_help_is_complete(subcommand, &format!("{name} {}", subcommand.get_name()));
    }
}

#[test]
fn every_argument_has_help_and_every_command_has_a_valid_example() {
    Cli::command().debug_assert();
    assert_help_is_complete(&Cli::command(), "local-agent");
}

#[test]
fn usage_error_includes_argument_and_value() {
    for (arguments, expected) in [
        ("encod", "unrecognized subcommand 'encod'; a similar subcommand exists: '"),
        ("learn --atoms", "a value is required for '--atoms <K>'"),
        ("learn --atoms 0", "invalid value '0' for '--atoms <K>': must be a positive integer"),
        ("learn --precision f8", "invalid value 'f8' for '--precision <PRECISION>'; possible"),
        ("learn --seed 1 --seed 2", "the argument '--seed <N>' cannot be used multiple times"),
        ("audit -m m --frame 8", "the argument '--model <MODEL>' cannot be used with '--frame"),
    ] {
        let error = Cli::try_parse_from(format!("local-agent {arguments}").split(' ')).err();
        let message = format_usage_error(&error.unwrap());
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn usage_error_suggests_a_similar_value() {
    let error = Cli::try_parse_from(["local-agent", "learn", "--method", "ksv"]).err().unwrap();
    assert!(format_usage_error(&error).contains("a similar value exists: 'ksvd'"));
}

#[test]
fn limit_error_includes_limit_specific_hint() {
    for (limit, expected) in [
        ("batch-memory", "full; pass --method online, or lower --sample"),
        ("stored-jobs", "full; find and remove them with `jobs list` and `jobs delete ID...`"),
        ("unknown", "full"),
    ] {
        let error = ServerError::LimitExceeded { limit: limit.into(), message: "full".into() };
        assert_eq!(CliError::from(error).to_string(), expected);
    }
}
