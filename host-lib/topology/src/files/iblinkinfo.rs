//! The output of `iblinkinfo`: by node, or with `-l` a whole link on each line.
//!
//! ```text
//! Switch: 0x0000000000000010 leaf:
//!     1    3[  ] ==( 4X  25.78125 Gbps Active/  LinkUp)==>   2    1[  ] "node1" ( )
//! CA: node1:
//!     0x0000000000000021  2  1[  ] ==( 4X  25.78125 Gbps Active/  LinkUp)==>  1  3[  ] "leaf" ( )
//!
//! 0x0000000000000010 "leaf"  1  3[  ] ==( 4X ...)==>  0x0000000000000021  2  1[  ] "node1" ( )
//! ```

use std::collections::HashMap;

use pioneer_protocol::LinkRate;

use super::error::Error;
use super::links::{Link, LinkEnd, Links, Listed, MAX_ADAPTER_PORTS, damaged, missing_end};
use super::netlist::Kind;
use super::scan::Scanner;
use super::text::{Line, Text};
use crate::{PortState, Topology};

/// The whole gigabits of each speed's signalling rate.
const SPEEDS: [(u8, &str); 8] = [
    (2, "SDR"),
    (5, "DDR"),
    (10, "QDR"),
    (14, "FDR"),
    (25, "EDR"),
    (53, "HDR"),
    (106, "NDR"),
    (212, "XDR"),
];

/// The line above a node's ports.
#[derive(Clone, Copy)]
struct Heading<'a> {
    kind: Kind,
    name: &'a str,
    guid: Option<u64>,
}

pub(super) fn recognises(line: &str) -> bool {
    !line.starts_with('#')
        && line
            .split_once("==(")
            .is_some_and(|(near, _)| near.trim_end().ends_with(']'))
}

pub(super) fn read(text: &Text) -> Result<Topology, Error> {
    let (mut links, mut heading) = (Links::default(), None);
    for line in text.lines() {
        if recognises(line.text) {
            if heading.is_none() && !line.text.starts_with("0x") {
                return Err(
                    line.error("a port comes before any node; is the start of the file missing?")
                );
            }
            links.push(link(line, heading).ok_or_else(|| damaged(line))?)?;
        } else if let Some(next) = Heading::parse(line.text) {
            heading = Some(next);
        }
    }
    if heading.is_some() {
        find_far_ends(&mut links)?;
    } else {
        find_switches(&mut links);
    }
    links.build(text, Listed::BothOrSwitches)
}

impl<'a> Heading<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut scanner = Scanner::new(line.strip_suffix(':')?);
        let (kind, guid) = if scanner.eat("Switch") {
            scanner.eat(":");
            (
                Kind::Switch,
                Some(scanner.eat("0x").then(|| scanner.hex())??),
            )
        } else if scanner.eat("CA:") {
            (Kind::Adapter, None)
        } else {
            (scanner.eat("Router:").then_some(Kind::Router)?, None)
        };
        let name = scanner.rest();
        Some(Self { kind, name, guid })
    }
}

fn link<'a>(line: Line<'a>, heading: Option<Heading<'a>>) -> Option<Link<'a>> {
    let (near, rest) = line.text.split_once("==(")?;
    let (status, far) = rest.split_once("==>")?;
    let mut near = Scanner::new(near);
    let guid = optional_guid(&mut near).or(heading.and_then(|heading| heading.guid));
    let name = match near.rest().strip_prefix('"') {
        Some(quoted) => {
            let (name, rest) = quoted.rsplit_once('"')?;
            near = Scanner::new(rest);
            name.trim()
        }
        None => heading?.name,
    };
    let kind = heading.map_or(Kind::Adapter, |heading| heading.kind);
    let near = link_end(&mut near, kind, name, Some(guid?))?;

    let mut scanner = Scanner::new(far);
    let far = if scanner.rest().starts_with('[') {
        None
    } else {
        let guid = optional_guid(&mut scanner);
        let (name, _) = far.strip_suffix(')')?.split_once('"')?.1.rsplit_once('"')?;
        let name = name.trim();
        Some(link_end(&mut scanner, Kind::Adapter, name, guid)?)
    };
    let state = status.split_once('/')?.0.split_whitespace().last()?;
    Some(Link {
        line,
        near,
        far,
        rate: rate(status),
        state: PortState::from_word(state).unwrap_or_default(),
    })
}

fn optional_guid(scanner: &mut Scanner<'_>) -> Option<u64> {
    scanner.eat("0x").then(|| scanner.hex())?
}

/// Matches a LID and a port.
fn link_end<'a>(
    scanner: &mut Scanner<'_>,
    kind: Kind,
    name: &'a str,
    guid: Option<u64>,
) -> Option<LinkEnd<'a>> {
    let lid = scanner.decimal()?;
    Some(LinkEnd::new(kind, name, scanner.decimal()?, guid, lid))
}

/// Matches `4X 25.78125 Gbps`.
fn rate(status: &str) -> Option<LinkRate> {
    let mut scanner = Scanner::new(status);
    let width = scanner.decimal()?;
    let gigabits: u8 = scanner.eat("X").then(|| scanner.decimal())??;
    let (_, speed) = SPEEDS.iter().find(|&&(known, _)| known == gigabits)?;
    LinkRate::new(
        if status.contains("FDR10") {
            "FDR10"
        } else {
            speed
        },
        width,
    )
    .ok()
}

/// `-l` does not say what a node is, but only a switch has one GUID for several ports.
fn find_switches(links: &mut Links<'_>) {
    let mut seen = HashMap::new();
    for end in links.ends_mut() {
        let (first, is_switch) = seen.entry(end.address.guid).or_insert((end.port, false));
        *is_switch |= *first != end.port;
    }
    for end in links.ends_mut().filter(|end| seen[&end.address.guid].1) {
        end.kind = Kind::Switch;
    }
}

/// Without `-l` a far end has no GUID, so it is found as the line that tells of the same link.
fn find_far_ends<'a>(links: &mut Links<'a>) -> Result<(), Error> {
    let key = |end: LinkEnd<'a>| (end.name, end.address.lid, end.port);
    let mut by_ends = HashMap::new();
    for link in &links.0 {
        let Some(far) = link.far else { continue };
        if let Some((_, first)) =
            by_ends.insert((key(link.near), key(far)), (link.near, link.line.number))
        {
            return Err(link.line.error(format!(
                "names and LIDs do not tell this link from the one on line {first}: does the file \
                 hold two dumps? If not, use iblinkinfo -l, which gives GUIDs"
            )));
        }
    }
    // With `--switches-only`, adapters have no lines of their own.
    let mut unlisted = HashMap::new();
    for (serial, link) in (0..).zip(&mut links.0) {
        let Some(far) = &mut link.far else { continue };
        if let Some(&(listed, _)) = by_ends.get(&(key(*far), key(link.near))) {
            *far = listed;
            continue;
        }
        let lid = far.address.lids().map(|lids| *lids.start());
        let has_one_lid_for_two_ports =
            lid.is_some() && *unlisted.entry((far.name, lid)).or_insert(far.port) != far.port;
        if far.port > MAX_ADAPTER_PORTS || has_one_lid_for_two_ports {
            return Err(missing_end(link.line, far));
        }
        far.serial = serial;
    }
    Ok(())
}
