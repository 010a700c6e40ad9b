//! The contract of a [`Device`](crate::device::Device): each test runs on every one in [`DEVICES`].
//!
//! The fabric is another process, so a NIC that it steps cannot reach the test's memory by luck.

mod single_copy;

use std::env;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use pioneer_fabric::Builtin;
use pioneer_protocol::nic::TRANSFER_SLOTS;
use pioneer_runtime::{Config, Fabric};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::*;
use crate::device::fabric_stepped::FabricSteppedNic;
use crate::device::inline::{InlineNic, SingleCopy};
use crate::device::pci::PciNic;
use crate::device::pci::socket::SocketBus;

type Open = fn(&Path, HostId) -> io::Result<DeviceBox>;

const DEVICES: [(&str, Open); 4] = [
    ("stepped inline, and copies once", |socket, host| {
        InlineNic::copying(SingleCopy::Always, socket, host, 3).map(DeviceBox::inline)
    }),
    ("stepped inline", |socket, host| {
        InlineNic::open(socket, host, 3).map(DeviceBox::inline)
    }),
    ("stepped by the fabric", |socket, host| {
        FabricSteppedNic::open(socket, host, 3).map(DeviceBox::new)
    }),
    ("a PCI function", |socket, host| {
        PciNic::open(SocketBus::plug_in(socket, host), host, 3).map(DeviceBox::new)
    }),
];

const A: HostId = HostId(0);
const B: HostId = HostId(1);
const C: HostId = HostId(2);
const TIMEOUT: Duration = Duration::from_secs(120);
/// More than a ring between two NICs holds.
const LONG: usize = 4 << 20;

#[derive(Debug, PartialEq)]
enum Seen {
    Message(HostId, [u64; 2], Vec<u8>),
    Sent(HostId),
    Filled(HostId),
    Lost(HostId, Loss),
}

struct FabricProcess(Child);

impl FabricProcess {
    fn suspend(&self) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }

    fn resume(&self) {
        kill_process(Pid::from_child(&self.0), Signal::CONT).unwrap();
    }
}

impl Drop for FabricProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `test` on three NICs of each kind. Their fabric is in a second copy of the calling test.
fn on_every_device(test: impl Fn([Driver; 3], &mut FabricProcess)) {
    if let Some(folder) = env::var_os("FABRIC_FOLDER") {
        let topology = "ring:3".parse::<Builtin>().unwrap().build(None).unwrap();
        let _fabric = Fabric::start(Config::new(topology), folder.as_ref()).unwrap();
        eprintln!("listening");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    for (name, open) in DEVICES {
        println!("on the NIC that is {name}");
        let folder = tempfile::tempdir().unwrap();
        let fabric = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env("FABRIC_FOLDER", folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        let mut fabric = FabricProcess(fabric.unwrap());
        let mut log = BufReader::new(fabric.0.stderr.take().unwrap()).lines();
        assert_eq!(log.next().unwrap().unwrap(), "listening");
        let socket = folder.path().join("fabric");
        let drivers = [A, B, C].map(|host| Driver::new(open(&socket, host).unwrap()));
        test(drivers, &mut fabric);
        assert!(fabric.0.wait().unwrap().success());
    }
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::yield_now();
    }
}

/// Polls `driver` and `others` until `driver` has had `count` events.
fn events(driver: &Driver, count: usize, others: &[&Driver]) -> Vec<Seen> {
    let deadline = Instant::now() + TIMEOUT;
    let mut seen = Vec::new();
    while seen.len() < count {
        assert!(Instant::now() < deadline, "only {} events", seen.len());
        let moved = (others.iter()).fold(driver.poll(), |moved, other| other.poll() | moved);
        let heard = driver.take_events(|event| {
            seen.push(match event {
                NicEvent::Message {
                    from,
                    immediate,
                    payload,
                } => Seen::Message(from, immediate, payload.to_vec()),
                NicEvent::Sent(peer) => Seen::Sent(peer),
                NicEvent::Filled(peer, _) => Seen::Filled(peer),
                NicEvent::Lost(peer, loss) => Seen::Lost(peer, loss),
            });
        });
        if !moved && !heard {
            driver.wait(Duration::from_micros(200));
        }
    }
    seen
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i % 251 + length) as u8).collect()
}

/// A buffer of zeros that is never freed. The tests read it only when it is not mapped.
fn buffer(length: usize) -> Region {
    // SAFETY: nothing else can reach the bytes.
    unsafe { Region::from_raw(vec![0; length].leak().as_mut_ptr(), length) }
}

/// Starts a transfer of `bytes`, and gives the buffer that they go to.
fn start_transfer(from: &Driver, to: &Driver, bytes: Vec<u8>) -> Region {
    let (length, target) = (bytes.len(), buffer(bytes.len()));
    to.receive_transfer(from.host(), &target, length).unwrap();
    (from.send_transfer(to.host(), Source::Owned(bytes.into()), length)).unwrap();
    target
}

fn send_number(from: &Driver, to: HostId, number: usize) -> Result<(), QueueFull> {
    from.send_message(to, Kind::Message, [number as u64, 0], &[])
}

fn numbers(from: HostId, count: usize) -> Vec<Seen> {
    let message = |number| Seen::Message(from, [number, 0], Vec::new());
    (0..count as u64).map(message).collect()
}

fn exchange_messages(a: &Driver, b: &Driver) {
    let lengths = || (0..200).chain([4096, MESSAGE_BYTES - 1, MESSAGE_BYTES]);
    for length in lengths() {
        let immediate = [length as u64, u64::MAX];
        (a.send_message(B, Kind::Message, immediate, &pattern(length))).unwrap();
    }
    let expected = |length| Seen::Message(A, [length as u64, u64::MAX], pattern(length));
    let seen = events(b, lengths().count(), &[]);
    assert!(seen.into_iter().eq(lengths().map(expected)));
}

#[test]
fn messages_of_every_length_arrive_in_order_while_their_sender_makes_no_call() {
    on_every_device(|[a, b, _c], _| (0..40).for_each(|_| exchange_messages(&a, &b)));
}

#[test]
fn full_queue_of_transfers_fills_its_buffers_in_order_and_messages_flow_afterwards() {
    on_every_device(|[a, b, _c], _| {
        for shortest in [1, 100_001, 300_000] {
            let lengths = shortest..shortest + TRANSFER_SLOTS;
            let start = |length| start_transfer(&a, &b, pattern(length));
            let targets: Vec<_> = lengths.clone().map(start).collect();
            let filled = events(&b, TRANSFER_SLOTS, &[&a]);
            assert!(filled.iter().all(|event| *event == Seen::Filled(A)));
            let sent = events(&a, TRANSFER_SLOTS, &[]);
            assert!(sent.iter().all(|event| *event == Seen::Sent(B)));
            assert!(targets.iter().map(Region::bytes).eq(lengths.map(pattern)));
        }
        exchange_messages(&a, &b);
        let post = || b.receive_transfer(A, &buffer(1), 1);
        (0..TRANSFER_SLOTS).for_each(|_| post().unwrap());
        assert_eq!(post(), Err(TransferError::QueueFull));
    });
}

#[test]
fn full_queue_to_one_peer_holds_up_no_other_and_loses_nothing() {
    on_every_device(|[a, b, c], _| {
        let send = |to, number| a.send_message(to, Kind::Message, [number, 0], &[7; 1000]);
        let queued = (0..).take_while(|&number| send(C, number).is_ok()).count();
        exchange_messages(&a, &b);
        let expected = (0..queued as u64).map(|n| Seen::Message(A, [n, 0], vec![7; 1000]));
        assert!(events(&c, queued, &[]).into_iter().eq(expected));
        assert!(queued * 17 >= a.device.message_slots() - 2 * 17);
    });
}

#[test]
fn queue_that_never_empties_goes_round_many_times_and_loses_nothing() {
    on_every_device(|[a, b, _c], _| {
        let payload = |number: u64| pattern(MESSAGE_BYTES - number as usize % 7 * 1000);
        let send = |number| a.send_message(B, Kind::Message, [number, 0], &payload(number));
        let (mut sent, mut received) = (0, 0);
        while received < 1500 {
            sent += (sent..).take_while(|&number| send(number).is_ok()).count() as u64;
            for seen in events(&b, usize::from(sent > received), &[&a]) {
                assert!(seen == Seen::Message(A, [received, 0], payload(received)));
                received += 1;
            }
        }
    });
}

/// Leaves `a`'s queue to `b` empty, and so far in that its next message rewinds it.
fn approach_rewind(a: &Driver, b: &Driver) {
    (0..REWIND_AFTER).for_each(|number| send_number(a, B, number).unwrap());
    assert_eq!(events(b, REWIND_AFTER, &[a]), numbers(A, REWIND_AFTER));
    wait_until("an empty queue", || a.registers(B).messages.waiting() == 0);
}

#[test]
fn rewind_that_the_nic_has_not_read_yet_does_not_fill_the_queue() {
    on_every_device(|[a, b, _c], fabric| {
        approach_rewind(&a, &b);
        fabric.suspend();
        let doorbell = &a.bar.doorbell;
        // Only so many messages fit behind an unread rewind, and each rings once.
        let last_to_fit = (0..REWIND_AFTER).fold(Doorbell(doorbell.read()), |at, _| at.next(B));
        thread::scope(|scope| {
            scope.spawn(|| {
                wait_until("one ring more", || doorbell.read() > last_to_fit.0);
                fabric.resume();
            });
            (0..1000).for_each(|number| send_number(&a, B, number).unwrap());
        });
        assert_eq!(events(&b, 1000, &[&a]), numbers(A, 1000));
    });
}

#[test]
fn rewind_that_is_never_read_ends_in_a_full_queue_and_loses_nothing() {
    on_every_device(|[a, b, _c], fabric| {
        approach_rewind(&a, &b);
        fabric.suspend();
        // Each refusal would take a second, if a rewind could time out more than once. A NIC that
        // runs beside its driver may make room between two of them.
        let (started, mut queued, mut refused) = (Instant::now(), 0, 0);
        while refused < 1000 {
            match send_number(&a, B, queued) {
                Ok(()) => queued += 1,
                Err(QueueFull) => refused += 1,
            }
            assert!(started.elapsed() < TIMEOUT);
        }
        fabric.resume();
        assert_eq!(events(&b, queued, &[&a]), numbers(A, queued));
    });
}

#[test]
fn exit_of_a_peer_is_reported_behind_its_last_message_and_gives_back_its_transfers() {
    on_every_device(|[a, b, _c], _| {
        let target = buffer(LONG);
        b.receive_transfer(A, &target, LONG).unwrap();
        (0..1000).for_each(|number| send_number(&a, B, number).unwrap());
        drop(a);
        let mut seen = events(&b, 1001, &[]);
        assert_eq!(seen.pop(), Some(Seen::Lost(A, Loss::Exited)));
        assert_eq!(seen, numbers(A, 1000));
        assert!(target.bytes() == vec![0; LONG]);
    });
}

#[test]
fn stopped_device_writes_no_mapped_memory() {
    on_every_device(|[a, b, c], _| {
        let target = buffer(LONG);
        b.receive_transfer(A, &target, LONG).unwrap();
        b.stop();
        (a.send_transfer(B, Source::Owned(vec![1; LONG].into()), LONG)).unwrap();
        // By the end of a second transfer as long, the first has gone as far as it can.
        start_transfer(&a, &c, vec![2; LONG]);
        // A card that is stopped also leaves the fabric, so its loss may come first.
        wait_until("the second transfer", || {
            events(&c, 1, &[&a, &b]).contains(&Seen::Filled(A))
        });
        b.take_events(|_| panic!("an event after the stop"));
        assert!(target.bytes() == vec![0; LONG]);
    });
}

#[test]
fn wait_is_ended_by_a_waker_before_it_and_by_a_message_from_another_thread() {
    on_every_device(|[a, b, _c], _| {
        let started = Instant::now();
        b.waker().wake();
        assert!(b.wait(TIMEOUT));
        thread::scope(|scope| {
            let sender = scope.spawn(move || send_number(&a, B, 0).map(|()| a));
            while !b.has_events() {
                b.wait(TIMEOUT);
            }
            assert_eq!(events(&b, 1, &[]), numbers(A, 1));
            sender.join().unwrap().unwrap();
        });
        assert!(started.elapsed() < TIMEOUT);
    });
}

#[test]
fn wait_with_nothing_to_do_times_out_and_a_waker_may_outlive_its_device() {
    on_every_device(|[a, _b, _c], _| {
        wait_until("a time-out", || !a.wait(Duration::from_millis(5)));
        let waker = a.waker();
        drop(a);
        waker.wake();
    });
}

#[test]
fn device_knows_its_place_and_notices_the_end_of_its_fabric() {
    on_every_device(|[_a, b, _c], fabric| {
        assert_eq!((b.host(), b.hosts(), b.is_present()), (B, 3, true));
        assert!(b.link_bits_per_second() > 0);
        drop(fabric.0.stdin.take());
        wait_until("the fabric's end", || !b.is_present());
    });
}
