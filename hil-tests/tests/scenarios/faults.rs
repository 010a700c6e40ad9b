//! Whatever befalls cables and boards, every message arrives once and in order.

use pioneer_hil::{Impairment, Rig, topology};

use crate::support::{is_up, row, send_random};

/// Slow enough that a transfer is still under way when its scenario strikes.
fn paced() -> Impairment {
    let mut paced = Impairment::default();
    paced.bytes_per_second = Some(4000);
    paced
}

/// Starts a transfer from host 0 to host 1, and returns in the middle of it.
fn start_transfer(rig: &mut Rig, last_board: &str) {
    const BYTES: usize = 5000;
    let cable = rig.cable(last_board, "h1");
    rig.impair(cable, paced());
    let before = rig.arrived(0, 1);
    send_random(rig, 0, 1, BYTES);
    rig.wait_until("the transfer has begun", |rig| rig.arrived(0, 1) > before);
    assert!(rig.arrived(0, 1) < before + BYTES, "it is over already");
}

fn logged(rig: &mut Rig, board: &str, text: &str) -> usize {
    let log = rig.log(board);
    log.iter().filter(|line| line.contains(text)).count()
}

#[test]
fn dropped_and_corrupted_bytes_are_made_good() {
    let mut rig = Rig::start(topology("ring:2"));
    let mut bad = Impairment::default();
    (bad.loss, bad.corrupt, bad.overrun) = (0.05, 0.05, 0.05);
    let cables = [("h0", "s0"), ("s0", "s1"), ("s1", "h1")].map(|(a, b)| rig.cable(a, b));
    let impair_all = |rig: &mut Rig, impairment| {
        for cable in cables {
            rig.impair(cable, impairment);
        }
    };
    for round in 0.. {
        impair_all(&mut rig, bad);
        send_random(&mut rig, 0, 1, 3000 + round);
        send_random(&mut rig, 1, 0, 3000 + round);
        rig.deliver();
        impair_all(&mut rig, Impairment::default());
        // Which packets are struck depends on timing, so go on until both boards have had to resend.
        let map = rig.discover();
        let mut trunk = map.switches().iter().map(|switch| switch.ports[1].link);
        if trunk.all(|link| link.damaged > 0 && link.retransmits > 0) {
            break;
        }
        assert!(round < 20, "the cables did no harm");
    }
    assert_eq!(rig.stats().rejected_frames, 0);
}

#[test]
fn noise_on_one_port_does_not_disturb_the_others() {
    const NOISE: usize = 8000;
    let mut rig = Rig::start(row());
    send_random(&mut rig, 0, 1, 2500);
    send_random(&mut rig, 1, 0, 2500);
    let mut random = fastrand::Rng::with_seed(1);
    for part in 1..=4 {
        let mut noise = [0; NOISE / 4];
        random.fill(&mut noise);
        rig.inject("s1", 0, &noise);
        rig.wait_until("more has arrived", |rig| rig.arrived(0, 1) >= part * 500);
    }
    rig.deliver();

    rig.wait_until("the board has heard most of the noise", |rig| {
        rig.discover().switches()[1].ports[0].link.bytes_received > NOISE as u64 / 2
    });
    let map = rig.discover();
    let [noisy, left, right, ..] = map.switches()[1].ports[..] else {
        panic!("too few ports");
    };
    assert!(noisy.peer.is_none() && noisy.link.damaged > 0, "{noisy:?}");
    assert_eq!(
        (left.link.frames_sent > 0, right.link.frames_sent > 0),
        (true, true)
    );
    assert_eq!((left.link.downs, right.link.downs), (0, 0));
}

#[test]
fn transfer_resumes_when_its_cable_is_plugged_in_again() {
    let mut rig = Rig::start(topology("ring:2"));
    start_transfer(&mut rig, "s1");
    let cable = rig.cable("s0", "s1");
    rig.cut(cable);
    send_random(&mut rig, 0, 1, 100);
    rig.wait_until("the link is down", |rig| !is_up(rig, "s0", "s1"));
    assert!(rig.arrived(0, 1) <= 5000, "bytes crossed a cut cable");

    rig.repair(cable);
    rig.deliver();
    for board in ["s0", "s1"] {
        assert!(logged(&mut rig, board, "port 1 is down") >= 1);
        assert!(logged(&mut rig, board, "port 1 is up") >= 2);
    }
}

#[test]
fn transfer_goes_the_other_way_round_a_cut_ring() {
    let mut rig = Rig::start(topology("ring:3"));
    start_transfer(&mut rig, "s1");
    let cable = rig.cable("s0", "s1");
    rig.cut(cable);
    send_random(&mut rig, 0, 1, 100);
    rig.deliver();
    assert!(rig.stats().reroutes > 0);
    assert!(rig.discover().switches()[2].relay.frames > 0);
}

#[test]
fn transfer_survives_the_reset_of_a_board_in_its_path() {
    let mut rig = Rig::start(row());
    start_transfer(&mut rig, "s2");
    rig.reset("s1");
    rig.wait_until("its neighbour has lost the link", |rig| {
        logged(rig, "s0", "port 1 is down") > 0
    });
    send_random(&mut rig, 0, 1, 100);
    rig.deliver();
    assert!(rig.stats().channels_opened >= 2);
    assert!(logged(&mut rig, "s2", "port 1 is down") >= 1);
}

#[test]
fn transfer_survives_a_power_cut_at_the_senders_own_board() {
    let mut rig = Rig::start(topology("ring:2"));
    start_transfer(&mut rig, "s1");
    rig.power_off("s0");
    rig.wait_until("the sender's link is down", |rig| !is_up(rig, "h0", "s0"));
    send_random(&mut rig, 0, 1, 100);
    rig.power_on("s0");
    rig.deliver();
    assert!(rig.stats().channels_opened >= 2);
}
