//! What a caller does between polls that find nothing: spin, yield, or sleep.
//!
//! The library cannot tell a blocking wait from a program that tests and then computes, except by
//! the pace of its polls. So only a caller that polls back to back is put to sleep, and never for long.

use std::time::{Duration, Instant};

/// Reading the clock costs more than a poll, so it is read once in this many.
const POLLS_PER_DECISION: u32 = 16;
/// A caller that takes longer than this from poll to poll is computing.
const BACK_TO_BACK: Duration = Duration::from_nanos(1500);
/// How long a caller polls back to back before its first sleep. It outlasts the time that a peer
/// takes to work through a long message, since waking from a sleep can cost a tenth of that.
const SPIN: Duration = Duration::from_millis(2);
/// The same, when other programs have pushed this rank and its peer onto one core.
const SHARED_CORE_SPIN: Duration = Duration::from_micros(5);
/// A caller that should yield does so instead of spinning, at most this often and for at least this
/// long. The ranks of a core share twice that many: each of their yields delays those that have work.
const YIELDS_BEFORE_SLEEP: u32 = 32;
const LEAST_YIELDING: Duration = Duration::from_micros(50);
/// With more ranks than cores, a caller that computes between empty polls yields after this long:
/// it may only be waiting in a slow language, such as Python.
const COMPUTING_SLICE: Duration = Duration::from_micros(100);
/// A yield that returns sooner than this has found nobody else who wants the core.
const FUTILE_YIELD: Duration = Duration::from_nanos(1500);
/// After this many in a row, the other ranks are asleep or on other cores.
const FUTILE_YIELDS: u32 = 16;
/// A yield that takes this long has given a whole time slice to a process that computes. A sleeper
/// gets the core back when it is woken, so for a while the caller sleeps instead. One
/// such yield may be an accident, so that while starts short, and doubles as long as they recur.
const COSTLY_YIELD: Duration = Duration::from_millis(1);
const SHORTEST_SHUNNING: Duration = Duration::from_millis(2);
const LONGEST_SHUNNING: Duration = Duration::from_millis(200);
/// This is for each rank that shares the core, or their time-outs alone would keep it busy.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
/// The longest sleep that needs no heavy fence.
const LONG_WAIT_SLEEP: Duration = Duration::from_millis(2);
/// How often a waiting endpoint asks whether its fabric still runs.
const FABRIC_CHECK: Duration = Duration::from_millis(250);

/// What to do before the next poll.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Pause {
    Spin,
    Yield,
    Sleep(Duration),
    CheckFabric,
}

/// A stretch of polls that found nothing.
struct IdlePeriod {
    began: Instant,
    last_decision: Instant,
    /// Since when the caller has polled back to back without a sleep.
    spinning_since: Instant,
    /// Since when it has had the core, as far as is known.
    running_since: Instant,
    decisions: u32,
    has_slept: bool,
    /// Whether the caller has come back from a sleep of its own asking during this period.
    has_parked: bool,
}

impl IdlePeriod {
    fn new(now: Instant) -> Self {
        Self {
            began: now,
            last_decision: now,
            spinning_since: now,
            running_since: now,
            decisions: 0,
            has_slept: false,
            has_parked: false,
        }
    }
}

/// Chooses the pause after each empty poll.
pub(super) struct Backoff {
    polls: u32,
    period: Option<IdlePeriod>,
    fabric_checked: Instant,
    spin: Duration,
    futile_yields: u32,
    /// Until when yields are avoided, since one has lost the core for a whole time slice.
    shuns_yields_until: Instant,
    shunning: Duration,
}

impl Backoff {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            polls: 0,
            period: None,
            fabric_checked: now,
            spin: SPIN,
            futile_yields: 0,
            shuns_yields_until: now,
            shunning: Duration::ZERO,
        }
    }

    /// Something happened: the idle period is over.
    #[inline]
    pub(super) fn reset(&mut self) {
        self.polls = 0;
        self.period = None;
    }

    /// A sleep has been ended by a wake-up.
    pub(super) fn woken(&mut self, shares_core: bool) {
        self.spin = if shares_core { SHARED_CORE_SPIN } else { SPIN };
        self.reset();
    }

    /// The caller may not sleep, so it spins or yields as at the start of a wait.
    pub(super) fn stay_awake(&mut self) {
        (self.spin, self.shuns_yields_until) = (SPIN, self.fabric_checked);
        self.reset();
    }

    /// Whether an earlier poll has found nothing too.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.polls > 0 || self.period.is_some()
    }

    /// Whether recent yields have let another process run. If not, the caller spins between them.
    #[inline]
    pub(super) fn core_is_wanted(&self) -> bool {
        self.futile_yields < FUTILE_YIELDS
    }

    /// Whether the next empty poll is followed by [`Backoff::decide`].
    #[inline]
    pub(super) fn decides_next(&self) -> bool {
        self.polls + 1 >= POLLS_PER_DECISION
    }

    /// Counts an empty poll, and says whether it is time for [`Backoff::decide`].
    #[inline]
    pub(super) fn count(&mut self, at_once: bool) -> bool {
        self.polls += 1;
        at_once || self.polls >= POLLS_PER_DECISION
    }

    /// Notes the end of a yield.
    pub(super) fn yielded(&mut self, began: Instant, now: Instant) {
        self.futile_yields = match now - began < FUTILE_YIELD {
            true => self.futile_yields.saturating_add(1),
            false => 0,
        };
        if now - began > COSTLY_YIELD {
            let recurs = began < self.shuns_yields_until + self.shunning.max(4 * COSTLY_YIELD);
            let doubled = 2 * u32::from(recurs) * self.shunning;
            self.shunning = doubled.clamp(SHORTEST_SHUNNING, LONGEST_SHUNNING);
            self.shuns_yields_until = now + self.shunning;
        }
        self.resume(now, false);
    }

    /// Chooses the next pause. If the caller should yield, `sharing` has the ranks for each core.
    /// `spin_time` is how long the library itself spins at each poll, which does not count as the
    /// caller's computing. A wait that `is_long` for certain leaves the core to whoever will end it.
    pub(super) fn decide(
        &mut self,
        now: Instant,
        sharing: Option<u32>,
        spin_time: Duration,
        is_long: bool,
    ) -> Pause {
        let (should_yield, ranks) = (sharing.is_some(), sharing.unwrap_or(1));
        let polls = std::mem::take(&mut self.polls);
        if now - self.fabric_checked >= FABRIC_CHECK {
            self.fabric_checked = now;
            return Pause::CheckFabric;
        }
        let period = self.period.get_or_insert(IdlePeriod::new(now));
        let computing = now - period.last_decision > (BACK_TO_BACK + spin_time) * polls;
        period.last_decision = now;
        if computing {
            (period.spinning_since, period.decisions) = (now, 0);
            return match should_yield && now - period.running_since >= COMPUTING_SLICE {
                true => Pause::Yield,
                false => Pause::Spin,
            };
        }
        period.decisions += 1;
        if is_long && period.decisions > 1 {
            return Pause::Sleep(LONG_WAIT_SLEEP);
        }
        // The longer nothing has happened, the longer the sleeps.
        let sleep = LONGEST_SLEEP.min(((now - period.began) / 32).max(SHORTEST_SLEEP * ranks));
        let yields = (2 * YIELDS_BEFORE_SLEEP / ranks).clamp(2, YIELDS_BEFORE_SLEEP);
        let spun = now - period.spinning_since;
        let shuns_yields = now < self.shuns_yields_until;
        let has_spun_enough = match (should_yield, period.has_slept) {
            // The first decision cannot tell yet whether the caller computes.
            (true, false) if shuns_yields => period.decisions > 1,
            (true, false) => period.decisions > yields && spun >= LEAST_YIELDING,
            (true, true) => spun >= sleep / 256,
            (false, false) => spun >= self.spin,
            (false, true) => spun >= sleep / 32,
        };
        match has_spun_enough {
            true => Pause::Sleep(sleep),
            false if should_yield && !period.has_slept && !shuns_yields => Pause::Yield,
            false => Pause::Spin,
        }
    }

    /// Says whether nothing has happened since this was last asked.
    pub(super) fn may_park(&mut self, now: Instant) -> bool {
        let period = self.period.get_or_insert(IdlePeriod::new(now));
        std::mem::replace(&mut period.has_parked, true)
    }

    /// Notes the end of a pause, so that its length is not taken for the caller's computing.
    pub(super) fn resume(&mut self, now: Instant, slept: bool) {
        if let Some(period) = &mut self.period {
            (period.last_decision, period.running_since) = (now, now);
            if slept {
                (period.spinning_since, period.has_slept) = (now, true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(poll_every: Duration, should_yield: bool) -> Vec<Pause> {
        pauses_with(poll_every, should_yield, Duration::ZERO)
    }

    fn pauses_with(poll_every: Duration, should_yield: bool, spin_time: Duration) -> Vec<Pause> {
        let mut now = Instant::now();
        let mut backoff = Backoff::new(now);
        (0..60_000)
            .filter_map(|_| {
                now += poll_every;
                backoff
                    .count(should_yield)
                    .then(|| backoff.decide(now, should_yield.then_some(1), spin_time, false))
            })
            .collect()
    }

    #[test]
    fn caller_that_computes_between_polls_never_sleeps() {
        for should_yield in [false, true] {
            let pauses = pauses(Duration::from_micros(20), should_yield);
            assert!(!pauses.iter().any(|pause| matches!(pause, Pause::Sleep(_))));
            assert!(pauses.contains(&Pause::CheckFabric));
        }
    }

    #[test]
    fn caller_that_computes_between_polls_yields_only_when_it_should_and_not_at_once() {
        let poll_every = Duration::from_micros(20);
        assert!(!pauses(poll_every, false).contains(&Pause::Yield));
        let yielding = pauses(poll_every, true);
        assert!(yielding[1..5].iter().all(|pause| *pause == Pause::Spin));
        assert_eq!(yielding[5], Pause::Yield);
    }

    #[test]
    fn caller_that_only_polls_spins_and_then_sleeps() {
        let pauses = pauses(Duration::from_nanos(50), false);
        assert_eq!(pauses[0], Pause::Spin);
        assert!(pauses.contains(&Pause::Sleep(SHORTEST_SLEEP)));
    }

    #[test]
    fn slow_steps_of_the_nic_do_not_keep_a_waiting_caller_awake() {
        let steps = Duration::from_micros(20);
        let pauses = pauses_with(steps + Duration::from_nanos(50), false, steps);
        assert!(pauses.contains(&Pause::Sleep(SHORTEST_SLEEP)));
    }

    #[test]
    fn yields_that_find_nobody_waiting_are_replaced_by_spinning() {
        let now = Instant::now();
        let mut backoff = Backoff::new(now);
        (0..FUTILE_YIELDS).for_each(|_| backoff.yielded(now, now + FUTILE_YIELD / 2));
        assert!(!backoff.core_is_wanted());
        backoff.yielded(now, now + FUTILE_YIELD * 2);
        assert!(backoff.core_is_wanted());
    }

    /// After how many pauses a wait that begins at `now` sleeps, and for how long.
    fn first_pauses(backoff: &mut Backoff, now: Instant, ranks: u32) -> (u32, Pause) {
        backoff.reset();
        let mut pauses = (0..).map(|turn| {
            let now = now + Duration::from_micros(30) * turn;
            backoff.yielded(now - Duration::from_micros(29), now);
            backoff.count(true);
            (
                turn,
                backoff.decide(now, Some(ranks), Duration::ZERO, false),
            )
        });
        pauses
            .find(|(_, pause)| matches!(pause, Pause::Sleep(_)))
            .unwrap()
    }

    #[test]
    fn the_more_ranks_share_a_core_the_sooner_and_longer_each_sleeps() {
        let now = Instant::now();
        let pauses = [1, 4, 56].map(|ranks| first_pauses(&mut Backoff::new(now), now, ranks));
        let sleep = |turn, micros| (turn, Pause::Sleep(Duration::from_micros(micros)));
        assert_eq!(pauses, [sleep(32, 200), sleep(16, 800), sleep(2, 10_000)]);
    }

    #[test]
    fn after_a_yield_that_lost_a_time_slice_the_caller_sleeps_instead_for_a_while() {
        let began = Instant::now();
        let (mut backoff, now) = (Backoff::new(began), began + 3 * COSTLY_YIELD);
        backoff.yielded(began, now);
        assert_eq!(first_pauses(&mut backoff, now, 4).0, 1);
        assert_eq!(first_pauses(&mut backoff, now + SHORTEST_SHUNNING, 4).0, 16);
        backoff.yielded(now + SHORTEST_SHUNNING, now + 2 * SHORTEST_SHUNNING);
        assert_eq!(backoff.shunning, 2 * SHORTEST_SHUNNING);
    }

    #[test]
    fn a_long_wait_sleeps_at_once_unless_the_caller_computes() {
        for (micros, expected) in [(1, Pause::Sleep(LONG_WAIT_SLEEP)), (20, Pause::Spin)] {
            let began = Instant::now();
            let mut backoff = Backoff::new(began);
            let [_, second] = [0, micros].map(|micros| {
                backoff.count(true);
                let now = began + Duration::from_micros(micros);
                backoff.decide(now, Some(1), Duration::ZERO, true)
            });
            assert_eq!(second, expected);
        }
    }

    #[test]
    fn caller_that_should_yield_does_so_at_once() {
        assert_eq!(pauses(Duration::from_nanos(50), true)[0], Pause::Yield);
    }
}
