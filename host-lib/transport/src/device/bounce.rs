//! Copies transfers through memory that the NIC can always reach.

use std::ptr::with_exposed_provenance_mut;

use pioneer_protocol::nic::Slot;

use super::Access;
use super::ranges::Ranges;

/// The buffers in use in one pool, which every method is given. Each has the address of the memory
/// that it stands for, if the NIC writes it.
pub(super) struct BounceBuffers(Ranges<Option<usize>>);

impl BounceBuffers {
    pub(super) fn new(pool_bytes: usize) -> Self {
        Self(Ranges::new(pool_bytes))
    }

    /// Gives the offset of a buffer that stands for `memory`, if there is room for one.
    ///
    /// # Safety
    /// As for [`Device::map`](super::Device::map).
    pub(super) unsafe fn map(
        &mut self,
        pool: &[Slot],
        memory: *mut [u8],
        access: Access,
    ) -> Option<usize> {
        let copy_back_to = (access == Access::Write).then(|| memory.expose_provenance());
        let offset = self.0.insert(memory.len(), copy_back_to)?;
        if access == Access::Read {
            let buffer = Slot::bytes(pool, offset, memory.len()).cast::<u8>();
            // SAFETY: the caller lends `memory`, and no transfer uses the buffer.
            unsafe { buffer.copy_from(memory.cast(), memory.len()) };
        }
        Some(offset)
    }

    /// As [`Device::unmap`](super::Device::unmap).
    pub(super) fn unmap(&mut self, pool: &[Slot], offset: usize, is_complete: bool) {
        if let Some((length, Some(target))) = self.0.remove(offset).filter(|_| is_complete) {
            let buffer = Slot::bytes(pool, offset, length).cast::<u8>();
            // SAFETY: the target was lent until now, and the NIC has finished with the buffer.
            unsafe { buffer.copy_to(with_exposed_provenance_mut(target), length) };
        }
    }

    /// Forgets every buffer, and makes no more.
    pub(super) fn close(&mut self) {
        self.0.close().for_each(drop);
    }
}
