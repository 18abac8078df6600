use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use shared::linalg::{Precision, Real};
use waveadapter::WavParams;
use waveadapter::header::read_wav_header;

use super::{WavError, WavFormat};
use crate::format::checked_file::ChangeCheckedFile;
use crate::samples::check_integer_fits_f64;
use crate::{Error, Result};

/// The maximum number of chunks in a file. The parser keeps every chunk in memory, and a run of
/// zero bytes parses as empty chunks.
const MAX_CHUNK_COUNT: usize = 10_000;
/// The data sizes that arecord and other recorders declare when they write to a pipe.
const PLACEHOLDER_SIZES: [u64; 2] = [0x7FFF_FFFF, 0x8000_0000];
/// The data size that SoX declares when it writes to a pipe, before rounding down to complete
/// frames.
const SOX_PLACEHOLDER_SIZE: u64 = 0x7FFF_F000;
/// The number of bytes after the data chunk that are inspected for undeclared samples. A shorter
/// trailer is treated as padding or a tag.
const MAX_TRAILER_BYTES: usize = 4096;
/// The number of bytes at the end of a streamed file that are searched for metadata chunks.
const MAX_TRAILING_CHUNK_BYTES: u64 = 1 << 20;

pub(crate) struct WavReader {
    file: ChangeCheckedFile,
    format: WavFormat,
    data_offset: u64,
    /// Whether the padding is in the high bytes of each sample, as ALSA writes it with a
    /// non-extensible header. Only an extensible header specifies the padding.
    is_right_aligned: bool,
}

pub(crate) fn has_signature(prefix: &[u8]) -> bool {
    matches!(prefix.first_chunk(), Some(b"RIFF" | b"RF64" | b"BW64" | b"RIFX"))
        && prefix.get(8..12) == Some(b"WAVE")
}

fn read_header(mut file: &File, path: &Path) -> Result<WavParams> {
    let mut signature = [0; 4];
    file.read_exact(&mut signature).map_err(Error::map_io_error(path))?;
    if &signature == b"RIFX" {
        return Err(Error::from_file_error(path, WavError::BigEndian));
    }
    read_wav_header(ChunkLimitedReader { file, seek_count: 0 }).map_err(|error| match error {
        waveadapter::WavError::Io(source) => Error::map_io_error(path)(source),
        other => Error::from_file_error(path, WavError::Corrupted(other)),
    })
}

/// A reader that fails after [`MAX_CHUNK_COUNT`] seeks. The parser seeks once per chunk.
struct ChunkLimitedReader<'a> {
    file: &'a File,
    seek_count: usize,
}

impl Read for ChunkLimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for ChunkLimitedReader<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.seek_count += 1;
        if self.seek_count > MAX_CHUNK_COUNT {
            let error = WavError::TooManyChunks { max_count: MAX_CHUNK_COUNT };
            return Err(io::Error::new(io::ErrorKind::InvalidData, error));
        }
        self.file.seek(position)
    }
}

/// Returns the size of the sample data in bytes: the declared size, or the remaining file size if
/// the declared size is a placeholder.
fn compute_sample_data_size(
    handle: &File,
    file: &ChangeCheckedFile,
    header: &WavParams,
) -> Result<u64> {
    let declared = header.data_length;
    let available = file.size_bytes().saturating_sub(header.data_offset);
    let to_size_error =
        || Error::from_file_error(file.path(), WavError::DataSize { declared, available });
    let get_streamed_size = || {
        let trailer_bytes = count_trailing_chunk_bytes(handle, file.size_bytes(), available);
        Ok(available - trailer_bytes.map_err(Error::map_io_error(file.path()))?)
    };
    if header.length_is_unknown() || (declared == 0 && header.chunks_after.is_empty()) {
        return get_streamed_size();
    }
    if declared > available {
        let sox_size = SOX_PLACEHOLDER_SIZE - SOX_PLACEHOLDER_SIZE % header.frame_bytes() as u64;
        if PLACEHOLDER_SIZES.contains(&declared) || declared == sox_size {
            return get_streamed_size();
        }
        return Err(to_size_error());
    }
    // Samples follow the declared end if the recorder crashed or the data exceeded 4 GiB.
    let has_wrapped_size = available - declared > u32::MAX.into();
    let has_stale_size = header.chunks_after.is_empty()
        && has_samples_at(handle, header.data_offset + declared)
            .map_err(Error::map_io_error(file.path()))?;
    if has_wrapped_size || has_stale_size {
        return Err(to_size_error());
    }
    Ok(declared)
}

/// Returns the size in bytes of the trailing metadata chunks of a file whose data size is a
/// placeholder.
fn count_trailing_chunk_bytes(
    mut file: &File,
    file_size: u64,
    available_bytes: u64,
) -> io::Result<u64> {
    const CHUNK_IDS: [&[u8; 4]; 4] = [b"LIST", b"id3 ", b"ID3 ", b"cue "];
    let mut tail = vec![0; available_bytes.min(MAX_TRAILING_CHUNK_BYTES) as usize];
    file.seek(SeekFrom::Start(file_size - tail.len() as u64))?;
    file.read_exact(&mut tail)?;
    let mut data_end = tail.len();
    for (start, &[id @ .., a, b, c, d]) in tail.array_windows::<8>().enumerate().rev() {
        let chunk_end = start as u64 + 8 + u64::from(u32::from_le_bytes([a, b, c, d]));
        // A chunk may be followed by one pad byte.
        if CHUNK_IDS.contains(&&id) && (chunk_end..=chunk_end + 1).contains(&(data_end as u64)) {
            data_end = start;
        }
    }
    Ok((tail.len() - data_end) as u64)
}

/// Whether the bytes at `offset` are sample data, rather than padding or an ID3 tag.
fn has_samples_at(mut file: &File, offset: u64) -> io::Result<bool> {
    let mut trailer = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(MAX_TRAILER_BYTES as u64).read_to_end(&mut trailer)?;
    Ok(trailer.len() == MAX_TRAILER_BYTES
        && trailer.iter().any(|&byte| byte != 0)
        && !trailer[..4].windows(3).any(|id| id.eq_ignore_ascii_case(b"id3")))
}

impl WavReader {
    /// Reads the header. Returns the reader and `[samples_per_channel, channel_count]`.
    pub fn open(path: &Path) -> Result<(Self, [usize; 2])> {
        let file = ChangeCheckedFile::new(path)?;
        let header = file.read_if_unchanged(|handle| read_header(handle, path))?;
        let format = WavFormat::from_fmt_chunk(&header.fmt)
            .map_err(|error| Error::from_file_error(path, error))?;
        let data_size =
            file.read_if_unchanged(|handle| compute_sample_data_size(handle, &file, &header))?;
        let shape = [(data_size / u64::from(header.fmt.block_align)) as usize, header.channels()];
        let is_right_aligned =
            format.padding_bytes() > 0 && header.fmt.valid_bits_per_sample().is_none();
        Ok((Self { file, format, data_offset: header.data_offset, is_right_aligned }, shape))
    }

    pub fn format(&self) -> WavFormat {
        self.format
    }

    pub fn get_precision(&self) -> Precision {
        let max_f32_bits = if self.format.is_float() { 32 } else { 24 };
        if self.format.bit_depth() <= max_f32_bits { Precision::F32 } else { Precision::F64 }
    }

    /// Fills `output` with interleaved samples, starting at sample index `offset`.
    pub fn read_samples<T: Real>(&self, offset: usize, output: &mut [T]) -> Result<()> {
        let path = self.file.path();
        let sample_bytes = self.format.count_sample_bytes();
        let mut bytes = vec![0; output.len() * sample_bytes];
        self.file.read_if_unchanged(|mut file| {
            file.seek(SeekFrom::Start(self.data_offset + offset as u64 * sample_bytes as u64))
                .and_then(|_| file.read_exact(&mut bytes))
                .map_err(Error::map_io_error(path))
        })?;
        if self.is_right_aligned {
            align_samples_left(&mut bytes, self.format)
                .map_err(|error| Error::from_file_error(path, error))?;
        }
        decode_samples(&bytes, self.format, output)
            .map_err(|error| Error::from_file_error(path, error))
    }
}

/// Converts the right-aligned samples in `bytes` to left-aligned samples. Fails if a padding byte
/// is neither 0 nor a sign extension.
fn align_samples_left(bytes: &mut [u8], format: WavFormat) -> Result<(), WavError> {
    let padding_bytes = format.padding_bytes();
    for sample in bytes.chunks_exact_mut(format.count_sample_bytes()) {
        sample.rotate_right(padding_bytes);
        let sign_extension = if sample.last() >= Some(&0x80) { 0xFF } else { 0 };
        let padding = &mut sample[..padding_bytes];
        if padding.iter().any(|&byte| byte != 0 && byte != sign_extension) {
            return Err(WavError::SampleOverflow { valid_bits: format.bit_depth() });
        }
        padding.fill(0);
    }
    Ok(())
}

fn decode_samples<T: Real>(
    bytes: &[u8],
    format: WavFormat,
    output: &mut [T],
) -> Result<(), WavError> {
    match (format.is_float(), format.count_sample_bytes()) {
        (true, 4) => convert_samples(bytes, output, |sample| f32::from_le_bytes(sample).into()),
        (true, _) => convert_samples(bytes, output, f64::from_le_bytes),
        (false, 1) => convert_samples(bytes, output, |[byte]| f64::from(byte) - 128.0),
        (false, 2) => decode_integers::<T, 2>(bytes, format, output)?,
        (false, 3) => decode_integers::<T, 3>(bytes, format, output)?,
        (false, 4) => decode_integers::<T, 4>(bytes, format, output)?,
        (false, 5) => decode_integers::<T, 5>(bytes, format, output)?,
        (false, 6) => decode_integers::<T, 6>(bytes, format, output)?,
        (false, 7) => decode_integers::<T, 7>(bytes, format, output)?,
        (false, _) => decode_integers::<T, 8>(bytes, format, output)?,
    }
    Ok(())
}

/// Decodes signed samples of `N` bytes, whose valid bits are the most significant.
fn decode_integers<T: Real, const N: usize>(
    bytes: &[u8],
    format: WavFormat,
    output: &mut [T],
) -> Result<(), WavError> {
    let valid_bits = format.bit_depth();
    let align_left = |sample: [u8; N]| {
        let mut word = [0; 8];
        word[8 - N..].copy_from_slice(&sample);
        i64::from_le_bytes(word)
    };
    let to_integer = |sample| align_left(sample) >> (64 - valid_bits);
    let mut samples = bytes.as_chunks::<N>().0.iter().copied();
    if format.padding_bytes() > 0
        && samples.clone().fold(0, |union, sample| union | align_left(sample)) << valid_bits != 0
    {
        return Err(WavError::NonzeroPadding { valid_bits, sample_bits: 8 * N });
    }
    if u32::from(valid_bits) > f64::MANTISSA_DIGITS {
        samples.try_for_each(|sample| check_integer_fits_f64(to_integer(sample).into()))?;
    }
    convert_samples(bytes, output, |sample| to_integer(sample) as f64);
    Ok(())
}

fn convert_samples<T: Real, const N: usize>(
    bytes: &[u8],
    output: &mut [T],
    convert: impl Fn([u8; N]) -> f64,
) {
    for (output, &sample) in output.iter_mut().zip(bytes.as_chunks().0) {
        *output = T::from_f64(convert(sample));
    }
}
