use std::io::Write;
use std::path::Path;

use crate::Error;

/// Writes `text` to `path`, replacing any existing file. A symbolic link is replaced rather than
/// followed, because the link target may be a key that other programs use.
pub fn write_private_file(path: &Path, text: &str) -> Result<(), Error> {
    if path.is_symlink() {
        std::fs::remove_file(path).map_err(Error::with_path(path))?;
    }
    output::write_file(
        path,
        |_| Ok(()),
        |file| file.write_all(text.as_bytes()).map_err(Error::with_path(path)),
    )
}
