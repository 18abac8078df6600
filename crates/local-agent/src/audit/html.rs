//! Renders the report as an HTML page that references image files in the same directory.

use std::collections::BTreeMap;

use signals::Image;

use super::report::AuditReport;
use super::scheme::EncryptionScheme;
use super::server_view::VIEW_FILE_NAME;
use crate::storage::ReportArtifacts;

/// The type of a figure in `report.html`. Figures are rendered in the variants' declaration order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FigureKind {
    Original,
    Brightness,
    Estimate,
    Records,
    Reassembly,
}

#[derive(Default)]
pub struct FigureSet(BTreeMap<(FigureKind, Option<EncryptionScheme>), Image>);

impl FigureKind {
    /// Returns the figure's file name prefix and caption.
    fn get_stem_and_caption(self) -> (&'static str, &'static str) {
        match self {
            Self::Original => ("original", "The attacked plaintext"),
            Self::Brightness => (
                "brightness",
                "No key: each patch's estimated mean at its true position, which the server does not know",
            ),
            Self::Estimate => (
                "estimate",
                "No key, similar data: true patches, each followed by the server's estimate",
            ),
            Self::Records => (
                "records",
                "From top to bottom: true rows, estimates from similar data, estimates from known inputs",
            ),
            Self::Reassembly => {
                ("reassembly", "Rotation known: the jigsaw solver's fragments, largest first")
            }
        }
    }
}

impl FigureSet {
    pub fn insert(&mut self, figure: FigureKind, scheme: Option<EncryptionScheme>, image: Image) {
        self.0.insert((figure, scheme), image);
    }

    /// Returns the figure images and the `report.html` page that is rendered from `report`.
    pub fn into_artifacts(self, report: &AuditReport) -> ReportArtifacts {
        let render_paragraphs = |lines: &[String]| {
            lines.iter().map(|line| render_html_element("p", line)).collect::<String>()
        };
        let mut page = HTML_HEAD.to_owned() + &render_paragraphs(&report.describe_scope());
        page += &render_html_table(&report.build_metrics_table());
        if report.trials.len() > 1 {
            page += &render_html_table(&report.build_trials_table());
        }
        let mut artifacts = ReportArtifacts::new(VIEW_FILE_NAME);
        let mut previous = None;
        for ((figure, scheme), image) in self.0 {
            let (stem, caption) = figure.get_stem_and_caption();
            if previous.replace(figure) != Some(figure) {
                page += &render_html_element("h2", caption);
            }
            let label = scheme.map_or("", EncryptionScheme::get_display_name);
            let stem = format!("{stem} {label}").trim_end().replace(' ', "-");
            let label = render_html_element("figcaption", label);
            page += &format!("<figure><img src=\"{stem}.png\" alt=\"{stem}\">{label}</figure>\n");
            artifacts.add_image(&stem, image);
        }
        page += &render_html_element("h2", "Verdict");
        artifacts.add_text("report.html", page + &render_paragraphs(&report.summary));
        artifacts
    }
}

const HTML_HEAD: &str = "<!doctype html>
<html lang=\"en\">
<meta charset=\"utf-8\">
<title>Sparseveil audit</title>
<style>
body { font: 16px/1.5 sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.1em; margin-top: 2em }
table { border-collapse: collapse; margin: 1.5em 0 }
th, td { border-bottom: 1px solid #ccc; padding: .2em 1em .2em 0; text-align: left }
figure { display: inline-block; vertical-align: top; width: 48%; margin: 0 1% 0 0 }
img { max-width: 100% }
</style>
<h1>What a server could learn</h1>
";

fn render_html_table(rows: &[Vec<String>]) -> String {
    let render_row = |(index, cells): (usize, &Vec<String>)| {
        let cells = cells
            .iter()
            .map(|cell| render_html_element(if index == 0 { "th" } else { "td" }, cell));
        format!("<tr>{}</tr>", cells.collect::<String>())
    };
    format!("<table>{}</table>\n", rows.iter().enumerate().map(render_row).collect::<String>())
}

/// Returns a `tag` element that contains `text`, HTML-escaped because `text` can contain the user's
/// file names.
fn render_html_element(tag: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<{tag}>{text}</{tag}>\n")
}
