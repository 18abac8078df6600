use std::path::{Path, PathBuf};

use local_agent::Input;
use local_agent::paper::{AgreementMetrics, PaperOptions, PaperReport, run_paper_experiments};
use local_agent::signals::Image;

use crate::cli::context::CommandContext;
use crate::cli::error::Result;
use crate::cli::flags::parsers::parse_count;
use crate::cli::flags::{ForceFlag, LearningFlags};
use crate::cli::output::{CommandReport, format_table, print_message};

/// Reproduce the table and figures of the paper by Nakachi, Bandoh and Kiya
#[derive(clap::Args)]
#[command(after_help = "Example: local-agent paper barbara.png -o figures")]
#[command(mut_arg("sample_fraction", |arg| arg.help("Fraction of the patches to learn from [default: 0.2]")))]
#[command(mut_arg("precision", |arg| arg.help("Floating-point precision [default: f64]")))]
#[command(mut_arg("method", |arg| arg.help("Method for Table I: ksvd or mod; both always run")))]
#[command(mut_arg("frame_length", |arg| arg.hide(true)))]
pub struct PaperArgs {
    /// Input image; the paper uses Barbara, 512×512 grayscale
    #[arg(value_name = "IMAGE")]
    image_path: PathBuf,
    /// Output directory for the figures and their CSV files
    #[arg(short, long = "output", value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    force: ForceFlag,
    /// Number of synthetic data sets to average over
    #[arg(long = "trials", value_name = "N", value_parser = parse_count)]
    #[arg(default_value_t = PaperOptions::default().trial_count)]
    trial_count: usize,
    #[command(flatten)]
    learning: LearningFlags,
}

impl PaperArgs {
    pub fn run_command(self, context: &CommandContext) -> Result<CommandReport> {
        let Self { image_path, output_directory, force, trial_count, mut learning } = self;
        let output = context.create_destination(&output_directory, force);
        output.check_directory_writable()?;
        let image = Image::open(&image_path)?;
        learning.sample_fraction.get_or_insert(PaperOptions::default().learn.sample_fraction);
        let learn = learning.build_options(&[Input::from_image(image.clone())])?;
        if context.config.server_url.is_some() {
            print_message("the experiments use public keys, so they run on the embedded server");
        }
        let options = PaperOptions { learn, trial_count };
        let (report, artifacts) =
            run_paper_experiments(&image, &options, context.terminal.clone())?;
        let output = output.protect_paths([image_path]).protect_paths(learning.initial_atoms_path);
        let paths = artifacts.save_to_directory(&output)?;
        let text = format_report(&report, &output_directory);
        Ok(CommandReport::new(report).with_files(&paths).with_text(text))
    }
}

fn format_report(report: &PaperReport, output_directory: &Path) -> String {
    let claims = [
        ("K-SVD outperforms MOD on synthetic data", report.claims.ksvd_ends_better_than_mod),
        ("K-SVD converges faster than MOD on it", report.claims.ksvd_converges_faster_than_mod),
        ("K-SVD needs fewer coefficients than the DCT", report.claims.ksvd_sparser_than_dct),
    ];
    let claim_rows = claims
        .map(|(claim, is_true)| vec![claim.into(), if is_true { "yes" } else { "no" }.into()]);
    format!(
        "Table I\n{}\n\n{}\n\nThe paper's claims, in this run\n{}\n\nFigures and CSV files: {}",
        format_table(report.format_table_rows()),
        format_method_table(report),
        format_table(claim_rows),
        output_directory.display()
    )
}

/// Formats the comparison of K-SVD and MOD, with one column per method.
fn format_method_table(report: &PaperReport) -> String {
    let create_row = |label: &str, cells: [String; 2]| [&[label.into()], &cells[..]].concat();
    let create_agreement_rows = |metrics: [AgreementMetrics; 2]| {
        let differences = metrics.map(|m| format!("{:.1e}", m.max_atom_difference));
        let counts = metrics
            .map(|m| format!("{} of {}", m.differing_support_count, m.compared_support_count));
        [
            create_row("  atom difference, encrypted vs. plaintext", differences),
            create_row("  differing supports", counts),
        ]
    };
    let image = [0, 1].map(|method| &report.image[method]);
    let synthetic = [0, 1].map(|method| &report.synthetic[method]);
    let recovery = synthetic.map(|result| result.recovery);
    let mut rows = vec![
        create_row("Image", ["K-SVD", "MOD"].map(String::from)),
        create_row("  training error, RMS", image.map(|r| format!("{:.3}", r.training_rms))),
    ];
    rows.extend(create_agreement_rows(image.map(|result| result.agreement)));
    let percentages = recovery.map(|r| format!("{:.1} %", 100.0 * r.recovered_atom_fraction));
    rows.extend([
        vec!["Synthetic data".into()],
        create_row("  atoms recovered", percentages),
        create_row("  code error", recovery.map(|r| format!("{:.4}", r.code_error))),
        create_row("  support distance", recovery.map(|r| format!("{:.4}", r.support_distance))),
    ]);
    rows.extend(create_agreement_rows(synthetic.map(|result| result.agreement)));
    format_table(rows)
}
