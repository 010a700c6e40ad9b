//! The switches and cables that a job gets because of where its ranks are.

use anyhow::{Context, Result, ensure};
use pioneer_fabric::{End, SwitchId, Topology, TopologyBuilder};
use pioneer_protocol::PortId;

/// A switch for each machine, with that machine's number of `hosts` and a cable to every other.
pub(super) fn mesh(hosts: &[usize]) -> Result<Topology> {
    let machines = hosts.len();
    let most = hosts.iter().copied().fold(0, usize::max);
    let ports = most.saturating_add(machines - 1);
    ensure!(
        ports <= u8::MAX.into(),
        "each switch would need {ports} ports; give a --topology"
    );

    let mut builder = TopologyBuilder::new();
    let switches: Vec<_> = (0..machines)
        .map(|at| builder.add_switch(format!("s{at}")))
        .collect();
    let mut used = vec![0; machines];
    let mut next_port = |at: usize| {
        used[at] += 1;
        End::new(switches[at], PortId(used[at] - 1))
    };
    let places = (0..machines).flat_map(|at| std::iter::repeat_n(at, hosts[at]));
    for (host, at) in places.enumerate() {
        let adapter = builder.add_adapter(format!("h{host}"));
        builder.connect(next_port(at), End::new(adapter, PortId(0)), None)?;
    }
    for (a, b) in (0..machines).flat_map(|b| (0..b).map(move |a| (a, b))) {
        builder.connect(next_port(a), next_port(b), None)?;
    }
    Ok(builder.build())
}

/// Moves the hosts of `topology` to new leaf switches, which come after its own.
///
/// Hosts are numbered switch by switch, rank r sits on host r, and a host runs where its switch does.
/// So each run of ranks that share a machine needs a switch to itself. `runs` gives each one's length,
/// and the switch that its leaf hangs from, in the place of one of that switch's hosts.
pub(super) fn with_leaves(topology: &Topology, runs: &[(SwitchId, usize)]) -> Result<Topology> {
    let mut builder = TopologyBuilder::new();
    for node in topology.switches() {
        let switch = builder.add_switch(node.name());
        node.guid().inspect(|&guid| builder.set_guid(switch, guid));
    }
    for cable in topology.cables() {
        let [a, b] = cable.ends();
        if a.switch().and(b.switch()).is_some() {
            builder.connect(a, b, cable.rate())?;
        }
    }
    let hosts_on = |switch| topology.hosts_on(switch);
    let mut freed: Vec<_> = topology.switch_ids().map(hosts_on).collect();
    let mut hosts = topology.hosts().iter();
    for (number, &(parent, length)) in runs.iter().enumerate() {
        let replaced = freed[parent.index()].next();
        let replaced = topology.host(replaced.context("a switch has more leaves than hosts")?);
        let rate = topology.cable(replaced.cable).rate();
        let leaf = builder.add_switch(format!("{}.{number}", topology.node(parent).name()));
        let port = |number: usize| u8::try_from(number).map(|port| End::new(leaf, PortId(port)));
        builder.connect(port(length)?, End::new(parent, replaced.port), rate)?;
        for (at, host) in hosts.by_ref().take(length).enumerate() {
            let adapter = builder.add_adapter(topology.node(host.adapter).name());
            builder.connect(port(at)?, End::new(adapter, PortId(0)), rate)?;
        }
    }
    Ok(builder.build())
}
