//! Runs the outsourced pipeline on one image, and renders the result of each stage.

use std::time::Instant;

use serde::Serialize;
use shared::learn::Settings;
use shared::linalg::{Matrix, MatrixRef};
use shared::pursuit::Codes;
use signals::{Image, Input, render_atom_grid};

use super::visualizer::CiphertextVisualizer;
use crate::Result;
use crate::agent::Agent;
use crate::coding::EncodeOptions;
use crate::crypto::Key;
use crate::learning::LearnOptions;
use crate::storage::ReportArtifacts;

/// The RMS error target for encoding, on a scale of 0 to 255.
const TARGET_RMS: f64 = 5.0;
/// Maximum number of the image's patches that are sampled for training.
const MAX_TRAINING_PATCHES: usize = 20_000;
/// Minimum number of patches per atom, which bounds the atom count for a small image.
const MIN_PATCHES_PER_ATOM: usize = 8;

/// The dictionary size, training time, sparsity and PSNR values that [`run_demo`] measures.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DemoReport {
    /// The number of patches in the image, over all channels.
    #[serde(rename = "tiles")]
    pub patch_count: usize,
    /// The number of atoms in the learned dictionary.
    #[serde(rename = "atoms")]
    pub atom_count: usize,
    /// The number of K-SVD iterations.
    #[serde(rename = "iterations")]
    pub iteration_count: usize,
    /// The wall-clock duration of training, in seconds.
    pub learning_seconds: f64,
    /// The mean support size of the codes.
    #[serde(rename = "atoms_per_tile")]
    pub atoms_per_patch: f64,
    /// The PSNR of the image decoded with the correct key, in dB.
    pub psnr: f64,
    /// The PSNR of the image decoded with a different key, in dB.
    pub wrong_key_psnr: f64,
    /// The PSNR of a constant mid-gray image, in dB, as a baseline.
    #[serde(rename = "flat_grey_psnr")]
    pub flat_gray_psnr: f64,
}

/// Returns the built-in 512×512 grayscale photograph by Lav Varshney (CC0).
pub fn load_sample_image() -> Result<Image> {
    Ok(Image::from_bytes(include_bytes!("../../assets/camera.png"))?)
}

/// Encrypts `image`, trains a dictionary and encodes the image on the server of `agent`, and
/// decodes the result with `key` and with a random key.
///
/// The artifacts include `overview.png` only with the `embedded` feature, which provides the font.
pub fn run_demo(agent: &Agent, key: &Key, image: &Image) -> Result<(DemoReport, ReportArtifacts)> {
    let input = [Input::from_image(image.clone())];
    let defaults = LearnOptions::default();
    let transform = input[0].select_transform(defaults.patch_size, None)?;
    let patch_count = input[0].count_signals(transform)?;
    let atom_count = (patch_count / MIN_PATCHES_PER_ATOM).clamp(1, defaults.settings.atoms);
    let learn_options = LearnOptions {
        settings: Settings { atoms: atom_count, ..defaults.settings },
        sample_fraction: (MAX_TRAINING_PATCHES as f64 / patch_count as f64).min(1.0),
        ..defaults
    };
    let start_time = Instant::now();
    let model = agent.learn(key, &input, &learn_options)?;
    let learning_seconds = start_time.elapsed().as_secs_f64();

    // With `sparsity` set, a patch whose error exceeds `rms` is encoded instead of causing an
    // error.
    let rms = Some(TARGET_RMS * image.get_max_sample_value() / 255.0);
    let sparsity = Some(transform.get_signal_length());
    let encode_options = EncodeOptions { rms, sparsity, ..EncodeOptions::default() };
    let codes = agent.codes::<f32>(&model, &input, &encode_options)?;

    let mut visualizer = CiphertextVisualizer::<f32>::new(&model, image, &input, agent)?;
    let ciphertext = visualizer.collect_ciphertext()?;
    let ciphertext = visualizer.render_centered_patches(ciphertext)?;
    let decoded = visualizer.decode_image(model.atoms(), &codes)?;
    let wrong_key_rows = visualizer.decode_rows_with_key(&Key::generate()?, &codes)?;
    let wrong_key_image = visualizer.render_centered_patches(wrong_key_rows)?;
    let report = DemoReport {
        patch_count,
        atom_count,
        iteration_count: learn_options.settings.iterations,
        learning_seconds,
        atoms_per_patch: codes.supports().len() as f64 / patch_count as f64,
        psnr: visualizer.compute_psnr(&decoded),
        wrong_key_psnr: visualizer.compute_psnr(&wrong_key_image),
        flat_gray_psnr: visualizer.compute_flat_psnr(),
    };
    let [encrypted_atoms, decrypted_atoms] = [model.public().atoms().view(), model.atoms()]
        .map(|atoms| sort_atoms_by_energy(atoms, &codes));

    let mut artifacts = ReportArtifacts::new("wrong-key.png");
    #[cfg(feature = "embedded")]
    {
        let top_atoms = decrypted_atoms.view().slice_rows(0..atom_count.min(64));
        let dictionary = render_atom_grid(top_atoms, transform);
        let overview = render_overview([image, &ciphertext, &dictionary, &decoded], report.psnr)?;
        artifacts.add_image("overview", overview);
    }
    artifacts.add_image("original", image.clone());
    artifacts.add_image("ciphertext", ciphertext);
    artifacts
        .add_image("dictionary-encrypted", render_atom_grid(encrypted_atoms.view(), transform));
    artifacts
        .add_image("dictionary-decrypted", render_atom_grid(decrypted_atoms.view(), transform));
    artifacts.add_image("decoded", decoded);
    artifacts.add_image("wrong-key", wrong_key_image);
    Ok((report, artifacts))
}

/// Sorts `atoms` by descending energy, the sum of an atom's squared coefficients in `codes`. An
/// occurrence count would favor noise-like atoms, which have many small coefficients.
fn sort_atoms_by_energy(atoms: MatrixRef<f64>, codes: &Codes<f32>) -> Matrix<f64> {
    let mut energies = vec![0.0_f32; atoms.row_count()];
    for (atom_index, coefficient) in codes.iter().flat_map(|code| code.iter_entries()) {
        energies[usize::from(atom_index)] += coefficient * coefficient;
    }
    let mut order: Vec<usize> = (0..atoms.row_count()).collect();
    order.sort_by(|&a, &b| energies[b].total_cmp(&energies[a]));
    atoms.select_rows(order)
}

/// Renders the original, the ciphertext, the most used atoms and the decoded image side by side.
#[cfg(feature = "embedded")]
fn render_overview(images: [&Image; 4], psnr: f64) -> Result<Image> {
    const MAX_PANEL_SIDE: usize = 280;
    let [original, ciphertext, dictionary, decoded] = images;
    let panels = [
        ("Original".into(), original),
        ("What the server sees".into(), ciphertext),
        ("Top atoms, decrypted".into(), dictionary),
        (format!("Decoded: {psnr:.1} dB"), decoded),
    ];
    let title = "Dictionary learning and sparse coding on ciphertext";
    let overview = super::plot::render_panels(title, &panels, MAX_PANEL_SIDE)?;
    Ok(if original.count_channels() == 1 { overview.to_gray() } else { overview })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn atoms_are_sorted_by_descending_energy_and_ties_keep_order() {
        let atoms = Matrix::from_fn(4, 1, |row, _| row as f64);
        let mut codes = Codes::default();
        codes.push([(1, 9.0), (2, 0.1)]);
        codes.push([(2, 0.1), (3, -9.0)]);
        assert_eq!(sort_atoms_by_energy(atoms.view(), &codes).values(), [1.0, 3.0, 2.0, 0.0]);
    }
}
