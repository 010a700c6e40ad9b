//! Virtual time, and the events that lie ahead in it.

use std::collections::BTreeMap;

use pioneer_protocol::Instant;

/// A list may be reused for a single event, so only a few short ones are kept.
const SPARE_LISTS: usize = 64;
const SPARE_CAPACITY: usize = 256;

/// Events in order of time, and of scheduling within one nanosecond.
///
/// A large fabric has many events in one nanosecond, so a map of times to lists stays small, where
/// a heap of events would miss the cache at every level.
pub(crate) struct EventQueue<E> {
    now: Instant,
    /// Events that were due when they were scheduled. They go ahead of overdue ones in `later`, so
    /// that after a stall of a real clock a node sees its input before its time-outs.
    immediate: Vec<E>,
    later: BTreeMap<Instant, Vec<E>>,
    /// Emptied lists, kept for their capacity.
    spare: Vec<Vec<E>>,
}

impl<E> EventQueue<E> {
    pub(crate) fn new() -> Self {
        Self {
            now: Instant::ZERO,
            immediate: Vec::new(),
            later: BTreeMap::new(),
            spare: Vec::new(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    /// Time never runs backwards.
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    pub(crate) fn push(&mut self, time: Instant, event: E) {
        if time <= self.now {
            return self.immediate.push(event);
        }
        let list = self.later.entry(time);
        list.or_insert_with(|| self.spare.pop().unwrap_or_default())
            .push(event);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        if !self.immediate.is_empty() {
            return Some(self.now);
        }
        let (&time, _) = self.later.first_key_value()?;
        Some(time.max(self.now))
    }

    /// The next list of events that are due.
    pub(crate) fn pop_due(&mut self) -> Option<Vec<E>> {
        if !self.immediate.is_empty() {
            let empty = self.spare.pop().unwrap_or_default();
            return Some(std::mem::replace(&mut self.immediate, empty));
        }
        let first = self.later.first_entry()?;
        (*first.key() <= self.now).then(|| first.remove())
    }

    pub(crate) fn recycle(&mut self, mut list: Vec<E>) {
        if self.spare.len() < SPARE_LISTS && list.capacity() <= SPARE_CAPACITY {
            list.clear();
            self.spare.push(list);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_that_comes_after_a_stall_goes_ahead_of_overdue_timers() {
        let mut queue = EventQueue::new();
        for (time, event) in [(7, "second"), (5, "first"), (7, "third"), (10, "not due")] {
            queue.push(Instant::from_nanos(time), event);
        }
        queue.set_time(Instant::from_nanos(9));
        queue.push(queue.now(), "input");
        let batches: Vec<_> = std::iter::from_fn(|| queue.pop_due()).collect();
        assert_eq!(batches, [&["input"][..], &["first"], &["second", "third"]]);
        assert_eq!(queue.next_deadline(), Some(Instant::from_nanos(10)));
    }
}
