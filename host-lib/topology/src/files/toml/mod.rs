//! Pioneer's own format, for writing a fabric by hand.
//!
//! ```toml
//! version = 1
//! switches = ["s0", "s1"]
//! hosts = ["a", "b"]
//! cables = [["s0:0", "a"], ["s1:0", "b"], ["s0:1", "s1:1", "8GFC"]]
//! ```
//!
//! Keys may come in any order, so the document is walked once for each step: the version, the
//! nodes, the cables, and the details of nodes and ports.

mod items;
mod write;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use pioneer_protocol::{LinkRate, PortId};
use toml_parser::decoder::ScalarKind;

use self::items::{Document, Item, Word};
pub use self::write::to_toml;
use super::error::Error;
use super::netlist::{Kind, MAX_NAME_BYTES, Netlist};
use super::scan;
use super::text::Text;
use crate::{Address, End, MAX_LMC, NodeId, PortState, Role, Topology};

const VERSION: &str = "1";

/// Each key of the document, and an example of its value.
const KEYS: [(&str, &str); 9] = [
    ("version", "version = 1"),
    ("rate", r#"rate = "8GFC""#),
    ("switches", r#"switches = ["s0", "s1"]"#),
    ("hosts", r#"hosts = ["a", "b"]"#),
    (
        "cables",
        r#"cables = [["s0:1", "s1:1"], ["s0:0", "a", "8GFC"]]"#,
    ),
    ("chassis", r#"rack = ["s0", "s1"] under [chassis]"#),
    ("guids", r#"s0 = "0x10" under [guids]"#),
    (
        "nodes",
        r#"s0 = { lid = 1 } under [nodes], with lid, lmc or kind"#,
    ),
    (
        "ports",
        r#""a:1" = { lid = 2 } under [ports], with guid, lid, lmc, state or rate"#,
    ),
];

pub(super) fn recognises(line: &str) -> bool {
    let key = line
        .split_once('=')
        .map(|(key, _)| key.trim().trim_matches(['"', '\'']));
    matches!(key, Some("switches" | "cables"))
}

pub(super) fn read(text: &Text) -> Result<Topology, Error> {
    let source = without_noise(text.as_str());
    let document = Document::parse(text, &source)?;
    check_version(text, &document)?;
    let mut reader = Reader {
        text,
        line: 0,
        netlist: Netlist::new(text),
        nodes: HashMap::new(),
        usual_rate: None,
        given: HashSet::new(),
    };
    for step in [Reader::declare, Reader::connect, Reader::describe] {
        document.visit(&mut |key, item, line| {
            reader.line = line;
            step(&mut reader, key, item)
        })?;
    }
    let is_missing = |key: &&str| !reader.given.contains(&Given::Key(key));
    match ["switches", "cables"].into_iter().find(is_missing) {
        Some(key) => Err(text.error(format!("missing field `{key}`"))),
        None => Ok(reader.netlist.finish()),
    }
}

/// Comes first, so that a later version is refused for its number and not for its keys.
fn check_version(text: &Text, document: &Document<'_>) -> Result<(), Error> {
    let mut is_given = false;
    document.visit(&mut |key, item, line| {
        is_given |= key == ["version"];
        match (key, item) {
            (["version"], Item::Value(Word { text: version, .. })) if version != VERSION => {
                let cause = format!(
                    "the file is version {version}, and this Pioneer reads version {VERSION}"
                );
                Err(text.error_at(line, cause))
            }
            _ => Ok(()),
        }
    })?;
    if !is_given {
        return Err(text.error(format!("add a first line `version = {VERSION}`")));
    }
    Ok(())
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

/// What may be said only once.
#[derive(PartialEq, Eq, Hash)]
enum Given<'a> {
    Key(&'a str),
    Chassis(String),
    Guid(NodeId),
    /// A field of a node, or of one of its ports.
    Field(NodeId, Option<PortId>, &'a str),
}

struct Reader<'a> {
    text: &'a Text,
    /// The line of the item at hand.
    line: usize,
    netlist: Netlist<'a>,
    /// Each node, and the line that declares it.
    nodes: HashMap<Cow<'a, str>, (NodeId, usize)>,
    usual_rate: Option<LinkRate>,
    given: HashSet<Given<'a>>,
}

impl<'a> Reader<'a> {
    /// Adds the nodes, and checks that every key is known and has a value of its shape.
    fn declare(&mut self, key: &[&str], item: Item<'a>) -> Result<(), Error> {
        let top = key.first().copied().unwrap_or_default();
        let Some(&(top, example)) = KEYS.iter().find(|(known, _)| *known == top) else {
            let known = KEYS.map(|(key, _)| key).join(", ");
            return Err(self.error(format!("unknown field `{top}`, expected one of {known}")));
        };
        if key.len() == 1 && matches!(item, Item::Value(_) | Item::List | Item::Table) {
            self.once(Given::Key(top), key)?;
        }
        match (key, item) {
            (["rate"], Item::Value(rate)) => self.usual_rate = Some(self.rate(&rate)?),
            (["switches"], Item::Element(name)) => self.add(Kind::Switch, name)?,
            (["hosts"], Item::Element(name)) => self.add(Kind::Adapter, name)?,
            (["version"] | ["guids", _], Item::Value(_))
            | (["switches" | "hosts" | "cables"] | ["chassis", _], Item::List)
            | (["cables"], Item::Row(_))
            | (["chassis", _], Item::Element(_))
            | (["chassis" | "guids" | "nodes" | "ports"] | ["nodes" | "ports", _], Item::Table)
            | (["nodes" | "ports", _, _], Item::Value(_)) => {}
            _ => {
                return Err(self.error(format!(
                    "`{}` has the wrong form: expected {example}",
                    key.join(".")
                )));
            }
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind, name: Word<'a>) -> Result<(), Error> {
        let node = self.netlist.add(self.line, kind, self.string(&name)?)?;
        match self.nodes.insert(name.text.clone(), (node, self.line)) {
            Some((_, first)) => Err(self.error(format!(
                "\"{}\" is declared twice (first on line {first})",
                name.text
            ))),
            None => Ok(()),
        }
    }

    fn connect(&mut self, _: &[&str], item: Item<'a>) -> Result<(), Error> {
        let Item::Row(cable) = item else {
            return Ok(());
        };
        let (near, far, rate) = match &cable[..] {
            [near, far] => (near, far, self.usual_rate),
            [near, far, rate] => (near, far, Some(self.rate(rate)?)),
            _ => {
                return Err(self.error(
                    r#"a cable has two ends and perhaps a rate: ["s0:1", "s1:1", "8GFC"]"#,
                ));
            }
        };
        let ends = [self.end(self.string(near)?)?, self.end(self.string(far)?)?];
        self.netlist.connect(self.line, ends, rate).map(drop)
    }

    fn describe(&mut self, key: &[&str], item: Item<'a>) -> Result<(), Error> {
        match (key, item) {
            (["chassis", name], _) if name.len() > MAX_NAME_BYTES => {
                return Err(self.error(format!(
                    "a name is over the limit of {MAX_NAME_BYTES} bytes"
                )));
            }
            (["chassis", name], Item::List) => {
                self.once(Given::Chassis((*name).to_owned()), key)?
            }
            (["chassis", name], Item::Element(member)) => {
                let node = self.node(self.string(&member)?)?;
                self.netlist.builder.set_chassis(node, *name);
            }
            (["guids", name], Item::Value(guid)) => {
                let (node, guid) = (self.node(name)?, self.guid(&guid)?);
                self.once(Given::Guid(node), key)?;
                self.netlist.builder.set_guid(node, guid);
            }
            (["nodes", name, field], Item::Value(value)) => {
                let node = self.node(name)?;
                let field = self.node_field(node, field, &value)?;
                self.once(Given::Field(node, None, field), key)?;
            }
            (["ports", name, field], Item::Value(value)) => {
                let end = self.end(name)?;
                let field = self.port_field(end, field, &value)?;
                self.once(Given::Field(end.node, Some(end.port), field), key)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Sets a field, and returns its name.
    fn node_field(
        &mut self,
        node: NodeId,
        field: &str,
        value: &Word<'_>,
    ) -> Result<&'static str, Error> {
        let role = match (node, field, &*value.text) {
            (NodeId::Switch(_), "lid" | "lmc", _) => {
                return self.address_field(End::new(node, PortId(0)), field, value);
            }
            (NodeId::Switch(_), ..) => {
                return Err(self.error(format!("a switch has lid and lmc here, and no `{field}`")));
            }
            (_, "kind", "host") => Role::Ordinary,
            (_, "kind", "router") => Role::Router,
            (_, "kind", "aggregation-node") => Role::AggregationNode,
            (_, "kind", kind) => {
                return Err(self.error(format!(
                    "\"{kind}\" is no kind: expected host, router or aggregation-node"
                )));
            }
            _ => {
                return Err(self.error(format!(
                    "a host has only kind here, and no `{field}`; its addresses go under [ports]"
                )));
            }
        };
        self.netlist.builder.set_role(node, role);
        Ok("kind")
    }

    /// Sets a field, and returns its name.
    fn port_field(
        &mut self,
        end: End,
        field: &str,
        value: &Word<'_>,
    ) -> Result<&'static str, Error> {
        match field {
            "state" => {
                let unknown = || {
                    self.error(format!(
                        "\"{}\" is no state: expected down, initialize, armed or active",
                        value.text
                    ))
                };
                let state = PortState::from_word(&value.text).ok_or_else(unknown)?;
                self.netlist.builder.set_state(end, state);
                Ok("state")
            }
            "rate" => {
                let rate = self.rate(value)?;
                self.netlist.builder.report_rate(end, rate);
                Ok("rate")
            }
            "guid" | "lid" | "lmc" if end.switch().is_some() => {
                Err(self.error("a switch's addresses go under [guids] and [nodes]"))
            }
            _ => self.address_field(end, field, value),
        }
    }

    fn address_field(
        &mut self,
        end: End,
        field: &str,
        value: &Word<'_>,
    ) -> Result<&'static str, Error> {
        let none = Address::default();
        let (field, address) = match field {
            "guid" => (
                "guid",
                Address {
                    guid: Some(self.guid(value)?),
                    ..none
                },
            ),
            "lid" => (
                "lid",
                Address {
                    lid: Some(self.number(value, u16::MAX)?),
                    ..none
                },
            ),
            "lmc" => (
                "lmc",
                Address {
                    lmc: Some(self.number(value, MAX_LMC.into())? as u8),
                    ..none
                },
            ),
            _ => {
                return Err(self.error(format!(
                    "unknown field `{field}`, expected guid, lid, lmc, state or rate"
                )));
            }
        };
        self.netlist.set_address(end, address);
        Ok(field)
    }

    fn error(&self, cause: impl Display) -> Error {
        self.text.error_at(self.line, cause)
    }

    fn once(&mut self, what: Given<'a>, key: &[&str]) -> Result<(), Error> {
        if self.given.insert(what) {
            return Ok(());
        }
        Err(self.error(format!("duplicate key `{}`", key.join("."))))
    }

    fn string<'w>(&self, word: &'w Word<'_>) -> Result<&'w str, Error> {
        match word.kind {
            ScalarKind::String => Ok(&word.text),
            kind => Err(self.error(format!(
                "expected a string in quotes, not the {} {}",
                kind.description(),
                word.text
            ))),
        }
    }

    fn number(&self, word: &Word<'_>, most: u16) -> Result<u16, Error> {
        let number = match word.kind {
            ScalarKind::Integer(radix) => u16::from_str_radix(&word.text, radix.value()).ok(),
            _ => None,
        };
        let wrong = || {
            self.error(format!(
                "expected a number from 0 to {most}, not \"{}\"",
                word.text
            ))
        };
        number.filter(|&number| number <= most).ok_or_else(wrong)
    }

    fn guid(&self, word: &Word<'_>) -> Result<u64, Error> {
        let text = self.string(word)?;
        scan::guid(text).ok_or_else(|| self.error(format!("\"{text}\" is not a hexadecimal GUID")))
    }

    fn rate(&self, word: &Word<'_>) -> Result<LinkRate, Error> {
        let text = self.string(word)?;
        text.trim()
            .parse()
            .map_err(|error| self.error(format!("\"{text}\": {error}")))
    }

    fn node(&self, name: &str) -> Result<NodeId, Error> {
        let unknown = || self.error(format!("\"{name}\" is in neither switches nor hosts"));
        self.nodes
            .get(name)
            .map(|(node, _)| *node)
            .ok_or_else(unknown)
    }

    /// Matches `NAME:PORT`, or a host's name alone for its port 0.
    fn end(&self, text: &str) -> Result<End, Error> {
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
        self.node(name)?;
        Err(self.error(format!(
            "\"{text}\" needs a port from 0 to 255, as in \"{name}:1\""
        )))
    }
}
