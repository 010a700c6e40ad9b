//! The state that sending and receiving share, and what the NIC's events do to it.

use std::collections::VecDeque;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{INLINE_BYTES, MESSAGE_BYTES};

use super::matching::Matcher;
use super::packet::{Control, Packet};
use super::push::Landings;
use super::receipt::Receipts;
use super::receive::{Filling, PendingTransfer};
use super::send::{Offers, Queued};
use super::{Completion, Envelope, Status};
use crate::Failure;
use crate::driver::{Driver, NicEvent, Source};

/// The most eager payload that an endpoint holds unreceived, shared evenly among its senders.
const UNEXPECTED_BYTES: usize = 64 << 20;
/// The most that any one sender gets of it.
const LARGEST_ALLOWANCE: usize = 4 << 20;

/// How much of its sender's allowance an eager payload uses. An inline one uses none.
#[inline]
pub(super) fn charge(length: usize) -> usize {
    if length <= INLINE_BYTES { 0 } else { length }
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) lost: Option<Failure>,
    /// It is not lost, and the endpoint is not traced.
    pub(super) takes_fast_path: bool,
    /// The longest message that goes whole, and the longest that is pushed.
    pub(super) eager_limit: usize,
    pub(super) push_limit: usize,
    /// How many offers wait for the peer. Their transfers come in the order of its answers, so
    /// nothing is pushed meanwhile.
    pub(super) open_offers: usize,
    /// How many more steps a pushed payload waits in the NIC for its receive to be posted.
    pub(super) landing_delay: u8,
    /// How many more eager bytes the peer will hold for us.
    pub(super) allowance: usize,
    /// How many of the peer's eager bytes have been received and not yet given back as allowance.
    pub(super) allowance_owed: usize,
    /// The packets that the NIC's queue had no room for, in order.
    pub(super) backlog: VecDeque<Queued>,
    pub(super) is_backlogged: bool,
    /// One for each send transfer, in the NIC or `unposted`. An injected message has no completion.
    pub(super) streaming: VecDeque<Option<Completion>>,
    /// The peer may accept an offer for a transfer's slot before our NIC has said that it is free.
    pub(super) unposted: VecDeque<(Source, usize)>,
    /// One for each receive transfer in the NIC.
    pub(super) filling: VecDeque<Filling>,
    /// What waits for room among the receive transfers.
    pub(super) pending: VecDeque<PendingTransfer>,
}

impl Peer {
    /// Whether a new message may go straight to the NIC.
    #[inline]
    pub(super) fn can_send_now(&self) -> bool {
        self.lost.is_none() && self.backlog.is_empty()
    }
}

pub(super) struct Protocol {
    pub(super) peers: Box<[Peer]>,
    pub(super) matcher: Matcher,
    pub(super) offers: Offers,
    pub(super) landings: Landings,
    pub(super) receipts: Receipts,
    pub(super) completions: VecDeque<Completion>,
    /// The peers that have a backlog or a `landing_delay`.
    pub(super) backlogged: Vec<HostId>,
    /// The spaces whose unmatched messages complete as arrivals.
    pub(super) announced: Vec<u16>,
    pub(super) full_allowance: usize,
    /// Why the NIC has stopped for good, if it has.
    pub(super) stopped: Option<Failure>,
}

impl Protocol {
    pub(super) fn new(driver: &Driver) -> Self {
        let hosts = driver.hosts();
        let allowance = LARGEST_ALLOWANCE.min(UNEXPECTED_BYTES / hosts);
        let peers = (0..hosts as u32).map(HostId).map(|id| Peer {
            eager_limit: driver.long_messages(id).unwrap_or(MESSAGE_BYTES),
            push_limit: driver.unasked_transfers(id).unwrap_or(0),
            allowance,
            takes_fast_path: true,
            ..Peer::default()
        });
        Self {
            peers: peers.collect(),
            matcher: Matcher::new(hosts),
            offers: Offers::default(),
            landings: Landings::default(),
            receipts: Receipts::default(),
            completions: VecDeque::new(),
            backlogged: Vec::new(),
            announced: Vec::new(),
            full_allowance: allowance,
            stopped: None,
        }
    }

    /// Steps the NIC, and gives it what it had no room for. Says whether anything moved.
    #[inline(always)]
    pub(super) fn step(&mut self, driver: &Driver) -> bool {
        let moved = driver.poll();
        if !self.backlogged.is_empty() {
            return moved | self.serve_backlogs(driver);
        }
        moved
    }

    /// Acts on all that the NIC has reported. Says whether there was anything.
    #[inline(never)]
    pub(super) fn take_events(&mut self, driver: &Driver) -> bool {
        driver.take_events(
            #[inline(always)]
            |event| self.handle(driver, event),
        )
    }

    #[inline]
    fn handle(&mut self, driver: &Driver, event: NicEvent<'_>) {
        match event {
            NicEvent::Message {
                from,
                immediate,
                payload,
            } => match Packet::decode(immediate, payload) {
                Some(Packet::Eager(envelope, payload)) => {
                    self.take_eager(driver, from, envelope, payload);
                }
                Some(Packet::Control(control)) => self.take_control(driver, from, control),
                None => self.stop(driver, Failure::Misdelivered(from)),
            },
            NicEvent::Sent(peer) => self.finish_send(driver, peer),
            NicEvent::Filled(peer, bytes) => self.finish_receive(driver, peer, bytes),
            NicEvent::Lost(peer, loss) => self.lose(peer, Failure::from_loss(peer, loss)),
        }
    }

    #[inline(never)]
    fn take_control(&mut self, driver: &Driver, from: HostId, control: Control) {
        match control {
            Control::Offer {
                envelope,
                id,
                length,
            } => self.take_offer(driver, from, envelope, id, length),
            Control::Accept { id, length } => self.stream_offer(driver, from, id, length),
            Control::Push { envelope, length } => self.take_push(driver, from, envelope, length),
            Control::Allowance(bytes) => self.peers[from.index()].allowance += bytes,
            Control::Receipt(number) => self.take_receipt(driver, from, number),
            Control::Mark(space) => self.receipts.expect(from, space),
        }
    }

    /// Fails everything that waits for `peer`. Messages that have come from it can still be received.
    #[cold]
    fn lose(&mut self, id: HostId, failure: Failure) {
        let peer = &mut self.peers[id.index()];
        let failure = *peer.lost.get_or_insert(failure);
        peer.unposted.clear();
        peer.takes_fast_path = false;
        let sends = (peer.backlog.drain(..).filter_map(Queued::into_completion))
            .chain(self.offers.withdraw_all_to(id))
            .chain(peer.streaming.drain(..).flatten());
        self.completions
            .extend(sends.map(|send| send.failed(failure)));
        let pending = peer.pending.drain(..).map(|transfer| transfer.filling);
        for filling in peer.filling.drain(..).chain(pending) {
            self.completions.extend(match filling {
                Filling::Receive(receive) => Some(receive.failed(failure)),
                Filling::Landing(id) => self
                    .landings
                    .end(id, Err(failure))
                    .map(|(receive, _)| receive),
            });
        }
        self.fail_posted(Some(id), failure);
    }

    /// Stops the NIC, after which its buffers can be given back, and fails every operation.
    #[cold]
    pub(super) fn stop(&mut self, driver: &Driver, failure: Failure) {
        let failure = driver.failure().unwrap_or(failure);
        driver.stop();
        let failure = *self.stopped.get_or_insert(failure);
        for peer in 0..self.peers.len() as u32 {
            self.lose(HostId(peer), failure);
        }
        self.fail_posted(None, failure);
    }

    #[cold]
    pub(super) fn fail_posted(&mut self, source: Option<HostId>, failure: Failure) {
        let failed = self.matcher.drain_posted(source).map(|receive| {
            let status = Status::new(source.unwrap_or_default(), &Envelope::default(), 0);
            Completion::received(receive.context, status, 0).failed(failure)
        });
        self.completions.extend(failed);
    }
}
