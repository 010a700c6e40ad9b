//! What callers say about messages, and are told of them.

use pioneer_protocol::HostId;

use super::matching::Unexpected;
use crate::Failure;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Keeps the libraries that share an endpoint apart: a receive sees one space only.
    pub space: u16,
    /// The tag.
    pub tag: u64,
    /// Shown to the receiver in its [`Status`].
    pub data: Option<u32>,
}

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// The space.
    pub space: u16,
    /// The sender, or `None` for any.
    pub source: Option<HostId>,
    /// The tag.
    pub tag: u64,
    /// The bits of the tag that may differ.
    pub ignore: u64,
}

impl Selector {
    #[inline]
    pub(super) fn pattern(&self) -> Pattern {
        Pattern {
            space: self.space,
            tag: self.tag,
            ignore: self.ignore,
        }
    }
}

/// The envelopes that a [`Selector`] takes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pattern {
    space: u16,
    tag: u64,
    ignore: u64,
}

impl Pattern {
    #[inline]
    pub(super) fn accepts(&self, envelope: &Envelope) -> bool {
        self.space == envelope.space && (self.tag ^ envelope.tag) & !self.ignore == 0
    }
}

/// Describes a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender; for a send, the destination.
    pub source: HostId,
    /// Its envelope's space.
    pub space: u16,
    /// Its envelope's tag.
    pub tag: u64,
    /// Its envelope's data.
    pub data: Option<u32>,
    /// How many of its bytes are in the receive buffer.
    pub length: usize,
    /// How many bytes it has.
    pub message_length: usize,
}

impl Status {
    #[inline]
    pub(super) fn new(source: HostId, envelope: &Envelope, length: usize) -> Self {
        Self {
            source,
            space: envelope.space,
            tag: envelope.tag,
            data: envelope.data,
            length,
            message_length: length,
        }
    }
}

/// The end of an operation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What the caller gave with the operation; zero for [`CompletionKind::Arrived`].
    pub context: u64,
    /// Which operation it was.
    pub kind: CompletionKind,
    /// The message.
    pub status: Status,
    /// Why it failed, if it did.
    pub error: Option<Failure>,
}

impl Completion {
    #[inline]
    pub(super) fn sent(context: u64, status: Status) -> Self {
        Self {
            context,
            kind: CompletionKind::Sent,
            status,
            error: None,
        }
    }

    /// The receipt of the message with `status` in a buffer of `capacity` bytes.
    #[inline]
    pub(super) fn received(context: u64, mut status: Status, capacity: usize) -> Self {
        status.length = status.message_length.min(capacity);
        Self {
            context,
            kind: CompletionKind::Received,
            status,
            error: (capacity < status.message_length).then_some(Failure::Truncated),
        }
    }

    pub(super) fn arrived(message: Unexpected) -> Self {
        Self {
            context: 0,
            status: message.status(),
            kind: CompletionKind::Arrived(Claim(Box::new(message))),
            error: None,
        }
    }

    pub(super) fn failed(mut self, failure: Failure) -> Self {
        self.status.length = 0;
        self.error = Some(failure);
        self
    }
}

/// The operations that complete.
#[derive(Debug)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A send. Its message arrives even if this process now sleeps or exits.
    Sent,
    /// A receive.
    Received,
    /// A message has come in a space that is [announced](crate::Endpoint::announce).
    Arrived(Claim),
}

/// A message that no receive can match any more, and that waits for its buffer.
#[derive(Debug)]
#[must_use = "the sender may wait until the claim is received"]
pub struct Claim(pub(super) Box<Unexpected>);
