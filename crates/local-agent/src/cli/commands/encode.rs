use std::path::PathBuf;

use clap::builder::ArgPredicate;
use local_agent::{EncodeOptions, Precision, PursuitAlgorithm};

use crate::cli::context::{CommandContext, open_inputs};
use crate::cli::error::Result;
use crate::cli::flags::parsers::{
    PRECISION_NAMES, PURSUIT_NAMES, create_enum_parser, parse_count, parse_positive_float,
};
use crate::cli::flags::{ColumnsFlag, ForceFlag, LassoFlags};
use crate::cli::output::CommandReport;

/// Compute the sparse codes of an input with a model's dictionary
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent encode a.png -m camera.model -o a.codes --rms 5")]
pub struct EncodeArgs {
    /// Input file or directory
    #[arg(value_name = "INPUT")]
    input_path: PathBuf,
    /// Model file
    #[arg(short, long = "model", value_name = "MODEL")]
    model_path: PathBuf,
    /// Output codes file
    #[arg(short, long = "output", value_name = "CODES")]
    output_path: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    #[command(flatten)]
    columns: ColumnsFlag,
    /// Maximum number of atoms per signal [default: the model's, unless --rms is set]
    #[arg(long, value_name = "T", value_parser = parse_count)]
    sparsity: Option<usize>,
    /// Target RMS error of each signal, in the input's units
    #[arg(long, value_name = "E", value_parser = parse_positive_float, allow_negative_numbers = true)]
    rms: Option<f64>,
    /// Pursuit algorithm; ormp selects fewer atoms than omp and is slightly slower
    #[arg(long, default_value = "omp", value_parser = create_enum_parser::<PursuitAlgorithm>(PURSUIT_NAMES))]
    #[arg(default_value_if("alpha", ArgPredicate::IsPresent, "lasso"))]
    pursuit: PursuitAlgorithm,
    #[command(flatten)]
    lasso: LassoFlags,
    /// Floating-point precision of the computation [default: the input's]
    #[arg(long, value_parser = create_enum_parser::<Precision>(PRECISION_NAMES))]
    precision: Option<Precision>,
}

impl EncodeArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { model_path, output_path, force, sparsity, rms, precision, .. } = self;
        let output = context.create_destination(&output_path, force).protect_paths([&model_path]);
        let model = context.open_model(&model_path)?;
        let (inputs, skipped_count) = open_inputs(&[self.input_path])?;
        let inputs = self.columns.match_input_columns(inputs, &model)?;
        let alpha = self.lasso.alpha;
        let options = EncodeOptions { sparsity, rms, algorithm: self.pursuit, alpha, precision };
        let report = context.create_agent()?.encode(&model, &inputs, &options, output)?;
        let report = CommandReport::new(report).with_input_counts(inputs.len(), skipped_count);
        Ok(report.with_output_path(&output_path))
    }
}
