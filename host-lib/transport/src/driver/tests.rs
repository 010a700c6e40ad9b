//! Each test runs twice: with the NICs stepped inline, and with them stepped only by the fabric,
//! which is another process and so reaches nothing but registers, queues and registered memory.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use pioneer_fabric::Builtin;
use pioneer_runtime::Config;
use pioneer_runtime::Fabric;
use pioneer_soft_nic::Stepping;

use super::*;

const A: HostId = HostId(0);
const B: HostId = HostId(1);
const C: HostId = HostId(2);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, PartialEq)]
enum Seen {
    Message(HostId, [u64; 2], Vec<u8>),
    Sent(HostId),
    Filled(HostId),
    Lost(HostId, Loss),
}

fn with_drivers(test: impl Fn([Driver; 3])) {
    with_fabric(|drivers, _| test(drivers));
}

/// Runs `test` against a fabric in a second copy of the calling test, whose id it is given.
fn with_fabric(test: impl Fn([Driver; 3], u32)) {
    if let Some(folder) = env::var_os("FABRIC_FOLDER") {
        let topology = "ring:3".parse::<Builtin>().unwrap().build(None).unwrap();
        let _fabric = Fabric::start(Config::new(topology), folder.as_ref()).unwrap();
        eprintln!("listening");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    for stepping in [Stepping::Inline, Stepping::Fabric] {
        let folder = tempfile::tempdir().unwrap();
        let mut fabric = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env("FABRIC_FOLDER", folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(fabric.stderr.take().unwrap()).lines();
        assert_eq!(log.next().unwrap().unwrap(), "listening");
        let socket = folder.path().join("fabric");
        let request = |host| AttachRequest {
            host,
            stepping,
            ranks: 3,
        };
        let drivers = [A, B, C].map(|host| Driver::open(&socket, request(host)).unwrap());
        test(drivers, fabric.id());
        assert!(fabric.wait().unwrap().success());
    }
}

/// Steps `driver` and `others` until `driver` has had `count` events.
fn events(driver: &Driver, count: usize, others: &[&Driver]) -> Vec<Seen> {
    let deadline = Instant::now() + PATIENCE;
    let mut seen = Vec::new();
    while seen.len() < count {
        assert!(Instant::now() < deadline, "only {} events", seen.len());
        let moved = others
            .iter()
            .fold(driver.step(), |moved, other| other.step() | moved);
        let heard = driver.take_events(|event| {
            seen.push(match event {
                Event::Message {
                    from,
                    immediate,
                    payload,
                } => Seen::Message(from, immediate, payload.to_vec()),
                Event::Sent(peer) => Seen::Sent(peer),
                Event::Filled(peer) => Seen::Filled(peer),
                Event::Lost(peer, loss) => Seen::Lost(peer, loss),
            });
        });
        if !moved && !heard {
            driver.sleep(Duration::from_micros(200));
        }
    }
    seen
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i % 251 + length) as u8).collect()
}

fn registered(driver: &Driver, offset: usize, length: usize) -> Region {
    let start = payload_address(driver.nic.registered_memory(), offset, length);
    // SAFETY: the memory lives as long as the driver, and the tests look at it between transfers.
    unsafe { Region::from_raw(start, length) }
}

fn exchange_messages(a: &Driver, b: &Driver) {
    let lengths = || (0..200).chain([4096, MESSAGE_BYTES - 1, MESSAGE_BYTES]);
    for length in lengths() {
        let immediate = [length as u64, u64::MAX];
        (a.send_message(B, Kind::Message, immediate, &pattern(length))).unwrap();
    }
    let expected = |length| Seen::Message(A, [length as u64, u64::MAX], pattern(length));
    assert!(
        events(b, lengths().count(), &[])
            .into_iter()
            .eq(lengths().map(expected))
    );
}

#[test]
fn messages_of_every_length_arrive_in_order_while_their_sender_makes_no_call() {
    with_drivers(|[a, b, _c]| (0..40).for_each(|_| exchange_messages(&a, &b)));
}

#[test]
fn transfers_move_registered_memory_in_place_and_messages_flow_afterwards() {
    with_drivers(|[a, b, _c]| {
        for length in [1, INLINE_BYTES, INLINE_BYTES + 1, 100_001, 500_000] {
            for offset in (0..TRANSFER_SLOTS).map(|index| index * length + 3) {
                registered(&a, offset, length).fill(&pattern(length + offset % 7));
                (b.receive_transfer(A, &registered(&b, offset, length), length)).unwrap();
                let source = Source::Lent(registered(&a, offset, length));
                a.send_transfer(B, source, length).unwrap();
            }
            let filled = events(&b, TRANSFER_SLOTS, &[&a]);
            assert!(filled.iter().all(|event| *event == Seen::Filled(A)));
            let sent = events(&a, TRANSFER_SLOTS, &[]);
            assert!(sent.iter().all(|event| *event == Seen::Sent(B)));
            let [source, target] = [&a, &b].map(|nic| registered(nic, 3, TRANSFER_SLOTS * length));
            assert!(source.bytes() == target.bytes());
        }
        exchange_messages(&a, &b);
    });
}

#[test]
fn full_queue_to_one_peer_holds_up_no_other_and_loses_nothing() {
    with_drivers(|[a, b, c]| {
        let send = |to, number| a.send_message(to, Kind::Message, [number, 0], &[7; 1000]);
        let queued = (0..).take_while(|&number| send(C, number).is_ok()).count();
        exchange_messages(&a, &b);
        let expected = (0..queued as u64).map(|n| Seen::Message(A, [n, 0], vec![7; 1000]));
        assert!(events(&c, queued, &[]).into_iter().eq(expected));
        assert!(queued * 17 >= MESSAGE_SLOTS - 2 * 17);
    });
}

#[test]
fn rewind_that_the_nic_has_not_read_yet_does_not_fill_the_queue() {
    with_fabric(|[a, b, _c], fabric| {
        let send = |count| {
            (0..count).for_each(|_| a.send_message(B, Kind::Message, [0, 0], &[]).unwrap());
            let seen = events(&b, count, &[&a]);
            assert_eq!(seen.len(), count);
        };
        send(REWIND_AFTER);
        let sent = Instant::now();
        while a.registers(B).messages.waiting() != 0 {
            assert!(sent.elapsed() < PATIENCE, "the queue stays occupied");
        }
        let pause = format!("kill -STOP {fabric}; (sleep 0.2; kill -CONT {fabric}) &");
        assert!(
            Command::new("sh")
                .args(["-c", &pause])
                .status()
                .unwrap()
                .success()
        );
        send(1000);
    });
}

#[test]
fn exit_of_a_peer_is_reported_behind_its_last_message() {
    with_drivers(|[a, b, _c]| {
        for number in 0..1000 {
            a.send_message(B, Kind::Message, [number, 0], &[]).unwrap();
        }
        drop(a);
        let seen = events(&b, 1001, &[]);
        assert_eq!(seen[999], Seen::Message(A, [999, 0], Vec::new()));
        assert_eq!(seen[1000], Seen::Lost(A, Loss::Exited));
    });
}
