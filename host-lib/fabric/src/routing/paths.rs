//! Finds, for one destination, the links that each switch may forward on.
//!
//! Any pick among those links gives routes that are as short as the engine's limit on back turns
//! allows, so balancing need not know which engine it works for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use super::graph::Graph;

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

/// The acceptable links toward one destination switch at a time.
pub(crate) struct Paths<'a> {
    graph: &'a Graph,
    policy: &'a Policy,
    /// The connected part of the fabric that each switch is in.
    part: Vec<u32>,
    /// The connected part of one machine that each switch is in.
    island: &'a [u32],
    cost: Vec<u64>,
    turns: Vec<Turns>,
    /// The most turns that each switch may take, given the routes that come through it.
    allowance: Vec<Option<Turns>>,
    /// The switches that reach the destination. Each comes after all that it may forward to.
    pub(crate) order: Vec<u32>,
    choices: Vec<u32>,
    choices_of: Vec<Range<u32>>,
}

impl<'a> Paths<'a> {
    pub(crate) fn new(graph: &'a Graph, policy: &'a Policy, island: &'a [u32]) -> Self {
        let switches = graph.switches();
        Self {
            graph,
            policy,
            part: graph.parts(|_| true),
            island,
            cost: vec![0; switches],
            turns: vec![Turns(0); switches],
            allowance: vec![None; switches],
            order: Vec::new(),
            choices: Vec::new(),
            choices_of: vec![0..0; switches],
        }
    }

    /// The links that `switch`, which must be in `order`, may forward on.
    #[inline]
    pub(crate) fn choices(&self, switch: usize) -> &[u32] {
        let range = &self.choices_of[switch];
        &self.choices[range.start as usize..range.end as usize]
    }

    /// The links on the paths from `switch`, which must be in `order`, inside one machine.
    pub(crate) fn length(&self, switch: usize) -> u64 {
        self.cost[switch] % MACHINE_HOP
    }

    /// Finds the paths to `destination`.
    pub(crate) fn aim_at(&mut self, destination: usize) {
        let mut goal = self.policy.goal;
        self.search(destination, goal);
        // A table has one entry for a destination, so a switch's own shortest path can use up
        // turns that the switches behind it need.
        if goal == Goal::Length && self.strands_a_switch(destination) {
            goal = Goal::Reach;
            self.search(destination, goal);
        }
        self.collect_choices(goal);
    }

    fn strands_a_switch(&self, destination: usize) -> bool {
        self.cost.iter().enumerate().any(|(switch, &cost)| {
            (cost == u64::MAX && self.part[switch] == self.part[destination])
                || (cost >= MACHINE_HOP && self.island[switch] == self.island[destination])
        })
    }

    /// The cost and turns of the best path that starts with `link`, which leads from `from` to `to`.
    #[inline]
    fn through(&self, link: usize, from: usize, to: usize, goal: Goal) -> (u64, Turns) {
        let turns = self.turns[to].prepend(self.policy.stage[link]);
        let length = if self.island[from] == self.island[to] {
            1
        } else {
            MACHINE_HOP
        };
        let penalty = goal.penalty(turns) - goal.penalty(self.turns[to]);
        (self.cost[to].saturating_add(length + penalty), turns)
    }

    /// Dijkstra's search outward from the destination. Most steps cost 1 and so arrive in order:
    /// those skip the heap.
    fn search(&mut self, destination: usize, goal: Goal) {
        let limit = Turns::highest(self.policy.max_back_turns);
        self.cost.fill(u64::MAX);
        self.cost[destination] = 0;
        self.turns[destination] = Turns(0);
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
            if reached_at != self.cost[to] {
                continue;
            }
            self.order.push(to as u32);
            for outward in &self.graph.links[self.graph.links_from(to)] {
                let from = outward.to as usize;
                if self.cost[from] <= reached_at {
                    continue;
                }
                let (cost, turns) = self.through(outward.reverse as usize, from, to, goal);
                if turns > limit || (cost, turns) >= (self.cost[from], self.turns[from]) {
                    continue;
                }
                if cost < self.cost[from] && cost == reached_at + 1 {
                    near.push_back((cost, from));
                } else if cost < self.cost[from] {
                    far.push(Reverse((cost, from)));
                }
                (self.cost[from], self.turns[from]) = (cost, turns);
            }
        }
    }

    /// Keeps the links on best paths, less those that would give some host's route too many turns.
    fn collect_choices(&mut self, goal: Goal) {
        self.choices.clear();
        self.allowance.fill(None);
        for &from in self.order.iter().rev() {
            let from = from as usize;
            let own_limit = Turns::highest(match goal {
                Goal::BackTurns => self.turns[from].0 / 4,
                Goal::Length | Goal::Reach => self.policy.max_back_turns,
            });
            let limit = self.allowance[from].map_or(own_limit, |turns| turns.min(own_limit));
            let carries_routes =
                self.allowance[from].is_some() || !self.graph.hosts_on[from].is_empty();
            let start = self.choices.len() as u32;
            for link in self.graph.links_from(from) {
                let to = self.graph.links[link].to as usize;
                if self.cost[to] >= self.cost[from] {
                    continue;
                }
                let (cost, turns) = self.through(link, from, to, goal);
                if cost == self.cost[from] && turns <= limit {
                    self.choices.push(link as u32);
                    if carries_routes {
                        let left = limit.left_after(self.policy.stage[link]);
                        self.allowance[to] = Some(self.allowance[to].map_or(left, |a| a.min(left)));
                    }
                }
            }
            self.choices_of[from] = start..self.choices.len() as u32;
        }
    }
}
