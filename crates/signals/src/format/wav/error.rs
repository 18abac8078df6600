use crate::samples::InexactIntegerError;

/// An error in reading or writing a WAV file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum WavError {
    #[error("big-endian WAV (RIFX) is not supported; export the file as little-endian WAV")]
    BigEndian,
    #[error("the WAV file is truncated or corrupted ({0})")]
    Corrupted(waveadapter::WavError),
    #[error(transparent)]
    Encoder(waveadapter::WavError),
    #[error("the WAV file is corrupted: it has over {max_count} chunks")]
    TooManyChunks { max_count: usize },
    #[error(
        "the WAV file {}: its header declares {declared} bytes of samples and {available} follow",
        if declared > available { "is truncated" } else { "was not finalized" }
    )]
    DataSize { declared: u64, available: u64 },
    #[error(
        "the WAV encoding {} (format code {code:#06x}) is not supported; export the file as PCM or \
         float", get_encoding_name(*code)
    )]
    UnsupportedEncoding { code: u16 },
    #[error("the WAV subformat GUID {} is not supported; export the file as PCM or float", hex::encode(.0))]
    UnsupportedSubformat([u8; 16]),
    #[error("invalid WAV header: the extensible fmt chunk is shorter than 40 bytes")]
    TruncatedFmtChunk,
    #[error(
        "invalid WAV header: nBlockAlign is {block_align}, for {channels} channels of {valid_bits} bits"
    )]
    InvalidBlockAlign { block_align: u16, channels: u16, valid_bits: u16 },
    #[error(
        "a WAV file of {valid_bits}-bit {} samples with {channels} channels, nBlockAlign \
         {block_align} and a rate of {sample_rate} Hz is not supported",
        if *is_float { "float" } else { "integer" }
    )]
    UnsupportedFormat {
        valid_bits: u16,
        is_float: bool,
        channels: u16,
        block_align: u16,
        sample_rate: u32,
    },
    #[error("the WAV header declares {valid_bits}-bit samples, but the samples use more bits")]
    SampleOverflow { valid_bits: u16 },
    #[error(
        "the WAV header declares {valid_bits} valid bits in {sample_bits}, but the samples are not \
         left-aligned: their padding bits are not 0"
    )]
    NonzeroPadding { valid_bits: u16, sample_bits: usize },
    #[error(transparent)]
    InexactInteger(#[from] InexactIntegerError),
}

fn get_encoding_name(format_code: u16) -> &'static str {
    match format_code {
        0x02 => "Microsoft ADPCM",
        0x06 => "A-law",
        0x07 => "mu-law",
        0x11 => "IMA ADPCM",
        0x31 => "GSM 6.10",
        0x38 => "NMS ADPCM",
        0x40 => "G.721 ADPCM",
        0x50 => "MPEG audio",
        0x55 => "MP3",
        _ => "of this file",
    }
}
