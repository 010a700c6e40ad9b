//! Reductions: recursive doubling for short data. Long data is cut into blocks, of which each rank
//! reduces one, so that no rank sends more than twice its length.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::team::Team;
use super::{Blocks, LONG_BYTES, Scratch};
use crate::communicator::{Operation, Rank};

impl Team<'_> {
    pub(super) fn all_reduce<T: Pod>(
        &mut self,
        own: &[T],
        result: &mut [T],
        operation: &impl Operation<T>,
        scratch: &mut Scratch,
    ) {
        if size_of_val(own) < LONG_BYTES {
            result.copy_from_slice(own);
            return self.double(result, scratch.get(own.len()), operation);
        }
        if self.agree(operation) {
            let block = &mut result[Blocks::sharing(own.len(), 1, self.size).of(self.rank)];
            self.reduce_scatter(own, block, scratch.get(block.len()), operation);
            let blocks = Blocks::sharing(own.len(), size_of::<T>(), self.size);
            self.all_gather(cast_slice_mut(result), blocks, None);
        }
    }

    /// `result` is empty except at the root.
    pub(super) fn reduce<T: Pod>(
        &mut self,
        root: Rank,
        own: &[T],
        result: &mut [T],
        operation: &impl Operation<T>,
        scratch: &mut Scratch,
    ) {
        if size_of_val(own) < LONG_BYTES {
            let (total, spare) = scratch.get(2 * own.len()).split_at_mut(own.len());
            total.copy_from_slice(own);
            self.double(total, spare, operation);
            return result.copy_from_slice(&total[..result.len()]);
        }
        if !self.agree(operation) {
            return;
        }
        let blocks = Blocks::sharing(own.len(), 1, self.size);
        let length = blocks.of(self.rank).len();
        let (block, spare) = scratch.get(2 * length).split_at_mut(length);
        self.reduce_scatter(own, block, spare, operation);
        if self.rank != root {
            return self.send(root, cast_slice(block));
        }
        result[blocks.of(root)].copy_from_slice(block);
        for rank in (0..self.size).filter(|&rank| rank != root) {
            self.receive(rank, cast_slice_mut(&mut result[blocks.of(rank)]));
        }
    }

    /// Runs the schedule for short data with empty messages, and says whether all ranks' arguments
    /// agree, so that all will follow the schedule for long data.
    fn agree<T: Pod>(&mut self, operation: &impl Operation<T>) -> bool {
        self.double(&mut [], &mut [], operation);
        self.is_agreed()
    }

    /// Recursive doubling among a power of two of ranks. Each of the rest leaves its part to the
    /// rank before it.
    fn double<T: Pod>(&mut self, total: &mut [T], spare: &mut [T], operation: &impl Operation<T>) {
        let (rank, players) = (self.rank, 1 << self.size.ilog2());
        let extra = self.size - players;
        let is_paired = rank < 2 * extra;
        if is_paired && rank % 2 == 1 {
            self.send(rank - 1, cast_slice(total));
            return self.receive(rank - 1, cast_slice_mut(total));
        }
        if is_paired {
            self.receive(rank + 1, cast_slice_mut(spare));
            self.combine(total, spare, operation);
        }
        let player = if is_paired { rank / 2 } else { rank - extra };
        for distance in self.doublings().take_while(|&distance| distance < players) {
            let other = player ^ distance;
            let partner = other + other.min(extra);
            self.swap(partner, cast_slice(total), partner, cast_slice_mut(spare));
            // Both partners put the lower rank's on the left, and so get the same bits.
            if partner < rank {
                total.swap_with_slice(spare);
            }
            self.combine(total, spare, operation);
        }
        if is_paired {
            self.send(rank + 1, cast_slice(total));
        }
    }

    /// Reduces this rank's block of `own` over all ranks, by pairwise exchanges.
    fn reduce_scatter<T: Pod>(
        &mut self,
        own: &[T],
        block: &mut [T],
        spare: &mut [T],
        operation: &impl Operation<T>,
    ) {
        let blocks = Blocks::sharing(own.len(), 1, self.size);
        block.copy_from_slice(&own[blocks.of(self.rank)]);
        for distance in 1..self.size {
            let (to, from) = (self.ahead(distance), self.behind(distance));
            self.swap(
                to,
                cast_slice(&own[blocks.of(to)]),
                from,
                cast_slice_mut(spare),
            );
            self.combine(block, spare, operation);
        }
    }

    /// The operation is never shown what a failed exchange left behind.
    fn combine<T>(&self, left: &mut [T], right: &[T], operation: &impl Operation<T>) {
        if self.is_ok() && !left.is_empty() {
            operation.combine(left, right);
        }
    }
}
