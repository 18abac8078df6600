//! Reads key passphrases from the terminal, stdin or `SPARSEVEIL_PASSPHRASE`.

use std::io::{IsTerminal, stdin};
use std::path::Path;

use local_agent::AgentConfig;
use zeroize::Zeroizing;

use super::error::{CliError, Result};

/// Prompts for the passphrase of the key file at `path`. Returns `None` if reading fails.
pub fn prompt_key_passphrase(path: &Path) -> Option<Zeroizing<String>> {
    prompt_passphrase(&format!("Passphrase for {}: ", path.display()))
}

/// Returns the passphrase for a new key from `SPARSEVEIL_PASSPHRASE`, or else from a prompt. If
/// stdin is a terminal, prompts twice and returns `PassphraseMismatch` if the entries differ.
pub fn read_new_passphrase() -> Result<Zeroizing<String>> {
    let read_passphrase = |prompt| {
        let passphrase =
            AgentConfig::read_passphrase_variable().or_else(|| prompt_passphrase(prompt));
        passphrase.ok_or(CliError::MissingPassphrase)
    };
    let passphrase = read_passphrase("New passphrase: ")?;
    if stdin().is_terminal() && read_passphrase("Confirm passphrase: ")? != passphrase {
        return Err(CliError::PassphraseMismatch);
    }
    Ok(passphrase)
}

/// Reads a passphrase without echo if stdin is a terminal, and otherwise as one line of stdin.
/// Returns `None` at end of file or on a read error.
fn prompt_passphrase(prompt: &str) -> Option<Zeroizing<String>> {
    let line = if stdin().is_terminal() {
        rpassword::prompt_password(prompt)
    } else {
        stdin().lines().next()?
    };
    line.ok().map(Zeroizing::new)
}
