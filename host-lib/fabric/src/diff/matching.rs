//! Finds each node of one topology in another.

use std::collections::HashMap;
use std::hash::Hash;

use pioneer_protocol::PortId;

use crate::{End, Node, NodeId, Topology};

/// The nodes of an old and a new topology that are the same, or stand in each other's place.
pub(super) struct Matching<'a> {
    sides: [&'a Topology; 2],
    /// From each side to the other.
    partners: [HashMap<NodeId, NodeId>; 2],
}

impl<'a> Matching<'a> {
    /// Matches by GUID, then by name, then by the name that a plan would use, and last, among
    /// nodes of one name, by where they are cabled.
    pub(super) fn new(old: &'a Topology, new: &'a Topology) -> Self {
        let mut matching = Self {
            sides: [old, new],
            partners: Default::default(),
        };
        matching.match_by(|_, node| guids(node).collect());
        matching.match_by(|_, node| vec![node.name()]);
        matching.match_by(|id, node| vec![plain_name(id, node)]);
        matching.match_by_place();
        matching
    }

    /// The node on the other side. The old side is 0.
    pub(super) fn partner(&self, side: usize, node: NodeId) -> Option<NodeId> {
        self.partners[side].get(&node).copied()
    }

    /// Where a port of the old topology is in the new.
    pub(super) fn carried_over(&self, end: End) -> Option<End> {
        let node = self.partner(0, end.node)?;
        // A plan may give an adapter no port, which reads as port 0.
        let port = match (
            node,
            self.sides[0].node(end.node).ports(),
            self.sides[1].node(node).ports(),
        ) {
            (NodeId::Adapter(_), [old], [new]) if [old.number, new.number].contains(&PortId(0)) => {
                new.number
            }
            _ => end.port,
        };
        Some(End::new(node, port))
    }

    /// Pairs the unmatched nodes that alone on their sides have some key.
    fn match_by<K: Hash + Eq>(&mut self, keys: impl Fn(NodeId, &'a Node) -> Vec<K>) {
        let keyed = |side: usize| {
            let topology = self.sides[side];
            let unmatched = topology
                .node_ids()
                .filter(|&id| self.partner(side, id).is_none());
            let keyed = unmatched.flat_map(|id| {
                keys(id, topology.node(id))
                    .into_iter()
                    .map(move |key| (key, id))
            });
            keyed
                .map(|(key, id)| ((is_switch(id), key), id))
                .collect::<Vec<_>>()
        };
        let (old, new) = (keyed(0), keyed(1));
        let [only_old, only_new] = [&old, &new].map(|keyed| {
            let mut only = HashMap::new();
            for (key, id) in keyed {
                let known = only.entry(key).or_insert(Some(*id));
                *known = known.filter(|known| known == id);
            }
            only
        });
        for (key, _) in &old {
            if let (Some(old), Some(&Some(new))) = (only_old[key], only_new.get(key)) {
                self.pair(old, new);
            }
        }
    }

    fn match_by_place(&mut self) {
        let [old, new] = self.sides;
        let mut to_visit: Vec<_> = old
            .node_ids()
            .filter(|&id| self.partner(0, id).is_some())
            .collect();
        while let Some(node) = to_visit.pop() {
            for near in old
                .node(node)
                .cables()
                .map(|(port, _)| End::new(node, port))
            {
                let there = self.carried_over(near).and_then(|near| new.peer(near));
                if let Some((was, is)) = old
                    .peer(near)
                    .zip(there)
                    .map(|(was, is)| (was.node, is.node))
                    && is_switch(was) == is_switch(is)
                    && plain_name(was, old.node(was)) == plain_name(is, new.node(is))
                    && self.pair(was, is)
                {
                    to_visit.push(was);
                }
            }
        }
    }

    /// Says whether both were still free.
    fn pair(&mut self, old: NodeId, new: NodeId) -> bool {
        let are_free = self.partner(0, old).or(self.partner(1, new)).is_none();
        if are_free {
            self.partners[0].insert(old, new);
            self.partners[1].insert(new, old);
        }
        are_free
    }
}

/// A node's own GUID and those of its ports. Formats differ in which they give.
pub(super) fn guids(node: &Node) -> impl Iterator<Item = u64> {
    node.guid()
        .into_iter()
        .chain(node.ports().iter().filter_map(|port| port.address.guid))
}

fn is_switch(node: NodeId) -> bool {
    matches!(node, NodeId::Switch(_))
}

/// A switch's short name or an adapter's first word, without the `#2` that our format adds.
fn plain_name(id: NodeId, node: &Node) -> String {
    let name = match id {
        NodeId::Switch(_) => node.short_name(),
        NodeId::Adapter(_) => node.name().split(' ').next().unwrap_or_default().to_owned(),
    };
    match name.rsplit_once('#') {
        Some((stem, copy)) if copy.parse::<u32>().is_ok() => stem.to_owned(),
        _ => name,
    }
}
