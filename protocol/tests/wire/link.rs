//! The link layer on fast, slow, lossy and cut cables.

use std::time::Duration;

use pioneer_protocol::link::{Config, SendError};
use pioneer_protocol::token::{ChannelId, Role};
use pioneer_protocol::{Datagram, Frame, LaneId, Token};

use crate::cable::{Cable, End, OwnedEvent};
use crate::golden::golden;

const CHIP: Config = Config::new(Role::Switch, 4, 512);
const GRANT: Token = Token::Grant(ChannelId {
    lane: LaneId(0),
    generation: pioneer_protocol::Generation(0),
});

fn host() -> Config {
    let mut config = Config::new(Role::Nic, 64, 2112);
    (config.buffers, config.window) = (16, 16);
    config.min_timeout = Duration::from_micros(100);
    config
}

fn fast(configs: [Config; 2]) -> Cable {
    Cable::new(configs, 1e9, Duration::from_micros(2))
}

fn slow() -> Cable {
    Cable::new([CHIP; 2], 2e3, Duration::from_millis(5))
}

/// The link does not look inside a frame, so a number and a filling with zeros in it will do.
fn numbered(number: u32, len: usize) -> Vec<u8> {
    number.to_le_bytes().repeat(len / 4)
}

/// Sends `count` frames from each of `sides` over two lanes, checks that each arrives once and in
/// order, and gives the time taken.
fn transfer(cable: &mut Cable, sides: &[usize], count: u32, len: usize) -> Duration {
    let (mut sent, mut received) = ([0; 2], [0; 2]);
    let lane_of = |number: u32| LaneId(number as u8 % 2);
    cable.run_until(|ends| {
        for &side in sides {
            let (next, link) = (&mut sent[side], &mut ends[side].link);
            while *next < count && link.can_send_frame(lane_of(*next)) {
                link.send_frame(lane_of(*next), &numbered(*next, len))
                    .unwrap();
                *next += 1;
            }
            let (next, far) = (&mut received[side], &mut ends[1 - side]);
            for heard in far.heard.drain(..) {
                assert_eq!(
                    heard,
                    OwnedEvent::Frame(lane_of(*next), numbered(*next, len))
                );
                far.link.free_buffer(lane_of(*next));
                *next += 1;
            }
        }
        sides.iter().all(|&side| received[side] == count)
    })
}

/// The share of the cable's speed that a one-way transfer delivers as payload.
fn goodput(mut cable: Cable, speed: f64, count: u32, faults: (f64, f64)) -> f64 {
    (cable.loss, cable.corruption) = faults;
    let payload = usize::from(cable.ends[0].link.terms().unwrap().payload);
    let time = transfer(&mut cable, &[0], count, Frame::len_for(payload));
    let share = f64::from(count) * payload as f64 / time.as_secs_f64() / speed;
    println!(
        "{speed} B/s, loss and corruption {faults:?}: {:.0}%",
        100.0 * share
    );
    share
}

#[test]
fn ends_agree_on_the_smaller_offer() {
    let cable = fast([host(), CHIP]);
    let terms = cable.ends.each_ref().map(|end| end.link.terms().unwrap());
    assert_eq!(
        terms.map(|terms| (terms.lanes, terms.payload)),
        [(4, 512); 2]
    );
    assert_eq!(
        terms.map(|terms| (terms.peer, terms.buffers)),
        [(Role::Switch, 2), (Role::Nic, 16)]
    );
}

#[test]
fn a_frame_longer_than_agreed_is_not_taken() {
    let link = &mut fast([host(), CHIP]).ends[0].link;
    assert_eq!(
        link.send_frame(LaneId(0), &[0; Frame::len_for(516)]),
        Err(SendError::Length)
    );
    assert_eq!(
        link.send_frame(LaneId(4), &[0; Frame::MIN_LEN]),
        Err(SendError::Full)
    );
}

#[test]
fn goodput_stays_high_under_loss_and_corruption() {
    let (sound, faulty) = ((0.0, 0.0), (0.03, 0.02));
    assert!(goodput(fast([host(); 2]), 1e9, 2000, sound) > 0.95);
    assert!(goodput(fast([host(); 2]), 1e9, 2000, faulty) > 0.70);
    assert!(goodput(slow(), 2e3, 1000, sound) > 0.85);
    assert!(goodput(slow(), 2e3, 1000, faulty) > 0.70);
}

#[test]
fn a_slow_link_that_is_sound_never_resends() {
    let mut cable = slow();
    transfer(&mut cable, &[0, 1], 200, CHIP.frame_len());
    assert_eq!(
        cable.ends.map(|end| end.link.counters().retransmits),
        [0, 0]
    );
}

#[test]
fn frames_cross_both_ways_on_a_terrible_cable_past_the_sequence_wrap() {
    let mut cable = fast([host(); 2]);
    (cable.loss, cable.corruption) = (0.1, 0.1);
    transfer(&mut cable, &[0, 1], 66_000, Frame::MIN_LEN);
    let counters = cable.ends[0].link.counters();
    assert!(counters.retransmits > 0 && counters.damaged > 0);
    assert_eq!(counters.downs, 0);
}

#[test]
fn a_blocked_lane_holds_up_no_other_lane_token_or_datagram() {
    let mut cable = fast([CHIP; 2]);
    let (frame, datagram) = (numbered(1, CHIP.frame_len()), golden("datagram.ack"));
    let datagram = Datagram::decode(&datagram).unwrap();
    for _ in 0..CHIP.buffers {
        cable.ends[0].link.send_frame(LaneId(0), &frame).unwrap();
    }
    cable.run_for(Duration::from_secs(1));
    cable.ends[1].heard.clear();

    let link = &mut cable.ends[0].link;
    assert_eq!(link.send_frame(LaneId(0), &frame), Err(SendError::Full));
    link.send_frame(LaneId(1), &frame).unwrap();
    link.send_token(&GRANT);
    link.send_datagram(&datagram).unwrap();
    cable.run_for(Duration::from_secs(1));
    let expected = [
        OwnedEvent::Frame(LaneId(1), frame),
        OwnedEvent::Token(GRANT),
        OwnedEvent::Datagram(datagram),
    ];
    assert_eq!(cable.ends[1].heard, expected);

    cable.ends[1].link.free_buffer(LaneId(0));
    cable.run_until(|ends| ends[0].link.can_send_frame(LaneId(0)));
}

#[test]
fn a_flood_of_datagrams_leaves_room_for_frames_and_tokens() {
    let mut cable = fast([CHIP; 2]);
    let datagram = Datagram::decode(&golden("datagram.ack")).unwrap();
    let link = &mut cable.ends[0].link;
    while link.send_datagram(&datagram).is_ok() {}
    link.send_frame(LaneId(0), &numbered(1, CHIP.frame_len()))
        .unwrap();
    link.send_token(&GRANT);
    cable.run_until(|ends| ends[1].heard.last() == Some(&OwnedEvent::Token(GRANT)));
}

#[test]
fn an_idle_link_stays_up() {
    let mut cable = slow();
    cable.run_for(Duration::from_secs(600));
    assert!(cable.ends.iter().all(|end| end.heard.is_empty()));
}

#[test]
fn an_end_that_was_stopped_for_a_minute_does_not_blame_its_peer() {
    let mut cable = fast([CHIP; 2]);
    cable.now += Duration::from_secs(60);
    cable.run_for(Duration::from_secs(10));
    assert!(cable.ends.iter().all(|end| end.heard.is_empty()));
}

#[test]
fn a_cut_is_found_in_about_three_seconds_and_a_repair_starts_afresh() {
    let mut cable = fast([CHIP; 2]);
    cable.loss = 1.0;
    cable.ends[0].link.send_token(&GRANT);
    let found = cable.run_until(|ends| ends.iter().all(|end| !end.link.is_up()));
    assert!((3.0..3.3).contains(&found.as_secs_f64()), "{found:?}");

    cable.run_for(Duration::from_secs(60));
    cable.loss = 0.0;
    cable.run_for(CHIP.keep_alive + Duration::from_millis(1));
    for end in &mut cable.ends {
        assert_eq!(
            std::mem::take(&mut end.heard),
            [OwnedEvent::Down, OwnedEvent::Up]
        );
    }
    transfer(&mut cable, &[0, 1], 10, Frame::MIN_LEN);
}

#[test]
fn a_reboot_is_a_link_down_that_resets_the_credits() {
    let mut cable = fast([CHIP; 2]);
    for _ in 0..CHIP.buffers {
        cable.ends[0]
            .link
            .send_frame(LaneId(0), &numbered(0, Frame::MIN_LEN))
            .unwrap();
    }
    cable.ends[1] = End::new(CHIP, 3);
    cable.run_for(Duration::from_millis(1));
    assert_eq!(cable.ends[0].heard, [OwnedEvent::Down, OwnedEvent::Up]);
    assert_eq!(cable.ends[1].heard, [OwnedEvent::Up]);
    assert!(cable.ends[0].link.can_send_frame(LaneId(0)));
}
