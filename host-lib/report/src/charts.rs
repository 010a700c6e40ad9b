//! The page's charts, as SVG. They hold only numbers, never a user's text.

use std::ops::Range;

use pioneer_fabric::words::{bytes, seconds};
use pioneer_trace::Span;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::facts::share;
use crate::run::{Run, Times, length};
use crate::summary::Summary;

/// Computing, waiting and being off a core, as in [`Times`].
pub(crate) const TIME_COLOURS: [RGBColor; 3] = [
    RGBColor(0x2f, 0x6f, 0xb0),
    RGBColor(0xf2, 0xa6, 0x4a),
    RGBColor(0xc9, 0xd0, 0xd8),
];
/// Messages and bytes.
pub(crate) const SIZE_COLOURS: [RGBColor; 2] =
    [RGBColor(0x9c, 0xc9, 0xc4), RGBColor(0x1f, 0x6f, 0x78)];
/// Each stands for up to half the bytes of the one before it, and the last for anything less.
pub(crate) const HEAT_COLOURS: [RGBColor; 9] = [
    RGBColor(0x0b, 0x23, 0x55),
    RGBColor(0x1d, 0x43, 0x8f),
    RGBColor(0x23, 0x67, 0xab),
    RGBColor(0x2a, 0x8c, 0xbb),
    RGBColor(0x4c, 0xad, 0xc1),
    RGBColor(0x7d, 0xc8, 0xbd),
    RGBColor(0xad, 0xdd, 0xb9),
    RGBColor(0xd3, 0xeb, 0xb6),
    RGBColor(0xee, 0xf2, 0xbe),
];
const INK: RGBColor = RGBColor(0x3e, 0x4c, 0x59);
const RULE: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);

const WIDE: u32 = 1110;
const HALF: u32 = 540;
/// More ranks than these share a cell of the heat map, and a row of the timeline.
const MOST_CELLS: usize = 128;
const MOST_ROWS: usize = 32;
/// With no more ranks than this, the heat map's cells have their numbers.
const MOST_NUMBERED: usize = 8;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;
/// Where an axis is labelled, and with what.
type Labels = Vec<(f64, String)>;

struct Axis {
    title: &'static str,
    range: Range<f64>,
    labels: Labels,
}

fn text(across: HPos, down: VPos) -> TextStyle<'static> {
    let font = TextStyle::from(("sans-serif", 15)).color(&INK);
    font.pos(Pos::new(across, down))
}

/// Draws the axes, and has `draw` fill them.
fn chart(
    size: (u32, u32),
    [x, y]: [Axis; 2],
    draw: impl FnOnce(&mut Chart<'_, '_>) -> Drawn,
) -> String {
    let mut svg = String::new();
    let drawn = || -> Drawn {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(8)
            .margin_right(22)
            .margin_left(64)
            .margin_bottom(42)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        let corners = [(x.range.start, y.range.start), (x.range.end, y.range.end)];
        chart.draw_series([Rectangle::new(corners, RULE)])?;
        draw(&mut chart)?;
        let (across, down) = chart.plotting_area().get_pixel_range();
        for (at, label) in x.labels {
            let (at, _) = chart.backend_coord(&(at, 0.0));
            area.draw_text(&label, &text(HPos::Center, VPos::Top), (at, down.end + 6))?;
        }
        for (at, label) in y.labels {
            let (_, at) = chart.backend_coord(&(0.0, at));
            let style = text(HPos::Right, VPos::Center);
            area.draw_text(&label, &style, (across.start - 6, at))?;
        }
        let (middle, style) = (
            (across.start + across.end) / 2,
            text(HPos::Center, VPos::Top),
        );
        area.draw_text(x.title, &style, (middle, down.end + 25))?;
        let upright = style.transform(FontTransform::Rotate270);
        area.draw_text(y.title, &upright, (8, (down.start + down.end) / 2))?;
        area.present()
    };
    drawn().expect("a string can always be written");
    svg
}

/// An axis of `ranks`, with at most `most` labels, on which each cell holds `group` of them.
fn rank_axis(title: &'static str, ranks: Range<usize>, group: usize, most: usize) -> Axis {
    let every = ranks.len().div_ceil(most).next_power_of_two().max(group);
    let end = ranks.start + ranks.len().next_multiple_of(group);
    let label = |rank: usize| (rank as f64 + 0.5 * group as f64, rank.to_string());
    Axis {
        title,
        range: ranks.start as f64..end as f64,
        labels: ranks.step_by(every).map(label).collect(),
    }
}

/// The same, from the top down.
fn downward(axis: Axis) -> Axis {
    let range = axis.range.end..axis.range.start;
    Axis { range, ..axis }
}

/// An axis from zero to `end`, with about `count` labels at round numbers.
fn number_axis(title: &'static str, end: f64, count: usize, label: fn(f64) -> String) -> Axis {
    let range = 0.0..end.max(1e-9);
    let points = RangedCoordf64::from(range.clone()).key_points(count);
    let labels = points.into_iter().map(|at| (at, label(at))).collect();
    Axis {
        title,
        range,
        labels,
    }
}

/// How many ranks share a cell, for there to be at most `most` cells.
fn group_size(ranks: usize, most: usize) -> usize {
    ranks.div_ceil(most).next_power_of_two()
}

/// Who sent how much to whom. Also gives the ranks in a cell, and the bytes in the fullest.
pub(crate) fn heat_map(summary: &Summary) -> (String, usize, u64) {
    let (ranks, group) = (summary.ranks, group_size(summary.ranks, MOST_CELLS));
    let side = ranks.div_ceil(group);
    let mut cells = vec![None; side * side];
    for pair in &summary.pairs {
        *cells[pair.source / group * side + pair.destination / group].get_or_insert(0) +=
            pair.bytes;
    }
    let most = cells.iter().flatten().copied().max().unwrap_or(0);
    let class = |bytes: u64| {
        let halvings = (most / bytes.max(1)).max(1).ilog2() as usize;
        halvings.min(HEAT_COLOURS.len() - 1)
    };
    let axes = [
        rank_axis("receiving rank", 0..ranks, group, 12),
        downward(rank_axis("sending rank", 0..ranks, group, 16)),
    ];
    let svg = chart((HALF, HALF - 38), axes, |chart| {
        let at = |column: usize, row: usize| ((column * group) as f64, (row * group) as f64);
        for (row, cells) in cells.chunks(side).enumerate() {
            // Neighbours of one colour are one rectangle, which keeps a large page small.
            let mut column = 0;
            for run in cells.chunk_by(|a, b| a.map(class) == b.map(class)) {
                let corners = [at(column, row), at(column + run.len(), row + 1)];
                let filled = |bytes| Rectangle::new(corners, HEAT_COLOURS[class(bytes)].filled());
                chart.draw_series(run[0].map(filled))?;
                column += run.len();
            }
        }
        let numbered = summary.pairs.iter().filter(|_| ranks <= MOST_NUMBERED);
        chart.draw_series(numbered.map(|pair| {
            let ink = if class(pair.bytes) < 4 {
                &WHITE
            } else {
                &BLACK
            };
            let style = TextStyle::from(("sans-serif", 14)).color(ink);
            let centre = (pair.destination as f64 + 0.5, pair.source as f64 + 0.5);
            let style = style.pos(Pos::new(HPos::Center, VPos::Center));
            Text::new(bytes(pair.bytes), centre, style)
        }))?;
        Ok(())
    });
    (svg, group, most)
}

/// Stacks the parts of each of `columns`, which share `across`, from `base` in steps of `scale`.
fn stack(
    chart: &mut Chart<'_, '_>,
    columns: &[Times],
    across: Range<f64>,
    base: f64,
    scale: f64,
) -> Drawn {
    let width = (across.end - across.start) / columns.len() as f64;
    // The tallest goes first, and the others cover it.
    for kind in (0..3).rev() {
        let heights = columns
            .iter()
            .map(|times| times[..=kind].iter().sum::<f64>());
        let mut outline = vec![(across.start, base)];
        for (column, height) in heights.enumerate() {
            let (left, y) = (across.start + column as f64 * width, base + scale * height);
            let is_level = |last: &(f64, f64)| {
                chart.backend_coord(last).1 == chart.backend_coord(&(left, y)).1
            };
            match outline
                .last_mut()
                .filter(|last| column > 0 && is_level(last))
            {
                Some(last) => last.0 = left + width,
                None => outline.extend([(left, y), (left + width, y)]),
            }
        }
        outline.push((across.end, base));
        chart.draw_series([Polygon::new(outline, TIME_COLOURS[kind].filled())])?;
    }
    Ok(())
}

/// Each rank's time in computing and waiting.
pub(crate) fn rank_times(summary: &Summary) -> String {
    let ranks = summary.per_rank.iter();
    let times: Vec<Times> = ranks
        .map(|rank| {
            [
                rank.computing_seconds,
                rank.waiting_seconds,
                rank.paused_seconds,
            ]
        })
        .collect();
    let axes = [
        rank_axis("rank", 0..summary.ranks, 1, 24),
        number_axis("", summary.seconds, 5, seconds),
    ];
    chart((WIDE, 230), axes, |chart| match summary.ranks {
        ..=MOST_CELLS => (times.chunks(1).zip(0..)).try_for_each(|(bar, rank)| {
            stack(
                chart,
                bar,
                f64::from(rank) + 0.1..f64::from(rank) + 0.9,
                0.0,
                1.0,
            )
        }),
        ranks => stack(chart, &times, 0.0..ranks as f64, 0.0, 1.0),
    })
}

/// What `ranks` do in `window`, in so many `bins`. Also gives the ranks in a row.
pub(crate) fn timeline(
    run: &Run<'_>,
    ranks: Range<usize>,
    window: Span,
    bins: usize,
) -> (String, usize) {
    let group = group_size(ranks.len(), MOST_ROWS);
    let rows = ranks.len().div_ceil(group) as u32;
    let across = number_axis("", length(window), 10, seconds);
    let (whole, down) = (
        across.range.clone(),
        rank_axis("rank", ranks.clone(), group, 16),
    );
    let height = 50 + rows * (400 / rows).min(26);
    let svg = chart((WIDE, height), [across, downward(down)], |chart| {
        ranks.clone().step_by(group).try_for_each(|first| {
            let members = first..ranks.end.min(first + group);
            let full = members.len() as f64 * 1e9 * whole.end / bins as f64;
            let (base, height) = (first as f64 + 0.94 * group as f64, 0.88 * group as f64);
            let columns = run.times(members, window, bins);
            stack(chart, &columns, whole.clone(), base, -height / full)
        })
    });
    (svg, group)
}

/// The share of the messages and of the bytes in each class of size.
pub(crate) fn sizes(summary: &Summary) -> String {
    let powers = || summary.sizes.iter().map(|size| size.up_to.ilog2());
    let (least, most) = (powers().min().unwrap_or(0), powers().max().unwrap_or(0));
    let every = (most - least + 1).div_ceil(7) as usize;
    let label = |power: u32| {
        let size = bytes(1 << power).replace(".00", "").replace(".0", "");
        (f64::from(power) + 0.5, size)
    };
    let across = Axis {
        title: "message size, rounded up to a power of two",
        range: f64::from(least)..f64::from(most + 1),
        labels: (least..=most).step_by(every).map(label).collect(),
    };
    let up = number_axis("", 1.0, 6, |share| format!("{:.0}%", 100.0 * share));
    chart((HALF, 290), [across, up], |chart| {
        for size in &summary.sizes {
            let parts = [
                (size.messages, summary.messages),
                (size.bytes, summary.bytes),
            ];
            let bars = (parts.into_iter().zip(SIZE_COLOURS).zip([0.1, 0.5])).map(
                |(((part, whole), colour), offset)| {
                    let left = f64::from(size.up_to.ilog2()) + offset;
                    let top = share(part as f64, whole as f64);
                    Rectangle::new([(left, top), (left + 0.4, 0.0)], colour.filled())
                },
            );
            chart.draw_series(bars)?;
        }
        Ok(())
    })
}
