//! Receiving untagged messages. Each is claimed as it arrives and given room here, because a
//! multi-receive buffer takes many, and where one goes depends on the lengths of those before it.

use std::collections::VecDeque;
use std::sync::Arc;

use pioneer::{Claim, HostId, Status};

use super::State;
use super::completion::{Continuation, QueueEntry, Request};
use super::staging::STAGED;
use crate::abi::{FI_COMPLETION, FI_EINVAL, FI_MSG, FI_MULTI_RECV, FI_RECV};
use crate::buffer::Buffer;
use crate::{Errno, Outcome};

/// A share in a multi-receive buffer. The buffer has one while it is posted, and so has each
/// message in it that is incomplete. The completion that drops the last one releases the buffer.
type Share = Arc<()>;

struct Posted {
    request: Request,
    source: Option<HostId>,
    room: Buffer,
    share: Option<Share>,
}

/// Where a message is being received.
pub(super) struct Placement {
    address: usize,
    share: Option<Share>,
}

#[derive(Default)]
pub(super) struct Inbox {
    posted: VecDeque<Posted>,
    waiting: VecDeque<(Status, Claim)>,
}

impl Inbox {
    pub(super) fn withdraw(&mut self, is_it: impl Fn(Request) -> bool) -> Option<Request> {
        let index = self
            .posted
            .iter()
            .position(|posted| is_it(posted.request))?;
        Some(self.posted.remove(index)?.request)
    }

    pub(super) fn into_waiting(self) -> impl Iterator<Item = (Status, Claim)> {
        self.waiting.into_iter()
    }

    /// Takes the oldest message that has a buffer, and sets aside its room.
    fn next_match(&mut self, minimum: usize) -> Option<(Request, Placement, Claim, Buffer)> {
        if self.posted.is_empty() {
            return None;
        }
        let mut waiting = self.waiting.iter().enumerate();
        let (message, buffer) = waiting.find_map(|(index, (status, _))| {
            let accepts = |posted: &Posted| posted.source.is_none_or(|host| host == status.source);
            Some((index, self.posted.iter().position(accepts)?))
        })?;
        let (status, claim) = self.waiting.remove(message)?;
        let posted = &mut self.posted[buffer];
        let (request, share) = (posted.request, posted.share.clone());
        let (taken, left) = posted.room.split(status.message_length);
        posted.room = left;
        if share.is_none() || left.len() < minimum.max(1) {
            self.posted.remove(buffer);
        }
        let address = taken.address();
        Some((request, Placement { address, share }, claim, taken))
    }
}

impl State {
    /// Posts a buffer for one untagged message, or with `FI_MULTI_RECV` for as many as fit.
    pub(crate) fn post(
        &mut self,
        ep: usize,
        from: u64,
        room: Buffer,
        context: usize,
        flags: Option<u64>,
    ) -> Outcome {
        let flags = self.eps[ep].receive.flags(flags);
        if flags & FI_MULTI_RECV != 0 && flags & STAGED != 0 {
            return Err(Errno(FI_EINVAL));
        }
        let posted = Posted {
            request: Request::new(ep, context, FI_MSG | FI_RECV, flags),
            source: self.source(&self.eps[ep], from)?,
            room,
            share: (flags & FI_MULTI_RECV != 0).then(Share::default),
        };
        self.eps[ep].inbox.posted.push_back(posted);
        self.fill_buffers(ep);
        Ok(())
    }

    pub(super) fn take_untagged(&mut self, ep: usize, status: Status, claim: Claim) {
        self.eps[ep].inbox.waiting.push_back((status, claim));
        self.fill_buffers(ep);
    }

    fn fill_buffers(&mut self, ep: usize) {
        let minimum = self.eps[ep].min_multi_recv;
        while let Some((request, placement, claim, room)) = self.eps[ep].inbox.next_match(minimum) {
            let then = Some(Continuation::Placement(placement));
            self.start_claimed(request, then, claim, room.region());
        }
    }

    pub(super) fn finish_untagged(
        &mut self,
        mut request: Request,
        at: Placement,
        mut entry: QueueEntry,
    ) {
        entry.tagged.buf = at.address;
        if at.share.and_then(Arc::into_inner).is_some() {
            entry.tagged.flags |= FI_MULTI_RECV;
            request.flags |= FI_COMPLETION;
        }
        self.report(request, entry);
    }
}
