//! `pioneer fabric info`

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::process::ExitCode;

use pioneer_fabric::{Topology, files};
use pioneer_topology::Role;
use serde::Serialize;

use super::input::TopologyArgs;
use super::output;

/// Count a fabric's switches, hosts and cables, and list its link rates
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer fabric info fattree:8x3")]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the whole fabric in Pioneer's TOML format, to edit by hand
    #[arg(long, conflicts_with = "json")]
    toml: bool,
}

#[derive(Serialize)]
struct Info {
    switches: usize,
    /// Adapters, with the next two.
    hosts: usize,
    aggregation_nodes: usize,
    routers: usize,
    /// Adapters' ports that are cabled to a switch.
    host_ports: usize,
    cables: usize,
    /// Those that hold more than one switch.
    chassis: usize,
    planes: usize,
    /// Fastest first.
    rates: Vec<Rate>,
}

#[derive(Serialize)]
struct Rate {
    rate: Option<String>,
    data_bits_per_second: Option<u64>,
    cables: usize,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let topology = args.topology.load()?;
    if args.toml {
        output::print(files::to_toml(&topology))?;
    } else {
        output::report(&Info::new(&topology), args.json)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Info {
    fn new(topology: &Topology) -> Self {
        let (mut by_rate, mut by_chassis) = (HashMap::new(), HashMap::<_, usize>::new());
        for cable in topology.cables() {
            *by_rate.entry(cable.rate()).or_default() += 1;
        }
        for chassis in topology
            .switches()
            .iter()
            .filter_map(|switch| switch.chassis())
        {
            *by_chassis.entry(chassis).or_default() += 1;
        }
        let rates = by_rate.into_iter().map(|(rate, cables)| Rate {
            rate: rate.map(|rate| rate.to_string()),
            data_bits_per_second: rate.map(|rate| rate.bits_per_second()),
            cables,
        });
        let mut rates: Vec<_> = rates.collect();
        rates.sort_by_key(|rate| (Reverse(rate.data_bits_per_second), rate.rate.clone()));
        Self {
            switches: topology.switches().len(),
            hosts: topology.adapters().len(),
            aggregation_nodes: topology.count_with_role(Role::AggregationNode),
            routers: topology.count_with_role(Role::Router),
            planes: topology.planes().count(),
            host_ports: topology.hosts().len(),
            cables: topology.cables().len(),
            chassis: by_chassis
                .values()
                .filter(|&&switches| switches > 1)
                .count(),
            rates,
        }
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "switches  {}", self.switches)?;
        if self.chassis > 0 {
            write!(f, " ({} chassis)", self.chassis)?;
        }
        if self.planes > 1 {
            write!(f, "\nplanes    {}", self.planes)?;
        }
        write!(f, "\nhosts     {}", self.hosts)?;
        if self.host_ports != self.hosts {
            write!(f, " ({} ports cabled to a switch)", self.host_ports)?;
        }
        for (count, what) in [
            (self.aggregation_nodes, "an aggregation node"),
            (self.routers, "a router"),
        ] {
            match (count, what.split_once(' ')) {
                (2.., Some((_, what))) => write!(f, "\n{count:>15} are {what}s")?,
                (1, _) => write!(f, "\n{count:>15} is {what}")?,
                _ => {}
            }
        }
        writeln!(f, "\ncables    {}", self.cables)?;
        for Rate {
            rate,
            data_bits_per_second,
            cables,
        } in &self.rates
        {
            match rate.as_ref().zip(*data_bits_per_second) {
                Some((rate, bits)) => {
                    let gigabits = (bits / 10_000_000) as f64 / 100.0;
                    writeln!(f, "{cables:>15} at {rate}, {gigabits} Gb/s of data")?;
                }
                None => writeln!(f, "{cables:>15} of no stated rate")?,
            }
        }
        Ok(())
    }
}
