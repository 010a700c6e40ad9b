//! Finds, for one destination, the links that each switch may forward on.
//!
//! Any pick among those links gives routes that are as short as the engine's limit on back turns
//! allows, so balancing need not know which engine it works for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use super::graph::{Graph, Link};
use super::table::Entry;

/// A link to another machine is longer than any path inside one.
const MACHINE_HOP: u64 = 1 << 20;
/// When the goal is to minimise [`Turns`], one unit of them costs more than any length.
const TURN_COST: u64 = 1 << 40;

/// What the rest of a route needs in lane classes: four times its back turns, plus the number of
/// stages above that of its first link. The order is kept when a link is prepended: the lower of
/// two values never gives the higher result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turns(u8);

impl Turns {
    /// The highest value that has `back_turns`.
    fn highest(back_turns: u8) -> Self {
        Self(back_turns * 4 + 3)
    }

    /// The value once a link of `stage` is prepended.
    fn prepend(self, stage: u8) -> Self {
        let turns = self.0 & !3 | (3 - stage);
        Self(if turns < self.0 { turns + 4 } else { turns })
    }

    /// The highest value that stays within this limit once a link of `stage` is prepended.
    fn left_after(self, stage: u8) -> Self {
        let turns = self.0 & !3 | (3 - stage);
        Self(if turns > self.0 { turns - 4 } else { turns })
    }
}

/// What the search minimises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Links.
    Length,
    /// Back turns, and then links: dimension order wherever it exists.
    BackTurns,
    /// Back turns, then early stages, then links. It finds a path whenever there is a legal one.
    Reach,
}

impl Goal {
    fn penalty(self, turns: Turns) -> u64 {
        match self {
            Self::Length => 0,
            Self::BackTurns => u64::from(turns.0 / 4) * TURN_COST,
            Self::Reach => u64::from(turns.0) * TURN_COST,
        }
    }
}

/// Which paths an engine accepts.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Each link's stage.
    pub(crate) stage: Vec<u8>,
    pub(crate) max_back_turns: u8,
    pub(crate) goal: Goal,
}

impl Policy {
    pub(crate) fn shortest(stage: Vec<u8>, max_back_turns: u8) -> Self {
        Self {
            stage,
            max_back_turns,
            goal: Goal::Length,
        }
    }
}

/// What the search needs of a link, packed so that a switch's links share a few cache lines.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Step {
    to: u32,
    /// 1, or [`MACHINE_HOP`].
    length: u32,
    stage: u8,
    /// The stage of the link that runs the other way.
    reverse_stage: u8,
}

/// The cost and the turns of a switch's best path. Costs compare first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Best {
    cost: u64,
    turns: Turns,
}

impl Best {
    const NONE: Self = Self {
        cost: u64::MAX,
        turns: Turns(0),
    };

    /// This path, which must exist, once a link is prepended.
    #[inline]
    fn after(self, stage: u8, length: u32, goal: Goal) -> Self {
        let turns = self.turns.prepend(stage);
        let penalty = goal.penalty(turns) - goal.penalty(self.turns);
        let cost = self.cost + u64::from(length) + penalty;
        Self { cost, turns }
    }
}

/// The acceptable links toward one destination switch at a time.
pub(crate) struct Paths<'a> {
    graph: &'a Graph,
    policy: &'a Policy,
    /// The connected part of the fabric that each switch is in.
    part: Vec<u32>,
    /// The connected part of one machine that each switch is in.
    island: &'a [u32],
    steps: Vec<Step>,
    best: Vec<Best>,
    /// The most turns that each switch may take, given the routes that come through it.
    allowance: Vec<Turns>,
    /// The switches that reach the destination. Each comes after all that it may forward to.
    pub(crate) order: Vec<u32>,
    choices: Vec<u32>,
    choices_of: Vec<Range<u32>>,
}

impl<'a> Paths<'a> {
    pub(crate) fn new(graph: &'a Graph, policy: &'a Policy, island: &'a [u32]) -> Self {
        let switches = graph.switches();
        let step = |(link, &stage): (&Link, &u8)| Step {
            to: link.to,
            length: if island[link.from as usize] == island[link.to as usize] {
                1
            } else {
                MACHINE_HOP as u32
            },
            stage,
            reverse_stage: policy.stage[link.reverse as usize],
        };
        Self {
            graph,
            policy,
            part: graph.parts(|_| true),
            island,
            steps: graph.links.iter().zip(&policy.stage).map(step).collect(),
            best: vec![Best::NONE; switches],
            allowance: vec![Turns(0); switches],
            order: Vec::new(),
            choices: vec![0; graph.links.len()],
            choices_of: vec![0..0; switches],
        }
    }

    /// The links that `switch`, which must be in `order`, may forward on.
    #[inline]
    pub(crate) fn choices(&self, switch: usize) -> &[u32] {
        let range = &self.choices_of[switch];
        &self.choices[range.start as usize..range.end as usize]
    }

    /// Fills `entries` with the choice of each switch that `rank` gives the place of.
    pub(crate) fn pick(&self, entries: &mut [Entry], rank: impl Fn(usize, &[u32]) -> usize) {
        entries[self.order[0] as usize] = Entry::DELIVER;
        for switch in self.order[1..].iter().map(|&switch| switch as usize) {
            let choices = self.choices(switch);
            entries[switch] =
                Entry::forward(self.graph, switch, choices[rank(switch, choices)] as usize);
        }
    }

    /// The links on the paths from `switch`, which must be in `order`, inside one machine.
    pub(crate) fn length(&self, switch: usize) -> u64 {
        self.best[switch].cost % MACHINE_HOP
    }

    /// Finds the paths to `destination`.
    pub(crate) fn aim_at(&mut self, destination: usize) {
        if let Some(last) = self.order.first().map(|&last| last as usize)
            && self.are_twins(last, destination)
        {
            return self.exchange(last, destination);
        }
        // The common goal is named, so that the compiler makes a search with no penalties for it.
        let goal = match self.policy.goal {
            Goal::Length => {
                self.search(destination, Goal::Length);
                if !self.strands_a_switch(destination) {
                    return self.collect_choices(Goal::Length);
                }
                // A table has one entry for a destination, so a switch's own shortest path can use
                // up turns that the switches behind it need.
                Goal::Reach
            }
            goal => goal,
        };
        self.search(destination, goal);
        self.collect_choices(goal);
    }

    /// Whether two switches have the same links to the same others, as the leaves of a pod do.
    fn are_twins(&self, a: usize, b: usize) -> bool {
        let steps = |switch| &self.steps[self.graph.links_from(switch)];
        let leads_elsewhere = |step: &Step| ![a, b].contains(&(step.to as usize));
        a != b
            && steps(a) == steps(b)
            && !steps(a).is_empty()
            && steps(a).iter().all(leads_elsewhere)
    }

    /// Turns the paths to `old` into those to its twin, which are their mirror image.
    fn exchange(&mut self, old: usize, new: usize) {
        let graph = self.graph;
        let mirror = |link: usize, from: usize, to: usize| {
            link - graph.links_from(from).start + graph.links_from(to).start
        };
        let twin = |switch: usize| if switch == old { new } else { old };
        self.best.swap(old, new);
        self.choices_of.swap(old, new);
        for switch in &mut self.order {
            if [old, new].contains(&(*switch as usize)) {
                *switch = twin(*switch as usize) as u32;
            }
        }
        let mut neighbours: Vec<usize> = graph.neighbours(old).collect();
        neighbours.sort_unstable();
        neighbours.dedup();
        for switch in neighbours.into_iter().chain([old]) {
            let range = &self.choices_of[switch];
            let choices = &mut self.choices[range.start as usize..range.end as usize];
            for choice in &mut *choices {
                let link = &graph.links[*choice as usize];
                let to = link.to as usize;
                if switch == old {
                    *choice = mirror(*choice as usize, new, old) as u32;
                } else if [old, new].contains(&to) {
                    *choice = graph.links[mirror(link.reverse as usize, to, twin(to))].reverse;
                }
            }
            choices.sort_unstable();
        }
    }

    fn strands_a_switch(&self, destination: usize) -> bool {
        self.best
            .iter()
            .enumerate()
            .any(|(switch, &Best { cost, .. })| {
                (cost == u64::MAX && self.part[switch] == self.part[destination])
                    || (cost >= MACHINE_HOP && self.island[switch] == self.island[destination])
            })
    }

    /// Dijkstra's search outward from the destination. Most steps cost 1 and so arrive in order:
    /// those skip the heap.
    #[inline(always)]
    fn search(&mut self, destination: usize, goal: Goal) {
        let (best, limit) = (
            &mut self.best[..],
            Turns::highest(self.policy.max_back_turns),
        );
        best.fill(Best::NONE);
        best[destination].cost = 0;
        self.order.clear();
        let mut near = VecDeque::from([(0, destination)]);
        let mut far = BinaryHeap::new();
        loop {
            let next = match (near.front(), far.peek()) {
                (Some(a), Some(Reverse(b))) if a < b => near.pop_front(),
                (_, None) => near.pop_front(),
                _ => far.pop().map(|Reverse(entry)| entry),
            };
            let Some((reached_at, to)) = next else { return };
            let onward = best[to];
            if reached_at != onward.cost {
                continue;
            }
            self.order.push(to as u32);
            for outward in &self.steps[self.graph.links_from(to)] {
                let from = outward.to as usize;
                let known = &mut best[from];
                if known.cost <= reached_at {
                    continue;
                }
                let path = onward.after(outward.reverse_stage, outward.length, goal);
                if path >= *known || path.turns > limit {
                    continue;
                }
                if path.cost < known.cost && path.cost == reached_at + 1 {
                    near.push_back((path.cost, from));
                } else if path.cost < known.cost {
                    far.push(Reverse((path.cost, from)));
                }
                *known = path;
            }
        }
    }

    /// Keeps the links on best paths, less those that would give some route too many turns.
    ///
    /// A switch with no hosts has routes too: in InfiniBand it answers queries.
    #[inline(always)]
    fn collect_choices(&mut self, goal: Goal) {
        let (best, allowance, choices) = (
            &self.best[..],
            &mut self.allowance[..],
            &mut self.choices[..],
        );
        allowance.fill(Turns::highest(self.policy.max_back_turns));
        self.choices_of.fill(0..0);
        let mut count = 0;
        for from in self.order.iter().rev().map(|&from| from as usize) {
            let own = best[from];
            let limit = match goal {
                Goal::BackTurns => allowance[from].min(Turns::highest(own.turns.0 / 4)),
                Goal::Length | Goal::Reach => allowance[from],
            };
            let (start, links) = (count, self.graph.links_from(from));
            for (link, step) in links.clone().zip(&self.steps[links]) {
                let to = step.to as usize;
                if best[to].cost >= own.cost {
                    continue;
                }
                let path = best[to].after(step.stage, step.length, goal);
                if path.cost == own.cost && path.turns <= limit {
                    choices[count] = link as u32;
                    count += 1;
                    allowance[to] = allowance[to].min(limit.left_after(step.stage));
                }
            }
            self.choices_of[from] = start as u32..count as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Builtin;
    use crate::routing::updown;

    #[test]
    fn paths_taken_over_from_a_twin_are_those_of_a_new_search() {
        for (shape, down) in [("fattree:6x3", 60), ("fattree:8x2", 33), ("ring:4", 99)] {
            let topology = shape.parse::<Builtin>().unwrap().build(None).unwrap();
            let graph = Graph::new(&topology, |cable| cable.0 != down);
            let island = vec![0; graph.switches()];
            let stages = updown::stages(&graph, &updown::depths(&graph, &[]), &island);
            let policy = Policy::shortest(stages, 0);
            let of = |paths: &Paths| {
                let mut order = paths.order.clone();
                order.sort_unstable();
                let each = |switch| (paths.choices(switch).to_vec(), paths.length(switch));
                Vec::from_iter(order.into_iter().map(|switch| each(switch as usize)))
            };
            let mut reused = Paths::new(&graph, &policy, &island);
            for destination in (0..graph.switches()).chain([0, 2, 1, 3]) {
                let mut fresh = Paths::new(&graph, &policy, &island);
                fresh.aim_at(destination);
                reused.aim_at(destination);
                assert_eq!(of(&reused), of(&fresh), "{shape} to {destination}");
            }
        }
    }
}
