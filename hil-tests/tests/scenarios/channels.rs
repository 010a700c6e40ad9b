//! Channels on a healthy fabric.

use pioneer_hil::{MappedSwitch, Rig, Setup, topology};

use crate::support::{row, send_random};

/// The incoming and the outgoing lanes that are not free.
fn lanes_held(switch: &MappedSwitch) -> (u8, u8) {
    let ports = switch.ports.iter();
    ports.fold((0, 0), |(i, o), port| {
        (i + port.incoming, o + port.outgoing)
    })
}

#[test]
fn channel_opens_carries_frames_and_is_cancelled_across_three_boards() {
    let mut rig = Rig::start(row());
    for round in 1..=2 {
        send_random(&mut rig, 0, 1, 1000 + round);
        rig.deliver();
        let map = rig.discover();
        assert_eq!(map.switches().len(), 3);
        assert!(map.switches().iter().all(|s| lanes_held(s) == (1, 1)));
        assert_eq!(map.switches()[2].router.granted, round as u64);

        rig.cancel(0, 1);
        rig.wait_until("every lane is free", |rig| {
            let map = rig.discover();
            map.switches().iter().all(|s| lanes_held(s) == (0, 0))
        });
    }
    let frames = rig.stats().frames;
    for switch in rig.discover().switches() {
        assert_eq!(switch.relay.frames, frames);
        assert_eq!(switch.router.setup_timeouts, 0);
    }
    assert_eq!(rig.stats().retransmits, 0);
}

#[test]
fn two_senders_take_turns_on_the_one_lane_of_a_port() {
    const BYTES: usize = 6000;
    let mut rig = Setup::new(topology("switch:3")).lanes(1).start();
    send_random(&mut rig, 0, 2, BYTES);
    send_random(&mut rig, 1, 2, BYTES);
    rig.wait_until("one sender has finished", |rig| {
        rig.arrived(0, 2).max(rig.arrived(1, 2)) == BYTES
    });
    assert!(rig.arrived(0, 2).min(rig.arrived(1, 2)) > 0, "one starved");
    rig.deliver();

    let router = rig.discover().switches()[0].router;
    assert!(router.waited >= 2 && router.revoked >= 2, "{router:?}");
    assert_eq!(router.setup_timeouts, 0);
}
