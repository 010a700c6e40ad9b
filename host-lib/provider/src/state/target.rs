//! The target of [one-sided](super::one_sided) calls, which carries them out when it polls.
//!
//! A target that cannot reach the origin has nobody to tell: the origin's receive fails by itself.

use std::collections::VecDeque;

use pioneer::{Claim, Status};

use super::State;
use super::completion::{Continuation, Request};
use super::one_sided::{Action, Command, DATA, Origin, Step, envelope};
use crate::abi::*;
use crate::buffer::{Buffer, Span};
use crate::{Errno, Outcome};

/// Memory that peers may reach.
pub(crate) struct Registration {
    pub(crate) memory: Span,
    pub(crate) access: u64,
}

/// One origin's commands, in the order that it sent them. A long one takes a rendezvous, and so may
/// still be on its way when those behind it have come.
#[derive(Default)]
pub(super) struct Commands {
    first_number: u64,
    waiting: VecDeque<Option<(Vec<u8>, Status)>>,
}

/// The target's own completion, for a command with completion data.
pub(super) struct Notice {
    flags: u64,
    length: usize,
    data: u32,
}

impl Command<'_> {
    fn needed_access(&self) -> u64 {
        match self.action {
            Action::Read => FI_REMOTE_READ,
            Action::Atomic { arithmetic, .. } if arithmetic.only_reads() => FI_REMOTE_READ,
            Action::Atomic { fetch: true, .. } => FI_REMOTE_READ | FI_REMOTE_WRITE,
            _ => FI_REMOTE_WRITE,
        }
    }

    fn notice(&self) -> Option<Notice> {
        let kind = match self.action {
            Action::Atomic { .. } => FI_ATOMIC,
            _ => FI_RMA,
        };
        Some(Notice {
            flags: kind | self.needed_access() | FI_REMOTE_CQ_DATA,
            length: self.length,
            data: self.data?,
        })
    }
}

impl State {
    pub(super) fn take_command(&mut self, ep: usize, status: &Status, claim: Claim) {
        let commands = self.eps[ep].commands.entry(status.source).or_default();
        let number = commands.first_number + commands.waiting.len() as u64;
        commands.waiting.push_back(None);
        // SAFETY: the bytes move into the operation's record, which is kept until it completes.
        let (bytes, buffer) = unsafe { Buffer::owned(vec![0; status.message_length]) };
        let then = Some(Continuation::OneSided(Step::Execute(number, bytes)));
        self.start_claimed(Request::new(ep, 0, 0, 0), then, claim, buffer.region());
    }

    /// Carries out the command that has just come, and those that waited for it, unless it has to
    /// wait for an earlier one itself.
    pub(super) fn execute_in_order(
        &mut self,
        ep: usize,
        number: u64,
        bytes: Vec<u8>,
        status: Status,
    ) {
        let commands = self.eps[ep].commands.entry(status.source).or_default();
        commands.waiting[(number - commands.first_number) as usize] = Some((bytes, status));
        while let Some(commands) = self.eps[ep].commands.get_mut(&status.source)
            && let Some(Some((bytes, status))) =
                commands.waiting.pop_front_if(|next| next.is_some())
        {
            commands.first_number += 1;
            if let Ok(command) = postcard::from_bytes(&bytes) {
                self.execute(ep, &command, &status);
            }
        }
    }

    fn execute(&mut self, ep: usize, command: &Command<'_>, status: &Status) {
        let origin = Origin {
            host: status.source,
            space: command.reply_space,
            tag: status.tag,
        };
        let memory = self.registered(ep, command);
        let outcome = memory.map(|_| command.notice());
        let mut reply = Vec::new();
        match (&command.action, memory) {
            // The data comes even if it is refused, and must be taken.
            (Action::Write, memory) => {
                let data = self.transfer(ep, origin.host, origin.tag | DATA);
                let (request, step) = (Request::new(ep, 0, 0, 0), Step::Reply(origin, outcome));
                _ = self.await_message(request, step, data, memory.unwrap_or(Buffer::EMPTY));
                return;
            }
            (_, Err(_)) => {}
            (Action::Read, Ok(memory)) => {
                let envelope = envelope(origin.space, origin.tag, None);
                _ = self.send_lent(ep, origin.host, envelope, memory);
                return;
            }
            (Action::WriteCopy(data), Ok(mut memory)) => memory.bytes_mut().copy_from_slice(data),
            (
                &Action::Atomic {
                    arithmetic,
                    operands,
                    comparands,
                    fetch,
                },
                Ok(mut memory),
            ) => {
                if fetch {
                    reply = memory.bytes().to_vec();
                }
                if !arithmetic.only_reads() {
                    arithmetic.apply(memory.bytes_mut(), operands, comparands);
                }
            }
        }
        self.conclude(ep, origin, outcome, reply);
    }

    /// The memory that a command names. Fails with `FI_EACCES` unless its key, range and access fit
    /// a registration.
    fn registered(&self, ep: usize, command: &Command<'_>) -> Outcome<Buffer> {
        let needed = command.needed_access();
        let registration = self.domains[self.eps[ep].domain]
            .registrations
            .get(&command.key);
        let allowed = registration.filter(|registration| registration.access & needed == needed);
        let memory = allowed
            .and_then(|allowed| allowed.memory.part(command.offset as usize, command.length));
        memory.ok_or(Errno(FI_EACCES))
    }

    /// Tells the origin how its command went, and the target's program if the origin asked for that.
    pub(super) fn conclude(
        &mut self,
        ep: usize,
        origin: Origin,
        outcome: Outcome<Option<Notice>>,
        reply: Vec<u8>,
    ) {
        let queue = self.queues.get_mut(self.eps[ep].receive.queue);
        if let (Ok(Some(notice)), Some(queue)) = (&outcome, queue) {
            let mut entry = Request::new(ep, 0, notice.flags, 0).empty_entry(None);
            (entry.tagged.len, entry.tagged.data) = (notice.length, notice.data.into());
            queue.push(entry);
        }
        let refusal = outcome.err().map(|errno| errno.0.cast_unsigned());
        let envelope = envelope(origin.space, origin.tag, refusal);
        _ = self.send_bytes(origin.host, envelope, reply);
    }
}
