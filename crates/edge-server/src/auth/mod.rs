//! Authentication: TLS certificates, bearer tokens and tenants.

mod authenticator;
mod certificate_defect;
pub(crate) mod certificates;
mod credential_file;
pub(crate) mod private_file;
mod tenant;
mod tokens;

pub(crate) use authenticator::{CallCredential, TokenAuthenticator};
pub(crate) use certificate_defect::find_certificate_defect;
pub use certificates::CertificateStore;
pub use credential_file::CredentialFile;
pub use tenant::Tenant;
pub use tokens::{BearerToken, TokenRecord, TokenStore};
