//! A NIC on a byte link: it cuts each peer's stream into frames, and joins them up again.

use core::ops::DerefMut;
use core::time::Duration;

use pioneer_protocol::datagram::{Message, Path};
use pioneer_protocol::frame::Header;
use pioneer_protocol::link::{self, Event, Link};
use pioneer_protocol::management::{Identity, Name, Query, Release, Reply};
use pioneer_protocol::token::{ChannelId, Role};
use pioneer_protocol::{Datagram, Frame, HostId, Instant, LaneId, PortId, Token};

use crate::peers::PeerMap;
use crate::storage::{Full, Queue, Storage};
use crate::stream::{Progress, Receiver, Sender};
use crate::{Channels, Routing, Step};

/// What a [`Port`] tells its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A channel from this peer has reached the NIC.
    Incoming(HostId),
    /// As [`Step::Granted`], for a peer that has no stream.
    Granted(HostId, ChannelId),
    /// As [`Step::AwaitFirstFrame`].
    AwaitFirstFrame(LaneId),
    /// More has arrived from this peer.
    Readable(HostId),
    /// This peer has acknowledged more.
    Writable(HostId),
    /// The answer to the query of this number.
    Reply(u32, Reply),
}

/// The link side of a NIC on a byte link. After any call, call [`transmit`](Self::transmit).
///
/// Whatever is written for a peer reaches it once and in order, however many channels that takes.
/// `M` is the link's memory, as for [`Link`].
#[derive(Debug)]
pub struct Port<S: Storage, M> {
    host: HostId,
    name: Name,
    lanes: u8,
    link: Link<M>,
    channels: Channels<S>,
    senders: PeerMap<S, Sender<S>>,
    /// The peers whose senders are not idle, in the order in which they take turns.
    busy: S::PeerQueue,
    receivers: PeerMap<S, Receiver<S>>,
    /// Each of these peers has a receiver, so they all fit.
    acks_due: PeerMap<S, ()>,
    notices: S::Events<Notice>,
}

impl<S: Storage, M: DerefMut<Target = [u8]>> Port<S, M> {
    /// The port of `host`. `link`, `seed` and `memory` are as for [`Link::new`], and `hold` as for
    /// [`Channels::new`]. The link offers no more than [`Storage::LANES`].
    ///
    /// # Panics
    ///
    /// As [`Link::new`] does.
    pub fn with_memory(
        host: HostId,
        name: Name,
        mut link: link::Config,
        seed: u32,
        hold: Duration,
        memory: M,
    ) -> Self {
        link.lanes = link.lanes.min(S::LANES);
        Self {
            host,
            name,
            lanes: link.lanes,
            link: Link::new(link, memory, seed),
            channels: Channels::new(host, hold),
            senders: PeerMap::new(),
            busy: Default::default(),
            receivers: PeerMap::new(),
            acks_due: PeerMap::new(),
            notices: Default::default(),
        }
    }

    /// Its link, for the state and the counters.
    pub fn link(&self) -> &Link<M> {
        &self.link
    }

    /// Its channels.
    pub fn channels(&self) -> &Channels<S> {
        &self.channels
    }

    /// Its channels, for the epoch and for peers whose data goes by a crosspoint.
    pub fn channels_mut(&mut self) -> &mut Channels<S> {
        &mut self.channels
    }

    /// The next thing that the owner should know. A port whose notices are full holds back tokens
    /// until they are taken and [`transmit`](Self::transmit) is called again.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// How many bytes [`write`](Self::write) would take now: none for a new peer, if the table of
    /// peers is full.
    pub fn room(&self, peer: HostId) -> usize {
        let when_new = if self.senders.is_full() { 0 } else { S::WINDOW };
        self.senders.get(peer).map_or(when_new, Sender::room)
    }

    /// Adds to the stream for `peer` as much of `bytes` as fits, and says how much.
    pub fn write(&mut self, now: Instant, peer: HostId, bytes: &[u8]) -> usize {
        let Ok(sender) = self.senders.get_or_default(peer) else {
            return 0;
        };
        if sender.is_idle() && !bytes.is_empty() {
            self.busy.push_back(peer);
        }
        sender.write(now, bytes)
    }

    /// Whether `peer` has acknowledged all that was written for it.
    pub fn is_idle(&self, peer: HostId) -> bool {
        self.senders.get(peer).is_none_or(Sender::is_idle)
    }

    /// All that has arrived from `peer` and is not yet consumed.
    pub fn peek(&self, peer: HostId) -> &[u8] {
        self.receivers.get(peer).map_or(&[], Receiver::peek)
    }

    /// Drops `count` bytes from the front of [`peek`](Self::peek), which gives `peer` credit.
    pub fn consume(&mut self, peer: HostId, count: usize) {
        if self
            .receivers
            .get_mut(peer)
            .is_some_and(|receiver| receiver.consume(count))
        {
            self.owe_ack(peer);
        }
    }

    /// Sends a management query to the end of `path`. It may be lost, as may its answer.
    pub fn query(&mut self, path: Path, number: u32, query: Query) {
        let _ = self.link.send_datagram(&Datagram {
            path,
            message: Message::Query(number, query),
        });
    }

    /// The cable is gone, so the link goes down without a time-out.
    pub fn carrier_lost(&mut self) {
        self.link.restart();
        self.channels.reset(0);
    }

    /// Takes the cable's bytes off the front of `bytes`. `tap` sees every frame among them, before it
    /// is checked.
    ///
    /// # Errors
    ///
    /// If too many steps or notices wait. Call [`transmit`](Self::transmit), take the notices, and
    /// offer what is left of `bytes` again.
    pub fn try_receive(
        &mut self,
        now: Instant,
        bytes: &mut &[u8],
        tap: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Full> {
        while !bytes.is_empty() {
            // The next packet may be a token, or give one notice.
            if !self.channels.can_take_token() || self.notices.room() == 0 {
                return Err(Full);
            }
            let mut sound = None;
            match self.link.receive_checked(now, bytes, &mut sound) {
                None => {}
                Some(Event::Up(terms)) => self.channels.reset(terms.lanes),
                Some(Event::Down) => self.channels.reset(0),
                Some(Event::Token(token)) => {
                    self.channels.try_handle_token(now, &token)?;
                    if let Token::Pioneer(_, request) = token {
                        self.notify(Notice::Incoming(request.source));
                    }
                }
                Some(Event::Datagram(datagram)) => self.handle_datagram(now, &datagram),
                Some(Event::Frame(lane, frame)) => {
                    tap(frame);
                    if let Some(frame) = sound.or_else(|| Frame::parse(frame).ok())
                        && let header = frame.header()
                        && header.destination == self.host
                        && self.channels.source_on(lane) == Some(header.source)
                        && let Ok(receiver) = self.receivers.get_or_default(header.source)
                    {
                        if receiver.accept(header.offset, frame.payload()) {
                            self.notify(Notice::Readable(header.source));
                        }
                        self.owe_ack(header.source);
                    } else {
                        self.channels.counters.rejected_frames += 1;
                    }
                    self.link.free_buffer(lane);
                }
            }
        }
        Ok(())
    }

    /// Does all that is due, and hands `wire` the bytes for the cable.
    pub fn transmit(&mut self, now: Instant, routing: &dyn Routing, wire: &mut dyn FnMut(&[u8])) {
        self.fill_link(now, routing);
        self.drain_link(now, wire);
    }

    /// The first half of [`transmit`](Self::transmit): does all that is due.
    pub(crate) fn fill_link(&mut self, now: Instant, routing: &dyn Routing) {
        if self.link.handle_timeout(now).is_some() {
            self.channels.reset(0);
        }
        self.take_steps();
        self.send_acks(routing);
        self.send_probes(now, routing);
        // Frames go first, so that a new channel carries a burst before it can be evicted.
        self.send_frames(now);
        loop {
            self.want_channels();
            self.channels.serve(now, routing);
            if !self.take_steps() {
                break;
            }
        }
    }

    /// The second half: hands `wire` the bytes for the cable.
    pub(crate) fn drain_link(&mut self, now: Instant, wire: &mut dyn FnMut(&[u8])) {
        while let bytes @ [_, ..] = self.link.output(now) {
            wire(bytes);
            let count = bytes.len();
            self.link.consume_output(count);
        }
    }

    /// When [`transmit`](Self::transmit) next has work of its own.
    pub fn next_timeout(&self) -> Option<Instant> {
        let probes = self
            .busy
            .iter()
            .filter_map(|&peer| self.senders.get(peer)?.probe_at());
        probes
            .chain(self.link.next_timeout())
            .chain(self.channels.next_timeout())
            .min()
    }

    fn handle_datagram(&mut self, now: Instant, datagram: &Datagram) {
        match datagram.message {
            _ if !datagram.path.has_arrived() => {}
            Message::Ack {
                source,
                destination,
                received,
                limit,
            } if destination == self.host => {
                let Some(sender) = self.senders.get_mut(source) else {
                    return;
                };
                if sender.acknowledge(now, Progress { received, limit }) {
                    if sender.is_idle() {
                        self.busy.retain(|&peer| peer != source);
                    }
                    self.notify(Notice::Writable(source));
                }
            }
            Message::Probe {
                source,
                destination,
            } if destination == self.host => {
                self.owe_ack(source);
            }
            Message::Query(number, query) => {
                let _ = self
                    .link
                    .send_datagram(&datagram.reply(Message::Reply(number, self.answer(query))));
            }
            Message::Reply(number, ref reply) => self.notify(Notice::Reply(number, reply.clone())),
            _ => {}
        }
    }

    fn answer(&self, query: Query) -> Reply {
        if query != Query::Identify {
            return Reply::Unsupported;
        }
        Reply::Identity(Identity {
            role: Role::Nic,
            name: self.name.clone(),
            firmware: Release::CURRENT,
            ports: 1,
            lanes: self.lanes,
            arrival: PortId(0),
            up: [PortId(0)].into_iter().collect(),
            epoch: self.channels.epoch,
            mark: 0,
        })
    }

    /// Says whether any channel ended, whose peer may need another.
    fn take_steps(&mut self) -> bool {
        let mut any_ended = false;
        while self.notices.room() > 0
            && let Some(step) = self.channels.next_step()
        {
            match step {
                Step::Send(token) => self.link.send_token(&token),
                Step::AwaitFirstFrame(lane) => self.notify(Notice::AwaitFirstFrame(lane)),
                Step::Granted(peer, channel) => match self.senders.get(peer) {
                    None => self.notify(Notice::Granted(peer, channel)),
                    // An ack made it needless, and unused it would block others for the hold time.
                    Some(sender) if !sender.has_frame() => self.channels.close(peer),
                    Some(_) => {}
                },
                Step::Ended { peer, is_clean } => {
                    any_ended = true;
                    if let Some(sender) = self.senders.get_mut(peer) {
                        sender.start_over(is_clean);
                    }
                }
            }
        }
        any_ended
    }

    fn want_channels(&mut self) {
        for &peer in self.busy.iter() {
            if self.senders.get(peer).is_some_and(Sender::needs_channel)
                && self.channels.open_to(peer).is_none()
            {
                // A peer that finds the table full is asked for again by the next `transmit`.
                let _ = self.channels.try_want(peer);
            }
        }
    }

    /// Gives each peer a frame in turn, until none has both a frame and credit.
    fn send_frames(&mut self, now: Instant) {
        let mut untried = self.busy.count();
        while untried > 0
            && let Some(peer) = self.busy.pop_front()
        {
            self.busy.push_back(peer);
            untried = if self.send_frame(now, peer).is_some() {
                self.busy.count()
            } else {
                untried - 1
            };
        }
        self.take_steps();
    }

    fn send_frame(&mut self, now: Instant, peer: HostId) -> Option<()> {
        let (lane, is_first) = self
            .channels
            .open_to(peer)
            .filter(|&(lane, _)| self.link.can_send_frame(lane))?;
        let sender = self
            .senders
            .get_mut(peer)
            .filter(|sender| sender.has_frame())?;
        let segment = sender.next_segment(now, self.link.terms()?.payload.into());
        let header = Header {
            source: self.host,
            destination: peer,
            offset: segment.offset,
            is_first,
        };
        self.link.write_frame(lane, header, segment.bytes).ok()?;
        self.channels.counters.frames += 1;
        self.channels.counters.retransmits += u64::from(segment.is_resent);
        self.channels.used(now, lane);
        Some(())
    }

    /// A peer for whom there is no room gets no ack, so it keeps its bytes.
    fn owe_ack(&mut self, peer: HostId) {
        if self.receivers.get_or_default(peer).is_ok() {
            let _ = self.acks_due.get_or_default(peer);
        }
    }

    /// An ack that finds the link full stays due. One with no route is left for a probe to ask for.
    fn send_acks(&mut self, routing: &dyn Routing) {
        self.acks_due.retain(|peer| {
            let (Some(path), Some(receiver)) =
                (path(routing, self.host, peer), self.receivers.get_mut(peer))
            else {
                return false;
            };
            let Progress { received, limit } = receiver.report();
            let message = Message::Ack {
                source: self.host,
                destination: peer,
                received,
                limit,
            };
            self.link
                .send_datagram(&Datagram { path, message })
                .is_err()
        });
    }

    fn send_probes(&mut self, now: Instant, routing: &dyn Routing) {
        for &peer in self.busy.iter() {
            if self
                .senders
                .get_mut(peer)
                .is_some_and(|sender| sender.take_probe(now))
                && let Some(path) = path(routing, self.host, peer)
            {
                let message = Message::Probe {
                    source: self.host,
                    destination: peer,
                };
                let _ = self.link.send_datagram(&Datagram { path, message });
            }
        }
    }

    /// The caller has checked that there is room for a notice.
    fn notify(&mut self, notice: Notice) {
        if self.notices.iter().next_back() != Some(&notice) {
            self.notices.push_back(notice);
        }
    }
}

fn path(routing: &dyn Routing, source: HostId, destination: HostId) -> Option<Path> {
    Some(Path::from(&routing.request(source, destination)?.route))
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use pioneer_protocol::Token;
    use pioneer_protocol::token::Request;

    use super::*;
    use crate::heap::Port;

    const NOW: Instant = Instant::ZERO;

    struct NoRoutes;

    impl Routing for NoRoutes {
        fn request(&self, _: HostId, _: HostId) -> Option<Request> {
            None
        }
    }

    fn exchange(switch: &mut Link<Vec<u8>>, port: &mut Port) {
        while let bytes @ [_, ..] = switch.output(NOW) {
            port.receive(NOW, bytes, &mut |_| {});
            switch.consume_output(usize::MAX);
        }
        port.transmit(NOW, &NoRoutes, &mut |mut bytes| {
            while !bytes.is_empty() {
                switch.receive(NOW, &mut bytes);
            }
        });
    }

    #[test]
    fn only_a_sound_frame_with_its_channels_addresses_is_taken() {
        let (us, peer, stranger) = (HostId(0), HostId(1), HostId(2));
        let [ours, theirs] = [Role::Nic, Role::Switch].map(|role| link::Config::new(role, 2, 256));
        let mut port = Port::new(us, Name::default(), ours, 1, Duration::ZERO);
        let mut switch = Link::new(theirs, vec![0; theirs.memory()], 2);
        (0..2).for_each(|_| exchange(&mut switch, &mut port));
        let request = Request {
            source: peer,
            destination: us,
            ..Request::default()
        };
        switch.send_token(&Token::Pioneer(ChannelId::default(), request));

        for (lane, source, destination, damage, payload) in [
            (0, stranger, us, 0, &b"from another host"[..]),
            (0, peer, stranger, 0, b"for another host"),
            (1, peer, us, 0, b"on no channel"),
            (0, peer, us, 1, b"damaged"),
            (0, peer, us, 0, b"sound"),
        ] {
            let header = Header {
                source,
                destination,
                ..Header::default()
            };
            let mut frame = vec![0; Frame::len_for(payload.len())];
            Frame::write(&mut frame, header, payload).unwrap();
            let last_payload_word = frame.len() - 12;
            frame[last_payload_word] ^= damage;
            switch.send_frame(LaneId(lane), &frame).unwrap();
            exchange(&mut switch, &mut port);
        }
        assert_eq!(port.channels().counters().rejected_frames, 4);
        assert_eq!(port.peek(peer), b"sound");
        assert_eq!(port.peek(stranger), b"");
    }
}
