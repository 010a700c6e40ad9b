//! The time by the processor's time-stamp counter, which is read three times as fast as the
//! system's clock.
//!
//! Its rate is learnt in passing, from two readings far apart. The crates for this spin at
//! start-up, and go wrong if the rank is descheduled meanwhile.

use std::cell::Cell;

/// The two readings are at least so many nanoseconds apart.
const BASELINE: u64 = 20_000_000;
/// A reading of both clocks that takes more ticks than this was interrupted.
const MOST_TICKS: u64 = 2_000;
const FRACTION_BITS: u32 = 32;

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    nanos: u64,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    New,
    Learning(Reading),
    /// With the nanoseconds of a tick, in fixed point.
    Known(Reading, u64),
}

#[derive(Default)]
pub(super) struct Counter(Cell<State>);

impl Counter {
    /// The time by `nanos`, for which `ticks` stands in once its rate is known.
    #[inline]
    pub(super) fn read(&self, ticks: impl Fn() -> u64, nanos: impl Fn() -> u64) -> u64 {
        let State::Known(last, rate) = self.0.get() else {
            return self.learn(ticks, nanos);
        };
        let since = u128::from(ticks().saturating_sub(last.ticks)) * u128::from(rate);
        last.nanos + (since >> FRACTION_BITS) as u64
    }

    #[cold]
    fn learn(&self, ticks: impl Fn() -> u64, nanos: impl Fn() -> u64) -> u64 {
        let (before, nanos, ticks) = (ticks(), nanos(), ticks());
        let now = Reading { ticks, nanos };
        self.0.update(|state| match state {
            _ if ticks.wrapping_sub(before) > MOST_TICKS => state,
            State::New => State::Learning(now),
            State::Learning(first) if nanos - first.nanos >= BASELINE && ticks > first.ticks => {
                let span = u128::from(nanos - first.nanos) << FRACTION_BITS;
                State::Known(now, (span / u128::from(ticks - first.ticks)) as u64)
            }
            _ => state,
        });
        nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_is_learnt_from_readings_that_were_not_interrupted() {
        let (counter, now, asked) = (Counter::default(), Cell::new(0), Cell::new(0));
        for round in 0..100 {
            now.update(|time| time + 1_000_000);
            let nanos = || {
                asked.update(|count| count + 1);
                // Another process runs before every second reading is complete.
                now.replace(now.get() + (round + 1) % 2 * 3_000_000)
            };
            let (expected, read) = (now.get(), counter.read(|| 500 + 3 * now.get(), nanos));
            assert!(read.abs_diff(expected) <= 1, "{read}, not {expected}");
        }
        assert!(asked.get() < 20);
    }
}
