//! Spells out a credit loop: its links, and a pair of hosts for each wait in it.

use pioneer_topology::files::Owner;
use serde::Serialize;

use crate::names::{NamedPort, Names};
use crate::routing::dependencies::Lanes;
use crate::routing::fat_tree::FatTree;
use crate::routing::lids::{Lid, Traffic};
use crate::routing::table::Entry;
use crate::{Engine, Routes};

/// A cycle of links, each awaited by a route that holds the one before.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CreditLoop {
    /// The links, in order. The last leads to the first.
    pub hops: Vec<LoopHop>,
    /// An engine that routes this fabric with no loop, even with one lane.
    pub avoided_by: Engine,
}

/// One link of a [`CreditLoop`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoopHop {
    /// Where the link starts.
    pub from: NamedPort,
    /// Where it ends.
    pub to: NamedPort,
    /// The lane class.
    pub class: u8,
    /// The sender of a pair whose route holds this link while it waits for the next.
    pub source: NamedPort,
    /// That pair's receiver.
    pub destination: NamedPort,
    /// Which of the receiver's LIDs it is, counted from its base LID.
    pub lid_offset: u16,
}

pub(super) fn describe(
    names: &Names,
    routes: &Routes,
    traffic: Traffic,
    cycle: &[Lanes],
) -> CreditLoop {
    let hop = |(&held, &awaited): (&Lanes, &Lanes)| {
        let (from, to) = names.link(routes.graph.links[held.link].start());
        let pair = pair_that_waits(names, routes, traffic, held, awaited);
        let (source, lid) = pair.expect("a route made this dependency");
        let (source, destination) = (names.owner(source), names.owner(lid.owner));
        LoopHop {
            from,
            to,
            class: held.class,
            source,
            destination,
            lid_offset: lid.offset,
        }
    };
    let is_tree = FatTree::new(names.topology, &routes.graph, &[]).is_ok();
    CreditLoop {
        hops: cycle
            .iter()
            .zip(cycle.iter().cycle().skip(1))
            .map(hop)
            .collect(),
        avoided_by: if is_tree {
            Engine::FatTree
        } else {
            Engine::UpDown
        },
    }
}

fn pair_that_waits(
    names: &Names,
    routes: &Routes,
    traffic: Traffic,
    held: Lanes,
    awaited: Lanes,
) -> Option<(Owner, Lid)> {
    let turn_start = routes.graph.links[held.link].from as usize;
    let makes_the_turn = |&(lid, entries): &(Lid, &[Entry])| {
        let links = routes.lanes(turn_start, entries).map(|lanes| lanes.link);
        traffic.has(names.topology, lid.owner)
            && links.take(2).eq([held.link, awaited.link])
            && routes.arrives(turn_start, entries)
    };
    routes
        .lids()
        .filter(makes_the_turn)
        .find_map(|(lid, entries)| {
            // The nearest source makes the loop easiest to follow.
            let reach = |(switch, sender)| {
                Some((
                    routes
                        .lanes(switch, entries)
                        .position(|lanes| lanes == held)?,
                    sender,
                ))
            };
            let (_, source) = routes
                .senders(names.topology, traffic)
                .filter_map(reach)
                .min()?;
            Some((source, lid))
        })
}
