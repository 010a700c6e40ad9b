//! `docs/registers.md` gives the numbers that the code has.

use std::fmt::Debug;
use std::fs;
use std::mem::offset_of;

use pioneer_protocol::nic::{self, Bar, Kind, PeerQueues, PeerRegisters};
use pioneer_protocol::pci::{self, Fault, Register, control, status};

use crate::machine::{Machine, TestFabric};

fn page() -> String {
    fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/registers.md"
    ))
    .unwrap()
}

/// The rows of the table whose heading starts so: the number in the first cell, and the second cell.
fn table(heading: &str) -> Vec<(usize, String)> {
    let page = page().replace('`', "");
    let lines = page.lines().skip_while(|line| !line.starts_with(heading));
    let rows = lines.skip(2).take_while(|line| line.starts_with('|'));
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        (number(cells[1]), cells[2].to_owned())
    };
    rows.map(row).collect()
}

fn number(text: &str) -> usize {
    let hexadecimal = text.strip_prefix("0x");
    (hexadecimal.map_or(text.parse(), |digits| usize::from_str_radix(digits, 16))).unwrap()
}

fn assert_table(heading: &str, expected: &[(usize, &str)]) {
    let expected: Vec<_> = expected
        .iter()
        .map(|&(at, name)| (at, name.into()))
        .collect();
    assert_eq!(table(heading), expected);
}

fn named<T: Debug + Copy>(all: &[T], number: impl Fn(T) -> usize) -> Vec<(usize, String)> {
    let row = |&each| (number(each), format!("{each:?}"));
    all.iter().map(row).collect()
}

#[test]
fn registers_bits_faults_and_kinds_have_their_numbers() {
    let registers = named(Register::ALL, |register| register as usize);
    assert_eq!(table("| Offset | Register"), registers);
    assert_eq!(table("| Code | Fault"), named(Fault::ALL, |f| f as usize));
    let kinds: Vec<Kind> = (0..7).map(|kind| nic::Header(kind << 20).kind()).collect();
    assert_eq!(table("| Kind | Name"), named(&kinds, |kind| kind as usize));
    let bit = |mask: u32| mask.ilog2() as usize;
    let bits = [
        (bit(control::ENABLE), "Enable"),
        (bit(control::FLUSH), "Flush"),
    ];
    assert_table("| Bit of Control", &bits);
    let bits = [
        (bit(status::READY), "Ready"),
        (bit(status::FLUSHING), "Flushing"),
        (bit(status::FAULTED), "Faulted"),
    ];
    assert_table("| Bit of Status", &bits);
}

#[test]
fn queues_have_their_offsets() {
    let block = [
        (0, "Driver's own"),
        (offset_of!(Bar, events.tail), "events.tail"),
        (offset_of!(Bar, link_rate), "Driver's own"),
        (offset_of!(Bar, event_slots), "Event slots"),
        (offset_of!(Bar, peers), "Positions"),
    ];
    assert_table("| Offset in the queue block", &block);
    let positions = [
        (offset_of!(PeerRegisters, messages.head), "messages.head"),
        (offset_of!(PeerRegisters, messages.tail), "messages.tail"),
        (offset_of!(PeerRegisters, sends.head), "sends.head"),
        (offset_of!(PeerRegisters, sends.tail), "sends.tail"),
        (offset_of!(PeerRegisters, receives.head), "receives.head"),
        (offset_of!(PeerRegisters, receives.tail), "receives.tail"),
    ];
    assert_table("| Offset in a peer's positions", &positions);
    let entries = [
        (offset_of!(PeerQueues, sends), "Send transfers"),
        (offset_of!(PeerQueues, receives), "Receive transfers"),
        (offset_of!(PeerQueues, messages), "Message slots"),
    ];
    assert_table("| Offset in a peer's entries", &entries);
}

#[test]
fn constants_have_their_values() {
    let constants = [
        (pci::IDENTITY as usize, "Identity"),
        (pci::VERSION as usize, "Version"),
        (pci::BAR_BYTES, "Bytes of BAR 0"),
        (nic::MAX_HOSTS, "Most hosts"),
        (nic::SLOT_BYTES, "Bytes of a slot"),
        (nic::INLINE_BYTES, "Longest inline payload"),
        (
            nic::MESSAGE_BYTES,
            "Longest payload, and bytes of a receive buffer",
        ),
        (nic::EVENT_SLOTS, "Event slots, and receive buffers"),
        (nic::TRANSFER_SLOTS, "Entries of a transfer queue"),
        (pci::MIN_MESSAGE_SLOTS, "Least MessageSlots"),
        (
            nic::MESSAGE_SLOTS,
            "Most MessageSlots, and the length of a lap",
        ),
        (size_of::<PeerRegisters>(), "Bytes of a peer's positions"),
    ];
    assert_table("| Value | Constant", &constants);
}

#[test]
fn configuration_space_has_its_values_after_a_reset() {
    let mut function = Machine::new(&TestFabric::new()).function;
    function.reset();
    let mut bytes = [[0; 4]; 64];
    function.read_config(0, bytes.as_flattened_mut());
    let actual = (0..)
        .step_by(4)
        .zip(bytes.map(|word| u32::from_le_bytes(word) as usize));
    let given = table("| Offset | After a reset").into_iter();
    let given = given.map(|(offset, value)| (offset, number(&value)));
    let is_set = |(_, value): &(usize, usize)| *value != 0;
    assert!(actual.filter(is_set).eq(given.filter(is_set)));
}
