//! Reads a fabric as a torus: its size, each switch's place, and what is broken.

mod config;
mod embed;
mod grid;
mod seeds;

use std::ops::ControlFlow;

use pioneer_topology::files::torus::AXES;

pub use self::config::TorusConfig;
use self::embed::Cabling;
use self::grid::{Grid, Place, Size};
use super::balance::TieBreak;
use super::graph::{Graph, Link};
use crate::{SwitchId, Topology};

/// A fabric with its switches placed on a torus.
pub(crate) struct Torus<'a> {
    topology: &'a Topology,
    graph: &'a Graph,
    grid: Grid,
}

/// Places the switches as `config` says, or as the cabling does, or says why they form no torus.
pub(crate) fn find<'a>(
    topology: &'a Topology,
    graph: &'a Graph,
    config: Option<&TorusConfig>,
) -> Result<Torus<'a>, String> {
    let cabling = Cabling::new(graph);
    let name = |switch: usize| topology.describe(SwitchId(switch as u32));
    let start = cabling.best_connected().ok_or("it has no switches")?;
    if let neighbours @ 7.. = cabling.neighbours(start).len() {
        let start = name(start);
        return Err(format!(
            "it is no torus, since {start} is cabled to {neighbours} switches, not 6 or fewer"
        ));
    }
    let part = graph.parts(|_| true);
    if let Some(apart) = cabling.live().find(|&switch| part[switch] != part[start]) {
        return Err(format!(
            "no cables lead from {} to {}",
            name(start),
            name(apart)
        ));
    }

    let origin = vec![(start, [0; 3])];
    let torus = if let Some(config) = config {
        let size = seeds::size(config, cabling.live().count())?;
        let pins = seeds::pins(topology, &cabling, config, size)?.unwrap_or(origin);
        let torus = best_embedding(topology, graph, &cabling, &[size], &pins)
            .ok_or_else(|| format!("its cabling does not fit the configured {size} torus"))?;
        if let Some(d) = size
            .dimensions()
            .find(|&d| config.0.mesh[d] && torus.wraps(d))
        {
            return Err(format!(
                "{} is configured as a mesh, but its cables form rings",
                AXES[d]
            ));
        }
        torus
    } else {
        let sizes = if cabling.resembles_a_grid() {
            cabling.possible_sizes()
        } else {
            Vec::new()
        };
        let torus = best_embedding(topology, graph, &cabling, &sizes, &origin);
        torus
            .ok_or("its cabling fits no torus or mesh of up to three dimensions")?
            .oriented()
    };
    let split = torus.split_rings().next();
    split.map_or(Ok(()), |(dimension, pieces)| {
        Err(format!(
            "as a {} torus, its {} ring through {} is split, and {} is in another piece; \
             mend a cable or switch of that ring",
            torus.grid.size,
            AXES[dimension],
            name(pieces[0]),
            name(pieces[1]),
        ))
    })?;
    Ok(torus)
}

/// Each switch's coordinates, if the cabling forms a torus that holds them all.
pub(crate) fn coordinates(topology: &Topology, graph: &Graph) -> Option<Vec<[usize; 3]>> {
    let grid = find(topology, graph, None).ok()?.grid;
    (0..graph.switches())
        .map(|switch| grid.place_of(switch))
        .collect()
}

/// The damage that an embedding implies. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Defects {
    /// Dead switches and split rings.
    faults: usize,
    split_rings: usize,
    uneven_dimensions: usize,
}

/// The embedding that explains the cabling with the fewest dead switches and split rings.
///
/// Cabling can leave a choice: a ring of four is also a square of two dimensions.
fn best_embedding<'a>(
    topology: &'a Topology,
    graph: &'a Graph,
    cabling: &Cabling,
    sizes: &[Size],
    pins: &[(usize, Place)],
) -> Option<Torus<'a>> {
    let live = cabling.live().count();
    let mut best: Option<(Defects, Torus)> = None;
    for &size in sizes {
        let dead = size.volume() - live;
        if best
            .as_ref()
            .is_some_and(|(least, _)| least.split_rings == 0 || least.faults < dead)
        {
            break;
        }
        cabling.embed(size, pins, |grid| {
            let torus = Torus {
                topology,
                graph,
                grid: grid.clone(),
            };
            let (split_rings, uneven_dimensions) =
                (torus.split_rings().count(), torus.uneven_dimensions());
            let defects = Defects {
                faults: dead + split_rings,
                split_rings,
                uneven_dimensions,
            };
            if best.as_ref().is_none_or(|(least, _)| defects < *least) {
                best = Some((defects, torus));
            }
            match split_rings + uneven_dimensions {
                0 => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        });
    }
    best.map(|(_, torus)| torus)
}

impl Torus<'_> {
    /// Each link's stage, which is its dimension.
    pub(crate) fn stages(&self) -> Vec<u8> {
        self.graph
            .links
            .iter()
            .map(|link| self.dimension(link).unwrap_or(0) as u8)
            .collect()
    }

    /// Whether each link crosses a dateline. A broken ring needs none, and nor does a ring of
    /// three, where no route takes two links.
    pub(crate) fn datelines(&self) -> Vec<bool> {
        let crosses = |link: &Link| {
            let dimension = self.dimension(link)?;
            let [from, to] = [link.from, link.to].map(|end| self.grid.place_of(end as usize));
            let (from, to) = (from?, to?);
            let wraps = from[dimension].abs_diff(to[dimension]) >= 3;
            Some(wraps && self.pieces(from, dimension).is_empty())
        };
        self.graph
            .links
            .iter()
            .map(|link| crosses(link) == Some(true))
            .collect()
    }

    /// Sends routes to alternate places of a ring opposite ways, when they go halfway around.
    pub(crate) fn tie_break(&self) -> TieBreak {
        let rises = |link: &Link| {
            let ahead = self.grid.size.step(
                self.grid.place_of(link.from as usize)?,
                self.dimension(link)?,
                1,
            );
            self.grid.switch_at(ahead)
        };
        let is_even = |place: Place| place.iter().sum::<usize>() % 2 == 0;
        let places = (0..self.graph.switches()).map(|switch| self.grid.place_of(switch));
        TieBreak {
            link_rises: self
                .graph
                .links
                .iter()
                .map(|link| rises(link) == Some(link.to as usize))
                .collect(),
            first_host_rises: places.map(|place| place.is_some_and(is_even)).collect(),
        }
    }

    /// Says what shape was found, and what damage.
    pub(crate) fn notes(&self) -> Vec<String> {
        let size = self.grid.size;
        let is_mesh =
            size.dimensions().any(|d| self.is_open(d)) && !size.dimensions().any(|d| self.wraps(d));
        let mut notes = vec![format!(
            "the fabric is a {size} {}",
            if is_mesh { "mesh" } else { "torus" }
        )];
        let dead = size
            .places()
            .filter(|&place| self.grid.switch_at(place).is_none());
        notes.extend(
            dead.map(|[x, y, z]| format!("routes go around the missing switch at ({x}, {y}, {z})")),
        );
        notes
    }

    /// Turns the torus so that z runs through the chassis, or else along dead switches, and open
    /// dimensions start at their edge.
    ///
    /// z is routed last, so neighbours that fail together along it block at most one of a route's
    /// turns.
    fn oriented(self) -> Self {
        let size = self.grid.size;
        let chassis = |switch: u32| self.topology.node(SwitchId(switch)).chassis();
        let mut affinity = [(0, 0); 3];
        for link in &self.graph.links {
            let inside = chassis(link.from).is_some() && chassis(link.from) == chassis(link.to);
            if let Some(dimension) = self.dimension(link).filter(|_| inside) {
                affinity[dimension].0 += 1;
            }
        }
        let is_dead = |place| self.grid.switch_at(place).is_none();
        for dimension in size.dimensions() {
            let in_a_row =
                |&place: &Place| is_dead(place) && is_dead(size.step(place, dimension, 1));
            affinity[dimension].1 = size.places().filter(in_a_row).count();
        }
        let z = (0..3)
            .max_by_key(|&dimension| affinity[dimension])
            .unwrap_or(2);
        let turned = |mut triple: [usize; 3]| {
            triple[z..].rotate_left(1);
            triple
        };
        let edges: [usize; 3] = std::array::from_fn(|d| self.edge(d).unwrap_or(0));
        let shifted =
            |place| (0..3).fold(place, |place, d| size.step(place, d, -(edges[d] as isize)));
        let grid = self
            .grid
            .rearranged(Size(turned(size.0)), |place| turned(shifted(place)));
        Self { grid, ..self }
    }

    fn dimension(&self, link: &Link) -> Option<usize> {
        let [from, to] = [link.from, link.to].map(|end| self.grid.place_of(end as usize));
        self.grid.size.dimension_between(from?, to?)
    }

    /// How many cables join the switch at `place` to the one `steps` along `dimension`.
    fn cables(&self, place: Place, dimension: usize, steps: isize) -> usize {
        let far = self
            .grid
            .switch_at(self.grid.size.step(place, dimension, steps));
        let count = |near| {
            self.graph
                .neighbours(near)
                .filter(|&next| Some(next) == far)
                .count()
        };
        self.grid.switch_at(place).map_or(0, count)
    }

    /// The first switch of each piece of the ring through `place`. A whole ring has none.
    fn pieces(&self, place: Place, dimension: usize) -> Vec<usize> {
        let size = self.grid.size;
        let ring = (0..size.0[dimension] as isize).map(|steps| size.step(place, dimension, steps));
        let starts = ring.filter(|&place| self.cables(place, dimension, -1) == 0);
        starts
            .filter_map(|place| self.grid.switch_at(place))
            .collect()
    }

    /// A place on each ring along `dimension`.
    fn rings(&self, dimension: usize) -> impl Iterator<Item = Place> {
        self.grid
            .size
            .places()
            .filter(move |place| place[dimension] == 0)
    }

    /// The dimension and the pieces of each ring that is in more than one piece.
    fn split_rings(&self) -> impl Iterator<Item = (usize, Vec<usize>)> {
        let rings = self
            .grid
            .size
            .dimensions()
            .flat_map(|d| self.rings(d).map(move |ring| (d, ring)));
        rings
            .map(|(d, ring)| (d, self.pieces(ring, d)))
            .filter(|(_, pieces)| pieces.len() > 1)
    }

    /// The coordinate that no cable leads up to, if `dimension` has one.
    fn edge(&self, dimension: usize) -> Option<usize> {
        let size = self.grid.size;
        (0..size.0[dimension]).find(|&at| {
            let mut plane = self
                .rings(dimension)
                .map(|ring| size.step(ring, dimension, at as isize));
            plane.all(|place| self.cables(place, dimension, -1) == 0)
        })
    }

    fn is_open(&self, dimension: usize) -> bool {
        self.grid.size.0[dimension] > 2 && self.edge(dimension).is_some()
    }

    fn wraps(&self, dimension: usize) -> bool {
        self.grid.size.0[dimension] > 2 && self.edge(dimension).is_none()
    }

    /// The dimensions whose neighbours are not all joined by the same number of cables.
    fn uneven_dimensions(&self) -> usize {
        let is_uneven = |&dimension: &usize| {
            let places = self.grid.size.places();
            let mut counts = places
                .map(|place| self.cables(place, dimension, 1))
                .filter(|&n| n > 0);
            counts
                .next()
                .is_some_and(|first| counts.any(|count| count != first))
        };
        self.grid.size.dimensions().filter(is_uneven).count()
    }
}
