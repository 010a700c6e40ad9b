//! A libfabric endpoint: what it is bound to, and its opening and closing.

use std::collections::BTreeMap;

use pioneer::{Claim, HostId, Status};

use super::address::Space;
use super::completion::Request;
use super::inbox::Inbox;
use super::target::Commands;
use super::{Name, State};
use crate::abi::*;
use crate::{Errno, Outcome};

/// An object that an endpoint can depend on, by its id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Domain(usize),
    Vector(usize),
    Queue(usize),
    Counter(usize),
    PollSet(usize),
}

/// An id that no object has: what an endpoint holds until it is bound.
pub(super) const NO_ID: usize = usize::MAX;

/// What a counter can be bound to.
const COUNTED: [u64; 4] = [FI_SEND, FI_RECV, FI_READ, FI_WRITE];

/// How one direction of an endpoint reports.
pub(super) struct Direction {
    pub(super) queue: usize,
    /// The flags of a call that takes none.
    default_flags: u64,
    /// `FI_COMPLETION`, unless completions are selective.
    forced_flags: u64,
}

impl Direction {
    fn new(default_flags: u64) -> Self {
        Self {
            queue: NO_ID,
            default_flags,
            forced_flags: FI_COMPLETION,
        }
    }

    /// The flags in force for a call that gave these.
    pub(super) fn flags(&self, given: Option<u64>) -> u64 {
        given.unwrap_or(self.default_flags) | self.forced_flags
    }
}

pub(crate) struct Ep {
    pub(crate) name: Name,
    /// A multi-receive buffer with less room than this is given back.
    pub(crate) min_multi_recv: usize,
    pub(super) domain: usize,
    pub(super) vector: usize,
    /// Whether a receive may name its source.
    pub(super) directed: bool,
    pub(super) transmit: Direction,
    pub(super) receive: Direction,
    /// Which of `COUNTED` have a counter, and the counter of each.
    counted: u64,
    counters: [usize; COUNTED.len()],
    pub(super) inbox: Inbox,
    /// Messages that a peek has claimed, by the peek's context.
    pub(super) claims: BTreeMap<usize, (Status, Claim)>,
    /// The one-sided commands of each origin that have not been carried out.
    pub(super) commands: BTreeMap<HostId, Commands>,
    /// How many of its operations wait for a reply or a receipt.
    pub(super) unanswered: usize,
}

impl Ep {
    fn bind(&mut self, resource: Resource, flags: u64) -> Outcome {
        match resource {
            Resource::Vector(vector) if self.vector == NO_ID => self.vector = vector,
            Resource::Queue(queue) if flags & (FI_SEND | FI_RECV) != 0 => {
                for (flag, side) in [(FI_SEND, &mut self.transmit), (FI_RECV, &mut self.receive)] {
                    if flags & flag != 0 {
                        side.queue = queue;
                        if flags & FI_SELECTIVE_COMPLETION != 0 {
                            side.forced_flags = 0;
                        }
                    }
                }
            }
            Resource::Counter(counter) => {
                for (kind, bound) in COUNTED.into_iter().zip(&mut self.counters) {
                    if flags & kind != 0 {
                        self.counted |= kind;
                        *bound = counter;
                    }
                }
            }
            _ => return Err(Errno(FI_EINVAL)),
        }
        Ok(())
    }

    /// Fails unless the endpoint has an address vector, and a queue or a counter.
    pub(crate) fn check_bindings(&self) -> Outcome {
        if self.vector == NO_ID {
            return Err(Errno(FI_ENOAV));
        }
        if self.transmit.queue == NO_ID && self.receive.queue == NO_ID && self.counted == 0 {
            return Err(Errno(FI_ENOCQ));
        }
        Ok(())
    }

    pub(super) fn uses(&self, resource: Resource) -> bool {
        match resource {
            Resource::Domain(id) => self.domain == id,
            Resource::Vector(id) => self.vector == id,
            Resource::Queue(id) => self.transmit.queue == id || self.receive.queue == id,
            Resource::Counter(id) => self.counters.contains(&id),
            Resource::PollSet(_) => false,
        }
    }

    /// Where an operation with these completion flags is reported.
    pub(super) fn queue(&self, flags: u64) -> usize {
        match flags & FI_RECV {
            0 => self.transmit.queue,
            _ => self.receive.queue,
        }
    }

    /// Where it is counted, if anywhere.
    pub(super) fn counter(&self, flags: u64) -> Option<usize> {
        if flags & self.counted == 0 {
            return None;
        }
        let kind = COUNTED.iter().position(|kind| flags & kind != 0)?;
        Some(self.counters[kind])
    }
}

impl State {
    /// Fails with `FI_ENOSPC` once the process has used up its [`Name::PER_HOST`] names.
    pub(crate) fn open_ep(
        &mut self,
        domain: usize,
        capabilities: u64,
        transmit_flags: u64,
        receive_flags: u64,
    ) -> Outcome<usize> {
        let name = Name::new(self.endpoint.host(), self.eps_opened).ok_or(Errno(FI_ENOSPC))?;
        self.eps_opened += 1;
        self.endpoint.announce(name.space(Space::Untagged));
        self.endpoint.announce(name.space(Space::Commands));
        Ok(self.eps.insert(Ep {
            name,
            min_multi_recv: pioneer::INJECT_LIMIT,
            domain,
            vector: NO_ID,
            directed: capabilities & FI_DIRECTED_RECV != 0,
            transmit: Direction::new(transmit_flags),
            receive: Direction::new(receive_flags),
            counted: 0,
            counters: [NO_ID; COUNTED.len()],
            inbox: Inbox::default(),
            claims: BTreeMap::new(),
            commands: BTreeMap::new(),
            unanswered: 0,
        }))
    }

    pub(crate) fn bind(&mut self, ep: usize, resource: Resource, flags: u64) -> Outcome {
        self.eps[ep].bind(resource, flags)?;
        self.refresh_fast_path();
        Ok(())
    }

    /// Drops the endpoint's operations unreported, and whatever else comes for it.
    ///
    /// The last one to close waits until all that the process has sent can arrive without it.
    pub(crate) fn close_ep(&mut self, id: usize) -> Outcome {
        let ep = self.eps.remove(id);
        self.refresh_fast_path();
        let mut running = Vec::new();
        for (key, operation) in &mut self.operations {
            if operation.request.ep == id {
                operation.request = Request::UNREPORTED;
                self.endpoint.cancel(key as u64);
                self.endpoint.detach(key as u64);
                running.push(key);
            }
        }
        let plain_receives = |state: &Self| -> Vec<u64> {
            let is_ours = |&key: &u64| Request::unpack(key).is_some_and(|plain| plain.ep == id);
            let unfinished = state.endpoint.unfinished_receives();
            unfinished.filter(is_ours).collect()
        };
        for key in plain_receives(self) {
            self.endpoint.cancel(key);
        }
        self.orphaned.retain(|request| request.ep != id);
        for (_, claim) in ep.claims.into_values().chain(ep.inbox.into_waiting()) {
            self.discard(claim);
        }
        // Later messages for it then reach `take_arrival`, which discards them.
        self.endpoint.announce(ep.name.space(Space::Tagged));
        self.endpoint.announce(ep.name.space(Space::Transfers));
        // The caller may free its buffers on return, so transfers that are under way must end first.
        let is_running = |state: &Self, key: usize| {
            let operation = state.operations.get(key);
            operation.is_some_and(|operation| operation.request.ep == NO_ID)
        };
        while self.progress()
            || running.iter().any(|&key| is_running(self, key))
            || !plain_receives(self).is_empty()
            || (self.eps.is_empty() && !self.endpoint.is_flushed())
        {
            self.endpoint.idle();
        }
        self.staged.retain(|_, staged| staged.ep != id);
        Ok(())
    }

    /// The name at `address` in the endpoint's vector.
    pub(super) fn peer(&self, ep: &Ep, address: u64) -> Outcome<Name> {
        let vector = self.vectors.get(ep.vector).ok_or(Errno(FI_EOPBADSTATE))?;
        vector.get(address)
    }

    /// The host that a receive from `address` is limited to.
    pub(super) fn source(&self, ep: &Ep, address: u64) -> Outcome<Option<HostId>> {
        if address == FI_ADDR_UNSPEC || !ep.directed {
            return Ok(None);
        }
        Ok(Some(self.peer(ep, address)?.host))
    }
}
