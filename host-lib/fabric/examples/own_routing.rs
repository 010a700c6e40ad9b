//! Plugs a routing scheme of one's own into the simulator: always clockwise around a ring.
//!
//! In one lane class that deadlocks. Changing class at a dateline breaks the cycle.

use std::error::Error;

use pioneer_fabric::sim::{Options, Routing, simulate};
use pioneer_fabric::{Builtin, End, SwitchId, Topology};
use pioneer_protocol::{Hop, HostId, LaneClass, Route};

struct Clockwise<'a> {
    ring: &'a Topology,
    has_dateline: bool,
}

impl Routing for Clockwise<'_> {
    fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
        let (mut at, last) = (self.ring.host(source).switch, self.ring.host(destination));
        let (mut route, mut class) = (Route::new(), LaneClass(0));
        while at != last.switch {
            let next = SwitchId((at.0 + 1) % self.ring.switches().len() as u32);
            let leads_on =
                |&port: &_| self.ring.peer(End::new(at, port)).and_then(End::switch) == Some(next);
            let port = self
                .ring
                .node(at)
                .cables()
                .map(|(port, _)| port)
                .find(leads_on)?;
            if self.has_dateline && next == SwitchId(0) {
                class = LaneClass(1);
            }
            route.push(Hop { port, class }).ok()?;
            at = next;
        }
        route
            .push(Hop {
                port: last.port,
                class,
            })
            .ok()?;
        Some(route)
    }

    fn classes(&self) -> usize {
        if self.has_dateline { 2 } else { 1 }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let ring = "ring:8".parse::<Builtin>()?.build(None)?;
    let mut options = Options::default();
    options.lanes = 2;
    for has_dateline in [false, true] {
        let mut routing = Clockwise {
            ring: &ring,
            has_dateline,
        };
        let outcome = simulate(&ring, &mut routing, &options, &mut |_| {})?;
        println!("dateline     {has_dateline}\n{outcome}");
    }
    Ok(())
}
