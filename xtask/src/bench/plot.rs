//! Draws latency and bandwidth against message size, as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::plan::{Path, SWEEP_SIZES, Trial};
use super::report::Results;

const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(119, 119, 119),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];

pub(super) fn draw([latency, bandwidth]: &[Vec<Trial>; 2], results: &Results) -> Result<String> {
    let range = |trials: &[Trial]| {
        let points = trials.iter().flat_map(|trial| points(trial, results));
        points.fold(f64::MAX..0.0, |all, (_, y)| {
            all.start.min(0.8 * y)..all.end.max(1.1 * y)
        })
    };
    // Times span decades. Bandwidths are compared by their height.
    let (times, rates) = (range(latency).log_scale(), 0.0..range(bandwidth).end);
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (920, 430)).into_drawing_area();
    page.fill(&WHITE)?;
    let (left, right) = page.split_horizontally(460);
    panel(left, "One-way latency, µs", times, latency, results)?;
    panel(right, "Bandwidth, GB/s", rates, bandwidth, results)?;
    drop(page);
    Ok(svg)
}

/// The median at each size, by the size's power of two.
fn points(trial: &Trial, results: &Results) -> impl Iterator<Item = (u32, f64)> {
    let sizes = SWEEP_SIZES.iter().enumerate();
    sizes.map(|(index, size)| (size.ilog2(), results.median(trial, index)))
}

fn panel(
    area: DrawingArea<SVGBackend, Shift>,
    title: &str,
    y_axis: impl AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    trials: &[Trial],
    results: &Results,
) -> Result<()> {
    let x_axis = SWEEP_SIZES[0].ilog2()..SWEEP_SIZES[SWEEP_SIZES.len() - 1].ilog2();
    let mut chart = ChartBuilder::on(&area)
        .caption(title, (FONT.0, 20))
        .margin(15)
        .set_left_and_bottom_label_area_size(45)
        .build_cartesian_2d(x_axis, y_axis)?;
    (chart.configure_mesh().max_light_lines(1).label_style(FONT))
        .x_desc("message size, bytes")
        .x_label_formatter(&|&power| {
            format!(
                "{}{}",
                1 << (power % 10),
                ["", "K", "M"][power as usize / 10]
            )
        })
        .draw()?;
    for (trial, colour) in trials.iter().zip(COLOURS.iter().cycle()) {
        let is_ours = matches!(trial.transport.path, Path::Pioneer(_));
        let style = colour.stroke_width(if is_ours { 4 } else { 2 });
        (chart.draw_series(LineSeries::new(points(trial, results), style))?)
            .label(trial.transport.title)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    // Both panels have the same lines, and small messages leave this corner of the latency's free.
    if !trials[0].more_is_better() {
        let mut legend = chart.configure_series_labels();
        (legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(FONT))
        .draw()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plot_names_every_transport_and_size() {
        let (sweeps, mut results) = (crate::bench::plan::sweeps(), Results::default());
        for (trial, rank) in sweeps.iter().flat_map(|sweep| sweep.iter().zip(1..)) {
            let figure = |&size| f64::from(rank) * (0.2 + size as f64 / 1e5);
            results.record(*trial, SWEEP_SIZES.iter().map(figure).collect());
        }
        let svg = draw(&sweeps, &results).unwrap();
        let titles = sweeps[0].iter().map(|trial| trial.transport.title);
        for text in titles.chain(["64", "16K", "4M"]) {
            assert!(svg.lines().any(|line| line == text), "{text} in {svg}");
        }
    }
}
