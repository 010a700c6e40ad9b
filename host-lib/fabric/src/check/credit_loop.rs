//! Spells out a credit loop: its links, and a pair of hosts for each wait in it.

use pioneer_protocol::HostId;
use serde::Serialize;

use super::{NamedPort, Names};
use crate::routing::dependencies::Lanes;
use crate::routing::fat_tree::FatTree;
use crate::routing::survey::Survey;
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
}

pub(super) fn find(names: &Names, routes: &Routes, survey: &Survey) -> Option<CreditLoop> {
    let cycle = survey.dependencies.cycle(&routes.graph, &routes.rule)?;
    let hop = |(&held, &awaited): (&Lanes, &Lanes)| {
        let (from, to) = names.link(routes.graph.links[held.link].start());
        let pair = pair_that_waits(names, routes, held, awaited);
        let (source, destination) = pair.expect("a route made this dependency");
        let (source, destination) = (names.host(source), names.host(destination));
        LoopHop {
            from,
            to,
            class: held.class,
            source,
            destination,
        }
    };
    let is_tree = FatTree::new(names.topology, &routes.graph, &[]).is_ok();
    Some(CreditLoop {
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
    })
}

fn pair_that_waits(
    names: &Names,
    routes: &Routes,
    held: Lanes,
    awaited: Lanes,
) -> Option<(HostId, HostId)> {
    let graph = &routes.graph;
    let turn_start = graph.links[held.link].from as usize;
    let makes_the_turn = |&destination: &HostId| {
        let links = routes
            .lanes(turn_start, destination)
            .map(|lanes| lanes.link);
        links.take(2).eq([held.link, awaited.link]) && routes.arrives(turn_start, destination)
    };
    names
        .topology
        .host_ids()
        .filter(makes_the_turn)
        .find_map(|destination| {
            // The nearest source makes the loop easiest to follow.
            let reach = |source| {
                routes
                    .lanes(source, destination)
                    .position(|lanes| lanes == held)
            };
            let (_, source) = graph
                .edge_switches()
                .filter_map(|s| Some((reach(s)?, s)))
                .min()?;
            Some((graph.hosts_on[source][0], destination))
        })
}
