//! The files that steer OpenSM's engines: root GUIDs and `torus-2QoS.conf`.

use std::collections::HashMap;
use std::path::Path;
use std::str::FromStr;

use crate::routing::torus::{SeedLink, TorusSeed};
use crate::{Node, SwitchId, Topology, TorusConfig};
use pioneer_topology::files::text::{Line, Text};
use pioneer_topology::files::{Error, scan};

/// Reads a list of root switches, one a line, each by its GUID or its name.
///
/// As in OpenSM, an adapter's GUID stands for the switch that it is cabled to.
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

/// Reads OpenSM's `torus-2QoS.conf`.
pub fn read_torus_config(path: impl AsRef<Path>) -> Result<TorusConfig, Error> {
    let text = Text::read(path.as_ref())?;
    let mut config = TorusConfig::default();
    let mut seed = TorusSeed::default();
    let mut has_shape = false;
    for line in text.lines() {
        let words: Vec<_> = line.uncommented().split_whitespace().collect();
        let Some((&keyword, values)) = words.split_first() else {
            continue;
        };
        let dimension = "xyz".find(keyword.chars().next().unwrap_or_default());
        match (
            keyword,
            dimension.map(|dimension| (dimension, &keyword[1..])),
        ) {
            ("torus" | "mesh", _) if has_shape => {
                return Err(line.error("the shape is given twice"));
            }
            ("torus" | "mesh", _) => {
                shape(line, keyword == "mesh", values, &mut config)?;
                has_shape = true;
            }
            ("next_seed", _) => config.seeds.push(std::mem::take(&mut seed)),
            (_, Some((dimension, direction @ ("p_link" | "m_link")))) => {
                let guid = |at: usize| values.get(at).copied().and_then(scan::guid);
                let (from, to) = guid(0).zip(guid(1)).ok_or_else(|| {
                    line.error(format!("expected two switch GUIDs after {keyword}"))
                })?;
                seed.links.push(SeedLink {
                    dimension,
                    positive: direction == "p_link",
                    from,
                    to,
                });
            }
            (_, Some((dimension, "_dateline"))) => {
                seed.datelines[dimension] = number(line, keyword, values)?;
            }
            ("portgroup_max_ports", _) => {
                config.portgroup_max_ports = Some(number(line, keyword, values)?)
            }
            // These order OpenSM's balancing and size its log.
            ("port_order" | "max_changes", _) => {}
            // A prompt or a banner has other characters in its first word.
            _ if keyword.chars().all(|c| c.is_ascii_lowercase() || c == '_')
                && (keyword.contains('_') || dimension.is_some()) =>
            {
                return Err(line.error(format!("unknown keyword {keyword}")));
            }
            _ => {}
        }
    }
    if !has_shape {
        return Err(text.error("no shape found: expected a line such as `torus 4 4 2`"));
    }
    config.seeds.push(seed);
    config.seeds.retain(|seed| !seed.links.is_empty());
    Ok(config)
}

fn number<T: FromStr>(line: Line<'_>, keyword: &str, values: &[&str]) -> Result<T, Error> {
    let number = values.first().and_then(|value| value.parse().ok());
    number.ok_or_else(|| line.error(format!("expected a whole number after {keyword}")))
}

fn shape(
    line: Line<'_>,
    is_mesh: bool,
    values: &[&str],
    config: &mut TorusConfig,
) -> Result<(), Error> {
    let malformed = || line.error("expected three sizes of at least 1, as in `torus 4 4M 1`");
    for dimension in 0..3 {
        let value = values.get(dimension).ok_or_else(malformed)?;
        let digits = value.strip_suffix(['m', 'M', 't', 'T']).unwrap_or(value);
        config.radices[dimension] = digits
            .parse()
            .ok()
            .filter(|&radix| radix > 0)
            .ok_or_else(malformed)?;
        config.mesh[dimension] =
            value.ends_with(['m', 'M']) || is_mesh && !value.ends_with(['t', 'T']);
    }
    Ok(())
}
