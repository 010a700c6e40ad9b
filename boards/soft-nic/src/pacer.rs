//! The [slowed links](crate::shared::pacing) as the fabric's process sees them.

use pioneer_protocol::HostId;

use crate::Backplane;
use crate::engine::nanoseconds;

/// A rank that has not sent a frame this many nanoseconds after it was due is away.
const OVERDUE: u64 = 50_000;

impl Backplane {
    /// From now on, every direct pair goes at the rate of the route that it is given.
    pub fn pace(&self) {
        self.shared().common.links.are_paced.0.write(1);
    }

    /// Sets the links that `host` sends to `peer` over, or else those that it receives from that peer
    /// over. Each has its rate in bits a second, behind a small number that only that link has.
    pub fn set_route(&mut self, host: HostId, peer: HostId, sends: bool, route: &[(usize, u64)]) {
        self.trim();
        let (shared, pair) = (self.shared(), self.shared().outgoing(host, peer));
        let flow = if sends {
            &pair.sending
        } else {
            &pair.receiving
        };
        flow.set_route(&shared.common.links, route);
    }

    /// If `host` has held a frame back, whether its rank has since left it behind.
    pub fn has_overdue_frame(&self, host: HostId) -> Option<bool> {
        let send_at = &self.shared().host(host).engine.pacing.send_at;
        let is_overdue = send_at
            .is_set()
            .then(|| send_at.get() + OVERDUE < nanoseconds())?;
        if is_overdue {
            send_at.set(0);
        }
        Some(is_overdue)
    }

    /// How many nanoseconds the frames of `host` should have taken while more were waiting, and how
    /// many they did.
    pub fn pace_kept(&self, host: HostId) -> (u64, u64) {
        let pacing = &self.shared().host(host).engine.pacing;
        (pacing.booked.get(), pacing.taken.get())
    }

    /// Whether ranks outnumber the cores.
    pub fn is_crowded(&self) -> bool {
        self.shared().is_oversubscribed()
    }
}
