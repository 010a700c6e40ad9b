//! The links that each switch may forward on toward one destination, laid out for balancing.

use std::sync::mpsc::sync_channel;
use std::thread;

use super::graph::Graph;
use super::paths::Paths;

/// How many destinations the search may be ahead of balancing.
const SEARCHES_AHEAD: usize = 4;

/// A link, and the switch that it leads to.
#[derive(Clone, Copy, Default)]
pub(super) struct Choice {
    pub(super) link: u32,
    pub(super) to: u32,
}

pub(super) struct Choices {
    pub(super) destination: usize,
    /// The other switches that reach it. Each comes after all that it may forward to.
    order: Vec<u32>,
    /// Where the choices of each start, and where the last end.
    starts: Vec<u32>,
    choices: Vec<Choice>,
}

impl Choices {
    fn toward(destination: usize, graph: &Graph, paths: &mut Paths) -> Self {
        paths.aim_at(destination);
        let order = paths.order[1..].to_vec();
        let (mut starts, mut choices) = (vec![0], Vec::with_capacity(graph.links.len() / 2));
        for &switch in &order {
            choices.extend(paths.choices(switch as usize).iter().map(|&link| Choice {
                link,
                to: graph.far_end(link as usize) as u32,
            }));
            starts.push(choices.len() as u32);
        }
        Self {
            destination,
            order,
            starts,
            choices,
        }
    }

    /// Gives `serve` the choices toward each of `destinations` in turn. The search does not depend
    /// on the loads, so in a large fabric it runs ahead on a thread of its own.
    pub(super) fn for_each(
        destinations: &[usize],
        graph: &Graph,
        paths: &mut Paths,
        mut serve: impl FnMut(Self),
    ) {
        let mut all = (destinations.iter()).map(|&switch| Self::toward(switch, graph, paths));
        if graph.is_worth_a_thread() {
            thread::scope(|scope| {
                let ((found, to_serve), all) = (sync_channel(SEARCHES_AHEAD), &mut all);
                let search = move || all.try_for_each(|choices| found.send(choices));
                // If no thread can be had, all is left for below.
                drop(thread::Builder::new().spawn_scoped(scope, search));
                to_serve.into_iter().for_each(&mut serve);
            });
        }
        all.for_each(serve);
    }

    /// Each switch but the destination, with its choices. The nearest come first.
    #[inline]
    pub(super) fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, &[Choice])> + ExactSizeIterator {
        let each = self.order.iter().zip(self.starts.array_windows());
        each.map(|(&switch, &[start, end])| {
            (switch as usize, &self.choices[start as usize..end as usize])
        })
    }
}

/// The first of `choices` that has the least `cost`, and that cost.
#[inline]
pub(super) fn cheapest(choices: &[Choice], cost: impl Fn(Choice) -> f64) -> (Choice, f64) {
    let (mut best, mut least) = (0, f64::INFINITY);
    for (place, &choice) in choices.iter().enumerate() {
        let cost = cost(choice);
        if cost < least {
            (best, least) = (place, cost);
        }
    }
    (choices[best], least)
}
