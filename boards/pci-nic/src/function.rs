//! The function's registers and its states.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use pioneer_protocol::HostId;
use pioneer_protocol::pci::{Fault, IDENTITY, Register, VERSION, control, status};
use pioneer_soft_nic::{AttachRequest, HostChoice, SoftNic, Stepping};

use crate::config_space::ConfigSpace;
use crate::dma::{Dma, Permissions};
use crate::fault::{FaultAt, Result, ensure};
use crate::layout::{Layout, Setup};
use crate::queues::Queues;

/// How long a sleep lasts after work, and while the function waits for something that cannot wake it.
const SHORT_SLEEP: Duration = Duration::from_millis(2);
const LONG_SLEEP: Duration = Duration::from_millis(50);
/// How often the function asks whether its fabric still runs.
const LINK_CHECK: Duration = Duration::from_millis(100);

enum State {
    Stopped,
    Starting(Layout),
    Ready(Box<Queues>),
    Faulted(FaultAt),
}

/// One host's NIC as a PCI function. Each access has taken effect when its method returns.
pub struct Function {
    fabric: PathBuf,
    host: HostId,
    config: ConfigSpace,
    setup: Setup,
    state: State,
    dma: Dma,
    /// The progress count that the driver has seen, if it waits for an interrupt.
    armed: Option<u32>,
    interrupt: Option<File>,
    /// The fabric's answer to come. It waits for the last job to end, while registers must answer.
    attaching: Option<Receiver<io::Result<SoftNic>>>,
    link_checked: Instant,
    next_sleep: Duration,
    notice: Option<String>,
}

impl Function {
    /// A function in its reset state. Once enabled, it attaches to the fabric that listens at `fabric`.
    pub fn new(fabric: PathBuf, host: HostId) -> Self {
        Self {
            fabric,
            host,
            config: ConfigSpace::new(),
            setup: Setup::default(),
            state: State::Stopped,
            dma: Dma::default(),
            armed: None,
            interrupt: None,
            attaching: None,
            link_checked: Instant::now(),
            next_sleep: SHORT_SLEEP,
            notice: None,
        }
    }

    /// Reads configuration space.
    pub fn read_config(&self, offset: u64, data: &mut [u8]) {
        self.config.read(offset, data);
    }

    /// Writes configuration space.
    pub fn write_config(&mut self, offset: u64, data: &[u8]) {
        if self.config.write(offset, data) {
            self.reset();
        } else if !self.config.is_bus_master()
            && matches!(self.state, State::Starting(_) | State::Ready(_))
        {
            self.fail(FaultAt(Fault::BusMaster, 0));
        }
    }

    /// Reads BAR 0. Anything but a whole register gives zeros.
    pub fn read_bar(&self, offset: u64, data: &mut [u8]) {
        match Register::from_number(offset) {
            _ if !self.config.decodes_memory() => data.fill(0xff),
            Some(register) if data.len() == 4 => {
                data.copy_from_slice(&self.read(register).to_le_bytes());
            }
            _ => data.fill(0),
        }
    }

    /// Writes BAR 0.
    pub fn write_bar(&mut self, offset: u64, data: &[u8]) {
        let outcome = match (Register::from_number(offset), data.try_into()) {
            _ if !self.config.decodes_memory() => Ok(()),
            (Some(register), Ok(value)) => self.write(register, u32::from_le_bytes(value)),
            _ => Err(FaultAt(Fault::Register, offset)),
        };
        outcome.unwrap_or_else(|fault| self.fail(fault));
        self.interrupt_if_due();
    }

    /// Has these bus addresses lead to `file`, from `offset` on. The file must not shrink.
    ///
    /// Fails, and leaves the addresses unmapped, if the file is too short or cannot be mapped.
    pub fn map(
        &mut self,
        addresses: Range<u64>,
        file: File,
        offset: u64,
        permissions: Permissions,
    ) -> io::Result<()> {
        self.dma.map(addresses, file, offset, permissions)
    }

    /// Has these bus addresses lead nowhere.
    pub fn unmap(&mut self, addresses: Range<u64>) {
        self.dma.unmap(addresses);
    }

    /// Gives the MSI-X vector its eventfd, or takes that away.
    pub fn set_interrupt(&mut self, eventfd: Option<File>) {
        self.interrupt = eventfd;
    }

    /// A function-level reset. The IOMMU's mappings are not the function's, and stay.
    pub fn reset(&mut self) {
        (self.config, self.setup) = (ConfigSpace::new(), Setup::default());
        (self.state, self.armed) = (State::Stopped, None);
    }

    /// Does a bounded amount of work. Says whether anything moved.
    pub fn step(&mut self) -> bool {
        let moved = self.try_step().unwrap_or_else(|fault| {
            self.fail(fault);
            true
        });
        self.interrupt_if_due();
        moved
    }

    /// The reason for the last fault, in words, once.
    pub fn take_notice(&mut self) -> Option<String> {
        self.notice.take()
    }

    /// Passes the time after a step that moved nothing. Another thread ends that by unparking this
    /// one and using the [`Function::waker`].
    pub(crate) fn sleep(&mut self) {
        match &self.state {
            State::Ready(queues) if !queues.has_events() => {
                let has_work = queues.sleep(self.next_sleep);
                self.next_sleep = if has_work { SHORT_SLEEP } else { LONG_SLEEP };
            }
            // The engine would not sleep with events waiting, and the driver has no room for them.
            State::Ready(_) => thread::park_timeout(SHORT_SLEEP),
            _ if self.attaching.is_some() => thread::park_timeout(SHORT_SLEEP),
            _ => thread::park(),
        }
    }

    pub(crate) fn waker(&self) -> Option<Waker> {
        self.queues().map(|queues| queues.nic.waker())
    }

    fn queues(&self) -> Option<&Queues> {
        match &self.state {
            State::Ready(queues) => Some(queues),
            _ => None,
        }
    }

    fn read(&self, register: Register) -> u32 {
        match (register, &self.state) {
            (Register::Identity, _) => IDENTITY,
            (Register::Version, _) => VERSION,
            (Register::Host, _) => self.host.0,
            (Register::Hosts, State::Ready(queues)) => queues.nic.hosts() as u32,
            (Register::LinkRate, State::Ready(queues)) => queues.nic.bar().link_rate.read(),
            // A flush is over when its write returns, so `FLUSHING` never shows.
            (Register::Status, State::Ready(_)) => status::READY,
            (Register::Status, State::Faulted(_)) => status::FAULTED,
            (Register::Fault, State::Faulted(fault)) => fault.0 as u32,
            (Register::FaultDetailLow, State::Faulted(fault)) => fault.1 as u32,
            (Register::FaultDetailHigh, State::Faulted(fault)) => (fault.1 >> 32) as u32,
            (Register::Control, State::Starting(_) | State::Ready(_)) => control::ENABLE,
            _ if Setup::has(register) => self.setup.read(register),
            _ => 0,
        }
    }

    fn write(&mut self, register: Register, value: u32) -> Result {
        const FLUSH: u32 = control::ENABLE | control::FLUSH;
        match (register, value, &mut self.state) {
            (Register::Control, 0, _) => (self.state, self.armed) = (State::Stopped, None),
            (Register::Control, control::ENABLE, State::Stopped) => self.enable()?,
            (Register::Control, FLUSH, State::Ready(queues)) => queues.flush(&self.dma)?,
            (Register::Doorbell, _, State::Ready(queues)) => {
                queues.ring(&self.dma, HostId(value))?;
            }
            (Register::EventHead, _, State::Ready(queues)) => queues.set_event_head(value)?,
            (Register::Arm, ..) => self.armed = Some(value),
            // The driver may not know yet that the NIC has stopped.
            (Register::Control, control::ENABLE | FLUSH, _)
            | (Register::Doorbell | Register::EventHead, ..) => {}
            (_, _, State::Stopped) if Setup::has(register) => self.setup.write(register, value),
            _ => return Err(FaultAt(Fault::Register, register as u64)),
        }
        Ok(())
    }

    fn enable(&mut self) -> Result {
        ensure(self.config.is_bus_master(), Fault::BusMaster, 0)?;
        self.state = State::Starting(self.setup.layout()?);
        // A request from before the last stop may still wait, and its answer serves as well.
        if self.attaching.is_none() {
            let request = AttachRequest {
                host: self.host,
                choice: HostChoice::Exact,
                stepping: Stepping::Inline,
                ranks: self.setup.read(Register::Ranks),
            };
            let (fabric, (answer, attaching)) = (self.fabric.clone(), mpsc::channel());
            let attach = move || drop(answer.send(SoftNic::attach(&fabric, request)));
            let thread = thread::Builder::new().spawn(attach);
            ensure(thread.is_ok(), Fault::Link, 0)?;
            self.attaching = Some(attaching);
        }
        Ok(())
    }

    fn try_step(&mut self) -> Result<bool> {
        if let Some(Ok(answer)) = self.attaching.as_ref().map(Receiver::try_recv) {
            self.attaching = None;
            match (answer, &self.state) {
                (Ok(nic), &State::Starting(layout)) => {
                    self.state = State::Ready(Box::new(Queues::new(nic, layout)));
                }
                (Err(error), State::Starting(_)) => {
                    self.notice = Some(format!("cannot attach to the fabric: {error}"));
                    return Err(FaultAt(Fault::Link, 0));
                }
                _ => {}
            }
            return Ok(true);
        }
        let State::Ready(queues) = &mut self.state else {
            return Ok(false);
        };
        let moved = queues.step(&self.dma)?;
        if !moved && self.link_checked.elapsed() >= LINK_CHECK {
            self.link_checked = Instant::now();
            ensure(queues.nic.fabric_is_alive(), Fault::Link, 0)?;
        }
        Ok(moved)
    }

    /// Stops all DMA and leaves the fabric. The first fault is the one that is kept.
    fn fail(&mut self, fault: FaultAt) {
        if matches!(self.state, State::Faulted(_)) {
            return;
        }
        self.state = State::Faulted(fault);
        // Linux ends bus mastering whenever a driver exits, and a fabric's end has its own message.
        if let FaultAt(fault, detail) = fault
            && !matches!(fault, Fault::BusMaster | Fault::Link)
        {
            self.notice = Some(format!("has stopped because of {fault}, at {detail:#x}"));
        }
    }

    fn interrupt_if_due(&mut self) {
        let is_due = |seen: &mut u32| match &self.state {
            State::Ready(queues) => queues.progress != *seen,
            State::Faulted(_) => true,
            State::Stopped | State::Starting(_) => false,
        };
        // An interrupt is a write to the bus too.
        if self.config.is_bus_master()
            && self.armed.take_if(is_due).is_some()
            && let Some(eventfd) = &mut self.interrupt
        {
            // Only a full counter refuses the write, and that interrupts as well.
            let _ = eventfd.write(&1u64.to_ne_bytes());
        }
    }
}
