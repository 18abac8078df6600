//! Tests of the dense kernels and error metrics.

use shared::Error;
use shared::linalg::metrics::{compute_psnr, compute_rms};
use shared::linalg::{
    AlignedBuffer, PackedMatrix, Real, compute_dot_product, compute_norm, find_max_magnitude,
    multiply_by_transpose,
};

use crate::data::{DataGenerator, compute_max_difference, convert_to_dmatrix, scale_matrix};
use crate::run_in_both_precisions;

#[test]
pub fn matrix_product_matches_reference_at_unaligned_sizes() {
    fn assert_product_matches_reference<T: Real>() {
        let mut generator = DataGenerator::new(1);
        for (a_row_count, b_row_count, length) in
            [(1, 1, 1), (5, 3, 7), (6, 16, 64), (7, 65, 17), (49, 33, 257), (301, 130, 600)]
        {
            let a = generator.generate_matrix::<T>(a_row_count, length);
            let b = generator.generate_matrix::<T>(b_row_count, length);
            let expected = convert_to_dmatrix(a.view()) * convert_to_dmatrix(b.view()).transpose();
            let tolerance = 4.0 * T::EPSILON * length as f64;
            let parallel = multiply_by_transpose(a.view(), b.view());
            assert!(
                compute_max_difference(&convert_to_dmatrix(parallel.view()), &expected) < tolerance
            );
            assert!(
                (compute_dot_product(a.row(0), b.row(0)).to_f64() - expected[(0, 0)]).abs()
                    < tolerance
            );

            let mut single_row = vec![T::ONE; b_row_count];
            PackedMatrix::new(b.view()).compute_products(
                a.view().slice_rows(a_row_count - 1..a_row_count),
                &mut single_row,
            );
            assert_eq!(single_row, parallel.row(a_row_count - 1));
        }
    }
    run_in_both_precisions!(assert_product_matches_reference);
}

#[test]
pub fn dot_sums_each_element_once_at_any_length() {
    fn assert_exact_dot_products<T: Real>() {
        let integers: Vec<T> = (1..=300).map(|number| T::from_f64(number.into())).collect();
        for length in 0..=300 {
            let total = compute_dot_product(&integers[..length], &[T::ONE; 300]);
            assert_eq!(total.to_f64(), (length * (length + 1) / 2) as f64);
        }
    }
    run_in_both_precisions!(assert_exact_dot_products);
}

#[test]
pub fn norm_is_accurate_when_squares_overflow_or_underflow() {
    let vector = DataGenerator::new(2).generate_matrix::<f64>(1, 77);
    let expected = convert_to_dmatrix(vector.view()).norm();
    for scale in [1e-36, 1e-20, 1.0, 1e20, 1e37] {
        assert!(
            (compute_norm(scale_matrix::<f32>(&vector, scale).values()) / scale / expected - 1.0)
                .abs()
                < 1e-6
        );
    }
    for scale in [1e-305, 1e-170, 1.0, 1e170, 1e305] {
        assert!(
            (compute_norm(scale_matrix::<f64>(&vector, scale).values()) / scale / expected - 1.0)
                .abs()
                < 1e-14
        );
    }
    assert_eq!(compute_norm(&[0.0_f32; 9]), 0.0);
}

#[test]
pub fn max_magnitude_finds_maximum_or_non_finite_value_at_any_index() {
    fn assert_max_magnitude_found<T: Real>() {
        let original = DataGenerator::new(3).generate_matrix::<T>(9, 17);
        for (row, column) in (0..9 * 17).map(|index| (index / 17, index % 17)) {
            let find_with_value = |value: f64| {
                let mut matrix = original.clone();
                matrix.row_mut(row)[column] = T::from_f64(value);
                find_max_magnitude(matrix.view())
            };
            assert_eq!(find_with_value(-50.0), Ok(50.0));
            assert_eq!(find_with_value(f64::NAN), Err(Error::NotFinite { row, column }));
            assert_eq!(find_with_value(f64::NEG_INFINITY), Err(Error::NotFinite { row, column }));
        }
    }
    run_in_both_precisions!(assert_max_magnitude_found);
}

#[test]
fn psnr_matches_definition_and_is_infinite_without_error() {
    assert_eq!(compute_psnr(200.0, compute_rms(36.0, 9.0)), 40.0);
    assert_eq!(compute_psnr(0.0, 0.0), f64::INFINITY);
}

#[test]
fn aligned_buffer_is_zeroed_and_aligned_on_heap_and_in_huge_pages() {
    for length in [3, 400_000, (1 << 20) + 3] {
        let mut buffer = AlignedBuffer::<f32>::allocate_prefaulted_zeros(length);
        assert!(buffer.as_ptr().addr().is_multiple_of(64));
        assert!(*buffer == vec![0.0; length]);
        buffer.fill(1.0);
        assert_eq!(buffer.iter().sum::<f32>(), length as f32);
    }
}
