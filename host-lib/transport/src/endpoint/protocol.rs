//! The state that sending and receiving share, and what the NIC's events do to it.

use std::collections::VecDeque;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::INLINE_BYTES;

use super::matching::Matcher;
use super::packet::{Control, Packet};
use super::receive::Wanted;
use super::send::{Offers, Queued};
use super::{Completion, Envelope, Status};
use crate::Failure;
use crate::driver::{Driver, Event};

/// The most eager payload that an endpoint holds unreceived, shared evenly among its senders.
const UNEXPECTED_BYTES: usize = 64 << 20;
/// The most that any one sender gets of it.
const LARGEST_ALLOWANCE: usize = 4 << 20;

/// What an eager payload takes of its sender's allowance. One that fits beside its envelope is free.
#[inline]
pub(super) fn charge(length: usize) -> usize {
    if length <= INLINE_BYTES { 0 } else { length }
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) lost: Option<Failure>,
    /// How many more eager bytes the peer will hold for us.
    pub(super) allowance: usize,
    /// The peer's eager bytes that are received, which it has not heard of yet.
    pub(super) allowance_owed: usize,
    /// What the NIC's queue had no room for.
    pub(super) backlog: VecDeque<Queued>,
    /// One for each send transfer in the NIC. An injected message has no completion.
    pub(super) streaming: VecDeque<Option<Completion>>,
    /// One for each receive transfer in the NIC.
    pub(super) filling: VecDeque<Completion>,
    /// Matched offers that wait for room among the receive transfers.
    pub(super) wanted: VecDeque<Wanted>,
}

impl Peer {
    /// Whether a new message may go straight to the NIC.
    #[inline(always)]
    pub(super) fn is_clear(&self) -> bool {
        self.lost.is_none() && self.backlog.is_empty()
    }
}

pub(super) struct Protocol {
    pub(super) peers: Box<[Peer]>,
    pub(super) matcher: Matcher,
    pub(super) offers: Offers,
    pub(super) completions: VecDeque<Completion>,
    /// The peers that have a backlog.
    pub(super) backlogged: Vec<HostId>,
    pub(super) announced: Vec<u16>,
    pub(super) full_allowance: usize,
    /// Why the NIC has stopped for good, if it has.
    pub(super) halted: Option<Failure>,
}

impl Protocol {
    pub(super) fn new(hosts: usize) -> Self {
        let allowance = LARGEST_ALLOWANCE.min(UNEXPECTED_BYTES / hosts);
        let peer = |_| Peer {
            allowance,
            ..Peer::default()
        };
        Self {
            peers: (0..hosts).map(peer).collect(),
            matcher: Matcher::new(hosts),
            offers: Offers::default(),
            completions: VecDeque::new(),
            backlogged: Vec::new(),
            announced: Vec::new(),
            full_allowance: allowance,
            halted: None,
        }
    }

    /// Steps the NIC, and gives it what it had no room for. Says whether anything moved.
    #[inline(always)]
    pub(super) fn step(&mut self, driver: &Driver) -> bool {
        let moved = driver.step();
        if !self.backlogged.is_empty() {
            self.send_backlogs(driver);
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

    #[inline(always)]
    fn handle(&mut self, driver: &Driver, event: Event<'_>) {
        match event {
            Event::Message {
                from,
                immediate,
                payload,
            } => match Packet::decode(immediate, payload) {
                Some(Packet::Eager(envelope, payload)) => {
                    self.take_eager(driver, from, envelope, payload);
                }
                Some(Packet::Control(control)) => self.take_control(driver, from, control),
                None => {
                    // Only a NIC that has stopped can be made to give its transfers back.
                    driver.halt();
                    self.lose_all(Failure::Misdelivered(from));
                }
            },
            Event::Sent(peer) => self.finish_send(peer),
            Event::Filled(peer) => self.finish_receive(driver, peer),
            Event::Lost(peer, loss) => self.lose(peer, Failure::from_loss(peer, loss)),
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
            Control::Allowance(bytes) => self.peers[from.index()].allowance += bytes,
        }
    }

    /// Fails everything that waits for `peer`. Messages that have come from it can still be received.
    #[cold]
    fn lose(&mut self, id: HostId, failure: Failure) {
        let peer = &mut self.peers[id.index()];
        let failure = *peer.lost.get_or_insert(failure);
        let waiting = (peer.backlog.drain(..).filter_map(Queued::into_completion))
            .chain(self.offers.withdraw_all_to(id))
            .chain(peer.streaming.drain(..).flatten())
            .chain(peer.filling.drain(..))
            .chain(peer.wanted.drain(..).map(|wanted| wanted.completion));
        self.completions
            .extend(waiting.map(|completion| completion.failed(failure)));
        self.fail_posted(Some(id), failure);
    }

    #[cold]
    pub(super) fn lose_all(&mut self, failure: Failure) {
        let failure = *self.halted.get_or_insert(failure);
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
