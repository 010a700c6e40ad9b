//! Splits a rank's time into computing, being paused and waiting.
//!
//! Computing is processor time, but that clock costs a system call. So a short interval is taken
//! from the wall clock, since another process has seldom run in it. Only a long one reads the
//! processor's clock, and subtracts the short ones since the last reading. If those were more than
//! the processor has given, the next computing is shortened by as much.

use std::collections::BTreeMap;

use super::clock::Clock;

/// An interval outside the library is short up to this many nanoseconds.
const SHORT: u64 = 20_000;
/// A caller that is not in a loop of polls seldom yields, so for it this is short too.
const SHORT_AMID_WORK: u64 = 200_000;
/// One inside may hold a yield to another rank, unless it is as brief as this.
const BRIEF: u64 = 3_000;
/// A caller that comes back this soon after an empty poll is waiting in a loop of polls.
const POLL_LOOP: u64 = 5_000;
/// The most processor time that a yield or a sleep is expected to take.
const PAUSE_COST: u64 = 4_000;
/// The processor's clock is read again after so many short intervals, whose errors add up.
const MOST_ASSUMED: u64 = 500_000;

/// Nanoseconds, as the fields of an [`Event`](crate::Event) divide them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Lap {
    pub(super) computed: u64,
    pub(super) paused: u64,
    pub(super) waited: u64,
}

pub(super) struct Stopwatch<C> {
    clock: C,
    pub(super) lap: Lap,
    /// When the library was last entered or left.
    last: u64,
    /// Each calling thread's last reading of its processor's clock.
    readings: BTreeMap<usize, u64>,
    /// The processor time since the last reading that the wall clock has vouched for.
    assumed: u64,
    /// How much more the library may have used since then.
    doubt: u64,
    /// How much more was assumed than was used, and has yet to be taken off the computing.
    excess: u64,
    is_polling: bool,
}

impl<C: Clock> Stopwatch<C> {
    pub(super) fn new(clock: C) -> Self {
        Self {
            lap: Lap::default(),
            readings: [clock.processor()].into(),
            last: clock.wall(),
            assumed: 0,
            doubt: 0,
            excess: 0,
            is_polling: false,
            clock,
        }
    }

    /// The rank calls the library.
    pub(super) fn enter(&mut self) {
        let interval = self.interval();
        let mut computed = interval;
        let is_working = !self.is_polling && self.has_one_thread();
        let short = if is_working { SHORT_AMID_WORK } else { SHORT };
        if interval <= short {
            self.assumed += interval;
        } else {
            computed = interval.min(self.read_processor());
        }
        if self.is_polling && computed <= POLL_LOOP {
            self.lap.waited += interval;
        } else {
            let repaid = computed.min(self.excess);
            (computed, self.excess) = (computed - repaid, self.excess - repaid);
            self.lap.computed += computed;
            self.lap.paused += interval - computed;
        }
    }

    /// The call returns. The caller `is_polling` if its last few calls had nothing to tell, and
    /// `has_idled` if this one may have given up the processor.
    pub(super) fn leave(&mut self, is_polling: bool, has_idled: bool) {
        let interval = self.interval();
        self.lap.waited += interval;
        self.is_polling = is_polling;
        match interval {
            ..=BRIEF => self.assumed += interval,
            _ if has_idled => self.doubt += PAUSE_COST,
            _ => self.doubt += interval,
        }
        if self.doubt >= SHORT || self.assumed >= MOST_ASSUMED {
            self.read_processor();
            self.lap.waited += self.interval();
        }
    }

    fn interval(&mut self) -> u64 {
        let now = self.clock.wall().max(self.last);
        now - std::mem::replace(&mut self.last, now)
    }

    /// The calling thread's processor time that is not accounted for yet.
    fn read_processor(&mut self) -> u64 {
        let (thread, now) = self.clock.processor();
        let before = self.readings.insert(thread, now).unwrap_or(0);
        self.doubt = 0;
        let expected = before + std::mem::take(&mut self.assumed);
        if self.has_one_thread() {
            self.excess += expected.saturating_sub(now);
        }
        now.saturating_sub(expected)
    }

    /// With several, what was assumed may have been another one's time.
    fn has_one_thread(&self) -> bool {
        self.readings.len() == 1
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[derive(Default)]
    struct Machine {
        wall: Cell<u64>,
        processor: Cell<u64>,
        readings: Cell<u32>,
        thread: Cell<usize>,
    }

    impl Machine {
        fn run(&self, nanos: u64) {
            self.processor.update(|time| time + nanos);
            self.stall(nanos);
        }

        fn stall(&self, nanos: u64) {
            self.wall.update(|time| time + nanos);
        }
    }

    impl Clock for &Machine {
        fn wall(&self) -> u64 {
            self.wall.get()
        }

        fn processor(&self) -> (usize, u64) {
            self.readings.update(|count| count + 1);
            (self.thread.get(), self.processor.get())
        }
    }

    #[test]
    fn time_that_another_process_has_the_core_is_not_computing() {
        let machine = Machine::default();
        let mut watch = Stopwatch::new(&machine);
        machine.run(1_000);
        watch.enter();
        machine.run(200);
        watch.leave(false, false);
        machine.run(300_000);
        machine.stall(4_000_000);
        watch.enter();
        let lap = watch.lap;
        assert_eq!((lap.computed, lap.paused), (301_000, 4_000_000));
        assert_eq!((lap.waited, machine.readings.get()), (200, 2));
    }

    #[test]
    fn short_pauses_amid_work_are_taken_off_the_computing_that_follows() {
        let machine = Machine::default();
        let mut watch = Stopwatch::new(&machine);
        for round in 0..1_000 {
            machine.run(50_000);
            machine.stall(if round % 7 == 0 && round < 900 {
                120_000
            } else {
                0
            });
            watch.enter();
            watch.leave(false, false);
        }
        let lap = watch.lap;
        assert_eq!((lap.computed, lap.paused), (50_000_000, 129 * 120_000));
        assert!(machine.readings.get() < 150);
    }

    #[test]
    fn time_that_a_second_thread_has_slept_is_not_computing() {
        let machine = Machine::default();
        let mut watch = Stopwatch::new(&machine);
        machine.thread.set(1);
        machine.run(30_000);
        machine.stall(1_000_000_000);
        watch.enter();
        assert_eq!(
            (watch.lap.computed, watch.lap.paused),
            (30_000, 1_000_000_000)
        );
    }

    #[test]
    fn a_loop_of_polls_is_waiting_even_when_it_is_descheduled() {
        let machine = Machine::default();
        let mut watch = Stopwatch::new(&machine);
        for poll in 0..10_000 {
            watch.enter();
            machine.run(900);
            watch.leave(true, true);
            machine.run(100);
            machine.stall(if poll == 5_000 { 3_000_000 } else { 0 });
        }
        watch.enter();
        assert_eq!((watch.lap.computed, watch.lap.waited), (0, 13_000_000));
    }

    #[test]
    fn work_between_empty_polls_is_computing() {
        let machine = Machine::default();
        let mut watch = Stopwatch::new(&machine);
        for _ in 0..100 {
            machine.run(8_000);
            watch.enter();
            watch.leave(true, false);
        }
        assert_eq!(watch.lap.computed, 800_000);
    }

    #[test]
    fn copying_in_the_library_is_not_added_to_later_computing() {
        let machine = Machine::default();
        let mut watch = Stopwatch::new(&machine);
        watch.enter();
        machine.run(700_000);
        watch.leave(false, false);
        machine.run(100_000);
        machine.stall(1_000_000);
        watch.enter();
        assert_eq!((watch.lap.computed, watch.lap.waited), (100_000, 700_000));
    }
}
