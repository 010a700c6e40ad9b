//! All-to-all: Bruck's logarithmic algorithm for short blocks, pairwise exchanges for long ones.

use super::team::Team;
use super::{Blocks, Scratch};

/// Bruck's algorithm forwards a block several times, which pays only up to this length.
const SHORT_BLOCK_BYTES: usize = 256;

impl Team<'_> {
    pub(super) fn all_to_all(
        &mut self,
        outgoing: &[u8],
        incoming: &mut [u8],
        scratch: &mut Scratch,
    ) {
        let length = outgoing.len() / self.size;
        let blocks = Blocks::equal(length, self.size);
        if length <= SHORT_BLOCK_BYTES {
            return self.bruck(outgoing, incoming, blocks, scratch);
        }
        // The same partners as in Bruck's rounds.
        self.barrier();
        if !self.is_agreed() {
            return;
        }
        incoming[blocks.of(self.rank)].copy_from_slice(&outgoing[blocks.of(self.rank)]);
        for distance in 1..self.size {
            let (to, from) = (self.ahead(distance), self.behind(distance));
            self.swap(
                to,
                &outgoing[blocks.of(to)],
                from,
                &mut incoming[blocks.of(from)],
            );
        }
    }

    /// A block whose destination is `offset` ranks ahead moves in each round whose distance is a
    /// bit of `offset`. Between rounds it is kept in `incoming`, in the slot of the rank that is
    /// `offset` behind, which is its final slot at the destination.
    fn bruck(
        &mut self,
        outgoing: &[u8],
        incoming: &mut [u8],
        blocks: Blocks,
        scratch: &mut Scratch,
    ) {
        for offset in 0..self.size {
            let block = &outgoing[blocks.of(self.ahead(offset))];
            incoming[blocks.of(self.behind(offset))].copy_from_slice(block);
        }
        let (leaving, arriving) = scratch.get(2 * outgoing.len()).split_at_mut(outgoing.len());
        for distance in self.doublings() {
            let size = self.size;
            let moving = || {
                (0..size)
                    .filter(|offset| offset & distance != 0)
                    .enumerate()
            };
            for (slot, offset) in moving() {
                leaving[blocks.of(slot)].copy_from_slice(&incoming[blocks.of(self.behind(offset))]);
            }
            let packed = blocks.of_all(0..moving().count());
            let (to, from) = (self.ahead(distance), self.behind(distance));
            self.swap(to, &leaving[packed.clone()], from, &mut arriving[packed]);
            for (slot, offset) in moving() {
                incoming[blocks.of(self.behind(offset))]
                    .copy_from_slice(&arriving[blocks.of(slot)]);
            }
        }
    }
}
