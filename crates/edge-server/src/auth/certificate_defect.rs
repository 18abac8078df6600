//! Detects errors in the server's certificate that cause TLS clients to reject the certificate.

use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, Error, KeyUsage};

/// Describes a CA-independent defect, such as expiry, of the first certificate in `pem_chain`.
/// Returns `None` if the certificate has no such defect or cannot be parsed.
pub fn find_certificate_defect(pem_chain: &[u8]) -> Option<&'static str> {
    let der = CertificateDer::from_pem_slice(pem_chain).ok()?;
    let certificate = EndEntityCert::try_from(&der).ok()?;
    // Without trust anchors, verifying an otherwise valid certificate returns `UnknownIssuer`.
    let usage = KeyUsage::server_auth();
    match certificate.verify_for_usage(&[], &[], &[], UnixTime::now(), usage, None, None).err()? {
        Error::CaUsedAsEndEntity => {
            Some("it has CA:TRUE, which marks a CA; issue one with basicConstraints=CA:FALSE")
        }
        Error::CertExpired { .. } => Some("it has expired"),
        Error::CertNotValidYet { .. } => Some("it is not valid yet; check this machine's clock"),
        Error::RequiredEkuNotFoundContext(_) => Some("its extendedKeyUsage lacks serverAuth"),
        _ => None,
    }
}
