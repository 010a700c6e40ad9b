//! The lines of a dump of forwarding tables, before they are matched to a topology.
//!
//! ```text
//! Unicast lids [0-2] of switch Lid 1 guid 0x0000000000000010 ('leaf'):
//! 0x0002 003 # Channel Adapter portguid 0x0000000000000021: 'node1'
//! 2 lids dumped
//! ```

use std::collections::{BTreeMap, HashMap};

use super::Switches;
use crate::files::error::Error;
use crate::files::netlist::{MAX_NAME_BYTES, limit_nodes};
use crate::files::scan::Scanner;
use crate::files::text::Line;

pub(super) const NO_PORT: u8 = 255;
/// A table takes a byte for every LID up to its highest, however few it names.
const MAX_ENTRIES: usize = 1 << 30;

pub(super) struct Table {
    pub(super) guid: u64,
    pub(super) name: Option<String>,
    /// That of its switch. A switch that has died has none.
    pub(super) plane: Option<usize>,
    /// Whether it was matched by its name alone, which a dead switch may share with a live one.
    is_guess: bool,
    /// Indexed by LID.
    pub(super) ports: Vec<u8>,
    has_footer: bool,
}

/// What a dump says of a LID, beside the port that leads there.
pub(super) struct Label {
    pub(super) is_switch: bool,
    pub(super) guid: u64,
    pub(super) name: String,
}

/// The LIDs of one plane.
pub(super) struct Subnet {
    pub(super) labels: BTreeMap<u16, Label>,
    /// Indexed by LID: whether a table has a port for it. Only the first one's label is read.
    pub(super) is_routed: Vec<bool>,
}

pub(super) struct Dump<'a> {
    switches: &'a Switches<'a>,
    pub(super) tables: Vec<Table>,
    /// For each plane, from the tables that are certain and from those that are guesses.
    subnets: Vec<[Subnet; 2]>,
    /// The line on which each GUID's table starts.
    first_lines: HashMap<u64, usize>,
    entries: usize,
    is_multicast: bool,
}

impl<'a> Dump<'a> {
    pub(super) fn new(switches: &'a Switches<'a>) -> Self {
        let subnet = || Subnet {
            labels: BTreeMap::new(),
            is_routed: vec![false; 1 << 16],
        };
        Self {
            switches,
            tables: Vec::new(),
            subnets: (0..switches.planes.count())
                .map(|_| [subnet(), subnet()])
                .collect(),
            first_lines: HashMap::new(),
            entries: 0,
            is_multicast: false,
        }
    }

    pub(super) fn take(&mut self, line: Line<'_>) -> Result<(), Error> {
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
        let mut table = Table {
            guid,
            name: name.map(|(name, _)| bounded(name.trim_matches('\'').trim())),
            plane: None,
            is_guess: false,
            ports: Vec::new(),
            has_footer: false,
        };
        if let Some(first) = self.first_lines.insert(guid, line.number) {
            let switch = self.switches.describe(&table);
            return Err(line.error(format!("{switch} has two tables (first on line {first})")));
        }
        let certain = self.switches.certain(&table);
        let switch = certain.or(self.switches.namesake(&table));
        table.plane = switch.map(|switch| self.switches.planes.of(switch));
        table.is_guess = certain.is_none();
        self.tables.push(table);
        self.is_multicast = false;
        limit_nodes(self.tables.len(), line)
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
            self.entries += at + 1 - table.ports.len();
            if self.entries > MAX_ENTRIES {
                return Err(line.error(format!(
                    "the tables are over the limit of {MAX_ENTRIES} entries"
                )));
            }
            table.ports.resize(at + 1, NO_PORT);
        } else if ![NO_PORT, port].contains(&table.ports[at]) {
            return Err(line.error(format!("LID {lid} has two ports in one table")));
        }
        table.ports[at] = port;
        let Some(plane) = table.plane else {
            return Ok(());
        };
        let subnet = &mut self.subnets[plane][usize::from(table.is_guess)];
        if port != NO_PORT && !std::mem::replace(&mut subnet.is_routed[at], true) {
            subnet
                .labels
                .extend(label(scanner).map(|label| (lid, label)));
        }
        Ok(())
    }

    /// The tables, and the LIDs of each plane.
    pub(super) fn finish(self) -> (Vec<Table>, Vec<Subnet>) {
        let best = |[certain, guessed]: [Subnet; 2]| match certain.is_routed.contains(&true) {
            true => certain,
            false => guessed,
        };
        (self.tables, self.subnets.into_iter().map(best).collect())
    }

    /// `opensm.fdbs` and tables written by hand have no footers, so their lengths are compared.
    pub(super) fn unfinished_table(&self) -> Option<&Table> {
        let is_unfinished = match &self.tables[..] {
            [.., before, last] if before.has_footer => !last.has_footer,
            [.., before, last] => {
                !last.has_footer
                    && (last.plane == before.plane || self.subnets.len() == 1)
                    && last.ports.len() < before.ports.len()
            }
            [only] => !only.has_footer && self.switches.topology.switches().len() > 1,
            [] => false,
        };
        self.tables.last().filter(|_| is_unfinished)
    }
}

/// Matches `Channel Adapter portguid 0x21: 'node1'`.
fn label(mut scanner: Scanner<'_>) -> Option<Label> {
    let kind = scanner.until(" portguid")?;
    let is_switch = kind.ends_with("Switch");
    let guid = scanner.hex()?;
    let name = scanner
        .after("'")
        .and_then(|name| name.rest().rsplit_once('\''));
    let is_known = is_switch || kind.ends_with("Adapter") || kind.ends_with("Router");
    is_known.then(|| Label {
        is_switch,
        guid,
        name: bounded(name.map_or("", |(name, _)| name.trim())),
    })
}

/// No node has a longer name, and a dump may be far larger than memory.
fn bounded(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES + 1)].to_owned()
}
