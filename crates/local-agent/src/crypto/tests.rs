use shared::NEVER_CANCELLED;
use shared::linalg::{Matrix, MatrixRef, compute_dot_product, compute_norm, multiply_by_transpose};
use shared::pursuit::Codes;

use super::*;

fn create_test_key() -> Key {
    Key::from_bytes(std::array::from_fn(|index| index as u8))
}

fn create_salted_cipher(digest: Digest, signal_length: usize) -> ModelCipher {
    ModelCipher::new(&create_test_key(), Salt::new(&create_test_key(), digest, None), signal_length)
}

fn create_test_cipher(signal_length: usize) -> ModelCipher {
    create_salted_cipher(Digest::from_values(b"first pool"), signal_length)
}

fn get_rotation(cipher: &ModelCipher) -> MatrixRef<'_, f64> {
    cipher.derive_rotation(NEVER_CANCELLED).unwrap()
}

fn compute_fingerprint<T: bytemuck::Pod>(values: &[T]) -> String {
    blake3::hash(bytemuck::cast_slice(values)).to_hex()[..16].into()
}

// If a golden test fails, stored files cannot be opened. Never edit its inputs or expected values.

#[test]
fn key_ids_match_golden_vectors() {
    assert_eq!(create_test_key().ids().key_id.to_string(), "ad54daf616a874e9");
    let device_key = create_test_key().derive_device_key("porch").unwrap();
    assert_eq!(device_key.ids().key_id.to_string(), "9324c7802bbc1527");
    assert_eq!(compute_fingerprint(&device_key.secret().0), "bd9131d5b7fb9494");
}

#[test]
fn rotation_matches_golden_vectors() {
    assert_eq!(
        get_rotation(&create_test_cipher(3)).row(0),
        [0.8223778430509244, 0.5581606260971084, -0.11023338302797965]
    );
    assert_eq!(
        compute_fingerprint(get_rotation(&create_test_cipher(64)).values()),
        "21542c608bbcaf82"
    );
    assert_eq!(
        compute_fingerprint(get_rotation(&create_test_cipher(101)).values()),
        "b6a6bb591849a09e"
    );
}

#[test]
fn shuffle_and_signs_match_golden_vectors() {
    let shuffle = create_test_cipher(64).derive_shuffle(0, Digest::from_values(b"pool"), 10);
    let rows: Vec<usize> = (0..10).map(|position| shuffle.get_row_index(position)).collect();
    let signs: Vec<f32> = (0..10).map(|position| shuffle.get_sign(position)).collect();
    assert_eq!(rows, [6, 8, 2, 9, 5, 1, 3, 0, 4, 7]);
    assert_eq!(signs, [-1.0, 1.0, 1.0, -1.0, 1.0, -1.0, -1.0, -1.0, 1.0, -1.0]);

    let large = create_test_cipher(64).derive_shuffle(3, Digest::from_values(b"pool"), 300_000);
    let signed_rows: Vec<f64> = (0..300_000)
        .map(|position| large.get_sign::<f64>(position) * large.get_row_index(position) as f64)
        .collect();
    assert_eq!(compute_fingerprint(&signed_rows), "b574faeb1104a4d3");
}

#[test]
fn rotation_is_orthogonal_and_independent_of_thread_count() {
    for signal_length in [1, 2, 17, 64, 300] {
        let derive_with_threads = |thread_count| {
            let thread_pool =
                rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
            thread_pool.install(|| get_rotation(&create_test_cipher(signal_length)).cast::<f64>())
        };
        let rotation = derive_with_threads(1);
        assert_eq!(rotation, derive_with_threads(3));
        let gram = multiply_by_transpose(rotation.view(), rotation.view());
        for (index, value) in gram.values().iter().enumerate() {
            let identity = f64::from(index / signal_length == index % signal_length);
            assert!((value - identity).abs() < 1e-14, "length {signal_length}");
        }
    }
}

#[test]
fn rotation_trace_matches_haar_moments() {
    // On O(n), the trace has mean 0 and variance 1. QR without sign correction fails this.
    let traces: Vec<f64> = (0..4000_u32)
        .map(|seed| {
            let cipher = create_salted_cipher(Digest::from_values(&[seed]), 6);
            (0..6).map(|row| get_rotation(&cipher).row(row)[row]).sum()
        })
        .collect();
    let moment = |power| traces.iter().map(|trace| trace.powi(power)).sum::<f64>() / 4000.0;
    assert!(moment(1).abs() < 0.06 && (moment(2) - 1.0).abs() < 0.08);
}

#[test]
fn shuffle_samples_permutations_and_signs_uniformly() {
    let cipher = create_test_cipher(1);
    let mut counts = std::collections::HashMap::new();
    for seed in 0..48_000_u32 {
        let shuffle = cipher.derive_shuffle(0, Digest::from_values(&[seed]), 3);
        let outcome = [0, 1, 2].map(|position| {
            (shuffle.get_row_index(position), shuffle.get_sign::<f32>(position) > 0.0)
        });
        *counts.entry(outcome).or_insert(0) += 1;
    }
    assert_eq!(counts.len(), 48);
    assert!(counts.values().all(|count| (870..1130).contains(count)), "{counts:?}");
}

#[test]
fn shuffle_depends_on_model_partition_and_digest() {
    let other_model = create_salted_cipher(Digest::from_values(b"other"), 64);
    let derive_permutation = |cipher: &ModelCipher, index, content: &[u8]| {
        cipher.derive_shuffle(index, Digest::from_values(content), 50).invert_permutation()
    };
    let reference = derive_permutation(&create_test_cipher(64), 0, b"a");
    assert_eq!(reference, derive_permutation(&create_test_cipher(64), 0, b"a"));
    assert_ne!(reference, derive_permutation(&create_test_cipher(64), 1, b"a"));
    assert_ne!(reference, derive_permutation(&create_test_cipher(64), 0, b"b"));
    assert_ne!(reference, derive_permutation(&other_model, 0, b"a"));
    assert_ne!(get_rotation(&create_test_cipher(64)), get_rotation(&other_model));
}

#[test]
fn cancelled_rotation_is_not_cached() {
    use std::sync::atomic::{AtomicUsize, Ordering};

    let cipher = create_test_cipher(101);
    // Cancellation is polled once for the Gaussians, and once for each of 4 panels in 2 passes.
    for limit in 0..9 {
        let poll_count = AtomicUsize::new(0);
        let result =
            cipher.derive_rotation(&|| poll_count.fetch_add(1, Ordering::Relaxed) >= limit);
        assert_eq!(result.err(), Some(shared::Error::Cancelled));
        assert_eq!(poll_count.into_inner(), limit + 1);
    }
    assert_eq!(compute_fingerprint(get_rotation(&cipher).values()), "b6a6bb591849a09e");
}

#[test]
fn decrypt_and_unshuffle_invert_encryption() {
    let cipher = create_test_cipher(5);
    let count = 333;
    let partition = Matrix::from_fn(count, 5, |row, column| (row * 5 + column) as f64);
    let shuffle = cipher.derive_shuffle(0, Digest::from_values(partition.values()), count as u32);
    let encryptor = cipher.create_encryptor(NEVER_CANCELLED).unwrap();
    let encrypted = encryptor.encrypt_rows(partition.view(), &shuffle, 0..count);
    let shuffled = cipher.decrypt_rows(encrypted.view(), NEVER_CANCELLED).unwrap();
    let mut codes = Codes::default();
    shuffled.iter_rows().for_each(|row| codes.push((0..).zip(row.iter().copied())));
    let restored = shuffle.unshuffle_codes(&codes, &shuffle.invert_permutation());
    assert_eq!(restored.len(), count);
    for (restored, original) in restored.coefficients().iter().zip(partition.values()) {
        assert!((restored - original).abs() < 1e-10);
    }
}

#[test]
fn partitions_are_balanced_bounded_and_span_all_inputs() {
    let row_bytes = super::shuffle_partition::MAX_PARTITION_BYTES / 100;
    for counts in [vec![100], vec![101], vec![1; 250], vec![7, 0, 1000, 33, 250], vec![99; 31]] {
        let partitioning = ShufflePartitioning::new(counts.iter().copied(), row_bytes);
        let total: usize = counts.iter().sum();
        assert_eq!(partitioning.partition_count(), total.div_ceil(100));
        let mut assigned = vec![0; counts.len()];
        for partition in 0..partitioning.partition_count() {
            let size: usize =
                partitioning.iter_input_ranges(partition).map(|range| range.len()).sum();
            assert_eq!(size, partitioning.get_partition_range(partition).len());
            assert!(size <= 100 && size.abs_diff(total / partitioning.partition_count()) <= 1);
            for (input, range) in partitioning.iter_input_ranges(partition).enumerate() {
                assert_eq!(range.start, assigned[input]);
                assert!(range.len().abs_diff(counts[input] / partitioning.partition_count()) <= 1);
                assigned[input] = range.end;
            }
        }
        assert_eq!(assigned, counts);
    }
}

#[test]
fn owner_key_resolves_all_devices_and_device_key_only_itself() {
    let device_key = create_test_key().derive_device_key("porch").unwrap();
    let other_device_key = create_test_key().derive_device_key("shed").unwrap();
    assert_eq!(
        create_test_key().resolve_key(device_key.ids()).unwrap().secret().0,
        device_key.secret().0
    );
    assert!(device_key.resolve_key(device_key.ids()).is_some());
    assert!(device_key.resolve_key(other_device_key.ids()).is_none());
    assert!(device_key.resolve_key(create_test_key().ids()).is_none());
    assert!(device_key.derive_device_key("nested").is_err());
}

#[test]
fn seal_uses_random_nonce_and_authenticates_key_and_context() {
    let seal = || {
        let mut message = b"plain text".to_vec();
        create_test_key().create_sealer().seal_in_place(b"header", &mut message).unwrap();
        message
    };
    assert_ne!(seal(), seal());
    let mut opened = seal();
    assert_eq!(opened.len(), 10 + Sealer::OVERHEAD_BYTES);
    create_test_key().create_sealer().open_in_place(b"header", &mut opened).unwrap();
    assert_eq!(opened, b"plain text");
    assert!(create_test_key().create_sealer().open_in_place(b"other", &mut seal()).is_none());
    assert!(
        Key::generate().unwrap().create_sealer().open_in_place(b"header", &mut seal()).is_none()
    );
}

#[test]
fn key_debug_output_contains_only_ids() {
    let id = create_test_key().ids().key_id;
    assert_eq!(
        format!("{:?}", create_test_key()),
        format!("Key {{ ids: KeyIds {{ owner_id: {id}, key_id: {id} }}, .. }}")
    );
}

#[test]
fn dither_is_bounded_and_preserves_mean_zeros_and_sign_symmetry() {
    let patch: Vec<f32> = (0..64).map(|index| (index * index % 7) as f32 - 2.0).collect();
    let rows =
        [patch.clone(), patch.iter().map(|sample| -sample).collect(), vec![0.0; 64]].concat();
    let mut default_noise = Vec::new();
    for (rms, sample_scale, bound) in
        [(9.0, 1.0, 1.0 / 32.0), (0.016, 1.0, 0.001), (9.0, 250.0, 0.001)]
    {
        let mut dither = Dither::DEFAULT;
        let mut dithered = rows.clone();
        let remaining_rms = dither.reserve_error_budget(rms);
        dither.add_noise(&mut dithered, 64, sample_scale);
        let noise: Vec<f32> =
            dithered.iter().zip(&patch).map(|(dithered, sample)| dithered - sample).collect();
        let noise_rms = compute_norm(&noise) / 8.0;
        assert!(
            noise_rms > 0.3 * bound && noise_rms <= bound && remaining_rms + noise_rms <= rms,
            "{noise_rms}"
        );
        assert!(noise.iter().sum::<f32>().abs() < 1e-5);
        assert!(
            (0..64)
                .all(|index| dithered[64 + index] == -dithered[index]
                    && dithered[128 + index] == 0.0)
        );
        if default_noise.is_empty() {
            default_noise = noise;
        } else {
            let projection =
                f64::from(compute_dot_product(&default_noise, &noise)) / (8.0 * noise_rms);
            assert!(
                projection.abs() < 0.5 * compute_norm(&default_noise),
                "the noise at two scales is correlated"
            );
        }
    }
}
