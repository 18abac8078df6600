//! The patches that a server receives under each scheme, and the corresponding ground truth.

use attacks::jigsaw::{JigsawAssembly, OrientationSet, PatchPose};
use attacks::statistics::{MatrixF32, collect_rows, find_argmax, subtract_mean};
use attacks::{PatchShape, SeamDirection};
use rustc_hash::{FxHashMap, FxHashSet};
use shared::linalg::compute_dot_product;
use signals::{Orientation, SignalTransform};

use super::regions::PatchRegion;
use crate::audit::scheme::{EncryptionScheme, apply_signed_permutation};
use crate::audit::server_view::{ReceivedRow, ServerView, compute_normalization_scale, scale_rows};

/// The patches of `regions` in arrival order. Patches with an all-zero ciphertext are excluded,
/// because a server can identify flat patches without the key.
pub struct JigsawPuzzle<'a> {
    pub regions: &'a [PatchRegion],
    pub shape: PatchShape,
    transform: SignalTransform,
    view: &'a ServerView,
    /// The scale factor that converts the input's sample values to the values that the attacks
    /// receive.
    pub scale: f64,
    /// The `(region_index, cell_index)` of each patch.
    pub patch_locations: Vec<(usize, usize)>,
    pub arrival_indices: Vec<usize>,
    /// The grayscale samples of each patch, without mean subtraction.
    pub samples: MatrixF32,
    /// The index of the first identical patch, for each patch. Scoring treats patches with the same
    /// canonical index as equal.
    canonical_indices: Vec<usize>,
    /// The true successor index, by direction and then by patch, or `None` if the successor is not
    /// in the puzzle.
    true_successors: Vec<Vec<Option<usize>>>,
}

/// A puzzle's patches under one encryption scheme. The audit assumes that the attacker knows which
/// rows are the channels of one patch.
pub struct PatchSet {
    pub scheme: EncryptionScheme,
    pub is_wavelet: bool,
    pub ciphertext: MatrixF32,
    /// The ciphertext with the rotation inverted.
    pub unrotated: MatrixF32,
    /// The two chroma channels with the rotation inverted. Empty for grayscale and wavelet patches.
    pub chroma: Vec<MatrixF32>,
    /// The true sign that encryption applied to each patch.
    pub signs: Vec<f32>,
    pub orientation_set: OrientationSet,
    /// The ground-truth orientation that restores each patch to the original orientation.
    pub upright_orientations: Vec<Orientation>,
}

const GRAY_WEIGHTS: [f64; 3] = [1.0 / 3.0; 3];
const CHROMA_WEIGHTS: [[f64; 3]; 2] = [[0.7, 0.0, -0.7], [0.4, -0.8, 0.4]];

impl<'a> JigsawPuzzle<'a> {
    pub fn new(
        regions: &'a [PatchRegion],
        view: &'a ServerView,
        transform: SignalTransform,
        shape: PatchShape,
    ) -> Self {
        let get_received =
            |&(region, cell): &(usize, usize)| view.get_row(regions[region].row_indices[cell]);
        let candidates = regions.iter().enumerate().flat_map(|(index, region)| {
            (0..region.row_indices.len()).map(move |cell| (index, cell))
        });
        let is_flat = |&(region, cell): &(usize, usize)| {
            let first_row = regions[region].row_indices[cell];
            let channel_count = regions[region].samples.len();
            (first_row..first_row + channel_count)
                .all(|row| view.get_row(row).ciphertext.iter().all(|&x| x == 0.0))
        };
        let mut locations: Vec<_> = candidates.filter(|location| !is_flat(location)).collect();
        locations.sort_by_key(|location| get_received(location).arrival_index);
        let ciphertext = locations.iter().map(|location| &get_received(location).ciphertext);
        let scale = if shape.height > 1 { 1.0 } else { compute_normalization_scale(ciphertext) };
        let index_by_location: FxHashMap<_, _> = locations.iter().copied().zip(0..).collect();
        let successors = shape.list_directions().iter().map(|&direction| {
            let find_successor = |&(region, cell): &(usize, usize)| {
                let column_count = regions[region].column_count;
                let next = match direction {
                    SeamDirection::Right => {
                        Some(cell + 1).filter(|next| next % column_count > 0)?
                    }
                    SeamDirection::Down => cell + column_count,
                };
                index_by_location.get(&(region, next)).copied()
            };
            locations.iter().map(find_successor).collect()
        });

        let mut puzzle = Self {
            regions,
            shape,
            transform,
            view,
            scale,
            arrival_indices: locations.iter().map(|it| get_received(it).arrival_index).collect(),
            true_successors: successors.collect(),
            patch_locations: locations,
            samples: MatrixF32::zeros(0, 1),
            canonical_indices: Vec::new(),
        };
        puzzle.samples = puzzle.mix_plaintext_channels(GRAY_WEIGHTS);
        let mut index_by_samples = FxHashMap::<Vec<u32>, usize>::default();
        let find_canonical = |(patch_index, samples): (usize, &[f32])| {
            let key = samples.iter().map(|sample| sample.to_bits()).collect();
            *index_by_samples.entry(key).or_insert(patch_index)
        };
        puzzle.canonical_indices =
            puzzle.samples.iter_rows().enumerate().map(find_canonical).collect();
        puzzle
    }

    pub fn count_patches(&self) -> usize {
        self.patch_locations.len()
    }

    pub fn build_patch_set(&self, scheme: EncryptionScheme) -> PatchSet {
        let is_wavelet =
            scheme == EncryptionScheme::Default && self.transform == SignalTransform::Wavelet;
        let has_color = !is_wavelet && self.regions.iter().any(|it| it.samples.len() > 1);
        let chroma = &CHROMA_WEIGHTS[..if has_color { 2 } else { 0 }];
        if scheme == EncryptionScheme::Paper {
            return PatchSet {
                scheme,
                is_wavelet,
                ciphertext: apply_signed_permutation(&self.samples),
                unrotated: self.samples.clone(),
                chroma: chroma.iter().map(|&it| self.mix_plaintext_channels(it)).collect(),
                signs: vec![1.0; self.count_patches()],
                orientation_set: OrientationSet::UPRIGHT,
                upright_orientations: vec![Orientation::IDENTITY; self.count_patches()],
            };
        }
        // The first channel of a wavelet patch is already luma.
        let gray_weights =
            if is_wavelet { [3.0_f64.sqrt().recip(), 0.0, 0.0] } else { GRAY_WEIGHTS };
        let get_sign = |&(region, cell): &(usize, usize)| {
            self.view.get_row(self.regions[region].row_indices[cell]).sign as f32
        };
        let is_oriented = self.transform.is_oriented();
        let orientation_set =
            if is_oriented { OrientationSet::ALL } else { OrientationSet::UPRIGHT };
        let mix_unrotated = |weights| self.mix_received_channels(weights, |row| &row.unrotated);
        let patches = mix_unrotated(gray_weights);
        PatchSet {
            scheme,
            is_wavelet,
            orientation_set,
            upright_orientations: self.find_upright_orientations(&patches, orientation_set),
            ciphertext: self.mix_received_channels(gray_weights, |row| &row.ciphertext),
            unrotated: patches,
            chroma: chroma.iter().copied().map(mix_unrotated).collect(),
            signs: self.patch_locations.iter().map(get_sign).collect(),
        }
    }

    /// Returns the fraction of true right-hand neighbors that `predict_successor` finds.
    /// `predict_successor` receives the upright pose of each left-hand patch.
    pub fn compute_neighbor_accuracy(
        &self,
        patch_set: &PatchSet,
        predict_successor: impl Fn(PatchPose) -> Option<usize>,
    ) -> f64 {
        let true_pairs =
            self.true_successors[0].iter().enumerate().filter_map(|(a, &b)| Some((a, b?)));
        let is_found = |&(a, b): &(usize, usize)| {
            predict_successor(patch_set.get_upright_pose(a))
                .is_some_and(|found| self.canonical_indices[found] == self.canonical_indices[b])
        };
        true_pairs.clone().filter(is_found).count() as f64 / true_pairs.count().max(1) as f64
    }

    /// Returns the connected components of the correct joins, largest first. Identical patches
    /// count once, so that a repeated pattern such as a ruled line does not inflate the size.
    pub fn find_correct_fragments(
        &self,
        patch_set: &PatchSet,
        assembly: &JigsawAssembly,
    ) -> Vec<Vec<usize>> {
        let mut adjacency = vec![Vec::new(); self.count_patches()];
        for (&direction, successors) in
            self.shape.list_directions().iter().zip(&self.true_successors)
        {
            let true_pairs = successors.iter().enumerate();
            let true_pairs: FxHashSet<_> = true_pairs
                .filter_map(|(a, &b)| Some((self.canonical_indices[a], self.canonical_indices[b?])))
                .collect();
            for a in 0..self.count_patches() {
                if let Some(b) = assembly.get_successor(patch_set.get_upright_pose(a), direction)
                    && true_pairs.contains(&(self.canonical_indices[a], self.canonical_indices[b]))
                {
                    adjacency[a].push(b);
                    adjacency[b].push(a);
                }
            }
        }
        let mut visited = vec![false; self.count_patches()];
        let mut fragments = Vec::new();
        for start in 0..self.count_patches() {
            let mut stack = vec![start];
            let mut fragment = Vec::new();
            while let Some(patch_index) = stack.pop() {
                if !std::mem::replace(&mut visited[patch_index], true) {
                    fragment.push(self.canonical_indices[patch_index]);
                    stack.extend(&adjacency[patch_index]);
                }
            }
            fragment.sort_unstable();
            fragment.dedup();
            fragments.extend((!fragment.is_empty()).then_some(fragment));
        }
        fragments.sort_by_key(|fragment| std::cmp::Reverse(fragment.len()));
        fragments
    }

    /// Counts the distinct patches in the region that contains `patch_index`.
    pub fn count_distinct_region_patches(&self, patch_index: usize) -> usize {
        let same_region = (0..self.count_patches())
            .filter(|&other| self.patch_locations[other].0 == self.patch_locations[patch_index].0);
        same_region.map(|other| self.canonical_indices[other]).collect::<FxHashSet<_>>().len()
    }

    /// Returns, for each row of `patches`, the orientation with the highest absolute correlation to
    /// the corresponding row of `self.samples`.
    fn find_upright_orientations(
        &self,
        patches: &MatrixF32,
        orientation_set: OrientationSet,
    ) -> Vec<Orientation> {
        let poses = orientation_set.expand_orientations(patches);
        let find_orientation = |(poses, samples): (&[f32], &[f32])| {
            let samples = &subtract_mean(samples.to_vec())[..patches.column_count()];
            orientation_set.as_slice()[find_argmax(
                poses.chunks(samples.len()).map(|pose| compute_dot_product(pose, samples).abs()),
            )]
        };
        let pose_groups =
            poses.values().chunks(orientation_set.count_orientations() * patches.column_count());
        pose_groups.zip(self.samples.iter_rows()).map(find_orientation).collect()
    }

    fn mix_plaintext_channels(&self, weights: [f64; 3]) -> MatrixF32 {
        let mix_patch = |&(region, cell): &(usize, usize)| {
            let channels =
                self.regions[region].samples.iter().map(|patches| (1.0, patches.row(cell)));
            mix_channels(channels.collect(), weights)
        };
        let rows = self.patch_locations.iter().map(mix_patch);
        scale_rows(self.shape.count_samples(), self.scale, rows)
    }

    fn mix_received_channels(
        &self,
        weights: [f64; 3],
        select_values: fn(&ReceivedRow) -> &Vec<f64>,
    ) -> MatrixF32 {
        let mix_patch = |&(region, cell): &(usize, usize)| {
            let PatchRegion { row_indices, samples, .. } = &self.regions[region];
            let sign = self.view.get_row(row_indices[cell]).sign;
            let channels =
                (row_indices[cell]..).take(samples.len()).map(|row| self.view.get_row(row));
            let channels = channels.map(|row| (sign * row.sign, &select_values(row)[..]));
            mix_channels(channels.collect(), weights)
        };
        let rows = self.patch_locations.iter().map(mix_patch);
        scale_rows(self.transform.get_signal_length(), self.scale, rows)
    }
}

impl PatchSet {
    pub fn get_upright_pose(&self, patch_index: usize) -> PatchPose {
        PatchPose { patch_index, orientation: self.upright_orientations[patch_index] }
    }

    /// Returns the permutations of a row that preserve the rows' distribution, identity first.
    pub fn list_symmetries(&self, shape: PatchShape) -> Vec<Vec<usize>> {
        if shape.height == 1 || self.orientation_set.count_orientations() > 1 {
            return vec![(0..shape.count_samples()).collect()];
        }
        if !self.is_wavelet {
            return Orientation::ALL.map(|it| it.compute_permutation(shape.width)).into();
        }
        // Reflections are excluded, because a reflection misaligns the detail coefficients with the
        // subband sampling grid.
        let permute_details = |orientation: Orientation| {
            orientation.compute_permutation(shape.width)[1..].iter().map(|i| i - 1).collect()
        };
        [Orientation::IDENTITY, Orientation::TRANSPOSE].map(permute_details).into()
    }

    /// Returns the plaintext rows, with the original signs and without the patch means.
    pub fn compute_ground_truth(&self) -> MatrixF32 {
        let rows = self.unrotated.iter_rows().zip(&self.signs).map(|(patch, sign)| {
            let patch = patch.iter().map(|value| sign * value).collect();
            if self.is_wavelet { patch } else { subtract_mean(patch) }
        });
        collect_rows(self.unrotated.column_count(), rows)
    }
}

/// Returns the sum of the `(sign, row)` pairs in `channels`, weighted by `weights`. For a single
/// channel, returns that channel if `weights` is nonnegative (gray), and zeros otherwise (chroma).
fn mix_channels(channels: Vec<(f64, &[f64])>, weights: [f64; 3]) -> Vec<f64> {
    let weights = match channels.len() {
        1 => [f64::from(weights.iter().all(|&weight| weight >= 0.0)); 3],
        _ => weights,
    };
    let mix_sample = |index: usize| {
        channels.iter().zip(weights).map(|((sign, row), weight)| sign * weight * row[index]).sum()
    };
    (0..channels[0].1.len()).map(mix_sample).collect()
}
