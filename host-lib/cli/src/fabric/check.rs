//! `pioneer fabric check`

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use pioneer_fabric::{CableId, ExpectedRate, Report, Routes, Topology, check_expecting};

use super::input::{RoutingArgs, TopologyArgs};
use super::output::{self, ReportArgs};

/// Check a fabric's health, and its routes for credit loops, unreachable pairs and balance
///
/// The exit status is 1 for a credit loop or an unreachable pair. The rest are warnings.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer fabric check fabric.txt --lfts opensm-lfts.dump")]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    #[command(flatten)]
    checking: CheckingArgs,
    /// Exit with 1 for any finding about health too, and for a loop through the routes to switches
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    report: ReportArgs,
}

/// What to check, for `draw` too.
#[derive(clap::Args)]
pub(super) struct CheckingArgs {
    #[command(flatten)]
    routing: RoutingArgs,
    /// A rate that cables are meant to have, such as 4xHDR or 100Gb/s; repeat it for each
    #[arg(long, value_name = "RATE", value_delimiter = ',')]
    expect_rate: Vec<ExpectedRate>,
    /// As if this were gone: a switch, a host, the cables A-B, or the cable on SWITCH:PORT; may be repeated
    #[arg(long, value_name = "PART")]
    without: Vec<String>,
    /// Keep the routes of the whole fabric, as tables from --lfts are kept
    #[arg(long, requires = "without")]
    no_reroute: bool,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let report = args.checking.check(&args.topology.load()?)?;
    args.report.print(&report)?;
    let is_sick = args.strict && (!report.health.is_empty() || report.switch_cycle.is_some());
    Ok(output::status(report.has_findings() || is_sick))
}

impl CheckingArgs {
    /// The cables that `--without` takes out.
    pub(super) fn cables_down(&self, topology: &Topology) -> Result<Vec<CableId>> {
        let mut down = Vec::new();
        for part in &self.without {
            down.extend(
                topology
                    .cables_of_part(part)
                    .map_err(|cause| anyhow!("--without: {cause}"))?,
            );
        }
        down.sort_unstable();
        down.dedup();
        Ok(down)
    }

    pub(super) fn check(&self, topology: &Topology) -> Result<Report> {
        let down = self.cables_down(topology)?;
        let options = self.routing.options(topology)?;
        let keeps_routes = self.no_reroute || self.routing.lfts.is_some();
        let routes = match (down.is_empty(), keeps_routes) {
            (true, _) => self.routing.routes(topology, &options)?,
            (false, true) => self
                .routing
                .routes(topology, &options)?
                .without(topology, &down),
            (false, false) => output::with_progress(|progress| {
                Routes::compute_without(topology, &down, &options, progress)
            })?,
        };
        let mut report = output::with_progress(|progress| {
            check_expecting(topology, &routes, &self.expect_rate, progress)
        });
        if !self.without.is_empty() {
            let routes = if keeps_routes {
                "with the routes kept"
            } else {
                "after rerouting"
            };
            let plural = if down.len() == 1 { "" } else { "s" };
            report
                .notes
                .push(format!("without {} cable{plural}, {routes}", down.len()));
        }
        Ok(report)
    }
}
