//! OpenSM's list of root switches.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::error::Error;
use super::scan;
use super::text::{Text, with_hyphens};
use crate::graph::Key;
use crate::{Address, SwitchId, Topology};

/// Reads a list of root switches, one a line, each by its GUID, its name or `lid:N`.
///
/// As in OpenSM, an adapter's address stands for the switch that it is cabled to.
///
/// # Errors
///
/// If the file cannot be read, names a switch that `topology` lacks, or names none.
pub fn read_roots(path: impl AsRef<Path>, topology: &Topology) -> Result<Vec<SwitchId>, Error> {
    let text = Text::read(path.as_ref())?;
    let (by_address, by_name) = (by_address(topology), by_name(topology));
    let first_words: HashSet<_> = by_name
        .keys()
        .filter_map(|name| name.split_whitespace().next())
        .collect();
    // A dash takes three bytes where the name may have a hyphen.
    let longest = by_name.keys().map(String::len).max().unwrap_or(0);
    let lookup = |name: &str| {
        (by_name.get_key_value(name)).or_else(|| by_name.get_key_value(&with_hyphens(name)))
    };

    let (mut roots, mut seen) = (BTreeSet::new(), HashSet::new());
    for line in text.lines() {
        // A name may hold a `#` too, so the longest reading wins.
        let cuts = line
            .text
            .rmatch_indices('#')
            .map(|(at, _)| &line.text[..at]);
        let readings = [line.text].into_iter().chain(cuts).map(str::trim_end);
        let mut readings = readings.filter(|name| (1..=3 * longest).contains(&name.len()));
        if let Some((name, switches)) = readings.find_map(lookup) {
            if seen.insert(name) {
                roots.extend(switches);
            }
            continue;
        }
        let entry = line.uncommented();
        let word = entry.split_whitespace().next().unwrap_or_default();
        let key = Key::parse(word);
        // Several words that start like no address and no switch's name are a terminal's noise.
        if !word.is_empty() && (word == entry || key.is_some() || first_words.contains(word)) {
            let keys = [
                key,
                scan::guid(word).map(Key::Guid),
                word.parse().ok().map(Key::Guid),
            ];
            let root = keys.iter().flatten().find_map(|key| by_address.get(key));
            let unknown = if key.is_some() { word } else { entry };
            let missing = || line.error(format!("the topology has no switch {unknown}"));
            roots.insert(*root.ok_or_else(missing)?);
        }
    }
    if roots.is_empty() {
        return Err(text.error("no roots found: expected a switch's GUID on each line"));
    }
    Ok(roots.into_iter().collect())
}

fn by_address(topology: &Topology) -> HashMap<Key, SwitchId> {
    let mut switches = HashMap::new();
    let mut add = |address: Address, node_guid: Option<u64>, switch| {
        let guids = address.guid.into_iter().chain(node_guid).map(Key::Guid);
        let lids = address.lids().into_iter().flatten().map(Key::Lid);
        switches.extend(guids.chain(lids).map(|key| (key, switch)));
    };
    for (id, host) in topology.host_ids().zip(topology.hosts()) {
        add(
            topology.host_address(id),
            topology.node(host.adapter).guid(),
            host.switch,
        );
    }
    for switch in topology.switch_ids() {
        add(
            topology.node(switch).address(),
            Some(topology.switch_guid(switch)),
            switch,
        );
    }
    switches
}

/// The switches of each name, and of each short name or spelling with hyphens that is no switch's
/// whole name.
fn by_name(topology: &Topology) -> HashMap<String, Vec<SwitchId>> {
    let (mut short, mut whole) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for (switch, node) in topology.switch_ids().zip(topology.switches()) {
        short.entry(node.short_name()).or_default().push(switch);
        let plain = with_hyphens(node.name());
        if plain != node.name() {
            short.entry(plain).or_default().push(switch);
        }
        whole
            .entry(node.name().to_owned())
            .or_default()
            .push(switch);
    }
    short.extend(whole);
    short
}
