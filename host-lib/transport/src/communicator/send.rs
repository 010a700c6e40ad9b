//! Sending to one process.

use std::ops::Deref;
use std::time::Duration;

use pioneer_protocol::nic::INLINE_BYTES;

use super::data::{bytes_of, element_size};
use super::lend::{Loan, Outgoing};
use super::progress::{Outcome, Patience, Progress};
use super::request::Direction;
use super::{Buffer, Communicator, Equivalence, Error, Rank, Request, Source, Tag, space};
use crate::Envelope;

/// A buffered send waits this long for its receiver to wake, and then about as long as a copy takes.
const WAKING_TIME: Duration = Duration::from_micros(100);
const BYTES_COPIED_PER_NANOSECOND: u64 = 4;

/// One rank of a communicator: a destination, a root, and by dereferencing a [`Source`].
///
/// A message without a tag has tag 0. Messages from one rank to another are matched in order.
#[derive(Clone, Copy, Debug)]
pub struct Process<'a> {
    source: Source<'a>,
    rank: Rank,
}

impl<'a> Deref for Process<'a> {
    type Target = Source<'a>;

    #[inline]
    fn deref(&self) -> &Source<'a> {
        &self.source
    }
}

impl<'a> Process<'a> {
    #[inline]
    pub(super) fn new(communicator: &'a Communicator, rank: Rank) -> Self {
        let source = Source::new(communicator, Some(rank));
        Self { source, rank }
    }

    /// Its rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// Sends `buffer`. When this returns, the message arrives even if this process sleeps or exits.
    ///
    /// A message of more than 8 KiB waits for its receive. One to this process itself never waits:
    /// it is [buffered](Self::buffered_send).
    #[inline]
    pub fn send<B: Buffer + ?Sized>(&self, buffer: &B) -> Result<(), Error> {
        self.send_with_tag(buffer, 0)
    }

    /// Like [`send`](Self::send), with a tag.
    #[inline]
    pub fn send_with_tag<B: Buffer + ?Sized>(&self, buffer: &B, tag: Tag) -> Result<(), Error> {
        self.send_patiently(buffer, tag, self.patience_of_send())
    }

    /// Sends `buffer` without waiting for its receive.
    ///
    /// If the receive comes at once, nothing is copied. Otherwise a copy waits in this process,
    /// and travels during its later calls.
    pub fn buffered_send<B: Buffer + ?Sized>(&self, buffer: &B) -> Result<(), Error> {
        self.buffered_send_with_tag(buffer, 0)
    }

    /// Like [`buffered_send`](Self::buffered_send), with a tag.
    pub fn buffered_send_with_tag<B: Buffer + ?Sized>(
        &self,
        buffer: &B,
        tag: Tag,
    ) -> Result<(), Error> {
        let bytes = bytes_of(buffer).len() as u64;
        let copying = Duration::from_nanos(bytes / BYTES_COPIED_PER_NANOSECOND);
        self.send_patiently(buffer, tag, Patience::CopyAfter(WAKING_TIME + copying))
    }

    /// Starts to send `buffer`, which [`Request::wait`] gives back.
    pub fn immediate_send<T: Equivalence>(&self, buffer: Vec<T>) -> Result<Request<'a, T>, Error> {
        self.immediate_send_with_tag(buffer, 0)
    }

    /// Like [`immediate_send`](Self::immediate_send), with a tag.
    pub fn immediate_send_with_tag<T: Equivalence>(
        &self,
        buffer: Vec<T>,
        tag: Tag,
    ) -> Result<Request<'a, T>, Error> {
        let (to, envelope) = (
            self.communicator.host_of(self.rank)?,
            self.envelope::<T>(tag),
        );
        let loan = Loan::new(self.communicator.progress(), buffer, |progress, region| {
            progress.start_send(to, envelope, region)
        });
        Ok(Request::new(loan, self.source, Direction::Send))
    }

    #[inline(always)]
    fn send_patiently<B: Buffer + ?Sized>(
        &self,
        buffer: &B,
        tag: Tag,
        patience: Patience<'_>,
    ) -> Result<(), Error> {
        let message = Outgoing {
            to: self.communicator.host_of(self.rank)?,
            envelope: self.envelope::<B::Item>(tag),
            bytes: bytes_of(buffer),
        };
        let mut progress = self.communicator.progress().borrow_mut();
        if progress.try_inject(&message) {
            return Ok(());
        }
        let (rank, outcome) = (self.rank, progress.send(message, patience));
        outcome
            .error
            .map_or(Ok(()), |cause| Err(Error::Lost { rank, cause }))
    }

    /// The envelope shows the receiver the size of the elements.
    #[inline]
    fn envelope<T>(&self, tag: Tag) -> Envelope {
        Envelope {
            space: space::MESSAGES,
            tag: self.communicator.endpoint_tag(tag),
            data: Some(element_size::<T>() as u32),
        }
    }
}

impl Progress {
    /// Sends a tiny message with no completion to wait for, if the NIC has room.
    ///
    /// The endpoint would take longer ones, but those may wait here until a later call.
    #[inline(always)]
    pub(super) fn try_inject(&mut self, message: &Outgoing<'_>) -> bool {
        let &Outgoing {
            to,
            envelope,
            bytes,
        } = message;
        bytes.len() <= INLINE_BYTES && self.endpoint.inject(to, envelope, bytes).is_ok()
    }

    #[inline(never)]
    fn send(&mut self, message: Outgoing<'_>, patience: Patience<'_>) -> Outcome {
        self.send_while(message, patience, |_| ()).0
    }
}
