//! What nodes are lent by the owner of their network, and what they tell it.

use std::collections::VecDeque;

use pioneer_firmware::router::PortLane;
use pioneer_nic::Routing;
use pioneer_protocol::management::Reply;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, LaneId};
use pioneer_topology::{CableId, SwitchId};

/// What every node is lent.
pub struct Context<'a> {
    /// The routes that the manager has installed.
    pub routing: &'a dyn Routing,
    /// Where outputs go, in order.
    pub outputs: &'a mut VecDeque<Output>,
}

/// Something that a node has done. Act on outputs in order.
///
/// Crosspoints and gates are the firmware's own outputs, and are reported only where data follows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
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
    /// A lane is wanted back once it has carried a frame. Say when it has, which may be at once.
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
    /// A channel has reached a NIC on a byte link.
    Incoming {
        /// The receiver.
        host: HostId,
        /// The sender.
        peer: HostId,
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
    /// The answer to a management query.
    Reply {
        /// The host that asked.
        host: HostId,
        /// The query's number.
        number: u32,
        /// The answer.
        reply: Box<Reply>,
    },
    /// A data frame has reached a NIC that captures, with its delimiters and unchecked.
    Captured(Vec<u8>),
    /// The link layer at one end of a cable has come up or gone down.
    LinkState {
        /// The cable.
        cable: CableId,
        /// How that end stands now.
        is_up: bool,
    },
    /// A NIC has sent the first data frame of its streams.
    FirstFrame,
    /// A board is to be reset.
    Reset(SwitchId),
}
