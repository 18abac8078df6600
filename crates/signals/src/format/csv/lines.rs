//! Reads a text file as numbered UTF-8 lines.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

use super::CsvError;
use crate::paths::get_extension;
use crate::{Error, Result};

/// The maximum length of a line or a multiline record, in bytes.
pub(super) const MAX_LINE_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct TextFile<'a> {
    pub path: &'a Path,
}

impl<'a> TextFile<'a> {
    /// Rejects a binary file, which is detected by a NUL in the first 4 KiB of decoded text.
    pub fn reject_binary_file(self) -> Result<()> {
        let mut prefix = Vec::new();
        let mut decoder = self.open_decoder()?.take(1 << 12);
        decoder.read_to_end(&mut prefix).map_err(Error::map_io_error(self.path))?;
        if !prefix.contains(&0) {
            return Ok(());
        }
        Err(self.wrap_error(match get_extension(self.path).as_str() {
            "xlsx" | "xls" | "ods" => CsvError::Workbook,
            "npz" => CsvError::Archive,
            "csv" | "tsv" | "txt" => CsvError::Binary,
            _ => CsvError::UnknownFormat,
        }))
    }

    pub fn open_line_reader(self) -> Result<LineReader<'a>> {
        let source = BufReader::with_capacity(BUFFER_BYTES, self.open_decoder()?);
        Ok(LineReader { file: self, source, line: Vec::new(), line_number: 0, is_after_cr: false })
    }

    pub fn wrap_error(self, source: CsvError) -> Error {
        Error::from_file_error(self.path, source)
    }

    /// Returns `CsvError::InvalidName` for the first of `names` that was not valid UTF-8.
    pub fn check_names_utf8<'n>(self, mut names: impl Iterator<Item = &'n str>) -> Result<()> {
        let invalid_name = names.find(|name| has_invalid_utf8(name));
        invalid_name.map_or(Ok(()), |name| Err(self.wrap_error(CsvError::InvalidName(name.into()))))
    }

    fn open_decoder(self) -> Result<DecodeReaderBytes<File, Vec<u8>>> {
        File::open(self.path).map(DecodeReaderBytes::new).map_err(Error::map_io_error(self.path))
    }
}

/// Whether `cell` contains U+FFFD, which lossy decoding substitutes for invalid UTF-8.
pub(super) fn has_invalid_utf8(cell: &str) -> bool {
    cell.contains(char::REPLACEMENT_CHARACTER)
}

/// Reads lines that end in LF, CRLF or CR.
pub(super) struct LineReader<'a> {
    file: TextFile<'a>,
    source: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    /// The current line, which always ends in one LF.
    pub line: Vec<u8>,
    /// The 1-based number of the current line.
    pub line_number: usize,
    is_after_cr: bool,
}

impl LineReader<'_> {
    /// Reads the next line. Returns `false` at the end of the file.
    pub fn read_next_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.line_number += 1;
        loop {
            let buffer = self.source.fill_buf().map_err(Error::map_io_error(self.file.path))?;
            if buffer.is_empty() {
                self.line.push(b'\n');
                return Ok(self.line.len() > 1);
            }
            if std::mem::take(&mut self.is_after_cr) && buffer[0] == b'\n' {
                self.source.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            if self.line.len() + length > MAX_LINE_BYTES {
                let source =
                    CsvError::LineTooLong { line: self.line_number, max_bytes: MAX_LINE_BYTES };
                return Err(self.file.wrap_error(source));
            }
            self.line.extend_from_slice(&buffer[..length]);
            self.is_after_cr = buffer.get(length) == Some(&b'\r');
            self.source.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                self.line.push(b'\n');
                return Ok(true);
            }
        }
    }
}
