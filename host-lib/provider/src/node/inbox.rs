//! Receiving untagged messages. Each is claimed as it arrives and given room here, because a
//! multi-receive buffer takes many, and where one goes depends on the lengths of those before it.

use std::collections::VecDeque;
use std::sync::Arc;

use pioneer::{Claim, HostId, Status};

use super::completion::{Request, Sequel};
use super::{Event, Node};
use crate::Outcome;
use crate::abi::{FI_COMPLETION, FI_MSG, FI_MULTI_RECV, FI_RECV};
use crate::buffer::Buffer;

/// A share in a multi-receive buffer. Whoever drops the last one gives the buffer back.
type Share = Arc<()>;

struct Posted {
    request: Request,
    source: Option<HostId>,
    room: Buffer,
    share: Option<Share>,
}

/// Where a message is being received.
pub(super) struct Landing {
    address: usize,
    share: Option<Share>,
}

#[derive(Default)]
pub(super) struct Inbox {
    posted: VecDeque<Posted>,
    waiting: VecDeque<(Status, Claim)>,
}

impl Inbox {
    pub(super) fn withdraw(&mut self, context: usize) -> Option<Request> {
        let index = self
            .posted
            .iter()
            .position(|posted| posted.request.context == context)?;
        Some(self.posted.remove(index)?.request)
    }

    pub(super) fn into_waiting(self) -> impl Iterator<Item = (Status, Claim)> {
        self.waiting.into_iter()
    }

    /// Takes the oldest message that has a buffer, and sets aside its room.
    fn next_match(&mut self, least_room: usize) -> Option<(Request, Landing, Claim, Buffer)> {
        if self.posted.is_empty() {
            return None;
        }
        let (message, buffer) =
            self.waiting
                .iter()
                .enumerate()
                .find_map(|(index, (status, _))| {
                    let accepts =
                        |posted: &Posted| posted.source.is_none_or(|host| host == status.source);
                    Some((index, self.posted.iter().position(accepts)?))
                })?;
        let (status, claim) = self.waiting.remove(message)?;
        let posted = &mut self.posted[buffer];
        let (request, share) = (posted.request, posted.share.clone());
        let (taken, left) = posted.room.split(status.message_length);
        posted.room = left;
        if share.is_none() || left.len() < least_room.max(1) {
            self.posted.remove(buffer);
        }
        let address = taken.address();
        Some((request, Landing { address, share }, claim, taken))
    }
}

impl Node {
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
        let least_room = self.eps[ep].least_room;
        while let Some((request, landing, claim, room)) = self.eps[ep].inbox.next_match(least_room)
        {
            self.start_claimed(
                request,
                Some(Sequel::Landing(landing)),
                claim,
                room.region(),
            );
        }
    }

    pub(super) fn land(&mut self, mut request: Request, landing: Landing, mut event: Event) {
        event.entry.buf = landing.address;
        if landing.share.and_then(Arc::into_inner).is_some() {
            event.entry.flags |= FI_MULTI_RECV;
            request.flags |= FI_COMPLETION;
        }
        self.report(request, event);
    }
}
