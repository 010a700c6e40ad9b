//! Writes routes as linear forwarding tables, in the form that OpenSM's `file` engine loads.

use std::io::{self, BufWriter, Write};

use pioneer_protocol::PortId;
use pioneer_topology::files::Owner;
use pioneer_topology::{MAX_LMC, MAX_UNICAST_LID, Role, is_unprintable};

use crate::routing::lids::{Traffic, lid_count, owners};
use crate::routing::table::Entry;
use crate::{Engine, Routes, Topology};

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
    /// The routes between hosts have no credit loop, but those to switches would close one.
    #[error(
        "with the routes to switches, the tables of {0} would have a credit loop; \
         route with auto or updown"
    )]
    CreditLoop(Engine),
    /// The fabric is beyond InfiniBand's limits.
    #[error(
        "InfiniBand tables hold at most {MAX_UNICAST_LID} LIDs of switches and hosts, and ports up to 254"
    )]
    TooLarge,
    /// The output failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A LID, as a table's line names it.
struct Target<'a> {
    lid: u16,
    owner: Owner,
    comment: String,
    entries: &'a [Entry],
}

/// Writes a table for each switch, with routes to every LID of the hosts and to the other switches
/// too, which a subnet manager needs.
///
/// Where the topology has no LIDs, free ones are used: OpenSM goes by the GUID on each line. Where
/// it has no GUIDs they are made up, and the tables fit no real fabric.
///
/// # Errors
///
/// If `out` fails; or, before anything is written, if the routes need several lane classes, if the
/// routes to switches would close a credit loop, or if the fabric has more ports or LIDs than
/// InfiniBand allows. Routes from `minhop` or of one's own are written even with a loop.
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
    let lids = base_lids(topology).ok_or(LftError::TooLarge)?;
    let routes = routes.completed(topology).map_err(|_| LftError::TooLarge)?;
    if let Some(engine) = routes.engine().filter(|&engine| engine != Engine::MinHop)
        && routes.cycle_of(topology, Traffic::All).is_some()
    {
        return Err(LftError::CreditLoop(engine));
    }
    let targets = targets(topology, &routes, &lids);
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
            if let Some(PortId(port)) = routes.port_in(target.entries, switch, target.owner) {
                writeln!(out, "{:#06x} {port:03} # {}", target.lid, target.comment)?;
            }
        }
        writeln!(out, "{last_lid} lids dumped")?;
    }
    Ok(out.flush()?)
}

/// A base LID for each switch and then each host: its own, unless it has none or that is taken.
/// Each is a multiple of its owner's count of LIDs.
fn base_lids(topology: &Topology) -> Option<Vec<u16>> {
    let mut is_taken = vec![false; usize::from(MAX_UNICAST_LID) + 1];
    is_taken[0] = true;
    let mut take = |base: usize, owner| {
        let count = usize::from(lid_count(topology, owner));
        let block = is_taken.get_mut(base..base + count)?;
        (base.is_multiple_of(count) && !block.contains(&true)).then(|| block.fill(true))?;
        Some(base as u16)
    };
    let own = |owner: Owner| take(owner.address(topology).lid?.into(), owner);
    let own: Vec<_> = owners(topology).map(own).collect();
    let mut untried = [const { 1..=MAX_UNICAST_LID as usize }; MAX_LMC as usize + 1];
    let assign = |(owner, own): (Owner, Option<u16>)| {
        let untried = &mut untried[lid_count(topology, owner).ilog2() as usize];
        own.or_else(|| untried.find_map(|base| take(base, owner)))
    };
    owners(topology).zip(own).map(assign).collect()
}

/// Every LID, in order.
fn targets<'a>(topology: &Topology, routes: &'a Routes, base_lids: &[u16]) -> Vec<Target<'a>> {
    let lids = routes
        .lids()
        .filter(|(lid, _)| lid.offset < lid_count(topology, lid.owner));
    let mut targets: Vec<_> = lids
        .map(|(lid, entries)| {
            let node = topology.node(lid.owner.end(topology).node);
            let (kind, place) = match lid.owner {
                Owner::Switch(switch) => ("Switch", switch.index()),
                Owner::Host(host) => {
                    let is_router = node.role() == Role::Router;
                    let kind = if is_router {
                        "Router"
                    } else {
                        "Channel Adapter"
                    };
                    (kind, topology.switches().len() + host.index())
                }
            };
            let (guid, name) = (lid.owner.guid(topology), one_line(node.name()));
            Target {
                lid: base_lids[place] + lid.offset,
                owner: lid.owner,
                comment: format!("{kind} portguid {guid:#018x}: '{name}'"),
                entries,
            }
        })
        .collect();
    targets.sort_by_key(|target| target.lid);
    targets
}

/// A name cut to InfiniBand's 64 characters, so that it cannot break or overrun a line.
fn one_line(name: &str) -> String {
    name.chars()
        .filter(|&c| !is_unprintable(c))
        .take(64)
        .collect()
}
