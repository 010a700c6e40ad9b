//! Sending messages, and receiving tagged ones.

use pioneer::{Endpoint, Envelope, HostId, INJECT_LIMIT, Receipt, Selector, out_of_line};

use super::address::Space;
use super::completion::{Continuation, Request};
use super::one_sided::Step;
use super::{Name, State};
use crate::abi::*;
use crate::buffer::Buffer;
use crate::threads::Call;
use crate::{Errno, Outcome};

/// A message to send.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing {
    /// `FI_TAGGED` or `FI_MSG`.
    kind: u64,
    buffer: Buffer,
    to: u64,
    tag: u64,
    data: Option<u32>,
}

impl Outgoing {
    pub(crate) fn new(kind: u64, buffer: Buffer, to: u64, tag: u64) -> Self {
        Self {
            kind,
            buffer,
            to,
            tag,
            data: None,
        }
    }

    /// Adds completion data, of which four bytes travel.
    pub(crate) fn with_data(self, data: u64) -> Self {
        let data = Some(data as u32);
        Self { data, ..self }
    }

    fn envelope(&self, to: Name) -> Envelope {
        Envelope {
            space: to.space(match self.kind {
                FI_TAGGED => Space::Tagged,
                _ => Space::Untagged,
            }),
            tag: self.tag,
            data: self.data,
        }
    }
}

/// The tagged messages that a receive takes.
#[derive(Clone, Copy)]
pub(crate) struct Incoming {
    pub(crate) from: u64,
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
}

impl Incoming {
    fn selector(&self, at: Name, source: Option<HostId>) -> Selector {
        Selector {
            space: at.space(Space::Tagged),
            source,
            tag: self.tag,
            ignore: self.ignore,
        }
    }
}

const TAGGED_RECEIVE: u64 = FI_TAGGED | FI_RECV;
/// The levels of completion that take a receipt from the peer.
pub(super) const CONFIRMED: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

impl State {
    fn address(&self, ep: usize, message: Outgoing) -> Outcome<(HostId, Envelope)> {
        let peer = self.peer(&self.eps[ep], message.to)?;
        Ok((peer.host, message.envelope(peer)))
    }

    fn selector(&self, ep: usize, wanted: Incoming) -> Outcome<Selector> {
        let ep = &self.eps[ep];
        Ok(wanted.selector(ep.name, self.source(ep, wanted.from)?))
    }

    /// Sends a copy of a short message, with no entry in any queue.
    #[inline(always)]
    pub(crate) fn inject(&mut self, ep: usize, message: Outgoing) -> Outcome {
        if let Some(peer) = self.fast_path.peer(ep, message.to) {
            let (envelope, bytes) = (message.envelope(peer), message.buffer.bytes());
            return Ok(self.endpoint.inject(peer.host, envelope, bytes)?);
        }
        out_of_line(move || self.inject_slow(ep, message))
    }

    fn inject_slow(&mut self, ep: usize, message: Outgoing) -> Outcome {
        let (to, envelope) = self.address(ep, message)?;
        let counter = self.eps[ep].counter(FI_SEND);
        let level = self.eps[ep].transmit.flags(None) & CONFIRMED;
        if counter.is_some() && level != 0 {
            let request = Request::new(ep, 0, message.kind | FI_SEND, 0);
            return self.send_confirmed(request, to, envelope, message.buffer, level | FI_INJECT);
        }
        self.endpoint.inject(to, envelope, message.buffer.bytes())?;
        if let Some(counter) = counter {
            *self.counters[counter].value(false) += 1;
        }
        Ok(())
    }

    /// Starts a send with the endpoint's defaults.
    #[inline(always)]
    pub(crate) fn send_plain(&mut self, ep: usize, message: Outgoing, context: usize) -> Outcome {
        if let Some(peer) = self.fast_path.peer(ep, message.to)
            && let Some(queue) = self.queues.get_mut(self.fast_path.send_queue)
            && let (envelope, bytes) = (message.envelope(peer), message.buffer.bytes())
            && self.endpoint.send_at_once(peer.host, envelope, bytes)
        {
            let request = Request::new(ep, context, message.kind | FI_SEND, 0);
            let mut entry = request.empty_entry(None);
            (entry.tagged.len, entry.tagged.tag) = (bytes.len(), message.tag);
            entry.tagged.data = message.data.unwrap_or(0).into();
            queue.push(entry);
            return Ok(());
        }
        out_of_line(move || self.send(ep, message, context, None))
    }

    /// Starts a send. `flags` is `None` for a call that takes none, and uses the endpoint's defaults.
    pub(crate) fn send(
        &mut self,
        ep: usize,
        message: Outgoing,
        context: usize,
        flags: Option<u64>,
    ) -> Outcome {
        let flags = self.eps[ep].transmit.flags(flags);
        let request = Request::new(ep, context, message.kind | FI_SEND, flags);
        let (to, envelope) = self.address(ep, message)?;
        if flags & (FI_INJECT | CONFIRMED) != 0 {
            return match flags & CONFIRMED {
                0 => self.send_copy(request, to, envelope, message.buffer),
                _ => self.send_confirmed(request, to, envelope, message.buffer, flags),
            };
        }
        self.start(request, None, |endpoint, key| {
            endpoint.send(to, envelope, message.buffer.region(), key)
        })
    }

    #[cold]
    fn send_copy(
        &mut self,
        request: Request,
        to: HostId,
        envelope: Envelope,
        buffer: Buffer,
    ) -> Outcome {
        self.endpoint.inject(to, envelope, buffer.bytes())?;
        self.report(request, request.empty_entry(None));
        Ok(())
    }

    /// Starts a send that is reported when its receipt comes.
    #[cold]
    fn send_confirmed(
        &mut self,
        request: Request,
        to: HostId,
        envelope: Envelope,
        mut buffer: Buffer,
        flags: u64,
    ) -> Outcome {
        self.check_room_for_answer(request.ep)?;
        let mut step = Step::Done;
        if flags & FI_INJECT != 0 {
            if buffer.len() > INJECT_LIMIT {
                return Err(Errno(FI_EMSGSIZE));
            }
            // SAFETY: the bytes move into the operation's record, which is kept until it completes.
            let (_bytes, copy) = unsafe { Buffer::owned(buffer.bytes().to_vec()) };
            (step, buffer) = (Step::Free { _bytes }, copy);
        }
        let level = match flags & FI_MATCH_COMPLETE {
            0 => Receipt::Delivered,
            _ => Receipt::Matched,
        };
        let mut receipt = Selector::default();
        let send = |endpoint: &mut Endpoint, key| {
            receipt = endpoint.send_with_receipt(to, envelope, buffer.region(), key, level)?;
            Ok(())
        };
        let then = Some(Continuation::OneSided(step));
        self.start(Request::new(request.ep, 0, 0, 0), then, send)?;
        self.await_answer(request, receipt, Buffer::EMPTY)
    }

    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        ep: usize,
        wanted: Incoming,
        buffer: Buffer,
        context: usize,
        flags: Option<u64>,
    ) -> Outcome {
        if flags.is_none()
            && let Some(peer) = self.fast_path.peer(ep, wanted.from)
            && let Some(key) = Request::new(ep, context, TAGGED_RECEIVE, FI_COMPLETION).packed()
        {
            let selector = wanted.selector(self.fast_path.name, Some(peer.host));
            return Ok(self.endpoint.receive(selector, buffer.region(), key)?);
        }
        out_of_line(move || self.receive_slow(ep, wanted, buffer, context, flags))
    }

    fn receive_slow(
        &mut self,
        ep: usize,
        wanted: Incoming,
        buffer: Buffer,
        context: usize,
        flags: Option<u64>,
    ) -> Outcome {
        let flags = self.eps[ep].receive.flags(flags);
        let request = Request::new(ep, context, TAGGED_RECEIVE, flags);
        let selector = self.selector(ep, wanted)?;
        let post = |endpoint: &mut Endpoint, key| endpoint.receive(selector, buffer.region(), key);
        match request.packed() {
            Some(key) => Ok(post(&mut self.endpoint, key)?),
            None => self.start(request, None, post),
        }
    }

    /// Describes the message that a receive would take, in the queue; and claims or discards it.
    pub(crate) fn peek(
        &mut self,
        ep: usize,
        wanted: Incoming,
        context: usize,
        flags: u64,
    ) -> Outcome {
        let selector = self.selector(ep, wanted)?;
        let found = if flags & (FI_CLAIM | FI_DISCARD) == 0 {
            self.endpoint.probe(selector)
        } else {
            self.endpoint.claim(selector).map(|(status, claim)| {
                match flags & FI_DISCARD {
                    0 => drop(self.eps[ep].claims.insert(context, (status, claim))),
                    _ => self.discard(claim),
                }
                status
            })
        };
        let request = Request::new(ep, context, TAGGED_RECEIVE, flags);
        let entry = match found {
            Some(status) => request.queue_entry(&status, None),
            None => {
                // A blocking probe is a loop of peeks. Each adds an entry, so the reads of the queue
                // never idle, and the loop would spin without this.
                self.idle(Call::Poll);
                request.empty_entry(Some(Errno(FI_ENOMSG)))
            }
        };
        self.enqueue(request, entry);
        Ok(())
    }

    /// Receives, or discards, the message that a peek with the same context claimed.
    pub(crate) fn receive_claimed(
        &mut self,
        id: usize,
        buffer: Buffer,
        context: usize,
        flags: u64,
    ) -> Outcome {
        let flags = self.eps[id].receive.flags(Some(flags));
        let request = Request::new(id, context, TAGGED_RECEIVE, flags);
        let context = request.callers_context(&self.staged);
        let claimed = self.eps[id].claims.remove(&context);
        let (status, claim) = claimed.ok_or(Errno(FI_EINVAL))?;
        if flags & FI_DISCARD == 0 {
            self.start_claimed(request, None, claim, buffer.region());
        } else {
            self.discard(claim);
            self.report(request, request.queue_entry(&status, None));
        }
        Ok(())
    }

    /// Cancels a receive that has no message yet. Fails with `FI_ENOENT` if there is none.
    pub(crate) fn cancel(&mut self, ep: usize, context: usize) -> Outcome {
        let is_it = |request: Request, staged: &_| {
            request.ep == ep
                && request.flags & FI_RECV != 0
                && request.callers_context(staged) == context
        };
        let plain = Request::new(ep, context, TAGGED_RECEIVE, FI_COMPLETION).packed();
        let recorded = (self.operations.iter())
            .filter(|(_, operation)| is_it(operation.request, &self.staged))
            .map(|(key, _)| key as u64);
        if (plain.into_iter().chain(recorded)).any(|key| self.endpoint.cancel(key)) {
            return Ok(());
        }
        // If its source has ended, its completion must be taken before it is among the orphaned.
        self.progress();
        let is_it = |request| is_it(request, &self.staged);
        let request = match self.orphaned.iter().position(|&request| is_it(request)) {
            Some(index) => self.orphaned.swap_remove(index),
            None => (self.eps[ep].inbox.withdraw(is_it)).ok_or(Errno(FI_ENOENT))?,
        };
        self.report(request, request.empty_entry(Some(Errno(FI_ECANCELED))));
        Ok(())
    }
}
