//! Writes Pioneer's own format.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Display, Formatter, Write};

use super::VERSION;
use crate::files::netlist::AGGREGATION_NAME;
use crate::files::text::survives_cleaning;
use crate::{Address, End, Node, NodeId, PortState, Role, Topology, is_unprintable};

/// Writes a topology in Pioneer's TOML format, which [`load`](crate::files::load) reads.
///
/// Nothing is lost but shared names: the format knows nodes by name, so the second node called `x`
/// becomes `x#2`.
pub fn to_toml(topology: &Topology) -> String {
    fmt::from_fn(|out| write(topology, out)).to_string()
}

fn write(topology: &Topology, out: &mut Formatter<'_>) -> fmt::Result {
    let nodes: Vec<&Node> = topology.node_ids().map(|id| topology.node(id)).collect();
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
            NodeId::Switch(switch) => format!("{}:{port}", switches[switch.index()]),
            NodeId::Adapter(host) => format!("{}:{port}", hosts[host.index()]),
        });
        let (near, far) = (quoted(&near), quoted(&far));
        match cable.rate() {
            Some(rate) => writeln!(out, "    [{near}, {far}, \"{rate}\"],")?,
            None => writeln!(out, "    [{near}, {far}],")?,
        }
    }
    writeln!(out, "]")?;

    let named = || names.iter().cloned().zip(nodes.iter().copied());
    let mut chassis = BTreeMap::<_, Vec<_>>::new();
    for (name, holder) in named().filter_map(|(name, node)| Some((name, node.chassis()?))) {
        chassis
            .entry(holder.to_owned())
            .or_default()
            .push(quoted(&name).to_string());
    }
    let chassis = chassis
        .into_iter()
        .map(|(name, members)| (name, format!("[{}]", members.join(", "))));
    table(out, "chassis", chassis)?;
    let guids =
        named().filter_map(|(name, node)| Some((name, format!("\"{:#018x}\"", node.guid()?))));
    table(out, "guids", guids)?;
    table(
        out,
        "nodes",
        named().enumerate().filter_map(|(place, (name, node))| {
            Some((name, node_details(node, place >= switches.len())?))
        }),
    )?;
    table(
        out,
        "ports",
        named().flat_map(|(name, node)| port_details(name, node)),
    )
}

/// Writes nothing for a table with no rows.
fn table(
    out: &mut Formatter<'_>,
    name: &str,
    rows: impl Iterator<Item = (String, String)>,
) -> fmt::Result {
    for (number, (key, value)) in rows.enumerate() {
        if number == 0 {
            writeln!(out, "\n[{name}]")?;
        }
        let is_bare = !key.is_empty()
            && key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let key: &dyn Display = if is_bare { &key } else { &quoted(&key) };
        writeln!(out, "{key} = {value}")?;
    }
    Ok(())
}

fn node_details(node: &Node, is_adapter: bool) -> Option<String> {
    let mut fields = address_fields(Address {
        guid: None,
        ..node.address()
    });
    match node.role() {
        Role::Ordinary if is_adapter && node.name().contains(AGGREGATION_NAME) => {
            fields.push("kind = \"host\"".to_owned())
        }
        Role::Ordinary => {}
        Role::Router => fields.push("kind = \"router\"".to_owned()),
        Role::AggregationNode => fields.push("kind = \"aggregation-node\"".to_owned()),
    }
    inline_table(&fields)
}

fn port_details(name: String, node: &Node) -> impl Iterator<Item = (String, String)> {
    node.ports().iter().filter_map(move |port| {
        let mut fields = address_fields(port.address);
        fields.extend(
            (port.state != PortState::Active).then(|| format!("state = \"{}\"", port.state)),
        );
        fields.extend(port.own_rate.map(|rate| format!("rate = \"{rate}\"")));
        Some((format!("{name}:{}", port.number), inline_table(&fields)?))
    })
}

fn address_fields(Address { guid, lid, lmc }: Address) -> Vec<String> {
    let fields = [
        guid.map(|guid| format!("guid = \"{guid:#018x}\"")),
        lid.map(|lid| format!("lid = {lid}")),
        lmc.map(|lmc| format!("lmc = {lmc}")),
    ];
    fields.into_iter().flatten().collect()
}

fn inline_table(fields: &[String]) -> Option<String> {
    (!fields.is_empty()).then(|| format!("{{ {} }}", fields.join(", ")))
}

/// A string that escapes whatever a terminal would act on, or our reader clean away.
fn quoted(text: &str) -> impl Display + '_ {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        for (at, character) in text.char_indices() {
            let is_plain = !is_unprintable(character) && survives_cleaning(text, at);
            match u32::from(character) {
                _ if "\"\\".contains(character) => write!(f, "\\{character}")?,
                _ if is_plain => f.write_char(character)?,
                code @ ..=0xffff => write!(f, "\\u{code:04X}")?,
                code => write!(f, "\\U{code:08X}")?,
            }
        }
        f.write_char('"')
    })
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
