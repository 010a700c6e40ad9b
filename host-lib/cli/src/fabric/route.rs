//! `pioneer fabric route`

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use pioneer_fabric::{End, Engine, LftError, Routes, Topology, check, write_lfts};
use pioneer_protocol::HostId;
use pioneer_topology::{MAX_LMC, printable};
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
    /// Give each host 2^N LIDs in those tables, as opensm --lmc N does [default: the topology's, or 0]
    #[arg(long, value_name = "N", requires = "lfts_out", value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_LMC)))]
    lmc: Option<u8>,
    /// Write the torus that was found as a torus-2QoS.conf for OpenSM
    #[arg(long, value_name = "FILE")]
    torus_config_out: Option<PathBuf>,
    /// Show the route from this host, given by name, GUID, lid:N or number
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
    let mut topology = args.topology.load()?;
    if let Some(lmc) = args.lmc {
        topology.set_lmc(lmc);
    }
    let find = |name: &Option<String>| {
        name.as_deref()
            .map(|name| find_host(&topology, name))
            .transpose()
    };
    let pair = find(&args.from)?.zip(find(&args.to)?);
    let mut options = args.routing.options(&topology)?;
    if args.routing.engine == Engine::Auto && args.torus_config_out.is_some() {
        options.engine = Engine::Torus;
    }
    let routes = match (&args.lfts_out, &args.routing.lfts) {
        (None, _) => args.routing.routes(&topology, &options)?,
        (Some(_), Some(_)) => args
            .routing
            .routes(&topology, &options)?
            .with_every_lid(&topology)?,
        (Some(_), None) => {
            output::with_progress(|progress| Routes::for_tables(&topology, &options, progress))?
        }
    };

    // Nothing is written unless all that was asked for can be.
    let torus_config = routes.torus_config();
    ensure!(
        args.torus_config_out.is_none() || torus_config.is_some(),
        "--torus-config-out needs the engine torus"
    );
    if let Some(cause) = args
        .torus_config_out
        .as_ref()
        .and(torus_config)
        .and_then(|config| config.unfit_for_opensm())
    {
        bail!("torus-2QoS cannot route this fabric: {cause}. --lfts-out writes tables for any");
    }
    if let Some(path) = &args.lfts_out {
        ensure!(routes.classes() == 1, LftError::Classes(routes.classes()));
        output::save(path, |out| Ok(write_lfts(&topology, &routes, out)?))?;
        warn_of_made_up_guids(&topology, path, true);
        warn_of_unknown_lmc(&topology, path);
    }
    if let Some((path, config)) = args.torus_config_out.as_ref().zip(torus_config) {
        output::save(path, |out| Ok(write!(out, "{config}")?))?;
        warn_of_made_up_guids(&topology, path, false);
    }

    let report = output::with_progress(|progress| check(&topology, &routes, progress));
    if report.credit_loop && args.lfts_out.is_some() {
        output::warn("the tables that were written have a credit loop, and can deadlock");
    }
    if let Some((from, to)) = pair {
        let path = Path::new(&topology, &routes, from, to);
        output::report(&path, args.json)?;
        return Ok(output::status(path.hops.is_none()));
    }
    output::report(&report, args.json)?;
    Ok(ExitCode::SUCCESS)
}

/// OpenSM takes a file with GUIDs that it does not know, says SUBNET UP, and routes nothing.
fn warn_of_made_up_guids(topology: &Topology, file: &std::path::Path, names_hosts: bool) {
    let switches = topology
        .switches()
        .iter()
        .filter(|switch| switch.guid().is_none())
        .count();
    let hosts = topology
        .hosts()
        .iter()
        .filter(|host| names_hosts && host.guid.is_none())
        .count();
    if switches + hosts > 0 {
        output::warn(format_args!(
            "DO NOT LOAD {} INTO A REAL FABRIC: its GUIDs are made up for {switches} of the switches \
             and {hosts} of the hosts, since the topology has none. OpenSM would lose their routes and \
             might still say SUBNET UP. Route the output of ibnetdiscover instead",
            file.display()
        ));
    }
}

/// On a fabric with an LMC above 0, tables for LMC 0 leave all but each host's first LID unrouted.
fn warn_of_unknown_lmc(topology: &Topology, file: &std::path::Path) {
    let addresses = || topology.host_ids().map(|host| topology.host_address(host));
    // With made-up GUIDs the tables fit no fabric anyway.
    if addresses().any(|address| address.guid.is_some() && address.lmc.is_none()) {
        let bases = addresses().filter_map(|address| Some(*address.lids()?.start()));
        let hint = match bases.map(u16::trailing_zeros).min() {
            Some(lmc @ 1..) => format!(
                ", and its LIDs would fit an LMC of up to {}",
                lmc.min(MAX_LMC.into())
            ),
            _ => String::new(),
        };
        output::warn(format_args!(
            "the topology gives no LMC{hint}. {} is for LMC 0: give --lmc N as OpenSM has it",
            file.display()
        ));
    }
}

/// A host by its adapter's name, the machine's name that starts it, an address or its number.
fn find_host(topology: &Topology, name: &str) -> Result<HostId> {
    let count = topology.hosts().len();
    match (&topology.hosts_named(name)[..], name.parse::<u32>()) {
        (&[host], _) => Ok(host),
        ([], Ok(number)) if (number as usize) < count => Ok(HostId(number)),
        ([], _) => {
            bail!(
                "the fabric has no host \"{name}\": give a name, a GUID, lid:N or a number below {count}"
            )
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
        let (from, to) = (printable(&self.from), printable(&self.to));
        let Some(hops) = &self.hops else {
            return writeln!(f, "no route leads from \"{from}\" to \"{to}\"");
        };
        writeln!(f, "\"{from}\"")?;
        for Step {
            switch,
            port,
            class,
        } in hops
        {
            let switch = printable(switch);
            writeln!(
                f,
                "  -> \"{switch}\", out by port {port} in lane class {class}"
            )?;
        }
        writeln!(f, "  -> \"{to}\"")
    }
}
