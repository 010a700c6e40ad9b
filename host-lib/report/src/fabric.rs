//! The fabric, with its links coloured by a run's load.

use pioneer_fabric::{Drawing, End, Topology, TopologyBuilder};
use pioneer_protocol::PortId;

use crate::run::Run;

/// The ranks' own cables are drawn if the picture then has no more boxes than this.
const MOST_BOXES: usize = 48;

/// An SVG picture, unless it would be a single box.
pub(crate) fn picture(run: &Run<'_>) -> Option<String> {
    let (topology, ranks) = (run.network.topology, run.trace.ranks.len());
    let loads = (run.link_bytes.iter().enumerate())
        .map(|(link, &bytes)| (run.network.ends(link)[0], bytes));
    let svg = |drawing: Drawing<'_>| drawing.svg().to_string();
    if topology.switches().len() + ranks > MOST_BOXES {
        return (topology.switches().len() > 1).then(|| svg(Drawing::new(topology).traffic(loads)));
    }
    let boxes = with_ranks_as_switches(topology, ranks)?;
    let loads = loads.filter_map(|(end, bytes)| match end.switch() {
        Some(_) => Some((end, bytes)),
        // The boxes' switches have the numbers and ports of the real ones.
        None => Some((boxes.peer(topology.peer(end)?)?, bytes)),
    });
    Some(svg(Drawing::new(&boxes).traffic(loads)))
}

/// A drawing has boxes only for switches, so each rank's host becomes one.
fn with_ranks_as_switches(topology: &Topology, ranks: usize) -> Option<Topology> {
    let mut builder = TopologyBuilder::new();
    for switch in topology.switches() {
        builder.add_switch(switch.name());
    }
    for [a, b] in topology.cables().iter().map(|cable| cable.ends()) {
        if a.switch().and(b.switch()).is_some() {
            builder.connect(a, b, None).ok()?;
        }
    }
    for (rank, host) in topology.hosts().iter().take(ranks).enumerate() {
        let own = builder.add_switch(format!("rank {rank}"));
        let adapter = builder.add_adapter(topology.node(host.adapter).name());
        let [inward, outward] = [0, 1].map(|port| End::new(own, PortId(port)));
        (builder.connect(outward, End::new(host.switch, host.port), None)).ok()?;
        (builder.connect(inward, End::new(adapter, PortId(0)), None)).ok()?;
    }
    Some(builder.build())
}
