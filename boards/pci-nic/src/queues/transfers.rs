//! One peer's send transfers, or its receive transfers, and the bytes that are staged for them.

use std::collections::VecDeque;

use pioneer_protocol::nic::{TRANSFER_SLOTS, Transfer};
use pioneer_protocol::pci::Fault;

use super::Sides;
use crate::dma::Direction;
use crate::fault::{Result, ensure};
use crate::layout::PeerQueue;

/// A further send is staged only while a peer's sends hold less than this.
const READ_AHEAD: u64 = 4 << 20;

pub(super) struct Transfers {
    queue: PeerQueue,
    head: u32,
    /// The driver's tail at the last doorbell.
    tail: u32,
    /// What the engine has, from `head` on: the driver's entry, and the bytes that stand for it.
    staged: VecDeque<(Transfer, Vec<u8>)>,
    /// Once the peer is lost the driver may have unmapped its transfers, so none is touched.
    is_abandoned: bool,
}

impl Transfers {
    pub(super) fn new(queue: PeerQueue) -> Self {
        Self {
            queue,
            head: 0,
            tail: 0,
            staged: VecDeque::new(),
            is_abandoned: false,
        }
    }

    pub(super) fn read_tail(&mut self, sides: Sides<'_>) -> Result {
        let end = self.head.wrapping_add(TRANSFER_SLOTS as u32);
        self.tail = sides.read_tail(self.queue, self.tail, end)?;
        Ok(())
    }

    /// Gives the engine the transfers up to that tail. Says whether it has written to host memory.
    pub(super) fn fetch(&mut self, sides: Sides<'_>) -> Result<bool> {
        if self.is_abandoned && self.head != self.tail {
            return self.abandon(sides).map(|()| true);
        }
        self.stage(sides).map(|()| false)
    }

    /// Ends the oldest transfer, which the engine has reported as done.
    pub(super) fn finish(&mut self, sides: Sides<'_>) -> Result {
        let Some((transfer, mut bytes)) = self.staged.pop_front() else {
            return Ok(());
        };
        if self.queue == PeerQueue::Receives {
            // SAFETY: that much was reserved, and the engine has written all of it.
            unsafe { bytes.set_len(transfer.length as usize) };
            sides.dma.write(transfer.address, &bytes)?;
        }
        self.head = self.head.wrapping_add(1);
        sides.write_head(self.queue, self.head)?;
        if self.head.wrapping_add(self.staged.len() as u32) != self.tail {
            self.stage(sides)?;
            sides.ring_engine();
        }
        Ok(())
    }

    /// Gives back every transfer, now and later. The engine has reported the peer as lost.
    pub(super) fn abandon(&mut self, sides: Sides<'_>) -> Result {
        self.staged.clear();
        (self.head, self.is_abandoned) = (self.tail, true);
        sides.write_head(self.queue, self.head)
    }

    fn stage(&mut self, sides: Sides<'_>) -> Result {
        let Sides { peer, dma, nic, .. } = sides;
        let is_send = self.queue == PeerQueue::Sends;
        loop {
            let position = self.head.wrapping_add(self.staged.len() as u32);
            let held = self.staged.iter().map(|(transfer, _)| transfer.length);
            if position == self.tail || (is_send && held.sum::<u64>() >= READ_AHEAD) {
                return Ok(());
            }
            let entry = sides.layout.entry(peer, self.queue, position);
            let [address, length] = dma.read_words(entry)?;
            let is_allowed = length > 0 && address.checked_add(length).is_some();
            ensure(is_allowed, Fault::Transfer, entry)?;
            let (registers, entries) = (&nic.bar().peers[peer.index()], nic.queues(peer));
            let (direction, queue, slots) = match is_send {
                true => (Direction::Read, &registers.sends, &entries.sends),
                false => (Direction::Write, &registers.receives, &entries.receives),
            };
            // Before any memory is taken for it, so that a length alone cannot use that up.
            dma.check(address, length as usize, direction)?;
            let mut bytes = Vec::new();
            let is_reserved = bytes.try_reserve_exact(length as usize).is_ok();
            ensure(is_reserved, Fault::Transfer, entry)?;
            if is_send {
                bytes.resize(length as usize, 0);
                dma.read(address, &mut bytes)?;
            }
            slots[position as usize % TRANSFER_SLOTS].write(Transfer {
                address: bytes.as_mut_ptr().expose_provenance() as u64,
                length,
            });
            self.staged.push_back((Transfer { address, length }, bytes));
            queue.tail.write(position.wrapping_add(1));
        }
    }
}
