//! Every interleaving, and every reordering that the memory model allows, of the shared rings and
//! the sleep and wake path. The product's own source is compiled here against loom's atomics.

#[path = "../../src/shared/ring.rs"]
mod ring;
#[path = "../../src/shared/signal.rs"]
mod signal;

mod cache {
    pub(crate) fn prepare_to_write<T>(_: &T) {}
}

/// The two unequal fences together act as two full ones, which is what they are here.
mod sync {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::time::Duration;

    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64};
    use loom::sync::{Condvar, Mutex, atomic::fence};

    loom::lazy_static! {
        static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    /// Holds whether it fences at all.
    #[derive(Clone, Copy)]
    pub(crate) struct Fences(pub(crate) bool);

    impl Fences {
        pub(crate) const EQUAL: Self = Self(true);

        pub(crate) fn light(self) {
            self.heavy();
        }

        pub(crate) fn heavy(self) {
            if self.0 {
                fence(SeqCst);
            }
        }
    }

    /// Has no time-out, so a lost wake-up is a deadlock, which loom reports.
    pub(crate) fn sleep_on(word: &AtomicU32, value: u32, _: Duration) {
        let lock = KERNEL.0.lock().unwrap();
        if word.load(Relaxed) == value {
            drop(KERNEL.1.wait(lock));
        }
    }

    pub(crate) fn wake(_: &AtomicU32) {
        let _lock = KERNEL.0.lock().unwrap();
        KERNEL.1.notify_all();
    }
}

use std::array::from_fn;
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread::{spawn, yield_now};

use ring::{Apart, Cell, Position, Ring, Wishes, Writer};
use signal::{Flags, Interrupt, Turn};
use sync::{AtomicU32, AtomicU64, Fences};

fn zero() -> AtomicU32 {
    AtomicU32::new(0)
}

fn ring<const FRAMES: usize>() -> Ring<FRAMES, 2> {
    let start = || Position {
        frames: zero(),
        payload: zero(),
    };
    Ring {
        writer: Apart(Writer {
            written: start(),
            credit: start(),
        }),
        read: Apart(start()),
        wishes: Apart(Wishes {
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

/// Sleeps by the rules of [`Interrupt`] until `ready`.
fn sleep_until(interrupt: &Interrupt, prepare: impl Fn(), ready: impl Fn() -> bool) {
    while !ready() {
        interrupt.arm();
        prepare();
        Fences::EQUAL.heavy();
        if !ready() {
            interrupt.sleep(Duration::MAX);
        }
        interrupt.disarm();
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
                let start = spin(|| ring.has_room().then(|| ring.place_payload(1, 2))?);
                // SAFETY: loom checks that nothing else uses the slot.
                payloads[start as usize % 2].with_mut(|slot| unsafe { *slot = number });
                ring.commit_payload(start + 1);
                ring.prepare_to_push();
                ring.push(number, |_| number);
            }
        });
        let (ring, payloads) = &*shared;
        for number in 1..=3 {
            assert_eq!(spin(|| ring.peek()).words(), [number; 8]);
            ring.pop(1);
            // SAFETY: as above.
            let payload = payloads[(number as usize - 1) % 2].with(|slot| unsafe { *slot });
            assert_eq!(payload, number);
            ring.release_payload(number as u32);
        }
    });
}

#[test]
fn sleeping_receiver_is_woken_for_a_frame() {
    loom::model(|| {
        let shared = Arc::new((ring::<1>(), Interrupt { armed: zero() }));
        let sender = Arc::clone(&shared);
        let sender = spawn(move || {
            sender.0.push(1, |_| 1);
            Fences::EQUAL.light();
            sender.1.fire();
        });
        sleep_until(&shared.1, || {}, || shared.0.peek().is_some());
        assert_eq!(shared.0.peek().unwrap().words(), [1; 8]);
        sender.join().unwrap();
    });
}

#[test]
fn sleeping_sender_is_woken_for_credit() {
    loom::model(|| {
        let shared = Arc::new((ring::<1>(), Interrupt { armed: zero() }));
        shared.0.push(1, |_| 1);
        let receiver = Arc::clone(&shared);
        let receiver = spawn(move || {
            receiver.0.pop(1);
            Fences::EQUAL.light();
            if receiver.0.take_credit_waiters() != 0 {
                receiver.1.fire();
            }
        });
        sleep_until(
            &shared.1,
            || shared.0.await_credit(1),
            || shared.0.has_room(),
        );
        assert!(shared.0.has_room());
        receiver.join().unwrap();
    });
}

#[test]
fn frame_that_crosses_the_end_of_watching_is_seen_or_flagged() {
    loom::model(|| {
        let shared = Arc::new((ring::<1>(), flags()));
        shared.0.set_watched(true);
        let sender = Arc::clone(&shared);
        let sender = spawn(move || {
            sender.0.push(1, |_| 1);
            Fences::EQUAL.light();
            if !sender.0.is_watched() {
                sender.1.raise(0);
            }
        });
        shared.0.set_watched(false);
        Fences::EQUAL.heavy();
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

/// The rank takes two turns while the fabric tries for one.
fn contend_for_turn(fences: Fences, careful: bool) {
    loom::model(move || {
        let turn = Turn {
            rank: AtomicU64::new(0),
            fabric: zero(),
        };
        turn.as_rank(
            fences,
            || careful,
            || careful.then(|| turn.become_careful()),
        );
        let shared = Arc::new((turn, UnsafeCell::new(0)));
        // SAFETY: loom checks that nothing else uses the count.
        let step = |steps: &UnsafeCell<u32>| steps.with_mut(|steps| unsafe { *steps += 1 });
        let fabric = Arc::clone(&shared);
        let fabric = spawn(move || fabric.0.as_fabric(fences, || step(&fabric.1)));
        let by_rank =
            (0..2).filter_map(|_| shared.0.as_rank(fences, || careful, || step(&shared.1)));
        let steps = by_rank.count() + fabric.join().unwrap().iter().count();
        // SAFETY: as above.
        assert_eq!(shared.1.with(|steps| unsafe { *steps }), steps as u32);
        assert!(!shared.0.evict_rank());
        assert_eq!(shared.0.rank_activity() as u32, 6);
    });
}

#[test]
fn rank_and_fabric_never_step_at_once_and_each_sees_the_others_work() {
    contend_for_turn(Fences::EQUAL, false);
}

#[test]
fn careful_rank_needs_neither_of_the_unequal_fences() {
    contend_for_turn(Fences(false), true);
}
