//! Validates a TIFF file's tags. The `tiff` crate ignores some tags that affect pixel
//! interpretation, and reports other tags only by number.

use std::io::{BufRead, Seek, SeekFrom};

use tiff::decoder::ifd::Value;
use tiff::decoder::{ChunkType, Decoder};
use tiff::tags::{IfdPointer, Tag};
use tiff::{ColorType, TiffResult};

use super::container::ContainerMetadata;
use super::jpeg;
use crate::format::image::error::{CorruptionError, ImageError};
use crate::format::image::limits::{MAX_DEFLATE_RATIO, MAX_LZW_RATIO, check_dimensions};

const DNG_VERSION: Tag = Tag::Unknown(50706);
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);
/// The tag of MetaMorph's STK format that has one value per image of a stack.
const STK_PLANES: Tag = Tag::Unknown(33629);

const UNCOMPRESSED: u16 = 1;
const JPEG_COMPRESSION: u16 = 7;
const UNSIGNED_FORMAT: u16 = 1;
const SIGNED_FORMAT: u16 = 2;
const FLOAT_FORMAT: u16 = 3;
const ASSOCIATED_ALPHA: u16 = 1;
const SEPARATE_PLANES: u16 = 2;
const REDUCED_RESOLUTION_FLAG: u32 = 1;

/// Validates a TIFF file of integer samples, and returns its ICC profile and premultiplied-alpha
/// flag.
pub(super) fn read_metadata(
    reader: impl BufRead + Seek,
    file_length: u64,
) -> Result<ContainerMetadata, ImageError> {
    let mut decoder = Decoder::new(reader)?;
    let tags = TiffTags::from_decoder(&mut decoder)?;
    if tags.sample_format == FLOAT_FORMAT {
        return Err(ImageError::FloatSamples);
    }
    validate_tiff_structure(&mut decoder, &tags, file_length)?;
    Ok(ContainerMetadata {
        exif: None,
        // The `image` crate discards an ICC profile that is larger than the pixel data.
        icc_profile: decoder.find_tag(Tag::IccProfile)?.map(Value::into_u8_vec).transpose()?,
        is_premultiplied: find_u16_tag(&mut decoder, Tag::ExtraSamples)? == Some(ASSOCIATED_ALPHA),
    })
}

/// Returns a decoder for a valid TIFF file of floats, and `None` for any other image.
pub(crate) fn open_float_tiff<R: BufRead + Seek>(
    mut reader: R,
) -> Result<Option<Decoder<R>>, ImageError> {
    let file_length = reader.seek(SeekFrom::End(0))?;
    reader.rewind()?;
    let Ok(mut decoder) = Decoder::new(reader) else { return Ok(None) };
    let tags = TiffTags::from_decoder(&mut decoder)?;
    if tags.sample_format != FLOAT_FORMAT {
        return Ok(None);
    }
    validate_tiff_structure(&mut decoder, &tags, file_length)?;
    Ok(Some(decoder))
}

/// The compression, sample format, bits-per-sample and samples-per-pixel tags of the first image
/// in a TIFF file.
struct TiffTags {
    compression: u16,
    sample_format: u16,
    bits_per_sample: u16,
    samples_per_pixel: u16,
}

impl TiffTags {
    fn from_decoder(decoder: &mut Decoder<impl BufRead + Seek>) -> TiffResult<Self> {
        let mut read_tag = |tag| find_u16_tag(decoder, tag).map(|value| value.unwrap_or(1));
        Ok(Self {
            compression: read_tag(Tag::Compression)?,
            sample_format: read_tag(Tag::SampleFormat)?,
            bits_per_sample: read_tag(Tag::BitsPerSample)?,
            samples_per_pixel: read_tag(Tag::SamplesPerPixel)?,
        })
    }

    fn compute_bits_per_pixel(&self) -> u64 {
        (u64::from(self.bits_per_sample) * u64::from(self.samples_per_pixel)).max(1)
    }
}

/// Returns the first value of `tag`, or `None` if the tag is absent.
fn find_u16_tag(decoder: &mut Decoder<impl BufRead + Seek>, tag: Tag) -> TiffResult<Option<u16>> {
    Ok(decoder.find_tag_unsigned_vec(tag)?.and_then(|values| values.first().copied()))
}

/// Rejects image stacks, unsupported features and invalid sizes. On success, `decoder` is
/// positioned at the first image.
fn validate_tiff_structure(
    decoder: &mut Decoder<impl BufRead + Seek>,
    tags: &TiffTags,
    file_length: u64,
) -> Result<(), ImageError> {
    if decoder.image_ifd().find_entry(DNG_VERSION).is_some() {
        return Err(ImageError::from_unsupported_feature("camera RAW (DNG)"));
    }
    if has_more_pages(decoder)? || is_image_stack(decoder, tags, file_length)? {
        return Err(ImageError::TiffStack);
    }
    if has_full_size_sub_image(decoder)? {
        return Err(ImageError::from_unsupported_feature(
            "TIFF with further images in SubIFDs (camera RAW)",
        ));
    }
    if let Some(feature) = find_unsupported_feature(decoder, tags)? {
        return Err(ImageError::from_unsupported_feature(feature));
    }
    let max_pixels_per_byte = get_max_pixels_per_byte(tags, decoder.dimensions()?.0)?;
    check_dimensions(decoder.dimensions()?, file_length, max_pixels_per_byte)?;
    if decoder.get_chunk_type() == ChunkType::Tile {
        check_dimensions(decoder.chunk_dimensions(), file_length, max_pixels_per_byte)?;
    }
    check_chunk_sizes(decoder, tags, file_length)
}

fn is_reduced_resolution(subfile_type: Option<u32>) -> bool {
    subfile_type.is_some_and(|flags| flags & REDUCED_RESOLUTION_FLAG != 0)
}

/// Whether the file has a second image that is not a thumbnail. If the result is `false`, `decoder`
/// is positioned at the first image.
fn has_more_pages(decoder: &mut Decoder<impl BufRead + Seek>) -> TiffResult<bool> {
    while decoder.more_images() {
        decoder.next_image()?;
        if !is_reduced_resolution(decoder.find_tag_unsigned(Tag::NewSubfileType)?) {
            return Ok(true);
        }
    }
    decoder.seek_to_image(0)?;
    Ok(false)
}

fn has_full_size_sub_image(decoder: &mut Decoder<impl BufRead + Seek>) -> TiffResult<bool> {
    let pointers = decoder.find_tag(Tag::SubIfd)?.map(Value::into_ifd_vec).transpose()?;
    let mut pointers: Vec<IfdPointer> = pointers.unwrap_or_default();
    pointers.retain(|pointer| pointer.0 != 0);
    // Read at most 32 directories: a pyramid has fewer levels, and each directory may be large.
    for pointer in pointers.into_iter().take(32) {
        let directory = decoder.read_directory(pointer)?;
        let mut tags = decoder.read_directory_tags(&directory);
        if !is_reduced_resolution(tags.find_tag_unsigned(Tag::NewSubfileType)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether one image file directory describes several images, as in the stacks of ImageJ, tifffile
/// and MetaMorph.
fn is_image_stack(
    decoder: &mut Decoder<impl BufRead + Seek>,
    tags: &TiffTags,
    file_length: u64,
) -> TiffResult<bool> {
    if decoder.find_tag_unsigned::<u32>(IMAGE_DEPTH)?.is_some_and(|depth| depth > 1)
        || decoder.image_ifd().find_entry(STK_PLANES).is_some_and(|entry| entry.count() > 1)
    {
        return Ok(true);
    }
    let mut description = [0; 4096];
    // `ImageDescription` is optional, so an error in reading it is ignored.
    let result = decoder.image_ifd().find_tag_bytes(Tag::ImageDescription, &mut description, 0);
    let description = String::from_utf8_lossy(&description);
    let image_count = description.lines().find_map(|line| line.strip_prefix("images="));
    let declares_stack = result.is_ok()
        && (description.starts_with("ImageJ=") && image_count.is_some_and(|count| count != "1")
            || description.contains(r#""truncated": true"#));
    // A page extracted from a stack keeps the stack's description, so `file_length` is also
    // checked.
    let (width, height) = decoder.dimensions()?;
    let image_bits =
        (u64::from(width) * u64::from(height)).saturating_mul(tags.compute_bits_per_pixel());
    Ok(declares_stack && tags.compression == UNCOMPRESSED && file_length / 2 >= image_bits / 8)
}

/// Returns the name of a feature in the file that `decoder` cannot decode correctly, or `None` if
/// the file has no such feature.
fn find_unsupported_feature(
    decoder: &mut Decoder<impl BufRead + Seek>,
    tags: &TiffTags,
) -> TiffResult<Option<String>> {
    let &TiffTags { bits_per_sample, samples_per_pixel, .. } = tags;
    let is_planar = samples_per_pixel > 1
        && find_u16_tag(decoder, Tag::PlanarConfiguration)? == Some(SEPARATE_PLANES);
    let color_space = match find_u16_tag(decoder, Tag::PhotometricInterpretation)? {
        Some(3) => Some("palette"),
        Some(4) => Some("transparency-mask"),
        Some(5) if is_planar => Some("planar CMYK"),
        Some(6) if tags.compression == JPEG_COMPRESSION => Some("JPEG-compressed YCbCr"),
        Some(6) => Some("YCbCr"),
        Some(8..=10) => Some("L*a*b*"),
        _ => None,
    };
    if let Some(name) = color_space {
        return Ok(Some(format!("{name} TIFF")));
    }
    match (tags.sample_format, bits_per_sample, samples_per_pixel) {
        (UNSIGNED_FORMAT, 8 | 16, _) | (UNSIGNED_FORMAT, 1, 1) | (FLOAT_FORMAT, 32 | 64, _) => {}
        (UNSIGNED_FORMAT, ..) => return Ok(Some(format!("unsigned {bits_per_sample}-bit TIFF"))),
        (SIGNED_FORMAT, ..) => return Ok(Some(format!("signed {bits_per_sample}-bit TIFF"))),
        (FLOAT_FORMAT, ..) => return Ok(Some(format!("{bits_per_sample}-bit float TIFF"))),
        (5 | 6, ..) => return Ok(Some("TIFF of complex numbers".into())),
        (format, ..) => return Ok(Some(format!("TIFF with SampleFormat={format}"))),
    }
    let decoded_sample_count = match decoder.colortype()? {
        ColorType::RGB(_) => 3,
        ColorType::RGBA(_) | ColorType::CMYK(_) => 4,
        _ => 1,
    };
    if samples_per_pixel != decoded_sample_count {
        return Ok(Some(format!(
            "TIFF with extra channels, or with alpha on gray or CMYK (SamplesPerPixel={samples_per_pixel})"
        )));
    }
    if find_u16_tag(decoder, Tag::FillOrder)? == Some(2) {
        return Ok(Some("TIFF with reversed bit order (FillOrder=2)".into()));
    }
    let height = decoder.dimensions()?.1;
    let tile_height = decoder.chunk_dimensions().1;
    let has_partial_tiles =
        decoder.get_chunk_type() == ChunkType::Tile && !height.is_multiple_of(tile_height);
    Ok((is_planar && has_partial_tiles).then(|| {
        format!(
            "planar tiled TIFF whose height ({height}) is not a multiple of the tile height \
             ({tile_height})"
        )
    }))
}

/// Returns the maximum compression ratio of `tags.compression`, in pixels per byte. Fails if the
/// method is not supported.
fn get_max_pixels_per_byte(tags: &TiffTags, width: u32) -> Result<u64, ImageError> {
    let from_byte_ratio = |ratio: u64| Ok((8 * ratio).div_ceil(tags.compute_bits_per_pixel()));
    let name = match tags.compression {
        UNCOMPRESSED => return from_byte_ratio(1),
        // CCITT Group 4 encodes a repeated row in one bit.
        4 => return Ok(8 * u64::from(width)),
        5 => return from_byte_ratio(MAX_LZW_RATIO),
        JPEG_COMPRESSION => return Ok(jpeg::MAX_PIXELS_PER_BYTE),
        8 | 32946 => return from_byte_ratio(MAX_DEFLATE_RATIO),
        // PackBits encodes a run of 128 bytes in 2 bytes.
        32773 => return from_byte_ratio(64),
        2 => "CCITT RLE",
        3 => "CCITT Group 3",
        6 => "old-style JPEG",
        33003 | 33005 | 34712 => "JPEG 2000",
        34887 => "LERC",
        34925 => "LZMA",
        50000 => "Zstandard",
        50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        _ => "unknown",
    };
    let code = tags.compression;
    Err(ImageError::from_unsupported_feature(format!(
        "TIFF with {name} compression (Compression={code})"
    )))
}

/// Checks that each strip or tile ends within `file_length`, and that each JPEG stream has the
/// dimensions of its strip or tile.
fn check_chunk_sizes(
    decoder: &mut Decoder<impl BufRead + Seek>,
    tags: &TiffTags,
    file_length: u64,
) -> Result<(), ImageError> {
    let (offsets_tag, lengths_tag) = match decoder.get_chunk_type() {
        ChunkType::Strip => (Tag::StripOffsets, Tag::StripByteCounts),
        ChunkType::Tile => (Tag::TileOffsets, Tag::TileByteCounts),
    };
    let offsets = decoder.get_tag_u64_vec(offsets_tag)?;
    let lengths = decoder.get_tag_u64_vec(lengths_tag)?;
    let (chunk_width, chunk_height) = decoder.chunk_dimensions();
    let max_jpeg_height = match decoder.get_chunk_type() {
        ChunkType::Strip => chunk_height.min(decoder.dimensions()?.1.saturating_mul(2)),
        ChunkType::Tile => chunk_height,
    };
    for (index, (offset, length)) in offsets.into_iter().zip(lengths).enumerate() {
        if offset == 0 {
            return Err(ImageError::from_unsupported_feature(
                "sparse TIFF, which omits strips or tiles,",
            ));
        }
        // The decoder ignores the declared length of uncompressed data.
        let end = offset.saturating_add(if tags.compression == UNCOMPRESSED { 1 } else { length });
        if end > file_length {
            return Err(CorruptionError::TiffChunkBounds { index, file_length }.into());
        }
        if tags.compression == JPEG_COMPRESSION {
            decoder.goto_offset_u64(offset)?;
            let (width, height) = jpeg::read_dimensions(decoder.inner())?;
            if width != chunk_width || height > max_jpeg_height {
                let actual = (width, height);
                let expected = (chunk_width, chunk_height);
                return Err(CorruptionError::TiffJpegSize { index, actual, expected }.into());
            }
        }
    }
    Ok(())
}
