//! Pairs receives with messages, oldest first.
//!
//! Each source has queues of its own, so a message pays nothing for receives that wait for others.

use std::collections::BTreeSet;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::INLINE_BYTES;

use super::message::Pattern;
use super::packet::OfferId;
use super::push::LandingId;
use super::queue::Queue;
use super::{Envelope, Selector, Status};
use crate::Region;

/// A receive that waits for its message.
#[derive(Debug, Default)]
pub(super) struct Posted {
    pub(super) pattern: Pattern,
    pub(super) buffer: Region,
    pub(super) context: u64,
}

impl Posted {
    #[inline]
    pub(super) fn new(selector: Selector, buffer: Region, context: u64) -> Self {
        Self {
            pattern: selector.pattern(),
            buffer,
            context,
        }
    }
}

/// A message that waits for its receive.
#[derive(Debug, Default)]
pub(super) struct Unexpected {
    pub(super) source: HostId,
    pub(super) envelope: Envelope,
    pub(super) length: usize,
    pub(super) payload: Payload,
}

impl Unexpected {
    #[inline]
    pub(super) fn status(&self) -> Status {
        Status::new(self.source, &self.envelope, self.length)
    }
}

/// Where an unexpected message's bytes are.
#[derive(Debug)]
pub(super) enum Payload {
    Inline([u8; INLINE_BYTES]),
    Copied(Box<[u8]>),
    AtSender(OfferId),
    Pushed(LandingId),
}

impl Default for Payload {
    fn default() -> Self {
        Self::AtSender(0)
    }
}

impl Payload {
    #[inline]
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        let mut inline = [0; INLINE_BYTES];
        match inline.get_mut(..bytes.len()) {
            Some(start) => {
                start.copy_from_slice(bytes);
                Self::Inline(inline)
            }
            None => Self::Copied(bytes.into()),
        }
    }
}

#[derive(Default)]
struct SourceQueues {
    posted: Queue<Posted>,
    unexpected: Queue<Unexpected>,
    /// Whether the source is in [`Matcher::listed`].
    listed: bool,
}

pub(super) struct Matcher {
    sources: Box<[SourceQueues]>,
    any_source: Queue<Posted>,
    /// The sources that may have unexpected messages: all that a wildcard has to look at.
    listed: BTreeSet<HostId>,
    next_order: u64,
}

impl Matcher {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            sources: (0..hosts).map(|_| SourceQueues::default()).collect(),
            any_source: Queue::default(),
            listed: BTreeSet::new(),
            next_order: 0,
        }
    }

    #[inline]
    pub(super) fn holds_any_from(&self, source: HostId) -> bool {
        !self.sources[source.index()].unexpected.is_empty()
    }

    #[inline(always)]
    pub(super) fn post(&mut self, source: Option<HostId>, receive: Posted) {
        let queue = match source {
            Some(source) => &mut self.sources[source.index()].posted,
            None => &mut self.any_source,
        };
        queue.push(self.next_order, receive);
        self.next_order += 1;
    }

    /// Calls `fill` with the oldest receive for `source` or for any source, unless both kinds are
    /// posted. The receive stays posted if `fill` gives `None`.
    #[inline]
    pub(super) fn take_next_posted<T>(
        &mut self,
        source: HostId,
        fill: impl FnOnce(&mut Posted) -> Option<T>,
    ) -> Option<T> {
        let directed = &mut self.sources.get_mut(source.index())?.posted;
        let queue = match self.any_source.is_empty() {
            true => directed,
            false => directed.is_empty().then_some(&mut self.any_source)?,
        };
        let filled = fill(queue.get_mut(0)?)?;
        queue.pop_front();
        Some(filled)
    }

    /// Takes the oldest receive that accepts this message.
    #[inline(always)]
    pub(super) fn take_posted(&mut self, source: HostId, envelope: &Envelope) -> Option<Posted> {
        let accepts = |receive: &Posted| receive.pattern.accepts(envelope);
        let directed = &mut self.sources[source.index()].posted;
        Some(
            match (directed.find(accepts), self.any_source.find(accepts)) {
                (Some(exact), Some(any)) if any < exact => self.any_source.remove(any.1),
                (Some((_, index)), _) => directed.remove(index),
                (None, any) => self.any_source.remove(any?.1),
            },
        )
    }

    /// Takes the receive that was posted with `context`.
    pub(super) fn cancel(&mut self, context: u64) -> Option<Posted> {
        let directed = self.sources.iter_mut().map(|source| &mut source.posted);
        directed.chain([&mut self.any_source]).find_map(|queue| {
            let (_, index) = queue.find(|receive| receive.context == context)?;
            Some(queue.remove(index))
        })
    }

    /// The contexts of all the receives.
    pub(super) fn contexts(&self) -> impl Iterator<Item = u64> {
        let directed = self.sources.iter().map(|source| &source.posted);
        let receives = directed.chain([&self.any_source]).flat_map(Queue::iter);
        receives.map(|receive| receive.context)
    }

    /// Takes the receives that name exactly this source.
    pub(super) fn drain_posted(&mut self, source: Option<HostId>) -> impl Iterator<Item = Posted> {
        let queue = match source {
            Some(source) => &mut self.sources[source.index()].posted,
            None => &mut self.any_source,
        };
        queue.drain()
    }

    #[inline]
    pub(super) fn hold(&mut self, message: Unexpected) {
        let source = &mut self.sources[message.source.index()];
        if !source.listed {
            source.listed = true;
            self.listed.insert(message.source);
        }
        source.unexpected.push(self.next_order, message);
        self.next_order += 1;
    }

    /// The oldest message that `selector` accepts.
    pub(super) fn peek_unexpected(&mut self, selector: &Selector) -> Option<&Unexpected> {
        let (source, index) = self.find_unexpected(selector)?;
        Some(self.sources[source.index()].unexpected.get_mut(index)?)
    }

    /// Takes the oldest message that `selector` accepts.
    #[inline]
    pub(super) fn take_unexpected(&mut self, selector: &Selector) -> Option<Unexpected> {
        let (source, index) = self.find_unexpected(selector)?;
        Some(self.sources[source.index()].unexpected.remove(index))
    }

    #[inline]
    fn find_unexpected(&mut self, selector: &Selector) -> Option<(HostId, usize)> {
        let Some(source) = selector.source else {
            return self.find_from_any(selector);
        };
        let queue = &self.sources.get(source.index())?.unexpected;
        let (_, index) = queue.find(|message| selector.pattern().accepts(&message.envelope))?;
        Some((source, index))
    }

    #[inline(never)]
    fn find_from_any(&mut self, selector: &Selector) -> Option<(HostId, usize)> {
        let mut oldest: Option<((u64, usize), HostId)> = None;
        self.listed.retain(|&id| {
            let source = &mut self.sources[id.index()];
            let found = source
                .unexpected
                .find(|message| selector.pattern().accepts(&message.envelope));
            oldest = oldest.into_iter().chain(found.map(|at| (at, id))).min();
            source.listed = !source.unexpected.is_empty();
            source.listed
        });
        oldest.map(|((_, index), source)| (source, index))
    }
}
