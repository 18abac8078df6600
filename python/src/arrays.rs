//! Conversions between NumPy arrays and the library's types.

use std::iter;

use local_agent::signals::{ColumnSchema, DecodedInput, Image};
use local_agent::{Codes, MatrixRef, Precision, Real};
use numpy::ndarray::Dimension;
use numpy::prelude::*;
use numpy::{Element, PyArrayDyn, PyReadonlyArray, PyReadonlyArray2, PyReadonlyArrayDyn};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::convert_to_exception;

/// A NumPy array of any dtype and shape.
pub type AnyArray<'py> = Bound<'py, numpy::PyUntypedArray>;

/// Returns the precision of a float32 or float64 array.
pub fn get_precision(array: &AnyArray) -> Precision {
    if array.dtype().itemsize() == 4 { Precision::F32 } else { Precision::F64 }
}

/// Borrows `array` without a copy, so that a memory map is not loaded. As with NumPy's own
/// functions that release the GIL, other threads must not write to the array during the call.
pub fn borrow_matrix<'a, T: Real + Element>(
    array: &'a PyReadonlyArray2<T>,
) -> PyResult<MatrixRef<'a, T>> {
    MatrixRef::new(borrow_slice(array)?, array.shape()[1]).map_err(convert_to_exception)
}

/// Copies a uint8 or uint16 array into an image.
pub fn copy_to_image(array: &AnyArray) -> PyResult<Image> {
    let image = if array.dtype().itemsize() == 2 {
        let samples: PyReadonlyArrayDyn<u16> = array.extract()?;
        Image::from_array(array.shape(), true, bytemuck::cast_slice(borrow_slice(&samples)?))
    } else {
        let samples: PyReadonlyArrayDyn<u8> = array.extract()?;
        Image::from_array(array.shape(), false, borrow_slice(&samples)?)
    };
    image.map_err(convert_to_exception)
}

/// Returns the schema of an array with `column_names`, or an empty schema for `None`.
pub fn create_schema(column_names: Option<Vec<String>>) -> ColumnSchema {
    column_names.map_or_default(ColumnSchema::from_names)
}

pub fn convert_matrix_to_array<'py, T: Real + Element>(
    py: Python<'py>,
    matrix: MatrixRef<T>,
) -> PyResult<AnyArray<'py>> {
    create_array::<_, T>(py, [matrix.values()], &[matrix.row_count(), matrix.column_count()])
}

pub fn convert_image_to_array<'py>(py: Python<'py>, image: &Image) -> PyResult<AnyArray<'py>> {
    match image.as_array() {
        (shape, true, bytes) => create_array::<u16, u16>(py, [bytemuck::cast_slice(bytes)], &shape),
        (shape, false, bytes) => create_array::<_, u8>(py, [bytes], &shape),
    }
}

pub fn convert_input_to_array<'py>(
    py: Python<'py>,
    input: &DecodedInput,
) -> PyResult<AnyArray<'py>> {
    match input {
        DecodedInput::Image(image) => convert_image_to_array(py, image),
        DecodedInput::Rows(rows) => convert_matrix_to_array(py, rows.view()),
        DecodedInput::Waveform(waveform) => convert_matrix_to_array(py, waveform.samples.view()),
    }
}

/// Converts `blocks` to the CSR arrays `[data, indices, indptr]`. `data` and `indices` have the
/// dtypes that SciPy stores, which avoids a copy.
pub fn convert_codes_to_csr<'py, T: Real + Element>(
    py: Python<'py>,
    blocks: &[Codes<T>],
) -> PyResult<[AnyArray<'py>; 3]> {
    let mut offsets = Vec::with_capacity(1 + blocks.iter().map(Codes::len).sum::<usize>());
    let mut entry_count = 0;
    offsets.push(0);
    for code in blocks.iter().flat_map(Codes::iter) {
        entry_count += code.support.len();
        offsets.push(entry_count as i64);
    }
    Ok([
        create_array::<_, T>(py, blocks.iter().map(Codes::coefficients), &[entry_count])?,
        create_array::<_, i32>(py, blocks.iter().map(Codes::supports), &[entry_count])?,
        offsets.into_pyarray(py).as_untyped().clone(),
    ])
}

fn borrow_slice<'a, T: Element, D: Dimension>(
    array: &'a PyReadonlyArray<T, D>,
) -> PyResult<&'a [T]> {
    // `as_slice` also accepts Fortran order, which would transpose the values.
    if !array.is_c_contiguous() {
        return Err(PyValueError::new_err("the array must be C-contiguous"));
    }
    Ok(array.as_slice()?)
}

/// Creates an array of `shape` that contains the concatenation of `chunks`, converted to `T`.
fn create_array<'py, 'a, S: Copy + 'a, T: Element + From<S>>(
    py: Python<'py>,
    chunks: impl IntoIterator<Item = &'a [S]>,
    shape: &[usize],
) -> PyResult<AnyArray<'py>> {
    // `PyArray::zeros` panics if the allocation fails, whereas `numpy.zeros` raises `MemoryError`.
    let zeros = py.import("numpy")?.call_method1("zeros", (shape.to_vec(), T::get_dtype(py)))?;
    let mut array = zeros.cast_into::<PyArrayDyn<T>>()?.try_into_readwrite()?;
    let mut remaining = array.as_slice_mut()?;
    for chunk in chunks {
        iter::zip(&mut *remaining, chunk).for_each(|(target, &value)| *target = value.into());
        remaining = &mut remaining[chunk.len()..];
    }
    Ok(array.as_untyped().clone())
}
