//! Where a simulation gets its routes.

use pioneer_protocol::{HostId, Route};

use crate::{CableId, Manager, Routes};

/// Where a simulation gets its routes: a [`Manager`], fixed [`Routes`], or a scheme of one's own.
pub trait Routing {
    /// The route for a new channel, or `None` if there is no way. It may differ from call to call.
    fn route(&self, source: HostId, destination: HostId) -> Option<Route>;

    /// How many lane classes the routes use.
    fn classes(&self) -> usize {
        1
    }

    /// Cables have gone down or come up; `is_up` is indexed by [`CableId`]. The routes given after
    /// this call belong to a new epoch.
    fn cables_changed(&mut self, is_up: &[bool]) {
        let _ = is_up;
    }

    /// The tables that all its routes come from until cables change, so that they can be read early.
    #[doc(hidden)]
    fn tables(&self) -> Option<&Routes> {
        None
    }
}

/// Routes that take no notice of faults.
impl Routing for Routes {
    fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
        Routes::route(self, source, destination).ok()
    }

    fn classes(&self) -> usize {
        Routes::classes(self)
    }

    fn tables(&self) -> Option<&Routes> {
        Some(self)
    }
}

impl Routing for Manager {
    fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
        self.routes().route(source, destination).ok()
    }

    fn classes(&self) -> usize {
        self.routes().classes()
    }

    fn cables_changed(&mut self, is_up: &[bool]) {
        for (cable, &up) in (0..).map(CableId).zip(is_up) {
            self.set_cable_up(cable, up);
        }
        self.reroute();
    }

    fn tables(&self) -> Option<&Routes> {
        Some(self.routes())
    }
}
