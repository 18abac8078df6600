//! Image tasks. An 8-bit or 16-bit image is passed as one array, a float image as a list of planes.

use std::path::PathBuf;

use local_agent::audit::{AuditTarget, audit};
use local_agent::{CompressionTarget, DenoiseOptions, Input, LearnOptions};
use numpy::PyReadonlyArray2;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::json;

use crate::arrays::{
    AnyArray, borrow_matrix, convert_image_to_array, convert_matrix_to_array, copy_to_image,
};
use crate::context::CallContext;
use crate::model::Model;

/// Learns a model from `images` with the compression preset. `atom_count` and `iteration_count`
/// override the preset; `None` keeps the preset's value.
#[pyfunction]
pub fn learn_images(
    py: Python,
    context: &CallContext,
    images: Vec<AnyArray>,
    atom_count: Option<usize>,
    iteration_count: Option<usize>,
    seed: u64,
) -> PyResult<Model> {
    let inputs = create_image_inputs(&images)?;
    context.run_task(py, |session| {
        let mut options = LearnOptions::from_compression_preset(&inputs, None)?;
        let settings = &mut options.settings;
        settings.atoms = atom_count.unwrap_or(settings.atoms);
        settings.iterations = iteration_count.unwrap_or(settings.iterations);
        settings.seed = seed;
        session.get_agent()?.learn(&context.load_key()?, &inputs, &options).map(Model)
    })
}

#[pyfunction]
pub fn compress_image(
    py: Python,
    context: &CallContext,
    model: &Model,
    image: AnyArray,
    psnr: Option<f64>,
    bpp: Option<f64>,
    rms: Option<f64>,
) -> PyResult<Vec<u8>> {
    let target = match (psnr, bpp, rms) {
        (Some(psnr), None, None) => CompressionTarget::Psnr(psnr),
        (None, Some(bpp), None) => CompressionTarget::Bpp(bpp),
        (None, None, Some(rms)) => CompressionTarget::Rms(rms),
        _ => return Err(PyValueError::new_err("pass exactly one of psnr, bpp and rms")),
    };
    let inputs = &create_image_inputs(&[image])?;
    context.run_task(py, |session| {
        Ok(session.get_agent()?.compress_bytes(&model.0, inputs, target)?.0)
    })
}

#[pyfunction]
pub fn denoise_image<'py>(
    py: Python<'py>,
    context: &CallContext,
    image: AnyArray,
    sigma: Option<f64>,
) -> PyResult<AnyArray<'py>> {
    let image = copy_to_image(&image)?;
    let options = DenoiseOptions { sigma, ..Default::default() };
    let (denoised, _) = context
        .run_task(py, |session| local_agent::denoise_image(&image, &options, session.observer()))?;
    convert_image_to_array(py, &denoised)
}

#[pyfunction]
pub fn denoise_planes<'py>(
    py: Python<'py>,
    context: &CallContext,
    planes: Vec<PyReadonlyArray2<f32>>,
    sigma: Option<f64>,
) -> PyResult<Vec<AnyArray<'py>>> {
    let planes = planes.iter().map(|plane| Ok(borrow_matrix(plane)?.cast()));
    let planes = &mut planes.collect::<PyResult<Vec<_>>>()?;
    let options = DenoiseOptions { sigma, ..Default::default() };
    context.run_task(py, |session| local_agent::denoise(planes, &options, session.observer()))?;
    planes.iter().map(|plane| convert_matrix_to_array(py, plane.view())).collect()
}

/// Audits `encode` with `model`, or `learn` if `model` is `None`. Returns the report as JSON.
#[pyfunction]
pub fn audit_images(
    py: Python,
    context: &CallContext,
    images: Vec<AnyArray>,
    model: Option<&Model>,
    output_directory: PathBuf,
) -> PyResult<String> {
    let inputs = &create_image_inputs(&images)?;
    let LearnOptions { patch_size, frame_length, .. } = LearnOptions::default();
    context.run_task(py, |session| {
        let target = match model {
            Some(Model(model)) => AuditTarget::Encode { model, inputs },
            None => AuditTarget::Learn {
                key: &context.config.load_or_generate_key(|_| None)?,
                inputs,
                patch_size,
                frame_length,
            },
        };
        Ok(json!(audit(target, &output_directory, session.observer())?).to_string())
    })
}

fn create_image_inputs(images: &[AnyArray]) -> PyResult<Vec<Input<'static>>> {
    images.iter().map(|image| copy_to_image(image).map(Input::from_image)).collect()
}
