//! Decodes the inputs in an encrypted or compressed file.

use std::io::Read;

use shared::codec::{Codebook, low_band};
use shared::linalg::{Matrix, PackedMatrix, Precision, Real};
use shared::pursuit::{Codes, synthesize};
use shared::{Cancellation, protocol};
use signals::InputLayout;

use crate::crypto::{QuantizedCiphertext, Shuffle};
use crate::error::{CorruptionError, Error, Result};
use crate::storage::compressed::{CompressedFileHeader, CompressedRecord, UnsealedRecord};
use crate::storage::container::ContainerReader;
use crate::storage::encrypted::EncryptedInputHeader;
use crate::storage::sealed_parts::{EncodedLowBand, InputSecrets, PartSealer};
use crate::storage::{FileKind, UnlockedModel};

/// The decrypted parts of one input, from which its rows are reconstructed.
pub struct InputDecoder<'a> {
    pub layout: InputLayout,
    pub precision: Precision,
    shuffle: Shuffle,
    rows: ShuffledRows<'a>,
    cancellation: &'a dyn Cancellation,
}

/// An input's shuffled rows: `Coded` from a compressed file, `Quantized` from an encrypted one.
enum ShuffledRows<'a> {
    Coded {
        codes: Codes<f32>,
        atoms: &'a Matrix<f32>,
    },
    Quantized {
        signals: QuantizedCiphertext,
        quantum: f32,
        inverse_rotation: &'a PackedMatrix<f32>,
    },
}

impl<'a> InputDecoder<'a> {
    /// Creates a decoder from a compressed record, or returns `None` if the record's fields are
    /// inconsistent.
    pub(super) fn from_compressed_record(
        UnsealedRecord { secrets, band, step, stream }: UnsealedRecord,
        codebook: &Codebook,
        atoms: &'a Matrix<f32>,
        cancellation: &'a dyn Cancellation,
    ) -> Result<Option<Self>> {
        let to_signal_units = |step: f32| (f64::from(step) * secrets.quantum) as f32;
        // `step` is capped at 2 × `band.step`, since `step` can far exceed the remaining error if
        // all codes are empty.
        let filter_step = Some(to_signal_units(step.min(2.0 * band.step))).filter(|&s| s > 1e-3);
        let step = to_signal_units(step);
        Self::new(secrets, &band, filter_step, atoms.column_count(), cancellation, |count| {
            match codebook.decode_stream(&stream, count, step, cancellation) {
                Ok(codes) => Ok(Some(ShuffledRows::Coded { codes, atoms })),
                Err(shared::Error::Cancelled) => Err(Error::Cancelled),
                Err(_) => Ok(None),
            }
        })
    }

    fn new(
        InputSecrets { layout, precision, shuffle_seed, quantum }: InputSecrets,
        band: &EncodedLowBand,
        filter_step: Option<f32>,
        signal_length: usize,
        cancellation: &'a dyn Cancellation,
        decode_rows: impl FnOnce(usize) -> Result<Option<ShuffledRows<'a>>> + Send,
    ) -> Result<Option<Self>> {
        let Some(count) = layout.count_signals().filter(|&count| u32::try_from(count).is_ok())
        else {
            return Ok(None);
        };
        let decode_planes =
            |shape| low_band::decode_planes(&band.bytes, shape, f64::from(band.step) * quantum);
        let ((layout, shuffle), rows) = rayon::join(
            || {
                (
                    layout.restore_means(decode_planes, filter_step),
                    Shuffle::new(shuffle_seed, count as u32),
                )
            },
            || decode_rows(count),
        );
        let layout =
            layout.filter(|layout| layout.get_transform().get_signal_length() == signal_length);
        let parts = layout.zip(rows?);
        Ok(parts.map(|(layout, rows)| Self { layout, precision, shuffle, rows, cancellation }))
    }

    /// Yields the rows in the input's order, in blocks.
    pub fn decode_blocks<T: Real>(&self) -> impl Iterator<Item = Result<Matrix<T>>> {
        let signal_length = self.layout.get_transform().get_signal_length();
        let positions = self.shuffle.invert_permutation();
        let block_rows = protocol::compute_rows_per_chunk(signal_length, Precision::F32);
        (0..positions.len()).step_by(block_rows).map(move |start| {
            self.cancellation.check_cancelled()?;
            let block =
                self.decode_block(&positions[start..positions.len().min(start + block_rows)]);
            Ok(match bytemuck::try_cast_vec(block.into_values()) {
                Ok(values) => Matrix::new(values, signal_length)?,
                Err((_, f32_values)) => Matrix::new(f32_values, signal_length)?.view().cast(),
            })
        })
    }

    fn decode_block(&self, positions: &[u32]) -> Matrix<f32> {
        match &self.rows {
            ShuffledRows::Coded { codes, atoms } => {
                synthesize(atoms.view(), &self.shuffle.unshuffle_codes(codes, positions))
            }
            ShuffledRows::Quantized { signals, quantum, inverse_rotation } => {
                let rotated = signals.gather_rows(positions.len(), |row| positions[row] as usize);
                let mut rows = Matrix::zeros(rotated.row_count(), rotated.column_count());
                inverse_rotation.compute_products(rotated.view(), rows.values_mut());
                for (row, &position) in rows.iter_rows_mut().zip(positions) {
                    let scale = quantum * self.shuffle.get_sign::<f32>(position as usize);
                    row.iter_mut().for_each(|value| *value *= scale);
                }
                rows
            }
        }
    }
}

/// An encrypted or compressed file whose key and model have been checked.
pub struct InputSequenceReader<R> {
    reader: ContainerReader<R>,
    sealer: PartSealer,
    pub input_count: usize,
    /// Whether a compressed file's records are sealed, or `None` for an encrypted file.
    is_sealed: Option<bool>,
}

impl<R: Read> InputSequenceReader<R> {
    pub fn new(mut reader: ContainerReader<R>, model: &UnlockedModel) -> Result<Self> {
        let key = model.resolve_file_key(&reader)?;
        let sealer = PartSealer::new(key.create_sealer(), model.public.id());
        let (input_count, is_sealed) = if reader.header().kind == FileKind::Compressed {
            let CompressedFileHeader { input_count, is_sealed } =
                reader.deserialize_public_section()?;
            (input_count, Some(is_sealed))
        } else {
            (reader.deserialize_public_section()?, None)
        };
        Ok(Self { reader, sealer, input_count: input_count.max(1), is_sealed })
    }

    /// Calls `visit` on one input at a time. The last input is visited only if the whole file is
    /// valid.
    pub fn map_inputs<V>(
        self,
        model: &UnlockedModel,
        cancellation: &dyn Cancellation,
        mut visit: impl FnMut(&InputDecoder) -> Result<V>,
    ) -> Result<Vec<V>> {
        let Self { mut reader, sealer, input_count, is_sealed } = self;
        let name = reader.name().to_owned();
        let invalid = || Error::from_corruption(&name, CorruptionError::Invalid("input record"));
        let mut results = Vec::new();
        if let Some(is_sealed) = is_sealed {
            let codebook = model.public.build_codebook()?;
            let atoms = decrypt_codebook_atoms(model, &codebook, cancellation)?;
            for number in 1..=input_count {
                let record =
                    CompressedRecord::read_unsealed_record(&mut reader, is_sealed, &sealer)?;
                if number == input_count {
                    reader.finish()?;
                }
                let input =
                    InputDecoder::from_compressed_record(record, &codebook, &atoms, cancellation)?;
                results.push(visit(&input.ok_or_else(invalid)?)?);
            }
            return Ok(results);
        }
        let signal_length = model.parameters.transform.get_signal_length();
        let inverse_rotation = &model.cipher.create_inverse_rotation(cancellation)?;
        for number in 1..=input_count {
            let (mut header, signals) =
                EncryptedInputHeader::read_with_signals(&mut reader, signal_length)?;
            if number == input_count {
                reader.read_sealed_section(sealer.sealer())?;
                reader.finish()?;
            }
            let finest_band = header.low_band_levels.swap_remove(0).band;
            let (secrets, band) =
                sealer.open_parts(header.secrets, finest_band).ok_or_else(invalid)?;
            let quantum = secrets.quantum as f32;
            let input =
                InputDecoder::new(secrets, &band, None, signal_length, cancellation, |count| {
                    let is_complete = signals.row_count() == count;
                    let rows = ShuffledRows::Quantized { signals, quantum, inverse_rotation };
                    Ok(is_complete.then_some(rows))
                })?;
            results.push(visit(&input.ok_or_else(invalid)?)?);
        }
        Ok(results)
    }
}

pub fn decrypt_codebook_atoms(
    model: &UnlockedModel,
    codebook: &Codebook,
    cancellation: &dyn Cancellation,
) -> Result<Matrix<f32>> {
    Ok(model.cipher.decrypt_rows(codebook.atoms().cast().view(), cancellation)?.view().cast())
}
