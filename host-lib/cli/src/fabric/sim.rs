//! `pioneer fabric sim`

use std::process::ExitCode;
use std::time::Duration;

use pioneer_fabric::sim::{self, Routing, simulate};
use pioneer_fabric::{Engine, Fault, Manager, check};

use super::input::{RoutingArgs, TopologyArgs};
use super::output;

/// Simulate traffic, with the real firmware in every switch
///
/// The exit status is 1 if the fabric deadlocks or a message is not delivered.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pioneer fabric sim torus:4x4 --traffic halo --fault cut=s0-s1@10us"
)]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    #[command(flatten)]
    routing: RoutingArgs,
    /// Who sends to whom
    #[arg(long, value_enum, default_value_t = Traffic::Uniform)]
    traffic: Traffic,
    /// The messages that each host sends
    #[arg(long, value_name = "PER_HOST", default_value_t = sim::Options::default().messages)]
    messages: u32,
    /// The bytes in a message
    #[arg(long, value_name = "BYTES", default_value_t = sim::Options::default().size)]
    size: u32,
    /// The messages that each host keeps under way
    #[arg(long, value_name = "N", default_value_t = sim::Options::default().in_flight)]
    in_flight: u16,
    /// The nanoseconds that it takes to cross a cable and the port behind it
    #[arg(long, value_name = "NS", default_value_t = sim::Options::default().link_delay.as_nanos() as u64)]
    link_delay: u64,
    /// loss=0.01, corrupt=0.01, cut=s0-s1@10us or reboot=s1@10us, in simulated time
    #[arg(long, value_name = "F")]
    fault: Vec<Fault>,
    /// Decides the random traffic and faults
    #[arg(long, default_value_t = sim::Options::default().seed)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Traffic {
    /// Each message to a host chosen at random
    Uniform,
    /// To four neighbours on a grid of hosts, in turn
    Halo,
    /// To every other host, in turn
    AllToAll,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut options = sim::Options::default();
    options.traffic = match args.traffic {
        Traffic::Uniform => sim::Traffic::Uniform,
        Traffic::Halo => sim::Traffic::Halo,
        Traffic::AllToAll => sim::Traffic::AllToAll,
    };
    options.messages = args.messages;
    options.size = args.size;
    options.in_flight = args.in_flight;
    options.lanes = args.routing.lanes;
    options.link_delay = Duration::from_nanos(args.link_delay);
    options.faults = args.fault;
    options.seed = args.seed;

    let topology = args.topology.load()?;
    let route_options = args.routing.options(&topology)?;
    let mut routes = args.routing.routes(&topology, &route_options)?;
    let may_loop = matches!(routes.engine(), None | Some(Engine::MinHop));
    let has_loop = may_loop
        && output::with_progress(|progress| check(&topology, &routes, progress)).credit_loop;
    let routing: &mut dyn Routing = match args.routing.lfts {
        Some(_) => &mut routes,
        // Routes with a credit loop are run too: that is how one sees them deadlock.
        None => &mut Manager::with_unchecked_routes(topology.clone(), route_options, routes),
    };
    let outcome =
        output::with_progress(|progress| simulate(&topology, routing, &options, progress))?;
    output::report(&outcome, args.json)?;
    if has_loop && !outcome.deadlocked {
        output::warn(
            "the routes have a credit loop that this traffic did not close: try --lanes 1 --traffic all-to-all, or more hosts",
        );
    }
    Ok(output::status(
        outcome.messages_delivered < outcome.messages_planned,
    ))
}
