//! Receiving and probing.

use std::slice;
use std::time::Duration;

use super::data::{bytes_of_mut, element_size};
use super::lend::Loan;
use super::progress::{Outcome, WaitPolicy, WaitTimer};
use super::request::Direction;
use super::{Buffer, Communicator, Equivalence, Error, Rank, Request, Tag, space};
use crate::{Failure, HostId, Selector};

/// Describes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    rank: Rank,
    tag: Tag,
    bytes: usize,
}

impl Status {
    /// The rank that sent it. For a finished send, the rank that it went to.
    pub fn source_rank(&self) -> Rank {
        self.rank
    }

    /// Its tag.
    pub fn tag(&self) -> Tag {
        self.tag
    }

    /// How many whole elements of type `T` it has.
    pub fn count<T: Equivalence>(&self) -> usize {
        self.bytes / element_size::<T>()
    }
}

/// Where messages come from: one process, or [any](Communicator::any_process).
///
/// A receive without a tag takes any tag. The elements that it takes must have the size of those
/// that were sent, unless one side uses bytes.
///
/// # Errors
///
/// Every call fails with [`Error::NoSuchRank`] if the process does not exist. One that looks for a
/// message fails with [`Error::Lost`] if its source is lost, and one that waits with
/// [`Error::NoSender`] if no rank is left to send it. A message that does not fit its receive gives
/// [`Error::Truncated`], [`Error::ElementSize`] or [`Error::Empty`].
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
/// # fn main() { on_ranks(2, |world| {
/// if world.rank() == 0 {
///     world.process_at_rank(1).send_with_tag(&[1.5, 2.5], 7)?;
/// } else {
///     let status = world.any_process().probe()?;
///     assert_eq!((status.tag(), status.count::<f64>()), (7, 2));
///     let (values, _) = world.process_at_rank(status.source_rank()).receive_vec::<f64>()?;
///     assert_eq!(values, [1.5, 2.5]);
/// }
/// # Ok(()) }); }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub(super) communicator: &'a Communicator,
    rank: Option<Rank>,
}

impl<'a> Source<'a> {
    #[inline]
    pub(super) fn new(communicator: &'a Communicator, rank: Option<Rank>) -> Self {
        Self { communicator, rank }
    }

    /// Receives one value.
    #[inline]
    pub fn receive<T: Equivalence>(&self) -> Result<(T, Status), Error> {
        self.take_value(None)
    }

    /// Like [`receive`](Self::receive), for one tag.
    #[inline]
    pub fn receive_with_tag<T: Equivalence>(&self, tag: Tag) -> Result<(T, Status), Error> {
        self.take_value(Some(tag))
    }

    /// Receives a message of any length.
    pub fn receive_vec<T: Equivalence>(&self) -> Result<(Vec<T>, Status), Error> {
        self.take_vec(self.probe()?)
    }

    /// Like [`receive_vec`](Self::receive_vec), for one tag.
    pub fn receive_vec_with_tag<T: Equivalence>(
        &self,
        tag: Tag,
    ) -> Result<(Vec<T>, Status), Error> {
        self.take_vec(self.probe_with_tag(tag)?)
    }

    /// Receives into the start of `buffer`. [`Status::count`] says how much of it was filled.
    #[inline]
    pub fn receive_into<B: Buffer + ?Sized>(&self, buffer: &mut B) -> Result<Status, Error> {
        self.take_into(buffer, None)
    }

    /// Like [`receive_into`](Self::receive_into), for one tag.
    #[inline]
    pub fn receive_into_with_tag<B: Buffer + ?Sized>(
        &self,
        buffer: &mut B,
        tag: Tag,
    ) -> Result<Status, Error> {
        self.take_into(buffer, Some(tag))
    }

    /// Starts to receive at most `buffer.len()` elements. [`Request::wait`] gives the vector back,
    /// cut to the message's length.
    pub fn immediate_receive_into<T: Equivalence>(
        &self,
        buffer: Vec<T>,
    ) -> Result<Request<'a, T>, Error> {
        self.start(buffer, None)
    }

    /// Like [`immediate_receive_into`](Self::immediate_receive_into), for one tag.
    pub fn immediate_receive_into_with_tag<T: Equivalence>(
        &self,
        buffer: Vec<T>,
        tag: Tag,
    ) -> Result<Request<'a, T>, Error> {
        self.start(buffer, Some(tag))
    }

    /// Waits for a message, and describes it without receiving it.
    pub fn probe(&self) -> Result<Status, Error> {
        self.await_message(None)
    }

    /// Like [`probe`](Self::probe), for one tag.
    pub fn probe_with_tag(&self, tag: Tag) -> Result<Status, Error> {
        self.await_message(Some(tag))
    }

    /// Describes the message that a receive would take now, if there is one.
    pub fn immediate_probe(&self) -> Result<Option<Status>, Error> {
        self.try_probe(None)
    }

    /// Like [`immediate_probe`](Self::immediate_probe), for one tag.
    pub fn immediate_probe_with_tag(&self, tag: Tag) -> Result<Option<Status>, Error> {
        self.try_probe(Some(tag))
    }

    #[inline(always)]
    fn take_value<T: Equivalence>(&self, tag: Option<Tag>) -> Result<(T, Status), Error> {
        let mut value = T::zeroed();
        let status = self.take_into(&mut value, tag)?;
        match status.bytes {
            0 => Err(Error::Empty { rank: status.rank }),
            _ => Ok((value, status)),
        }
    }

    fn take_vec<T: Equivalence>(&self, probed: Status) -> Result<(Vec<T>, Status), Error> {
        let mut values = bytemuck::zeroed_vec(probed.count::<T>());
        let sender = self.communicator.process_at_rank(probed.rank);
        let status = sender.receive_into_with_tag(&mut values, probed.tag)?;
        Ok((values, status))
    }

    #[inline(always)]
    fn take_into<B: Buffer + ?Sized>(
        &self,
        buffer: &mut B,
        tag: Option<Tag>,
    ) -> Result<Status, Error> {
        let (selector, buffer) = (self.selector(tag)?, bytes_of_mut(buffer));
        let policy = WaitPolicy::WhileAnyOf(self.senders());
        let mut progress = self.communicator.progress().borrow_mut();
        self.check_outcome::<B::Item>(progress.receive(selector, buffer, policy))
    }

    fn start<T: Equivalence>(
        &self,
        buffer: Vec<T>,
        tag: Option<Tag>,
    ) -> Result<Request<'a, T>, Error> {
        let selector = self.selector(tag)?;
        let loan = Loan::new(self.communicator.progress(), buffer, |progress, region| {
            progress.start_receive(selector, region)
        });
        Ok(Request::new(loan, *self, Direction::Receive))
    }

    fn try_probe(&self, tag: Option<Tag>) -> Result<Option<Status>, Error> {
        let selector = self.selector(tag)?;
        let endpoint = &mut self.communicator.progress().borrow_mut().endpoint;
        if let Some(message) = endpoint.probe(selector) {
            return Ok(Some(self.describe(&message)));
        }
        let failure = match selector.source {
            Some(host) => endpoint.failure(host),
            None => endpoint.failure(endpoint.host()),
        };
        endpoint.idle();
        failure.map_or(Ok(None), |cause| Err(self.lost(cause, endpoint.host())))
    }

    fn await_message(&self, tag: Option<Tag>) -> Result<Status, Error> {
        let selector = self.selector(tag)?;
        let mut progress = self.communicator.progress().borrow_mut();
        let (mut timer, mut drained) = (WaitTimer::default(), false);
        loop {
            // A completion that nobody has taken would keep the endpoint from sleeping.
            progress.collect();
            if let Some(message) = progress.endpoint.probe(selector) {
                return Ok(self.describe(&message));
            }
            if drained {
                drop(progress);
                return self.try_probe(tag)?.ok_or(Error::NoSender);
            }
            drained = progress.idle(&mut timer) && progress.has_drained(self.senders());
        }
    }

    #[inline]
    fn selector(&self, tag: Option<Tag>) -> Result<Selector, Error> {
        let source = self.rank.map(|rank| self.communicator.host_of(rank));
        Ok(Selector {
            space: space::MESSAGES,
            source: source.transpose()?,
            tag: self.communicator.endpoint_tag(tag.unwrap_or(0)),
            ignore: tag.map_or(Tag::MAX.into(), |_| 0),
        })
    }

    /// The hosts that this source stands for. Its rank has been checked.
    #[inline]
    pub(super) fn senders(&self) -> &'a [HostId] {
        let hosts = &self.communicator.hosts;
        self.rank
            .map_or(hosts, |rank| slice::from_ref(&hosts[rank]))
    }

    /// A send to this process itself is copied at once, since a process that waits for the send
    /// cannot post its receive.
    #[inline]
    pub(super) fn send_policy(&self) -> WaitPolicy<'static> {
        match self.rank == Some(self.communicator.rank) {
            true => WaitPolicy::CopyAfter(Duration::ZERO),
            false => WaitPolicy::Forever,
        }
    }

    #[inline]
    fn describe(&self, message: &crate::Status) -> Status {
        Status {
            rank: self.communicator.ranks[message.source.index()],
            tag: message.tag as Tag,
            bytes: message.message_length,
        }
    }

    /// Turns the outcome of an operation on elements of type `T` into the caller's result.
    #[inline]
    pub(super) fn check_outcome<T>(&self, outcome: Outcome) -> Result<Status, Error> {
        let expected = element_size::<T>();
        match (outcome.error, outcome.status.data) {
            (None, Some(sent)) if sent as usize == expected => Ok(self.describe(&outcome.status)),
            _ => self.check_unusual(outcome, expected),
        }
    }

    #[inline(never)]
    fn check_unusual(&self, outcome: Outcome, expected: usize) -> Result<Status, Error> {
        let status = self.describe(&outcome.status);
        let Status { rank, bytes, .. } = status;
        let sent = outcome.status.data.unwrap_or(1) as usize;
        let sizes_agree = sent == expected || sent == 1 || expected == 1;
        match outcome.error {
            None | Some(Failure::Truncated) if !sizes_agree || !bytes.is_multiple_of(expected) => {
                Err(Error::ElementSize {
                    rank,
                    bytes,
                    sent,
                    expected,
                })
            }
            None => Ok(status),
            Some(Failure::Truncated) => {
                let room = outcome.status.length;
                Err(Error::Truncated { rank, bytes, room })
            }
            Some(Failure::Cancelled) => Err(Error::NoSender),
            Some(cause) => Err(self.lost(cause, outcome.status.source)),
        }
    }

    fn lost(&self, cause: Failure, host: HostId) -> Error {
        let rank = self.rank.unwrap_or(self.communicator.ranks[host.index()]);
        Error::Lost { rank, cause }
    }
}
