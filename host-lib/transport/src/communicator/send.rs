//! Sending to one process.

use std::ops::Deref;
use std::time::Duration;

use pioneer_protocol::nic::INLINE_BYTES;

use super::data::{bytes_of, element_size};
use super::lend::{Loan, Outgoing};
use super::progress::{Outcome, Progress, WaitPolicy};
use super::request::Direction;
use super::{Buffer, Communicator, Equivalence, Error, Rank, Request, Source, Tag, space};
use crate::Envelope;

/// A buffered send waits this long for its receiver to wake, and then about as long as a copy takes.
const WAKING_TIME: Duration = Duration::from_micros(100);
const BYTES_COPIED_PER_NANOSECOND: u64 = 4;

/// One rank of a communicator: a destination, a root, and by dereferencing a [`Source`].
///
/// A message without a tag has tag 0. Messages from one rank to another are matched in order.
///
/// # Errors
///
/// A send fails with [`Error::NoSuchRank`] if the process does not exist, and with [`Error::Lost`]
/// if it has ended or cannot be reached. Collectives fail as [`Communicator`] describes.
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
    /// A message of more than 8 KiB may wait for its receive. One to this process itself never
    /// waits: it is [buffered](Self::buffered_send).
    #[inline]
    pub fn send<B: Buffer + ?Sized>(&self, buffer: &B) -> Result<(), Error> {
        self.send_with_tag(buffer, 0)
    }

    /// Like [`send`](Self::send), with a tag.
    #[inline]
    pub fn send_with_tag<B: Buffer + ?Sized>(&self, buffer: &B, tag: Tag) -> Result<(), Error> {
        self.send_and_wait(buffer, tag, self.send_policy())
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
        self.send_and_wait(buffer, tag, WaitPolicy::CopyAfter(WAKING_TIME + copying))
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
            progress.start_send(to, envelope, region, WaitPolicy::Forever)
        });
        Ok(Request::new(loan, self.source, Direction::Send))
    }

    #[inline(always)]
    fn send_and_wait<B: Buffer + ?Sized>(
        &self,
        buffer: &B,
        tag: Tag,
        policy: WaitPolicy<'_>,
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
        let (rank, outcome) = (self.rank, progress.send(message, policy));
        outcome
            .error
            .map_or(Ok(()), |cause| Err(Error::Lost { rank, cause }))
    }

    /// The envelope's data is the size of an element, which the receiver checks against its own.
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
    /// The endpoint can inject longer ones too, but may hold those in this process until its next
    /// call, and a send that has returned must arrive without one.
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
    fn send(&mut self, message: Outgoing<'_>, policy: WaitPolicy<'_>) -> Outcome {
        self.send_while(message, policy, |_| ()).0
    }
}
