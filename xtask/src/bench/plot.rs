//! Draws latency and bandwidth against message size, as SVG.

use super::plan::{Path, Program, Trial};
use super::report::Results;

const PANEL_WIDTH: f64 = 390.0;
const PANEL_HEIGHT: f64 = 280.0;
const MARGIN: f64 = 55.0;
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [&str; 7] = [
    "#d55e00", "#0072b2", "#56b4e9", "#009e73", "#777777", "#cc79a7", "#e69f00",
];

pub(super) fn draw([latency, bandwidth]: &[Vec<Trial>; 2], results: &Results) -> String {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 920 430' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='920' height='430' fill='white'/>\n",
    );
    svg += &panel(MARGIN, "One-way latency, µs", latency, results);
    svg += &panel(
        2.0 * MARGIN + PANEL_WIDTH,
        "Bandwidth, GB/s",
        bandwidth,
        results,
    );
    for (index, trial) in latency.iter().enumerate() {
        let (x, y) = (MARGIN as usize + index % 4 * 205, 385 + index / 4 * 22);
        svg += &format!("<path d='M{x} {y} h22' {}/>\n", stroke(index, trial));
        svg += &format!(
            "<text x='{}' y='{}'>{}</text>\n",
            x + 28,
            y + 4,
            trial.transport.title
        );
    }
    svg + "</svg>\n"
}

fn panel(left: f64, title: &str, trials: &[Trial], results: &Results) -> String {
    let Some(Program::Bench(_, sizes)) = trials.first().map(|trial| trial.program) else {
        return String::new();
    };
    let line = |trial| (0..sizes.len()).map(move |index| results.median(trial, index));
    let figures: Vec<_> = trials.iter().flat_map(line).collect();
    // Times span decades. Bandwidths are compared by their height.
    let axis = match trials[0].more_is_better() {
        true => Axis::linear(&figures),
        false => Axis::logarithmic(&figures),
    };
    let (least, most) = (sizes[0] as f64, sizes[sizes.len() - 1] as f64);
    let x = |size: usize| PANEL_WIDTH * (size as f64 / least).ln() / (most / least).ln();
    let y = |figure: f64| PANEL_HEIGHT * (1.0 - axis.fraction(figure));

    let mut svg = format!("<g transform='translate({left} 45)'>\n");
    svg += &format!("<text y='-16' font-size='15' font-weight='bold'>{title}</text>\n");
    for &tick in &axis.ticks {
        let y = y(tick);
        svg += &format!("<path d='M0 {y:.1} h{PANEL_WIDTH}' stroke='#ddd'/>\n");
        svg += &format!(
            "<text x='-6' y='{:.1}' text-anchor='end'>{tick}</text>\n",
            y + 4.0
        );
    }
    let label = |x: f64, below: f64, text: &str| {
        format!(
            "<text x='{x:.1}' y='{}' text-anchor='middle'>{text}</text>\n",
            PANEL_HEIGHT + below
        )
    };
    svg.extend(
        sizes
            .iter()
            .map(|&size| label(x(size), 18.0, &short_size(size))),
    );
    svg += &label(PANEL_WIDTH / 2.0, 36.0, "message size, bytes");
    for (index, trial) in trials.iter().enumerate().rev() {
        let point = |(&size, figure)| format!("{:.1},{:.1}", x(size), y(figure));
        let points: Vec<_> = sizes.iter().zip(line(trial)).map(point).collect();
        svg += &format!(
            "<polyline points='{}' {}/>\n",
            points.join(" "),
            stroke(index, trial)
        );
    }
    svg + "</g>\n"
}

fn stroke(index: usize, trial: &Trial) -> String {
    let width = match trial.transport.path {
        Path::Pioneer(_) => 3.5,
        Path::Stock(_) => 1.5,
    };
    format!(
        "fill='none' stroke='{}' stroke-width='{width}'",
        COLOURS[index % COLOURS.len()]
    )
}

fn short_size(size: usize) -> String {
    match size.ilog2() {
        20.. => format!("{}M", size >> 20),
        10.. => format!("{}K", size >> 10),
        _ => size.to_string(),
    }
}

struct Axis {
    ticks: Vec<f64>,
    scale: fn(f64) -> f64,
}

impl Axis {
    fn linear(figures: &[f64]) -> Self {
        let most = figures.iter().copied().fold(0.0, f64::max);
        let step = [1.0, 2.0, 5.0, 10.0]
            .into_iter()
            .find(|step| most <= 7.0 * step);
        let step = step.unwrap_or(20.0);
        let ticks = (0..=(most / step).ceil() as u32).map(|tick| f64::from(tick) * step);
        Self {
            ticks: ticks.collect(),
            scale: |figure| figure,
        }
    }

    fn logarithmic(figures: &[f64]) -> Self {
        let decades = figures.iter().map(|figure| figure.log10().floor() as i32);
        let range = decades.clone().min().unwrap_or(0)..=decades.max().unwrap_or(0) + 1;
        Self {
            ticks: range.map(|decade| 10f64.powi(decade)).collect(),
            scale: f64::log10,
        }
    }

    /// How far up the axis a figure lies.
    fn fraction(&self, figure: f64) -> f64 {
        let [bottom, top] = [self.ticks[0], self.ticks[self.ticks.len() - 1]].map(self.scale);
        ((self.scale)(figure) - bottom) / (top - bottom)
    }
}
