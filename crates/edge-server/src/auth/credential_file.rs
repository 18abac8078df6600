//! Writes a token or a CA certificate to an output path from the command line.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use super::BearerToken;
use crate::Error;

/// Maximum size of a token file or a CA certificate file, in bytes.
const MAX_CREDENTIAL_BYTES: u64 = 1 << 12;

/// An output file that replaces only an empty file or a credential of the same kind (token or
/// certificate), and never follows a symbolic link.
pub struct CredentialFile {
    path: PathBuf,
    is_same_kind: fn(&str) -> bool,
}

impl CredentialFile {
    /// Creates a token output. Fails if `path` is unwritable or has content other than a token.
    pub fn for_token(path: PathBuf) -> Result<Self, Error> {
        Self { path, is_same_kind: BearerToken::is_token_file }.validate_path()
    }

    /// Creates a certificate output. Fails if `path` is unwritable or has content other than one
    /// certificate.
    pub fn for_certificate(path: PathBuf) -> Result<Self, Error> {
        Self { path, is_same_kind: is_single_certificate }.validate_path()
    }

    /// Writes `text` atomically to `self.path`. Fails if an existing file is not replaceable.
    pub fn write_credential(&self, text: &str) -> Result<(), Error> {
        output::write_file(
            &self.path,
            |_| self.check_file_replaceable(),
            |file| file.write_all(text.as_bytes()).map_err(Error::with_path(&self.path)),
        )
    }

    fn validate_path(self) -> Result<Self, Error> {
        self.check_path_not_symlink()?;
        output::check_file_writable(&self.path, |_| self.check_file_replaceable())?;
        Ok(self)
    }

    fn check_path_not_symlink(&self) -> Result<(), Error> {
        if self.path.is_symlink() { Err(Error::OutputIsSymlink(self.path.clone())) } else { Ok(()) }
    }

    fn check_file_replaceable(&self) -> Result<(), Error> {
        self.check_path_not_symlink()?;
        let has_same_kind =
            || fs::read_to_string(&self.path).is_ok_and(|text| (self.is_same_kind)(&text));
        match self.path.metadata().map_err(Error::with_path(&self.path))?.len() {
            0 => Ok(()),
            1..=MAX_CREDENTIAL_BYTES if has_same_kind() => Ok(()),
            _ => Err(Error::OutputHasOtherKind(self.path.clone())),
        }
    }
}

/// Whether `pem` contains exactly one certificate and no private key, like an exported `ca.pem`.
fn is_single_certificate(pem: &str) -> bool {
    pem.lines().filter(|line| line.starts_with("-----BEGIN")).eq(["-----BEGIN CERTIFICATE-----"])
}
