//! A sketch as an SVG document.

use std::fmt::{self, Formatter};

use super::layout::{self, Layout, Point};
use super::sketch::{
    Bundle, FAULT_COLOUR, LOOP_COLOUR, Mark, PLAIN_COLOUR, REMOVED_COLOUR, Shape, Sketch,
};

const MARGIN: f64 = 48.0;
/// Room for the title, the summary and the legend.
const HEADING_HEIGHT: f64 = 84.0;
const TITLE_HEIGHT: f64 = 56.0;
const FINDING_HEIGHT: f64 = 16.0;
/// A longer finding is cut short in the heading. Its box's tooltip has it whole.
const FINDING_CHARS: usize = 200;
const LEAST_WIDTH: f64 = 760.0;
const LEAST_TRAFFIC_WIDTH: f64 = 600.0;
/// Generous widths of a character, since the viewer chooses the font.
const LABEL_CHAR: f64 = 7.6;
const CAPTION_CHAR: f64 = 5.8;
/// How far the two ends of a torus's wrap-around cable stick out.
const STUB: f64 = 18.0;

struct Page<'a> {
    sketch: &'a Sketch,
    layout: Layout,
    box_size: Point,
}

pub(super) fn write(sketch: &Sketch, seen_width: f64, out: &mut Formatter<'_>) -> fmt::Result {
    let text_width = |text: &str, per_char: f64| text.chars().count() as f64 * per_char;
    let widths = sketch.blocks.iter().map(|block| {
        text_width(&block.label, LABEL_CHAR).max(text_width(&block.caption(), CAPTION_CHAR))
    });
    let box_size = [widths.fold(24.0, f64::max) + 10.0, 30.0];
    let page = Page {
        sketch,
        layout: layout::place(sketch, box_size),
        box_size,
    };

    let [(left, right), (top, bottom)] = [0, 1].map(|axis| page.extent(axis));
    let longest = sketch
        .findings
        .iter()
        .map(|line| line.chars().count().min(FINDING_CHARS))
        .max();
    let least_width = match sketch.shows_traffic {
        true => LEAST_TRAFFIC_WIDTH,
        false => LEAST_WIDTH.max(40.0 + 6.8 * longest.unwrap_or(0) as f64),
    };
    let width = (right - left + 2.0 * MARGIN).max(least_width);
    let heading_height = HEADING_HEIGHT + FINDING_HEIGHT * sketch.findings.len() as f64;
    // A wide picture is seen scaled down, so its heading is scaled up.
    let zoom = (width / seen_width).max(1.0);
    let cropped = f64::from(sketch.shows_traffic) * TITLE_HEIGHT * zoom;
    let height = bottom - top + 2.0 * MARGIN + heading_height * zoom - cropped;
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 {cropped:.0} {width:.0} {height:.0}" font-family="Helvetica, Arial, sans-serif" fill="#1f2933">
<defs><marker id="arrow" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="4" markerHeight="4" orient="auto"><path d="M0 0L10 5L0 10z" fill="{LOOP_COLOUR}"/></marker></defs>
<rect width="100%" height="100%" fill="white"/>
<g transform="scale({zoom:.2})" font-size="12">"##
    )?;
    match sketch.shows_traffic {
        true => legend(sketch, out)?,
        false => heading(sketch, out)?,
    }
    let (x, y) = (
        (width - left - right) / 2.0,
        heading_height * zoom + MARGIN - top,
    );
    writeln!(
        out,
        "</g>\n<g transform=\"translate({x:.0} {y:.0})\" text-anchor=\"middle\">"
    )?;
    sketch
        .bundles
        .iter()
        .try_for_each(|bundle| page.bundle(bundle, zoom, out))?;
    (0..sketch.blocks.len()).try_for_each(|block| page.block(block, out))?;
    writeln!(out, "</g>\n</svg>")
}

fn heading(sketch: &Sketch, out: &mut Formatter<'_>) -> fmt::Result {
    let title = escaped(&sketch.title);
    writeln!(
        out,
        r#"<text x="20" y="30" font-size="18" font-weight="bold">{title}</text>"#
    )?;
    let wraps = match sketch.shape {
        Shape::Grid(_) => ". A line that leaves one side comes back on the other.",
        _ => "",
    };
    writeln!(
        out,
        r#"<text x="20" y="50">{}{wraps}</text>"#,
        sketch.summary
    )?;

    for (number, finding) in sketch.findings.iter().enumerate() {
        let mut line: String = finding.chars().take(FINDING_CHARS).collect();
        line.extend((line.len() < finding.len()).then_some('…'));
        let (y, line) = (
            HEADING_HEIGHT + 10.0 + FINDING_HEIGHT * number as f64,
            escaped(&line),
        );
        writeln!(
            out,
            r#"<text x="20" y="{y}" fill="{FAULT_COLOUR}">{line}</text>"#
        )?;
    }
    legend(sketch, out)
}

fn legend(sketch: &Sketch, out: &mut Formatter<'_>) -> fmt::Result {
    // Bundles are in order of load, so each colour's loads are a range.
    let mut ranges: Vec<(&str, u64, u64)> = Vec::new();
    for bundle in sketch
        .bundles
        .iter()
        .filter(|bundle| bundle.load > 0 && bundle.is_plain())
    {
        match ranges.last_mut() {
            Some((colour, _, most)) if *colour == sketch.colour(bundle) => *most = bundle.load,
            _ => ranges.push((sketch.colour(bundle), bundle.load, bundle.load)),
        }
    }
    let mut keys = Vec::new();
    for (number, &(colour, least, most)) in ranges.iter().enumerate() {
        let from = if sketch.shows_traffic {
            String::from(if least < most { "≤" } else { "" })
        } else if least < most {
            format!("{least}–")
        } else {
            String::new()
        };
        let unit = if number + 1 == ranges.len() {
            sketch.unit()
        } else {
            ""
        };
        keys.push((format!("{from}{}{unit}", sketch.amount(most)), colour, ""));
    }
    if sketch.bundles.iter().any(|bundle| sketch.is_unused(bundle)) {
        keys.push(("unused".to_owned(), PLAIN_COLOUR, DASHED));
    }
    for (mark, text, colour, style) in [
        (Mark::Faulty, "slow or inactive", FAULT_COLOUR, ""),
        (Mark::Short, "missing", FAULT_COLOUR, DASHED),
        (Mark::Removed, "taken out", REMOVED_COLOUR, DASHED),
    ] {
        if sketch.bundles.iter().any(|bundle| bundle.mark == mark) {
            keys.push((text.to_owned(), colour, style));
        }
    }
    if sketch.blocks.iter().any(|block| block.is_on_loop) {
        keys.push(("credit loop".to_owned(), LOOP_COLOUR, ARROW));
    }
    let mut x = 20;
    for (text, colour, style) in keys {
        writeln!(
            out,
            r#"<path d="M{x} 68h22" stroke="{colour}" stroke-width="3"{style}/><text x="{}" y="72">{text}</text>"#,
            x + 27
        )?;
        x += 40 + 7 * text.chars().count();
    }
    Ok(())
}

const DASHED: &str = r#" stroke-dasharray="5 4""#;
const ARROW: &str = r#" marker-end="url(#arrow)""#;

impl Page<'_> {
    fn half_size(&self, block: usize) -> Point {
        let [width, height] = self.box_size.map(|length| length / 2.0);
        if self.layout.is_upright[block] {
            [height, width]
        } else {
            [width, height]
        }
    }

    /// The least and the greatest coordinate that a box covers.
    fn extent(&self, axis: usize) -> (f64, f64) {
        let spans = self
            .layout
            .centres
            .iter()
            .enumerate()
            .map(|(block, centre)| {
                let half = self.half_size(block)[axis];
                (centre[axis] - half, centre[axis] + half)
            });
        spans
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or_default()
    }

    /// The point `beyond` a box's border, from its centre in `direction`.
    fn border(&self, block: usize, direction: Point, beyond: f64) -> Point {
        let half = self.half_size(block);
        let reach = (half[0] / direction[0].abs()).min(half[1] / direction[1].abs());
        let reach = reach + beyond / direction[0].hypot(direction[1]);
        [0, 1].map(|axis| self.layout.centres[block][axis] + reach * direction[axis])
    }

    /// The path data of a line from one block to another.
    fn line(&self, from: usize, to: usize) -> String {
        let segment =
            |[x0, y0]: Point, [x1, y1]: Point| format!("M{x0:.0} {y0:.0}L{x1:.0} {y1:.0}");
        let (start, end) = (self.layout.centres[from], self.layout.centres[to]);
        let forward = [end[0] - start[0], end[1] - start[1]];
        let (out_of, into) = match &self.sketch.shape {
            _ if from == to => {
                let [x, y] = self.border(from, [0.0, -1.0], 0.0);
                return format!("M{:.0} {y:.0}c-12 -30 28 -30 16 0", x - 8.0);
            }
            Shape::Grid(places) if wraps_around(places, from, to) => {
                let back = forward.map(|length| -length);
                return segment(self.border(from, back, 0.0), self.border(from, back, STUB))
                    + &segment(
                        self.border(to, forward, STUB),
                        self.border(to, forward, 0.0),
                    );
            }
            Shape::Tree(levels) if levels[from] == levels[to] => {
                let ([x0, y], [x1, _]) = (self.border(from, [0.0, -1.0], 0.0), end);
                return format!(
                    "M{x0:.0} {y:.0}Q{:.0} {:.0} {x1:.0} {y:.0}",
                    (x0 + x1) / 2.0,
                    y - 70.0
                );
            }
            Shape::Tree(_) => ([0.0, forward[1]], [0.0, -forward[1]]),
            _ => (forward, forward.map(|length| -length)),
        };
        segment(self.border(from, out_of, 0.0), self.border(to, into, 0.0))
    }

    fn bundle(&self, bundle: &Bundle, zoom: f64, out: &mut Formatter<'_>) -> fmt::Result {
        let sketch = self.sketch;
        let (colour, tooltip) = (sketch.colour(bundle), escaped(&sketch.describe(bundle)));
        // Lines thin out as they crowd, and thicken with the cables that they stand for.
        let crowding = (sketch.bundles.len() as f64 / sketch.blocks.len() as f64).max(2.0);
        let thinnest = if sketch.shows_traffic {
            6.0 * zoom.sqrt()
        } else {
            3.0
        };
        let mut width = (thinnest + (bundle.cables as f64).log2()) / crowding.sqrt();
        let [a, b] = bundle.ends;
        let mut lines = vec![(a, b)];
        let mut style = if sketch.is_unused(bundle) { DASHED } else { "" };
        if bundle.is_on_loop() {
            let both = [(a, b), (b, a)].into_iter().zip(bundle.loop_leaves);
            lines = both
                .filter_map(|(line, leaves)| leaves.then_some(line))
                .collect();
            (width, style) = (3.5, ARROW);
        } else if bundle.mark != Mark::None {
            width = width.max(if crowding > 4.0 { 3.5 } else { 2.5 });
            style = if bundle.mark == Mark::Faulty {
                ""
            } else {
                DASHED
            };
        }
        // Marked bundles are drawn last. Where there is one, a crowd of others steps back.
        let steps_back = crowding > 4.0
            && bundle.is_plain()
            && sketch.bundles.last().is_some_and(|last| !last.is_plain());
        let fade = if steps_back {
            r#" stroke-opacity="0.3""#
        } else {
            ""
        };
        lines.into_iter().try_for_each(|(from, to)| {
            let line = self.line(from, to);
            writeln!(out, r#"<path d="{line}" fill="none" stroke="{colour}" stroke-width="{width:.1}"{style}{fade}><title>{tooltip}</title></path>"#)
        })
    }

    fn block(&self, number: usize, out: &mut Formatter<'_>) -> fmt::Result {
        let block = &self.sketch.blocks[number];
        let ([x, y], [width, height]) = (self.layout.centres[number], self.box_size);
        let turn = if self.layout.is_upright[number] {
            " rotate(-90)"
        } else {
            ""
        };
        let fill = match (block.findings, block.hosts) {
            (1.., _) => "#fbd9f1",
            (_, 1..) => "#e8f1f8",
            _ => "#f5f5f2",
        };
        let (stroke, thickness) = match (block.is_on_loop, block.findings) {
            (true, _) => (LOOP_COLOUR, 2.5),
            (_, 1..) => (FAULT_COLOUR, 2.5),
            _ => ("#52606d", 1.0),
        };
        let (label, caption) = (escaped(&block.label), block.caption());
        let baseline = if caption.is_empty() { 4 } else { -1 };
        writeln!(
            out,
            r#"<g transform="translate({x:.0} {y:.0}){turn}"><title>{}</title><rect x="{:.1}" y="{:.1}" width="{width:.1}" height="{height}" rx="5" fill="{fill}" stroke="{stroke}" stroke-width="{thickness}"/><text y="{baseline}" font-size="12">{label}</text><text y="11" font-size="10">{caption}</text></g>"#,
            escaped(&block.description),
            -width / 2.0,
            -height / 2.0,
        )
    }
}

fn wraps_around(places: &[[usize; 3]], from: usize, to: usize) -> bool {
    (0..3).any(|axis| places[from][axis].abs_diff(places[to][axis]) > 1)
}

/// A sketch's text is printable already, but for the line breaks of tooltips.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('\n', "&#10;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
