//! Moves paths off busy links, one destination at a time.

use super::choices::{Choice, Choices, cheapest};
use super::graph::Graph;
use super::table::Entry;

/// Costs that differ by less than this share are equal.
const ROUNDING: f64 = 1e-9;

/// A switch, for the destination at hand.
#[derive(Clone, Copy, Default)]
struct Stop {
    /// The hosts whose paths come through.
    flow: u32,
    /// How many switches come before it in the order of [`Choices`].
    position: u32,
    exit: Choice,
}

/// A link that a path gains or loses, and the switch that it leaves.
#[derive(Clone, Copy)]
struct Change {
    from: u32,
    link: u32,
    paths: i64,
}

pub(super) struct Improver<'a> {
    graph: &'a Graph,
    /// The paths on each link.
    pub(super) load: Vec<u64>,
    /// Each link's, or none if they are all 1.
    slowness: Vec<f32>,
    /// What one more path adds to each link's cost.
    marginal_cost: Vec<f64>,
    /// Scales loads so that the link that was busiest when the pass began costs 1.
    scale: f64,
    pub(super) worth_another_pass: bool,
    stops: Vec<Stop>,
    /// The marginal cost of the rest of the path, from each switch on.
    onward_cost: Vec<f64>,
    changes: Vec<Change>,
}

impl<'a> Improver<'a> {
    pub(super) fn new(graph: &'a Graph, load: Vec<u64>) -> Self {
        let mut slowness: Vec<_> = graph.links.iter().map(|link| link.slowness).collect();
        if slowness.iter().all(|&slowness| slowness == 1.0) {
            slowness.clear();
        }
        Self {
            graph,
            load,
            slowness,
            marginal_cost: vec![0.0; graph.links.len()],
            scale: 1.0,
            worth_another_pass: true,
            stops: vec![Stop::default(); graph.switches()],
            onward_cost: vec![0.0; graph.switches()],
            changes: Vec::new(),
        }
    }

    pub(super) fn start_pass(&mut self, peak: f64) {
        self.scale = 1.0 / peak;
        self.worth_another_pass = false;
        (0..self.load.len()).for_each(|link| self.set_load(link, self.load[link]));
    }

    /// Moves the paths through each switch to another of its choices, if that lowers total cost
    /// and does not raise the peak.
    pub(super) fn improve(&mut self, paths: &Choices, entries: &mut [Entry]) {
        self.follow(paths, entries);
        self.onward_cost[paths.destination] = 0.0;
        for (switch, choices) in paths.iter() {
            let Stop { flow, mut exit, .. } = self.stops[switch];
            let (best, least) = cheapest(choices, |choice| self.path_cost(choice));
            if flow == 0 || least < self.path_cost(exit) && self.divert_if_better(switch, best) {
                (exit, self.stops[switch].exit) = (best, best);
                entries[switch] = Entry::forward(self.graph, switch, best.link as usize);
            }
            self.onward_cost[switch] = self.path_cost(exit);
        }
    }

    /// Finds each switch's exit and flow.
    fn follow(&mut self, paths: &Choices, entries: &[Entry]) {
        let (graph, stops) = (self.graph, &mut self.stops[..]);
        for (stop, &hosts) in stops.iter_mut().zip(&graph.compute_hosts) {
            stop.flow = hosts as u32;
        }
        stops[paths.destination].position = 0;
        for (position, (switch, _)) in paths.iter().enumerate().rev() {
            let link = entries[switch].link(graph, switch);
            let link = link.expect("the first pass has chosen one");
            let (stop, to) = (&mut stops[switch], graph.far_end(link));
            stop.position = position as u32 + 1;
            (stop.exit.link, stop.exit.to) = (link as u32, to as u32);
            stops[to].flow += stops[switch].flow;
        }
    }

    /// The marginal cost of a path that starts with `choice`.
    #[inline]
    fn path_cost(&self, choice: Choice) -> f64 {
        self.marginal_cost[choice.link as usize] + self.onward_cost[choice.to as usize]
    }

    /// Says whether it has moved the paths through `switch` to `exit`.
    fn divert_if_better(&mut self, switch: usize, exit: Choice) -> bool {
        self.find_changes(switch, exit);
        let (mut before, mut after, mut raises_the_peak) = (0.0, 0.0, false);
        for change in &self.changes {
            let link = change.link as usize;
            before += self.cost(link, self.load[link]);
            let cost = self.cost(link, self.load[link].wrapping_add_signed(change.paths));
            after += cost;
            raises_the_peak |= cost > 1.0 + ROUNDING;
        }
        if raises_the_peak || after >= before * (1.0 - ROUNDING) {
            return false;
        }
        for index in 0..self.changes.len() {
            let Change { from, link, paths } = self.changes[index];
            let link = link as usize;
            self.set_load(link, self.load[link].wrapping_add_signed(paths));
            if from as usize != switch {
                let flow = &mut self.stops[from as usize].flow;
                *flow = flow.wrapping_add_signed(paths as i32);
            }
        }
        self.worth_another_pass = true;
        true
    }

    /// Follows the old path from `switch` and the one by `exit`, until they meet.
    #[inline]
    fn find_changes(&mut self, switch: usize, exit: Choice) {
        let Stop {
            flow, exit: old, ..
        } = self.stops[switch];
        let (mut ends, paths) = ([old.to, exit.to], [-i64::from(flow), i64::from(flow)]);
        let change = |from: u32, exit: Choice, paths: i64| Change {
            from,
            link: exit.link,
            paths,
        };
        self.changes.clear();
        let from = switch as u32;
        (self.changes).extend([change(from, old, paths[0]), change(from, exit, paths[1])]);
        while ends[0] != ends[1] {
            let [old, new] = ends.map(|end| self.stops[end as usize].position);
            let farther = usize::from(old <= new);
            let exit = self.stops[ends[farther] as usize].exit;
            (self.changes).push(change(ends[farther], exit, paths[farther]));
            ends[farther] = exit.to;
        }
    }

    /// The eighth power of a link's weighted load, so that the busiest links outweigh the rest.
    #[inline]
    fn cost(&self, link: usize, load: u64) -> f64 {
        let slowness = self.slowness.get(link).map_or(1.0, |&it| f64::from(it));
        let share = load.cast_signed() as f64 * slowness * self.scale;
        let fourth = (share * share) * (share * share);
        fourth * fourth
    }

    #[inline]
    fn set_load(&mut self, link: usize, load: u64) {
        self.load[link] = load;
        self.marginal_cost[link] = self.cost(link, load + 1) - self.cost(link, load);
    }
}
