//! A function with a fabric, host memory and an IOMMU around it. The fuzz target uses this too.
//!
//! Offsets are written out as `docs/registers.md` gives them, so that they test the code's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use pioneer_fabric::Builtin;
use pioneer_pci_nic::{Function, Permissions};
use pioneer_protocol::HostId;
use pioneer_protocol::pci::{Fault, Register};
use pioneer_runtime::{Config, Fabric};
use tempfile::TempDir;

pub(crate) const PAGE: u64 = 4096;
pub(crate) const MESSAGE_SLOTS: u64 = 512;
pub(crate) const PROGRESS: u64 = 1 << 32;
pub(crate) const BLOCK: u64 = PROGRESS + 0x40;
pub(crate) const ENTRIES: u64 = PROGRESS + 0x1_0000;
pub(crate) const BUFFERS: u64 = PROGRESS + 0x3_0000;
/// For transfers. From here on, no two neighbouring pages are neighbours in the memory's file.
pub(crate) const DATA: u64 = PROGRESS + 0xb_0000;
pub(crate) const READ_ONLY: u64 = PROGRESS + 0xf_0000;
pub(crate) const UNMAPPED: u64 = PROGRESS + 0xf_4000;
pub(crate) const END: u64 = PROGRESS + 0xf_8000;
/// What the memory from [`READ_ONLY`] on is filled with.
pub(crate) const GUARD: u8 = 0xa5;

/// A peer's queues, by the offset of their heads. The entries of transfers follow the same order.
pub(crate) const MESSAGES: u64 = 0;
pub(crate) const SENDS: u64 = 8;
pub(crate) const RECEIVES: u64 = 16;

pub(crate) struct TestFabric {
    pub(crate) fabric: Fabric,
    _folder: TempDir,
}

impl TestFabric {
    /// Two hosts. The function is host 0, and what it sends to itself comes back.
    pub(crate) fn new() -> Self {
        let topology = "ring:2".parse::<Builtin>().unwrap().build(None).unwrap();
        let folder = TempDir::new().unwrap();
        Self {
            fabric: Fabric::start(Config::new(topology), folder.path()).unwrap(),
            _folder: folder,
        }
    }
}

pub(crate) fn head(peer: u64, queue: u64) -> u64 {
    BLOCK + 0x1040 + 0x20 * peer + queue
}

pub(crate) fn entry(peer: u64, queue: u64, position: u32) -> u64 {
    let position = u64::from(position);
    let offset = match queue {
        MESSAGES => 0x800 + position % 32768 * 64,
        SENDS => position % 64 * 16,
        _ => 0x400 + position % 64 * 16,
    };
    ENTRIES + peer * (0x800 + 64 * MESSAGE_SLOTS) + offset
}

pub(crate) fn header(kind: u64, peer: u64, length: u64) -> u64 {
    length | kind << 20 | peer << 24
}

pub(crate) struct Machine {
    pub(crate) function: Function,
    memory: File,
}

impl Machine {
    /// A function that is set up, and not yet enabled.
    pub(crate) fn new(fabric: &TestFabric) -> Self {
        let mut machine = Self {
            function: Function::new(fabric.fabric.socket().into(), HostId(0)),
            memory: tempfile::tempfile().unwrap(),
        };
        machine.store(READ_ONLY, &vec![GUARD; (END - READ_ONLY) as usize]);
        machine.map(PROGRESS, DATA - PROGRESS);
        (DATA..UNMAPPED)
            .step_by(PAGE as usize)
            .for_each(|page| machine.map(page, PAGE));
        machine.set_up();
        machine
    }

    pub(crate) fn map(&mut self, address: u64, length: u64) {
        let permissions = Permissions {
            read: true,
            write: address < READ_ONLY,
        };
        let (file, offset) = (self.memory.try_clone().unwrap(), offset(address));
        (self
            .function
            .map(address..address + length, file, offset, permissions))
        .unwrap();
    }

    pub(crate) fn set_up(&mut self) {
        self.function.write_config(4, &[0b110]);
        self.write(Register::MessageSlots, MESSAGE_SLOTS as u32);
        for (low, base) in [
            (0x50, BLOCK),
            (0x58, ENTRIES),
            (0x60, BUFFERS),
            (0x68, PROGRESS),
        ] {
            let bytes = base.to_le_bytes();
            self.function.write_bar(low, &bytes[..4]);
            self.function.write_bar(low + 4, &bytes[4..]);
        }
    }

    /// Enables the function, and waits until it is ready or has a fault.
    pub(crate) fn enable(&mut self) {
        self.write(Register::Control, 1);
        self.step_until(|it| it.read(Register::Status) != 0);
    }

    pub(crate) fn step_until(&mut self, holds: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !holds(self) {
            assert!(Instant::now() < deadline, "{:?}", self.fault());
            if !self.function.step() {
                thread::sleep(Duration::from_micros(50));
            }
        }
    }

    pub(crate) fn read(&self, register: Register) -> u32 {
        let mut value = [0; 4];
        self.function.read_bar(register as u64, &mut value);
        u32::from_le_bytes(value)
    }

    pub(crate) fn write(&mut self, register: Register, value: u32) {
        (self.function).write_bar(register as u64, &value.to_le_bytes());
    }

    pub(crate) fn fault(&self) -> Option<(Fault, u64)> {
        let [low, high] = [Register::FaultDetailLow, Register::FaultDetailHigh];
        let detail = u64::from(self.read(high)) << 32 | u64::from(self.read(low));
        Some((
            Fault::from_number(self.read(Register::Fault).into())?,
            detail,
        ))
    }

    pub(crate) fn store(&self, address: u64, bytes: &[u8]) {
        for (at, piece) in pieces(address, bytes.len()) {
            self.memory.write_all_at(&bytes[piece], at).unwrap();
        }
    }

    pub(crate) fn load(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        for (at, piece) in pieces(address, length) {
            self.memory.read_exact_at(&mut bytes[piece], at).unwrap();
        }
        bytes
    }

    pub(crate) fn count(&self, address: u64) -> u32 {
        u32::from_le_bytes(self.load(address, 4).try_into().unwrap())
    }

    /// Writes an entry at a queue's tail, if there is memory there, and moves the tail by `step`.
    pub(crate) fn push(&self, peer: u64, queue: u64, words: &[u64], step: u32) {
        let tail = self.count(head(peer, queue) + 4);
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        if entry(peer, queue, tail) + (bytes.len() as u64) < BUFFERS {
            self.store(entry(peer, queue, tail), &bytes);
        }
        let tail = tail.wrapping_add(step);
        self.store(head(peer, queue) + 4, &tail.to_le_bytes());
    }

    pub(crate) fn assert_guards_are_intact(&self) {
        let length = (END - READ_ONLY) as usize;
        assert!(self.load(READ_ONLY, length) == vec![GUARD; length]);
    }
}

fn offset(address: u64) -> u64 {
    (address - PROGRESS) ^ if address >= DATA { 3 * PAGE } else { 0 }
}

/// Each page's part of these bytes: its offset in the file, and its range among them.
fn pieces(address: u64, length: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let end = address + length as u64;
    (address / PAGE..end.div_ceil(PAGE)).map(move |page| {
        let (from, to) = (address.max(page * PAGE), end.min((page + 1) * PAGE));
        (
            offset(from),
            (from - address) as usize..(to - address) as usize,
        )
    })
}
