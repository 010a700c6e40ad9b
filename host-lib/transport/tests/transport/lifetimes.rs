//! Ranks and fabrics that sleep, exit and start again.

use pioneer::{Endpoint, Error, Failure, HostId};
use pioneer_runtime::Boards;

use crate::support::{TestFabric, from, pattern, tagged, transfer, wait_until};

/// More than the wire between two NICs holds, so most of them need credit while the sender is away.
const MESSAGES: u64 = 2000;

#[test]
fn completed_sends_arrive_while_their_sender_sleeps_or_after_it_exits() {
    for boards in [Boards::Crosspoint, Boards::Relay] {
        for exits in [false, true] {
            let rig = TestFabric::with("ring:2", 1, |config| config.boards = boards.clone());
            let mut sender = rig.host(0);
            for tag in 0..MESSAGES {
                let bytes = pattern(tag, 300);
                sender
                    .endpoint
                    .inject(HostId(1), tagged(tag), &bytes)
                    .unwrap();
            }
            let _asleep = (!exits).then_some(sender);

            let mut receiver = rig.host(1);
            for tag in 0..MESSAGES {
                let receive = receiver.receive(from(0, tag), 300);
                assert_eq!(receiver.finish(receive, &mut []), pattern(tag, 300));
            }
        }
    }
}

#[test]
fn sender_that_only_injects_hears_of_a_loss_that_its_nic_has_reported() {
    let rig = TestFabric::new("switch:2", 2);
    let mut a = rig.host(0);
    drop(rig.host(1));
    wait_until("the NIC's report", || a.endpoint.advance());
    let mut injects = (0..1000).map(|_| a.endpoint.inject(HostId(1), tagged(0), b""));
    let exited = Error::Failed(Failure::PeerExited(HostId(1)));
    assert_eq!(injects.find_map(Result::err), Some(exited));
}

#[test]
fn operations_that_wait_for_an_exited_peer_fail() {
    let rig = TestFabric::new("switch:2", 2);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let receive = a.receive(from(1, 0), 8);
    let send = a.send(1, 0, vec![0; 1 << 20]);
    b.send(0, 1, vec![0; 1 << 20]);
    wait_until("the offer", || a.endpoint.probe(from(1, 1)).is_some());
    drop(b);

    let exited = Failure::PeerExited(HostId(1));
    for context in [receive, send] {
        assert_eq!(a.take(context, &mut []).0.error, Some(exited));
    }
    for later in [
        a.receive(from(1, 1), 1 << 20),
        a.receive(from(1, 2), 1),
        a.send(1, 0, vec![]),
    ] {
        assert_eq!(a.take(later, &mut []).0.error, Some(exited));
    }
    let inject = a.endpoint.inject(HostId(1), tagged(0), b"");
    assert_eq!(inject, Err(Error::Failed(exited)));
}

#[test]
fn operations_fail_when_the_fabric_ends() {
    let rig = TestFabric::new("switch:2", 2);
    let mut a = rig.host(0);
    let waiting = [
        a.receive(Default::default(), 8),
        a.send(1, 0, vec![0; 1 << 20]),
    ];
    drop(rig);
    for context in waiting {
        assert_eq!(a.take(context, &mut []).0.error, Some(Failure::FabricGone));
    }
}

#[test]
fn next_job_sees_nothing_of_the_last() {
    for boards in [Boards::Crosspoint, Boards::Relay] {
        let rig = TestFabric::with("ring:2", 2, |config| config.boards = boards);
        for job in 0..50 {
            let mut hosts: Vec<_> = (0..2 + job % 3).rev().map(|n| rig.host(n)).collect();
            let [.., b, a] = &mut hosts[..] else {
                unreachable!()
            };
            transfer(a, b, 20_000);
            transfer(b, a, 8);
            assert_eq!(b.endpoint.probe(from(0, 1)), None);
            for _ in 0..400 {
                a.send(1, 1, b"never received".to_vec());
            }
        }
        assert_eq!(rig.fabric.stats().payload_bytes, 50 * 20_008);
    }
}

#[test]
fn host_that_is_taken_or_missing_is_refused_with_the_reason() {
    let rig = TestFabric::new("switch:2", 2);
    let _first = rig.host(0);
    let refusal = |host| {
        let result = Endpoint::open_at(rig.fabric.socket(), HostId(host));
        result.err().unwrap().to_string()
    };
    assert!(refusal(0).contains("another process has this host's NIC"));
    assert!(refusal(2).contains("rank 2 has no host, as the fabric has 2"));
}

#[test]
fn peer_that_was_idle_for_long_is_heard_again() {
    let rig = TestFabric::new("switch:4", 4);
    let mut receiver = rig.host(0);
    let mut senders = [1, 2, 3].map(|number| rig.host(number));
    for _ in 0..3 {
        for sender in &mut senders {
            transfer(sender, &mut receiver, 100);
        }
        for _ in 0..400_000 {
            assert!(receiver.endpoint.poll().is_none());
        }
    }
}

#[test]
fn completed_sends_arrive_while_their_sender_only_sends_to_others() {
    let rig = TestFabric::new("switch:3", 3);
    let (mut sender, mut slow, mut other) = (rig.host(0), rig.host(1), rig.host(2));
    for tag in 0..MESSAGES {
        sender.endpoint.inject(HostId(1), tagged(tag), b"").unwrap();
    }
    let last = slow.receive(from(0, MESSAGES - 1), 0);
    wait_until("the last message", || {
        sender.endpoint.inject(HostId(2), tagged(0), b"").unwrap();
        let receive = other.receive(from(0, 0), 0);
        other.finish(receive, &mut []);
        slow.poll();
        slow.is_done(last)
    });
}

#[test]
fn busy_senders_starve_no_other() {
    let rig = TestFabric::new("switch:7", 7);
    let mut receiver = rig.host(0);
    let mut senders: Vec<_> = (1..7).map(|number| rig.host(number)).collect();
    for sender in &mut senders {
        transfer(sender, &mut receiver, 8);
    }
    // The fabric answers between its steps, so after this every sender has its NIC to itself.
    rig.fabric.stats();
    for sender in &mut senders[..5] {
        for _ in 0..250 {
            sender.endpoint.inject(HostId(0), tagged(0), b"").unwrap();
        }
    }
    // One step takes 64 frames, so the others' rings are not empty after these.
    receiver.endpoint.poll();
    senders[5].send(0, 2, Vec::new());
    assert!((0..7).any(|_| receiver.endpoint.probe(from(6, 2)).is_some()));
}

#[test]
fn rank_of_the_next_job_waits_for_the_last_job_to_end() {
    let rig = TestFabric::new("switch:2", 2);
    let (first, mut straggler) = (rig.host(0), rig.host(1));
    drop(first);
    let receive = straggler.receive(from(0, 0), 0);
    assert!(straggler.take(receive, &mut []).0.error.is_some());
    std::thread::scope(|scope| {
        let early = scope.spawn(|| rig.host(0));
        (0..2000).for_each(|_| straggler.poll());
        assert!(!early.is_finished());
        drop(straggler);
        transfer(&mut early.join().unwrap(), &mut rig.host(1), 100);
    });
}
