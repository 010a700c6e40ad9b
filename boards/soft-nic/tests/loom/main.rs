//! Models of the rings, the engine's lock and the sleep path. The product's own source is compiled
//! here against loom's atomics.
//!
//! The first model tries every schedule with at most three preemptions. The others have no bound.

#[path = "../../src/shared/lock.rs"]
mod lock;
#[path = "../../src/shared/ring.rs"]
mod ring;
#[path = "../../src/shared/signal.rs"]
mod signal;
#[path = "../../src/shared/sleep.rs"]
mod sleep;

mod sleep_models;
mod sync;

mod cache {
    pub(crate) fn prefetch_for_write<T>(_: &T) {}
}

use std::array::from_fn;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread::{spawn, yield_now};

use lock::EngineLock;
use ring::{CachePadded, Cell, Position, Requests, Ring, Writer};
use signal::Flags;
use sync::{AtomicU32, AtomicU64, Fences, with_both_kinds_of_fences};

fn zero() -> AtomicU32 {
    AtomicU32::new(0)
}

fn ring<const FRAMES: usize>() -> Ring<FRAMES, 2> {
    let start = || Position {
        frames: zero(),
        payload: zero(),
    };
    Ring {
        writer: CachePadded(Writer {
            written: start(),
            credit: start(),
        }),
        read: CachePadded(start()),
        requests: CachePadded(Requests {
            watched: zero(),
            credit_waiters: zero(),
        }),
        cells: from_fn(|_| Cell(from_fn(|_| AtomicU64::new(0)))),
    }
}

fn flags() -> Flags<2> {
    Flags {
        summary: AtomicU64::new(0),
        words: from_fn(|_| AtomicU64::new(0)),
    }
}

fn spin<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => yield_now(),
        }
    }
}

fn engine_lock() -> EngineLock {
    EngineLock {
        rank: AtomicU64::new(0),
        fabric: zero(),
    }
}

#[test]
fn frames_and_payloads_arrive_whole_and_are_never_overwritten_unread() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = Arc::new((ring::<2>(), [UnsafeCell::new(0), UnsafeCell::new(0)]));
        let writer = Arc::clone(&shared);
        spawn(move || {
            let (ring, payloads) = &*writer;
            for number in 1..=3 {
                ring.rewind_payload_if_drained();
                let start = spin(|| ring.has_room().then(|| ring.place_payload(1, 2))?);
                // SAFETY: loom checks that nothing else uses the slot.
                payloads[start as usize % 2].with_mut(|slot| unsafe { *slot = number });
                ring.commit_payload(start + 1);
                ring.prefetch_next_cell();
                ring.push(number, |index| [number, start.into()][index % 2]);
            }
        });
        let (ring, payloads) = &*shared;
        for number in 1..=3 {
            let words @ [_, start, ..] = spin(|| ring.peek()).words();
            assert_eq!(words, from_fn(|index| [number, start][index % 2]));
            ring.pop(1);
            // SAFETY: as above.
            let payload = payloads[start as usize % 2].with(|slot| unsafe { *slot });
            assert_eq!(payload, number);
            ring.release_payload(start as u32 + 1);
        }
    });
}

#[test]
fn frame_that_crosses_the_end_of_watching_is_seen_or_flagged() {
    with_both_kinds_of_fences(|[reader, writer]| {
        let shared = Arc::new((ring::<1>(), flags()));
        shared.0.set_watched(true);
        let sender = Arc::clone(&shared);
        let sender = spawn(move || {
            sender.0.push(1, |_| 1);
            writer.light();
            sleep::flag_if_unwatched(&sender.0, &sender.1, 0, writer);
        });
        shared.0.set_watched(false);
        reader.heavy();
        let seen = shared.0.peek().is_some();
        sender.join().unwrap();
        assert!(seen || shared.1.any());
    });
}

#[test]
fn each_raised_flag_is_taken_once() {
    loom::model(|| {
        let flags = Arc::new(flags());
        let raisers = [1, 65].map(|number| {
            let flags = Arc::clone(&flags);
            spawn(move || flags.raise(number))
        });
        let mut taken: Vec<usize> = flags.take().collect();
        raisers
            .into_iter()
            .for_each(|raiser| raiser.join().unwrap());
        taken.extend(flags.take());
        taken.sort_unstable();
        assert_eq!(taken, [1, 65]);
    });
}

/// The rank tries for the lock twice while the fabric tries once.
fn contend_for_lock([in_rank, in_fabric]: [Fences; 2], promise: bool) {
    let lock = engine_lock();
    let keep_promise = || promise;
    lock.try_as_rank(in_rank, keep_promise, || {
        promise.then(|| lock.promise_full_fence())
    });
    let shared = Arc::new((lock, UnsafeCell::new(0)));
    // SAFETY: loom checks that nothing else uses the count.
    let step = |steps: &UnsafeCell<u32>| steps.with_mut(|steps| unsafe { *steps += 1 });
    let fabric = Arc::clone(&shared);
    let fabric = spawn(move || fabric.0.try_as_fabric(in_fabric, || step(&fabric.1)));
    let (lock, count) = &*shared;
    let by_rank = (0..2).filter_map(|_| lock.try_as_rank(in_rank, keep_promise, || step(count)));
    let steps = by_rank.count() + fabric.join().unwrap().iter().count();
    // SAFETY: as above.
    assert_eq!(count.with(|steps| unsafe { *steps }), steps as u32);
    assert!(!lock.evict_rank());
    assert_eq!(lock.rank_activity() as u32, 6);
}

#[test]
fn rank_and_fabric_never_step_at_once_and_each_sees_the_others_work() {
    with_both_kinds_of_fences(|fences| contend_for_lock(fences, false));
}

#[test]
fn rank_that_has_promised_a_full_fence_needs_no_membarrier() {
    loom::model(|| contend_for_lock([Fences::Absent; 2], true));
}
