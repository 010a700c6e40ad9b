//! The fabric, with its links coloured by a run's load.

use pioneer_fabric::{Drawing, End, Topology, TopologyBuilder};
use pioneer_protocol::PortId;

use crate::run::Run;

/// More boxes than this take the page's whole width. The ranks then get none, unless there is only
/// one switch.
const MOST_BOXES: usize = 48;
/// The pixels of half the page, and of all of it.
const WIDTHS: [f64; 2] = [545.0, 1140.0];

fn shows_ranks(run: &Run<'_>) -> bool {
    let switches = run.network.topology.switches().len();
    switches == 1 || switches + run.trace.ranks.len() <= MOST_BOXES
}

/// Whether the picture needs the page's whole width.
pub(crate) fn is_wide(run: &Run<'_>) -> bool {
    let ranks = usize::from(shows_ranks(run)) * run.trace.ranks.len();
    run.network.topology.switches().len() + ranks > MOST_BOXES
}

/// An SVG picture.
pub(crate) fn picture(run: &Run<'_>) -> String {
    let (topology, width) = (run.network.topology, WIDTHS[usize::from(is_wide(run))]);
    let loads = (run.link_bytes.iter().enumerate())
        .map(|(link, &bytes)| (run.network.ends(link)[0], bytes));
    let boxes = shows_ranks(run).then(|| with_ranks_as_switches(topology, run.trace.ranks.len()));
    let Some(boxes) = boxes.flatten() else {
        return (Drawing::new(topology).traffic(loads, width).svg()).to_string();
    };
    let loads = loads.filter_map(|(end, bytes)| match end.switch() {
        Some(_) => Some((end, bytes)),
        // The boxes' switches have the numbers and ports of the real ones.
        None => Some((boxes.peer(topology.peer(end)?)?, bytes)),
    });
    let drawing = Drawing::new(&boxes).every_switch(true);
    drawing.traffic(loads, width).svg().to_string()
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
