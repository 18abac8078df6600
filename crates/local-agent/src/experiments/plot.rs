//! Renders charts, tables and captioned images into in-memory bitmaps.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{FontStyle, register_font};
use signals::Image;

use super::error::ExperimentError;
use crate::Result;

const FONT_FAMILY: &str = "sans-serif";
/// The series colors: blue, vermilion and green from Okabe and Ito's colorblind-safe palette.
const PALETTE: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];

type PlotArea<'a> = DrawingArea<BitMapBackend<'a>, Shift>;
type DrawResult = std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub struct ChartSeries {
    pub name: String,
    /// The index of the series' color in `PALETTE`.
    pub color_index: usize,
    /// Whether to draw circle markers instead of a line, so that two coinciding series are visible.
    pub use_markers: bool,
    pub points: Vec<(f64, f64)>,
}

pub struct LineChart<'a> {
    pub title: &'a str,
    pub x_label: &'a str,
    pub y_label: &'a str,
    pub series: Vec<ChartSeries>,
}

impl LineChart<'_> {
    pub fn render_image(&self) -> Result<Image> {
        let iter_points = || self.series.iter().flat_map(iter_finite_points);
        let x_range = compute_axis_range(iter_points().map(|(x, _)| x));
        let y_range = compute_axis_range(iter_points().map(|(_, y)| y));
        let is_increasing = iter_points()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .is_some_and(|(x, _)| x > x_range.start.midpoint(x_range.end));
        render_bitmap(900, 600, self.title, |area| {
            let mut chart = ChartBuilder::on(area)
                .margin(20)
                .x_label_area_size(55)
                .y_label_area_size(80)
                .build_cartesian_2d(x_range, y_range)?;
            let format_tick = |value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
            chart
                .configure_mesh()
                .max_light_lines(0)
                .bold_line_style(BLACK.mix(0.1))
                .label_style((FONT_FAMILY, 18))
                .x_label_formatter(&format_tick)
                .y_label_formatter(&format_tick)
                .x_desc(self.x_label)
                .y_desc(self.y_label)
                .draw()?;
            for series in &self.series {
                let style = PALETTE[series.color_index].stroke_width(2);
                if series.use_markers {
                    chart
                        .draw_series(
                            iter_finite_points(series).map(|point| Circle::new(point, 5, style)),
                        )?
                        .label(&series.name)
                        .legend(move |(x, y)| Circle::new((x + 10, y), 5, style));
                } else {
                    chart
                        .draw_series(LineSeries::new(iter_finite_points(series), style))?
                        .label(&series.name)
                        .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
                }
            }
            let corner = if is_increasing {
                SeriesLabelPosition::LowerRight
            } else {
                SeriesLabelPosition::UpperRight
            };
            let mut legend = chart.configure_series_labels();
            legend.position(corner).label_font((FONT_FAMILY, 18)).background_style(WHITE);
            Ok(legend.border_style(BLACK.mix(0.3)).draw()?)
        })
    }
}

/// Iterates over the points of `series`, and skips non-finite points, such as the infinite PSNR of
/// a lossless result.
fn iter_finite_points(series: &ChartSeries) -> impl Iterator<Item = (f64, f64)> {
    series.points.iter().copied().filter(|(x, y)| x.is_finite() && y.is_finite())
}

/// Returns the range of `values` plus a margin. The range is never empty.
fn compute_axis_range(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    let extremes = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (min, max) = extremes.unwrap_or_default();
    let margin = if max - min > 1e-6 { 0.04 * (max - min) } else { 0.5 };
    min - margin..max + margin
}

/// Renders images side by side, each above its caption. An image with a side longer than `max_side`
/// pixels is downscaled by an integer factor with a box filter.
pub fn render_panels(title: &str, panels: &[(String, &Image)], max_side: usize) -> Result<Image> {
    const MARGIN: usize = 20;
    const CAPTION_WIDTH: usize = 480;
    let compute_layout = |image: &Image| {
        let step = image.width().max(image.height()).div_ceil(max_side);
        (step, image.width().div_ceil(step), image.height().div_ceil(step))
    };
    let layouts: Vec<_> = panels.iter().map(|(_, image)| compute_layout(image)).collect();
    let pitch = layouts.iter().map(|layout| layout.1).fold(CAPTION_WIDTH.min(max_side), usize::max);
    let pitch = pitch + MARGIN;
    let panel_height = layouts.iter().map(|layout| layout.2).fold(0, usize::max);
    render_bitmap(panels.len() * pitch + MARGIN, panel_height + 110, title, |area| {
        for (index, (caption, image)) in panels.iter().enumerate() {
            let (step, width, height) = layouts[index];
            let center = index * pitch + (pitch + MARGIN) / 2;
            let top = 10 + (panel_height - height) / 2;
            let planes = image.to_planes();
            for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
                let [red, green, blue] = [0, 1, 2].map(|channel| {
                    let rows = (y * step..image.height())
                        .take(step)
                        .map(|y| planes[channel % planes.len()].row(y));
                    let block = rows.flat_map(|row| row[x * step..].iter().take(step));
                    (block.clone().sum::<f32>() / block.count() as f32) as u8
                });
                let position = ((center - width / 2 + x) as i32, (top + y) as i32);
                area.draw_pixel(position, &RGBColor(red, green, blue))?;
            }
            let position = (center as i32, panel_height as i32 + 35);
            area.draw_text(caption, &create_text_style(HPos::Center), position)?;
        }
        Ok(())
    })
}

/// Renders `rows`, each a label followed by values. A row with only a label is a section header.
pub fn render_table(title: &str, rows: &[Vec<String>]) -> Result<Image> {
    const LABEL_WIDTH: usize = 440;
    const CELL_WIDTH: usize = 90;
    const LINE_HEIGHT: usize = 32;
    let width = LABEL_WIDTH + CELL_WIDTH * rows.iter().map(Vec::len).max().unwrap_or(0);
    render_bitmap(width, LINE_HEIGHT * rows.len() + 80, title, |area| {
        for (row_index, cells) in rows.iter().enumerate() {
            let y = (25 + row_index * LINE_HEIGHT) as i32;
            if cells.len() == 1 {
                let band = [(20, y - 15), (width as i32 - 20, y + 15)];
                area.draw(&Rectangle::new(band, BLACK.mix(0.08).filled()))?;
            }
            area.draw_text(&cells[0], &create_text_style(HPos::Left), (30, y))?;
            for (column, cell) in cells.iter().enumerate().skip(1) {
                let x = LABEL_WIDTH + CELL_WIDTH * column + 50;
                area.draw_text(cell, &create_text_style(HPos::Right), (x as i32, y))?;
            }
        }
        Ok(())
    })
}

fn create_text_style(anchor: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT_FAMILY, 20)).pos(Pos::new(anchor, VPos::Center))
}

fn render_bitmap(
    width: usize,
    height: usize,
    title: &str,
    draw: impl FnOnce(&PlotArea) -> DrawResult,
) -> Result<Image> {
    let mut pixels = vec![u8::MAX; 3 * width * height];
    let render = || -> DrawResult {
        register_font(FONT_FAMILY, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| "the built-in font is invalid")?;
        let size = (width as u32, height as u32);
        let page = BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area();
        draw(&page.margin(10, 0, 0, 0).titled(title, (FONT_FAMILY, 24))?)?;
        Ok(page.present()?)
    };
    render().map_err(|source| ExperimentError::RenderFailed { title: title.into(), source })?;
    Ok(Image::from_rgb(width, height, pixels))
}
