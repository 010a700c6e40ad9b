//! The machines of a job, and their key.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;

use hmac::{Hmac, Mac};
use pioneer_fabric::managed::{Error, Placement};
use pioneer_fabric::{SwitchId, Topology};
use sha2::Sha256;

use super::settings::digest;

/// Where a machine listens if it is given no port, and no other job has this one.
const FIRST_PORT: u16 = 7460;
/// Below the ports that Linux gives to outgoing connections.
const SPARE_PORTS: Range<u16> = 20_000..30_000;

/// Three ports that follow from `seed`, so that two machines agree on them without a word.
pub fn spare_ports(seed: &str) -> impl Iterator<Item = u16> + use<> {
    let [a, b, c, d, e, f, ..] = digest(seed);
    let numbers = [[a, b], [c, d], [e, f]].map(u16::from_be_bytes).into_iter();
    numbers.map(|number| SPARE_PORTS.start + number % (SPARE_PORTS.end - SPARE_PORTS.start))
}

/// The secret that the machines of one job share. It never travels and is never printed.
#[derive(Clone)]
pub struct Key(Vec<u8>);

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

    /// Hexadecimal digits that only a holder of the key can work out for `text`. They are of no
    /// use in a handshake.
    pub fn sign(&self, text: &str) -> String {
        let mac = self.mac().chain_update("signed: ").chain_update(text);
        format!("{:x}", mac.finalize().into_bytes())
    }

    pub(super) fn mac(&self) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any size")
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
    /// What messages call it.
    pub name: String,
    /// Where later machines in the list reach it.
    pub address: SocketAddr,
    switches: Vec<SwitchId>,
}

impl Machine {
    /// A machine at `address`. With port 0 it takes a free port, which the others then find.
    pub fn new(address: SocketAddr, switches: Vec<SwitchId>) -> Self {
        Self {
            name: address.to_string(),
            address,
            switches,
        }
    }

    /// The same machine, as the user calls it.
    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }
}

/// The machines of a job, in the same order on each of them.
///
/// Of two machines that are cabled together, the later one dials the earlier one. A machine that
/// nobody dials does not listen.
#[derive(Clone, Debug)]
pub struct Machines {
    all: Vec<Machine>,
    pub(super) this: usize,
    pub(super) key: Key,
    job_name: Option<String>,
    /// Where each machine has been found to listen.
    pub(super) found: Vec<Option<SocketAddr>>,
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
        Ok(Self {
            found: vec![None; all.len()],
            all,
            this,
            key,
            job_name: None,
        })
    }

    /// The same machines, for the job that its launcher calls `job_name`. Jobs with different names
    /// never join each other, even if they have the same key.
    pub fn of_job(self, job_name: Option<String>) -> Self {
        Self { job_name, ..self }
    }

    pub(super) fn is_named(&self) -> bool {
        self.job_name.is_some()
    }

    /// `machine 1 (node2)`.
    pub(super) fn describe(&self, machine: usize) -> String {
        format!("machine {machine} ({})", self.all[machine].name)
    }

    /// What `machine` tells its callers, so that they know whether it is the one they want.
    pub(super) fn label(&self, machine: usize) -> [u8; 8] {
        let job = match &self.job_name {
            Some(name) => name.clone(),
            // A port that the user chose is name enough, and may be forwarded from another.
            None if self.all[machine].address.port() != 0 => String::new(),
            None => self.all.iter().map(|it| it.name.as_str()).collect(),
        };
        digest(&format!("{machine} {job}"))
    }

    /// The addresses on which `machine` may listen, in the order in which it tries them.
    pub(super) fn candidates(&self, machine: usize) -> Vec<SocketAddr> {
        let address = self.all[machine].address;
        if address.port() != 0 {
            return vec![address];
        }
        let job = (self.job_name.clone()).unwrap_or_else(|| self.key.sign("ports"));
        let spare = spare_ports(&format!("{job} {:?}", self.label(machine)));
        let ports = [FIRST_PORT].into_iter().chain(spare);
        (ports.map(|port| SocketAddr::new(address.ip(), port))).collect()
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
