//! Pairs receives with messages, oldest first.
//!
//! Each source has queues of its own, so a message pays nothing for receives that wait for others.

use std::collections::{BTreeSet, VecDeque};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::INLINE_BYTES;

use super::packet::OfferId;
use super::{Envelope, Selector, Status};
use crate::Region;

/// A receive that waits for its message.
#[derive(Debug)]
pub(super) struct Posted {
    pub(super) selector: Selector,
    pub(super) buffer: Region,
    pub(super) context: u64,
}

/// A message that waits for its receive.
#[derive(Debug)]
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

/// Entries with their place in the order of all entries.
struct Queue<T>(VecDeque<(u64, T)>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Queue<T> {
    /// The order and index of the first entry that `fits`.
    #[inline]
    fn find(&self, fits: impl Fn(&T) -> bool) -> Option<(u64, usize)> {
        let (order, first) = self.0.front()?;
        if fits(first) {
            return Some((*order, 0));
        }
        let index = self.0.iter().position(|(_, entry)| fits(entry))?;
        Some((self.0[index].0, index))
    }

    #[inline]
    fn remove(&mut self, index: usize) -> Option<T> {
        let (_, entry) = match index {
            0 => self.0.pop_front(),
            _ => self.0.remove(index),
        }?;
        Some(entry)
    }
}

/// `push_back`, with the growing out of line, so that `entry` is written straight from registers.
#[inline(always)]
pub(super) fn push<T>(queue: &mut VecDeque<T>, entry: T) {
    #[cold]
    fn grow<T>(queue: &mut VecDeque<T>) {
        queue.reserve(1);
    }
    while queue.len() == queue.capacity() {
        grow(queue);
    }
    queue.push_back(entry);
}

#[derive(Default)]
struct SourceQueues {
    posted: Queue<Posted>,
    unexpected: Queue<Unexpected>,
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

    /// Whether any message waits that a receive for `source` would have to look at.
    #[inline(always)]
    pub(super) fn may_hold(&self, source: Option<HostId>) -> bool {
        source.is_none_or(|source| !self.sources[source.index()].unexpected.0.is_empty())
    }

    #[inline(always)]
    pub(super) fn post(&mut self, receive: Posted) {
        let queue = match receive.selector.source {
            Some(source) => &mut self.sources[source.index()].posted,
            None => &mut self.any_source,
        };
        push(&mut queue.0, (self.next_order, receive));
        self.next_order += 1;
    }

    /// Takes the oldest receive that accepts this message.
    #[inline(always)]
    pub(super) fn take_posted(&mut self, source: HostId, envelope: &Envelope) -> Option<Posted> {
        // Most programs receive in the order that they send, and name the source.
        let Queue(directed) = &mut self.sources[source.index()].posted;
        if self.any_source.0.is_empty() && directed.front()?.1.selector.accepts(envelope) {
            return directed.pop_front().map(|(_, receive)| receive);
        }
        self.search_posted(source, *envelope)
    }

    #[inline(never)]
    fn search_posted(&mut self, source: HostId, envelope: Envelope) -> Option<Posted> {
        let accepts = |receive: &Posted| receive.selector.accepts(&envelope);
        let directed = &mut self.sources[source.index()].posted;
        match (directed.find(accepts), self.any_source.find(accepts)) {
            (Some(exact), Some(any)) if any < exact => self.any_source.remove(any.1),
            (Some((_, index)), _) => directed.remove(index),
            (None, any) => self.any_source.remove(any?.1),
        }
    }

    /// Takes the receive that was posted with `context`.
    pub(super) fn cancel(&mut self, context: u64) -> Option<Posted> {
        let directed = self.sources.iter_mut().map(|source| &mut source.posted);
        directed.chain([&mut self.any_source]).find_map(|queue| {
            let (_, index) = queue.find(|receive| receive.context == context)?;
            queue.remove(index)
        })
    }

    /// Takes the receives that name exactly this source.
    pub(super) fn drain_posted(&mut self, source: Option<HostId>) -> impl Iterator<Item = Posted> {
        let queue = match source {
            Some(source) => &mut self.sources[source.index()].posted,
            None => &mut self.any_source,
        };
        queue.0.drain(..).map(|(_, receive)| receive)
    }

    #[inline]
    pub(super) fn hold(&mut self, message: Unexpected) {
        let source = &mut self.sources[message.source.index()];
        if !source.listed {
            source.listed = true;
            self.listed.insert(message.source);
        }
        source.unexpected.0.push_back((self.next_order, message));
        self.next_order += 1;
    }

    /// The oldest message that `selector` accepts.
    pub(super) fn peek_unexpected(&mut self, selector: &Selector) -> Option<&Unexpected> {
        let (source, index) = self.find_unexpected(selector)?;
        Some(&self.sources[source.index()].unexpected.0[index].1)
    }

    /// Takes the oldest message that `selector` accepts.
    #[inline]
    pub(super) fn take_unexpected(&mut self, selector: &Selector) -> Option<Unexpected> {
        let (source, index) = self.find_unexpected(selector)?;
        self.sources[source.index()].unexpected.remove(index)
    }

    #[inline]
    fn find_unexpected(&mut self, selector: &Selector) -> Option<(HostId, usize)> {
        let Some(source) = selector.source else {
            return self.find_from_any(selector);
        };
        let queue = &self.sources.get(source.index())?.unexpected;
        let (_, index) = queue.find(|message| selector.accepts(&message.envelope))?;
        Some((source, index))
    }

    #[inline(never)]
    fn find_from_any(&mut self, selector: &Selector) -> Option<(HostId, usize)> {
        let mut oldest: Option<((u64, usize), HostId)> = None;
        self.listed.retain(|&id| {
            let source = &mut self.sources[id.index()];
            let found = source
                .unexpected
                .find(|message| selector.accepts(&message.envelope));
            oldest = oldest.into_iter().chain(found.map(|at| (at, id))).min();
            source.listed = !source.unexpected.0.is_empty();
            source.listed
        });
        oldest.map(|((_, index), source)| (source, index))
    }
}
