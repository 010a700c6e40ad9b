//! Writes one peer's queues to its socket, and frees them as the peer acknowledges.
//!
//! Messages and transfers stay in their queues until then, so a new connection starts from the
//! queues' heads and a dropped one loses nothing.

mod batch;
mod retire;

use std::os::fd::BorrowedFd;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Header, Kind, MESSAGE_SLOTS, PeerQueues, PeerRegisters, TRANSFER_SLOTS, Transfer,
};

use super::record::BURST_BYTES;
use super::retained::{Retained, is_retained};
use crate::engine::Engine;
use crate::engine::pacing::PACED_BURST_BYTES;
use crate::shared::layout::PeerState;
use crate::shared::tcp::TcpState;

/// A step writes no more batches than this to one peer, so that it delays the others little.
const BATCHES_PER_STEP: usize = 8;
/// Acknowledgements ride on messages. One goes by itself once it frees this much at the peer.
pub(super) const ACKNOWLEDGE_AFTER_SLOTS: u64 = MESSAGE_SLOTS as u64 / 4;

/// The sending half of an engine, for one peer on another machine.
#[derive(Clone, Copy)]
pub(super) struct Sender<'a> {
    engine: &'a Engine<'a>,
    peer: HostId,
    registers: &'a PeerRegisters,
    state: &'a PeerState,
    queues: &'a PeerQueues,
    tcp: &'a TcpState,
    retained: Retained<'a>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(engine: &'a Engine<'a>, peer: HostId) -> Self {
        let ((registers, state), pair) = (engine.peer(peer), engine.outgoing(peer));
        Self {
            engine,
            peer,
            registers,
            state,
            queues: &pair.queues,
            tcp: &pair.tcp,
            retained: Retained {
                engine,
                peer,
                list: &pair.tcp.retained,
            },
        }
    }

    /// Writes a bounded amount, and says whether anything went. `socket` is the pair's newest
    /// connection with its generation, if this process has it.
    pub(super) fn transmit(self, socket: Option<(u32, BorrowedFd<'_>)>) -> bool {
        self.retire();
        let Some((generation, socket)) = socket else {
            // The token also tells the two machines to connect.
            if self.has_data() {
                self.engine.has_channel_to_machine(self.peer, || true);
            }
            return false;
        };
        if self.tcp.sending_on.read() != generation {
            self.restart(generation);
        }
        let mut moved = false;
        for _ in 0..BATCHES_PER_STEP {
            if !self.tcp.batch.length.is_set() && !self.start_batch(socket) {
                break;
            }
            moved |= self.write(socket);
            if self.tcp.batch.length.is_set() {
                break;
            }
        }
        moved
    }

    /// Whether anything is still to be written, or to be reported to the driver.
    pub(super) fn has_work(self) -> bool {
        let tcp = self.tcp;
        tcp.batch.length.is_set()
            || tcp.sending_on.read() != tcp.generation.read()
            || self.has_data()
            || self.owes_status()
            || self.acknowledged_transfer().is_some()
            || self.retainable_transfer().is_some()
    }

    pub(super) fn unsent_slots(self) -> usize {
        (self.registers.messages.tail.read()).wrapping_sub(self.tcp.cursor.read()) as usize
    }

    /// Whether all that it lacks is room in the socket.
    pub(super) fn waits_for_room(self) -> bool {
        self.tcp.is_blocked.is_set() && !self.state.token_pending.is_set()
    }

    fn has_data(self) -> bool {
        self.unsent_slots() > 0 || self.next_burst().is_some()
    }

    pub(super) fn owes_status(self) -> bool {
        let tcp = self.tcp;
        tcp.slots_unreported.get() >= ACKNOWLEDGE_AFTER_SLOTS
            || tcp.is_new.is_set()
            || tcp.needs_ack.is_set()
            || self.owes_exit()
    }

    fn owes_exit(self) -> bool {
        let tcp = self.tcp;
        self.engine.host.inbox.0.has_exited.read() != 0
            && tcp.exit_sent_on.read() != tcp.generation.read()
            && !self.has_data()
    }

    /// Goes back to the oldest that is unacknowledged. The peer drops what it already has.
    fn restart(self, generation: u32) {
        let (tcp, (number, position)) = (self.tcp, self.oldest_message());
        tcp.batch.length.set(0);
        tcp.cursor.write(position);
        tcp.sent.set((number, tcp.acknowledged.stream.get()));
        tcp.is_new.set(1);
        tcp.needed_ack_at.set(0);
        tcp.is_blocked.set(0);
        tcp.sending_on.write(generation);
    }

    fn oldest_message(self) -> (u32, u32) {
        let word = self.tcp.oldest_message.get();
        ((word >> 32) as u32, word as u32)
    }

    fn header_at(self, position: u32) -> Header {
        Header(self.queues.messages[position as usize % MESSAGE_SLOTS].word(0))
    }

    /// The position in the message queue that follows the entry at `position`.
    fn after(self, position: u32) -> u32 {
        let header = self.header_at(position);
        position.wrapping_add(match header.kind() {
            Kind::Rewind => (MESSAGE_SLOTS - position as usize % MESSAGE_SLOTS) as u32,
            _ => 1 + header.payload_slots() as u32,
        })
    }

    fn transfers(self) -> impl Iterator<Item = Transfer> {
        let (sends, slots) = (&self.registers.sends, &self.queues.sends);
        let head = sends.head.read() as usize;
        (0..sends.waiting()).map(move |later| slots[(head + later) % TRANSFER_SLOTS].read())
    }

    /// The next part of the stream, and whether its send waits for that part's acknowledgement.
    fn next_burst(self) -> Option<(Transfer, bool)> {
        let position = self.tcp.sent.stream.get();
        let bounded = |rest: Transfer| Transfer {
            length: rest.length.min(match self.engine.is_paced() {
                true => PACED_BURST_BYTES as u64,
                false => BURST_BYTES as u64,
            }),
            ..rest
        };
        let Some(mut offset) = position.checked_sub(self.tcp.oldest_transfer.get()) else {
            return Some((bounded(self.retained.rest_from(position)?), false));
        };
        for Transfer { address, length } in self.transfers() {
            if offset < length {
                let rest = Transfer {
                    address: address + offset,
                    length: length - offset,
                };
                return Some((bounded(rest), bounded(rest) == rest && !is_retained(length)));
            }
            offset -= length;
        }
        None
    }

    fn locate(self, burst: Transfer) -> Option<*mut u8> {
        self.retained
            .locate(burst)
            .or_else(|| self.engine.locate(burst))
    }

    /// The peer has exited, so nothing more is written.
    pub(super) fn give_up(self) {
        self.tcp.batch.length.set(0);
    }
}
