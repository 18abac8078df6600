use std::num::NonZeroUsize;
use std::path::Path;

use serde::Serialize;
use shared::Cancellation;
use shared::linalg::{Matrix, MatrixRef, find_max_magnitude};
use signals::{Image, Orientation, PlanarImage, SignalTransform};

use super::clipping::{ClippingModel, combine_sigmas};
use super::filter::DenoiseFilter;
use super::{color, noise};
use crate::error::{Error, InputError, Result};
use crate::learning::dct::build_overcomplete_dct;
use crate::model::Model;
use crate::progress::Observer;
use crate::storage::{Destination, OutputKind};

/// The window size, in pixels, and the atom count that are used if `initial_model` is `None`.
const DEFAULT_WINDOW_SIZE: usize = 8;
const DEFAULT_ATOM_COUNT: usize = 400;
/// The maximum number of samples in an image for which the default stride is 1.
const MAX_UNIT_STRIDE_SAMPLES: usize = 1 << 22;

/// The options of [`denoise`].
#[derive(Clone, Copy, Debug)]
pub struct DenoiseOptions<'a> {
    /// The noise's standard deviation before clipping, in the image's units, or `None` to estimate
    /// it.
    pub sigma: Option<f64>,
    /// A model of pixel patches that provides the initial atoms, or `None` to use the overcomplete
    /// DCT.
    pub initial_model: Option<&'a Model>,
    /// The number of iterations that adapt the atoms to the image.
    pub iteration_count: usize,
    /// The distance between windows in pixels, or `None` to use 1 (2 for a large image).
    pub stride: Option<NonZeroUsize>,
}

impl Default for DenoiseOptions<'_> {
    fn default() -> Self {
        Self { sigma: None, initial_model: None, iteration_count: 5, stride: None }
    }
}

/// The statistics of [`denoise`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DenoiseReport {
    /// The noise's given or estimated standard deviation, in the image's units.
    pub sigma: f64,
    /// Whether `sigma` is an estimate.
    #[serde(rename = "estimated")]
    pub is_estimated: bool,
    /// Whether values are clipped at the minimum or maximum, and the resulting bias was corrected.
    #[serde(rename = "clipped")]
    pub is_clipped: bool,
    /// The number of encoded windows.
    #[serde(rename = "windows")]
    pub window_count: usize,
    /// The mean number of atoms per window.
    pub atoms_per_window: f64,
}

/// Denoises an image file or a float array into `output`, in the format given by the extension of
/// `output`.
pub fn denoise_file(
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    options: &DenoiseOptions,
    observer: &dyn Observer,
) -> Result<DenoiseReport> {
    let input = input.as_ref();
    output.into().protect_paths([input]).write_file(OutputKind::Plain, |file| {
        let mut image = PlanarImage::open(input)?;
        image.check_output_path(file.path())?;
        let sample_scale = image.get_sample_scale();
        let report = denoise_scaled_planes(&mut image.planes, sample_scale, options, observer)?;
        image.write_file(file)?;
        Ok(report)
    })
}

/// Returns a denoised copy of `image`, with the same bit depth, alpha and color profile.
pub fn denoise_image(
    image: &Image,
    options: &DenoiseOptions,
    observer: &dyn Observer,
) -> Result<(Image, DenoiseReport)> {
    let mut planes = image.to_planes();
    let report = denoise_scaled_planes(
        &mut planes,
        image.get_max_sample_value() / 255.0,
        options,
        observer,
    )?;
    Ok((image.with_planes(&planes), report))
}

/// Denoises one gray plane or three RGB planes in place, in any units. After an error, the contents
/// of `planes` are unspecified.
pub fn denoise(
    planes: &mut [Matrix<f32>],
    options: &DenoiseOptions,
    observer: &dyn Observer,
) -> Result<DenoiseReport> {
    denoise_scaled_planes(planes, 1.0, options, observer)
}

/// Denoises `planes` in place. `sample_scale` converts plane values to the units of `options.sigma`
/// and `DenoiseReport::sigma`.
fn denoise_scaled_planes(
    planes: &mut [Matrix<f32>],
    sample_scale: f64,
    options: &DenoiseOptions,
    observer: &dyn Observer,
) -> Result<DenoiseReport> {
    let max_magnitude = validate_planes(planes)?;
    if let Some(sigma) = options.sigma
        && !(sigma >= 0.0 && sigma.is_finite())
    {
        return Err(Error::from_invalid_parameter("sigma", sigma, "finite and at least 0"));
    }
    let cancellation = &|| observer.is_cancelled();
    let initial_atoms =
        options.initial_model.map(|model| extract_patch_atoms(model, cancellation)).transpose()?;
    // The planes of a gray image that was saved as RGB have identical, not independent, noise.
    let distinct_count = if planes.iter().all(|plane| *plane == planes[0]) { 1 } else { 3 };
    let (planes, copies) = planes.split_at_mut(distinct_count);

    let clipping = ClippingModel::from_planes(planes, cancellation)?;
    let sigmas = match options.sigma {
        Some(sigma) => vec![sigma / sample_scale; planes.len()],
        None => noise::estimate_sigmas(planes, &clipping, max_magnitude),
    };
    let sigma = combine_sigmas(&sigmas);
    cancellation.check_cancelled()?;
    color::convert_rgb_to_opponent(planes);

    // A plane whose noise is at the level of f32 rounding is not filtered.
    let mut noisy: Vec<_> = planes.iter_mut().zip(sigmas).collect();
    noisy.retain(|&(_, sigma)| sigma > 1e-6 * max_magnitude);
    let mut window_count = 0;
    let mut nonzero_count = 0;
    if let Some((plane, _)) = noisy.first() {
        let is_large = plane.values().len() * distinct_count > MAX_UNIT_STRIDE_SAMPLES;
        let stride = options.stride.map_or(1 + usize::from(is_large), usize::from);
        let initial_atoms = initial_atoms.unwrap_or_else(|| {
            build_overcomplete_dct(DEFAULT_WINDOW_SIZE, DEFAULT_ATOM_COUNT).view().cast()
        });
        let filter = DenoiseFilter::train_on_planes(
            initial_atoms,
            &noisy,
            options.iteration_count,
            observer,
        )?;
        (window_count, nonzero_count) = filter.denoise_planes(&mut noisy, stride, observer)?;
    }

    color::convert_opponent_to_rgb(planes);
    for plane in &mut *planes {
        cancellation.check_cancelled()?;
        clipping.correct_bias(plane, sigma);
    }
    copies.iter_mut().for_each(|copy| copy.clone_from(&planes[0]));
    Ok(DenoiseReport {
        sigma: options.sigma.unwrap_or(sigma * sample_scale),
        is_estimated: options.sigma.is_none(),
        is_clipped: clipping.has_bounds(),
        window_count,
        atoms_per_window: nonzero_count as f64 / window_count.max(1) as f64,
    })
}

/// Checks the shapes and values of `planes`, and returns their largest magnitude.
fn validate_planes(planes: &[Matrix<f32>]) -> Result<f64> {
    let shape = |plane: &Matrix<f32>| (plane.row_count(), plane.column_count());
    let has_valid_shape =
        |plane: &Matrix<f32>| plane.row_count() > 0 && shape(plane) == shape(&planes[0]);
    if ![1, 3].contains(&planes.len()) || !planes.iter().all(has_valid_shape) {
        return Err(InputError::PlaneShapes { shapes: planes.iter().map(shape).collect() }.into());
    }
    let mut max_magnitude = 0.0_f64;
    for plane in planes {
        max_magnitude = max_magnitude.max(find_max_magnitude(plane.view())?);
    }
    // The range ensures that sums over windows do not overflow f32, and that 1/σ is finite.
    if max_magnitude != 0.0 && !(1e-30..1e30).contains(&max_magnitude) {
        return Err(InputError::ValueRange { magnitude: max_magnitude }.into());
    }
    Ok(max_magnitude)
}

fn extract_patch_atoms(model: &Model, cancellation: &dyn Cancellation) -> Result<Matrix<f32>> {
    match model.transform() {
        SignalTransform::Patches { .. } => {
            Ok(MatrixRef::cast(model.atoms_cancellable(cancellation)?))
        }
        // The atoms have the canonical orientation but windows have all 8, so atom i is transformed
        // to orientation i mod 8.
        SignalTransform::OrientedPatches { patch_size } => {
            let atoms = model.atoms_cancellable(cancellation)?;
            let permutations =
                Orientation::ALL.map(|orientation| orientation.compute_permutation(patch_size));
            Ok(Matrix::from_fn(atoms.row_count(), atoms.column_count(), |atom, index| {
                atoms.row(atom)[permutations[atom % permutations.len()][index]] as f32
            }))
        }
        transform => Err(InputError::NotPatchModel { transform }.into()),
    }
}
