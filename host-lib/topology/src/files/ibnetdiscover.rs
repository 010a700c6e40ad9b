//! The output of `ibnetdiscover`, plain or grouped, and the ibsim nets that share its grammar.
//!
//! ```text
//! sysimgguid=0x10
//! Switch  8 "S-0000000000000010"        # "leaf" base port 0 lid 1 lmc 0
//! [3]     "H-0000000000000020"[1](21)   # "node1" lid 2 4xEDR
//! ```
//!
//! Any other line is taken for a terminal's noise. That is safe because a dump tells of each cable
//! twice: if noise hides a line, the other end supplies it or the mismatch is reported.

use std::collections::{HashMap, HashSet};
use std::mem;

use pioneer_protocol::{LinkRate, PortId};

use super::error::Error;
use super::links::width_of_mask;
use super::netlist::{Kind, Netlist, limit_nodes, limit_ports};
use super::scan::{self, Scanner};
use super::text::{Line, Text};
use crate::{Address, End, PortState, Role, Topology};

/// A node's header line, and the lines of its ports.
struct Record<'a> {
    line: Line<'a>,
    kind: Kind,
    port_count: u8,
    /// What other records call it.
    id: &'a str,
    name: &'a str,
    address: Address,
    preamble: Preamble,
    ports: Vec<PortLine<'a>>,
}

/// The `key=value` lines above a header.
#[derive(Default)]
struct Preamble {
    guid: Option<u64>,
    system_guid: Option<u64>,
    device: Option<u16>,
}

struct PortLine<'a> {
    line: Line<'a>,
    near: LinkEnd,
    far_id: &'a str,
    far: LinkEnd,
    rate: Option<LinkRate>,
    enabled: Enabled,
}

/// ibsim's `w=` and `s=`: bit masks of the widths and the speeds that a port may use.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Enabled {
    widths: Option<u8>,
    speeds: Option<u8>,
}

#[derive(Clone, Copy)]
struct LinkEnd {
    port: u8,
    address: Address,
}

pub(super) fn recognises(line: &str) -> bool {
    header_start(line).is_some()
}

pub(super) fn read(text: &Text) -> Result<Topology, Error> {
    let records = parse(text)?;
    let mut netlist = Netlist::new(text);
    let mut nodes = HashMap::new();
    for record in &records {
        let node = netlist.add(record.line.number, record.kind, record.name)?;
        if let Some((_, first)) = nodes.insert(record.id, (node, record)) {
            return Err(record.line.error(format!(
                "\"{}\" is described twice (first on line {}); does the file hold two dumps?",
                record.id, first.line.number
            )));
        }
        let guid_in_id = record
            .id
            .char_indices()
            .nth(2)
            .map(|(at, _)| &record.id[at..]);
        let guid_in_id = guid_in_id.filter(|digits| digits.len() == 16);
        if let Some(guid) = guid_in_id.and_then(scan::guid).or(record.preamble.guid) {
            netlist.builder.set_guid(node, guid);
        }
        netlist.set_system_guid(node, record.preamble.system_guid);
        if record.kind == Kind::Switch {
            netlist.set_address(End::new(node, PortId(0)), record.address);
        } else if record.preamble.device == Some(super::AGGREGATION_DEVICE) {
            netlist.builder.set_role(node, Role::AggregationNode);
        }
    }

    let (mut cables, mut enabled) = (Vec::new(), HashMap::new());
    for record in &records {
        for port in &record.ports {
            let far = nodes.get(port.far_id).ok_or_else(|| {
                port.line.error(format!(
                    "port {} of \"{}\" leads to \"{}\", which the file never describes; is it cut off?",
                    port.near.port, record.name, port.far_id
                ))
            })?;
            let mut end = |(node, record): (_, &Record<'_>), link_end: LinkEnd| {
                record
                    .check_port(link_end.port)
                    .map_err(|cause| port.line.error(cause))?;
                let end = End::new(node, PortId(link_end.port));
                if record.kind != Kind::Switch {
                    netlist.set_address(end, link_end.address);
                }
                Ok::<_, Error>(end)
            };
            let ends = [end(nodes[record.id], port.near)?, end(*far, port.far)?];
            netlist.report(port.line.number, ends, port.rate, PortState::Active)?;
            if port.rate.is_none() {
                cables.push(ends);
                enabled.extend(
                    (port.enabled != Enabled::default()).then_some((ends[0], port.enabled)),
                );
            }
        }
    }
    // Once one link of an ibsim net has a rate, the rest must have ibsim's default to compare with.
    for ends in cables.into_iter().filter(|_| !enabled.is_empty()) {
        let [near, far] = ends.map(|end| enabled.get(&end).copied().unwrap_or_default());
        if let Some(rate) = near.rate_with(far) {
            netlist.builder.report_rate(ends[0], rate);
        }
    }
    check_last_record(&records)?;
    Ok(netlist.finish())
}

/// A file that ends inside its last record still describes every node that it mentions.
fn check_last_record(records: &[Record<'_>]) -> Result<(), Error> {
    let Some(last) = records.last() else {
        return Ok(());
    };
    let listed: HashSet<u8> = last.ports.iter().map(|port| port.near.port).collect();
    let mut mentions = records.iter().flat_map(|record| &record.ports);
    let cause =
        match mentions.find(|port| port.far_id == last.id && !listed.contains(&port.far.port)) {
            Some(port) => format!(
                "port {} of \"{}\", cabled on line {}, is missing",
                port.far.port, last.name, port.line.number
            ),
            None if records.len() == 1 && listed.is_empty() => {
                format!("\"{}\" has no cables", last.name)
            }
            None => return Ok(()),
        };
    let end = last.ports.last().map_or(last.line, |port| port.line);
    Err(end.error(format!("{cause}; is the file cut off?")))
}

impl Record<'_> {
    fn check_port(&self, port: u8) -> Result<(), String> {
        if (1..=self.port_count).contains(&port) {
            return Ok(());
        }
        Err(format!(
            "\"{}\" has ports 1 to {}, and no port {port}",
            self.name, self.port_count
        ))
    }
}

fn parse(text: &Text) -> Result<Vec<Record<'_>>, Error> {
    let mut records: Vec<Record<'_>> = Vec::new();
    let (mut preamble, mut ports) = (Preamble::default(), 0);
    for line in text.lines() {
        if let Some((kind, scanner)) = header_start(line.text) {
            let record = header(line, kind, scanner, mem::take(&mut preamble));
            records.push(record.ok_or_else(|| damaged(line, "Switch 36 \"name\""))?);
            limit_nodes(records.len(), line)?;
        } else if is_port_line(line.text) {
            let port = port_line(line).ok_or_else(|| damaged(line, "[1] \"name\"[2]"))?;
            ports += 1;
            limit_ports(ports, line)?;
            let orphan = "a port comes before any node; is the start of the file missing?";
            records
                .last_mut()
                .ok_or_else(|| line.error(orphan))?
                .ports
                .push(port);
        } else if let Some((key, value)) = line.text.split_once('=') {
            let guid = Scanner::new(value).hex();
            match key.trim() {
                "devid" => preamble.device = Scanner::new(value).hex(),
                "sysimgguid" => preamble.system_guid = guid,
                "switchguid" | "caguid" | "hcaguid" | "rtguid" => preamble.guid = guid,
                _ => {}
            }
        }
    }
    Ok(records)
}

fn damaged(line: Line<'_>, example: &str) -> Error {
    line.error(format!(
        "the line is cut off or damaged: expected the form {example}, with numbers up to 255"
    ))
}

/// Matches `Switch 36 "`, and returns what follows the keyword.
fn header_start(line: &str) -> Option<(Kind, Scanner<'_>)> {
    let mut scanner = Scanner::new(line);
    let kind = if scanner.eat("Switch") {
        Kind::Switch
    } else if scanner.eat("Rt") {
        Kind::Router
    } else {
        ["Ca", "Hca"]
            .iter()
            .any(|word| scanner.eat(word))
            .then_some(Kind::Adapter)?
    };
    let mut ahead = scanner;
    (ahead.decimal::<u64>().is_some() && ahead.eat("\"")).then_some((kind, scanner))
}

fn header<'a>(
    line: Line<'a>,
    kind: Kind,
    mut scanner: Scanner<'a>,
    preamble: Preamble,
) -> Option<Record<'a>> {
    let port_count = scanner.decimal()?;
    let id = scanner.enclosed("\"", "\"")?;
    let mut name = id;
    if scanner.eat("#") && scanner.rest().starts_with('"') {
        name = Some(description(&mut scanner)?)
            .filter(|name| !name.is_empty())
            .unwrap_or(id);
    }
    let address = Address {
        guid: None,
        lid: scanner.after("lid ").and_then(|mut rest| rest.decimal()),
        lmc: scanner.after("lmc ").and_then(|mut rest| rest.decimal()),
    };
    Some(Record {
        line,
        kind,
        port_count,
        id,
        name,
        address,
        preamble,
        ports: Vec::new(),
    })
}

/// A node's description is not escaped, so its closing quote is told by what follows.
fn description<'a>(scanner: &mut Scanner<'a>) -> Option<&'a str> {
    let inside = scanner.rest().strip_prefix('"')?;
    let closes = |at: &usize| {
        let next = inside[at + 1..].split_whitespace().next();
        matches!(next, None | Some("lid" | "base" | "enhanced"))
    };
    let mut quotes = inside.match_indices('"').map(|(at, _)| at);
    let end = quotes.find(closes).or(inside.find('"'))?;
    *scanner = Scanner::new(&inside[end + 1..]);
    Some(inside[..end].trim())
}

/// A shell's `[1]+ Done`, or a port with nothing on it, does not count.
fn is_port_line(line: &str) -> bool {
    let mut scanner = Scanner::new(line);
    port_number(&mut scanner).is_some() && {
        scanner.enclosed("(", ")");
        let rest = super::text::uncommented(scanner.rest());
        rest.starts_with(['"', '(', '[']) || rest.ends_with(']')
    }
}

fn port_number(scanner: &mut Scanner<'_>) -> Option<u64> {
    scanner.enclosed("[", "]")?.trim().parse().ok()
}

/// Matches `[3]`, then perhaps a chassis's `[ext 5]` and the port's `(GUID)`.
fn link_end(scanner: &mut Scanner<'_>) -> Option<LinkEnd> {
    let port = port_number(scanner)?.try_into().ok()?;
    scanner.enclosed("[ext", "]");
    let guid = scanner.enclosed("(", ")").and_then(scan::guid);
    Some(LinkEnd {
        port,
        address: Address {
            guid,
            ..Address::default()
        },
    })
}

fn port_line(line: Line<'_>) -> Option<PortLine<'_>> {
    let mut scanner = Scanner::new(line.text);
    let mut near = link_end(&mut scanner)?;
    let far_id = scanner.enclosed("\"", "\"")?;
    let mut far = link_end(&mut scanner)?;
    let options = scanner.until("#").unwrap_or(scanner.rest());
    if scanner.eat("lid") {
        near.address.lid = scanner.decimal();
        if scanner.eat("lmc") {
            near.address.lmc = scanner.decimal();
        }
    }
    if scanner.rest().starts_with('"') {
        description(&mut scanner)?;
    }
    if scanner.eat("lid") {
        far.address.lid = scanner.decimal();
    }
    let mut words = scanner.rest().split_whitespace();
    let rate = words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains(['x', 'X']));
    let rate = rate.and_then(|word| word.parse().ok());
    Some(PortLine {
        line,
        near,
        far_id,
        far,
        rate,
        enabled: Enabled::parse(options),
    })
}

impl Enabled {
    fn parse(options: &str) -> Self {
        let option = |key| Scanner::new(options).after(key)?.decimal();
        Self {
            widths: option("w="),
            speeds: option("s="),
        }
    }

    /// The best that both ends allow. If they allow nothing in common, this end's own best.
    fn rate_with(self, far: Self) -> Option<LinkRate> {
        let common = |near: Option<u8>, far: Option<u8>| {
            let both = near.zip(far).map(|(near, far)| near & far);
            both.filter(|&mask| mask != 0).or(near).or(far)
        };
        let speed = match common(self.speeds, far.speeds) {
            Some(4..) => "QDR",
            Some(2..) => "DDR",
            _ => "SDR",
        };
        let width = common(self.widths, far.widths).map_or(Some(4), width_of_mask)?;
        LinkRate::new(speed, width).ok()
    }
}
