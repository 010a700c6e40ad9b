//! The NIC as a PCI function: the registers of BAR 0, and where its queues lie in host memory.
//!
//! [`nic`](crate::nic) has what the queues hold. `docs/registers.md` is the specification.

use core::mem::offset_of;

use crate::nic::{EVENT_SLOTS, MESSAGE_BYTES, PeerQueues, SLOT_BYTES};

/// QEMU's ID for experiments. None is allocated to Pioneer.
pub const VENDOR_ID: u16 = 0x1234;
/// A placeholder, like [`VENDOR_ID`].
pub const DEVICE_ID: u16 = 0x10f0;
/// The size of BAR 0.
pub const BAR_BYTES: usize = 4096;
/// What [`Register::Identity`] holds.
pub const IDENTITY: u32 = u32::from_le_bytes(*b"PNIC");
/// What [`Register::Version`] holds. A driver takes no other.
pub const VERSION: u32 = 1;
/// What a read gives when no function answers it.
pub const NO_ANSWER: u32 = u32::MAX;
/// The shortest message queue, which is long enough to rewind around the longest message.
pub const MIN_MESSAGE_SLOTS: usize = 512;
/// The size of the receive buffers: one for each event slot.
pub const RECEIVE_BUFFER_BYTES: usize = EVENT_SLOTS * MESSAGE_BYTES;

/// The distance from one peer's entries to the next one's.
pub const fn peer_stride(message_slots: usize) -> usize {
    offset_of!(PeerQueues, messages) + message_slots * SLOT_BYTES
}

/// Declares an enum of the contract's numbers, with a list of them all.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$each])* $variant = $number,)*
        }

        impl $name {
            /// Every one, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The one with this number, if there is one.
            pub fn from_number(number: u64) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| *each as u64 == number)
            }
        }
    };
}

numbered! {
    /// A 32-bit register of BAR 0, by its offset.
    Register {
        /// [`IDENTITY`].
        Identity = 0x00,
        /// [`VERSION`].
        Version = 0x04,
        /// The host that the NIC belongs to.
        Host = 0x08,
        /// How many hosts the fabric has, once the NIC is ready.
        Hosts = 0x0c,
        /// The data rate of the host's cable in Mb/s, once the NIC is ready.
        LinkRate = 0x10,
        /// The bits of [`status`].
        Status = 0x14,
        /// The [`Fault`], or zero.
        Fault = 0x18,
        /// The address or offset that the fault concerns.
        FaultDetailLow = 0x20,
        /// Its upper half.
        FaultDetailHigh = 0x24,
        /// The bits of [`control`].
        Control = 0x40,
        /// How many ranks the job has, or zero if that is unknown.
        Ranks = 0x44,
        /// How many slots of each message queue have memory behind them.
        MessageSlots = 0x48,
        /// The bus address of the queue block, a [`Bar`](crate::nic::Bar).
        QueueBlockLow = 0x50,
        /// Its upper half.
        QueueBlockHigh = 0x54,
        /// The bus address of peer 0's entries. The others follow at the [`peer_stride`].
        PeerEntriesLow = 0x58,
        /// Its upper half.
        PeerEntriesHigh = 0x5c,
        /// The bus address of the receive buffers.
        ReceiveBuffersLow = 0x60,
        /// Its upper half.
        ReceiveBuffersHigh = 0x64,
        /// The bus address of the count that the NIC raises after its other writes.
        ProgressLow = 0x68,
        /// Its upper half.
        ProgressHigh = 0x6c,
        /// A peer, one of whose tails has moved.
        Doorbell = 0x80,
        /// How many events the driver has finished with.
        EventHead = 0x84,
        /// Asks for one interrupt, as soon as the progress count differs from this.
        Arm = 0x88,
    }
}

/// The bits of [`Register::Control`].
pub mod control {
    /// Joins the fabric. Clearing it stops the NIC, and clears a fault.
    pub const ENABLE: u32 = 1 << 0;
    /// Has the NIC take every queued message out of host memory. Reads as zero.
    pub const FLUSH: u32 = 1 << 1;
}

/// The bits of [`Register::Status`].
pub mod status {
    /// The NIC serves its queues.
    pub const READY: u32 = 1 << 0;
    /// Some message from before the last flush is still only in host memory.
    pub const FLUSHING: u32 = 1 << 1;
    /// The NIC has stopped by itself.
    pub const FAULTED: u32 = 1 << 2;
}

numbered! {
    /// Why a NIC has stopped by itself.
    #[derive(thiserror::Error)]
    Fault {
        /// The detail is the offset that was written.
        #[error("a write that the register does not take")]
        Register = 1,
        /// The detail is the offset of the register.
        #[error("a queue's base or size that is not allowed")]
        Setup = 2,
        /// The detail is the bus address.
        #[error("an address that the IOMMU refuses")]
        Address = 3,
        /// The detail is the tail's bus address.
        #[error("a tail outside its queue")]
        Tail = 4,
        /// The detail is its bus address.
        #[error("a malformed descriptor")]
        Descriptor = 5,
        /// The detail is the entry's bus address.
        #[error("a transfer that is empty or too long")]
        Transfer = 6,
        /// There is no detail.
        #[error("bus mastering is off")]
        BusMaster = 7,
        /// There is no detail.
        #[error("the fabric has refused the NIC, or has gone")]
        Link = 8,
    }
}
