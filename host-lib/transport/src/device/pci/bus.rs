//! What the driver of a PCI function needs of the machine.

use std::io;
use std::os::fd::BorrowedFd;
use std::panic::UnwindSafe;

use memmap2::MmapRaw;
use pioneer_protocol::pci::Register;

use crate::device::Access;

/// The unit of the IOMMU's mappings.
pub(super) const PAGE: usize = 4096;

/// One function, which is a bus master, and its IOMMU.
pub(crate) trait Bus: Send + UnwindSafe {
    /// Gives all ones if the function has gone. It first waits for every earlier write.
    fn read(&self, register: Register) -> u32;

    /// The function sees this after every earlier store to memory.
    fn write(&self, register: Register, value: u32);

    /// Reserves zeroed pages that can be mapped in place. It is called once.
    fn allocate(&mut self, length: usize) -> io::Result<MmapRaw>;

    /// Pins the pages of `memory`, and has it appear at `address`, which is as far into its page.
    /// With [`Access::Write`] the function may read too.
    ///
    /// Fails with [`io::ErrorKind::OutOfMemory`] if the process may pin no more.
    ///
    /// # Safety
    /// As for [`Device::map`](crate::device::Device::map).
    unsafe fn map(&self, address: u64, memory: *mut [u8], access: Access) -> io::Result<()>;

    /// Ends the mapping that has these pages. The function cannot reach them afterwards.
    fn unmap(&self, address: u64, length: usize);

    /// An eventfd that counts the function's interrupts, and never blocks.
    fn interrupt(&self) -> BorrowedFd<'_>;
}
