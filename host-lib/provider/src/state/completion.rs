//! Operations in flight, and how their completions reach queues and counters.
//!
//! A *plain receive* is a tagged receive whose success gets a queue entry, as nearly all of an MPI's
//! do. Its request is packed into the endpoint's 64-bit context. Every other operation has a record
//! in [`State::operations`], whose key is the context.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Once;

use pioneer::{Claim, Completion, CompletionKind, Failure, Region, Status};

use super::State;
use super::address::Space;
use super::ep::NO_ID;
use super::inbox::Placement;
use super::one_sided::Step;
use super::staging::STAGED;
use crate::abi::*;
use crate::threads::{self, Call};
use crate::{Errno, Outcome, guard};

const PLAIN_RECEIVE: u64 = FI_TAGGED | FI_RECV | FI_COMPLETION;
/// A packed request has the caller's context in these low bits, and its endpoint plus one above.
const CONTEXT_BITS: u32 = 48;

/// Who asked for an operation, and how its end is reported.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) ep: usize,
    pub(super) context: usize,
    /// The entry's flags, `FI_COMPLETION` if a success gets an entry at all, and [`STAGED`].
    pub(super) flags: u64,
}

impl Request {
    /// For an operation of the provider's own, or of an endpoint that has been closed.
    pub(super) const UNREPORTED: Self = Self {
        ep: NO_ID,
        context: 0,
        flags: 0,
    };

    /// A request of some `kind`, made by a call with `call_flags` in force.
    pub(super) fn new(ep: usize, context: usize, kind: u64, call_flags: u64) -> Self {
        let flags = kind | (call_flags & (FI_COMPLETION | STAGED));
        Self { ep, context, flags }
    }

    /// The request packed into a context, if it is a plain receive and the caller's own context
    /// fits, as any pointer does.
    pub(super) fn packed(self) -> Option<u64> {
        let (ep, context) = (self.ep as u64, self.context as u64);
        (self.flags == PLAIN_RECEIVE && context >> CONTEXT_BITS == 0)
            .then_some((ep + 1) << CONTEXT_BITS | context)
    }

    /// The request that is packed into `key`, or `None` if that is the key of a record.
    pub(super) fn unpack(key: u64) -> Option<Self> {
        (key >> CONTEXT_BITS != 0).then(|| Self::plain_receive(key))
    }

    fn plain_receive(key: u64) -> Self {
        Self {
            ep: ((key >> CONTEXT_BITS) as usize).wrapping_sub(1),
            context: (key & ((1 << CONTEXT_BITS) - 1)) as usize,
            flags: PLAIN_RECEIVE,
        }
    }

    pub(super) fn tagged_entry(self, status: &Status) -> fi_cq_tagged_entry {
        let has_data = status.data.is_some() && self.flags & FI_RECV != 0;
        fi_cq_tagged_entry {
            op_context: self.context,
            flags: (self.flags & !FI_COMPLETION) | (u64::from(has_data) * FI_REMOTE_CQ_DATA),
            len: status.length,
            buf: 0,
            data: status.data.unwrap_or(0).into(),
            tag: status.tag,
        }
    }

    /// The entry for an operation that the endpoint has completed.
    pub(super) fn queue_entry(self, status: &Status, failure: Option<Failure>) -> QueueEntry {
        QueueEntry {
            tagged: self.tagged_entry(status),
            overflow: status.message_length - status.length,
            error: failure.map(Errno::from),
        }
    }

    /// The entry for an operation that moved no message.
    pub(super) fn empty_entry(self, error: Option<Errno>) -> QueueEntry {
        QueueEntry {
            error,
            ..self.queue_entry(&Status::default(), None)
        }
    }
}

pub(super) struct Operation {
    pub(super) request: Request,
    /// What to do when it completes. A send or a tagged receive has none, and is only reported.
    pub(super) continuation: Option<Box<Continuation>>,
}

pub(super) enum Continuation {
    Placement(Placement),
    OneSided(Step),
}

/// An entry that waits in a completion queue.
#[derive(Clone, Copy)]
pub(crate) struct QueueEntry {
    pub(crate) tagged: fi_cq_tagged_entry,
    /// The bytes that did not fit.
    pub(crate) overflow: usize,
    pub(super) error: Option<Errno>,
}

#[derive(Default)]
pub(crate) struct Queue {
    entries: VecDeque<QueueEntry>,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: QueueEntry) {
        self.entries.push_back(entry);
    }

    /// Delivers the entries before the first failure to `places`, and gives the first that is left.
    #[inline(always)]
    fn take_successes(
        &mut self,
        places: Range<usize>,
        deliver: &mut impl FnMut(usize, fi_cq_tagged_entry),
    ) -> usize {
        let mut count = places.start;
        while count < places.end
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.error.is_none())
        {
            deliver(count, entry.tagged);
            count += 1;
        }
        count
    }

    /// Takes the first entry, if that is a failure.
    pub(crate) fn take_failure(&mut self) -> Option<(QueueEntry, Errno)> {
        let errno = self.entries.front()?.error?;
        Some((self.entries.pop_front()?, errno))
    }
}

#[derive(Default)]
pub(crate) struct Counter {
    successes: u64,
    errors: u64,
}

impl Counter {
    /// The count of errors, or else of successes.
    pub(crate) fn value(&mut self, errors: bool) -> &mut u64 {
        match errors {
            true => &mut self.errors,
            false => &mut self.successes,
        }
    }
}

impl From<Failure> for Errno {
    #[cold]
    fn from(failure: Failure) -> Self {
        let errno = match failure {
            Failure::Truncated => return Self(FI_ETRUNC),
            Failure::Cancelled => return Self(FI_ECANCELED),
            Failure::PeerExited(_) | Failure::Unreachable(_) => FI_EHOSTUNREACH,
            _ => FI_EIO,
        };
        // An MPI passes on no more than the error's number.
        static EXPLAINED: Once = Once::new();
        EXPLAINED.call_once(|| crate::print_error(failure));
        Self(errno)
    }
}

impl From<pioneer::Error> for Errno {
    #[cold]
    fn from(error: pioneer::Error) -> Self {
        match error {
            pioneer::Error::Busy => Self(FI_EAGAIN),
            pioneer::Error::TooLong(_) => Self(FI_EMSGSIZE),
            pioneer::Error::Failed(failure) => failure.into(),
            _ => Self(FI_EINVAL),
        }
    }
}

impl State {
    /// Records an operation, which `begin` hands to the endpoint under the context it is given.
    pub(super) fn start(
        &mut self,
        request: Request,
        continuation: Option<Continuation>,
        begin: impl FnOnce(&mut pioneer::Endpoint, u64) -> Result<(), pioneer::Error>,
    ) -> Outcome {
        begin(&mut self.endpoint, self.operations.vacant_key() as u64)?;
        let continuation = continuation.map(Box::new);
        self.operations.insert(Operation {
            request,
            continuation,
        });
        Ok(())
    }

    /// As [`State::start`], for a message that is already claimed.
    pub(super) fn start_claimed(
        &mut self,
        request: Request,
        continuation: Option<Continuation>,
        claim: Claim,
        into: Region,
    ) {
        let continuation = continuation.map(Box::new);
        let key = self.operations.insert(Operation {
            request,
            continuation,
        });
        self.endpoint.receive_claimed(claim, into, key as u64);
    }

    pub(super) fn discard(&mut self, claim: Claim) {
        self.start_claimed(Request::UNREPORTED, None, claim, Region::empty());
    }

    /// Gives up to `room` entries to `deliver`, with their indexes, and returns how many.
    ///
    /// Fails with `FI_EAGAIN` if there is none, and with `FI_EAVAIL` if the first is a failure.
    #[inline(always)]
    pub(crate) fn read_queue(
        &mut self,
        queue: usize,
        room: usize,
        call: Call,
        mut deliver: impl FnMut(usize, fi_cq_tagged_entry),
    ) -> Outcome<usize> {
        if !self.queues[queue].entries.is_empty() || room == 0 {
            return self.read_queued(queue, room, deliver);
        }
        if !self.endpoint.advance() {
            self.idle(call);
            if !self.endpoint.has_news() {
                return Err(Errno(FI_EAGAIN));
            }
        }
        match self.take_plain_receives(queue, 0..room, &mut deliver) {
            0 => self.read_queued(queue, room, deliver),
            count => Ok(count),
        }
    }

    /// Plain receives of the fast path's endpoint go straight to the caller, past the queue, which
    /// must be empty. Gives the first of `places` that is left.
    #[inline(always)]
    fn take_plain_receives(
        &mut self,
        queue: usize,
        places: Range<usize>,
        deliver: &mut impl FnMut(usize, fi_cq_tagged_entry),
    ) -> usize {
        let (mut count, fast) = (places.start, &self.fast_path);
        let is_plain = |key: u64| Request::plain_receive(key).ep == fast.ep;
        let room = if fast.queue == queue { places.end } else { 0 };
        while count < room
            && let Some((key, status)) = self.endpoint.received(is_plain)
        {
            deliver(count, Request::plain_receive(key).tagged_entry(&status));
            count += 1;
        }
        count
    }

    #[inline(never)]
    fn read_queued(
        &mut self,
        queue: usize,
        room: usize,
        mut deliver: impl FnMut(usize, fi_cq_tagged_entry),
    ) -> Outcome<usize> {
        let mut count = self.queues[queue].take_successes(0..room, &mut deliver);
        if self.endpoint.advance() {
            if self.queues[queue].is_empty() {
                count = self.take_plain_receives(queue, count..room, &mut deliver);
            }
            if self.endpoint.has_news() {
                self.progress();
                count = self.queues[queue].take_successes(count..room, &mut deliver);
            }
        }
        match (count, self.queues[queue].entries.front()) {
            (0, None) => Err(Errno(FI_EAGAIN)),
            (0, Some(QueueEntry { error: Some(_), .. })) => Err(Errno(FI_EAVAIL)),
            _ => Ok(count),
        }
    }

    /// Steps the endpoint once, and says whether anything completed.
    pub(crate) fn progress(&mut self) -> bool {
        let Some(first) = self.endpoint.poll() else {
            return false;
        };
        let mut next = Some(first);
        while let Some(completion) = next {
            self.finish(completion);
            next = self.endpoint.completed();
        }
        true
    }

    /// Spins or sleeps after a poll that found nothing, unless another queue has entries to read or
    /// another thread waits to enter.
    pub(crate) fn idle(&mut self, call: Call) {
        let has_entries = |(_, queue): (_, &Queue)| !queue.entries.is_empty();
        let unread = self.queues.len() > 1 && self.queues.iter().any(has_entries);
        if !unread && !guard::is_contended() {
            (self.endpoint).idle_and_sleep_if(|| call == Call::Wait || threads::is_alone());
        }
    }

    fn finish(&mut self, completion: Completion) {
        let (context, status, error) = (completion.context, completion.status, completion.error);
        if let CompletionKind::Arrived(claim) = completion.kind {
            return self.take_arrival(status, claim);
        }
        let (request, continuation) = match Request::unpack(context) {
            Some(request) => (request, None),
            None => {
                let operation = self.operations.remove(context as usize);
                (operation.request, operation.continuation)
            }
        };
        if !self.eps.contains(request.ep) {
            return;
        }
        match continuation.map(|continuation| *continuation) {
            None if matches!(error, Some(Failure::PeerExited(_)))
                && request.flags & FI_RECV != 0
                && status.message_length == 0 =>
            {
                self.orphaned.push(request)
            }
            None => self.report(request, request.queue_entry(&status, error)),
            Some(Continuation::Placement(placement)) => {
                self.finish_untagged(request, placement, request.queue_entry(&status, error))
            }
            Some(Continuation::OneSided(step)) => {
                self.continue_one_sided(request, step, &status, error)
            }
        }
    }

    fn take_arrival(&mut self, status: Status, claim: Claim) {
        let eps = &self.eps;
        let owner = |space| (eps.iter()).find(|(_, ep)| ep.name.space(space) == status.space);
        if let Some((ep, _)) = owner(Space::Untagged) {
            self.take_untagged(ep, status, claim);
        } else if let Some((ep, _)) = owner(Space::Commands) {
            self.take_command(ep, &status, claim);
        } else {
            self.discard(claim);
        }
    }

    /// Counts a completed operation, and queues its entry if it failed or the caller asked for one.
    pub(super) fn report(&mut self, request: Request, mut entry: QueueEntry) {
        if request.flags & STAGED != 0 {
            entry = self.unstage(entry);
        }
        let ep = &self.eps[request.ep];
        if let Some(counter) = ep.counter(request.flags) {
            *self.counters[counter].value(entry.error.is_some()) += 1;
        }
        if entry.error.is_some() || request.flags & FI_COMPLETION != 0 {
            self.enqueue(request, entry);
        }
    }

    pub(super) fn enqueue(&mut self, request: Request, entry: QueueEntry) {
        let queue = self.eps[request.ep].queue(request.flags);
        if let Some(queue) = self.queues.get_mut(queue) {
            queue.push(entry);
        }
    }
}
