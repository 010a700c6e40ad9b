//! Forwarding tables from OpenSM (`opensm-lfts.dump`, `opensm.fdbs`), `ibroute` and `dump_fts`.
//!
//! ```text
//! Unicast lids [0-2] of switch Lid 1 guid 0x0000000000000010 ('leaf'):
//! 0x0002 003 # Channel Adapter portguid 0x0000000000000021: 'node1'
//! 2 lids dumped
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::path::Path;

use pioneer_protocol::{HostId, PortId};

use super::error::Error;
use super::scan::Scanner;
use super::text::{Line, for_each_line};
use crate::{SwitchId, Topology};

/// OpenSM dumps a gigabyte for each 5,000 hosts or so.
const MAX_DUMP_BYTES: u64 = 64 << 30;
/// ibsim numbers the switches of a net that gives no GUIDs from here, in order.
const IBSIM_FIRST_GUID: u64 = 0x20_0000;
const NO_PORT: u8 = 255;

struct Table {
    switch: SwitchId,
    line: usize,
    /// Indexed by LID.
    ports: Vec<u8>,
    has_footer: bool,
}

/// What a dump says of an adapter's LID, beside the port that leads there.
struct Label {
    guid: u64,
    name: String,
}

/// The forwarding tables of a dump, matched to a topology's switches and hosts.
pub struct Tables {
    tables: Vec<Table>,
    /// The first LID of each host that the tables name.
    lids: Vec<(HostId, u16)>,
    /// Whatever the tables leave out, or hold in excess.
    pub notes: Vec<String>,
}

impl Tables {
    /// Reads a dump as a stream, and calls `on_table` as each switch's table starts.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, holds no table, is cut off or damaged, contradicts itself, or
    /// names a switch that `topology` lacks.
    pub fn read(
        path: &Path,
        topology: &Topology,
        mut on_table: impl FnMut(),
    ) -> Result<Self, Error> {
        let mut dump = Dump::new(topology);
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
            let switch = topology.describe(table.switch);
            let cause = format!("the table of {switch} stops short; is the file cut off?");
            return Err(Error::at(path, last_line, cause));
        }
        Ok(dump.finish())
    }

    /// Each switch's port toward each host, where its table has one.
    pub fn entries(&self) -> impl Iterator<Item = (SwitchId, HostId, PortId)> {
        self.lids.iter().flat_map(|&(host, lid)| {
            self.tables.iter().filter_map(move |table| {
                let port = *table.ports.get(usize::from(lid))?;
                (port != NO_PORT).then_some((table.switch, host, PortId(port)))
            })
        })
    }
}

struct Dump<'a> {
    topology: &'a Topology,
    switch_by_guid: HashMap<u64, Option<SwitchId>>,
    switch_by_name: HashMap<&'a str, Option<SwitchId>>,
    tables: Vec<Table>,
    labels: BTreeMap<u16, Label>,
    switch_lids: HashSet<u16>,
    /// Indexed by LID: whether a table has a port for it. Only the first one's label is read.
    is_routed_lid: Vec<bool>,
    is_multicast: bool,
}

impl<'a> Dump<'a> {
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
            switch_by_guid: index(guids.chain(ibsim_guids)),
            switch_by_name: index(switches().map(|id| (topology.node(id).name(), id))),
            tables: Vec::new(),
            labels: BTreeMap::new(),
            switch_lids: HashSet::new(),
            is_routed_lid: vec![false; 1 << 16],
            is_multicast: false,
        }
    }

    fn take(&mut self, line: Line<'_>) -> Result<(), Error> {
        let text = line.text;
        if text.starts_with("0x") && !self.is_multicast {
            return self.entry(line);
        } else if text.starts_with("Multicast mlids") {
            self.is_multicast = true;
        } else if text.starts_with("Unicast lids") {
            return self.header(line, " guid ");
        } else if text.contains("dump_ucast_routes:") {
            return self.header(line, "Switch");
        } else if let Some(table) = self.tables.last_mut() {
            table.has_footer |= text.contains(" lids dumped");
        }
        Ok(())
    }

    fn header(&mut self, line: Line<'_>, before_guid: &str) -> Result<(), Error> {
        let damaged = || line.error("the line is cut off or damaged: expected a switch's GUID");
        let mut scanner = Scanner::new(line.text)
            .after(before_guid)
            .ok_or_else(damaged)?;
        let guid = scanner.hex().ok_or_else(damaged)?;
        let name = scanner
            .rest()
            .strip_prefix('(')
            .and_then(|rest| rest.rsplit_once(')'));
        let name = name.map(|(name, _)| name.trim_matches('\'').trim());

        // Where the topology has no GUID, the dump's came from ibsim or from us: names are safer.
        let by_name = name.and_then(|name| find(&self.switch_by_name, &name));
        let by_name = by_name.filter(|&switch| self.topology.node(switch).guid().is_none());
        let switch = by_name
            .or(find(&self.switch_by_guid, &guid))
            .ok_or_else(|| {
                let name = name.map_or(String::new(), |name| format!(" (\"{name}\")"));
                line.error(format!("the topology has no switch {guid:#018x}{name}"))
            })?;
        if let Some(first) = self.tables.iter().find(|table| table.switch == switch) {
            let (switch, first) = (self.topology.describe(switch), first.line);
            return Err(line.error(format!("{switch} has two tables (first on line {first})")));
        }
        self.tables.push(Table {
            switch,
            line: line.number,
            ports: Vec::new(),
            has_footer: false,
        });
        self.is_multicast = false;
        Ok(())
    }

    fn entry(&mut self, line: Line<'_>) -> Result<(), Error> {
        let damaged = || line.error("the line is cut off or damaged: expected a LID and a port");
        let mut scanner = Scanner::new(line.text);
        let lid: u16 = scanner.hex().ok_or_else(damaged)?;
        scanner.eat(":");
        let port = scanner
            .decimal()
            .or_else(|| scanner.eat("UNREACHABLE").then_some(NO_PORT));
        let (port, at) = (port.ok_or_else(damaged)?, usize::from(lid));

        let orphan = "an entry comes before any switch; is the start of the file missing?";
        let table = self.tables.last_mut().ok_or_else(|| line.error(orphan))?;
        if table.ports.len() <= at {
            table.ports.resize(at + 1, NO_PORT);
        } else if ![NO_PORT, port].contains(&table.ports[at]) {
            return Err(line.error(format!("LID {lid} has two ports in one table")));
        }
        table.ports[at] = port;
        if port != NO_PORT && !std::mem::replace(&mut self.is_routed_lid[at], true) {
            match label(scanner) {
                Some(label) => _ = self.labels.insert(lid, label),
                None => self
                    .switch_lids
                    .extend(scanner.after("Switch portguid").map(|_| lid)),
            }
        }
        Ok(())
    }

    /// `opensm.fdbs` and tables written by hand have no footers, so their lengths are compared.
    fn unfinished_table(&self) -> Option<&Table> {
        let is_unfinished = match &self.tables[..] {
            [.., before, last] if before.has_footer => !last.has_footer,
            [.., before, last] => !last.has_footer && last.ports.len() < before.ports.len(),
            [only] => !only.has_footer && self.topology.switches().len() > 1,
            [] => false,
        };
        self.tables.last().filter(|_| is_unfinished)
    }

    /// The host that each LID belongs to.
    ///
    /// Dumps and topologies often come from different runs, so this takes the best evidence that
    /// there is: a GUID and a name that agree, a name, the topology's LID, the one host that the
    /// tables deliver to, and last a GUID alone.
    fn owners(&self) -> BTreeMap<u16, Option<HostId>> {
        let topology = self.topology;
        let name_of = |host| topology.node(topology.host(host).adapter).name();
        let hosts = || topology.host_ids();
        let by_guid = index(hosts().map(|host| (topology.host_guid(host), host)));
        let by_name = index(hosts().map(|host| (name_of(host), host)));
        let by_lid = index(hosts().filter_map(|host| Some((topology.host(host).lid?, host))));
        let by_delivery = index(self.tables.iter().flat_map(|table| {
            let mut host_at = [None; 256];
            for host in topology.hosts_on(table.switch) {
                host_at[topology.host(host).port.index()] = Some(host);
            }
            let entries = table.ports.iter().zip(0..=u16::MAX);
            entries.filter_map(move |(&port, lid)| Some((lid, host_at[usize::from(port)]?)))
        }));

        let owner = |lid| match self.labels.get(&lid) {
            Some(Label { guid, name }) => find(&by_guid, guid)
                .filter(|&host| name_of(host) == name)
                .or(find(&by_name, &name.as_str()))
                .or(find(&by_delivery, &lid))
                .or(find(&by_guid, guid)),
            None if self.switch_lids.contains(&lid) => None,
            None => find(&by_lid, &lid).or(find(&by_delivery, &lid)),
        };
        let lids = self
            .labels
            .keys()
            .chain(by_lid.keys())
            .chain(by_delivery.keys());
        let is_routed = |lid: &&u16| self.is_routed_lid[usize::from(**lid)];
        lids.filter(is_routed)
            .map(|&lid| (lid, owner(lid)))
            .collect()
    }

    fn finish(self) -> Tables {
        let mut lids = Vec::new();
        let mut is_routed = vec![false; self.topology.hosts().len()];
        let (mut unknown_adapters, mut extra_lids) = (0, 0);
        for (lid, owner) in self.owners() {
            match owner {
                None => unknown_adapters += usize::from(self.labels.contains_key(&lid)),
                Some(host) if std::mem::replace(&mut is_routed[host.index()], true) => {
                    extra_lids += 1
                }
                Some(host) => lids.push((host, lid)),
            }
        }
        let without_table = self.topology.switches().len() - self.tables.len();
        let notes = [
            (
                without_table,
                "switches with no table in the file, which may be cut off",
            ),
            (
                is_routed.iter().filter(|routed| !**routed).count(),
                "hosts that no table names",
            ),
            (
                unknown_adapters,
                "adapters in the tables that the topology lacks",
            ),
            (
                extra_lids,
                "LIDs beyond each host's first, whose routes are not checked",
            ),
        ];
        let notes = notes.iter().filter(|(count, _)| *count > 0);
        Tables {
            notes: notes
                .map(|(count, what)| format!("{what}: {count}"))
                .collect(),
            tables: self.tables,
            lids,
        }
    }
}

/// Matches `Channel Adapter portguid 0x21: 'node1'`.
fn label(scanner: Scanner<'_>) -> Option<Label> {
    let mut scanner = scanner
        .after("Adapter portguid")
        .or(scanner.after("Router portguid"))?;
    let guid = scanner.hex()?;
    let name = scanner
        .after("'")
        .and_then(|name| name.rest().rsplit_once('\''));
    Some(Label {
        guid,
        name: name.map_or("", |(name, _)| name.trim()).to_owned(),
    })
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
