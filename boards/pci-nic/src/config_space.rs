//! The function's configuration space: a type 0 header, MSI-X, and PCI Express for its reset.

use pioneer_protocol::pci::{BAR_BYTES, DEVICE_ID, VENDOR_ID};

pub(crate) const CONFIG_BYTES: usize = 256;
/// The size of BAR 2, which holds the MSI-X table and its pending bits.
pub(crate) const MSIX_BAR_BYTES: usize = 4096;

const COMMAND: usize = 0x04;
const MEMORY_SPACE: u8 = 1 << 1;
const BUS_MASTER: u8 = 1 << 2;
/// The upper byte of the PCI Express device control register, and its bit 15.
const RESET: (u64, u8) = (0x59, 1 << 7);

/// The offset, reset value and writable bits of each doubleword that is not always zero.
const FIELDS: [(usize, u32, u32); 12] = [
    (0x00, (DEVICE_ID as u32) << 16 | VENDOR_ID as u32, 0),
    // The status says that there are capabilities. The command also has INTx disable.
    (COMMAND, 0x0010_0000, 0x0406),
    // A network controller of class "other", revision 1.
    (0x08, 0x0280_0001, 0),
    (0x10, 0, !(BAR_BYTES as u32 - 1)),
    (0x18, 0, !(MSIX_BAR_BYTES as u32 - 1)),
    (0x34, 0x40, 0),
    // MSI-X with one vector: its table at the start of BAR 2, and its pending bits at 0x800.
    (0x40, 0x0000_5011, 0xc000_0000),
    (0x44, 0x002, 0),
    (0x48, 0x802, 0),
    // A PCI Express endpoint, capability version 2, with function-level reset.
    (0x50, 0x0002_0010, 0),
    (0x54, 0x1000_0000, 0),
    (0x58, 0, 0x7fff),
];

pub(crate) struct ConfigSpace {
    bytes: [u8; CONFIG_BYTES],
    writable: [u8; CONFIG_BYTES],
}

impl ConfigSpace {
    pub(crate) fn new() -> Self {
        let (mut bytes, mut writable) = ([0; CONFIG_BYTES], [0; CONFIG_BYTES]);
        for (offset, value, mask) in FIELDS {
            bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            writable[offset..][..4].copy_from_slice(&mask.to_le_bytes());
        }
        Self { bytes, writable }
    }

    pub(crate) fn read(&self, offset: u64, data: &mut [u8]) {
        let bytes = self.bytes.get(offset as usize..).unwrap_or_default();
        data.fill(0);
        (data.iter_mut().zip(bytes)).for_each(|(target, byte)| *target = *byte);
    }

    /// Says whether the write asks for a function-level reset.
    pub(crate) fn write(&mut self, offset: u64, data: &[u8]) -> bool {
        let mut resets = false;
        for (at, &new) in (offset..CONFIG_BYTES as u64).zip(data) {
            let (byte, mask) = (&mut self.bytes[at as usize], self.writable[at as usize]);
            *byte = *byte & !mask | new & mask;
            resets |= (at, new & RESET.1) == RESET;
        }
        resets
    }

    pub(crate) fn decodes_memory(&self) -> bool {
        self.bytes[COMMAND] & MEMORY_SPACE != 0
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }
}
