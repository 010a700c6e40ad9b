//! Virtual time, and the events that lie ahead in it.

use std::collections::BTreeMap;

use pioneer_protocol::Instant;

use crate::cache;

/// A list may be reused for a single event, so a long one is not kept. There is at most one spare
/// for each place on the wheel.
const SPARE_LISTS: usize = WHEEL;
const SPARE_CAPACITY: usize = 1024;
/// The nanoseconds that the wheel covers: more than a frame takes at 8 Gb/s.
const WHEEL: usize = 64 * 64;
const NEVER: Instant = Instant::from_nanos(u64::MAX);

/// Events in order of time, and of scheduling within one nanosecond.
///
/// A large fabric has many events in one nanosecond, so each time has a list. Those of the near
/// future lie on a wheel, which takes no search, and the others in a map.
pub(crate) struct EventQueue<E> {
    now: Instant,
    /// Events that were due when they were scheduled. They go ahead of overdue ones, so that after
    /// a stall of a real clock a node sees its input before its time-outs.
    immediate: Vec<E>,
    soon: Wheel<E>,
    /// A list here is older than the wheel's for the same time, since the wheel only moves on.
    later: BTreeMap<Instant, Vec<E>>,
    /// Events that are in no list yet. A node would wait for each list's memory, and the loop in
    /// [`Self::sort`] waits for several at once.
    unsorted: Vec<Unsorted<E>>,
    first_unsorted: Instant,
    /// Emptied lists, kept for their capacity.
    spare: Vec<Vec<E>>,
}

/// The event comes first, so that copying it out gets store forwarding. Without that, each copy
/// waits for all earlier stores, which miss the cache.
#[repr(C)]
struct Unsorted<E> {
    event: E,
    time: Instant,
}

/// A list for each of the [`WHEEL`] nanoseconds from `start` on.
struct Wheel<E> {
    start: u64,
    lists: Box<[Vec<E>; WHEEL]>,
    /// A bit for each list that has events, and one for each of those words that has a bit.
    occupied: [u64; WHEEL / 64],
    words: u64,
}

impl<E> Wheel<E> {
    fn first(&self) -> Option<Instant> {
        let from = self.start as usize % WHEEL;
        let ahead = match self.occupied[from / 64] >> (from % 64) {
            _ if self.words == 0 => return None,
            0 => {
                let next = from as u32 / 64 + 1;
                let word = (next + self.words.rotate_right(next).trailing_zeros()) as usize;
                64 * word + self.occupied[word % 64].trailing_zeros() as usize - from
            }
            bits => bits.trailing_zeros() as usize,
        };
        Some(Instant::from_nanos(self.start + ahead as u64))
    }

    /// The list for `time`, which must get an event, if the wheel reaches that far from `now`.
    #[inline]
    fn list(&mut self, now: Instant, time: Instant) -> Option<&mut Vec<E>> {
        if self.words == 0 {
            self.start = now.as_nanos();
        }
        let at = time.as_nanos() as usize % WHEEL;
        (time.as_nanos() - self.start < WHEEL as u64).then(|| {
            self.occupied[at / 64] |= 1 << (at % 64);
            self.words |= 1 << (at / 64);
            &mut self.lists[at]
        })
    }

    /// Moves on to `time`, before which it has nothing, and takes that list.
    fn take(&mut self, time: Instant) -> Vec<E> {
        if time.as_nanos() < self.start {
            return Vec::new();
        }
        self.start = time.as_nanos();
        let at = time.as_nanos() as usize % WHEEL;
        self.occupied[at / 64] &= !(1 << (at % 64));
        self.words &= !(u64::from(self.occupied[at / 64] == 0) << (at / 64));
        std::mem::take(&mut self.lists[at])
    }
}

impl<E> EventQueue<E> {
    pub(crate) fn new() -> Self {
        let lists = std::iter::repeat_with(Vec::new).take(WHEEL);
        let lists = lists.collect::<Vec<_>>().try_into().ok();
        Self {
            now: Instant::ZERO,
            immediate: Vec::new(),
            soon: Wheel {
                start: 0,
                lists: lists.expect("there are that many"),
                occupied: [0; WHEEL / 64],
                words: 0,
            },
            later: BTreeMap::new(),
            unsorted: Vec::new(),
            first_unsorted: NEVER,
            spare: Vec::new(),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    /// Time never runs backwards.
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.sort();
        self.now = self.now.max(now);
    }

    /// It is inlined, so that the event is made where it will lie.
    #[inline(always)]
    pub(crate) fn push(&mut self, time: Instant, event: E) {
        self.first_unsorted = self.first_unsorted.min(time);
        self.unsorted.push(Unsorted { event, time });
    }

    #[inline]
    fn sort(&mut self) {
        if self.unsorted.is_empty() {
            return;
        }
        for &Unsorted { time, .. } in &self.unsorted {
            let list = &self.soon.lists[time.as_nanos() as usize % WHEEL];
            cache::fetch_at(list, list.len());
        }
        let mut unsorted = std::mem::take(&mut self.unsorted);
        let mut events = unsorted.drain(..);
        // Each event stays where it is until its list has room, which saves a copy.
        while let Some(&Unsorted { time, .. }) = events.as_slice().first() {
            let list = self.list(time);
            if let Some(Unsorted { event, .. }) = events.next() {
                list.push(event);
            }
        }
        drop(events);
        (self.unsorted, self.first_unsorted) = (unsorted, NEVER);
    }

    #[inline(always)]
    fn list(&mut self, time: Instant) -> &mut Vec<E> {
        let at = time.as_nanos() as usize % WHEEL;
        let is_soon = time > self.now && time.as_nanos() - self.soon.start < WHEEL as u64;
        // A list on the wheel has room only once it has an event, and so is marked.
        if is_soon && self.soon.lists[at].len() < self.soon.lists[at].capacity() {
            return &mut self.soon.lists[at];
        }
        let list = self.any_list(time);
        list.reserve(1);
        list
    }

    #[inline(never)]
    fn any_list(&mut self, time: Instant) -> &mut Vec<E> {
        if time <= self.now {
            return &mut self.immediate;
        }
        let list = match self.soon.list(self.now, time) {
            Some(list) => list,
            None => self.later.entry(time).or_default(),
        };
        if list.capacity() == 0 {
            *list = self.spare.pop().unwrap_or_default();
        }
        list
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        if !self.immediate.is_empty() {
            return Some(self.now);
        }
        let unsorted = (!self.unsorted.is_empty()).then_some(self.first_unsorted);
        let first = self.first().into_iter().chain(unsorted).min()?;
        Some(first.max(self.now))
    }

    fn first(&self) -> Option<Instant> {
        let later = self.later.first_key_value().map(|(&time, _)| time);
        later.into_iter().chain(self.soon.first()).min()
    }

    /// The next list of events that are due.
    pub(crate) fn pop_due(&mut self) -> Option<Vec<E>> {
        self.sort();
        if !self.immediate.is_empty() {
            let empty = self.spare.pop().unwrap_or_default();
            return Some(std::mem::replace(&mut self.immediate, empty));
        }
        let time = self.first().filter(|&time| time <= self.now)?;
        let mut newer = self.soon.take(time);
        let Some(older) = self.later.first_entry().filter(|it| *it.key() == time) else {
            return Some(newer);
        };
        let mut list = older.remove();
        list.append(&mut newer);
        Some(list)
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
    fn events_come_in_order_however_far_ahead_they_are_and_however_the_clock_moves() {
        let (mut queue, mut model) = (EventQueue::new(), BTreeMap::<_, Vec<_>>::new());
        let mut random = fastrand::Rng::with_seed(1);
        for event in 0..50_000 {
            let reach = [3, 100, 3 * WHEEL as u64][random.usize(..3)];
            let time = Instant::from_nanos(queue.now().as_nanos() + random.u64(1..=reach));
            queue.push(time, event);
            model.entry(time).or_default().push(event);
            queue.set_time(Instant::from_nanos(
                time.as_nanos() * u64::from(event % 64 == 0),
            ));
            for _ in 0..random.usize(..3) {
                let first = model.keys().next().map(|&time| queue.now().max(time));
                assert_eq!(queue.next_deadline(), first);
                queue.set_time(first.unwrap_or_default());
                assert_eq!(queue.pop_due(), model.pop_first().map(|(_, list)| list));
            }
        }
    }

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
