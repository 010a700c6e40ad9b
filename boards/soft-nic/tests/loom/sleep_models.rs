//! A rank goes to sleep through the product's [`Sleeper`] while another thread brings it work.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::Arc;
use loom::thread::spawn;

use crate::lock::EngineLock;
use crate::ring::Ring;
use crate::signal::{Flags, Interrupt};
use crate::sleep::{Sleeper, Steppable, UNFENCED_SLEEP, flag_if_unwatched, is_polled};
use crate::sync::{AtomicBool, Fences, with_both_kinds_of_fences};
use crate::{engine_lock, flags, ring, zero};

/// What the rank's engine is waiting for.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Frame,
    Credit,
    Nothing,
}

/// An engine with one ring of one frame, which it either reads or writes.
struct ModelNic {
    awaited: Awaited,
    ring: Ring<1, 2>,
    arrivals: Flags<2>,
    lock: EngineLock,
    interrupt: Interrupt,
    woken: AtomicBool,
    done: AtomicBool,
}

impl Steppable for ModelNic {
    fn awaits_channel(&self) -> bool {
        false
    }

    fn request_credit_wakeup(&self) {
        if self.awaited == Awaited::Credit {
            self.ring.request_credit(1);
        }
    }

    fn step(&self) -> bool {
        let moved = match self.awaited {
            Awaited::Frame => {
                if self.arrivals.any() && self.arrivals.take().count() > 0 {
                    self.ring.set_watched(true);
                }
                self.ring.is_watched() && self.ring.peek().is_some()
            }
            Awaited::Credit => self.ring.has_room(),
            Awaited::Nothing => false,
        };
        if moved {
            self.done.store(true, Relaxed);
        }
        moved
    }

    fn has_events(&self) -> bool {
        false
    }
}

impl ModelNic {
    fn awaiting(awaited: Awaited) -> Self {
        Self {
            awaited,
            ring: ring(),
            arrivals: flags(),
            lock: engine_lock(),
            interrupt: Interrupt { armed: zero() },
            woken: AtomicBool::new(false),
            done: AtomicBool::new(false),
        }
    }

    fn sleeper(&self) -> Sleeper<'_> {
        Sleeper {
            interrupt: &self.interrupt,
            woken: &self.woken,
        }
    }

    /// Sleeps again and again until it is `done`, while `other` runs in a second thread.
    fn sleep_beside(
        self,
        [in_rank, in_other]: [Fences; 2],
        timeout: Duration,
        other: fn(&Self, Fences),
    ) {
        let nic = Arc::new(self);
        let shared = Arc::clone(&nic);
        let other = spawn(move || other(&shared, in_other));
        while !nic.done.load(Relaxed) {
            (nic.sleeper()).step_or_sleep(&*nic, &nic.lock, in_rank, timeout);
        }
        other.join().unwrap();
    }

    fn send_frame(&self, fences: Fences) {
        self.ring.push(1, |_| 1);
        if !is_polled(&self.ring, &self.interrupt, fences) {
            flag_if_unwatched(&self.ring, &self.arrivals, 0, fences);
            self.interrupt.fire();
        }
    }
}

#[test]
fn sleeping_receiver_is_woken_for_a_frame_whether_or_not_it_watches_the_ring() {
    for watched in [true, false] {
        with_both_kinds_of_fences(move |fences| {
            let nic = ModelNic::awaiting(Awaited::Frame);
            nic.ring.set_watched(watched);
            nic.sleep_beside(fences, Duration::MAX, ModelNic::send_frame);
        });
    }
}

#[test]
fn sleep_without_the_heavy_fence_finds_its_frame_after_a_time_out() {
    with_both_kinds_of_fences(|fences| {
        let nic = ModelNic::awaiting(Awaited::Frame);
        nic.ring.set_watched(true);
        nic.sleep_beside(fences, UNFENCED_SLEEP, ModelNic::send_frame);
    });
}

#[test]
fn sleeping_sender_is_woken_for_credit() {
    with_both_kinds_of_fences(|fences| {
        let nic = ModelNic::awaiting(Awaited::Credit);
        nic.ring.push(1, |_| 1);
        nic.sleep_beside(fences, Duration::MAX, |nic, fences| {
            nic.ring.pop(1);
            fences.light();
            if nic.ring.take_credit_waiters() != 0 {
                nic.interrupt.fire();
            }
        });
    });
}

#[test]
fn waker_ends_the_current_sleep_or_the_next() {
    with_both_kinds_of_fences(|fences| {
        ModelNic::awaiting(Awaited::Nothing).sleep_beside(fences, Duration::MAX, |nic, _| {
            nic.done.store(true, Relaxed);
            nic.sleeper().wake();
        });
    });
}

#[test]
fn rank_that_is_locked_out_by_the_fabric_does_not_sleep_on_a_waiting_frame() {
    with_both_kinds_of_fences(|fences| {
        let nic = ModelNic::awaiting(Awaited::Frame);
        nic.ring.set_watched(true);
        nic.ring.push(1, |_| 1);
        nic.sleep_beside(fences, Duration::MAX, |nic, fences| {
            nic.lock.try_as_fabric(fences, || ());
        });
    });
}
