use super::parsers::parse_positive_float;

/// The Lasso flags, shared by the commands that learn or encode.
#[derive(clap::Args)]
#[group(skip)]
pub struct LassoFlags {
    /// Use Lasso: minimize ½‖y − xD‖² + A·‖x‖₁, in the input's units
    #[arg(long, value_name = "A", value_parser = parse_positive_float, allow_negative_numbers = true)]
    #[arg(conflicts_with = "sparsity")]
    pub alpha: Option<f64>,
    /// Unsupported; other Lasso solvers have this flag, so it fails with an explanation
    #[arg(long, alias = "positive", hide = true, value_parser = reject_non_negative_flag)]
    #[arg(num_args = 0, default_missing_value = "true", action = clap::ArgAction::Set)]
    non_negative: Option<bool>,
}

fn reject_non_negative_flag(_: &str) -> Result<bool, &'static str> {
    Err("non-negative codes are not supported, because encryption randomizes each signal's sign")
}
