//! One Pioneer switch on a host: the firmware, with its storage on the heap.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer`.

#![forbid(unsafe_code)]

use fastrand::Rng;
use pioneer_firmware::router::{Action, PortLane, Router, Slot};
use pioneer_firmware::switch::{Config, Switch};
use pioneer_protocol::link::Link;
use pioneer_protocol::management::Name;
use pioneer_protocol::token::Role;
use pioneer_protocol::{Epoch, Instant, PortId, Token};

/// Takes what the switch leaves to its owner: crosspoints and gates, and on a crosspoint switch
/// the tokens to send too.
pub type Actions<'a> = &'a mut dyn FnMut(&Action);

/// A switch in either of its two forms, behind one set of inputs.
///
/// A *crosspoint* switch exchanges whole tokens and never sees a frame. A *relay* runs the link
/// layer on every port, and stores and forwards frames. Each ignores the inputs of the other form.
/// A method that takes a port panics if the switch has no such port.
pub struct SoftSwitch {
    firmware: Firmware,
    config: Config,
}

enum Firmware {
    Crosspoint(Router<Vec<Slot>>),
    Relay {
        switch: Box<Relay>,
        name: Name,
        /// Gives each boot its own link nonces.
        seeds: Rng,
    },
}

type Relay = Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>;

impl SoftSwitch {
    /// A crosspoint switch that has just booted.
    pub fn crosspoint(config: Config) -> Self {
        let firmware = Firmware::Crosspoint(Router::new(config.router));
        Self { firmware, config }
    }

    /// A relay that has just booted. `seeds` must differ from those of its neighbours.
    pub fn relay(config: Config, name: Name, mut seeds: Rng) -> Self {
        let switch = Relay::new(config, name.clone(), seeds.u32(..), |len| vec![0; len]);
        let firmware = Firmware::Relay {
            switch: Box::new(switch),
            name,
            seeds,
        };
        Self { firmware, config }
    }

    /// Forgets everything, counters included. Take the links down first, or the owner never hears
    /// that the crosspoints are cleared.
    pub fn reboot(&mut self) {
        *self = match &mut self.firmware {
            Firmware::Crosspoint(_) => Self::crosspoint(self.config),
            Firmware::Relay { name, seeds, .. } => {
                Self::relay(self.config, name.clone(), seeds.fork())
            }
        };
    }

    /// A cable to `peer` has been plugged in, or with `None` pulled out.
    pub fn set_carrier(&mut self, port: PortId, peer: Option<Role>, out: Actions<'_>) {
        match (&mut self.firmware, peer) {
            (Firmware::Crosspoint(router), Some(peer)) => {
                router.link_up(port, peer, self.config.router.lanes, &mut |a| out(&a));
            }
            (Firmware::Crosspoint(router), None) => router.link_down(port, &mut |a| out(&a)),
            // The link layer finds its peer by itself.
            (Firmware::Relay { .. }, Some(_)) => {}
            (Firmware::Relay { switch, .. }, None) => switch.carrier_lost(port, &mut unsent(out)),
        }
    }

    /// A token has reached a crosspoint switch.
    pub fn handle_token(&mut self, now: Instant, port: PortId, token: Token, out: Actions<'_>) {
        if let Firmware::Crosspoint(router) = &mut self.firmware {
            router.handle_token(now, port, token, &mut |a| out(&a));
        }
    }

    /// Bytes have reached a relay.
    pub fn handle_bytes(&mut self, now: Instant, port: PortId, bytes: &[u8], out: Actions<'_>) {
        if let Firmware::Relay { switch, .. } = &mut self.firmware {
            switch.receive(now, port, bytes, &mut unsent(out));
        }
    }

    /// As [`Router::set_epoch`].
    pub fn set_epoch(&mut self, epoch: Epoch, out: Actions<'_>) {
        match &mut self.firmware {
            Firmware::Crosspoint(router) => router.set_epoch(epoch, &mut |a| out(&a)),
            Firmware::Relay { switch, .. } => switch.set_epoch(epoch, &mut unsent(out)),
        }
    }

    /// As [`Router::first_frame_passed`].
    pub fn first_frame_passed(&mut self, gate: PortLane, out: Actions<'_>) {
        match &mut self.firmware {
            Firmware::Crosspoint(router) => router.first_frame_passed(gate, &mut |a| out(&a)),
            Firmware::Relay { switch, .. } => switch.first_frame_passed(gate, &mut unsent(out)),
        }
    }

    /// Acts on the timers that have run out. It is harmless to call it early.
    pub fn handle_timeout(&mut self, now: Instant, out: Actions<'_>) {
        match &mut self.firmware {
            Firmware::Crosspoint(router) => router.handle_timeout(now, &mut |a| out(&a)),
            Firmware::Relay { switch, .. } => switch.handle_timeout(now, &mut unsent(out)),
        }
    }

    /// Takes all the bytes that a relay has for `port`.
    pub fn take_output(&mut self, now: Instant, port: PortId) -> Vec<u8> {
        let mut output = Vec::with_capacity(self.link(port).map_or(0, Link::output_hint));
        while let Firmware::Relay { switch, .. } = &mut self.firmware
            && let bytes @ [_, ..] = switch.output(now, port)
        {
            output.extend_from_slice(bytes);
            let count = bytes.len();
            switch.consume_output(port, count);
        }
        output
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has work. Ask after taking the output.
    pub fn next_timeout(&self) -> Option<Instant> {
        match &self.firmware {
            Firmware::Crosspoint(router) => router.next_timeout(),
            Firmware::Relay { switch, .. } => switch.next_timeout(),
        }
    }

    /// Whether it has byte links.
    pub fn is_relay(&self) -> bool {
        matches!(self.firmware, Firmware::Relay { .. })
    }

    /// Its token router, for the counters and the state of its ports.
    pub fn router(&self) -> &Router<Vec<Slot>> {
        match &self.firmware {
            Firmware::Crosspoint(router) => router,
            Firmware::Relay { switch, .. } => switch.router(),
        }
    }

    /// The link layer of a relay's port.
    pub fn link(&self, port: PortId) -> Option<&Link<Vec<u8>>> {
        match &self.firmware {
            Firmware::Crosspoint(_) => None,
            Firmware::Relay { switch, .. } => Some(switch.link(port)),
        }
    }
}

/// A relay has already put its tokens on its links, so its owner must not send them again.
fn unsent(out: Actions<'_>) -> impl FnMut(&Action) {
    move |action| {
        if !matches!(action, Action::Send(..)) {
            out(action);
        }
    }
}
