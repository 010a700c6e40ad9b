//! `pioneer report`

use std::process::ExitCode;

use anyhow::Result;
use pioneer_fabric::Routes;
use pioneer_fabric::predict::{Protocol, on_ideal_network};
use pioneer_report::{Network, Run, Summary};

use super::{Files, recorded_routing};
use crate::fabric::output::{self, with_progress};

/// Show a recorded job: who sent what to whom, and where the time went
///
/// It prints the three facts that matter most. The page has the rest.
#[derive(clap::Args)]
#[command(after_help = "Example:
  pioneer run -n 8 --trace run.trace -- ./app
  pioneer report run.trace -o run.html")]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
}

pub(crate) fn run(Args { files }: Args) -> Result<ExitCode> {
    let trace = files.read(&[])?;
    let topology = files.recorded_topology(&trace)?;
    let rates = (trace.header.link_rate.as_ref()).and_then(|rate| rate.parse().ok());
    let network = Network {
        name: &trace.header.topology_name,
        topology: &topology,
        rates,
    };
    let routing = recorded_routing(&trace, &topology)?;
    let routes = || Routes::compute(&topology, &routing);
    let run = Run::recorded(&trace, network, routes)?;
    let ideal = with_progress(|progress| on_ideal_network(&trace, Protocol::default(), progress));
    let summary = Summary::new(&run, &ideal);
    trace.gaps.iter().for_each(output::warn);
    files.write(&run, &summary, None)?;
    output::report(&summary, files.json)?;
    Ok(ExitCode::SUCCESS)
}
