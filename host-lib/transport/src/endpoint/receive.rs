//! Receiving: gives each message its buffer, now or when the receive is posted.

use pioneer_protocol::HostId;

use super::matching::{Payload, Posted, Unexpected};
use super::packet::{self, Control, OfferId};
use super::protocol::{Protocol, charge};
use super::send::Queued;
use super::{Completion, Envelope, Selector, Status};
use crate::Region;
use crate::driver::Driver;

/// Allowance goes back to its sender in this many parts.
const ALLOWANCE_BATCHES: usize = 8;

/// An offer that has its buffer.
pub(super) struct Wanted {
    id: OfferId,
    buffer: Region,
    pub(super) completion: Completion,
}

impl Protocol {
    /// Whether a receive for `source` has nothing to do but wait.
    #[inline(always)]
    pub(super) fn must_wait_for(&self, source: HostId) -> bool {
        let peer = self.peers.get(source.index());
        peer.is_some_and(|peer| peer.lost.is_none()) && !self.matcher.holds_any_from(source)
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        driver: &Driver,
        selector: Selector,
        buffer: Region,
        context: u64,
    ) {
        if let Some(message) = self.matcher.take_unexpected(&selector) {
            return self.deliver(driver, message, buffer, context);
        }
        let source = selector.source;
        self.matcher
            .post(source, Posted::new(selector, buffer, context));
        let lost = match source {
            Some(source) => self.peers[source.index()].lost,
            None => self.halted,
        };
        if let Some(failure) = lost {
            self.fail_posted(source, failure);
        }
    }

    /// Completes the next receive, if its context is `wanted` and the next event is a message
    /// that it takes whole.
    ///
    /// This is [`Protocol::take_eager`] for the commonest case, with no queue on the way.
    #[inline(always)]
    pub(super) fn take_awaited(
        &mut self,
        driver: &Driver,
        wanted: impl FnOnce(u64) -> bool,
    ) -> Option<(u64, Status)> {
        let (context, status) = driver.take_message(
            #[inline(always)]
            |source, immediate, payload| {
                let envelope = packet::eager_envelope(immediate)?;
                self.matcher.take_next_posted(
                    source,
                    #[inline(always)]
                    |receive| {
                        let fits = receive.pattern.accepts(&envelope)
                            && payload.len() <= receive.buffer.len()
                            && wanted(receive.context);
                        fits.then(|| receive.buffer.fill(payload))?;
                        Some((
                            receive.context,
                            Status::new(source, &envelope, payload.len()),
                        ))
                    },
                )
            },
        )?;
        if charge(status.length) > 0 {
            self.return_allowance(driver, status.source, status.length);
        }
        Some((context, status))
    }

    #[inline(always)]
    pub(super) fn take_eager(
        &mut self,
        driver: &Driver,
        source: HostId,
        envelope: Envelope,
        payload: &[u8],
    ) {
        match self.matcher.take_posted(source, &envelope) {
            Some(receive) => {
                let status = Status::new(source, &envelope, payload.len());
                self.copy_out(driver, status, payload, receive.buffer, receive.context);
            }
            None => self.hold(Unexpected {
                source,
                envelope,
                length: payload.len(),
                payload: Payload::copy_of(payload),
            }),
        }
    }

    pub(super) fn take_offer(
        &mut self,
        driver: &Driver,
        source: HostId,
        envelope: Envelope,
        id: OfferId,
        length: usize,
    ) {
        let message = Unexpected {
            source,
            envelope,
            length,
            payload: Payload::AtSender(id),
        };
        match self.matcher.take_posted(source, &envelope) {
            Some(receive) => self.deliver(driver, message, receive.buffer, receive.context),
            None => self.hold(message),
        }
    }

    #[inline(never)]
    fn hold(&mut self, message: Unexpected) {
        if self.announced.contains(&message.envelope.space) {
            self.completions.push_back(Completion::arrived(message));
        } else {
            self.matcher.hold(message);
        }
    }

    /// Gives a message that had to wait its buffer.
    #[inline(never)]
    pub(super) fn deliver(
        &mut self,
        driver: &Driver,
        message: Unexpected,
        buffer: Region,
        context: u64,
    ) {
        let status = message.status();
        let bytes = match &message.payload {
            Payload::Inline(bytes) => &bytes[..message.length],
            Payload::Copied(bytes) => bytes,
            &Payload::AtSender(id) => {
                let completion = Completion::received(context, status, buffer.len());
                let peer = &mut self.peers[message.source.index()];
                if let Some(failure) = peer.lost {
                    return self.completions.push_back(completion.failed(failure));
                }
                peer.wanted.push_back(Wanted {
                    id,
                    buffer,
                    completion,
                });
                return self.accept_offers(driver, message.source);
            }
        };
        self.copy_out(driver, status, bytes, buffer, context);
    }

    #[inline(always)]
    fn copy_out(
        &mut self,
        driver: &Driver,
        status: Status,
        payload: &[u8],
        mut buffer: Region,
        context: u64,
    ) {
        buffer.fill(payload);
        let completion = Completion::received(context, status, buffer.len());
        self.completions.push_back(completion);
        if charge(payload.len()) > 0 {
            self.return_allowance(driver, status.source, payload.len());
        }
    }

    #[cold]
    fn return_allowance(&mut self, driver: &Driver, to: HostId, bytes: usize) {
        let peer = &mut self.peers[to.index()];
        peer.allowance_owed += bytes;
        if peer.allowance_owed >= self.full_allowance / ALLOWANCE_BATCHES && peer.lost.is_none() {
            let owed = std::mem::take(&mut peer.allowance_owed);
            self.send_in_order(driver, to, Queued::Control(Control::Allowance(owed)));
        }
    }

    /// Posts transfers for wanted offers and accepts them. The sender streams them in this order.
    fn accept_offers(&mut self, driver: &Driver, from: HostId) {
        let post_transfer = |wanted: &mut Wanted| match wanted.completion.status.length {
            0 => true,
            length => driver
                .receive_transfer(from, &wanted.buffer, length)
                .is_ok(),
        };
        while let Some(Wanted { id, completion, .. }) =
            self.peers[from.index()].wanted.pop_front_if(post_transfer)
        {
            let length = completion.status.length;
            match length {
                0 => self.completions.push_back(completion),
                _ => self.peers[from.index()].filling.push_back(completion),
            }
            self.send_in_order(
                driver,
                from,
                Queued::Control(Control::Accept { id, length }),
            );
        }
    }

    /// The contexts of the receives that have not completed.
    pub(super) fn unfinished_receives(&self) -> impl Iterator<Item = u64> {
        let matched = self.peers.iter().flat_map(|peer| {
            let wanted = peer.wanted.iter().map(|wanted| &wanted.completion);
            wanted.chain(&peer.filling)
        });
        (self.matcher.contexts()).chain(matched.map(|completion| completion.context))
    }

    #[inline(never)]
    pub(super) fn finish_receive(&mut self, driver: &Driver, from: HostId) {
        let completion = self.peers[from.index()].filling.pop_front();
        self.completions.extend(completion);
        self.accept_offers(driver, from);
    }
}
