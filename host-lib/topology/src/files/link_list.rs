//! Formats that give one link a line, with both its ends in full.
//!
//! ```text
//! CA 2 1 0x0000000000000021 4x EDR - SW 1 3 0x0000000000000010 ( 'node1' - 'leaf' )
//! { SW Ports:08 NodeGUID:10 PortGUID:10 {leaf} LID:0001 PN:03 } { CA ... } PHY=4x LOG=ACT SPD=25
//! ```

use pioneer_protocol::LinkRate;

use super::error::Error;
use super::ibdm::speed_name;
use super::links::{Link, LinkEnd, Links, Listed, MAX_ADAPTER_PORTS, damaged};
use super::netlist::Kind;
use super::scan::Scanner;
use super::text::{Line, Text};
use crate::{PortState, Topology};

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

pub(super) fn read(text: &Text, format: Format) -> Result<Topology, Error> {
    let lines = || {
        text.lines()
            .filter(|line| Format::of(line.text) == Some(format))
    };
    // Old versions of OpenSM call every node an adapter.
    let has_kinds = lines().any(|line| line.text.contains("{ SW"));
    let mut links = Links::default();
    for line in lines() {
        let link = match format {
            Format::Ports => ports_line(line),
            Format::Subnet => subnet_line(line, has_kinds),
        };
        links.push(link.ok_or_else(|| damaged(line))?)?;
    }
    links.build(
        text,
        match format {
            Format::Ports => Listed::Both,
            Format::Subnet => Listed::BothOrOne,
        },
    )
}

fn kind(scanner: &mut Scanner<'_>) -> Option<Kind> {
    let kinds = [
        ("SW", Kind::Switch),
        ("CA", Kind::Adapter),
        ("RT", Kind::Router),
    ];
    kinds
        .into_iter()
        .find(|(word, _)| scanner.eat(word))
        .map(|(_, kind)| kind)
}

fn ports_line(line: Line<'_>) -> Option<Link<'_>> {
    let mut scanner = Scanner::new(line.text);
    let mut near = ports_end(&mut scanner)?;
    let (middle, names) = scanner.rest().split_once('\'')?;
    let (rate, far) = match middle.split_once('-') {
        Some((rate, far)) => {
            let mut far = ports_end(&mut Scanner::new(far))?;
            let mut names = Scanner::new(names);
            near.name = names.until("' - '")?.trim();
            far.name = names.until("' )")?.trim();
            (rate, Some(far))
        }
        None => {
            near.name = names.rsplit_once('\'')?.0.trim();
            (middle, None)
        }
    };
    Some(Link {
        line,
        near,
        far,
        rate: rate.trim().parse().ok(),
        state: PortState::Active,
    })
}

fn ports_end<'a>(scanner: &mut Scanner<'_>) -> Option<LinkEnd<'a>> {
    let (kind, lid, port) = (kind(scanner)?, scanner.decimal()?, scanner.decimal()?);
    Some(LinkEnd::new(kind, "", port, Some(scanner.hex()?), lid))
}

fn subnet_line(line: Line<'_>, has_kinds: bool) -> Option<Link<'_>> {
    let mut scanner = Scanner::new(line.text);
    let near = subnet_end(&mut scanner, has_kinds)?;
    let far = Some(subnet_end(&mut scanner, has_kinds)?);
    let width = scanner.after("PHY=")?.decimal();
    let speed = scanner
        .after("SPD=")
        .map_or(Some("2.5"), |rest| rest.rest().split(' ').next());
    let rate = width
        .zip(speed)
        .and_then(|(width, speed)| LinkRate::new(speed_name(speed), width).ok());
    let state = scanner
        .after("LOG=")
        .and_then(|rest| PortState::from_word(rest.rest()));
    let state = state.unwrap_or_default();
    Some(Link {
        line,
        near,
        far,
        rate,
        state,
    })
}

fn subnet_end<'a>(scanner: &mut Scanner<'a>, has_kinds: bool) -> Option<LinkEnd<'a>> {
    let kind = scanner.eat("{").then(|| kind(scanner))??;
    let fields = Scanner::new(scanner.until("{")?);
    let field = |label| fields.after(label)?.hex();
    let is_wide = field("Ports:")? > u64::from(MAX_ADAPTER_PORTS);
    let kind = match kind {
        Kind::Adapter if is_wide && !has_kinds => Kind::Switch,
        kind => kind,
    };
    let name = scanner.until("} LID:")?.trim();
    let lid = scanner.hex()?;
    let port = scanner.eat("PN:").then(|| scanner.hex())??;
    scanner.eat("}").then_some(LinkEnd {
        node_guid: Some(field("NodeGUID:")?),
        system_guid: field("SystemGUID:"),
        ..LinkEnd::new(kind, name, port, Some(field("PortGUID:")?), lid)
    })
}
