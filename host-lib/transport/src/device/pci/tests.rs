//! What only a PCI function can do to an endpoint. The contract's tests are in `driver/tests.rs`.

use pioneer_fabric::Builtin;
use pioneer_runtime::{Config, Fabric};
use tempfile::TempDir;

use super::socket::SocketBus;
use super::*;
use crate::device::boxed::DeviceBox;
use crate::{Completion, Endpoint, Envelope, Region, Selector};

const CARD: HostId = HostId(0);
const SOFT: HostId = HostId(1);

/// A fabric of two hosts, and the bus of the first one's function.
struct Rig {
    bus: SocketBus,
    fabric: Fabric,
    _folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let topology = "ring:2".parse::<Builtin>().unwrap().build(None).unwrap();
        let folder = TempDir::new().unwrap();
        let fabric = Fabric::start(Config::new(topology), folder.path()).unwrap();
        Self {
            bus: SocketBus::plug_in(fabric.socket(), CARD),
            fabric,
            _folder: folder,
        }
    }

    fn open(&self) -> io::Result<PciNic> {
        PciNic::open(self.bus.clone(), CARD, 2)
    }

    fn refusal(&self) -> String {
        let refusal = self.open().err().unwrap().to_string();
        assert_eq!(self.bus.state().pinned(), 0);
        refusal
    }

    /// An endpoint on the function, and one on a soft NIC.
    fn endpoints(&self) -> [Endpoint; 2] {
        let card = Endpoint::with_device(DeviceBox::new(self.open().unwrap()));
        [card, Endpoint::open_at(self.fabric.socket(), SOFT).unwrap()]
    }
}

/// Lends bytes that are never freed.
fn lend(bytes: Vec<u8>) -> (Region, *const [u8]) {
    let bytes: *mut [u8] = bytes.leak();
    // SAFETY: the tests read the bytes only after their operation.
    (
        unsafe { Region::from_raw(bytes.cast(), bytes.len()) },
        bytes,
    )
}

fn start_send(from: &mut Endpoint, bytes: Vec<u8>) {
    let to = HostId(1 - from.host().0);
    (from.send(to, Envelope::default(), lend(bytes).0, 0)).unwrap();
}

fn start_receive(to: &mut Endpoint, length: usize) -> *const [u8] {
    let selector = Selector {
        source: Some(HostId(1 - to.host().0)),
        ..Selector::default()
    };
    let (region, bytes) = lend(vec![0; length]);
    to.receive(selector, region, 0).unwrap();
    bytes
}

/// Polls both, and gives the next completion of the first.
fn completion(endpoint: &mut Endpoint, other: &mut Endpoint) -> Completion {
    let deadline = Instant::now() + 2 * STATUS_TIMEOUT;
    loop {
        if let Some(completion) = endpoint.poll() {
            return completion;
        }
        assert!(Instant::now() < deadline);
        other.probe(Selector::default());
        endpoint.idle();
    }
}

fn transfer(from: &mut Endpoint, to: &mut Endpoint, length: usize) {
    let sent: Vec<u8> = (0..length).map(|at| (at % 251 + length) as u8).collect();
    let received = start_receive(to, length);
    start_send(from, sent.clone());
    assert_eq!(completion(to, from).error, None);
    assert_eq!(completion(from, to).error, None);
    // SAFETY: the receive has completed.
    assert!(unsafe { &*received } == sent);
}

#[test]
fn card_and_soft_nic_exchange_every_size_and_no_mapping_outlives_its_transfer() {
    let rig = Rig::new();
    let [mut card, mut soft] = rig.endpoints();
    transfer(&mut card, &mut soft, 1);
    let queues = rig.bus.state().pinned();
    let lengths = [0, 40, 41, 8192, 8193, 256 << 10, (256 << 10) + 1, 5_000_003];
    for length in lengths {
        transfer(&mut card, &mut soft, length);
        transfer(&mut soft, &mut card, length);
        assert_eq!(rig.bus.state().pinned(), queues);
    }
    let sent = 1 + 2 * lengths.iter().sum::<usize>();
    assert_eq!(rig.fabric.stats().payload_bytes, sent as u64);
    start_send(&mut soft, vec![0; 1 << 20]);
    start_receive(&mut card, 1 << 20);
    assert!(wait_until_polled(&mut card, || {
        soft.probe(Selector::default());
        rig.bus.state().pinned() > queues
    }));
    drop(card);
    assert_eq!(rig.bus.state().pinned(), 0);
}

/// Has the endpoint take its events until the condition holds, but never idles it.
fn wait_until_polled(endpoint: &mut Endpoint, mut holds: impl FnMut() -> bool) -> bool {
    wait_until(|| {
        endpoint.probe(Selector::default());
        holds()
    })
}

#[test]
fn no_register_is_read_for_a_message() {
    let rig = Rig::new();
    let [mut card, mut soft] = rig.endpoints();
    let before = rig.bus.state().reads;
    for length in [8, 1000, 100_000, 1_000_000].repeat(10) {
        start_receive(&mut card, length);
        start_receive(&mut soft, length);
        start_send(&mut card, vec![1; length]);
        start_send(&mut soft, vec![2; length]);
        let mut left = 4;
        assert!(wait_until(|| {
            left -= card.poll().into_iter().chain(soft.poll()).count();
            left == 0
        }));
    }
    assert_eq!(rig.bus.state().reads, before);
}

#[test]
fn other_device_version_or_host_is_refused_by_name() {
    for (register, value, words) in [
        (Register::Identity, 0x8086, "no Pioneer NIC"),
        (Register::Identity, NO_ANSWER, "does not answer"),
        (Register::Version, 2, "version 2 of the registers"),
        (Register::Host, 7, "belongs to host 7"),
        (Register::Hosts, 5000, "5000 hosts"),
    ] {
        let rig = Rig::new();
        rig.bus.state().forged.push((register, value));
        assert!(rig.refusal().contains(words), "{words}");
    }
}

#[test]
fn function_that_the_fabric_refuses_says_so() {
    let rig = Rig::new();
    let _holder = Endpoint::open_at(rig.fabric.socket(), CARD).unwrap();
    assert!(rig.refusal().contains("the fabric has refused"));
}

#[test]
fn small_limit_on_locked_memory_is_named_wherever_it_is_met() {
    let rig = Rig::new();
    rig.bus.state().lock_limit = 64 << 10;
    assert!(rig.refusal().contains("raise `ulimit -l`"));
    // No room for a peer's queue, and then none for a long message.
    for (room, length) in [(0, 8), (1 << 20, 2 << 20)] {
        let rig = Rig::new();
        rig.bus.state().lock_limit = memory::PEER_ENTRIES + room;
        let [mut card, mut soft] = rig.endpoints();
        start_receive(&mut soft, length);
        start_send(&mut card, vec![0; length]);
        let failure = completion(&mut card, &mut soft).error;
        assert_eq!(failure, Some(Failure::LockedMemory));
        assert!(failure.unwrap().to_string().contains("raise `ulimit -l`"));
    }
}

#[test]
fn function_that_vanishes_is_reset_or_faults_fails_both_ends() {
    let vanish = |bus: &SocketBus| bus.state().client.shutdown().unwrap();
    let reset = |bus: &SocketBus| bus.state().client.reset().unwrap();
    let offend = |bus: &SocketBus| bus.write(Register::Doorbell, 2);
    let cases: [(fn(&SocketBus), _); 3] = [
        (vanish, Failure::DeviceGone),
        (reset, Failure::DeviceGone),
        (offend, Failure::DeviceFault(Fault::Register)),
    ];
    for (disturb, failure) in cases {
        let rig = Rig::new();
        let [mut card, mut soft] = rig.endpoints();
        transfer(&mut card, &mut soft, 100);
        start_receive(&mut card, 8);
        start_receive(&mut soft, 8);
        disturb(&rig.bus);
        assert_eq!(completion(&mut card, &mut soft).error, Some(failure));
        let at_peer = completion(&mut soft, &mut card).error;
        assert_eq!(at_peer, Some(Failure::PeerExited(CARD)));
        assert_eq!(rig.bus.state().pinned(), 0);
    }
}

#[test]
fn close_waits_for_a_card_that_is_still_flushing() {
    let rig = Rig::new();
    let [mut card, _soft] = rig.endpoints();
    start_send(&mut card, vec![0; 8]);
    rig.bus.state().forged = vec![(Register::Status, status::READY | status::FLUSHING); 10];
    assert!(!card.is_flushed());
    drop(card);
    assert_eq!(rig.bus.state().forged, []);
}
