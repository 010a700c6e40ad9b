//! Sending. A short message goes whole, against the receiver's allowance, and so may a
//! [pushed](super::push) one. Any other is offered, and streams from its buffer once the receiver accepts it.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Kind, TRANSFER_SLOTS};
use slab::Slab;

use super::packet::{self, Control, OfferId};
use super::protocol::{Peer, Protocol, charge};
use super::{Completion, Envelope, Status};
use crate::driver::{Driver, QueueFull, Source};
use crate::{Error, Failure, Region};

/// The most that injected messages take of this process's memory while they wait as offers.
const HELD_BYTES: usize = 64 << 20;

/// What waits for room in the NIC's queue.
pub(super) enum Queued {
    Eager(Envelope, Region, Completion),
    Control(Control),
}

impl Queued {
    pub(super) fn into_completion(self) -> Option<Completion> {
        match self {
            Self::Eager(_, _, completion) => Some(completion),
            Self::Control(_) => None,
        }
    }

    fn try_send(&self, driver: &Driver, to: HostId) -> Result<(), QueueFull> {
        match self {
            Self::Eager(envelope, buffer, _) => send_eager(driver, to, envelope, buffer.bytes()),
            Self::Control(control) => {
                let (immediate, payload) = control.encode();
                driver.send_message(to, Control::KIND, immediate, &payload)
            }
        }
    }
}

struct Offer {
    to: HostId,
    source: Source,
    /// `None` if the caller already has its buffer back.
    completion: Option<Completion>,
}

/// The messages whose payloads wait here for their receivers.
#[derive(Default)]
pub(super) struct Offers {
    waiting: Slab<Offer>,
    held_bytes: usize,
}

impl Offers {
    fn add(&mut self, offer: Offer) -> OfferId {
        self.held_bytes += held(&offer.source);
        self.waiting.insert(offer) as OfferId
    }

    fn take(&mut self, id: OfferId) -> Option<Offer> {
        let offer = self.waiting.try_remove(id as usize)?;
        self.held_bytes -= held(&offer.source);
        Some(offer)
    }

    /// Swaps an offer's buffer for a copy, and gives the completion that is now due.
    pub(super) fn detach(&mut self, context: u64) -> Option<Completion> {
        self.waiting.iter_mut().find_map(|(_, offer)| {
            let completion = offer.completion.take_if(|send| send.context == context)?;
            offer.source = Source::Owned(offer.source.bytes().into());
            self.held_bytes += held(&offer.source);
            Some(completion)
        })
    }

    pub(super) fn completions_mut(&mut self) -> impl Iterator<Item = &mut Completion> {
        (self.waiting.iter_mut()).filter_map(|(_, offer)| offer.completion.as_mut())
    }

    pub(super) fn withdraw_all_to(&mut self, peer: HostId) -> impl Iterator<Item = Completion> {
        let to_peer = self.waiting.iter().filter(|(_, offer)| offer.to == peer);
        let ids: Vec<OfferId> = to_peer.map(|(id, _)| id as OfferId).collect();
        ids.into_iter().filter_map(|id| self.take(id)?.completion)
    }
}

fn held(source: &Source) -> usize {
    match source {
        Source::Lent(_) => 0,
        Source::Owned(bytes) => bytes.len(),
    }
}

#[inline]
fn send_eager(
    driver: &Driver,
    to: HostId,
    envelope: &Envelope,
    payload: &[u8],
) -> Result<(), QueueFull> {
    driver.send_message(to, Kind::Message, packet::eager(envelope), payload)
}

impl Protocol {
    /// Sends a whole message at once, if the peer has allowance for it and its queue has room.
    #[inline(always)]
    fn try_eager(
        &mut self,
        driver: &Driver,
        to: HostId,
        envelope: &Envelope,
        bytes: &[u8],
    ) -> bool {
        let peer = &mut self.peers[to.index()];
        let charge = charge(bytes.len());
        let sent = peer.can_send_now()
            && charge <= peer.allowance
            && send_eager(driver, to, envelope, bytes).is_ok();
        if sent {
            peer.allowance -= charge;
        }
        sent
    }

    /// The fast path of [`Protocol::try_eager`], for an inline payload, which needs no allowance.
    #[inline(always)]
    pub(super) fn try_short(
        &self,
        driver: &Driver,
        to: HostId,
        envelope: &Envelope,
        bytes: &[u8],
    ) -> bool {
        let is_ready = |peer: &Peer| peer.takes_fast_path && peer.backlog.is_empty();
        self.peers.get(to.index()).is_some_and(is_ready)
            && driver.send_short_message(to, Kind::Message, packet::eager(envelope), bytes)
    }

    /// As [`Protocol::try_short`], for a payload that is not inline.
    #[inline(never)]
    pub(super) fn try_long(
        &mut self,
        driver: &Driver,
        to: HostId,
        immediate: [u64; 2],
        bytes: &[u8],
    ) -> bool {
        let Some(peer) = self.peers.get_mut(to.index()) else {
            return false;
        };
        let sent = peer.takes_fast_path
            && peer.backlog.is_empty()
            && bytes.len() <= peer.allowance
            && driver.send_long_message(to, Kind::Message, immediate, bytes);
        if sent {
            peer.allowance -= bytes.len();
        }
        sent
    }

    pub(super) fn inject(
        &mut self,
        driver: &Driver,
        to: HostId,
        envelope: Envelope,
        bytes: &[u8],
    ) -> Result<(), Error> {
        if self.try_eager(driver, to, &envelope, bytes) {
            return Ok(());
        }
        // Room in the queue, or allowance, may have come back.
        self.step(driver);
        self.take_events(driver);
        if self.try_eager(driver, to, &envelope, bytes) {
            return Ok(());
        }
        let peer = &self.peers[to.index()];
        if let Some(failure) = peer.lost {
            return Err(failure.into());
        }
        let queue_is_full = !peer.backlog.is_empty() || charge(bytes.len()) <= peer.allowance;
        if queue_is_full || self.offers.held_bytes + bytes.len() > HELD_BYTES {
            return Err(Error::Busy);
        }
        self.offer(driver, to, envelope, Source::Owned(bytes.into()), None);
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        driver: &Driver,
        to: HostId,
        envelope: Envelope,
        buffer: Region,
        context: u64,
        may_push: bool,
    ) {
        let length = buffer.len();
        let completion = Completion::sent(context, Status::new(to, &envelope, length));
        let eager = length <= self.peers[to.index()].eager_limit;
        if self.try_short(driver, to, &envelope, buffer.bytes())
            || self.try_long(driver, to, packet::eager(&envelope), buffer.bytes())
            || (eager && self.try_eager(driver, to, &envelope, buffer.bytes()))
        {
            return self.completions.push_back(completion);
        }
        let peer = &self.peers[to.index()];
        if (peer.allowance + 1..=peer.push_limit).contains(&length) && peer.open_offers == 0 {
            // Allowance may have come back, and an offer would end pushing for a round trip.
            self.step(driver);
            self.take_events(driver);
        }
        let peer = &mut self.peers[to.index()];
        if let Some(failure) = peer.lost {
            self.completions.push_back(completion.failed(failure));
        } else if eager && charge(length) <= peer.allowance {
            peer.allowance -= charge(length);
            self.send_in_order(driver, to, Queued::Eager(envelope, buffer, completion));
        } else if may_push && self.try_announce_push(driver, to, envelope, length) {
            self.stream(driver, to, Source::Lent(buffer), length, Some(completion));
        } else {
            self.offer(driver, to, envelope, Source::Lent(buffer), Some(completion));
        }
    }

    /// Queues the envelope of a message that is to be pushed, if it can be.
    fn try_announce_push(
        &mut self,
        driver: &Driver,
        to: HostId,
        envelope: Envelope,
        length: usize,
    ) -> bool {
        let peer = &mut self.peers[to.index()];
        let (immediate, payload) = Control::Push { envelope, length }.encode();
        let is_pushed = length <= peer.push_limit.min(peer.allowance)
            && peer.can_send_now()
            && peer.open_offers == 0
            && peer.streaming.len() < TRANSFER_SLOTS
            && (driver.queue_message(to, Control::KIND, immediate, &payload)).is_ok();
        if is_pushed {
            peer.allowance -= length;
            // Allowance that is owed shares the write.
            let (immediate, payload) = Control::Allowance(peer.allowance_owed).encode();
            if peer.allowance_owed > 0
                && driver
                    .queue_message(to, Control::KIND, immediate, &payload)
                    .is_ok()
            {
                peer.allowance_owed = 0;
            }
        }
        is_pushed
    }

    pub(super) fn offer(
        &mut self,
        driver: &Driver,
        to: HostId,
        envelope: Envelope,
        source: Source,
        completion: Option<Completion>,
    ) {
        let length = source.bytes().len();
        self.peers[to.index()].open_offers += 1;
        let id = self.offers.add(Offer {
            to,
            source,
            completion,
        });
        let offer = Control::Offer {
            envelope,
            id,
            length,
        };
        self.send_in_order(driver, to, Queued::Control(offer));
    }

    /// The receiver has accepted the first `length` bytes of an offer.
    pub(super) fn stream_offer(&mut self, driver: &Driver, to: HostId, id: OfferId, length: usize) {
        let offer = self.offers.waiting.get(id as usize);
        if offer.is_some_and(|offer| offer.to != to || length > offer.source.bytes().len()) {
            return self.stop(driver, Failure::Misdelivered(to));
        }
        let Some(offer) = self.offers.take(id) else {
            return;
        };
        self.peers[to.index()].open_offers -= 1;
        match length {
            0 => self.completions.extend(offer.completion),
            _ => self.stream(driver, to, offer.source, length, offer.completion),
        }
    }

    fn stream(
        &mut self,
        driver: &Driver,
        to: HostId,
        source: Source,
        length: usize,
        completion: Option<Completion>,
    ) {
        let peer = &mut self.peers[to.index()];
        peer.streaming.push_back(completion);
        match peer.streaming.len() > TRANSFER_SLOTS {
            true => peer.unposted.push_back((source, length)),
            false => self.post_send(driver, to, source, length),
        }
    }

    /// The NIC's queue has room, so only the mapping can fail.
    fn post_send(&mut self, driver: &Driver, to: HostId, source: Source, length: usize) {
        if driver.send_transfer(to, source, length).is_err() {
            self.stop(driver, Failure::Unmappable);
        }
    }

    #[inline(never)]
    pub(super) fn finish_send(&mut self, driver: &Driver, to: HostId) {
        let peer = &mut self.peers[to.index()];
        self.completions
            .extend(peer.streaming.pop_front().flatten());
        if let Some((source, length)) = peer.unposted.pop_front() {
            self.post_send(driver, to, source, length);
        }
    }

    /// Sends `packet` behind whatever waits for this peer.
    #[inline(never)]
    pub(super) fn send_in_order(&mut self, driver: &Driver, to: HostId, packet: Queued) {
        let backlog = &mut self.peers[to.index()].backlog;
        if backlog.is_empty() && packet.try_send(driver, to).is_ok() {
            return self.completions.extend(packet.into_completion());
        }
        backlog.push_back(packet);
        self.add_to_backlogged(to);
    }

    pub(super) fn add_to_backlogged(&mut self, peer: HostId) {
        if !std::mem::replace(&mut self.peers[peer.index()].is_backlogged, true) {
            self.backlogged.push(peer);
        }
    }

    /// Says whether a delay has run on, so that the caller must step again before it sleeps.
    #[cold]
    pub(super) fn serve_backlogs(&mut self, driver: &Driver) -> bool {
        let mut has_counted = false;
        for index in 0..self.backlogged.len() {
            let to = self.backlogged[index];
            let peer = &mut self.peers[to.index()];
            while let Some(sent) =
                (peer.backlog).pop_front_if(|next| next.try_send(driver, to).is_ok())
            {
                self.completions.extend(sent.into_completion());
            }
            if peer.landing_delay > 0 {
                (peer.landing_delay, has_counted) = (peer.landing_delay - 1, true);
                self.post_transfers(driver, to);
            }
        }
        self.backlogged.retain(|to| {
            let peer = &mut self.peers[to.index()];
            peer.is_backlogged = !peer.backlog.is_empty() || peer.landing_delay > 0;
            peer.is_backlogged
        });
        has_counted
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.offers.waiting.is_empty()
            && self.backlogged.is_empty()
            && self.peers.iter().all(|peer| peer.streaming.is_empty())
    }
}
