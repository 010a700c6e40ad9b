//! Operations in flight, and how their ends reach queues and counters.

use std::collections::VecDeque;
use std::sync::Once;

use pioneer::{Claim, Completion, CompletionKind, Failure, Region, Status};

use super::Node;
use super::address::Space;
use super::ep::NOWHERE;
use super::inbox::Landing;
use super::one_sided::Step;
use super::shortcut::Shortcut;
use crate::abi::*;
use crate::{Errno, Outcome, guard};

/// The flags of a tagged receive that gets an entry.
const PLAIN_RECEIVE: u64 = FI_TAGGED | FI_RECV | FI_COMPLETION;
const CONTEXT_BITS: u32 = 48;

/// Who asked for an operation, and how its end is reported.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) ep: usize,
    pub(super) context: usize,
    /// The entry's flags, and `FI_COMPLETION` if a success gets an entry at all.
    pub(super) flags: u64,
}

impl Request {
    pub(super) const NOBODYS: Self = Self {
        ep: NOWHERE,
        context: 0,
        flags: 0,
    };

    /// A request of some `kind`, made by a call with `call_flags` in force.
    #[inline(always)]
    pub(super) fn new(ep: usize, context: usize, kind: u64, call_flags: u64) -> Self {
        let flags = kind | (call_flags & FI_COMPLETION);
        Self { ep, context, flags }
    }

    /// The whole request as the endpoint's context, if it is a plain receive whose own context
    /// leaves room, as any pointer does. It then needs no record.
    #[inline(always)]
    pub(super) fn packed(self) -> Option<u64> {
        let (ep, context) = (self.ep as u64, self.context as u64);
        (self.flags == PLAIN_RECEIVE && context >> CONTEXT_BITS == 0)
            .then_some((ep + 1) << CONTEXT_BITS | context)
    }

    /// The request in one of the endpoint's contexts, unless that is the key of a record.
    pub(super) fn unpack(key: u64) -> Option<Self> {
        (key >> CONTEXT_BITS != 0).then(|| Self::plain_receive(key))
    }

    #[inline(always)]
    fn plain_receive(key: u64) -> Self {
        Self {
            ep: ((key >> CONTEXT_BITS) as usize).wrapping_sub(1),
            context: (key & ((1 << CONTEXT_BITS) - 1)) as usize,
            flags: PLAIN_RECEIVE,
        }
    }

    #[inline(always)]
    pub(super) fn entry(self, status: &Status) -> fi_cq_tagged_entry {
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

    /// The event for an operation that the endpoint has completed.
    pub(super) fn event(self, status: &Status, failure: Option<Failure>) -> Event {
        Event {
            entry: self.entry(status),
            lost: status.message_length - status.length,
            error: failure.map(Errno::from),
        }
    }

    /// The event for an operation that moved no message.
    pub(super) fn bare_event(self, error: Option<Errno>) -> Event {
        Event {
            error,
            ..self.event(&Status::default(), None)
        }
    }
}

pub(super) struct Operation {
    pub(super) request: Request,
    /// What is left to do at its end. A tagged message needs nothing but its report.
    pub(super) sequel: Option<Box<Sequel>>,
}

pub(super) enum Sequel {
    Landing(Landing),
    OneSided(Step),
}

/// An entry that waits in a completion queue.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub(crate) entry: fi_cq_tagged_entry,
    /// The bytes that did not fit.
    pub(crate) lost: usize,
    pub(super) error: Option<Errno>,
}

#[derive(Default)]
pub(crate) struct Queue {
    events: VecDeque<Event>,
}

impl Queue {
    pub(crate) fn take_failure(&mut self) -> Option<(Event, Errno)> {
        let errno = self.events.front()?.error?;
        Some((self.events.pop_front()?, errno))
    }
}

#[derive(Default)]
pub(crate) struct Counter {
    successes: u64,
    errors: u64,
}

impl Counter {
    pub(crate) fn figure(&mut self, errors: bool) -> &mut u64 {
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
        EXPLAINED.call_once(|| crate::complain(failure));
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

impl Node {
    /// Records an operation, which `begin` hands to the endpoint under the context it is given.
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        request: Request,
        sequel: Option<Sequel>,
        begin: impl FnOnce(&mut pioneer::Endpoint, u64) -> Result<(), pioneer::Error>,
    ) -> Outcome {
        begin(&mut self.endpoint, self.operations.vacant_key() as u64)?;
        let sequel = sequel.map(Box::new);
        self.operations.insert(Operation { request, sequel });
        Ok(())
    }

    /// As [`Node::start`], for a message that is already claimed.
    pub(super) fn start_claimed(
        &mut self,
        request: Request,
        sequel: Option<Sequel>,
        claim: Claim,
        into: Region,
    ) {
        let sequel = sequel.map(Box::new);
        let key = self.operations.insert(Operation { request, sequel });
        self.endpoint.receive_claimed(claim, into, key as u64);
    }

    pub(super) fn discard(&mut self, claim: Claim) {
        self.start_claimed(Request::NOBODYS, None, claim, Region::empty());
    }

    /// Gives up to `room` entries to `deliver`, with their indexes, and returns how many.
    #[inline(always)]
    pub(crate) fn read_queue(
        &mut self,
        queue: usize,
        room: usize,
        mut deliver: impl FnMut(usize, fi_cq_tagged_entry),
    ) -> Outcome<usize> {
        if self.queues[queue].events.is_empty() && room > 0 {
            if !self.endpoint.advance() {
                self.idle();
                if !self.endpoint.has_news() {
                    return Err(Errno(FI_EAGAIN));
                }
            }
            let (mut count, Shortcut { ep, .. }) = (0, &self.shortcut);
            let is_plain = |key: u64| Request::plain_receive(key).ep == *ep;
            let room = if self.shortcut.queue == queue {
                room
            } else {
                0
            };
            while count < room
                && let Some((key, status)) = self.endpoint.received(is_plain)
            {
                deliver(count, Request::plain_receive(key).entry(&status));
                count += 1;
            }
            if count > 0 {
                return Ok(count);
            }
        }
        self.read_any(queue, room, deliver)
    }

    #[inline(never)]
    fn read_any(
        &mut self,
        queue: usize,
        room: usize,
        mut deliver: impl FnMut(usize, fi_cq_tagged_entry),
    ) -> Outcome<usize> {
        self.progress();
        let (events, mut count) = (&mut self.queues[queue].events, 0);
        while count < room
            && let Some(event) = events.pop_front_if(|event| event.error.is_none())
        {
            deliver(count, event.entry);
            count += 1;
        }
        match (count, events.front()) {
            (0, None) => Err(Errno(FI_EAGAIN)),
            (0, Some(Event { error: Some(_), .. })) => Err(Errno(FI_EAVAIL)),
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

    /// Passes the time after a poll that found nothing, unless the program has more to do.
    #[inline(always)]
    pub(crate) fn idle(&mut self) {
        let unread = self.queues.len() > 1
            && self
                .queues
                .iter()
                .any(|(_, queue)| !queue.events.is_empty());
        if !unread && !guard::is_contended() {
            self.endpoint.idle();
        }
    }

    #[inline(always)]
    fn finish(&mut self, completion: Completion) {
        let Completion {
            context,
            status,
            error,
            ..
        } = completion;
        if let CompletionKind::Arrived(claim) = completion.kind {
            return self.take_arrival(status, claim);
        }
        let Operation { request, sequel } = match Request::unpack(context) {
            Some(request) => Operation {
                request,
                sequel: None,
            },
            None => self.operations.remove(context as usize),
        };
        if !self.eps.contains(request.ep) {
            return;
        }
        match sequel.map(|sequel| *sequel) {
            None if matches!(error, Some(Failure::PeerExited(_)))
                && request.flags & FI_RECV != 0
                && status.message_length == 0 =>
            {
                self.forsaken.push(request)
            }
            None => self.report(request, request.event(&status, error)),
            Some(Sequel::Landing(landing)) => {
                self.land(request, landing, request.event(&status, error))
            }
            Some(Sequel::OneSided(step)) => self.continue_one_sided(request, step, &status, error),
        }
    }

    fn take_arrival(&mut self, status: Status, claim: Claim) {
        let owner = |space| {
            self.eps
                .iter()
                .find(|(_, ep)| ep.name.space(space) == status.space)
        };
        if let Some((ep, _)) = owner(Space::Untagged) {
            self.take_untagged(ep, status, claim);
        } else if let Some((ep, _)) = owner(Space::Commands) {
            self.take_command(ep, &status, claim);
        } else {
            self.discard(claim);
        }
    }

    /// Counts an operation's end, and queues it if it failed or was asked for.
    pub(super) fn report(&mut self, request: Request, event: Event) {
        let ep = &self.eps[request.ep];
        if let Some(counter) = ep.counter(request.flags) {
            *self.counters[counter].figure(event.error.is_some()) += 1;
        }
        if event.error.is_some() || request.flags & FI_COMPLETION != 0 {
            self.enqueue(request, event);
        }
    }

    pub(super) fn enqueue(&mut self, request: Request, event: Event) {
        if let Some(queue) = self
            .queues
            .get_mut(self.eps[request.ep].queue(request.flags))
        {
            queue.events.push_back(event);
        }
    }
}
