//! Datagrams: passing them on, and answering the manager.

use core::ops::DerefMut;

use pioneer_protocol::datagram::{Message, Path};
use pioneer_protocol::management::{Identity, Name, PortReport, PortSet, Query, Release, Reply};
use pioneer_protocol::service::{BoardQuery, BoardReply};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Datagram, PortId};

use super::{Ports, Relay};
use crate::router::Slot;

/// Answers the queries that are for the board around a switch. `None` means that it cannot.
pub type Service<'a> = &'a mut dyn FnMut(&BoardQuery) -> Option<BoardReply>;

/// What a switch keeps for its manager.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Agent {
    name: Name,
    mark: u32,
    up: PortSet,
    watcher: Option<Watcher>,
}

/// The way to whoever asked to hear of link changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Watcher {
    port: PortId,
    path: Path,
    number: u32,
}

impl Agent {
    pub(super) fn new(name: Name) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

impl<S: DerefMut<Target = [Slot]>, M: DerefMut<Target = [u8]>> Relay<S, M> {
    /// A datagram has arrived on `port`.
    pub(crate) fn handle_datagram(
        &mut self,
        port: PortId,
        mut datagram: Datagram,
        board: Service<'_>,
        ports: &mut dyn Ports,
    ) {
        if let Some(next) = datagram.path.advance(port) {
            self.send_datagram(next, &datagram, ports);
        } else if let Message::Query(number, query) = datagram.message {
            if query == Query::Watch {
                let path = datagram.path.reversed();
                self.agent.watcher = Some(Watcher { port, path, number });
            }
            let reply = Message::Reply(number, self.answer(port, query, board, ports));
            self.send_datagram(port, &datagram.reply(reply), ports);
        } else {
            self.counters.datagrams_dropped += 1;
        }
    }

    fn answer(
        &mut self,
        arrival: PortId,
        query: Query,
        board: Service<'_>,
        ports: &mut dyn Ports,
    ) -> Reply {
        match query {
            Query::Identify | Query::Watch => {}
            Query::Mark(mark) => self.agent.mark = mark,
            Query::SetEpoch(epoch) => self.set_epoch(epoch, ports),
            Query::Counters => return Reply::Counters(*self.router.counters(), *self.counters),
            Query::Port(port) if port.0 < self.router.config().ports => {
                return Reply::Port(self.port_report(port, ports));
            }
            Query::Board(query) => return board(&query).map_or(Reply::Unsupported, Reply::Board),
            _ => return Reply::Unsupported,
        }
        Reply::Identity(Identity {
            role: Role::Switch,
            name: self.agent.name.clone(),
            firmware: Release::CURRENT,
            ports: self.router.config().ports,
            lanes: self.router.config().lanes,
            arrival,
            up: self.agent.up,
            epoch: self.router.epoch(),
            mark: self.agent.mark,
        })
    }

    fn port_report(&self, port: PortId, ports: &dyn Ports) -> PortReport {
        let status = self.router.port_status(port);
        let mut report = PortReport::default();
        (report.port, report.peer, report.lanes) = (port, status.peer, status.lanes);
        (report.incoming, report.outgoing) = (status.incoming, status.outgoing);
        report.waiting = status.waiting;
        ports.describe(&mut report);
        report
    }

    /// Tells the watcher, if the link of `port` is not as it was.
    pub(super) fn note_link(&mut self, port: PortId, ports: &mut dyn Ports) {
        match (
            self.agent.up.contains(port),
            self.router.port_status(port).peer,
        ) {
            (false, Some(_)) => self.agent.up.insert(port),
            (true, None) => self.agent.up.remove(port),
            _ => return,
        }
        if let Some(watcher) = &self.agent.watcher {
            let up = self.agent.up;
            let report = Datagram {
                path: watcher.path.clone(),
                message: Message::Reply(watcher.number, Reply::LinkChanged { port, up }),
            };
            self.send_datagram(watcher.port, &report, ports);
        }
    }

    fn send_datagram(&mut self, port: PortId, datagram: &Datagram, ports: &mut dyn Ports) {
        if self.agent.up.contains(port) && ports.send_datagram(port, datagram).is_ok() {
            self.counters.datagrams += 1;
        } else {
            self.counters.datagrams_dropped += 1;
        }
    }
}
