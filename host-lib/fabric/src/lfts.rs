//! Writes routes as linear forwarding tables, in the form that OpenSM's `file` engine loads.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use pioneer_protocol::{HostId, PortId};

use crate::{Routes, SwitchId, Topology};

const MAX_UNICAST_LID: u16 = 0xBFFF;
/// In a table, this port means that there is no route.
const NO_PORT: PortId = PortId(255);

/// Why routes cannot be written as forwarding tables.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LftError {
    /// The routes are loop-free only if they change lane class.
    #[error(
        "the routes use {0} lane classes, which forwarding tables cannot say; \
         route for one lane, or with updown"
    )]
    Classes(usize),
    /// The fabric is beyond InfiniBand's limits.
    #[error(
        "InfiniBand tables hold at most {MAX_UNICAST_LID} switches and hosts, and ports up to 254"
    )]
    TooLarge,
    /// The output failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A switch or host, as a table's line names it.
struct Target {
    lid: u16,
    comment: String,
    route: Toward,
}

enum Toward {
    Host(HostId),
    /// A switch, with every switch's port toward it.
    Switch(SwitchId, Vec<Option<PortId>>),
}

/// Writes a table for each switch, with routes to the other switches too, which a subnet manager
/// needs.
///
/// Where the topology has no LIDs, free ones are used: OpenSM goes by the GUID on each line.
///
/// # Errors
///
/// If `out` fails; or, before anything is written, if the routes need several lane classes or the
/// fabric has more ports or LIDs than InfiniBand allows.
pub fn write_lfts(topology: &Topology, routes: &Routes, out: impl Write) -> Result<(), LftError> {
    if routes.classes() > 1 {
        return Err(LftError::Classes(routes.classes()));
    }
    if topology
        .switches()
        .iter()
        .any(|switch| switch.port_span() > NO_PORT.index())
    {
        return Err(LftError::TooLarge);
    }
    let lids = lids(topology).ok_or(LftError::TooLarge)?;
    let targets = targets(topology, routes, &lids);
    let last_lid = targets.last().map_or(0, |target| target.lid);

    let mut out = BufWriter::new(out);
    for (switch, lid) in topology.switch_ids().zip(&lids) {
        let (guid, name) = (
            topology.switch_guid(switch),
            one_line(topology.node(switch).name()),
        );
        writeln!(
            out,
            "Unicast lids [0-{last_lid}] of switch Lid {lid} guid {guid:#018x} ('{name}'):"
        )?;
        for target in &targets {
            let port = match &target.route {
                Toward::Host(host) => routes.port(switch, *host),
                Toward::Switch(other, _) if *other == switch => Some(PortId(0)),
                Toward::Switch(_, ports) => ports[switch.index()],
            };
            if let Some(PortId(port)) = port {
                writeln!(out, "{:#06x} {port:03} # {}", target.lid, target.comment)?;
            }
        }
        writeln!(out, "{last_lid} lids dumped")?;
    }
    Ok(out.flush()?)
}

/// A LID for each switch and then each host: its own, unless it has none or that is taken.
fn lids(topology: &Topology) -> Option<Vec<u16>> {
    let switches = topology.switches().iter().map(|switch| switch.lid());
    let mut taken = HashSet::new();
    let own: Vec<Option<u16>> = switches
        .chain(topology.hosts().iter().map(|host| host.lid))
        .map(|lid| lid.filter(|&lid| lid <= MAX_UNICAST_LID && taken.insert(lid)))
        .collect();
    let mut free = (1..=MAX_UNICAST_LID).filter(|lid| !taken.contains(lid));
    own.into_iter()
        .map(|lid| lid.or_else(|| free.next()))
        .collect()
}

/// Every switch and host, in the order of their LIDs.
fn targets(topology: &Topology, routes: &Routes, lids: &[u16]) -> Vec<Target> {
    let switches = topology
        .switch_ids()
        .zip(routes.ports_toward_switches())
        .map(|(switch, ports)| {
            (
                "Switch",
                topology.switch_guid(switch),
                topology.node(switch),
                Toward::Switch(switch, ports),
            )
        });
    let hosts = topology.host_ids().map(|host| {
        let adapter = topology.node(topology.host(host).adapter);
        (
            "Channel Adapter",
            topology.host_guid(host),
            adapter,
            Toward::Host(host),
        )
    });
    let mut targets: Vec<Target> = switches
        .chain(hosts)
        .zip(lids)
        .map(|((kind, guid, node, route), &lid)| {
            let comment = format!("{kind} portguid {guid:#018x}: '{}'", one_line(node.name()));
            Target {
                lid,
                comment,
                route,
            }
        })
        .collect();
    targets.sort_by_key(|target| target.lid);
    targets
}

/// A name cut to InfiniBand's 64 characters, so that it cannot break or overrun a line.
fn one_line(name: &str) -> String {
    name.chars().filter(|c| !c.is_control()).take(64).collect()
}
