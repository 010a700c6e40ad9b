//! The mapper's walk through the fabric.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use pioneer_protocol::PortId;
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Identity, Query, Reply};
use pioneer_protocol::token::Role;

use super::map::{Map, MappedSwitch, SwitchPort};

const ATTEMPTS: usize = 5;
/// Longer than two boards that are both running take to bring up the link between them.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const SETTLING_ROUNDS: usize = 20;

/// Why a fabric could not be mapped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// No link came up.
    #[error("no board answers; check the wiring, the baud rate and that the boards are flashed")]
    NoBoards,
    /// The switch that is described did not answer as a switch does.
    #[error("{0} does not answer; was the fabric changed while it was being mapped?")]
    Silent(String),
    /// The named switch was different at the end of every attempt.
    #[error("{0} keeps changing: it restarts, a link comes and goes, or another mapper is at work")]
    Unsteady(String),
    /// A board, or its connection to this machine, has failed.
    #[error("{0}")]
    Failed(String),
}

/// The NICs from which a mapper asks.
pub trait Nics {
    /// The NICs whose links are up, by numbers of the implementation's choosing.
    fn connected(&self) -> Vec<usize>;

    /// Sends a query along a path until it is answered. `None` means that it never was.
    fn ask(
        &mut self,
        nic: usize,
        path: &Path,
        query: Query,
    ) -> Result<Option<Reply>, DiscoveryError>;

    /// Keeps the links going for `time`.
    fn wait(&mut self, time: Duration) -> Result<(), DiscoveryError>;
}

/// As [`discover`], for boards that may still be booting, where nobody knows which links are to
/// come up. It maps until the map has `boards` switches and has stopped changing, or for about 20 s.
pub fn discover_settled(nics: &mut dyn Nics, boards: usize) -> Result<Map, DiscoveryError> {
    let links = |map: &Map| -> Vec<_> { map.switches().iter().map(|s| s.identity.up).collect() };
    let mut map = discover(nics)?;
    for _ in 0..SETTLING_ROUNDS {
        nics.wait(SETTLING_TIME)?;
        let earlier = std::mem::replace(&mut map, discover(nics)?);
        if map.switches().len() >= boards && links(&map) == links(&earlier) {
            break;
        }
    }
    Ok(map)
}

/// Maps every switch that one of the NICs can reach. It starts again if the fabric changes meanwhile.
///
/// # Errors
///
/// If no link is up, a switch falls silent or keeps changing, or a board fails.
pub fn discover(nics: &mut dyn Nics) -> Result<Map, DiscoveryError> {
    for _ in 1..ATTEMPTS {
        match map_once(nics) {
            Err(DiscoveryError::Unsteady(_)) => {}
            outcome => return outcome,
        }
    }
    map_once(nics)
}

fn map_once(nics: &mut dyn Nics) -> Result<Map, DiscoveryError> {
    let mut mapper = Mapper {
        // A mark of 0 means none.
        first_mark: (RandomState::new().hash_one(()) as u32 >> 1) + 1,
        nics,
        found: Vec::new(),
        cables: Vec::new(),
    };
    for nic in mapper.nics.connected() {
        let explored = mapper.found.len();
        mapper.visit(Location::from(nic))?;
        let outcome = mapper.explore(explored);
        if let Err(DiscoveryError::Silent(_)) = outcome {
            // A switch needs some seconds to find that a cable is cut. By now it has.
            mapper.check_steady()?;
        }
        outcome?;
    }
    if mapper.found.is_empty() {
        return Err(DiscoveryError::NoBoards);
    }
    mapper.check_steady()?;
    let switches = mapper.found.into_iter().map(|(_, switch)| switch);
    Ok(Map::new(switches.collect(), &mapper.cables))
}

/// The NIC and the ports by which a switch is reached.
#[derive(Clone)]
struct Location {
    nic: usize,
    ports: Vec<PortId>,
    description: String,
}

impl From<usize> for Location {
    fn from(nic: usize) -> Self {
        Self {
            nic,
            ports: Vec::new(),
            description: format!("the switch of NIC {nic}"),
        }
    }
}

impl Location {
    fn onward(&self, switch: &str, port: PortId) -> Self {
        Self {
            nic: self.nic,
            ports: [&self.ports[..], &[port]].concat(),
            description: format!("the switch on port {port} of {switch}"),
        }
    }

    fn silent(&self) -> DiscoveryError {
        DiscoveryError::Silent(self.description.clone())
    }
}

struct Mapper<'a> {
    nics: &'a mut dyn Nics,
    first_mark: u32,
    found: Vec<(Location, MappedSwitch)>,
    cables: Vec<[SwitchPort; 2]>,
}

impl Mapper<'_> {
    /// Breadth first, so that every path is a shortest one.
    fn explore(&mut self, mut switch: usize) -> Result<(), DiscoveryError> {
        while let Some((
            location,
            MappedSwitch {
                identity, ports, ..
            },
        )) = self.found.get(switch).cloned()
        {
            for report in ports.iter().filter(|p| p.peer == Some(Role::Switch)) {
                let near = (switch, report.port);
                if !self.cables.iter().any(|cable| cable.contains(&near)) {
                    let far = self.visit(location.onward(&identity.name, report.port))?;
                    self.cables.push([near, far]);
                }
            }
            switch += 1;
        }
        Ok(())
    }

    /// Where a path ends. A switch that is new is marked and read.
    fn visit(&mut self, location: Location) -> Result<SwitchPort, DiscoveryError> {
        let Identity { mark, arrival, .. } = self.identify(&location, Query::Identify)?;
        let known = mark.wrapping_sub(self.first_mark) as usize;
        if known < self.found.len() {
            return Ok((known, arrival));
        }
        let index = self.found.len();
        let identity = self.identify(&location, Query::Mark(self.first_mark + index as u32))?;
        let mut ports = Vec::new();
        for port in (0..identity.ports).map(PortId) {
            match self.ask(&location, Query::Port(port))? {
                Reply::Port(report) => ports.push(report),
                _ => return Err(location.silent()),
            }
        }
        let Reply::Counters(router, relay) = self.ask(&location, Query::Counters)? else {
            return Err(location.silent());
        };
        let switch = MappedSwitch {
            identity,
            ports,
            router,
            relay,
        };
        self.found.push((location, switch));
        Ok((index, arrival))
    }

    /// A switch that lost its mark may be on the map twice.
    fn check_steady(&mut self) -> Result<(), DiscoveryError> {
        for (location, MappedSwitch { identity, .. }) in self.found.clone() {
            let now = self.identify(&location, Query::Identify)?;
            if (now.mark, now.up) != (identity.mark, identity.up) {
                return Err(DiscoveryError::Unsteady(identity.name.to_string()));
            }
        }
        Ok(())
    }

    fn identify(&mut self, location: &Location, query: Query) -> Result<Identity, DiscoveryError> {
        match self.ask(location, query)? {
            Reply::Identity(identity) if identity.role == Role::Switch => Ok(identity),
            _ => Err(location.silent()),
        }
    }

    fn ask(&mut self, location: &Location, query: Query) -> Result<Reply, DiscoveryError> {
        let path = Path::new(location.ports.iter().copied()).map_err(|error| {
            DiscoveryError::Failed(format!("{} is too far: {error}", location.description))
        })?;
        let reply = self.nics.ask(location.nic, &path, query)?;
        reply.ok_or_else(|| location.silent())
    }
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::Epoch;
    use pioneer_protocol::management::{Name, PortReport, Release};

    use super::*;

    /// One switch, whose only cable is cut. It notices while a query goes unanswered there.
    #[derive(Default)]
    struct JustCut {
        has_noticed: bool,
        mark: u32,
    }

    impl Nics for JustCut {
        fn connected(&self) -> Vec<usize> {
            vec![0]
        }

        fn ask(
            &mut self,
            _: usize,
            path: &Path,
            query: Query,
        ) -> Result<Option<Reply>, DiscoveryError> {
            if *path != Path::default() {
                self.has_noticed = true;
                return Ok(None);
            }
            let up = (!self.has_noticed).then_some(PortId(0));
            match query {
                Query::Port(_) => {
                    let mut report = PortReport::default();
                    report.peer = up.map(|_| Role::Switch);
                    return Ok(Some(Reply::Port(report)));
                }
                Query::Counters => {
                    return Ok(Some(Reply::Counters(<_>::default(), <_>::default())));
                }
                Query::Mark(mark) => self.mark = mark,
                _ => {}
            }
            Ok(Some(Reply::Identity(Identity {
                role: Role::Switch,
                name: Name::new("s0"),
                firmware: Release::CURRENT,
                ports: 1,
                lanes: 1,
                arrival: PortId(1),
                up: up.into_iter().collect(),
                epoch: Epoch(0),
                mark: self.mark,
            })))
        }

        fn wait(&mut self, _: Duration) -> Result<(), DiscoveryError> {
            Ok(())
        }
    }

    #[test]
    fn cable_that_was_cut_a_moment_ago_is_left_off_the_map() {
        let map = discover(&mut JustCut::default()).unwrap();
        assert_eq!(map.switches().len(), 1);
        assert_eq!(map.switches()[0].ports[0].peer, None);
    }
}
