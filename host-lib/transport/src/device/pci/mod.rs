//! A NIC that is a PCI function, as `docs/registers.md` specifies it.
//!
//! The queues lie in host memory, and a message costs one write to a register and no read.

mod bus;
mod memory;
#[cfg(test)]
pub(crate) mod socket;
#[cfg(test)]
mod tests;
pub(crate) mod vfio;

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{process, thread};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, EVENT_SLOTS, MAX_HOSTS, MESSAGE_SLOTS, PeerQueues, Slot};
use pioneer_protocol::pci::{Fault, IDENTITY, NO_ANSWER, Register, VERSION, control, status};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::{Access, Device, Unmappable};
use crate::Failure;
use bus::Bus;
use memory::{Mappings, QueueMemory};

/// How long the NIC may take to join its fabric, or to flush.
const STATUS_TIMEOUT: Duration = Duration::from_secs(60);
const STATUS_RETRY: Duration = Duration::from_millis(1);
/// The NIC is given back event slots in batches of this many.
const EVENT_BATCH: u32 = EVENT_SLOTS as u32 / 4;

pub(crate) struct PciNic {
    bus: Box<dyn Bus>,
    memory: QueueMemory,
    mappings: RefCell<Mappings>,
    host: HostId,
    hosts: usize,
    wakeup: Arc<Wakeup>,
    /// The progress count at the last poll, and what was last written to the event head.
    progress: Cell<u32>,
    event_head: Cell<u32>,
    needs_flush: Cell<bool>,
    /// The first thing that went wrong.
    failure: Cell<Option<Failure>>,
    stopped: Cell<bool>,
    /// A forked child shares the function, and must not stop it.
    owner: u32,
}

/// An eventfd through which another thread ends a wait.
struct Wakeup(OwnedFd);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        // Only a full counter refuses the write, and that ends the wait as well.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl PciNic {
    /// Enables a function that has been reset. `ranks` is the job's size, or zero if that is unknown.
    ///
    /// Fails if it is no Pioneer NIC of this version, if it is another host's, if its queues cannot
    /// be pinned, or if it cannot join its fabric.
    pub(crate) fn open(bus: impl Bus + 'static, host: HostId, ranks: u32) -> io::Result<Self> {
        let mut bus: Box<dyn Bus> = Box::new(bus);
        identify(bus.as_ref(), host).map_err(io::Error::other)?;
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let mut nic = Self {
            memory: QueueMemory::allocate(bus.as_mut())?,
            bus,
            mappings: RefCell::new(Mappings::new()),
            host,
            hosts: 0,
            wakeup: Arc::new(Wakeup(wakeup)),
            progress: Cell::new(0),
            event_head: Cell::new(0),
            needs_flush: Cell::new(false),
            failure: Cell::new(None),
            stopped: Cell::new(false),
            owner: process::id(),
        };
        nic.enable(ranks)?;
        Ok(nic)
    }

    fn enable(&mut self, ranks: u32) -> io::Result<()> {
        let bus = self.bus.as_ref();
        let mapped = self.mappings.get_mut().map_queues(bus, &self.memory, None);
        mapped.map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => io::Error::other(format!(
                "its queues need {} KiB of locked memory, and more for each peer and each long \
                 message; raise `ulimit -l`",
                memory::PEER_ENTRIES >> 10
            )),
            _ => error,
        })?;
        QueueMemory::describe(bus);
        bus.write(Register::Ranks, ranks);
        bus.write(Register::Control, control::ENABLE);
        if !wait_until(|| bus.read(Register::Status) != 0) {
            let cause = format!("it has not joined its fabric within {STATUS_TIMEOUT:?}");
            return Err(io::Error::new(ErrorKind::TimedOut, cause));
        }
        self.hosts = bus.read(Register::Hosts) as usize;
        let link_rate = bus.read(Register::LinkRate);
        self.memory.block().link_rate.write(link_rate);
        match self.status() {
            Err(Failure::FabricGone) => Err(io::Error::other(Fault::Link)),
            Err(failure) => Err(io::Error::other(failure)),
            Ok(_) if (self.host.index() + 1..=MAX_HOSTS).contains(&self.hosts) => Ok(()),
            Ok(_) => Err(io::Error::other(format!(
                "it claims a fabric of {} hosts",
                self.hosts
            ))),
        }
    }

    /// Reads the status of a NIC that should be ready, unless something has gone wrong before.
    fn status(&self) -> Result<u32, Failure> {
        if let Some(failure) = self.failure.get() {
            return Err(failure);
        }
        let bits = self.bus.read(Register::Status);
        if bits != NO_ANSWER && bits & status::READY != 0 {
            return Ok(bits);
        }
        let fault = Fault::from_number(self.bus.read(Register::Fault).into());
        Err(self.fail(match fault {
            Some(Fault::Link) => Failure::FabricGone,
            Some(fault) => Failure::DeviceFault(fault),
            None => Failure::DeviceGone,
        }))
    }

    fn fail(&self, failure: Failure) -> Failure {
        self.failure.update(|first| first.or(Some(failure)));
        failure
    }

    /// Runs `map` unless the device has failed, and has the device fail if `map` does.
    fn try_map<T>(&self, map: impl FnOnce(&mut Mappings) -> io::Result<T>) -> Option<T> {
        if self.stopped.get() || self.failure.get().is_some() {
            return None;
        }
        let explain = |error: &io::Error| {
            self.fail(match error.kind() {
                ErrorKind::OutOfMemory => Failure::LockedMemory,
                ErrorKind::StorageFull => Failure::Unmappable,
                _ => Failure::Unpinnable,
            });
        };
        map(&mut self.mappings.borrow_mut())
            .inspect_err(explain)
            .ok()
    }

    /// Gives back event slots if that is due. Says whether the NIC has written anything new.
    fn catch_up(&self) -> bool {
        let head = self.memory.block().events.head.read();
        if head.wrapping_sub(self.event_head.get()) >= EVENT_BATCH {
            self.event_head.set(head);
            self.bus.write(Register::EventHead, head);
        }
        let progress = self.memory.progress();
        self.progress.replace(progress) != progress
    }
}

fn identify(bus: &dyn Bus, host: HostId) -> Result<(), String> {
    match bus.read(Register::Identity) {
        IDENTITY => {}
        NO_ANSWER => return Err("it does not answer".into()),
        other => {
            return Err(format!(
                "it is no Pioneer NIC: its identity is {other:#010x}"
            ));
        }
    }
    match (bus.read(Register::Version), bus.read(Register::Host)) {
        (VERSION, own) if own == host.0 => Ok(()),
        (VERSION, own) => Err(format!(
            "it belongs to host {own}; each rank needs a function of its own"
        )),
        (other, _) => Err(format!(
            "it has version {other} of the registers, and this program needs version {VERSION}; \
             update the older of the two"
        )),
    }
}

/// Says whether the condition came to hold within [`STATUS_TIMEOUT`].
fn wait_until(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + STATUS_TIMEOUT;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(STATUS_RETRY);
    }
    true
}

/// Resets an eventfd, and says whether it had counted anything.
fn drain(eventfd: impl AsFd) -> bool {
    rustix::io::read(eventfd, &mut [0; 8]).is_ok()
}

// SAFETY: the queues' memory stays in place, and the IOMMU lets the NIC reach only what is mapped.
unsafe impl Device for PciNic {
    fn host(&self) -> HostId {
        self.host
    }

    fn hosts(&self) -> usize {
        self.hosts
    }

    fn bar(&self) -> &Bar {
        self.memory.block()
    }

    fn queues(&self, peer: HostId) -> &PeerQueues {
        let map = |all: &mut Mappings| all.map_queues(self.bus.as_ref(), &self.memory, Some(peer));
        if self.try_map(map).is_none() {
            // A queue that the NIC cannot read is full, so that no send to it seems to complete.
            let queue = &self.bar().peers[peer.index()].messages;
            (queue.head).write(queue.tail.read().wrapping_sub(MESSAGE_SLOTS as u32));
        }
        self.memory.entries(peer)
    }

    fn message_slots(&self) -> usize {
        memory::MESSAGE_SLOTS
    }

    fn receive_buffers(&self, _: HostId) -> &[Slot] {
        self.memory.receive_buffers()
    }

    unsafe fn map(&self, buffer: *mut [u8], access: Access) -> Result<u64, Unmappable> {
        // SAFETY: the caller's promise.
        self.try_map(|all| unsafe { all.map(self.bus.as_ref(), &self.memory, buffer, access) })
            .ok_or(Unmappable)
    }

    fn unmap(&self, address: u64, is_complete: bool) {
        (self.mappings.borrow_mut()).unmap(self.bus.as_ref(), &self.memory, address, is_complete);
    }

    unsafe fn ring_doorbell(&self, peer: HostId) {
        self.needs_flush.set(true);
        self.bus.write(Register::Doorbell, peer.0);
    }

    unsafe fn announce_receive(&self, peer: HostId) {
        self.bus.write(Register::Doorbell, peer.0);
    }

    unsafe fn poll(&self) -> bool {
        self.catch_up()
    }

    unsafe fn wait(&self, timeout: Duration) -> bool {
        let (interrupt, wakeup) = (self.bus.interrupt(), &self.wakeup.0);
        // An interrupt that came after an earlier wait had ended says nothing about this one.
        drain(interrupt);
        if self.catch_up() || self.bar().events.waiting() > 0 {
            return true;
        } else if self.failure.get().is_some() && !self.stopped.get() {
            // The caller has yet to find out.
            return false;
        }
        self.bus.write(Register::Arm, self.progress.get());
        let sources = [interrupt, wakeup.as_fd()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        // A signal may end the wait early, like a time-out.
        let _ = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
        // An interrupt with no progress may be for a fault.
        drain(wakeup) | self.catch_up() || (drain(interrupt) && self.status().is_ok())
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.wakeup).into()
    }

    /// Ranks in a guest share one core. Where they do not, the endpoint finds its yields futile.
    fn should_yield(&self) -> bool {
        true
    }

    fn is_flushed(&self) -> bool {
        if self.stopped.get() {
            return true;
        } else if self.needs_flush.take() {
            (self.bus).write(Register::Control, control::ENABLE | control::FLUSH);
        }
        !self.status().is_ok_and(|bits| bits & status::FLUSHING != 0)
    }

    fn is_present(&self) -> bool {
        self.status().is_ok()
    }

    fn failure(&self) -> Option<Failure> {
        self.failure.get()
    }

    fn stop(&self) {
        if !self.stopped.replace(true) && self.owner == process::id() {
            self.bus.write(Register::Control, 0);
            // The answer comes after the NIC has stopped, so that it finds nothing unmapped.
            self.bus.read(Register::Status);
            self.mappings.borrow_mut().close(self.bus.as_ref());
        }
    }
}

impl Drop for PciNic {
    fn drop(&mut self) {
        wait_until(|| self.owner != process::id() || self.is_flushed());
        self.stop();
    }
}
