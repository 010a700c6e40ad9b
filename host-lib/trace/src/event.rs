//! What a rank records. Traces store these in postcard's encoding, so no field or variant may move.

use serde::{Deserialize, Serialize};

/// One thing that a rank did, and how it spent the nanoseconds since its previous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// On a processor, outside Pioneer.
    pub computed: u64,
    /// Outside Pioneer and on no processor: descheduled, asleep or blocked.
    pub paused: u64,
    /// Inside Pioneer, or in a loop of polls.
    pub waited: u64,
    /// What it then did.
    pub action: Action,
}

impl Event {
    /// The most bytes that one takes.
    pub(crate) const MAX_LEN: usize = 64;
}

/// What tells a message from the others. Those with equal envelopes are received in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Envelope {
    /// The rank at the other end.
    pub peer: u32,
    /// The endpoint's space.
    pub space: u16,
    /// The endpoint's tag.
    pub tag: u64,
}

/// What a rank did. `back` names an earlier send, or post, by how many have followed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// A process opened the rank's NIC at this time since 1970.
    Start { unix_nanos: u64 },
    /// Sent a copy of a short message, which has no completion.
    Inject { envelope: Envelope, bytes: u64 },
    /// Started a send.
    Send { envelope: Envelope, bytes: u64 },
    /// Posted a receive.
    Post,
    /// Was told that a send is complete.
    Sent { back: u64 },
    /// Was told that a receive has this message.
    Received { back: u64, envelope: Envelope },
    /// Was told that this message has come, and did not receive it yet.
    Probed { envelope: Envelope },
    /// Stopped waiting for a send's receiver: a copy waits instead.
    Detached { back: u64 },
    /// Polled, and found nothing.
    Polled,
}
