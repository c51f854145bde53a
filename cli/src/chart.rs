//! Latency and bandwidth against size, as SVG.

use anyhow::{Result, ensure};
use plenum_config::{format_size, shorten};
use plotters::{coord::Shift, prelude::*};

use crate::{output::counted, saved::Row};

/// Colours that most colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(60, 60, 60),
];
const FONT: &str = "sans-serif";

/// A label and its rows.
type Curve<'a> = (String, Vec<&'a Row>);

/// Draws a curve for each collective of each named run.
pub(crate) fn draw(runs: &[(&str, &[Row])]) -> Result<String> {
    let mut curves: Vec<Curve> = Vec::new();
    for (name, rows) in runs {
        for rows in rows.chunk_by(|a, b| a.collective == b.collective) {
            let label = format!("{} {name}", rows[0].collective);
            let mut sized: Vec<_> = rows.iter().filter(|row| row.bytes > Some(0)).collect();
            sized.sort_by_key(|row| row.bytes);
            curves.extend((!sized.is_empty()).then_some((shorten(label.trim(), 80), sized)));
        }
    }
    ensure!(!curves.is_empty(), "a chart needs rows that have a size");
    let mut layouts: Vec<_> = curves.iter().map(|(_, rows)| describe(rows[0])).collect();
    layouts.dedup();

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (1000, 440)).into_drawing_area();
        page.fill(&WHITE)?;
        let page =
            page.margin(10, 0, 0, 0).titled(&shorten(&layouts.join(" and "), 120), (FONT, 22))?;
        let (left, right) = page.split_horizontally(500);
        panel(&left, "Median time, µs", true, &curves, |row| Some(row.median_us))?;
        let bandwidth = |row: &Row| row.avg_gb_per_s.or(row.min_gb_per_s);
        panel(&right, "Bus bandwidth, GB/s", false, &curves, bandwidth)?;
        page.present()?;
    }
    Ok(svg)
}

fn describe(row: &Row) -> String {
    let (ranks, hosts) = (counted(row.ranks, "rank"), counted(row.hosts, "host"));
    format!("{ranks} on {hosts}, {} in {} memory", row.datatype, row.memory)
}

/// Sizes, and `logarithmic` values, are drawn as their logarithms, so that ticks fall on powers.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    logarithmic: bool,
    curves: &[Curve],
    value: fn(&Row) -> Option<f64>,
) -> Result<()> {
    let point = |row: &&Row| {
        let value =
            value(row).map(|value| if logarithmic { value.max(1e-3).log10() } else { value });
        Some(((row.bytes? as f64).log2(), value.filter(|value| value.is_finite())?))
    };
    let lines: Vec<Vec<_>> =
        curves.iter().map(|(_, rows)| rows.iter().filter_map(point).collect()).collect();
    let span = |of: fn(&(f64, f64)) -> f64| {
        let values = || lines.iter().flatten().map(of);
        values().reduce(f64::min).zip(values().reduce(f64::max))
    };
    let Some(((left, right), (low, high))) = span(|point| point.0).zip(span(|point| point.1))
    else {
        return Ok(());
    };
    let heights =
        if logarithmic { low.floor()..high.floor() + 1.0 } else { 0.0..(high * 1.1).max(0.01) };
    let ticks = if logarithmic { (heights.end - heights.start) as usize + 1 } else { 8 };
    let mut chart = ChartBuilder::on(area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(62)
        .build_cartesian_2d(left.floor() - 0.5..right.ceil() + 0.5, heights)?;
    let number = |&y: &f64| ((if logarithmic { 10f64.powf(y) } else { y }) as f32).to_string();
    let size =
        |x: &f64| if x.fract() == 0.0 { format_size(x.exp2() as u64) } else { String::new() };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(RGBColor(225, 225, 225))
        .label_style((FONT, 15))
        .x_labels(12)
        .x_label_formatter(&size)
        .x_desc("Size, bytes")
        .y_labels(ticks)
        .y_label_formatter(&number)
        .y_desc(title)
        .draw()?;
    for (((label, _), line), colour) in curves.iter().zip(lines).zip(COLOURS.into_iter().cycle()) {
        let style = colour.filled().stroke_width(2);
        let series = chart.draw_series(LineSeries::new(line, style).point_size(3))?;
        series.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 16));
    Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
}
