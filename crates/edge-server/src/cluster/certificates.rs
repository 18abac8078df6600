//! The certificates for mutual TLS between a server and its workers.
//!
//! A dedicated CA signs both certificates, and each certificate is valid for one role: a worker
//! cannot impersonate the server, and an agent's credentials are not accepted.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::Error;
use crate::auth::certificates::CertificateAuthority;
use crate::auth::private_file::write_private_file;

/// DNS name in the server certificate. The CA certifies only one server, so a constant name lets
/// workers connect to any address of that server.
const SERVER_NAME: &str = "sparseveil-cluster";
const PEM_FILE_NAMES: [&str; 3] = ["ca.pem", "certificate.pem", "key.pem"];

pub struct ClusterCertificates {
    directory: PathBuf,
}

impl ClusterCertificates {
    /// Opens the certificates in `data_dir/cluster`, and generates that directory if it is missing.
    pub fn open_or_create(data_dir: &Path) -> Result<Self, Error> {
        let directory = data_dir.join("cluster");
        if !directory.try_exists().map_err(Error::with_path(&directory))? {
            let temporary_directory = data_dir.join("cluster.draft");
            generate_certificates(&temporary_directory)?;
            fs::rename(&temporary_directory, &directory).map_err(Error::with_path(&directory))?;
            output::sync_directory(data_dir)?;
        }
        Ok(Self { directory })
    }

    /// Returns the directory of the worker credentials, which the operator copies to each worker.
    pub fn get_worker_directory(&self) -> PathBuf {
        self.directory.join("worker")
    }

    /// Loads the server's TLS configuration, which rejects peers without a worker certificate.
    pub fn load_server_tls_config(&self) -> Result<ServerTlsConfig, Error> {
        let (authority, identity) = load_credentials(&self.directory.join("server"))?;
        Ok(ServerTlsConfig::new().identity(identity).client_ca_root(authority))
    }

    pub fn load_worker_tls_config(directory: &Path) -> Result<ClientTlsConfig, Error> {
        let (authority, identity) = load_credentials(directory)?;
        let tls = ClientTlsConfig::new().identity(identity).ca_certificate(authority);
        Ok(tls.domain_name(SERVER_NAME))
    }
}

fn generate_certificates(directory: &Path) -> Result<(), Error> {
    let authority = CertificateAuthority::new("Sparseveil cluster authority")
        .map_err(Error::from_system_error)?;
    for (role, names, usage) in
        [("server", vec![SERVER_NAME.into()], ServerAuth), ("worker", Vec::new(), ClientAuth)]
    {
        let pems = authority.issue_certificate(&format!("Sparseveil {role}"), names, usage);
        let directory = directory.join(role);
        output::create_private_directory(&directory)?;
        for (name, pem) in PEM_FILE_NAMES.into_iter().zip(pems.map_err(Error::from_system_error)?) {
            write_private_file(&directory.join(name), &pem)?;
        }
    }
    Ok(())
}

fn load_credentials(directory: &Path) -> Result<(Certificate, Identity), Error> {
    let [authority, certificate, key] = PEM_FILE_NAMES
        .map(|name| directory.join(name))
        .map(|path| fs::read(&path).map_err(Error::with_path(&path)));
    Ok((Certificate::from_pem(authority?), Identity::from_pem(certificate?, key?)))
}
