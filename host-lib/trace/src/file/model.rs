//! A trace as it is used: each rank's steps, with every receive joined to its send.

use super::header::Header;

/// A whole job. Times are in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// What its first part says of the job.
    pub header: Header,
    /// Up to the last rank that did or was sent anything.
    pub ranks: Vec<Rank>,
    /// Every message, by its [`MessageId`].
    pub messages: Vec<Message>,
    /// What the fabric counted, as in [`Ending`](crate::Ending), if every part has its ending.
    pub link_bytes: Option<Vec<(u32, u64)>>,
    /// Why this is not the whole of a job that succeeded, a sentence each.
    pub gaps: Vec<String>,
}

/// What one rank did.
#[derive(Clone, Debug, Default)]
pub struct Rank {
    /// In order.
    pub steps: Vec<Step>,
    /// When each step's call was made, counting from the first rank's start.
    pub calls: Vec<Span>,
}

/// Some computing, and then a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The processor time since the previous call.
    pub computed: u64,
    /// The call.
    pub operation: Operation,
}

/// From one time to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first.
    pub start: u64,
    /// The second, which is no earlier.
    pub end: u64,
}

/// A place in [`Trace::messages`].
pub type MessageId = u32;

/// What a call does or waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Starts to send the message.
    Send(MessageId),
    /// Posts the receive that will get the message.
    Post(MessageId),
    /// Waits until the send is complete.
    AwaitSend(MessageId),
    /// Waits until the receive is complete.
    AwaitReceive(MessageId),
    /// Waits until the message's envelope has come.
    AwaitEnvelope(MessageId),
    /// Lets messages advance, and waits for none.
    Poll,
    /// Concerns no message of the trace, as a receive that was cancelled.
    Other,
}

impl Operation {
    /// Whether the call returns only once something has happened to a message.
    pub fn waits(self) -> bool {
        matches!(
            self,
            Self::AwaitSend(_) | Self::AwaitReceive(_) | Self::AwaitEnvelope(_)
        )
    }
}

/// One message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The sending rank.
    pub source: u16,
    /// The receiving rank.
    pub destination: u16,
    /// Its length.
    pub bytes: u64,
    /// Its sender went on without its receiver, and so must in any replay.
    pub is_buffered: bool,
}
