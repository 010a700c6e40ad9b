//! Receipts, for a sender that must know when its message has been delivered.
//!
//! Such a message travels in the space [`MARKED`], behind a packet that gives its own. No receive
//! matches that, so it leaves the common path by itself, and other messages pay nothing. Both ends
//! count the marked messages of a pair, and a receipt is an empty message whose tag is that count.

use std::collections::BTreeMap;

use pioneer_protocol::HostId;

use super::matching::{Payload, Unexpected};
use super::packet::{Control, OfferId};
use super::protocol::{Protocol, charge};
use super::send::Queued;
use super::traced::addressed;
use super::{Completion, Endpoint, Envelope, Selector, Status};
use crate::driver::{Driver, Source};
use crate::{Error, Region};

const MARKED: u16 = u16::MAX;
/// The space of receipts. An endpoint that uses them may use only the spaces below it.
#[doc(hidden)]
pub const RECEIPT_SPACE: u16 = MARKED - 1;

/// What a receipt says of its message.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// It is in its receive's buffer, or the receiver holds it for one.
    Delivered,
    /// It is in its receive's buffer.
    Matched,
}

#[derive(Default)]
pub(super) struct Receipts {
    /// The true space of each peer's next marked message.
    expected: BTreeMap<HostId, u16>,
    asked: BTreeMap<HostId, u64>,
    taken: BTreeMap<HostId, u64>,
    /// The numbers of the marked offers that have not been accepted.
    offered: BTreeMap<(HostId, OfferId), u64>,
    owed: Vec<Owed>,
}

/// A receipt that is due when some more of the peer's transfers have ended.
struct Owed {
    to: HostId,
    number: u64,
    transfers: usize,
}

impl Receipts {
    #[inline]
    pub(super) fn is_marked(&self, envelope: &Envelope) -> bool {
        envelope.space == MARKED && !self.expected.is_empty()
    }

    pub(super) fn expect(&mut self, from: HostId, space: u16) {
        self.expected.insert(from, space);
    }

    #[inline]
    pub(super) fn are_pending(&self) -> bool {
        !self.offered.is_empty() || !self.owed.is_empty()
    }
}

fn next_number(counts: &mut BTreeMap<HostId, u64>, peer: HostId) -> u64 {
    let count = counts.entry(peer).or_default();
    *count += 1;
    *count
}

impl Endpoint {
    /// Has a receipt that no receive waits for [announced](Endpoint::announce).
    #[doc(hidden)]
    pub fn announce_receipts(&mut self) {
        self.announce(RECEIPT_SPACE);
    }

    /// As [`Endpoint::send`], and gives the selector of an empty message that will be its receipt.
    /// The caller posts that receive before it next polls.
    #[doc(hidden)]
    pub fn send_with_receipt(
        &mut self,
        to: HostId,
        envelope: Envelope,
        buffer: Region,
        context: u64,
        receipt: Receipt,
    ) -> Result<Selector, Error> {
        self.check(to)?;
        let length = buffer.len();
        let completion = Completion::sent(context, Status::new(to, &envelope, length));
        let marked = Envelope {
            space: MARKED,
            ..envelope
        };
        let send = |this: &mut Self| {
            let (driver, protocol) = (&this.driver, &mut this.protocol);
            let peer = &protocol.peers[to.index()];
            let fits = length <= peer.eager_limit && charge(length) <= peer.allowance;
            if let Some(failure) = peer.lost {
                return protocol.completions.push_back(completion.failed(failure));
            }
            protocol.send_in_order(driver, to, Queued::Control(Control::Mark(envelope.space)));
            if receipt == Receipt::Delivered && fits {
                protocol.peers[to.index()].allowance -= charge(length);
                protocol.send_in_order(driver, to, Queued::Eager(marked, buffer, completion));
            } else {
                protocol.offer(driver, to, marked, Source::Lent(buffer), Some(completion));
            }
        };
        self.traced(send, |recorder, ()| {
            recorder.send(context, addressed(to, envelope), length);
        });
        self.backoff.reset();
        Ok(Selector {
            space: RECEIPT_SPACE,
            source: Some(to),
            tag: next_number(&mut self.protocol.receipts.asked, to),
            ignore: 0,
        })
    }
}

impl Protocol {
    /// Takes a marked message as any other, and sends its receipt unless it is only offered.
    #[cold]
    pub(super) fn take_marked(&mut self, driver: &Driver, mut message: Unexpected) {
        let source = message.source;
        let number = next_number(&mut self.receipts.taken, source);
        message.envelope.space = self.receipts.expected.remove(&source).unwrap_or(MARKED);
        let offer = match message.payload {
            Payload::AtSender(id) => Some(id),
            _ => None,
        };
        (self.receipts.offered).extend(offer.map(|id| ((source, id), number)));
        match self.matcher.take_posted(source, &message.envelope) {
            Some(receive) => self.deliver(driver, message, receive.buffer, receive.context),
            None => self.hold(driver, message),
        }
        if offer.is_none() {
            self.send_receipt(driver, source, number);
        }
    }

    /// An offer has been accepted, and its transfer is the last that is posted.
    #[cold]
    pub(super) fn owe_receipt(&mut self, driver: &Driver, to: HostId, id: OfferId) {
        let Some(number) = self.receipts.offered.remove(&(to, id)) else {
            return;
        };
        match self.peers[to.index()].filling.len() {
            0 => self.send_receipt(driver, to, number),
            transfers => self.receipts.owed.push(Owed {
                to,
                number,
                transfers,
            }),
        }
    }

    /// A transfer from `peer` has ended.
    #[cold]
    pub(super) fn send_due_receipts(&mut self, driver: &Driver, peer: HostId) {
        let due = self.receipts.owed.extract_if(.., |owed| {
            owed.transfers -= usize::from(owed.to == peer);
            owed.transfers == 0
        });
        for owed in due.collect::<Vec<_>>() {
            self.send_receipt(driver, peer, owed.number);
        }
    }

    fn send_receipt(&mut self, driver: &Driver, to: HostId, number: u64) {
        if self.peers[to.index()].lost.is_none() {
            self.send_in_order(driver, to, Queued::Control(Control::Receipt(number)));
        }
    }

    #[cold]
    pub(super) fn take_receipt(&mut self, driver: &Driver, from: HostId, number: u64) {
        let envelope = Envelope {
            space: RECEIPT_SPACE,
            tag: number,
            data: None,
        };
        self.take_eager(driver, from, envelope, &[]);
    }
}
