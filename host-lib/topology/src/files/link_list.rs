//! Formats that give one link a line, with both its ends in full.
//!
//! ```text
//! CA 2 1 0x0000000000000021 4x EDR - SW 1 3 0x0000000000000010 ( 'node1' - 'leaf' )
//! { SW Ports:08 NodeGUID:10 PortGUID:10 {leaf} LID:0001 PN:03 } { CA ... } PHY=4x LOG=ACT SPD=25
//! ```

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use pioneer_protocol::{LinkRate, PortId};

use super::error::Error;
use super::ibdm::speed_name;
use super::netlist::{Kind, Netlist};
use super::scan::Scanner;
use super::text::{Line, Text};
use crate::{End, Topology};

const MAX_ADAPTER_PORTS: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// `ibnetdiscover -p`
    Ports,
    /// OpenSM's `opensm-subnet.lst` and ibdiagnet's `.lst`
    Subnet,
}

impl Format {
    pub(super) fn of(line: &str) -> Option<Self> {
        let mut scanner = Scanner::new(line);
        let braced = scanner.eat("{");
        kind(&mut scanner)?;
        if braced {
            return Some(Self::Subnet);
        }
        (scanner.decimal::<u64>().is_some() && scanner.decimal::<u64>().is_some())
            .then_some(Self::Ports)
    }
}

struct Link<'a> {
    near: LinkEnd<'a>,
    far: Option<LinkEnd<'a>>,
    rate: Option<LinkRate>,
}

#[derive(Clone, Copy)]
struct LinkEnd<'a> {
    kind: Kind,
    name: &'a str,
    port: u8,
    lid: u16,
    port_guid: u64,
    node_guid: Option<u64>,
    system_guid: Option<u64>,
}

impl<'a> LinkEnd<'a> {
    /// What all the ports of one node have in common.
    fn node_key(&self) -> (u64, &'a str) {
        match (self.node_guid, self.kind) {
            (Some(guid), _) => (guid, ""),
            (None, Kind::Switch) => (self.port_guid, ""),
            // The ports of one adapter have one description and consecutive GUIDs.
            (None, Kind::Adapter) => (self.port_guid.wrapping_sub(self.port.into()), self.name),
        }
    }
}

pub(super) fn read(text: &Text, format: Format) -> Result<Topology, Error> {
    let mut links = Vec::new();
    for line in text
        .lines()
        .filter(|line| Format::of(line.text) == Some(format))
    {
        let link = match format {
            Format::Ports => ports_line(Scanner::new(line.text)),
            Format::Subnet => subnet_line(Scanner::new(line.text)),
        };
        links.push((
            line,
            link.ok_or_else(|| line.error("the line is cut off or damaged"))?,
        ));
    }

    let mut netlist = Netlist::new(text);
    let mut nodes = HashMap::new();
    let near_ends = links.iter().map(|(line, link)| (line, link.near));
    let far_ends = links
        .iter()
        .filter_map(|(line, link)| Some((line, link.far?)));
    for (line, link_end) in near_ends.chain(far_ends) {
        let node = match nodes.entry(link_end.node_key()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let node = *new.insert(netlist.add(line.number, link_end.kind, link_end.name)?);
                if let Some(guid) = link_end.node_guid {
                    netlist.set_guid(node, guid);
                }
                if let (Kind::Switch, Some(system @ 1..)) = (link_end.kind, link_end.system_guid) {
                    netlist.set_chassis(node, &format!("{system:#018x}"));
                }
                node
            }
        };
        let end = End::new(node, PortId(link_end.port));
        netlist.set_address(end, Some(link_end.port_guid), Some(link_end.lid));
    }
    let end = |link_end: LinkEnd<'_>| End::new(nodes[&link_end.node_key()], PortId(link_end.port));
    for (line, link) in &links {
        if let Some(far) = link.far {
            netlist.connect(line.number, [end(link.near), end(far)], link.rate)?;
        }
    }
    check_both_ends_are_listed(&links, format)?;
    Ok(netlist.finish())
}

fn check_both_ends_are_listed(links: &[(Line<'_>, Link<'_>)], format: Format) -> Result<(), Error> {
    let cabled = || {
        links
            .iter()
            .filter_map(|(line, link)| Some((line, link.near, link.far?)))
    };
    let listed: HashSet<_> = cabled()
        .map(|(_, near, _)| (near.node_key(), near.port))
        .collect();
    let is_listed = |far: &LinkEnd<'_>| listed.contains(&(far.node_key(), far.port));
    // ibdiagnet lists each link once, where OpenSM lists it from both ends.
    if format == Format::Subnet && !cabled().any(|(_, _, far)| is_listed(&far)) {
        return Ok(());
    }
    match (cabled().find(|(_, _, far)| !is_listed(far)), links.last()) {
        (Some((line, _, far)), _) => Err(line.error(format!(
            "this link is missing from its other end, port {} of \"{}\"; is the file cut off?",
            far.port, far.name
        ))),
        (None, Some((line, _))) if listed.is_empty() => {
            Err(line.error("no port has a cable; is the file cut off?"))
        }
        _ => Ok(()),
    }
}

fn kind(scanner: &mut Scanner<'_>) -> Option<Kind> {
    if scanner.eat("SW") {
        return Some(Kind::Switch);
    }
    (scanner.eat("CA") || scanner.eat("RT")).then_some(Kind::Adapter)
}

fn ports_line(mut scanner: Scanner<'_>) -> Option<Link<'_>> {
    let mut near = ports_end(&mut scanner)?;
    let (middle, names) = scanner.rest().split_once('\'')?;
    let (rate, far) = middle
        .split_once('-')
        .map_or((middle, None), |(rate, far)| (rate, Some(far)));
    let rate = rate.trim().parse().ok();
    let Some(far) = far else {
        near.name = names.rsplit_once('\'')?.0.trim();
        return Some(Link {
            near,
            far: None,
            rate,
        });
    };
    let mut far = ports_end(&mut Scanner::new(far))?;
    let mut names = Scanner::new(names);
    near.name = names.until("' - '")?.trim();
    far.name = names.until("' )")?.trim();
    Some(Link {
        near,
        far: Some(far),
        rate,
    })
}

fn ports_end<'a>(scanner: &mut Scanner<'_>) -> Option<LinkEnd<'a>> {
    Some(LinkEnd {
        kind: kind(scanner)?,
        lid: scanner.decimal()?,
        port: scanner.decimal()?,
        port_guid: scanner.hex()?,
        name: "",
        node_guid: None,
        system_guid: None,
    })
}

fn subnet_line(mut scanner: Scanner<'_>) -> Option<Link<'_>> {
    let near = subnet_end(&mut scanner)?;
    let far = Some(subnet_end(&mut scanner)?);
    let width = scanner.after("PHY=")?.decimal();
    let speed = scanner
        .after("SPD=")
        .map_or(Some("2.5"), |rest| rest.rest().split(' ').next());
    let rate = width
        .zip(speed)
        .and_then(|(width, speed)| LinkRate::new(speed_name(speed), width).ok());
    Some(Link { near, far, rate })
}

fn subnet_end<'a>(scanner: &mut Scanner<'a>) -> Option<LinkEnd<'a>> {
    let kind = scanner.eat("{").then(|| kind(scanner))??;
    let fields = Scanner::new(scanner.until("{")?);
    let field = |label| fields.after(label)?.hex();
    // Old versions of OpenSM call every node an adapter.
    let kind = if field("Ports:")? > MAX_ADAPTER_PORTS {
        Kind::Switch
    } else {
        kind
    };
    let name = scanner.until("} LID:")?.trim();
    let lid = scanner.hex()?;
    let port = scanner.eat("PN:").then(|| scanner.hex())??;
    scanner.eat("}").then_some(LinkEnd {
        kind,
        name,
        port,
        lid,
        port_guid: field("PortGUID:")?,
        node_guid: Some(field("NodeGUID:")?),
        system_guid: field("SystemGUID:"),
    })
}
