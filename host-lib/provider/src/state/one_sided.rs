//! Remote reads, writes and atomics, carried out by the target's provider when it polls.
//!
//! Each is a command and a reply. The origin posts a receive for the reply, under a tag of its
//! own, and sends the command; a write's data follows as a message of its own, and a read's data
//! is its reply, so neither is copied. The reply's completion data is the outcome.

use pioneer::{Claim, Envelope, Failure, HostId, Selector, Status};
use serde::{Deserialize, Serialize};

use super::address::Space;
use super::completion::{Continuation, Request};
use super::{Arithmetic, Name, State};
use crate::abi::*;
use crate::buffer::Buffer;
use crate::{Errno, Outcome};

/// Memory that peers may reach.
pub(crate) struct Registration {
    pub(crate) memory: Buffer,
    pub(crate) access: u64,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) peer: u64,
    pub(crate) key: u64,
    pub(crate) offset: u64,
}

#[derive(Serialize, Deserialize)]
struct Command<'a> {
    reply_space: u16,
    key: u64,
    offset: u64,
    length: usize,
    #[serde(borrow)]
    action: Action<'a>,
}

#[derive(Serialize, Deserialize)]
enum Action<'a> {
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
const DATA: u64 = 1 << 63;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    host: HostId,
    space: u16,
    tag: u64,
}

/// What to do when one of these messages has completed.
pub(super) enum Step {
    /// At the origin, the reply has come.
    Report,
    /// At the target, the command has come.
    Execute(Vec<u8>),
    /// At the target, a write's data has come.
    Reply(Origin, Outcome),
    /// The caller's memory has been sent, and nothing is left to do.
    Done,
    /// The provider's own bytes have been sent, and are freed.
    Free { _bytes: Vec<u8> },
}

impl State {
    /// Starts a read or a write, as `direction` says.
    pub(crate) fn access(
        &mut self,
        ep: usize,
        direction: u64,
        target: Target,
        buffer: Buffer,
        context: usize,
        flags: Option<u64>,
    ) -> Outcome {
        let flags = self.eps[ep].transmit.flags(flags);
        let request = Request::new(ep, context, FI_RMA | direction, flags);
        if direction == FI_READ {
            self.command(request, target, buffer.len(), Action::Read, buffer)?;
        } else if buffer.len() <= pioneer::INJECT_LIMIT || flags & FI_INJECT != 0 {
            self.write_copy(request, target, buffer)?;
        } else {
            let (peer, tag) =
                self.command(request, target, buffer.len(), Action::Write, Buffer::EMPTY)?;
            let data = envelope(peer.space(Space::Transfers), tag | DATA, None);
            self.send_lent(ep, peer.host, data, buffer)?;
        }
        Ok(())
    }

    pub(crate) fn inject_write(&mut self, ep: usize, target: Target, buffer: Buffer) -> Outcome {
        self.write_copy(Request::new(ep, 0, FI_RMA | FI_WRITE, 0), target, buffer)
    }

    fn write_copy(&mut self, request: Request, target: Target, buffer: Buffer) -> Outcome {
        if buffer.len() > pioneer::INJECT_LIMIT {
            return Err(Errno(FI_EMSGSIZE));
        }
        let action = Action::WriteCopy(buffer.bytes());
        self.command(request, target, buffer.len(), action, Buffer::EMPTY)
            .map(drop)
    }

    /// Starts an atomic operation. A buffer that it does not use is empty.
    pub(crate) fn atomic(
        &mut self,
        ep: usize,
        target: Target,
        arithmetic: Arithmetic,
        [operands, comparands, results]: [Buffer; 3],
        context: usize,
    ) -> Outcome {
        let fetch = results.len() > 0;
        let kind = FI_ATOMIC | if fetch { FI_READ } else { FI_WRITE };
        let request = Request::new(ep, context, kind, self.eps[ep].transmit.flags(None));
        let action = Action::Atomic {
            arithmetic,
            operands: operands.bytes(),
            comparands: comparands.bytes(),
            fetch,
        };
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
        let ep = &self.eps[request.ep];
        let peer = self.peer(ep, target.peer)?;
        let command = Command {
            reply_space: ep.name.space(Space::Transfers),
            key: target.key,
            offset: target.offset,
            length,
            action,
        };
        let bytes = postcard::to_allocvec(&command).map_err(|_| Errno(FI_EINVAL))?;
        // The tag is the key of the reply's receive, so it is unique until the reply has come.
        let tag = self.operations.vacant_key() as u64;
        self.await_transfer(request, Step::Report, peer.host, tag, reply)?;
        let envelope = envelope(peer.space(Space::Commands), tag, None);
        self.send_bytes(peer.host, envelope, bytes)?;
        Ok((peer, tag))
    }

    pub(super) fn take_command(&mut self, ep: usize, status: &Status, claim: Claim) {
        // SAFETY: the bytes move into the operation's record, which is kept until it completes.
        let (bytes, buffer) = unsafe { Buffer::owned(vec![0; status.message_length]) };
        let then = Some(Continuation::OneSided(Step::Execute(bytes)));
        self.start_claimed(Request::new(ep, 0, 0, 0), then, claim, buffer.region());
    }

    pub(super) fn continue_one_sided(
        &mut self,
        request: Request,
        step: Step,
        status: &Status,
        failure: Option<Failure>,
    ) {
        // A target that cannot reach the origin has nobody to tell: the origin's receive fails.
        _ = match step {
            Step::Report => {
                let refusal = status.data.map(|errno| Errno(errno.cast_signed()));
                let error = failure.map(Errno::from).or(refusal);
                self.report(request, request.empty_entry(error));
                Ok(())
            }
            Step::Execute(bytes) if failure.is_none() => self.execute(request, &bytes, status),
            Step::Reply(origin, outcome) => self.reply(origin, outcome.map(|()| Vec::new())),
            Step::Execute(_) | Step::Done | Step::Free { .. } => Ok(()),
        };
    }

    fn execute(&mut self, request: Request, bytes: &[u8], status: &Status) -> Outcome {
        let command: Command<'_> = postcard::from_bytes(bytes).map_err(|_| Errno(FI_EINVAL))?;
        let origin = Origin {
            host: status.source,
            space: command.reply_space,
            tag: status.tag,
        };
        match (&command.action, self.registered(request.ep, &command)) {
            // The data comes even if it is refused, and must be taken.
            (Action::Write, memory) => {
                let step = Step::Reply(origin, memory.map(drop));
                let into = memory.unwrap_or(Buffer::EMPTY);
                self.await_transfer(request, step, origin.host, origin.tag | DATA, into)
            }
            (_, Err(refusal)) => self.reply(origin, Err(refusal)),
            (Action::Read, Ok(memory)) => {
                let reply = envelope(origin.space, origin.tag, None);
                self.send_lent(request.ep, origin.host, reply, memory)
            }
            (Action::WriteCopy(data), Ok(mut memory)) => {
                memory.bytes_mut().copy_from_slice(data);
                self.reply(origin, Ok(Vec::new()))
            }
            (
                &Action::Atomic {
                    arithmetic,
                    operands,
                    comparands,
                    fetch,
                },
                Ok(mut memory),
            ) => {
                let before = if fetch {
                    memory.bytes().to_vec()
                } else {
                    Vec::new()
                };
                if !arithmetic.only_reads() {
                    arithmetic.apply(memory.bytes_mut(), operands, comparands);
                }
                self.reply(origin, Ok(before))
            }
        }
    }

    /// The memory that a command names. Fails with `FI_EACCES` unless its key, range and access fit
    /// a registration.
    fn registered(&self, ep: usize, command: &Command<'_>) -> Outcome<Buffer> {
        let needed = match command.action {
            Action::Read => FI_REMOTE_READ,
            Action::Atomic { arithmetic, .. } if arithmetic.only_reads() => FI_REMOTE_READ,
            Action::Atomic { fetch: true, .. } => FI_REMOTE_READ | FI_REMOTE_WRITE,
            _ => FI_REMOTE_WRITE,
        };
        let registration = self.domains[self.eps[ep].domain]
            .registrations
            .get(&command.key);
        let allowed = registration.filter(|registration| registration.access & needed == needed);
        let memory = allowed
            .and_then(|allowed| allowed.memory.part(command.offset as usize, command.length));
        memory.ok_or(Errno(FI_EACCES))
    }

    fn reply(&mut self, origin: Origin, outcome: Outcome<Vec<u8>>) -> Outcome {
        let refusal = outcome.as_ref().err().map(|errno| errno.0.cast_unsigned());
        let envelope = envelope(origin.space, origin.tag, refusal);
        self.send_bytes(origin.host, envelope, outcome.unwrap_or_default())
    }

    fn await_transfer(
        &mut self,
        request: Request,
        step: Step,
        from: HostId,
        tag: u64,
        into: Buffer,
    ) -> Outcome {
        let selector = Selector {
            space: self.eps[request.ep].name.space(Space::Transfers),
            source: Some(from),
            tag,
            ignore: 0,
        };
        let continuation = Some(Continuation::OneSided(step));
        self.start(request, continuation, |endpoint, key| {
            endpoint.receive(selector, into.region(), key)
        })
    }

    fn send_bytes(&mut self, to: HostId, envelope: Envelope, bytes: Vec<u8>) -> Outcome {
        // SAFETY: the bytes move into the operation's record, which is kept until it completes.
        let (_bytes, buffer) = unsafe { Buffer::owned(bytes) };
        let continuation = Some(Continuation::OneSided(Step::Free { _bytes }));
        self.start(Request::UNREPORTED, continuation, |endpoint, key| {
            endpoint.send(to, envelope, buffer.region(), key)
        })
    }

    /// Sends the caller's memory, unreported. The operation belongs to `ep`, so that closing
    /// that endpoint waits until the memory is no longer read.
    fn send_lent(&mut self, ep: usize, to: HostId, envelope: Envelope, buffer: Buffer) -> Outcome {
        let continuation = Some(Continuation::OneSided(Step::Done));
        self.start(Request::new(ep, 0, 0, 0), continuation, |endpoint, key| {
            endpoint.send(to, envelope, buffer.region(), key)
        })
    }
}

fn envelope(space: u16, tag: u64, data: Option<u32>) -> Envelope {
    Envelope { space, tag, data }
}
