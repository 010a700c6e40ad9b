//! `--link-rate`: tells the engines their routes, sends what ranks leave behind, and warns when
//! the rate is not kept.

use std::collections::HashMap;

use pioneer_fabric::Rates;
use pioneer_fabric::managed::{Alert, ManagedNetwork, Output};
use pioneer_protocol::HostId;
use pioneer_soft_nic::Backplane;

/// Frames that have waited for their turn for so many nanoseconds show whether the rate is kept.
const LEAST_EVIDENCE: u64 = 10_000_000;
const KEPT: f64 = 0.9;
/// About what one thread relays, in bits a second over all links.
const RELAY_RATE: u64 = 1_000_000_000;

/// One host's flow: its peer, and whether it is the sender.
type FlowId = (HostId, HostId, bool);

pub(crate) struct Pacing {
    rates: Rates,
    /// The clock of each link that a flow has crossed.
    clocks: HashMap<usize, usize>,
    /// Channels outlive a job's NICs, so these are given to the next.
    routes: HashMap<FlowId, Vec<(usize, u64)>>,
    /// Between machines every message is held, so the fabric always looks.
    has_remote_pairs: bool,
    /// Whether the fabric should look again soon, since a frame may be held.
    pub(crate) is_watching: bool,
    has_warned_of_cores: bool,
    has_warned_of_rate: bool,
}

impl Pacing {
    /// Slows every link, whether it carries frames or stands for the path of direct pairs.
    pub(crate) fn start(rates: Rates, network: &mut ManagedNetwork, backplane: &Backplane) -> Self {
        backplane.pace();
        let fastest = rates.of_cables(network.topology()).max();
        if network.slow_down(rates) && fastest > Some(RELAY_RATE) {
            network.raise(Alert::Warning(format!(
                "--link-rate {rates} cannot be kept: relayed frames reach about 1 Gb/s"
            )));
        }
        Self {
            rates,
            clocks: HashMap::new(),
            routes: HashMap::new(),
            has_remote_pairs: false,
            is_watching: false,
            has_warned_of_cores: false,
            has_warned_of_rate: false,
        }
    }

    /// Gives each new channel's flow its route. This must come before its engine hears of it.
    pub(crate) fn route(
        &mut self,
        outputs: &[Output],
        network: &ManagedNetwork,
        nics: &mut Backplane,
    ) {
        for output in outputs {
            let (flow @ (host, peer, sends), [from, to]) = match *output {
                Output::Granted { host, peer, .. } => ((host, peer, true), [host, peer]),
                Output::Incoming { host, peer } if network.control().is_remote_pair(host, peer) => {
                    ((host, peer, false), [peer, host])
                }
                _ => continue,
            };
            self.has_remote_pairs |= network.control().is_remote_pair(host, peer);
            let route = network.route_links(from, to).into_iter().map(|link| {
                let unused = self.clocks.len();
                let rate = self.rates.bits_per_second(network.topology(), link.cable());
                (*self.clocks.entry(link.index()).or_insert(unused), rate)
            });
            let route: Vec<_> = route.collect();
            if !route.is_empty() {
                nics.set_route(host, peer, sends, &route);
                self.routes.insert(flow, route);
            }
        }
    }

    /// The NICs have been made new.
    pub(crate) fn restore_routes(&self, backplane: &mut Backplane) {
        for (&(host, peer, sends), route) in &self.routes {
            backplane.set_route(host, peer, sends, route);
        }
    }

    /// Sends the frames whose ranks were away when they came due, and sees how the rate is kept.
    pub(crate) fn look(
        &mut self,
        hosts: impl Iterator<Item = HostId>,
        network: &mut ManagedNetwork,
        backplane: &mut Backplane,
    ) {
        let (mut holds_any, mut booked, mut taken) = (self.has_remote_pairs, 0, 0);
        for host in hosts {
            if let Some(is_overdue) = backplane.has_overdue_frame(host) {
                holds_any = true;
                _ = is_overdue.then(|| backplane.serve(host, true));
            }
            let kept = backplane.pace_kept(host);
            (booked, taken) = (booked + kept.0, taken + kept.1);
        }
        self.is_watching = holds_any;
        let (rates, kept) = (self.rates, booked as f64 / taken as f64);
        if taken >= LEAST_EVIDENCE && kept < KEPT && !self.has_warned_of_rate {
            self.has_warned_of_rate = true;
            network.raise(Alert::Warning(format!(
                "--link-rate {rates} cannot be kept: so far this machine reaches {:.0}% of it; \
                 `pioneer predict` has no such limit",
                (100.0 * kept).floor()
            )));
        }
        if backplane.is_crowded() && !std::mem::replace(&mut self.has_warned_of_cores, true) {
            network.raise(Alert::Warning(format!(
                "--link-rate {rates} may not be kept: ranks share cores, so they also wait for those"
            )));
        }
    }
}
