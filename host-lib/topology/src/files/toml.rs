//! Pioneer's own format, for writing a fabric by hand.
//!
//! ```toml
//! version = 1
//! switches = ["s0", "s1"]
//! hosts = ["a", "b"]
//! cables = [["s0:0", "a"], ["s1:0", "b"], ["s0:1", "s1:1", "8GFC"]]
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Display};
use std::ops::Range;

use pioneer_protocol::{LinkRate, PortId};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::{Spanned, Value};

use super::error::Error;
use super::netlist::{Kind, Netlist};
use super::scan;
use super::text::Text;
use crate::{End, Node, NodeId, Topology};

const VERSION: &str = "1";

type Word = Spanned<String>;

/// Read first and alone, so that a later version is refused for its number and not for its keys.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Version1 {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    rate: Option<Word>,
    switches: Vec<Word>,
    #[serde(default)]
    hosts: Vec<Word>,
    cables: Vec<Spanned<Vec<Word>>>,
    #[serde(default)]
    chassis: BTreeMap<String, Vec<Word>>,
    #[serde(default)]
    guids: BTreeMap<Word, Word>,
}

pub(super) fn recognises(line: &str) -> bool {
    let key = line
        .split_once('=')
        .map(|(key, _)| key.trim().trim_matches(['"', '\'']));
    matches!(key, Some("switches" | "cables"))
}

pub(super) fn read(text: &Text) -> Result<Topology, Error> {
    let source = without_noise(text.as_str());
    let mut reader = Reader {
        text,
        line_ends: source.match_indices('\n').map(|(at, _)| at).collect(),
        nodes: HashMap::new(),
    };
    let file = reader.parse(&source)?;
    let mut netlist = Netlist::new(text);
    for (kind, names) in [(Kind::Switch, &file.switches), (Kind::Adapter, &file.hosts)] {
        for name in names {
            let line = reader.line(name.span());
            let node = netlist.add(line, kind, name.get_ref())?;
            if let Some((_, first)) = reader.nodes.insert(name.get_ref(), (node, line)) {
                let cause = format!("\"{name}\" is declared twice (first on line {first})");
                return Err(text.error_at(line, cause));
            }
        }
    }
    let usual_rate = file
        .rate
        .as_ref()
        .map(|rate| reader.rate(rate))
        .transpose()?;
    for cable in &file.cables {
        let (near, far, rate) = match &cable.get_ref()[..] {
            [near, far] => (near, far, usual_rate),
            [near, far, rate] => (near, far, Some(reader.rate(rate)?)),
            _ => {
                let cause = r#"a cable has two ends and perhaps a rate: ["s0:1", "s1:1", "8GFC"]"#;
                return Err(reader.error(cable.span(), cause));
            }
        };
        netlist.connect(
            reader.line(cable.span()),
            [reader.end(near)?, reader.end(far)?],
            rate,
        )?;
    }
    for (chassis, members) in &file.chassis {
        for name in members {
            netlist.set_chassis(reader.node(name.get_ref(), name)?, chassis);
        }
    }
    for (name, guid) in &file.guids {
        let not_hex = || reader.error(guid.span(), format!("\"{guid}\" is not a hexadecimal GUID"));
        let guid = scan::guid(guid.get_ref()).ok_or_else(not_hex)?;
        netlist.set_guid(reader.node(name.get_ref(), name)?, guid);
    }
    Ok(netlist.finish())
}

/// Blanks the banner above the first key, and any prompts.
fn without_noise(source: &str) -> String {
    let mut has_begun = false;
    let clean = |line: &str| {
        let bare = line.split(['"', '\'', '#']).next().unwrap_or_default();
        let is_noise = bare.contains('@') || bare.starts_with('$');
        let key = line.split_once('=').map(|(key, _)| key.trim_end());
        has_begun |= key.is_some_and(|key| !key.starts_with('#') && !key.contains(' '));
        format!("{}\n", if has_begun && !is_noise { line } else { "" })
    };
    source.lines().map(clean).collect()
}

struct Reader<'a> {
    text: &'a Text,
    line_ends: Vec<usize>,
    /// Each node, and the line that declares it.
    nodes: HashMap<&'a str, (NodeId, usize)>,
}

impl Reader<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        1 + self.line_ends.partition_point(|&end| end < span.start)
    }

    fn error(&self, span: Range<usize>, cause: impl Display) -> Error {
        self.text.error_at(self.line(span), cause)
    }

    fn parse(&self, source: &str) -> Result<Version1, Error> {
        let invalid = |error: toml::de::Error| match error.span() {
            Some(span) => self.error(span, error.message()),
            None => self.text.error(error.message()),
        };
        let Versioned { version } = toml::from_str(source).map_err(invalid)?;
        match version {
            None => Err(self
                .text
                .error(format!("add a first line `version = {VERSION}`"))),
            Some(version) if version.to_string().trim_matches('"') != VERSION => Err(self.error(
                version.span(),
                format!("the file is version {version}, and this Pioneer reads version {VERSION}"),
            )),
            Some(_) => toml::from_str(source).map_err(invalid),
        }
    }

    fn rate(&self, word: &Word) -> Result<LinkRate, Error> {
        let rate = word.get_ref().trim().parse();
        rate.map_err(|error| self.error(word.span(), format!("\"{word}\": {error}")))
    }

    fn node(&self, name: &str, within: &Word) -> Result<NodeId, Error> {
        let unknown = || {
            self.error(
                within.span(),
                format!("\"{name}\" is in neither switches nor hosts"),
            )
        };
        self.nodes
            .get(name)
            .map(|(node, _)| *node)
            .ok_or_else(unknown)
    }

    /// Matches `NAME:PORT`, or a host's name alone for its port 0.
    fn end(&self, word: &Word) -> Result<End, Error> {
        let text = word.get_ref().as_str();
        let with_port = text.rsplit_once(':').and_then(|(name, port)| {
            Some(End::new(
                self.nodes.get(name)?.0,
                PortId(port.trim().parse().ok()?),
            ))
        });
        let name = match (with_port, self.nodes.get(text)) {
            (Some(end), _) => return Ok(end),
            (None, Some(&(host @ NodeId::Adapter(_), _))) => return Ok(End::new(host, PortId(0))),
            (None, Some(_)) => text,
            (None, None) => text.rsplit_once(':').map_or(text, |(name, _)| name),
        };
        self.node(name, word)?;
        let cause = format!("\"{text}\" needs a port from 0 to 255, as in \"{name}:1\"");
        Err(self.error(word.span(), cause))
    }
}

/// Writes a topology in Pioneer's TOML format, which [`load`](super::load) reads.
///
/// The format knows nodes by name, so the second node called `x` becomes `x#2`. It holds no LIDs
/// and no port GUIDs.
pub fn to_toml(topology: &Topology) -> String {
    fmt::from_fn(|out| write(topology, out)).to_string()
}

fn write(topology: &Topology, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let nodes: Vec<&Node> = topology
        .switches()
        .iter()
        .chain(topology.adapters())
        .collect();
    let names = unique_names(&nodes);
    let (switches, hosts) = names.split_at(topology.switches().len());

    writeln!(out, "version = {VERSION}")?;
    for (key, names) in [("switches", switches), ("hosts", hosts)] {
        writeln!(out, "\n{key} = [")?;
        names
            .iter()
            .try_for_each(|name| writeln!(out, "    {},", quoted(name)))?;
        writeln!(out, "]")?;
    }
    writeln!(out, "\ncables = [")?;
    for cable in topology.cables() {
        let [near, far] = cable.ends().map(|End { node, port }| match node {
            NodeId::Switch(switch) => quoted(&format!("{}:{port}", switches[switch.index()])),
            NodeId::Adapter(host) => quoted(&format!("{}:{port}", hosts[host.index()])),
        });
        match cable.rate() {
            Some(rate) => writeln!(out, "    [{near}, {far}, \"{rate}\"],")?,
            None => writeln!(out, "    [{near}, {far}],")?,
        }
    }
    writeln!(out, "]")?;

    let (mut chassis, mut guids) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (node, name) in nodes.iter().zip(&names) {
        if let Some(holder) = node.chassis() {
            chassis.entry(holder).or_default().push(name.as_str());
        }
        guids.extend(
            node.guid()
                .map(|guid| (name.as_str(), quoted(&format!("{guid:#018x}")))),
        );
    }
    let chassis = chassis
        .into_iter()
        .map(|(name, members)| (name, Value::from(members)));
    for (table, rows) in [("chassis", chassis.collect()), ("guids", guids)] {
        if !rows.is_empty() {
            writeln!(out, "\n[{table}]")?;
        }
        for (key, value) in rows {
            // A table quotes its keys as keys: a value's triple quotes are not allowed there.
            write!(out, "{}", toml::Table::from_iter([(key.to_owned(), value)]))?;
        }
    }
    Ok(())
}

fn quoted(text: &str) -> Value {
    text.into()
}

fn unique_names(nodes: &[&Node]) -> Vec<String> {
    let originals: HashSet<&str> = nodes.iter().map(|node| node.name()).collect();
    let mut copies = HashMap::new();
    let rename = |node: &&Node| loop {
        let copy = copies
            .entry(node.name().to_owned())
            .and_modify(|copy| *copy += 1)
            .or_insert(1);
        if *copy == 1 {
            return node.name().to_owned();
        }
        let name = format!("{}#{copy}", node.name());
        if !originals.contains(name.as_str()) {
            return name;
        }
    };
    nodes.iter().map(rename).collect()
}
