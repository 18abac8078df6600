//! A private certificate authority. Its key is never stored, so an attacker who reads the server's
//! disk cannot issue a certificate for another host name.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls_pki_types::ServerName;
use time::{Duration, OffsetDateTime};

use super::private_file::write_private_file;
use crate::Error;

const VALIDITY_DURATION: Duration = Duration::days(3653);
/// Offset by which `not_before` is backdated, to tolerate clients whose clocks are behind.
const CLOCK_SKEW_TOLERANCE: Duration = Duration::days(2);
/// Loopback hosts that every server certificate includes, so that local health checks pass TLS
/// verification.
const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The TLS certificates in a data directory.
#[derive(Clone, Debug)]
pub struct CertificateStore {
    directory: PathBuf,
}

impl CertificateStore {
    /// Returns the store in `data_dir`, without accessing the disk.
    pub fn from_data_dir(data_dir: &Path) -> Self {
        Self { directory: data_dir.join("tls") }
    }

    /// Returns the path of the CA certificate, which clients must trust.
    pub fn get_ca_path(&self) -> PathBuf {
        self.directory.join("ca.pem")
    }

    pub(crate) fn get_certificate_path(&self) -> PathBuf {
        self.directory.join("server.pem")
    }

    pub(crate) fn get_key_path(&self) -> PathBuf {
        self.directory.join("server.key")
    }

    fn get_hosts_path(&self) -> PathBuf {
        self.directory.join("hosts")
    }

    /// Whether the server certificate exists. An I/O error counts as `true`.
    pub fn has_certificate(&self) -> bool {
        self.get_certificate_path().try_exists().unwrap_or(true)
    }

    /// Validates each of `hosts` as a DNS name or IP address, and removes any trailing dot. A
    /// certificate name cannot end in a dot, and clients match `name.` against `name`.
    pub fn normalize_hosts(hosts: &[String]) -> Result<Vec<String>, Error> {
        let normalize = |host: &String| match ServerName::try_from(host.as_str()) {
            Ok(_) => Ok(host.strip_suffix('.').unwrap_or(host).into()),
            Err(_) => Err(Error::InvalidHost(host.clone())),
        };
        hosts.iter().map(normalize).collect()
    }

    /// Whether the certificate was issued for all `hosts`.
    pub fn covers_hosts(&self, hosts: &[String]) -> Result<bool, Error> {
        let path = self.get_hosts_path();
        let names = fs::read_to_string(&path).map_err(Error::with_path(&path))?;
        Ok(hosts.iter().all(|host| names.lines().any(|name| name.eq_ignore_ascii_case(host))))
    }

    /// Generates a new CA, and a server certificate for the DNS names and IP addresses in `hosts`.
    pub fn generate_certificates(&self, hosts: &[String]) -> Result<(), Error> {
        let mut names = Self::normalize_hosts(hosts)?;
        names.extend(LOOPBACK_HOSTS.map(Into::into));
        names.sort();
        names.dedup();
        let usage = ExtendedKeyUsagePurpose::ServerAuth;
        let [authority, certificate, key] = CertificateAuthority::new("Sparseveil authority")
            .and_then(|authority| {
                authority.issue_certificate("Sparseveil server", names.clone(), usage)
            })
            .map_err(Error::from_system_error)?;
        output::create_private_directory(&self.directory)?;
        write_private_file(&self.get_hosts_path(), &(names.join("\n") + "\n"))?;
        write_private_file(&self.get_ca_path(), &authority)?;
        write_private_file(&self.get_key_path(), &key)?;
        // The certificate is written last, because `has_certificate` tests only for that file.
        write_private_file(&self.get_certificate_path(), &certificate)
    }
}

/// A self-signed CA whose key exists only in memory.
pub(crate) struct CertificateAuthority {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl CertificateAuthority {
    pub fn new(subject: &str) -> Result<Self, rcgen::Error> {
        let mut parameters = build_certificate_params(subject, Vec::new())?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        Ok(Self { pem: parameters.self_signed(&key)?.pem(), issuer: Issuer::new(parameters, key) })
    }

    /// Returns the CA certificate, a new certificate and its private key, in PEM format.
    pub fn issue_certificate(
        &self,
        subject: &str,
        hosts: Vec<String>,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<[String; 3], rcgen::Error> {
        let mut parameters = build_certificate_params(subject, hosts)?;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![usage];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok([self.pem.clone(), parameters.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()])
    }
}

fn build_certificate_params(
    subject: &str,
    hosts: Vec<String>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    let now = OffsetDateTime::now_utc();
    parameters.distinguished_name.push(DnType::CommonName, subject);
    parameters.not_before = now - CLOCK_SKEW_TOLERANCE;
    parameters.not_after = now + VALIDITY_DURATION;
    Ok(parameters)
}
