//! Which lanes wait for which: routes can deadlock only if this graph has a cycle.

use std::collections::{HashMap, VecDeque};

use super::classes::ClassRule;
use super::graph::Graph;

/// The lanes of one class on one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lanes {
    pub(crate) link: usize,
    pub(crate) class: u8,
}

/// For each turn from one link onto the next, the classes in which routes come to it.
#[derive(Clone, Debug)]
pub(crate) struct Dependencies {
    /// The turn from `link` onto `onward` is at `row[onward] + column[link]`. Routes to one
    /// destination come to a switch by many links and leave by one, so they share a row.
    row: Vec<u32>,
    column: Vec<u8>,
    turns: Vec<u32>,
}

impl Dependencies {
    pub(crate) fn new(graph: &Graph) -> Self {
        let (mut row, mut column, mut turns) = (Vec::new(), Vec::new(), 0);
        for link in &graph.links {
            row.push(turns as u32);
            turns += graph.links_from(link.from as usize).len();
            column.push((link.reverse as usize - graph.links_from(link.to as usize).start) as u8);
        }
        Self {
            row,
            column,
            turns: vec![0; turns],
        }
    }

    #[inline]
    fn turn(&self, link: usize, onward: usize) -> usize {
        self.row[onward] as usize + usize::from(self.column[link])
    }

    #[inline]
    pub(crate) fn add(&mut self, link: usize, onward: usize, classes: u32) {
        let turn = self.turn(link, onward);
        self.turns[turn] |= classes;
    }

    /// Adds those of other routes in the same fabric.
    pub(crate) fn merge(&mut self, other: &Self) {
        (self.turns.iter_mut().zip(&other.turns)).for_each(|(own, other)| *own |= other);
    }

    /// What the dependencies would be if every route stayed in class 0.
    pub(crate) fn in_one_class(&self) -> Self {
        let turns = self
            .turns
            .iter()
            .map(|&classes| u32::from(classes != 0))
            .collect();
        Self {
            row: self.row.clone(),
            column: self.column.clone(),
            turns,
        }
    }

    /// A short cycle of lanes, each awaited by a route that holds the one before.
    pub(crate) fn cycle(&self, graph: &Graph, rule: &ClassRule) -> Option<Vec<Lanes>> {
        let start = self.lanes_on_a_cycle(graph, rule, |_| true)?;
        let mut came_from = HashMap::new();
        let mut queue = VecDeque::from([start]);
        while !came_from.contains_key(&start) {
            let held = queue.pop_front()?;
            for awaited in self.awaited(graph, rule, held) {
                came_from.entry(awaited).or_insert_with(|| {
                    queue.push_back(awaited);
                    held
                });
            }
        }
        let before = |lanes: &Lanes| Some(came_from[lanes]).filter(|_| *lanes != start);
        let mut cycle: Vec<_> = std::iter::successors(Some(came_from[&start]), before).collect();
        cycle.reverse();
        Some(cycle)
    }

    /// Searches depth first for lanes that lead back to themselves, from the links that `may_start`.
    pub(crate) fn lanes_on_a_cycle(
        &self,
        graph: &Graph,
        rule: &ClassRule,
        may_start: impl Fn(&usize) -> bool,
    ) -> Option<Lanes> {
        let classes = self
            .turns
            .iter()
            .fold(1, |all, classes| all | classes)
            .ilog2() as u8
            + 1;
        // Sets of classes, by link.
        let mut seen = vec![0u32; graph.links.len()];
        let mut on_stack = seen.clone();
        let mut stack = Vec::new();
        let mut starts = (0..graph.links.len())
            .filter(may_start)
            .flat_map(|link| (0..classes).map(move |class| Lanes { link, class }));
        loop {
            let next = match stack.last_mut() {
                Some((_, awaited)) => Iterator::next(awaited),
                None => starts.next(),
            };
            let Some(lanes) = next else {
                let (done, _): (Lanes, _) = stack.pop()?;
                on_stack[done.link] &= !(1 << done.class);
                continue;
            };
            let class = 1 << lanes.class;
            if on_stack[lanes.link] & class != 0 {
                return Some(lanes);
            }
            if seen[lanes.link] & class == 0 {
                seen[lanes.link] |= class;
                on_stack[lanes.link] |= class;
                stack.push((lanes, self.awaited(graph, rule, lanes)));
            }
        }
    }

    fn awaited(&self, graph: &Graph, rule: &ClassRule, held: Lanes) -> impl Iterator<Item = Lanes> {
        graph
            .links_from(graph.far_end(held.link))
            .filter(move |&onward| self.turns[self.turn(held.link, onward)] >> held.class & 1 != 0)
            .map(move |link| Lanes {
                link,
                class: rule.next(held.class, held.link, link),
            })
    }
}
