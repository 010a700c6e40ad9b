//! The only I/O of a network: the streams of external boards, and cables to other machines.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use mio::{Events, Poll, Registry};
use pioneer_fabric::{CableId, SwitchId};
use pioneer_protocol::Instant;

use super::cabling::{LinkId, Medium};
use super::machines::{News, TcpCables};
use super::{Error, Event, Network};

pub(super) struct Outside {
    poll: Poll,
    ready: Events,
    /// Some stream became ready, and has not been served since.
    is_stirred: bool,
    pub(super) tcp: Option<TcpCables>,
}

impl Outside {
    pub(super) fn new() -> Result<Self, Error> {
        let poll = Poll::new()
            .map_err(|cause| Error::new(format!("cannot make an epoll descriptor: {cause}")))?;
        Ok(Self {
            poll,
            ready: Events::with_capacity(1024),
            is_stirred: true,
            tcp: None,
        })
    }

    pub(super) fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if self.is_stirred {
            Some(Instant::ZERO)
        } else {
            self.tcp.as_ref().map(TcpCables::next_deadline)
        }
    }

    fn wait(&mut self, timeout: Duration) {
        self.is_stirred |=
            self.poll.poll(&mut self.ready, Some(timeout)).is_err() || !self.ready.is_empty();
    }
}

impl Network {
    /// The one descriptor to poll for reading, if there are external boards or other machines.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.outside
            .as_ref()
            .map(|outside| outside.poll.registry().as_fd())
    }

    /// Sleeps for `timeout`, or until something comes from a board or another machine.
    pub(crate) fn wait(&mut self, timeout: Duration) {
        match &mut self.outside {
            Some(outside) => outside.wait(timeout),
            None => std::thread::sleep(timeout),
        }
    }

    pub(super) fn read_outside(&mut self) {
        let Some(outside) = &mut self.outside else {
            return;
        };
        outside.wait(Duration::ZERO);
        let is_stirred = std::mem::take(&mut outside.is_stirred);
        match &mut outside.tcp {
            Some(tcp) if is_stirred || tcp.next_deadline() <= self.now => {
                tcp.receive(self.now);
                self.take_news();
            }
            None if is_stirred => self
                .topology
                .switch_ids()
                .for_each(|switch| self.read_board(switch)),
            _ => {}
        }
    }

    pub(super) fn write_outside(&mut self) {
        let Some(Outside { tcp: Some(tcp), .. }) = &mut self.outside else {
            return;
        };
        if let Some(reports) = self.supervisor.take_news() {
            tcp.publish(reports);
        }
        tcp.flush();
    }

    /// Passes on what this machine's switches have sent to a switch on another.
    pub(super) fn send_to_machine(&mut self, switch: SwitchId) {
        let Some(Outside { tcp: Some(tcp), .. }) = &mut self.outside else {
            return;
        };
        for port in self.cabling.ports(switch) {
            let link = self.cabling.leaving(switch, port);
            let Some(link) = link.filter(|&link| self.cabling.link(link).medium == Medium::Tcp)
            else {
                continue;
            };
            self.cabling
                .take_bytes(self.now, link.reverse(), &mut self.arrivals);
            if !self.arrivals.is_empty() {
                tcp.send(link.cable(), &self.arrivals);
            }
        }
    }

    pub(super) fn allow_connection(&mut self, cable: CableId, is_allowed: bool) {
        let now = self.now;
        self.tcp()
            .into_iter()
            .for_each(|tcp| tcp.set_cut(now, cable, !is_allowed));
        self.take_news();
    }

    fn tcp(&mut self) -> Option<&mut TcpCables> {
        self.outside.as_mut()?.tcp.as_mut()
    }

    fn take_news(&mut self) {
        while let Some(news) = self.tcp().and_then(TcpCables::next_news) {
            match news {
                News::Connected(cable) => self.set_carrier(cable, true),
                News::Dropped(cable) => self.set_carrier(cable, false),
                News::Reports(reports) => self.supervisor.merge(&reports),
                News::Warning(warning) => self.events.push_back(Event::Warning(warning)),
                News::Bytes(cable, bytes) => {
                    let [one, other] = LinkId::both(cable);
                    let is_outgoing = self
                        .supervisor
                        .runs(self.switch_at(self.cabling.link(one).from));
                    self.cabling.send_bytes(
                        self.now,
                        if is_outgoing { other } else { one },
                        &bytes,
                    );
                }
            }
        }
    }
}

/// Moves as much of `pending` to `stream` as it takes without blocking.
pub(super) fn write_some(stream: &mut impl Write, pending: &mut Vec<u8>) -> io::Result<()> {
    while !pending.is_empty() {
        match stream.write(pending) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => _ = pending.drain(..count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) fn random_seed() -> Result<u64, Error> {
    getrandom::u64()
        .map_err(|cause| Error::new(format!("the system gives no random numbers: {cause}")))
}
