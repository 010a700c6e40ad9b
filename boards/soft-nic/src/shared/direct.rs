//! The shared state of a pair whose transfers can be copied once, from buffer to buffer.

use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::nic::{Register, TRANSFER_SLOTS, Transfer, TransferSlot};

use super::copier::smoothed;
use super::layout::RelaxedU64;
use super::sync::AtomicU64;

/// A shorter transfer is not worth a system call.
pub(crate) const LEAST_DIRECT_BYTES: u64 = 16 << 10;
/// Each class holds lengths four times those of the last, and is timed by itself.
const CLASSES: usize = 4;
/// Transfers are timed this many together, since in a stream some end at nearly the same moment.
const GROUP: u64 = 6;
/// A trial of the way that seems slower is this many transfers in a row: a group, and one that
/// overlaps with those of the other way on each side.
const TRIAL_TRANSFERS: u64 = GROUP + 2;
/// Trials start at these counts, and then at each multiple of the last.
const TRIALS_AT: [u64; 3] = [16, 96, 2048];

/// How a transfer's bytes cross.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Ring = 0,
    Direct = 1,
}

/// Whether one process can copy another's memory, once that has been tried.
#[repr(transparent)]
pub(crate) struct Reach(Register);

impl Reach {
    const YES: u32 = 1;
    const NO: u32 = 2;

    #[inline]
    pub(crate) fn is_proved(&self) -> bool {
        self.0.read() == Self::YES
    }

    #[inline]
    pub(crate) fn prove_once(&self, reaches: impl FnOnce() -> bool) {
        if self.0.read() == 0 {
            self.0.write(if reaches() { Self::YES } else { Self::NO });
        }
    }

    pub(crate) fn deny(&self) {
        self.0.write(Self::NO);
    }
}

/// What a wire's reader tells its writer.
#[repr(C)]
pub(crate) struct DirectReader {
    pub(crate) reach: Reach,
    /// How many lent bursts it has copied.
    pub(crate) bursts_read: AtomicU64,
    /// The place in the stream of a lent burst that it could not copy, or zero.
    pub(crate) refused: AtomicU64,
    /// Set once that has come again.
    has_resumed: RelaxedU64,
    /// A copy of its receive queue, up to this tail.
    targets_tail: Register,
    targets: [TransferSlot; TRANSFER_SLOTS],
    pub(crate) costs: Costs,
}

impl DirectReader {
    /// Reader: whether the burst at `place` is to be dropped, since one before it has to come again.
    #[inline]
    pub(crate) fn skips(&self, place: u64) -> bool {
        let refused = self.refused.load(Relaxed);
        if refused != 0 && refused == place {
            self.has_resumed.set(1);
        }
        refused != 0 && !self.has_resumed.is_set()
    }

    /// Reader: shows the writer its receive transfers from `head` to `tail`.
    pub(crate) fn publish_targets(&self, head: u32, tail: u32, transfer: impl Fn(u32) -> Transfer) {
        let new = (tail.wrapping_sub(self.targets_tail.read())).min(tail.wrapping_sub(head));
        for number in (1..=new).map(|back| tail.wrapping_sub(back)) {
            self.targets[number as usize % TRANSFER_SLOTS].write(transfer(number));
        }
        self.targets_tail.write(tail);
    }

    /// Writer: the receive transfer with this number, which is not filled yet, if it has been shown.
    pub(crate) fn target(&self, number: u32) -> Option<Transfer> {
        let ahead = self.targets_tail.read().wrapping_sub(number) as usize;
        (1..=TRANSFER_SLOTS)
            .contains(&ahead)
            .then(|| self.targets[number as usize % TRANSFER_SLOTS].read())
    }
}

/// What only a wire's writer needs.
#[repr(C)]
pub(crate) struct DirectWriter {
    pub(crate) reach: Reach,
    /// How many bursts it has lent, and how many it had when each queued transfer's last had gone.
    pub(crate) bursts_lent: RelaxedU64,
    lent_at_end: [RelaxedU64; TRANSFER_SLOTS],
    /// Set once it has gone back to a refused burst.
    pub(crate) has_rewound: RelaxedU64,
    /// The [`Stamp`] of the transfer that is going: its way, and when it began.
    pub(crate) stamp: RelaxedU64,
    transfers: [RelaxedU64; CLASSES],
}

/// What each way has cost lately, as the reader sees it. Which is faster depends on the processor,
/// on the length, and on what else the two ranks do.
#[repr(C)]
pub(crate) struct Costs {
    /// Nanoseconds for 64 KiB, by class and way.
    recent: [[RelaxedU64; 2]; CLASSES],
    groups: [Group; CLASSES],
    /// The way of the last transfer and when it began, and when it ended.
    last_began: RelaxedU64,
    last_end: RelaxedU64,
}

/// Transfers that went one way, and the nanoseconds for 64 KiB that each end spent on them.
#[repr(C)]
struct Group {
    way: RelaxedU64,
    transfers: RelaxedU64,
    writing: RelaxedU64,
    reading: RelaxedU64,
}

impl Group {
    /// Starts anew, and gives the mean cost at the end that was slower.
    fn take(&self) -> u64 {
        let cost = self.writing.get().max(self.reading.get()) / GROUP;
        for sum in [&self.transfers, &self.writing, &self.reading] {
            sum.set(0);
        }
        cost
    }
}

/// A way and a time in nanoseconds, in one word. Zero is none.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(pub(crate) u64);

impl Stamp {
    pub(crate) fn new(way: Way, nanoseconds: u64) -> Self {
        Self(nanoseconds << 1 | way as u64)
    }

    pub(crate) fn way(self) -> Way {
        [Way::Ring, Way::Direct][self.0 as usize % 2]
    }

    fn time(self) -> u64 {
        self.0 >> 1
    }
}

fn class(length: u64) -> usize {
    (((length / LEAST_DIRECT_BYTES).max(1).ilog2() / 2) as usize).min(CLASSES - 1)
}

impl Costs {
    /// A transfer that its writer gave the stamp `began` has ended `now`.
    pub(crate) fn record(&self, length: u64, began: Stamp, now: u64) {
        let (last, last_end) = (Stamp(self.last_began.get()), self.last_end.get());
        self.last_began.set(began.0);
        self.last_end.set(now);
        let group = &self.groups[class(length)];
        if last.way() != began.way() {
            return;
        } else if group.way.get() != began.way() as u64 {
            group.take();
            group.way.set(began.way() as u64);
        }
        let cost = |from: u64, to: u64| {
            (to.saturating_sub(from).saturating_mul(64 << 10) / length).min(u32::MAX.into())
        };
        group.reading.add(cost(began.time().max(last_end), now));
        // A reader that lags sees nothing of what its writer copies meanwhile.
        if began.time() < last_end {
            group.writing.add(cost(last.time(), began.time()));
        }
        group.transfers.add(1);
        if group.transfers.get() == GROUP {
            let recent = &self.recent[class(length)][began.way() as usize];
            // A lower cost counts at once: the first group pays for the ring's page faults.
            let cost = group.take();
            recent.set(smoothed(recent.get(), cost).min(cost));
        }
    }

    /// What a sender writes directly lies in the wrong core's cache, which no time here shows. It also
    /// fills the last cache, so that a trial of the ring is slower than the ring would be for long.
    /// So that way must be clearly faster to be chosen.
    fn faster(&self, class: usize) -> Way {
        let [ring, direct] = self.recent[class].each_ref().map(RelaxedU64::get);
        match direct > 0 && direct * 4 < ring * 3 {
            true => Way::Direct,
            false => Way::Ring,
        }
    }
}

impl DirectWriter {
    /// The last burst of the transfer with this number has gone.
    pub(crate) fn end_transfer(&self, number: u32) {
        self.lent_at_end[number as usize % TRANSFER_SLOTS].set(self.bursts_lent.get());
        self.stamp.set(0);
    }

    pub(crate) fn lent_at_end(&self, number: u32) -> u64 {
        self.lent_at_end[number as usize % TRANSFER_SLOTS].get()
    }

    /// The way for the next transfer of this length: the faster one, but for a trial now and then.
    pub(crate) fn choose(&self, costs: &Costs, length: u64) -> Way {
        let (class, [.., period]) = (class(length), TRIALS_AT);
        let count = self.transfers[class].get();
        self.transfers[class].add(1);
        let start = count / TRIAL_TRANSFERS * TRIAL_TRANSFERS;
        let is_trial = start > 0 && (TRIALS_AT.contains(&start) || start.is_multiple_of(period));
        match (costs.faster(class), is_trial) {
            (Way::Ring, false) | (Way::Direct, true) => Way::Ring,
            _ => Way::Direct,
        }
    }
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::HostId;

    use super::*;
    use crate::shared::Memory;

    #[test]
    fn transfers_that_end_in_pairs_do_not_flatter_their_way() {
        let memory = Memory::create(2, 0).unwrap();
        let costs = &memory.shared().wire(HostId(0), HostId(1)).direct.0.costs;
        for number in 1..100 {
            costs.record(
                24_000,
                Stamp::new(Way::Ring, 1400 * number),
                1400 * number + 3000,
            );
        }
        for number in 100..200 {
            let (began, ended) = (2700 * number, 5400 * (number / 2) + 9000 + number % 2);
            costs.record(24_000, Stamp::new(Way::Direct, began), ended);
            assert_eq!(costs.faster(0), Way::Ring, "{number}");
        }
    }

    #[test]
    fn the_page_faults_of_a_new_ring_are_not_held_against_it() {
        let memory = Memory::create(2, 0).unwrap();
        let costs = &memory.shared().wire(HostId(0), HostId(1)).direct.0.costs;
        let mut now = 1;
        for (way, count, nanoseconds) in [
            (Way::Ring, GROUP, 28_000),
            (Way::Ring, GROUP, 6000),
            (Way::Direct, TRIAL_TRANSFERS, 7000),
        ] {
            for _ in 0..count {
                costs.record(64 << 10, Stamp::new(way, now), now + nanoseconds);
                now += nanoseconds;
            }
        }
        assert_eq!(costs.faster(class(64 << 10)), Way::Ring);
    }

    #[test]
    fn each_length_takes_its_faster_way_and_follows_a_change() {
        let memory = Memory::create(2, 0).unwrap();
        let (shared, from, to) = (memory.shared(), HostId(0), HostId(1));
        let costs = &shared.wire(from, to).direct.0.costs;
        let writer = &shared.outgoing(from, to).direct;
        let mut now = 1;
        let mut directly = |length, times: [u64; 2]| {
            let ways = (0..6000).map(|_| {
                let began = Stamp::new(writer.choose(costs, length), now);
                now += times[began.way() as usize];
                costs.record(length, began, now);
                began.way()
            });
            ways.skip(3952).filter(|&way| way == Way::Direct).count()
        };
        assert_eq!(directly(1_500_000, [133_000, 72_000]), 2040);
        assert_eq!(directly(24_000, [2_200, 6_000]), 8);
        assert_eq!(directly(1_500_000, [133_000, 400_000]), 8);
        assert_eq!(directly(24_000, [6_000, 2_200]), 2040);
    }
}
