//! ibdiagnet2's `net_dump`: a table of ports for each switch.
//!
//! ```text
//! "leaf", Mellanox, 0x10, LID 1
//!   #     : IB# : Sta : PhysSta : LWA : LSA : Neighbor Guid : N# : NLID : Neighbor Description
//!   1/2/1 : 3   : ACT : LINK UP : 4x  : 100 : 0x20          : 1  : 2    : "node1"
//! ```
//!
//! `#` and `N#` are the labels on a switch's panel, and `IB#` is the port's number.

use std::collections::HashMap;

use pioneer_protocol::LinkRate;

use super::error::Error;
use super::ibdm::speed_name;
use super::links::{Link, LinkEnd, Links, Listed, MAX_ADAPTER_PORTS, damaged};
use super::netlist::{Kind, limit_nodes};
use super::scan::{self, Scanner};
use super::text::{Line, Text};
use crate::{PortState, Topology};

const USUAL_HEADING: &str =
    "# : IB# : Sta : PhysSta : MTU : LWA : LSA : FEC mode : Retran : Neighbor Guid : N# : NLID";
const COLUMNS: [&str; 7] = ["IB#", "Sta", "LWA", "LSA", "Neighbor Guid", "N#", "NLID"];

/// Where each of [`COLUMNS`] is.
type Columns = [usize; COLUMNS.len()];

pub(super) fn recognises(line: &str) -> bool {
    switch(line).is_some()
}

pub(super) fn read(text: &Text) -> Result<Topology, Error> {
    let mut columns = heading(USUAL_HEADING).unwrap_or_default();
    let (mut links, mut far_labels) = (Links::default(), Vec::new());
    let (mut switches, mut port_numbers) = (HashMap::new(), HashMap::new());
    let mut current = None;
    for line in text.lines() {
        if let Some(next) = switch(line.text) {
            if let Some(first) = switches.insert(next.node_guid, line.number) {
                return Err(line.error(format!(
                    "\"{}\" is described twice (first on line {first}); does the file hold two dumps?",
                    next.name
                )));
            }
            limit_nodes(switches.len(), line)?;
            current = Some(next);
        } else if line.text.starts_with('#') {
            columns = heading(line.text).unwrap_or(columns);
        } else if let Some(label) = row_label(line.text) {
            let orphan = "a port comes before any switch; is the start of the file missing?";
            let near = current.ok_or_else(|| line.error(orphan))?;
            let (link, far_label) = row(line, near, columns).ok_or_else(|| damaged(line))?;
            port_numbers.insert((near.node_guid, label), link.near.port);
            links.push(link)?;
            far_labels.push(far_label);
        }
    }

    let mut cabled = HashMap::new();
    for (link, label) in links.0.iter_mut().zip(far_labels) {
        let Some(far) = &mut link.far else { continue };
        let port = if switches.contains_key(&far.node_guid) {
            far.kind = Kind::Switch;
            port_numbers.get(&(far.node_guid, label)).copied()
        } else {
            // A switch that has no table shows itself by its ports' labels, or by one LID for two.
            let lid = far.address.lids().map(|lids| *lids.start());
            let is_switch =
                lid.is_some() && *cabled.entry((far.node_guid, lid)).or_insert(label) != label;
            label
                .parse()
                .ok()
                .filter(|&port| port <= MAX_ADAPTER_PORTS && !is_switch)
        };
        far.port = port.ok_or_else(|| {
            link.line.error(format!(
                "this link leads to port {label} of \"{}\", which the file never describes; is it cut off?",
                far.name
            ))
        })?;
    }
    links.build(text, Listed::BothOrSwitches)
}

/// Matches `"leaf", Mellanox, 0x10, LID 1`.
fn switch(line: &str) -> Option<LinkEnd<'_>> {
    let (name, rest) = line.strip_prefix('"')?.rsplit_once('"')?;
    let mut fields = rest.strip_prefix(',')?.rsplit(',');
    let mut lid = Scanner::new(fields.next()?);
    let lid = lid.eat("LID").then(|| lid.decimal())??;
    Some(LinkEnd {
        node_guid: Some(scan::guid(fields.next()?)?),
        ..LinkEnd::new(Kind::Switch, name.trim(), 0, None, lid)
    })
}

fn heading(line: &str) -> Option<Columns> {
    let mut columns = Columns::default();
    for (column, name) in columns.iter_mut().zip(COLUMNS) {
        *column = line.split(':').position(|title| title.trim() == name)?;
    }
    Some(columns)
}

/// The first field of a port's row, which a number and then a word follow.
fn row_label(line: &str) -> Option<&str> {
    let (label, rest) = line.split_once(':')?;
    let mut rest = Scanner::new(rest);
    let is_row = rest.decimal::<u64>().is_some()
        && rest.eat(":")
        && !rest.rest().starts_with(|c: char| c.is_ascii_digit());
    Some(label.trim()).filter(|label| is_row && !label.contains(' '))
}

/// A port's link, and the label of its far port.
fn row<'a>(line: Line<'a>, switch: LinkEnd<'a>, columns: Columns) -> Option<(Link<'a>, &'a str)> {
    let (fields, name) = line.text.split_once('"').unwrap_or((line.text, ""));
    let [port, state, width, speed, guid, label, lid] =
        columns.map(|column| fields.split(':').nth(column).map(str::trim));
    let state = PortState::from_word(state?)?;
    let far = match guid.and_then(scan::guid) {
        Some(guid) => Some(LinkEnd {
            node_guid: Some(guid),
            ..LinkEnd::new(
                Kind::Adapter,
                name.rsplit_once('"')?.0.trim(),
                0,
                None,
                lid?.parse().ok()?,
            )
        }),
        None if state == PortState::Down || lid.is_some() => None,
        None => return None,
    };
    let rate = || LinkRate::new(speed_name(speed?), Scanner::new(width?).decimal()?).ok();
    let link = Link {
        line,
        near: LinkEnd {
            port: port?.parse().ok()?,
            ..switch
        },
        far,
        rate: rate(),
        state,
    };
    Some((link, label.unwrap_or_default()))
}
