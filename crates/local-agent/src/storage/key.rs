//! A key file: the optional Argon2 parameters, then the secret, sealed if there is a passphrase.

use std::fs::File;
use std::path::Path;

use zeroize::Zeroizing;

use super::container::{ContainerReader, ContainerWriter, serialize_to_bytes};
use super::{ContainerHeader, Destination, FileKind, OutputKind};
use crate::crypto::{Id, KdfParameters, Key, list_passphrase_forms};
use crate::error::{Error, KeyError, Result};

/// Writes `key` to a new file that only its owner can read. Never replaces a file.
pub fn save_key(key: &Key, path: impl AsRef<Path>, passphrase: Option<&str>) -> Result<()> {
    let path = path.as_ref();
    let header =
        ContainerHeader { kind: FileKind::Key, key_ids: key.ids(), model_id: Id::default() };
    let mut bytes = Zeroizing::new(Vec::with_capacity(256));
    let mut writer = ContainerWriter::new(&mut *bytes, path, header)?;
    match passphrase {
        Some("") => return Err(Error::from_invalid_parameter("passphrase", "", "non-empty")),
        Some(passphrase) => {
            let kdf = KdfParameters::new()?;
            writer.write_public_section(&serialize_to_bytes(&Some(&kdf))?)?;
            let sealer = kdf.derive_sealer(&list_passphrase_forms(passphrase)[0])?;
            writer.write_sealed_section(&sealer, serialize_to_bytes(key.secret())?)?;
        }
        None => {
            writer.write_public_section(&serialize_to_bytes(&None::<KdfParameters>)?)?;
            writer.write_public_section(&Zeroizing::new(serialize_to_bytes(key.secret())?))?;
        }
    }
    writer.finish()?;
    Destination::from(path).write_file(OutputKind::Container(FileKind::Key), |file| {
        file.write_secret(&bytes).map_err(Error::map_io_error(path))
    })
}

/// Reads a key file that has no passphrase.
pub fn open_key(path: impl AsRef<Path>) -> Result<Key> {
    let name = path.as_ref().display().to_string();
    open_key_with_passphrase(path, || Err(KeyError::PassphraseRequired { name }.into()))
}

/// Reads a key file, and calls `get_passphrase` only if the key is sealed with a passphrase.
pub fn open_key_with_passphrase(
    path: impl AsRef<Path>,
    get_passphrase: impl FnOnce() -> Result<Zeroizing<String>>,
) -> Result<Key> {
    let path = path.as_ref();
    // The file is read unbuffered, so that no copy of the secret outlives this call.
    let file = File::open(path).map_err(Error::map_io_error(path))?;
    let mut reader = ContainerReader::new(file, path.display())?.require_kind(FileKind::Key)?;
    let section = match reader.deserialize_public_section::<Option<KdfParameters>>()? {
        Some(kdf) => {
            let forms = list_passphrase_forms(&get_passphrase()?);
            reader.try_read_sealed_section(forms.iter().map(|form| kdf.derive_sealer(form)))?
        }
        None => Some(reader.read_public_section()?),
    };
    // The checksum is verified first, to distinguish corruption from a wrong passphrase.
    reader.finish()?;
    let section =
        section.ok_or_else(|| KeyError::WrongPassphrase { name: reader.name().into() })?;
    Ok(Key::from_stored_secret(reader.deserialize_section(section)?, reader.header().key_ids))
}
