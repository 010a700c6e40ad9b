//! A communicator on an endpoint that has been used before.

use std::thread;

use pioneer::communicator::Communicator;
use pioneer::{Endpoint, Envelope, HostId, Region, Selector};

use crate::support::{TestFabric, from, tagged, wait_until};

const LONG: usize = 1 << 20;
/// No communicator sends in this space.
const OTHER_SPACE: u16 = 9;

fn pair(rig: &TestFabric) -> [Endpoint; 2] {
    [0, 1].map(|host| Endpoint::open_at(rig.fabric.socket(), HostId(host)).unwrap())
}

fn in_other_space() -> (Envelope, Selector) {
    let space = OTHER_SPACE;
    let envelope = Envelope { space, ..tagged(0) };
    let selector = Selector {
        space,
        ..Selector::default()
    };
    (envelope, selector)
}

fn leaked_region(length: usize) -> Region {
    // SAFETY: the bytes are never freed, and nothing else can reach them.
    unsafe { Region::from_raw(vec![0; length].leak().as_mut_ptr(), length) }
}

/// Checks that the communicator's first receives end with their own messages, and no sooner.
/// `finish_old_work` ends what the peer has begun with `used`.
fn check(used: Endpoint, mut peer: Endpoint, finish_old_work: impl FnOnce(&mut Endpoint) + Send) {
    let world = Communicator::new(used, 2).unwrap();
    let source = world.process_at_rank(1);
    let requests = [(); 3].map(|()| source.immediate_receive_into(vec![0_u64]).unwrap());
    let assert_pending = || assert!(!requests.iter().any(|request| request.test()));
    thread::scope(|scope| {
        let old_work = scope.spawn(|| finish_old_work(&mut peer));
        wait_until("the old operations", || {
            assert_pending();
            old_work.is_finished()
        });
    });
    assert_pending();
    let peer = Communicator::new(peer, 2).unwrap();
    for (value, request) in (7_u64..).zip(requests) {
        peer.process_at_rank(0).send(&value).unwrap();
        assert_eq!(request.wait().unwrap().0, [value]);
    }
}

fn await_completion(endpoint: &mut Endpoint) {
    let mut completion = None;
    wait_until("a completion", || {
        completion = endpoint.poll();
        completion.is_some()
    });
    assert_eq!(completion.unwrap().error, None);
}

#[test]
fn completion_that_was_never_taken_ends_no_receive() {
    let rig = TestFabric::new("switch:2", 2);
    let [mut used, peer] = pair(&rig);
    used.receive(from(1, 0), Region::empty(), 0).unwrap();
    assert!(used.cancel(0));
    check(used, peer, |_| {});
}

#[test]
fn receive_that_was_left_posted_takes_no_message() {
    let rig = TestFabric::new("switch:2", 2);
    let [mut used, peer] = pair(&rig);
    used.receive(from(1, 0), Region::empty(), 1).unwrap();
    used.receive(Selector::default(), Region::empty(), 2)
        .unwrap();
    check(used, peer, |_| {});
}

#[test]
fn send_that_was_left_waiting_arrives_and_ends_no_receive() {
    let rig = TestFabric::new("switch:2", 2);
    let [mut used, peer] = pair(&rig);
    let (envelope, selector) = in_other_space();
    used.send(HostId(1), envelope, leaked_region(LONG), 1)
        .unwrap();
    check(used, peer, |peer| {
        peer.receive(selector, leaked_region(LONG), 0).unwrap();
        await_completion(peer);
    });
}

#[test]
fn receive_that_was_left_in_mid_transfer_ends_no_other() {
    let rig = TestFabric::new("switch:2", 2);
    let [mut used, mut peer] = pair(&rig);
    let (envelope, selector) = in_other_space();
    peer.send(HostId(0), envelope, leaked_region(LONG), 0)
        .unwrap();
    wait_until("the offer", || used.probe(selector).is_some());
    used.receive(selector, leaked_region(LONG), 2).unwrap();
    check(used, peer, await_completion);
}

#[test]
fn announced_space_keeps_no_message_from_the_communicator() {
    let rig = TestFabric::new("switch:2", 2);
    let [mut used, peer] = pair(&rig);
    let peer = Communicator::new(peer, 2).unwrap();
    peer.process_at_rank(0).send(&1_u64).unwrap();
    wait_until("the message", || used.probe(from(1, 0)).is_some());
    used.announce(0);
    peer.process_at_rank(0).send(&2_u64).unwrap();

    let world = Communicator::new(used, 2).unwrap();
    for value in [1_u64, 2] {
        let request = world.any_process().immediate_receive_into(vec![0_u64]);
        assert_eq!(request.unwrap().wait().unwrap().0, [value]);
    }
}
