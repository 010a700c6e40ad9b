//! `pioneer fabric failures`

use std::process::ExitCode;

use anyhow::ensure;
use pioneer_fabric::failures::Failures;

use super::input::{RoutingArgs, TopologyArgs};
use super::output::{self, ReportArgs};

/// Rank every switch and cable by the hosts that its failure cuts off and the load that it adds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer fabric failures fabric.txt")]
#[command(mut_arg("lfts", |lfts| lfts.hide(true)))]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    #[command(flatten)]
    routing: RoutingArgs,
    #[command(flatten)]
    report: ReportArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.routing.lfts.is_none(),
        "failures routes again after each one; for today's tables use check --lfts FILE --without PART"
    );
    let topology = args.topology.load()?;
    let options = args.routing.options(&topology)?;
    let failures = output::with_progress(|progress| Failures::new(&topology, &options, progress))?;
    args.report.print(&failures)?;
    Ok(ExitCode::SUCCESS)
}
