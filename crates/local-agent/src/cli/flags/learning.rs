use std::path::PathBuf;

use clap::builder::ArgPredicate;
use local_agent::signals::read_matrix;
use local_agent::{Input, LearnOptions, Method, Precision, PursuitAlgorithm, Settings};

use super::lasso::LassoFlags;
use super::parsers::{
    METHOD_NAMES, PRECISION_NAMES, PURSUIT_NAMES, create_enum_parser, parse_count, parse_fraction,
};
use crate::cli::error::{CliError, Result};

/// The dictionary learning flags, shared by the `learn` and `paper` commands.
#[derive(clap::Args)]
pub struct LearningFlags {
    /// Set of defaults; `compression` minimizes the size of files from `compress`
    #[arg(long, value_parser = ["compression"], conflicts_with_all = ["patch_size", "alpha"])]
    preset: Option<String>,
    /// Dictionary update method [default: ksvd]
    #[arg(long, value_parser = create_enum_parser::<Method>(METHOD_NAMES))]
    #[arg(default_value_if("alpha", ArgPredicate::IsPresent, "online"))]
    method: Option<Method>,
    /// Number of atoms [default: 256, or the row count of --init]
    #[arg(long = "atoms", value_name = "K", value_parser = parse_count)]
    atom_count: Option<usize>,
    /// Maximum number of atoms per signal [default: 5]
    #[arg(long, value_name = "T", value_parser = parse_count)]
    sparsity: Option<usize>,
    /// Number of passes over the signals [default: 50]
    #[arg(long = "iterations", value_name = "N")]
    iteration_count: Option<usize>,
    /// Stop when an iteration changes the error by less than this fraction
    #[arg(long = "convergence", value_name = "FRACTION", value_parser = parse_fraction)]
    convergence_tolerance: Option<f64>,
    /// Pursuit algorithm for learning [default: omp]
    #[arg(long, value_parser = create_enum_parser::<PursuitAlgorithm>(PURSUIT_NAMES))]
    #[arg(default_value_if("alpha", ArgPredicate::IsPresent, "lasso"))]
    pursuit: Option<PursuitAlgorithm>,
    #[command(flatten)]
    lasso: LassoFlags,
    /// Side length of an image patch
    #[arg(long = "patch", value_name = "PIXELS", value_parser = parse_count)]
    #[arg(default_value_t = LearnOptions::default().patch_size)]
    patch_size: usize,
    /// Frame length of a waveform; treats a table's columns as channels [default: 64]
    #[arg(long = "frame", value_name = "SAMPLES", value_parser = parse_count)]
    pub frame_length: Option<usize>,
    /// Fraction of the signals to learn from [default: 1]
    #[arg(long = "sample", value_name = "FRACTION", value_parser = parse_fraction)]
    pub sample_fraction: Option<f64>,
    /// Random seed for the initial atoms and the batches
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
    /// Initial atoms, one per row; a public dictionary reveals the rotation
    #[arg(long = "init", value_name = "ATOMS.npy")]
    pub initial_atoms_path: Option<PathBuf>,
    /// Floating-point precision of the computation [default: the input's]
    #[arg(long, value_parser = create_enum_parser::<Precision>(PRECISION_NAMES))]
    precision: Option<Precision>,
}

impl LearningFlags {
    pub fn build_options(&self, inputs: &[Input]) -> Result<LearnOptions> {
        let initial_atoms = self
            .initial_atoms_path
            .as_deref()
            .map(read_matrix)
            .transpose()?
            .map(|(atoms, _)| atoms);
        if let (Some(atoms), Some(atom_count)) = (&initial_atoms, self.atom_count)
            && atoms.row_count() != atom_count
        {
            let row_count = atoms.row_count();
            let column_count = atoms.column_count();
            return Err(CliError::AtomCountMismatch { atom_count, row_count, column_count });
        }
        let defaults = match self.preset {
            Some(_) => LearnOptions::from_compression_preset(inputs, self.frame_length)?,
            None => LearnOptions::default(),
        };
        let settings = Settings {
            method: self.method.unwrap_or(defaults.settings.method),
            atoms: self.atom_count.unwrap_or(defaults.settings.atoms),
            selection: self.pursuit.unwrap_or(defaults.settings.selection),
            sparsity: self.sparsity.unwrap_or(defaults.settings.sparsity),
            alpha: self.lasso.alpha,
            iterations: self.iteration_count.unwrap_or(defaults.settings.iterations),
            convergence: self.convergence_tolerance,
            seed: self.seed,
            ..defaults.settings
        };
        Ok(LearnOptions {
            settings,
            patch_size: self.patch_size,
            frame_length: self.frame_length,
            sample_fraction: self.sample_fraction.unwrap_or(defaults.sample_fraction),
            initial_atoms,
            precision: self.precision,
            ..defaults
        })
    }
}
