//! The machines of a job, and their key.

use std::fmt;
use std::net::SocketAddr;

use pioneer_fabric::managed::{Error, Placement};
use pioneer_fabric::{SwitchId, Topology};

/// The secret that the machines of one job share. It never travels and is never printed.
#[derive(Clone)]
pub struct Key(pub(super) Vec<u8>);

impl Key {
    const LEAST_BYTES: usize = 16;

    /// A key of 16 bytes or more, which should be random.
    pub fn new(secret: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let secret = secret.into();
        if secret.len() < Self::LEAST_BYTES {
            return Err(Error::new(format!(
                "the job's key has {} bytes; give it at least {} random ones",
                secret.len(),
                Self::LEAST_BYTES
            )));
        }
        Ok(Self(secret))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// One machine, with the switches that its fabric process runs. Their hosts are its hosts.
#[derive(Clone, Debug)]
pub struct Machine {
    pub(super) address: SocketAddr,
    switches: Vec<SwitchId>,
}

impl Machine {
    /// A machine that later machines in the list reach at `address`.
    pub fn new(address: SocketAddr, switches: Vec<SwitchId>) -> Self {
        Self { address, switches }
    }
}

/// The machines of a job, in the same order on each of them.
///
/// Of two machines that are cabled together, the later one dials the earlier one. A machine that
/// nobody dials does not listen.
#[derive(Clone, Debug)]
pub struct Machines {
    pub(super) all: Vec<Machine>,
    pub(super) this: usize,
    pub(super) key: Key,
}

impl Machines {
    /// The machines in `all`, of which this process is number `this`, counting from 0.
    pub fn new(all: Vec<Machine>, this: usize, key: Key) -> Result<Self, Error> {
        if this >= all.len() {
            return Err(Error::new(format!(
                "there is no machine {this}: the job has {}, numbered from 0",
                all.len()
            )));
        }
        Ok(Self { all, this, key })
    }

    /// The machine that runs each switch.
    pub(super) fn placement(&self, topology: &Topology) -> Result<Placement, Error> {
        let mut placed = vec![None; topology.switches().len()];
        for (number, machine) in self.all.iter().enumerate() {
            for &switch in &machine.switches {
                let Some(place) = placed.get_mut(switch.index()) else {
                    return Err(Error::new(format!(
                        "machine {number} is given switch number {}, but the topology has only {}",
                        switch.0,
                        placed.len()
                    )));
                };
                if let Some(first) = place.replace(number) {
                    let name = topology.describe(switch);
                    return Err(Error::new(format!(
                        "switch {name} is given to both machine {first} and machine {number}"
                    )));
                }
            }
        }
        let unplaced = |switch| format!("switch {} is on no machine", topology.describe(switch));
        let of_switch = (topology.switch_ids().zip(placed))
            .map(|(switch, place)| place.ok_or_else(|| Error::new(unplaced(switch))));
        Ok(Placement {
            of_switch: of_switch.collect::<Result<_, _>>()?,
            machines: self.all.len(),
            this: self.this,
        })
    }
}
