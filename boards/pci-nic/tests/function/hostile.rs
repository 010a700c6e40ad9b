//! A driver that does what a string of bytes says: mostly what is allowed, and sometimes not.
//!
//! Whatever it does, the function must not panic, must write only where the IOMMU lets it and the
//! driver has asked, and must write nothing once it has a fault.

use std::collections::BTreeSet;
use std::ops::Range;

use pioneer_protocol::pci::{Fault, Register, status};

use crate::machine::*;

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn number(&mut self, bytes: usize) -> u64 {
        let taken = self.0.split_off(..bytes.min(self.0.len())).unwrap();
        (taken.iter()).fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Mostly `right`, sometimes a near miss, and sometimes anything.
    fn mostly(&mut self, right: u64) -> u64 {
        match self.number(1) {
            0..=3 => right ^ 1 << (self.number(1) % 64),
            4 => right.wrapping_sub(1),
            5 => self.number(8),
            6 => 0,
            7 => u64::MAX,
            _ => right,
        }
    }
}

/// Watches the memory that only a receive transfer lets the function write.
#[derive(Default)]
struct Witness {
    receives: BTreeSet<(u64, u64)>,
}

impl Witness {
    fn step(&mut self, machine: &mut Machine) {
        for peer in 0..2 {
            let entries = machine.load(entry(peer, RECEIVES, 0), 64 * 16);
            let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
            let transfers = entries
                .chunks(16)
                .map(|it| (word(&it[..8]), word(&it[8..])));
            self.receives.extend(transfers);
        }
        let watched = [ENTRIES..BUFFERS, DATA..READ_ONLY];
        let load = |it: &Machine, range: &Range<u64>| {
            it.load(range.start, (range.end - range.start) as usize)
        };
        let before = watched.each_ref().map(|range| load(machine, range));
        machine.function.step();
        for (range, before) in watched.into_iter().zip(before) {
            let after = load(machine, &range);
            if after == before {
                continue;
            }
            for (address, _) in range
                .zip(before.iter().zip(&after))
                .filter(|(_, (a, b))| a != b)
            {
                let holds = |&(start, length): &(u64, u64)| address.wrapping_sub(start) < length;
                assert!(self.receives.iter().any(holds), "a write to {address:#x}");
            }
        }
    }
}

/// Gives the fault that the function ends with.
pub(crate) fn run(fabric: &mut TestFabric, script: &[u8]) -> Option<Fault> {
    // Transfers whose two lengths differ fail the job.
    if fabric.fabric.failure().is_some() {
        *fabric = TestFabric::new();
    }
    let (mut machine, mut script) = (Machine::new(fabric), Script(script));
    let offset = 0x48 + script.number(1) % 10 * 4;
    let mut witness = Some(Witness::default());
    if let Some(register) = Register::from_number(offset) {
        let value = script.mostly(machine.read(register).into());
        witness.take_if(|_| value as u32 != machine.read(register));
        machine.write(register, value as u32);
    }
    machine.enable();
    let mut at_fault = None;
    while !script.0.is_empty() && at_fault.is_none() {
        act(&mut machine, &mut script);
        match &mut witness {
            Some(witness) => witness.step(&mut machine),
            None => _ = machine.function.step(),
        }
        at_fault = machine.fault();
    }
    if at_fault.is_some() {
        assert_eq!(machine.read(Register::Status), status::FAULTED);
        let everything = |machine: &Machine| machine.load(PROGRESS, (END - PROGRESS) as usize);
        let before = everything(&machine);
        machine.write(Register::Doorbell, 0);
        machine.function.step();
        assert!(machine.fault() == at_fault && everything(&machine) == before);
    }
    machine.assert_guards_are_intact();
    at_fault.map(|(fault, _)| fault)
}

fn act(machine: &mut Machine, script: &mut Script<'_>) {
    let choice = script.number(1);
    let peer = u64::from(choice % 8 == 7);
    match choice / 8 {
        0..=9 => {
            let length = (script.number(2) % 8193) >> (choice % 8 * 2);
            let slots = 1 + if length > 40 { length.div_ceil(64) } else { 0 };
            let header = script.mostly(header(choice % 2, peer, length));
            machine.push(peer, MESSAGES, &[header], script.mostly(slots) as u32);
        }
        10 => {
            let skipped = 32768 - machine.count(head(peer, MESSAGES) + 4) % 32768;
            let header = script.mostly(header(3, peer, 0));
            machine.push(
                peer,
                MESSAGES,
                &[header],
                script.mostly(skipped.into()) as u32,
            );
        }
        11..=16 => {
            let length = 1 + script.number(2);
            for queue in [RECEIVES, SENDS] {
                let address = DATA + script.number(3) % (READ_ONLY - DATA - length + PAGE);
                let transfer = [script.mostly(address), script.mostly(length)];
                machine.push(peer, queue, &transfer, script.mostly(1) as u32);
            }
        }
        17..=22 => {
            let tail = script.mostly(machine.count(BLOCK + 8).into());
            machine.write(Register::EventHead, tail as u32);
        }
        23 => machine.write(Register::Arm, script.number(1) as u32),
        24 => machine.write(Register::Control, script.mostly(3) as u32),
        25 => {
            let address = PROGRESS + script.number(3) % (READ_ONLY - PROGRESS - 8);
            machine.store(address, &script.number(8).to_le_bytes());
        }
        26 => {
            let page = PROGRESS + script.number(1) % ((UNMAPPED - PROGRESS) / PAGE) * PAGE;
            match choice % 2 {
                0 => machine.function.unmap(page..page + PAGE),
                _ => machine.map(page, PAGE),
            }
        }
        27 => {
            let (offset, value) = (script.number(1), script.number(4).to_le_bytes());
            let (offset, value) = (script.mostly(offset & !3), &value[..1 << (choice % 4)]);
            machine.function.read_bar(offset, &mut [0; 4]);
            machine.function.read_config(offset, &mut [0; 4]);
            match choice % 8 {
                2 | 3 => machine.function.write_bar(offset, value),
                4 => machine.function.write_config(4, value),
                _ => machine.function.write_config(offset, value),
            }
        }
        _ => {}
    }
    if !choice.is_multiple_of(3) {
        machine.write(Register::Doorbell, script.mostly(peer) as u32);
    }
}
