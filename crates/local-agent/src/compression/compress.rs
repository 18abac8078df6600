//! Writes a compressed file, from plaintext inputs or from an encrypted file.

use std::io::{Read, Write};

use serde::Serialize;
use shared::codec::Codebook;
use shared::linalg::metrics::compute_psnr;
use signals::Input;

use super::decompress::{InputDecoder, decrypt_codebook_atoms};
use super::distortion::DistortionAccumulator;
use super::encrypt::validate_inputs;
use super::rate_control::{LowBandSource, RateControlResult, RateController};
use super::{CompressionTarget, QuantizedInput};
use crate::backend::remote::compression::CompressSession;
use crate::client::Client;
use crate::crypto::Sealer;
use crate::error::{CorruptionError, ReplyError, Result};
use crate::progress::Progress;
use crate::storage::compressed::{CompressedFileHeader, CompressedRecord, UnsealedRecord};
use crate::storage::container::{
    ContainerReader, ContainerWriter, WriterWithPath, serialize_to_bytes,
};
use crate::storage::encrypted::EncryptedInputHeader;
use crate::storage::sealed_parts::deserialize_part;
use crate::storage::{ContainerHeader, FileKind, PublicModel, UnlockedModel};

/// The statistics of [`Agent::compress`](crate::Agent::compress).
#[derive(Clone, Debug, Serialize)]
pub struct CompressReport {
    /// The total file size, in bytes.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    /// The bit rate, in bits per pixel or waveform sample.
    pub bpp: f64,
    /// The RMS error per sample of the decoded inputs, in their units.
    pub rms: f64,
    /// The PSNR in dB, or `None` unless every input is an image or audio. Infinite if `rms` is 0.
    pub psnr: Option<f64>,
    /// Whether `rms` and `psnr` are estimates, because the file was compressed without the key.
    #[serde(rename = "estimated")]
    pub is_estimated: bool,
    /// The number of bytes uploaded for the dictionary and each input's ciphertext.
    pub bytes_sent: u64,
    /// `bytes_sent` divided by the number of samples.
    pub bytes_sent_per_sample: f64,
    /// The statistics of each input.
    #[serde(rename = "each")]
    pub inputs: Vec<CompressedInputReport>,
}

/// The statistics of one input in a [`CompressReport`].
#[derive(Clone, Debug, Serialize)]
pub struct CompressedInputReport {
    /// The input's name, or `input N` (1-based) if it was compressed without the key.
    pub name: String,
    /// The bit rate, in bits per pixel or waveform sample, including an equal fraction of the
    /// file's overhead.
    pub bpp: f64,
    /// The RMS error per sample, in the input's units.
    pub rms: f64,
    /// The PSNR in dB, or `None` unless the input is an image or audio.
    pub psnr: Option<f64>,
}

/// Compresses plaintext `inputs`. Rate control measures the error by decoding each trial's output.
pub fn compress_inputs(
    client: &Client,
    model: &UnlockedModel,
    inputs: &[Input],
    target: CompressionTarget,
    sink: WriterWithPath,
) -> Result<CompressReport> {
    let inputs = &validate_inputs(model, inputs)?;
    let header = model.create_header(FileKind::Compressed);
    let sealer = Some(model.caller_key.create_sealer());
    let mut writer =
        CompressedFileWriter::new(client, &model.public, sink, header, inputs.len(), sealer)?;
    let atoms = decrypt_codebook_atoms(model, &writer.session.codebook, client)?;
    for input in inputs {
        let reader = input.create_reader(model.parameters.transform)?;
        let prepared = QuantizedInput::new(model, input, &reader, Some(target), client)?;
        let reference = reader.into_reference();
        let measure_rms = |codebook: &Codebook, record: &CompressedRecord| {
            let invalid = || ReplyError::Invalid("compressed stream");
            let record = UnsealedRecord {
                secrets: prepared.secrets.clone(),
                band: deserialize_part(record.band.clone()).ok_or_else(invalid)?,
                step: record.step,
                stream: record.stream.clone(),
            };
            let decoder = InputDecoder::from_compressed_record(record, codebook, &atoms, client)?;
            let decoder = decoder.ok_or_else(invalid)?;
            let decoded = decoder.layout.reconstruct_input(decoder.decode_blocks::<f32>())?;
            Ok(reference.measure_mse(&decoded)?.sqrt())
        };
        let encode_low_band = &|step| prepared.encode_low_band(step);
        let controller = RateController {
            name: input.name(),
            signals: &prepared.signals,
            scale: prepared.scale,
            secrets: &serialize_to_bytes(&prepared.secrets)?,
            low_band_source: LowBandSource::Plaintext {
                encode_low_band,
                measure_rms: &measure_rms,
            },
            overhead_bytes: writer.overhead_bytes,
        };
        writer.compress_input(&controller, target)?;
    }
    writer.finish()
}

/// Compresses an encrypted file without the key. Rate control relies on estimated errors.
pub fn compress_encrypted<R: Read>(
    client: &Client,
    model: &PublicModel,
    open_reader: impl Fn() -> Result<ContainerReader<R>>,
    target: CompressionTarget,
    sink: WriterWithPath,
) -> Result<CompressReport> {
    // A first pass verifies the checksum, so that corruption is reported before anything is sent.
    open_reader()?.require_kind(FileKind::Encrypted)?.skip_remaining_and_finish()?;
    let mut reader = open_reader()?;
    model.check_model_id(&reader)?;
    let input_count = reader.deserialize_public_section()?;
    if input_count == 0 {
        return Err(reader.create_corruption_error(CorruptionError::Invalid("input count")));
    }
    let header = ContainerHeader { kind: FileKind::Compressed, ..reader.header() };
    let mut writer = CompressedFileWriter::new(client, model, sink, header, input_count, None)?;
    let signal_length = model.atoms().view().column_count();
    for number in 1..=input_count {
        let (input, signals) = EncryptedInputHeader::read_with_signals(&mut reader, signal_length)?;
        let controller = RateController {
            name: &format!("input {number}"),
            signals: &signals,
            scale: input.scale,
            secrets: &input.secrets,
            low_band_source: LowBandSource::Sealed(&input.low_band_levels),
            overhead_bytes: writer.overhead_bytes,
        };
        writer.compress_input(&controller, target)?;
    }
    reader.skip_remaining_and_finish()?;
    writer.finish()
}

struct CompressedFileWriter<'a, 'w> {
    client: &'a Client,
    session: CompressSession<'a>,
    writer: ContainerWriter<&'w mut dyn Write>,
    sealer: Option<Sealer>,
    input_count: usize,
    /// The size of the file's headers and checksum, in bytes, divided by `input_count`.
    overhead_bytes: f64,
    position_count: u64,
    distortion: DistortionAccumulator,
    input_reports: Vec<CompressedInputReport>,
}

impl<'a, 'w> CompressedFileWriter<'a, 'w> {
    fn new(
        client: &'a Client,
        model: &PublicModel,
        (sink, path): WriterWithPath<'w>,
        header: ContainerHeader,
        input_count: usize,
        sealer: Option<Sealer>,
    ) -> Result<Self> {
        let mut writer = ContainerWriter::new(sink, path, header)?;
        let file_header = CompressedFileHeader { input_count, is_sealed: sealer.is_some() };
        writer.write_public_section(&serialize_to_bytes(&file_header)?)?;
        Ok(Self {
            client,
            session: CompressSession::new(client, model)?,
            overhead_bytes: writer.get_size_bytes() as f64 / input_count as f64,
            writer,
            sealer,
            input_count,
            position_count: 0,
            distortion: DistortionAccumulator::default(),
            input_reports: Vec::new(),
        })
    }

    fn compress_input(&mut self, input: &RateController, target: CompressionTarget) -> Result<()> {
        let completed = self.input_reports.len() as u64;
        let total = self.input_count as u64;
        self.client.observer().report_progress(Progress::Compressing { completed, total });
        let RateControlResult { record, rms } =
            input.compress_to_target(&mut self.session, target)?;
        let start_offset = self.writer.get_size_bytes();
        record.write_section(&mut self.writer, self.sealer.as_ref())?;
        let size_bytes = (self.writer.get_size_bytes() - start_offset) as f64 + self.overhead_bytes;
        let bpp = 8.0 * size_bytes / input.scale.position_count as f64;
        let psnr = input.scale.peak.map(|peak| compute_psnr(peak, rms));
        self.input_reports.push(CompressedInputReport { name: input.name.into(), bpp, rms, psnr });
        self.position_count = self.position_count.saturating_add(input.scale.position_count);
        self.distortion.add_input(&input.scale, rms);
        Ok(())
    }

    fn finish(self) -> Result<CompressReport> {
        let size_bytes = self.writer.get_size_bytes();
        let bytes_sent = self.session.stream.sent_bytes;
        self.session.stream.finish();
        self.writer.finish()?;
        Ok(CompressReport {
            size_bytes,
            bpp: 8.0 * size_bytes as f64 / self.position_count as f64,
            rms: self.distortion.compute_rms(),
            psnr: self.distortion.compute_psnr(),
            is_estimated: self.sealer.is_none(),
            bytes_sent,
            bytes_sent_per_sample: bytes_sent as f64 / self.distortion.sample_count,
            inputs: self.input_reports,
        })
    }
}
