//! `pioneer fabric draw`

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use pioneer_fabric::Drawing;

use super::check::CheckingArgs;
use super::input::TopologyArgs;
use super::output;

/// Draw a fabric, with the load of its routes and what check finds marked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer fabric draw torus:4x4 --engine minhop -o torus.svg")]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    #[command(flatten)]
    checking: CheckingArgs,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The default is dot for a file that ends in .dot or .gv, and otherwise svg
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Give each switch a box, where a large fabric would have one for each chassis or pod
    #[arg(long)]
    every_switch: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Svg,
    /// Graphviz's language
    #[value(alias = "graphviz")]
    Dot,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let ending = args
        .output
        .as_deref()
        .and_then(Path::extension)
        .map(|ending| ending.to_ascii_lowercase());
    let format = match (
        args.format,
        ending.as_ref().and_then(|ending| ending.to_str()),
    ) {
        (Some(format), _) => format,
        (None, Some("dot" | "gv")) => Format::Dot,
        (None, Some(ending @ ("png" | "pdf" | "jpg"))) => {
            bail!("draw writes .svg or .dot; rsvg-convert or dot turns those into .{ending}")
        }
        (None, _) => Format::Svg,
    };
    let topology = args.topology.load()?;
    let report = args.checking.check(&topology)?;

    let name = args
        .topology
        .topology
        .file_name()
        .unwrap_or_default()
        .display();
    let source = report
        .engine
        .map_or("its own tables".to_owned(), |engine| engine.to_string());
    let hops = report.cycle.iter().flat_map(|cycle| &cycle.hops);
    let drawing = Drawing::new(&topology)
        .title(format!("{name}, routed by {source}"))
        .loads(report.link_loads())
        .credit_loop(hops.map(|hop| hop.from.end))
        .findings(&report.health)
        .without(args.checking.cables_down(&topology)?)
        .every_switch(args.every_switch);
    let picture: &dyn Display = match format {
        Format::Svg => &drawing.svg(),
        Format::Dot => &drawing.graphviz(),
    };
    output::save_or_print(args.output.as_deref(), picture)?;
    Ok(ExitCode::SUCCESS)
}
