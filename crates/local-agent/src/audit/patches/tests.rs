use std::io::sink;
use std::path::Path;

use shared::NEVER_CANCELLED;
use shared::linalg::{Matrix, Precision};
use signals::{Image, Input, SignalTransform};

use super::puzzle::JigsawPuzzle;
use super::reassembly::ReassemblySolver;
use super::regions::RegionSelector;
use crate::audit::metrics::JigsawMetrics;
use crate::audit::scheme::EncryptionScheme;
use crate::audit::server_view::{CipherSource, ServerView, ServerViewRecorder};
use crate::crypto::Key;
use crate::experiments::load_sample_image;
use crate::storage::container::WriterWithPath;

/// Returns the `[shuffled, unshuffled]` jigsaw metrics for a crop of the sample image.
fn compute_jigsaw_metrics(transform: SignalTransform) -> [JigsawMetrics; 2] {
    let plane = load_sample_image().unwrap().to_planes().remove(0);
    let side = 160;
    let crop = Matrix::from_fn(side, side, |y, x| plane.row(260 + y)[200 + x]);
    let inputs = [Input::from_image(Image::from_gray(side, side, crop.values()))];
    let key = Key::from_bytes([1; 32]);
    let selector = RegionSelector::new(&inputs, transform).unwrap();
    let plan = selector.plan_puzzles(true, NEVER_CANCELLED).unwrap().remove(0);
    let mut sink = sink();
    let output: WriterWithPath = (&mut sink, Path::new(""));
    let row_indices: Vec<_> = plan.iter_required_rows().collect();
    let mut recorder =
        ServerViewRecorder::new(output, transform, Precision::F32, 400, &row_indices).unwrap();
    recorder.record_request(&inputs, CipherSource::NewFromKey(&key), NEVER_CANCELLED).unwrap();

    let solve_puzzle = |view: &ServerView| {
        let puzzle = &JigsawPuzzle::new(&plan.regions, view, transform, selector.shape);
        let solver = ReassemblySolver {
            puzzle,
            patch_set: puzzle.build_patch_set(EncryptionScheme::Default),
            public_patches: None,
            overlapping_patches: None,
            cancellation: NEVER_CANCELLED,
        };
        solver.solve_puzzle().unwrap().metrics
    };
    let view = recorder.into_view();
    [solve_puzzle(&view), solve_puzzle(&view.into_unshuffled())]
}

#[test]
fn solver_reassembles_image_only_without_shuffle() {
    let [shuffled, in_order] = compute_jigsaw_metrics(SignalTransform::Patches { patch_size: 8 });
    assert_eq!((in_order.neighbor_accuracy, in_order.max_fragment_size), (1.0, 400));
    assert!(shuffled.neighbor_accuracy < 0.5, "{shuffled:?}");
}

#[test]
fn random_orientations_reduce_solver_accuracy_only_with_shuffle() {
    let [shuffled, in_order] =
        compute_jigsaw_metrics(SignalTransform::OrientedPatches { patch_size: 8 });
    assert_eq!((in_order.neighbor_accuracy, in_order.max_fragment_size), (1.0, 400));
    let [upright, _] = compute_jigsaw_metrics(SignalTransform::Patches { patch_size: 8 });
    assert!(
        shuffled.neighbor_accuracy < 0.8 * upright.neighbor_accuracy,
        "{shuffled:?} and {upright:?}"
    );
}
