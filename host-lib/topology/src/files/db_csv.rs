//! ibdiagnet2's `db_csv`: tables between `START_NAME` and `END_NAME`, of which three are read.
//!
//! ```text
//! START_LINKS
//! NodeGuid1,PortNum1,NodeGuid2,PortNum2
//! 0x0000000000000010,3,0x0000000000000020,1
//! END_LINKS
//! ```

use std::collections::HashMap;

use pioneer_protocol::{LinkRate, PortId};

use super::error::Error;
use super::links::{damaged, width_of_mask};
use super::netlist::{Kind, Netlist};
use super::scan::{self, Scanner};
use super::text::{Line, Text};
use crate::{Address, End, NodeId, PortState, Role, Topology};

/// The first byte has the original speeds, and the next ones the extended and the vendor's.
const SPEEDS: [(u32, &str); 9] = [
    (0x1, "SDR"),
    (0x2, "DDR"),
    (0x4, "QDR"),
    (0x100, "FDR"),
    (0x200, "EDR"),
    (0x400, "HDR"),
    (0x800, "NDR"),
    (0x1_0000, "FDR10"),
    (0x100_0000, "XDR"),
];

type Nodes = HashMap<u64, NodeId>;

pub(super) fn recognises(line: &str) -> bool {
    matches!(
        marker(line),
        "START_RUN_INFO" | "START_NODES" | "START_PORTS" | "START_LINKS"
    )
}

pub(super) fn read(text: &Text) -> Result<Topology, Error> {
    let mut netlist = Netlist::new(text);
    let nodes = read_nodes(text, &mut netlist)?;
    let columns = ["NodeGuid1", "PortNum1", "NodeGuid2", "PortNum2"];
    for_each_row(text, "LINKS", columns, |line, [a, a_port, b, b_port]| {
        let ends = [end(&nodes, line, a, a_port)?, end(&nodes, line, b, b_port)?];
        netlist.connect(line.number, ends, None).map(drop)
    })?;
    read_ports(text, &nodes, &mut netlist)?;
    Ok(netlist.finish())
}

fn read_nodes(text: &Text, netlist: &mut Netlist<'_>) -> Result<Nodes, Error> {
    let mut nodes = Nodes::new();
    let columns = [
        "NodeDesc",
        "NodeType",
        "NodeGUID",
        "SystemImageGUID?",
        "DeviceID?",
    ];
    for_each_row(
        text,
        "NODES",
        columns,
        |line, [name, kind, guid, system, device]| {
            let kind = match kind {
                "1" => Kind::Adapter,
                "2" => Kind::Switch,
                "3" => Kind::Router,
                _ => {
                    return Err(
                        line.error(format!("\"{kind}\" is no NodeType: expected 1, 2 or 3"))
                    );
                }
            };
            let guid = scan::guid(guid).ok_or_else(|| damaged(line))?;
            let node = netlist.add(line.number, kind, name)?;
            if nodes.insert(guid, node).is_some() {
                return Err(line.error(format!("{guid:#018x} is described twice")));
            }
            netlist.builder.set_guid(node, guid);
            netlist.set_system_guid(node, scan::guid(system));
            if kind == Kind::Adapter && number(device) == Some(super::AGGREGATION_DEVICE) {
                netlist.builder.set_role(node, Role::AggregationNode);
            }
            Ok(())
        },
    )?;
    Ok(nodes)
}

fn read_ports(text: &Text, nodes: &Nodes, netlist: &mut Netlist<'_>) -> Result<(), Error> {
    let columns = [
        "NodeGuid",
        "PortNum",
        "PortGuid",
        "LID",
        "LMC?",
        "LinkWidthActv",
        "LinkSpeedActv",
        "PortState",
    ];
    for_each_row(
        text,
        "PORTS",
        columns,
        |line, [node, port, guid, lid, lmc, width, speed, state]| {
            let end = end(nodes, line, node, port)?;
            let is_cabled = netlist.builder.is_cabled(end);
            // Port 0 is a switch's own, and the others have no address.
            if end.switch().map_or(is_cabled, |_| end.port == PortId(0)) {
                let (guid, lid, lmc) = (scan::guid(guid), number(lid), number(lmc));
                netlist.set_address(end, Address { guid, lid, lmc });
            }
            match state {
                _ if end.port == PortId(0) => {}
                "1" if is_cabled => netlist.builder.set_state(end, PortState::Down),
                "2" => netlist.builder.set_state(end, PortState::Init),
                "3" => netlist.builder.set_state(end, PortState::Armed),
                _ => {}
            }
            let speed = SPEEDS
                .iter()
                .find(|&&(code, _)| Some(code) == number(speed));
            let rate = || LinkRate::new(speed?.1, width_of_mask(number(width)?)?).ok();
            if let Some(rate) = rate() {
                netlist.builder.report_rate(end, rate);
            }
            Ok(())
        },
    )
}

fn end(nodes: &Nodes, line: Line<'_>, guid: &str, port: &str) -> Result<End, Error> {
    let (guid, port) = scan::guid(guid)
        .zip(number(port))
        .ok_or_else(|| damaged(line))?;
    let unknown = || line.error(format!("the table NODES has no node {guid:#018x}"));
    Ok(End::new(
        *nodes.get(&guid).ok_or_else(unknown)?,
        PortId(port),
    ))
}

fn number<T: TryFrom<u64>>(field: &str) -> Option<T> {
    let mut scanner = Scanner::new(field);
    let value = if scanner.eat("0x") {
        scanner.hex()
    } else {
        scanner.decimal()
    };
    value.filter(|_| scanner.rest().is_empty())
}

/// A spreadsheet pads every line with commas.
fn marker(line: &str) -> &str {
    line.trim_end_matches([',', ';']).trim_matches('"')
}

/// Visits these columns of each row of a table. One whose name ends in `?` may be absent.
fn for_each_row<'a, const N: usize>(
    text: &'a Text,
    table: &str,
    columns: [&str; N],
    mut visit: impl FnMut(Line<'a>, [&'a str; N]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (start, end) = (format!("START_{table}"), format!("END_{table}"));
    let lines = text
        .lines()
        .skip_while(|line| marker(line.text) != start)
        .skip(1);
    let mut lines =
        lines.filter(|line| !line.text.starts_with('#') && !marker(line.text).is_empty());
    let absent = || text.error(format!("the file has no table {table}; is it cut off?"));
    let mut last = lines.next().ok_or_else(absent)?;
    let mut places = [None; N];
    for (place, name) in places.iter_mut().zip(columns) {
        let is_it = |title: &str| {
            title
                .trim_matches([' ', '"'])
                .eq_ignore_ascii_case(name.trim_end_matches('?'))
        };
        *place = last.text.split(',').position(is_it);
        if place.is_none() && !name.ends_with('?') {
            return Err(last.error(format!(
                "expected the column {name}, among others with commas between"
            )));
        }
    }
    let mut fields = Vec::new();
    for line in lines {
        if marker(line.text) == end {
            return Ok(());
        }
        split(line.text, &mut fields);
        if places.iter().flatten().any(|&place| place >= fields.len()) {
            return Err(damaged(line));
        }
        visit(
            line,
            places.map(|place| place.map_or("", |place| fields[place])),
        )?;
        last = line;
    }
    Err(last.error(format!(
        "the table {table} has no end; is the file cut off?"
    )))
}

/// A description is quoted but not escaped, so only a quote before a comma closes it.
fn split<'a>(mut rest: &'a str, fields: &mut Vec<&'a str>) {
    fields.clear();
    while !rest.is_empty() {
        let (field, after) = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => quoted
                .split_once("\",")
                .unwrap_or((quoted.trim_end_matches('"'), "")),
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        fields.push(field.trim());
        rest = after;
    }
}
