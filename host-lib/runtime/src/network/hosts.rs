//! What the hosts ask of the network: channels for direct pairs, and streams for framed ones.

use pioneer_nic::heap::{Channels, Port};
use pioneer_nic::{Notice, Step};
use pioneer_protocol::HostId;
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::Query;
use pioneer_protocol::token::ChannelId;

use super::agenda::Node;
use super::switches::note_state;
use super::{Event, Network};

/// Queries with lower numbers are the manager's own.
const FIRST_QUERY: u32 = 1 << 31;

/// The link side of one host's NIC.
pub(super) enum Nic {
    Crosspoint(Box<Channels>),
    Bytes(Box<Port>),
    /// It is on another machine.
    Remote,
}

impl Nic {
    pub(super) fn channels(&self) -> Option<&Channels> {
        match self {
            Self::Crosspoint(channels) => Some(channels),
            Self::Bytes(port) => Some(port.channels()),
            Self::Remote => None,
        }
    }
}

impl Network {
    /// Asks for a channel for a direct pair. The request stands until [`Event::Granted`].
    pub fn request_channel(&mut self, source: HostId, destination: HostId) {
        if self.is_direct(source, destination) {
            self.with_channels(source, |channels| channels.want(destination));
        }
    }

    /// A frame has gone on `channel`, so the channel may be taken back. One that has closed
    /// meanwhile is ignored.
    pub(crate) fn channel_used(&mut self, host: HostId, channel: ChannelId) {
        if self
            .nics
            .get(host.index())
            .and_then(Nic::channels)
            .is_some_and(|channels| channels.is_open(channel))
        {
            let now = self.now;
            self.first_frame_passed(host, channel);
            self.with_channels(host, |channels| channels.used(now, channel.lane));
        }
    }

    /// Cancels the open channel from `source` to `destination`, behind its last frame.
    pub fn close_channel(&mut self, source: HostId, destination: HostId) {
        self.with_channels(source, |channels| channels.close(destination));
    }

    /// How many bytes [`stream_write`](Self::stream_write) would take now.
    pub(crate) fn stream_room(&self, source: HostId, destination: HostId) -> usize {
        let is_framed =
            destination.index() < self.nics.len() && !self.is_direct(source, destination);
        self.port(source)
            .filter(|_| is_framed)
            .map_or(0, |port| port.room(destination))
    }

    /// Adds as much of `bytes` as fits to the stream of a framed pair, and says how much.
    pub fn stream_write(&mut self, source: HostId, destination: HostId, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.stream_room(source, destination));
        if count > 0 {
            let now = self.now;
            self.with_port(source, |port| {
                _ = port.write(now, destination, &bytes[..count])
            });
        }
        count
    }

    /// Whether all that `source` has written is at the NIC of `destination`.
    pub fn stream_is_idle(&self, source: HostId, destination: HostId) -> bool {
        self.port(source)
            .is_none_or(|port| port.is_idle(destination))
    }

    /// All that has reached `destination` from `source` and is not yet consumed.
    pub fn stream_peek(&self, destination: HostId, source: HostId) -> &[u8] {
        self.port(destination).map_or(&[], |port| port.peek(source))
    }

    /// Drops `count` bytes from the front of [`stream_peek`](Self::stream_peek), so that `source`
    /// may send more.
    pub fn stream_consume(&mut self, destination: HostId, source: HostId, count: usize) {
        self.with_port(destination, |port| port.consume(source, count));
    }

    /// Sends a management query from a host on a byte link, and gives the number that its
    /// [`Event::Reply`] will have. Either may be lost.
    pub(crate) fn query(&mut self, host: HostId, path: Path, query: Query) -> u32 {
        self.queries = self.queries.wrapping_add(1);
        let number = FIRST_QUERY | self.queries;
        self.with_port(host, |port| port.query(path, number, query));
        number
    }

    /// Whether the byte link of `host` is up.
    pub(crate) fn is_connected(&self, host: HostId) -> bool {
        self.port(host).is_some_and(|port| port.link().is_up())
    }

    pub(super) fn port(&self, host: HostId) -> Option<&Port> {
        match self.nics.get(host.index())? {
            Nic::Bytes(port) => Some(port),
            Nic::Crosspoint(_) | Nic::Remote => None,
        }
    }

    pub(super) fn with_port(&mut self, host: HostId, act: impl FnOnce(&mut Port)) {
        if let Some(Nic::Bytes(port)) = self.nics.get_mut(host.index()) {
            act(port);
            self.cabling.agenda.wake(Node::Host(host));
        }
    }

    pub(super) fn with_channels(&mut self, host: HostId, act: impl FnOnce(&mut Channels)) {
        match self.nics.get_mut(host.index()) {
            Some(Nic::Crosspoint(channels)) => act(channels),
            Some(Nic::Bytes(port)) => act(port.channels_mut()),
            Some(Nic::Remote) | None => return,
        }
        self.cabling.agenda.wake(Node::Host(host));
    }

    pub(super) fn set_host_carrier(&mut self, host: HostId, has_carrier: bool) {
        match &mut self.nics[host.index()] {
            Nic::Crosspoint(channels) => channels.reset(if has_carrier { self.lanes } else { 0 }),
            Nic::Bytes(port) if !has_carrier => port.carrier_lost(),
            Nic::Bytes(_) | Nic::Remote => {}
        }
    }

    pub(super) fn run_nic(&mut self, host: HostId) {
        let (now, link) = (self.now, self.cabling.leaving_host(host));
        let mut replies = Vec::new();
        let deadline = match &mut self.nics[host.index()] {
            Nic::Crosspoint(channels) => {
                channels.serve(now, &self.supervisor);
                while let Some(step) = channels.next_step() {
                    match step {
                        Step::Send(token) => self.cabling.send_token(link, token),
                        Step::Granted(peer, channel) => self.events.push_back(Event::Granted {
                            host,
                            peer,
                            channel,
                        }),
                        Step::AwaitFirstFrame(lane) => {
                            self.events.push_back(Event::AwaitFirstFrame { host, lane })
                        }
                        Step::Ended { .. } => {}
                    }
                }
                channels.next_timeout()
            }
            Nic::Bytes(port) => {
                self.cabling
                    .take_bytes(now, link.reverse(), &mut self.arrivals);
                port.receive(now, &self.arrivals, &mut |frame| {
                    self.capture
                        .iter_mut()
                        .for_each(|capture| capture.record(now, frame));
                });
                port.transmit(now, &self.supervisor, &mut |bytes| {
                    self.cabling.send_bytes(now, link, bytes)
                });
                note_state(
                    &mut self.cabling,
                    &mut self.supervisor,
                    link,
                    port.link().is_up(),
                );
                if port.channels().counters().frames > 0 {
                    self.schedule.start_clock();
                }
                while let Some(notice) = port.next_notice() {
                    self.events.push_back(match notice {
                        Notice::Granted(peer, channel) => Event::Granted {
                            host,
                            peer,
                            channel,
                        },
                        Notice::AwaitFirstFrame(lane) => Event::AwaitFirstFrame { host, lane },
                        Notice::Readable(peer) => Event::Readable { host, peer },
                        Notice::Writable(peer) => Event::Writable { host, peer },
                        Notice::Reply(number @ FIRST_QUERY.., reply) => Event::Reply {
                            host,
                            number,
                            reply: Box::new(reply),
                        },
                        Notice::Reply(number, reply) => {
                            replies.push((number, reply));
                            continue;
                        }
                    });
                }
                port.next_timeout()
            }
            Nic::Remote => None,
        };
        self.cabling.agenda.wake_at(Node::Host(host), deadline);
        for (number, reply) in replies {
            self.hear_from_board(number, reply);
        }
    }
}
