//! Forwarding tables from OpenSM (`opensm-lfts.dump`, `opensm.fdbs`), `ibroute` and `dump_fts`,
//! matched to a topology. The two often come from different runs.

mod dump;

use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use pioneer_protocol::{HostId, PortId};

use self::dump::{Dump, Label, NO_PORT, Subnet, Table};
use super::error::Error;
use super::text::for_each_line;
use crate::{Address, End, Planes, SwitchId, Topology, is_made_up, printable};

/// OpenSM dumps a gigabyte for each 5,000 hosts or so.
const MAX_DUMP_BYTES: u64 = 64 << 30;
/// ibsim numbers the switches of a net that gives no GUIDs from here, in order.
const IBSIM_FIRST_GUID: u64 = 0x20_0000;

/// What a LID leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// An adapter's port.
    Host(HostId),
    /// A switch's own port 0.
    Switch(SwitchId),
}

impl Owner {
    /// The host, unless it is a switch.
    pub fn host(self) -> Option<HostId> {
        match self {
            Self::Host(host) => Some(host),
            Self::Switch(_) => None,
        }
    }

    /// The switch that it is, or is cabled to.
    pub fn switch(self, topology: &Topology) -> SwitchId {
        match self {
            Self::Host(host) => topology.host(host).switch,
            Self::Switch(switch) => switch,
        }
    }

    /// Its own port.
    pub fn end(self, topology: &Topology) -> End {
        match self {
            Self::Host(host) => End::new(
                topology.host(host).adapter,
                topology.host(host).adapter_port,
            ),
            Self::Switch(switch) => End::new(switch, PortId(0)),
        }
    }

    /// Its addresses.
    pub fn address(self, topology: &Topology) -> Address {
        match self {
            Self::Host(host) => topology.host_address(host),
            Self::Switch(switch) => topology.node(switch).address(),
        }
    }

    /// Its GUID, or a made-up one if it has none.
    pub fn guid(self, topology: &Topology) -> u64 {
        match self {
            Self::Host(host) => topology.host_guid(host),
            Self::Switch(switch) => topology.switch_guid(switch),
        }
    }
}

/// Where tables and a topology are not of the same hardware.
#[derive(Clone, Debug, Default)]
pub struct Mismatches {
    /// The GUID, and any name, of each switch that has a table and is not in the topology.
    pub missing_switches: Vec<(u64, Option<String>)>,
    /// What the tables know by a GUID that is not its own, and that GUID.
    pub foreign_guids: Vec<(Owner, u64)>,
}

/// The forwarding tables of a dump, matched to a topology's switches and hosts.
pub struct Tables {
    tables: Vec<(SwitchId, Table)>,
    /// Each LID that the tables route, sorted by its owner.
    pub lids: Vec<RoutedLid>,
    /// Whatever the tables leave out, or hold in excess.
    pub notes: Vec<String>,
    /// What shows that they were made for other hardware.
    pub mismatches: Mismatches,
}

/// A LID, and what it leads to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoutedLid {
    /// Whose it is.
    pub owner: Owner,
    plane: usize,
    lid: u16,
}

impl Tables {
    /// Reads a dump as a stream, and calls `on_table` as each switch's table starts.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, holds no table, is cut off or damaged, or contradicts itself.
    pub fn read(
        path: &Path,
        topology: &Topology,
        mut on_table: impl FnMut(),
    ) -> Result<Self, Error> {
        let switches = Switches::new(topology);
        let mut dump = Dump::new(&switches);
        let mut last_line = 0;
        for_each_line(path, MAX_DUMP_BYTES, |line| {
            last_line = line.number;
            let tables = dump.tables.len();
            dump.take(line)?;
            if dump.tables.len() > tables {
                on_table();
            }
            Ok(())
        })?;
        if dump.tables.is_empty() {
            let cause = "no forwarding tables found: expected opensm-lfts.dump, opensm.fdbs, or \
                         the output of ibroute or dump_fts";
            return Err(Error::in_file(path, cause));
        }
        if let Some(table) = dump.unfinished_table() {
            let switch = switches.describe(table);
            let cause = format!("the table of {switch} stops short; is the file cut off?");
            return Err(Error::at(path, last_line, cause));
        }
        let (tables, subnets) = dump.finish();
        let has_made_up_guids = subnets
            .iter()
            .flat_map(|subnet| subnet.labels.values())
            .any(|label| is_made_up(label.guid));
        let mut tables = switches.claim(tables);
        let mut unknown_adapters = 0;
        for (plane, subnet) in subnets.iter().enumerate() {
            unknown_adapters += tables.find_owners(&switches, plane, subnet);
        }
        tables.lids.sort_unstable();
        tables.mismatches.foreign_guids.sort_unstable();
        tables
            .mismatches
            .foreign_guids
            .dedup_by_key(|(owner, _)| *owner);
        tables.add_notes(topology, unknown_adapters);
        if has_made_up_guids && tables.mismatches.foreign_guids.is_empty() {
            let note = "the tables' GUIDs are made up, so they fit no real fabric";
            tables.notes.push(note.to_owned());
        }
        Ok(tables)
    }

    /// Each switch's port toward a LID, where its table has one.
    pub fn ports(&self, toward: RoutedLid) -> impl Iterator<Item = (SwitchId, PortId)> {
        self.tables.iter().filter_map(move |(switch, table)| {
            let port = *table.ports.get(usize::from(toward.lid))?;
            (port != NO_PORT && table.plane == Some(toward.plane))
                .then_some((*switch, PortId(port)))
        })
    }

    /// Finds the owner of each LID of a plane, and returns how many adapters' LIDs have none.
    ///
    /// The best evidence goes first, and a host has only one GUID. So the LID of a port that has
    /// died does not go to its namesake, which the tables know by another.
    fn find_owners(&mut self, switches: &Switches<'_>, plane: usize, subnet: &Subnet) -> usize {
        let topology = switches.topology;
        let name_of = |host| topology.node(topology.host(host).adapter).name();
        let is_here = |&host: &HostId| switches.planes.of(topology.host(host).switch) == plane;
        let hosts = || topology.host_ids().filter(is_here);
        let by_guid = index(hosts().map(|host| (topology.host_guid(host), host)));
        let by_name = index(hosts().map(|host| (name_of(host), host)));
        let lids_of = |host| topology.host_address(host).lids().into_iter().flatten();
        let by_lid = index(hosts().flat_map(|host| lids_of(host).map(move |lid| (lid, host))));
        let tables = self
            .tables
            .iter()
            .filter(|(_, table)| table.plane == Some(plane));
        let by_delivery = index(tables.flat_map(|&(switch, ref table)| {
            let mut owner_at = [None; 256];
            owner_at[0] = Some(Owner::Switch(switch));
            for host in topology.hosts_on(switch) {
                owner_at[topology.host(host).port.index()] = Some(Owner::Host(host));
            }
            let entries = table.ports.iter().zip(0..=u16::MAX);
            entries.filter_map(move |(&port, lid)| Some((lid, owner_at[usize::from(port)]?)))
        }));

        let mut claims = Vec::new();
        for (&lid, label) in subnet.labels.iter().filter(|(_, label)| !label.is_switch) {
            let delivered = find(&by_delivery, &lid).and_then(Owner::host);
            let (own, named) = (find(&by_guid, &label.guid), find(&by_name, &&*label.name));
            let evidence = [
                own.filter(|&host| name_of(host) == label.name || delivered == own),
                named.filter(|_| delivered == named),
                named,
                delivered,
                own,
            ];
            let claim = |(rank, host): (usize, Option<_>)| Some((rank, lid, label.guid, host?));
            claims.extend(evidence.into_iter().enumerate().filter_map(claim));
        }
        claims.sort_unstable();
        let (mut by_label, mut guids) = (HashMap::new(), HashMap::new());
        for (_, lid, guid, host) in claims {
            if !by_label.contains_key(&lid) && *guids.entry(host).or_insert(guid) == guid {
                by_label.insert(lid, Owner::Host(host));
            }
        }

        let mut unknown_adapters = 0;
        for lid in (0..=u16::MAX).filter(|&lid| subnet.is_routed[usize::from(lid)]) {
            let (label, delivered) = (subnet.labels.get(&lid), find(&by_delivery, &lid));
            let owner = match label {
                Some(Label {
                    is_switch: true,
                    guid,
                    ..
                }) => find(&switches.by_guid, guid)
                    .map(Owner::Switch)
                    .or(delivered.filter(|owner| owner.host().is_none())),
                Some(_) => by_label.get(&lid).copied(),
                None => find(&by_lid, &lid).map(Owner::Host).or(delivered),
            };
            match (owner, label) {
                (Some(Owner::Host(host)), Some(label))
                    if topology
                        .host(host)
                        .guid
                        .is_some_and(|own| own != label.guid) =>
                {
                    self.mismatches
                        .foreign_guids
                        .push((Owner::Host(host), label.guid));
                }
                (None, Some(label)) => unknown_adapters += usize::from(!label.is_switch),
                _ => {}
            }
            self.lids
                .extend(owner.map(|owner| RoutedLid { owner, plane, lid }));
        }
        unknown_adapters
    }

    fn add_notes(&mut self, topology: &Topology, unknown_adapters: usize) {
        let owners = self.lids.chunk_by(|a, b| a.owner == b.owner);
        let routed = owners
            .filter(|lids| matches!(lids[0].owner, Owner::Host(_)))
            .count();
        let notes = [
            (
                topology.switches().len() - self.tables.len(),
                "switches with no table in the file, which may be cut off",
            ),
            (topology.hosts().len() - routed, "hosts that no table names"),
            (
                unknown_adapters,
                "adapters in the tables that the topology lacks",
            ),
        ];
        let notes = notes.iter().filter(|(count, _)| *count > 0);
        self.notes
            .extend(notes.map(|(count, what)| format!("{what}: {count}")));
    }
}

/// Finds the switch that a table is for.
struct Switches<'a> {
    topology: &'a Topology,
    planes: Planes,
    by_guid: HashMap<u64, Option<SwitchId>>,
    by_name: HashMap<&'a str, Option<SwitchId>>,
}

impl<'a> Switches<'a> {
    fn new(topology: &'a Topology) -> Self {
        let switches = || topology.switch_ids();
        let guids = switches().map(|id| (topology.switch_guid(id), id));
        // Only a file with no GUIDs and no chassis can be an ibsim net.
        let is_plain = topology
            .switches()
            .iter()
            .all(|switch| switch.guid().is_none() && switch.chassis().is_none());
        let ibsim_guids = switches()
            .filter(|_| is_plain)
            .map(|id| (IBSIM_FIRST_GUID + u64::from(id.0), id));
        Self {
            topology,
            planes: topology.planes(),
            by_guid: index(guids.chain(ibsim_guids)),
            by_name: index(switches().map(|id| (topology.node(id).name(), id))),
        }
    }

    /// Where the topology has no GUID, the dump's came from ibsim or from us: names are safer.
    fn certain(&self, table: &Table) -> Option<SwitchId> {
        let has_no_guid = |&switch: &SwitchId| self.topology.node(switch).guid().is_none();
        let named = self.namesake(table).filter(has_no_guid);
        named.or(find(&self.by_guid, &table.guid))
    }

    fn namesake(&self, table: &Table) -> Option<SwitchId> {
        find(&self.by_name, &table.name.as_deref()?)
    }

    fn describe(&self, table: &Table) -> String {
        match (self.certain(table), &table.name) {
            (Some(switch), _) => self.topology.describe(switch).to_string(),
            (None, Some(name)) => format!("\"{}\"", printable(name)),
            (None, None) => format!("{:#018x}", table.guid),
        }
    }

    /// Gives each switch its table: its own, or else one that has its name and another GUID.
    fn claim(&self, tables: Vec<Table>) -> Tables {
        let mut has_table = vec![false; self.topology.switches().len()];
        let mut claim = |switch: Option<SwitchId>| {
            switch.filter(|switch| !std::mem::replace(&mut has_table[switch.index()], true))
        };
        let certain: Vec<_> = tables
            .iter()
            .map(|table| claim(self.certain(table)))
            .collect();
        let (mut claimed, mut mismatches) = (Vec::new(), Mismatches::default());
        for (table, certain) in tables.into_iter().zip(certain) {
            if let Some(switch) = certain {
                claimed.push((switch, table));
            } else if let Some(switch) = claim(self.namesake(&table)) {
                mismatches
                    .foreign_guids
                    .push((Owner::Switch(switch), table.guid));
                claimed.push((switch, table));
            } else {
                mismatches.missing_switches.push((table.guid, table.name));
            }
        }
        Tables {
            tables: claimed,
            lids: Vec::new(),
            notes: Vec::new(),
            mismatches,
        }
    }
}

/// A key that comes twice identifies nothing.
fn index<K: Hash + Eq, V>(pairs: impl Iterator<Item = (K, V)>) -> HashMap<K, Option<V>> {
    let mut index = HashMap::new();
    for (key, value) in pairs {
        index
            .entry(key)
            .and_modify(|known| *known = None)
            .or_insert(Some(value));
    }
    index
}

fn find<K: Hash + Eq, V: Copy>(index: &HashMap<K, Option<V>>, key: &K) -> Option<V> {
    index.get(key).copied().flatten()
}
