//! The crosspoint chips and the cables between them. The fabric writes; ranks can only read.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use pioneer_protocol::{HostId, LaneId};

use super::sync::{AtomicU64, fence};

/// Room for every lane that a link can have.
const LANES: usize = 256;
/// More hops than any route has: a walk this long is going round in circles.
const LONGEST_WALK: usize = 1024;
const TO_HOST: u64 = 1 << 63;
const CONTENDED: u64 = 1 << 32;

/// One word of the tables.
///
/// Ranks map the tables read-only, and there Rust allows only relaxed loads: a stronger one may be
/// compiled to an instruction that writes. So this type has no other, and readers add fences.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Entry(AtomicU64);

impl Entry {
    #[inline]
    fn read(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Reads, and sees all that the fabric wrote before the value.
    #[inline]
    fn acquire(&self) -> u64 {
        let value = self.read();
        fence(Acquire);
        value
    }

    /// Only the fabric's process writes, and from one thread.
    fn write(&self, value: u64) {
        self.0.store(value, Release);
    }
}

/// A port's number among all the ports of all switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GlobalPort(pub u32);

/// Where the cable in a port leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FarEnd {
    /// To another port.
    Switch(GlobalPort),
    /// To a NIC.
    Host(HostId),
    /// To a switch of another machine.
    Machine,
}

/// Where a walk ends that leaves this machine.
pub(crate) const ANOTHER_MACHINE: HostId = HostId(u32::MAX);

/// A channel as its gate knows it: the lane, and a serial number that is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Channel(pub(crate) u32);

impl Channel {
    /// The channel that opens on `lane` after this one.
    pub(crate) fn next(self, lane: LaneId) -> Self {
        let serial = (self.0 >> 8) % 0xff_ffff + 1;
        Self(serial << 8 | u32::from(lane.0))
    }

    pub(crate) fn lane(self) -> LaneId {
        LaneId(self.0 as u8)
    }
}

/// A view of the tables. In each, zero means "nothing", so entries hold their value plus one.
#[derive(Clone, Copy)]
pub struct Crosspoints<'a> {
    /// A sequence lock: odd while the fabric is changing crosspoints.
    version: &'a Entry,
    /// The port that each host is cabled to.
    host_ports: &'a [Entry],
    gates: &'a [[Entry; LANES]],
    cables: &'a [Entry],
    crosspoints: &'a [[Entry; LANES]],
}

impl<'a> Crosspoints<'a> {
    pub(crate) fn words_for(hosts: usize, ports: usize) -> usize {
        1 + (hosts + ports) * (1 + LANES)
    }

    pub(crate) fn over(words: &'a [Entry], hosts: usize) -> Option<Self> {
        let (version, rest) = words.split_first()?;
        let (host_ports, rest) = rest.split_at_checked(hosts)?;
        let (gates, rest) = rest.split_at_checked(hosts * LANES)?;
        let (cables, crosspoints) = rest.split_at(rest.len() / (1 + LANES));
        Some(Self {
            version,
            host_ports,
            gates: gates.as_chunks().0,
            cables,
            crosspoints: crosspoints.as_chunks().0,
        })
    }

    /// The gates of a host's link, by lane.
    pub(crate) fn gates(&self, host: HostId) -> Gates<'a> {
        Gates(&self.gates[host.index()])
    }

    /// Follows a channel from its gate to the host where its frames land.
    ///
    /// Gives `None` if it leads nowhere, or the crosspoints changed meanwhile.
    pub(crate) fn walk(&self, from: HostId, channel: Channel) -> Option<HostId> {
        let version = self.version.acquire();
        let entry = |word: &Entry| word.read().checked_sub(1);
        let mut global_port = entry(&self.host_ports[from.index()])? as usize;
        let mut lane = channel.lane().index();
        for _ in 0..LONGEST_WALK {
            let output = entry(&self.crosspoints.get(global_port)?[lane])? as usize;
            lane = output % LANES;
            let far_end = entry(self.cables.get(output / LANES)?)?;
            if far_end & TO_HOST != 0 {
                fence(Acquire);
                let steady = version.is_multiple_of(2) && self.version.read() == version;
                return steady.then_some(HostId(far_end as u32));
            }
            global_port = far_end as usize;
        }
        None
    }

    /// Plugs a cable into `global_port`.
    pub fn cable(&self, global_port: GlobalPort, far_end: FarEnd) {
        let value = match far_end {
            FarEnd::Switch(other) => u64::from(other.0),
            FarEnd::Machine => TO_HOST | u64::from(ANOTHER_MACHINE.0),
            FarEnd::Host(host) => {
                self.host_ports[host.index()].write(u64::from(global_port.0) + 1);
                TO_HOST | u64::from(host.0)
            }
        };
        self.cables[global_port.0 as usize].write(value + 1);
    }

    /// Starts a set of changes to crosspoints and gates, of which a walk sees all or none.
    pub fn begin_changes(&self) {
        self.version.write(self.version.read() | 1);
    }

    /// Ends the set of changes, if one was begun.
    pub fn end_changes(&self) {
        let version = self.version.read();
        self.version.write(version.next_multiple_of(2));
    }

    /// Connects an input lane to an output lane, or to nothing.
    pub fn connect(
        &self,
        (global_port, lane): (GlobalPort, LaneId),
        output: Option<(GlobalPort, LaneId)>,
    ) {
        let value = output.map_or(0, |(global_port, lane)| {
            global_port.0 as usize * LANES + lane.index() + 1
        });
        self.crosspoints[global_port.0 as usize][lane.index()].write(value as u64);
    }
}

/// The gates through which one host's channels enter the fabric.
#[derive(Clone, Copy)]
pub(crate) struct Gates<'a>(&'a [Entry; LANES]);

impl Gates<'_> {
    #[inline]
    pub(crate) fn is_open(self, channel: Channel) -> bool {
        channel.0 != 0 && self.channel(channel.lane()) == channel
    }

    /// The channel that is open on `lane`, or zero.
    #[inline]
    pub(crate) fn channel(self, lane: LaneId) -> Channel {
        Channel(self.0[lane.index()].acquire() as u32)
    }

    /// Whether a token is waiting for this channel's first frame.
    ///
    /// The engine reports that frame and then asks this; the fabric sets the bit and then looks
    /// for reports. Both fence in between, so one of them sees the other.
    pub(crate) fn is_contended(self, channel: Channel) -> bool {
        fence(SeqCst);
        self.0[channel.lane().index()].read() & CONTENDED != 0
    }

    pub(crate) fn open(self, channel: Channel) {
        self.0[channel.lane().index()].write(channel.0.into());
    }

    pub(crate) fn close(self, lane: LaneId) {
        self.0[lane.index()].write(0);
    }

    pub(crate) fn contend(self, lane: LaneId) {
        let gate = &self.0[lane.index()];
        gate.write(gate.read() | CONTENDED);
        fence(SeqCst);
    }
}
