//! Conversions between numeric slices and protobuf `bytes` fields.

use std::borrow::Cow;

use bytemuck::Pod;
use bytes::Bytes;

use super::CHUNK_BYTES;
use crate::linalg::{MatrixRef, Precision, Real};
use crate::{Error, Result};

#[cfg(target_endian = "big")]
compile_error!("values are sent in native byte order, which must be little-endian");

/// Returns the number of rows of `signal_length` values in `precision` that fit in
/// [`CHUNK_BYTES`], or 1 if none fits.
pub fn compute_rows_per_chunk(signal_length: usize, precision: Precision) -> usize {
    (CHUNK_BYTES / precision.get_value_bytes() / signal_length.max(1)).max(1)
}

/// Converts `values` to a `bytes` field without copying.
pub fn encode_values<T: Pod + Send>(values: Vec<T>) -> Bytes {
    struct BytesOwner<T>(Vec<T>);

    impl<T: Pod> AsRef<[u8]> for BytesOwner<T> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }

    Bytes::from_owner(BytesOwner(values))
}

/// Reinterprets a `bytes` field as values of `T`. It copies only if `bytes` is misaligned.
pub fn decode_values<T: Pod>(bytes: &[u8]) -> Result<Cow<'_, [T]>> {
    let size = size_of::<T>();
    if !bytes.len().is_multiple_of(size) {
        return Err(Error::NotMultiple { name: "byte count", value: bytes.len(), divisor: size });
    }
    Ok(match bytemuck::try_cast_slice(bytes) {
        Ok(aligned) => Cow::Borrowed(aligned),
        Err(_) => Cow::Owned(bytes.chunks_exact(size).map(bytemuck::pod_read_unaligned).collect()),
    })
}

/// Splits `matrix` at row boundaries into `bytes` fields of [`compute_rows_per_chunk`] rows.
pub fn encode_chunks<T: Real>(matrix: MatrixRef<'_, T>) -> impl Iterator<Item = Bytes> {
    let row_count = compute_rows_per_chunk(matrix.column_count(), T::PRECISION);
    matrix
        .values()
        .chunks(row_count * matrix.column_count())
        .map(|chunk| encode_values(chunk.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linalg::Matrix;

    #[test]
    fn decode_values_accepts_any_alignment() {
        let values = [1.5_f64, -2.25, 1e300];
        for offset in 0..8 {
            let bytes = [&vec![0; offset], bytemuck::cast_slice(&values)].concat();
            assert_eq!(*decode_values::<f64>(&bytes[offset..]).unwrap(), values);
        }
        assert!(decode_values::<f32>(&[0; 7]).is_err());
        assert!(decode_values::<f32>(&[]).unwrap().is_empty());
    }

    #[test]
    fn encode_chunks_splits_at_row_boundaries() {
        let matrix = Matrix::from_fn(9000, 33, |row, column| (row * 33 + column) as f32);
        let chunks: Vec<Bytes> = encode_chunks(matrix.view()).collect();
        assert_eq!(chunks.len(), 2);
        assert!(chunks.iter().all(|chunk| chunk.len() <= CHUNK_BYTES && chunk.len() % 132 == 0));
        assert_eq!(*decode_values::<f32>(&chunks.concat()).unwrap(), *matrix.values());
    }
}
