use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::write_behind::WriteBehindFile;

const BUFFER_BYTES: usize = 1 << 16;

/// A buffered writer for the content of one output file.
pub struct FileWriter {
    path: PathBuf,
    buffer: BufWriter<WriteBehindFile>,
}

impl FileWriter {
    pub(crate) fn new(path: PathBuf, file: File) -> Self {
        Self { path, buffer: BufWriter::with_capacity(BUFFER_BYTES, WriteBehindFile::new(file)) }
    }

    /// The path that the file will have once it is committed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes `secret` without copying it into the buffer, which is never zeroized.
    pub fn write_secret(&mut self, secret: &[u8]) -> io::Result<()> {
        self.buffer.flush()?;
        self.buffer.get_mut().write_all(secret)
    }

    /// Flushes the buffer, waits for any background sync, and returns the underlying file.
    pub(crate) fn into_file(self) -> Result<File, Error> {
        let file = self.buffer.into_inner().map_err(io::IntoInnerError::into_error);
        file.and_then(WriteBehindFile::into_file).map_err(Error::map_io_error(&self.path))
    }
}

impl Write for FileWriter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.buffer.flush()
    }
}

impl Seek for FileWriter {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.buffer.seek(position)
    }
}
