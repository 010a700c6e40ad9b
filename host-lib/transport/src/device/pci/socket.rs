//! A bus for tests: the emulated function, reached over its vfio-user socket with no guest between.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{slice, thread};

use memmap2::MmapRaw;
use pioneer_pci_nic::{Function, serve};
use pioneer_protocol::HostId;
use pioneer_protocol::pci::{NO_ANSWER, Register};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, memfd_create};
use vfio_bindings::bindings::vfio::*;
use vfio_user::Client;

use super::bus::{Bus, PAGE};
use crate::device::Access;

/// A clone watches and disturbs the bus that a driver has.
#[derive(Clone)]
pub(crate) struct SocketBus {
    state: Arc<Mutex<BusState>>,
    interrupt: Arc<OwnedFd>,
}

pub(super) struct BusState {
    pub(super) client: Client,
    /// The file behind the driver's own memory, and the addresses that it has here.
    own: Option<(File, std::ops::Range<usize>)>,
    /// By the bus address of their first page.
    mappings: BTreeMap<u64, Mapping>,
    /// Stands for `ulimit -l`.
    pub(super) lock_limit: usize,
    pub(super) reads: usize,
    /// What the next reads of a register give, in place of the function's answers.
    pub(super) forged: Vec<(Register, u32)>,
}

/// The function can map only files, so a buffer's pages are stood in for by a copy in a new one.
struct Mapping {
    pages: usize,
    /// That file, and the address and length of a buffer that the function writes.
    copy_back: Option<(File, usize, usize)>,
}

impl BusState {
    pub(super) fn pinned(&self) -> usize {
        self.mappings.values().map(|mapping| mapping.pages).sum()
    }
}

impl SocketBus {
    /// Serves a new function of the fabric at `fabric` on a thread, and connects to it.
    pub(crate) fn plug_in(fabric: &Path, host: HostId) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("function");
        let listener = UnixListener::bind(&socket).unwrap();
        let function = Function::new(fabric.into(), host);
        thread::spawn(move || serve(listener, function, |notice| println!("{host} {notice}")));
        let mut client = Client::new(&socket).unwrap();
        (client.region_write(VFIO_PCI_CONFIG_REGION_INDEX, 4, &[0b110, 0])).unwrap();
        let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap();
        let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
        let eventfds = [interrupt.as_raw_fd()];
        (client.set_irqs(VFIO_PCI_MSIX_IRQ_INDEX, flags, 0, 1, &eventfds)).unwrap();
        let state = BusState {
            client,
            own: None,
            mappings: BTreeMap::new(),
            lock_limit: usize::MAX,
            reads: 0,
            forged: Vec::new(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            interrupt: Arc::new(interrupt),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, BusState> {
        self.state.lock().unwrap()
    }
}

fn new_file(length: usize) -> io::Result<File> {
    let file = File::from(memfd_create("pages", MemfdFlags::CLOEXEC)?);
    file.set_len(length as u64).map(|()| file)
}

/// As on a real bus, nothing tells a write that the function has gone.
impl Bus for SocketBus {
    fn read(&self, register: Register) -> u32 {
        let (mut state, mut value) = (self.state(), [0; 4]);
        state.reads += 1;
        if let Some((_, forged)) = state.forged.pop_if(|forged| forged.0 == register) {
            return forged;
        }
        let read =
            (state.client).region_read(VFIO_PCI_BAR0_REGION_INDEX, register as u64, &mut value);
        read.map_or(NO_ANSWER, |()| u32::from_le_bytes(value))
    }

    fn write(&self, register: Register, value: u32) {
        let (offset, value) = (register as u64, value.to_le_bytes());
        let _ = (self.state().client).region_write(VFIO_PCI_BAR0_REGION_INDEX, offset, &value);
    }

    fn allocate(&mut self, length: usize) -> io::Result<MmapRaw> {
        let file = new_file(length)?;
        let memory = MmapRaw::map_raw(&file)?;
        let start = memory.as_ptr().addr();
        self.state().own = Some((file, start..start + length));
        Ok(memory)
    }

    unsafe fn map(&self, address: u64, memory: *mut [u8], access: Access) -> io::Result<()> {
        let (state, skipped) = (&mut *self.state(), memory.addr() % PAGE);
        assert_eq!(address as usize % PAGE, skipped);
        let first = address - skipped as u64;
        let pages = (skipped + memory.len()).next_multiple_of(PAGE);
        let before = state.mappings.range(..first + pages as u64).next_back();
        assert!(before.is_none_or(|(start, other)| start + other.pages as u64 <= first));
        if state.pinned() + pages > state.lock_limit {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let mut share = |file: &File, offset: usize| {
            let _ = (state.client).dma_map(offset as u64, first, pages as u64, file.as_raw_fd());
        };
        let copy_back = match &state.own {
            Some((file, own)) if own.contains(&memory.addr()) => {
                share(file, memory.addr() - own.start);
                None
            }
            _ => {
                let file = new_file(pages)?;
                if access == Access::Read {
                    // SAFETY: the caller lends the memory.
                    file.write_all_at(unsafe { &*memory }, skipped as u64)?;
                }
                share(&file, 0);
                (access == Access::Write).then(|| (file, memory.expose_provenance(), memory.len()))
            }
        };
        state.mappings.insert(first, Mapping { pages, copy_back });
        Ok(())
    }

    fn unmap(&self, address: u64, length: usize) {
        let mut state = self.state();
        let mapping = state.mappings.remove(&address).unwrap();
        assert_eq!(mapping.pages, length);
        let _ = state.client.dma_unmap(address, length as u64);
        if let Some((file, start, length)) = mapping.copy_back {
            // SAFETY: the buffer was lent until now, and the tests lend only initialised ones.
            let buffer =
                unsafe { slice::from_raw_parts_mut(with_exposed_provenance_mut(start), length) };
            file.read_exact_at(buffer, (start % PAGE) as u64).unwrap();
        }
    }

    fn interrupt(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }
}
