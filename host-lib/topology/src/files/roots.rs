//! OpenSM's list of root switches.

use std::collections::HashMap;
use std::path::Path;

use super::error::Error;
use super::scan;
use super::text::Text;
use crate::{Node, SwitchId, Topology};

/// Reads a list of root switches, one a line, each by its GUID or its name.
///
/// As in OpenSM, an adapter's GUID stands for the switch that it is cabled to.
///
/// # Errors
///
/// If the file cannot be read, names a switch that `topology` lacks, or names none.
pub fn read_roots(path: impl AsRef<Path>, topology: &Topology) -> Result<Vec<SwitchId>, Error> {
    let text = Text::read(path.as_ref())?;
    let mut by_guid = HashMap::new();
    for host in topology.hosts() {
        let guids = host
            .guid
            .into_iter()
            .chain(topology.node(host.adapter).guid());
        by_guid.extend(guids.map(|guid| (guid, host.switch)));
    }
    by_guid.extend(
        topology
            .switch_ids()
            .map(|switch| (topology.switch_guid(switch), switch)),
    );

    let mut roots = Vec::new();
    for line in text.lines() {
        let entry = line.uncommented();
        let word = entry.split_whitespace().next().unwrap_or_default();
        let named = roots.len();
        roots.extend(topology.switches_named(entry));
        // Several words that start like no GUID and no switch's name are a terminal's noise.
        let starts_a_name = || {
            let mut names = topology.switches().iter().map(Node::name);
            names.any(|name| name.split_whitespace().next() == Some(word))
        };
        let is_guid = word.to_lowercase().starts_with("0x");
        let is_entry = !word.is_empty() && (word == entry || is_guid || starts_a_name());
        if roots.len() == named && is_entry {
            let guids = [scan::guid(word), word.parse().ok()];
            let root = guids.iter().flatten().find_map(|guid| by_guid.get(guid));
            let unknown = if is_guid { word } else { entry };
            let missing = || line.error(format!("the topology has no switch {unknown}"));
            roots.push(*root.ok_or_else(missing)?);
        }
    }
    roots.sort();
    roots.dedup();
    if roots.is_empty() {
        return Err(text.error("no roots found: expected a switch's GUID on each line"));
    }
    Ok(roots)
}
