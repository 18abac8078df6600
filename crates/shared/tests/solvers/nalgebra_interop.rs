//! Tests of the conversions and decompositions of the `nalgebra` feature.

use nalgebra::{DMatrix, DMatrixView, Dyn, Matrix2};
use shared::Matrix;
use shared::linalg::compute_scatter_matrix;
use shared::linalg::decomposition::{compute_principal_axes, compute_whitening_matrix};

use crate::data::*;

#[test]
fn conversion_from_nalgebra_preserves_shape_for_any_strides() {
    let source = DMatrix::from_fn(4, 5, |row, column| (10 * row + column) as f64);
    let strided = source.view_with_steps((1, 0), (2, 3), (1, 1));
    let expected = build_matrix(&[[10.0, 12.0, 14.0], [30.0, 32.0, 34.0]]);
    assert_eq!(Matrix::try_from(&strided).unwrap(), expected);
    assert_eq!(Matrix::try_from(&strided.transpose()).unwrap(), expected.view().to_transposed());
    assert_eq!(
        Matrix::try_from(&Matrix2::new(1.0, 2.0, 3.0, 4.0)).unwrap().values(),
        [1., 2., 3., 4.]
    );
    assert_eq!(Matrix::try_from(&DMatrix::<f32>::zeros(0, 3)), Ok(Matrix::zeros(0, 3)));
    assert!(Matrix::try_from(&DMatrix::<f32>::zeros(3, 0)).is_err());
}

#[test]
fn conversion_to_nalgebra_view_borrows_values() {
    let source = build_matrix::<f64, 3>(&[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    let expected = DMatrix::from_fn(2, 3, |row, column| source.row(row)[column]);
    assert_eq!(DMatrix::from(source.view()), expected);
    let view: DMatrixView<f64, Dyn, Dyn> = source.view().into();
    assert_eq!(view.as_ptr(), source.values().as_ptr());
    assert_eq!(view, expected);
    assert_eq!(Matrix::try_from(&view).unwrap(), source);
    let empty: DMatrixView<f64, Dyn, Dyn> = source.view().slice_rows(0..0).into();
    assert_eq!(empty.shape(), (0, 3));
}

#[test]
fn whitening_maps_covariance_plus_ridge_to_identity() {
    let scatter =
        compute_scatter_matrix(DataGenerator::new(0).generate_matrix::<f64>(40, 6).view());
    let whitening =
        convert_to_dmatrix(compute_whitening_matrix(scatter.view(), 0.5).unwrap().view());
    let identity = DMatrix::identity(6, 6);
    let actual =
        &whitening * (convert_to_dmatrix(scatter.view()) + &identity * 0.5) * whitening.transpose();
    assert!(compute_max_difference(&actual, &identity) < 1e-12);
    assert_eq!(compute_whitening_matrix(Matrix::<f64>::zeros(2, 2).view(), 0.0), None);
}

#[test]
fn principal_axes_are_sorted_by_descending_variance() {
    let rows = build_matrix::<f64, 3>(&[[2.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 3.0]]);
    let axes = convert_to_dmatrix(compute_principal_axes(rows.view(), 2).view()).abs();
    let expected = DMatrix::from_row_slice(2, 3, &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    assert!(compute_max_difference(&axes, &expected) < 1e-9);
}
