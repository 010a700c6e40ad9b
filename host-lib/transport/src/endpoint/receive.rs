//! Receiving: gives each message its buffer, now or when the receive is posted.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::MESSAGE_BYTES;

use super::matching::{Payload, Posted, Unexpected};
use super::packet::{self, Control, OfferId};
use super::protocol::{Protocol, charge};
use super::push::{LANDING_DELAY, LandingId, Received};
use super::send::Queued;
use super::{Completion, Envelope, Selector, Status};
use crate::driver::{Driver, TransferError};
use crate::{Failure, Region};

/// Allowance goes back to its sender in this many parts, or in fewer where a message is dear.
const ALLOWANCE_BATCHES: usize = 8;
const DISTANT_ALLOWANCE_BATCHES: usize = 2;

/// What a receive transfer is for.
pub(super) enum Filling {
    Receive(Completion),
    Landing(LandingId),
}

/// A receive transfer that has not been posted yet.
pub(super) struct PendingTransfer {
    /// The offer to accept once it is. A pushed payload needs no answer.
    offer: Option<OfferId>,
    buffer: Region,
    length: usize,
    pub(super) filling: Filling,
}

impl PendingTransfer {
    fn for_receive(offer: Option<OfferId>, buffer: Region, completion: Completion) -> Self {
        Self {
            offer,
            buffer,
            length: completion.status.length,
            filling: Filling::Receive(completion),
        }
    }
}

impl Protocol {
    /// Whether a receive for `source` can simply be posted: that host exists, takes the fast path,
    /// and has no unexpected message here.
    #[inline]
    pub(super) fn must_wait_for(&self, source: HostId) -> bool {
        let peer = self.peers.get(source.index());
        peer.is_some_and(|peer| peer.takes_fast_path) && !self.matcher.holds_any_from(source)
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
            None => self.stopped,
        };
        if let Some(failure) = lost {
            self.fail_posted(source, failure);
        }
    }

    /// The fast path of [`Protocol::take_eager`], which bypasses the queue of completions: the next
    /// event is an eager message, the oldest posted receive takes it whole, and that receive's
    /// context is `wanted`. Otherwise it changes nothing and gives `None`.
    #[inline(always)]
    pub(super) fn take_expected(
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
            None => self.hold(
                driver,
                Unexpected {
                    source,
                    envelope,
                    length: payload.len(),
                    payload: Payload::copy_of(payload),
                },
            ),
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
            None => self.hold(driver, message),
        }
    }

    pub(super) fn take_push(
        &mut self,
        driver: &Driver,
        source: HostId,
        envelope: Envelope,
        length: usize,
    ) {
        if !(1..=self.full_allowance).contains(&length) {
            return self.stop(driver, Failure::Misdelivered(source));
        }
        let receive = match self.matcher.take_posted(source, &envelope) {
            Some(Posted {
                buffer, context, ..
            }) if length <= buffer.len() => {
                let status = Status::new(source, &envelope, length);
                let completion = Completion::received(context, status, length);
                self.post_transfer(
                    driver,
                    source,
                    PendingTransfer::for_receive(None, buffer, completion),
                );
                return self.return_allowance(driver, source, length);
            }
            receive => receive,
        };
        let (id, buffer) = (self.landings.add(length), Region::empty());
        let (offer, filling) = (None, Filling::Landing(id));
        self.peers[source.index()].landing_delay = LANDING_DELAY;
        self.add_to_backlogged(source);
        self.post_transfer(
            driver,
            source,
            PendingTransfer {
                offer,
                buffer,
                length,
                filling,
            },
        );
        let message = Unexpected {
            source,
            envelope,
            length,
            payload: Payload::Pushed(id),
        };
        match receive {
            Some(receive) => self.deliver(driver, message, receive.buffer, receive.context),
            None => self.hold(driver, message),
        }
    }

    fn finish_landing(&mut self, driver: &Driver, source: HostId, received: Option<Received>) {
        if let Some((completion, length)) = received {
            self.completions.push_back(completion);
            self.return_allowance(driver, source, length);
        }
    }

    #[inline(never)]
    pub(super) fn hold(&mut self, driver: &Driver, message: Unexpected) {
        if self.receipts.is_marked(&message.envelope) {
            self.take_marked(driver, message);
        } else if self.announced.contains(&message.envelope.space) {
            self.completions.push_back(Completion::arrived(message));
        } else {
            self.matcher.hold(message);
        }
    }

    /// Copies an unexpected message into `buffer`, or for an offer starts its transfer there.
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
                if let Some(failure) = self.peers[message.source.index()].lost {
                    return self.completions.push_back(completion.failed(failure));
                }
                let transfer = PendingTransfer::for_receive(Some(id), buffer, completion);
                return self.post_transfer(driver, message.source, transfer);
            }
            &Payload::Pushed(id) => {
                let completion = Completion::received(context, status, buffer.len());
                let mut pending = self.peers[message.source.index()].pending.iter_mut();
                let unposted = pending
                    .find(|next| matches!(next.filling, Filling::Landing(other) if other == id));
                if let Some(transfer) = unposted.filter(|_| message.length <= buffer.len()) {
                    *transfer = PendingTransfer::for_receive(None, buffer, completion);
                    self.landings.cancel(id);
                    self.post_transfers(driver, message.source);
                    return self.return_allowance(driver, message.source, message.length);
                }
                let received = self.landings.receive(id, buffer, completion);
                return self.finish_landing(driver, message.source, received);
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

    #[inline(always)]
    fn return_allowance(&mut self, driver: &Driver, to: HostId, bytes: usize) {
        let owed = &mut self.peers[to.index()].allowance_owed;
        *owed += bytes;
        if *owed >= self.full_allowance / ALLOWANCE_BATCHES {
            self.send_allowance_if_due(driver, to);
        }
    }

    #[cold]
    fn send_allowance_if_due(&mut self, driver: &Driver, to: HostId) {
        let peer = &mut self.peers[to.index()];
        let batches = if peer.eager_limit > MESSAGE_BYTES {
            DISTANT_ALLOWANCE_BATCHES
        } else {
            ALLOWANCE_BATCHES
        };
        if peer.allowance_owed >= self.full_allowance / batches && peer.lost.is_none() {
            let owed = std::mem::take(&mut peer.allowance_owed);
            self.send_in_order(driver, to, Queued::Control(Control::Allowance(owed)));
        }
    }

    fn post_transfer(&mut self, driver: &Driver, from: HostId, transfer: PendingTransfer) {
        self.peers[from.index()].pending.push_back(transfer);
        self.post_transfers(driver, from);
    }

    /// Posts what the NIC has room for, and accepts the offers among that. The sender streams in
    /// this order.
    pub(super) fn post_transfers(&mut self, driver: &Driver, from: HostId) {
        let may_land = self.peers[from.index()].landing_delay == 0;
        let is_due =
            |next: &mut PendingTransfer| may_land || matches!(next.filling, Filling::Receive(_));
        while let Some(transfer) = self.peers[from.index()].pending.pop_front_if(is_due) {
            let posted = match (&transfer.filling, transfer.length) {
                (_, 0) => Ok(()),
                (Filling::Receive(_), length) => {
                    driver.receive_transfer(from, &transfer.buffer, length)
                }
                (Filling::Landing(_), length) => driver.receive_owned(from, length),
            };
            if let Err(error) = posted {
                self.peers[from.index()].pending.push_front(transfer);
                if error == TransferError::Unmappable {
                    self.stop(driver, Failure::Unmappable);
                }
                return;
            }
            let PendingTransfer {
                offer,
                length,
                filling,
                ..
            } = transfer;
            match filling {
                Filling::Receive(completion) if length == 0 => {
                    self.completions.push_back(completion)
                }
                filling => self.peers[from.index()].filling.push_back(filling),
            }
            if let Some(id) = offer {
                self.send_in_order(
                    driver,
                    from,
                    Queued::Control(Control::Accept { id, length }),
                );
                if self.receipts.are_pending() {
                    self.owe_receipt(driver, from, id);
                }
            }
        }
    }

    /// The contexts of the receives that have not completed.
    pub(super) fn unfinished_receives(&self) -> impl Iterator<Item = u64> {
        let transfers = self.peers.iter().flat_map(|peer| {
            let pending = peer.pending.iter().map(|transfer| &transfer.filling);
            pending.chain(&peer.filling)
        });
        let matched = transfers.filter_map(|filling| match filling {
            Filling::Receive(completion) => Some(completion.context),
            Filling::Landing(_) => None,
        });
        (self.matcher.contexts())
            .chain(matched)
            .chain(self.landings.receives().map(|receive| receive.context))
    }

    #[inline(never)]
    pub(super) fn finish_receive(&mut self, driver: &Driver, from: HostId, bytes: Vec<u8>) {
        match self.peers[from.index()].filling.pop_front() {
            Some(Filling::Receive(completion)) => self.completions.push_back(completion),
            Some(Filling::Landing(id)) => {
                let received = self.landings.end(id, Ok(bytes));
                self.finish_landing(driver, from, received);
            }
            None => {}
        }
        if self.receipts.are_pending() {
            self.send_due_receipts(driver, from);
        }
        self.post_transfers(driver, from);
    }
}
