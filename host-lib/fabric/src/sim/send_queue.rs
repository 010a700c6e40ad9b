//! The seam between a simulated host and what it sends: a pattern of traffic, or a trace.

use pioneer_protocol::{HostId, Instant};

use super::context::Context;
use super::packet::Frame;

/// The messages that one host has under way.
pub(crate) trait SendQueue {
    /// Puts one more message under way, if there is one, and gives its destination.
    fn admit(&mut self, now: Instant, context: &mut Context<'_>) -> Option<HostId>;

    fn has_frames_for(&self, peer: HostId) -> bool;

    fn next_frame(&mut self, peer: HostId) -> Option<Frame>;

    /// A frame has arrived. Says whether there may now be a message to admit.
    fn acknowledge(&mut self, frame: Frame, now: Instant, context: &mut Context<'_>) -> bool;

    /// A frame was dropped. Gives its destination, unless its message has been given up.
    fn resend(&mut self, frame: Frame) -> Option<HostId>;

    /// Gives up the messages to peers that are lost, and says how many.
    fn give_up(&mut self, is_lost: impl Fn(HostId) -> bool) -> u64;
}
