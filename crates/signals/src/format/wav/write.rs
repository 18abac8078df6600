use output::FileWriter;
use waveadapter::WavWriter;

use super::{WavError, WavFormat};
use crate::{Error, Result};

/// The maximum size of the sample data in a RIFF file, whose 32-bit size field also counts the
/// other chunks.
const MAX_RIFF_DATA_BYTES: u64 = u32::MAX as u64 - 128;

/// Writes `blocks`, which yields `frame_count` interleaved samples per channel, as a WAV file. Uses
/// RF64 if the data exceeds [`MAX_RIFF_DATA_BYTES`].
pub(crate) fn write_file<E: From<Error>>(
    blocks: impl Iterator<Item = Result<Vec<f64>, E>>,
    frame_count: usize,
    channel_count: usize,
    format: WavFormat,
    file: &mut FileWriter,
) -> Result<(), E> {
    let path = &file.path().to_owned();
    let to_error = |error| match error {
        waveadapter::WavError::Io(source) => Error::map_io_error(path)(source),
        other => Error::from_file_error(path, WavError::Encoder(other)),
    };
    let chunk = format.build_fmt_chunk(channel_count);
    let is_rf64 = frame_count as u64 * u64::from(chunk.block_align) > MAX_RIFF_DATA_BYTES;
    let builder = WavWriter::builder(chunk).map_err(to_error)?;
    let writer = if is_rf64 { builder.rf64().open(file) } else { builder.open(file) };
    let mut writer = writer.map_err(to_error)?;
    for block in blocks {
        writer.write_raw_interleaved(&encode_samples(&block?, format)).map_err(to_error)?;
    }
    // `waveadapter` pads the data chunk to an even size only if another chunk follows it.
    if writer.data_bytes() % 2 == 1 {
        writer.write_chunk(*b"JUNK", &[]).map_err(to_error)?;
    }
    writer.finalize().map_err(to_error)?;
    Ok(())
}

fn encode_samples(values: &[f64], format: WavFormat) -> Vec<u8> {
    match (format.is_float(), format.count_sample_bytes()) {
        (true, 4) => convert_samples(values, |value| (value as f32).to_le_bytes()),
        (true, _) => convert_samples(values, f64::to_le_bytes),
        (false, 1) => {
            convert_samples(values, |value| [(format.quantize_sample(value) + 128.0) as u8])
        }
        (false, 2) => encode_integers::<2>(values, format),
        (false, 3) => encode_integers::<3>(values, format),
        (false, 4) => encode_integers::<4>(values, format),
        (false, 5) => encode_integers::<5>(values, format),
        (false, 6) => encode_integers::<6>(values, format),
        (false, 7) => encode_integers::<7>(values, format),
        (false, _) => encode_integers::<8>(values, format),
    }
}

/// Encodes signed, left-aligned samples of `N` bytes.
fn encode_integers<const N: usize>(values: &[f64], format: WavFormat) -> Vec<u8> {
    let padding_bits = 8 * format.padding_bytes();
    convert_samples::<N>(values, |value| {
        let word = ((format.quantize_sample(value) as i64) << padding_bits).to_le_bytes();
        std::array::from_fn(|index| word[index])
    })
}

fn convert_samples<const N: usize>(values: &[f64], convert: impl Fn(f64) -> [u8; N]) -> Vec<u8> {
    values.iter().map(|&value| convert(value)).collect::<Vec<_>>().into_flattened()
}

#[cfg(test)]
mod tests {
    use std::{fs, iter};

    use super::*;

    #[test]
    fn write_file_uses_rf64_only_above_4_gib() {
        // The layout of format version 1: the sample rate, the bit depth and a float flag.
        let bytes = postcard::to_vec(&(8000_u32, 16_u16, false)).unwrap();
        let format: WavFormat = postcard::from_bytes(&bytes).unwrap();
        let directory = tempfile::tempdir().unwrap();
        for (frame_count, signature) in [((1 << 30) - 100, b"RIFF"), (1 << 30, b"RF64")] {
            let path = directory.path().join(format!("{frame_count}.wav"));
            let blocks = iter::once(Ok::<_, Error>(vec![1.0, -1.0]));
            let write = |file: &mut FileWriter| write_file(blocks, frame_count, 2, format, file);
            output::write_file(&path, |_| Ok(()), write).unwrap();
            let file = fs::read(path).unwrap();
            assert!(file.starts_with(signature) && file.ends_with(&[1, 0, 0xFF, 0xFF]));
        }
    }
}
