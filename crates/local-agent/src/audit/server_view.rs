//! Records the rows that a server would receive, using the client's own encryption pipeline.

use std::io::Write;
use std::path::Path;

use attacks::statistics::{MatrixF32, collect_rows};
use rustc_hash::FxHashMap;
use shared::linalg::{Matrix, Precision, Real};
use shared::{Cancellation, with_precision};
use signals::{Input, SignalTransform, write_npy_header};

use crate::backend::remote::encryption::EncryptionPipeline;
use crate::crypto::{Key, ModelCipher, Salt};
use crate::storage::container::WriterWithPath;
use crate::{Error, Result};

pub const VIEW_FILE_NAME: &str = "view.npy";

/// The source of the rotation, the shuffle and the signs.
#[derive(Clone, Copy)]
pub enum CipherSource<'a> {
    Model(&'a ModelCipher),
    /// The key from which to derive the cipher of the model that `learn` would create.
    NewFromKey(&'a Key),
}

/// Writes each request's rows to `view.npy`, and retains the rows that will be attacked.
pub struct ServerViewRecorder<'a> {
    writer: &'a mut dyn Write,
    path: &'a Path,
    transform: SignalTransform,
    precision: Precision,
    sent_row_count: usize,
    view: ServerView,
}

/// The received rows that the audit attacks, keyed by row index in the concatenation of all inputs.
pub struct ServerView {
    signal_length: usize,
    retained_rows: FxHashMap<usize, Option<ReceivedRow>>,
}

pub struct ReceivedRow {
    /// The row's index in `view.npy`.
    pub arrival_index: usize,
    pub sign: f64,
    pub ciphertext: Vec<f64>,
    /// The ciphertext with the rotation inverted.
    pub unrotated: Vec<f64>,
}

impl<'a> ServerViewRecorder<'a> {
    /// Creates a recorder that retains the rows at `row_indices`, and writes the NPY header.
    /// `signal_count` is the total row count over all requests.
    pub fn new(
        (mut writer, path): WriterWithPath<'a>,
        transform: SignalTransform,
        precision: Precision,
        signal_count: usize,
        row_indices: &[usize],
    ) -> Result<Self> {
        let signal_length = transform.get_signal_length();
        let shape = [signal_count, signal_length];
        with_precision!(precision, T => write_npy_header::<T>(&mut writer, 'f', &shape))
            .map_err(Error::map_io_error(path))?;
        let retained_rows = row_indices.iter().map(|&row| (row, None)).collect();
        let view = ServerView { signal_length, retained_rows };
        Ok(Self { writer, path, transform, precision, sent_row_count: 0, view })
    }

    /// Records one request, whose `inputs` are shuffled together.
    pub fn record_request(
        &mut self,
        inputs: &[Input],
        cipher_source: CipherSource,
        cancellation: &dyn Cancellation,
    ) -> Result<()> {
        with_precision!(self.precision, T => self.record_request_as::<T>(inputs, cipher_source, cancellation))
    }

    pub fn into_view(self) -> ServerView {
        self.view
    }

    fn record_request_as<T: Real>(
        &mut self,
        inputs: &[Input],
        cipher_source: CipherSource,
        cancellation: &dyn Cancellation,
    ) -> Result<()> {
        let mut pipeline = EncryptionPipeline::<T>::new(inputs, self.transform, cancellation)?;
        let signal_length = self.view.signal_length;
        let cipher = match cipher_source {
            CipherSource::Model(cipher) => cipher,
            CipherSource::NewFromKey(key) => {
                let salt = Salt::new(key, pipeline.read_partition(0)?.1, None);
                &ModelCipher::new(key, salt, signal_length)
            }
        };
        let partitioning = pipeline.partitioning().clone();
        let first_row = self.sent_row_count;
        let mut partition_index = 0;
        let mut partition_rows = Vec::new();
        let mut retained = Vec::new();
        let mut values = Vec::new();
        for chunk in pipeline.encrypt_chunks(cipher, 1.0, cancellation)? {
            let (origin, chunk) = chunk?;

            self.writer.write_all(chunk.as_ref()).map_err(Error::map_io_error(self.path))?;
            if origin.first_row_index == 0 {
                let ranges = partitioning.iter_input_ranges(partition_index);
                let rows = ranges.enumerate().flat_map(|(input_index, range)| {
                    let offset = first_row + partitioning.get_input_range(input_index).start;
                    range.map(move |row_index| offset + row_index)
                });
                partition_rows = rows.collect();
                partition_index += 1;
            }
            for (position, ciphertext) in (origin.first_row_index..).zip(chunk.view().iter_rows()) {
                let row_index = partition_rows[origin.shuffle.get_row_index(position)];
                if self.view.retained_rows.contains_key(&row_index) {
                    let sign = origin.shuffle.get_sign(position);
                    retained.push((row_index, self.sent_row_count, sign));
                    values.extend(ciphertext.iter().map(|value| value.to_f64()));
                }
                self.sent_row_count += 1;
            }
        }
        let ciphertext = Matrix::new(values, signal_length)?;
        let unrotated = cipher.decrypt_rows(ciphertext.view(), cancellation)?;
        for (index, (row_index, arrival_index, sign)) in retained.into_iter().enumerate() {
            let [ciphertext, unrotated] =
                [ciphertext.view(), unrotated.view()].map(|rows| rows.row(index).to_vec());
            let received = ReceivedRow { arrival_index, sign, ciphertext, unrotated };
            self.view.retained_rows.insert(row_index, Some(received));
        }
        Ok(())
    }
}

impl ServerView {
    pub fn count_rows(&self) -> usize {
        self.retained_rows.len()
    }

    /// Returns the received row for the input row at `row_index`.
    ///
    /// # Panics
    ///
    /// Panics if the row at `row_index` was not retained.
    pub fn get_row(&self, row_index: usize) -> &ReceivedRow {
        self.retained_rows[&row_index].as_ref().expect("each retained row was recorded")
    }

    /// Sets each row's `arrival_index` to its input row index, to simulate an unshuffled upload.
    #[cfg(test)]
    pub fn into_unshuffled(mut self) -> Self {
        for (&row_index, received) in &mut self.retained_rows {
            received.iter_mut().for_each(|received| received.arrival_index = row_index);
        }
        self
    }
}

pub fn scale_rows(
    signal_length: usize,
    scale: f64,
    rows: impl IntoIterator<Item = impl AsRef<[f64]>>,
) -> MatrixF32 {
    let scale_row =
        |row: &[f64]| row.iter().map(|value| (value * scale) as f32).collect::<Vec<_>>();
    collect_rows(signal_length, rows.into_iter().map(|row| scale_row(row.as_ref())))
}

/// Returns the factor that scales `rows` to an RMS of 100, or 1 if that factor is not a normal
/// float. This RMS is within the range of f32 and matches the attacks' noise floors.
pub fn compute_normalization_scale(rows: impl IntoIterator<Item = impl AsRef<[f64]>>) -> f64 {
    let mut norm = 0.0_f64;
    let mut value_count = 0;
    for row in rows {
        norm = norm.hypot(shared::linalg::compute_norm(row.as_ref()));
        value_count += row.as_ref().len();
    }
    let scale = 100.0 * (value_count as f64).sqrt() / norm;
    if scale.is_normal() { scale } else { 1.0 }
}
