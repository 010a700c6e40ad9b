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
use super::netlist::{Kind, Netlist};
use super::scan::{self, Scanner};
use super::text::{Line, Text};
use crate::{End, Topology};

/// A node's header line, and the lines of its ports.
struct Record<'a> {
    line: Line<'a>,
    kind: Kind,
    port_count: u8,
    /// What other records call it.
    id: &'a str,
    name: &'a str,
    lid: Option<u16>,
    preamble: Preamble,
    ports: Vec<PortLine<'a>>,
}

/// The `key=value` lines above a header.
#[derive(Default)]
struct Preamble {
    guid: Option<u64>,
    system_guid: Option<u64>,
}

struct PortLine<'a> {
    line: Line<'a>,
    near: LinkEnd,
    far_id: &'a str,
    far: LinkEnd,
    rate: Option<LinkRate>,
    /// The rate from ibsim's `w=` and `s=`.
    simulated_rate: Option<LinkRate>,
}

#[derive(Clone, Copy)]
struct LinkEnd {
    port: u8,
    guid: Option<u64>,
    lid: Option<u16>,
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
        let guid_in_id = record.id.get(2..).filter(|digits| digits.len() == 16);
        if let Some(guid) = guid_in_id.and_then(scan::guid).or(record.preamble.guid) {
            netlist.set_guid(node, guid);
        }
        if record.kind == Kind::Switch {
            netlist.set_address(End::new(node, PortId(0)), None, record.lid);
            if let Some(system) = record.preamble.system_guid.filter(|&guid| guid != 0) {
                netlist.set_chassis(node, &format!("{system:#018x}"));
            }
        }
    }

    // Once one link of an ibsim net has a rate, the rest must have ibsim's default to compare with.
    let all_ports = || records.iter().flat_map(|record| &record.ports);
    let has_simulated_rates = all_ports().any(|port| port.simulated_rate.is_some());
    let default_rate = LinkRate::new("SDR", 4).ok().filter(|_| has_simulated_rates);
    let mut cables = Vec::new();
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
                if record.kind == Kind::Adapter {
                    netlist.set_address(end, link_end.guid, link_end.lid);
                }
                Ok::<_, Error>(end)
            };
            let ends = [end(nodes[record.id], port.near)?, end(*far, port.far)?];
            netlist.connect(port.line.number, ends, port.rate.or(port.simulated_rate))?;
            cables.push((port.line.number, ends));
        }
    }
    for (line, ends) in cables {
        netlist.connect(line, ends, default_rate)?;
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
    let mut preamble = Preamble::default();
    for line in text.lines() {
        if let Some((kind, scanner)) = header_start(line.text) {
            let record = header(line, kind, scanner, mem::take(&mut preamble));
            records.push(record.ok_or_else(|| damaged(line, "Switch 36 \"name\""))?);
        } else if is_port_line(line.text) {
            let port = port_line(line).ok_or_else(|| damaged(line, "[1] \"name\"[2]"))?;
            let orphan = "a port comes before any node; is the start of the file missing?";
            records
                .last_mut()
                .ok_or_else(|| line.error(orphan))?
                .ports
                .push(port);
        } else if let Some((key, value)) = line.text.split_once('=') {
            let guid = Scanner::new(value).hex();
            match key.trim() {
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
    } else {
        ["Ca", "Hca", "Rt"]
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
    let lid = scanner.after("lid ").and_then(|mut rest| rest.decimal());
    Some(Record {
        line,
        kind,
        port_count,
        id,
        name,
        lid,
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
        guid,
        lid: None,
    })
}

fn port_line(line: Line<'_>) -> Option<PortLine<'_>> {
    let mut scanner = Scanner::new(line.text);
    let mut near = link_end(&mut scanner)?;
    let far_id = scanner.enclosed("\"", "\"")?;
    let mut far = link_end(&mut scanner)?;
    let options = scanner.until("#").unwrap_or(scanner.rest());
    if scanner.eat("lid") {
        near.lid = scanner.decimal();
        if scanner.eat("lmc") {
            scanner.decimal::<u8>();
        }
    }
    if scanner.rest().starts_with('"') {
        description(&mut scanner)?;
    }
    if scanner.eat("lid") {
        far.lid = scanner.decimal();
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
        simulated_rate: simulated_rate(options),
    })
}

fn simulated_rate(options: &str) -> Option<LinkRate> {
    let option = |key| Scanner::new(options).after(key)?.decimal::<u8>();
    let speed = match (option("s="), option("w=")) {
        (None, None) => return None,
        (Some(4..), _) => "QDR",
        (Some(2..), _) => "DDR",
        _ => "SDR",
    };
    LinkRate::new(speed, option("w=").unwrap_or(4)).ok()
}
