//! A sketch in the DOT language, for Graphviz to lay out.

use std::fmt::{self, Formatter};

use super::sketch::{FAULT_COLOUR, LOOP_COLOUR, Mark, Shape, Sketch};

pub(super) fn write(sketch: &Sketch, out: &mut Formatter<'_>) -> fmt::Result {
    let is_tree = matches!(sketch.shape, Shape::Tree(_));
    let layout = if is_tree {
        "dot, rankdir=BT, ranksep=2"
    } else {
        "neato, overlap=false"
    };
    let heading = quoted(
        &[&sketch.title, &sketch.summary]
            .into_iter()
            .chain(&sketch.findings)
            .cloned()
            .collect::<Vec<_>>()
            .join("\n"),
    );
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
        let colour = match (block.is_on_loop, block.findings) {
            (true, _) => format!("\"{LOOP_COLOUR}\""),
            (_, 1..) => format!("\"{FAULT_COLOUR}\", penwidth=3"),
            _ => "\"black\"".to_owned(),
        };
        let tooltip = quoted(&block.description);
        writeln!(
            out,
            "  n{number} [label={label}, color={colour}, tooltip={tooltip}];"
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
            _ if bundle.mark == Mark::Faulty => ", penwidth=3",
            _ if bundle.mark != Mark::None => ", penwidth=3, style=dashed",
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
    // Graphviz reads entities in any string, and `&#27;` would be an escape character.
    let is_entity = |rest: &str| {
        rest.split_once(';')
            .is_some_and(|(name, _)| name.chars().all(|c| c == '#' || c.is_ascii_alphanumeric()))
    };
    let mut pieces = escaped.split('&');
    let first = pieces.next().unwrap_or_default().to_owned();
    let escaped = pieces.fold(first, |text, rest| {
        text + if is_entity(rest) { "&amp;" } else { "&" } + rest
    });
    format!("\"{escaped}\"")
}
