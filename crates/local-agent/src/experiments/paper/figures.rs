//! Renders Table I and Figures 4 to 9, each as an image and as CSV.

use shared::learn::Method;
use shared::linalg::MatrixRef;
use signals::{Image, render_atom_grid};

use super::image_modeling::{
    ImageExperimentResults, ImageFigureInputs, QualityTableColumn, RateDistortionPoint, TOLERANCES,
    TrainingRun,
};
use super::synthetic::{ConvergenceCurves, RecoveryMetrics};
use crate::Result;
use crate::experiments::plot::{self, ChartSeries, LineChart};
use crate::storage::ReportArtifacts;

const MAX_PANEL_SIDE: usize = 1024;

type SeriesPoints = Vec<(f64, f64)>;

pub fn add_synthetic_figures(
    methods: &[ConvergenceCurves],
    artifacts: &mut ReportArtifacts,
) -> Result<()> {
    let mut add_figure = |stem, title, y_label, column, measure: fn(&RecoveryMetrics) -> f64| {
        let series = methods.iter().flat_map(|curves| {
            let secure =
                curves.secure.iter().map(|(iteration, point)| (*iteration as f64, measure(point)));
            let plain = build_iteration_points(curves.plain.iter().map(measure));
            build_series_pair(curves.result.method, secure.collect(), plain)
        });
        let chart = LineChart { title, x_label: "iteration", y_label, series: series.collect() };
        add_chart(artifacts, stem, &chart, ["iteration", column])
    };
    let title = "Figure 4. Synthetic data: error of the codes";
    add_figure("figure4", title, "normalized squared error", "code_error", |point| {
        point.code_error
    })?;
    let title = "Figure 5. Synthetic data: recovery of the support";
    add_figure("figure5", title, "distance between supports", "support_distance", |point| {
        point.support_distance
    })
}

pub fn add_image_figures(
    original: &Image,
    results: &ImageExperimentResults,
    artifacts: &mut ReportArtifacts,
) -> Result<()> {
    let ImageFigureInputs { model, table, flat_gray_psnr, ciphertext, ciphertext_image, decoded } =
        &results.figure_inputs;
    let method = get_method_name(model.settings().method);

    let panels =
        [("original".into(), original), ("as the server receives it".into(), ciphertext_image)];
    let title = "Figure 6. Original and encrypted images";
    artifacts.add_image("figure6", plot::render_panels(title, &panels, MAX_PANEL_SIDE)?);
    artifacts.add_table("figure6", build_matrix_table("tile", &[("encrypted", ciphertext.view())]));

    let dictionaries = [("encrypted", model.public().atoms().view()), ("decrypted", model.atoms())];
    let grids = dictionaries.map(|(_, atoms)| render_atom_grid(atoms, model.transform()));
    let panels = [0, 1].map(|side| (dictionaries[side].0.into(), &grids[side]));
    let title = format!("Figure 7. The dictionary learned by secure {method}");
    artifacts.add_image("figure7", plot::render_panels(&title, &panels, MAX_PANEL_SIDE)?);
    artifacts.add_table("figure7", build_matrix_table("atom", &dictionaries));

    let build_series = |points: &dyn Fn(&TrainingRun) -> SeriesPoints| -> Vec<ChartSeries> {
        let methods = results.methods.iter();
        methods
            .flat_map(|runs| {
                build_series_pair(runs.result.method, points(&runs.secure), points(&runs.plain))
            })
            .collect()
    };
    let series = build_series(&|run| {
        build_iteration_points(run.history.iter().map(|iteration| iteration.rms))
    });
    let title = "Figure 8a. Convergence on the training patches";
    let chart = LineChart { title, x_label: "iteration", y_label: "RMS error per pixel", series };
    add_chart(artifacts, "figure8a", &chart, ["iteration", "rms"])?;

    let to_points = |points: &[RateDistortionPoint]| {
        points.iter().map(|point| (point.sparsity_ratio, point.psnr)).collect()
    };
    let mut series = build_series(&|run| to_points(&run.rate_distortion));
    series.push(ChartSeries {
        name: "overcomplete DCT".into(),
        color_index: 2,
        use_markers: false,
        points: to_points(&results.dct),
    });
    let title = "Figure 8b. Coding efficiency";
    let chart =
        LineChart { title, x_label: "average sparsity ratio", y_label: "PSNR (dB)", series };
    add_chart(artifacts, "figure8b", &chart, ["sparsity_ratio", "psnr"])?;

    let labels = ["right key", "wrong key", "wrong key, given the means"];
    let psnrs = [table[0].psnr, table[0].wrong_key_psnr, table[0].wrong_key_with_means_psnr];
    let panels =
        [0, 1, 2].map(|case| (format!("{}: {:.2} dB", labels[case], psnrs[case]), &decoded[case]));
    let title = format!("Figure 9. Decoded images at ε = {}", TOLERANCES[0]);
    artifacts.add_image("figure9", plot::render_panels(&title, &panels, MAX_PANEL_SIDE)?);
    let rows =
        labels.iter().zip(psnrs).map(|(case, psnr)| vec![case.to_string(), psnr.to_string()]);
    artifacts.add_table("figure9", prepend_header(&["user", "psnr"], rows));

    let title = format!("Table I. Decoded quality with secure {method}");
    let rows = format_quality_table(table, *flat_gray_psnr);
    artifacts.add_image("table1", plot::render_table(&title, &rows)?);
    let names =
        ["epsilon", "sparsity_ratio", "psnr", "wrong_key_psnr", "wrong_key_with_means_psnr"];
    let rows = table.iter().map(|column| {
        let values = [
            column.epsilon,
            column.sparsity_ratio,
            column.psnr,
            column.wrong_key_psnr,
            column.wrong_key_with_means_psnr,
        ];
        values.iter().map(f64::to_string).collect()
    });
    artifacts.add_table("table1", prepend_header(&names, rows));
    Ok(())
}

pub fn format_quality_table(table: &[QualityTableColumn], flat_gray_psnr: f64) -> Vec<Vec<String>> {
    let format_row = |label: &str, decimals: usize, value: &dyn Fn(&QualityTableColumn) -> f64| {
        let cells = table.iter().map(|column| format!("{:.decimals$}", value(column)));
        [label.to_owned()].into_iter().chain(cells).collect::<Vec<_>>()
    };
    let sparsity = format_row("average sparsity ratio", 3, &|column| column.sparsity_ratio);
    vec![
        format_row("ε", 0, &|column| column.epsilon),
        vec!["(a) with the key".into()],
        sparsity.clone(),
        format_row("PSNR (dB)", 2, &|column| column.psnr),
        vec!["(b) with a different key".into()],
        sparsity,
        format_row("PSNR (dB)", 2, &|column| column.wrong_key_psnr),
        format_row("PSNR given the means, unordered", 2, &|column| {
            column.wrong_key_with_means_psnr
        }),
        format_row("PSNR of a flat gray image", 2, &|_| flat_gray_psnr),
    ]
}

fn get_method_name(method: Method) -> &'static str {
    if method == Method::Ksvd { "K-SVD" } else { "MOD" }
}

fn build_series_pair(
    method: Method,
    secure: SeriesPoints,
    plain: SeriesPoints,
) -> [ChartSeries; 2] {
    let name = get_method_name(method);
    let color_index = usize::from(method != Method::Ksvd);
    [("secure", true, secure), ("plain", false, plain)].map(|(mode, use_markers, points)| {
        ChartSeries { name: format!("{mode} {name}"), color_index, use_markers, points }
    })
}

fn build_iteration_points(values: impl Iterator<Item = f64>) -> SeriesPoints {
    (1..).map(f64::from).zip(values).collect()
}

fn add_chart(
    artifacts: &mut ReportArtifacts,
    stem: &str,
    chart: &LineChart,
    [x, y]: [&str; 2],
) -> Result<()> {
    artifacts.add_image(stem, chart.render_image()?);
    let rows = chart.series.iter().flat_map(|series| {
        series.points.iter().map(|(x, y)| vec![series.name.clone(), x.to_string(), y.to_string()])
    });
    artifacts.add_table(stem, prepend_header(&["series", x, y], rows));
    Ok(())
}

/// Returns a header, then the matrix name, row index and values of each row of `matrices`.
fn build_matrix_table(row_name: &str, matrices: &[(&str, MatrixRef<f64>)]) -> Vec<Vec<String>> {
    let pixels = (0..matrices[0].1.column_count()).map(|pixel| format!("pixel{pixel}"));
    let mut rows = vec![["series".into(), row_name.into()].into_iter().chain(pixels).collect()];
    for (name, matrix) in matrices {
        rows.extend(matrix.iter_rows().enumerate().map(|(row, values)| {
            let values = values.iter().map(|&value| (value as f32).to_string());
            [name.to_string(), row.to_string()].into_iter().chain(values).collect()
        }));
    }
    rows
}

fn prepend_header(names: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    [names.iter().map(|&name| name.into()).collect()].into_iter().chain(rows).collect()
}
