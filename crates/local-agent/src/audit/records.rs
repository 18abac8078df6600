//! Audits inputs in which each row is a complete record, such as a face image or an embedding.
//! Shuffling the rows does not hide a record's content.

use attacks::statistics::{MatrixF32, compute_cosine_similarity, compute_mean_row, subtract_mean};
use attacks::{PatchShape, jigsaw, keyless, rotation};
use shared::Cancellation;
use shared::linalg::compute_norm;
use signals::{Dataset, FeatureLayout};

use super::html::{FigureKind, FigureSet};
use super::metrics::{LeakageMetrics, OverlapReport};
use super::progress::ProgressTracker;
use super::rendering::render_record_comparison;
use super::results::AttackResults;
use super::scheme::{EncryptionScheme, apply_signed_permutation};
use super::scoring::{self, run_known_plaintext_attack, split_even_odd_rows};
use super::server_view::{ServerView, compute_normalization_scale, scale_rows};
use crate::Result;

const MAX_ROWS: usize = 4096;
const MAX_VALUES: usize = 1 << 22;
/// The number of consecutive rows per selected range. Selecting consecutive rows keeps overlapping
/// windows adjacent.
const RUN_LENGTH: usize = 128;
/// The maximum number of values per line that the sliding-window test compares.
const MAX_PROBE_LENGTH: usize = 64;

/// Returns the ascending indices of the rows to attack.
pub fn select_row_indices(signal_count: usize, signal_length: usize) -> Vec<usize> {
    let run_count = MAX_ROWS.min(MAX_VALUES / signal_length).div_ceil(RUN_LENGTH);
    if signal_count <= run_count * RUN_LENGTH {
        return (0..signal_count).collect();
    }
    (0..run_count).flat_map(|run| (run * signal_count / run_count..).take(RUN_LENGTH)).collect()
}

/// Runs the attacks on the array rows at `row_indices`, which are encrypted without a transform.
pub fn attack_rows(
    view: &ServerView,
    row_indices: &[usize],
    signal_length: usize,
    progress: &ProgressTracker,
) -> Result<AttackResults> {
    progress.set_total_steps(2);
    let iter_received = || row_indices.iter().map(|&row| view.get_row(row));
    let scale = compute_normalization_scale(iter_received().map(|row| &row.ciphertext));
    let ciphertext = scale_rows(signal_length, scale, iter_received().map(|row| &row.ciphertext));
    let signed =
        iter_received().map(|row| row.unrotated.iter().map(|x| x * row.sign).collect::<Vec<_>>());
    let truth = scale_rows(signal_length, scale, signed);
    let cancellation = progress.cancellation;
    let mut results = AttackResults::default();
    for (scheme, ciphertext) in [
        (EncryptionScheme::Paper, apply_signed_permutation(&truth)),
        (EncryptionScheme::Default, ciphertext),
    ] {
        let known_estimates = run_known_plaintext_attack(&ciphertext, &truth, cancellation)?;
        let sets = [&ciphertext, &truth, &known_estimates];
        let metrics = measure_leakage(scheme, sets, None, &mut results.figures, cancellation)?;
        results.metrics[scheme as usize] =
            LeakageMetrics { rotation_known_cosine: Some(1.0), ..metrics };
        progress.complete_step()?;
    }
    let unrotated = scale_rows(signal_length, scale, iter_received().map(|row| &row.unrotated));
    results.overlap = detect_sliding_windows(&unrotated, cancellation)?;
    Ok(results)
}

/// Runs the attacks on a classifier's projections of `samples`. Under the paper's scheme, the
/// server receives the unprojected samples.
pub fn attack_projections(
    view: &ServerView,
    row_indices: &[usize],
    samples: &[Dataset],
    progress: &ProgressTracker,
) -> Result<AttackResults> {
    progress.set_total_steps(2);
    let (rows, labels): (Vec<_>, Vec<_>) = samples
        .iter()
        .flat_map(|set| set.rows.iter_rows().zip(&set.labels))
        .enumerate()
        .filter_map(|(index, sample)| row_indices.binary_search(&index).is_ok().then_some(sample))
        .unzip();
    let features = &samples[0].features;

    let scale = match features {
        FeatureLayout::Pixels(_) => 1.0,
        FeatureLayout::Columns { .. } => compute_normalization_scale(&rows),
    };
    let truth = scale_rows(features.count_features(), scale, &rows);
    let received = row_indices.iter().map(|&row| &view.get_row(row).ciphertext);
    // Projections have unit norm, so rescale the projections to the RMS norm of `truth`, as a
    // server with similar samples would.
    let rms_norm = compute_norm(truth.values()) / (truth.row_count() as f64).sqrt();
    let signal_length = view.get_row(row_indices[0]).ciphertext.len();
    let projected = keyless::align_row_signs(scale_rows(signal_length, rms_norm, received));
    let cancellation = progress.cancellation;
    let mut results = AttackResults::default();
    for (scheme, ciphertext) in [
        (EncryptionScheme::Paper, apply_signed_permutation(&truth)),
        (EncryptionScheme::Default, projected),
    ] {
        let known_estimates = match scheme {
            EncryptionScheme::Paper => {
                run_known_plaintext_attack(&ciphertext, &truth, cancellation)?
            }
            // The attacker is also given the correspondence between rows and known samples.
            EncryptionScheme::Default => {
                let [known, unknown] = split_even_odd_rows(&ciphertext);
                rotation::fit_ridge_regression(&known, &split_even_odd_rows(&truth)[0])
                    .estimate_plaintext(&unknown)
            }
        };
        let sets = [&ciphertext, &truth, &known_estimates];
        results.metrics[scheme as usize] = LeakageMetrics {
            same_class_fraction: compute_nearest_neighbor_accuracy(&ciphertext, &labels),
            rotation_known_cosine: (scheme == EncryptionScheme::Paper).then_some(1.0),
            ..measure_leakage(scheme, sets, Some(features), &mut results.figures, cancellation)?
        };
        progress.complete_step()?;
    }
    Ok(results)
}

/// Attacks the odd-indexed rows, with the even-indexed rows as similar data. Cosines are computed
/// after subtracting the mean row, because the mean row has a high cosine with every record.
fn measure_leakage(
    scheme: EncryptionScheme,
    [ciphertext, truth, known_estimates]: [&MatrixF32; 3],
    features: Option<&FeatureLayout>,
    figures: &mut FigureSet,
    cancellation: &dyn Cancellation,
) -> Result<LeakageMetrics> {
    let [_, attacked] = split_even_odd_rows(ciphertext);
    let [similar, truth] = split_even_odd_rows(truth);
    if truth.row_count() == 0 {
        return Ok(LeakageMetrics::default());
    }
    let center = compute_mean_row(&similar);
    let identity = [(0..truth.column_count()).collect()];
    let mut estimates =
        rotation::estimate_rotations_by_likelihood(&attacked, &similar, &identity, cancellation)?;
    estimates.push(rotation::estimate_rotation_by_icp(&attacked, &similar, cancellation)?);
    let (estimated, cosine) =
        scoring::select_best_estimate(estimates, &attacked, &truth, &identity, &center);
    let figure = render_record_comparison([&truth, &estimated, known_estimates], features);
    figures.insert(FigureKind::Records, Some(scheme), figure);
    Ok(LeakageMetrics {
        similar_data_cosine: Some(cosine),
        known_input_cosine: Some(scoring::compute_mean_cosine_similarity(
            known_estimates,
            &truth,
            &center,
        )),
        ..LeakageMetrics::default()
    })
}

/// Returns the fraction of labeled rows whose nearest neighbor has the same label, or `None` if
/// fewer than 2 rows are labeled.
fn compute_nearest_neighbor_accuracy(
    ciphertext: &MatrixF32,
    labels: &[&Option<String>],
) -> Option<f64> {
    let labeled: Vec<usize> = (0..labels.len()).filter(|&row| labels[row].is_some()).collect();
    let rows =
        (labeled.len() > 1).then(|| ciphertext.view().select_rows(labeled.iter().copied()))?;
    let neighbors = keyless::find_nearest_neighbors(&rows);
    let pairs = labeled.iter().zip(neighbors);
    let matches = pairs.filter(|&(&row, other)| labels[row] == labels[labeled[other]]);
    Some(matches.count() as f64 / labeled.len() as f64)
}

/// Detects whether consecutive `rows` are sliding windows over a waveform or an image. If so, the
/// report includes the successor attack's `neighbor_accuracy`.
fn detect_sliding_windows(
    rows: &MatrixF32,
    cancellation: &dyn Cancellation,
) -> Result<OverlapReport> {
    let signal_length = rows.column_count();
    let side = rows.column_count().isqrt();
    let square = (side * side == signal_length && side > 1)
        .then_some(PatchShape { width: side, height: side });
    let probes: Vec<usize> = (1..rows.row_count()).step_by(rows.row_count() / 32 + 1).collect();
    let is_sliding = |&(shape, shift): &(PatchShape, usize)| {
        let extract_window = |row: usize, start: usize| {
            let lines = rows.row(row).chunks_exact(shape.width);
            let width = MAX_PROBE_LENGTH.min(shape.width - shift);
            subtract_mean(lines.flat_map(|line| &line[start..][..width]).copied().collect())
        };
        let matches_previous = |&&row: &&usize| {
            compute_cosine_similarity(&extract_window(row - 1, shift), &extract_window(row, 0))
                .abs()
                > 0.99999
        };
        (shape.width - shift) * shape.height >= 4
            && 2 * probes.iter().filter(matches_previous).count() > probes.len()
    };
    let shapes = [PatchShape { width: signal_length, height: 1 }].into_iter().chain(square);
    let detected =
        shapes.flat_map(|shape| (1..shape.width).map(move |shift| (shape, shift))).find(is_sliding);
    let Some((shape, shift)) = detected else {
        return Ok(OverlapReport { compared_count: rows.row_count(), ..OverlapReport::default() });
    };
    let successors = jigsaw::find_window_successors(rows, shape, shift, cancellation)?;
    let correct_count =
        successors.iter().enumerate().filter(|&(row, &next)| next == Some(row + 1)).count();
    Ok(OverlapReport {
        compared_count: rows.row_count(),
        pair_count: correct_count.max(1),
        example: Some(format!("each row is the previous window shifted by {shift}")),
        neighbor_accuracy: Some(correct_count as f64 / (rows.row_count() - 1) as f64),
    })
}
