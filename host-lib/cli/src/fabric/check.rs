//! `pioneer fabric check`

use std::process::ExitCode;

use pioneer_fabric::check;

use super::input::{RoutingArgs, TopologyArgs};
use super::output;

/// Check routes for credit loops, unreachable pairs, balance and slow cables
///
/// The exit status is 1 for a credit loop or an unreachable pair. The rest are warnings.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer fabric check fabric.txt --lfts opensm-lfts.dump")]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    #[command(flatten)]
    routing: RoutingArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let topology = args.topology.load()?;
    let routes = args
        .routing
        .routes(&topology, &args.routing.options(&topology)?)?;
    let report = output::with_progress(|progress| check(&topology, &routes, progress));
    output::report(&report, args.json)?;
    Ok(output::status(report.has_findings()))
}
