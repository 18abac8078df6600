//! Formats a clap error as one line, from its `ErrorKind` and context values.

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

pub fn format_usage_error(error: &Error) -> String {
    let get_context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let argument = get_context(ContextKind::InvalidArg);
    let value = get_context(ContextKind::InvalidValue);
    let other_argument = get_context(ContextKind::PriorArg);
    let mut message = match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::UnknownArgument, _) => format!("unexpected argument '{argument}' found"),
        (ErrorKind::InvalidSubcommand, _) => {
            format!("unrecognized subcommand '{}'", get_context(ContextKind::InvalidSubcommand))
        }
        (ErrorKind::MissingRequiredArgument, Some(ContextValue::Strings(arguments))) => {
            format!("the following required arguments were not provided: {}", arguments.join(" "))
        }
        (ErrorKind::InvalidValue, _) if value.is_empty() => {
            format!("a value is required for '{argument}'")
        }
        (ErrorKind::InvalidValue | ErrorKind::ValueValidation | ErrorKind::TooManyValues, _) => {
            format!("invalid value '{value}' for '{argument}'")
        }
        (ErrorKind::ArgumentConflict, _) if argument == other_argument => {
            format!("the argument '{argument}' cannot be used multiple times")
        }
        (ErrorKind::ArgumentConflict, _) if !other_argument.is_empty() => {
            format!("the argument '{argument}' cannot be used with '{other_argument}'")
        }
        (kind, Some(_)) => format!("{kind}: '{argument}'"),
        (kind, None) => kind.to_string(),
    };
    if let Some(source) = std::error::Error::source(error) {
        message += &format!(": {source}");
    }
    for (kind, value) in error.context().filter(|(_, value)| !value.to_string().is_empty()) {
        message += &match kind {
            ContextKind::SuggestedArg => format!("; a similar argument exists: '{value}'"),
            ContextKind::SuggestedSubcommand => format!("; a similar subcommand exists: '{value}'"),
            ContextKind::SuggestedValue => format!("; a similar value exists: '{value}'"),
            ContextKind::ValidValue => format!("; possible values: {value}"),
            ContextKind::ValidSubcommand => format!("; subcommands: {value}"),
            ContextKind::Suggested => format!("; {value}"),
            _ => continue,
        };
    }
    message
}
