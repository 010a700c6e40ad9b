//! Finds each switch's place on a torus from the cabling alone.
//!
//! It is a backtracking search for places at which every cable joins neighbours. Missing cables and
//! switches constrain nothing, so damage needs no special case. Switches that have the most placed
//! neighbours go first: nearly all of them then have one possible place.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use super::grid::{Grid, Place, Size};
use crate::routing::graph::Graph;

/// The search of one size gives up after this many placements for each switch.
const PLACINGS_PER_SWITCH: usize = 200;
/// The most dead switches that discovery considers.
const MAX_DEAD: usize = 24;

/// A few faults can leave a torus of up to this many switches with no square.
const ALWAYS_SEARCHED: usize = 16;

/// Each switch's neighbours, without repeats or itself.
pub(super) struct Cabling(Vec<Vec<usize>>);

impl Cabling {
    pub(super) fn new(graph: &Graph) -> Self {
        let distinct = |switch| {
            let mut others: Vec<usize> =
                graph.neighbours(switch).filter(|&n| n != switch).collect();
            others.sort_unstable();
            others.dedup();
            others
        };
        Self((0..graph.switches()).map(distinct).collect())
    }

    pub(super) fn neighbours(&self, switch: usize) -> &[usize] {
        &self.0[switch]
    }

    /// The switches that are cabled to another. The rest count as dead.
    pub(super) fn live(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.0.len()).filter(|&switch| !self.0[switch].is_empty())
    }

    /// The first of the switches that have the most neighbours.
    pub(super) fn best_connected(&self) -> Option<usize> {
        (0..self.0.len())
            .rev()
            .max_by_key(|&switch| self.0[switch].len())
    }

    /// Whether a search is worth its time: the fabric is small, a ring, or mostly made of squares.
    pub(super) fn resembles_a_grid(&self) -> bool {
        let on_a_square = |&corner: &usize| {
            let two_away = self.0[corner].iter().flat_map(|&next| &self.0[next]);
            let mut opposite: Vec<_> = two_away.filter(|&&switch| switch != corner).collect();
            opposite.sort_unstable();
            opposite.windows(2).any(|pair| pair[0] == pair[1])
        };
        self.live().count() <= ALWAYS_SEARCHED
            || self.0.iter().all(|neighbours| neighbours.len() <= 2)
            || 2 * self.live().filter(on_a_square).count() >= self.live().count()
    }

    /// The sizes that the fabric could have: fewest dead switches first, then fewest dimensions.
    pub(super) fn possible_sizes(&self) -> Vec<Size> {
        let live = self.live().count().max(1);
        let most_neighbours = self.0.iter().map(Vec::len).max().unwrap_or(0);
        let mut sizes = Vec::new();
        for volume in live..=live + (live / 4).min(MAX_DEAD) {
            for z in (1..)
                .take_while(|z| z * z * z <= volume)
                .filter(|z| volume % z == 0)
            {
                let area = volume / z;
                let ys = (z..)
                    .take_while(|y| y * y <= area)
                    .filter(|y| area % y == 0);
                sizes.extend(ys.map(|y| Size([area / y, y, z])));
            }
        }
        let room = |size: &Size| size.0.iter().map(|radix| (radix - 1).min(2)).sum::<usize>();
        sizes.retain(|size| room(size) >= most_neighbours);
        sizes.sort_by_key(|size| (size.volume(), size.dimensions().count(), size.0[0]));
        sizes
    }

    /// Shows `visit` the ways to place the switches that `pins` reach, until it breaks.
    ///
    /// A lone pin at the origin fixes no direction, so mirror images are then left out.
    pub(super) fn embed(
        &self,
        size: Size,
        pins: &[(usize, Place)],
        mut visit: impl FnMut(&Grid) -> ControlFlow<()>,
    ) {
        let mut grid = Grid::new(size, self.0.len());
        for &(switch, place) in pins {
            grid.put(switch, place);
        }
        let order = self.placing_order(pins);
        // For each switch being tried: its other places, and the dimensions entered before it.
        let mut stack: Vec<(Vec<Place>, [bool; 3])> = Vec::new();
        let mut entered = [pins.len() > 1; 3];
        for _ in 0..PLACINGS_PER_SWITCH * (order.len() + 10) {
            match order.get(stack.len()) {
                Some(&switch) => stack.push((self.places_for(switch, &grid, entered), entered)),
                None if visit(&grid).is_break() => return,
                None => {}
            }
            loop {
                let Some(depth) = stack.len().checked_sub(1) else {
                    return;
                };
                let (places, before) = &mut stack[depth];
                grid.take(order[depth]);
                if let Some(place) = places.pop() {
                    grid.put(order[depth], place);
                    entered = std::array::from_fn(|d| before[d] || place[d] != 0);
                    break;
                }
                stack.pop();
            }
        }
    }

    fn placing_order(&self, pins: &[(usize, Place)]) -> Vec<usize> {
        let mut placed = vec![false; self.0.len()];
        let mut placed_neighbours = vec![0; self.0.len()];
        let mut order = Vec::new();
        let mut queue: BinaryHeap<_> = pins
            .iter()
            .map(|&(switch, _)| (usize::MAX, Reverse(0), switch))
            .collect();
        while let Some((.., switch)) = queue.pop() {
            if std::mem::replace(&mut placed[switch], true) {
                continue;
            }
            order.push(switch);
            for &next in &self.0[switch] {
                placed_neighbours[next] += 1;
                queue.push((placed_neighbours[next], Reverse(order.len()), next));
            }
        }
        order.split_off(pins.len())
    }

    /// The free places beside all of the placed neighbours of `switch`, the likeliest last.
    fn places_for(&self, switch: usize, grid: &Grid, entered: [bool; 3]) -> Vec<Place> {
        let size = grid.size;
        let placed = || {
            self.0[switch]
                .iter()
                .filter_map(|&next| grid.place_of(next))
        };
        let Some(anchor) = placed().next() else {
            return Vec::new();
        };
        let mut places = Vec::new();
        for dimension in size.dimensions() {
            let has_free_twin =
                (0..dimension).any(|d| !entered[d] && size.0[d] == size.0[dimension]);
            let directions: &[isize] = match (entered[dimension], size.0[dimension]) {
                (false, _) if has_free_twin => &[],
                (false, _) | (true, 2) => &[1],
                (true, _) => &[1, -1],
            };
            places.extend(
                directions
                    .iter()
                    .map(|&steps| size.step(anchor, dimension, steps)),
            );
        }
        places.retain(|&place| {
            grid.switch_at(place).is_none()
                && placed().all(|other| size.dimension_between(place, other).is_some())
        });
        places.reverse();
        places
    }
}
