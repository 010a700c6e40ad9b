//! `--link-rate`: a clock for each link, on which every flow that crosses it books its time.
//!
//! A flow books one short instalment at a time, so the flows of a link take turns. Each link keeps
//! its own clock, so a flow that one link holds back leaves the others free. Times are the
//! nanoseconds of the machine's monotonic clock.

use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::nic::Register;
use pioneer_protocol::{Frame, Route};

use super::layout::RelaxedU64;
use super::ring::CachePadded;
use super::sync::AtomicU64;

/// More links than this share clocks. A machine's ranks hardly use so many.
const CLOCKS: usize = 1 << 14;
/// An instalment takes this long, or else is one frame.
const INSTALMENT: u64 = 200_000;

/// What so many bytes of payload take on a link, in frames.
pub(crate) fn framed(payload: usize) -> u64 {
    (payload + Frame::MIN_LEN * payload.div_ceil(Frame::MAX_PAYLOAD).max(1)) as u64
}

fn nanos_for(bytes: u64, bits_per_second: u64) -> u64 {
    (8_000_000_000 * bytes).div_ceil(bits_per_second.max(1))
}

/// The links of the machine's fabric.
#[repr(C)]
pub(crate) struct Links {
    /// Read for every frame, so it lies apart from what is written.
    pub(crate) are_paced: CachePadded<Register>,
    clocks: [Clock; CLOCKS],
}

#[repr(C)]
struct Clock {
    /// When the link has sent all that is booked.
    free_at: AtomicU64,
    bits_per_second: RelaxedU64,
}

/// What one NIC keeps.
#[repr(C)]
pub(crate) struct NicPacing {
    /// When its rank next has something to do, and when a held frame that the fabric can send is due.
    pub(crate) wake_at: RelaxedU64,
    pub(crate) send_at: RelaxedU64,
    /// How long its frames should have taken while more were waiting, and how long they did.
    pub(crate) booked: RelaxedU64,
    pub(crate) taken: RelaxedU64,
}

/// What one host sends to another.
#[repr(C)]
pub(crate) struct Flow {
    /// When all that it has booked has crossed.
    pub(crate) due: RelaxedU64,
    /// The bytes that it has booked and not sent.
    pub(crate) credit: RelaxedU64,
    /// The tails of its queues, when they were last seen.
    pub(crate) tails: RelaxedU64,
    /// When its last frame went, and `due` at that time.
    pub(crate) went_at: RelaxedU64,
    pub(crate) went_due: RelaxedU64,
    /// The time that the receiver was last told to wait for.
    pub(crate) announced: RelaxedU64,
    slowest: RelaxedU64,
    length: Register,
    /// The clocks of its route's links. The fabric writes them.
    route: [Register; Route::MAX_HOPS + 1],
}

impl Flow {
    /// `route` has the clock and the rate of each link.
    pub(crate) fn set_route(&self, links: &Links, route: &[(usize, u64)]) {
        for (place, &(clock, rate)) in self.route.iter().zip(route) {
            links.clocks[clock % CLOCKS].bits_per_second.set(rate);
            place.write((clock % CLOCKS) as u32);
        }
        (self.slowest).set(route.iter().map(|&(_, rate)| rate).min().unwrap_or(0));
        self.length.write(route.len().min(self.route.len()) as u32);
    }

    /// How long so many bytes take while it has its links to itself. With no route that is no time.
    pub(crate) fn nanos_for(&self, bytes: u64) -> u64 {
        match self.slowest.get() {
            0 => 0,
            rate => nanos_for(bytes, rate),
        }
    }

    /// How much later a frame arrives because each switch waits for its header.
    pub(crate) fn latency(&self) -> u64 {
        let switches = self.length.read().saturating_sub(1);
        self.nanos_for(u64::from(switches) * Frame::HEAD_LEN as u64)
    }

    /// Books `bytes` that have been ready to go since `ready`.
    pub(crate) fn book(&self, links: &Links, bytes: u64, ready: u64) {
        for clock in &self.route[..self.length.read() as usize] {
            let clock = &links.clocks[clock.read() as usize];
            let time = nanos_for(bytes, clock.bits_per_second.get());
            let after = |free_at: u64| free_at.max(ready) + time;
            let end = after(clock.free_at.update(Relaxed, Relaxed, after));
            self.due.set(self.due.get().max(end));
        }
    }

    /// Books instalments until it has credit for `bytes`, as long as what it has booked ends by
    /// `now + lead`. Says whether both hold.
    ///
    /// A flow that comes late books from when it was due, and so catches up if its links were idle.
    pub(crate) fn pay(&self, links: &Links, bytes: u64, now: u64, lead: u64) -> bool {
        let instalment = self.slowest.get() / 8 / (1_000_000_000 / INSTALMENT);
        while self.due.get() <= now + lead {
            let Some(lacking @ 1..) = bytes.checked_sub(self.credit.get()) else {
                return true;
            };
            let amount = lacking.min(instalment.max(Frame::MAX_LEN as u64));
            self.book(links, amount, self.due.get().min(now));
            self.credit.add(amount);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::HostId;

    use crate::Backplane;

    /// A byte takes 10 ns.
    const RATE: u64 = 800_000_000;
    const BURST: u64 = 32_000;

    /// The megabytes that each flow sends in 100 ms, if it looks every so many nanoseconds.
    fn megabytes<const N: usize>(routes: [&[(usize, u64)]; N], period: usize) -> [f64; N] {
        let backplane = Backplane::new(N, 0).unwrap();
        let shared = backplane.shared();
        let flow = |at: usize| &shared.outgoing(HostId(at as u32), HostId(0)).sending;
        let (links, mut sent) = (&shared.common.links, [0.0; N]);
        (0..N).for_each(|at| flow(at).set_route(links, routes[at]));
        for now in (0..=100_000_000).step_by(period) {
            for (at, sent) in sent.iter_mut().enumerate() {
                while flow(at).pay(links, BURST, now, 0) {
                    flow(at).credit.set(0);
                    *sent += BURST as f64 / 1e6;
                }
            }
        }
        sent.map(|sent| (sent * 2.0).round() / 2.0)
    }

    #[test]
    fn flow_has_the_rate_of_its_slowest_link_however_seldom_it_looks() {
        for period in [10_000, 10_000_000] {
            assert_eq!(megabytes([&[(0, 4 * RATE), (1, RATE)]], period), [10.0]);
        }
    }

    #[test]
    fn flows_share_a_link_evenly_and_leave_what_they_cannot_use_to_others() {
        let [a, b, c] = [0, 1, 2].map(|clock| (clock, RATE));
        assert_eq!(megabytes([&[a, c], &[b, c]], 10_000), [5.0, 5.0]);
        let slow = (3, RATE / 10);
        assert_eq!(
            megabytes([&[a, slow], &[a, b], &[c]], 10_000),
            [1.0, 9.0, 10.0]
        );
    }
}
