//! Polls switches on boards, emulated or real. The manager knows them only by management frames.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use pioneer_net::nodes::SwitchNode;
use pioneer_net::{Attachment, NodeRef};
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Identity, Name, PortReport, Query, Reply};
use pioneer_protocol::{HostId, PortId};

use super::error::Alert;
use super::nodes::Nodes;
use crate::SwitchId;

/// How often a board is asked for its links. Each time costs about a hundred bytes.
pub(super) const POLL_PERIOD: Duration = Duration::from_millis(400);

/// What the manager remembers of one board.
#[derive(Default)]
pub(super) struct BoardPoller {
    polls: usize,
    /// The ports whose links have ever been up. Any other is still starting.
    were_up: BTreeSet<PortId>,
    has_failed: bool,
}

/// The board that a poll's reply is about. Its number also holds the port at which the query should
/// have arrived.
pub(super) fn polled_switch(number: u32) -> SwitchId {
    SwitchId(number >> u8::BITS)
}

impl BoardPoller {
    /// Tells the board the epoch, which it answers with its links, and asks for some of its counts.
    pub(super) fn poll(&mut self, nodes: &mut Nodes, switch: SwitchId) -> Option<Alert> {
        let meets_other_version = (nodes.topology.hosts_on(switch))
            .filter_map(|host| nodes.port(host))
            .any(|port| !port.link().is_up() && port.link().counters().wrong_version > 0);
        if meets_other_version {
            let board = nodes.topology.describe(switch);
            return self.fail(format!(
                "board {board} speaks another protocol version: flash it again"
            ));
        }
        self.polls += 1;
        let (host, path, arrival) = path_to(nodes, switch)?;
        let number = switch.0 << u8::BITS | u32::from(arrival.0);
        let ports = nodes.net.links.leaving(NodeRef::Switch(switch));
        let counts = ports.map(|(port, _)| Query::Port(port));
        let counts: Vec<_> = counts.chain([Query::Counters]).collect();
        let epoch = Query::SetEpoch(nodes.control.epoch());
        for query in [epoch, counts[self.polls % counts.len()]] {
            nodes.with_port(host, |port| port.query(path.clone(), number, query));
        }
        None
    }

    /// Takes in the reply to a poll.
    pub(super) fn hear(&mut self, nodes: &mut Nodes, number: u32, reply: Reply) -> Option<Alert> {
        let (switch, arrival) = (polled_switch(number), PortId(number as u8));
        if let Reply::Identity(identity) = &reply {
            return self.hear_identity(nodes, switch, arrival, identity);
        }
        let cause = nodes.with_switch(switch, |node, _, _| match (node, reply) {
            (SwitchNode::External(board), Reply::Counters(counters, _)) => {
                board.counters = counters;
                None
            }
            (SwitchNode::External(board), Reply::Port(report)) => {
                board.ports.insert(report.port, report);
                unequal_payloads(board.ports.values())
            }
            _ => None,
        })?;
        self.fail(format!("board {} {cause}", nodes.topology.describe(switch)))
    }

    fn hear_identity(
        &mut self,
        nodes: &mut Nodes,
        switch: SwitchId,
        arrival: PortId,
        identity: &Identity,
    ) -> Option<Alert> {
        let name = nodes.topology.node(switch).name();
        if let Some(message) = misfit(identity, name, arrival, nodes.lanes) {
            return self.fail(message);
        }
        nodes.control.rise_above(identity.epoch);
        for (port, link) in nodes.net.links.leaving(NodeRef::Switch(switch)) {
            let is_up = identity.up.contains(port);
            self.were_up.extend(is_up.then_some(port));
            // A NIC reports its own cable.
            let is_trunk = matches!(nodes.net.links.to(link), Attachment::Switch(..));
            if is_trunk && self.were_up.contains(&port) {
                nodes.control.observe(link.cable(), is_up);
            }
        }
        None
    }

    /// Only a board's first failure is reported.
    fn fail(&mut self, message: String) -> Option<Alert> {
        (!std::mem::replace(&mut self.has_failed, true)).then_some(Alert::Failed(message))
    }
}

/// The nearest NIC to `target` over cables that are up, its path, and the port where that ends.
fn path_to(nodes: &Nodes, target: SwitchId) -> Option<(HostId, Path, PortId)> {
    let mut seen = BTreeSet::from([target]);
    let mut frontier = VecDeque::from([(target, Vec::new(), None)]);
    while let Some((switch, path, arrival)) = frontier.pop_front() {
        let links = nodes.net.links.leaving(NodeRef::Switch(switch));
        for (port, link) in links.filter(|(_, link)| nodes.control.is_up(link.cable())) {
            let arrival = arrival.unwrap_or(port);
            match nodes.net.links.to(link) {
                Attachment::Host(host) => return Some((host, Path::new(path).ok()?, arrival)),
                Attachment::Switch(next, exit) if seen.insert(next) => {
                    frontier.push_back((next, [&[exit], &path[..]].concat(), Some(arrival)));
                }
                Attachment::Switch(..) | Attachment::Unused => {}
            }
        }
    }
    None
}

/// Why the board that answered cannot serve where the topology has `port` of the switch `name`.
fn misfit(found: &Identity, name: &str, port: PortId, lanes: u8) -> Option<String> {
    // A board holds only as much of a long name as fits.
    if found.name != Name::new(name) || found.arrival != port {
        return Some(format!(
            "the cable for port {port} of \"{name}\" leads to port {} of \"{}\": compare the \
             topology with `pioneer fabric discover`",
            found.arrival, found.name
        ));
    }
    let has = found.lanes;
    (has < lanes)
        .then(|| format!("board \"{name}\" has {has} lanes, not {lanes}: use --lanes {has}"))
}

/// A NIC sizes its frames for its own link, so a board would drop those too long for the next.
fn unequal_payloads<'a>(ports: impl Iterator<Item = &'a PortReport>) -> Option<String> {
    let mut up = ports.filter(|report| report.payload > 0);
    let first = up.next()?;
    let other = up.find(|report| report.payload != first.payload)?;
    Some(format!(
        "carries {} bytes a frame on port {} but {} on port {}: build every board with the same \
         PAYLOAD",
        first.payload, first.port, other.payload, other.port
    ))
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::Epoch;
    use pioneer_protocol::management::{Name, PortSet, Release};
    use pioneer_protocol::token::Role;

    use super::*;

    #[test]
    fn a_board_between_links_of_different_payloads_is_named() {
        let complaint = |payloads: &[u16]| {
            let mut reports = vec![PortReport::default(); payloads.len()];
            for (port, (report, &payload)) in (0..).zip(reports.iter_mut().zip(payloads)) {
                (report.port, report.payload) = (PortId(port), payload);
            }
            unequal_payloads(reports.iter())
        };
        assert_eq!(complaint(&[0, 512, 0, 512]), None);
        let cause = complaint(&[0, 512, 512, 256]).unwrap();
        assert!(cause.starts_with("carries 512 bytes a frame on port 1 but 256 on port 3"));
    }

    #[test]
    fn a_board_in_the_wrong_place_or_with_too_few_lanes_is_named() {
        let found = Identity {
            role: Role::Switch,
            name: Name::new("s1"),
            firmware: Release::CURRENT,
            ports: 6,
            lanes: 2,
            arrival: PortId(3),
            up: PortSet::default(),
            epoch: Epoch(0),
            mark: 0,
        };
        let complaint = |name, port, lanes| misfit(&found, name, PortId(port), lanes);
        assert_eq!(complaint("s1", 3, 2), None);
        assert!(
            complaint("s2", 3, 2)
                .unwrap()
                .contains("\"s2\" leads to port 3 of \"s1\"")
        );
        assert!(
            complaint("s1", 4, 2)
                .unwrap()
                .contains("port 4 of \"s1\" leads to port 3")
        );
        assert!(complaint("s1", 3, 4).unwrap().ends_with("use --lanes 2"));

        let long = "MF0;a-switch-with-a-long-name:MQM8700/U1";
        let name = Name::new(long);
        assert_eq!(
            misfit(&Identity { name, ..found }, long, PortId(3), 2),
            None
        );
    }
}
