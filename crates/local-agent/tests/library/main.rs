//! Tests of the library's API, with the embedded server.

mod cancellation;
mod classify;
#[path = "../common/mod.rs"]
mod common;
mod golden;
mod mutations;
mod rate_control;
mod readers;
mod streaming;

use local_agent::signals::Image;
use local_agent::{Agent, Input, LearnOptions, Matrix, Model, load_sample_image};

use common::{create_fixed_key, generate_random_matrix};

/// Returns a square, gray crop of the sample image.
fn crop_sample_image(left: usize, top: usize, side: usize) -> Image {
    let plane = load_sample_image().unwrap().to_planes().remove(0);
    let values = (top..top + side).flat_map(|y| &plane.row(y)[left..left + side]);
    Image::from_gray(side, side, &values.copied().collect::<Vec<_>>())
}

/// Returns an untrained model whose dictionary is `atoms`, normalized.
fn create_model_from_atoms(agent: &Agent, atoms: &Matrix<f64>) -> Model {
    let mut options = LearnOptions { initial_atoms: Some(atoms.clone()), ..Default::default() };
    options.settings.iterations = 0;
    agent.learn(&create_fixed_key(), &[Input::from_rows(atoms.view())], &options).unwrap()
}
