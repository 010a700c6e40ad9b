//! `pioneer predict`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use pioneer_fabric::predict::{self, Protocol, on_ideal_network, predict};
use pioneer_fabric::{Engine, Fault, Manager, Rates, RouteOptions, Routes, Topology, files, sim};
use pioneer_report::{Comparison, Forecast, Network, Run, Summary};
use pioneer_trace::Trace;

use super::{Files, recorded_routing};
use crate::fabric::output::{self, with_progress};
use crate::fabric_files::{ChassisFolders, EngineFiles};

/// Predict how long a recorded job takes on any network, with a core for each rank
///
/// It replays the trace through the simulator, with the real firmware in every switch. The page and
/// the timeline are for the first rate. The exit status is 1 if the job would never finish.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer predict run.trace --link-rate 1GFC --link-rate 4xHDR
  pioneer predict run.trace --topology fabric.txt --fault cut=s0-s1@0.5s -o predicted.html")]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct NetworkArgs {
    /// A file, or switch:16, ring:5, torus:4x4x2 or fattree:8x3 [default: the job's own]
    #[arg(long, value_name = "T")]
    topology: Option<PathBuf>,
    /// Hosts on each switch of a built-in topology [default: the least that fits the ranks]
    #[arg(long, value_name = "K", requires = "topology")]
    hosts_per_switch: Option<usize>,
    #[command(flatten)]
    chassis: ChassisFolders,
    /// 1GFC, 4xHDR, 200Mb/s or 100Gb/s; several are compared. `cables` takes the topology's own,
    /// and 32GFC where it has none
    #[arg(long, value_name = "RATE", default_value = "cables")]
    link_rate: Vec<Rates>,
    /// The nanoseconds that it takes to cross a cable and the port behind it
    #[arg(long, value_name = "NS", default_value_t = sim::Options::default().link_delay.as_nanos() as u64)]
    link_delay: u64,
    /// Lanes of a link in each direction [default: the job's own]
    #[arg(long, value_name = "L", value_parser = clap::value_parser!(u8).range(1..))]
    lanes: Option<u8>,
    /// auto, minhop, updown, ftree, torus or layered [default: the job's own on its own topology,
    /// else auto]
    #[arg(long, value_name = "E")]
    engine: Option<Engine>,
    #[command(flatten)]
    engine_files: EngineFiles,
    /// loss=0.01, corrupt=0.01, cut=s0-s1@0.5s or reboot=s1@0.5s, in predicted time; may be repeated
    #[arg(long = "fault", value_name = "F")]
    faults: Vec<Fault>,
    /// Decides which frames the faults strike
    #[arg(long, default_value_t = sim::Options::default().seed)]
    seed: u64,
    /// So much of a message leaves before its receive is posted
    #[arg(long, value_name = "BYTES", default_value_t = Protocol::default().eager_limit)]
    eager_limit: u64,
    /// A long send returns once only this much is still on its way, as over TCP; 0 is a NIC that
    /// sends from the program's own buffer
    #[arg(long, value_name = "BYTES", default_value_t = Protocol::default().send_buffer)]
    send_buffer: u64,
}

impl NetworkArgs {
    /// The topology, and its name.
    fn topology(&self, files: &Files, trace: &Trace) -> Result<(Topology, String)> {
        let Some(name) = &self.topology else {
            let name = trace.header.topology_name.clone();
            return Ok((files.recorded_topology(trace)?, name));
        };
        let mut options = self.chassis.load_options()?;
        options.hosts_per_switch = self.hosts_per_switch;
        options.min_hosts = Some(trace.ranks.len());
        Ok((files::load(name, &options)?, name.display().to_string()))
    }

    fn routing(&self, trace: &Trace, topology: &Topology) -> Result<RouteOptions> {
        let mut options = recorded_routing(trace, topology)?;
        if self.topology.is_some() {
            options = RouteOptions::new(Engine::default(), options.lanes);
        }
        options.engine = self.engine.unwrap_or(options.engine);
        options.lanes = self.lanes.map_or(options.lanes, usize::from);
        if self.engine_files.roots.is_some() {
            options.roots = self.engine_files.read_roots(topology)?;
        }
        options.torus_config = (self.engine_files.read_torus_config()?).or(options.torus_config);
        Ok(options)
    }

    fn protocol(&self) -> Protocol {
        Protocol {
            eager_limit: self.eager_limit,
            send_buffer: self.send_buffer,
        }
    }

    fn options(&self, lanes: usize, rates: Rates, keeps_calls: bool) -> predict::Options {
        let mut sim = sim::Options::default();
        sim.lanes = lanes as u8;
        sim.link_delay = Duration::from_nanos(self.link_delay);
        sim.faults = self.faults.clone();
        sim.seed = self.seed;
        predict::Options {
            sim,
            rates,
            protocol: self.protocol(),
            keeps_calls,
        }
    }
}

pub(crate) fn run(
    Args {
        files,
        network: args,
    }: Args,
) -> Result<ExitCode> {
    let topology = ("the topology", args.topology.as_deref());
    let trace = files.read(&[&[topology], &args.engine_files.named()[..]].concat())?;
    let (topology, name) = args.topology(&files, &trace)?;
    let routing = args.routing(&trace, &topology)?;
    let routes =
        with_progress(|progress| Routes::compute_with_progress(&topology, &routing, progress))?;
    let ideal = with_progress(|progress| on_ideal_network(&trace, args.protocol(), progress));
    let at_rate = |rates: Rates, keeps_calls: bool| -> Result<_> {
        let network = Network {
            name: &name,
            topology: &topology,
            rates: Some(rates.resolved(&topology)),
        };
        // Routes with a credit loop are run too: that is how one sees them deadlock.
        let mut manager =
            Manager::with_unchecked_routes(topology.clone(), routing.clone(), routes.clone());
        let options = args.options(routing.lanes, rates, keeps_calls);
        let prediction =
            with_progress(|progress| predict(&trace, &topology, &mut manager, &options, progress))?;
        let forecast = Forecast::new(&trace, network, &prediction, &ideal);
        Ok((forecast, network, prediction))
    };
    let (first, network, prediction) = at_rate(args.link_rate[0], files.needs_timeline())?;
    let others = (args.link_rate[1..].iter()).map(|&rates| Ok(at_rate(rates, false)?.0));
    let comparison = Comparison::new(first, others.collect::<Result<_>>()?);
    if files.needs_timeline() {
        let run = Run::predicted(&trace, network, &prediction);
        files.write(&run, &Summary::new(&run, &ideal), Some(&comparison))?;
    }
    output::report(&comparison, files.json)?;
    comparison.warnings().into_iter().for_each(output::warn);
    Ok(output::status(!comparison.finishes()))
}
