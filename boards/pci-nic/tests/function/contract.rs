//! What the function does for a driver that follows `docs/registers.md`, and for one that does not.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use pioneer_protocol::pci::{Fault, Register, status};

use crate::machine::*;

const EVENT_TAIL: u64 = BLOCK + 8;

fn enabled(fabric: &TestFabric) -> Machine {
    let mut machine = Machine::new(fabric);
    machine.enable();
    assert_eq!(machine.read(Register::Status), status::READY);
    machine
}

fn ring(machine: &mut Machine) {
    machine.write(Register::Doorbell, 0);
}

fn send_number(machine: &mut Machine, number: u64) {
    machine.push(0, MESSAGES, &[header(0, 0, 0), number], 1);
    ring(machine);
}

fn settle(machine: &mut Machine) {
    while machine.function.step() {}
}

/// Waits for the event at `position`, and gives its words.
fn event(machine: &mut Machine, position: u32) -> Vec<u64> {
    machine.step_until(|it| it.count(EVENT_TAIL) > position);
    let bytes = machine.load(BLOCK + 0x40 + u64::from(position % 64) * 64, 64);
    (bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)).collect()
}

/// Gives what counts the interrupts since it was last called.
fn interrupts(machine: &mut Machine) -> impl FnMut() -> usize + use<> {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    (machine.function).set_interrupt(Some(File::from(OwnedFd::from(theirs))));
    move || ours.read(&mut [0; 80]).unwrap_or(0) / 8
}

#[test]
fn long_payload_arrives_in_its_events_own_buffer() {
    let fabric = TestFabric::new();
    let mut machine = enabled(&fabric);
    assert_eq!(machine.read(Register::Hosts), 2);
    send_number(&mut machine, 5);
    let mut words = vec![header(0, 0, 8192), 6, 7, 0, 0, 0, 0, 0];
    words.extend(0..1024);
    machine.push(0, MESSAGES, &words, 129);
    ring(&mut machine);
    assert_eq!(event(&mut machine, 0)[..2], [header(0, 0, 0), 5]);
    assert_eq!(event(&mut machine, 1)[..4], [header(0, 0, 8192), 6, 7, 128]);
    let payload = machine.load(entry(0, MESSAGES, 2), 8192);
    assert!(machine.load(BUFFERS + 8192, 8192) == payload);
    assert_eq!(machine.count(head(0, MESSAGES)), 130);
}

#[test]
fn transfer_crosses_scattered_pages_and_touches_no_byte_beside_its_own() {
    let fabric = TestFabric::new();
    let mut machine = enabled(&fabric);
    let bytes: Vec<u8> = (0..100_003).map(|at| (at % 251 + 1) as u8).collect();
    let (source, target) = (DATA + 5, DATA + 0x2_0ffd);
    machine.store(source, &bytes);
    for (queue, address) in [(RECEIVES, target), (SENDS, source)] {
        machine.push(0, queue, &[address, bytes.len() as u64], 1);
    }
    // Constant data can be sent.
    machine.push(0, RECEIVES, &[DATA, 3], 1);
    machine.push(0, SENDS, &[READ_ONLY, 3], 1);
    ring(&mut machine);
    let mut kinds = [0, 1, 2, 3].map(|position| event(&mut machine, position)[0] >> 20);
    kinds.sort();
    assert_eq!(kinds, [4, 4, 5, 5]);
    assert!(machine.load(target - 1, bytes.len() + 2) == [&[0], &bytes[..], &[0]].concat());
    assert_eq!(machine.load(DATA, 4), [GUARD, GUARD, GUARD, 0]);
    assert_eq!([SENDS, RECEIVES].map(|q| machine.count(head(0, q))), [2, 2]);
}

#[test]
fn full_event_queue_waits_for_its_head() {
    let fabric = TestFabric::new();
    let mut machine = enabled(&fabric);
    (0..100).for_each(|number| send_number(&mut machine, number));
    event(&mut machine, 63);
    settle(&mut machine);
    assert_eq!(
        (machine.count(EVENT_TAIL), event(&mut machine, 0)[1]),
        (64, 0)
    );
    machine.write(Register::EventHead, 64);
    assert_eq!(event(&mut machine, 99)[1], 99);
}

#[test]
fn flush_takes_a_message_that_was_never_rung_for() {
    let fabric = TestFabric::new();
    let mut machine = enabled(&fabric);
    machine.push(0, MESSAGES, &[header(0, 0, 0), 9], 1);
    machine.write(Register::Control, 3);
    assert_eq!(machine.read(Register::Status), status::READY);
    machine.function.unmap(ENTRIES..BUFFERS);
    assert_eq!(event(&mut machine, 0)[1], 9);
}

#[test]
fn each_arming_gives_one_interrupt_for_progress_before_or_after_it_or_for_a_fault() {
    let fabric = TestFabric::new();
    let mut machine = enabled(&fabric);
    let mut interrupts = interrupts(&mut machine);
    machine.write(Register::Arm, 0);
    settle(&mut machine);
    assert_eq!(interrupts(), 0);
    for (number, expected) in [(0, 1), (1, 0)] {
        send_number(&mut machine, number.into());
        event(&mut machine, number);
        assert_eq!(interrupts(), expected);
    }
    machine.write(Register::Arm, 0);
    assert_eq!(interrupts(), 1);
    settle(&mut machine);
    machine.write(Register::Arm, machine.count(PROGRESS));
    assert_eq!(interrupts(), 0);
    machine.write(Register::Version, 2);
    assert_eq!(interrupts(), 1);
}

#[test]
fn each_mistake_sets_its_fault_and_names_its_place() {
    const FIRST: u64 = ENTRIES + 0x800;
    let message = |it: &mut Machine, word, step| it.push(0, MESSAGES, &[word], step);
    let transfer = |it: &mut Machine, queue, words: [u64; 2]| it.push(0, queue, &words, 1);
    let past_the_end = |it: &mut Machine| (0..513).for_each(|_| message(it, 0, 1));
    let across_the_end = |it: &mut Machine| {
        (0..511).for_each(|_| message(it, 0, 1));
        message(it, 41, 2);
    };
    let unmapped_meanwhile = |it: &mut Machine| {
        transfer(it, RECEIVES, [DATA, 9000]);
        ring(it);
        it.function.unmap(DATA + PAGE..DATA + 2 * PAGE);
        transfer(it, SENDS, [READ_ONLY, 9000]);
    };
    use Fault::{Address, BusMaster, Descriptor, Tail, Transfer};
    type Mistake<'a> = &'a dyn Fn(&mut Machine);
    #[rustfmt::skip]
    let mistakes: [(Mistake<'_>, Fault, u64); 23] = [
        (&|it| it.write(Register::Status, 0), Fault::Register, 0x14),
        (&|it| it.write(Register::MessageSlots, 600), Fault::Register, 0x48),
        (&|it| it.write(Register::Doorbell, 2), Fault::Register, 0x80),
        (&|it| it.write(Register::EventHead, 1), Fault::Register, 0x84),
        (&|it| it.function.write_bar(0x80, &[0; 2]), Fault::Register, 0x80),
        (&|it| it.function.write_config(4, &[0b010]), BusMaster, 0),
        (&|it| message(it, 0, 32769), Tail, head(0, MESSAGES) + 4),
        (&|it| it.push(0, SENDS, &[DATA, 1], 65), Tail, head(0, SENDS) + 4),
        (&|it| message(it, header(2, 0, 0), 1), Descriptor, FIRST),
        (&|it| message(it, header(0, 1, 0), 1), Descriptor, FIRST),
        (&|it| message(it, 1 << 48, 1), Descriptor, FIRST),
        (&|it| message(it, 8193, 130), Descriptor, FIRST),
        (&|it| message(it, 41, 1), Descriptor, FIRST),
        (&|it| message(it, header(3, 0, 0), 512), Descriptor, FIRST),
        (&past_the_end, Descriptor, FIRST + 512 * 64),
        (&across_the_end, Descriptor, FIRST + 511 * 64),
        (&|it| transfer(it, SENDS, [DATA, 0]), Transfer, ENTRIES),
        (&|it| transfer(it, RECEIVES, [DATA, u64::MAX]), Transfer, ENTRIES + 0x400),
        (&|it| transfer(it, SENDS, [DATA, 1 << 60]), Address, UNMAPPED),
        (&|it| transfer(it, SENDS, [1 << 63, 8]), Address, 1 << 63),
        (&|it| transfer(it, RECEIVES, [READ_ONLY - 4, 8]), Address, READ_ONLY),
        (&|it| it.function.unmap(PROGRESS..ENTRIES), Address, head(0, SENDS) + 4),
        (&unmapped_meanwhile, Address, DATA + PAGE),
    ];
    let fabric = TestFabric::new();
    for (index, (mistake, fault, detail)) in mistakes.into_iter().enumerate() {
        let mut machine = enabled(&fabric);
        mistake(&mut machine);
        ring(&mut machine);
        settle(&mut machine);
        assert_eq!(machine.fault(), Some((fault, detail)), "mistake {index}");
        machine.assert_guards_are_intact();
    }
}

#[test]
fn setup_that_is_not_allowed_is_a_fault_at_the_enable() {
    let fabric = TestFabric::new();
    for (register, value, detail) in [
        (Register::MessageSlots, 511, 0x48),
        (Register::MessageSlots, 32769, 0x48),
        (Register::QueueBlockLow, 4, 0x50),
        (Register::ProgressHigh, 1 << 31, 0x68),
    ] {
        let mut machine = Machine::new(&fabric);
        machine.write(register, value);
        machine.enable();
        assert_eq!(machine.fault(), Some((Fault::Setup, detail)));
    }
}

#[test]
fn reset_and_disable_each_clear_a_fault_and_the_function_works_again() {
    let fabric = TestFabric::new();
    let mut machine = enabled(&fabric);
    for resets in [true, false] {
        send_number(&mut machine, 1);
        machine.write(Register::Identity, 0);
        assert!(machine.function.take_notice().unwrap().contains("at 0x0"));
        if resets {
            machine.function.write_config(0x58, &[0, 0x80]);
            assert_eq!(machine.read(Register::Identity), u32::MAX);
            machine.function.write_config(4, &[0b110]);
            assert_eq!(machine.read(Register::MessageSlots), 0);
            machine.set_up();
        } else {
            machine.write(Register::Control, 0);
        }
        assert_eq!((machine.read(Register::Status), machine.fault()), (0, None));
        machine.store(PROGRESS, &[0; 0x2000]);
        machine.enable();
        send_number(&mut machine, 2);
        assert_eq!(event(&mut machine, 0)[1], 2);
    }
}

#[test]
fn configuration_space_sizes_its_bars_and_lists_msix_and_reset() {
    let mut function = Machine::new(&TestFabric::new()).function;
    let mut after_ones = |offset| {
        let mut value = [0; 4];
        function.write_config(offset, &[0xff; 4]);
        function.read_config(offset, &mut value);
        u32::from_le_bytes(value)
    };
    assert_eq!(after_ones(0), 0x10f0_1234);
    assert_eq!([0x10, 0x14, 0x18].map(&mut after_ones), [!0xfff, 0, !0xfff]);
    let msix = u64::from(after_ones(0x34));
    assert_eq!(after_ones(msix) & 0x07ff_00ff, 0x11);
    let express = u64::from(after_ones(msix) >> 8 & 0xff);
    assert_eq!(after_ones(express) & 0xffff, 0x10);
    assert_eq!(after_ones(express + 4), 1 << 28);
}
