//! Routes on a fabric that has lost some cables: made anew, or kept as they were.

use super::graph::Graph;
use super::table::{Entry, Table};
use super::{RouteError, RouteOptions, Routes, engines};
use crate::{CableId, Progress, Topology};

impl Routes {
    /// Routes what is left of `topology` without the cables `down`.
    ///
    /// # Errors
    ///
    /// As [`compute`](Self::compute).
    #[doc(hidden)]
    pub fn compute_without(
        topology: &Topology,
        down: &[CableId],
        options: &RouteOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self, RouteError> {
        engines::route(topology, &Graph::without(topology, down), options, progress)
    }

    /// The same tables once the cables `down` are gone. A route that took one ends there.
    #[doc(hidden)]
    pub fn without(mut self, topology: &Topology, down: &[CableId]) -> Self {
        let (old, graph) = (&self.graph, Graph::without(topology, down));
        let new_id = |link: &super::graph::Link| graph.link_at(link.from as usize, link.port);
        let new_ids: Vec<_> = old.links.iter().map(new_id).collect();
        let carry_over = |entries: &mut [Entry]| {
            for (switch, entry) in entries.iter_mut().enumerate() {
                if let Some(link) = entry.link(old, switch) {
                    *entry = new_ids[link]
                        .map_or(Entry::NONE, |link| Entry::forward(&graph, switch, link));
                }
            }
        };
        let mut table = Table::new(&graph);
        for host in topology
            .host_ids()
            .filter(|&host| graph.attachment(host).is_some())
        {
            table
                .toward_mut(host)
                .copy_from_slice(self.table.toward(host));
            carry_over(table.toward_mut(host));
        }
        self.further.retain(|lid, entries| {
            carry_over(entries);
            lid.owner
                .host()
                .is_none_or(|host| graph.attachment(host).is_some())
        });
        self.rule.retain(|link| new_ids[link].is_some());
        let mut is_kept = new_ids.iter().map(Option::is_some);
        self.policy.stage.retain(|_| is_kept.next() == Some(true));
        self.survey.take();
        Self {
            graph,
            table,
            ..self
        }
    }
}
