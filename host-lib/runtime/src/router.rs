//! Computes a large fabric's routes on another thread, so that heartbeats and tokens go on meanwhile.

use std::thread::{self, JoinHandle};

use pioneer_fabric::managed::{Alert, ManagedNetwork, NewRoutes};
use tracing::debug;

/// Up to this many switches times hosts, routing takes about a millisecond, which is less than a
/// result would wait for the fabric's next tick.
const SMALL_FABRIC: usize = 4096;

pub(crate) struct Router {
    running: Option<JoinHandle<NewRoutes>>,
}

impl Router {
    pub(crate) fn new(network: &mut ManagedNetwork) -> Self {
        let (switches, hosts) = (network.switches().len(), network.topology().hosts().len());
        if switches * hosts.max(switches) > SMALL_FABRIC {
            network.control_mut().hand_out_routing();
        }
        Self { running: None }
    }

    /// Hands in routes that are ready.
    pub(crate) fn collect(&mut self, network: &mut ManagedNetwork) {
        match (self.running.take_if(|thread| thread.is_finished())).map(JoinHandle::join) {
            Some(Ok(routes)) => network.control_mut().install(routes),
            Some(Err(_)) => network.raise(Alert::Failed("routing has crashed".into())),
            None => {}
        }
    }

    /// Starts on the routes that the network wants, if any.
    pub(crate) fn start(&mut self, network: &mut ManagedNetwork) {
        let Some(task) = network.control_mut().take_route_task() else {
            return;
        };
        debug!("routing");
        let thread = thread::Builder::new().name("routing".into());
        match thread.spawn(|| task.run()) {
            Ok(thread) => self.running = Some(thread),
            Err(error) => network.raise(Alert::Failed(format!(
                "cannot start a thread for routing: {error}"
            ))),
        }
    }
}
