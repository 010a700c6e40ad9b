//! What a network tells whoever drives it.

use pioneer_fabric::SwitchId;
use pioneer_firmware::router::PortLane;
use pioneer_protocol::management::Reply;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, LaneId};

/// Something that happened in a [`Network`](super::Network). Act on events in order.
///
/// Crosspoints and gates are the firmware's own outputs, and are reported only on crosspoint boards.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A switch has joined an incoming lane to an outgoing one.
    CrosspointSet {
        /// The switch.
        switch: SwitchId,
        /// The incoming lane.
        from: PortLane,
        /// The outgoing lane.
        to: PortLane,
    },
    /// An incoming lane of a switch leads nowhere now.
    CrosspointCleared {
        /// The switch.
        switch: SwitchId,
        /// The incoming lane.
        from: PortLane,
    },
    /// A host may send on a channel.
    GateOpened {
        /// The sender.
        host: HostId,
        /// The channel on its link.
        channel: ChannelId,
    },
    /// A host may send no more on a lane. If it has more to send, it asks for a channel again.
    GateClosed {
        /// The sender.
        host: HostId,
        /// The lane of its link.
        lane: LaneId,
    },
    /// A lane is wanted back once it has carried a frame. Answer with
    /// `Network::channel_used` when it has, which may be at once.
    AwaitFirstFrame {
        /// The sender.
        host: HostId,
        /// The lane of its link.
        lane: LaneId,
    },
    /// The channel that a direct pair asked for is open.
    Granted {
        /// The sender.
        host: HostId,
        /// The receiver.
        peer: HostId,
        /// The channel on the sender's link.
        channel: ChannelId,
    },
    /// More of a stream has arrived.
    Readable {
        /// The receiver.
        host: HostId,
        /// The sender.
        peer: HostId,
    },
    /// Some of a stream was acknowledged, so it has more room and may be idle.
    Writable {
        /// The sender.
        host: HostId,
        /// The receiver.
        peer: HostId,
    },
    /// The answer to a `Network::query`.
    Reply {
        /// The host that asked.
        host: HostId,
        /// The query's number.
        number: u32,
        /// The answer.
        reply: Box<Reply>,
    },
    /// The fabric has stayed split for [`Network::UNREACHABLE_AFTER`](super::Network::UNREACHABLE_AFTER).
    Unreachable {
        /// The hosts that are cut off from the largest group.
        hosts: Vec<HostId>,
        /// One line for the user, which names them.
        message: String,
    },
    /// One line that the user should see. The job can go on.
    Warning(String),
    /// One line that says why the fabric cannot go on, such as a board that has died.
    Failed(String),
}
