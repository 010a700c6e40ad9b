//! Keeps track of the operations in the endpoint, and waits for them.

use std::any::Any;
use std::time::{Duration, Instant};
use std::{mem, thread};

use slab::Slab;

use super::space;
use crate::{
    Completion, CompletionKind, Endpoint, Envelope, Failure, HostId, Region, Selector, Status,
};

/// A wait asks whether it can still end once in this many empty polls.
const POLLS_PER_REVIEW: u32 = 64;
/// The context of operations that nobody waits for. It is no key of [`Progress::operations`].
const DISOWNED: u64 = u64::MAX;
const HOSTS_EXIST: &str = "a communicator's hosts are in the fabric";

/// Names an operation until its outcome is taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket(usize);

impl Ticket {
    #[inline]
    fn context(self) -> u64 {
        self.0 as u64
    }
}

/// How an operation ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    pub(super) status: Status,
    pub(super) error: Option<Failure>,
}

impl From<Completion> for Outcome {
    #[inline]
    fn from(Completion { status, error, .. }: Completion) -> Self {
        Self { status, error }
    }
}

/// When a wait takes matters into its own hands.
#[derive(Clone, Copy)]
pub(super) enum Patience<'a> {
    /// Never: the operation's one peer either answers or is lost.
    Endless,
    /// A receive is cancelled once none of these hosts can send any more.
    WhileAnyOf(&'a [HostId]),
    /// A send that has found no receive in this time goes on from a copy.
    CopyAfter(Duration),
}

enum State {
    Running,
    Ended(Outcome),
    /// Nobody waits for it, but the NIC may still use this buffer.
    Abandoned(#[expect(dead_code, reason = "kept only to be dropped")] Box<dyn Any>),
}

pub(super) struct Progress {
    /// Dropped first, so that the NIC has stopped before abandoned buffers are freed.
    pub(super) endpoint: Endpoint,
    operations: Slab<State>,
}

impl Progress {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.disown_operations(DISOWNED);
        Self {
            endpoint,
            operations: Slab::new(),
        }
    }

    #[inline]
    pub(super) fn start_send(&mut self, to: HostId, envelope: Envelope, buffer: Region) -> Ticket {
        let ticket = Ticket(self.operations.insert(State::Running));
        let started = self.endpoint.send(to, envelope, buffer, ticket.context());
        started.expect(HOSTS_EXIST);
        ticket
    }

    #[inline(always)]
    pub(super) fn start_receive(&mut self, selector: Selector, buffer: Region) -> Ticket {
        let ticket = Ticket(self.operations.insert(State::Running));
        let started = self.endpoint.receive(selector, buffer, ticket.context());
        started.expect(HOSTS_EXIST);
        ticket
    }

    /// Returns only when the operation has ended, so that the NIC is done with its buffer.
    #[inline(always)]
    pub(super) fn wait(&mut self, ticket: Ticket, patience: Patience<'_>) -> Outcome {
        let mut vigil = Vigil::default();
        while !self.has_ended(ticket) {
            if !self.endpoint.advance() && self.idle(&mut vigil) {
                self.review(ticket, patience, &mut vigil);
                continue;
            }
            if let Some((_, status)) = self.endpoint.received(|key| key == ticket.context()) {
                self.operations.remove(ticket.0);
                let error = None;
                return Outcome { status, error };
            }
            self.collect();
        }
        match self.operations.remove(ticket.0) {
            State::Ended(outcome) => outcome,
            _ => unreachable!("the operation has ended"),
        }
    }

    #[inline]
    pub(super) fn has_ended(&self, ticket: Ticket) -> bool {
        matches!(self.operations[ticket.0], State::Ended(_))
    }

    /// Advances every operation once. Says whether any ended.
    pub(super) fn advance(&mut self) -> bool {
        let Some(completion) = self.endpoint.poll() else {
            return false;
        };
        self.record(completion);
        self.collect();
        true
    }

    /// Notes the operations that have ended, without advancing any.
    pub(super) fn collect(&mut self) {
        while let Some(completion) = self.endpoint.completed() {
            self.record(completion);
        }
    }

    /// Passes the time after an empty poll. Says whether the wait is due for a review.
    #[inline]
    pub(super) fn idle(&mut self, vigil: &mut Vigil) -> bool {
        self.endpoint.idle();
        vigil.polls = vigil.polls.wrapping_add(1);
        vigil.polls.is_multiple_of(POLLS_PER_REVIEW)
    }

    /// Whether every message that can ever come from `senders`, while this process waits, has come.
    pub(super) fn is_forsaken_by(&mut self, senders: &[HostId]) -> bool {
        let own = self.endpoint.host();
        let is_silent = |&host: &HostId| host == own || self.endpoint.failure(host).is_some();
        if !senders.iter().all(is_silent) {
            return false;
        }
        // What this process has sent itself arrives before a marker that it sends now.
        let space = space::MARKERS;
        let envelope = Envelope {
            space,
            ..Envelope::default()
        };
        let selector = Selector {
            space,
            source: Some(own),
            ..Selector::default()
        };
        for marker in [
            self.start_send(own, envelope, Region::empty()),
            self.start_receive(selector, Region::empty()),
        ] {
            self.wait(marker, Patience::Endless);
        }
        true
    }

    /// Ends a receive that has no message yet.
    pub(super) fn cancel(&mut self, ticket: Ticket) {
        self.endpoint.cancel(ticket.context());
    }

    /// Gives up on an operation, and keeps its buffer for as long as the NIC may use it.
    pub(super) fn abandon(&mut self, ticket: Ticket, buffer: impl Any) {
        if self.has_ended(ticket) {
            self.operations.remove(ticket.0);
        } else {
            self.operations[ticket.0] = State::Abandoned(Box::new(buffer));
            self.advance();
        }
    }

    #[inline(never)]
    fn record(&mut self, completion: Completion) {
        if completion.context == DISOWNED {
            return;
        }
        let key = completion.context as usize;
        let ended = State::Ended(completion.into());
        if let State::Abandoned(_) = mem::replace(&mut self.operations[key], ended) {
            self.operations.remove(key);
        }
    }

    #[cold]
    fn review(&mut self, ticket: Ticket, patience: Patience<'_>, vigil: &mut Vigil) {
        match patience {
            Patience::WhileAnyOf(senders) if self.is_forsaken_by(senders) => self.cancel(ticket),
            Patience::CopyAfter(limit) if vigil.elapsed() >= limit => {
                self.endpoint.detach(ticket.context());
            }
            _ => {}
        }
    }
}

/// How long one wait has found nothing.
#[derive(Default)]
pub(super) struct Vigil {
    polls: u32,
    first_review: Option<Instant>,
}

impl Vigil {
    fn elapsed(&mut self) -> Duration {
        self.first_review.get_or_insert_with(Instant::now).elapsed()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        // A rank that panics leaves at once: its peers may be waiting for it instead of receiving.
        if thread::panicking() || self.endpoint.is_flushed() {
            return;
        }
        // Peers that are leaving too wait for us in turn, so whatever they offer is discarded.
        self.endpoint.announce(space::MESSAGES);
        while !self.endpoint.is_flushed() {
            match self.endpoint.poll().map(|completion| completion.kind) {
                Some(CompletionKind::Arrived(claim)) => {
                    self.endpoint
                        .receive_claimed(claim, Region::empty(), DISOWNED);
                }
                Some(_) => {}
                None => self.endpoint.idle(),
            }
        }
    }
}
