//! Tests of reading, transforming and writing each file format.

mod arrays;
mod directories;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod image_formats;
mod images;
mod layouts;
mod orientations;
mod tables;
mod wav_formats;
mod waveforms;
mod wavelets;

use std::fs;
use std::path::{Path, PathBuf};

use output::FileWriter;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shared::linalg::{Matrix, Real};
use signals::{Input, InputLayout, Result, SignalReader, SignalTransform};
use tempfile::TempDir;

const PATCH_TRANSFORM: SignalTransform = SignalTransform::Patches { patch_size: 8 };

struct TestDirectory(TempDir);

impl TestDirectory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn prepare_path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn create_file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.prepare_path(name);
        fs::write(&path, contents).unwrap();
        path
    }
}

fn generate_random_bytes(count: usize) -> Vec<u8> {
    let mut rng = ChaCha8Rng::seed_from_u64(count as u64);
    (0..count).map(|_| rng.random()).collect()
}

fn read_all_rows<T: Real>(reader: &SignalReader) -> Matrix<T> {
    let mut rows = Matrix::zeros(
        reader.layout().count_signals(),
        reader.layout().get_transform().get_signal_length(),
    );
    reader.read_rows(0, rows.values_mut()).unwrap();
    rows
}

/// Yields blocks of seven rows, so that blocks end inside bands and between the channels of a
/// patch.
fn split_into_blocks<T: Real>(rows: &Matrix<T>) -> impl Iterator<Item = Result<Matrix<T>>> {
    let columns = rows.column_count();
    rows.values().chunks(7 * columns).map(move |values| Ok(Matrix::new(values.to_vec(), columns)?))
}

/// Returns the layout after a serialization round trip, and the rows.
fn read_layout_and_rows<T: Real>(
    path: &Path,
    transform: SignalTransform,
) -> (InputLayout, Matrix<T>) {
    let input = Input::open(path).unwrap();
    let reader = input.create_reader(transform).unwrap();
    assert_eq!(input.count_signals(transform).unwrap(), reader.layout().count_signals());
    let stored = postcard::to_vec(reader.layout()).unwrap();
    (postcard::from_bytes(&stored).unwrap(), read_all_rows(&reader))
}

fn run_round_trip<T: Real>(
    input_path: &Path,
    transform: SignalTransform,
    output_path: &Path,
) -> Result<()> {
    let (layout, rows) = read_layout_and_rows::<T>(input_path, transform);
    write_file(output_path, |file| layout.write_file(split_into_blocks(&rows), file))
}

fn write_file(
    path: &Path,
    write_content: impl FnOnce(&mut FileWriter) -> Result<()>,
) -> Result<()> {
    output::write_file(path, |_| Ok(()), write_content)
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, expected_message: &str) {
    let Err(error) = result else { panic!("expected an error that contains {expected_message:?}") };
    let message = error.to_string();
    assert!(
        message.contains(expected_message) && !message.contains('\n'),
        "{message:?} does not contain {expected_message:?}"
    );
}

/// Builds a `.npy` file independently of the code under test.
fn build_npy(descr: &str, is_fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran_order { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

/// Parses the shape and the values of a `.npy` file independently of the code under test.
fn parse_npy<T: npyz::Deserialize>(bytes: &[u8]) -> (Vec<u64>, Vec<T>) {
    let file = npyz::NpyFile::new(bytes).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}
