//! The job step that `srun` has started, of which this process is one task.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use pioneer_runtime::{Key, Machine};

use super::{ask, munge, variable};
use crate::run::machines::{Address, address, key};

pub(in crate::run::machines) struct Step {
    /// As Slurm's commands take it: `JOB.STEP`.
    id: String,
    node_list: String,
    pub(in crate::run::machines) node_count: usize,
    pub(in crate::run::machines) ranks: usize,
    /// The lowest rank on this node.
    pub(in crate::run::machines) first_local_rank: usize,
}

impl Step {
    /// The step, if this process is its task number `rank`.
    pub(in crate::run::machines) fn of(rank: usize) -> Option<Self> {
        variable::<usize>("SLURM_PROCID").filter(|&task| task == rank)?;
        let (job, step): (u32, u32) = (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?);
        let local_ranks: String = variable("SLURM_GTIDS")?;
        Some(Self {
            id: format!("{job}.{step}"),
            node_list: variable("SLURM_STEP_NODELIST")?,
            node_count: variable("SLURM_STEP_NUM_NODES")?,
            ranks: variable("SLURM_STEP_NUM_TASKS")?,
            first_local_rank: local_ranks.split(',').flat_map(str::parse).min()?,
        })
    }

    /// No other running step has this name, even on another cluster. It is no secret.
    pub(in crate::run::machines) fn name(&self) -> String {
        let [cluster, port] = ["SLURM_CLUSTER_NAME", "SLURM_STEP_LAUNCHER_PORT"]
            .map(|name| variable::<String>(name).unwrap_or_default());
        format!("slurm {cluster} {} {port}", self.id)
    }

    pub(in crate::run::machines) fn nodes(&self) -> Result<Vec<Address>> {
        let list = &self.node_list;
        Address::list(list).with_context(|| format!("SLURM_STEP_NODELIST={list}"))
    }

    /// The number in `machines` of each rank's node. Slurm's variables tell only of this node's
    /// ranks, so this asks its controller, and fails if that does not answer.
    pub(in crate::run::machines) fn placement(&self, machines: &[Address]) -> Result<Vec<usize>> {
        let layout = ask(Command::new("sattach").args(["--layout", &self.id]), b"")
            .and_then(|text| nodes_of_ranks(&text, self.ranks).context("sattach left out a rank"))
            .context("cannot learn where srun has put the ranks; say it with --slots")?;
        // The user may list the nodes in another order, or by the names of another network.
        let listed: Vec<_> = machines.iter().map(|it| it.resolve().ok()).collect();
        let number = |node: &Address| {
            let by_name = machines.iter().position(|it| it.host == node.host);
            by_name.or_else(|| {
                let ip = node.resolve().ok()?.ip();
                // A node's own name may lead to loopback there, and nowhere else.
                let is_node =
                    |it: SocketAddr| it.ip() == ip || ip.is_loopback() && address::is_own(it);
                listed.iter().position(|it| it.is_some_and(is_node))
            })
        };
        let nodes = self.nodes()?;
        let of_node: Option<Vec<_>> = nodes.iter().map(number).collect();
        let of_node = of_node.unwrap_or_else(|| (0..machines.len()).collect());
        let of_rank = layout.into_iter().map(|node| of_node.get(node).copied());
        (of_rank.collect::<Option<_>>()).context("sattach names a node that the step lacks")
    }

    /// A new secret key, which the first of `machines` makes and the others fetch from it.
    pub(in crate::run::machines) fn share_key(
        &self,
        machines: &[Machine],
        this: usize,
    ) -> Result<Key> {
        let secret = match (machines.len(), this) {
            (1, _) => key::generate(),
            (_, 0) => munge::serve(&self.name(), &machines[0], key::generate()?),
            _ => munge::fetch(&self.name(), &machines[0]),
        };
        Ok(Key::new(secret?)?)
    }
}

/// Reads lines such as `Node 1 (n2), 2 task(s): 1 4`.
fn nodes_of_ranks(layout: &str, ranks: usize) -> Option<Vec<usize>> {
    let mut nodes = vec![None; ranks];
    for line in layout
        .lines()
        .filter_map(|l| l.trim().strip_prefix("Node "))
    {
        let node = line.split(' ').next()?.parse().ok()?;
        for task in line.rsplit_once(':')?.1.split_whitespace() {
            *nodes.get_mut(task.parse::<usize>().ok()?)? = Some(node);
        }
    }
    nodes.into_iter().collect()
}
