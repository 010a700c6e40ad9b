//! What a caller does between polls that find nothing: spin, give way, or sleep.
//!
//! The library cannot tell a blocking wait from a program that tests and then computes, except by
//! the pace of its polls. So only a caller that polls back to back is put to sleep, and never for long.

use std::time::{Duration, Instant};

/// Reading the clock costs more than a poll, so it is read once in this many.
const POLLS_PER_LOOK: u32 = 16;
/// A caller that takes longer than this from poll to poll is computing.
const BACK_TO_BACK: Duration = Duration::from_nanos(1500);
const SPIN: Duration = Duration::from_micros(300);
/// The same, when other programs have pushed this rank and its peer onto one core.
const SHARED_CORE_SPIN: Duration = Duration::from_micros(5);
const CROWDED_YIELDS: u32 = 32;
/// A crowded caller that computes between empty polls may be waiting all the same, as in Python.
const COMPUTING_TURN: Duration = Duration::from_micros(100);
/// A yield that returns sooner than this has found nobody else who wants the core.
const FUTILE_YIELD: Duration = Duration::from_nanos(1500);
/// After this many in a row, the crowd is asleep or elsewhere.
const FUTILE_YIELDS: u32 = 16;
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);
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
struct Lull {
    began: Instant,
    last_look: Instant,
    /// Since when the caller has polled back to back without a sleep.
    spinning_since: Instant,
    /// Since when it has had the core, as far as is known.
    running_since: Instant,
    looks: u32,
    has_slept: bool,
    /// Whether the caller has come back from a sleep of its own asking during this lull.
    has_rested: bool,
}

impl Lull {
    fn new(now: Instant) -> Self {
        Self {
            began: now,
            last_look: now,
            spinning_since: now,
            running_since: now,
            looks: 0,
            has_slept: false,
            has_rested: false,
        }
    }
}

pub(super) struct Idler {
    polls: u32,
    lull: Option<Lull>,
    fabric_checked: Instant,
    spin: Duration,
    futile_yields: u32,
}

impl Idler {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            polls: 0,
            lull: None,
            fabric_checked: now,
            spin: SPIN,
            futile_yields: 0,
        }
    }

    /// Something happened: the next lull starts afresh.
    #[inline]
    pub(super) fn reset(&mut self) {
        self.polls = 0;
        self.lull = None;
    }

    /// A sleep has ended with news.
    pub(super) fn woken(&mut self, shares_core: bool) {
        self.spin = if shares_core { SHARED_CORE_SPIN } else { SPIN };
        self.reset();
    }

    /// Whether an earlier poll has found nothing too.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.polls > 0 || self.lull.is_some()
    }

    /// Whether recent yields have let another process run. If not, the caller spins between them.
    #[inline]
    pub(super) fn core_is_wanted(&self) -> bool {
        self.futile_yields < FUTILE_YIELDS
    }

    /// Whether the next empty poll is due for a [`Idler::look`].
    #[inline]
    pub(super) fn looks_next(&self) -> bool {
        self.polls + 1 >= POLLS_PER_LOOK
    }

    /// Counts an empty poll, and says whether it is time for a [`Idler::look`].
    #[inline]
    pub(super) fn count(&mut self, at_once: bool) -> bool {
        self.polls += 1;
        at_once || self.polls >= POLLS_PER_LOOK
    }

    /// Notes the end of a yield.
    pub(super) fn yielded(&mut self, began: Instant, now: Instant) {
        self.futile_yields = match now - began < FUTILE_YIELD {
            true => self.futile_yields.saturating_add(1),
            false => 0,
        };
        self.resume(now, false);
    }

    /// `own_time` is what the library itself spins at each poll, which is not the caller's computing.
    pub(super) fn look(&mut self, now: Instant, give_way: bool, own_time: Duration) -> Pause {
        let polls = std::mem::take(&mut self.polls);
        if now - self.fabric_checked >= FABRIC_CHECK {
            self.fabric_checked = now;
            return Pause::CheckFabric;
        }
        let lull = self.lull.get_or_insert(Lull::new(now));
        let computing = now - lull.last_look > (BACK_TO_BACK + own_time) * polls;
        lull.last_look = now;
        if computing {
            (lull.spinning_since, lull.looks) = (now, 0);
            return match give_way && now - lull.running_since >= COMPUTING_TURN {
                true => Pause::Yield,
                false => Pause::Spin,
            };
        }
        lull.looks += 1;
        // The longer nothing has happened, the longer the sleeps.
        let sleep = ((now - lull.began) / 32).clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
        let spun = now - lull.spinning_since;
        let tired = match (give_way, lull.has_slept) {
            (true, false) => lull.looks > CROWDED_YIELDS,
            (true, true) => spun >= sleep / 256,
            (false, false) => spun >= self.spin,
            (false, true) => spun >= sleep / 32,
        };
        match tired {
            true => Pause::Sleep(sleep),
            false if give_way && !lull.has_slept => Pause::Yield,
            false => Pause::Spin,
        }
    }

    /// Says whether nothing has happened since this was last asked.
    pub(super) fn may_rest(&mut self, now: Instant) -> bool {
        let lull = self.lull.get_or_insert(Lull::new(now));
        std::mem::replace(&mut lull.has_rested, true)
    }

    /// Notes the end of a pause, so that its length is not taken for the caller's computing.
    pub(super) fn resume(&mut self, now: Instant, slept: bool) {
        if let Some(lull) = &mut self.lull {
            (lull.last_look, lull.running_since) = (now, now);
            if slept {
                (lull.spinning_since, lull.has_slept) = (now, true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(poll_every: Duration, give_way: bool) -> Vec<Pause> {
        pauses_with(poll_every, give_way, Duration::ZERO)
    }

    fn pauses_with(poll_every: Duration, give_way: bool, own_time: Duration) -> Vec<Pause> {
        let mut now = Instant::now();
        let mut idler = Idler::new(now);
        (0..20_000)
            .filter_map(|_| {
                now += poll_every;
                idler
                    .count(give_way)
                    .then(|| idler.look(now, give_way, own_time))
            })
            .collect()
    }

    #[test]
    fn caller_that_computes_between_polls_never_sleeps() {
        for give_way in [false, true] {
            let pauses = pauses(Duration::from_micros(20), give_way);
            assert!(!pauses.iter().any(|pause| matches!(pause, Pause::Sleep(_))));
            assert!(pauses.contains(&Pause::CheckFabric));
        }
    }

    #[test]
    fn caller_that_computes_between_polls_gives_way_only_in_a_crowd_and_not_at_once() {
        let poll_every = Duration::from_micros(20);
        assert!(!pauses(poll_every, false).contains(&Pause::Yield));
        let crowded = pauses(poll_every, true);
        assert!(crowded[1..5].iter().all(|pause| *pause == Pause::Spin));
        assert_eq!(crowded[5], Pause::Yield);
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
    fn yields_that_find_nobody_waiting_give_way_to_spinning() {
        let now = Instant::now();
        let mut idler = Idler::new(now);
        (0..FUTILE_YIELDS).for_each(|_| idler.yielded(now, now + FUTILE_YIELD / 2));
        assert!(!idler.core_is_wanted());
        idler.yielded(now, now + FUTILE_YIELD * 2);
        assert!(idler.core_is_wanted());
    }

    #[test]
    fn crowded_caller_gives_way_at_once() {
        assert_eq!(pauses(Duration::from_nanos(50), true)[0], Pause::Yield);
    }
}
