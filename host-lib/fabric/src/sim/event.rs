//! What happens in a simulation.

use super::context::Cause;
use super::lanes::Port;
use super::packet::{Frame, Packet};

#[derive(Clone, Copy)]
pub(super) enum Alarm {
    /// The link that leaves here has finished sending, and frames are waiting.
    LinkFree(Port),
    /// The source learns that a frame was dropped.
    Resend(Frame, Cause),
    Reroute,
}

pub(super) type Event = pioneer_net::Event<Packet, Alarm>;
