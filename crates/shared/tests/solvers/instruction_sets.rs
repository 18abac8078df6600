//! Repeats the SIMD kernel tests on each supported instruction set other than the default. The
//! instruction set is fixed per process, so each runs in a subprocess.

use std::env;
use std::process::Command;

use shared::linalg::{list_simd_levels, set_simd_level};

use crate::{lasso, learning, linalg, pursuit, pursuit_cases};

const SIMD_LEVEL_ENV_VAR: &str = "SPARSEVEIL_TEST_SIMD";

#[test]
fn kernel_tests_pass_at_every_simd_level() {
    if let Ok(level) = env::var(SIMD_LEVEL_ENV_VAR) {
        set_simd_level(&level).unwrap();
        return run_kernel_tests();
    }
    for level in &list_simd_levels()[1..] {
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child
            .args(["--exact", "instruction_sets::kernel_tests_pass_at_every_simd_level"])
            .env(SIMD_LEVEL_ENV_VAR, level)
            .output();
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{level}: {report}");
    }
    assert!(set_simd_level("unknown").is_err());
}

fn run_kernel_tests() {
    linalg::matrix_product_matches_reference_at_unaligned_sizes();
    linalg::dot_sums_each_element_once_at_any_length();
    linalg::norm_is_accurate_when_squares_overflow_or_underflow();
    linalg::max_magnitude_finds_maximum_or_non_finite_value_at_any_index();
    pursuit::encode_matches_reference_implementation();
    pursuit::screened_omp_matches_exact_omp();
    pursuit::screened_omp_selects_best_atom_in_f32();
    pursuit::encode_maps_each_atom_to_its_index_at_sparsity_one();
    pursuit::residual_satisfies_small_rms_bound();
    pursuit::encode_is_bit_identical_across_thread_counts_and_chunks();
    pursuit::synthesis_and_residual_norms_match_reference();
    pursuit_cases::scaled_atom_has_single_atom_support();
    pursuit_cases::encode_is_independent_of_thread_count_at_unaligned_sizes();
    lasso::lasso_is_optimal_for_all_support_sizes();
    learning::updates_match_reference_implementation();
}
