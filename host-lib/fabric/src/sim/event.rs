//! What happens in a simulation.

use pioneer_net::LinkId;

use super::packet::{Frame, Packet};

pub(super) enum Alarm {
    /// The link has finished sending, and frames are waiting.
    LinkFree(LinkId),
    /// The source learns that a frame was dropped.
    Resend(Frame),
    Reroute,
}

pub(super) type Event = pioneer_net::Event<Packet, Alarm>;
