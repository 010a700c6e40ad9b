//! Keeps track of the operations in the endpoint, and waits for them.

use std::any::Any;
use std::time::{Duration, Instant};
use std::{mem, thread};

use slab::Slab;

use super::space;
use crate::{
    Completion, CompletionKind, Endpoint, Envelope, Failure, HostId, Region, Selector, Status,
};

/// A wait applies its [`WaitPolicy`] once in this many empty polls.
const POLLS_PER_CHECK: u32 = 64;
/// The context of operations that nobody waits for. It is no key of [`Progress::operations`].
const DISOWNED: u64 = u64::MAX;
const HOSTS_EXIST: &str = "a communicator's hosts are in the fabric";

/// Names an operation until its outcome is taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct OperationId(usize);

impl OperationId {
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

/// What a wait does about an operation that is not completing.
#[derive(Clone, Copy)]
pub(super) enum WaitPolicy<'a> {
    /// Nothing: the operation has one peer, which either completes it or is reported lost.
    Forever,
    /// A receive is cancelled once none of these hosts can send any more.
    WhileAnyOf(&'a [HostId]),
    /// A send that has found no receive in this time completes, and the endpoint keeps a copy.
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
    pub(super) fn start_send(
        &mut self,
        to: HostId,
        envelope: Envelope,
        buffer: Region,
        policy: WaitPolicy<'_>,
    ) -> OperationId {
        let id = OperationId(self.operations.insert(State::Running));
        let may_push = !matches!(policy, WaitPolicy::CopyAfter(_));
        let started = self
            .endpoint
            .start_send(to, envelope, buffer, id.context(), may_push);
        started.expect(HOSTS_EXIST);
        id
    }

    #[inline(always)]
    pub(super) fn start_receive(&mut self, selector: Selector, buffer: Region) -> OperationId {
        let id = OperationId(self.operations.insert(State::Running));
        let started = self.endpoint.receive(selector, buffer, id.context());
        started.expect(HOSTS_EXIST);
        id
    }

    /// Returns only when the operation has ended, so that the NIC is done with its buffer.
    #[inline(always)]
    pub(super) fn wait(&mut self, id: OperationId, policy: WaitPolicy<'_>) -> Outcome {
        let mut timer = WaitTimer::default();
        while !self.has_ended(id) {
            if !self.endpoint.advance() && self.idle(&mut timer) {
                self.apply_policy(id, policy, &mut timer);
                continue;
            }
            if let Some((_, status)) = self.endpoint.received(|key| key == id.context()) {
                self.operations.remove(id.0);
                let error = None;
                return Outcome { status, error };
            }
            self.collect();
        }
        match self.operations.remove(id.0) {
            State::Ended(outcome) => outcome,
            _ => unreachable!("the operation has ended"),
        }
    }

    #[inline]
    pub(super) fn has_ended(&self, id: OperationId) -> bool {
        matches!(self.operations[id.0], State::Ended(_))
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

    /// Spins or sleeps after an empty poll. Says whether the wait should now apply its policy.
    #[inline]
    pub(super) fn idle(&mut self, timer: &mut WaitTimer) -> bool {
        self.endpoint.idle();
        timer.polls = timer.polls.wrapping_add(1);
        timer.polls.is_multiple_of(POLLS_PER_CHECK)
    }

    /// Whether nothing more can come from `senders` while this process waits: each is lost or is
    /// this process itself, and all that they sent has arrived.
    pub(super) fn has_drained(&mut self, senders: &[HostId]) -> bool {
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
            self.start_send(own, envelope, Region::empty(), WaitPolicy::Forever),
            self.start_receive(selector, Region::empty()),
        ] {
            self.wait(marker, WaitPolicy::Forever);
        }
        true
    }

    /// Ends a receive that has no message yet.
    pub(super) fn cancel(&mut self, id: OperationId) {
        self.endpoint.cancel(id.context());
    }

    /// Gives up on an operation, and keeps its buffer for as long as the NIC may use it.
    pub(super) fn abandon(&mut self, id: OperationId, buffer: impl Any) {
        if self.has_ended(id) {
            self.operations.remove(id.0);
        } else {
            self.operations[id.0] = State::Abandoned(Box::new(buffer));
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
    fn apply_policy(&mut self, id: OperationId, policy: WaitPolicy<'_>, timer: &mut WaitTimer) {
        match policy {
            WaitPolicy::WhileAnyOf(senders) if self.has_drained(senders) => self.cancel(id),
            WaitPolicy::CopyAfter(limit) if timer.elapsed() >= limit => {
                self.endpoint.detach(id.context());
            }
            _ => {}
        }
    }
}

/// Measures how long one wait has found nothing. The clock is first read at the first check.
#[derive(Default)]
pub(super) struct WaitTimer {
    polls: u32,
    first_check: Option<Instant>,
}

impl WaitTimer {
    fn elapsed(&mut self) -> Duration {
        self.first_check.get_or_insert_with(Instant::now).elapsed()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        // A rank that panics leaves at once: its peers may be waiting for it instead of receiving.
        if thread::panicking() || self.endpoint.is_flushed() {
            return;
        }
        // A peer that is leaving too waits in this same loop for its sends to be received. To avoid
        // a deadlock, every message that arrives from now on is received and discarded.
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
