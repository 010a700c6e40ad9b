//! Serves a function to a vfio-user client.
//!
//! One thread reads the socket, and another owns the function and takes the requests in order. So a
//! write to BAR 0 is posted, as on a bus: it has taken effect before any later request is answered.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::task::Waker;
use std::thread::{self, Thread};

use pioneer_protocol::pci::BAR_BYTES;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_PCI_BAR0_REGION_INDEX as REGISTERS,
    VFIO_PCI_BAR2_REGION_INDEX as MSIX_TABLE, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use crate::config_space::{CONFIG_BYTES, MSIX_BAR_BYTES};
use crate::{Function, Permissions};

/// How many writes may wait for the function.
const POSTED_REQUESTS: usize = 64;

type Request = Box<dyn FnOnce(&mut Function) -> io::Result<()> + Send>;

/// Serves the first client of `listener` until it hangs up. `report` gets the reason for each fault.
///
/// Fails if the socket does.
pub fn serve(
    listener: UnixListener,
    function: Function,
    report: impl FnMut(String) + Send,
) -> io::Result<()> {
    let interrupts = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: (index == MSIX).into(),
    });
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    let server = Server::from_owned_fd(listener.into(), true, interrupts.collect(), regions);
    let (requests, inbox) = mpsc::sync_channel(POSTED_REQUESTS);
    let waker = &Mutex::new(None);
    thread::scope(|scope| {
        let owner = scope.spawn(move || run(function, &inbox, waker, report));
        let owner = Owner {
            thread: owner.thread(),
            waker,
        };
        let mut backend = Backend { requests, owner };
        server.run(&mut backend).map_err(io::Error::other)
    })
}

fn region(index: u32) -> ServerRegion {
    let size = match index {
        REGISTERS => BAR_BYTES,
        MSIX_TABLE => MSIX_BAR_BYTES,
        CONFIG => CONFIG_BYTES,
        _ => 0,
    };
    let accessible = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
    ServerRegion {
        region_info: vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: if size > 0 { accessible } else { 0 },
            index,
            size: size as u64,
            ..Default::default()
        },
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

fn run(
    mut function: Function,
    inbox: &Receiver<Request>,
    waker: &Mutex<Option<Waker>>,
    mut report: impl FnMut(String),
) {
    loop {
        // Before the look at the inbox, so that a request which that misses ends the sleep.
        *waker.lock().unwrap_or_else(PoisonError::into_inner) = function.waker();
        let was_asked = match inbox.try_recv().map(|request| request(&mut function)) {
            Ok(outcome) => {
                outcome.unwrap_or_else(|error| report(format!("cannot map memory: {error}")));
                true
            }
            Err(TryRecvError::Empty) => false,
            Err(TryRecvError::Disconnected) => return,
        };
        let moved = function.step();
        function.take_notice().into_iter().for_each(&mut report);
        if !was_asked && !moved {
            function.sleep();
        }
    }
}

/// The thread that owns the function. Dropping this wakes it.
struct Owner<'a> {
    thread: &'a Thread,
    waker: &'a Mutex<Option<Waker>>,
}

impl Owner<'_> {
    fn wake(&self) {
        self.thread.unpark();
        let waker = self.waker.lock().unwrap_or_else(PoisonError::into_inner);
        waker.iter().for_each(Waker::wake_by_ref);
    }
}

impl Drop for Owner<'_> {
    fn drop(&mut self) {
        self.wake();
    }
}

struct Backend<'a> {
    /// Dropped first, so that the owner wakes to find the inbox closed.
    requests: SyncSender<Request>,
    owner: Owner<'a>,
}

impl Backend<'_> {
    fn post(
        &self,
        request: impl FnOnce(&mut Function) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let sent = self.requests.send(Box::new(request));
        self.owner.wake();
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Function) -> T + Send + 'static,
    ) -> io::Result<T> {
        let (reply, answer) = mpsc::channel();
        self.post(move |function| {
            let _ = reply.send(question(function));
            Ok(())
        })?;
        answer.recv().map_err(io::Error::other)
    }
}

/// The client keeps the MSI-X table and does the masking, so BAR 2 has nothing behind it here.
impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let mut bytes = vec![0; data.len()];
        data.copy_from_slice(&self.ask(move |function| {
            match region {
                REGISTERS => function.read_bar(offset, &mut bytes),
                CONFIG => function.read_config(offset, &mut bytes),
                _ => {}
            }
            bytes
        })?);
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let data = data.to_vec();
        match region {
            REGISTERS => self.post(move |function| {
                function.write_bar(offset, &data);
                Ok(())
            }),
            CONFIG => self.ask(move |function| function.write_config(offset, &data)),
            _ => Ok(()),
        }
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let permissions = Permissions {
            read: flags.contains(DmaMapFlags::READ),
            write: flags.contains(DmaMapFlags::WRITE),
        };
        let addresses = address..address.saturating_add(size);
        match file {
            Some(file) => {
                self.post(move |it| it.map(addresses, file, offset, permissions))?;
                // Once it has the answer, the driver names this memory in a queue. The function
                // may read that before any later request, so the mapping must be in place.
                self.ask(|_| ())
            }
            // Memory that the client does not share, such as a ROM, is out of reach.
            None => self.ask(move |function| function.unmap(addresses)),
        }
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let addresses = match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => 0..u64::MAX,
            false => address..address.saturating_add(size),
        };
        self.ask(move |function| function.unmap(addresses))
    }

    fn reset(&mut self) -> io::Result<()> {
        self.ask(Function::reset)
    }

    fn set_irqs(&mut self, index: u32, _: u32, _: u32, _: u32, files: Vec<File>) -> io::Result<()> {
        match index {
            MSIX => self.ask(|function| function.set_interrupt(files.into_iter().next())),
            _ => Ok(()),
        }
    }
}
