//! The firmware is in charge of the fast path.

use pioneer::{Error, Failure, HostId};

use crate::support::{
    Host, TestFabric, from, helper_socket, pattern, tagged, transfer, wait_until,
};

const LARGE: usize = 32 << 20;

/// Hosts 0 and 1 on one switch, 2 and 3 on the other, and one lane between them.
fn one_lane() -> TestFabric {
    TestFabric::with("ring:2", 2, |config| config.lanes = Some(1))
}

#[test]
fn with_the_firmware_paused_open_channels_flow_and_no_new_one_opens() {
    let rig = TestFabric::new("ring:3", 1);
    let (mut a, mut b, mut c) = (rig.host(0), rig.host(1), rig.host(2));
    transfer(&mut a, &mut b, 200_000);
    rig.set_paused(true);

    let blocked = c.receive(from(0, 1), 4);
    a.send(2, 1, b"late".to_vec());
    for size in [8, 5000, 4 << 20] {
        transfer(&mut a, &mut b, size);
        assert_eq!(rig.fabric.stats().channels_opened, 2);
        c.poll();
        assert!(!c.is_done(blocked));
    }

    rig.set_paused(false);
    assert_eq!(c.finish(blocked, &mut []), b"late");
    assert_eq!(rig.fabric.stats().channels_opened, 3);
}

#[test]
fn with_one_lane_channels_that_share_a_link_take_turns() {
    let rig = one_lane();
    let mut hosts = [0, 1, 2, 3].map(|number| rig.host(number));
    let receives = [2, 3].map(|to| hosts[to].receive(from(to as u32 - 2, 0), LARGE));
    for sender in 0..2 {
        hosts[sender as usize].send(sender + 2, 0, pattern(sender.into(), LARGE));
    }
    let mut both_in_flight = false;
    wait_until("both transfers", || {
        hosts.iter_mut().for_each(Host::poll);
        let stats = rig.fabric.stats();
        assert!(stats.links.iter().all(|link| link.channels <= 1));
        let is_partial = |to: usize| (1..LARGE as u64).contains(&stats.hosts[to].payload_bytes);
        both_in_flight |= is_partial(2) && is_partial(3);
        hosts[2].is_done(receives[0]) && hosts[3].is_done(receives[1])
    });
    assert!(both_in_flight);
    for sender in 0..2 {
        let bytes = hosts[sender + 2].finish(receives[sender], &mut []);
        assert!(bytes == pattern(sender as u64, LARGE));
    }
    let stats = rig.fabric.stats();
    assert!(stats.channels_revoked >= 4, "{stats:?}");
    assert_eq!(stats.setup_timeouts, 0);
}

#[test]
fn stopped_sender_delays_no_third_party() {
    if let Some(socket) = helper_socket() {
        let mut sender = Host::open(&socket, 0);
        let send = sender.send(2, 0, pattern(0, LARGE));
        sender.finish(send, &mut []);
        return;
    }
    let rig = one_lane();
    let (mut b, mut c, mut d) = (rig.host(1), rig.host(2), rig.host(3));
    let sender = rig.spawn_helper();
    let stalled = c.receive(from(0, 0), LARGE);
    wait_until("the transfer to start", || {
        c.endpoint.poll();
        rig.fabric.stats().payload_bytes > 0
    });
    sender.stop();

    transfer(&mut b, &mut d, 4 << 20);
    transfer(&mut b, &mut c, 4 << 20);
    assert!(!c.is_done(stalled));

    sender.resume();
    assert!(c.finish(stalled, &mut []) == pattern(0, LARGE));
    assert!(sender.succeeds());
}

#[test]
fn stopped_receiver_delays_no_third_party() {
    if let Some(socket) = helper_socket() {
        let mut receiver = Host::open(&socket, 2);
        let receive = receiver.receive(from(0, 0), LARGE);
        assert!(receiver.finish(receive, &mut []) == pattern(0, LARGE));
        return;
    }
    let rig = one_lane();
    let (mut a, mut b, mut d) = (rig.host(0), rig.host(1), rig.host(3));
    let receiver = rig.spawn_helper();
    let stalled = a.send(2, 0, pattern(0, LARGE));
    wait_until("the transfer to start", || {
        a.endpoint.poll();
        rig.fabric.stats().payload_bytes > 0
    });
    receiver.stop();
    while a.endpoint.inject(HostId(2), tagged(1), b"fill") != Err(Error::Busy) {}

    transfer(&mut a, &mut d, 4 << 20);
    transfer(&mut b, &mut d, 4 << 20);
    assert!(!a.is_done(stalled));

    receiver.resume();
    a.finish(stalled, &mut []);
    assert!(receiver.succeeds());
}

#[test]
fn wrongly_set_crosspoint_misdelivers_and_the_receiver_rejects_the_frame() {
    let rig = TestFabric::new("ring:2", 2);
    let (mut a, mut intended, mut actual) = (rig.host(0), rig.host(2), rig.host(3));
    rig.fabric.miswire(HostId(2), HostId(3)).unwrap();
    let right = intended.receive(from(0, 0), 8);
    let wrong = actual.receive(from(0, 0), 8);
    a.send(2, 0, b"astray".to_vec());

    let (completion, _) = intended.take(right, &mut [&mut a, &mut actual]);
    assert_eq!(completion.error, Some(Failure::Misdelivered(HostId(0))));
    assert!(!actual.is_done(wrong));
    let stats = rig.fabric.stats();
    assert_eq!(
        (stats.hosts[3].rejected_frames, stats.payload_bytes),
        (1, 0)
    );
    let failure = rig.fabric.failure().unwrap();
    assert!(failure.contains("host 3 rejected a frame from host 0 to host 2"));
}

#[test]
fn cut_stops_a_transfer_within_one_burst_and_it_resumes_on_the_new_route() {
    const GIB: usize = 1 << 30;
    let rig = TestFabric::new("ring:5", 1);
    let (mut a, mut b) = (rig.host(0), rig.host(1));
    let delivered = || rig.fabric.stats().payload_bytes as usize;
    let receive = b.receive(from(0, 0), GIB);
    let send = a.send(1, 0, pattern(9, GIB));
    while delivered() < GIB / 2 {
        a.poll();
        b.poll();
    }

    // Paused firmware cannot open the new route, so whatever moves now has ignored the gate.
    rig.fabric
        .with_network(|network| network.cut("s0-s1"))
        .unwrap()
        .unwrap();
    rig.set_paused(true);
    (0..100).for_each(|_| b.poll());
    let at_cut = delivered();
    for _ in 0..100 {
        a.poll();
        b.poll();
    }
    assert_eq!(delivered(), at_cut);

    rig.set_paused(false);
    let bytes = b.finish(receive, &mut [&mut a]);
    assert!(bytes == a.finish(send, &mut []));
    let stats = rig.fabric.stats();
    assert_eq!((stats.payload_bytes, stats.reroutes), (GIB as u64, 1));
    let detour = stats
        .links
        .iter()
        .find(|link| link.from == "s0" && link.to == "s4");
    assert_eq!(detour.unwrap().bytes, (GIB - at_cut) as u64);
}
