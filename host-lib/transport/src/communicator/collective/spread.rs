//! Broadcast, scatter, gather and allgather. All take a logarithmic number of rounds.

use std::ops::Range;

use super::team::Team;
use super::{Blocks, LONG_BYTES, Scratch};
use crate::communicator::Rank;

/// A branch of the tree: `parent` leaves a range of ranks to `child`, the first of them.
struct Branch {
    parent: Rank,
    ranks: Range<Rank>,
}

impl Branch {
    fn child(&self) -> Rank {
        self.ranks.start
    }
}

/// A binomial tree made by halving ranges of ranks, so that a subtree's blocks lie side by side
/// whatever the root. This is one rank's view of it.
#[derive(Clone, Copy)]
struct Tree {
    root: Rank,
    rank: Rank,
    size: usize,
}

impl Tree {
    /// The halvings of the ranges that hold this rank, from the top.
    fn halvings(self) -> impl Iterator<Item = Branch> {
        let (mut parent, mut ranks) = (self.root, 0..self.size);
        std::iter::from_fn(move || {
            let middle = (ranks.len() > 1).then(|| ranks.start.midpoint(ranks.end))?;
            let (low, high) = (ranks.start..middle, middle..ranks.end);
            let (kept, given) = if parent < middle {
                (low, high)
            } else {
                (high, low)
            };
            let branch = Branch {
                parent,
                ranks: given.clone(),
            };
            (parent, ranks) = match given.contains(&self.rank) {
                true => (given.start, given),
                false => (parent, kept),
            };
            Some(branch)
        })
    }

    /// The branch that leads to this rank. The root has none.
    fn parent_branch(self) -> Option<Branch> {
        self.halvings().find(|branch| branch.child() == self.rank)
    }

    /// The branches to its children, the largest first.
    fn branches(self) -> impl Iterator<Item = Branch> {
        self.halvings()
            .filter(move |branch| branch.parent == self.rank)
    }
}

impl Team<'_> {
    fn tree(&self, root: Rank) -> Tree {
        let (rank, size) = (self.rank, self.size);
        Tree { root, rank, size }
    }

    /// Short data goes whole down the tree. Long data is scattered down it and then allgathered,
    /// so that no rank sends more than twice its length.
    pub(super) fn broadcast(&mut self, root: Rank, buffer: &mut [u8]) {
        let (tree, length) = (self.tree(root), buffer.len());
        let blocks = Blocks::sharing(length, 1, self.size);
        let share = |is_long, ranks| {
            if is_long {
                blocks.of_all(ranks)
            } else {
                0..length
            }
        };
        self.is_long = length >= LONG_BYTES && self.size > 2;
        if let Some(stem) = tree.parent_branch() {
            self.receive(stem.parent, &mut buffer[share(self.is_long, stem.ranks)]);
            // Even a rank with the wrong length follows the root's schedule.
            self.is_long = self.partner_is_long.unwrap_or(self.is_long);
        }
        for branch in tree.branches() {
            self.send(branch.child(), &buffer[share(self.is_long, branch.ranks)]);
        }
        if self.is_long {
            self.all_gather(buffer, blocks, Some(root));
        }
    }

    /// `all` is empty except at the root.
    pub(super) fn scatter(
        &mut self,
        root: Rank,
        all: &[u8],
        own: &mut [u8],
        scratch: &mut Scratch,
    ) {
        let (tree, length) = (self.tree(root), own.len());
        let (first, subtree) = match tree.parent_branch() {
            None => (0, all),
            Some(stem) if stem.ranks.len() == 1 => return self.receive(stem.parent, own),
            Some(stem) => {
                let subtree = scratch.get(stem.ranks.len() * length);
                self.receive(stem.parent, subtree);
                (self.rank, &*subtree)
            }
        };
        for branch in tree.branches() {
            let start = (branch.child() - first) * length;
            self.send(
                branch.child(),
                &subtree[start..][..branch.ranks.len() * length],
            );
        }
        own.copy_from_slice(&subtree[(self.rank - first) * length..][..length]);
    }

    /// `all` is empty except at the root.
    pub(super) fn gather(&mut self, root: Rank, own: &[u8], all: &mut [u8], scratch: &mut Scratch) {
        let (tree, length) = (self.tree(root), own.len());
        let (first, subtree) = match tree.parent_branch() {
            None => (0, all),
            Some(stem) if stem.ranks.len() == 1 => return self.send(stem.parent, own),
            Some(stem) => (self.rank, scratch.get(stem.ranks.len() * length)),
        };
        subtree[(self.rank - first) * length..][..length].copy_from_slice(own);
        // The smallest subtree is the first to be ready.
        let depths = (0..tree.branches().count()).rev();
        for branch in depths.filter_map(|depth| tree.branches().nth(depth)) {
            let start = (branch.child() - first) * length;
            self.receive(
                branch.child(),
                &mut subtree[start..][..branch.ranks.len() * length],
            );
        }
        if let Some(stem) = tree.parent_branch() {
            self.send(stem.parent, subtree);
        }
    }

    /// Bruck's allgather, in place: each round doubles the run of blocks, from its own on, that a
    /// rank has, and no block comes twice. `complete` is a rank that has them all already.
    pub(super) fn all_gather(&mut self, all: &mut [u8], blocks: Blocks, complete: Option<Rank>) {
        for distance in self.doublings() {
            let (to, from) = (self.behind(distance), self.ahead(distance));
            let count = distance.min(self.size - distance);
            let runs = |first: Rank| {
                let end = first + count;
                [first..end.min(self.size), 0..end.saturating_sub(self.size)]
            };
            // A run that passes the last rank goes as two messages.
            for (outgoing, incoming) in runs(self.rank).into_iter().zip(runs(from)) {
                let sends = !outgoing.is_empty() && complete != Some(to);
                let receives = !incoming.is_empty() && complete != Some(self.rank);
                let [outgoing, incoming] = all
                    .get_disjoint_mut([blocks.of_all(outgoing), blocks.of_all(incoming)])
                    .expect("a rank does not receive the blocks that it has");
                self.exchange(
                    sends.then_some((to, outgoing)),
                    receives.then_some((from, incoming)),
                );
            }
        }
    }
}
