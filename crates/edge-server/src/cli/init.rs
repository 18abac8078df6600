use std::fs;
use std::path::{Path, PathBuf};

use edge_server::Error;
use edge_server::auth::{CertificateStore, CredentialFile, Tenant, TokenStore};

use super::error::{CliError, Result};
use super::token;

#[derive(clap::Args)]
pub struct InitArgs {
    /// DNS name or IP address by which agents reach this server; repeat it for several
    #[arg(long = "host", value_name = "NAME", required = true)]
    hosts: Vec<String>,
    /// Tenant of the first token
    #[arg(long, value_name = "NAME", default_value = "default")]
    tenant: Tenant,
    /// Write an agent's ca.pem and token to this directory instead of printing the token
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace the certificates; every agent then needs the new ca.pem
    #[arg(long)]
    force: bool,
}

impl InitArgs {
    /// Generates any missing certificates and the first token. Validates `hosts` and both output
    /// paths before modifying `data_dir`.
    pub fn initialize_credentials(self, data_dir: &Path) -> Result {
        let hosts = CertificateStore::normalize_hosts(&self.hosts)?;
        let certificates = CertificateStore::from_data_dir(data_dir);
        let needs_certificates = self.force || !certificates.has_certificate();
        if !needs_certificates && !certificates.covers_hosts(&hosts)? {
            return Err(CliError::HostMismatch);
        }
        let tokens = TokenStore::from_data_dir(data_dir);
        let needs_token = !tokens.is_auth_required();

        if let Some(directory) = &self.output {
            output::check_directory_writable(directory)?;
            output::create_private_directory(directory)?;
        }
        let get_output_path = |name| self.output.as_ref().map(|directory| directory.join(name));
        let authority_path = get_output_path("ca.pem");
        let authority_file =
            authority_path.clone().map(CredentialFile::for_certificate).transpose()?;
        let token_path = get_output_path("token").filter(|_| needs_token);
        let token_file = token_path.map(CredentialFile::for_token).transpose()?;

        if needs_certificates {
            certificates.generate_certificates(&hosts)?;
            eprintln!("Generated a certificate for {}.", hosts.join(", "));
        } else {
            eprintln!("Kept the certificate.");
        }
        let ca_path = certificates.get_ca_path();
        if let Some(file) = authority_file {
            let pem = fs::read_to_string(&ca_path).map_err(Error::with_path(&ca_path))?;
            file.write_credential(&pem)?;
        }
        eprintln!("Agents pass a copy of {} as --ca.", authority_path.unwrap_or(ca_path).display());

        if needs_token {
            return token::add_token(&tokens, &self.tenant, token_file);
        }
        eprintln!("Kept the tokens; `edge-server token add TENANT` creates another.");
        Ok(())
    }
}
