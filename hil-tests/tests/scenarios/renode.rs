//! What only Renode can show: the image's start-up for silicon, its DMA and its speed.

use pioneer_hil::{Setup, topology};

use crate::load::measure;
use crate::support::send_random;

#[test]
fn six_ports_carry_four_fifths_of_two_megabaud_both_ways_with_no_overrun() {
    let mut payload = vec![0; 60_000];
    fastrand::Rng::with_seed(1).fill(&mut payload);
    let load = measure(2_000_000, &payload);
    println!("{load:?}");
    // A frame takes 562 bytes of the line, so more would show a UART that keeps no time.
    assert!(
        (0.8..512.0 / 562.0).contains(&load.share_of_line) && load.overruns == 0,
        "{load:?}"
    );
    assert!(load.instructions_per_byte < 100.0, "{load:?}");
}

#[test]
fn transfer_survives_a_reset_and_a_power_cut_of_a_board_in_renode() {
    let mut rig = Setup::new(topology("switch:2")).renode().start();
    for (round, trouble) in [false, true].into_iter().enumerate() {
        let before = rig.arrived(0, 1);
        send_random(&mut rig, 0, 1, 20_000 + round);
        rig.wait_until("the transfer has begun", |rig| rig.arrived(0, 1) > before);
        if trouble {
            rig.power_off("s0");
            assert!(rig.log("s0").is_empty());
            rig.power_on("s0");
        } else {
            rig.reset("s0");
        }
        rig.deliver();
    }
    assert!(rig.stats().channels_opened >= 3);
    let log = rig.log("s0");
    assert!(log[0].contains("INFO switch s0 started"), "{log:?}");
    assert!(log.iter().all(|line| line.contains("INFO")), "{log:?}");
}
