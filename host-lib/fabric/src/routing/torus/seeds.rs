//! From a torus configuration to pinned switches, and from a placed torus to a configuration.

use pioneer_topology::files::torus::{AXES, SeedLink, TorusFile, TorusSeed};

use super::embed::Cabling;
use super::grid::{Place, Size};
use super::{Torus, TorusConfig};
use crate::{SwitchId, Topology};

/// What OpenSM allows in a port group unless its configuration says otherwise.
const OPENSM_PORT_GROUP: usize = 16;

/// The configured size, if it suits a fabric of `switches`.
pub(super) fn size(config: &TorusConfig, switches: usize) -> Result<Size, String> {
    let size = Size(config.0.radices.map(|radix| radix as usize));
    let volume = size
        .0
        .iter()
        .fold(1usize, |volume, &radix| volume.saturating_mul(radix));
    if !(switches.max(1)..=4 * switches.max(1)).contains(&volume) {
        return Err(format!(
            "it has {switches} switches, and the configured {size} torus {volume}"
        ));
    }
    Ok(size)
}

/// The places that the first usable seed gives to switches, or `None` if there are no seeds.
pub(super) fn pins(
    topology: &Topology,
    cabling: &Cabling,
    config: &TorusConfig,
    size: Size,
) -> Result<Option<Vec<(usize, Place)>>, String> {
    let mut causes = Vec::new();
    for seed in config.0.seeds.iter().filter(|seed| !seed.links.is_empty()) {
        match seed_pins(topology, cabling, seed, size) {
            Ok(pins) => return Ok(Some(pins)),
            Err(cause) => causes.push(cause),
        }
    }
    if causes.is_empty() {
        return Ok(None);
    }
    let causes = causes.join("; ");
    Err(format!(
        "no configured seed is usable ({causes}); add one, or drop the configuration"
    ))
}

fn seed_pins(
    topology: &Topology,
    cabling: &Cabling,
    seed: &TorusSeed,
    size: Size,
) -> Result<Vec<(usize, Place)>, String> {
    let find = |guid: u64| {
        let mut live = cabling.live();
        live.find(|&switch| topology.switch_guid(SwitchId(switch as u32)) == guid)
            .ok_or_else(|| format!("switch {guid:#x} is missing"))
    };
    let centre = (0..3).fold([0; 3], |at, d| {
        size.step(at, d, -(seed.datelines[d] as isize))
    });
    let mut pins = vec![(find(seed.links[0].from)?, centre)];
    for link in &seed.links {
        if link.from != seed.links[0].from {
            return Err(format!(
                "links start at both {:#x} and {:#x}",
                seed.links[0].from, link.from
            ));
        }
        if size
            .dimensions()
            .all(|dimension| dimension != link.dimension)
        {
            let axis = AXES[link.dimension];
            return Err(format!("a {size} torus has no links along {axis}"));
        }
        let steps = if link.positive { 1 } else { -1 };
        let pin = (find(link.to)?, size.step(centre, link.dimension, steps));
        if !pins.contains(&pin) {
            pins.push(pin);
        }
    }
    for (index, &(switch, place)) in pins.iter().enumerate() {
        let clashes = |&(other, other_place): &(usize, Place)| {
            let cabled = cabling.neighbours(switch).contains(&other);
            other == switch
                || other_place == place
                || (cabled && size.dimension_between(place, other_place).is_none())
        };
        if pins[..index].iter().any(clashes) {
            let guid = topology.switch_guid(SwitchId(switch as u32));
            return Err(format!("switch {guid:#x} cannot be where its link puts it"));
        }
    }
    Ok(pins)
}

impl Torus<'_> {
    /// Describes this torus, with a second seed far from the first in case a switch dies.
    pub(crate) fn config(&self) -> TorusConfig {
        let size = self.grid.size;
        let usable = || {
            size.places()
                .filter_map(|place| Some((place, self.seed_at(place)?)))
        };
        let mut seeds = Vec::new();
        if let Some((first, seed)) = usable().next() {
            let guids = |seed: &TorusSeed| -> Vec<u64> {
                seed.links
                    .iter()
                    .flat_map(|link| [link.from, link.to])
                    .collect()
            };
            let taken = guids(&seed);
            let apart =
                usable().filter(|(_, other)| guids(other).iter().all(|g| !taken.contains(g)));
            let distance = |place: Place| -> usize {
                let along = |d: usize| place[d].abs_diff(first[d]);
                (0..3).map(|d| along(d).min(size.0[d] - along(d))).sum()
            };
            seeds.push(seed);
            seeds.extend(
                apart
                    .max_by_key(|&(place, _)| distance(place))
                    .map(|(_, seed)| seed),
            );
        }
        let hosts = self.graph.hosts_on.iter().map(Vec::len);
        let bundles = size
            .places()
            .flat_map(|at| size.dimensions().map(move |d| self.cables(at, d, 1)));
        let group = hosts.chain(bundles).max().unwrap_or(0) + 1;
        TorusConfig(TorusFile {
            radices: size.0.map(|radix| radix as u32),
            mesh: std::array::from_fn(|d| self.is_open(d) && self.edge(d) == Some(0)),
            seeds,
            portgroup_max_ports: (group > OPENSM_PORT_GROUP).then_some(group as u32),
        })
    }

    /// A seed at `place`, if its switch has the links. A ring of four needs both directions.
    fn seed_at(&self, place: Place) -> Option<TorusSeed> {
        let size = self.grid.size;
        let guid = |place| {
            Some(
                self.topology
                    .switch_guid(SwitchId(self.grid.switch_at(place)? as u32)),
            )
        };
        let mut links = Vec::new();
        for dimension in size.dimensions() {
            let both = size.0[dimension] == 4 && self.wraps(dimension);
            for steps in [1, -1].into_iter().take(if both { 2 } else { 1 }) {
                if self.cables(place, dimension, steps) == 0 {
                    return None;
                }
                let (from, to) = (guid(place)?, guid(size.step(place, dimension, steps))?);
                links.push(SeedLink {
                    dimension,
                    positive: steps > 0,
                    from,
                    to,
                });
            }
        }
        Some(TorusSeed {
            links,
            datelines: place.map(|at| -(at as i32)),
        })
    }
}
