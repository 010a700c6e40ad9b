//! Single copy: bursts that the kernel moves straight from the sender's buffer to the receiver's.
//!
//! Each still has a frame, which passes the gate. The sender *lends* a burst, whose frame says where
//! the receiver can read it. While the receiver does so, the sender *places* the next in the
//! receiver's buffer, and sends a frame that says so. So two cores copy a half each.

use std::sync::atomic::Ordering::{Acquire, Release};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Kind, TRANSFER_SLOTS, Transfer};

use super::channel::Path;
use super::{Engine, Reach};
use crate::shared::direct::{LEAST_DIRECT_BYTES, Stamp, Way};
use crate::shared::process::Local;

/// The longest burst, and the longest while both sides copy, when they should end together.
const BURST_BYTES: u64 = 256 << 10;
const SHARED_BURST_BYTES: u64 = 128 << 10;
/// No more are lent at once. That is as much as a wide ring holds, and so as can arrive after a cut.
const MOST_LENT: u64 = 8;
const OFFSET_BITS: u32 = 48;

/// What is left of a transfer.
#[derive(Clone, Copy)]
pub(super) struct Rest {
    /// Its position in its queue, which is the same at both ends.
    pub(super) number: u32,
    pub(super) transfer: Transfer,
    pub(super) offset: u64,
}

impl Rest {
    pub(super) fn length(self) -> u64 {
        self.transfer.length - self.offset
    }

    /// Where it starts in the pair's stream. This is never zero.
    fn place(self) -> u64 {
        u64::from(self.number as u8) << OFFSET_BITS | self.offset | 1 << 63
    }
}

/// What became of a try to send a burst directly.
pub(super) enum Step {
    Sent(u64),
    Wait,
    UseRing,
}

/// A burst whose frame has no payload.
#[derive(Clone, Copy)]
pub(super) enum DirectBurst {
    /// It lies here in the sender's process.
    Lent(Transfer),
    /// This many bytes are already in the receiver's buffer.
    Placed(u64),
}

impl DirectBurst {
    pub(super) fn length(self) -> u64 {
        match self {
            Self::Lent(Transfer { length, .. }) | Self::Placed(length) => length,
        }
    }

    pub(super) fn decode(frame: &Descriptor) -> Option<Self> {
        match (frame.header.length(), frame.body) {
            (1.., _) | (_, [0, ..]) => None,
            (_, [length, 0, ..]) => Some(Self::Placed(length)),
            (_, [length, address, ..]) => Some(Self::Lent(Transfer { address, length })),
        }
    }

    fn body(self) -> [u64; 5] {
        match self {
            Self::Lent(Transfer { address, length }) => [length, address, 0, 0, 0],
            Self::Placed(length) => [length, 0, 0, 0, 0],
        }
    }
}

impl Engine<'_> {
    /// Whether this NIC's rank lets its peers copy its buffers.
    fn may_copy_directly(&self) -> bool {
        self.host.process.0.is_open() && !self.is_paced()
    }

    /// Sends the next burst of `rest`, if a single copy is possible and seems the faster way.
    pub(super) fn send_directly(&self, peer: HostId, rest: Rest) -> Step {
        if rest.transfer.length < LEAST_DIRECT_BYTES || !self.is_reached_both_ways(peer) {
            return Step::UseRing;
        }
        let (writer, reader) = (&self.outgoing(peer).direct, &self.wire_to(peer).direct.0);
        if rest.offset == 0 && !writer.stamp.is_set() {
            let way = match self.host.process.0.insists.read() {
                0 => writer.choose(&reader.costs, rest.transfer.length),
                _ => Way::Direct,
            };
            writer.stamp.set(Stamp::new(way, nanoseconds()).0);
        }
        // The fabric cannot copy into the ring, but it can lend, and so use a channel at once.
        let is_in_rank = self.reach == Reach::Process;
        if is_in_rank && Stamp(writer.stamp.get()).way() == Way::Ring {
            return Step::UseRing;
        }
        let (registers, state) = self.peer(peer);
        let has_time =
            is_in_rank && !self.shared.is_oversubscribed() && registers.receives.waiting() == 0;
        let is_last = registers.sends.waiting() as u64 == state.transfers_gone.get() + 1;
        let length = rest.length().min(match (has_time, is_last) {
            (false, _) => BURST_BYTES,
            (true, false) => SHARED_BURST_BYTES,
            (true, true) => SHARED_BURST_BYTES.min(rest.transfer.length.div_ceil(2)),
        });
        // With two lent, the receiver has another to read when it ends one.
        let most_lent = match has_time {
            true if is_last && rest.length() <= 2 * length => 1,
            true => 2,
            false => MOST_LENT,
        };
        let may_lend = writer.bursts_lent.get() - reader.bursts_read.load(Acquire) < most_lent;
        let target =
            (reader.target(rest.number)).filter(|it| has_time && it.length == rest.transfer.length);
        if !may_lend && target.is_none() {
            return Step::Wait;
        }
        let mut frame = Descriptor::bare(Kind::Burst, peer);
        let Some(permit) = self.permit(peer, frame.header) else {
            return Step::Wait;
        };
        let part = |whole: Transfer| Transfer {
            address: whole.address + rest.offset,
            length,
        };
        let burst = match target.filter(|_| !may_lend) {
            // A channel that leads to the wrong host gets no data into the right one.
            _ if permit.exit_host != peer => return Step::UseRing,
            None => {
                writer.bursts_lent.add(1);
                DirectBurst::Lent(part(rest.transfer))
            }
            Some(target) => {
                let source = self.locate(part(rest.transfer)).map(Local::Source);
                // SAFETY: both parts lie in queued transfers, and the receiver's waits for this.
                let place =
                    |local| unsafe { self.shared.visit((self.id, peer), local, part(target)) };
                if !source.is_some_and(place) {
                    writer.reach.deny();
                    return Step::UseRing;
                }
                DirectBurst::Placed(length)
            }
        };
        (frame.immediate, frame.body) = (self.burst_immediate(peer, rest), burst.body());
        self.send_frame(peer, permit, frame, &[]);
        Step::Sent(length)
    }

    fn is_reached_both_ways(&self, peer: HostId) -> bool {
        let process = &self.shared.host(peer).process.0;
        if !self.may_copy_directly() || self.path(peer) != Path::Channel || !process.is_open() {
            return false;
        }
        let reach = &self.outgoing(peer).direct.reach;
        if self.reach == Reach::Process {
            reach.prove_once(|| process.is_reachable());
        }
        reach.is_proved() && self.wire_to(peer).direct.0.reach.is_proved()
    }

    /// The immediate words of a burst on a channel, whichever way it goes.
    pub(super) fn burst_immediate(&self, peer: HostId, rest: Rest) -> [u64; 2] {
        [rest.place(), self.outgoing(peer).direct.stamp.get()]
    }

    /// Whether the peer may still read the send transfer with this number, all of which has gone.
    pub(super) fn is_lent(&self, peer: HostId, number: u32) -> bool {
        let until = self.outgoing(peer).direct.lent_at_end(number);
        until > 0 && self.wire_to(peer).direct.0.bursts_read.load(Acquire) < until
    }

    /// Goes back to a burst that the peer could not read, from where all goes through the ring.
    pub(super) fn rewind_if_refused(&self, peer: HostId) {
        let writer = &self.outgoing(peer).direct;
        if !writer.bursts_lent.is_set() || writer.has_rewound.is_set() {
            return;
        }
        let reader = &self.wire_to(peer).direct.0;
        if let place @ 1.. = reader.refused.load(Acquire) {
            let (registers, state) = self.peer(peer);
            let number = (place >> OFFSET_BITS) as u8;
            let gone = number.wrapping_sub(registers.sends.head.read() as u8);
            state.transfers_gone.set(gone.into());
            state.send_offset.set(place % (1 << OFFSET_BITS));
            writer.reach.deny();
            writer.bursts_lent.set(reader.bursts_read.load(Acquire));
            writer.stamp.set(0);
            writer.has_rewound.set(1);
        }
    }

    /// Says whether the burst, which is the next of `rest`, is now at `target`. If not, it comes again.
    ///
    /// # Safety
    /// The NIC may write the burst's length at `target`.
    pub(super) unsafe fn take_directly(
        &self,
        peer: HostId,
        rest: Rest,
        burst: DirectBurst,
        target: *mut u8,
    ) -> bool {
        let DirectBurst::Lent(source) = burst else {
            return true;
        };
        let reader = &self.row.wires[peer.index()].direct.0;
        // The sender copies too, once it knows where to.
        let (queue, receives) = (
            &self.peer(peer).0.receives,
            &self.outgoing(peer).queues.receives,
        );
        let transfer = |number: u32| receives[number as usize % TRANSFER_SLOTS].read();
        reader.publish_targets(queue.head.read(), queue.tail.read(), transfer);
        // SAFETY: the caller's promise, and the sender keeps what it has lent until it is read.
        let is_read =
            unsafe { (self.shared).visit((self.id, peer), Local::Target(target), source) };
        match is_read {
            true => drop(reader.bursts_read.fetch_add(1, Release)),
            false => reader.refused.store(rest.place(), Release),
        }
        is_read
    }

    /// A receive transfer has been filled by the burst in `frame`: tells its sender what that cost.
    pub(super) fn note_filled(&self, peer: HostId, length: u64, frame: &Descriptor) {
        let process = &self.shared.host(peer).process.0;
        if length >= LEAST_DIRECT_BYTES && self.may_copy_directly() && process.is_open() {
            let reader = &self.row.wires[peer.index()].direct.0;
            reader.reach.prove_once(|| process.is_reachable());
            if let began @ 1.. = frame.immediate[1] {
                reader.costs.record(length, Stamp(began), nanoseconds());
            }
        }
    }

    /// Closes this process to its peers, and waits for any that is copying its memory just now.
    pub(crate) fn close_memory(&self) {
        self.host.process.0.close();
        let has_transfers = |&peer: &HostId| {
            let (registers, _) = self.peer(peer);
            registers.sends.waiting() + registers.receives.waiting() > 0
        };
        for peer in self.peers().filter(has_transfers) {
            while self.shared.is_visiting(peer, self.id) {
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
        }
    }
}

/// The time on a clock that all processes of the machine share, which `Instant` does not show.
pub(crate) fn nanoseconds() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
