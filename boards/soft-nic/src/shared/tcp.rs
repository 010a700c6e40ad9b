//! The shared state of a pair that talks over TCP.
//!
//! The sending half is all here, so that the fabric's process can go on where a rank has stopped.
//! Only the rank receives, and keeps most of that half to itself.

use pioneer_protocol::nic::{Register, Slot, TransferSlot};

use super::layout::RelaxedU64;

/// How far one direction of a pair has come. The counts belong to the pair, not to a connection.
#[repr(C)]
pub(crate) struct Position {
    /// Modulo 2^32.
    pub(crate) messages: Register,
    /// The bytes of all transfers, one after another.
    pub(crate) stream: RelaxedU64,
}

impl Position {
    pub(crate) fn get(&self) -> (u32, u64) {
        (self.messages.read(), self.stream.get())
    }

    pub(crate) fn set(&self, (messages, stream): (u32, u64)) {
        self.messages.write(messages);
        self.stream.set(stream);
    }
}

/// The records of one write, which may take several system calls. Any part may be empty.
#[repr(C)]
pub(crate) struct Batch {
    /// A status that goes first.
    pub(crate) status: Slot,
    pub(crate) burst_head: Slot,
    /// Zeros to pad the burst's payload, then the status that ends it.
    pub(crate) burst_tail: [Slot; 2],
    pub(crate) burst: TransferSlot,
    pub(crate) has_status: RelaxedU64,
    /// The messages go straight from their queue, where they take these slots.
    pub(crate) first_slot: RelaxedU64,
    pub(crate) slots: RelaxedU64,
    pub(crate) messages: RelaxedU64,
    /// How many of the burst's last bytes are sent as zeros, and are to be sent again.
    pub(crate) void: RelaxedU64,
    /// In bytes. It is zero when there is no batch.
    pub(crate) length: RelaxedU64,
    pub(crate) written: RelaxedU64,
    /// One more than `written`, as it was when the fabric last found the socket writable.
    pub(crate) stalled_at: RelaxedU64,
}

/// As many of the shortest as fit the memory that holds them.
pub(crate) const RETAINED_TRANSFERS: usize = 32;

/// The transfers of which the engine has kept a copy.
#[repr(C)]
pub(crate) struct RetainedList {
    /// One more than the number of the wide buffer that holds them, or zero if there is none.
    pub(crate) buffer: RelaxedU64,
    pub(crate) head: RelaxedU64,
    pub(crate) tail: RelaxedU64,
    /// Where each starts in the stream, and where its copy lies.
    pub(crate) entries: [(RelaxedU64, TransferSlot); RETAINED_TRANSFERS],
}

/// What one host's engine knows of its TCP connection to one peer.
#[repr(C)]
pub(crate) struct TcpState {
    pub(crate) batch: Batch,
    /// Counts the pair's connections. The fabric writes it, and zero means none yet.
    pub(crate) generation: Register,
    /// The connection that `batch`, `cursor` and `sent` are about.
    pub(crate) sending_on: Register,
    /// The position in the message queue of the first message that is not in `sent`.
    pub(crate) cursor: Register,
    /// What has been written whole.
    pub(crate) sent: Position,
    /// The most that has been written whole on any connection.
    pub(crate) furthest: Position,
    /// What the peer has acknowledged.
    pub(crate) acknowledged: Position,
    /// The number of the message queue's oldest message, above that message's position. They are
    /// one word so that they agree even if the rank is killed.
    pub(crate) oldest_message: RelaxedU64,
    /// Where the oldest send transfer starts in the stream.
    pub(crate) oldest_transfer: RelaxedU64,
    pub(crate) retained: RetainedList,
    /// Set when a transfer is not copied, until the peer has been asked to acknowledge.
    pub(crate) needs_ack: RelaxedU64,
    /// How much of the stream had been written when that was last so.
    pub(crate) needed_ack_at: RelaxedU64,
    pub(crate) received: Position,
    /// Where in the stream the last whole transfer ended, and how far the peer has been told.
    pub(crate) stream_filled: RelaxedU64,
    pub(crate) stream_reported: RelaxedU64,
    /// How many slots the peer keeps until we acknowledge them.
    pub(crate) slots_unreported: RelaxedU64,
    /// Set until this connection has carried a status.
    pub(crate) is_new: RelaxedU64,
    /// Set if the socket took no more at the last write.
    pub(crate) is_blocked: RelaxedU64,
    /// The connection that has been told of the rank's exit.
    pub(crate) exit_sent_on: Register,
    /// The application's bytes that have been written, each counted once.
    pub(crate) payload_bytes: RelaxedU64,
    /// Messages and bursts that have been written again on a new connection.
    pub(crate) resent: RelaxedU64,
}
