//! Remote reads, writes and atomics, as their origin sees them.
//!
//! Each is a command and a reply. The origin posts a receive for the reply, under a tag of its
//! own, and sends the command; a write's data follows as a message of its own, and a read's data
//! is its reply, so neither is copied. The reply's completion data is the outcome. The
//! [target](super::target) replies once it has done the work, so every level of completion is met.

use pioneer::{Envelope, Failure, HostId, INJECT_LIMIT, Selector, Status};
use serde::{Deserialize, Serialize};

use super::address::Space;
use super::completion::{Continuation, Request};
use super::target::Notice;
use super::{Arithmetic, Name, State};
use crate::abi::*;
use crate::buffer::Buffer;
use crate::{Errno, Outcome};

/// The most operations of one endpoint that wait for an answer. Each holds memory at both ends.
const MOST_UNANSWERED: usize = 4096;

/// A place in a peer's registered memory.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) peer: u64,
    pub(crate) key: u64,
    pub(crate) offset: u64,
    /// If set, the peer gets a completion with this data.
    pub(crate) data: Option<u32>,
}

impl Target {
    pub(crate) fn new(peer: u64, offset: u64, key: u64) -> Self {
        Self {
            peer,
            key,
            offset,
            data: None,
        }
    }

    /// Adds completion data, of which four bytes travel, if `flags` ask for that.
    pub(crate) fn with_data(self, data: u64, flags: u64) -> Self {
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data as u32);
        Self { data, ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Command<'a> {
    pub(super) reply_space: u16,
    pub(super) key: u64,
    pub(super) offset: u64,
    pub(super) length: usize,
    pub(super) data: Option<u32>,
    #[serde(borrow)]
    pub(super) action: Action<'a>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Action<'a> {
    Read,
    Write,
    /// A write that is short enough to travel in its command.
    WriteCopy(&'a [u8]),
    Atomic {
        arithmetic: Arithmetic,
        operands: &'a [u8],
        comparands: &'a [u8],
        fetch: bool,
    },
}

/// Set in the tag of a write's data, to tell it from a reply.
pub(super) const DATA: u64 = 1 << 63;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) host: HostId,
    pub(super) space: u16,
    pub(super) tag: u64,
}

/// What to do when one of these messages has completed.
pub(super) enum Step {
    /// At the origin, the reply has come.
    Report,
    /// At the target, the command with this number has come.
    Execute(u64, Vec<u8>),
    /// At the target, a write's data has come.
    Reply(Origin, Outcome<Option<Notice>>),
    /// The caller's memory has been sent, and nothing is left to do.
    Done,
    /// The provider's own bytes have been sent, and are freed.
    Free { _bytes: Vec<u8> },
}

impl State {
    /// The request of a one-sided call. One with no context is an inject, and has no entry.
    fn request(&self, ep: usize, kind: u64, context: Option<usize>, flags: Option<u64>) -> Request {
        match context {
            Some(context) => Request::new(ep, context, kind, self.eps[ep].transmit.flags(flags)),
            None => Request::new(ep, 0, kind, 0),
        }
    }

    /// Starts a read or a write, as `direction` says.
    pub(crate) fn access(
        &mut self,
        ep: usize,
        direction: u64,
        target: Target,
        buffer: Buffer,
        context: Option<usize>,
        flags: Option<u64>,
    ) -> Outcome {
        let request = self.request(ep, FI_RMA | direction, context, flags);
        let length = buffer.len();
        if direction == FI_READ {
            self.command(request, target, length, Action::Read, buffer)?;
        } else if length <= INJECT_LIMIT {
            let action = Action::WriteCopy(buffer.bytes());
            self.command(request, target, length, action, Buffer::EMPTY)?;
        } else if self.eps[ep].transmit.flags(flags) & FI_INJECT != 0 {
            return Err(Errno(FI_EMSGSIZE));
        } else {
            let (peer, tag) =
                self.command(request, target, length, Action::Write, Buffer::EMPTY)?;
            let data = envelope(peer.space(Space::Transfers), tag | DATA, None);
            self.send_lent(ep, peer.host, data, buffer)?;
        }
        Ok(())
    }

    /// Starts an atomic operation. What it does not use is empty.
    pub(crate) fn atomic(
        &mut self,
        ep: usize,
        target: Target,
        (arithmetic, operands, comparands): (Arithmetic, &[u8], &[u8]),
        results: Buffer,
        context: Option<usize>,
        flags: Option<u64>,
    ) -> Outcome {
        let fetch = results.len() > 0;
        let kind = FI_ATOMIC | if fetch { FI_READ } else { FI_WRITE };
        let action = Action::Atomic {
            arithmetic,
            operands,
            comparands,
            fetch,
        };
        let request = self.request(ep, kind, context, flags);
        let length = operands.len().max(results.len());
        self.command(request, target, length, action, results)?;
        Ok(())
    }

    /// Sends a command whose reply goes into `reply`. Returns the target's name, and the tag.
    fn command(
        &mut self,
        request: Request,
        target: Target,
        length: usize,
        action: Action<'_>,
        reply: Buffer,
    ) -> Outcome<(Name, u64)> {
        self.check_room_for_answer(request.ep)?;
        let ep = &self.eps[request.ep];
        let peer = self.peer(ep, target.peer)?;
        let command = Command {
            reply_space: ep.name.space(Space::Transfers),
            key: target.key,
            offset: target.offset,
            length,
            data: target.data,
            action,
        };
        let bytes = postcard::to_allocvec(&command).map_err(|_| Errno(FI_EINVAL))?;
        // The tag is the key of the reply's receive, so it is unique until the reply has come.
        let tag = self.operations.vacant_key() as u64;
        self.await_answer(request, self.transfer(request.ep, peer.host, tag), reply)?;
        let envelope = envelope(peer.space(Space::Commands), tag, None);
        self.send_bytes(peer.host, envelope, bytes)?;
        Ok((peer, tag))
    }

    /// Fails with `FI_EAGAIN` while too many of the endpoint's operations wait for an answer.
    pub(super) fn check_room_for_answer(&mut self, ep: usize) -> Outcome {
        if self.eps[ep].unanswered < MOST_UNANSWERED {
            return Ok(());
        }
        self.progress();
        Err(Errno(FI_EAGAIN))
    }

    /// Has `request` reported when the reply or the receipt that `selector` takes has come.
    pub(super) fn await_answer(
        &mut self,
        request: Request,
        selector: Selector,
        into: Buffer,
    ) -> Outcome {
        self.await_message(request, Step::Report, selector, into)?;
        self.eps[request.ep].unanswered += 1;
        Ok(())
    }

    pub(super) fn continue_one_sided(
        &mut self,
        request: Request,
        step: Step,
        status: &Status,
        failure: Option<Failure>,
    ) {
        match step {
            Step::Report => {
                self.eps[request.ep].unanswered -= 1;
                let refusal = status.data.map(|errno| Errno(errno.cast_signed()));
                let error = failure.map(Errno::from).or(refusal);
                self.report(request, request.empty_entry(error));
            }
            Step::Execute(number, bytes) => {
                let bytes = failure.map_or(bytes, |_| Vec::new());
                self.execute_in_order(request.ep, number, bytes, *status);
            }
            // The data has failed to come only if the origin is lost.
            Step::Reply(origin, outcome) if failure.is_none() || outcome.is_err() => {
                self.conclude(request.ep, origin, outcome, Vec::new());
            }
            Step::Reply(..) | Step::Done | Step::Free { .. } => {}
        }
    }

    /// What takes the reply or the data that has this tag.
    pub(super) fn transfer(&self, ep: usize, from: HostId, tag: u64) -> Selector {
        Selector {
            space: self.eps[ep].name.space(Space::Transfers),
            source: Some(from),
            tag,
            ignore: 0,
        }
    }

    pub(super) fn await_message(
        &mut self,
        request: Request,
        step: Step,
        selector: Selector,
        into: Buffer,
    ) -> Outcome {
        let continuation = Some(Continuation::OneSided(step));
        self.start(request, continuation, |endpoint, key| {
            endpoint.receive(selector, into.region(), key)
        })
    }

    pub(super) fn send_bytes(&mut self, to: HostId, envelope: Envelope, bytes: Vec<u8>) -> Outcome {
        // SAFETY: the bytes move into the operation's record, which is kept until it completes.
        let (_bytes, buffer) = unsafe { Buffer::owned(bytes) };
        let continuation = Some(Continuation::OneSided(Step::Free { _bytes }));
        self.start(Request::UNREPORTED, continuation, |endpoint, key| {
            endpoint.send(to, envelope, buffer.region(), key)
        })
    }

    /// Sends the caller's memory, unreported. The operation belongs to `ep`, so that closing
    /// that endpoint waits until the memory is no longer read.
    pub(super) fn send_lent(
        &mut self,
        ep: usize,
        to: HostId,
        envelope: Envelope,
        buffer: Buffer,
    ) -> Outcome {
        let continuation = Some(Continuation::OneSided(Step::Done));
        self.start(Request::new(ep, 0, 0, 0), continuation, |endpoint, key| {
            endpoint.send(to, envelope, buffer.region(), key)
        })
    }
}

pub(super) fn envelope(space: u16, tag: u64, data: Option<u32>) -> Envelope {
    Envelope { space, tag, data }
}
