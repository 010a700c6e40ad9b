//! A sketch in the DOT language, for Graphviz to lay out.

use std::fmt::{self, Formatter};

use super::sketch::{LOOP_COLOUR, Shape, Sketch};

pub(super) fn write(sketch: &Sketch, out: &mut Formatter<'_>) -> fmt::Result {
    let is_tree = matches!(sketch.shape, Shape::Tree(_));
    let layout = if is_tree {
        "dot, rankdir=BT, ranksep=2"
    } else {
        "neato, overlap=false"
    };
    let heading = quoted(&format!("{}\n{}", sketch.title, sketch.summary));
    writeln!(out, "graph fabric {{")?;
    writeln!(
        out,
        "  graph [layout={layout}, outputorder=edgesfirst, label={heading}];"
    )?;
    writeln!(
        out,
        "  node [shape=box, style=\"rounded,filled\", fillcolor=white];"
    )?;
    for (number, block) in sketch.blocks.iter().enumerate() {
        let label = quoted(&format!("{}\n{}", block.label, block.caption()));
        let colour = if block.is_on_loop {
            LOOP_COLOUR
        } else {
            "black"
        };
        let tooltip = quoted(&block.description);
        writeln!(
            out,
            "  n{number} [label={label}, color=\"{colour}\", tooltip={tooltip}];"
        )?;
    }
    for bundle in &sketch.bundles {
        let ([mut from, mut to], mut leaves) = (bundle.ends, bundle.loop_leaves);
        // `dot` ranks an edge's head above its tail.
        if matches!(&sketch.shape, Shape::Tree(levels) if levels[from] > levels[to]) {
            (from, to, leaves) = (to, from, [leaves[1], leaves[0]]);
        }
        let (colour, tooltip) = (sketch.colour(bundle), quoted(&sketch.describe(bundle)));
        let style = match leaves {
            [true, true] => ", penwidth=3, dir=both",
            [true, false] => ", penwidth=3, dir=forward",
            [false, true] => ", penwidth=3, dir=back",
            _ if sketch.is_unused(bundle) => ", style=dashed",
            _ => "",
        };
        writeln!(
            out,
            "  n{from} -- n{to} [color=\"{colour}\"{style}, tooltip={tooltip}];"
        )?;
    }
    writeln!(out, "}}")
}

fn quoted(text: &str) -> String {
    let escaped = text
        .trim()
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("\"{escaped}\"")
}
