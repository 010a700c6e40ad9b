//! What each link carried in a recorded run.

use pioneer_fabric::{End, Routes, Topology};
use pioneer_protocol::{Frame, HostId};
use pioneer_trace::Trace;

use crate::run::Network;

/// Bytes of payload, and of the framing around it.
#[derive(Clone, Copy, Default)]
struct Load {
    payload: u64,
    framing: u64,
}

/// The bytes of each link. On slowed links the framing takes time too, and so counts.
pub(crate) fn link_bytes<E>(
    trace: &Trace,
    network: Network<'_>,
    routes: impl FnOnce() -> Result<Routes, E>,
) -> Result<Vec<u64>, E> {
    let (counted, is_slowed) = (counted(trace, network.topology), network.rates.is_some());
    if !is_slowed && let Some(counted) = counted {
        return Ok(counted);
    }
    let followed = follow_routes(trace, network.topology, &routes()?);
    let bytes = |(link, load): (usize, Load)| {
        let payload = counted.as_ref().map_or(load.payload, |it| it[link]);
        // A fault may have taken some of the messages another way.
        let framing = match payload < load.payload {
            true => (load.framing as f64 * payload as f64 / load.payload as f64) as u64,
            false => load.framing,
        };
        payload.max(payload.min(load.payload) + u64::from(is_slowed) * framing)
    };
    Ok(followed.into_iter().enumerate().map(bytes).collect())
}

/// What the fabric has counted.
fn counted(trace: &Trace, topology: &Topology) -> Option<Vec<u64>> {
    // Only a pair's own two machines count its bytes, so a third's links would seem unused.
    let counted = (trace.link_bytes.as_ref()).filter(|_| trace.header.machines <= 2)?;
    let mut links = vec![0; 2 * topology.cables().len()];
    for &(link, bytes) in counted {
        (links.get_mut(link as usize).into_iter()).for_each(|total| *total = bytes);
    }
    Some(links)
}

fn follow_routes(trace: &Trace, topology: &Topology, routes: &Routes) -> Vec<Load> {
    let ranks = trace.ranks.len();
    let mut pairs = vec![Load::default(); ranks * ranks];
    for message in (trace.messages.iter()).filter(|it| it.source != it.destination) {
        let pair =
            &mut pairs[usize::from(message.source) * ranks + usize::from(message.destination)];
        let frames = message.bytes.div_ceil(Frame::MAX_PAYLOAD as u64).max(1);
        pair.payload += message.bytes;
        pair.framing += frames * Frame::MIN_LEN as u64;
    }
    let mut links = vec![Load::default(); 2 * topology.cables().len()];
    for (pair, load) in (pairs.into_iter().enumerate()).filter(|(_, it)| it.framing > 0) {
        let [source, destination] = [pair / ranks, pair % ranks].map(|rank| HostId(rank as u32));
        let Ok(route) = routes.route(source, destination) else {
            continue;
        };
        let (host, mut hops) = (topology.host(source), route.iter());
        let uplink = End::new(host.adapter, host.adapter_port);
        let next = |&exit: &End| Some(End::new(topology.peer(exit)?.node, hops.next()?.port));
        for exit in std::iter::successors(Some(uplink), next) {
            if let Some(cable) = topology.cable_at(exit) {
                let is_back = topology.cable(cable).ends()[0] != exit;
                let link = &mut links[2 * cable.index() + usize::from(is_back)];
                link.payload += load.payload;
                link.framing += load.framing;
            }
        }
    }
    links
}
