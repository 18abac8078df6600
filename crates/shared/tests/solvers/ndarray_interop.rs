//! Tests of the conversions of the `ndarray` feature.

use ndarray::{Array2, ArrayView2, ShapeBuilder, s};
use shared::{Matrix, MatrixRef};

fn encode_row_and_column((row, column): (usize, usize)) -> f32 {
    (10 * row + column) as f32
}

#[test]
fn standard_layout_round_trips_without_copying() {
    let expected = Array2::from_shape_fn((4, 5), encode_row_and_column);
    let view = MatrixRef::try_from(expected.view()).unwrap();
    assert_eq!(view.row(2)[3], 23.0);
    assert_eq!(ArrayView2::from(view), expected);
    assert_eq!(ArrayView2::from(view).as_ptr(), expected.as_ptr());

    let array = expected.clone();
    let address = array.as_ptr();
    let actual = Array2::from(Matrix::try_from(array).unwrap());
    assert_eq!(actual.as_ptr(), address);
    assert_eq!(actual, expected);
}

#[test]
fn strided_and_transposed_views_are_copied_but_not_borrowed() {
    let array = Array2::from_shape_fn((4, 5), encode_row_and_column);
    for view in [array.t(), array.slice(s![..;2, 1..4]), array.slice(s![..;-1, ..])] {
        let error = MatrixRef::try_from(view).unwrap_err();
        assert!(error.to_string().starts_with("strides must be row-major and contiguous"));
        assert_eq!(Array2::from(Matrix::try_from(view).unwrap()), view);
    }
}

#[test]
fn sliced_and_column_major_arrays_preserve_values() {
    let row_major = Array2::from_shape_fn((4, 5), encode_row_and_column);
    let column_major = Array2::from_shape_fn((4, 5).f(), encode_row_and_column);
    let sliced = [1..3, 2..2].map(|rows| row_major.clone().slice_move(s![rows, ..]));
    for array in sliced.into_iter().chain([column_major]) {
        assert_eq!(Array2::from(Matrix::try_from(array.clone()).unwrap()), array);
    }
    assert!(Matrix::try_from(Array2::<f32>::zeros((3, 0))).is_err());
}
