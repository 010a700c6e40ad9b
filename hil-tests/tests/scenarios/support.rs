//! What several scenarios share.

use pioneer_fabric::{End, TopologyBuilder};
use pioneer_hil::{Rig, Topology};
use pioneer_protocol::PortId;

/// Three boards in a row, with a host at each end. Port 0 of `s1` is free.
pub(crate) fn row() -> Topology {
    let mut builder = TopologyBuilder::new();
    let [s0, s1, s2] = ["s0", "s1", "s2"].map(|name| builder.add_switch(name));
    let [h0, h1] = ["h0", "h1"].map(|name| builder.add_adapter(name));
    for (near, far) in [
        (End::new(h0, PortId(1)), End::new(s0, PortId(0))),
        (End::new(s0, PortId(1)), End::new(s1, PortId(1))),
        (End::new(s1, PortId(2)), End::new(s2, PortId(1))),
        (End::new(s2, PortId(0)), End::new(h1, PortId(1))),
    ] {
        builder.connect(near, far, None).unwrap();
    }
    builder.build()
}

/// Sends random messages of 1 to 700 bytes, `total` bytes in all. The same call sends the same.
pub(crate) fn send_random(rig: &mut Rig, from: u32, to: u32, total: usize) {
    let mut random = fastrand::Rng::with_seed(u64::from(from << 8 | to) << 32 | total as u64);
    let mut left = total;
    while left > 0 {
        let mut message = vec![0; random.usize(1..=700).min(left)];
        random.fill(&mut message);
        rig.send(from, to, &message);
        left -= message.len();
    }
}

/// Whether both directions of the cable between two switches are up, as the manager sees it.
pub(crate) fn is_up(rig: &mut Rig, from: &str, to: &str) -> bool {
    let mut links = rig.stats().links.into_iter();
    links.any(|link| link.from == from && link.to == to && link.up)
}

/// Each cable by the names and ports of its ends, in an order that does not depend on the source.
pub(crate) fn cabling(topology: &Topology) -> Vec<[String; 2]> {
    let name = |end: End| match end.switch() {
        Some(switch) => format!("{}:{}", topology.node(switch).name(), end.port),
        None => "host".to_owned(),
    };
    let cables = topology.cables().iter();
    let mut cables: Vec<_> = cables.map(|cable| cable.ends().map(name)).collect();
    cables.iter_mut().for_each(|ends| ends.sort());
    cables.sort();
    cables
}
