//! `pioneer fabric route`

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use pioneer_fabric::{End, Engine, LftError, Routes, Topology, check, write_lfts};
use pioneer_protocol::HostId;
use serde::Serialize;

use super::input::{RoutingArgs, TopologyArgs};
use super::output;

/// Route a fabric, and write its tables for OpenSM or show one route
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer fabric route fabric.txt --lfts-out lfts.dump")]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    #[command(flatten)]
    routing: RoutingArgs,
    /// Write tables for OpenSM's file engine. They hold no lane classes, so auto then uses one lane
    #[arg(long, value_name = "FILE")]
    lfts_out: Option<PathBuf>,
    /// Write the torus that was found as a torus-2QoS.conf for OpenSM
    #[arg(long, value_name = "FILE")]
    torus_config_out: Option<PathBuf>,
    /// Show the route from this host, given by name or number
    #[arg(long, value_name = "HOST", requires = "to")]
    from: Option<String>,
    /// The host that the route leads to
    #[arg(long, value_name = "HOST", requires = "from")]
    to: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Path {
    from: String,
    to: String,
    /// `None` if there is no route.
    hops: Option<Vec<Step>>,
}

#[derive(Serialize)]
struct Step {
    switch: String,
    port: u8,
    class: u8,
}

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let topology = args.topology.load()?;
    let find = |name: &Option<String>| {
        name.as_deref()
            .map(|name| find_host(&topology, name))
            .transpose()
    };
    let pair = find(&args.from)?.zip(find(&args.to)?);
    let mut options = args.routing.options(&topology)?;
    if args.routing.engine == Engine::Auto {
        match (&args.lfts_out, &args.torus_config_out) {
            (_, Some(_)) => options.engine = Engine::Torus,
            (Some(_), None) => options.lanes = 1,
            (None, None) => {}
        }
    }
    let routes = args.routing.routes(&topology, &options)?;

    // Nothing is written unless all that was asked for can be.
    let torus_config = routes.torus_config();
    ensure!(
        args.torus_config_out.is_none() || torus_config.is_some(),
        "--torus-config-out needs the engine torus"
    );
    if let Some(path) = &args.lfts_out {
        ensure!(routes.classes() == 1, LftError::Classes(routes.classes()));
        output::save(path, |out| Ok(write_lfts(&topology, &routes, out)?))?;
    }
    if let Some((path, config)) = args.torus_config_out.as_ref().zip(torus_config) {
        output::save(path, |out| Ok(write!(out, "{config}")?))?;
    }

    if let Some((from, to)) = pair {
        let path = Path::new(&topology, &routes, from, to);
        output::report(&path, args.json)?;
        return Ok(output::status(path.hops.is_none()));
    }
    let report = output::with_progress(|progress| check(&topology, &routes, progress));
    output::report(&report, args.json)?;
    if report.credit_loop && args.lfts_out.is_some() {
        output::warn("the tables that were written have a credit loop, and can deadlock");
    }
    Ok(ExitCode::SUCCESS)
}

/// A host by its adapter's name, by the machine's name that starts it, or by its number.
fn find_host(topology: &Topology, name: &str) -> Result<HostId> {
    let is_called = |&host: &HostId| {
        let adapter = topology.node(topology.host(host).adapter).name();
        adapter == name || adapter.split(' ').next() == Some(name)
    };
    let count = topology.hosts().len();
    match (
        &topology.host_ids().filter(is_called).collect::<Vec<_>>()[..],
        name.parse::<u32>(),
    ) {
        (&[host], _) => Ok(host),
        ([], Ok(number)) if (number as usize) < count => Ok(HostId(number)),
        ([], _) => {
            bail!("the fabric has no host \"{name}\": give a name, or a number below {count}")
        }
        (hosts, _) => {
            let numbers: Vec<_> = hosts.iter().map(HostId::to_string).collect();
            bail!(
                "\"{name}\" names several hosts: give one of the numbers {}",
                numbers.join(", ")
            )
        }
    }
}

impl Path {
    fn new(topology: &Topology, routes: &Routes, from: HostId, to: HostId) -> Self {
        let name = |host| topology.node(topology.host(host).adapter).name().to_owned();
        let hops = routes.route(from, to).ok().map(|route| {
            let mut at = Some(topology.host(from).switch);
            let steps = route.iter().map_while(|hop| {
                let switch = at?;
                at = topology
                    .peer(End::new(switch, hop.port))
                    .and_then(End::switch);
                let switch = topology.node(switch).name().to_owned();
                Some(Step {
                    switch,
                    port: hop.port.0,
                    class: hop.class.0,
                })
            });
            steps.collect()
        });
        Self {
            from: name(from),
            to: name(to),
            hops,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(hops) = &self.hops else {
            return writeln!(
                f,
                "no route leads from \"{}\" to \"{}\"",
                self.from, self.to
            );
        };
        writeln!(f, "\"{}\"", self.from)?;
        for Step {
            switch,
            port,
            class,
        } in hops
        {
            writeln!(
                f,
                "  -> \"{switch}\", out by port {port} in lane class {class}"
            )?;
        }
        writeln!(f, "  -> \"{}\"", self.to)
    }
}
