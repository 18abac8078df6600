use std::path::{Path, PathBuf};

use edge_server::auth::{BearerToken, CredentialFile, Tenant, TokenStore};

use super::error::{CliError, Result};
use super::process::print_line;

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Print a new token; only its hash is stored
    #[command(after_help = "Example:\n  edge-server token add lab -o lab.token")]
    Add {
        /// Tenant that the token authenticates; its tokens have access to the same jobs
        tenant: Tenant,
        /// Write the token to this file rather than print it
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print each token's id and tenant
    #[command(after_help = "Example:\n  edge-server token list")]
    List,
    /// Revoke one token, or all tokens of a tenant
    #[command(after_help = "Example:\n  edge-server token revoke lab")]
    Revoke {
        /// Token id or tenant name
        #[arg(value_name = "ID|TENANT")]
        name: String,
    },
}

impl TokenCommand {
    pub fn run_subcommand(self, data_dir: &Path) -> Result {
        let tokens = TokenStore::from_data_dir(data_dir);
        match self {
            Self::Add { tenant, output } => {
                add_token(&tokens, &tenant, output.map(CredentialFile::for_token).transpose()?)
            }
            Self::List => (tokens.list_tokens()?.iter()).try_for_each(|record| {
                print_line(format!("{} {}", record.get_id(), record.tenant))
            }),
            Self::Revoke { name } => revoke_tokens(&tokens, &name),
        }
    }
}

pub fn add_token(tokens: &TokenStore, tenant: &Tenant, output: Option<CredentialFile>) -> Result {
    let token = BearerToken::new_random()?;
    tokens.check_store_writable(&token)?;
    // The token is output before it is stored, so that a failed output cannot enable authentication
    // with a token that no client has.
    match output {
        Some(file) => file.write_credential(&format!("{}\n", token.expose_secret()))?,
        None => print_line(token.expose_secret())?,
    }
    tokens.add_token(&token, tenant)?;
    eprintln!(
        "Created token {} for tenant {tenant}. Agents pass it in a --token-file.",
        token.compute_id()
    );
    Ok(())
}

fn revoke_tokens(tokens: &TokenStore, name: &str) -> Result {
    let mut records = tokens.list_tokens()?;
    records.retain(|record| record.get_id() == name || record.tenant.as_str() == name);
    if records.is_empty() {
        return Err(CliError::TokenNotFound);
    }
    for record in &records {
        tokens.revoke_token(record)?;
        eprintln!("Revoked token {} of tenant {}.", record.get_id(), record.tenant);
    }
    Ok(())
}
