//! The nodes that `salloc` or `sbatch` has given to a job.

use std::env;
use std::ffi::OsString;

use anyhow::{Context, Result};
use pioneer_fabric::Topology;

use super::variable;
use crate::run::machines::Address;

/// Step ids from here on are Slurm's own, such as that of `salloc`'s shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

pub(in crate::run::machines) struct Allocation {
    /// Each node, with the number of tasks that it was allocated for.
    nodes: Vec<(Address, usize)>,
}

impl Allocation {
    /// The allocation that this process may spread a job over. A task of `srun` has none, since it
    /// has been placed already, unless it is a user's shell.
    ///
    /// Fails if Slurm's variables make no sense.
    pub(in crate::run::machines) fn current() -> Result<Option<Self>> {
        let is_task = variable::<u32>("SLURM_STEP_ID").is_some_and(|id| id < FIRST_SPECIAL_STEP)
            && env::var_os("SLURM_PTY_PORT").is_none();
        let list = env::var_os("SLURM_JOB_ID").and(variable::<String>("SLURM_JOB_NODELIST"));
        let Some(list) = list.filter(|_| !is_task) else {
            return Ok(None);
        };
        let nodes = Address::list(&list).with_context(|| format!("SLURM_JOB_NODELIST={list}"))?;
        // In a shell that `srun` started, the first counts that step's tasks and not the job's.
        let tasks = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"]
            .into_iter()
            .find_map(|name| counts(&variable::<String>(name)?, nodes.len()))
            .unwrap_or_else(|| vec![1; nodes.len()]);
        let nodes = nodes.into_iter().zip(tasks).collect();
        Ok(Some(Self { nodes }))
    }

    /// The nodes that get any of `ranks`, with how many. As with `srun`, each node that has room
    /// takes one in turn. The ranks of one switch of `topology` stay together.
    pub(in crate::run::machines) fn share(
        &self,
        ranks: usize,
        topology: Option<&Topology>,
    ) -> Vec<(Address, usize)> {
        let most = self.nodes.iter().map(|node| node.1).fold(1, usize::max);
        let with_room = |round| (0..self.nodes.len()).filter(move |&at| round < self.nodes[at].1);
        let mut of_rank: Vec<_> = (0..most).flat_map(with_room).cycle().take(ranks).collect();
        of_rank.sort_unstable();
        if let Some(hosts) = topology.map(Topology::hosts) {
            for rank in (1..ranks).filter(|&rank| hosts[rank].switch == hosts[rank - 1].switch) {
                of_rank[rank] = of_rank[rank - 1];
            }
        }
        let runs = of_rank.chunk_by(PartialEq::eq);
        runs.map(|run| (self.nodes[run[0]].0.clone(), run.len()))
            .collect()
    }

    /// Whether `node` is the one that this process runs on.
    pub(in crate::run::machines) fn is_here(node: &Address) -> bool {
        variable::<String>("SLURMD_NODENAME").is_some_and(|name| name == node.host)
    }
}

/// `srun`'s arguments that start one rank on each of `hosts`, for a program that uses no MPI.
pub(in crate::run::machines) fn srun(hosts: &[&str]) -> Vec<OsString> {
    let words = format!(
        "--ntasks={} --nodes={} --nodelist={} --distribution=arbitrary --overcommit --mpi=none \
         --kill-on-bad-exit --export=ALL",
        hosts.len(),
        hosts.chunk_by(PartialEq::eq).count(),
        hosts.join(",")
    );
    words.split(' ').map(Into::into).collect()
}

/// Reads `4,2(x3)`, if it has a count above zero for each of `nodes`.
fn counts(text: &str, nodes: usize) -> Option<Vec<usize>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (count, times) = match item.split_once("(x") {
            Some((count, times)) => (count, times.strip_suffix(')')?.parse().ok()?),
            None => (item, 1),
        };
        let count: usize = count.parse().ok().filter(|&count| count > 0)?;
        counts.extend(std::iter::repeat_n(count, times).take(nodes + 1 - counts.len()));
    }
    (counts.len() == nodes).then_some(counts)
}

#[cfg(test)]
mod tests {
    use pioneer_fabric::Builtin;

    use super::*;

    #[test]
    fn counts_are_read_only_if_there_is_one_for_each_node() {
        assert_eq!(counts("4,2(x3)", 4).unwrap(), [4, 2, 2, 2]);
        for wrong in ["4,2", "2(x99999999999),1", "0(x4)", "2(x4", ""] {
            assert_eq!(counts(wrong, 4), None, "{wrong}");
        }
    }

    #[test]
    fn ranks_follow_the_allocation_and_keep_to_their_switches() {
        let nodes = Address::list("n[1-3]").unwrap().into_iter().zip([4, 1, 1]);
        let allocation = Allocation {
            nodes: nodes.collect(),
        };
        let shares = |ranks, topology| -> Vec<_> {
            let shares = allocation.share(ranks, topology);
            shares.into_iter().map(|share| share.1).collect()
        };
        assert_eq!(shares(2, None), [1, 1]);
        assert_eq!(shares(6, None), [4, 1, 1]);
        assert_eq!(shares(9, None), [5, 2, 2]);
        let ring = "ring:3".parse::<Builtin>().unwrap().build(Some(2)).unwrap();
        assert_eq!(shares(6, Some(&ring)), [4, 2]);
    }
}
